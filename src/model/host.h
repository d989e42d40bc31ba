/* Amounts of a node's own processors and memory. */
#pragma once

#include "base/json.h"

struct host {
    int64_t cpu;    /* thousandths of a core */
    int64_t memory; /* bytes */
};

/* From a resource list. What is absent or unreadable is 0, since the API server has checked it. */
struct host host_read(const json_t *resources);

/* What a pod spec requests, counted as kube-scheduler counts it. */
struct host host_of_pod(const json_t *spec);

static inline struct host host_sum(struct host a, struct host b)
{
    return (struct host){a.cpu + b.cpu, a.memory + b.memory};
}
