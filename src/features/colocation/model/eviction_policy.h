/*
 * Koordinator's policies of eviction: their thresholds, which are keys of
 * `resource-threshold-config`, and what a pod says about each. A policy has the name of the feature
 * gate that switches it on in koordlet. Here it is on once its keys are set.
 */
#pragma once

#include "core/cpu_memory.h"
#include "features/colocation/model/qos.h"

enum { UNSET = -1, NO_PRIORITY = INT32_MIN };
enum native_resource { NATIVE_CPU, NATIVE_MEMORY, N_NATIVE_RESOURCES };
extern const char *const native_resource_names[N_NATIVE_RESOURCES];

/* In the order in which they choose their victims. */
enum eviction_policy {
    BE_MEMORY_EVICT,
    MEMORY_ALLOCATABLE_EVICT,
    MEMORY_EVICT,
    BE_CPU_EVICT,
    CPU_ALLOCATABLE_EVICT,
    CPU_EVICT,
    N_EVICTION_POLICIES
};
extern const char *const eviction_policy_names[N_EVICTION_POLICIES];

/* A set of policies is a mask of these. */
#define POLICY_BIT(policy) (1U << (policy))
#define ALL_POLICIES (POLICY_BIT(N_EVICTION_POLICIES) - 1)

/* Percent, but for the last four. Any percent but `be_usage` may be UNSET. */
struct eviction_thresholds {
    int32_t satisfaction_lower, satisfaction_upper, be_usage;
    int32_t cpu, cpu_down_to;
    int32_t allocatable[N_NATIVE_RESOURCES], allocatable_down_to[N_NATIVE_RESOURCES];
    int32_t window;         /* seconds over which CPU usage is averaged */
    int32_t by_allocatable; /* satisfaction compares the requests with what the node offers */
    int32_t priority, allocatable_priority; /* the highest that is evicted, or NO_PRIORITY */
};

/* Returns what the policy's keys lack, or NULL if it is on. */
const char *eviction_policy_lacks(enum eviction_policy policy,
                                  const struct eviction_thresholds *thresholds);
unsigned eviction_policies_on(const struct eviction_thresholds *thresholds);

/* Reads a comma list of the policies' names. */
int eviction_policies_parse(const char *list, unsigned *ret, struct error *err);

/* What the policies read of a pod. */
struct eviction_traits {
    uint8_t allowed; /* the policies that the pod's annotation leaves */
    bool is_be;      /* by its label */
    bool has_opted_in;
    int32_t priority;             /* spec.priority */
    int32_t tier_priority;        /* the same, or if that is 0 the middle of its tier */
    int32_t rank;                 /* the annotation eviction-priority, by which low goes first */
    int64_t sub_priority;         /* the label koordinator.sh/priority, or else `tier_priority` */
    struct cpu_memory batch, mid; /* what its running containers request */
};

struct eviction_traits eviction_traits_read(const json_t *pod);
