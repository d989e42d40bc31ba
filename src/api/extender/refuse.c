#include "api/extender/refuse.h"

#include "sched/explain.h"

#define SHORTAGE_EVENT "FilteringFailed"

/* kube-scheduler puts the number of nodes with a reason before it, which here is 1. */
#define BACKLOG_REASON "or more nodes lack room for its devices, and many pods wait: see `kerf why`"

static bool read_the_same(const struct unschedulable_reason *a,
                          const struct unschedulable_reason *b)
{
    return a->of_node == b->of_node && a->n_cards == b->n_cards &&
           memcmp(a->cards, b->cards, sizeof a->cards) == 0;
}

/* kube-scheduler does not preempt on the nodes that are left out, as none of its filters failed. */
json_t *list_one_reason(const struct candidate_nodes *candidates, const char *reason)
{
    if (!candidates->count)
        return json_object();
    return json_pack("{ss}", candidates->names[0], reason);
}

json_t *list_reasons(const struct control *control, const struct cycle *cycle,
                     const struct candidate_nodes *candidates)
{
    if (control_has_backlog(control))
        return list_one_reason(candidates, BACKLOG_REASON);
    json_t *reasons = json_object();
    AUTO_JSON *text = NULL;
    struct unschedulable_reason last = {0};
    for (size_t i = 0; i < candidates->count; i++) {
        struct unschedulable_reason why;
        if (fit_pod(cycle, candidates->nodes[i], NULL, &why))
            why = (struct unschedulable_reason){.of_node = "NodeAwaitsEarlierPod"};
        if (!text || !read_the_same(&why, &last)) {
            AUTO_FREE char *written = reason_text(&why);
            json_decref(text);
            text = json_string(written);
            last = why;
        }
        json_object_set(reasons, candidates->names[i], text);
    }
    return reasons;
}

void report_shortage(struct control *control, const struct cycle *cycle)
{
    struct pod_info *info = cycle->info;
    if (cycle->terms.flags & TERM_BRIEFLY)
        return;
    bool is_fresh = info->explained_at && cycle->now - info->explained_at < EVENT_REPEAT_MS;
    if (control_has_backlog(control) &&
        (is_fresh || !event_has_room(&control->kube, true, SHORTAGE_EVENT)))
        return;
    info->explained_at = cycle->now;
    AUTO_FREE char *shortage = explain_unschedulable(cycle);
    event_raise(&control->kube, pod_ref(cycle->pod), true, SHORTAGE_EVENT, "%s", shortage);
}

void reply_unschedulable(struct extender_call *call, const struct cycle *cycle, json_t *reasons)
{
    struct control *control = call->control;
    bool is_newcomer = !pod_state_is_waiting(cycle->info->state);
    control->n_waiting += is_newcomer;
    batch_open(control, is_newcomer);
    ledger_mark_unschedulable(&control->ledger, cycle->info, cycle->nodes, cycle->n_nodes);
    reply_with_reasons(call, reasons);
}

void reply_with_reasons(struct extender_call *call, json_t *reasons)
{
    call->control->counts.unplaced++;
    /* "Unresolvable" keeps kube-scheduler's preemption, which knows no shares, off these nodes. */
    call_reply(call, json_pack("{s[] sO so}", "NodeNames", "FailedNodes", reasons,
                               "FailedAndUnresolvableNodes", reasons));
}
