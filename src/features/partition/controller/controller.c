#include "features/partition/controller/controller.h"

#include <inttypes.h>
#include <time.h>

#include "base/log.h"
#include "base/metrics.h"
#include "features/partition/controller/mig_mode.h"
#include "features/partition/controller/mps_pods.h"
#include "features/partition/controller/repartitioner.h"
#include "features/partition/model/names.h"
#include "features/partition/plan/plan.h"
#include "net/loop.h"
#include "sched/node_faults.h"
#include "vendor/nvidia/public/names.h"

enum {
    PATIENCE_MS = 30000,   /* for a plan to be applied; after that its pods are served elsewhere */
    FIRST_PAUSE_MS = 2000, /* after a plan has failed; it doubles with each in a row */
    LONGEST_PAUSE_MS = 300000,
    UNANSWERED_MS = 5000,
};

struct plan_write {
    struct repartitioner *repartitioner;
    char *node;
};

static struct partitioned_node *find_node_state(const struct repartitioner *repartitioner,
                                                const char *name)
{
    struct partitioned_node *state;
    HASH_FIND_STR(repartitioner->nodes, name, state);
    return state;
}

/* After a conflict the watch brings the Node as it is, which undoes what the ledger expects. */
static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct plan_write *write = arg;
    AUTO_FREE char *name = write->node;
    struct partitioned_node *state = find_node_state(write->repartitioner, name);
    if (reply->ok)
        write->repartitioner->plans++;
    if (reply->ok || !state)
        return;
    log_at(reply->status == 409 ? LOG_DEBUG : LOG_WARN, "writing a plan to %s: %s", name,
           reply->why.text);
    state->pending_until = now_ms() + UNANSWERED_MS;
    if (reply->status != 409)
        state->unwritable_until = state->pending_until;
    timer_set_by(write->repartitioner->initialise, UNANSWERED_MS + 1);
}

/* Adds the plan in nos's form too, which has counts but no places. */
static void add_counts(json_t *annotations, const struct geometry_plan *plan)
{
    const struct partition_state *partitioning = node_partitions(plan->node);
    AUTO_JSON *counts = json_object();
    for (size_t g = 0; g < plan->geometries.count; g++) {
        const struct geometry *card = geometry_plan_card(plan, g);
        const struct geometry *planned = &plan->geometries.items[g];
        for (size_t p = 0; !card->mps && p < planned->n_partitions; p++) {
            AUTO_FREE char *key =
                xprintf(NODE_PLAN_COUNTS "%d-%s", card->index, planned->partitions[p].profile);
            json_object_set_new(counts, key, json_integer(json_int_at(counts, key) + 1));
            json_object_set_new(annotations, key,
                                json_sprintf("%d", (int)json_int_at(counts, key)));
        }
    }
    for (size_t i = 0; i < partitioning->spec_keys.count; i++)
        if (!json_at(counts, partitioning->spec_keys.items[i]))
            json_object_set_new(annotations, partitioning->spec_keys.items[i], json_null());
}

/* The write succeeds only if the Node is still as the plan saw it. */
static void write_plan(struct repartitioner *repartitioner, struct geometry_plan *plan)
{
    struct node *node = plan->node;
    struct partitioned_node *state = find_node_state(repartitioner, node->name);
    geometry_plan_drop_blocked(plan);
    for (size_t g = 0; g < plan->geometries.count; g++)
        for (size_t p = 0; p < plan->geometries.items[g].n_partitions; p++)
            plan->geometries.items[g].partitions[p].used = false;
    state->plan_id = max64(time(NULL), node_partitions(node)->plan_id + 1);
    state->pending_until = now_ms() + PATIENCE_MS;
    AUTO_FREE char *text = geometries_encode(&plan->geometries);
    json_t *annotations = json_pack("{ss so}", NODE_PLAN_PARTITIONS, text, NODE_PLAN,
                                    json_sprintf("%" PRId64, state->plan_id));
    add_counts(annotations, plan);
    log_info("node %s: plan %" PRId64 ": %.600s", node->name, state->plan_id, text);
    node_expect_plan(node, &plan->geometries, state->plan_id);

    struct plan_write *write = NEW(plan_write);
    *write = (struct plan_write){repartitioner, xstrdup(node->name)};
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", node->name);
    kube_write(&repartitioner->control->kube, "PATCH", path,
               json_pack("{s{ss so}}", "metadata", "resourceVersion", state->version, "annotations",
                         annotations),
               on_written, write);
}

