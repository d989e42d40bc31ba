/* `kerf why`: runs the scheduling cycle for one pod, and reports its trace. */
#include "cmd/inspect/agent_metrics.h"
#include "cmd/inspect/placement.h"
#include "cmd/inspect/report.h"
#include "cmd/inspect/troubles.h"
#include "control/warnings.h"
#include "core/late_booking.h"
#include "sched/cycle.h"
#include "sched/eligible.h"
#include "sched/reserve.h"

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

static void trace_cycle(struct cluster *cluster, struct pod_info *info, const json_t *spec,
                        struct trace *trace)
{
    size_t count;
    AUTO_FREE struct node **nodes = cluster_sorted_nodes(cluster, &count);
    count = find_nodes(info->pod, spec, nodes, count, trace);
    if (!count)
        return;
    ledger_mark_unschedulable(&cluster->ledger, info, nodes, count);
    for_each_module (module)
        if (module->inspect && module->inspect->prepare_cycle)
            module->inspect->prepare_cycle(cluster);
    AUTO(snapshot) snapshot = snapshot_begin(&cluster->ledger);
    struct cycle cycle = cycle_begin(&cluster->ledger, info, now_ms());
    cycle.nodes = nodes;
    cycle.n_nodes = count;
    struct decision decision = sched_run(&snapshot, &cycle, trace);
    decision_done(&decision);
}

static json_t *steps_report(struct cluster *cluster, struct pod_info *info, const json_t *spec)
{
    AUTO(trace) trace = {0};
    trace_cycle(cluster, info, spec, &trace);
    json_t *steps = json_array();
    for (size_t i = 0; i < trace.count; i++) {
        const struct trace_step *step = &trace.steps[i];
        json_array_append_new(steps, json_pack("{ss sb so?}", "step", step->name, "helps",
                                               step->helps, "text", json_string(step->text)));
    }
    return steps;
}

/* Why kerf would not even try to place an unbound pod, or NULL. The caller frees it. */
static char *why_no_cycle(const struct cluster *cluster, const struct pod *pod, const json_t *spec)
{
    const char *scheduler = json_text_at(spec, "schedulerName");
    if (pod->fault)
        return xprintf("cannot be placed: %s", pod->fault);
    if (json_array_size(json_at(spec, "schedulingGates")))
        return xstrdup("waits for its scheduling gates to be removed");
    if (scheduler_is_kerfs(scheduler, &cluster->settings))
        return NULL;
    const char *advice = "";
    if (pod_has_shares(pod) && requests_are_whole_cards(pod->requests, pod->n_requests))
        advice = ". kerf books its cards once it is bound, and it fails if that node has none free";
    else if (pod_has_shares(pod))
        advice = ". The webhook did not take it, so it will get no booking; see `kerf doctor`";
    return xprintf("waits for %s, not for kerf%s", text_or(scheduler, "its scheduler"), advice);
}

static void explain_waiting(struct cluster *cluster, struct pod_info *info, const json_t *object,
                            json_t *report)
{
    AUTO_FREE char *why = why_no_cycle(cluster, info->pod, json_at(object, "spec"));
    if (!why)
        why = device_class_conflict(cluster, object);
    json_object_set_new(report, "summary", json_string(text_or(why, "is waiting")));
    if (!why && info->reservation) {
        AUTO_FREE char *held = reservation_describe(info->reservation);
        json_object_set_new(report, "summary", json_sprintf("is waiting, and %s", held));
    }
    for_each_json (condition, json_at(object, "status", "conditions"))
        if (streq(json_text_at(condition, "type"), "PodScheduled"))
            json_object_set(report, "scheduler", json_at(condition, "message"));
    if (why)
        return;
    json_object_set_new(report, "steps", steps_report(cluster, info, json_at(object, "spec")));
    for_each_module (module)
        if (module->inspect && module->inspect->explain_waiting)
            module->inspect->explain_waiting(cluster, object, report);
    json_t *unread = json_array();
    for (size_t i = 0; i < cluster->unread.count; i++)
        json_array_append_new(unread, json_string(cluster->unread.items[i]));
    json_object_set_new(report, "unread", unread);
}

static json_t *warnings_of(const struct cluster *cluster, const json_t *pod)
{
    AUTO(warnings) found = {0};
    warnings_find(&found, "Pod", pod, &cluster->settings);
    json_t *texts = json_array();
    for (size_t i = 0; i < found.faults.count; i++)
        json_array_append_new(texts, json_string(found.faults.items[i]));
    for (size_t i = 0; i < found.hints.count; i++)
        json_array_append_new(texts, json_string(found.hints.items[i]));
    return texts;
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

static void explain_bound(struct cluster *cluster, const struct pod *pod, const json_t *status,
                          json_t *report)
{
    const char *phase = json_text_at(status, "phase");
    bool has_ended = streq(phase, "Succeeded") || streq(phase, "Failed");
    struct node *node = ledger_node(&cluster->ledger, pod->node);
    json_object_set_new(report, "summary", bound_summary(pod, node, status, has_ended));

    AUTO_JSON *agent_metrics = NULL;
    if (node && !has_ended)
        agent_metrics = agent_metrics_read(cluster, &node, 1);
    if (has_ended)
        json_object_set_new(report, "holds", json_array());
    else
        json_object_set_new(report, "holds", pod_allocations_report(pod, NULL, agent_metrics));
    json_object_set_new(report, "troubles", troubles_of_pod(cluster, pod));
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

json_t *why_report(struct cluster *cluster, const json_t *object)
{
    struct pod *pod = pod_read(object, &cluster->settings);
    if (!pod)
        return NULL;
    json_t *report =
        json_pack("{ss ss ss*}", "namespace", pod->namespace, "pod", pod->name, "node", pod->node);
    json_object_set_new(report, "warnings", warnings_of(cluster, object));
    if (pod->node) {
        /* Only the ledger's copy has the devices of its claims. It must outlast any call. */
        const struct pod_info *info = ledger_pod(&cluster->ledger, pod->uid);
        if (info && info->pod->rules && info->pod->node)
            copy_devices(pod, info->pod);
        explain_bound(cluster, pod, json_at(object, "status"), report);
        pod_free(pod);
    } else {
        explain_waiting(cluster, ledger_put_pod(&cluster->ledger, pod), object, report);
    }
    for_each_module (module)
        if (module->inspect && module->inspect->explain_pod)
            module->inspect->explain_pod(cluster, object, report);
    return report;
}
