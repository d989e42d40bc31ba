#include "sched/fit_shares.h"

#include "core/reservation.h"
#include "sched/fit_counted.h"
#include "sched/fragmentation.h"
#include "sched/node_faults.h"
#include "sched/order.h"
#include "sched/score.h"

/* Picks of a card that one search may undo and make again. */
enum { SEARCH_STEPS = 2000 };

struct card_pick {
    const struct request *request;
    const struct device *card;
    int32_t cores;
};

/* Lasting containers are placed first; then each init container, beside the sidecars before it. */
struct share_search {
    const struct node *node;
    const struct devices *cards;
    const struct pod *pod;
    const struct reservation *held; /* for a pod ahead of this one; may be NULL */
    struct device_amounts limit;
    struct card_range sizes;
    bool revocable;
    struct card_pick *picks;
    size_t n_picks;
    int steps_left;
    struct unschedulable_reason *why; /* NULL once the first failure is written down */

    const struct workload_forecast *forecast;
    struct cpu_memory spare;         /* with the pod on the node */
    struct fragmentation_sums *sums; /* of the node without the pod; made when first needed */
};

static enum device_reason check_suitability(const struct device *card,
                                            const struct constraints *constraints)
{
    if (!card->healthy)
        return CARD_NOT_HEALTHY;
    if (card->cordoned)
        return CARD_CORDONED;
    if (card->mode || constraints->excludes_shares)
        return CARD_TYPE_MISMATCH;
    return card_wanted(card->type, card->uuid, constraints);
}

static enum device_reason check_room(const struct share_search *search, const struct device *card,
                                     struct device_amounts used, const struct request *request)
{
    if (used.slots >= card->slots)
        return CARD_NO_SLOT;
    if (search->pod->constraints->alone && used.slots)
        return CARD_EXCLUSIVE;
    if (device_free_memory(card, used) < device_request_memory(card, request))
        return CARD_NO_MEMORY;
    if (search->revocable) {
        if (search->node->resources.managed && (card->idle || !used.cores))
            return CARD_FITS;
        return CARD_NO_CORES;
    }
    if (card->cores - used.cores < request->cores)
        return CARD_NO_CORES;
    if (card->cores == 100 && request->cores == 100 && used.slots > card->n_revocable)
        return CARD_EXCLUSIVE;
    if (card->cores && used.cores == card->cores && !request->cores)
        return CARD_CORES_EXHAUSTED;
    return CARD_FITS;
}

static struct card_pick pick_of(const struct share_search *search, const struct request *request,
                                const struct device *card)
{
    return (struct card_pick){request, card, search->revocable ? 0 : request->cores};
}

static struct device_amounts pick_amounts(const struct card_pick *pick)
{
    return (struct device_amounts){1, device_request_memory(pick->card, pick->request),
                                   pick->cores};
}

/* Whether a container that is placed already runs at the same time as this request's. */
static bool run_together(const struct request *placed, const struct request *request)
{
    if (request->kind != CONTAINER_INIT)
        return true;
    return placed->kind == CONTAINER_SIDECAR && placed->position < request->position;
}

/* Whether the pod stays within its limit if the request takes `count` more cards like `next`. */
static bool within_limit(const struct share_search *search, const struct card_pick *next,
                         int64_t count)
{
    struct device_amounts each = pick_amounts(next),
                          sum = {count, each.memory * count, each.cores * count};
    for (const struct card_pick *pick = search->picks; pick < search->picks + search->n_picks;
         pick++)
        if (pick->request == next->request || run_together(pick->request, next->request))
            device_amounts_add(&sum, pick_amounts(pick));
    return sum.memory <= search->limit.memory && (!sum.cores || sum.cores <= search->limit.cores);
}

static struct fragmentation_sums *need_sums(const struct share_search *search)
{
    if (!search->sums->forecast)
        fragmentation_start(search->sums, search->forecast, search->cards);
    return search->sums;
}

/* Whether a pick runs beside a request, or with no request, once the init containers are done. */
static bool is_running(const struct card_pick *pick, const struct request *request)
{
    if (request)
        return run_together(pick->request, request);
    return pick->request->kind != CONTAINER_INIT;
}

