/*
 * The pods of a run, as the ledger gets them.
 *
 * A team is a namespace, and a gang is written in Koordinator's annotations. The modules read both
 * as they do in a cluster. With quotas or gangs a placed pod is also bound, since only bound pods
 * can be evicted, or make a gang complete. Otherwise it stays assumed, which is quicker.
 */
#pragma once

#include "cmd/simulate/workload.h"
#include "core/ledger.h"

/* All that a pod is made from. */
struct pod_origin {
    uint32_t job, copy;
    uint32_t number;    /* unique among the pods that are in the ledger */
    uint32_t n_members; /* that its gang needs; 0 if it is in none */
    int64_t since;      /* when it is made, by the wall clock */
};

/* An unbound pod, for ledger_put_pod(). */
struct pod *simulated_pod_new(const struct workload *workload, struct pod_origin origin,
                              const struct settings *settings);

/* The pod as the watch would show it once it is bound where it is assumed. Likewise. */
struct pod *simulated_pod_bound(const struct workload *workload, const struct pod_info *info,
                                const struct settings *settings);

/* Only in a workload with quotas or gangs. */
struct pod_origin simulated_pod_origin(const struct pod_info *info);

size_t simulated_pod_number(const struct pod_info *info);

/* Whether the pod is in a gang of which some members have yet to arrive. */
bool simulated_pod_lacks_members(const struct pod_info *info);
