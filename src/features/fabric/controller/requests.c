/* Keeps the finalizers and statuses of first-generation requests and of ComposableResources. */
#include "features/fabric/controller/controller.h"
#include "features/fabric/model/provisional_uuid.h"

json_t *fabric_request_object(const struct fabric_controller *controller, const char *requester)
{
    if (strchr(requester, '/'))
        return json_at(informer_store(controller->request_informer), requester);
    return json_at(informer_store(controller->resource_informer), requester);
}

static struct fabric_node_state *find_existing_node(const struct fabric_controller *controller,
                                                    const char *name)
{
    struct fabric_node_state *state = fabric_find_node(controller, name);
    return state && state->fabric_node.uid ? state : NULL;
}

void fabric_load_request(const struct fabric_controller *controller, struct attach_request *request,
                         const char *requester, const json_t *object)
{
    const struct fabric_node_state *state = find_existing_node(controller, cro_target_node(object));
    attach_request_read(request, requester, object, state ? &state->fabric_node : NULL);
    if (controller->fabric.provider.lacks_uuids)
        provisional_uuid_drop(request, object, informer_store(controller->resource_informer));
}

static bool record_names(const struct fabric_node_state *state, const char *requester)
{
    for_each_attached_card (card, &state->fabric_node.record.cards)
        if (streq(card->requester, requester))
            return true;
    return streq(state->fabric_node.record.change.requester, requester);
}

bool fabric_request_concerns(const struct fabric_node_state *state, const char *requester,
                             const json_t *object)
{
    return !cro_is_parent(object) &&
           (streq(cro_target_node(object), state->name) || record_names(state, requester));
}

void fabric_queue_requests_of(struct fabric_node_state *state)
{
    struct fabric_controller *controller = state->controller;
    json_t *stores[] = {informer_store(controller->request_informer),
                        informer_store(controller->resource_informer)};
    const char *requester;
    json_t *object;
    for (size_t i = 0; i < LENGTH(stores); i++)
        json_object_foreach (stores[i], requester, object)
            if (fabric_request_concerns(state, requester, object))
                queue_add_after(controller->request_queue, requester, STATUS_MS);
}

void fabric_queue_nodes_of(struct fabric_controller *controller, const char *requester)
{
    const char *target = cro_target_node(fabric_request_object(controller, requester));
    for (const struct fabric_node_state *state = controller->nodes; state; state = state->hh.next)
        if (streq(state->name, target) || record_names(state, requester))
            queue_add(controller->node_queue, state->name);
}

static void gather_progress(struct fabric_controller *controller, const json_t *object,
                            const struct attach_request *request, struct attach_progress *progress)
{
    for (struct fabric_node_state *state = controller->nodes; state; state = state->hh.next) {
        if (!state->fabric_node.uid || !fabric_request_concerns(state, request->requester, object))
            continue;
        struct attach_input input = fabric_attach_input(state);
        input.requests = request;
        input.n_requests = 1;
        attach_progress_add(&input, request, progress);
    }
    if (*request->problem.text && !progress->changing)
        progress->note = request->problem;
    else if (!find_existing_node(controller, request->node) && !progress->changing)
        error_write(&progress->note, "node \"%.253s\" does not exist", request->node);
    else
        return;
    progress->troubled = true;
}

/* The machine may still be running pods, and nothing can drain it, so its cards stay attached. */
static void warn_of_lost_node(struct fabric_controller *controller, const json_t *object,
                              const struct attach_request *request)
{
    for_each_attached_card (card, &request->inherited) {
        AUTO_FREE char *text = xprintf("node %s is gone, so its card %s was not detached",
                                       request->node, text_or(card->block, card->model));
        cro_event(controller, object, true, "NodeGone", text);
    }
}

static void warn_of_ignored_fields(struct fabric_controller *controller, const json_t *object)
{
    AUTO(buf) fields = {0};
    cro_list_ignored(object, &fields);
    if (!fields.length)
        return;
    AUTO_FREE char *text = xprintf("kerf attaches only gpu, and does not read these of "
                                   "spec.resources: %s",
                                   fields.data);
    cro_event(controller, object, true, "FieldIgnored", text);
}

/*
 * Annotates the object with its Node's UID. From then on, that Node's record alone says which cards
 * the request has. Returns true if it has taken over the work.
 */
static bool record_node(struct fabric_controller *controller, const json_t *object,
                        const struct fabric_node_state *state, struct work *work)
{
    if (!state || streq(json_text_at(object, "metadata", "annotations", REQUEST_NODE_UID),
                        state->fabric_node.uid))
        return false;
    cro_patch(controller, object,
              json_pack("{s{s{ss}}}", "metadata", "annotations", REQUEST_NODE_UID,
                        state->fabric_node.uid),
              work);
    return true;
}

static void serve(struct fabric_controller *controller, const json_t *object,
                  const struct attach_request *request, struct work *work)
{
    const struct fabric_node_state *state = find_existing_node(controller, request->node);
    AUTO(attach_progress) progress = {0};
    gather_progress(controller, object, request, &progress);
    bool leaving = cro_is_deleted(object);
    if (!leaving && cro_set_finalizer(controller, object, true, work))
        return;
    /* Until the Node's record has taken the cards over, only the status lists them. */
    if (state && request->inherited.count && !progress.cards.count) {
        work_retry_after(work, 1000);
        return;
    }
    if (record_node(controller, object, state, work))
        return;
    json_t *status = attach_request_status(request, object, &progress);
    /* With no Node there is no record, so the status must go on listing the cards. */
    static const char *const card_keys[] = {"cards", "device_id", "cdi_device_id"};
    for (size_t i = 0; !state && i < LENGTH(card_keys); i++)
        if (json_at(object, "status", card_keys[i]))
            json_object_set(status, card_keys[i], json_at(object, "status", card_keys[i]));
    if (cro_set_status(controller, object, status, progress.troubled, work)) {
        warn_of_ignored_fields(controller, object);
        return;
    }
    if (leaving && !progress.busy && !state)
        warn_of_lost_node(controller, object, request);
    if (leaving && !progress.busy && cro_set_finalizer(controller, object, false, work))
        return;
    /* A change that runs on another node, or waits for a call, does not queue the request. */
    if (progress.changing)
        work_retry_after(work, 1000);
    else
        work_done(work);
}

void fabric_sync_request(void *arg, struct work *work)
{
    struct fabric_controller *controller = arg;
    const json_t *object = fabric_request_object(controller, work_key(work));
    if (!object || !fabric_controller_may_act(controller) ||
        (cro_is_deleted(object) && !cro_has_finalizer(object))) {
        work_done(work);
        return;
    }
    AUTO(attach_request) request = {0};
    fabric_load_request(controller, &request, work_key(work), object);
    bool has_node_uid = json_at(object, "metadata", "annotations", REQUEST_NODE_UID);
    if (!controller->fabric.next)
        cro_decline(controller, object, controller->fabric.why_none.text, work);
    else if (cro_is_resource(object) && *request.problem.text && !has_node_uid)
        cro_decline(controller, object, request.problem.text, work);
    else
        serve(controller, object, &request, work);
}
