#include "plan/place.h"

#include <inttypes.h>
#include <math.h>

#include "base/hash.h"
#include "plan/fit_units.h"

float node_score(const struct node *node)
{
    struct load used = {0}, all = {0};
    for (size_t i = 0; i < node->offer.cards.count; i++) {
        const struct card *card = &node->offer.cards.items[i];
        load_add(&used, card->used);
        load_add(&all, (struct load){card->slots, card->memory, card->cores});
    }
    return 10 * ((float)used.slots / (float)max64(all.slots, 1) +
                 (float)used.cores / (float)max64(all.cores, 1) +
                 (float)used.memory / (float)max64(all.memory, 1));
}

static double score_cost(const struct placing *placing, const struct node *node)
{
    return placing->pod->wishes->node_policy == NODE_SPREAD ? node_score(node) : -node_score(node);
}

/*
 * Between nodes that waste the same, the one with less free GPU wins, so that large holes stay
 * large. Nodes without cards come first, and of those the least busy.
 */
static double tie_break(const struct node *node)
{
    int64_t free = 0;
    for (size_t i = 0; i < node->offer.cards.count; i++)
        free += card_free_memory(&node->offer.cards.items[i], node->offer.cards.items[i].used);
    double busy = (double)node->host_used.cpu / (double)max64(node->offer.host.cpu, 1);
    return 1e-6 * ((double)free + (node->offer.cards.count ? 0 : fmin(busy, 1) - 1));
}

bool place_on(const struct placing *placing, const struct node *node, struct grants *ret,
              double *ret_cost, struct refusal *why)
{
    if (node && placing->pod->n_units)
        return fit_units(placing, node, ret, ret_cost, why);
    bool by_waste = placing->pod->wishes->node_policy == NODE_LEAST_WASTE;
    double growth = 0;
    if (!fit_and_weigh(placing, node, ret, by_waste ? &growth : NULL, why))
        return false;
    *ret_cost = by_waste ? growth + tie_break(node) : score_cost(placing, node);
    return true;
}

/* A hash of all that a cost depends on, but for the node. */
static uint64_t placing_print(const struct placing *placing)
{
    const struct pod *pod = placing->pod;
    const struct wishes *wishes = pod->wishes;
    uint64_t print = HASH_ALL(placing->outlook->edition, pod->host.cpu, pod->host.memory,
                              pod->device_ids, placing->borrow, placing->allowance.memory,
                              placing->allowance.cores, wishes->node_policy, wishes->one_numa_node,
                              wishes->alone, wishes->by_links, (int64_t)wishes->slot_weight,
                              (int64_t)wishes->core_weight, (int64_t)wishes->memory_weight);
    for (const struct request *r = pod->requests; r && r < pod->requests + pod->n_requests; r++)
        print = HASH_ALL(print, r->kind, r->count, r->memory, r->percent, r->cores);
    print = hash_text(hash_text(print, (const char *)wishes->keys), wishes->mode);
    return hash_strings(hash_strings(print, &wishes->types), &wishes->not_types);
}

/* No card with less free memory than this can serve the pod's largest request. */
static int64_t least_free(const struct pod *pod)
{
    int64_t least = 0;
    for (size_t i = 0; i < pod->n_requests; i++)
        least = max64(least, max64(pod->requests[i].memory, 1));
    return least;
}

/* A pod whose costs are looked up in the memo before they are worked out. */
struct query {
    struct placing placing;
    uint64_t print;
};

static struct query query_of(const struct placing *placing, const struct pod *pod)
{
    struct query query = {*placing, 0};
    query.placing.pod = pod;
    query.print = placing_print(&query.placing);
    /* So that nodes in the same state share their costs, a print leaves out UUIDs and units. */
    if (pod->wishes->uuids.count || pod->wishes->not_uuids.count || pod->n_units ||
        pod->tallies.count)
        query.placing.memo = NULL;
    return query;
}

/* INFINITY if the pod does not fit. */
static double query_cost(const struct query *query, const struct node *node)
{
    uint64_t key = (query->print ^ node->print) | 1;
    struct memo_slot *slot =
        query->placing.memo ? memo_slot(query->placing.memo, key) : &(struct memo_slot){0};
    if (slot->key != key) {
        struct refusal why;
        double cost;
        bool fits = place_on(&query->placing, node, NULL, &cost, &why);
        *slot = (struct memo_slot){key, fits ? cost : INFINITY};
    }
    return slot->cost;
}

/*
 * Pods differ more in processors and memory than in their shares. Without those, many pods become
 * one, whose costs the memo is likely to have, and which are never above their own. That holds only
 * where the best card is sure to be found, so for a pod with one card at most.
 */
static struct pod lighter_pod(const struct pod *pod)
{
    struct pod lighter = *pod;
    if (!pod->n_requests ||
        (pod->n_requests == 1 && pod->requests[0].count == 1 && !pod->wishes->by_links))
        lighter.host = (struct host){0};
    return lighter;
}

