/*
 * How a gang is bound beside a stock kube-scheduler, which sees one pod at a time. No I/O.
 *
 *     WAITING --plan--> ASSEMBLING --all parked--> PARKED --victims gone--> met
 *        |  ^               ^
 *        v  |               |                 any failure releases all, and leads back to WAITING
 *     PROVISIONING ---------+
 *
 * Filter refuses the members of a gang that waits, and notes the nodes that kube-scheduler allows
 * them. Once a plan has a place for enough of them, these are assumed and requeued. Filter now
 * gives each its node, and its bind call is parked: left unanswered. kube-scheduler counts a parked
 * pod's CPU, ports and affinity, so when all are parked it has checked the gang as a whole. Only
 * then is anyone evicted.
 *
 * One gang assembles at a time, or two could each park a part and wait for the other's CPU.
 */
#pragma once

#include "features/gang/plan/line.h"

enum {
    /* kube-scheduler's backoff lasts up to 32 s, and it looks for forgotten pods every 30 s. */
    GANG_PATIENCE_MS = 40000,
    MOST_PARKED_MS = 540000, /* less than kube-scheduler waits for a bind */
    LEAST_PROVISIONING_MS = 300000,
};

/* What the caller is to do. No callback may change the ledger. */
struct turn_actions {
    void (*requeue)(void *arg, struct pod_info *member);
    void (*evict_for)(void *arg, struct pod_info *member);
    void (*provision)(void *arg);

    /* It has been met, or has been released for the reason in `last_failure`. */
    void (*ended)(void *arg, struct gang *gang);
};

struct turns {
    struct ledger *ledger;
    const struct turn_actions *actions;
    void *arg;
    int64_t now;
    int64_t bind_by;    /* when the allocations of a gang that is met now expire */
    int64_t acts_since; /* when this replica began to place pods */
    bool is_resting; /* plans have had their part of the loop's time, so a filter call makes none */
};

/* Moves each gang on as far as it can go. Returns true if there are plans left to try. */
bool turns_advance(const struct turns *turns);

/*
 * True while a gang that the last leader left partly bound has members to come. Their nodes are
 * only guessed until then, so no other pod may be placed.
 */
bool turns_are_restoring(const struct turns *turns);

/* Answers a filter call for a pod that awaits its gang: its node, or NULL if it must wait. */
struct node *turns_filter(const struct turns *turns, struct pod_info *info,
                          struct node *const *nodes, size_t n_nodes);

/*
 * Takes a bind call for such a pod, and returns false if it must fail. Otherwise the call stays
 * parked for as long as the member's `is_parked` is true.
 */
bool turns_park(const struct turns *turns, struct pod_info *info, const struct node *node);

/* Gives up all that a gang holds. */
void turns_release(const struct turns *turns, struct gang *gang, const char *why);
