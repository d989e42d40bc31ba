#include "plan/preempt.h"

struct suspect {
    const struct booking *booking;
    bool free_to_take; /* it goes whatever we decide */
    bool taken;
};

struct trial {
    const struct ledger *ledger;
    const struct placing *placing;
    const struct node *node;
    struct suspect *suspects;
    size_t n_suspects;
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

static bool within_budgets(const struct trial *trial)
{
    const struct suspect *end = trial->suspects + trial->n_suspects;
    for (const struct suspect *s = trial->suspects; s < end; s++) {
        const struct space *space =
            s->taken ? ledger_space(trial->ledger, pod_of(s)->namespace) : NULL;
        for (const struct rule *rule = space ? space->rules : NULL; rule; rule = rule->next) {
            int64_t disruptions = 0;
            for (const struct suspect *t = trial->suspects; rule->kind == RULE_BUDGET && t < end;
                 t++)
                disruptions += t->taken && !t->free_to_take &&
                               streq(pod_of(t)->namespace, space->name) &&
                               selector_matches(&rule->selector, pod_of(t)->labels);
            if (disruptions && disruptions > rule->disruptions)
                return false;
        }
    }
    return true;
}

static bool is_on_card(const struct suspect *suspect, const struct card *card)
{
    return booking_load(suspect->booking, card->uuid).slots > 0;
}

/*
 * Takes all that the budgets allow, those on `focus` first, then spares each that is not needed.
 * Looking at one card at a time keeps a budget from being spent on pods that are in nobody's way.
 */
static bool choose_victims(struct trial *trial, const struct card *focus)
{
    struct suspect *first = trial->suspects, *end = first + trial->n_suspects;
    for (struct suspect *s = first; s < end; s++)
        s->taken = false;
    for (int round = 0; round < 2; round++) {
        for (struct suspect *s = first; s < end; s++) {
            if (is_on_card(s, focus) == !round) {
                s->taken = true;
                s->taken = within_budgets(trial);
            }
        }
    }
    if (!fits_without(trial, NULL))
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
    struct trial trial = {ledger, placing, node, NULL, 0};
    for (const struct booking *booking = node->bookings; booking; booking = booking->next) {
        const struct entry *entry = booking->entry;
        const struct pod *pod = entry->pod;
        if (pod->node && pod->grants.count && may_evict(placing->pod, pod))
            *APPEND(trial.suspects, trial.n_suspects) = (struct suspect){
                booking, pod->leaving || entry->evicted || (given && strings_has(given, pod->uid)),
                false};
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
    return ret->node;
}

bool preempt_plan(const struct ledger *ledger, const struct placing *placing,
                  struct node *const *nodes, size_t n_nodes, struct preemption *ret)
{
    /* Like kube-scheduler, stop looking once there are enough nodes to choose from. */
    size_t wanted = 100;
    for (size_t i = 0; i < n_nodes && wanted; i++) {
        AUTO(preemption) next = {0};
        if (nodes[i] && preempt_on(ledger, placing, nodes[i], NULL, &next)) {
            keep_better(ret, &next);
            wanted--;
        }
    }
    return ret->node;
}
