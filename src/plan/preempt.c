#include "plan/preempt.h"

struct suspect {
    const struct booking *booking;
    int budget;        /* its place in the trial's, or -1 if its going counts against none */
    bool free_to_take; /* it goes whatever we decide */
    bool taken;
};

struct trial {
    const struct ledger *ledger;
    const struct placing *placing;
    const struct node *node;
    struct suspect *suspects;
    size_t n_suspects;
    struct allowance {
        const struct rule *rule;
        int64_t left;
    } * budgets;
    size_t n_budgets;
};

void preemption_done(struct preemption *preemption)
{
    grants_done(&preemption->grants);
    strings_done(&preemption->victims);
    *preemption = (struct preemption){0};
}

static const struct pod *pod_of(const struct suspect *suspect)
{
    return suspect->booking->entry->pod;
}

/* A loan counts for less than any priority. */
static int64_t importance(const struct suspect *suspect)
{
    return pod_of(suspect)->priority - (pod_of(suspect)->loan ? INT64_C(1) << 32 : 0);
}

/* Least important first: those that go anyway, then by priority, then the largest. */
static int compare_suspects(const void *left, const void *right)
{
    const struct suspect *a = left, *b = right;
    if (a->free_to_take != b->free_to_take)
        return a->free_to_take ? -1 : 1;
    if (importance(a) != importance(b))
        return importance(a) < importance(b) ? -1 : 1;
    int64_t x = a->booking->entry->charged.memory, y = b->booking->entry->charged.memory;
    return x != y ? (x > y ? -1 : 1) : strcmp(pod_of(a)->uid, pod_of(b)->uid);
}

/* The devices of the kind that the pod wants. */
static struct cards *devices_of(struct offer *offer, const struct pod *pod)
{
    return pod->n_units ? &offer->units : &offer->cards;
}

/* Whether the pod fits on the node as it would be without the suspects that are taken. */
static bool fits_without(const struct trial *trial, struct grants *ret)
{
    struct node node = *trial->node;
    struct cards *devices = devices_of(&node.offer, trial->placing->pod);
    AUTO_FREE struct card *copy = xcalloc(devices->count, sizeof *copy);
    for (size_t c = 0; c < devices->count; c++)
        copy[c] = devices->items[c];
    devices->items = copy;
    for (const struct suspect *s = trial->suspects; s < trial->suspects + trial->n_suspects; s++) {
        if (!s->taken)
            continue;
        for (size_t c = 0; c < devices->count; c++) {
            bool was_busy = copy[c].used.slots;
            card_count(&copy[c], s->booking, -1);
            if (trial->placing->pod->n_units && was_busy && !copy[c].used.slots)
                copy[c].cordoned = false; /* the agent will see the slice free */
        }
        node.device_ids_used -= pod_of(s)->device_ids;
    }
    struct refusal why;
    return fit_pod(trial->placing, &node, ret, &why);
}

/* Adds a pod, unless it is under two budgets: the Eviction API refuses those. */
static void add_suspect(struct trial *trial, const struct booking *booking, bool free_to_take)
{
    const struct pod *pod = booking->entry->pod;
    const struct space *space = free_to_take ? NULL : ledger_space(trial->ledger, pod->namespace);
    const struct rule *found = NULL;
    for (const struct rule *rule = space ? space->rules : NULL; rule; rule = rule->next) {
        if (rule->kind != RULE_BUDGET || !selector_matches(&rule->selector, pod->labels))
            continue;
        if (found || rule->disruptions <= 0)
            return;
        found = rule;
    }
    size_t at = 0;
    while (at < trial->n_budgets && trial->budgets[at].rule != found)
        at++;
    if (found && at == trial->n_budgets)
        APPEND(trial->budgets, trial->n_budgets)->rule = found;
    *APPEND(trial->suspects, trial->n_suspects) =
        (struct suspect){booking, found ? (int)at : -1, free_to_take, false};
}

static bool is_on_card(const struct suspect *suspect, const struct card *card)
{
    return booking_load(suspect->booking, card->uuid).slots > 0;
}

/*
 * Takes all on `focus` that the budgets allow, and the others if need be, then spares each it can.
 * Looking at one card at a time keeps a budget from being spent on pods that are in nobody's way.
 */
