#include "features/dra/plan/plugin.h"

#include "features/dra/model/node_state.h"
#include "features/dra/plan/rules.h"

#define REASON_CLAIM "ResourceClaimNotReady"

static void pre_filter(struct cycle *cycle)
{
    if (!cycle->pod->rules)
        return;
    const struct pod_claims *claims = pod_claims_of(cycle->pod);
    if (claims->why_blocked)
        cycle->terms.blocked = REASON_CLAIM;
    if (claims->is_blocked_briefly)
        cycle->terms.flags |= TERM_BRIEFLY;
    /* A pod that is not best-effort could come to share the loan. */
    for_each_use (use, claims)
        if (use->role != ROLE_NONE && !use->has_template)
            cycle->terms.flags |= TERM_ONLY_FIRM;
}

static uint64_t eased_at(UNUSED const struct ledger *ledger, const struct pod *pod)
{
    const struct pod_claims *claims = pod_claims_of(pod);
    if (!claims)
        return 0;
    return claims->changed_at;
}

static char *explain_tie_to_node(const struct cycle *cycle, const struct claim_use *use)
{
    const struct node *node = NULL;
    for (size_t i = 0; i < cycle->n_nodes; i++)
        if (cycle->nodes[i] && streq(cycle->nodes[i]->name, use_node(use)))
            node = cycle->nodes[i];
    const char *reason = node ? rules_filter(cycle->pod, node) : NULL, *text = NULL;
    if (!node)
        text = "which the pod may not use, or which lacks CPU or memory for it";
    else if (streq(reason, REASON_GIVEN_UP))
        text = "and is being given up; it will be allocated anew";
    else if (streq(reason, REASON_NO_ROOM))
        text = "on a device that is unfit or has no room for it; it will be allocated anew";
    else if (streq(reason, REASON_OTHER_NODE))
        text = "and another of its claims elsewhere";
    if (!text)
        return NULL;
    return xprintf("its ResourceClaim %s is on %s, %s", claim_name(use->claim), use_node(use),
                   text);
}

/* The first failure of a selector on a card, such as for an attribute that its model lacks. */
static char *explain_by_selector(const struct cycle *cycle, const struct wanted_devices *wanted)
{
    struct error err;
    for (size_t n = 0; !wanted->is_mig && n < cycle->n_nodes; n++) {
        const struct node *node = cycle->nodes[n];
        for (size_t i = 0; node && i < node_cards(node)->count; i++) {
            struct dra_device card =
                dra_device_of_card(node_facts(node), &node_cards(node)->items[i]);
            if (wanted->option->match.takes_any_card)
                return NULL;
            if (option_evaluate(wanted->option, card, &err) == CEL_FAILED)
                return xprintf("its ResourceClaim %s: request %s: %s",
                               claim_name(wanted->use->claim), wanted->option->name, err.text);
        }
    }
    return NULL;
}

static char *explain_by_last_booking(const struct cycle *cycle, const struct claim_use *use)
{
    const char *name = use->role == ROLE_CARRIES ? use->claim->last_booking.node : NULL;
    for (size_t i = 0; name && i < cycle->n_nodes; i++)
        if (cycle->nodes[i] && streq(cycle->nodes[i]->name, name))
            return xprintf("no node has room for it; on %s its ResourceClaim %s can for a minute "
                           "have only the devices that it had, since kubelet may still hold those",
                           name, claim_name(use->claim));
    return NULL;
}

/* NULL unless the pod's rules bar each of its nodes. */
static char *explain_by_nodes(const struct cycle *cycle)
{
    bool lacks_cdi = false, has_other_count = false, has_driver = false;
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        if (!cycle->nodes[i])
            continue;
        const char *reason = rules_filter(cycle->pod, cycle->nodes[i]);
        if (!reason)
            return NULL;
        lacks_cdi |= streq(reason, REASON_NO_CDI);
        has_other_count |= streq(reason, REASON_OTHER_COUNT);
        has_driver |= !streq(reason, REASON_NO_DRIVER);
    }
    if (lacks_cdi)
        return xstrdup("claims need CDI, and its nodes run containerd before 1.7");
    if (has_other_count)
        return xstrdup("none of its nodes has the cards that its claim selects");
    if (has_driver)
        return xstrdup("none of its nodes has cards that are cut into MIG slices");
    return xstrdup("none of its nodes has kerf's agent with DRA switched on");
}

static char *explain(const struct cycle *cycle)
{
    if (!cycle->pod->rules)
        return NULL;
    const struct pod_claims *claims = pod_claims_of(cycle->pod);
    if (claims->why_blocked)
        return xstrdup(claims->why_blocked);
    char *text = NULL;
    for_each_use (use, claims)
        if (!text && use_node(use))
            text = explain_tie_to_node(cycle, use);
    for_each_use (use, claims)
        if (!text)
            text = explain_by_last_booking(cycle, use);
    for (size_t i = 0; !text && i < claims->n_wanted; i++)
        text = explain_by_selector(cycle, &claims->wanted[i]);
    if (text)
        return text;
    return explain_by_nodes(cycle);
}

const struct sched_plugin dra_plugin = {
    .pre_filter = pre_filter, .eased_at = eased_at, .explain = explain};
