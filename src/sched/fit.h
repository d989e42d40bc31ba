/* Whether a pod fits on one node, for any kind of device, and if not, why. */
#pragma once

#include "core/pod_rules.h"
#include "core/reservation.h"
#include "sched/cycle.h"

/* Why a card cannot take a request: the first that applies. reason_text() uses HAMi's names. */
enum device_reason {
    CARD_FITS,
    CARD_NOT_HEALTHY,
    CARD_CORDONED,
    CARD_TYPE_MISMATCH,
    CARD_UUID_MISMATCH,
    CARD_NOT_SELECTED, /* by the pod's rules */
    CARD_WRONG_SIZE,
    CARD_HELD,
    CARD_NO_SLOT,
    CARD_EXCLUSIVE,
    CARD_OVER_LIMIT,
    CARD_NO_MEMORY,
    CARD_NO_CORES,
    CARD_CORES_EXHAUSTED,
    CARD_TOO_FEW, /* it fits, but not enough others do */
    CARD_OTHER_NUMA,
    CARD_UNMATCHED, /* it fits, but the pod's rules tie it to no others that do */
    N_DEVICE_REASONS
};

#define REASON_KEPT_FOR_OTHERS "NodeKeptForEarlierPods"
#define REASON_KEPT_FOR_MOVES "NodeKeptForMovedPods"

struct unschedulable_reason {
    const char *of_node; /* a reason in CamelCase; if set, `cards` says nothing */
    const struct request *request;
    const struct scalar_resource *scalar; /* that the node is short of */
    const struct node_cap *cap;        /* the virtual resource of which the Node lists too little */
    const struct rejection *rejection; /* for which the node is avoided */
    const char *feature;               /* that the pod needs, and that is switched off */
    uint8_t cards[N_DEVICE_REASONS], n_cards; /* how many cards have each reason, and in all */
    int64_t most_memory, most_cores;          /* free on one card that the pod may use */
    int32_t reserved; /* reserved MiB of a card that would have room with them, or 0 */
    int32_t n_undone; /* picks of a card that the search took back, whether the pod fits or not */
};

/*
 * Whether the pod fits on the node, which may be NULL. Fills an empty `ret` with its devices, or
 * else `why`. A pod without devices fits anywhere: CPU and memory are for kube-scheduler to check.
 * `ret` may be NULL.
 */
bool fit_pod(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
             struct unschedulable_reason *why);

/* The same with the node's cost under the pod's policy. Lower is better. */
bool fit_and_score(const struct cycle *cycle, const struct node *node,
                   struct device_allocations *ret, double *ret_cost,
                   struct unschedulable_reason *why);

/* The two halves of fit_and_score(): the device kind's answer, and any other bar to the node. */
bool fit_devices(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
                 double *ret_cost, struct unschedulable_reason *why);
bool node_is_filtered(const struct cycle *cycle, const struct node *node,
                      struct unschedulable_reason *why);

/*
 * Whether the node has enough left of the pod's scalar resources. With `only_unbooked`, the
 * resources that the pod gets by name are not checked.
 */
bool scalars_fit(const struct pod *pod, const struct node *node, bool only_unbooked,
                 struct unschedulable_reason *why);

/* Whether the pod's annotations accept a card of this type and UUID. */
enum device_reason card_wanted(const char *type, const char *uuid,
                               const struct constraints *constraints);

/* The node's reservation, if it counts against the cycle's pod; else NULL. */
static inline const struct reservation *cycle_reservation(const struct cycle *cycle,
                                                          const struct node *node)
{
    const struct reservation *held = reservation_against(node, cycle->info);
    if (held && (cycle->terms.flags & TERM_GUARANTEED) &&
        !streq(held->holder->pod->namespace, cycle->pod->namespace))
        return NULL;
    return held;
}

/* Whether an assumed allocation can still be bound: its node is up, and its devices have room. */
bool assumed_is_valid(const struct allocation *assumed, int64_t now);

/* "1/2 CardInsufficientMemory, 1/2 CardTypeMismatch". The caller frees it. */
char *reason_text(const struct unschedulable_reason *reason);
