#include "core/pod_group.h"

size_t group_count_staying(const struct pod_group *group)
{
    size_t count = 0;
    for (size_t i = 0; i < group->n_members; i++)
        count += member_is_staying(group->members[i]);
    return count;
}
