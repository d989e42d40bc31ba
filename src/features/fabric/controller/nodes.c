/* Runs the state machine for each node, and carries out its actions. */
#include <assert.h>

#include "features/fabric/controller/controller.h"

enum { EVICT_AGAIN_MS = 2000, TAINT_POLL_MS = 1000 };

struct fabric_node_state *fabric_find_node(const struct fabric_controller *controller,
                                           const char *name)
{
    struct fabric_node_state *state;
    HASH_FIND_STR(controller->nodes, name, state);
    return state;
}

struct object_ref fabric_node_ref(const struct fabric_node_state *state)
{
    return (struct object_ref){"Node", NULL, state->name, state->fabric_node.uid};
}

static void warn_of_inventory_cards(const struct fabric_node_state *state)
{
    struct control *control = state->controller->control;
    for_each_attached_card (card, &state->fabric_node.record.cards)
        if (text_starts(card->requester, INVENTORY_REQUESTER) && control_may_act(control))
            event_raise(&control->kube, fabric_node_ref(state), true, "NodeGone",
                        "the Node is gone, so the pool's card %s was not detached",
                        text_or(card->block, card->model));
}

static bool has_cards_or_change(const struct fabric_record *record)
{
    return record->cards.count || record->change.step;
}

void fabric_put_node(struct fabric_controller *controller, const char *name, const json_t *node)
{
    struct fabric_node_state *state = fabric_find_node(controller, name);
    if (!state && !node)
        return;
    if (!state) {
        state = NEW(fabric_node_state);
        *state = (struct fabric_node_state){xstrdup(name), controller, .evicted = json_object()};

        HASH_ADD_KEYPTR(hh, controller->nodes, state->name, strlen(name), state);
    }
    if (!node)
        warn_of_inventory_cards(state);
    bool had_cards = has_cards_or_change(&state->fabric_node.record);
    fabric_queue_requests_of(state); /* now, because the new record may no longer name them */
    fabric_node_done(&state->fabric_node);
    if (node)
        fabric_node_read(&state->fabric_node, node, &controller->control->settings,
                         controller->inventory_label);
    if (!streq(state->fabric_node.version, state->written_over))
        free(MOVE(state->written_over));
    bool anything_requested = state->inventory_pods.count ||
                              json_object_size(informer_store(controller->request_informer)) ||
                              json_object_size(informer_store(controller->resource_informer));
    if (!node || had_cards || has_cards_or_change(&state->fabric_node.record) ||
        state->fabric_node.fault || anything_requested)
        queue_add(controller->node_queue, name);
    const char *key;
    json_t *request;
    json_object_foreach (informer_store(controller->request_informer), key, request)
        if (!node && cro_is_parent(request))
            queue_add(controller->parent_queue, key);
}

static void free_node(struct fabric_node_state *state)
{
    assert(!state->work);
    HASH_DEL(state->controller->nodes, state);
    fabric_retry_state_done(&state->retry);
    attach_action_done(&state->action);
    strings_done(&state->inventory_pods);
    json_decref(state->evicted);
    free(state->written_over);
    free(state->name);
    free(state);
}

const struct fabric_record *fabric_latest_record(const struct fabric_node_state *state)
{
    if (state->action.write && (state->work || state->written_over))
        return &state->action.next;
    return &state->fabric_node.record;
}

struct attach_input fabric_attach_input(struct fabric_node_state *state)
{
    const struct fabric_controller *controller = state->controller;
    return (struct attach_input){.fabric_node = &state->fabric_node,
                                 .node = ledger_node(&controller->control->ledger, state->name),
                                 .published = fabric_published(state),
                                 .retry = &state->retry,
                                 .names_cards = controller->fabric.provider.names_cards,
                                 .asks_once = controller->fabric.provider.asks_once,
                                 .now = wall_ms(),
                                 .step_timeout = controller->step_timeout,
                                 .idle_time = controller->idle_time,
                                 .check_period = controller->check_period};
}

static bool has_namesake(const struct fabric_node_state *state)
{
    size_t length = strcspn(state->name, ".");
    for (const struct fabric_node_state *other = state->controller->nodes; other;
         other = other->hh.next)
        if (other != state && other->fabric_node.uid &&
            strncmp(other->name, state->name, length) == 0 && strchr(".", other->name[length]))
            return true;
    return false;
}

static void plan(struct fabric_node_state *state)
{
    struct fabric_controller *controller = state->controller;
    json_t *stores[] = {informer_store(controller->request_informer),
                        informer_store(controller->resource_informer)};
    struct attach_request inventory[MAX_INVENTORY_MODELS];
    AUTO_FREE struct attach_request *requests = NULL;
    AUTO(strings) taken = {0};
    size_t count = 0;
    const char *requester;
    json_t *object;
    for (size_t i = 0; i < LENGTH(stores); i++)
        json_object_foreach (stores[i], requester, object)
            if (fabric_request_concerns(state, requester, object))
                fabric_load_request(controller, APPEND(requests, count), requester, object);
    for (size_t i = 0, n = fabric_inventory_requests(state, inventory); i < n; i++)
        *APPEND(requests, count) = inventory[i];
    /* Blocks that other nodes have chosen matter only when there is a list to choose from. */
    for (const struct fabric_node_state *other = controller->nodes;
         state->retry.answer.findings && other; other = other->hh.next)
        for_each_attached_card (card, &fabric_latest_record(other)->cards)
            if (card->block)
                strings_add(&taken, card->block);

    struct attach_input input = fabric_attach_input(state);
    input.requests = requests;
    input.n_requests = count;
    input.taken = &taken;
    input.lacks_taint = !fabric_tend_taint(state);
    attach_action_done(&state->action);
    attach_plan(&input, &state->action);
    if (input.lacks_taint && (!state->action.again_ms || state->action.again_ms > TAINT_POLL_MS))
        state->action.again_ms = TAINT_POLL_MS;
    if (state->action.operation.kind)
        state->action.operation.has_namesake = has_namesake(state);
    for (size_t i = 0; i < count; i++)
        attach_request_done(&requests[i]);
}

