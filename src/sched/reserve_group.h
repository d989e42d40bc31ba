/*
 * Held room for a group (core/pod_group.h): one reservation on each node that its members would
 * take, which counts against no member. reserve_review() leaves these to the group's module.
 */
#pragma once

#include "sched/group.h"
#include "sched/reserve.h"

/*
 * Replaces the group's reservations by ones for `n_needed` members. Returns false, with none left,
 * if the members fit already, or would not fit even if all pods that end had ended. `specs` has the
 * members' specs by UID; if it is NULL they may run on any node.
 */
bool reserve_for_group(const struct reserve_round *round, const struct group_cycle *group,
                       const json_t *specs);

void group_unreserve(struct ledger *ledger, const struct pod_group *group);

struct group_reservations {
    size_t n_nodes;
    size_t n_awaited; /* pods that are yet to leave */
};

struct group_reservations group_count_reservations(const struct pod_group *group);
