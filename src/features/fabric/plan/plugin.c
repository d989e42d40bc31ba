#include "features/fabric/plan/plugin.h"

#include <time.h>

#define STEP "attach"

static void fabric_context_done(void *arg)
{
    struct fabric_context *context = arg;
    fabric_inventory_done(&context->inventory);
    free(context->node_label);
}

struct fabric_context *fabric_context_of(struct ledger *ledger)
{
    static const struct state_type type = {.size = sizeof(struct fabric_context),
                                           .done = fabric_context_done};
    return states_need(&ledger->states, &type);
}

/* Plans as the next batch would, from the Node objects. */
static void plan_from_objects(struct ledger *ledger, struct pod_info **waiting, size_t n_waiting,
                              int64_t now, struct trace *trace)
{
    static const struct fabric_retry_state nothing_known;
    const struct fabric_context *context = fabric_context_of(ledger);
    size_t count = json_object_size(context->nodes), at = 0;
    AUTO_FREE struct fabric_node *fabric_nodes = xcalloc(count, sizeof *fabric_nodes);
    AUTO_FREE struct inventory_node *nodes = xcalloc(count, sizeof *nodes);
    const char *name;
    json_t *object;
    json_object_foreach ((json_t *)context->nodes, name, object) {
        fabric_node_read(&fabric_nodes[at], object, context->settings,
                         text_or(context->node_label, ""));
        nodes[at] = (struct inventory_node){&fabric_nodes[at], &fabric_nodes[at].record,
                                            .retry = &nothing_known};
        at++;
    }
    struct inventory_input input = {&context->inventory, ledger, context->settings, nodes, count,
                                    time(NULL) * 1000,   now};
    fabric_inventory_plan(&input, waiting, n_waiting);
    for (size_t i = 0; i < count; i++) {
        if (nodes[i].pods.count)
            trace_add(trace, STEP, true,
                      "it would fit on %s with cards from the pool; that node's events tell how "
                      "far they are",
                      fabric_nodes[i].name);
        strings_done(&nodes[i].pods);
        fabric_node_done(&fabric_nodes[i]);
    }
}

static bool plan_alone(const struct cycle *cycle, struct trace *trace)
{
    struct pod_info *waiting = cycle->info;
    const struct fabric_context *context = fabric_context_of(cycle->ledger);
    if (context->try_batch)
        context->try_batch(context->controller, &waiting, 1);
    else
        plan_from_objects(cycle->ledger, &waiting, 1, cycle->now, trace);
    if (context->try_batch && !waiting)
        trace_add(trace, STEP, true, "it would fit with cards from the pool");
    if (waiting)
        trace_add(trace, STEP, false,
                  "the pool is at its maximum, or has no card with which it would fit on one of "
                  "its nodes");
    return !waiting;
}

static void plan_batch(struct ledger *ledger, struct pod_info **waiting, size_t count, int64_t now)
{
    const struct fabric_context *context = fabric_context_of(ledger);
    if (context->try_batch)
        context->try_batch(context->controller, waiting, count);
    else if (context->inventory.count && context->nodes)
        plan_from_objects(ledger, waiting, count, now, NULL);
}

static struct decision post_filter(const struct cycle *cycle, struct trace *trace)
{
    const struct fabric_context *context = fabric_context_of(cycle->ledger);
    bool may_help = false;
    if (!context->inventory.count)
        return (struct decision){0};
    if (!pod_has_shares(cycle->pod))
        trace_add(trace, STEP, false, "the pool serves only shares and whole cards");
    else if (trace)
        may_help = plan_alone(cycle, trace);
    else
        may_help = !cycle->info->no_provisioner;
    if (!may_help)
        return (struct decision){0};
    return (struct decision){.type = DECISION_PROVISION};
}

const struct sched_plugin fabric_plugin = {
    .post_filter = post_filter,
    .plan_batch = plan_batch,
    .step = STEP,
    .is_discreet = true,
    .cost = COST_NEW_HARDWARE,
};
