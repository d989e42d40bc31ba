/* Requests as they are read, checked and given children, and the two protocols. */
#include "features/fabric/client/client.h"
#include "features/fabric/model/card_model.h"
#include "features/fabric/plan/children.h"
#include "features/fabric/plan/inventory.h"
#include "support.h"

#define GPU "'type':'gpu','model':'T4',"
#define ONE_PER_NODE "'allocation_policy':'differentnode',"

static json_t *make_request(const char *name, const char *resource, const char *items)
{
    return test_json(
        "{'metadata':{'name':'%s'},'spec':{'resource':{%s}},'status':{'resources':{%s}}}", name,
        resource, items);
}

TEST(models_match_by_their_words)
{
    assert_true(card_model_matches("NVIDIA-A100-PCIE-40GB", "NVIDIA A100-PCIE-40GB"));
    assert_true(card_model_matches("nvidia t4", "Tesla T4"));
    assert_false(card_model_matches("A10", "NVIDIA A100-PCIE-40GB"));
    assert_false(card_model_matches("A100-80GB", "NVIDIA A100-PCIE-40GB"));
    assert_false(card_model_equals("T4", "Tesla T4"));
}

TEST(the_webhook_refuses_conflicting_requests)
{
    static const struct {
        const char *stored, *items, *incoming, *error;
    } cases[] = {
        {GPU "'size':1", "", GPU ONE_PER_NODE "'target_node':'a'", "target_node cannot"},
        {GPU ONE_PER_NODE "'size':1", "", GPU ONE_PER_NODE "'size':2", "already spreads"},
        {GPU "'size':1", "", GPU ONE_PER_NODE "'size':2", NULL},
        {GPU "'target_node':'a'", "", GPU "'target_node':'a'", "T4 on a"},
        {GPU "'target_node':'a'", "", GPU "'target_node':'b'", NULL},
        {GPU "'size':1", "", GPU "'size':1", "any node"},
        {GPU "'size':1", "'c':{'node_name':'a'}", GPU "'size':1", NULL},
        {GPU ONE_PER_NODE "'size':1", "'c':{'node_name':'a'}", GPU "'target_node':'a'", "T4 on a"},
        {"'type':'gpu','model':'A30'", "", GPU "'size':1", NULL},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *incoming = make_request("new", cases[i].incoming, "");
        AUTO_JSON *stored =
            json_pack("{so sO}", "old", make_request("old", cases[i].stored, cases[i].items), "new",
                      incoming);
        struct error err;
        assert_int_equal(parent_request_check(incoming, stored, &err), cases[i].error ? -1 : 0);
        if (cases[i].error)
            assert_contains(err.text, cases[i].error);
    }
}

static char *make_name(void)
{
    static int made;
    return xprintf("new%d", made++);
}

/*
 * `expected` is "NAME@NODE,...", with "new" for any new name, and then the state. Nodes a to c have
 * 4, 8 and 16 cores.
 */
static void check_children(const char *resource, const char *items, json_t *children,
                           const char *expected)
{
    struct fabric_node fabric_nodes[3];
    struct children_node nodes[3];
    for (int i = 0; i < 3; i++) {
        fabric_nodes[i] = (struct fabric_node){.name = (char *)(const char *[]){"a", "b", "c"}[i],
                                               .capacity = {4000 << i}};
        nodes[i] = (struct children_node){.fabric_node = &fabric_nodes[i]};
    }
    AUTO_JSON *ours = make_request("r", resource, items);
    AUTO_JSON *all = json_pack("{so}", "other", make_request("other", GPU "'target_node':'a'", ""));
    AUTO_JSON *status = children_plan_status(
        &(struct children_input){ours, all, children, nodes, 3, make_name, NULL});
    AUTO(buf) text = {0};
    const char *name;
    json_t *item, *listed = json_at(status, "resources");
    json_object_foreach (listed, name, item)
        buf_printf(&text, "%.3s@%s,", name, json_text_at(item, "node_name"));
    buf_printf(&text, "%s", json_text_at(status, "state"));
    assert_string_equal(text.data, expected);
}

