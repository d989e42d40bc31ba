/*
 * NEC's CDIM. Its configuration manager lists devices and their links. Its second server runs one
 * "apply" at a time, which connects a GPU to a node's adapter or disconnects it.
 *
 * The list follows an apply only after a while, and an apply can be suspended and resumed days
 * later. So a change is over only when the list shows it, and a missing link proves nothing while
 * an apply for the card is unfinished.
 */
#include <strings.h>

#include "features/fabric/client/machine_id.h"

enum { MOST_FREE_CARDS = 64 };

#define API "/cdim/api/v1"
#define HOST_ADAPTER "sourceFabricAdapter"
#define IO_ADAPTER "destinationFabricAdapter"

#define RESOURCE_FIELDS                                                                  \
    KEEP("detected"), KEEP("nodeIDs"), KEEP_IN("annotation", KEEP("available")),         \
        KEEP_IN("device", KEEP("deviceID"), KEEP("type"), KEEP("model"), KEEP("status"), \
                KEEP("links"),                                                           \
                KEEP_IN("attribute", KEEP_IN("deviceSpecificInformation", KEEP("status"))))

static const struct field_mask manager_mask[] = {
    RESOURCE_FIELDS,
    KEEP_IN("resource", RESOURCE_FIELDS),
    KEEP_IN("resources", RESOURCE_FIELDS),
    KEEP_IN("nodes", KEEP("id"), KEEP_IN("resources", RESOURCE_FIELDS)),
    {0},
};

#define APPLY_FIELDS KEEP("applyID"), KEEP("status"), KEEP("rollbackStatus"), KEEP("procedures")

static const struct field_mask apply_mask[] = {
    APPLY_FIELDS,
    KEEP_IN("applyResults", APPLY_FIELDS),
    {0},
};

/* The node in the fabric. The strings last as long as the exchange's reads. */
struct nec_node {
    const char *id, *adapter;
};

/* The operator compares all of this API's words without regard to case. */
static bool is(const char *text, const char *word)
{
    return text && strcasecmp(text, word) == 0;
}

static const char *id_of(const json_t *resource)
{
    return json_text_at(resource, "device", "deviceID");
}

static const char *link_of(const json_t *resource, const char *type)
{
    for_each_json (link, json_at(resource, "device", "links"))
        if (is(json_text_at(link, "type"), type))
            return text_or(json_text_at(link, "deviceID"), "");
    return NULL;
}

static bool is_adapter(const json_t *resource, const char *type, const char *role)
{
    const json_t *device = json_at(resource, "device");
    return is(json_text_at(device, "type"), type) &&
           is(json_text_at(device, "attribute", "deviceSpecificInformation", "status"), role);
}

static bool is_detected(const json_t *resource)
{
    return json_is_true(json_at(resource, "detected"));
}

static bool is_healthy(const json_t *resource)
{
    return is(json_text_at(resource, "device", "status", "state"), "enabled") &&
           is(json_text_at(resource, "device", "status", "health"), "ok");
}

static bool is_connected(const json_t *card)
{
    return link_of(card, "eeio") || link_of(card, IO_ADAPTER) ||
           json_array_size(json_at(card, "nodeIDs"));
}

static bool is_free(const json_t *card, const char *model)
{
    return is(json_text_at(card, "device", "type"), "gpu") &&
           is(json_text_at(card, "device", "model"), model) && is_detected(card) &&
           is_healthy(card) && !is_connected(card) && fabric_id_is_valid(id_of(card)) &&
           !json_is_false(json_at(card, "annotation", "available"));
}

static bool is_on_node(const json_t *card, const struct nec_node *node)
{
    if (!link_of(card, IO_ADAPTER))
        return false;
    for_each_json (id, json_at(card, "nodeIDs"))
        if (is(json_string_value(id), node->id))
            return true;
    return streq(link_of(card, IO_ADAPTER), node->adapter);
}

/* The array under `key` in a list of the configuration manager; NULL if the back end must return.
 */
static const json_t *read_list(struct fabric_exchange *exchange, const char *key)
{
    AUTO_FREE char *path = xprintf(API "/%s?detail=true", key);
    const json_t *reply =
        fabric_exchange_read(exchange, (struct fabric_call){.path = path, .mask = manager_mask});
    if (reply && !json_is_array(json_at(reply, key)))
        return fabric_exchange_end(exchange, FABRIC_FAILED, "GET %s: no list of %s", path, key);
    return json_at(reply, key);
}