/* What is used of a card, with the picks that are running in that sense. */
static struct device_amounts amounts_beside(const struct share_search *search,
                                            const struct device *card,
                                            const struct request *request)
{
    struct device_amounts used = card->used;
    for (const struct card_pick *pick = search->picks; pick < search->picks + search->n_picks;
         pick++)
        if (pick->card == card && is_running(pick, request))
            device_amounts_add(&used, pick_amounts(pick));
    return used;
}

/* Adds the picks so far to the fragmentation sums, or takes them out again. */
static void sum_picks(const struct share_search *search, const struct request *request, bool add)
{
    for (size_t c = 0; search->n_picks && c < search->cards->count; c++) {
        const struct device *card = &search->cards->items[c];
        struct device_amounts with = amounts_beside(search, card, request);
        if (with.slots == card->used.slots)
            continue;
        if (add)
            fragmentation_change(search->sums, card, card->used, with);
        else
            fragmentation_change(search->sums, card, with, card->used);
    }
}

/* Scores the node's fragmentation with each candidate taken. Cards that are alike share a score. */
static void score_fragmentation(const struct share_search *search, const struct request *request,
                                struct candidate *candidates, size_t count)
{
    size_t twin[MAX_DEVICES], n_distinct = 0;
    for (size_t i = 0; i < count; i++) {
        const struct candidate *other = candidates;
        while (!device_amounts_equal(other->before, candidates[i].before) ||
               !devices_alike(other->card, candidates[i].card))
            other++;
        twin[i] = (size_t)(other - candidates);
        if (twin[i] == i)
            n_distinct++;
    }
    if (n_distinct < 2)
        return;
    const struct fragmentation_sums *sums = need_sums(search);
    sum_picks(search, request, true);
    for (size_t i = 0; i < count; i++) {
        struct candidate *next = &candidates[i];
        if (twin[i] < i)
            next->fragmentation = candidates[twin[i]].fragmentation;
        else
            next->fragmentation =
                fragmentation_score_if(sums, search->spare, next->card, next->before, next->after) +
                fragmentation_in_share(search->forecast, request, next->card);
    }
    sum_picks(search, request, false);
}

/* Lists the cards that can take the request, best first. Counts the others' reasons in `why`. */
static size_t rank_cards(const struct share_search *search, const struct request *request,
                         struct candidate *ranked, struct unschedulable_reason *why)
{
    const struct constraints *constraints = search->pod->constraints;
    size_t count = 0;
    for (size_t c = 0; c < search->cards->count; c++) {
        struct candidate next = {.card = &search->cards->items[c]};
        struct device_amounts used = amounts_beside(search, next.card, request);
        for (const struct card_pick *pick = search->picks; pick < search->picks + search->n_picks;
             pick++)
            next.in_pod |= pick->card == next.card && request->kind == CONTAINER_INIT;
        struct card_pick taken = pick_of(search, request, next.card);
        enum device_reason reason = check_suitability(next.card, constraints);
        if (reason == CARD_FITS && !rules_accept(search->pod, search->node, request, next.card))
            reason = CARD_NOT_SELECTED;
        if (reason == CARD_FITS && !card_range_has(search->sizes, next.card->memory))
            reason = CARD_WRONG_SIZE;
        if (reason == CARD_FITS && search->held &&
            strings_has(&search->held->cards, next.card->uuid))
            reason = CARD_HELD;
        if (reason == CARD_FITS) {
            why->most_memory = max64(why->most_memory, device_free_memory(next.card, used));
            why->most_cores = max64(why->most_cores, next.card->cores - used.cores);
            reason = check_room(search, next.card, used, request);
            /* A percentage differs from card to card, so each pick is checked again when made. */
            if (reason != CARD_NO_SLOT &&
                !within_limit(search, &taken, request->memory ? request->count : 1))
                reason = CARD_OVER_LIMIT;
        }
        if (reason == CARD_NO_MEMORY && device_free_memory(next.card, used) + next.card->reserved >=
                                            share_memory(request->memory, request->percent,
                                                         next.card->memory + next.card->reserved))
            why->reserved = next.card->reserved;
        if (reason != CARD_FITS) {
            why->cards[reason]++;
            continue;
        }
        next.before = next.after = used;
        device_amounts_add(&next.after, pick_amounts(&taken));
        ranked[count++] = next;
    }
    if (count > (size_t)request->count && strchr((const char *)constraints->keys, KEY_LEAST_WASTE))
        score_fragmentation(search, request, ranked, count);
    order_sort(ranked, count, constraints);
    return count;
}

