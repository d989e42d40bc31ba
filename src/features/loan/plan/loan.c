#include "features/loan/plan/loan.h"

#include "features/loan/model/names.h"
#include "sched/select.h"

#define BORROWER_LABEL "koordinator.sh/qosClass"
#define BORROWER_VALUE "BE"
#define STEP "borrow"

/* Marks a pod that has the borrower's label. Only an unbound pod needs the mark. */
static const struct state_type borrower_mark = {0};

static bool is_borrower(const struct pod *pod)
{
    return states_find(&pod->states, &borrower_mark);
}

static void read_pod(struct pod *pod, const json_t *object, UNUSED const struct settings *settings)
{
    const json_t *metadata = json_at(object, "metadata");
    if (!pod->node && streq(json_text_at(metadata, "labels", BORROWER_LABEL), BORROWER_VALUE))
        states_need(&pod->states, &borrower_mark);
    if (!pod->allocated.count || !json_at(metadata, "annotations", POD_LOAN))
        return;
    pod->allocated.revocable = true;
    for (size_t i = 0; i < pod->n_requests; i++) {
        pod->requests[i].priority = INT32_MAX; /* it gives way to everyone */
        pod->requests[i].unlimited = false;
    }
}

static int read_node(struct node_resources *resources, const json_t *node, UNUSED struct error *err)
{
    const struct devices *cards = resources_cards(resources);
    AUTO(strings) idle = {0};
    strings_split(&idle, json_text_at(node, "metadata", "annotations", NODE_IDLE));
    for (size_t i = 0; i < cards->count; i++)
        cards->items[i].idle = resources->managed && strings_has(&idle, cards->items[i].uuid);
    return 0;
}

static void write_allocation(const struct allocation *allocation, json_t *annotations)
{
    if (allocation->assumed.revocable)
        json_object_set_new(annotations, POD_LOAN, json_string("true"));
}

const struct ledger_hooks loan_ledger_hooks = {
    .allocation_keys = (const char *const[]){POD_LOAN, NULL},
    .read_pod = read_pod,
    .read_node = read_node,
    .write_allocation = write_allocation,
};

static struct decision post_filter(const struct cycle *cycle, struct trace *trace)
{
    if (!pod_has_shares(cycle->pod)) {
        trace_add(trace, STEP, false, "only shares of NVIDIA's cards are lent");
        return (struct decision){0};
    }
    if (cycle->terms.flags & TERM_ONLY_FIRM) {
        trace_add(trace, STEP, false,
                  "a member of a gang gets no loan, nor a pod with a claim that others may share");
        return (struct decision){0};
    }
    /* With a trace, go on for a pod without the label too, to say whether the label would help. */
    if (!is_borrower(cycle->pod) && !trace)
        return (struct decision){0};

    struct cycle loan = *cycle;
    loan.terms.flags |= TERM_REVOCABLE;
    struct decision decision = {.type = DECISION_PLACE};
    decision.node = select_node(&loan, &decision.allocated);
    bool helps = decision.node && is_borrower(cycle->pod);
    if (decision.node)
        trace_add(trace, STEP, helps,
                  "%s has idle compute to lend to a pod labelled " BORROWER_LABEL
                  "=" BORROWER_VALUE,
                  decision.node->name);
    else
        trace_add(trace, STEP, false, "no card has both idle compute and enough free memory");
    if (helps)
        return decision;
    decision_done(&decision);
    return (struct decision){0};
}

/* Any pod that is not best-effort itself may call a loan in. */
static bool may_evict(const struct pod *pod, const struct pod *victim)
{
    return victim->allocated.revocable && !is_borrower(pod);
}

const struct sched_plugin loan_plugin = {
    .post_filter = post_filter,
    .step = STEP,
    .is_discreet = true,
    .cost = COST_IDLE_CAPACITY,
    .may_evict = may_evict,
};
