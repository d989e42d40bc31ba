#include "plan/place.h"

#include <inttypes.h>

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

static double node_cost(const struct placing *placing, const struct node *node)
{
    return placing->pod->wishes->node_policy == NODE_SPREAD ? node_score(node) : -node_score(node);
}

bool place_on(const struct placing *placing, const struct node *node, struct grants *ret,
              double *ret_cost, struct refusal *why)
{
    if (!fit_pod(placing, node, ret, why))
        return false;
    *ret_cost = node_cost(placing, node);
    return true;
}

struct node *place_pod(const struct placing *placing, struct node *const *nodes, size_t n_nodes,
                       struct grants *ret)
{
    struct node *best = NULL;
    double least = 0;
    struct refusal why;
    for (size_t i = 0; i < n_nodes; i++)
        if (nodes[i] && (!best || node_cost(placing, nodes[i]) < least) &&
            place_on(placing, nodes[i], NULL, &least, &why))
            best = nodes[i];
    if (best)
        place_on(placing, best, ret, &least, &why);
    return best;
}

char *place_shortage(const struct placing *placing, struct node *const *nodes, size_t n_nodes)
{
    struct refusal best = {0};
    for (size_t i = 0; i < n_nodes; i++) {
        struct refusal why;
        if (fit_pod(placing, nodes[i], NULL, &why) || !why.request)
            continue;
        bool closer = !why.whole_node != !best.whole_node ? !why.whole_node
                      : why.whole_node                    ? why.n_cards > best.n_cards
                                                          : why.most_memory > best.most_memory;
        if (!best.request || closer)
            best = why;
    }
    const struct request *request = best.request;
    if (!request)
        return xprintf("none of %zu nodes has an agent that offers cards now", n_nodes);
    struct buf text = {0};
    buf_printf(&text, "container %s wants %d card%s with %d%s of memory and %d%% of compute; ",
               request->container, request->count, request->count == 1 ? "" : "s",
               request->memory ? request->memory : request->percent, request->memory ? " MiB" : "%",
               request->cores);
    AUTO_FREE char *reasons = refusal_text(&best);
    if (best.whole_node)
        buf_printf(&text, "no node has more than %d", best.n_cards);
    else
        buf_printf(&text,
                   "on the roomiest node a card has at most %" PRId64 " MiB and %" PRId64
                   "%% free (%s)",
                   best.most_memory, best.most_cores, reasons);
    return buf_take(&text);
}
