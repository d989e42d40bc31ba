#include "features/colocation/model/node_state.h"

#include "base/hash.h"
#include "base/quantity.h"

#define NODE_RESERVATION "node.koordinator.sh/reservation"
#define NODE_THIRD_PARTY "node.koordinator.sh/thirdPartyAllocations"
#define REPORTED_BY_KERF "kerf.io/reporter"

/* More items than any node has, and few enough that no sum of them overflows. */
enum { MAX_LIST_ITEMS = 10000, MAX_CPUS = 1 << 16 };
#define MAX_AMOUNT (INT64_C(1) << 48)

const char *const koord_resource_names[N_KOORD_RESOURCES] = {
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

const char *const koord_older_names[N_KOORD_RESOURCES] = {
    [BATCH_CPU] = "koordinator.sh/batch-cpu",
    [BATCH_MEMORY] = "koordinator.sh/batch-memory",
    [KOORD_GPU] = "kubernetes.io/gpu",
    [KOORD_GPU_SHARED] = "koordinator.sh/gpu-shared", /* only its manual has this one */
    [KOORD_GPU_CORE] = "kubernetes.io/gpu-core",
    [KOORD_GPU_MEMORY] = "kubernetes.io/gpu-memory",
    [KOORD_GPU_RATIO] = "kubernetes.io/gpu-memory-ratio",
    [KOORD_RDMA] = "kubernetes.io/rdma",
};

const char *const koord_gpu_labels[N_GPU_LABELS] = {"node.koordinator.sh/gpu-vendor",
                                                    "node.koordinator.sh/gpu-model",
                                                    "node.koordinator.sh/gpu-driver-version"};

#define USAGE(name) KEEP_IN(name, KEEP("resources"))

const struct field_mask node_metric_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion"),
            KEEP_IN("annotations", KEEP(METRIC_QOS_POLICY))),
    KEEP("spec"),
    KEEP_IN(
        "status", KEEP("updateTime"), KEEP("reporter"),
        KEEP_IN("nodeMetric", USAGE("nodeUsage"), USAGE("systemUsage")),
        KEEP_IN("podsMetric", KEEP("namespace"), KEEP("name"), KEEP("priority"), USAGE("podUsage")),
        KEEP_IN("hostApplicationMetric", KEEP("priority"), USAGE("usage")),
        KEEP_IN("prodReclaimableMetric", USAGE("resource"))),
    {0},
};

const struct field_mask koord_device_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion"), KEEP("labels")),
    KEEP_IN("spec", KEEP_IN("devices", KEEP("type"), KEEP("health"), KEEP("resources"))),
    {0},
};

int64_t koord_milli_at(const json_t *resources, const char *name)
{
    const json_t *value = json_at(resources, name);
    AUTO_FREE char *number = NULL;
    if (json_is_number(value))
        number = json_write(value);
    const char *text = text_or(number, json_string_value(value));
    struct error ignored;
    int64_t milli;
    if (!text || quantity_parse_milli(text, &milli, &ignored) < 0 || milli < 0)
        return ABSENT;
    return milli;
}

int64_t koord_amount_at(const json_t *resources, const char *name)
{
    int64_t milli = koord_milli_at(resources, name);
    if (milli == ABSENT)
        return ABSENT;
    if (milli % 1000)
        return milli / 1000 + 1;
    return milli / 1000;
}

int64_t cpu_list_count(const char *list)
{
    AUTO(strings) ranges = {0};
    AUTO_FREE bool *listed = xcalloc(MAX_CPUS, sizeof *listed);
    int64_t count = 0;
    strings_split(&ranges, list);
    for (size_t i = 0; i < ranges.count; i++) {
        char *rest = ranges.items[i], *start = strsep(&rest, "-");
        int64_t first, last;
        if (i == MAX_LIST_ITEMS || !text_to_int(start, 0, MAX_CPUS - 1, &first) ||
            !text_to_int(text_or(rest, start), first, MAX_CPUS - 1, &last))
            return -1;
        memset(listed + first, true, (size_t)(last - first + 1));
    }
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++)
        if (listed[cpu])
            count++;
    return count;
}

static bool is_readable(const json_t *resources)
{
    return (!json_at(resources, "cpu") || koord_milli_at(resources, "cpu") != ABSENT) &&
           (!json_at(resources, "memory") || koord_milli_at(resources, "memory") != ABSENT);
}

static bool has_cpu_and_memory(const json_t *resources)
{
    return json_at(resources, "cpu") && json_at(resources, "memory");
}

