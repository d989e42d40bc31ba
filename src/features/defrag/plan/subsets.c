/* Which of the pods on one target to move. */
#include "core/pdb.h"
#include "features/defrag/plan/search_internal.h"

struct subset_search {
    struct move_search *search;
    struct search_target target;
    struct node *node;
    struct snapshot snapshot; /* in which the chosen pods are removed */
    struct movable_pod *movable;
    size_t n_movable;
    struct movable_pod *chosen[MOST_MOVES];
    size_t n_chosen;
};

static void subset_search_done(struct subset_search *subsets)
{
    snapshot_abort(&subsets->snapshot);
    free(subsets->movable);
}

/* Whether the pod has a slice of this card. */
static bool is_on_card(const struct allocation *allocation, const struct device_kind *kind,
                       int card)
{
    const struct devices *devices = resources_devices(&allocation->node->resources, kind);
    for (size_t i = 0; i < devices->count; i++)
        if (devices->items[i].index == card &&
            allocation_amounts(allocation, devices->items[i].uuid).slots)
            return true;
    return false;
}

static bool may_move(const struct move_search *search, const struct allocation *allocation)
{
    const struct search_terms *terms = &search->terms;
    const struct pod_info *info = allocation->info;
    const struct pod *pod = info->pod, *waiting = &search->waiting.pod;
    const struct device_allocations *devices = allocation_devices(allocation);
    bool is_running = (pod->node || terms->is_simulated) && !pod->leaving && !info->evicted;
    if (!is_running || !devices->count || devices->revocable || pod->fault || pod->is_daemon ||
        info->group || pod->priority > waiting->priority ||
        info->eviction_backoff_until > search->now || !terms->may_move(terms->arg, info))
        return false;
    /* The replacement of a pod of the same workload could not be told from the waiting pod. */
    const struct pod_details *details = details_find(terms->details, pod->uid);
    return !details || (!details->why_fixed && !streq(details->workload, waiting->workload));
}

static int largest_first(const void *left, const void *right)
{
    const struct allocation *a = ((const struct movable_pod *)left)->allocation;
    const struct allocation *b = ((const struct movable_pod *)right)->allocation;
    int order = compare64(allocation_amounts(b, NULL).memory, allocation_amounts(a, NULL).memory);
    if (!order)
        order = compare64(a->info->pod->priority, b->info->pod->priority);
    if (!order)
        order = strcmp(a->info->pod->uid, b->info->pod->uid);
    return order;
}

struct movable_pod *list_movable(struct move_search *search, struct search_target target,
                                 size_t *ret_count)
{
    struct movable_pod *movable = NULL;
    *ret_count = 0;
    for (struct allocation *each = search->nodes[target.node]->allocations; each; each = each->next)
        if (may_move(search, each) &&
            (target.card == ALL_CARDS || is_on_card(each, search->waiting.pod.kind, target.card)))
            APPEND(movable, *ret_count)->allocation = each;
    search->work += WORK_FIT + (int64_t)*ret_count / 2;
    return movable;
}

/* Returns false if the Eviction API would refuse the pod: its budget is spent, or it has two. */
static bool find_pdb(const struct ledger *ledger, struct movable_pod *movable)
{
    const struct pod *pod = movable->allocation->info->pod;
    for (const struct pdb *pdb = ledger_pdbs(ledger, pod->namespace); pdb; pdb = pdb->next) {
        if (!selector_matches(&pdb->selector, pod->labels))
            continue;
        if (movable->pdb || pdb->disruptions <= 0)
            return false;
        movable->pdb = pdb;
    }
    return true;
}

/* Keeps the pods that have somewhere to go. Returns false if the work limit came first. */
static bool prepare(struct subset_search *subsets)
{
    struct move_search *search = subsets->search;
    size_t count;
    subsets->node = search->nodes[subsets->target.node];
    subsets->movable = list_movable(search, subsets->target, &count);
    if (count)
        qsort(subsets->movable, count, sizeof *subsets->movable, largest_first);
    for (size_t i = 0; i < count; i++) {
        struct movable_pod *next = &subsets->movable[subsets->n_movable];
        *next = (struct movable_pod){.allocation = subsets->movable[i].allocation};
        if (!search->terms.ignores_budgets && !find_pdb(search->terms.ledger, next))
            continue;
        stand_in_start(&next->replacement, search, next->allocation->info);
        if (!find_destinations(search, next))
            return false;
        if (next->destinations ? next->destinations->count > 0
                               : stand_in_allows(search, &next->replacement, subsets->node))
            subsets->n_movable++;
    }
    search->work += (int64_t)count;
    subsets->snapshot = snapshot_begin(search->terms.ledger);
    return true;
}

/* Returns false, and does nothing, if the pod's budget or the plan has no room for one more. */
static bool choose(struct subset_search *subsets, struct movable_pod *movable)
{
    int64_t in_budget = 0;
    for (size_t i = 0; i < subsets->n_chosen; i++)
        in_budget += subsets->chosen[i]->pdb == movable->pdb;
    if (subsets->n_chosen == MOST_MOVES || (movable->pdb && in_budget >= movable->pdb->disruptions))
        return false;
    subsets->chosen[subsets->n_chosen++] = movable;
    snapshot_remove(&subsets->snapshot, movable->allocation);
    return true;
}

static void unchoose(struct subset_search *subsets, size_t n_kept)
{
    while (subsets->n_chosen > n_kept)
        snapshot_restore(&subsets->snapshot, subsets->chosen[--subsets->n_chosen]->allocation);
}