static bool needs_initialising(const struct partition_state *partitioning)
{
    for (size_t i = 0; i < partitioning->geometries.count; i++)
        if (card_needs_first_plan(partitioning, &partitioning->geometries.items[i]))
            return true;
    return false;
}

/* Starts a plan for the node, and returns true, if the node takes part in this batch. */
static bool start_plan(struct repartitioner *repartitioner, const struct partitioned_node *state,
                       bool has_waiting_pods, struct geometry_plan *ret)
{
    struct node *node = ledger_node(&repartitioner->control->ledger, state->name);
    const struct partition_state *partitioning = node_partitions(node);
    int64_t now = now_ms();
    /* A plan whose write was lost is replaced, or the ledger would go on expecting it. */
    bool is_write_lost = !partitioning->fingerprint && now >= state->pending_until;
    bool needs_plan = needs_initialising(partitioning) || is_write_lost;
    if (!has_waiting_pods && !needs_plan && !node_has_held_space(node))
        return false;
    if (now < max64(state->paused_until, state->unwritable_until) ||
        node_why_unavailable(node, now)) {
        if (needs_plan || node_has_held_space(node))
            timer_set_by(repartitioner->initialise, FIRST_PAUSE_MS);
        return false;
    }
    bool frozen = partitioning->state == PLAN_PENDING && now < state->pending_until;
    if (partitioning->state == PLAN_PENDING && !frozen && partitioning->fingerprint)
        return false; /* its agent is slow, and says when it is done or has failed */

    geometry_plan_start(ret, node, frozen);
    ret->now = now;
    ret->changed = is_write_lost || geometry_plan_adds_held(ret);
    if (now < state->failed_cards_until)
        ret->failed_cards = &state->failed_cards;
    if (!frozen)
        geometry_plan_initialise(ret);
    return true;
}

static void serve_waiting(void *arg, struct pod_info **waiting, size_t count)
{
    struct repartitioner *repartitioner = arg;
    bool has_waiting_pods = false;
    for (size_t i = 0; i < count; i++)
        has_waiting_pods |= pod_has_partitions(waiting[i]->pod);
    AUTO_FREE struct geometry_plan *plans = NULL;
    size_t n_plans = 0;
    for (const struct partitioned_node *each = repartitioner->nodes; each; each = each->hh.next) {
        struct geometry_plan plan;
        if (start_plan(repartitioner, each, has_waiting_pods, &plan))
            *APPEND(plans, n_plans) = plan;
    }
    if (!n_plans)
        return;
    partition_plan(plans, n_plans, waiting, count);

    size_t n_frozen = 0;
    for (size_t i = 0; i < n_plans; i++) {
        if (plans[i].frozen) {
            plans[n_frozen++] = plans[i];
            continue;
        }
        if (plans[i].changed)
            write_plan(repartitioner, &plans[i]);
        geometry_plan_done(&plans[i]);
    }
    /*
     * A pod must not preempt if a frozen node's next plan would serve it. So those nodes are
     * planned once more as if they could change, only to take such pods, and nothing is written.
     */
    for (size_t i = 0; i < n_frozen; i++)
        plans[i].frozen = false;
    if (n_frozen)
        partition_plan(plans, n_frozen, waiting, count);
    for (size_t i = 0; i < n_frozen; i++)
        geometry_plan_done(&plans[i]);
}

static void initialise(void *arg)
{
    struct repartitioner *repartitioner = arg;
    if (control_may_act(repartitioner->control))
        serve_waiting(repartitioner, NULL, 0);
}

static void resume(void *arg)
{
    struct repartitioner *repartitioner = arg;
    timer_set_by(repartitioner->initialise, 0);
}

