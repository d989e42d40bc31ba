#include "features/usage/model/node_report.h"

#include <inttypes.h>

#define LATEST_TIME (INT64_C(1000) * UINT32_MAX)
#define LARGEST_SUM (INT64_C(1) << 61)
#define NUMBER(name, largest)                          \
    {                                                  \
        offsetof(struct measured_share, name), largest \
    }

static const struct {
    size_t offset;
    int64_t most;
} share_numbers[] = {
    NUMBER(count, MAX_DEVICES),         NUMBER(booked_mib, INT32_MAX),
    NUMBER(booked_cores, INT32_MAX),    NUMBER(used_mib, MAX_MEMORY),
    NUMBER(peak_mib, MAX_MEMORY),       NUMBER(peak_today, MAX_MEMORY),
    NUMBER(peak_yesterday, MAX_MEMORY), NUMBER(smooth_load, 100000),
    NUMBER(peak_load, 100000),          NUMBER(measured_ms, LATEST_TIME),
    NUMBER(mib_ms, LARGEST_SUM),        NUMBER(load_ms, LARGEST_SUM),
    NUMBER(today_ms, DAY_MS),           NUMBER(sampled_at, LATEST_TIME),
    NUMBER(active_at, LATEST_TIME),     NUMBER(launches, INT64_MAX),
};

static int64_t *number_of(const struct measured_share *share, size_t index)
{
    return (int64_t *)((char *)share + share_numbers[index].offset);
}

void measured_pod_done(struct measured_pod *pod)
{
    for (size_t i = 0; i < pod->n_shares; i++)
        free(pod->shares[i].name);
    free(pod->shares);
    free(pod->uid);
    free(pod->namespace);
    free(pod->name);
    free(pod->labels);
}

void node_report_done(struct node_report *report)
{
    for (size_t i = 0; i < report->n_pods; i++)
        measured_pod_done(&report->pods[i]);
    free(report->pods);
    for (int i = 0; i < REPORT_DAYS; i++)
        day_totals_done(&report->days[i]);
    *report = EMPTY_NODE_REPORT;
}

static json_t *encode_pod(const struct measured_pod *pod)
{
    json_t *object =
        json_pack("{ss ss ss ss ss}", "uid", pod->uid, "namespace", pod->namespace, "name",
                  pod->name, "labels", pod->labels, "kind", booked_kind_names[pod->kind]);
    json_object_set_new(object, "cards", json_integer(pod->booked.cards));
    json_object_set_new(object, "mib", json_integer(pod->booked.mib));
    json_object_set_new(object, "since", json_integer(pod->since));
    json_object_set_new(object, "ended", json_integer(pod->ended));
    json_t *shares = json_object();
    for (size_t i = 0; i < pod->n_shares; i++) {
        json_t *numbers = json_array();
        for (size_t k = 0; k < LENGTH(share_numbers); k++)
            json_array_append_new(numbers, json_integer(*number_of(&pod->shares[i], k)));
        json_object_set_new(shares, pod->shares[i].name, numbers);
    }
    json_object_set_new(object, "shares", shares);
    return object;
}

/* Pod by pod, since a tree of all of them would take ten times the memory of its text. */
char *node_report_encode(const struct node_report *report)
{
    AUTO_JSON *days = json_array();
    for (int i = 0; i < REPORT_DAYS; i++) {
        AUTO_FREE char *rows = totals_encode(&report->days[i]);
        json_array_append_new(days, json_string(rows));
    }
    AUTO_FREE char *days_text = json_write(days);
    struct buf out = {0};
    buf_printf(&out, "{\"at\":%" PRId64 ",\"days\":%s,\"pods\":[", report->at, days_text);
    const char *separator = "";
    for (size_t i = 0; i < report->n_pods; i++) {
        AUTO_JSON *pod = encode_pod(&report->pods[i]);
        AUTO_FREE char *text = json_write(pod);
        if (out.length + strlen(text) > MOST_REPORT_BYTES)
            continue;
        buf_printf(&out, "%s%s", separator, text);
        separator = ",";
    }
    buf_printf(&out, "]}");
    return buf_take(&out);
}

static int64_t bounded(const json_t *number, int64_t most)
{
    return max64(0, min64(json_integer_value(number), most));
}

static const char *name_at(const json_t *object, const char *key)
{
    const char *text = json_text_at(object, key);
    if (text && text_is_name(text))
        return text;
    return NULL;
}

static void decode_shares(struct measured_pod *pod, json_t *shares)
{
    const char *name;
    json_t *numbers;
    json_object_foreach (shares, name, numbers) {
        if (!totals_is_field(name))
            continue;
        struct measured_share *share = APPEND(pod->shares, pod->n_shares);
        share->name = xstrdup(name);
        for (size_t k = 0; k < LENGTH(share_numbers); k++)
            *number_of(share, k) = bounded(json_array_get(numbers, k), share_numbers[k].most);
    }
}

static void decode_pod(struct node_report *report, const json_t *object)
{
    const char *uid = name_at(object, "uid"), *name = name_at(object, "name");
    const char *namespace = name_at(object, "namespace");
    const char *labels = text_or(json_text_at(object, "labels"), "");
    enum booked_kind kind = 0;
    while (kind < N_BOOKED_KINDS && !streq(json_text_at(object, "kind"), booked_kind_names[kind]))
        kind++;
    if (!uid || !name || !namespace || kind == N_BOOKED_KINDS)
        return;
    struct measured_pod *pod = APPEND(report->pods, report->n_pods);
    *pod = (struct measured_pod){.uid = xstrdup(uid),
                                 .namespace = xstrdup(namespace),
                                 .name = xstrdup(name),
                                 .labels = xstrdup(totals_is_field(labels) ? labels : ""),
                                 .kind = kind,
                                 .booked = {bounded(json_at(object, "cards"), INT32_MAX),
                                            bounded(json_at(object, "mib"), INT32_MAX)},
                                 .since = bounded(json_at(object, "since"), LATEST_TIME),
                                 .ended = bounded(json_at(object, "ended"), LATEST_TIME)};
    decode_shares(pod, json_at(object, "shares"));
}

int node_report_decode(struct node_report *report, const char *text, struct error *err)
{
    if (!text)
        return error_set(err, "there is no report");
    AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
    if (!object)
        return -1;
    report->at = bounded(json_at(object, "at"), LATEST_TIME);
    if (!report->at)
        return error_set(err, "the report has no time");
    for (size_t i = 0; i < REPORT_DAYS; i++)
        totals_decode(&report->days[i],
                      json_string_value(json_array_get(json_at(object, "days"), i)));
    for_each_json (pod, json_at(object, "pods"))
        decode_pod(report, pod);
    return 0;
}
