/*
 * The ledger: the one model of the cluster. It has nodes with their devices, pods, and the
 * allocations that join them.
 *
 *     pod_info --- allocation --- node --- device.used
 *
 * A bound pod has one allocation, which mirrors its annotation; the manual calls that its booking.
 * An unbound pod may have assumed allocations. They exist only here, and cover the time between
 * the choice of a node and the watch showing the bind, or else expire. A node's sums are counted
 * again from its allocations whenever one of them changes.
 *
 * Whenever something frees capacity, the ledger's `generation` rises, and the node notes the new
 * value. A waiting pod notes the value at its last try, so it need only look at newer nodes.
 *
 * The ledger does no I/O. Pointers into it last until it next changes, so keep names and UIDs.
 */
#pragma once

#include <uthash.h>

#include "core/evictable.h"
#include "core/node_resources.h"
#include "core/pod.h"
#include "core/pod_state.h"
#include "core/rejections.h"
#include "core/score_cache.h"
#include "core/workload_profile.h"

#define FOREVER INT64_MAX

struct allocation {
    struct pod_info *info;
    struct node *node;
    struct device_allocations assumed; /* empty once bound: the pod then has the devices */
    int64_t expires;
    struct allocation *prev, *next; /* on the node */
    struct allocation *sibling;     /* of the same pod */
    bool is_removed;                /* by an open snapshot, in which it counts for nothing */
};

/* A pod, and what scheduling remembers of it. */
struct pod_info {
    struct pod *pod;
    struct allocation *allocations;
    int64_t expires;              /* FOREVER once the watch has shown the pod */
    struct device_amounts shares; /* the sum over its cards, if it has shares */

    enum pod_state state;
    bool no_provisioner;   /* the last batch of waiting pods found nobody to make room for it */
    bool evicted;          /* it is another pod's victim, and has been told to go */
    bool is_profiled;      /* the workload profile has counted it */
    bool is_hurried;       /* and its grace period has been shortened since */
    int32_t n_preemptors;  /* how many pods have it among their victims */
    int32_t counted_cards; /* with `counted_mib`: its booking, as the accounts last saw it */
    struct pod_info *prev_chosen, *next_chosen; /* among the pods that have a preemptor */

    /* The group of those preemptors that evict only once it is whole, and their number. */
    const struct pod_group *wanted_by;
    int32_t n_wanting;

    int32_t counted_mib; /* it and `counted_cards` lie in what would be padding */

    struct pod_group *group; /* core/pod_group.h; may be NULL */
    struct states states;    /* the modules' own, which outlast each version of the pod */

    /* While it waits */
    uint64_t tried_at; /* the ledger's generation when no node had room for it */
    int64_t requeued_at, explained_at;
    int64_t left_over_at; /* when a batch last left it over; 0 if none has, or the last served it */
    uint64_t *allowed;    /* a bit, by `node.number`, for each node that kube-scheduler allowed */
    size_t n_allowed_words;

    /* The UIDs of the pods that must go before it can be bound. Cleared with its allocation. */
    struct strings victims;
    bool evicts_with_group;         /* it chose them while it awaited its group */
    bool has_put_off_evicting;      /* it chose none, because the next batch may serve it */
    const char *evicts_by;          /* the step of the cycle that chose them */
    bool evicts_by_force;           /* they are deleted, whatever their disruption budgets say */
    int64_t next_nomination;        /* its status is not told its node again before this */
    int64_t eviction_backoff_until; /* its eviction was refused, so others are tried meanwhile */

    struct reservation *reservation; /* core/reservation.h; may be NULL */
    struct {
        int64_t not_before; /* by the wall clock */
        uint32_t last_node; /* the number of the node on which the last one timed out */
        uint8_t n_timeouts, n_passes;
        bool tolerates; /* control has seen to it that the pod tolerates the taint */
    } held;             /* what sched/reserve.c remembers of the pod's reservations */

    struct pod_info *prev, *next; /* among the unbound */
    UT_hash_handle hh;
};