static int read_reservation(const json_t *object, struct koord_node_facts *facts, struct error *err)
{
    const char *cpus = json_text_at(object, "reservedCPUs");
    int64_t count = 0;
    if (cpus)
        count = cpu_list_count(cpus);
    if (count < 0)
        return error_set(err, "reservedCPUs: not a list of CPUs");
    if (!is_readable(json_at(object, "resources")))
        return error_set(err, "resources: not an amount");
    struct cpu_memory reserved = cpu_memory_read(json_at(object, "resources"));
    if (count)
        reserved.cpu = count * 1000;
    facts->reserved = cpu_memory_max(facts->reserved, reserved);
    return 0;
}

/* The sum may start as ABSENT, and stays so until a real amount is added. */
static void add_amount(int64_t *sum, int64_t amount)
{
    if (amount != ABSENT)
        *sum = min64(max64(*sum, 0) + amount, MAX_AMOUNT);
}

static int read_third_party(const json_t *object, struct koord_node_facts *facts,
                            UNUSED struct error *err)
{
    for_each_json (allocation, json_at(object, "allocations")) {
        const json_t *resources = json_at(allocation, "resources");
        if (koord_tier_parse(json_text_at(allocation, "priority")) != TIER_BATCH)
            continue;
        add_amount(&facts->third_party.cpu,
                   koord_amount_at(resources, koord_resource_names[BATCH_CPU]));
        add_amount(&facts->third_party.memory,
                   koord_amount_at(resources, koord_resource_names[BATCH_MEMORY]));
    }
    return 0;
}

int koord_node_facts_read(const json_t *node, struct koord_node_facts *ret, struct error *err)
{
    static const struct {
        const char *key;
        int (*read)(const json_t *object, struct koord_node_facts *facts, struct error *err);
    } annotations[] = {{NODE_RESERVATION, read_reservation}, {NODE_THIRD_PARTY, read_third_party}};
    const json_t *capacity = json_at(node, "status", "capacity");
    const json_t *allocatable = json_at(node, "status", "allocatable");
    *ret = (struct koord_node_facts){.capacity = cpu_memory_read(capacity),
                                     .raw = node_raw_allocatable(node),
                                     .ratios = node_ratios_read(node)};
    ret->reserved = cpu_memory_subtract(ret->capacity, ret->raw);
    struct cpu_memory missing =
        cpu_memory_less(node_ratios_amplify(&ret->ratios, ret->raw), cpu_memory_read(allocatable));
    ret->lacks_amplification = ret->ratios.is_amplified && (missing.cpu || missing.memory);
    ret->is_amplified_twice = (ret->capacity.cpu && ret->raw.cpu > ret->capacity.cpu) ||
                              (ret->capacity.memory && ret->raw.memory > ret->capacity.memory);
    for (size_t i = 0; i < N_KOORD_RESOURCES; i++) {
        int64_t amount = koord_amount_at(allocatable, koord_resource_names[i]);
        if (amount != koord_amount_at(capacity, koord_resource_names[i]))
            amount = UNEVEN;
        ret->published[i] = amount;
    }
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        ret->labels[i] =
            hash_text(0, json_text_at(node, "metadata", "labels", koord_gpu_labels[i]));
    int result = 0;
    for (size_t i = 0; i < LENGTH(annotations); i++) {
        const char *text = json_text_at(node, "metadata", "annotations", annotations[i].key);
        if (!text || !*text)
            continue;
        AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
        if (!object || annotations[i].read(object, ret, err) < 0)
            result = error_wrap(err, "%s", annotations[i].key);
    }
    return result;
}

static struct cpu_memory read_usage(struct node_metric *metric, const json_t *parent,
                                    const char *key)
{
    const json_t *resources = json_at(parent, key, "resources");
    if (!is_readable(resources) && !metric->fault)
        metric->fault = xprintf("%s holds something that is not an amount", key);
    return cpu_memory_read(resources);
}

static uint64_t pod_key(const char *namespace, const char *name)
{
    return hash_text(hash_text(0, namespace), name) >> 1;
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = ((const struct pod_metric *)a)->key;
    uint64_t right = ((const struct pod_metric *)b)->key;
    return (left > right) - (left < right);
}

