/*
 * The scheduling cycle: the one place that decides how a pod gets its devices.
 *
 * kube-scheduler has applied affinity, taints, CPU and memory, and names the nodes that are left.
 * The cycle then goes through these stages, which have kube-scheduler's names:
 *
 *     pre_filter    plugins set the terms, such as a limit on the pod's shares
 *     filter        the pod's device kind and the plugins rule nodes out; the cheapest one wins
 *     post_filter   if no node is left, the means of making room are tried, cheapest first
 *
 * The extender's filter and bind, the queue of waiting pods, `kerf why` and `kerf simulate` all
 * call sched_run(). It does no I/O: it puts the pod into a snapshot, and the caller commits that
 * and acts on the decision, or aborts it.
 */
#pragma once

#include "core/snapshot.h"

enum cycle_goal {
    CYCLE_SCHEDULE, /* by any means */
    CYCLE_PLACE,    /* only where the pod can be bound at once */
    CYCLE_PROBE,    /* only say whether some means works; any node will do, and nothing is added */
};

enum {
    TERM_REVOCABLE = 1,  /* look for a revocable allocation, in place of a firm one */
    TERM_ONLY_FIRM = 2,  /* the pod must not be given a revocable one */
    TERM_ONCE_MADE = 4,  /* a preemption may count on devices that would be made of its victims' */
    TERM_GUARANTEED = 8, /* room that is held for a pod of another namespace does not stop it */
    TERM_BRIEFLY = 16,   /* it is blocked as a matter of course, which is worth no event */
};

/* All that plugins may change about fitting. The score cache hashes its bytes, so no padding. */
struct cycle_terms {
    struct device_amounts limit; /* the most that the pod's shares may add up to */
    uint64_t flags;
    struct card_range {
        int32_t least, most; /* MiB that a card must have for the pod to use it; 0 for any */
    } cards;
    const char
        *blocked; /* if set, the pod may use no node. A reason in CamelCase, which must last */
};

#define REASON_CARD_SIZE "CardSizeOverBudget"

static inline bool card_range_has(struct card_range range, int32_t memory)
{
    return memory >= range.least && (!range.most || memory <= range.most);
}

struct cycle;

/* How dear a victim is. The least important go first, and of those the least senior. */
struct victim_rank {
    int64_t importance;
    int64_t seniority;
};

/* How a plugin changes who may be evicted (victims.h). A zeroed struct leaves that to priority. */
struct victim_rules {
    /* False if the pod must stay. It may change `rank`, which comes with the pod's priority. */
    bool (*rank)(const struct cycle *cycle, const struct pod_info *victim,
                 struct victim_rank *rank);

    /* Whether these may go together, beside the pods that open snapshots have removed. */
    bool (*may_take)(const struct cycle *cycle, struct pod_info *const *victims, size_t count);

    const void *arg; /* for the two */
    int variant;     /* likewise */
    uint64_t key;    /* a hash of all else that they read, but for the victims themselves */
    bool ignores_priority, ignores_pdbs;
};

/*
 * How much searching a caller will wait for, so that it can do long work in slices. A step takes
 * about a microsecond: one pod fitted to one node, or one victim taken off a node or put back.
 */
struct effort {
    int64_t steps_left;
    bool gave_up; /* the cycle found nothing, but has not looked everywhere. A new one goes further
                   */
};

/* One attempt to place one pod. It lasts until the ledger next changes. */
struct cycle {
    struct ledger *ledger;
    struct pod_info *info;
    const struct pod *pod;
    int64_t now;
    struct cycle_terms terms;
    struct victim_rules victim_rules;
    bool has_filters; /* some plugin that is switched on has a `filter` */

    /* The caller sets these. The nodes are the ledger's own, or NULL for one that it lacks. */
    struct node *const *nodes;
    size_t n_nodes;
    enum cycle_goal goal;
    struct effort *effort; /* NULL for no limit */

    /* The other members of its group that are to be bound with it, and have no place yet. */
    struct pod_info *const *rest;
    size_t n_rest;
};

/* A zeroed struct says that nothing helps. */
struct decision {
    enum decision_type {
        DECISION_UNSCHEDULABLE,
        DECISION_PLACE,
        DECISION_PREEMPT,   /* the pod can be bound once its victims have gone */
        DECISION_PROVISION, /* a controller may make room for it, with the next batch */
    } type;
    struct node *node;                   /* for DECISION_PLACE and DECISION_PREEMPT */
    struct device_allocations allocated; /* likewise, until they are moved to the snapshot */
    struct strings victims;              /* UIDs, until they are moved to the pod's pod_info */
    const char *step;                    /* that made room; sched_run() sets it */
    bool by_force;                       /* the victims go whatever their disruption budgets say */
};

/* How each step of a cycle ended, for `kerf why`. A zeroed struct is empty. */
struct trace {
    struct trace_step {
        const char *name;
        bool helps;
        char *text;
    } * steps;
    size_t count;
    const char *namespace; /* if set, the reader may learn of nothing in other namespaces */
};

/* Runs pre_filter for an unbound pod. The pod's own assumed allocations count against devices. */
struct cycle cycle_begin(struct ledger *ledger, struct pod_info *info, int64_t now);

/* The same for a member of a group, whose `rest` pre_filter may read. */
struct cycle cycle_begin_member(struct ledger *ledger, struct pod_info *info,
                                struct pod_info *const *rest, size_t n_rest, int64_t now);

/*
 * Runs filter and post_filter. Unless the goal is CYCLE_PROBE, a pod that gets a node is added to
 * the snapshot, and its victims are stored in its pod_info.
 *
 * `trace` may be NULL. With a trace, every means is tried and reported, and the first that helps is
 * still the decision. No batch follows a trace, so provisioners then plan for this pod alone.
 */
struct decision sched_run(struct snapshot *snapshot, const struct cycle *cycle,
                          struct trace *trace);

/* Sets to NULL the waiting pods that some provisioner would serve, if they were the next batch. */
void sched_plan_batch(struct ledger *ledger, struct pod_info **waiting, size_t count, int64_t now);

/* Gives a waiting pod that has variants (core/pod_rules.h) the first that a provisioner can serve.
 */
void sched_choose_for_batch(struct ledger *ledger, struct pod_info *info, int64_t now);

void decision_done(struct decision *decision);

/* Whether --without names the module's feature. */
bool cycle_is_without(const struct cycle *cycle, const struct module *module);

/* Records how a step ended. It does nothing if `trace` is NULL. */
void trace_add(struct trace *trace, const char *step, bool helps, const char *format, ...)
    PRINTF(4, 5);

/* "NAMESPACE/NAME", or NULL if the trace's reader may not learn of it. The caller frees it. */
char *trace_name(const struct trace *trace, const char *namespace, const char *name);
void trace_done(struct trace *trace);
