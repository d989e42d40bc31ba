#include "cmd/ui/lookups.h"

#include <event2/http.h>

#include "cmd/inspect/report.h"
#include "core/reservation.h"

static json_t *get_pod(struct cluster *cluster, const char *scope, const struct evkeyvalq *query,
                       struct error *err)
{
    const char *namespace = evhttp_find_header(query, "namespace");
    const char *name = evhttp_find_header(query, "pod");
    if (!namespace || !name || !text_is_name(namespace) || !text_is_name(name)) {
        error_write(err, "that is not the name of a pod in a namespace");
        return NULL;
    }
    if (scope && !streq(namespace, scope)) {
        error_write(err, "this page shows only the namespace %s", scope);
        return NULL;
    }
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods/%s", namespace, name);
    return cluster_call(cluster, "GET", path, NULL, NULL, err);
}

json_t *lookup_why(struct cluster *cluster, const char *namespace, const struct evkeyvalq *query,
                   struct error *err)
{
    AUTO_JSON *pod = get_pod(cluster, namespace, query, err);
    if (!pod)
        return NULL;
    /* An unbound pod is put in the ledger, where it must not undo what the watch has shown since.
     */
    const char *uid = text_or(json_text_at(pod, "metadata", "uid"), "");
    const struct pod_info *info = ledger_pod(&cluster->ledger, uid);
    if (!json_at(pod, "spec", "nodeName") && (!info || info->pod->node)) {
        error_write(err, "the pod has just changed, or has ended without a node");
        return NULL;
    }
    ledger_restore_reservations(&cluster->ledger);
    json_t *report = why_report(cluster, pod);
    if (!report)
        error_write(err, "the API server sent no Pod");
    return report;
}

json_t *lookup_usage(struct cluster *cluster, const char *namespace, const struct evkeyvalq *query,
                     struct error *err)
{
    const char *text = evhttp_find_header(query, "days");
    int64_t days = 0;
    if (text && !text_to_int(text, 1, USAGE_KEPT_DAYS, &days)) {
        error_write(err, "days: \"%.32s\" is not a number from 1 to %d", text, USAGE_KEPT_DAYS);
        return NULL;
    }
    const struct usage_query wanted = {namespace, evhttp_find_header(query, "by"),
                                       .days = (int)days};
    return cluster_usage(cluster, &wanted, err);
}