static void raise_event(struct fabric_node_state *state)
{
    const struct attach_action *action = &state->action;
    if (action->reason)
        event_raise(&state->controller->control->kube, fabric_node_ref(state), action->warning,
                    action->reason, "%s", action->event_text.text);
}

static void on_record_written(void *arg, const struct kube_reply *reply)
{
    struct fabric_node_state *state = arg;
    if (reply->ok) {
        raise_event(state);
    } else {
        free(MOVE(state->written_over));
        if (reply->status != 409) {
            error_write(&state->retry.note, "writing the Node: %s", reply->why.text);
            state->retry.troubled = true;
        }
    }
    work_written(MOVE(state->work), reply);
}

static void on_operation_done(void *arg)
{
    struct fabric_node_state *state = arg;
    fabric_retry_take_answer(&state->retry, &state->action.operation, wall_ms());
    work_retry_after(MOVE(state->work), 0);
}

static void on_confirmed(void *arg, const struct kube_reply *reply)
{
    struct fabric_node_state *state = arg;
    if (reply->ok)
        fabric_client_run(&state->controller->fabric, &state->action.operation, on_operation_done,
                          state);
    else
        work_written(MOVE(state->work), reply);
}

static void patch_node(struct fabric_node_state *state, json_t *patch, kube_done_fn *done)
{
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", state->name);
    kube_write(&state->controller->control->kube, "PATCH", path, patch, done, state);
}

struct fabric_eviction {
    struct fabric_controller *controller;
    char *node, *uid;
};

static void on_evicted(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct fabric_eviction *eviction = arg;
    AUTO_FREE char *node = eviction->node, *uid = eviction->uid;
    struct fabric_node_state *state = fabric_find_node(eviction->controller, node);
    if (!state)
        return;
    json_object_set_new(state->evicted, uid, json_integer(now_ms() + EVICT_AGAIN_MS));
    if (!reply->ok && reply->status != 404)
        fabric_messages_set(&state->retry.eviction_errors, uid, reply->why.text);
}

static void evict(struct fabric_node_state *state, const char *uid)
{
    struct control *control = state->controller->control;
    const struct pod_info *info = ledger_pod(&control->ledger, uid);
    if (!info || info->pod->leaving || json_int_at(state->evicted, uid) > now_ms())
        return;
    if (!json_at(state->evicted, uid))
        event_raise(&control->kube, pod_ref(info->pod), false, "CardsChanging",
                    "it is evicted, because the cards of node %s change for %s", state->name,
                    state->fabric_node.record.change.requester);
    json_object_set_new(state->evicted, uid, json_integer(FOREVER));
    struct fabric_eviction *eviction = NEW(fabric_eviction);
    *eviction = (struct fabric_eviction){state->controller, xstrdup(state->name), xstrdup(uid)};
    kube_evict(&control->kube, info->pod->namespace, info->pod->name, uid, on_evicted, eviction);
}

static void carry_out(struct fabric_node_state *state, struct work *work)
{
    struct attach_action *action = &state->action;
    assert(!state->work); /* the queue runs one piece of work for a node at a time */
    state->work = work;
    if (action->write) {
        set_string(&state->written_over, state->fabric_node.version);
        patch_node(state, fabric_node_patch(&state->fabric_node, &action->next), on_record_written);
        return;
    }
    raise_event(state);
    if (action->operation.kind == FABRIC_OP_ATTACH || action->operation.kind == FABRIC_OP_DETACH) {
        /* This patch changes nothing, but fails if the record that we acted on is out of date. */
        patch_node(state,
                   json_pack("{s{ss}}", "metadata", "resourceVersion", state->fabric_node.version),
                   on_confirmed);
        return;
    }
    if (action->operation.kind) {
        fabric_client_run(&state->controller->fabric, &action->operation, on_operation_done, state);
        return;
    }
    for (size_t i = 0; i < action->evictions.count; i++)
        evict(state, action->evictions.items[i]);
    if (action->again_ms)
        work_retry_after(MOVE(state->work), action->again_ms);
    else
        work_done(MOVE(state->work));
}

void fabric_sync_node(void *arg, struct work *work)
{
    struct fabric_controller *controller = arg;
    struct fabric_node_state *state = fabric_find_node(controller, work_key(work));
    if (state && !state->fabric_node.uid) {
        free_node(state);
        state = NULL;
    }
    if (!state || state->written_over || !fabric_controller_may_act(controller)) {
        work_done(work);
        return;
    }
    if (state->fabric_node.fault)
        event_raise(&controller->control->kube, fabric_node_ref(state), true, "MalformedAnnotation",
                    "%s", state->fabric_node.fault);
    if (!state->fabric_node.record.change.step)
        json_object_clear(state->evicted);
    plan(state);
    fabric_queue_requests_of(state);
    carry_out(state, work);
}
