#include "features/budget/plan/plugin.h"

#include <inttypes.h>

#include "base/hash.h"
#include "core/pdb.h"
#include "core/pod_group.h"
#include "features/budget/plan/entitlement.h"
#include "features/budget/plan/victim_rules.h"
#include "sched/preempt.h"
#include "sched/select.h"

#define STEP "take-back"
#define REASON_OVER_CEILING "TeamOverBudget"

/* Its `budgets` is NULL while there is no quota, and its `team` if the pod's namespace has none. */
static struct applicant applicant_of(const struct cycle *cycle)
{
    struct applicant applicant = {cycle->ledger, budgets_of(cycle->ledger), .pod = cycle->pod,
                                  .rest = cycle->rest, .n_rest = cycle->n_rest};
    if (applicant.budgets)
        applicant.team = budgets_team(applicant.budgets, cycle->pod->namespace);
    return applicant;
}

static void pre_filter(struct cycle *cycle)
{
    struct applicant applicant = applicant_of(cycle);
    struct team *team = applicant.team;
    if (!applicant.budgets)
        return;
    bool is_system = !team && streq(cycle->pod->namespace, SYSTEM_NAMESPACE);
    if (applicant.budgets->min_units && !is_system) {
        cycle->victim_rules = budget_victim_rules(applicant.budgets, team, GROUNDS_PRIORITY);
        /* Pods with equal keys must be equal to the step "take-back" too. */
        cycle->victim_rules.key = hash_number(cycle->victim_rules.key, pod_is_overdue(cycle->info));
    }
    if (!team || !team->max_units)
        return;
    struct shortfall why;
    if (!applicant_fits_under(&applicant, LINE_CEILING, &cycle->terms.cards, &why))
        cycle->terms.blocked = REASON_OVER_CEILING;
    team->met_ceiling |= why.wanted != 0;
}

static const struct quota_amount *amount_in(const struct team *team, enum unit unit)
{
    const struct quota_amount *amount = team->quota.amounts;
    while (amount->unit != unit)
        amount++;
    return amount;
}

/* "it counts 40 of RESOURCE, and the team NAME has booked 20 of its LINE of 40". */
static char *describe_shortfall(const struct applicant *applicant, enum budget_line line,
                                struct shortfall why)
{
    const struct team *team = applicant->team;
    const struct quota_amount *amount = amount_in(team, why.unit);
    bool is_ceiling = line == LINE_CEILING;
    const struct charge *used = is_ceiling ? &team->booked : &team->firm;
    return xprintf(
        "%s counts %s%s of %s, and the team %s has booked %s with a %s of %s",
        applicant->n_rest ? "its gang" : "it", why.varies ? "at least " : "",
        amount_text(quota_amount_value(amount, why.wanted)).text, amount->resource, team->name,
        amount_text(quota_amount_value(amount, used->of[why.unit])).text,
        is_ceiling ? "ceiling" : "guarantee",
        amount_text(quota_amount_value(amount, is_ceiling ? amount->max : amount->min)).text);
}

static bool fits_on_any_size(const struct cycle *cycle)
{
    struct cycle unlimited = *cycle;
    unlimited.terms.cards = (struct card_range){0};
    unlimited.goal = CYCLE_PROBE;
    return select_node(&unlimited, NULL);
}

static char *explain(const struct cycle *cycle)
{
    struct applicant applicant = applicant_of(cycle);
    struct shortfall why = {0};
    if (!applicant.team || !applicant.team->max_units)
        return NULL;
    bool fits = applicant_fits_under(&applicant, LINE_CEILING, &(struct card_range){0}, &why);
    if (!why.wanted || (fits && !fits_on_any_size(cycle)))
        return NULL;
    AUTO_FREE char *text = describe_shortfall(&applicant, LINE_CEILING, why);
    return xprintf("%s%s (" REASON_OVER_CEILING ")", fits ? "on the cards that have room " : "",
                   text);
}

static struct blocking_limit find_limit(const struct cycle *cycle,
                                        UNUSED struct least_amounts least)
{
    AUTO_FREE char *text = explain(cycle);
    struct applicant applicant = applicant_of(cycle);
    if (!text || !applicant.team)
        return (struct blocking_limit){0};
    struct team *team = applicant.team, idle = *team;
    idle.booked = (struct charge){0};
    applicant.team = &idle;
    bool could_fit = applicant_fits_under(&applicant, LINE_CEILING, &(struct card_range){0}, NULL);
    return (struct blocking_limit){team->quota.spelling->kind, xstrdup(team->name), !could_fit};
}

