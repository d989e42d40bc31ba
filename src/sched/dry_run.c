#include "sched/dry_run.h"

#include "sched/plugin.h"
#include "sched/select.h"
#include "sched/victims.h"

enum { STEPS_ONCE_MADE = 40 };

void preemption_done(struct preemption *preemption)
{
    device_allocations_done(&preemption->allocated);
    strings_done(&preemption->victims);
    *preemption = (struct preemption){0};
}

void preemption_keep_better(struct preemption *best, struct preemption *next)
{
    if (best->node && harm_compare(next->harm, best->harm) >= 0)
        return;
    struct preemption old = *best;
    *best = *next;
    *next = old;
}

static bool fits_once_made(struct victim_set *set, struct device_allocations *ret)
{
    set->steps += STEPS_ONCE_MADE;
    for_each_plugin (fit_once_made)
        if (!cycle_is_without(set->cycle, plugin_module) &&
            plugin->fit_once_made(set->cycle, set->node, ret))
            return true;
    return false;
}

/* `ret` may be NULL. */
static bool pod_fits(struct victim_set *set, struct device_allocations *ret)
{
    struct unschedulable_reason why;
    set->steps++;
    if (set->cycle->terms.flags & TERM_ONCE_MADE)
        return fits_once_made(set, ret);
    if (!ret)
        return pod_would_fit(set->cycle, set->node);
    return fit_pod(set->cycle, set->node, ret, &why);
}

/* With no devices, on a node whose cards are only counted, every candidate is on them. */
static bool is_on(const struct victim_set *set, const struct candidate_victim *candidate,
                  const struct device_span *span)
{
    if (!span)
        return true;
    for (uint64_t left = span->members; left; left &= left - 1)
        if (victim_is_on(set, candidate, &span->first[__builtin_ctzll(left)]))
            return true;
    return false;
}

static void put_all_back(struct victim_set *set)
{
    for (size_t i = set->n_candidates; i-- > 0;)
        if (set->candidates[i].is_taken)
            victim_set_taken(set, &set->candidates[i], false);
}

/* Takes the candidates that are on `focus`, or those that are not, as far as limits allow. */
static void take_candidates(struct victim_set *set, struct candidate_victim *const *order,
                            const struct device_span *focus, bool on_focus)
{
    for (size_t i = 0; i < set->n_candidates; i++)
        if (is_on(set, order[i], focus) == on_focus)
            victim_take(set, order[i]);
}

/* Looking at one device at a time keeps a limit from being spent on pods in nobody's way. */
static bool make_room_in_order(struct victim_set *set, struct candidate_victim *const *order,
                               const struct device_span *focus)
{
    put_all_back(set);
    take_candidates(set, order, focus, true);
    if (pod_fits(set, NULL))
        return true;
    if (set->cycle->terms.flags & TERM_ONCE_MADE) /* try_places_together() takes more */
        return false;
    take_candidates(set, order, focus, false);
    return pod_fits(set, NULL);
}

static int largest_first(const void *left, const void *right)
{
    const struct candidate_victim *a = *(struct candidate_victim *const *)left;
    const struct candidate_victim *b = *(struct candidate_victim *const *)right;
    int order = compare64(b->memory, a->memory);
    if (!order)
        order = compare64(a - b, 0);
    return order;
}

/* Small pods can use a limit up and leave too little room, where a large one would have done. */
static bool make_room_on(struct victim_set *set, const struct device_span *focus)
{
    AUTO_FREE struct candidate_victim **order =
        xcalloc(set->n_candidates, sizeof(struct candidate_victim *));
    bool is_by_size = true;
    for (size_t i = 0; i < set->n_candidates; i++) {
        order[i] = &set->candidates[i];
        is_by_size &= !i || largest_first(&order[i - 1], &order[i]) < 0;
    }
    set->met_limit = false;
    if (make_room_in_order(set, order, focus))
        return true;
    if (!set->met_limit || is_by_size)
        return false;
    qsort(order, set->n_candidates, sizeof(struct candidate_victim *), largest_first);
    return make_room_in_order(set, order, focus);
}

/* Puts back each victim that the pod can do without, the most harmful first. */
static void reprieve_victims(struct victim_set *set, const struct device_span *focus, bool on_focus)
{
    for (size_t i = set->n_candidates; i-- > 0;) {
        struct candidate_victim *candidate = &set->candidates[i];
        if (!candidate->is_taken || is_on(set, candidate, focus) != on_focus)
            continue;
        victim_set_taken(set, candidate, false);
        if (!pod_fits(set, NULL))
            victim_set_taken(set, candidate, true);
    }
}

static bool describe_victims(struct victim_set *set, struct preemption *plan)
{
    plan->harm = NO_HARM;
    for (size_t i = 0; i < set->n_candidates; i++) {
        const struct candidate_victim *candidate = &set->candidates[i];
        if (!candidate->is_taken)
            continue;
        for (size_t p = 0; p < candidate->count; p++)
            strings_add(&plan->victims, candidate->pods[p]->pod->uid);
        plan->harm = harm_sum(plan->harm, candidate->harm);
        plan->takes_group |= candidate->count > 1;
    }
    return pod_fits(set, &plan->allocated);
}

static bool is_good_enough(const struct dry_run *run, const struct preemption *best)
{
    return best->node && (run->any_victims_do || harm_compare(best->harm, run->least) <= 0);
}

