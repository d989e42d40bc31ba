#include "sched/fit_counted.h"

#include "core/late_booking.h"

/* The other plugin chooses the cards, so a constraint is met only if all cards meet it. */
static bool meets_constraints(const struct pod *pod, const struct node_resources *resources)
{
    const struct constraints *constraints = pod->constraints;
    if (constraints->uuids.count || constraints->not_uuids.count || constraints->excludes_shares ||
        (constraints->one_numa_node && pod->device_ids > 1))
        return false;
    if (!resources->product)
        return !constraints->types.count && !constraints->not_types.count;
    return constraints_accept_type(constraints, resources->product);
}

static const char *why_unfit(const struct cycle *cycle, const struct node *node)
{
    const struct pod *pod = cycle->pod;
    /* The other plugin limits nothing, so a pod that asks for part of a card would get it all. */
    if ((cycle->terms.flags & TERM_REVOCABLE) ||
        !requests_are_whole_cards(pod->requests, pod->n_requests))
        return "NodeHasOnlyWholeCards";
    if (node->resources.is_replicated)
        return "NodeHasNoWholeCards";
    if (!meets_constraints(pod, &node->resources))
        return "NodeCannotChooseCards";
    /* With no booking there is nothing to count, so the pod would get round the limit. */
    if (!device_amounts_equal(cycle->terms.limit, NO_LIMIT))
        return "NodeOutsideQuota";
    if (!card_range_has(cycle->terms.cards, node->resources.counted_memory))
        return REASON_CARD_SIZE;
    if (node->device_ids_used + pod->device_ids > node->resources.device_ids)
        return "NodeInsufficientAllocatable";
    return NULL;
}

bool fit_counted(const struct cycle *cycle, const struct node *node,
                 struct unschedulable_reason *why)
{
    *why = (struct unschedulable_reason){.of_node = why_unfit(cycle, node)};
    return !why->of_node;
}
