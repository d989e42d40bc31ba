/*
 * Reservations: room that is held for a large pod which has waited long. sched/reserve.h makes
 * them.
 *
 * A reservation names cards of one node. Pods that are behind its holder in line get none of those
 * cards, and none of the CPU and memory that the holder will need there. So the room drains, until
 * the holder fits. Nothing is allocated, and nobody is evicted.
 *
 * A node has one reservation at most, and so has a pod. It ends when its holder is bound or gone.
 */
#pragma once

#include "core/pod_group.h"

struct reservation {
    struct pod_info *holder;
    struct node *node;
    struct strings cards; /* UUIDs */
    int64_t since;        /* when it was made or last came closer to its end, by the wall clock */
    size_t
        fewest_awaited;  /* the fewest pods that it has had to wait for; 0 until that is counted */
    int64_t ready_since; /* when the room was first seen free; 0 while it is not */
    struct cpu_memory for_others; /* what the other members of the holder's group need here */
    bool needs_taint;      /* CPU or memory has been short, which any scheduler's pods could take */
    uint64_t checked_node; /* a hash of the labels and taints that were found to allow the holder */
    struct reservation *prev, *next;
};

/* Ends the node's and the pod's reservations, and makes a new one. Takes the contents of `cards`.
 */
struct reservation *ledger_reserve(struct ledger *ledger, struct pod_info *holder,
                                   struct node *node, struct strings *cards, int64_t wall_now);

/* `reservation` may be NULL. */
void ledger_unreserve(struct ledger *ledger, struct reservation *reservation);

/* The order of waiting pods: by priority, and then by age. Neither of two equals is ahead. */
static inline bool pod_is_ahead_of(const struct pod *pod, const struct pod *other)
{
    if (pod->priority != other->priority)
        return pod->priority > other->priority;
    return pod->since < other->since;
}

/* The node's reservation, if it counts against this pod; else NULL. */
static inline const struct reservation *reservation_against(const struct node *node,
                                                            const struct pod_info *info)
{
    const struct reservation *reservation = node->reservation;
    if (!reservation || reservation->holder == info ||
        pods_are_grouped(reservation->holder, info) ||
        pod_is_ahead_of(info->pod, reservation->holder->pod))
        return NULL;
    return reservation;
}

/* Whether a pod has a share of any of these cards, and can be expected to give it up. */
bool allocation_drains(const struct allocation *allocation, const struct strings *cards);

/*
 * The CPU and memory that the node will have to spare once the cards have drained and the holder
 * runs. Either can be negative.
 */
struct cpu_memory reservation_spare(const struct reservation *reservation);

/* The value of the Node's annotation: "UID,SECONDS,CARD,CARD". The caller frees it. */
char *reservation_encode(const struct reservation *reservation);

/*
 * Makes the ledger's reservations those that the Nodes store. One that is malformed, or whose
 * holder no longer waits, is left out. Call it when the ledger has all pods.
 */
void ledger_restore_reservations(struct ledger *ledger);
