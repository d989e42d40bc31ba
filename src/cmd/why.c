/* `kerf why`: finds the pod or the owner that is meant, and who can explain it. */
#include "cmd/inspect.h"
#include "cmd/inspect/report.h"
#include "inspect/command_line.h"
#include "inspect/owners.h"
#include "inspect/query.h"

/* Static, since its watches last as long as the process. */
static struct cluster cluster;
static struct cluster_options options;

/* Reads the cluster once, however many pods are explained. */
static int need_cluster(struct error *err)
{
    static bool is_tried;
    static int result;
    static struct error failure;
    if (!is_tried)
        result = cluster_read(&cluster, &failure);
    is_tried = true;
    *err = failure;
    return result;
}

static json_t *explain_pod(const json_t *pod, struct error *err)
{
    const char *namespace = json_text_at(pod, "metadata", "namespace");
    const char *name = json_text_at(pod, "metadata", "name");
    /* A bound pod's own annotation has its booking, so the right to get that pod is enough. */
    bool is_bound = json_at(pod, "spec", "nodeName");
    bool needs_ledger = !is_bound || json_at(pod, "spec", "resourceClaims");
    if (need_cluster(err) < 0 && needs_ledger) {
        json_t *answer = NULL;
        if (cluster.is_forbidden && name && namespace && text_is_name(namespace))
            answer = query_control(&cluster, namespace,
                                   json_pack("{ss ss}", "command", "why", "pod", name), err);
        if (answer || !is_bound)
            return answer;
    }
    json_t *report = why_report(&cluster, pod);
    if (!report)
        error_write(err, "the API server sent no Pod");
    return report;
}

static json_t *explain_owner(const struct owner_kind *kind, const char *name, struct error *err)
{
    const char *namespace = text_or(options.namespace, cluster.kube.config.namespace);
    namespace = text_or(namespace, "default");
    if (!text_is_name(name) || !text_is_name(namespace)) {
        error_write(err, "\"%.64s\" in \"%.64s\" is not a name", name, namespace);
        return NULL;
    }
    AUTO_JSON *report = owner_read(&cluster, kind, namespace, name, err);
    if (!report)
        return NULL;
    AUTO(strings) chosen = {0};
    owner_summarize(report, &chosen);
    json_object_set_new(report, "explained", json_array());
    for (size_t i = 0; i < chosen.count; i++) {
        AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods/%s", namespace, chosen.items[i]);
        int status;
        AUTO_JSON *pod = cluster_call(&cluster, "GET", path, NULL, &status, err);
        if (status == 404) /* it has just gone */
            continue;
        if (!pod || json_array_append_new(json_at(report, "explained"), explain_pod(pod, err)) < 0)
            return NULL;
    }
    return json_incref(report);
}

/* `word` is the kind that came before the operand as a word of its own, or NULL. */
static json_t *explain_operand(const char *word, const char *operand, struct error *err)
{
    if (word && owner_kind_named(word)) {
        if (cluster_open(&cluster, &options, err) < 0)
            return NULL;
        return explain_owner(owner_kind_named(word), operand, err);
    }
    /* "jobs/train" may also be a pod of the namespace jobs, which comes first. */
    AUTO_JSON *pod = open_with_pod(&cluster, &options, operand, err);
    if (pod)
        return explain_pod(pod, err);
    AUTO_FREE char *first = xstrndup(operand, strcspn(operand, "/"));
    const struct owner_kind *kind = owner_kind_named(first);
    if (word || !kind || !operand[strlen(first)] || !cluster.is_open)
        return NULL;
    return explain_owner(kind, operand + strlen(first) + 1, err);
}

int command_why(int argc, char **argv, struct error *err)
{
    const char *operand = NULL;
    const struct usage usage = {
        "why POD|KIND/NAME",
        "Says what a waiting pod lacks and what could serve it, or what a running one holds.\n"
        "KIND is job, cronjob, deployment, replicaset, statefulset or daemonset.",
        "  kerf why train-0 -n ml\n"
        "  kerf why ml/train-0\n"
        "  kerf why job/train -n ml\n",
        NULL};
    int result = read_arguments(&options, usage, argc, argv, &operand, err);
    if (result)
        return result;
    if (!operand)
        return error_set(err, "name a pod; see kerf why --help");
    json_t *report = explain_operand(options.kind, operand, err);
    if (!report)
        return -1;
    return show_report(&options, report, why_print, false, err);
}
