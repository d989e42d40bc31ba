/* How a node's owners are protected from its borrowers: limits, the squeeze, and eviction. */
#pragma once

#include "model/site.h"

enum { CFS_PERIOD = 100000, NO_CAP = -1 };

/* What a cgroup is held to. The last two may be NO_CAP. */
struct caps {
    int64_t shares;
    int64_t quota; /* microseconds in each CFS_PERIOD */
    int64_t memory;
};

#define NO_CAPS ((struct caps){2, NO_CAP, NO_CAP})

/* From batch resources. False if there are none, or if kubelet has set limits of its own. */
bool caps_of_container(const json_t *container, struct caps *ret);
bool caps_of_pod(const json_t *spec, struct caps *ret);

static inline int64_t weight_of_shares(int64_t shares)
{
    return 1 + (shares - 2) * 9999 / 262142;
}

/* Thousandths of a core. */
struct cpu_picture {
    int64_t capacity, reserved;
    int64_t owners; /* the use of all pods but BestEffort ones */
    int64_t system;
};

/* What BestEffort pods may use together. */
int64_t guard_budget(const struct guard_policy *policy, struct cpu_picture cpu);

/* Their next quota. It shrinks at once, grows by steps, and ignores small changes. */
int64_t guard_next_quota(int64_t quota, int64_t budget, int64_t capacity);

/* The bytes that eviction must free, or 0. */
int64_t guard_memory_to_free(const struct guard_policy *policy, int64_t used, int64_t total);

struct evictee {
    void *pod;
    const char *name;
    int32_t priority;
    int64_t memory; /* 0 if unknown */
};

/* Sorts the candidates, and yields how many of the first must go. */
size_t guard_choose(struct evictee *candidates, size_t count, int64_t to_free);
