/*
 * The arithmetic by which the agent protects a node's owners from its borrowers. It has no I/O.
 *
 *   limits       a borrower's cgroups get the limits that its batch resources state
 *   suppression  all borrowers together get a CPU quota, which shrinks when the owners use more
 *   eviction     borrowers are evicted when the node's memory usage passes a threshold
 */
#pragma once

#include "features/colocation/model/node_state.h"

enum { CFS_PERIOD = 100000, CGROUP_UNLIMITED = -1 };

struct cgroup_limits {
    int64_t shares;
    int64_t quota;  /* microseconds in each CFS_PERIOD, or CGROUP_UNLIMITED */
    int64_t memory; /* bytes, or CGROUP_UNLIMITED */
};

/* What a BestEffort pod's cgroup has when kerf leaves it alone. */
#define NO_LIMITS ((struct cgroup_limits){2, CGROUP_UNLIMITED, CGROUP_UNLIMITED})

/* The lower of two limits, of which either may be CGROUP_UNLIMITED. */
static inline int64_t cgroup_tighter(int64_t a, int64_t b)
{
    if (a == CGROUP_UNLIMITED)
        return b;
    if (b == CGROUP_UNLIMITED)
        return a;
    return min64(a, b);
}

/* These return false if there are no batch resources, or if kubelet sets limits of its own. */
bool cgroup_limits_of_container(const json_t *container, struct cgroup_limits *ret);
bool cgroup_limits_of_pod(const json_t *spec, struct cgroup_limits *ret);

/* Lowers a pod's limits to those that it stated as a whole, which admission has put in these. */
void cgroup_limits_lower(struct cgroup_limits *limits, const json_t *annotations);

/* Converts cgroup v1's cpu.shares to v2's cpu.weight. */
static inline int64_t cgroup_weight_of_shares(int64_t shares)
{
    return 1 + (shares - 2) * 9999 / 262142;
}

/* In thousandths of a core. */
struct node_cpu_usage {
    int64_t capacity, reserved;
    int64_t unsuppressed; /* the usage of all pods that are not suppressed */
    int64_t system;
};

/* The thousandths of a core that the borrowers may use together. */
int64_t qos_cpu_budget(const struct qos_policy *policy, struct node_cpu_usage cpu);

/* Returns the next total quota. It shrinks at once, grows by steps, and ignores small changes. */
int64_t qos_next_quota(int64_t quota, int64_t budget, int64_t capacity);

/* One borrower under CPU suppression. The last three are microseconds in each CFS_PERIOD. */
struct suppressed_pod {
    void *pod;
    int64_t shares;
    int64_t limit; /* the pod's own, or CGROUP_UNLIMITED */
    int64_t used;  /* since the last sync; -1 if that is unknown */
    int64_t quota; /* its last quota, or CGROUP_UNLIMITED; qos_divide_quota() puts the next here */
};

/*
 * Divides the borrowers' total quota by their CPU shares. What a pod does not need goes to the
 * others. Each pod gets at least the kernel's smallest quota, which is the only way for the sum to
 * exceed `total`.
 */
void qos_divide_quota(struct suppressed_pod *pods, size_t count, int64_t total);

/* From `threshold` percent on, what takes usage down to `down_to`, or if that is UNSET 2 less. */
int64_t qos_excess_usage(int64_t used, int64_t total, int32_t threshold, int32_t down_to);

/* The bytes that eviction must free, or 0. */
int64_t qos_memory_to_free(const struct qos_policy *policy, int64_t used, int64_t total);

/* A pod that may be evicted. */
struct qos_candidate {
    void *pod;
    const char *name;
    int32_t priority;
    int64_t memory; /* 0 if unknown */
};

/* Sorts the candidates into the order of eviction, and returns how many of them must go. */
size_t qos_choose_victims(struct qos_candidate *candidates, size_t count, int64_t to_free);
