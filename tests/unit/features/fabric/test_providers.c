/* FTI's and NEC's settings, tokens, machine IDs and errors. */
#include "features/fabric/client/client.h"
#include "features/fabric/client/secrets.h"
#include "features/fabric/model/provisional_uuid.h"
#include "support.h"

static void open_client(struct fabric_client *fabric, struct fabric_options options)
{
    struct error err;
    *fabric = (struct fabric_client){0};
    assert_int_equal(fabric_client_open(fabric, &options, &err), 0);
}

static void set_variables(const char *const pairs[][2], size_t count, bool present)
{
    for (size_t i = 0; i < count; i++)
        assert_int_equal(present ? setenv(pairs[i][0], pairs[i][1], 1) : unsetenv(pairs[i][0]), 0);
}

TEST(the_operators_variables_are_enough_and_a_flag_wins)
{
    static const char *const variables[][2] = {{"CDI_PROVIDER_TYPE", "FTI_CDI"},
                                               {"FTI_CDI_API_TYPE", "CM"},
                                               {"FTI_CDI_ENDPOINT", "fti.test:8443/cdi/"},
                                               {"FTI_CDI_TENANT_ID", "t"},
                                               {"FTI_CDI_CLUSTER_ID", "c"},
                                               {"NEC_CDIM_IP", "[::1]"},
                                               {"LAYOUT_APPLY_PORT", "8013"},
                                               {"CONFIGURATION_MANAGER_PORT", "8014"}};
    set_variables(variables, LENGTH(variables), true);
    AUTO(fabric_client) cm, fm, nec;
    open_client(&cm, (struct fabric_options){0});
    open_client(
        &fm, (struct fabric_options){.fti_api = "fm", .tenant_uuid = "other", .fti_secret = "a/b"});
    open_client(&nec, (struct fabric_options){.provider = "nec"});
    set_variables(variables, LENGTH(variables), false);
    assert_true(cm.next == fti_cm_next && fm.next == fti_fm_next && nec.next == nec_next);
    assert_string_equal(cm.origins[FABRIC_MANAGER], "https://fti.test:8443/cdi");
    assert_string_equal(
        cm.secret_path,
        "/api/v1/namespaces/composable-resource-operator-system/secrets/credentials");
    assert_true(streq(cm.fti.tenant_uuid, "t") && streq(cm.fti.cluster_uuid, "c"));
    assert_string_equal(fm.fti.tenant_uuid, "other");
    assert_string_equal(fm.secret_path, "/api/v1/namespaces/a/secrets/b");
    assert_string_equal(nec.origins[FABRIC_MANAGER], "http://[::1]:8014");
    assert_string_equal(nec.origins[FABRIC_APPLIER], "http://[::1]:8013");
}

