/*
 * Chooses the victims of the policies that act only once their keys are set, which are all but
 * BEMemoryEvict (qos_policy.h). It has no I/O.
 *
 * Each policy finds an amount that must be freed, of usage or of requests. It takes its candidates
 * in order until that is reached. Pods that are going already count towards it, and so do the
 * victims of the policies before it. The arithmetic keeps Koordinator's order, so that it rounds
 * alike.
 */
#pragma once

#include "features/colocation/plan/qos_policy.h"

/* In thousandths of a core. */
struct cpu_pressure {
    double node;      /* the whole node's usage */
    double used;      /* the usage of the pods labelled BE */
    double limit;     /* what suppression leaves to them */
    double requested; /* their batch-cpu */
};

enum { WINDOW_STEPS = 60 };

/* The samples of a sliding window, summed by steps so that any length takes the same room. */
struct pressure_window {
    struct pressure_step {
        int64_t number; /* the time, divided by the length of a step */
        int64_t n_samples;
        struct cpu_pressure sum;
    } steps[WINDOW_STEPS];
    int32_t seconds;
};

/* `now` is in milliseconds. A zeroed window is empty, and a new length empties it again. */
void pressure_window_add(struct pressure_window *window, int32_t seconds, int64_t now,
                         struct cpu_pressure sample);

/* Returns false until the samples, one a second, cover a third of the window. */
bool pressure_window_mean(const struct pressure_window *window, int64_t now,
                          struct cpu_pressure *ret);

struct eviction_node {
    const struct qos_policy *policy;
    unsigned policies; /* those that are on */
    unsigned paused;   /* those of them that are not to act now */
    int64_t cpu_capacity;
    int64_t memory_used, memory_total;
    int64_t published[MID_MEMORY + 1]; /* by enum koord_resource; negative if it is not offered */
    bool is_cold;   /* no peak counts yet, so the mid resources say nothing of what is spare */
    bool knows_cpu; /* the next two are valid */
    struct cpu_pressure mean, latest;
};

/* Why a pod is evicted. */
struct eviction_cause {
    enum eviction_policy policy;
    enum koord_resource resource; /* for the two policies of allocation */
};

struct eviction_pod {
    void *pod;
    const char *name;
    struct eviction_traits traits;
    struct cpu_memory used; /* 0 if unknown */
    enum eviction_stage {
        EVICTION_POSSIBLE,
        EVICTION_UNDER_WAY, /* what it holds will soon be free */
        EVICTION_STALLED,   /* it was told to go, and has not gone in time */
        EVICTION_CHOSEN,    /* by eviction_choose(), which also sets `cause` */
    } stage;
    struct eviction_cause cause;
};

/* Whether any of the policies may evict such a pod. */
bool eviction_may_take(const struct eviction_node *node, const struct eviction_traits *traits);

/* The batch-cpu requests that must go for the BE pods to be satisfied again, or 0. */
int64_t eviction_cpu_for_satisfaction(const struct eviction_node *node);

/* The CPU usage that must go for the node to be down to its lower percent, or 0. */
int64_t eviction_cpu_for_usage(const struct eviction_node *node);

/* The same for the requests of a batch or mid resource. */
int64_t eviction_excess_requests(const struct eviction_node *node, enum koord_resource resource,
                                 int64_t requested);

/* Marks the victims, and reorders the pods. */
void eviction_choose(const struct eviction_node *node, struct eviction_pod *pods, size_t count);