/* The caller frees it. */
static char *path_of(const char *collection, const char *id)
{
    AUTO(buf) encoded = {0};
    text_add_url_encoded(&encoded, id);
    return xprintf(API "/%s/%s", collection, buf_text(&encoded));
}

/* As fabric_exchange_read(). */
static const json_t *read_resource(struct fabric_exchange *exchange, const char *id)
{
    AUTO_FREE char *path = path_of("resources", id);
    const json_t *reply =
        fabric_exchange_read(exchange, (struct fabric_call){.path = path, .mask = manager_mask});
    if (json_is_object(json_at(reply, "resource")))
        reply = json_at(reply, "resource");
    if (json_is_object(reply) && !is(id_of(reply), id))
        return fabric_exchange_end(exchange, FABRIC_FAILED, "GET %s: not that device", path);
    return reply;
}

/* The node's own adapter. One that is not detected is taken last: the machine may be off. */
static const char *host_adapter_of(const json_t *node)
{
    const char *undetected = NULL;
    for_each_json (resource, json_at(node, "resources")) {
        if (!is_adapter(resource, HOST_ADAPTER, "eesv") || !fabric_id_is_valid(id_of(resource)))
            continue;
        if (is_detected(resource))
            return id_of(resource);
        undetected = id_of(resource);
    }
    return undetected;
}

/* The adapter to which the node's cards are connected. NULL if the back end must return. */
static const char *find_adapter(struct fabric_exchange *exchange, const char *node_id)
{
    const json_t *nodes = read_list(exchange, "nodes"), *node = NULL;
    if (!nodes)
        return NULL;
    for_each_json (each, nodes)
        if (is(json_text_at(each, "id"), node_id))
            node = each;
    const char *host_id = host_adapter_of(node), *id = NULL;
    const json_t *host = json_null(), *adapter = json_null();
    if (host_id)
        host = read_resource(exchange, host_id);
    id = link_of(host, IO_ADAPTER);
    if (fabric_id_is_valid(id))
        adapter = read_resource(exchange, id);
    if (!host || !adapter)
        return NULL;
    if (is_adapter(adapter, IO_ADAPTER, "eeio"))
        return id;
    if (!node)
        fabric_exchange_end(exchange, machine_unknown(exchange),
                            "the fabric has no node %s, which is the providerID of Node %s",
                            node_id, exchange->operation->node);
    else
        fabric_exchange_end(
            exchange, machine_unknown(exchange),
            "the fabric's node %s has no " HOST_ADAPTER " that leads to a " IO_ADAPTER, node_id);
    return NULL;
}

/* False if the back end must return. The list of all nodes is too long for every health check. */
static bool find_node(struct fabric_exchange *exchange, struct nec_node *node)
{
    node->id = machine_id_by_provider_id(exchange, "");
    if (!node->id)
        return false;
    node->adapter = json_text_at(exchange->systems, node->id);
    if (node->adapter && exchange->operation->kind == FABRIC_OP_CHECK)
        return true;
    node->adapter = find_adapter(exchange, node->id);
    if (node->adapter)
        json_object_set_new(exchange->systems, node->id, json_string(node->adapter));
    return node->adapter;
}

/* The latest applies, newest first, under "applyResults". JSON null if the server lists none. */
static const json_t *read_applies(struct fabric_exchange *exchange)
{
    return fabric_exchange_read(
        exchange, (struct fabric_call){.path = (char *)API "/layout-apply?fields=procedures",
                                       .service = FABRIC_APPLIER,
                                       .mask = apply_mask,
                                       .optional = true});
}

/*
 * The apply of this exchange, or else the card's latest if it has this procedure and is not known
 * from before. JSON null if there is none, and NULL if the back end must return.
 */
