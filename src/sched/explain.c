#include "sched/explain.h"

#include "sched/fit_shares.h"
#include "sched/kubelet_filter.h"
#include "sched/plugin.h"
#include "sched/reserve.h"

/* NULL unless a feature that is off, a move or a kubelet is all that keeps the pod waiting. */
static char *explain_by_node(const struct cycle *cycle)
{
    const struct node *rejecting = NULL;
    struct unschedulable_reason rejection = {0};
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        const struct node *node = cycle->nodes[i];
        struct unschedulable_reason why;
        if (!node ||
            !(node->kubelet_may_reject || node->keeps_cpu_memory || cycle->ledger->without.count) ||
            fit_pod(cycle, node, NULL, &why))
            continue;
        if (why.feature)
            return xprintf("it needs the feature %s, which is switched off", why.feature);
        if (streq(why.of_node, REASON_KEPT_FOR_MOVES))
            return xstrdup("a node has room, but its CPU or memory is kept for pods being moved");
        if (streq(why.of_node, REASON_KEPT_FOR_OTHERS))
            return xstrdup(
                "a node has room, but its CPU or memory is kept for pods about to be bound");
        /* The name breaks ties, so that each try gives the same text and raises no new event. */
        if ((why.cap || why.rejection) && (!rejecting || strcmp(node->name, rejecting->name) < 0)) {
            rejecting = node;
            rejection = why;
        }
    }
    if (!rejecting)
        return NULL;
    return kubelet_reason_text(rejecting, &rejection);
}

char *explain_unschedulable(const struct cycle *cycle)
{
    char *text = explain_by_node(cycle);
    if (!text)
        text = reserve_explain(cycle);
    for_each_plugin (explain)
        if (!text)
            text = plugin->explain(cycle);
    if (text)
        return text;
    if (cycle->pod->kind)
        return cycle->pod->kind->explain(cycle);
    return shares_explain(cycle);
}
