/* The Redfish back end against services that are given as their resources by path. */
#include "features/fabric/client/protocol.h"
#include "support.h"

#define LINK(path) "{'@odata.id':'" path "'}"
#define IN_ZONES(links) "'Links':{'Zones':[" links "]}"
#define STATUS(state) "'Status':{'State':'" state "'}"
#define T4 "'ProcessorType':'GPU','Model':'Tesla T4'"

/* A write's body, or the outcome, for attaching a block in this state to an empty system. */
static void check_attach(const char *block, bool untried, const char *target, const char *expected)
{
    AUTO(fabric_operation) operation = {FABRIC_OP_ATTACH, xstrdup("n"), .untried = untried};
    strings_add(&operation.blocks, "/b");
    AUTO(fabric_exchange)
    exchange = {
        &operation,
        test_json(
            "{'/b':{%s},'/s':{'Actions':{'#ComputerSystem.AddResourceBlock':{'target':'%s'}}}}",
            block, target),
        .systems = test_json("{'/s':{'HostName':'N'}}"), .account = "me"};
    redfish_next(&exchange);
    AUTO_FREE char *text = exchange.next.method
                               ? json_write(exchange.next.body)
                               : xprintf("%d %s", operation.outcome, operation.why.text);
    assert_contains(text, expected);
}

#define UNUSED_BLOCK(reserved) \
    "'CompositionStatus':{'CompositionState':'Unused','Reserved':" #reserved "}"

TEST(redfish_leaves_another_clients_block_alone_and_calls_no_other_host)
{
    check_attach(UNUSED_BLOCK(false) ",'Client':''", true, "/add", "true},\"Client\":\"kerf/n\"");
    check_attach(UNUSED_BLOCK(true) ",'Client':'kerf/n'", true, "/add", "ResourceBlock");
    check_attach(UNUSED_BLOCK(true) ",'Client':'other'", false, "/add", "2 /b is no longer free");
    check_attach(UNUSED_BLOCK(true), true, "/add", "2 /b is no longer free");
    check_attach(UNUSED_BLOCK(true) ",'Client':'kerf/m'", false, "/add", "free: it is reserved");
    check_attach(UNUSED_BLOCK(false) ",'Client':'other'", false, "/add", "is another client's");
    check_attach(UNUSED_BLOCK(false) ",'Client':'me'", true, "/add", "\"Reserved\":true}}");
    check_attach(UNUSED_BLOCK(true) ",'Client':'me'", false, "/add", "ResourceBlock");
    check_attach(UNUSED_BLOCK(false) ",'Status':{'State':'Disabled'}", true, "/add", "is Disabled");
    check_attach(UNUSED_BLOCK(true), false, "/add", "ResourceBlock");
    check_attach("'CompositionStatus':{'CompositionState':'Failed','Reserved':true}", false, "/add",
                 "\"Reserved\":false");
    check_attach("'CompositionStatus':{'CompositionState':'Composed','Reserved':true}", false,
                 "/add", "1 /b is not yet among");
    check_attach("'CompositionStatus':{'CompositionState':'Composing'}", false, "/add",
                 "1 the fabric is");
    check_attach(UNUSED_BLOCK(true), false, "@other.invalid/add", "leaves the service");
}

TEST(a_detach_is_not_over_while_the_block_names_the_system)
{
    AUTO(fabric_operation) operation = {FABRIC_OP_DETACH, .node = xstrdup("n")};
    strings_add(&operation.blocks, "/b");
    AUTO(fabric_exchange)
    exchange = {&operation,
                test_json("{'/b':{'Links':{'ComputerSystems':[{'@odata.id':'/s'}]}},'/s':{}}"),
                .systems = test_json("{'/s':{'Id':'n'}}")};
    redfish_next(&exchange);
    assert_int_equal(operation.outcome, FABRIC_FAILED);
}

/* Replies pass through the protocol's mask, as a real service's do. Nothing may be written. */
static void run(struct fabric_operation *operation, const json_t *service)
{
    AUTO(fabric_exchange)
    exchange = {operation, json_object(), .systems = json_object(), .account = "me"};
    for (redfish_next(&exchange); exchange.next.method; redfish_next(&exchange)) {
        assert_string_equal(exchange.next.method, "GET");
        assert_non_null(json_at(service, exchange.next.path));
        AUTO_FREE char *text = json_write(json_at(service, exchange.next.path));
        struct buf body = {text, strlen(text), 0};
        assert_true(fabric_exchange_take_reply(&exchange, 200, NULL, &body, NULL));
    }
}

/*
 * The system /s has a block in zone 1, one in zones 1 and 2, and one in none. The block /b, with
 * the card /g, is free. The arguments replace properties of those two.
 */