static bool is_valid(struct subset_search *subsets, struct move_plan *ret)
{
    return waiting_fits(subsets->search, subsets->node) &&
           assign_places(subsets->search, &subsets->snapshot, subsets->node, subsets->chosen,
                         subsets->n_chosen, ret);
}

static bool keep_if_valid(struct subset_search *subsets)
{
    struct move_search *search = subsets->search;
    if (!subsets->n_chosen || !is_valid(subsets, NULL))
        return false;
    strings_done(&search->best);
    for (size_t i = 0; i < subsets->n_chosen; i++)
        strings_add(&search->best, subsets->chosen[i]->allocation->info->pod->uid);
    search->best_target = subsets->target;
    return true;
}

/* The most moves that a plan may have to be of interest. */
static size_t most_of_interest(const struct move_search *search)
{
    if (search->best.count)
        return search->best.count - 1;
    return (size_t)min64((int64_t)search->terms.most_moves, MOST_MOVES);
}

/* Tries each way to choose `left` more of the pods from number `first` on. */
static bool choose_from(struct subset_search *subsets, size_t first, size_t left)
{
    struct move_search *search = subsets->search;
    if (!left)
        return keep_if_valid(subsets);
    for (size_t i = first; i + left <= subsets->n_movable && search_spend(search, 0); i++) {
        if ((size_t)least_moves(search, subsets->node, &subsets->movable[i],
                                subsets->n_movable - i) > left)
            return false;
        if (!choose(subsets, &subsets->movable[i]))
            continue;
        bool is_found = choose_from(subsets, i + 1, left - 1);
        unchoose(subsets, subsets->n_chosen - 1);
        if (is_found)
            return true;
    }
    return false;
}

/* With all pods removed, how many of them the waiting pod cannot do without. */
static size_t count_indispensable(struct subset_search *subsets)
{
    size_t count = 0;
    for (size_t i = 0; i < subsets->n_movable && search_spend(subsets->search, 0); i++) {
        snapshot_restore(&subsets->snapshot, subsets->movable[i].allocation);
        count += !waiting_fits(subsets->search, subsets->node);
        snapshot_remove(&subsets->snapshot, subsets->movable[i].allocation);
    }
    return count;
}

/* With all pods removed, puts back each that the waiting pod can do without, smallest first. */
static void reprieve(struct subset_search *subsets)
{
    for (size_t i = subsets->n_movable; i-- > 0 && search_spend(subsets->search, 0);) {
        snapshot_restore(&subsets->snapshot, subsets->movable[i].allocation);
        if (!waiting_fits(subsets->search, subsets->node))
            snapshot_remove(&subsets->snapshot, subsets->movable[i].allocation);
    }
}

/*
 * Tries one set that has no needless pod, so that there is a plan even if the exact search runs out
 * of work. Returns a lower bound on the moves.
 */
static size_t try_greedily(struct subset_search *subsets)
{
    struct move_search *search = subsets->search;
    for (size_t i = 0; i < subsets->n_movable; i++)
        snapshot_remove(&subsets->snapshot, subsets->movable[i].allocation);
    if (!waiting_fits(search, subsets->node))
        return NO_BOUND;
    size_t bound = count_indispensable(subsets);
    if (bound > most_of_interest(search))
        return NO_BOUND;
    reprieve(subsets);
    bool is_allowed = true;
    for (size_t i = 0; i < subsets->n_movable; i++) {
        if (!subsets->movable[i].allocation->is_removed)
            continue;
        snapshot_restore(&subsets->snapshot, subsets->movable[i].allocation);
        is_allowed &= choose(subsets, &subsets->movable[i]);
    }
    int64_t limit = search->work_limit;
    search->work_limit = min64(limit, search->work + TARGET_WORK / 3);
    if (is_allowed && subsets->n_chosen <= most_of_interest(search))
        keep_if_valid(subsets);
    search->work_limit = limit;
    unchoose(subsets, 0);
    return bound;
}

bool try_target(struct move_search *search, struct search_target target)
{
    struct node *node = search->nodes[target.node];
    if (!node || !stand_in_allows(search, &search->waiting, node))
        return true;
    AUTO(subset_search) subsets = {.search = search, .target = target};
    if (!prepare(&subsets))
        return false;
    size_t bound = (size_t)least_moves(search, node, subsets.movable, subsets.n_movable);
    if (bound > most_of_interest(search))
        return true;

    int64_t step_limit = search->work_limit;
    search->work_limit = search->work + TARGET_WORK;
    size_t size = (size_t)max64(max64((int64_t)bound, (int64_t)try_greedily(&subsets)), 1);
    while (size <= most_of_interest(search) && size <= subsets.n_movable &&
           !choose_from(&subsets, 0, size))
        size++;
    search->is_exhaustive &= search_spend(search, 0);
    search->work_limit = step_limit;
    return true;
}

bool fit_best(struct move_search *search, struct move_plan *ret)
{
    struct node *node = search->nodes[search->best_target.node];
    AUTO(subset_search) subsets = {.search = search, .target = search->best_target};
    search->work_limit = search->work + TARGET_WORK;
    if (!node || !stand_in_allows(search, &search->waiting, node) || !prepare(&subsets))
        return false;
    for (size_t i = 0; i < subsets.n_movable; i++)
        if (strings_has(&search->best, subsets.movable[i].allocation->info->pod->uid))
            choose(&subsets, &subsets.movable[i]);
    return subsets.n_chosen == search->best.count && is_valid(&subsets, ret);
}