/* For when the pod fits without the candidates that are taken. */
static void keep_needed_victims(const struct dry_run *run, struct victim_set *set,
                                const struct device_span *focus, struct preemption *best)
{
    if (run->any_victims_do) {
        best->node = run->node;
        return;
    }
    reprieve_victims(set, focus, false);
    reprieve_victims(set, focus, true);
    AUTO(preemption) next = {.node = run->node};
    if (describe_victims(set, &next) &&
        (next.victims.count || !(run->cycle->terms.flags & TERM_ONCE_MADE)))
        preemption_keep_better(best, &next);
}

/* Returns false if no other device is worth a try. */
static bool try_device(const struct dry_run *run, struct victim_set *set,
                       const struct device_span *focus, struct preemption *best)
{
    /* If no limit was met, all candidates were taken, which any other focus would come to as well.
     */
    if (!make_room_on(set, focus))
        return set->met_limit;
    keep_needed_victims(run, set, focus, best);
    return !is_good_enough(run, best);
}

static void try_devices(const struct dry_run *run, struct victim_set *set, struct preemption *best)
{
    const struct pod *pod = run->cycle->pod;
    if (run->node->resources.counted && pod_has_shares(pod)) {
        try_device(run, set, NULL, best);
        return;
    }
    /* A pod with no kind can be short of a scalar resource that pods with shares have. */
    const struct devices *devices = node_cards(run->node);
    if (pod->kind)
        devices = resources_devices(&run->node->resources, pod->kind);
    for (size_t i = 0; i < devices->count; i++) {
        if (!try_device(run, set, &(struct device_span){&devices->items[i], 1}, best))
            return;
        set->steps += (int64_t)set->n_candidates / 8;
    }
}

/* Where a device could be made, and the harm of evicting all who may be evicted from there. */
struct occupied_place {
    struct device_span span;
    struct harm harm;
    size_t order;
};

static int least_harmful_first(const void *left, const void *right)
{
    const struct occupied_place *a = left, *b = right;
    int order = harm_compare(a->harm, b->harm);
    if (!order)
        order = compare64((int64_t)a->order, (int64_t)b->order);
    return order;
}

/* Returns false if no candidate is there. */
static bool weigh_place(struct victim_set *set, struct occupied_place *place)
{
    bool has_any = false;
    for (size_t i = 0; i < set->n_candidates; i++) {
        if (is_on(set, &set->candidates[i], &place->span)) {
            place->harm = harm_sum(place->harm, set->candidates[i].harm);
            has_any = true;
        }
    }
    set->steps += (int64_t)set->n_candidates / 8;
    return has_any;
}

static struct occupied_place *list_occupied_places(struct victim_set *set, size_t *ret_count)
{
    struct occupied_place *places = NULL;
    *ret_count = 0;
    for_each_plugin (list_places) {
        if (cycle_is_without(set->cycle, plugin_module))
            continue;
        size_t count = 0;
        AUTO_FREE struct device_span *spans = plugin->list_places(set->cycle, set->node, &count);
        for (size_t i = 0; i < count; i++) {
            struct occupied_place place = {spans[i], NO_HARM, *ret_count};
            if (weigh_place(set, &place))
                *APPEND(places, *ret_count) = place;
        }
    }
    if (places)
        qsort(places, *ret_count, sizeof *places, least_harmful_first);
    return places;
}

/* Clears one place after another until the pod fits. */
static void try_places_together(const struct dry_run *run, struct victim_set *set,
                                const struct occupied_place *places, size_t count,
                                struct preemption *best)
{
    put_all_back(set);
    for (size_t p = 0; p < count; p++) {
        bool took_any = false;
        for (size_t i = 0; i < set->n_candidates; i++)
            if (!set->candidates[i].is_taken && is_on(set, &set->candidates[i], &places[p].span))
                took_any |= victim_take(set, &set->candidates[i]);
        if (took_any && pod_fits(set, NULL)) {
            keep_needed_victims(run, set, &places[p].span, best);
            return;
        }
    }
}

/*
 * For devices that have yet to be made. Putting victims back one by one could spare the only pod at
 * one place, and so cost all the pods at another. So each place is tried by itself.
 */
static void try_places(const struct dry_run *run, struct victim_set *set, struct preemption *best)
{
    size_t count;
    AUTO_FREE struct occupied_place *places = list_occupied_places(set, &count);
    for (size_t i = 0; i < count && !is_good_enough(run, best); i++)
        if (make_room_on(set, &places[i].span))
            keep_needed_victims(run, set, &places[i].span, best);
    const struct pod *pod = run->cycle->pod;
    bool wants_several = pod->n_requests > 1 || pod->requests->count > 1;
    if (wants_several && !is_good_enough(run, best))
        try_places_together(run, set, places, count, best);
}

/* Returns whether taking whole groups would give other candidates. */
static bool try_candidates(struct dry_run *run, bool takes_groups, struct preemption *best)
{
    AUTO(victim_set) set = {run->cycle, run->node, .takes_groups = takes_groups};
    victims_find(&set);
    if (set.n_candidates && (run->cycle->terms.flags & TERM_ONCE_MADE))
        try_places(run, &set, best);
    else if (set.n_candidates)
        try_devices(run, &set, best);
    run->steps += set.steps + (int64_t)set.snapshot.n_removed;
    run->is_unsettled |= set.is_unsettled;
    return set.spares_groups;
}

bool dry_run_plan(struct dry_run *run, struct preemption *ret)
{
    if (try_candidates(run, false, ret) && !is_good_enough(run, ret))
        try_candidates(run, true, ret);
    return ret->node;
}
