#include "inspect/why.h"

#include "control/warnings.h"
#include "core/late_booking.h"
#include "inspect/allocations.h"
#include "inspect/waiting.h"
#include "sched/cycle.h"
#include "sched/eligible.h"
#include "sched/reserve.h"

static json_t *warnings_of(const json_t *pod, const struct settings *settings)
{
    AUTO(warnings) found = {0};
    warnings_find(&found, "Pod", pod, settings);
    json_t *texts = json_array();
    for (size_t i = 0; i < found.faults.count; i++)
        json_array_append_new(texts, json_string(found.faults.items[i]));
    for (size_t i = 0; i < found.hints.count; i++)
        json_array_append_new(texts, json_string(found.hints.items[i]));
    return texts;
}

json_t *why_begin(const struct pod *pod, const json_t *object, const struct settings *settings)
{
    return json_pack("{ss ss ss* so}", "namespace", pod->namespace, "pod", pod->name, "node",
                     pod->node, "warnings", warnings_of(object, settings));
}

/* `node` is NULL if the ledger lacks the pod's node. */
static json_t *bound_summary(const struct pod *pod, const struct node *node, const json_t *status,
                             bool has_ended)
{
    AUTO(buf) text = {0};
    const char *phase = text_or(json_text_at(status, "phase"), "bound");
    buf_printf(&text, "is %s on %s, and holds", phase, pod->node);
    bool has_other_plugin = pod_has_shares(pod) && node && node->resources.counted;
    if (!has_ended && !pod->allocated.count && has_other_plugin)
        buf_printf(&text, " whole cards, which another device plugin chose");
    else if (has_ended || !pod->allocated.count)
        buf_printf(&text, " nothing");
    const char *message = text_or(pod->fault, json_text_at(status, "message"));
    if (message)
        buf_printf(&text, ": %s", message);
    return json_string(text.data);
}

static void copy_devices(struct pod *to, const struct pod *from)
{
    for (size_t i = to->n_requests; i < from->n_requests; i++)
        *APPEND(to->requests, to->n_requests) = (struct request){
            xstrdup(from->requests[i].container), .position = from->requests[i].position};
    device_allocations_done(&to->allocated);
    device_allocations_add_all(&to->allocated, &from->allocated);
    to->allocated.revocable = from->allocated.revocable;
}

void why_add_bound(json_t *report, const struct ledger *ledger, struct pod *pod,
                   const json_t *object, const json_t *agent_metrics)
{
    /* Only the ledger's copy has the devices of its claims. */
    const struct pod_info *info = ledger_pod(ledger, pod->uid);
    if (info && info->pod->rules && info->pod->node)
        copy_devices(pod, info->pod);
    const json_t *status = json_at(object, "status");
    const char *phase = json_text_at(status, "phase");
    bool has_ended = streq(phase, "Succeeded") || streq(phase, "Failed");
    json_object_set_new(report, "summary",
                        bound_summary(pod, ledger_node(ledger, pod->node), status, has_ended));
    if (has_ended)
        json_object_set_new(report, "holds", json_array());
    else
        json_object_set_new(report, "holds", pod_allocations_report(pod, NULL, agent_metrics));
}

char *why_no_cycle(const struct pod *pod, const json_t *object, const struct settings *settings)
{
    const json_t *spec = json_at(object, "spec");
    const char *scheduler = json_text_at(spec, "schedulerName");
    if (pod->fault)
        return xprintf("cannot be placed: %s", pod->fault);
    if (json_array_size(json_at(spec, "schedulingGates")))
        return xstrdup("waits for its scheduling gates to be removed");
    if (scheduler_is_kerfs(scheduler, settings))
        return NULL;
    const char *advice = "";
    if (pod_has_shares(pod) && requests_are_whole_cards(pod->requests, pod->n_requests))
        advice = ". kerf books its cards once it is bound, and it fails if that node has none free";
    else if (pod_has_shares(pod))
        advice = ". The webhook did not take it, so it will get no booking; see `kerf doctor`";
    return xprintf("waits for %s, not for kerf%s", text_or(scheduler, "its scheduler"), advice);
}