TEST(nodes_are_chosen_by_policy_and_size)
{
    check_children(GPU "'size':2", "", NULL, "new@b,new@b,Updating");
    check_children(GPU "'size':1,'other_spec':{'milli_cpu':9}", "", NULL, "new@c,Updating");
    check_children(GPU "'size':1,'other_spec':{'milli_cpu':8000}", "", NULL, "new@b,Updating");
    check_children(GPU "'size':2", "'x':{'node_name':'c'}", NULL, "x@c,new@c,Updating");
    check_children(GPU "'size':1,'target_node':'a'", "'x':{'node_name':'c'}", NULL,
                   "new@a,Updating");
    check_children(GPU "'size':1,'target_node':'z'", "", NULL, "NodeAllocating");
    check_children(GPU ONE_PER_NODE "'size':4", "'x':{'node_name':'b'},'y':{'node_name':'b'}", NULL,
                   "x@b,new@a,new@c,NodeAllocating");
    check_children(GPU "'size':65", "", NULL, "NodeAllocating");
    check_children(GPU "'size':0", "", NULL, "Running");
}

TEST(a_node_is_taken_before_the_watch_shows_that)
{
    struct fabric_node fabric_nodes[] = {{.name = (char *)"a"}, {.name = (char *)"b"}};
    struct children_node nodes[] = {{.fabric_node = &fabric_nodes[0]},
                                    {.fabric_node = &fabric_nodes[1]}};
    AUTO_JSON *ours = make_request("r", GPU "'size':1", "");
    AUTO_JSON *all = json_pack("{so}", "other", make_request("other", GPU "'size':1", ""));
    json_object_set_new(json_at(all, "other", "metadata"), "uid", json_string("u"));
    AUTO_JSON *written = test_json("{'u':{'resources':{'x':{'node_name':'a'}}}}");
    AUTO_JSON *status = children_plan_status(
        &(struct children_input){ours, all, NULL, nodes, 2, make_name, written});
    const json_t *child = json_object_iter_value(json_object_iter(json_at(status, "resources")));
    assert_string_equal(json_text_at(child, "node_name"), "b");
}

TEST(children_go_in_the_operators_order)
{
    static const char *const kinds[][2] = {
        {"", "'state':'Detaching'"},
        {"'cohdi.io/last-used-time':'2026-01-01T00:30:00.5Z'", "'state':'Online'"},
        {"'cohdi.io/last-used-time':'2026-01-01T02:00:00+02:00'", "'state':'Online'"},
        {"'cohdi.io/last-used-time':'never'", "'state':'Online'"},
        {"", "'state':'Attaching','device_id':'GPU-1'"},
        {"'cohdi.io/delete-device':'true'", "'state':'Online'"},
        {"", "'state':'Attaching'"},
    };
    AUTO_JSON *children = json_object();
    AUTO(buf) items = {0}, expected = {0};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        char name[] = {(char)('z' - i), 0};
        json_object_set_new(children, name,
                            test_json("{'metadata':{'creationTimestamp':'2025-01-01T00:00:00Z',"
                                      "'annotations':{%s}},'spec':{" GPU
                                      "'target_node':'b'},'status':{%s}}",
                                      kinds[i][0], kinds[i][1]));
        buf_printf(&items, "%s'%s':{'node_name':'b'}", i ? "," : "", name);
        buf_printf(&expected, "%s@b,", name);
    }
    for (int size = 1; size < (int)LENGTH(kinds); size++) {
        AUTO_FREE char *resource = xprintf(GPU "'size':%d", size);
        AUTO_FREE char *kept = xprintf("%.*sUpdating", 4 * size, expected.data);
        check_children(resource, items.data, children, kept);
    }
}

