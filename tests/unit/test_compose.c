/* Requests as they are read, checked and spread, and the two protocols. */
#include "fabric/fabric.h"
#include "plan/pool.h"
#include "plan/spread.h"
#include "support.h"

#define GPU "'type':'gpu','model':'T4',"
#define SPREAD "'allocation_policy':'differentnode',"

static json_t *request(const char *name, const char *resource, const char *entries)
{
    return test_json(
        "{'metadata':{'name':'%s'},'spec':{'resource':{%s}},'status':{'resources':{%s}}}", name,
        resource, entries);
}

TEST(models_match_by_their_words)
{
    assert_true(model_matches("NVIDIA-A100-PCIE-40GB", "NVIDIA A100-PCIE-40GB"));
    assert_true(model_matches("nvidia t4", "Tesla T4"));
    assert_false(model_matches("A10", "NVIDIA A100-PCIE-40GB"));
    assert_false(model_matches("A100-80GB", "NVIDIA A100-PCIE-40GB"));
    assert_false(model_equals("T4", "Tesla T4"));
}

TEST(the_webhook_refuses_rivals)
{
    static const struct {
        const char *stored, *entries, *incoming, *refusal;
    } cases[] = {
        {GPU "'size':1", "", GPU SPREAD "'target_node':'a'", "target_node cannot"},
        {GPU SPREAD "'size':1", "", GPU SPREAD "'size':2", "already spreads"},
        {GPU "'size':1", "", GPU SPREAD "'size':2", NULL},
        {GPU "'target_node':'a'", "", GPU "'target_node':'a'", "T4 on a"},
        {GPU "'target_node':'a'", "", GPU "'target_node':'b'", NULL},
        {GPU "'size':1", "", GPU "'size':1", "any node"},
        {GPU "'size':1", "'c':{'node_name':'a'}", GPU "'size':1", NULL},
        {GPU SPREAD "'size':1", "'c':{'node_name':'a'}", GPU "'target_node':'a'", "T4 on a"},
        {"'type':'gpu','model':'A30'", "", GPU "'size':1", NULL},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *incoming = request("new", cases[i].incoming, "");
        AUTO_JSON *stored = json_pack(
            "{so sO}", "old", request("old", cases[i].stored, cases[i].entries), "new", incoming);
        struct error err;
        assert_int_equal(demand_check(incoming, stored, &err), cases[i].refusal ? -1 : 0);
        if (cases[i].refusal)
            assert_contains(err.text, cases[i].refusal);
    }
}

static char *make_name(void)
{
    static int made;
    return xprintf("new%d", made++);
}

/* "NAME@NODE,...", with "new" for any new name, then the state. Nodes a to c have 4, 8, 16 cores.
 */
static void check_spread(const char *resource, const char *entries, json_t *children,
                         const char *expected)
{
    struct berth berths[3];
    struct spread_node nodes[3];
    for (int i = 0; i < 3; i++) {
        berths[i] = (struct berth){.name = (char *)(const char *[]){"a", "b", "c"}[i],
                                   .capacity = {4000 << i}};
        nodes[i] = (struct spread_node){.berth = &berths[i]};
    }
    AUTO_JSON *ours = request("r", resource, entries);
    AUTO_JSON *all = json_pack("{so}", "other", request("other", GPU "'target_node':'a'", ""));
    AUTO_JSON *status =
        spread_plan(&(struct spread){ours, all, children, nodes, 3, make_name, NULL});
    AUTO(buf) text = {0};
    const char *name;
    json_t *entry, *listed = json_at(status, "resources");
    json_object_foreach (listed, name, entry)
        buf_printf(&text, "%.3s@%s,", name, json_text_at(entry, "node_name"));
    buf_printf(&text, "%s", json_text_at(status, "state"));
    assert_string_equal(text.data, expected);
}

TEST(nodes_are_chosen_by_policy_and_size)
{
    check_spread(GPU "'size':2", "", NULL, "new@b,new@b,Updating");
    check_spread(GPU "'size':1,'other_spec':{'milli_cpu':9}", "", NULL, "new@c,Updating");
    check_spread(GPU "'size':1,'other_spec':{'milli_cpu':8000}", "", NULL, "new@b,Updating");
    check_spread(GPU "'size':2", "'x':{'node_name':'c'}", NULL, "x@c,new@c,Updating");
    check_spread(GPU "'size':1,'target_node':'a'", "'x':{'node_name':'c'}", NULL, "new@a,Updating");
    check_spread(GPU "'size':1,'target_node':'z'", "", NULL, "NodeAllocating");
    check_spread(GPU SPREAD "'size':4", "'x':{'node_name':'b'},'y':{'node_name':'b'}", NULL,
                 "x@b,new@a,new@c,NodeAllocating");
    check_spread(GPU "'size':65", "", NULL, "NodeAllocating");
    check_spread(GPU "'size':0", "", NULL, "Running");
}

