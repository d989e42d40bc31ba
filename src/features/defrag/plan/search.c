#include "base/hash.h"
#include "core/pod_group.h"
#include "core/reservation.h"
#include "features/defrag/plan/search_internal.h"

bool pod_awaits_room(const struct pod_info *info)
{
    const struct pod *pod = info->pod;
    return !pod->node && pod->kind && pod->n_requests && !pod->fault && !pod->leaving &&
           !info->allocations && !pod_awaits_group(info) && !pod->rules;
}

int compare_waiting(const void *left, const void *right)
{
    const struct pod *a = (*(struct pod_info *const *)left)->pod;
    const struct pod *b = (*(struct pod_info *const *)right)->pod;
    if (pod_is_ahead_of(a, b))
        return -1;
    if (pod_is_ahead_of(b, a))
        return 1;
    return strcmp(a->uid, b->uid);
}

uint64_t pod_requests_hash(const struct pod *pod)
{
    uint64_t hash = HASH_ALL(0, pod->priority, pod->cpu_memory.cpu, pod->cpu_memory.memory);
    for (size_t i = 0; i < pod->n_requests; i++)
        hash = HASH_FROM(hash_text(hash, pod->requests[i].resource), &pod->requests[i], position);
    for (size_t i = 0; i < pod->scalars.count; i++)
        hash =
            HASH_ALL(hash_text(hash, pod->scalars.items[i].resource), pod->scalars.items[i].count);
    return hash;
}