TEST(a_setting_that_will_not_do_is_named_and_control_still_starts)
{
    static const struct {
        struct fabric_options options;
        const char *why;
    } cases[] = {
        {{.provider = "FTI_CDI"}, "FTI_CDI_API_TYPE: expected CM or FM"},
        {{"FTI_CDI", .fti_api = "FM"}, "FTI_CDI_ENDPOINT"},
        {{"FTI_CDI", "http://h", .fti_api = "FM"}, "FTI_CDI_ENDPOINT"},
        {{"FTI_CDI", "me:word@h", .fti_api = "FM"}, "FTI_CDI_ENDPOINT"},
        {{"FTI_CDI", "h", .fti_api = "FM", .tenant_uuid = "a&b"}, "FTI_CDI_TENANT_ID"},
        {{"FTI_CDI", "h", .fti_api = "CM", .tenant_uuid = "t"}, "FTI_CDI_CLUSTER_ID"},
        {{"FTI_CDI", "h", .fti_api = "FM", .tenant_uuid = "t", .fti_secret = "b"},
         "NAMESPACE/NAME"},
        {{"FTI_CDI", "h", "/d", "FM", "t", .fti_secret = "a/b"}, "only one"},
        {{.provider = "NEC"}, "NEC_CDIM_IP"},
        {{"NEC", .endpoint = "h:80"}, "no port"},
        {{"NEC", "h", .apply_port = "1"}, "CONFIGURATION_MANAGER_PORT"},
        {{"NEC", "h", .apply_port = "65536", .manager_port = "1"}, "LAYOUT_APPLY_PORT"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(fabric_client) fabric;
        open_client(&fabric, cases[i].options);
        assert_null(fabric.next);
        assert_contains(fabric.why_none.text, cases[i].why);
    }
}

static struct buf body_of(const char *json)
{
    AUTO_JSON *value = test_json("%s", json);
    char *text = json_write(value);
    return (struct buf){text, strlen(text), 0};
}

TEST(the_secret_becomes_the_operators_form)
{
    AUTO(fabric_client) fabric;
    struct error err;
    open_client(&fabric,
                (struct fabric_options){"FTI_CDI", "h", .fti_api = "FM", .tenant_uuid = "t"});
    AUTO(buf) lacking = body_of("{'data':{'username':'dQ==','password':'cA=='}}");
    assert_int_equal(fabric_client_take_secret(&fabric, &lacking, &err), -1);
    assert_string_equal(err.text, "the Secret has no key realm");
    AUTO(buf)
    whole = body_of("{'data':{'username':'dQ==','password':'cCYrCg==','realm':'YSBi',"
                    "'client_id':'aQ==','client_secret':'cw==','certificate':'UEVN'}}");
    assert_int_equal(fabric_client_take_secret(&fabric, &whole, &err), 0);
    AUTO_FREE char *path = token_path(&fabric.credentials), *form = token_form(&fabric.credentials);
    assert_string_equal(path, "/id_manager/realms/a%20b/protocol/openid-connect/token");
    assert_string_equal(form, "client_id=i&client_secret=s&grant_type=password&password=p%26%2B&"
                              "response_type=id_token%20token&scope=openid&username=u");
    assert_string_equal(fabric.tls.ca, "PEM");
}

#define EXPIRES_AT_2000 "h.eyJleHAiOjIwMDAsIngiOiI_Pz8-In0.s"

TEST(a_token_is_renewed_30_seconds_before_it_expires)
{
    static const struct {
        const char *reply;
        int64_t now_s, renew_s; /* the second is 0 for a reply that is no use */
    } cases[] = {
        {"{'access_token':'" EXPIRES_AT_2000 "','expires_in':3600}", 1000, 1970},
        {"{'access_token':'" EXPIRES_AT_2000 "','expires_in':300}", 1000, 1270},
        {"{'access_token':'" EXPIRES_AT_2000 "','expires_in':300}", 5000, 5270},
        {"{'access_token':'opaque','expires_in':10}", 1000, 1005},
        {"{'access_token':'two\\nlines'}", 1000, 0},
        {"{'token_type':'Bearer'}", 1000, 0},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(buf) body = body_of(cases[i].reply);
        struct error err;
        int64_t renew_at = 0;
        AUTO_FREE char *token = token_read(&body, cases[i].now_s * 1000, &renew_at, &err);
        assert_int_equal(renew_at, cases[i].renew_s * 1000);
        assert_int_equal(!token, !renew_at);
    }
}

TEST(an_error_of_each_provider_is_quoted_without_the_credentials)
{
    static const char *const cases[][2] = {
        {"{'status':404,'detail':{'code':'E02','message':'no machine'}}", "E02: no machine"},
        {"{'detail':{'code':'E02','message':{'got':'p\\\"w&1'}}}", "E02: {\"got\":\"***\"}"},
        {"{'code':'E40010','message':'got p\\\"w&1.'}", "E40010: got ***."},
        {"{'error':'invalid_grant','error_description':'password=p%22w%261'}",
         "invalid_grant: password=***"},
        {"{'error':{'message':'Bearer 0123456789abcdef...'}}", "Bearer ***..."},
        {"{'detail':'an older one: eyJhbGci.eyJleHAi.c2ln!'}", "an older one: ***!"},
    };
    AUTO(strings) secrets = {0};
    struct error err;
    secrets_add(&secrets, "p\"w&1");
    secrets_add(&secrets, "0123456789abcdefghijklmnopqrstuvwxyz");
    secrets_add(&secrets, "");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(buf) body = body_of(cases[i][0]);
        fabric_describe_failure(400, &body, &secrets, &err);
        assert_string_equal(err.text + strlen("HTTP 400: "), cases[i][1]);
    }
    /* Wherever the message is cut, no start of a credential is left. */
    for (int padding = 180; padding < 205; padding++) {
        AUTO_FREE char *json = xprintf("{'message':'%*sp\\\"w&1'}", padding, "");
        AUTO(buf) body = body_of(json);
        fabric_describe_failure(400, &body, &secrets, &err);
        assert_null(strchr(err.text, 'p'));
    }
}

