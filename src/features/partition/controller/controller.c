#include "features/partition/controller/controller.h"

#include "base/metrics.h"
#include "features/partition/controller/mig_mode.h"
#include "features/partition/controller/mps_pods.h"
#include "features/partition/controller/writes.h"
#include "features/partition/model/names.h"
#include "features/partition/plan/plan.h"
#include "net/loop.h"
#include "sched/node_faults.h"
#include "vendor/nvidia/public/names.h"

enum {
    FIRST_PAUSE_MS = 2000, /* after a plan has failed; it doubles with each in a row */
    LONGEST_PAUSE_MS = 300000,
};

/* What the pods of a batch ask for. */
struct batch_needs {
    bool partitions, shares;
};

static bool needs_initialising(const struct partition_state *partitioning)
{
    for (size_t i = 0; i < partitioning->geometries.count; i++)
        if (card_needs_first_plan(partitioning, &partitioning->geometries.items[i]))
            return true;
    return false;
}

/* Starts a plan for the node, and returns true, if the node takes part in this batch. */
static bool start_plan(struct repartitioner *repartitioner, const struct partitioned_node *state,
                       struct batch_needs needs, struct geometry_plan *ret)
{
    struct node *node = ledger_node(&repartitioner->control->ledger, state->name);
    const struct partition_state *partitioning = node_partitions(node);
    int64_t now = now_ms();
    bool has_waiting_pods = needs.partitions || (needs.shares && node_has_auto_cards(node));
    bool is_taken = now >= state->unwritable_until && write_plan_by_hand(repartitioner, node);
    if (is_taken && partitioning->fingerprint) /* a plan by hand waits for its cards */
        return false;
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

/*
 * A pod must not preempt if a frozen node's next plan would serve it. So those nodes are planned
 * once more as if they could change, only to take such pods, and nothing is written.
 */
static void plan_frozen(struct geometry_plan *plans, size_t n_plans, struct pod_info **waiting,
                        size_t count)
{
    size_t n_frozen = 0;
    for (size_t i = 0; i < n_plans; i++) {
        struct geometry_plan plan = plans[i];
        if (!plan.frozen)
            continue;
        plan.frozen = false;
        plans[i] = plans[n_frozen];
        plans[n_frozen++] = plan;
    }
    if (n_frozen)
        partition_plan(plans, n_frozen, waiting, count);
}

/* Likewise, the pods on a node that cannot be written now count on its next changes. */
static void plan_modes(struct repartitioner *repartitioner, struct geometry_plan *plans,
                       size_t n_plans, struct pod_info **waiting, size_t count)
{
    AUTO(mode_plans) modes = mode_plans_start(plans, n_plans);
    mode_plans_serve(&modes, &repartitioner->control->ledger, waiting, count, now_ms());
    for (size_t i = 0; i < modes.count; i++)
        if (modes.items[i].n_changes)
            write_modes(repartitioner, modes.items[i].node_plan->node, &modes.items[i]);
}

static void serve_waiting(void *arg, struct pod_info **waiting, size_t count)
{
    struct repartitioner *repartitioner = arg;
    struct batch_needs needs = {0};
    for (size_t i = 0; i < count; i++) {
        needs.partitions |= pod_has_partitions(waiting[i]->pod);
        needs.shares |= pod_has_shares(waiting[i]->pod);
    }
    AUTO_FREE struct geometry_plan *plans = NULL;
    size_t n_plans = 0;
    for (const struct partitioned_node *each = repartitioner->nodes; each; each = each->hh.next) {
        struct geometry_plan plan;
        if (start_plan(repartitioner, each, needs, &plan))
            *APPEND(plans, n_plans) = plan;
    }
    if (n_plans)
        partition_plan(plans, n_plans, waiting, count);
    for (size_t i = 0; i < n_plans; i++)
        if (!plans[i].frozen && plans[i].changed)
            write_plan(repartitioner, &plans[i]);
    plan_frozen(plans, n_plans, waiting, count);
    plan_modes(repartitioner, plans, n_plans, waiting, count);
    for (size_t i = 0; i < n_plans; i++)
        geometry_plan_done(&plans[i]);
    for (const struct partitioned_node *each = repartitioner->nodes; each; each = each->hh.next)
        if (now_ms() >= each->unwritable_until)
            write_modes(repartitioner, ledger_node(&repartitioner->control->ledger, each->name),
                        NULL);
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
    if (needs_initialising(partitioning) || node_needs_write(node))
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
    metric_single(out, "kerf_mode_changes_total", "Cards that were asked to change their mode.",
                  (double)repartitioner->mode_changes);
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
    if (!streq(kind, "Node"))
        return;
    const char *label = json_text_at(object, "metadata", "labels", NODE_PARTITIONING);
    const char *rules = json_text_at(object, "metadata", "annotations", NODE_MODE_RULES);
    AUTO(mode_list) list = {0};
    struct error err;
    if (!mode_rule_from_label(label, &(struct mode_rule){0}))
        warning_add(&warnings->faults,
                    "label " NODE_PARTITIONING ": \"%.63s\" is not understood, so no card is cut; "
                    "use mig, mps or hybrid",
                    label);
    if (mode_list_decode(&list, rules, &err) < 0)
        warning_add(&warnings->faults,
                    "annotation " NODE_MODE_RULES ": %s; no card changes its mode meanwhile",
                    err.text);
}

const struct control_hooks partition_control = {.start = start,
                                                .resume = resume,
                                                .node_changed = node_changed,
                                                .mutate = mutate,
                                                .provision = serve_waiting,
                                                .provision_placeholders = resume,
                                                .metrics = metrics,
                                                .find_warnings = find_warnings};
