/* What lending keeps of a node: of its Node, its NodeMetric and its Device. */
#pragma once

#include "model/classes.h"
#include "model/colocation.h"
#include "model/host.h"

#define NODE_METRICS "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
#define DEVICES "/apis/scheduling.koordinator.sh/v1alpha1/devices"
#define NODE_ORIGIN "node.koordinator.sh/originExtendedAllocatable"

/* The resources that lending keeps on a Node. */
enum published {
    BATCH_CPU,
    BATCH_MEMORY,
    MID_CPU,
    MID_MEMORY,
    KOORD_GPU,
    KOORD_GPU_SHARED,
    KOORD_GPU_CORE, /* from here to NPU_DVPP, a Device's entries list them */
    KOORD_GPU_MEMORY,
    KOORD_GPU_RATIO,
    NPU_CORE,
    NPU_CPU,
    NPU_DVPP,
    KOORD_RDMA,
    N_OFFERED
};
extern const char *const offered_names[N_OFFERED];

/* In place of an amount. UNEVEN: capacity and allocatable differ. */
enum { ABSENT = -1, UNEVEN = -2 };

enum { GPU_VENDOR, GPU_MODEL, GPU_DRIVER, N_GPU_LABELS };
extern const char *const gpu_label_names[N_GPU_LABELS];

struct node_facts {
    struct host capacity;
    struct host reserved;  /* by kubelet or by annotation, whichever is more */
    struct host elsewhere; /* batch resources that other allocators hold */
    int64_t published[N_OFFERED];
    uint64_t labels[N_GPU_LABELS]; /* hashes */
};

struct node_metric {
    char *fault;        /* why nothing can be lent on the strength of it, or NULL */
    int64_t updated_at; /* Unix time; 0 if it has no status yet */
    bool from_kerf;     /* kerf's agent wrote it */
    struct host node, system, reclaimable;
    struct host prod_apps, mid_apps; /* outside Kubernetes */
    struct pod_metric {
        uint64_t key; /* they are sorted by it */
        struct host usage;
        bool borrows; /* it says that the pod is batch or free */
    } * pods;
    size_t n_pods;

    struct collect_policy collect;
    struct guard_policy guard;
};

/* Of the healthy entries. */
struct device_totals {
    int64_t sums[N_OFFERED]; /* ABSENT where no entry lists it */
    int32_t gpus, rdmas;
    char *labels[N_GPU_LABELS];
};

extern const struct json_shape node_metric_shape[], device_shape[];

/* Always fills `ret`. Fails for a malformed annotation, which then counts as absent. */
int node_facts_read(const json_t *node, struct node_facts *ret, struct error *err);

struct node_metric *node_metric_read(const json_t *object);
void node_metric_free(struct node_metric *metric);
const struct pod_metric *node_metric_find(const struct node_metric *metric, const char *namespace,
                                          const char *name);

struct device_totals *device_totals_read(const json_t *object);
void device_totals_free(struct device_totals *totals);

/* The `ownerReferences` of an object that goes with its Node. The caller owns them. */
static inline json_t *owned_by_node(const char *name, const char *uid)
{
    return json_pack("[{ss ss ss ss}]", "apiVersion", "v1", "kind", "Node", "name", name, "uid",
                     uid);
}

/* A whole amount from a resource list, rounded up; ABSENT if it is not there or not an amount. */
int64_t amount_at(const json_t *resources, const char *name);

/* The same in thousandths. */
int64_t milli_at(const json_t *resources, const char *name);

static inline int64_t host_part(struct host host, enum host_part part)
{
    return part == HOST_CPU ? host.cpu : host.memory;
}

static inline struct host host_larger(struct host a, struct host b)
{
    return (struct host){max64(a.cpu, b.cpu), max64(a.memory, b.memory)};
}

/* Never below zero. */
static inline struct host host_less(struct host a, struct host b)
{
    return (struct host){max64(a.cpu - b.cpu, 0), max64(a.memory - b.memory, 0)};
}