TEST(a_node_is_taken_before_the_watch_shows_that)
{
    struct berth berths[] = {{.name = (char *)"a"}, {.name = (char *)"b"}};
    struct spread_node nodes[] = {{.berth = &berths[0]}, {.berth = &berths[1]}};
    AUTO_JSON *ours = request("r", GPU "'size':1", "");
    AUTO_JSON *all = json_pack("{so}", "other", request("other", GPU "'size':1", ""));
    json_object_set_new(json_at(all, "other", "metadata"), "uid", json_string("u"));
    AUTO_JSON *written = test_json("{'u':{'resources':{'x':{'node_name':'a'}}}}");
    AUTO_JSON *status =
        spread_plan(&(struct spread){ours, all, NULL, nodes, 2, make_name, written});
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
    AUTO(buf) entries = {0}, expected = {0};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        char name[] = {(char)('z' - i), 0};
        json_object_set_new(children, name,
                            test_json("{'metadata':{'creationTimestamp':'2025-01-01T00:00:00Z',"
                                      "'annotations':{%s}},'spec':{" GPU
                                      "'target_node':'b'},'status':{%s}}",
                                      kinds[i][0], kinds[i][1]));
        buf_printf(&entries, "%s'%s':{'node_name':'b'}", i ? "," : "", name);
        buf_printf(&expected, "%s@b,", name);
    }
    for (int size = 1; size < (int)LENGTH(kinds); size++) {
        AUTO_FREE char *resource = xprintf(GPU "'size':%d", size);
        AUTO_FREE char *kept = xprintf("%.*sUpdating", 4 * size, expected.data);
        check_spread(resource, entries.data, children, kept);
    }
}

TEST(a_claim_that_makes_no_sense_is_frozen_and_says_why)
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
        AUTO(claim) claim;
        claim_read(&claim, "ns/r", object, NULL);
        assert_true(claim.frozen);
        assert_contains(claim.problem.text, cases[i][1]);
    }
}

TEST(a_new_node_object_inherits_the_cards_in_the_status)
{
    AUTO_JSON *object = test_json("{'metadata':{'annotations':{'" CLAIM_NODE_UID
                                  "':'old'}},'spec':{'targetNode':'n'},'status':"
                                  "{'cards':[{'node_name':'n','model':'T4','device_id':'GPU-1'},{'"
                                  "node_name':'m','model':'T4'}]}}");
    for (int same = 0; same < 2; same++) {
        AUTO(claim) claim;
        claim_read(&claim, "ns/r", object, &(struct berth){.uid = (char *)(same ? "old" : "new")});
        assert_int_equal(claim.inherited.count, !same);
    }
}

