#include "model/site.h"

#include "base/hash.h"
#include "base/quantity.h"

#define NODE_RESERVATION "node.koordinator.sh/reservation"
#define NODE_THIRD_PARTY "node.koordinator.sh/thirdPartyAllocations"

/* More entries than any node has, and few enough that no sum of them overflows. */
enum { MOST_ENTRIES = 10000, MOST_CPUS = 1 << 16 };
#define MOST_AMOUNT (INT64_C(1) << 48)

const char *const offered_names[N_OFFERED] = {
    [BATCH_CPU] = "kubernetes.io/batch-cpu",
    [BATCH_MEMORY] = "kubernetes.io/batch-memory",
    [MID_CPU] = "kubernetes.io/mid-cpu",
    [MID_MEMORY] = "kubernetes.io/mid-memory",
    [KOORD_GPU] = "koordinator.sh/gpu",
    [KOORD_GPU_SHARED] = "koordinator.sh/gpu.shared",
    [KOORD_GPU_CORE] = "koordinator.sh/gpu-core",
    [KOORD_GPU_MEMORY] = "koordinator.sh/gpu-memory",
    [KOORD_GPU_RATIO] = "koordinator.sh/gpu-memory-ratio",
    [NPU_CORE] = "huawei.com/npu-core",
    [NPU_CPU] = "huawei.com/npu-cpu",
    [NPU_DVPP] = "huawei.com/npu-dvpp",
    [KOORD_RDMA] = "koordinator.sh/rdma",
};

const char *const gpu_label_names[N_GPU_LABELS] = {"node.koordinator.sh/gpu-vendor",
                                                   "node.koordinator.sh/gpu-model",
                                                   "node.koordinator.sh/gpu-driver-version"};

#define USAGE(name) SHAPE(name, KEEP("resources"))

const struct json_shape node_metric_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("resourceVersion"),
          SHAPE("annotations", KEEP(METRIC_GUARD))),
    KEEP("spec"),
    SHAPE("status", KEEP("updateTime"), KEEP("reporter"),
          SHAPE("nodeMetric", USAGE("nodeUsage"), USAGE("systemUsage")),
          SHAPE("podsMetric", KEEP("namespace"), KEEP("name"), KEEP("priority"), USAGE("podUsage")),
          SHAPE("hostApplicationMetric", KEEP("priority"), USAGE("usage")),
          SHAPE("prodReclaimableMetric", USAGE("resource"))),
    {0},
};

const struct json_shape device_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("resourceVersion"), KEEP("labels")),
    SHAPE("spec", SHAPE("devices", KEEP("type"), KEEP("health"), KEEP("resources"))),
    {0},
};

int64_t milli_at(const json_t *resources, const char *name)
{
    const json_t *value = json_at(resources, name);
    AUTO_FREE char *number = json_is_number(value) ? json_write(value) : NULL;
    const char *text = number ? number : json_string_value(value);
    struct error ignored;
    int64_t milli;
    return text && quantity_parse_milli(text, &milli, &ignored) == 0 && milli >= 0 ? milli : ABSENT;
}

int64_t amount_at(const json_t *resources, const char *name)
{
    int64_t milli = milli_at(resources, name);
    return milli == ABSENT ? ABSENT : milli / 1000 + (milli % 1000 > 0);
}

/* The size of a list such as "0-3,8", or -1. */
static int64_t count_cpus(const char *list)
{
    AUTO(strings) ranges = {0};
    AUTO_FREE bool *listed = xcalloc(MOST_CPUS, sizeof *listed);
    int64_t count = 0;
    strings_split(&ranges, list);
    for (size_t i = 0; i < ranges.count; i++) {
        char *rest = ranges.items[i], *start = strsep(&rest, "-");
        int64_t first, last;
        if (i == MOST_ENTRIES || !text_to_int(start, 0, MOST_CPUS - 1, &first) ||
            !text_to_int(rest ? rest : start, first, MOST_CPUS - 1, &last))
            return -1;
        memset(listed + first, true, (size_t)(last - first + 1));
    }
    for (size_t cpu = 0; cpu < MOST_CPUS; cpu++)
        count += listed[cpu];
    return count;
}