static const json_t *find_apply(struct fabric_exchange *exchange, const struct nec_node *node,
                                const char *card_id, const char *verb)
{
    const char *own = json_text_at(exchange->reply, "applyID");
    if (strings_has(&exchange->asked, card_id) && fabric_id_is_valid(own)) {
        AUTO_FREE char *path = path_of("layout-apply", own);
        return fabric_exchange_read(
            exchange,
            (struct fabric_call){.path = path, .service = FABRIC_APPLIER, .mask = apply_mask});
    }
    const json_t *list = read_applies(exchange);
    for_each_json (apply, json_at(list, "applyResults")) {
        if (strings_has(&exchange->operation->attempt.known,
                        text_or(json_text_at(apply, "applyID"), "")) &&
            exchange->operation->kind == FABRIC_OP_ATTACH)
            break;
        for_each_json (procedure, json_at(apply, "procedures")) {
            if (!streq(json_text_at(procedure, "destinationDeviceID"), card_id))
                continue;
            bool is_ours = is(json_text_at(procedure, "operation"), verb) &&
                           streq(json_text_at(procedure, "sourceDeviceID"), node->adapter);
            return is_ours ? apply : json_null();
        }
    }
    return list ? json_null() : NULL;
}

static bool is_running(const char *status)
{
    return is(status, "IN_PROGRESS") || is(status, "CANCELING");
}

static bool has_failed(const json_t *apply)
{
    return is(json_text_at(apply, "status"), "FAILED") ||
           is(json_text_at(apply, "status"), "CANCELED");
}

static bool has_completed(const json_t *apply)
{
    return is(json_text_at(apply, "status"), "COMPLETED");
}

static void end_by_apply(struct fabric_exchange *exchange, enum fabric_outcome outcome,
                         const json_t *apply)
{
    const char *rollback = text_or(json_text_at(apply, "rollbackStatus"), "");
    fabric_exchange_end(exchange, outcome, "the fabric's layout-apply %s is %s%s%s",
                        text_or(json_text_at(apply, "applyID"), ""),
                        text_or(json_text_at(apply, "status"), "starting"),
                        *rollback ? ", and its rollback " : "", rollback);
}

/* Whether the apply, if there is one, can change nothing more. If it can, the operation has ended.
 */
static bool is_over(struct fabric_exchange *exchange, const json_t *apply)
{
    const char *status = text_or(json_text_at(apply, "status"), "");
    const char *rollback = json_text_at(apply, "rollbackStatus");
    if (json_is_null(apply))
        return true;
    if (!*status || is_running(status) || is_running(rollback))
        end_by_apply(exchange, FABRIC_PENDING, apply);
    else if (is(rollback, "SUSPENDED") || (!has_completed(apply) && !has_failed(apply)))
        end_by_apply(exchange, FABRIC_FAILED, apply);
    else
        return true;
    return false;
}

static void start_apply(struct fabric_exchange *exchange, const char *verb, const char *adapter,
                        const char *card_id)
{
    json_t *body =
        json_pack("{s[{si ss ss ss s[]}]}", "procedures", "operationID", 1, "operation", verb,
                  "sourceDeviceID", adapter, "destinationDeviceID", card_id, "dependencies");
    strings_add(&exchange->asked, card_id);
    fabric_exchange_write_once(exchange,
                               (struct fabric_call){"POST", (char *)API "/layout-apply",
                                                    .body = body, .service = FABRIC_APPLIER,
                                                    .mask = apply_mask, .busy_code = "E40010"});
}

