/*
 * Reads the three objects that describe a node: its Node, and Koordinator's NodeMetric and Device.
 * Each becomes a small struct with only what the calculations need, because control stores them
 * for every node of the cluster.
 */
#pragma once

#include "core/cpu_memory.h"
#include "features/colocation/model/config.h"
#include "features/colocation/model/qos.h"

#define NODE_METRICS "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
#define DEVICES "/apis/scheduling.koordinator.sh/v1alpha1/devices"
#define NODE_ORIGIN "node.koordinator.sh/originExtendedAllocatable"

/* The extended resources that control publishes on a Node. Loops rely on this order. */
enum koord_resource {
    BATCH_CPU,
    BATCH_MEMORY,
    MID_CPU,
    MID_MEMORY,
    KOORD_GPU,
    KOORD_GPU_SHARED,
    KOORD_GPU_CORE, /* from here to NPU_DVPP, summed from the Device */
    KOORD_GPU_MEMORY,
    KOORD_GPU_RATIO,
    NPU_CORE,
    NPU_CPU,
    NPU_DVPP,
    KOORD_RDMA,
    N_KOORD_RESOURCES
};
extern const char *const koord_resource_names[N_KOORD_RESOURCES];

/* The names that Koordinator used before, and still reads. NULL where there is none. */
extern const char *const koord_older_names[N_KOORD_RESOURCES];

/* These stand in place of an amount. UNEVEN says that capacity and allocatable differ. */
enum { ABSENT = -1, UNEVEN = -2 };

enum { GPU_VENDOR, GPU_MODEL, GPU_DRIVER, N_GPU_LABELS };
extern const char *const koord_gpu_labels[N_GPU_LABELS];

/* From the Node. */
struct koord_node_facts {
    struct cpu_memory capacity;
    struct cpu_memory reserved;    /* by kubelet or by annotation, whichever is more */
    struct cpu_memory third_party; /* batch resources that other allocators have taken */
    struct cpu_memory raw;         /* the allocatable amounts, as kubelet reports them */
    struct node_ratios ratios;
    bool lacks_amplification; /* the Node does not offer what `ratios` say */
    bool is_amplified_twice;  /* another webhook has taken amplified amounts for kubelet's */
    int64_t published[N_KOORD_RESOURCES];
    uint64_t labels[N_GPU_LABELS]; /* hashes of the values */
};

struct node_metric {
    char *fault;        /* why the report cannot be used, or NULL */
    int64_t updated_at; /* Unix time; 0 if it has no status yet */
    bool from_kerf;     /* kerf's agent wrote it */
    struct cpu_memory node, system, reclaimable;
    struct cpu_memory prod_apps, mid_apps; /* host applications, outside Kubernetes */
    struct pod_metric {
        uint64_t key : 63;    /* a hash of namespace and name, by which the array is sorted */
        uint64_t borrows : 1; /* the report gives the pod's tier as batch or free */
        struct cpu_memory usage;
    } * pods;
    size_t n_pods;

    struct collect_policy collect;
    struct qos_policy qos_policy;
};

/* Sums over the healthy devices that a Device lists. */
struct koord_device_totals {
    int64_t sums[N_KOORD_RESOURCES]; /* ABSENT where no device has the resource */
    int32_t gpus, rdmas;
    char *labels[N_GPU_LABELS];
};

extern const struct field_mask node_metric_mask[], koord_device_mask[];

/*
 * Marks a NodeMetric's status as written by kerf's agent, and returns it. The mark is an amount
 * among the reclaimable resources, where Koordinator's CRD does not prune it and koordlet's next
 * report replaces it.
 */
json_t *node_metric_sign(json_t *status);

/* Always fills `ret`. Fails for a malformed annotation, which then counts as absent. */
int koord_node_facts_read(const json_t *node, struct koord_node_facts *ret, struct error *err);

struct node_metric *node_metric_read(const json_t *object);
void node_metric_free(struct node_metric *metric);

/* Returns NULL if the report has no usage for the pod. */
const struct pod_metric *node_metric_find(const struct node_metric *metric, const char *namespace,
                                          const char *name);

struct koord_device_totals *koord_device_totals_read(const json_t *object);
void koord_device_totals_free(struct koord_device_totals *totals);

/* The `ownerReferences` of an object that is to be deleted with its Node. The caller owns them. */
static inline json_t *owned_by_node(const char *name, const char *uid)
{
    return json_pack("[{ss ss ss ss}]", "apiVersion", "v1", "kind", "Node", "name", name, "uid",
                     uid);
}

/* Returns how many CPUs a list such as "0-3,8" names, or -1 if it is malformed. */
int64_t cpu_list_count(const char *list);

/* An amount in a resource list, rounded up to an integer. ABSENT if it is missing or invalid. */
int64_t koord_amount_at(const json_t *resources, const char *name);

/* The same in thousandths. */
int64_t koord_milli_at(const json_t *resources, const char *name);

static inline int64_t cpu_memory_get(struct cpu_memory amounts, enum native_resource resource)
{
    if (resource == NATIVE_CPU)
        return amounts.cpu;
    return amounts.memory;
}

static inline struct cpu_memory cpu_memory_max(struct cpu_memory a, struct cpu_memory b)
{
    return (struct cpu_memory){max64(a.cpu, b.cpu), max64(a.memory, b.memory)};
}

/* Each difference stops at zero. */
static inline struct cpu_memory cpu_memory_subtract(struct cpu_memory a, struct cpu_memory b)
{
    return (struct cpu_memory){max64(a.cpu - b.cpu, 0), max64(a.memory - b.memory, 0)};
}