static struct decision take_back(const struct cycle *cycle, const struct applicant *applicant,
                                 struct card_range cards, enum grounds grounds, bool needs_victims)
{
    if (cycle->effort && cycle->effort->gave_up) /* milder grounds may yet do */
        return (struct decision){0};
    struct cycle own = *cycle;
    own.terms.cards = cards;
    if (grounds >= GROUNDS_GUARANTEE)
        own.terms.flags |= TERM_GUARANTEED;
    own.victim_rules = budget_victim_rules(applicant->budgets, applicant->team, grounds);
    struct decision decision = preempt_decide(&own, needs_victims);
    decision.by_force = decision.node && grounds >= GROUNDS_OVERDUE;
    return decision;
}

/* Tries the grounds from `first` to `last`. */
static struct decision take_back_on_any(const struct cycle *cycle,
                                        const struct applicant *applicant, struct card_range cards,
                                        enum grounds first, enum grounds last, bool needs_victims)
{
    struct decision decision = {0};
    for (enum grounds grounds = first; grounds <= last && !decision.node; grounds++)
        decision = take_back(cycle, applicant, cards, grounds, needs_victims);
    return decision;
}

/* The tightest disruption budget that selects one of the victims. The caller frees it. */
static char *name_pdb(const struct ledger *ledger, const struct strings *victims,
                      const struct trace *trace)
{
    const struct pdb *tightest = NULL;
    const char *namespace = NULL;
    for (size_t i = 0; i < victims->count; i++) {
        const struct pod *pod = ledger_pod(ledger, victims->items[i])->pod;
        for (const struct pdb *pdb = ledger_pdbs(ledger, pod->namespace); pdb; pdb = pdb->next) {
            if (selector_matches(&pdb->selector, pod->labels) &&
                (!tightest || pdb->disruptions < tightest->disruptions)) {
                tightest = pdb;
                namespace = pod->namespace;
            }
        }
    }
    if (!tightest)
        return xstrdup("a refused eviction");
    AUTO_FREE char *name = trace_name(trace, namespace, tightest->name);
    if (!name)
        return xstrdup("a disruption budget");
    return xprintf("the disruption budget %s", name);
}

/* Says what the pod will do once it is overdue. Returns false if that is nothing. */
static bool trace_delay(const struct cycle *cycle, const struct applicant *applicant,
                        struct card_range cards, struct trace *trace)
{
    AUTO(decision) later = take_back(cycle, applicant, cards, GROUNDS_DESPITE_PDBS, true);
    AUTO_FREE char *cause = NULL;
    if (later.node) {
        cause = name_pdb(cycle->ledger, &later.victims, trace);
    } else {
        later = take_back(cycle, applicant, cards, GROUNDS_LAST_RESORT, true);
        cause = xstrdup("the borrower's own guarantee, which covers a part of what would go,");
    }
    if (!later.node)
        return false;
    AUTO_FREE char *plan = preempt_describe(cycle->ledger, &later, trace);
    trace_add(trace, STEP, false, "%s, but %s puts that off until it has waited for %" PRId64 " s",
              plan, cause, applicant->budgets->take_back_ms / 1000);
    return true;
}

static void trace_failure(const struct cycle *cycle, const struct applicant *applicant,
                          struct trace *trace)
{
    const char *team = applicant->team->name;
    struct card_range cards = cycle->terms.cards;
    struct shortfall why = {0};
    if (applicant_fits_under(applicant, LINE_GUARANTEE, &cards, &why)) {
        if (!trace_delay(cycle, applicant, cards, trace))
            trace_add(trace, STEP, false,
                      "it is within the guarantee of %s, but evicting borrowers would make no room",
                      team);
    } else if (!why.wanted) {
        trace_add(trace, STEP, false, "the team %s is guaranteed nothing that it asks for", team);
    } else {
        AUTO_FREE char *text = describe_shortfall(applicant, LINE_GUARANTEE, why);
        cards = cycle->terms.cards;
        bool is_fair = applicant_fits_under(applicant, LINE_FAIR_SHARE, &cards, NULL);
        trace_add(trace, STEP, false, "%s; %s", text,
                  is_fair ? "no team above its fair share could make room"
                          : "that would be more than its fair share too");
    }
}

