#include "inspect/query.h"

#include "inspect/usage.h"

enum { PATIENCE_MS = 30000, FIRST_POLL_MS = 20, MOST_POLL_MS = 1000 };

const char *query_namespace(const struct cluster *cluster, const struct cluster_options *options,
                            struct error *err)
{
    if (!cluster->is_forbidden)
        return NULL;
    const char *namespace = text_or(options->namespace, cluster->kube.config.namespace);
    if (namespace && text_is_name(namespace) && !text_is_true(options->all_namespaces))
        return namespace;
    error_prepend(err, "name your namespace with -n, since you may not read the whole cluster");
    return NULL;
}

static json_t *read_answer(const json_t *status, struct error *err)
{
    const char *text = json_text_at(status, "report");
    if (!text) {
        error_write(err, "control: %s",
                    text_or(json_text_at(status, "error"), "it sent no report"));
        text_make_printable(err->text);
        return NULL;
    }
    json_t *report = json_read_stored(text, strlen(text), NULL, err);
    if (!report)
        error_prepend(err, "control's report");
    return report;
}

static json_t *await_answer(struct cluster *cluster, const char *path, struct error *err)
{
    for (int64_t start = now_ms(); now_ms() - start < PATIENCE_MS;) {
        cluster_wait(min64(FIRST_POLL_MS + (now_ms() - start) / 4, MOST_POLL_MS));
        int status;
        AUTO_JSON *query = cluster_call(cluster, "GET", path, NULL, &status, err);
        if (status == 404)
            error_write(err, "control dropped the Query, as it does when a namespace has too many");
        if (!query)
            return NULL;
        if (json_is_true(json_at(query, "status", "done")))
            return read_answer(json_at(query, "status"), err);
    }
    error_write(err, "control gave no answer in %d s: it is down or busy", PATIENCE_MS / 1000);
    return NULL;
}

json_t *query_control(struct cluster *cluster, const char *namespace, json_t *spec,
                      struct error *err)
{
    AUTO_FREE char *collection = queries_path(namespace);
    json_t *query = json_pack("{ss ss s{ss} so}", "apiVersion", QUERY_API, "kind", "Query",
                              "metadata", "generateName", "kerf-", "spec", spec);
    if (!query) {
        error_write(err, "an argument is not UTF-8");
        return NULL;
    }
    int status;
    AUTO_JSON *created = cluster_call(cluster, "POST", collection, query, &status, err);
    const char *name = json_text_at(created, "metadata", "name");
    if (status == 404)
        error_write(err, "there is no such namespace, or queries are off (queries.enabled)");
    if (created && !(name && text_is_name(name)))
        error_write(err, "the API server sent no Query");
    if (!name || !text_is_name(name)) {
        error_prepend(err, "you cannot list the cluster's nodes and pods, nor ask control in %.63s",
                      namespace);
        return NULL;
    }
    AUTO_FREE char *path = xprintf("%s/%s", collection, name);
    json_t *report = await_answer(cluster, path, err);
    struct error ignored; /* control deletes what is left */
    json_decref(cluster_call(cluster, "DELETE", path, NULL, NULL, &ignored));
    return report;
}

json_t *query_usage(struct cluster *cluster, const struct usage_query *query, struct error *err)
{
    json_t *spec = json_pack("{ss ss* ss* ss* si sb}", "command", "usage", "by", query->by, "from",
                             query->from, "to", query->to, "days", query->days, "omitsPods",
                             query->omits_pods);
    return query_control(cluster, query->namespace, spec, err);
}
