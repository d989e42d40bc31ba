#include "features/usage/store/store.h"

#include <inttypes.h>

#include "base/log.h"
#include "features/usage/model/names.h"
#include "inspect/usage.h"
#include "kube/lease.h"

/* For a label selector the API server may read all the days, so a few are asked for by name. */
enum { MOST_DAYS_BY_NAME = 3 };

static const struct field_mask day_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion"), KEEP("labels")), KEEP("data"), {0}};

const struct field_mask stored_report_mask[] = {KEEP_IN("metadata", KEEP("name"),
                                                        KEEP("resourceVersion"),
                                                        KEEP_IN("annotations", KEEP(REPORT_KEY))),
                                                {0}};

struct store_reading {
    struct kube *kube;
    const char *namespace;
    struct day_range left;
    bool is_at_reports;
    const struct store_reader *reader;
    void *arg;
};

static char *day_name(int32_t day)
{
    return xprintf(TOTALS_NAME, day % USAGE_KEPT_DAYS);
}

char *store_reports_path(const char *namespace)
{
    AUTO_FREE char *leases = lease_collection(namespace);
    return xprintf("%s?labelSelector=" REPORT_KEY, leases);
}

void store_visit_report(const json_t *lease, void (*visit)(void *, const struct stored_report *),
                        void *arg)
{
    const json_t *metadata = json_at(lease, "metadata");
    const char *name = json_text_at(metadata, "name");
    if (!name || !text_is_name(name) || !text_starts(name, REPORT_PREFIX))
        return;
    struct error err;
    AUTO(node_report) report = EMPTY_NODE_REPORT;
    struct stored_report stored = {name + strlen(REPORT_PREFIX),
                                   json_text_at(metadata, "resourceVersion"), &report, NULL};
    if (node_report_decode(&report, json_text_at(metadata, "annotations", REPORT_KEY), &err) < 0) {
        stored.report = NULL;
        stored.fault = err.text;
    }
    visit(arg, &stored);
}

static void on_report(void *arg, json_t *lease)
{
    const struct store_reading *reading = arg;
    store_visit_report(lease, reading->reader->report, reading->arg);
}

static void on_day(void *arg, json_t *map)
{
    const struct store_reading *reading = arg;
    struct stored_day day = {.name = json_text_at(map, "metadata", "name"),
                             .version = json_text_at(map, "metadata", "resourceVersion"),
                             .rows = json_text_at(map, "data", "rows")};
    const char *label = text_or(json_text_at(map, "metadata", "labels", TOTALS_DAY_LABEL), "");
    const char *until = text_or(json_text_at(map, "data", "until"), "");
    int64_t number;
    if (!day.name)
        return;
    if (text_to_int(label, 1, INT32_MAX, &number) && text_to_int(until, 0, INT64_MAX, &day.until)) {
        /* A copy of a day under another name must not count as well. */
        AUTO_FREE char *name = day_name((int32_t)number);
        if (streq(name, day.name))
            day.day = (int32_t)number;
    }
    reading->reader->day(reading->arg, &day);
}

static void read_next(struct store_reading *reading);

static void on_list_end(void *arg, const struct kube_list_end *end)
{
    struct store_reading *reading = arg;
    if (end->reply.ok && !reading->is_at_reports) {
        read_next(reading);
        return;
    }
    struct error err = end->reply.why;
    if (!end->reply.ok)
        error_prepend(&err, "reading the usage in the namespace %s", reading->namespace);
    reading->reader->done(reading->arg, end->reply.ok ? NULL : &err);
    free(reading);
}

static void read_next(struct store_reading *reading)
{
    struct day_range *left = &reading->left;
    if (left->first > left->last) {
        AUTO_FREE char *path = store_reports_path(reading->namespace);
        reading->is_at_reports = true;
        kube_list(reading->kube, &(struct kube_query){path, NULL, stored_report_mask}, on_report,
                  on_list_end, reading);
        return;
    }
    AUTO(buf) path = {0};
    AUTO_FREE char *fields = NULL;
    buf_printf(&path, "/api/v1/namespaces/%s/configmaps", reading->namespace);
    if (left->last - left->first < MOST_DAYS_BY_NAME) {
        AUTO_FREE char *name = day_name(left->first++);
        fields = xprintf("metadata.name=%s", name);
    } else {
        AUTO_FREE char *selector = xprintf(TOTALS_DAY_LABEL ">%d," TOTALS_DAY_LABEL "<%d",
                                           left->first - 1, left->last + 1);
        buf_printf(&path, "?labelSelector=");
        text_add_url_encoded(&path, selector);
        left->first = left->last + 1;
    }
    kube_list(reading->kube, &(struct kube_query){path.data, fields, day_mask}, on_day, on_list_end,
              reading);
}

void store_read(struct kube *kube, const char *namespace, struct day_range days,
                const struct store_reader *reader, void *arg)
{
    struct store_reading *reading = NEW(store_reading);
    *reading = (struct store_reading){kube, namespace, days, false, reader, arg};
    read_next(reading);
}

void store_write_day(struct kube *kube, const char *namespace, const struct stored_day *day,
                     kube_done_fn *done, void *arg)
{
    AUTO_FREE char *name = day_name(day->day);
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/configmaps/%s", namespace, name);
    json_t *labels = json_pack("{so}", TOTALS_DAY_LABEL, json_sprintf("%d", day->day));
    json_t *metadata =
        json_pack("{ss ss* so}", "name", name, "resourceVersion", day->version, "labels", labels);
    json_t *data = json_pack("{ss so ss}", "day", day_text(day->day).text, "until",
                             json_sprintf("%" PRId64, day->until), "rows", day->rows);
    kube_apply(kube, path,
               json_pack("{ss ss so so}", "apiVersion", "v1", "kind", "ConfigMap", "metadata",
                         metadata, "data", data),
               done, arg);
}

static char *report_path(const char *namespace, const char *node)
{
    AUTO_FREE char *leases = lease_collection(namespace);
    return xprintf("%s/" REPORT_PREFIX "%s", leases, node);
}

/* The Lease has no owner, since a day's sums must outlast a node that is scaled away. */
void store_write_report(struct kube *kube, const char *namespace, const char *node,
                        const char *text, kube_done_fn *done, void *arg)
{
    AUTO_FREE char *path = report_path(namespace, node);
    json_t *metadata = json_pack("{ss+ s{ss} s{ss}}", "name", REPORT_PREFIX, node, "labels",
                                 REPORT_KEY, "", "annotations", REPORT_KEY, text);
    kube_apply(kube, path,
               json_pack("{ss ss so}", "apiVersion", "coordination.k8s.io/v1", "kind", "Lease",
                         "metadata", metadata),
               done, arg);
}

static void on_deleted(UNUSED void *arg, const struct kube_reply *reply)
{
    if (!reply->ok && reply->status != 404 && reply->status != 409)
        log_warn("deleting an old report of usage: %s", reply->why.text);
}

void store_delete_report(struct kube *kube, const char *namespace, const char *node,
                         const char *version)
{
    AUTO_FREE char *path = report_path(namespace, node);
    kube_write(kube, "DELETE", path,
               json_pack("{s{ss*}}", "preconditions", "resourceVersion", version), on_deleted,
               NULL);
}
