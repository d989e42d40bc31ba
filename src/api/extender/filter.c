/* The verb `filter`: answers with the one node that the cycle chose, and assumes the pod there. */
#include "api/extender/extender.h"
#include "api/extender/refuse.h"
#include "control/hooks.h"
#include "core/pod_group.h"
#include "sched/made_room.h"
#include "sched/precedence.h"
#include "sched/queue.h"
#include "sched/select.h"

/*
 * A pod with soft preferences is given every node on which it fits, and kube-scheduler chooses. Its
 * bind nearly always follows at once, so the next pod waits briefly for that. Only if it does not
 * come is the pod assumed on each of those nodes, and then not for long.
 */
enum { SELECTION_WAIT_MS = 100, SELECTION_ASSUME_MS = 5000 };

/* The effort after which the loop gets its turn, and the call is served again. */
enum { FILTER_STEPS = 20000, MORE_STEPS_PER_MS = 5 };

/* A pod that must leave so many nodes to pods that come first waits for those to be placed. */
enum { MOST_BARRED_NODES = 8 };

void close_selection(struct extender *extender, const char *uid)
{
    if (!streq(uid, extender->selection.uid))
        return;
    set_string(&extender->selection.uid, NULL);
    set_string(&extender->selection.names, NULL);
}

static void assume_on_each(struct ledger *ledger, struct pod_info *info,
                           const struct candidate_nodes *candidates)
{
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    for (size_t i = 0; i < candidates->count; i++) {
        AUTO(device_allocations) devices = {0};
        struct unschedulable_reason why;
        if (fit_pod(&cycle, candidates->nodes[i], &devices, &why))
            snapshot_add(&snapshot, info, candidates->nodes[i], &devices);
    }
    snapshot_commit(&snapshot, now_ms() + SELECTION_ASSUME_MS);
}

static void assume_selection(struct extender *extender)
{
    struct ledger *ledger = &extender->control->ledger;
    struct pod_info *info = ledger_pod(ledger, extender->selection.uid);
    AUTO(candidate_nodes)
    candidates = candidate_nodes_read(&extender->index, ledger, extender->selection.names);
    if (info && !info->pod->node && !info->pod->fault)
        assume_on_each(ledger, info, &candidates);
    close_selection(extender, extender->selection.uid);
}

/* Takes `names`. */
static void reply_with_nodes(struct extender_call *call, struct pod_info *info, json_t *names)
{
    pod_state_apply(&info->state, POD_FOUND_NODE);
    call->control->counts.placed++;
    call_reply(call, json_pack("{so}", "NodeNames", names));
}

static bool is_barred(struct precedence *precedence, struct node *node)
{
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    return precedence_may_bar(precedence, node) &&
           fit_pod(precedence->cycle, node, &devices, &why) &&
           precedence_bars(precedence, node, &devices);
}

/* Answers with all nodes on which the pod fits, and returns true, if there are several. */
static bool open_selection(struct extender_call *call, struct precedence *precedence,
                           const struct candidate_nodes *candidates)
{
    const struct cycle *cycle = precedence->cycle;
    AUTO_JSON *names = json_array();
    AUTO(buf) joined = {0};
    for (size_t i = 0; i < candidates->count; i++) {
        if (!pod_would_fit(cycle, candidates->nodes[i]) ||
            is_barred(precedence, candidates->nodes[i]))
            continue;
        json_array_append_new(names, json_string(candidates->names[i]));
        buf_printf(&joined, "%s,", candidates->names[i]);
    }
    if (json_array_size(names) < 2)
        return false;
    call->extender->selection =
        (struct pending_selection){xstrdup(cycle->pod->uid), buf_take(&joined), now_ms()};
    reply_with_nodes(call, cycle->info, json_incref(names));
    return true;
}

/*
 * Runs the cycle, and again without each node that the pod must leave to one that comes first. Sets
 * `*ret_barred` to the one of those nodes that gained its room earliest, if there are any.
 */