static bool place_from(struct share_search *search, size_t turn);

/* Whether an earlier candidate is the same in all that matters to the rest of the pod. */
static bool has_twin_before(const struct candidate *ranked, size_t at)
{
    const struct device *card = ranked[at].card;
    for (const struct candidate *other = ranked; other < ranked + at; other++)
        if (devices_alike(other->card, card) && other->card->numa == card->numa &&
            other->card->n_revocable == card->n_revocable && other->card->idle == card->idle &&
            device_amounts_equal(other->card->used, card->used) &&
            device_amounts_equal(other->before, ranked[at].before) &&
            other->in_pod == ranked[at].in_pod)
            return true;
    return false;
}

static bool goes_with_picks(const struct share_search *search, const struct card_pick *next)
{
    const struct pod *pod = search->pod;
    for (size_t i = 0; rules_tie_devices(pod) && i < search->n_picks; i++) {
        const struct request *const requests[] = {search->picks[i].request, next->request};
        const struct device *const cards[] = {search->picks[i].card, next->card};
        if (!pod->rules->go_together(pod, search->node, requests, cards))
            return false;
    }
    return true;
}

/* Tries each way to pick `needed` more of the ranked cards, until the rest of the pod fits. */
static bool pick_cards(struct share_search *search, size_t turn, const struct request *request,
                       const struct candidate *ranked, size_t n_ranked, size_t needed)
{
    if (!needed)
        return place_from(search, turn + 1);
    bool must_match_numa =
        search->pod->constraints->one_numa_node && needed < (size_t)request->count;
    for (size_t i = 0; i + needed <= n_ranked && search->steps_left > 0; i++) {
        if (must_match_numa &&
            ranked[i].card->numa != search->picks[search->n_picks - 1].card->numa)
            continue;
        struct card_pick pick = pick_of(search, request, ranked[i].card);
        bool was_tried = !rules_tell_cards_apart(search->pod) && has_twin_before(ranked, i);
        if (!within_limit(search, &pick, 1) || was_tried || !goes_with_picks(search, &pick))
            continue;
        search->picks[search->n_picks++] = pick;
        if (pick_cards(search, turn, request, ranked + i + 1, n_ranked - i - 1, needed - 1))
            return true;
        search->n_picks--;
        search->steps_left--;
    }
    return false;
}

/*
 * Places the requests from `turn` on. The turns go through the requests twice: first for the
 * containers that last, and then for the ordinary init containers.
 */
static bool place_from(struct share_search *search, size_t turn)
{
    const struct pod *pod = search->pod;
    size_t n = pod->n_requests;
    while (turn < 2 * n && (pod->requests[turn % n].kind == CONTAINER_INIT) != (turn >= n))
        turn++;
    if (turn >= 2 * n)
        return true;
    const struct request *request = &pod->requests[turn % n];
    struct unschedulable_reason why = {.request = request,
                                       .n_cards = (uint8_t)search->cards->count};
    struct candidate ranked[MAX_DEVICES];
    size_t needed = (size_t)request->count, passed = rank_cards(search, request, ranked, &why);
    size_t usable = passed;
    if (pod->constraints->one_numa_node)
        usable = order_keep_numa(ranked, passed, request->count);
    if (usable > needed && pod->constraints->by_links && search->node->resources.links)
        order_prefer_linked(ranked, usable, needed, &search->node->resources, pod->constraints);
    if (usable >= needed && pick_cards(search, turn, request, ranked, usable, needed))
        return true;
    if (usable >= needed && rules_tie_devices(pod))
        why.cards[CARD_UNMATCHED] += (uint8_t)passed;
    else if (usable >= needed)
        why.cards[CARD_OVER_LIMIT] += (uint8_t)passed;
    else if (passed < needed)
        why.cards[CARD_TOO_FEW] += (uint8_t)passed;
    else
        why.cards[CARD_OTHER_NUMA] += (uint8_t)passed;
    if (search->why)
        *search->why = why;
    search->why = NULL;
    return false;
}

