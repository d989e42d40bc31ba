#include "features/budget/plan/entitlement.h"

#include "core/pod_group.h"

static int64_t share_of_idle(const struct budgets *budgets, const struct team *team, enum unit unit,
                             int64_t idle)
{
    int64_t min = team->min.of[unit];
    if (!min)
        return 0;
    int64_t part = (int64_t)((__int128)idle * min / budgets->min_sum.of[unit]);
    if (unit == UNIT_NOMINAL) /* nos rounds down to whole GB */
        part -= part % 1024;
    return min + part;
}

int64_t team_fair_share(const struct budgets *budgets, const struct team *team, enum unit unit)
{
    return share_of_idle(budgets, team, unit, budgets->idle.of[unit]);
}

bool team_has_headroom(const struct budgets *budgets, const struct team *team)
{
    for_each_unit (unit, team->min_units)
        if (team->firm.of[unit] < team_fair_share(budgets, team, unit))
            return true;
    return false;
}

/* A quick test, for the long runs of equal members in a large group. It may miss equals. */
static bool are_charged_alike(const struct pod *a, const struct pod *b)
{
    if (a->n_requests != 1 || b->n_requests != 1 || a->scalars.count || b->scalars.count ||
        a->kind != b->kind)
        return false;
    const struct request *x = a->requests, *y = b->requests;
    return x->count == y->count && x->memory == y->memory && x->percent == y->percent &&
           x->cores == y->cores && x->kind == y->kind;
}

static struct charge charge_on(const struct applicant *applicant, struct card_size size)
{
    struct tariff *tariff = &applicant->budgets->tariff;
    struct charge sum = charge_of_pod(tariff, applicant->ledger, applicant->pod, size);
    for (size_t i = 0, end; i < applicant->n_rest; i = end) {
        const struct pod *pod = applicant->rest[i]->pod;
        end = i + 1;
        while (end < applicant->n_rest && are_charged_alike(pod, applicant->rest[end]->pod))
            end++;
        struct charge each = charge_of_pod(tariff, applicant->ledger, pod, size);
        charge_add(&sum, &each, (int)(end - i));
    }
    return sum;
}

/* What the team has without the pod, which may have a place already, or stand in for one that has.
 */
static int64_t used_by_others(const struct applicant *applicant, enum budget_line line,
                              enum unit unit)
{
    const struct team *team = applicant->team;
    const struct pod_info *info = ledger_pod(applicant->ledger, applicant->pod->uid);
    const struct team_pod *own = info ? team_pod_of(info) : NULL;
    int64_t used = line == LINE_CEILING ? team->booked.of[unit] : team->firm.of[unit];
    if (own && own->is_counted && (line == LINE_CEILING || !own->is_loan))
        used -= own->charge.of[unit];
    return used;
}

/*
 * The fair share is the one that the team will have once the pod runs. The present one can be
 * larger, and a pod that only that one covered could be evicted by its own victim's successor.
 */
static int64_t height_of(const struct applicant *applicant, enum budget_line line, enum unit unit)
{
    const struct team *team = applicant->team;
    if (line == LINE_CEILING)
        return team->max.of[unit];
    if (line == LINE_GUARANTEE)
        return team->min.of[unit];
    int64_t own_idle = max64(team->min.of[unit] - team->firm.of[unit], 0);
    return share_of_idle(applicant->budgets, team, unit,
                         applicant->budgets->idle.of[unit] - own_idle);
}

static bool fits_on(const struct applicant *applicant, enum budget_line line, struct card_size size,
                    struct shortfall *why)
{
    const struct team *team = applicant->team;
    struct charge charge = charge_on(applicant, size);
    uint32_t named =
        charge_units(&charge) & (line == LINE_CEILING ? team->max_units : team->min_units);
    for_each_unit (unit, named) {
        if (used_by_others(applicant, line, unit) + charge.of[unit] <=
            height_of(applicant, line, unit))
            continue;
        if (!why->wanted)
            *why = (struct shortfall){unit, .wanted = charge.of[unit]};
        why->varies |= why->unit != unit || why->wanted != charge.of[unit];
        if (why->unit == unit)
            why->wanted = min64(why->wanted, charge.of[unit]);
        return false;
    }
    return named || line == LINE_CEILING;
}

static bool is_too_small(const struct pod *pod, struct card_size size)
{
    for (size_t i = 0; pod_has_shares(pod) && i < pod->n_requests; i++)
        if (pod->requests[i].memory > size.memory + size.reserved)
            return true;
    return false;
}

/* Each unit of a charge only rises or only falls with the card's size, so those that fit are a run.
 */
