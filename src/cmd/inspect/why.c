/* `kerf why` for a user who may read the cluster: inspect/why.h, and what takes further calls. */
#include "inspect/why.h"

#include "cmd/inspect/agent_metrics.h"
#include "cmd/inspect/placement.h"
#include "cmd/inspect/report.h"
#include "cmd/inspect/troubles.h"

static void explain_waiting(struct cluster *cluster, struct pod_info *info, const json_t *object,
                            json_t *report)
{
    AUTO_FREE char *cause = why_no_cycle(info->pod, object, &cluster->settings);
    if (!cause)
        cause = device_class_conflict(cluster, object);
    /* The loop may have run meanwhile. */
    info = ledger_pod(&cluster->ledger, json_text_at(object, "metadata", "uid"));
    if (!cause && (!info || info->pod->node))
        cause = xstrdup("has just been bound or deleted");
    why_add_summary(report, info, object, cause);
    if (cause)
        return;
    for_each_module (module)
        if (module->inspect && module->inspect->prepare_cycle)
            module->inspect->prepare_cycle(cluster);
    why_add_steps(report, &cluster->ledger, info, object, NULL);
    for_each_module (module)
        if (module->inspect && module->inspect->explain_waiting)
            module->inspect->explain_waiting(cluster, object, report);
    why_conclude(report, &cluster->ledger, object);
    json_t *unread = json_array();
    for (size_t i = 0; i < cluster->unread.count; i++)
        json_array_append_new(unread, json_string(cluster->unread.items[i]));
    json_object_set_new(report, "unread", unread);
}

static void explain_bound(struct cluster *cluster, struct pod *pod, const json_t *object,
                          json_t *report)
{
    struct node *node = ledger_node(&cluster->ledger, pod->node);
    AUTO_JSON *agent_metrics = NULL;
    if (node && ledger_pod(&cluster->ledger, pod->uid))
        agent_metrics = agent_metrics_read(cluster, &node, 1);
    why_add_bound(report, &cluster->ledger, pod, object, agent_metrics);
    json_object_set_new(report, "troubles", troubles_of_pod(cluster, pod));
}

json_t *why_report(struct cluster *cluster, const json_t *object)
{
    struct pod *pod = pod_read(object, &cluster->settings);
    if (!pod)
        return NULL;
    json_t *report = why_begin(pod, object, &cluster->settings);
    if (pod->node) {
        explain_bound(cluster, pod, object, report);
        pod_free(pod);
    } else {
        explain_waiting(cluster, ledger_put_pod(&cluster->ledger, pod), object, report);
    }
    for_each_module (module)
        if (module->inspect && module->inspect->explain_pod)
            module->inspect->explain_pod(cluster, object, report);
    return report;
}
