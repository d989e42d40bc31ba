#include "features/fabric/model/attach_request.h"

#include "core/request.h"
#include "features/fabric/model/card_model.h"

enum { MOST_MODEL = 100, MOST_NODES = 1000, MOST_LABEL = 63 };

/* An annotation that the composable resource operator puts on requests. */
#define OPERATOR_MARK "resourceVersionTargetNode"

const struct field_mask cro_mask[] = {
    KEEP("kind"),
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP("creationTimestamp"), KEEP("deletionTimestamp"), KEEP("finalizers"),
            KEEP("labels"),
            KEEP_IN("annotations", KEEP("kerf.io/*"), KEEP("cohdi.io/*"), KEEP(OPERATOR_MARK))),
    KEEP("spec"),
    KEEP("status"),
    {0},
};

static const char *text_or_empty(const json_t *object, const char *key)
{
    return text_or(json_text_at(object, key), "");
}

static char *nonempty_text(const json_t *object, const char *key)
{
    const char *text = json_text_at(object, key);
    if (!text || !*text)
        return NULL;
    return (char *)text;
}

bool cro_has_finalizer(const json_t *object)
{
    for_each_json (name, json_at(object, "metadata", "finalizers"))
        if (streq(json_string_value(name), CRO_FINALIZER))
            return true;
    return false;
}

const char *cro_target_node(const json_t *object)
{
    if (cro_is_resource(object))
        return text_or_empty(json_at(object, "spec"), "target_node");
    return text_or_empty(json_at(object, "spec"), "targetNode");
}

static int check_constraint(const char *type, const char *model, int64_t size, int64_t most,
                            struct error *err)
{
    if (!*type)
        return error_set(err, "it asks for nothing: expected the type gpu, with a model");
    if (!streq(type, "gpu"))
        return error_set(err, "the type \"%.40s\" is not supported: kerf attaches only gpu", type);
    if (card_model_matches(model, "") || strlen(model) > MOST_MODEL)
        return error_set(err, "model: expected 1 to %d characters, such as A100-40GB", MOST_MODEL);
    if (size < 0 || size > most)
        return error_set(err, "size: expected 0 to %lld", (long long)most);
    return 0;
}

/* Notes a card that the object's status shows as attached. `item` describes it, or is NULL. */
static void inherit(struct attach_request *request, const char *model, const json_t *item)
{
    char *uuid = nonempty_text(item, "device_id");
    if (request->inherited.count >= MAX_DEVICES || attached_cards_find(&request->inherited, uuid))
        return;
    struct attached_card card = {.requester = (char *)request->requester,
                                 .model = (char *)model,
                                 .block = nonempty_text(item, "cdi_device_id"),
                                 .shown = true};
    if (uuid && text_is_name(uuid))
        card.uuid = uuid;
    attached_cards_add(&request->inherited, card);
}

static void read_request(struct attach_request *request, const json_t *object, bool recorded)
{
    json_t *kinds = json_at(object, "spec", "resources", "scalar_resources");
    const json_t *gpu = json_at(kinds, "gpu"), *status = json_at(object, "status");
    const char *type = "gpu";
    if (!gpu)
        type = text_or(json_object_iter_key(json_object_iter(kinds)), "");
    request->model = text_or_empty(gpu, "model");
    request->size = json_int_at(gpu, "size");
    if (check_constraint(type, request->model, request->size, MAX_DEVICES, &request->problem) < 0)
        error_prepend(&request->problem, "spec.resources.scalar_resources");
    if (recorded)
        return;
    for_each_json (card, json_at(status, "cards"))
        if (streq(json_text_at(card, "node_name"), request->node) && nonempty_text(card, "model"))
            inherit(request, nonempty_text(card, "model"), card);
    /*
     * The operator that kerf replaces keeps no list of cards. Its state Pending means that it has
     * asked the fabric for them.
     */
    const json_t *annotations = json_at(object, "metadata", "annotations");
    const char *state = json_text_at(status, "state");
    bool from_operator = !json_at(annotations, REQUEST_NODE_UID) &&
                         (streq(state, "Online") ||
                          (streq(state, "Pending") && json_at(annotations, OPERATOR_MARK)));
    while (from_operator && !*request->problem.text &&
           (int64_t)request->inherited.count < request->size)
        inherit(request, request->model, NULL);
}

