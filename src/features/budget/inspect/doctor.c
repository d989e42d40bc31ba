/* The check `budgets`: quotas that are not honoured, and guarantees that cannot all be kept. */
#include "features/budget/inspect/inspect.h"
#include "features/budget/model/teams.h"

static void note_faults(const struct check *check, const struct team *team,
                        const struct strings *faults, size_t *n_found)
{
    for (size_t i = 0; i < faults->count; i++)
        if ((*n_found)++ < MOST_NAMED)
            check_note(check, "problem", "Edit or delete the quota; see docs/budgets.md.",
                       "%s %s: %s", team->quota.spelling->kind, team->name, faults->items[i]);
}

static const struct quota_amount *any_amount_in(const struct budgets *budgets, enum unit unit)
{
    for_each_team (team, budgets)
        for_each_amount (amount, team)
            if (amount->unit == unit)
                return amount;
    return NULL;
}

/* The part of the cluster that a team's guarantee needs: by the unit that limits it first. */
static double part_guaranteed(const struct team *team, const struct charge *capacity)
{
    double least = 0;
    for_each_unit (unit, team->min_units & charge_units(capacity)) {
        double part = (double)team->min.of[unit] / (double)capacity->of[unit];
        if (!least || part < least)
            least = part;
    }
    return least;
}

static void check_capacity(const struct check *check, const struct budgets *budgets)
{
    static const char remedy[] =
        "Lower some quotas' min, or add cards. Until then the teams that come first are served.";
    struct charge capacity = {0};
    for (const struct node *node = check->cluster->ledger.nodes; node; node = node->hh.next) {
        struct charge more = charge_of_node(node);
        charge_add(&capacity, &more, 1);
    }
    size_t n_before = check_count(check);
    for_each_unit (unit, budgets->min_units & ((1U << FIRST_PARTITION_UNIT) - 1)) {
        const struct quota_amount *amount = any_amount_in(budgets, unit);
        if (amount && budgets->min_sum.of[unit] > capacity.of[unit])
            check_note(check, "problem", remedy,
                       "the guarantees of %s add up to %s, and the cluster has %s",
                       amount->resource,
                       amount_text(quota_amount_value(amount, budgets->min_sum.of[unit])).text,
                       amount_text(quota_amount_value(amount, capacity.of[unit])).text);
    }
    double sum = 0; /* teams may name different resources for the same cards */
    for_each_team (team, budgets)
        sum += part_guaranteed(team, &capacity);
    if (check_count(check) == n_before && sum > 1.005)
        check_note(check, "problem", remedy, "the guarantees add up to %.0f%% of the cluster",
                   100 * sum);
}

static void check_budgets(const struct check *check)
{
    const struct budgets *budgets = budgets_of(&check->cluster->ledger);
    if (strings_has(&check->cluster->unread, "elasticquotas"))
        check_note(check, "unknown", NULL, "the quotas could not be listed");
    if (!budgets)
        return;
    size_t n_found = 0;
    for (const struct team *team = budgets->teams; team; team = team->hh.next) {
        note_faults(check, team, &team->conflicts, &n_found);
        note_faults(check, team, &team->quota.warnings.faults, &n_found);
    }
    if (n_found > MOST_NAMED)
        check_note(check, "problem", NULL, "and %zu more", n_found - MOST_NAMED);
    check_capacity(check, budgets);
}

const struct inspect_hooks budget_inspect = {
    .confine = teams_confine,
    .table = &teams_table,
    .check =
        &(const struct doctor_check){
            "budgets", "all quotas are honoured, and the cluster can keep their guarantees",
            check_budgets},
    .finding_if_off = "switched off, so no elastic quota has any effect",
};
