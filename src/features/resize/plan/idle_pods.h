/* What a namespace's policy allows to be done to one pod now. No I/O. */
#pragma once

#include "features/resize/model/forms.h"

struct reclaim_chance {
    bool allows[N_RECLAIM_ACTIONS];
    int64_t idle_since[N_RECLAIM_ACTIONS]; /* by the wall clock */
    struct resize_request size;            /* for RECLAIM_SHRINK */
};

/*
 * A pod may be evicted once all its containers with devices have been idle for long enough. Of
 * those that have, the one with the most memory to give may be shrunk. `policy` may be NULL.
 */
struct reclaim_chance reclaim_chance_of(const struct pod_info *info,
                                        const struct reclaim_policy *policy, int64_t now,
                                        int64_t wall);

/* Whether the pod has been idle ever since the notice, and the policy still allows what it says. */
bool reclaim_notice_holds(const struct reclaim_notice *notice, const struct reclaim_chance *chance);
