#include "features/resize/plan/idle_pods.h"

#include <stdio.h>

#include "core/idle.h"
#include "vendor/nvidia/public/resize_order.h"

/* What a shrunk container keeps, so that it can go on working as it did, if more slowly. */
enum { HEADROOM_PERCENT = 10, MIB_STEP = 256, LEAST_MIB = 1024, LEAST_CORES = 10 };

/* Returns the MiB that it frees on each card, or -1 if it frees nothing at all. */
static int64_t shrunk_size(const struct pod *pod, const struct request *request,
                           struct idle_share idle, struct resize_request *ret)
{
    int64_t needed = max64(idle.peak_mib, idle.used_mib) * (100 + HEADROOM_PERCENT) / 100;
    int64_t memory = max64((needed + MIB_STEP - 1) / MIB_STEP * MIB_STEP, LEAST_MIB);
    int64_t booked = INT32_MAX, cores = 0;
    for (size_t i = 0; i < pod->allocated.count; i++) {
        if (pod->allocated.items[i].position == request->position) {
            booked = min64(booked, pod->allocated.items[i].memory);
            cores = pod->allocated.items[i].cores;
        }
    }
    *ret = (struct resize_request){.memory = (int32_t)min64(memory, booked), .cores = KEEP_CORES};
    snprintf(ret->container, sizeof ret->container, "%s", request->container);
    if (cores > LEAST_CORES)
        ret->cores = LEAST_CORES;
    else if (memory >= booked)
        return -1;
    return booked - ret->memory;
}

struct reclaim_chance reclaim_chance_of(const struct pod_info *info,
                                        const struct reclaim_policy *policy, int64_t now,
                                        int64_t wall)
{
    const struct pod *pod = info->pod;
    struct reclaim_chance chance = {0};
    if (!policy || !pod->allocated.count || pod->rules || pod->fault || pod->pending ||
        pod->is_daemon || pod_resize_request(pod) || resize_order_of(pod))
        return chance;
    bool may_shrink = policy->allows[RECLAIM_SHRINK] && pod_has_shares(pod) &&
                      info->allocations->node->agent_resizes && !pod_goes_anyway(info);
    bool is_all_idle = true;
    int64_t most_freed = -1;
    for (const struct request *each = pod->requests; each < pod->requests + pod->n_requests;
         each++) {
        struct idle_share idle;
        if (each->kind == CONTAINER_INIT)
            continue;
        if (!idle_share_of(info, each->container, now, wall, &idle) ||
            wall - idle.since < policy->after * INT64_C(1000)) {
            is_all_idle = false;
            continue;
        }
        chance.idle_since[RECLAIM_EVICT] = max64(chance.idle_since[RECLAIM_EVICT], idle.since);
        struct resize_request size;
        int64_t freed = shrunk_size(pod, each, idle, &size);
        if (may_shrink && freed > most_freed) {
            most_freed = freed;
            chance.allows[RECLAIM_SHRINK] = true;
            chance.idle_since[RECLAIM_SHRINK] = idle.since;
            chance.size = size;
        }
    }
    chance.allows[RECLAIM_EVICT] =
        policy->allows[RECLAIM_EVICT] && is_all_idle && chance.idle_since[RECLAIM_EVICT];
    return chance;
}

bool reclaim_notice_holds(const struct reclaim_notice *notice, const struct reclaim_chance *chance)
{
    if (!chance->allows[notice->action] ||
        chance->idle_since[notice->action] / 1000 > notice->given)
        return false;
    return notice->action == RECLAIM_EVICT ||
           (streq(notice->size.container, chance->size.container) &&
            notice->size.memory == chance->size.memory && notice->size.cores == chance->size.cores);
}