TEST(providers_and_endpoints_are_checked)
{
    static const char *const cases[][3] = {
        {"SUNFISH", "", "http://composition-service.cro-system.svc.cluster.local:5060"},
        {"Redfish", " HTTPS://[::1]:8443/redfish/v1/\r\n", "https://[::1]:8443"},
        {"redfish", "http://fabric", "expected https://HOST[:PORT]"},
        {"redfish", "user:password@fabric", "expected https://HOST[:PORT]"},
        {"FTI_CDI", "", "FTI_CDI is not supported"},
        {"NEC", "", "NEC is not supported"},
        {"redfsh", "", "expected redfish or sunfish"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct fabric fabric = {0};
        struct error err;
        bool opened = fabric_open(&fabric, cases[i][0], cases[i][1], "/none", &err) == 0;
        assert_contains(!opened       ? err.text
                        : fabric.next ? fabric.origin
                                      : fabric.why_none.text,
                        cases[i][2]);
        free(fabric.origin);
        free(fabric.secret_dir);
    }
}

TEST(sunfish_is_sent_what_the_operator_sends)
{
    struct errand errand = {ERRAND_ATTACH, (char *)"n", .model = (char *)"Tesla-V100-PCIE-16GB",
                            .count = 2};
    AUTO(talk) talk = {.errand = &errand};
    sunfish_next(&talk);
    AUTO_FREE char *body = json_write(talk.next.body);
    assert_string_equal(talk.next.path, "/redfish/v1/Systems/System");
    assert_string_equal(body,
                        "{\"Name\":\"n\",\"Processors\":{\"Members\":[{\"@Redfish.RequestCount\":2,"
                        "\"ProcessorType\":\"GPU\",\"Model\":\"Tesla-V100-PCIE-16GB\"}]}}");
}

/* A write's body, or the outcome, for attaching a block in this state to an empty system. */
static void check_attach(const char *block, bool untried, const char *target, const char *expected)
{
    AUTO(errand) errand = {ERRAND_ATTACH, xstrdup("n"), .untried = untried};
    strings_add(&errand.blocks, "/b");
    AUTO(talk)
    talk = {&errand,
            test_json(
                "{'/b':{%s},'/s':{'Actions':{'#ComputerSystem.AddResourceBlock':{'target':'%s'}}}}",
                block, target),
            .systems = test_json("{'/s':{'HostName':'N'}}")};
    redfish_next(&talk);
    AUTO_FREE char *text = talk.next.method ? json_write(talk.next.body)
                                            : xprintf("%d %s", errand.outcome, errand.why.text);
    assert_contains(text, expected);
}

#define UNUSED_BLOCK(reserved) \
    "'CompositionStatus':{'CompositionState':'Unused','Reserved':" #reserved "}"

TEST(redfish_leaves_a_rivals_block_alone_and_calls_no_other_host)
{
    check_attach(UNUSED_BLOCK(false) ",'Client':''", true, "/add", "true},\"Client\":\"kerf/n\"");
    check_attach(UNUSED_BLOCK(true) ",'Client':'kerf/n'", true, "/add", "ResourceBlock");
    check_attach(UNUSED_BLOCK(true) ",'Client':'other'", false, "/add", "2 /b is no longer free");
    check_attach(UNUSED_BLOCK(true), true, "/add", "2 /b is no longer free");
    check_attach(UNUSED_BLOCK(true), false, "/add", "ResourceBlock");
    check_attach("'CompositionStatus':{'CompositionState':'Failed','Reserved':true}", false, "/add",
                 "\"Reserved\":false");
    check_attach("'CompositionStatus':{'CompositionState':'Composing'}", false, "/add",
                 "1 the fabric is");
    check_attach(UNUSED_BLOCK(true), false, "@other.invalid/add", "leaves the service");
}

TEST(a_detach_is_not_over_while_the_block_names_the_system)
{
    AUTO(errand) errand = {ERRAND_DETACH, .node = xstrdup("n")};
    strings_add(&errand.blocks, "/b");
    AUTO(talk)
    talk = {&errand, test_json("{'/b':{'Links':{'ComputerSystems':[{'@odata.id':'/s'}]}},'/s':{}}"),
            .systems = test_json("{'/s':{'Id':'n'}}")};
    redfish_next(&talk);
    assert_int_equal(errand.outcome, OUTCOME_FAILED);
}

TEST(a_refusal_after_a_lost_reply_settles_nothing)
{
    for (int doubt = 0; doubt < 2; doubt++) {
        struct errand errand = {ERRAND_ATTACH, (char *)"n", .model = (char *)"T4",
                                .in_doubt = doubt};
        AUTO(talk) talk = {.errand = &errand};
        sunfish_next(&talk);
        assert_true(talk_hear(&talk, 409, NULL, NULL, NULL));
        sunfish_next(&talk);
        assert_int_equal(errand.outcome, doubt ? OUTCOME_FAILED : OUTCOME_REFUSED);
    }
}

RUN_TESTS(T(a_detach_is_not_over_while_the_block_names_the_system),
          T(a_refusal_after_a_lost_reply_settles_nothing), T(models_match_by_their_words),
          T(the_webhook_refuses_rivals), T(nodes_are_chosen_by_policy_and_size),
          T(a_node_is_taken_before_the_watch_shows_that), T(children_go_in_the_operators_order),
          T(a_claim_that_makes_no_sense_is_frozen_and_says_why),
          T(a_new_node_object_inherits_the_cards_in_the_status),
          T(providers_and_endpoints_are_checked), T(sunfish_is_sent_what_the_operator_sends),
          T(redfish_leaves_a_rivals_block_alone_and_calls_no_other_host))
