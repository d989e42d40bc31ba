/*
 * Gangs: pods that are bound all together or not at all. docs/gangs.md has the rules.
 *
 * The ledger has a gang while it has a PodGroup, or a pod of kerf's scheduler that names it. All
 * that is here can be built again from the API server. plan/turns.h moves gangs through their
 * phases.
 */
#pragma once

#include "core/hooks.h"
#include "core/pod_group.h"
#include "features/gang/model/spellings.h"

/* What a pod says of its gang. It is the pod's state. */
struct gang_mark {
    const struct gang_spelling *spelling;
    char *name;
    struct gang_terms terms; /* if the spelling has no PodGroup */
    char *fault;             /* likewise */
    char *owners;            /* "NAMESPACE/NAME,...", or NULL */
    char *rejection;       /* why kube-scheduler's own filters last found no node for it, or NULL */
    bool needs_other_pods; /* it has a required affinity to pods, which may be other members */
    bool is_running;
};

/* Where an unbound member stands with kube-scheduler. It is the pod_info's state. */
struct gang_member {
    bool is_seen; /* its `allowed` nodes are from a filter call, and it can come again at once */
    bool is_rejected; /* since then, kube-scheduler's own filters have found no node for it */
    bool is_refused;  /* we gave it no node, so it must be requeued when that changes */
    bool is_requeued; /* it has been requeued, or is coming back by itself */
    bool is_sent;     /* we gave it a node */
    bool is_parked;   /* its bind call is waiting for the others */
    int64_t seen_version;
    uint64_t rejection; /* a hash of the mark's */
};

enum gang_phase {
    GANG_WAITING,      /* it holds nothing; or it is met */
    GANG_PROVISIONING, /* some members have a place, and devices are on their way for the rest */
    GANG_ASSEMBLING,   /* enough members have a place, and kube-scheduler is bringing them */
    GANG_PARKED,       /* they are all parked, and wait for their victims to go */
};

struct gang_counts {
    size_t staying; /* bound, and not going */
    size_t waiting; /* unbound, and fit to be placed */
    size_t assumed; /* those of the waiting that have an allocation */
    size_t running, succeeded, failed;
};

struct gang {
    struct pod_group group;
    struct gang_table *table;
    char *key, *namespace, *name;
    const struct gang_spelling *spelling;
    struct gang_terms terms; /* zeroed while they are missing or faulty */
    char *fault;
    json_t *object; /* the little that is kept of its PodGroup, or NULL */
    json_t *ended;  /* the phase of each member that has ended, by UID; may be NULL */

    /* gang_refresh() works these out. */
    struct gang_counts counts;
    int32_t priority;     /* the highest of its members */
    int64_t since;        /* when it or its oldest member was made, by the wall clock */
    int64_t latest_since; /* when its youngest waiting member was made */
    bool has_run;         /* it was bound whole, and some member is still there */
    bool is_short;        /* it has run, and is below its minimum now */

    /* plan/turns.c */
    enum gang_phase phase;
    bool is_binding; /* its parked calls have been let go, and some Binding has yet to show */
    int64_t phase_since, last_progress;
    uint64_t tried_at; /* the ledger's generation at its last plan; 0 if it has changed since */
    int64_t next_try, paused_until;
    int n_failures;     /* releases since it last ran */
    bool must_be_seen;  /* a plan that guessed at its members' nodes has failed */
    char *last_failure; /* why its last plan or turn failed, or NULL */

    /* plan/holding.c */
    struct {
        int64_t not_before, since, ready_since; /* by the wall clock */
        size_t n_nodes, fewest_awaited;
        uint8_t n_timeouts, n_passes;
    } held;

    bool is_stale;     /* it has changed since control last looked at its status */
    uint64_t reported; /* a hash of the faults of its PodGroup that events have told */
    int64_t next_report;
    UT_hash_handle hh;
};

struct gang_table {
    struct gang *gangs;
    uint64_t pass; /* gangs that were last tried before this generation are being tried again */
    int64_t pass_began;
    int n_short;
};

extern const struct ledger_hooks gang_ledger_hooks;

struct gang_table *gang_table_of(struct ledger *ledger);

/* The first of the ledger's gangs, and one by its key. Each may be NULL. */
struct gang *ledger_gangs(const struct ledger *ledger);
struct gang *ledger_gang(const struct ledger *ledger, const char *key);

#define for_each_gang(each, ledger) \
    for (struct gang * (each) = ledger_gangs(ledger); (each); (each) = (each)->hh.next)

#define for_each_member(each, gang)                                                  \
    for (struct pod_info **each##_at = (gang)->group.members, *(each);               \
         each##_at && each##_at < (gang)->group.members + (gang)->group.n_members && \
         ((each) = *each##_at);                                                      \
         each##_at++)

/* NULL for a pod that is in no gang. */
static inline struct gang *gang_of(const struct pod_info *info)
{
    return (struct gang *)info->group;
}

/* These two are for a pod that is in a gang. */
const struct gang_mark *mark_of(const struct pod_info *info);
struct gang_member *member_of(struct pod_info *info);

/* Whether a member is unbound, and fit to be placed. One that only a call has shown may be gone. */
static inline bool member_waits(const struct pod_info *info)
{
    return !info->pod->node && !info->pod->leaving && !info->pod->fault && info->expires == FOREVER;
}

/* Works out the counts, and whether the gang is met. The ledger's hooks call it too. */
void gang_refresh(struct gang *gang);

/* How many more members must be bound at once. */
static inline size_t gang_lacks(const struct gang *gang)
{
    return (size_t)max64((int64_t)gang->group.n_needed - (int64_t)gang->counts.staying, 0);
}

/* Whether it is not met, and has all the pods that it needs. */
static inline bool gang_is_complete(const struct gang *gang)
{
    return !gang->group.is_met && gang->terms.minimum && gang->counts.waiting >= gang_lacks(gang);
}

/* "incomplete", "waiting", "assembling" or "running"; NULL if it has no live member. */
const char *gang_state(const struct gang *gang);

/* The fields of a Pod that gang_put_ended() reads, and the selector for pods that have ended. */
extern const struct field_mask ended_pod_mask[];
#define ENDED_PODS "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"

/* Counts a Pod that has ended. Returns its gang, or NULL if it is in none. */
struct gang *gang_put_ended(struct ledger *ledger, const json_t *pod,
                            const struct settings *settings);
void gang_remove_ended(struct ledger *ledger, struct gang *gang, const char *uid);