/* Room that is held for another team's pod is only borrowed too, and nobody need go for it. */
static struct decision take_held_room(const struct cycle *cycle, struct card_range cards)
{
    struct cycle own = *cycle;
    own.terms.cards = cards;
    own.terms.flags |= TERM_GUARANTEED;
    struct decision decision = {0};
    decision.node = select_node(&own, &decision.allocated);
    if (decision.node)
        decision.type = DECISION_PLACE;
    return decision;
}

static struct decision decide(const struct cycle *cycle, const struct applicant *applicant,
                              bool needs_victims, const char **ret_line)
{
    struct decision decision = {0};
    struct card_range guaranteed = cycle->terms.cards, fair = cycle->terms.cards;
    bool is_guaranteed = applicant_fits_under(applicant, LINE_GUARANTEE, &guaranteed, NULL);
    bool is_fair = applicant_fits_under(applicant, LINE_FAIR_SHARE, &fair, NULL);
    *ret_line = "guarantee";
    if (is_guaranteed && cycle->ledger->reservations)
        decision = take_held_room(cycle, guaranteed);
    if (decision.node || !(is_guaranteed || is_fair) ||
        !others_borrow(applicant->budgets, applicant->team))
        return decision;
    if (is_guaranteed && pod_is_overdue(cycle->info))
        decision = take_back_on_any(cycle, applicant, guaranteed, GROUNDS_OVERDUE,
                                    GROUNDS_LAST_RESORT, needs_victims);
    if (is_guaranteed && !decision.node)
        decision = take_back(cycle, applicant, guaranteed, GROUNDS_GUARANTEE, needs_victims);
    bool has_other_cards =
        !is_guaranteed || fair.least != guaranteed.least || fair.most != guaranteed.most;
    if (decision.node || !is_fair || !has_other_cards)
        return decision;
    *ret_line = "fair share";
    return take_back(cycle, applicant, fair, GROUNDS_FAIR_SHARE, needs_victims);
}

static struct decision post_filter(const struct cycle *cycle, struct trace *trace)
{
    struct applicant applicant = applicant_of(cycle);
    if (!applicant.budgets || !pod_is_charged(cycle->pod))
        return (struct decision){0};
    if (!applicant.team || !cycle->pod->may_preempt) {
        trace_add(trace, STEP, false,
                  applicant.team ? "its preemptionPolicy is Never" : "its namespace has no budget");
        return (struct decision){0};
    }
    const char *line = NULL;
    struct decision decision = decide(cycle, &applicant, trace, &line);
    if (decision.type == DECISION_PLACE) {
        trace_add(
            trace, STEP, true,
            "it is within the guarantee of %s, and gets room on %s that was held for another team",
            applicant.team->name, decision.node->name);
    } else if (trace && decision.node) {
        AUTO_FREE char *plan = preempt_describe(cycle->ledger, &decision, trace);
        trace_add(trace, STEP, true, "%s, and is within the %s of %s", plan, line,
                  applicant.team->name);
    } else if (trace) {
        trace_failure(cycle, &applicant, trace);
    }
    return decision;
}

/* Any team's change can make a victim of a pod, on a node that has not changed itself. */
static uint64_t eased_at(const struct ledger *ledger, const struct pod *pod)
{
    uint64_t latest = budgets_edited_at(ledger);
    const struct budgets *budgets = budgets_of(ledger);
    if (!budgets)
        return latest;
    const struct team *team = budgets_team(budgets, pod->namespace);
    if (team && team->relieved_at > latest)
        latest = team->relieved_at;
    bool might_evict =
        pod->may_preempt && budgets->min_units &&
        (pod->priority > budgets->least_priority || (team && team_has_headroom(budgets, team)));
    if (might_evict && budgets->changed_at > latest)
        latest = budgets->changed_at;
    return latest;
}

static void do_nothing(UNUSED void *arg, UNUSED struct pod_info *info)
{
}

static int64_t keep_time(struct ledger *ledger, int64_t now)
{
    return budgets_note_waiting(ledger, now, do_nothing, NULL);
}

const struct sched_plugin budget_plugin = {
    .pre_filter = pre_filter,
    .post_filter = post_filter,
    .step = STEP,
    .is_discreet = true,
    .cost = COST_RECLAIM,
    .eased_at = eased_at,
    .keep_time = keep_time,
    .explain = explain,
    .find_limit = find_limit,
};