static void write_allocations(const struct share_search *search, struct device_allocations *devices)
{
    for (size_t r = 0; r < search->pod->n_requests; r++) {
        const struct request *request = &search->pod->requests[r];
        for (const struct card_pick *pick = search->picks; pick < search->picks + search->n_picks;
             pick++)
            if (pick->request == request)
                device_allocations_add(
                    devices,
                    (struct device_allocation){pick->card->uuid, (int32_t)pick_amounts(pick).memory,
                                               pick->cores, request->position, request->kind});
    }
    devices->revocable = search->revocable;
}

static double fragmentation_growth(const struct share_search *search, const struct node *node)
{
    double before = fragmentation_score(need_sums(search), node_spare(node));
    sum_picks(search, NULL, true);
    double after = fragmentation_score(search->sums, search->spare);
    for (size_t i = 0; i < search->n_picks; i++)
        after += fragmentation_in_share(search->forecast, search->picks[i].request,
                                        search->picks[i].card);
    return after - before;
}

bool shares_pick(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
                 double *ret_growth, struct unschedulable_reason *why)
{
    const struct pod *pod = cycle->pod;
    *why = (struct unschedulable_reason){0};
    if (pod->n_requests)
        why->of_node = node_why_unavailable(node, cycle->now);
    if (why->of_node || !scalars_fit(pod, node, false, why))
        return false;
    if (pod->n_requests && node->resources.counted) {
        if (ret_growth)
            *ret_growth = 0;
        return fit_counted(cycle, node, why);
    }
    size_t total = 0;
    for (size_t r = 0; r < pod->n_requests && !why->of_node; r++) {
        total += (size_t)pod->requests[r].count;
        if ((size_t)pod->requests[r].count > node_cards(node)->count)
            *why = (struct unschedulable_reason){"NodeInsufficientDevice", &pod->requests[r],
                                                 .n_cards = (uint8_t)node_cards(node)->count};
    }
    if (why->of_node)
        return false;
    AUTO_FREE struct card_pick *picks = xcalloc(total, sizeof *picks);
    struct fragmentation_sums sums;
    sums.forecast = NULL; /* the rest is large, so it is only filled in when needed */
    struct share_search search = {
        .node = node,
        .cards = node_cards(node),
        .pod = pod,
        .held = cycle_reservation(cycle, node),
        .limit = cycle->terms.limit,
        .sizes = cycle->terms.cards,
        .revocable = cycle->terms.flags & TERM_REVOCABLE,
        .picks = picks,
        .steps_left = SEARCH_STEPS,
        .why = why,
        .forecast = &cycle->ledger->workload.forecast,
        .spare = cpu_memory_less(node_spare(node), pod->cpu_memory),
        .sums = &sums,
    };
    bool is_placed = place_from(&search, 0);
    why->n_undone = SEARCH_STEPS - search.steps_left;
    if (!is_placed)
        return false;
    /* Kubelet keeps its own count, in which a pod on an unhealthy card still takes a healthy ID. */
    if (total && node->device_ids_used + pod->device_ids > node->resources.device_ids) {
        *why = (struct unschedulable_reason){.of_node = "NodeInsufficientAllocatable"};
        return false;
    }
    if (ret)
        write_allocations(&search, ret);
    if (ret_growth)
        *ret_growth = fragmentation_growth(&search, node);
    return true;
}

bool shares_fit(const struct cycle *cycle, const struct node *node, struct device_allocations *ret,
                double *ret_cost, struct unschedulable_reason *why)
{
    enum node_policy policy = cycle->pod->constraints->node_policy;
    double growth = 0;
    bool needs_growth = ret_cost && policy == NODE_LEAST_WASTE;
    if (!shares_pick(cycle, node, ret, needs_growth ? &growth : NULL, why))
        return false;
    if (ret_cost)
        *ret_cost = node_cost(&cycle->ledger->workload.forecast, node, policy, growth);
    return true;
}

bool shares_are_valid(const struct allocation *assumed, int64_t now)
{
    const struct node *node = assumed->node;
    if (node_why_unavailable(node, now) || node->device_ids_used > node->resources.device_ids)
        return false;
    if (!assumed->assumed.count)
        return node->resources.counted;
    for (size_t i = 0; i < assumed->assumed.count; i++) {
        const struct device *card = devices_find(node_cards(node), assumed->assumed.items[i].uuid);
        if (!card || !card->healthy || card->cordoned || card->used.slots > card->slots ||
            card->used.cores > card->cores || device_free_memory(card, card->used) < 0)
            return false;
    }
    return true;
}
