/* The little that is kept of a Pod object. */
#pragma once

#include "core/constraints.h"
#include "core/cpu_memory.h"
#include "core/device_allocation.h"
#include "core/device_kind.h"
#include "core/scalar_resources.h"
#include "core/state.h"
#include "core/virtual_resources.h"

struct pod_rules;

struct pod {
    char *uid, *name;
    char *namespace, *node; /* may be interned (base/intern.h); `node` is NULL until it is bound */

    const struct device_kind *kind; /* of its requests; NULL if it has none */
    struct request *requests;       /* in kubelet's order of the containers */
    size_t n_requests;
    struct scalar_resources scalars;
    struct virtual_amounts *virtual_amounts; /* NULL if it asks for none */
    struct constraints *constraints;         /* only until it is bound */
    struct device_allocations allocated;     /* only once it is bound */

    const struct pod_rules *rules; /* core/pod_rules.h; it lies in `states`. NULL for most pods */

    /* What is wrong with its amounts or annotations. Such a pod is not placed or given devices. */
    char *fault;

    struct cpu_memory cpu_memory;
    char *labels;        /* ",key=value,key=value"; only if bound, with a kind or a group */
    char *nominated;     /* status.nominatedNodeName; only until it is bound */
    char *workload;      /* "NAMESPACE/KIND/NAME" of its owner or itself; NULL once it is running */
    int64_t version;     /* its resourceVersion; 0 if that is no number */
    int64_t since;       /* when it was created, by the wall clock; 0 if that is not known */
    uint64_t deployment; /* a hash of its Deployment's namespace and name; 0 if it has none */
    int32_t priority;
    int32_t device_ids; /* how many device IDs kubelet sets aside for its shares */
    uint16_t n_containers;
    bool is_daemon;     /* a DaemonSet or its Node owns it */
    bool is_service;    /* a ReplicaSet or a StatefulSet owns it */
    bool started;       /* its ordinary init containers have all succeeded */
    bool init_is_over;  /* they have succeeded, and nothing can run them again */
    bool pending;       /* its phase is Pending */
    bool admitted;      /* kubelet has taken it on, and given it a startTime */
    bool ready;         /* the condition Ready */
    bool unschedulable; /* a scheduler has tried it and failed */
    bool leaving;       /* it is being deleted */
    bool may_preempt;
    bool has_preferences; /* soft affinity or spread, which only kube-scheduler can weigh */
    bool is_ours;         /* it names kerf's scheduler, and no gate holds it back */
    bool is_agent;        /* it has the labels of kerf's agent */

    /*
     * It is no Pod, and only keeps room for one. A module owns it and its pod_info, which is in
     * none of the ledger's lists of pods, and gives it one assumed allocation.
     */
    bool is_placeholder;

    /* It is no Pod, and holds the devices of a ResourceClaim that no bound pod uses. */
    bool is_claim;

    /* It is no Pod, and stands in a cycle for one that wants more than its spec says. */
    bool outgrows_spec;

    uint32_t bound_at; /* in seconds by the wall clock; 0 if that is not known */

    struct states states;
};

/* The parts of a Pod that pod_read() uses. Only the second keeps the containers' environment. */
extern const struct field_mask pod_mask[], pod_mask_with_env[];

/* Returns NULL only for an object whose UID, namespace or name is missing or malformed. */
struct pod *pod_read(const json_t *object, const struct settings *settings);
void pod_free(struct pod *pod);

/* Whether a schedulerName, which may be NULL, is that of one of kerf's profiles. */
bool scheduler_is_kerfs(const char *name, const struct settings *settings);

/* Whether it is one of those in which kube-scheduler does not allocate ResourceClaims. */
bool scheduler_leaves_claims(const char *name, const struct settings *settings);

/* Whether a module allocates ResourceClaims. It then judges each of a pod's claims itself. */
bool claims_are_served(const struct settings *settings);

/* Whether the pod needs anything on its node that kerf allocates or counts. */
static inline bool pod_needs_devices(const struct pod *pod)
{
    return pod->kind || pod->scalars.count || pod->rules;
}

static inline bool pod_has_shares(const struct pod *pod)
{
    return pod->kind && pod->kind->has_shares;
}

static inline bool pod_wants_devices_on_demand(const struct pod *pod)
{
    return pod->kind && pod->kind->is_made_on_demand;
}

/* Whether the pod is meant to run for good, so that there is no use in waiting for its room. */
static inline bool pod_stays(const struct pod *pod)
{
    return (pod->is_daemon || pod->is_service) && !pod->leaving;
}
