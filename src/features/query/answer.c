#include "features/query/answer.h"

#include "base/log.h"
#include "inspect/awaited.h"
#include "inspect/confined.h"
#include "inspect/query.h"

/* etcd takes 1.5 MiB, and each quote of the report is stored with an escape. */
enum { MOST_REPORT_BYTES = 1 << 20 };

int query_spec_read(struct query_spec *ret, const json_t *spec, struct error *err)
{
    const char *command = json_text_at(spec, "command");
    int64_t days = json_int_at(spec, "days");
    struct query_spec read = {.pod = json_text_at(spec, "pod"),
                              .node = json_text_at(spec, "node"),
                              .by = json_text_at(spec, "by"),
                              .from = json_text_at(spec, "from"),
                              .to = json_text_at(spec, "to"),
                              .omits_pods = json_is_true(json_at(spec, "omitsPods"))};
    if (streq(command, "why"))
        read.command = QUERY_WHY;
    else if (streq(command, "usage"))
        read.command = QUERY_USAGE;
    else if (!streq(command, "status"))
        return error_set(err, "spec.command: expected status, why or usage");
    if (read.command == QUERY_WHY && !(read.pod && text_is_name(read.pod)))
        return error_set(err, "spec.pod: expected a pod's name");
    if (days < 0 || days > USAGE_KEPT_DAYS)
        return error_set(err, "spec.days: expected 0 to %d", USAGE_KEPT_DAYS);
    read.days = (int)days;
    *ret = read;
    return 0;
}

/* The pod is read here, since a user could send any object as theirs. */
static json_t *answer_why(const struct confinement *scope, const char *name, struct error *err)
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods/%s", scope->namespace, name);
    AUTO_JSON *pod = awaited_call(scope->kube, "GET", path, NULL, NULL, err);
    if (!pod)
        return NULL;
    return confined_why(scope, pod, err);
}

/* The pods come with the most card-hours first, so those at the end matter least. */
static void shorten_usage(json_t *report)
{
    json_t *pods = json_at(report, "pods");
    size_t all = json_array_size(pods), count = all;
    for (size_t size;
         count && (size = json_dumpb(report, NULL, 0, JSON_COMPACT)) > MOST_REPORT_BYTES - 1000;) {
        count = count * (MOST_REPORT_BYTES - 1000) / size;
        while (json_array_size(pods) > count)
            json_array_remove(pods, json_array_size(pods) - 1);
    }
    if (count < all)
        json_array_append_new(json_at(report, "warnings"),
                              json_sprintf("only %zu of %zu pods are listed", count, all));
}

static json_t *make_report(const struct confinement *scope, const json_t *object, struct error *err)
{
    struct query_spec spec;
    if (query_spec_read(&spec, json_at(object, "spec"), err) < 0)
        return NULL;
    confinement_begin(scope);
    if (spec.command == QUERY_WHY)
        return answer_why(scope, spec.pod, err);
    if (spec.command == QUERY_STATUS)
        return confined_status(scope, spec.node);
    const struct usage_query query = {.by = spec.by,
                                      .from = spec.from,
                                      .to = spec.to,
                                      .days = spec.days,
                                      .omits_pods = spec.omits_pods};
    json_t *report = confined_usage(scope, query, err);
    shorten_usage(report);
    return report;
}

static json_t *status_patch(const char *uid, const char *key, const char *text)
{
    return json_pack("{s{ss*} s{sb ss}}", "metadata", "uid", uid, "status", "done", true, key,
                     text);
}

json_t *query_failure_patch(const char *uid, const char *why)
{
    AUTO_FREE char *printable = xstrdup(why);
    text_make_printable(printable);
    return status_patch(uid, "error", printable);
}

static json_t *answer_patch(const struct confinement *scope, const json_t *object)
{
    const char *uid = json_text_at(object, "metadata", "uid");
    struct error err;
    AUTO_JSON *report = make_report(scope, object, &err);
    if (!report)
        return query_failure_patch(uid, err.text);
    AUTO_FREE char *text = json_write(report);
    if (strlen(text) > MOST_REPORT_BYTES)
        return query_failure_patch(uid, "the report is larger than 1 MiB; ask about one node");
    return status_patch(uid, "report", text);
}

bool query_answer(struct control *control, const char *namespace, const char *name)
{
    /* Control's own client belongs to control's event loop. */
    static struct kube kube;
    struct error err;
    if (kube_open(&kube, control->options.kubeconfig, &err) < 0) {
        log_warn("answering a Query: %s", err.text);
        return false;
    }
    AUTO_FREE char *collection = queries_path(namespace);
    AUTO_FREE char *path = xprintf("%s/%s", collection, name);
    AUTO_FREE char *status_path = xprintf("%s/status", path);
    int status;
    AUTO_JSON *object = awaited_call(&kube, "GET", path, NULL, &status, &err), *written = NULL;
    const struct confinement scope = {&kube, &control->ledger, &control->settings,
                                      control->options.namespace, namespace};
    if (object)
        written =
            awaited_call(&kube, "PATCH", status_path, answer_patch(&scope, object), &status, &err);
    if (written || status == 404)
        return true;
    log_warn("answering the Query %s/%s: %s", namespace, name, err.text);
    return false;
}