static void choose(struct fabric_exchange *exchange, const struct nec_node *node)
{
    struct fabric_operation *operation = exchange->operation;
    const json_t *resources = read_list(exchange, "resources"), *applies = NULL;
    if (resources)
        applies = read_applies(exchange);
    if (!applies)
        return;
    operation->findings = json_object();
    for_each_json (card, resources)
        if (is_free(card, operation->model) &&
            json_object_size(operation->findings) < MOST_FREE_CARDS)
            json_object_set_new(operation->findings, id_of(card), json_string(""));
    strings_add(&operation->attempt.known, node->adapter);
    const char *latest =
        json_text_at(json_array_get(json_at(applies, "applyResults"), 0), "applyID");
    if (fabric_id_is_valid(latest))
        strings_add(&operation->attempt.known, latest);
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

static void await_list(struct fabric_exchange *exchange, const char *card_id)
{
    fabric_exchange_end(exchange, FABRIC_PENDING,
                        "the configuration manager does not yet show the change of %s", card_id);
}

static void attach(struct fabric_exchange *exchange, const struct nec_node *node, const char *id)
{
    const struct fabric_operation *operation = exchange->operation;
    const json_t *apply = json_null();
    if (!operation->untried && !operation->attempt.has_come)
        apply = find_apply(exchange, node, id, "connect");
    if (!apply || !is_over(exchange, apply))
        return;
    const json_t *card = read_resource(exchange, id);
    if (!card)
        return;
    bool is_same_node = strings_has(&operation->attempt.known, node->adapter);
    if (operation->untried && is_same_node && is_free(card, operation->model))
        start_apply(exchange, "connect", node->adapter, id);
    else if (operation->untried)
        fabric_exchange_end(exchange, FABRIC_REJECTED, "%s is no longer free", id);
    else if (!is_same_node)
        fabric_exchange_end(exchange, FABRIC_FAILED,
                            "the node now leads to the adapter %s, but %s was asked for another",
                            node->adapter, id);
    else if (is_on_node(card, node))
        fabric_exchange_found(exchange, id, NULL, NULL);
    else if (operation->attempt.has_come)
        fabric_exchange_end(exchange, FABRIC_REJECTED, BLOCK_GONE);
    else if (has_failed(apply))
        end_by_apply(exchange, FABRIC_REJECTED, apply);
    else if (has_completed(apply) && json_is_object(card) && !is_connected(card))
        await_list(exchange, id);
    else
        fabric_exchange_await(exchange);
}

/* A card that is linked to another node's adapter is no longer ours, and is left alone. */
static void detach(struct fabric_exchange *exchange, const struct nec_node *node)
{
    const struct fabric_operation *operation = exchange->operation;
    for (size_t i = 0; i < operation->blocks.count; i++) {
        const char *id = operation->blocks.items[i];
        const json_t *card = read_resource(exchange, id);
        if (!card)
            return;
        if (!is_on_node(card, node))
            continue;
        const json_t *apply = find_apply(exchange, node, id, "disconnect");
        if (!apply || !is_over(exchange, apply))
            return;
        bool has_asked = strings_has(&exchange->asked, id);
        if (has_asked && has_failed(apply))
            end_by_apply(exchange, FABRIC_FAILED, apply);
        else if (has_asked || (has_completed(apply) && !operation->attempt.lapsed))
            await_list(exchange, id);
        else
            start_apply(exchange, "disconnect", link_of(card, IO_ADAPTER), id);
        return;
    }
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

/* What the fabric finds wrong with the card, or NULL. */
static json_t *trouble_of(const json_t *card, const struct nec_node *node)
{
    const json_t *status = json_at(card, "device", "status");
    if (!is_on_node(card, node))
        return json_string(BLOCK_GONE);
    if (json_is_false(json_at(card, "detected")))
        return json_string("the fabric no longer detects it");
    if (is_healthy(card))
        return NULL;
    return json_sprintf("the fabric gives its state as %s and its health as %s",
                        text_or(json_text_at(status, "state"), "unknown"),
                        text_or(json_text_at(status, "health"), "unknown"));
}

static void check(struct fabric_exchange *exchange, const struct nec_node *node)
{
    const struct strings *blocks = &exchange->operation->blocks;
    AUTO_JSON *troubles = json_object();
    for (size_t i = 0; i < blocks->count; i++) {
        const json_t *card = read_resource(exchange, blocks->items[i]);
        if (!card)
            return;
        json_t *trouble = trouble_of(card, node);
        if (trouble)
            json_object_set_new(troubles, blocks->items[i], trouble);
    }
    exchange->operation->findings = MOVE(troubles);
    fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

void nec_next(struct fabric_exchange *exchange)
{
    const struct fabric_operation *operation = exchange->operation;
    struct nec_node node;
    if (!find_node(exchange, &node))
        return;
    if (operation->kind == FABRIC_OP_CHOOSE)
        choose(exchange, &node);
    else if (operation->kind == FABRIC_OP_ATTACH && operation->blocks.count)
        attach(exchange, &node, operation->blocks.items[0]);
    else if (operation->kind == FABRIC_OP_ATTACH)
        fabric_exchange_end(exchange, FABRIC_FAILED,
                            "another kind of fabric was asked for the card");
    else if (operation->kind == FABRIC_OP_DETACH)
        detach(exchange, &node);
    else
        check(exchange, &node);
}