static json_t *make_service(const char *block, const char *card)
{
    // clang-format off
    json_t *service = test_json("{"
        "'" REDFISH_ROOT "':{'Systems':" LINK("/ss") ",'CompositionService':" LINK("/c") "},"
        "'/ss':{'Members':[" LINK("/s") "," LINK("/t") "]},"
        "'/c':{'ResourceBlocks':" LINK("/bs") "},"
        "'/bs':{'Members':[" LINK("/b") "]},"
        "'/s':{'Id':'n','Links':{'ResourceBlocks':["
            LINK("/cpu") "," LINK("/disk") "," LINK("/nic") "]}},"
        "'/t':{},"
        "'/cpu':{" IN_ZONES(LINK("/z1")) "},"
        "'/disk':{" IN_ZONES(LINK("/z2") "," LINK("/z1/")) "},"
        "'/nic':{},"
        "'/b':{" UNUSED_BLOCK(false) ",'Processors':[" LINK("/g") "]},"
        "'/g':{" T4 "},"
        "'/fpga':{'ProcessorType':'FPGA'}}");
    // clang-format on
    json_object_update_new(json_at(service, "/b"), test_json("{%s}", block));
    json_object_update_new(json_at(service, "/g"), test_json("{%s}", card));
    return service;
}

TEST(a_block_is_chosen_only_if_it_will_do_and_else_the_reason_is_given)
{
    static const struct {
        const char *block, *card, *why; /* NULL if it is chosen */
    } cases[] = {
        {"", "", NULL},
        {"'Client':'blue'", "", "b is another client's"},
        {"'Client':null", "", NULL},
        {"'Client':'me'", "", NULL},
        {"'Client':'kerf/m'", "", NULL},
        {UNUSED_BLOCK(true), "", "b is reserved"},
        {UNUSED_BLOCK(true) ",'Client':'kerf/m'", "", "b is reserved"},
        {UNUSED_BLOCK(true) ",'Client':'kerf/n'", "", NULL},
        {IN_ZONES(LINK("/z2")), "", "b is in no zone that has all of the node's blocks"},
        {IN_ZONES(LINK("/z3") "," LINK("/z1")), "", NULL},
        {STATUS("Disabled"), "", "b is Disabled"},
        {STATUS("Enabled"), STATUS("Absent"), "b has a GPU that is Absent"},
        {STATUS("Updating"), "", "b is Updating"},
        {STATUS("StandbySpare"), STATUS("StandbyOffline"), NULL},
        {"'Status':{'Health':'OK','HealthRollup':'Critical'}", "", "b has the health Critical"},
        {"", "'Status':{'Health':'Warning'}", "b has a GPU that has the health Warning"},
        {"'CompositionStatus':{'CompositionState':'Unavailable'}", "", "b is Unavailable"},
        {"'Processors':[" LINK("/fpga") "," LINK("/g") "]", "",
         "b has 2 processors, and kerf attaches only blocks with one"},
        {"'CompositionStatus':{'CompositionState':'Composed'}", "", ""},
        {"'Links':{'ComputerSystems':[" LINK("/t") "]}", "", ""},
        {"'Client':'blue'", "'Model':'A30'", ""},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *service = make_service(cases[i].block, cases[i].card);
        AUTO(fabric_operation) operation = {FABRIC_OP_CHOOSE, xstrdup("n"), .model = xstrdup("T4")};
        run(&operation, service);
        assert_int_equal(operation.outcome, FABRIC_DONE);
        assert_string_equal(operation.why.text, text_or(cases[i].why, ""));
        assert_int_equal(json_object_size(operation.findings), !cases[i].why);
    }
}

TEST(many_blocks_with_one_reason_hide_no_other)
{
    static const char *const states[] = {"Absent", "Absent",   "Absent",   "Absent",
                                         "InTest", "Updating", "Starting", "Quiesced"};
    AUTO_JSON *service = make_service("'Processors':[]", "");
    for (size_t i = 0; i < LENGTH(states); i++) {
        AUTO_FREE char *path = xprintf("/bs/%zu/", i);
        json_array_append_new(json_at(service, "/bs", "Members"), test_json(LINK("%s"), path));
        json_object_set_new(
            service, path,
            test_json("{" UNUSED_BLOCK(false) ",'Processors':[" LINK("/g") "]," STATUS("%s") "}",
                      states[i]));
    }
    AUTO(fabric_operation) operation = {FABRIC_OP_CHOOSE, xstrdup("n"), .model = xstrdup("T4")};
    run(&operation, service);
    assert_string_equal(operation.why.text, "0 is Absent (likewise 3 more); 4 is InTest; 5 is "
                                            "Updating; 2 more will not do for other reasons");
}

