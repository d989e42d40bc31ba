#include "features/partition/controller/writes.h"

#include <inttypes.h>
#include <time.h>

#include "base/hash.h"
#include "base/log.h"
#include "features/partition/model/counts.h"
#include "features/partition/model/names.h"
#include "features/partition/plan/by_hand.h"
#include "features/partition/plan/modes_asked.h"
#include "net/loop.h"

enum { UNANSWERED_MS = 5000, BY_HAND_AGAIN_MS = 5000 };

struct plan_write {
    struct repartitioner *repartitioner;
    char *node;
    size_t n_plans, n_mode_changes;
};

static struct object_ref ref_of(const struct node *node)
{
    return (struct object_ref){"Node", NULL, node->name, node->uid};
}

/* After a conflict the watch brings the Node as it is, which undoes what the ledger expects. */
static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct plan_write *write = arg;
    AUTO_FREE char *name = write->node;
    struct partitioned_node *state = find_node_state(write->repartitioner, name);
    if (reply->ok) {
        write->repartitioner->plans += write->n_plans;
        write->repartitioner->mode_changes += write->n_mode_changes;
    }
    if (reply->ok || !state)
        return;
    log_at(reply->status == 409 ? LOG_DEBUG : LOG_WARN, "writing a plan to %s: %s", name,
           reply->why.text);
    state->pending_until = now_ms() + UNANSWERED_MS;
    if (reply->status != 409)
        state->unwritable_until = state->pending_until;
    timer_set_by(write->repartitioner->initialise, UNANSWERED_MS + 1);
}

/* Takes `annotations`. */
static void patch_node(struct plan_write write, const struct node *node, json_t *annotations)
{
    const struct partitioned_node *state = find_node_state(write.repartitioner, node->name);
    struct plan_write *kept = NEW(plan_write);
    *kept = write;
    kept->node = xstrdup(node->name);
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", node->name);
    kube_write(&write.repartitioner->control->kube, "PATCH", path,
               json_pack("{s{ss so}}", "metadata", "resourceVersion", state->version, "annotations",
                         annotations),
               on_written, kept);
}

/* Adds the plan in nos's form too, which has counts but no places. */
static void add_counts(json_t *annotations, const struct partition_state *partitioning,
                       const struct geometries *plan)
{
    AUTO_JSON *numbers = json_object();
    for (size_t g = 0; g < plan->count; g++) {
        const struct geometry *planned = &plan->items[g];
        const struct geometry *card = geometries_find(&partitioning->geometries, planned->uuid);
        for (size_t p = 0; !card->mps && p < planned->n_partitions; p++) {
            AUTO_FREE char *key =
                xprintf(NODE_PLAN_COUNTS "%d-%s", card->index, planned->partitions[p].profile);
            json_object_set_new(numbers, key, json_integer(json_int_at(numbers, key) + 1));
            json_object_set_new(annotations, key,
                                json_sprintf("%d", (int)json_int_at(numbers, key)));
        }
    }
    AUTO_JSON *counts = counts_read(annotations);
    counts_write_own(annotations, counts);
    for (size_t i = 0; i < partitioning->spec_keys.count; i++)
        if (!json_at(numbers, partitioning->spec_keys.items[i]))
            json_object_set_new(annotations, partitioning->spec_keys.items[i], json_null());
}

/* A card that is leaving its mode is left out: the plan would fail once it has. */
static void list_wanted(const struct geometry_plan *plan, struct geometries *ret)
{
    AUTO(geometry_plan) copy;
    geometry_plan_copy(&copy, plan);
    geometry_plan_drop_blocked(&copy);
    for (size_t g = 0; g < copy.geometries.count; g++) {
        struct geometry *planned = &copy.geometries.items[g];
        const struct card_mode *mode =
            card_modes_find(&node_partitions(plan->node)->modes, planned->uuid);
        if (mode && card_mode_is_changing(mode))
            continue;
        for (size_t p = 0; p < planned->n_partitions; p++)
            planned->partitions[p].used = false;
        geometry_copy_partitions(geometries_add(ret, *planned), planned);
    }
}