static void read_resource(struct attach_request *request, const json_t *object, bool recorded)
{
    const json_t *spec = json_at(object, "spec"), *status = json_at(object, "status");
    request->model = text_or_empty(spec, "model");
    request->size = 1;
    request->force |= json_is_true(json_at(spec, "force_detach"));
    if (check_constraint(text_or_empty(spec, "type"), request->model, 1, 1, &request->problem) < 0)
        return;
    if (json_at(object, "metadata", "labels", "cohdi.io/ready-to-detach-device-id"))
        error_write(&request->problem, "kerf detaches only cards that a request attached");
    else if (!recorded &&
             (nonempty_text(status, "device_id") || nonempty_text(status, "cdi_device_id") ||
              streq(json_text_at(status, "state"), "Online")))
        inherit(request, request->model, status);
}

void attach_request_read(struct attach_request *request, const char *requester,
                         const json_t *object, const struct fabric_node *fabric_node)
{
    const json_t *annotations = json_at(object, "metadata", "annotations");
    const char *force = json_text_at(annotations, REQUEST_FORCE);
    bool recorded =
        fabric_node && streq(json_text_at(annotations, REQUEST_NODE_UID), fabric_node->uid);
    *request = (struct attach_request){.requester = requester,
                                       .name = text_or_empty(json_at(object, "metadata"), "name"),
                                       .node = cro_target_node(object),
                                       .named = json_text_at(annotations, REQUEST_CARDS),
                                       .force = force && text_is_true(force)};
    if (cro_is_resource(object))
        read_resource(request, object, recorded);
    else
        read_request(request, object, recorded);
    if (cro_is_deleted(object)) {
        request->frozen = request->inherited.count && fabric_node;
        request->size = 0;
    } else {
        request->frozen =
            *request->problem.text || !cro_has_finalizer(object) || (fabric_node && !recorded);
    }
}

void attach_request_done(struct attach_request *request)
{
    attached_cards_done(&request->inherited);
}

void cro_list_ignored(const json_t *object, struct buf *out)
{
    json_t *resources = json_at(object, "spec", "resources"), *value;
    json_t *kinds = json_at(resources, "scalar_resources");
    const char *key;
    json_object_foreach (resources, key, value)
        if (value != kinds)
            buf_join(out, ", ", key);
    json_object_foreach (kinds, key, value) {
        AUTO_FREE char *name = xprintf("scalar_resources.%s", key);
        if (!streq(key, "gpu") && json_at(kinds, "gpu")) /* with no gpu, the status says so */
            buf_join(out, ", ", name);
    }
}

void attach_progress_done(struct attach_progress *progress)
{
    attached_cards_done(&progress->cards);
}

static const char *resource_state(const json_t *object, const struct attach_progress *progress)
{
    if (cro_is_deleted(object) && progress->busy)
        return "Detaching";
    if (cro_is_deleted(object))
        return "Deleting";
    if (progress->attached)
        return "Online";
    return "Attaching";
}

static json_t *resource_status(const json_t *object, const struct attach_progress *progress)
{
    struct attached_card card = {0};
    const char *note = NULL;
    if (progress->cards.count)
        card = progress->cards.items[0];
    if (*progress->note.text)
        note = progress->note.text;
    return json_pack("{ss ss? ss? ss?}", "state", resource_state(object, progress), "error", note,
                     "device_id", card.uuid, "cdi_device_id", card.block);
}

static const char *request_state(const struct attach_request *request, const json_t *object,
                                 const struct attach_progress *progress)
{
    if (cro_is_deleted(object))
        return "Cleanup";
    bool has_all =
        progress->attached == request->size && (int64_t)progress->cards.count == request->size;
    if (has_all && !*request->problem.text && !progress->changing)
        return "Online";
    return "Pending";
}