/* Runs an operation against resources by path. Returns its message, or the path that it lacks. */
static struct error run_against(fabric_back_end_fn *next, enum fabric_operation_kind kind,
                                const char *cluster, const char *resources)
{
    AUTO_JSON *service = test_json("{%s}", resources);
    AUTO(fabric_operation)
    operation = {kind, xstrdup("n"), .requester = xstrdup("r"), .model = xstrdup("T4")};
    strings_add(&operation.blocks, "b");
    AUTO(fabric_exchange)
    exchange = {&operation, json_object(), json_object(), .fti = {"t", cluster}};
    secrets_add(&exchange.secrets, "hunter2");
    for (next(&exchange); exchange.next.method; next(&exchange)) {
        const json_t *resource = json_at(service, exchange.next.path);
        AUTO_FREE char *text = resource ? json_write(resource) : xstrdup("");
        if (!fabric_exchange_take_reply(&exchange, resource ? 200 : 404, NULL,
                                        &(struct buf){text, strlen(text), 0}, NULL))
            break;
    }
    if (json_at(operation.findings, "b"))
        error_write(&operation.why, "%s", json_text_at(operation.findings, "b"));
    return operation.why;
}

#define OBJECT(path, kind, key, value) \
    "'" path "':{'kind':'" kind "','metadata':{'name':'x','annotations':{'" key "':'" value "'}}}"
#define NODE(value) OBJECT("/api/v1/nodes/n", "Node", "machine.openshift.io/machine", value)
#define MACHINE(value)                                                                  \
    "," OBJECT("/apis/machine.openshift.io/v1beta1/namespaces/a/machines/b", "Machine", \
               "metal3.io/BareMetalHost", value)
#define METAL3(value)                                                                         \
    "," OBJECT("/apis/infrastructure.cluster.x-k8s.io/v1beta1/namespaces/a/metal3machines/b", \
               "Metal3Machine", "metal3.io/BareMetalHost", value)
#define HOST(name, value)                                                                     \
    "," OBJECT("/apis/metal3.io/v1alpha1/namespaces/a/baremetalhosts/" name, "BareMetalHost", \
               "cluster-manager.cdi.io/machine", value)
#define BOTH NODE("a/b") MACHINE("a/h1") METAL3("a/h2") HOST("h1", "m1") HOST("h2", "m2")
#define PROVIDED(id) "'/api/v1/nodes/n':{'spec':{'providerID':'" id "'}}"

