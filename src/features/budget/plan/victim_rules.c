#include "features/budget/plan/victim_rules.h"

#include "base/hash.h"
#include "features/budget/model/over_quota.h"
#include "features/budget/plan/entitlement.h"

enum {
    SYSTEM_PRIORITY = 2000000000, /* of system-cluster-critical */
    MOST_EXCESS = 1 << 29,
};

static enum grounds grounds_of(const struct cycle *cycle)
{
    return (enum grounds)cycle->victim_rules.variant;
}

/* A team's pod may name a system priority class too, so that protects only where there is no quota.
 */
static bool is_exempt(const struct team_pod *victim)
{
    const struct pod *pod = victim->info->pod;
    return !victim->team->quota.spelling &&
           (pod->priority >= SYSTEM_PRIORITY || streq(pod->namespace, SYSTEM_NAMESPACE));
}

/* Whether nothing but its priority protects the pod. */
static bool is_outside_budgets(const struct cycle *cycle, const struct team_pod *victim)
{
    return !victim || victim->team == cycle->victim_rules.arg || victim->is_loan ||
           !pod_is_budgeted(budgets_of(cycle->ledger), victim);
}

static bool rank_for_priority(const struct cycle *cycle, const struct pod_info *info,
                              UNUSED struct victim_rank *rank)
{
    const struct team_pod *victim = team_pod_of(info);
    if (pod_goes_anyway(info) || is_outside_budgets(cycle, victim))
        return true;
    team_classify(victim->team);
    return victim->is_over_quota;
}

static bool is_above_guarantee(const struct team *team, uint32_t units)
{
    for_each_unit (unit, units & team->min_units)
        if (team->firm.of[unit] > team->min.of[unit])
            return true;
    return !(units & team->min_units);
}

/* Loans come first, then the team that is furthest above its guarantee, and then priority. */
static bool rank_for_taking_back(const struct cycle *cycle, const struct pod_info *info,
                                 struct victim_rank *rank)
{
    const struct team_pod *victim = team_pod_of(info);
    if (pod_goes_anyway(info) && grounds_of(cycle) < GROUNDS_OVERDUE)
        return true;
    if (!victim) /* it has no card, and goes with its group or with the holder of its claim */
        return (info->group || info->pod->rules) && !info->pod->kind;
    if (victim->is_loan)
        return !is_exempt(victim);
    struct team *team = victim->team;
    if (team == cycle->victim_rules.arg || is_exempt(victim))
        return false;
    if (pod_goes_anyway(info))
        return is_above_guarantee(team, victim->units);
    team_classify(team);
    rank->importance += (MOST_EXCESS + 1 - min64(team->excess, MOST_EXCESS)) << 32;
    rank->seniority = victim->seniority;
    return victim->is_over_quota;
}

static bool can_spare(const struct budgets *budgets, const struct team *team, enum grounds grounds,
                      enum unit unit, int64_t amount)
{
    int64_t has = team->staying.of[unit], min = team->min.of[unit];
    if (grounds == GROUNDS_PRIORITY)
        return has - amount >= team_fair_share(budgets, team, unit);
    if (grounds == GROUNDS_FAIR_SHARE && has <= team_fair_share(budgets, team, unit))
        return false;
    if (grounds == GROUNDS_LAST_RESORT)
        return has > min;
    return has - amount >= min;
}

/* A team is above its guarantee if it is in any one unit, so one unit with enough to spare will do.
 */
static bool may_take(const struct cycle *cycle, struct pod_info *const *victims, size_t count)
{
    const struct team *team = NULL; /* a group is in one namespace */
    struct charge sum = {0};
    for (size_t i = 0; i < count; i++) {
        const struct team_pod *victim = team_pod_of(victims[i]);
        if (is_outside_budgets(cycle, victim) || !victim->is_staying)
            continue;
        team = victim->team;
        for_each_unit (unit, victim->units & team->min_units)
            sum.of[unit] += victim->charge.of[unit];
    }
    if (!team)
        return true;
    uint32_t named = charge_units(&sum);
    for_each_unit (unit, named)
        if (can_spare(budgets_of(cycle->ledger), team, grounds_of(cycle), unit, sum.of[unit]))
            return true;
    return !named;
}

struct victim_rules budget_victim_rules(const struct budgets *budgets, const struct team *team,
                                        enum grounds grounds)
{
    bool takes_back = grounds != GROUNDS_PRIORITY;
    return (struct victim_rules){.rank = takes_back ? rank_for_taking_back : rank_for_priority,
                                 .may_take = may_take,
                                 .arg = team,
                                 .variant = grounds,
                                 .key = budgets->changes,
                                 .ignores_priority = takes_back,
                                 .ignores_pdbs = grounds >= GROUNDS_DESPITE_PDBS};
}

bool others_borrow(const struct budgets *budgets, const struct team *team)
{
    for_each_team (other, budgets) {
        /* A guarantee of some sorts of slice, or of compute, covers only the pods that have such.
         */
        bool covers_all =
            other->min_units & (1U << UNIT_NOMINAL | 1U << UNIT_MEMORY | 1U << UNIT_CARDS);
        if (other->n_loans || (other != team && other->pods &&
                               (!covers_all || is_above_guarantee(other, UINT32_MAX))))
            return true;
    }
    return budgets->unlisted;
}
