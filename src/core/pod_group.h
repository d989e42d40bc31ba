/*
 * Groups: pods that are bound all together or not at all. The manual calls them gangs.
 *
 * A module reads which pods belong together, owns the group, and keeps its fields up to date.
 * Shared code only treats the members differently: it does not try them one by one while the group
 * is not met, and does not evict or move one as if it were alone.
 */
#pragma once

#include "core/ledger.h"

struct pod_group {
    struct pod_info **members; /* bound or not, in no order */
    size_t n_members;

    /* How many must run: the minimum, less the members that have succeeded. It can be 0. */
    size_t n_needed;

    bool is_met;         /* it has been bound, so further members and replacements go alone */
    bool may_evict;      /* all its members have a place, so their victims can be told to go */
    bool awaits_devices; /* provisioners are to serve the members that have no allocation */
    bool is_starting; /* some members are about to be bound, so the bound ones cannot go as one yet
                       */
    bool is_in_the_way; /* kube-scheduler would delete a parked member for a more urgent pod */
};

/* Whether the pod can be bound only together with others. */
static inline bool pod_awaits_group(const struct pod_info *info)
{
    return info->group && !info->group->is_met && !info->pod->node;
}

static inline bool pods_are_grouped(const struct pod_info *a, const struct pod_info *b)
{
    return a->group && a->group == b->group;
}

/* Whether it is bound, is not going anyway, and has not been removed by an open snapshot. */
static inline bool member_is_staying(const struct pod_info *member)
{
    return member->pod->node && !pod_goes_anyway(member) && !member->allocations->is_removed;
}

size_t group_count_staying(const struct pod_group *group);
