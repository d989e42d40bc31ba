#include "features/partition/agent/report.h"

#include <assert.h>

#include "agent/lease.h"
#include "agent/node.h"
#include "base/metrics.h"
#include "features/partition/agent/mig_info.h"
#include "features/partition/agent/mode_report.h"
#include "features/partition/model/names.h"

#define NODE_STATUS_COUNTS "nos.nebuly.com/status-gpu-" /* and INDEX-PROFILE-used or -free */

/* Slices are counted by their profile and by this word. */
static const char *use_of(const struct partition *partition)
{
    return partition->used ? "used" : "free";
}

static bool are_alike(const struct partition *a, const struct partition *b)
{
    return streq(a->profile, b->profile) && a->used == b->used;
}

static int count_alike(const struct geometry *geometry, const struct partition *example)
{
    int count = 0;
    for_each_partition (partition, geometry)
        if (are_alike(partition, example))
            count++;
    return count;
}

static bool is_first_of_its_kind(const struct geometry *geometry, const struct partition *partition)
{
    for (const struct partition *other = geometry->partitions; other < partition; other++)
        if (are_alike(other, partition))
            return false;
    return true;
}

static void add_counts(const struct geometry *geometry, json_t *annotations)
{
    for_each_partition (partition, geometry) {
        AUTO_FREE char *key = xprintf(NODE_STATUS_COUNTS "%d-%s-%s", geometry->index,
                                      partition->profile, use_of(partition));
        json_object_set_new(annotations, key, json_sprintf("%d", count_alike(geometry, partition)));
    }
}

/*
 * Adds the geometry of each card that can have slices to `out`, which has room for MAX_DEVICES.
 * They borrow all that they point to. Returns whether a healthy card among them is being changed.
 */
static bool collect_geometries(const struct partition_manager *manager, struct geometries *out)
{
    const struct gpus *gpus = nvidia_gpus(manager->agent);
    assert(gpus->count <= MAX_DEVICES);
    bool is_changing = false;
    for (const struct gpu *gpu = gpus->items; gpu < gpus->items + gpus->count; gpu++) {
        const struct gpu_state *card = gpu_state_find(manager, gpu->facts.uuid);
        if (!card || !gpu_state_geometry(card) || gpu_state_gpu(manager, card) != gpu)
            continue;
        bool is_healthy = gpu_state_is_healthy(manager, card);
        struct geometry *geometry = &out->items[out->count++];
        *geometry = *gpu_state_geometry(card);
        geometry->index = (int32_t)(gpu - gpus->items);
        geometry->type = (char *)gpu->facts.name;
        geometry->healthy = is_healthy && card->mode == card->wanted_mode;
        if (is_healthy && card->is_changing)
            is_changing = true;
    }
    return is_changing;
}

static json_t *make_annotations(const struct partition_manager *manager)
{
    struct geometry items[MAX_DEVICES];
    struct geometries geometries = {items, 0};
    bool is_changing = collect_geometries(manager, &geometries);

    json_t *annotations = json_object();
    for (size_t i = 0; i < geometries.count; i++)
        add_counts(&items[i], annotations);
    AUTO_FREE char *text = NULL;
    const char *applied_id = NULL, *failed_id = NULL;
    if (geometries.count) {
        text = geometries_encode(&geometries);
        applied_id = manager->plan.applied_id;
        failed_id = manager->plan.failed_id;
    }
    json_object_set_new(annotations, NODE_PARTITIONS, json_pack("s?", text));
    json_object_set_new(annotations, NODE_PLAN_APPLIED, json_pack("s?", applied_id));
    /* On hearing of a failure, control plans again from the slices that the Node then shows. */
    if (!is_changing)
        json_object_set_new(annotations, NODE_PLAN_FAILED, json_pack("s?", failed_id));
    return annotations;
}

void report_update(struct partition_manager *manager)
{
    if (!manager->annotations && !manager_has_read_all(manager))
        return;
    AUTO_JSON *annotations = make_annotations(manager);
    AUTO_FREE char *modes = mode_report_text(manager);
    json_object_set_new(annotations, NODE_MODE_STATUS, json_pack("s?", modes));
    if (!json_equal(annotations, manager->annotations)) {
        json_decref(manager->annotations);
        manager->annotations = MOVE(annotations);
        node_publish(manager->agent);
    }
    const char *shown = agent_node_annotation(manager->agent, NODE_PARTITIONS);
    if (!manager->has_published &&
        streq(shown, json_text_at(manager->annotations, NODE_PARTITIONS))) {
        manager->has_published = true;
        agent_update_lease(manager->agent);
    }
}

void report_annotate(void *state, json_t *annotations)
{
    const struct partition_manager *manager = state;
    if (!manager->annotations)
        return;
    json_object_set(annotations, NODE_MODE_STATUS, json_at(manager->annotations, NODE_MODE_STATUS));
    /* On a node that kerf does not partition, annotations with nos's names may be nos's own. */
    if (!json_text_at(manager->annotations, NODE_PARTITIONS) &&
        !agent_node_annotation(manager->agent, NODE_PARTITIONS))
        return;
    const char *key;
    json_t *value;
    json_object_foreach (json_at(agent_node(manager->agent), "metadata", "annotations"), key, value)
        if (text_starts(key, NODE_STATUS_COUNTS))
            json_object_set_new(annotations, key, json_null());
    json_object_update(annotations, manager->annotations);
}

/* The free slices of an unhealthy card are left out. */
static void add_card_samples(const struct partition_manager *manager, const struct gpu_state *card,
                             struct buf *out)
{
    const struct geometry *geometry = gpu_state_geometry(card);
    bool is_healthy = gpu_state_is_healthy(manager, card);
    for_each_partition (partition, geometry)
        if (is_first_of_its_kind(geometry, partition) && (partition->used || is_healthy))
            metric_sample(out, "kerf_slices",
                          LABELS("node", manager->agent->options.node, "device_uuid", card->uuid,
                                 "profile", partition->profile, "state", use_of(partition)),
                          count_alike(geometry, partition));
}

void report_metrics(void *state, struct buf *out)
{
    const struct partition_manager *manager = state;
    metric_family(out, "kerf_slices", "gauge", "MIG and MPS slices, by card, profile and state.");
    for_each_gpu_state (card, manager)
        add_card_samples(manager, card, out);
    mig_info_metrics(manager, out);
    metric_single(out, "kerf_plans_applied_total", "Plans for slices that this agent applied.",
                  (double)manager->plan.n_applied);
    metric_single(out, "kerf_plans_refused_total", "Plans for slices that it refused or undid.",
                  (double)manager->plan.n_failed);
}