static bool is_readable(const json_t *resources)
{
    return (!json_at(resources, "cpu") || milli_at(resources, "cpu") != ABSENT) &&
           (!json_at(resources, "memory") || milli_at(resources, "memory") != ABSENT);
}

static bool is_whole(const json_t *resources)
{
    return json_at(resources, "cpu") && json_at(resources, "memory");
}

static int read_reservation(const json_t *object, struct node_facts *facts, struct error *err)
{
    const char *cpus = json_text_at(object, "reservedCPUs");
    int64_t count = cpus ? count_cpus(cpus) : 0;
    if (count < 0)
        return error_set(err, "reservedCPUs: not a list of CPUs");
    if (!is_readable(json_at(object, "resources")))
        return error_set(err, "resources: not an amount");
    struct host reserved = host_read(json_at(object, "resources"));
    reserved.cpu = count ? count * 1000 : reserved.cpu;
    facts->reserved = host_larger(facts->reserved, reserved);
    return 0;
}

static void add_amount(int64_t *sum, int64_t amount)
{
    if (amount != ABSENT)
        *sum = min64(max64(*sum, 0) + amount, MOST_AMOUNT);
}

static int read_third_party(const json_t *object, struct node_facts *facts,
                            UNUSED struct error *err)
{
    for_each_json (allocation, json_at(object, "allocations")) {
        const json_t *resources = json_at(allocation, "resources");
        if (tier_parse(json_text_at(allocation, "priority")) != TIER_BATCH)
            continue;
        add_amount(&facts->elsewhere.cpu, amount_at(resources, offered_names[BATCH_CPU]));
        add_amount(&facts->elsewhere.memory, amount_at(resources, offered_names[BATCH_MEMORY]));
    }
    return 0;
}

int node_facts_read(const json_t *node, struct node_facts *ret, struct error *err)
{
    static const struct {
        const char *key;
        int (*read)(const json_t *object, struct node_facts *facts, struct error *err);
    } annotations[] = {{NODE_RESERVATION, read_reservation}, {NODE_THIRD_PARTY, read_third_party}};
    const json_t *capacity = json_at(node, "status", "capacity");
    const json_t *allocatable = json_at(node, "status", "allocatable");
    *ret = (struct node_facts){.capacity = host_read(capacity)};
    ret->reserved = host_less(ret->capacity, host_read(allocatable));
    for (size_t i = 0; i < N_OFFERED; i++) {
        int64_t amount = amount_at(allocatable, offered_names[i]);
        ret->published[i] = amount == amount_at(capacity, offered_names[i]) ? amount : UNEVEN;
    }
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        ret->labels[i] = hash_text(0, json_text_at(node, "metadata", "labels", gpu_label_names[i]));
    int result = 0;
    for (size_t i = 0; i < LENGTH(annotations); i++) {
        const char *text = json_text_at(node, "metadata", "annotations", annotations[i].key);
        AUTO_JSON *object = text && *text ? json_read(text, strlen(text), NULL, err) : NULL;
        if (text && *text && (!object || annotations[i].read(object, ret, err) < 0))
            result = error_wrap(err, "%s", annotations[i].key);
    }
    return result;
}

static struct host read_usage(struct node_metric *metric, const json_t *parent, const char *key)
{
    const json_t *resources = json_at(parent, key, "resources");
    if (!is_readable(resources) && !metric->fault)
        metric->fault = xprintf("%s holds something that is not an amount", key);
    return host_read(resources);
}

static uint64_t pod_key(const char *namespace, const char *name)
{
    return hash_text(hash_text(0, namespace), name);
}

static int by_key(const void *a, const void *b)
{
    uint64_t left = ((const struct pod_metric *)a)->key;
    uint64_t right = ((const struct pod_metric *)b)->key;
    return (left > right) - (left < right);
}