static struct decision decide(struct snapshot *snapshot, struct precedence *precedence,
                              const struct node **ret_barred)
{
    struct cycle cycle = *precedence->cycle;
    AUTO_FREE struct node **left = NULL;
    for (int n_barred = 0; n_barred < MOST_BARRED_NODES; n_barred++) {
        struct decision decision = sched_run(snapshot, &cycle, NULL);
        if (decision.type != DECISION_PLACE || !precedence_may_bar(precedence, decision.node))
            return decision;
        struct allocation *placed = pod_allocation_on(cycle.info, decision.node);
        snapshot_remove(snapshot, placed);
        if (!precedence_bars(precedence, decision.node, &placed->assumed))
            return decision;

        if (!*ret_barred || decision.node->generation < (*ret_barred)->generation)
            *ret_barred = decision.node;
        snapshot_abort(snapshot);
        *snapshot = snapshot_begin(cycle.ledger);
        if (!left)
            left = xcalloc(cycle.n_nodes, sizeof(struct node *));
        for (size_t i = 0; i < cycle.n_nodes; i++)
            left[i] = cycle.nodes[i] == decision.node ? NULL : cycle.nodes[i];
        cycle.nodes = left;
        cycle.goal = CYCLE_PLACE; /* nobody is evicted while it may yet get that room */
        decision_done(&decision);
    }
    return (struct decision){0};
}

static void run_cycle(struct extender_call *call, struct precedence *precedence,
                      const struct candidate_nodes *candidates)
{
    const struct cycle *cycle = precedence->cycle;
    struct control *control = call->control;
    const struct node *barred = NULL;
    AUTO(snapshot) snapshot = snapshot_begin(cycle->ledger);
    AUTO(decision) decision = decide(&snapshot, precedence, &barred);
    if (decision.type == DECISION_PLACE) {
        snapshot_commit(&snapshot, now_ms() + ASSUME_MS);
        reply_with_nodes(call, cycle->info, json_pack("[s]", decision.node->name));
        return;
    }
    if (cycle->effort->gave_up) {
        call_postpone(call);
        return;
    }
    /* The reasons are about the nodes as the pod found them, without the room made for it. */
    if (decision.type == DECISION_PREEMPT)
        snapshot_remove(&snapshot, pod_allocation_on(cycle->info, decision.node));
    json_t *reasons = list_reasons(control, cycle, candidates);
    snapshot_commit(&snapshot, now_ms() + ASSUME_MS);
    if (decision.type == DECISION_PREEMPT)
        evict_for(control, cycle->info);
    else if (!barred)
        report_shortage(control, cycle);
    reply_unschedulable(call, cycle, reasons);
    if (barred) { /* the room is still news to the pod, should the other one never come for it */
        cycle->info->tried_at = barred->generation - 1;
        requeue_after(control, cycle->info, UNANSWERED_REQUEUE_MS);
    }
}

/* `names` has a comma after each name. */
static bool names_node(const char *names, const struct node *node)
{
    AUTO_FREE char *between_commas = xprintf(",%s,", node->name);
    return text_starts(names, between_commas + 1) || strstr(names, between_commas);
}

/*
 * Drops the pod's assumed allocations, unless it has just one and that is still valid: a bind that
 * got no answer may yet land there. Returns the allocation that is kept, or NULL.
 */
static struct allocation *keep_assumed(struct ledger *ledger, struct pod_info *info,
                                       const char *names)
{
    struct allocation *assumed = info->allocations;
    bool is_kept = assumed && !assumed->sibling && names_node(names, assumed->node) &&
                   assumed_is_valid(assumed, now_ms()) && !victims_remain(ledger, info);
    if (!is_kept)
        assumed = NULL;
    ledger_release(ledger, info, assumed);
    ledger_set_victims(ledger, info, NULL);
    return assumed;
}

