#include "features/autoscale/controller/controller.h"

#include "api/extender/extender.h"
#include "base/metrics.h"
#include "features/autoscale/controller/scaler.h"
#include "net/loop.h"

enum {
    ROUND_MS = 2000,
    TAKE_OVER_MS = 10000, /* for a new leader's first batch to show which pods are left over */
    PAUSE_MS = 10000,
    UNPAUSED_MS = 2 * ROUND_MS, /* the least between two pauses */
    WITHDRAWAL_MS = 2000,       /* the most that a bind waits for a stand-in to be deleted */
};

static const struct field_mask config_map_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion")),
    KEEP("data"),
    {0},
};

static const struct field_mask selectors_mask[] = {
    KEEP_IN("metadata", KEEP("uid"), KEEP("resourceVersion")),
    KEEP_IN("spec", KEEP("nodeSelector"), KEEP("tolerations"),
            KEEP_IN("affinity", KEEP("nodeAffinity"))),
    {0},
};

static const struct state_type was_told = {0};

static void tell_pods(struct scaler *scaler, const struct planned_node *node)
{
    struct control *control = scaler->control;
    for (size_t i = 0; i < node->pods.count; i++) {
        struct pod_info *info = ledger_pod(&control->ledger, node->pods.items[i]);
        if (states_find(&info->states, &was_told) ||
            !event_has_room(&control->kube, false, "NodeRequested"))
            continue;
        states_need(&info->states, &was_told);
        event_raise(&control->kube, pod_ref(info->pod), false, "NodeRequested",
                    "kerf asks the autoscaler for a node of the group %s", node->group->name);
    }
}

static void plan_anew(struct scaler *scaler)
{
    struct control *control = scaler->control;
    struct scale_input input = {&control->ledger, &control->settings, &scaler->config,
                                informer_store(scaler->waiting), now_ms()};
    size_t count;
    AUTO_FREE struct pod_info **pods = scale_list_pods(&input, wall_ms(), &count);
    scale_plan_done(&scaler->plan);
    scale_plan_make(&input, pods, count, &scaler->plan);
}

static void run_round(void *arg)
{
    struct scaler *scaler = arg;
    timer_set(scaler->round, ROUND_MS);
    if (!control_may_act(scaler->control)) {
        scale_plan_done(&scaler->plan);
        return;
    }
    if (scaler->n_writing || !informer_is_synced(scaler->config_map) ||
        (scaler->waiting && !informer_is_synced(scaler->waiting)))
        return;
    if (now_ms() >= scaler->paused_until)
        json_object_clear(scaler->entered);
    plan_anew(scaler);
    /* A stand-in that is about to go would ask for a node, if a label drove it off a used one. */
    if (stand_ins_follow_plan(scaler) == 0 && scaler->plan.n_nodes)
        occupants_mark(scaler);
    for (size_t i = 0; i < scaler->plan.n_nodes; i++)
        tell_pods(scaler, &scaler->plan.nodes[i]);
}

/*
 * A node that is about to get its first pod is no longer one that a stand-in could have. So one
 * stand-in goes first, or the autoscaler would add a second node for it.
 */
static bool pre_bind(void *arg, struct extender_call *call, const struct allocation *assumed)
{
    struct scaler *scaler = arg;
    const struct node *node = assumed->node;
    if (!scaler->plan.n_nodes || !assumed->info->pod->kind || assumed->info->pod->is_daemon ||
        node_is_occupied(node))
        return false;
    if (!json_at(scaler->entered, node->name)) {
        const struct node_group *group = node_group_of(&scaler->config, node);
        if (!group || !stand_ins_withdraw_one(scaler, group))
            return false;
        json_object_set_new(scaler->entered, node->name, json_true());
        /* It is not prolonged, so nodes that keep being emptied cannot hold a scale-up back. */
        if (now_ms() >= scaler->paused_until + UNPAUSED_MS)
            scaler->paused_until = now_ms() + PAUSE_MS;
    }
    if (!scaler->n_withdrawing || now_ms() - call->arrived >= WITHDRAWAL_MS)
        return false;
    call_postpone(call);
    return true;
}

/* A ConfigMap that is missing or malformed names no groups, so its stand-ins are deleted. */
static void config_changed(void *arg)
{
    struct scaler *scaler = arg;
    struct control *control = scaler->control;
    const json_t *object = informer_object(scaler->config_map);
    scale_plan_done(&scaler->plan);
    autoscale_config_done(&scaler->config);
    struct error err;
    if (object && autoscale_config_read(&scaler->config, object, &err) < 0) {
        struct object_ref ref = {"ConfigMap", control->options.namespace, AUTOSCALE_CONFIG_MAP,
                                 json_text_at(object, "metadata", "uid")};
        event_raise(&control->kube, ref, true, "ScaleUpFailed", "%s", err.text);
    }
    if (!scaler->config.n_groups || scaler->waiting)
        return;
    const struct informer_spec spec = {.query = {"/api/v1/pods", "spec.nodeName=", selectors_mask},
                                       .keys_by_uid = true,
                                       .is_store = true};
    scaler->waiting = informer_start(&control->kube, &spec);
}

static void resume(void *arg)
{
    struct scaler *scaler = arg;
    timer_set(scaler->round, TAKE_OVER_MS);
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct scaler *scaler = arg;
    const struct scale_plan *plan = &scaler->plan;
    size_t n_pods = 0;
    for (size_t i = 0; i < plan->n_nodes; i++)
        n_pods += plan->nodes[i].pods.count;
    metric_family(out, "kerf_scale_up_nodes", "gauge", "New nodes that waiting pods need.");
    for (size_t g = 0; g < scaler->config.n_groups; g++) {
        const struct node_group *group = &scaler->config.groups[g];
        size_t count = 0;
        for (size_t i = 0; i < plan->n_nodes; i++)
            count += plan->nodes[i].group == group;
        metric_sample(out, "kerf_scale_up_nodes", LABELS("group", group->name), (double)count);
    }
    metric_single(out, "kerf_scale_up_pods", "Waiting pods that those nodes are for.",
                  (double)n_pods);
    metric_single(out, "kerf_scale_up_stand_ins_total", "Stand-in pods that were created.",
                  (double)scaler->n_created);
    metric_single(out, "kerf_scale_up_failures_total",
                  "Writes of stand-ins and labels that failed.", (double)scaler->n_failed);
}

static void *start(struct control *control, UNUSED struct error *err)
{
    struct scaler *scaler = NEW(scaler);
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/configmaps", control->options.namespace);
    scaler->control = control;
    scaler->entered = json_object();
    scaler->round = timer_new(run_round, scaler);
    scaler->config_map = informer_start_one(&control->kube, path, AUTOSCALE_CONFIG_MAP,
                                            config_map_mask, config_changed, scaler);
    return scaler;
}

const struct control_hooks autoscale_control = {
    .start = start,
    .resume = resume,
    .pre_bind = pre_bind,
    .metrics = write_metrics,
};