static void read_consumers(struct node_metric *metric, const json_t *status)
{
    const json_t *pods = json_at(status, "podsMetric");
    const json_t *apps = json_at(status, "hostApplicationMetric");
    if (json_array_size(pods) + json_array_size(apps) > MOST_ENTRIES) {
        metric->fault = xprintf("it has more than %d entries", MOST_ENTRIES);
        return;
    }
    metric->pods = xcalloc(json_array_size(pods) + 1, sizeof *metric->pods);
    for_each_json (pod, pods)
        if (is_whole(json_at(pod, "podUsage", "resources")))
            metric->pods[metric->n_pods++] = (struct pod_metric){
                pod_key(json_text_at(pod, "namespace"), json_text_at(pod, "name")),
                read_usage(metric, pod, "podUsage"),
                tier_parse(json_text_at(pod, "priority")) >= TIER_BATCH};
    qsort(metric->pods, metric->n_pods, sizeof *metric->pods, by_key);
    for_each_json (app, apps) {
        enum tier tier = tier_parse(json_text_at(app, "priority"));
        struct host *sum = tier == TIER_PROD ? &metric->prod_apps : &metric->mid_apps;
        if (tier == TIER_PROD || tier == TIER_MID)
            *sum = host_sum(*sum, read_usage(metric, app, "usage"));
    }
}

struct node_metric *node_metric_read(const json_t *object)
{
    const json_t *status = json_at(object, "status"), *whole = json_at(status, "nodeMetric");
    const json_t *used = json_at(whole, "nodeUsage", "resources");
    struct node_metric *metric = NEW(node_metric);
    metric->collect = collect_policy_decode(json_at(object, "spec", "metricCollectPolicy"));
    metric->guard =
        guard_policy_decode(json_text_at(object, "metadata", "annotations", METRIC_GUARD));
    metric->updated_at = timestamp_parse(json_text_at(status, "updateTime"));
    metric->from_kerf = streq(json_text_at(status, "reporter"), "kerf");
    read_consumers(metric, status);
    metric->node = read_usage(metric, whole, "nodeUsage");
    metric->system = read_usage(metric, whole, "systemUsage");
    if (is_whole(used))
        metric->reclaimable =
            read_usage(metric, json_at(status, "prodReclaimableMetric"), "resource");
    if (!metric->updated_at)
        set_string(&metric->fault, "it has no updateTime");
    else if (!is_whole(json_at(whole, "systemUsage", "resources")))
        set_string(&metric->fault, "its systemUsage lacks cpu or memory");
    return metric;
}

void node_metric_free(struct node_metric *metric)
{
    if (!metric)
        return;
    free(metric->fault);
    free(metric->pods);
    free(metric);
}

const struct pod_metric *node_metric_find(const struct node_metric *metric, const char *namespace,
                                          const char *name)
{
    struct pod_metric wanted = {.key = pod_key(namespace, name)};
    return metric->n_pods ? bsearch(&wanted, metric->pods, metric->n_pods, sizeof wanted, by_key)
                          : NULL;
}

struct device_totals *device_totals_read(const json_t *object)
{
    struct device_totals *totals = NEW(device_totals);
    for (size_t i = 0; i < N_OFFERED; i++)
        totals->sums[i] = ABSENT;
    for_each_json (entry, json_at(object, "spec", "devices")) {
        const char *type =
            json_is_true(json_at(entry, "health")) ? json_text_at(entry, "type") : "";
        totals->gpus += streq(type, "gpu");
        totals->rdmas += streq(type, "rdma");
        for (size_t i = KOORD_GPU_CORE; streq(type, "gpu") && i <= NPU_DVPP; i++)
            add_amount(&totals->sums[i], amount_at(json_at(entry, "resources"), offered_names[i]));
    }
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        set_string(&totals->labels[i],
                   json_text_at(object, "metadata", "labels", gpu_label_names[i]));
    return totals;
}

void device_totals_free(struct device_totals *totals)
{
    for (size_t i = 0; totals && i < N_GPU_LABELS; i++)
        free(totals->labels[i]);
    free(totals);
}