/* A node stays while anything refers to it, even if its object is gone. */
struct node {
    /* What is read of every node for every pod comes first, to share a cache line. */
    uint64_t fingerprint;    /* of its cards and their use; equal fingerprints give equal costs */
    int64_t most_free;       /* the most MiB that a request for one card can name */
    int64_t agent_until;     /* when the agent's Lease runs out; FOREVER if there is none */
    bool agent_unready;      /* it has agent pods, and none is ready */
    bool kubelet_may_reject; /* it has caps or rejections, which the fingerprint leaves out */
    struct reservation *reservation; /* core/reservation.h; the fingerprint leaves it out too */
    bool keeps_cpu_memory;  /* for an allocation that kube-scheduler does not know of; likewise */
    int32_t n_placeholders; /* among its allocations; the fingerprint leaves these out too */
    struct node_resources resources;

    char *name;
    char *uid;        /* for events; only control sets it */
    char *selectable; /* its labels, taints and cordon, as a Node in JSON; may be NULL */
    uint64_t resources_fingerprint; /* leaves out the cards' UUIDs */
    struct allocation *allocations;
    struct cpu_memory cpu_memory_used;
    int64_t device_ids_used, scalars_used;
    struct virtual_amounts virtual_used;
    struct rejections rejections;
    struct evictable evictable;
    uint64_t generation; /* the ledger's, when this node last gained room */
    uint32_t number;     /* small, and not used again for another */
    bool exists;
    bool has_reservation_taint;
    bool agent_resizes;       /* its agent can change a running share; only control sets it */
    char *stored_reservation; /* the Node's annotation, or NULL */
    struct {
        struct idle_record *records;
        uint32_t count, reported_at;
    } idle; /* core/idle.h */
    UT_hash_handle hh;
};

/* A zeroed struct is an empty ledger. */
struct ledger {
    struct node *nodes;
    struct pod_info *pod_infos, *unbound, *chosen;
    struct reservation *reservations;
    struct pod_info *scan_next;  /* a place in `unbound`, which moves on if its pod leaves */
    struct namespace_pdbs *pdbs; /* core/pdb.h */
    uint64_t pdb_changes, recounts;
    uint64_t victim_changes, resource_changes; /* of `chosen`, and of any node's resources */
    struct workload_profile workload;
    struct score_cache score_cache;
    struct strings without; /* the features that are switched off */
    struct states states;
    uint64_t generation;
    uint32_t nodes_made;
    int n_snapshots; /* how many snapshots are open */
    bool is_ending;  /* in ledger_done() */

    bool has_unschedulable;
    int32_t most_urgent; /* the highest priority that found no node since `unbound` was empty */
};

void ledger_done(struct ledger *ledger);

/* Each returns NULL if there is none. */
struct node *ledger_node(const struct ledger *ledger, const char *name);
struct pod_info *ledger_pod(const struct ledger *ledger, const char *uid);

/* Raises the generation, and stores it in `*noted`. Within a snapshot it does nothing. */
void ledger_note_gain(struct ledger *ledger, uint64_t *noted);

/* Nodes: ledger_nodes.c */

/* Takes the contents of `resources`. NULL says that the node is gone. */
void ledger_put_node(struct ledger *ledger, const char *name, struct node_resources *resources);

/* Reads a node's rejections from its annotation. A NULL or malformed `text` counts as empty. */
int ledger_put_rejections(struct ledger *ledger, struct node *node, const char *text, int64_t now,
                          int64_t wall_offset, struct error *err);

/* Call it when the node's rejections have changed, or one has reopened the node. */
void ledger_note_rejections(struct ledger *ledger, struct node *node);

/* Records the agent's Lease: 0 if it is released, FOREVER if there is none. */
void ledger_put_lease(struct ledger *ledger, const char *name, int64_t until, int64_t now);

/* A node's CPU and memory. An amount that the Node does not state is no limit. */
static inline struct cpu_memory node_capacity(const struct node *node)
{
    struct cpu_memory all = node->resources.cpu_memory;
    if (!all.cpu)
        all.cpu = INT64_C(1) << 56;
    if (!all.memory)
        all.memory = INT64_C(1) << 56;
    return all;
}

/* What it has left of them. */
static inline struct cpu_memory node_spare(const struct node *node)
{
    return cpu_memory_less(node_capacity(node), node->cpu_memory_used);
}