static void note_failed_cards(struct partitioned_node *state,
                              const struct partition_state *partitioning)
{
    if (now_ms() >= state->failed_cards_until)
        strings_done(&state->failed_cards);
    state->failed_cards_until = now_ms() + 2 * (int64_t)LONGEST_PAUSE_MS;
    for (size_t g = 0; g < partitioning->plan.count; g++) {
        const struct geometry *planned = &partitioning->plan.items[g],
                              *card = geometries_find(&partitioning->geometries, planned->uuid);
        for (size_t p = 0; p < planned->n_partitions; p++)
            if (!geometry_partition(card, planned->partitions[p].profile,
                                    planned->partitions[p].start) &&
                !strings_has(&state->failed_cards, planned->uuid))
                strings_add(&state->failed_cards, planned->uuid);
    }
}

static void follow_plan(struct repartitioner *repartitioner, struct partitioned_node *state,
                        const struct partition_state *partitioning)
{
    if (partitioning->plan_id != state->plan_id) {
        state->plan_id = partitioning->plan_id;
        state->pending_until = now_ms() + PATIENCE_MS;
    }
    if (partitioning->state == PLAN_APPLIED) {
        state->failures = 0;
        state->paused_until = 0;
    } else if (partitioning->state == PLAN_FAILED && state->failed_id != partitioning->plan_id) {
        state->failed_id = partitioning->plan_id;
        state->paused_until =
            now_ms() + backoff_ms(++state->failures, FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
        repartitioner->failed_plans++;
        note_failed_cards(state, partitioning);
    }
}

static void drop_node_state(struct repartitioner *repartitioner, struct partitioned_node *state)
{
    HASH_DEL(repartitioner->nodes, state);
    free(state->name);
    free(state->version);
    strings_done(&state->failed_cards);
    json_decref(state->labels);
    free(state);
}

static void node_changed(void *arg, const char *name, const json_t *object)
{
    struct repartitioner *repartitioner = arg;
    const struct node *node = ledger_node(&repartitioner->control->ledger, name);
    struct partitioned_node *state = find_node_state(repartitioner, name);
    if (!object || !node || !node_partitions(node)) {
        if (state)
            drop_node_state(repartitioner, state);
        return;
    }
    const struct partition_state *partitioning = node_partitions(node);
    if (!state) {
        state = NEW(partitioned_node);
        state->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, repartitioner->nodes, state->name, strlen(name), state);
    }
    const char *version = json_text_at(object, "metadata", "resourceVersion");
    set_string(&state->version, text_or(version, ""));
    json_decref(state->labels);
    state->labels = json_incref(json_at(object, "metadata", "labels"));
    follow_plan(repartitioner, state, partitioning);
    /* If pods wait, this is late enough that their batch plans for the node first. */
    if (needs_initialising(partitioning))
        timer_set_by(repartitioner->initialise,
                     repartitioner->control->ledger.unbound ? FIRST_PAUSE_MS : 100);
}

static void metrics(void *arg, struct buf *out)
{
    const struct repartitioner *repartitioner = arg;
    metric_single(out, "kerf_plans_total", "Plans for slices that were written to nodes.",
                  (double)repartitioner->plans);
    metric_single(out, "kerf_plan_failures_total", "Plans that an agent could not apply.",
                  (double)repartitioner->failed_plans);
}

static void *start(struct control *control, UNUSED struct error *err)
{
    struct repartitioner *repartitioner = NEW(repartitioner);
    repartitioner->control = control;
    repartitioner->initialise = timer_new(initialise, repartitioner);
    return repartitioner;
}

static int mutate(void *state, struct admission_request *admission, struct error *err)
{
    mps_pod_mutate(admission);
    return mig_mode_mutate(state, admission, err);
}

static void find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                          UNUSED const struct settings *settings)
{
    if (streq(kind, "Pod"))
        mps_pod_find_warnings(warnings, object);
    const char *mode = json_text_at(object, "metadata", "labels", NODE_PARTITIONING);
    if (streq(kind, "Node") && mode && *mode && !streq(mode, "mig") && !streq(mode, "mps"))
        warning_add(&warnings->faults,
                    "label " NODE_PARTITIONING ": \"%.63s\" is not understood, so no card is cut; "
                    "use mig or mps",
                    mode);
}

const struct control_hooks partition_control = {.start = start,
                                                .resume = resume,
                                                .node_changed = node_changed,
                                                .mutate = mutate,
                                                .provision = serve_waiting,
                                                .provision_placeholders = resume,
                                                .metrics = metrics,
                                                .find_warnings = find_warnings};
