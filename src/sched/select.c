#include "sched/select.h"

#include <math.h>

#include "base/hash.h"
#include "sched/equivalence.h"
#include "sched/node_faults.h"
#include "sched/shortlist.h"

/* A hash of all that a cost depends on, but for the node. */
static uint64_t cycle_fingerprint(const struct cycle *cycle)
{
    return HASH_ALL(cycle_requests_key(cycle), cycle->ledger->workload.forecast.edition,
                    cycle->pod->cpu_memory.cpu, cycle->pod->cpu_memory.memory);
}

/*
 * A node's fingerprint leaves out UUIDs, scalar resources and devices other than cards, so that
 * nodes in the same state share their costs. A pod that depends on any of these cannot use the
 * cache.
 */
static bool is_cacheable(const struct pod *pod)
{
    return (!pod->kind || pod->kind->has_shares) && !pod->scalars.count &&
           !pod->constraints->uuids.count && !pod->constraints->not_uuids.count &&
           !rules_tell_cards_apart(pod);
}

/* A pod whose costs are looked up in the score cache before they are worked out. */
struct cost_query {
    struct cycle cycle;
    struct score_cache *cache; /* NULL if it cannot be used */
    uint64_t fingerprint;
};

static struct cost_query query_of(const struct cycle *cycle, const struct pod *pod)
{
    struct cost_query query = {.cycle = *cycle};
    query.cycle.pod = pod;
    query.fingerprint = cycle_fingerprint(&query.cycle);
    if (is_cacheable(pod))
        query.cache = &cycle->ledger->score_cache;
    return query;
}

/* INFINITY if the pod does not fit. */
static double work_out_cost(const struct cost_query *query, const struct node *node)
{
    struct unschedulable_reason why;
    double cost;
    if (!fit_devices(&query->cycle, node, NULL, &cost, &why))
        return INFINITY;
    return cost;
}

static inline double query_cost(const struct cost_query *query, const struct node *node)
{
    if (!query->cache || node->reservation)
        return work_out_cost(query, node);
    uint64_t key = (query->fingerprint ^ node->fingerprint) | 1;
    struct score_cache_slot *slot = score_cache_slot(query->cache, key);
    if (slot->key != key)
        *slot = (struct score_cache_slot){key, work_out_cost(query, node)};
    return slot->cost;
}

/* No card with less free memory than this can serve the pod's largest request. */
static int64_t least_free(const struct pod *pod)
{
    int64_t least = 0;
    for (size_t i = 0; pod_has_shares(pod) && i < pod->n_requests; i++)
        least = max64(least, max64(pod->requests[i].memory, 1));
    return least;
}

/*
 * The pod without its CPU and memory, whose cost on a node is a lower bound of the pod's own. Pods
 * differ more in CPU and memory than in their shares, so the cache is likely to have that bound. It
 * is a bound only where the best card is sure to be found, so for a pod with one card at most.
 */
static struct pod lighter_pod(const struct pod *pod)
{
    struct pod lighter = *pod;
    if (!pod->n_requests ||
        (pod->n_requests == 1 && pod->requests[0].count == 1 && !pod->constraints->by_links))
        lighter.cpu_memory = (struct cpu_memory){0};
    return lighter;
}

static struct node *cheapest_node(const struct cycle *cycle)
{
    struct pod lighter = lighter_pod(cycle->pod);
    struct cost_query exact = query_of(cycle, cycle->pod), bound = query_of(cycle, &lighter);
    int64_t needed = least_free(cycle->pod);
    score_cache_reserve(&cycle->ledger->score_cache, cycle->n_nodes);
    struct node *best = NULL;
    double least = INFINITY;
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        struct node *node = cycle->nodes[i];
        struct unschedulable_reason why;
        if (!node || node->most_free < needed)
            continue;
        /* These depend on the time and on the pod's identity, so the cache must not see them. */
        if (needed && node_agent_is_away(node, cycle->now))
            continue;
        if (!node_treats_equals_alike(cycle, node) && node_is_filtered(cycle, node, &why))
            continue;
        if (bound.cache && query_cost(&bound, node) >= least)
            continue;
        double cost = query_cost(&exact, node);
        if (cost < least) {
            least = cost;
            best = node;
        }
    }
    return best;
}

static struct node *cheapest_of_shortlist(const struct cycle *cycle)
{
    struct node *nodes[SHORTLIST_NODES];
    struct cycle narrowed = *cycle;
    narrowed.nodes = nodes;
    narrowed.n_nodes = shortlist_make(cycle, nodes);
    return cheapest_node(&narrowed);
}

bool pod_would_fit(const struct cycle *cycle, const struct node *node)
{
    struct unschedulable_reason why;
    if (!pod_has_shares(cycle->pod) || cycle->pod->n_requests > 1)
        return fit_pod(cycle, node, NULL, &why);
    /* Any order of the cards will do for one request, and ranking them is most of the work. */
    struct constraints unordered = *cycle->pod->constraints;
    unordered.keys[0] = 0;
    unordered.by_links = false;
    struct pod pod = *cycle->pod;
    pod.constraints = &unordered;
    struct cycle quick = *cycle;
    quick.pod = &pod;
    return fit_pod(&quick, node, NULL, &why);
}

struct node *select_node(const struct cycle *cycle, struct device_allocations *ret)
{
    struct unschedulable_reason why;
    if (cycle->terms.blocked)
        return NULL;
    if (cycle->goal != CYCLE_PROBE) {
        struct node *best = NULL;
        if (shortlist_is_due(cycle))
            best = cheapest_of_shortlist(cycle);
        if (!best)
            best = cheapest_node(cycle);
        if (!best || !fit_pod(cycle, best, ret, &why))
            return NULL;
        return best;
    }
    int64_t needed = least_free(cycle->pod);
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        struct node *node = cycle->nodes[i];
        if (node && node->most_free >= needed && fit_pod(cycle, node, ret, &why))
            return node;
    }
    return NULL;
}