TEST(a_node_leads_to_its_machine_as_with_the_operator_or_the_broken_link_is_named)
{
    static const struct {
        fabric_back_end_fn *next;
        const char *cluster, *objects, *why;
    } cases[] = {
        {fti_cm_next, "c", BOTH, "no machine m1 "},
        {fti_fm_next, "c", BOTH, "no machine m2 "},
        {fti_fm_next, "c", NODE("a/b") MACHINE("a/h") HOST("h", "m"), "no machine m "},
        {fti_fm_next, "", PROVIDED("fsas-cdi://m3"), "no machine m3 "},
        {fti_fm_next, "", PROVIDED("aws://i"), "providerID is \"aws://i\": expected fsas-cdi://ID"},
        {fti_cm_next, "c", NODE("a/../b"), "machine.openshift.io/machine is \"a/../b\": expected"},
        {fti_cm_next, "c", NODE("a/b"), "no such Machine or Metal3Machine"},
        {fti_cm_next, "c", NODE("a/b") MACHINE(""),
         "Machine x: the annotation metal3.io/BareMetalHost"},
        {fti_cm_next, "c", NODE("a/b") MACHINE("a/h"), "no such BareMetalHost"},
        {fti_cm_next, "c", NODE("a/b") MACHINE("a/h") HOST("h", ""),
         "cluster-manager.cdi.io/machine is"},
        {nec_next, "", PROVIDED(""), "providerID is \"\""},
        {nec_next, "", PROVIDED("p") ",'/cdim/api/v1/nodes?detail=true':{'nodes':[]}",
         "no node p,"},
        {nec_next, "", PROVIDED("p") ",'/cdim/api/v1/nodes?detail=true':{'nodes':[{'id':'P'}]}",
         "no sourceFabricAdapter"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct error why =
            run_against(cases[i].next, FABRIC_OP_CHOOSE, cases[i].cluster, cases[i].objects);
        assert_contains(why.text, cases[i].why);
    }
}

#define FM(data) PROVIDED("fsas-cdi://m") ",'/fabric_manager/api/v1/machines/m?tenant_uuid=t':" data
#define FM_CARD(health)                                                                       \
    FM("{'data':{'machines':[{'resources':[{'res_type':'gpu','res_uuid':'b','res_op_status':" \
       "'" health "'}]}]}}")
#define CM(machine)                                                                             \
    BOTH ",'/cluster_manager/cluster_autoscaler/v3/tenants/t/clusters/c/machines/m1':{'data':{" \
         "'cluster':{'machine':" machine "}}}"

TEST(a_reply_that_is_not_understood_never_passes_for_a_machine_with_no_cards)
{
    static const char *const replies[] = {
        FM("{}"),
        FM("{'data':{'machines':[]}}"),
        FM("{'data':{'machines':[{}]}}"),
        FM("{'data':{'machines':[{'resources':[{'res_type':'gpu'}]}]}}"),
        CM("{}"),
        CM("{'resspecs':[{'type':'gpu','devices':[{'status':'ADD_COMPLETE'}]}]}")};
    for (size_t i = 0; i < LENGTH(replies); i++) {
        bool is_cm = strstr(replies[i], "cluster_manager");
        struct error why = run_against(is_cm ? fti_cm_next : fti_fm_next, FABRIC_OP_DETACH,
                                       is_cm ? "c" : "", replies[i]);
        assert_contains(why.text, "does not list the devices");
    }
}

TEST(health_is_the_first_digit_of_the_status)
{
    static const char *const cases[][2] = {
        {FM_CARD("02"), ""},
        {FM_CARD("10"), "the fabric gives its health as Warning"},
        {FM_CARD("2"), "the fabric gives its health as Critical"},
        {FM_CARD(""), "the fabric gives its health as \"\", which is unknown"},
        {FM_CARD("hunter2"), "the fabric gives its health as \"***\", which is unknown"},
        {FM("{'data':{'machines':[{'resources':null}]}}"), BLOCK_GONE}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct error why = run_against(fti_fm_next, FABRIC_OP_CHECK, "", cases[i][0]);
        assert_string_equal(why.text, cases[i][1]);
    }
}

#define RESOURCE(node, state, annotations)                                             \
    "{'metadata':{'annotations':{" annotations "}},'spec':{'type':'gpu','model':'T4'," \
    "'target_node':'" node "'},'status':{'state':'" state                              \
    "','device_id':'GPU-x','cdi_device_id':'b'}}"

TEST(necs_provisional_uuid_is_believed_only_where_it_can_be_no_other_card)
{
    AUTO_JSON *resources = test_json("{'alone':" RESOURCE("n1", "Online", "") ",'twin':" RESOURCE(
        "n2", "Online",
        "") ",'other twin':" RESOURCE("n2", "Online",
                                      "") ",'unseen':" RESOURCE("n3", "Attaching",
                                                                "") ",'kerfs':" RESOURCE("n4",
                                                                                         "Attachin"
                                                                                         "g",
                                                                                         "'kerf.io/"
                                                                                         "node-uid'"
                                                                                         ":'u'") "}");
    AUTO(buf) believed = {0};
    const char *name;
    json_t *object;
    json_object_foreach (resources, name, object) {
        AUTO(attach_request) request;
        attach_request_read(&request, name, object, NULL);
        provisional_uuid_drop(&request, object, resources);
        assert_string_equal(request.inherited.items[0].block, "b");
        if (request.inherited.items[0].uuid)
            buf_join(&believed, ",", name);
    }
    assert_string_equal(believed.data, "alone,kerfs");
}

RUN_TESTS(T(the_operators_variables_are_enough_and_a_flag_wins),
          T(a_setting_that_will_not_do_is_named_and_control_still_starts),
          T(the_secret_becomes_the_operators_form),
          T(a_token_is_renewed_30_seconds_before_it_expires),
          T(an_error_of_each_provider_is_quoted_without_the_credentials),
          T(a_node_leads_to_its_machine_as_with_the_operator_or_the_broken_link_is_named),
          T(a_reply_that_is_not_understood_never_passes_for_a_machine_with_no_cards),
          T(health_is_the_first_digit_of_the_status),
          T(necs_provisional_uuid_is_believed_only_where_it_can_be_no_other_card))