json_t *attach_request_status(const struct attach_request *request, const json_t *object,
                              const struct attach_progress *progress)
{
    if (cro_is_resource(object))
        return resource_status(object, progress);
    json_t *list = json_array();
    for_each_attached_card (card, &progress->cards)
        if (card->shown)
            json_array_append_new(list, json_pack("{ss ss ss* ss*}", "node_name", request->node,
                                                  "model", card->model, "device_id", card->uuid,
                                                  "cdi_device_id", card->block));
    struct error message;
    error_write(&message, "%lld of %lld attached%s%s", (long long)progress->attached,
                (long long)request->size, *progress->note.text ? ": " : "", progress->note.text);
    text_make_printable(message.text);
    return json_pack("{ss sI sI ss so}", "state", request_state(request, object, progress),
                     "wanted", (json_int_t)request->size, "attached",
                     (json_int_t)progress->attached, "message", message.text, "cards", list);
}

json_t *cro_declined_status(const json_t *object, const char *why)
{
    json_t *status = json_pack("{ss}", "state", "");
    json_object_update(status, json_at(object, "status"));
    if (cro_is_resource(object) || cro_is_parent(object))
        json_object_set_new(status, "error", json_string(why));
    else
        json_object_set_new(status, "message", json_string(why));
    return status;
}

void parent_request_read(struct parent_request *parent, const json_t *object)
{
    static const char *const amounts[N_CAPACITIES] = {"milli_cpu", "memory", "ephemeral_storage",
                                                      "allowed_pod_number"};
    const json_t *spec = json_at(object, "spec", "resource");
    *parent = (struct parent_request){
        .name = text_or_empty(json_at(object, "metadata"), "name"),
        .model = text_or_empty(spec, "model"),
        .target = text_or_empty(spec, "target_node"),
        .size = json_int_at(spec, "size"),
        .force = json_is_true(json_at(spec, "force_detach")),
        .one_per_node = streq(json_text_at(spec, "allocation_policy"), "differentnode"),
    };
    for (size_t i = 0; i < N_CAPACITIES; i++)
        parent->least[i] = max64(0, json_int_at(spec, "other_spec", amounts[i]));
    /* The operator compares milli_cpu with whole cores, so existing manifests mean cores by it. */
    if (parent->least[CAPACITY_CPU] < 1000)
        parent->least[CAPACITY_CPU] *= 1000;
    if (check_constraint(text_or_empty(spec, "type"), parent->model, parent->size,
                         parent->one_per_node ? MOST_NODES : MAX_DEVICES, &parent->problem) < 0)
        error_prepend(&parent->problem, "spec.resource");
    else if (strlen(parent->name) > MOST_LABEL)
        error_write(&parent->problem, "the name is also a label's value: at most %d characters",
                    MOST_LABEL);
    else if (parent->one_per_node && *parent->target)
        error_write(&parent->problem, "target_node cannot be set with the policy differentnode");
}

static const char *node_in_use(const json_t *object)
{
    const char *target = nonempty_text(json_at(object, "spec", "resource"), "target_node");
    json_t *children = json_at(object, "status", "resources");
    if (target)
        return target;
    return text_or_empty(json_object_iter_value(json_object_iter(children)), "node_name");
}

int parent_request_check(const json_t *object, json_t *others, struct error *err)
{
    struct parent_request parent, other;
    parent_request_read(&parent, object);
    if (parent.one_per_node && *parent.target)
        return error_set(err, "target_node cannot be set with the policy differentnode");
    const char *name;
    json_t *stored;
    json_object_foreach (others, name, stored) {
        parent_request_read(&other, stored);
        if (streq(name, parent.name) || !streq(other.model, parent.model) ||
            !json_equal(json_at(stored, "spec", "resource", "type"),
                        json_at(object, "spec", "resource", "type")))
            continue;
        if (parent.one_per_node && other.one_per_node)
            return error_set(err, "the request %s already spreads %.100s over nodes", name,
                             parent.model);
        if (!parent.one_per_node && streq(node_in_use(stored), parent.target))
            return error_set(err, "the request %s already asks for %.100s on %s", name,
                             parent.model, *parent.target ? parent.target : "any node");
    }
    return 0;
}
