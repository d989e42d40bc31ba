#include "features/partition/agent/in_use.h"

#include "agent/claims.h"
#include "agent/local_pods.h"
#include "base/log.h"
#include "core/names.h"
#include "features/partition/model/state.h"

enum { RECHECK_AGAIN_MS = 250 };

/* What the live pods have, by the watch or by a fresh list. */
struct in_use_set {
    struct strings pods;     /* their UIDs */
    struct strings booked;   /* by partition_id() */
    struct strings assigned; /* kubelet's IDs */
};

struct in_use_recheck {
    struct partition_manager *manager;
    struct in_use_set set;
};

static void in_use_set_done(struct in_use_set *set)
{
    strings_done(&set->pods);
    strings_done(&set->booked);
    strings_done(&set->assigned);
}

static void add_pod(struct in_use_set *set, const struct pod *pod)
{
    strings_add(&set->pods, pod->uid);
    if (!pod_has_partitions(pod))
        return;
    for (size_t i = 0; i < pod->allocated.count; i++)
        strings_add(&set->booked, pod->allocated.items[i].uuid);
}

/* Call it after add_pod(), since the checkpoint also has entries of pods that have ended. */
static void add_checkpoint(struct in_use_set *set, const struct checkpoint *checkpoint)
{
    for (size_t e = 0; e < checkpoint->n_entries; e++) {
        const struct checkpoint_entry *entry = &checkpoint->entries[e];
        if (!strings_has(&set->pods, entry->uid))
            continue;
        for (size_t i = 0; i < entry->ids.count; i++)
            strings_add(&set->assigned, entry->ids.items[i]);
    }
}

static bool is_assigned(const struct in_use_set *set, const struct gpu_state *card,
                        const struct partition *partition)
{
    const struct geometry *geometry = gpu_state_last_geometry(card);
    const char *last_pod = card->placements[partition->start].last_pod;
    AUTO_FREE char *id = partition_id(geometry, partition);
    if (strings_has(&set->assigned, id) || (last_pod && strings_has(&set->pods, last_pod)))
        return true;
    if (geometry->mps)
        return false;
    const struct strings *uuids = &card->actual.instances[partition->start].uuids;
    for (size_t i = 0; i < uuids->count; i++)
        if (strings_has(&set->assigned, uuids->items[i]))
            return true;
    return false;
}

/* No pod can be given an incomplete slice. It counts as not booked, so that it is made anew. */
static bool is_booked(const struct in_use_set *set, const struct gpu_state *card,
                      const struct partition *partition)
{
    const struct geometry *geometry = gpu_state_last_geometry(card);
    AUTO_FREE char *id = partition_id(geometry, partition);
    return partition_is_complete(geometry, partition) && strings_has(&set->booked, id);
}

static bool is_claimed(const struct partition_manager *manager, const struct gpu_state *card,
                       const struct partition *partition)
{
    const struct geometry *geometry = gpu_state_last_geometry(card);
    AUTO_FREE char *id = partition_id(geometry, partition);
    return partition_is_complete(geometry, partition) &&
           prepared_claims_find_on_partition(manager->agent, id);
}

static void mark_card(const struct partition_manager *manager, struct gpu_state *card,
                      const struct in_use_set *set)
{
    struct geometry *geometry = gpu_state_last_geometry(card);
    card->in_use = 0;
    for_each_partition (partition, geometry) {
        struct placement_state *placement = &card->placements[partition->start];
        placement->is_assigned = is_assigned(set, card, partition);
        placement->is_claimed = is_claimed(manager, card, partition);
        bool is_occupied =
            placement->is_assigned || placement->is_claimed || placement->has_process;
        if (is_occupied || is_booked(set, card, partition))
            card->in_use |= start_bit(partition);

        /* If an unusable slice were reported as free, control would wait for kubelet to list it. */
        bool is_unusable = !partition_is_complete(geometry, partition) ||
                           partition_has_failed(manager, card, partition);
        partition->used = is_occupied || is_unusable;
    }
}

void in_use_mark(struct partition_manager *manager, const struct checkpoint *checkpoint)
{
    AUTO(in_use_set) set = {0};
    for_each_local_pod (pod, manager->agent)
        add_pod(&set, pod);
    add_checkpoint(&set, checkpoint);
    for_each_gpu_state (card, manager)
        mark_card(manager, card, &set);
}

static void add_listed_pod(void *arg, json_t *object)
{
    struct in_use_recheck *recheck = arg;
    struct pod *pod = pod_read(object, &recheck->manager->agent->settings);
    if (pod)
        add_pod(&recheck->set, pod);
    pod_free(pod);
}

/*
 * `set` is NULL if it could not be read. A slice that is not cleared is checked again after
 * `retry_ms`, until the watch shows its pod too and the plan fails.
 */