static void read_pods_and_apps(struct node_metric *metric, const json_t *status)
{
    const json_t *pods = json_at(status, "podsMetric");
    const json_t *apps = json_at(status, "hostApplicationMetric");
    if (json_array_size(pods) + json_array_size(apps) > MAX_LIST_ITEMS) {
        metric->fault = xprintf("it has more than %d entries", MAX_LIST_ITEMS);
        return;
    }
    metric->pods = xcalloc((size_t)max64((int64_t)json_array_size(pods), 1), sizeof *metric->pods);
    for_each_json (pod, pods)
        if (has_cpu_and_memory(json_at(pod, "podUsage", "resources")))
            metric->pods[metric->n_pods++] = (struct pod_metric){
                .key = pod_key(json_text_at(pod, "namespace"), json_text_at(pod, "name")),
                .usage = read_usage(metric, pod, "podUsage"),
                .borrows = koord_tier_parse(json_text_at(pod, "priority")) >= TIER_BATCH};
    qsort(metric->pods, metric->n_pods, sizeof *metric->pods, compare_keys);
    for_each_json (app, apps) {
        enum koord_tier tier = koord_tier_parse(json_text_at(app, "priority"));
        if (tier == TIER_PROD)
            metric->prod_apps = cpu_memory_sum(metric->prod_apps, read_usage(metric, app, "usage"));
        else if (tier == TIER_MID)
            metric->mid_apps = cpu_memory_sum(metric->mid_apps, read_usage(metric, app, "usage"));
    }
}

json_t *node_metric_sign(json_t *status)
{
    /* Control of an earlier version knows only the field `reporter`. */
    AUTO_JSON *marks = json_pack("{ss s{s{s{ss}}}}", "reporter", "kerf", "prodReclaimableMetric",
                                 "resource", "resources", REPORTED_BY_KERF, "1");
    json_object_update_recursive(status, marks);
    return status;
}

static bool is_signed(const json_t *status)
{
    return json_at(status, "prodReclaimableMetric", "resource", "resources", REPORTED_BY_KERF) ||
           streq(json_text_at(status, "reporter"), "kerf");
}

struct node_metric *node_metric_read(const json_t *object)
{
    const json_t *status = json_at(object, "status"), *totals = json_at(status, "nodeMetric");
    const json_t *used = json_at(totals, "nodeUsage", "resources");
    struct node_metric *metric = NEW(node_metric);
    metric->collect = collect_policy_decode(json_at(object, "spec", "metricCollectPolicy"));
    metric->qos_policy =
        qos_policy_decode(json_text_at(object, "metadata", "annotations", METRIC_QOS_POLICY));
    metric->updated_at = timestamp_parse(json_text_at(status, "updateTime"));
    metric->from_kerf = is_signed(status);
    read_pods_and_apps(metric, status);
    metric->node = read_usage(metric, totals, "nodeUsage");
    metric->system = read_usage(metric, totals, "systemUsage");
    if (has_cpu_and_memory(used))
        metric->reclaimable =
            read_usage(metric, json_at(status, "prodReclaimableMetric"), "resource");
    if (!metric->updated_at)
        set_string(&metric->fault, "it has no updateTime");
    else if (!has_cpu_and_memory(json_at(totals, "systemUsage", "resources")))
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
    if (!metric->n_pods)
        return NULL;
    return bsearch(&wanted, metric->pods, metric->n_pods, sizeof wanted, compare_keys);
}

static int64_t amount_by_either_name(const json_t *resources, enum koord_resource resource)
{
    int64_t amount = koord_amount_at(resources, koord_resource_names[resource]);
    if (amount == ABSENT && koord_older_names[resource])
        return koord_amount_at(resources, koord_older_names[resource]);
    return amount;
}

struct koord_device_totals *koord_device_totals_read(const json_t *object)
{
    struct koord_device_totals *totals = NEW(koord_device_totals);
    for (size_t i = 0; i < N_KOORD_RESOURCES; i++)
        totals->sums[i] = ABSENT;
    for_each_json (device, json_at(object, "spec", "devices")) {
        const char *type = json_text_at(device, "type");
        if (!json_is_true(json_at(device, "health")))
            continue;
        if (streq(type, "rdma"))
            totals->rdmas++;
        if (!streq(type, "gpu"))
            continue;
        totals->gpus++;
        for (size_t i = KOORD_GPU_CORE; i <= NPU_DVPP; i++)
            add_amount(&totals->sums[i], amount_by_either_name(json_at(device, "resources"), i));
    }
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        set_string(&totals->labels[i],
                   json_text_at(object, "metadata", "labels", koord_gpu_labels[i]));
    return totals;
}

void koord_device_totals_free(struct koord_device_totals *totals)
{
    if (!totals)
        return;
    for (size_t i = 0; i < N_GPU_LABELS; i++)
        free(totals->labels[i]);
    free(totals);
}