TEST(a_request_that_makes_no_sense_is_frozen_and_says_why)
{
    static const char *const cases[][2] = {
        {"'gpu':{'size':-1,'model':'T4'}", "size: expected 0 to 64"},
        {"'gpu':{'size':1}", "model: expected"},
        {"'cxlmemory':{'size':1}", "\"cxlmemory\" is not supported"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *object = test_json("{'metadata':{'finalizers':['" CRO_FINALIZER "']},"
                                      "'spec':{'resources':{'scalar_resources':{%s}}}}",
                                      cases[i][0]);
        AUTO(attach_request) request;
        attach_request_read(&request, "ns/r", object, NULL);
        assert_true(request.frozen);
        assert_contains(request.problem.text, cases[i][1]);
    }
}

TEST(an_object_with_no_spec_is_known_by_its_kind_and_says_what_it_lacks)
{
    AUTO_JSON *request = test_json("{'kind':'ComposabilityRequest','metadata':{'name':'r'}}");
    AUTO_JSON *resource = test_json("{'kind':'ComposableResource','metadata':{'name':'r'}}");
    assert_true(cro_is_parent(request) && !cro_is_resource(request));
    assert_true(cro_is_resource(resource) && !cro_is_parent(resource));
    struct parent_request parent;
    parent_request_read(&parent, request);
    assert_contains(parent.problem.text, "it asks for nothing");
}

TEST(fields_of_the_first_generation_that_nothing_reads_are_listed)
{
    AUTO_JSON *object = test_json("{'spec':{'resources':{'memory':1,'scalar_resources':"
                                  "{'gpu':{'size':1},'cxlmemory':{'size':1}}}}}");
    AUTO(buf) ignored = {0};
    cro_list_ignored(object, &ignored);
    assert_string_equal(buf_text(&ignored), "memory, scalar_resources.cxlmemory");
}

TEST(a_new_node_object_inherits_the_cards_in_the_status)
{
    AUTO_JSON *object = test_json("{'metadata':{'annotations':{'" REQUEST_NODE_UID
                                  "':'old'}},'spec':{'targetNode':'n'},'status':"
                                  "{'cards':[{'node_name':'n','model':'T4','device_id':'GPU-1'},{'"
                                  "node_name':'m','model':'T4'}]}}");
    for (int same = 0; same < 2; same++) {
        AUTO(attach_request) request;
        attach_request_read(&request, "ns/r", object,
                            &(struct fabric_node){.uid = (char *)(same ? "old" : "new")});
        assert_int_equal(request.inherited.count, !same);
    }
}

TEST(providers_and_endpoints_are_checked)
{
    static const char *const cases[][3] = {
        {"SUNFISH", "", "http://composition-service.cro-system.svc.cluster.local:5060"},
        {"Redfish", " HTTPS://[::1]:8443/redfish/v1/\r\n", "https://[::1]:8443"},
        {"redfish", "http://fabric", "expected https://HOST[:PORT]"},
        {"redfish", "user:password@fabric", "expected https://HOST[:PORT]"},
        {"redfsh", "", "expected redfish, sunfish, fti_cdi or nec"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(fabric_client) fabric = {0};
        struct error err;
        struct fabric_options options = {cases[i][0], cases[i][1], .secret_dir = "/none"};
        bool opened = fabric_client_open(&fabric, &options, &err) == 0;
        assert_contains(!opened       ? err.text
                        : fabric.next ? fabric.origins[FABRIC_MANAGER]
                                      : fabric.why_none.text,
                        cases[i][2]);
    }
}

TEST(sunfish_is_sent_what_the_operator_sends)
{
    struct fabric_operation operation = {FABRIC_OP_ATTACH, (char *)"n",
                                         .model = (char *)"Tesla-V100-PCIE-16GB", .count = 2};
    AUTO(fabric_exchange) exchange = {.operation = &operation};
    sunfish_next(&exchange);
    AUTO_FREE char *body = json_write(exchange.next.body);
    assert_string_equal(exchange.next.path, "/redfish/v1/Systems/System");
    assert_string_equal(body,
                        "{\"Name\":\"n\",\"Processors\":{\"Members\":[{\"@Redfish.RequestCount\":2,"
                        "\"ProcessorType\":\"GPU\",\"Model\":\"Tesla-V100-PCIE-16GB\"}]}}");
}

TEST(a_rejection_after_a_lost_reply_settles_nothing)
{
    for (int doubt = 0; doubt < 2; doubt++) {
        struct fabric_operation operation = {FABRIC_OP_ATTACH, (char *)"n", .model = (char *)"T4",
                                             .in_doubt = doubt};
        AUTO(fabric_exchange) exchange = {.operation = &operation};
        sunfish_next(&exchange);
        assert_true(fabric_exchange_take_reply(&exchange, 409, NULL, NULL, NULL));
        sunfish_next(&exchange);
        assert_int_equal(operation.outcome, doubt ? FABRIC_FAILED : FABRIC_REJECTED);
    }
}

RUN_TESTS(T(a_rejection_after_a_lost_reply_settles_nothing), T(models_match_by_their_words),
          T(the_webhook_refuses_conflicting_requests), T(nodes_are_chosen_by_policy_and_size),
          T(a_node_is_taken_before_the_watch_shows_that), T(children_go_in_the_operators_order),
          T(a_request_that_makes_no_sense_is_frozen_and_says_why),
          T(an_object_with_no_spec_is_known_by_its_kind_and_says_what_it_lacks),
          T(fields_of_the_first_generation_that_nothing_reads_are_listed),
          T(a_new_node_object_inherits_the_cards_in_the_status),
          T(providers_and_endpoints_are_checked), T(sunfish_is_sent_what_the_operator_sends))
