/* Says why a pod's shares fit nowhere, by the node that came closest. */
#include <inttypes.h>

#include "sched/fit_shares.h"

/* Higher for a node that came closer: by free memory, then by its number of distinct reasons. */
static int64_t closeness(const struct unschedulable_reason *why)
{
    if (why->of_node)
        return why->n_cards;
    int64_t reached = 0;
    for (int i = 0; i < N_DEVICE_REASONS; i++) /* a withdrawn card says more than an unwanted one */
        if (why->cards[i] && i != CARD_TYPE_MISMATCH && i != CARD_UUID_MISMATCH &&
            i != CARD_NOT_SELECTED)
            reached++;
    return ((why->most_memory + 1) << 8) + reached;
}

static void add_limit(struct buf *text, struct device_amounts left)
{
    buf_printf(text, "its namespace's quota leaves");
    if (left.memory != UNLIMITED)
        buf_printf(text, " %" PRId64 " MiB%s", max64(left.memory, 0),
                   left.cores != UNLIMITED ? " and" : "");
    if (left.cores != UNLIMITED)
        buf_printf(text, " %" PRId64 "%%", max64(left.cores, 0));
}

static void add_free_room(struct buf *text, const struct unschedulable_reason *why)
{
    buf_printf(text,
               "on the roomiest node a card has at most %" PRId64 " MiB and %" PRId64 "%% free",
               why->most_memory, why->most_cores);
    if (why->most_memory < why->request->memory || why->most_cores < why->request->cores)
        return;
    if (why->cards[CARD_NO_SLOT])
        buf_printf(text, ", but some have all the containers that they may");
    else if (why->cards[CARD_EXCLUSIVE])
        buf_printf(text, ", but it wants a card to itself");
}

/* What the node that came closest lacks. */
static void add_lack(struct buf *text, const struct unschedulable_reason *why,
                     struct device_amounts limit)
{
    const uint8_t *cards = why->cards;
    if (cards[CARD_TYPE_MISMATCH] + cards[CARD_UUID_MISMATCH] == why->n_cards)
        buf_printf(text, "no node has a card of the model or UUID that it names");
    else if (cards[CARD_NOT_SELECTED] == why->n_cards)
        buf_printf(text,
                   "no node has a card that its claim selects, and whose taints it tolerates");
    else if (cards[CARD_UNMATCHED])
        buf_printf(text, "on the roomiest node the cards with room break its claim's constraints");
    else if (cards[CARD_OVER_LIMIT])
        add_limit(text, limit);
    else if (cards[CARD_TOO_FEW])
        buf_printf(text, "the roomiest node has room on only %d", cards[CARD_TOO_FEW]);
    else if (cards[CARD_OTHER_NUMA])
        buf_printf(text, "on the roomiest node the cards with room are on different NUMA nodes");
    else
        add_free_room(text, why);
}

static void add_request(struct buf *text, const struct request *request)
{
    buf_printf(text, "container %s wants %d card%s with ", request->container, request->count,
               request->count == 1 ? "" : "s");
    if (request->memory)
        buf_printf(text, "%d MiB", request->memory);
    else
        buf_printf(text, "%d%%", request->percent);
    buf_printf(text, " of memory and %d%% of compute; ", request->cores);
}

/* `why` must name a request. */
static char *describe_closest(const struct unschedulable_reason *why, struct device_amounts limit)
{
    struct buf text = {0};
    add_request(&text, why->request);
    if (why->of_node) {
        buf_printf(&text, "no node has more than %d", why->n_cards);
        return buf_take(&text);
    }
    AUTO_FREE char *reasons = reason_text(why);
    add_lack(&text, why, limit);
    buf_printf(&text, " (%s)", reasons);
    if (why->reserved)
        buf_printf(&text,
                   "; the driver keeps %d MiB of the card, which the setting "
                   "sellReservedMemory would sell too",
                   why->reserved);
    return buf_take(&text);
}

/* The most telling reasons that the nodes have given so far. */
struct best_reasons {
    const struct node *closest_node; /* of the nodes whose reason names a request */
    struct unschedulable_reason closest;
    const struct scalar_resource *scalar; /* that some node is short of */
    const char *of_counted_node;
};

/* Names break ties, so that each try gives the same text and raises no new event. */
static bool is_closer(const struct best_reasons *best, const struct node *node,
                      const struct unschedulable_reason *why)
{
    if (!best->closest_node)
        return true;
    if (closeness(why) != closeness(&best->closest))
        return closeness(why) > closeness(&best->closest);
    return strcmp(node->name, best->closest_node->name) < 0;
}

static void consider_node(struct best_reasons *best, const struct cycle *cycle,
                          const struct node *node)
{
    struct unschedulable_reason why;
    if (!fit_pod(cycle, node, NULL, &why) && why.request) {
        if (is_closer(best, node, &why)) {
            best->closest = why;
            best->closest_node = node;
        }
        return;
    }
    if (why.scalar)
        best->scalar = why.scalar;
    if (node->resources.counted && why.of_node &&
        (!best->of_counted_node || strcmp(why.of_node, best->of_counted_node) < 0))
        best->of_counted_node = why.of_node;
}

char *shares_explain(const struct cycle *cycle)
{
    struct best_reasons best = {0};
    for (size_t i = 0; i < cycle->n_nodes; i++)
        if (cycle->nodes[i])
            consider_node(&best, cycle, cycle->nodes[i]);
    if (best.closest_node)
        return describe_closest(&best.closest, cycle->terms.limit);
    if (best.scalar)
        return xprintf("the pod wants %" PRId64 " of %s, and no node has that many left",
                       best.scalar->count, best.scalar->resource);
    if (best.of_counted_node)
        return xprintf("its nodes with cards are left to another device plugin, and none can take "
                       "it (%s)",
                       best.of_counted_node);
    return xprintf("none of %zu nodes has an agent that offers cards now", cycle->n_nodes);
}
