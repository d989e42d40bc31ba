#include "model/claim.h"

#include "model/request.h"

enum { MOST_MODEL = 100, MOST_SPREAD = 1000, MOST_LABEL = 63 };

#define OPERATOR_MARK "resourceVersionTargetNode"

const struct json_shape claim_shape[] = {
    KEEP("kind"),
    SHAPE("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),
          KEEP("creationTimestamp"), KEEP("deletionTimestamp"), KEEP("finalizers"), KEEP("labels"),
          SHAPE("annotations", KEEP("kerf.io/*"), KEEP("cohdi.io/*"), KEEP(OPERATOR_MARK))),
    KEEP("spec"),
    KEEP("status"),
    {0},
};

static const char *text_or_empty(const json_t *object, const char *key)
{
    const char *text = json_text_at(object, key);
    return text ? text : "";
}

static char *filled(const json_t *object, const char *key)
{
    const char *text = json_text_at(object, key);
    return text && *text ? (char *)text : NULL;
}

static bool is_resource(const json_t *object)
{
    return json_at(object, "spec", "type");
}

bool has_finalizer(const json_t *object)
{
    for_each_json (name, json_at(object, "metadata", "finalizers"))
        if (streq(json_string_value(name), CRO_FINALIZER))
            return true;
    return false;
}

const char *claim_node(const json_t *object)
{
    return text_or_empty(json_at(object, "spec"),
                         is_resource(object) ? "target_node" : "targetNode");
}

static int check_wish(const char *type, const char *model, int64_t size, int64_t most,
                      struct error *err)
{
    if (!streq(type, "gpu"))
        return error_set(err, "the type \"%.40s\" is not supported: kerf attaches only gpu", type);
    if (model_matches(model, "") || strlen(model) > MOST_MODEL)
        return error_set(err, "model: expected 1 to %d characters, such as A100-40GB", MOST_MODEL);
    if (size < 0 || size > most)
        return error_set(err, "size: expected 0 to %lld", (long long)most);
    return 0;
}

static void inherit(struct claim *claim, const char *model, const json_t *card)
{
    char *uuid = filled(card, "device_id");
    if (claim->inherited.count < MAX_CARDS && !guests_find(&claim->inherited, uuid))
        guests_add(&claim->inherited,
                   (struct guest){(char *)claim->owner, (char *)model,
                                  filled(card, "cdi_device_id"),
                                  .uuid = uuid && text_is_name(uuid) ? uuid : NULL, .shown = true});
}

static void read_request(struct claim *claim, const json_t *object, bool recorded)
{
    json_t *kinds = json_at(object, "spec", "resources", "scalar_resources");
    const json_t *gpu = json_at(kinds, "gpu"), *status = json_at(object, "status");
    const char *other =
        json_object_size(kinds) ? json_object_iter_key(json_object_iter(kinds)) : "";
    claim->model = text_or_empty(gpu, "model");
    claim->size = json_int_at(gpu, "size");
    if (check_wish(gpu ? "gpu" : other, claim->model, claim->size, MAX_CARDS, &claim->problem) < 0)
        error_prepend(&claim->problem, "spec.resources.scalar_resources");
    if (recorded)
        return;
    for_each_json (card, json_at(status, "cards"))
        if (streq(json_text_at(card, "node_name"), claim->node) && filled(card, "model"))
            inherit(claim, filled(card, "model"), card);
    /* The operator that kerf replaces keeps no list of cards. Its Pending means: asked for. */
    const json_t *annotations = json_at(object, "metadata", "annotations");
    const char *state = json_text_at(status, "state");
    bool from_operator = !json_at(annotations, CLAIM_NODE_UID) &&
                         (streq(state, "Online") ||
                          (streq(state, "Pending") && json_at(annotations, OPERATOR_MARK)));
    while (from_operator && !*claim->problem.text && (int64_t)claim->inherited.count < claim->size)
        inherit(claim, claim->model, NULL);
}

static void read_resource(struct claim *claim, const json_t *object, bool recorded)
{
    const json_t *spec = json_at(object, "spec"), *status = json_at(object, "status");
    claim->model = text_or_empty(spec, "model");
    claim->size = 1;
    claim->force |= json_is_true(json_at(spec, "force_detach"));
    if (check_wish(text_or_empty(spec, "type"), claim->model, 1, 1, &claim->problem) < 0)
        return;
    if (json_at(object, "metadata", "labels", "cohdi.io/ready-to-detach-device-id"))
        error_write(&claim->problem, "kerf detaches only cards that a request attached");
    else if (!recorded && (filled(status, "device_id") || filled(status, "cdi_device_id") ||
                           streq(json_text_at(status, "state"), "Online")))
        inherit(claim, claim->model, status);
}

void claim_read(struct claim *claim, const char *owner, const json_t *object,
                const struct berth *berth)
{
    const json_t *annotations = json_at(object, "metadata", "annotations");
    const char *force = json_text_at(annotations, CLAIM_FORCE);
    bool recorded = berth && streq(json_text_at(annotations, CLAIM_NODE_UID), berth->uid);
    *claim = (struct claim){.owner = owner,
                            .name = text_or_empty(json_at(object, "metadata"), "name"),
                            .node = claim_node(object),
                            .named = json_text_at(annotations, CLAIM_CARDS),
                            .force = force && text_is_true(force)};
    (is_resource(object) ? read_resource : read_request)(claim, object, recorded);
    claim->frozen = is_leaving(object)
                        ? claim->inherited.count && berth
                        : *claim->problem.text || !has_finalizer(object) || (berth && !recorded);
    if (is_leaving(object))
        claim->size = 0;
}