static bool choose_victims(struct trial *trial, const struct card *focus)
{
    struct suspect *first = trial->suspects, *end = first + trial->n_suspects;
    for (size_t b = 0; b < trial->n_budgets; b++)
        trial->budgets[b].left = trial->budgets[b].rule->disruptions;
    for (struct suspect *s = first; s < end; s++)
        s->taken = false;
    bool fits = false;
    for (int round = 0; round < 2 && !fits; round++) {
        for (struct suspect *s = first; s < end; s++)
            if (is_on_card(s, focus) == !round)
                s->taken = s->budget < 0 || trial->budgets[s->budget].left-- > 0;
        fits = fits_without(trial, NULL);
    }
    if (!fits)
        return false;
    for (int round = 0; round < 2; round++) {
        for (struct suspect *s = end; s-- > first;) {
            if (s->taken && is_on_card(s, focus) == round) {
                s->taken = false;
                s->taken = !fits_without(trial, NULL);
            }
        }
    }
    return true;
}

/* Moves `next` into `best` if it does less harm. */
static void keep_better(struct preemption *best, struct preemption *next)
{
    if (best->node && (next->highest_priority != best->highest_priority
                           ? next->highest_priority > best->highest_priority
                           : next->n_evictions >= best->n_evictions))
        return;
    struct preemption old = *best;
    *best = *next;
    *next = old;
}

static void write_down(const struct trial *trial, struct preemption *plan)
{
    plan->highest_priority = INT64_MIN;
    fits_without(trial, &plan->grants);
    for (const struct suspect *s = trial->suspects; s < trial->suspects + trial->n_suspects; s++) {
        if (s->taken)
            strings_add(&plan->victims, pod_of(s)->uid);
        if (s->taken && !s->free_to_take) {
            plan->highest_priority = max64(plan->highest_priority, importance(s));
            plan->n_evictions++;
        }
    }
}

/* Any pod that is not best-effort itself may call a loan in. */
static bool may_evict(const struct pod *pod, const struct pod *victim)
{
    return (victim->loan && pod->classes.labelled_qos != QOS_BE) ||
           (pod->may_preempt && victim->priority < pod->priority);
}

bool preempt_on(const struct ledger *ledger, const struct placing *placing, struct node *node,
                const struct strings *given, struct preemption *ret)
{
    /* With victims given there is a trial even of no suspects, and C allows no sums on NULL. */
    struct trial trial = {ledger, placing, node, .suspects = given ? NEW(suspect) : NULL};
    for (const struct booking *booking = node->bookings; booking; booking = booking->next) {
        const struct entry *entry = booking->entry;
        const struct pod *pod = entry->pod;
        bool goes = pod->leaving || entry->evicted || (given && strings_has(given, pod->uid));
        if (pod->node && pod->grants.count && may_evict(placing->pod, pod) &&
            (goes || entry->spared_until <= placing->now))
            add_suspect(&trial, booking, goes);
    }
    if (trial.n_suspects)
        qsort(trial.suspects, trial.n_suspects, sizeof *trial.suspects, compare_suspects);
    const struct cards *devices = devices_of(&node->offer, placing->pod);
    for (size_t c = 0; c < devices->count && (trial.n_suspects || given); c++) {
        AUTO(preemption) next = {.node = node};
        if (choose_victims(&trial, &devices->items[c])) {
            write_down(&trial, &next);
            keep_better(ret, &next);
        }
    }
    free(trial.suspects);
    free(trial.budgets);
    return ret->node;
}

static bool has_leavers(const struct node *node)
{
    for (const struct booking *booking = node->bookings; booking; booking = booking->next)
        if (booking->entry->pod->grants.count &&
            (booking->entry->pod->leaving || booking->entry->evicted))
            return true;
    return false;
}

/* Room that is held on several nodes for one pod is about to be free on all but one. */
static bool fits_after_choice(const struct placing *placing, const struct node *node)
{
    struct trial trial = {.placing = placing, .node = node};
    for (const struct booking *booking = node->bookings; booking; booking = booking->next)
        if (booking->held.count && booking->entry->bookings->sibling)
            *APPEND(trial.suspects, trial.n_suspects) = (struct suspect){booking, -1, true, true};
    bool fits = trial.n_suspects && fits_without(&trial, NULL);
    free(trial.suspects);
    return fits;
}

bool preempt_plan(const struct ledger *ledger, const struct placing *placing,
                  struct node *const *nodes, size_t n_nodes, struct preemption *ret)
{
    for (size_t i = 0; i < n_nodes; i++)
        if (nodes[i] && fits_after_choice(placing, nodes[i]))
            return false;
    /*
     * Like kube-scheduler, stop looking once there are enough nodes to choose from. Those that pods
     * are leaving come first, so that a second try finds the victims of the first.
     */
    size_t wanted = 100;
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < n_nodes && (wanted || !round) && !(ret->node && !ret->n_evictions);
             i++) {
            AUTO(preemption) next = {0};
            if (nodes[i] && has_leavers(nodes[i]) == !round &&
                preempt_on(ledger, placing, nodes[i], NULL, &next)) {
                keep_better(ret, &next);
                wanted -= wanted > 0;
            }
        }
    }
    return ret->node;
}