struct node *place_pod(const struct placing *placing, struct node *const *nodes, size_t n_nodes,
                       struct grants *ret)
{
    struct pod lighter = lighter_pod(placing->pod);
    struct query exact = query_of(placing, placing->pod), bound = query_of(placing, &lighter);
    int64_t needed = least_free(placing->pod);
    if (placing->memo)
        memo_reserve(placing->memo, n_nodes);

    struct node *best = NULL;
    double least = INFINITY;
    for (size_t i = 0; i < n_nodes; i++) {
        struct node *node = nodes[i];
        if (!node || node->most_free < needed || (needed && node_obstacle(node, placing->now)) ||
            query_cost(&bound, node) >= least)
            continue;
        double cost = query_cost(&exact, node);
        if (cost < least) {
            least = cost;
            best = node;
        }
    }
    struct refusal why;
    return best && fit_pod(placing, best, ret, &why) ? best : NULL;
}

/* Higher for a node that came closer: by free memory, then by having more to tell. */
static int64_t closeness(const struct refusal *why)
{
    int64_t reached = 0;
    for (int i = 0; i < N_CARD_REFUSALS; i++) /* a withdrawn card says more than an unwanted one */
        reached += why->cards[i] && i != CARD_TYPE_MISMATCH && i != CARD_UUID_MISMATCH;
    return why->whole_node ? why->n_cards : ((why->most_memory + 1) << 8) + reached;
}

static void add_allowance(struct buf *text, struct load left)
{
    buf_printf(text, "its namespace's quota leaves");
    if (left.memory != UNLIMITED)
        buf_printf(text, " %" PRId64 " MiB%s", max64(left.memory, 0),
                   left.cores != UNLIMITED ? " and" : "");
    if (left.cores != UNLIMITED)
        buf_printf(text, " %" PRId64 "%%", max64(left.cores, 0));
}

/* What the node that came closest lacks. */
static void add_lack(struct buf *text, const struct refusal *why, struct load allowance)
{
    const uint8_t *cards = why->cards;
    bool has_room =
        why->most_memory >= why->request->memory && why->most_cores >= why->request->cores;
    if (cards[CARD_TYPE_MISMATCH] + cards[CARD_UUID_MISMATCH] == why->n_cards)
        buf_printf(text, "no node has a card of the model or UUID that it names");
    else if (cards[CARD_OVER_QUOTA])
        add_allowance(text, allowance);
    else if (cards[CARD_TOO_FEW])
        buf_printf(text, "the roomiest node has room on only %d", cards[CARD_TOO_FEW]);
    else if (cards[CARD_OTHER_NUMA])
        buf_printf(text, "on the roomiest node the cards with room are on different NUMA nodes");
    else
        buf_printf(text,
                   "on the roomiest node a card has at most %" PRId64 " MiB and %" PRId64
                   "%% free%s",
                   why->most_memory, why->most_cores,
                   !has_room               ? ""
                   : cards[CARD_NO_SLOT]   ? ", but some have all the containers that they may"
                   : cards[CARD_EXCLUSIVE] ? ", but it wants a card to itself"
                                           : "");
}

char *place_shortage(const struct placing *placing, struct node *const *nodes, size_t n_nodes)
{
    struct refusal best = {0};
    const char *best_name = NULL;
    const struct tally *tally = NULL;
    if (placing->pod->n_units)
        return units_shortage(placing, nodes, n_nodes);
    for (size_t i = 0; i < n_nodes; i++) {
        struct refusal why;
        if (fit_pod(placing, nodes[i], NULL, &why) || !why.request) {
            tally = why.tally ? why.tally : tally;
            continue;
        }
        /* The name breaks ties, so that each try gives the same text and raises no new event. */
        int64_t lead = best_name ? closeness(&why) - closeness(&best) : 1;
        if (lead > 0 || (lead == 0 && strcmp(nodes[i]->name, best_name) < 0)) {
            best = why;
            best_name = nodes[i]->name;
        }
    }
    const struct request *request = best.request;
    if (!request && tally)
        return xprintf("the pod wants %" PRId64 " of %s, and no node has that many left",
                       tally->count, tally->resource);
    if (!request)
        return xprintf("none of %zu nodes has an agent that offers cards now", n_nodes);
    struct buf text = {0};
    buf_printf(&text, "container %s wants %d card%s with %d%s of memory and %d%% of compute; ",
               request->container, request->count, request->count == 1 ? "" : "s",
               request->memory ? request->memory : request->percent, request->memory ? " MiB" : "%",
               request->cores);
    AUTO_FREE char *reasons = refusal_text(&best);
    if (best.whole_node) {
        buf_printf(&text, "no node has more than %d", best.n_cards);
    } else {
        add_lack(&text, &best, placing->allowance);
        buf_printf(&text, " (%s)", reasons);
    }
    return buf_take(&text);
}