uint64_t waiting_sort(const struct pod *pod)
{
    return hash_text(pod_requests_hash(pod), pod->workload);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The nodes are sorted, so that the command and control come to the same plan. */
struct move_search *search_start(const struct search_terms *terms)
{
    struct move_search *search = NEW(move_search);
    struct error ignored;
    search->terms = *terms;
    search->is_exhaustive = true;
    constraints_read(&search->default_constraints, NULL, terms->settings, &ignored);
    for (const struct node *node = terms->ledger->nodes; node; node = node->hh.next)
        if (node->exists && (node->resources.n_sets || node->resources.has_devices_on_demand))
            strings_add(&search->names, node->name);
    if (search->names.count)
        qsort(search->names.items, search->names.count, sizeof(char *), by_name);
    search->nodes = xcalloc(search->names.count, sizeof(struct node *));
    return search;
}

void search_free(struct move_search *search)
{
    if (!search)
        return;
    struct destinations *each = search->destinations, *next;
    HASH_CLEAR(hh, search->destinations);
    for (; each; each = next) {
        next = each->hh.next;
        free(each->items);
        free(each);
    }
    constraints_done(&search->default_constraints);
    strings_done(&search->names);
    strings_done(&search->best);
    free(search->targets);
    free(search->nodes);
    free(search);
}

static void add_target(struct move_search *search, struct search_target target)
{
    AUTO_FREE struct movable_pod *movable = list_movable(search, target, &target.n_movable);
    target.bound = least_moves(search, search->nodes[target.node], movable, target.n_movable);
    target.bound = (int)max64(target.bound, 1);
    if (target.n_movable && (size_t)target.bound <= search->terms.most_moves)
        *APPEND(search->targets, search->n_targets) = target;
}

static void add_targets(struct move_search *search, const struct pod_info *waiting, size_t index)
{
    const struct pod *pod = waiting->pod;
    struct node *node = search->nodes[index];
    if (!node || (search->terms.needs_allowed && !pod_may_run_on(waiting, node)))
        return;
    bool lacks_amounts = least_moves(search, node, NULL, 0) > 0;
    if (!lacks_amounts && waiting_fits(search, node)) {
        search->has_no_need = stand_in_allows(search, &search->waiting, node);
        return;
    }
    if (search->terms.node && !streq(search->terms.node, node->name))
        return;
    bool wants_one_partition =
        pod_wants_devices_on_demand(pod) && pod->n_requests == 1 && pod->requests->count == 1;
    if (!wants_one_partition || lacks_amounts) {
        add_target(search, (struct search_target){.node = index, .card = ALL_CARDS});
        return;
    }
    for (size_t card = 0; card < node->resources.parent_cards.count; card++)
        add_target(search, (struct search_target){.node = index, .card = (int)card});
}

static int most_promising_first(const void *left, const void *right)
{
    const struct search_target *a = left, *b = right;
    int order = compare64(a->bound, b->bound);
    if (!order)
        order = compare64((int64_t)a->n_movable, (int64_t)b->n_movable);
    if (!order)
        order = compare64((int64_t)a->node, (int64_t)b->node);
    if (!order)
        order = compare64(a->card, b->card);
    return order;
}

/* Returns true once all nodes have their bounds. */
static bool bound_nodes(struct move_search *search, const struct pod_info *waiting)
{
    if (search->n_bounded == search->names.count)
        return true;
    while (search->n_bounded < search->names.count && !search->has_no_need) {
        if (!search_spend(search, 0))
            return false;
        add_targets(search, waiting, search->n_bounded++);
    }
    if (search->n_targets)
        qsort(search->targets, search->n_targets, sizeof *search->targets, most_promising_first);
    search->work = 0; /* or a large cluster would use up the limit before any target is tried */
    search->work_limit = 0;
    return true;
}

static bool has_promising_target(const struct move_search *search)
{
    return search->n_tried < search->n_targets &&
           (!search->best.count ||
            (size_t)search->targets[search->n_tried].bound < search->best.count);
}

/* Returns true if there is nothing left to try, and this step has done nothing else. */
static bool try_targets(struct move_search *search)
{
    if (!has_promising_target(search))
        return true;
    if (search->work >= SEARCH_WORK) {
        search->is_exhaustive = false;
        return true;
    }
    while (has_promising_target(search) && search->work < search->work_limit &&
           try_target(search, search->targets[search->n_tried]))
        search->n_tried++;
    return false;
}

static bool step_for(struct move_search *search, const struct pod_info *waiting,
                     struct search_result *ret)
{
    struct ledger *ledger = search->terms.ledger;
    search->work_limit = search->work + STEP_WORK;
    for (size_t i = 0; i < search->names.count; i++)
        search->nodes[i] = ledger_node(ledger, search->names.items[i]);
    stand_in_start(&search->waiting, search, waiting);
    if (!bound_nodes(search, waiting))
        return false;
    if (search->has_no_need) {
        ret->outcome = SEARCH_NO_NEED;
        return true;
    }
    if (!try_targets(search))
        return false;
    ret->is_exhaustive = search->is_exhaustive;
    if (search->best.count && fit_best(search, &ret->plan))
        ret->outcome = SEARCH_FOUND;
    else if (search->best.count) /* the ledger has changed under it */
        ret->is_exhaustive = false;
    return true;
}

bool search_step(struct move_search *search, int64_t now, struct search_result *ret)
{
    const struct pod_info *waiting = ledger_pod(search->terms.ledger, search->terms.uid);
    if (!waiting || !pod_awaits_room(waiting)) {
        ret->outcome = SEARCH_NO_NEED;
        return true;
    }
    search->now = now;
    /* Room that is held for the pod itself bars nobody: a plan serves the pod, and so ends that. */
    struct reservation *own = waiting->reservation;
    if (own)
        own->node->reservation = NULL;
    bool is_over = step_for(search, waiting, ret);
    if (own)
        own->node->reservation = own;
    return is_over;
}

struct search_result search_run(const struct search_terms *terms, int64_t now)
{
    struct search_result result = {0};
    struct move_search *search = search_start(terms);
    while (!search_step(search, now, &result))
        continue;
    search_free(search);
    return result;
}

void search_result_done(struct search_result *result)
{
    move_plan_done(&result->plan);
    *result = (struct search_result){0};
}

void plan_list_unread(const struct move_plan *plan, const struct details_table *details,
                      struct strings *out)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!details_find(details, plan->places[i].uid))
            strings_add(out, plan->places[i].uid);
}
