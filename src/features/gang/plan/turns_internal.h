/* What turns.c, which follows the gangs, and planning.c, which starts their turns, share. */
#pragma once

#include "features/gang/plan/turns.h"

static inline size_t count_members(const struct gang *gang, bool (*test)(struct pod_info *))
{
    size_t count = 0;
    for_each_member (info, gang)
        count += member_waits(info) && test(info);
    return count;
}

void turn_set_phase(struct gang *gang, enum gang_phase phase, int64_t now);

void turn_wake(const struct turns *turns, struct pod_info *info);

/* A pod with an affinity to another member passes kube-scheduler only once that one is parked. */
bool member_may_be_planned(struct pod_info *info);

/* A member that has not come yet most likely may run where one with the same devices may. */
void turn_guess_nodes(struct gang *gang, const struct pod_info *like);

/*
 * A gang that is partly bound takes its room before any member has come. So may any gang just after
 * a restart: it may have evicted for that room, and its members are backing off.
 */
bool turn_is_ready(const struct turns *turns, const struct gang *gang);

bool turn_is_taken(const struct turns *turns);

/* Assumes the members that the gang still lacks, unless they do not all fit. */
enum decision_type turn_assume_members(const struct turns *turns, struct gang *gang,
                                       bool (*is_wanted)(struct pod_info *));

void turn_wake_assumed(const struct turns *turns, const struct gang *gang);

/* Returns false if the gang does not fit. */
bool turn_plan(const struct turns *turns, struct gang *gang);

bool turn_is_due(const struct gang *gang, uint64_t generation, int64_t now);

/*
 * Tries the gangs in line until one assembles. A pass through a long line takes several calls, and
 * the first gang is tried on new room in each. Returns true if the pass is not over.
 */
bool turn_serve_line(const struct turns *turns);