bool applicant_fits_under(const struct applicant *applicant, enum budget_line line,
                          struct card_range *range, struct shortfall *ret_why)
{
    size_t count, first = 0;
    const struct card_size *sizes =
        tariff_sizes(&applicant->budgets->tariff, applicant->ledger, &count);
    struct shortfall why = {0};
    while (first + 1 < count && is_too_small(applicant->pod, sizes[first]))
        first++;
    size_t least = first;
    while (least < count && !fits_on(applicant, line, sizes[least], &why))
        least++;
    size_t end = least + 1;
    while (end < count && fits_on(applicant, line, sizes[end], &why))
        end++;
    if (ret_why)
        *ret_why = why;
    if (least == count)
        return false;
    if (least > first)
        range->least = (int32_t)max64(range->least, sizes[least].memory);
    if (end < count && (!range->most || sizes[end - 1].memory < range->most))
        range->most = sizes[end - 1].memory;
    return !range->most || range->least <= range->most;
}

struct guarantee_wait {
    int64_t since;
    bool is_running, is_overdue;
};

static const struct state_type wait_type = {.size = sizeof(struct guarantee_wait)};

bool pod_is_overdue(const struct pod_info *info)
{
    const struct guarantee_wait *wait = states_find(&info->states, &wait_type);
    return wait && wait->is_overdue;
}

/* The other members that the pod's group still needs. The caller frees the list. */
static struct pod_info **list_rest(const struct pod_info *info, size_t *ret_count)
{
    struct pod_info **rest = NULL;
    *ret_count = 0;
    if (!pod_awaits_group(info))
        return NULL;
    const struct pod_group *group = info->group;
    size_t n_placed = 1;
    for (size_t i = 0; i < group->n_members; i++)
        n_placed += group->members[i] != info && group->members[i]->allocations;
    for (size_t i = 0; i < group->n_members && n_placed + *ret_count < group->n_needed; i++)
        if (group->members[i] != info && !group->members[i]->allocations)
            *APPEND(rest, *ret_count) = group->members[i];
    return rest;
}

static bool is_within_guarantee(struct ledger *ledger, struct budgets *budgets,
                                const struct pod_info *info)
{
    struct applicant applicant = {ledger, budgets, budgets_team(budgets, info->pod->namespace),
                                  .pod = info->pod};
    if (!applicant.team || !applicant.team->min_units)
        return false;
    AUTO_FREE struct pod_info **rest = list_rest(info, &applicant.n_rest);
    applicant.rest = rest;
    return applicant_fits_under(&applicant, LINE_GUARANTEE, &(struct card_range){0}, NULL);
}

/* A group is judged only once. `known` has each answer so far, by the UID of a first member. */
static bool is_covered_once(struct ledger *ledger, struct budgets *budgets,
                            const struct pod_info *info, json_t *known)
{
    if (!pod_awaits_group(info))
        return is_within_guarantee(ledger, budgets, info);
    const char *key = info->group->members[0]->pod->uid;
    if (!json_at(known, key))
        json_object_set_new(known, key, json_boolean(is_within_guarantee(ledger, budgets, info)));
    return json_is_true(json_at(known, key));
}

static bool is_waiting(const struct pod_info *info)
{
    if (pod_awaits_group(info))
        return info->group->n_members >= info->group->n_needed;
    return pod_state_is_waiting(info->state);
}

int64_t budgets_note_waiting(struct ledger *ledger, int64_t now,
                             void (*overdue)(void *arg, struct pod_info *info), void *arg)
{
    struct budgets *budgets = budgets_of(ledger);
    AUTO_JSON *covered_groups = json_object();
    int64_t next = FOREVER;
    for (struct pod_info *info = ledger->unbound; budgets && info; info = info->next) {
        bool waits = is_waiting(info) && pod_is_charged(info->pod);
        bool is_covered = waits && is_covered_once(ledger, budgets, info, covered_groups);
        struct guarantee_wait *wait = states_find(&info->states, &wait_type);
        if (!is_covered) {
            if (wait)
                *wait = (struct guarantee_wait){0};
            continue;
        }
        wait = states_need(&info->states, &wait_type);
        if (!wait->is_running)
            *wait = (struct guarantee_wait){.since = now, .is_running = true};
        int64_t due = wait->since + budgets->take_back_ms;
        if (now < due)
            next = min64(next, due);
        if (wait->is_overdue || now < due)
            continue;
        wait->is_overdue = true;
        ledger_note_gain(ledger, &budgets->changed_at);
        overdue(arg, info);
    }
    return next;
}
