#include "features/budget/model/over_quota.h"

#include <utlist.h>

#include "core/pod_group.h"

static int oldest_first(const struct team_pod *left, const struct team_pod *right)
{
    const struct pod *a = left->info->pod, *b = right->info->pod;
    int order = compare64(a->since, b->since);
    if (!order)
        order = compare64(a->priority, b->priority);
    if (!order)
        order = compare64(left->charge.of[UNIT_NOMINAL], right->charge.of[UNIT_NOMINAL]);
    if (!order)
        order = strverscmp(a->name, b->name);
    if (!order)
        order = strcmp(a->uid, b->uid);
    return order;
}

/* A group that has a member over quota. */
struct split_group {
    const struct pod_group *group;
    bool is_over_quota;
    UT_hash_handle hh;
};

/* Members that have no card are charged nothing, and so count as covered. */
static bool lacks_cover(const struct pod_group *group)
{
    size_t n_covered = 0;
    for (size_t i = 0; i < group->n_members; i++) {
        const struct pod_info *member = group->members[i];
        const struct team_pod *pod = team_pod_of(member);
        n_covered += member->pod->node && !pod_goes_anyway(member) && !(pod && pod->is_over_quota);
    }
    return n_covered < group->n_needed;
}

static void classify_groups(const struct team *team)
{
    struct split_group *groups = NULL, *found, *next;
    for (const struct team_pod *pod = team->pods; pod; pod = pod->next) {
        const struct pod_group *group = pod->info->group;
        if (!group || !pod->is_staying || !pod->is_over_quota)
            continue;
        HASH_FIND_PTR(groups, &group, found);
        if (found)
            continue;
        found = NEW(split_group);
        *found = (struct split_group){group, .is_over_quota = lacks_cover(group)};
        HASH_ADD_PTR(groups, group, found);
    }
    for (struct team_pod *pod = team->pods; groups && pod; pod = pod->next) {
        HASH_FIND_PTR(groups, &pod->info->group, found);
        pod->is_over_quota |= found && found->is_over_quota && pod->is_staying;
    }
    found = groups;
    HASH_CLEAR(hh, groups);
    for (; found; found = next) {
        next = found->hh.next;
        free(found);
    }
}

/* Teams name different units, so each is measured by its memory, times the part that is too much.
 */
static int64_t measure_excess(const struct team *team, const struct charge *sum, int64_t uncovered)
{
    double part = 0;
    for_each_unit (unit, team->min_units) {
        int64_t above = sum->of[unit] - team->min.of[unit];
        if (above > 0 && (double)above / (double)sum->of[unit] > part)
            part = (double)above / (double)sum->of[unit];
    }
    return uncovered + (int64_t)(part * (double)(sum->of[UNIT_NOMINAL] - uncovered) + 0.5);
}

void team_classify(struct team *team)
{
    if (team->is_classified)
        return;
    if (!team->is_sorted)
        DL_SORT(team->pods, oldest_first);
    team->is_sorted = team->is_classified = true;
    struct charge sum = {0};
    int64_t uncovered = 0, n_younger = 0;
    for (const struct team_pod *pod = team->pods; pod; pod = pod->next)
        n_younger++;
    for (struct team_pod *pod = team->pods; pod; pod = pod->next) {
        uint32_t named = pod->units & team->min_units;
        pod->seniority = --n_younger;
        pod->is_over_quota = pod->is_loan || !named;
        if (!pod->is_staying)
            continue;
        charge_add(&sum, &pod->charge, 1);
        for_each_unit (unit, named)
            pod->is_over_quota |= sum.of[unit] > team->min.of[unit];
        if (!named)
            uncovered += pod->charge.of[UNIT_NOMINAL];
    }
    classify_groups(team);
    team->excess = measure_excess(team, &sum, uncovered);
}