static void schedule_member(struct extender_call *call, struct pod_info *info, const char *names)
{
    struct ledger *ledger = &call->control->ledger;
    AUTO(candidate_nodes) candidates = candidate_nodes_read(&call->extender->index, ledger, names);
    struct cycle cycle = {ledger, info, info->pod, .nodes = candidates.nodes,
                          .n_nodes = candidates.count};
    const char *reason = NULL;
    struct node *node = NULL;
    for_each_control_hook (call->control, filter_member)
        node = hooks->filter_member(state, &cycle, &reason);
    if (node)
        reply_with_nodes(call, info, json_pack("[s]", node->name));
    else
        reply_with_reasons(call, list_one_reason(&candidates, reason));
}

static void schedule(struct extender_call *call, struct pod_info *info, const char *names,
                     enum cycle_goal goal)
{
    struct ledger *ledger = &call->control->ledger;
    bool must_wait = made_room_awaits_devices(ledger, info, now_ms());
    for_each_control_hook (call->control, pre_filter)
        must_wait |= hooks->pre_filter(state, info);
    if (pod_awaits_group(info)) {
        schedule_member(call, info, names);
        return;
    }
    struct allocation *assumed = NULL;
    if (!must_wait)
        assumed = keep_assumed(ledger, info, names);
    if (assumed) {
        assumed->expires = max64(assumed->expires, now_ms() + ASSUME_MS);
        reply_with_nodes(call, info, json_pack("[s]", assumed->node->name));
        return;
    }
    AUTO(candidate_nodes) candidates = candidate_nodes_read(&call->extender->index, ledger, names);
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    cycle.nodes = candidates.nodes;
    cycle.n_nodes = candidates.count;
    cycle.goal = goal;
    /* It grows, so that the search ends even if the nodes change faster than it gets on. */
    cycle.effort = &(struct effort){.steps_left = FILTER_STEPS +
                                                  MORE_STEPS_PER_MS * (now_ms() - call->arrived)};
    /* In a backlog, room would stand idle for too long if it were kept for the oldest pod. */
    AUTO(precedence) precedence = {&cycle, .by_age = !control_has_backlog(call->control)};
    if (must_wait) {
        report_shortage(call->control, &cycle);
        reply_unschedulable(call, &cycle, list_reasons(call->control, &cycle, &candidates));
    } else if (!info->pod->has_preferences || !open_selection(call, &precedence, &candidates)) {
        run_cycle(call, &precedence, &candidates);
    }
}

/*
 * kube-scheduler goes on to the next pod without waiting for a bind. If it outruns the API server,
 * binds pile up past the connections that are kept, and each write costs a TLS handshake.
 */
static bool awaits_binds(const struct extender_call *call)
{
    enum { MOST_BINDS = 64, MOST_WAIT_MS = 1000 };
    return call->control->binds_in_flight >= MOST_BINDS && now_ms() - call->arrived < MOST_WAIT_MS;
}

void serve_filter(struct extender_call *call)
{
    struct extender *extender = call->extender;
    const char *names = json_text_at(call->body, "NodeNames");
    if (!names) {
        call_fail(call, "expected NodeNames; set nodeCacheCapable: true");
        return;
    }
    close_selection(extender, json_text_at(call->body, "Pod", "metadata", "uid"));
    if ((extender->selection.uid && now_ms() - extender->selection.since < SELECTION_WAIT_MS) ||
        awaits_binds(call)) {
        call_postpone(call);
        return;
    }
    if (extender->selection.uid)
        assume_selection(extender);
    struct pod_info *info = call_pod(call);
    if (!info)
        return;
    struct ledger *ledger = &call->control->ledger;
    AUTO(made_room) room = {0};
    if (!pod_awaits_group(info) && info->victims.count &&
        names_node(names, info->allocations->node))
        room = made_room_of(ledger, info);
    /* A victim that has gone still seems to use its slice, so a new search would find others. */
    bool keeps_victims = room.node && pod_wants_devices_on_demand(info->pod);
    schedule(call, info, names, keeps_victims ? CYCLE_PLACE : CYCLE_SCHEDULE);
    made_room_restore(ledger, info, &room);
}
