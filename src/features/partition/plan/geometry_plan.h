/* The geometries that one node is to have, while the planner (plan.h) works on them. */
#pragma once

#include "features/partition/model/state.h"

struct geometry_plan {
    struct node *node;

    /*
     * In the order of `cards`, which begin with the node's own. A slice is marked `used` if it is
     * in use, is allocated, or has been given to a waiting pod in this plan.
     */
    struct geometries geometries;
    const struct geometry **cards;
    struct cpu_memory spare; /* of the node, less the pods that this plan serves */
    bool changed;            /* it is worth writing to the node */

    /* The node's last plan is being applied. Pods may count on it, but it must not change. */
    bool frozen;

    /* The caller may set these. */
    const struct strings *failed_cards; /* the UUIDs of cards to try last; may be NULL */
    int64_t now;                        /* of now_ms(), to tell whether the node is avoided */
};

/* Starts from the slices of a partitioned node, or if `frozen` from its last plan. */
void geometry_plan_start(struct geometry_plan *plan, struct node *node, bool frozen);
void geometry_plan_copy(struct geometry_plan *ret, const struct geometry_plan *plan);
void geometry_plan_done(struct geometry_plan *plan);

/*
 * For a what-if: the plan stops using the card as it is, and uses `next`, which may be NULL. Such a
 * plan must not be written.
 */
void geometry_plan_replace_card(struct geometry_plan *plan, const char *uuid,
                                const struct geometry *next);

/*
 * Takes in the MIG cards that the node's last plan does not name. Such a card keeps the slices that
 * it has, and if it has none, is filled with its smallest profile.
 */
void geometry_plan_initialise(struct geometry_plan *plan);

/* Whether a placeholder names a slice that the node lacks, and that could be cut now. */
bool geometry_plan_adds_held(const struct geometry_plan *plan);

/*
 * A plan has every slice that a placeholder names, even where a busy slice is still in its way.
 * This takes those out again, as is needed before the plan is written.
 */
void geometry_plan_drop_blocked(struct geometry_plan *plan);

/* Whether the plan has a slice that the node neither has nor has allocated. */
bool geometry_plan_adds_partitions(const struct geometry_plan *plan);

/* Card number `index` as the node reports it, with its profiles. */
static inline const struct geometry *geometry_plan_card(const struct geometry_plan *plan,
                                                        size_t index)
{
    return plan->cards[index];
}

/* Copies of each slice what a plan has: its profile, its start, and whether it is used. */
void geometry_copy_partitions(struct geometry *to, const struct geometry *from);
