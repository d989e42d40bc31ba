/*
 * The inventory's attach requests follow from the pods that wait, so they are worked out again and
 * never stored.
 */
#include "features/fabric/controller/controller.h"

enum { PLAN_LIFETIME_MS = 15000 }; /* outlasts the pause between two calls of `provision` */

static void take_plan(struct fabric_node_state *state, struct inventory_node *node_input)
{
    struct control *control = state->controller->control;
    for (size_t i = 0; i < node_input->pods.count; i++)
        if (!strings_has(&state->inventory_pods, node_input->pods.items[i]))
            event_raise(&control->kube,
                        pod_ref(ledger_pod(&control->ledger, node_input->pods.items[i])->pod),
                        false, "AttachingCard",
                        "it will fit on a card that %s gets from the fabric", state->name);
    if (node_input->pods.count || state->inventory_pods.count)
        queue_add(state->controller->node_queue, state->name);
    strings_done(&state->inventory_pods);
    state->inventory_pods = node_input->pods;
    state->inventory_until = now_ms() + PLAN_LIFETIME_MS;
    memcpy(state->inventory_sizes, node_input->sizes, sizeof node_input->sizes);
}

static void plan_batch(struct fabric_controller *controller, struct pod_info **waiting,
                       size_t count, bool is_trial)
{
    if (!controller->fabric.next || !controller->inventory->count ||
        !fabric_controller_may_act(controller))
        return;
    AUTO_FREE struct inventory_node *nodes = NULL;
    size_t n_nodes = 0;
    for (struct fabric_node_state *state = controller->nodes; state; state = state->hh.next)
        if (state->fabric_node.uid)
            *APPEND(nodes, n_nodes) = (struct inventory_node){
                &state->fabric_node, fabric_latest_record(state), .retry = &state->retry};
    struct control *control = controller->control;
    fabric_inventory_plan(&(struct inventory_input){controller->inventory, &control->ledger,
                                                    &control->settings, nodes, n_nodes, wall_ms(),
                                                    now_ms()},
                          waiting, count);
    for (size_t i = 0; i < n_nodes; i++)
        if (is_trial)
            strings_done(&nodes[i].pods);
        else
            take_plan(fabric_find_node(controller, nodes[i].fabric_node->name), &nodes[i]);
}

void fabric_provision(void *controller, struct pod_info **waiting, size_t count)
{
    plan_batch(controller, waiting, count, false);
}

void fabric_try_batch(void *controller, struct pod_info **waiting, size_t count)
{
    plan_batch(controller, waiting, count, true);
}

size_t fabric_inventory_requests(struct fabric_node_state *state,
                                 struct attach_request requests[MAX_INVENTORY_MODELS])
{
    const struct fabric_inventory *inventory = state->controller->inventory;
    bool awaited = false;
    for (size_t i = 0; now_ms() < state->inventory_until && i < state->inventory_pods.count; i++) {
        const struct pod_info *info =
            ledger_pod(&state->controller->control->ledger, state->inventory_pods.items[i]);
        awaited |= info && !info->allocations && !info->pod->leaving;
    }
    if (!awaited)
        strings_done(&state->inventory_pods);
    size_t count = 0;
    for (size_t m = 0; awaited && m < inventory->count; m++)
        if (state->inventory_sizes[m])
            requests[count++] = (struct attach_request){inventory->models[m].requester, "kerf-pool",
                                                        state->name, inventory->models[m].model,
                                                        .size = state->inventory_sizes[m]};
    return count;
}