/* The node's cards that are sold in shares. */
static inline const struct devices *node_cards(const struct node *node)
{
    return resources_cards(&node->resources);
}

/* Pods and their allocations: ledger_pods.c */

/* Takes a pod as the watch shows it. Its assumed allocations stay until it shows up bound. */
struct pod_info *ledger_put_pod(struct ledger *ledger, struct pod *pod);

/*
 * Takes a pod from a call of kube-scheduler. If the watch has not shown the pod by `expires`,
 * ledger_expire() drops it.
 */
struct pod_info *ledger_meet_pod(struct ledger *ledger, struct pod *pod, int64_t expires);

/* Has the modules resolve the pod again, since an object that it refers to has changed. */
void ledger_refresh_pod(struct ledger *ledger, struct pod_info *info);

/* A module may keep the pod a while longer: see `keeps_pod` in core/hooks.h. */
void ledger_remove_pod(struct ledger *ledger, const char *uid);

/* Assumes these devices for an unbound pod. Takes the contents of `devices`. */
struct allocation *ledger_assume(struct ledger *ledger, struct pod_info *info, struct node *node,
                                 struct device_allocations *devices, int64_t expires);

/* Drops an unbound pod's assumed allocations, but for `keep`, which may be NULL. */
void ledger_release(struct ledger *ledger, struct pod_info *info, const struct allocation *keep);

/* Drops the assumed allocations that have run out, and pods that the watch never showed. */
void ledger_expire(struct ledger *ledger, int64_t now);

/* Notes that the pod fits on none of these nodes, of which some may be NULL. */
void ledger_mark_unschedulable(struct ledger *ledger, struct pod_info *info,
                               struct node *const *nodes, size_t n_nodes);

/* Notes whether a bound pod has been told to go. */
void ledger_set_evicted(struct ledger *ledger, struct pod_info *info, bool evicted);

/* Replaces the pod's victims. Takes the contents of `victims`, which may be NULL for none. */
void ledger_set_victims(struct ledger *ledger, struct pod_info *info, struct strings *victims);

/* Adds one to those of a pod that has some. */
void ledger_add_victim(struct ledger *ledger, struct pod_info *info, struct pod_info *victim);

static inline bool pod_goes_anyway(const struct pod_info *info)
{
    return info->pod->leaving || info->evicted || info->n_preemptors;
}

/* Whether some waiting pod might evict this one. */
static inline bool may_be_victim(const struct ledger *ledger, const struct pod *pod)
{
    return ledger->has_unschedulable &&
           (pod->allocated.revocable || pod->priority < ledger->most_urgent);
}

/* Whether a waiting pod's selectors, affinity, tolerations, CPU and memory allowed the node. */
static inline bool pod_may_run_on(const struct pod_info *info, const struct node *node)
{
    return node->number / 64 < info->n_allowed_words &&
           info->allowed[node->number / 64] >> node->number % 64 & 1;
}

/* Whether any of the pods that this pod is preempting is still there. */
bool victims_remain(const struct ledger *ledger, const struct pod_info *info);

/* The pod's allocation on this node, or NULL. */
struct allocation *pod_allocation_on(const struct pod_info *info, const struct node *node);

/* A pod that is assumed on several nodes will run on one, so only one counts. It may be NULL. */
static inline struct allocation *pod_counted_allocation(const struct pod_info *info)
{
    struct allocation *allocation = info->allocations;
    while (allocation && allocation->is_removed)
        allocation = allocation->sibling;
    return allocation;
}

static inline const struct device_allocations *
allocation_devices(const struct allocation *allocation)
{
    const struct pod *pod = allocation->info->pod;
    if (pod->node)
        return &pod->allocated;
    return &allocation->assumed;
}

/* What an allocation takes of one device, or of all if `uuid` is NULL. */
static inline struct device_amounts allocation_amounts(const struct allocation *allocation,
                                                       const char *uuid)
{
    const struct pod *pod = allocation->info->pod;
    return device_allocations_sum(allocation_devices(allocation), uuid,
                                  pod->node && pod->init_is_over);
}