void claim_done(struct claim *claim)
{
    guests_done(&claim->inherited);
}

void progress_done(struct progress *progress)
{
    guests_done(&progress->held);
}

static json_t *resource_status(const json_t *object, const struct progress *progress)
{
    const struct guest *card = progress->held.count ? progress->held.items : &(struct guest){0};
    const char *state = !is_leaving(object) ? progress->attached ? "Online" : "Attaching"
                        : progress->busy    ? "Detaching"
                                            : "Deleting";
    return json_pack("{ss ss? ss? ss?}", "state", state, "error",
                     *progress->note.text ? progress->note.text : NULL, "device_id", card->uuid,
                     "cdi_device_id", card->block);
}

json_t *claim_status(const struct claim *claim, const json_t *object,
                     const struct progress *progress)
{
    if (is_resource(object))
        return resource_status(object, progress);
    json_t *cards = json_array();
    bool settled = progress->attached == claim->size && !*claim->problem.text &&
                   (int64_t)progress->held.count == claim->size && !progress->changing;
    for_each_guest (guest, &progress->held)
        if (guest->shown)
            json_array_append_new(cards, json_pack("{ss ss ss* ss*}", "node_name", claim->node,
                                                   "model", guest->model, "device_id", guest->uuid,
                                                   "cdi_device_id", guest->block));
    struct error message;
    error_write(&message, "%lld of %lld attached%s%s", (long long)progress->attached,
                (long long)claim->size, *progress->note.text ? ": " : "", progress->note.text);
    text_make_printable(message.text);
    return json_pack("{ss sI sI ss so}", "state",
                     is_leaving(object) ? "Cleanup"
                     : settled          ? "Online"
                                        : "Pending",
                     "wanted", (json_int_t)claim->size, "attached", (json_int_t)progress->attached,
                     "message", message.text, "cards", cards);
}

json_t *unserved_status(const json_t *object, const char *why)
{
    json_t *status = json_pack("{ss}", "state", "");
    json_object_update(status, json_at(object, "status"));
    json_object_set_new(status, is_resource(object) || is_demand(object) ? "error" : "message",
                        json_string(why));
    return status;
}

void demand_read(struct demand *demand, const json_t *object)
{
    static const char *const amounts[N_BERTH_AMOUNTS] = {"milli_cpu", "memory", "ephemeral_storage",
                                                         "allowed_pod_number"};
    const json_t *spec = json_at(object, "spec", "resource");
    *demand = (struct demand){
        .name = text_or_empty(json_at(object, "metadata"), "name"),
        .model = text_or_empty(spec, "model"),
        .target = text_or_empty(spec, "target_node"),
        .size = json_int_at(spec, "size"),
        .force = json_is_true(json_at(spec, "force_detach")),
        .spread = streq(json_text_at(spec, "allocation_policy"), "differentnode"),
    };
    for (size_t i = 0; i < N_BERTH_AMOUNTS; i++)
        demand->least[i] = max64(0, json_int_at(spec, "other_spec", amounts[i]));
    /* Existing manifests mean whole cores by it. */
    demand->least[BERTH_CPU] *= demand->least[BERTH_CPU] < 1000 ? 1000 : 1;
    if (check_wish(text_or_empty(spec, "type"), demand->model, demand->size,
                   demand->spread ? MOST_SPREAD : MAX_CARDS, &demand->problem) < 0)
        error_prepend(&demand->problem, "spec.resource");
    else if (strlen(demand->name) > MOST_LABEL)
        error_write(&demand->problem, "the name is also a label's value: at most %d characters",
                    MOST_LABEL);
    else if (demand->spread && *demand->target)
        error_write(&demand->problem, "target_node cannot be set with the policy differentnode");
}

static const char *node_in_use(const json_t *object)
{
    const char *target = filled(json_at(object, "spec", "resource"), "target_node");
    json_t *children = json_at(object, "status", "resources");
    return target ? target
                  : text_or_empty(json_object_iter_value(json_object_iter(children)), "node_name");
}

int demand_check(const json_t *object, json_t *others, struct error *err)
{
    struct demand demand, other;
    demand_read(&demand, object);
    if (demand.spread && *demand.target)
        return error_set(err, "target_node cannot be set with the policy differentnode");
    const char *name;
    json_t *stored;
    json_object_foreach (others, name, stored) {
        demand_read(&other, stored);
        if (streq(name, demand.name) || !streq(other.model, demand.model) ||
            !json_equal(json_at(stored, "spec", "resource", "type"),
                        json_at(object, "spec", "resource", "type")))
            continue;
        if (demand.spread && other.spread)
            return error_set(err, "the request %s already spreads %.100s over nodes", name,
                             demand.model);
        if (!demand.spread && streq(node_in_use(stored), demand.target))
            return error_set(err, "the request %s already asks for %.100s on %s", name,
                             demand.model, *demand.target ? demand.target : "any node");
    }
    return 0;
}
