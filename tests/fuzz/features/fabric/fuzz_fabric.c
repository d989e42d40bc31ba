#include "features/fabric/client/protocol.h"
#include "features/fabric/plan/attach.h"
#include "features/fabric/plan/children.h"
#include "fuzz.h"

/* The input is a service: its resources by path. Each write is accepted, and changes nothing. */
static void run_against(const json_t *service, enum fabric_operation_kind kind)
{
    AUTO(fabric_operation) operation = {kind, xstrdup("n"), .model = xstrdup("T4")};
    strings_add(&operation.blocks, "/b");
    AUTO(fabric_exchange) exchange = {&operation, json_object(), .systems = json_object()};
    for (redfish_next(&exchange); exchange.next.method; redfish_next(&exchange)) {
        assert(*exchange.next.path == '/');
        const json_t *resource = json_at(service, exchange.next.path);
        AUTO_FREE char *text = json_is_object(resource) ? json_write(resource) : xstrdup("");
        struct buf body = {text, strlen(text), 0};
        if (!fabric_exchange_take_reply(&exchange, resource ? 200 : 404, NULL, &body, NULL))
            return;
    }
}

/* The input is a Node and a request, each with what it embeds. */
static void serve(const json_t *node, const json_t *object, bool names_cards,
                  const struct published_cards *published)
{
    AUTO(fabric_node) fabric_node = {0};
    fabric_node_read(&fabric_node, node, fuzz_settings(), "a=b");
    if (!fabric_node.name)
        return;
    AUTO(attach_request) request;
    AUTO(fabric_retry_state) retry = {0};
    AUTO(attach_action) action = {0};
    AUTO(attach_progress) progress = {0};
    attach_request_read(&request, "ns/r", object, &fabric_node);

    const struct attach_input input = {.fabric_node = &fabric_node,
                                       .node = &(struct node){0},
                                       .published = published,
                                       .retry = &retry,
                                       .requests = &request,
                                       .n_requests = 1,
                                       .taken = &(struct strings){0},
                                       .names_cards = names_cards,
                                       .now = 100000,
                                       .step_timeout = 1000,
                                       .idle_time = 1000,
                                       .check_period = 1000};
    attach_plan(&input, &action);
    attach_progress_add(&input, &request, &progress);
    json_decref(attach_request_status(&request, object, &progress));
    AUTO_JSON *patch = fabric_node_patch(&fabric_node, &action.next);
    AUTO(fabric_record) again = {0};
    struct error err;
    assert(fabric_record_decode(&again,
                                json_text_at(patch, "metadata", "annotations", NODE_FABRIC_RECORD),
                                &err) == 0);
}

static char *make_name(void)
{
    return xstrdup("new");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    fabric_describe_failure(500, &(struct buf){(char *)data, size, 0}, &(struct strings){0}, &err);
    AUTO_JSON *input = json_read((const char *)data, size, NULL, &err);
    for (int kind = FABRIC_OP_CHOOSE; input && kind <= FABRIC_OP_CHECK; kind++)
        run_against(input, kind);
    const json_t *request = json_at(input, "request");
    AUTO(published_cards) published = {0};
    for_each_json (object, json_at(input, "published"))
        for (size_t i = 0; i < N_PUBLISHED_SOURCES; i++)
            if (published_sources[i].node_of(object))
                published_sources[i].put(&published, text_or(json_text_at(object, "key"), ""),
                                         object);
    serve(json_at(input, "node"), request, size % 2, published.pool_name ? &published : NULL);
    const struct children_node node = {.fabric_node = &(struct fabric_node){.name = (char *)"n"}};
    json_decref(children_plan_status(&(struct children_input){
        request, NULL, json_at(input, "children"), &node, 1, make_name, NULL}));
    parent_request_check(request, input, &err);
    return 0;
}
