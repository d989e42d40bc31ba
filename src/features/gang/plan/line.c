#include "features/gang/plan/line.h"

static int first_in_line_first(const void *left, const void *right)
{
    const struct gang *a = *(struct gang *const *)left, *b = *(struct gang *const *)right;
    int order = compare64(b->counts.staying > 0, a->counts.staying > 0);
    if (!order)
        order = compare64(gang_keeps_failing(a), gang_keeps_failing(b));
    if (!order)
        order = compare64(b->priority, a->priority);
    if (!order)
        order = compare64(a->since, b->since);
    if (!order)
        order = strcmp(a->name, b->name);
    if (!order)
        order = strcmp(a->key, b->key);
    return order;
}

struct gang_line gang_line_of(const struct ledger *ledger)
{
    struct gang_line line = {0};
    for_each_gang (gang, ledger)
        if (gang->phase == GANG_WAITING && gang_is_complete(gang) && !gang->counts.assumed)
            *APPEND(line.gangs, line.count) = gang;
    if (line.gangs)
        qsort(line.gangs, line.count, sizeof(struct gang *), first_in_line_first);
    return line;
}

void gang_line_done(struct gang_line *line)
{
    free(line->gangs);
}

struct group_cycle gang_cycle_begin(const struct gang *gang, bool (*is_wanted)(struct pod_info *),
                                    int64_t now)
{
    struct group_cycle cycle = {.n_needed = gang_lacks(gang), .goal = CYCLE_SCHEDULE, .now = now};
    for_each_member (info, gang) {
        if (!member_waits(info))
            continue;
        if (info->allocations && cycle.n_needed)
            cycle.n_needed--;
        else if (!info->allocations && (!is_wanted || is_wanted(info)))
            *APPEND(cycle.members, cycle.n_members) = info;
    }
    return cycle;
}

void group_cycle_done(struct group_cycle *cycle)
{
    free(cycle->members);
}

const struct field_mask member_spec_mask[] = {
    KEEP_IN("metadata", KEEP("uid")),
    KEEP_IN("spec", KEEP("nodeSelector"), KEEP("tolerations"),
            KEEP_IN("affinity", KEEP("nodeAffinity"))),
    {0},
};

void member_specs_add(json_t *specs, const struct ledger *ledger, const json_t *pod)
{
    const struct pod_info *info =
        ledger_pod(ledger, text_or(json_text_at(pod, "metadata", "uid"), ""));
    if (info && info->group)
        json_object_set(specs, info->pod->uid, json_at(pod, "spec"));
}

char *gang_describe_incomplete(const struct gang *gang)
{
    if (gang->fault)
        return xstrdup(gang->fault);
    if (!gang->terms.minimum)
        return xprintf("there is no PodGroup of that name in %s", gang->spelling->api);
    for_each_member (info, gang)
        if (!info->pod->node && info->pod->fault)
            return xprintf("%s cannot be placed: %s", info->pod->name, info->pod->fault);
    const struct gang_counts *counts = &gang->counts;
    return xprintf(
        "only %zu of %d pods exist; those that are gated, stopping or failed do not count",
        counts->waiting + counts->staying + counts->succeeded, gang->terms.minimum);
}

char *gang_describe_unfit(struct ledger *ledger, const struct gang *gang,
                          const struct group_cycle *cycle, const struct group_decision *decision)
{
    if (!decision->unfit)
        return xstrdup("kube-scheduler has brought too few of its pods");
    AUTO_FREE char *lack = group_explain(ledger, cycle, decision->unfit);
    int n_unfit = (int)(cycle->n_needed - decision->n_fitting);
    return xprintf("%d of %d fit; for %s, %s", gang->terms.minimum - n_unfit, gang->terms.minimum,
                   decision->unfit->pod->name, lack);
}

char *gang_describe_rejected(const struct gang *gang)
{
    for_each_member (info, gang)
        if (member_waits(info) && member_of(info)->is_rejected && mark_of(info)->rejection)
            return xprintf("kube-scheduler finds no node for %s: %.300s", info->pod->name,
                           mark_of(info)->rejection);
    return NULL;
}

char *gang_describe(const struct gang *gang)
{
    if (!gang_is_complete(gang))
        return gang_describe_incomplete(gang);
    if (gang->phase == GANG_PROVISIONING)
        return xstrdup("slices are being cut, or cards attached, for it");
    if (gang->phase == GANG_PARKED)
        return xstrdup("all its pods have a place, and wait for other pods to leave it");
    if (gang->phase == GANG_ASSEMBLING)
        return xstrdup("all its pods have a place, and kube-scheduler is checking them");
    char *rejected = gang_describe_rejected(gang);
    if (rejected || !gang->last_failure)
        return rejected;
    return xstrdup(gang->last_failure);
}