TEST(a_check_reads_the_state_of_the_block_and_of_its_card)
{
    static const char *const cases[][3] = {
        {STATUS("Enabled"), STATUS("Enabled"), ""},
        {STATUS("Disabled"), "", "the fabric says that its block is Disabled"},
        {"'CompositionStatus':{'CompositionState':'Failed'}", "",
         "the fabric says that its block is Failed"},
        {"", STATUS("Absent"), "the fabric says that it is Absent"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *service = make_service(cases[i][0], cases[i][1]);
        json_array_append_new(json_at(service, "/s", "Links", "ResourceBlocks"),
                              test_json(LINK("/b")));
        AUTO(fabric_operation) operation = {FABRIC_OP_CHECK, .node = xstrdup("n")};
        strings_add(&operation.blocks, "/b");
        run(&operation, service);
        assert_int_equal(operation.outcome, FABRIC_DONE);
        assert_string_equal(text_or(json_text_at(operation.findings, "/b"), ""), cases[i][2]);
    }
}

TEST(a_node_is_found_with_or_without_its_domain_and_never_by_a_guess)
{
    static const struct {
        const char *node, *first, *second, *expected;
        bool has_namesake;
    } cases[] = {
        {"gpu1.example.com", "'HostName':'gpu10'", "'HostName':'GPU1'", "/t", false},
        {"gpu1", "'HostName':'gpu1.example.com'", "'HostName':'gpu'", "/s", false},
        {"gpu1.example.com", "'HostName':'gpu1'", "'HostName':'gpu1.example.com'", "/t", false},
        {"gpu1.example.com", "'HostName':'gpu1'", "'UUID':'U'", "/t", false},
        {"gpu1.example.com", "'HostName':'gpu1.example.org'", "'Id':'gpu1'", "no system", false},
        {"gpu1.example.com", "'HostName':'gpu1'", "'HostName':'gpu1'", "both /s and /t", false},
        {"gpu1.example.com", "'HostName':'gpu1'", "", "another node has it too", true},
        {"gpu1", "'HostName':'gpu1'", "", "/s", true},
        {"gpu1", "'HostName':'gpu1','UUID':'v'", "'HostName':'gpu1','UUID':'u'", "/t", false},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(fabric_operation)
        operation = {FABRIC_OP_CHECK, xstrdup(cases[i].node), xstrdup("u"),
                     .has_namesake = cases[i].has_namesake};
        AUTO(fabric_exchange)
        exchange = {&operation, json_object(),
                    .systems = test_json("{'/s':{%s},'/t':{%s}}", cases[i].first, cases[i].second)};
        redfish_next(&exchange);
        if (*cases[i].expected == '/')
            assert_string_equal(text_or(exchange.next.path, operation.why.text), cases[i].expected);
        else
            assert_contains(operation.why.text, cases[i].expected);
    }
}

TEST(a_stale_etag_is_read_again_and_is_no_refusal)
{
    static const int statuses[] = {412, 428};
    for (size_t i = 0; i < LENGTH(statuses); i++) {
        AUTO_JSON *service = make_service(UNUSED_BLOCK(true) ",'Client':'kerf/n'", "");
        json_object_set_new(json_at(service, "/s"), "Actions",
                            test_json("{'#ComputerSystem.AddResourceBlock':{'target':'/add'}}"));
        AUTO(fabric_operation) operation = {FABRIC_OP_ATTACH, .node = xstrdup("n")};
        strings_add(&operation.blocks, "/b");
        AUTO(fabric_exchange) exchange = {&operation, json_object(), .systems = json_object()};
        char etag[] = "0";
        for (redfish_next(&exchange); exchange.next.method; redfish_next(&exchange)) {
            if (streq(exchange.next.method, "GET")) {
                AUTO_FREE char *text = json_write(json_at(service, exchange.next.path));
                fabric_exchange_take_reply(&exchange, 200, NULL,
                                           &(struct buf){text, strlen(text), 0}, etag);
                continue;
            }
            assert_string_equal(exchange.next.path, "/add");
            assert_string_equal(json_text_at(exchange.next.body, "ResourceBlockETag"), etag);
            assert_string_equal(json_text_at(exchange.next.body, "ComputerSystemETag"), etag);
            assert_true(fabric_exchange_take_reply(&exchange, statuses[i], NULL, NULL, NULL));
            ++*etag;
        }
        assert_true(*etag > '2');
        assert_int_equal(operation.outcome, FABRIC_FAILED);
        assert_contains(operation.why.text, "keeps refusing the ETags");
    }
}

RUN_TESTS(T(redfish_leaves_another_clients_block_alone_and_calls_no_other_host),
          T(a_detach_is_not_over_while_the_block_names_the_system),
          T(a_block_is_chosen_only_if_it_will_do_and_else_the_reason_is_given),
          T(many_blocks_with_one_reason_hide_no_other),
          T(a_check_reads_the_state_of_the_block_and_of_its_card),
          T(a_node_is_found_with_or_without_its_domain_and_never_by_a_guess),
          T(a_stale_etag_is_read_again_and_is_no_refusal))
