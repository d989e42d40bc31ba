#include "core/pod_group.h"

size_t group_count_staying(const struct pod_group *group)
{
    size_t count = 0;
    for (size_t i = 0; i < group->n_members; i++) {
        const struct pod_info *member = group->members[i];
        count += member->pod->node && !pod_goes_anyway(member) && !member->allocations->is_removed;
    }
    return count;
}
