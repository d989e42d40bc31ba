/*
 * The NodeResourceTopology, which describes a node's CPUs and its NUMA zones. Koordinator's agent
 * or kerf's writes it, or another exporter writes the zones. Control adds each zone's batch
 * resources.
 */
#pragma once

#include "core/pod.h"
#include "features/colocation/model/node_state.h"

#define TOPOLOGY_API "topology.node.k8s.io/v1alpha1"
#define TOPOLOGIES "/apis/" TOPOLOGY_API "/noderesourcetopologies"
#define TOPOLOGY_CPU_INFO "node.koordinator.sh/cpu-basic-info"

/* On a pod: the CPUs and zones that a scheduler has given it. */
#define POD_RESOURCE_STATUS "scheduling.koordinator.sh/resource-status"

enum { MAX_ZONES = 64 };

struct cpu_info {
    char *model; /* NULL if it is not known */
    bool has_hyper_threads, has_turbo;
};

struct node_topology {
    struct cpu_info cpu;
    uint32_t n_zones; /* 0 unless some zone lists CPU or memory */
    struct numa_zone {
        struct cpu_memory allocatable;
        struct cpu_memory batch; /* as published; each may be ABSENT or UNEVEN */
        uint8_t id;              /* the N of "node-N", or else its place in the list */
    } zones[];
};

extern const struct field_mask node_topology_mask[];

struct node_topology *node_topology_read(const json_t *object);
void node_topology_free(struct node_topology *topology);

/* A merge patch that gives each zone of `object` its batch resources. ABSENT removes one. */
json_t *node_topology_patch(const json_t *object, const struct cpu_memory *batch);

/* One of `zones`. */
json_t *numa_zone_encode(int64_t id, struct cpu_memory amounts);

/* The text of TOPOLOGY_CPU_INFO: `old`, which may be NULL, with these values. The caller frees it.
 */
char *cpu_info_encode(const struct cpu_info *info, const char *old);

/* Whether POD_RESOURCE_STATUS gives the pod CPUs of its own. */
bool pod_has_cpuset(const json_t *object);

/* Keeps the zones of a pod in the ledger, and returns them as a bit for each id. 0 is for all. */
void pod_zones_read(struct pod *pod, const json_t *object);
uint64_t pod_zones_of(const struct pod *pod);