/* With `keeps_id` the plan goes by the ID that the Node has, for which somebody is waiting. */
static void write_geometries(struct repartitioner *repartitioner, const struct geometry_plan *plan,
                             bool keeps_id)
{
    struct node *node = plan->node;
    struct partitioned_node *state = find_node_state(repartitioner, node->name);
    AUTO(geometries) wanted = {0};
    list_wanted(plan, &wanted);
    AUTO_FREE char *text = geometries_encode(&wanted);
    json_t *annotations = json_pack("{ss}", NODE_PLAN_PARTITIONS, text);
    state->plan_id = node_partitions(node)->plan_id;
    if (!keeps_id) {
        state->plan_id = max64(time(NULL), state->plan_id + 1);
        json_object_set_new(annotations, NODE_PLAN, json_sprintf("%" PRId64, state->plan_id));
    }
    state->pending_until = now_ms() + PATIENCE_MS;
    add_counts(annotations, node_partitions(node), &wanted);
    log_info("node %s: plan %" PRId64 ": %.600s", node->name, state->plan_id, text);
    node_expect_plan(node, &wanted, state->plan_id);
    patch_node((struct plan_write){repartitioner, .n_plans = 1}, node, annotations);
}

void write_plan(struct repartitioner *repartitioner, const struct geometry_plan *plan)
{
    write_geometries(repartitioner, plan, false);
}

static void report_refused(struct repartitioner *repartitioner, const struct node *node,
                           const struct error *why)
{
    struct partitioned_node *state = find_node_state(repartitioner, node->name);
    AUTO_FREE char *counts = json_write(node_partitions(node)->counts);
    uint64_t hash =
        hash_text(hash_text((uint64_t)node_partitions(node)->plan_id, counts), why->text);
    if (state->last_refused != hash)
        event_raise(&repartitioner->control->kube, ref_of(node), true, "PlanRefused",
                    "the plan in " NODE_PLAN_COUNTS "* is not carried out: %s", why->text);
    state->last_refused = hash;
}

bool write_plan_by_hand(struct repartitioner *repartitioner, struct node *node)
{
    const struct partition_state *partitioning = node_partitions(node);
    if (!node_has_plan_by_hand(node) || !partitioning->fingerprint)
        return false;
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, node, false);
    geometry_plan_initialise(&plan);
    struct error why;
    enum by_hand_result result = geometry_plan_by_hand(&plan, &why);
    if (result == BY_HAND_PLANNED)
        write_geometries(repartitioner, &plan, partitioning->has_new_id);
    else /* a booking can end with no change of the Node */
        timer_set_by(repartitioner->initialise, BY_HAND_AGAIN_MS);
    if (result == BY_HAND_REFUSED)
        report_refused(repartitioner, node, &why);
    return result != BY_HAND_REFUSED;
}

static void report_modes(struct kube *kube, const struct node *node, const struct mode_plan *plan)
{
    const struct card_modes *modes = &node_partitions(node)->modes;
    for (size_t i = 0; i < modes->count; i++) {
        const struct card_mode *card = &modes->items[i];
        const char *why = card_why_called_off(node, card);
        if (why)
            event_raise(kube, ref_of(node), true, "ModeChangeCalledOff",
                        "card %s does not change to %s mode: %s", card->uuid,
                        mode_name(card->target), why);
    }
    for (size_t i = 0; plan && i < plan->n_changes; i++) {
        const struct mode_change *change = &plan->changes[i];
        event_raise(kube, ref_of(node), false, "ModeChanging",
                    "card %s is idle, and changes from %s to %s mode for a waiting pod",
                    change->card->uuid, mode_name(change->card->present), mode_name(change->mode));
    }
}

static bool lacks_own_counts(const struct node *node)
{
    return node_partitions(node)->counts && !node_has_plan_by_hand(node);
}

void write_modes(struct repartitioner *repartitioner, struct node *node,
                 const struct mode_plan *plan)
{
    const struct partition_state *partitioning = node_partitions(node);
    if (!partitioning->fingerprint || partitioning->state == PLAN_PENDING)
        return;
    AUTO_FREE char *asked = modes_to_ask(node, plan);
    AUTO_JSON *annotations = json_object();
    if (lacks_own_counts(node))
        counts_write_own(annotations, partitioning->counts);
    if (!streq(asked, partitioning->modes_asked)) {
        json_object_set_new(annotations, NODE_MODES_ASKED, json_pack("s?", asked));
        report_modes(&repartitioner->control->kube, node, plan);
        find_node_state(repartitioner, node->name)->pending_until = now_ms() + PATIENCE_MS;
        node_expect_modes(&repartitioner->control->ledger, node, asked);
    }
    if (json_object_size(annotations))
        patch_node((struct plan_write){repartitioner, .n_mode_changes = plan ? plan->n_changes : 0},
                   node, MOVE(annotations));
}

bool node_needs_write(const struct node *node)
{
    AUTO_FREE char *asked = modes_to_ask(node, NULL);
    return node_partitions(node)->counts || !streq(asked, node_partitions(node)->modes_asked);
}