static void end_recheck(struct partition_manager *manager, const struct in_use_set *set,
                        int64_t retry_ms)
{
    for_each_gpu_state (card, manager) {
        for_each_partition (partition, gpu_state_geometry(card)) {
            struct placement_state *placement = &card->placements[partition->start];
            if (placement->stage != STAGE_RECHECKING)
                continue;
            if (set && !is_assigned(set, card, partition) && !is_booked(set, card, partition) &&
                !is_claimed(manager, card, partition)) {
                placement->stage = STAGE_CLEARED;
            } else {
                placement->stage = STAGE_WITHDRAWN;
                manager->recheck_at = now_ms() + retry_ms;
            }
        }
    }
    manager->is_rechecking = false;
    manager_wake(manager, 0);
}

static void pods_listed(void *arg, const struct kube_list_end *end)
{
    AUTO_FREE struct in_use_recheck *recheck = arg;
    struct partition_manager *manager = recheck->manager;
    AUTO(in_use_set) set = recheck->set;
    AUTO(checkpoint) checkpoint = {0};
    struct error err = end->reply.why;
    if (!end->reply.ok ||
        checkpoint_read(&checkpoint, manager->agent->plugin_dir, ALL_RESOURCES, &err) < 0) {
        log_warn("cannot tell whether slices are free: %s", err.text);
        end_recheck(manager, NULL, GPU_CHECK_MS);
        return;
    }
    add_checkpoint(&set, &checkpoint);
    end_recheck(manager, &set, RECHECK_AGAIN_MS);
}

/* Returns whether any slice has moved on to STAGE_RECHECKING. */
static bool pick_for_recheck(struct partition_manager *manager)
{
    bool picked = false;
    for_each_gpu_state (card, manager) {
        for_each_partition (partition, gpu_state_geometry(card)) {
            struct placement_state *placement = &card->placements[partition->start];
            if (placement->stage == STAGE_WITHDRAWN && !placement->is_registered) {
                placement->stage = STAGE_RECHECKING;
                picked = true;
            }
        }
    }
    return picked;
}

void in_use_recheck(struct partition_manager *manager)
{
    if (manager->is_rechecking)
        return;
    if (now_ms() < manager->recheck_at) {
        manager_wake(manager, manager->recheck_at - now_ms());
        return;
    }
    if (!pick_for_recheck(manager))
        return;
    manager->is_rechecking = true;
    struct in_use_recheck *recheck = NEW(in_use_recheck);
    recheck->manager = manager;
    AUTO_FREE char *fields = xprintf("spec.nodeName=%s," LIVE_PODS, manager->agent->options.node);
    struct kube_query query = {"/api/v1/pods", fields, pod_mask};
    kube_list(&manager->agent->kube, &query, add_listed_pod, pods_listed, recheck);
}

bool in_use_card_is_booked(const struct agent *agent, const char *uuid)
{
    for_each_local_pod (pod, agent)
        if (device_allocations_sum(&pod->allocated, uuid, false).slots)
            return true;
    return prepared_claims_sum(agent, uuid).slots > 0;
}

/* Every plugin's ID for a card, or for a part of a card that is not MIG, starts with its UUID. */
bool in_use_card_is_assigned(const struct agent *agent, const char *uuid,
                             const struct checkpoint *checkpoint)
{
    for (size_t e = 0; e < checkpoint->n_entries; e++) {
        const struct checkpoint_entry *entry = &checkpoint->entries[e];
        /* A share is of the card that its booking names, whichever ID kubelet has for it. */
        bool is_share = entry->recipient != NULL;
        if (is_share || !local_pods_find(agent, entry->uid))
            continue;
        for (size_t i = 0; i < entry->ids.count; i++)
            if (text_starts(entry->ids.items[i], uuid))
                return true;
    }
    return false;
}

static bool has_entry(const struct checkpoint *checkpoint, const struct pod *pod,
                      const struct request *request)
{
    for (size_t i = 0; i < checkpoint->n_entries; i++) {
        const struct checkpoint_entry *entry = &checkpoint->entries[i];
        if (streq(entry->uid, pod->uid) && streq(entry->container, request->container) &&
            streq(entry->resource, request->resource))
            return true;
    }
    return false;
}

bool in_use_awaits_admission(const struct agent *agent)
{
    AUTO(checkpoint) checkpoint = {0};
    struct error ignored; /* agent/kubelet_health.c reports it */
    checkpoint_read(&checkpoint, agent->plugin_dir, ALL_RESOURCES, &ignored);
    for_each_local_pod (pod, agent) {
        if (!pod_has_partitions(pod) || !pod->allocated.count || pod->admitted)
            continue;
        for (size_t i = 0; i < pod->n_requests; i++)
            if (!has_entry(&checkpoint, pod, &pod->requests[i]))
                return true;
    }
    return false;
}