void why_add_summary(json_t *report, const struct pod_info *info, const json_t *object,
                     const char *cause)
{
    json_object_set_new(report, "summary", json_string(text_or(cause, "is waiting")));
    if (!cause && info->reservation) {
        AUTO_FREE char *held = reservation_describe(info->reservation);
        json_object_set_new(report, "summary", json_sprintf("is waiting, and %s", held));
    }
    for_each_json (condition, json_at(object, "status", "conditions"))
        if (streq(json_text_at(condition, "type"), "PodScheduled"))
            json_object_set(report, "scheduler", json_at(condition, "message"));
}

/* Narrows `nodes` to those that kube-scheduler would allow, and returns their number. */
static size_t find_nodes(const struct pod *pod, const json_t *spec, struct node **nodes,
                         size_t count, struct trace *trace)
{
    AUTO_JSON *reasons = json_object();
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const char *why = why_not_eligible(pod, spec, nodes[i]);
        if (why)
            json_object_set_new(reasons, why, json_integer(json_int_at(reasons, why) + 1));
        else
            nodes[kept++] = nodes[i];
    }
    AUTO(buf) text = {0};
    const char *why;
    json_t *number;
    json_object_foreach (reasons, why, number)
        buf_printf(&text, "; %d %s", (int)json_integer_value(number), why);
    trace_add(trace, "nodes", kept, "it may run on %zu of %zu%s", kept, count, buf_text(&text));
    return kept;
}

static void trace_cycle(struct ledger *ledger, struct pod_info *info, const json_t *spec,
                        struct trace *trace)
{
    AUTO(node_list) nodes = ledger_sorted_nodes(ledger);
    nodes.count = find_nodes(info->pod, spec, nodes.items, nodes.count, trace);
    if (!nodes.count)
        return;
    ledger_mark_unschedulable(ledger, info, nodes.items, nodes.count);
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    cycle.nodes = nodes.items;
    cycle.n_nodes = nodes.count;
    struct decision decision = sched_run(&snapshot, &cycle, trace);
    decision_done(&decision);
}

void why_add_steps(json_t *report, struct ledger *ledger, struct pod_info *info,
                   const json_t *object, const char *namespace)
{
    AUTO(trace) trace = {.namespace = namespace};
    trace_cycle(ledger, info, json_at(object, "spec"), &trace);
    json_t *steps = json_array();
    for (size_t i = 0; i < trace.count; i++) {
        const struct trace_step *step = &trace.steps[i];
        json_array_append_new(steps, json_pack("{ss sb so?}", "step", step->name, "helps",
                                               step->helps, "text", json_string(step->text)));
    }
    json_object_set_new(report, "steps", steps);
}

void why_conclude(json_t *report, struct ledger *ledger, const json_t *object)
{
    struct pod_info *info = ledger_pod(ledger, json_text_at(object, "metadata", "uid"));
    if (!info || info->pod->node)
        return;
    for_each_json (step, json_at(report, "steps"))
        if (json_is_true(json_at(step, "helps")) && !streq(json_text_at(step, "step"), "nodes"))
            return;
    AUTO(node_list) nodes = ledger_sorted_nodes(ledger);
    add_limits_report(report, ledger, info, json_at(object, "spec"), &nodes);
    const json_t *limit = json_at(report, "blockedBy");
    if (json_at(report, "never"))
        json_object_set_new(report, "summary",
                            json_sprintf("can never fit: %s", json_text_at(report, "never")));
    else if (limit)
        json_object_set_new(report, "summary",
                            json_sprintf("is waiting, since the %s %s has no room for it",
                                         json_text_at(limit, "kind"), json_text_at(limit, "name")));
}
