#include "features/colocation/model/node_state.h"
#include "features/colocation/plan/pod_merge.h"
#include "features/colocation/plan/profile.h"
#include "features/colocation/plan/translate.h"
#include "support.h"

#define LIMITS(amounts) "{'containers':[{'name':'c','resources':{'limits':{" amounts "}}}]}"
#define K "'koordinator.sh/"
#define OLD "'kubernetes.io/"
#define N "'nvidia.com/"

static void assert_json(const json_t *actual, const char *expected)
{
    AUTO_JSON *wanted = test_json("%s", expected);
    AUTO_FREE char *text = json_write(actual);
    if (!json_equal(actual, wanted))
        fail_msg("%s is not %s", text, expected);
}

TEST(koordinators_gpu_resources_become_a_share)
{
    static const char *const cases[][2] = {
        {K "gpu':'30'", N "gpu':'1'," N "gpumem-percentage':'30'," N "gpucores':'30'"},
        {K "gpu-memory':'6Gi','cpu':'1'", N "gpu':'1'," N "gpumem':'6144','cpu':'1'"},
        {K "gpu':200", N "gpu':'2'," N "gpumem-percentage':'100'," N "gpucores':'100'"},
        {K "gpu-core':'200'," K "gpu-memory':'1G'",
         N "gpu':'2'," N "gpumem':'477'," N "gpucores':'100'"},
        {K "gpu.shared':'3'," K "gpu-core':'30'," K "gpu-memory-ratio':'150'",
         N "gpu':'3'," N "gpumem-percentage':'50'," N "gpucores':'10'"},
        {K "gpu':'0'", ""},
        {OLD "gpu':'30'", N "gpu':'1'," N "gpumem-percentage':'30'," N "gpucores':'30'"},
        {OLD "gpu-core':'100'," OLD "gpu-memory':'16Mi'",
         N "gpu':'1'," N "gpumem':'16'," N "gpucores':'100'"},
        {K "gpu-shared':'2'," OLD "gpu-memory-ratio':'50'," K "gpu-memory-ratio':50",
         N "gpu':'2'," N "gpumem-percentage':'25'"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *spec = test_json(LIMITS("%s"), cases[i][0]);
        AUTO_FREE char *wanted = xprintf(LIMITS("%s"), cases[i][1]);
        struct error err;
        for (int pass = 0; pass < 2; pass++) {
            assert_int_equal(translate_gpus(spec, test_settings(), &err), 0);
            assert_json(spec, wanted);
        }
    }
}

TEST(senseless_gpu_amounts_are_refused)
{
    static const char *const cases[][2] = {
        {K "gpu-core':'50'", "container c: exactly one of"},
        {K "gpu-memory':'1Gi'," K "gpu-memory-ratio':'5'", "exactly one of"},
        {K "gpu':'150'", "a multiple of 100"},
        {K "gpu':'10'," K "gpu-core':'10'", "cannot be given with"},
        {K "gpu':'50'," K "gpu.shared':'3'", "divide evenly over 3"},
        {K "gpu-core':'200'," K "gpu-memory-ratio':'50'", "at most 100"},
        {K "gpu':'10'," N "gpu':'1'", "asks for nvidia.com/gpu and"},
        {K "gpu':'10'," OLD "gpu':'20'",
         "kubernetes.io/gpu is an older name of koordinator.sh/gpu"},
        {K "gpu':'-1'", "koordinator.sh/gpu: must be an integer between 0 and 6400"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *spec = test_json(LIMITS("%s"), cases[i][0]);
        struct error err;
        assert_int_equal(translate_gpus(spec, test_settings(), &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

TEST(older_names_are_read_in_batch_pods_and_in_devices)
{
    struct error err;
    AUTO_JSON *spec = test_json(LIMITS(K "batch-cpu':'500'," K "batch-memory':'1Gi'"));
    assert_int_equal(translate_older_batch_names(spec, &err), 0);
    assert_json(spec, LIMITS(OLD "batch-cpu':'500'," OLD "batch-memory':'1Gi'"));

    AUTO_JSON *device = test_json(
        "{'spec':{'devices':[{'type':'gpu','health':true,'resources':{" OLD "gpu-core':'100'}},"
        "{'type':'gpu','health':true,'resources':{" OLD "gpu-core':'7'," K "gpu-core':'100'}}]}}");
    struct koord_device_totals *totals = koord_device_totals_read(device);
    assert_int_equal(totals->sums[KOORD_GPU_CORE], 200);
    koord_device_totals_free(totals);
}

static json_t *limits_of(const json_t *pod)
{
    return json_at(json_array_get(json_at(pod, "spec", "containers"), 0), "resources", "limits");
}

static unsigned next_roll(void *next)
{
    return (*(unsigned *)next)++;
}

static int admit(const char *profiles, json_t *pod, unsigned roll, struct error *err)
{
    AUTO_JSON *all = test_json("{%s}", profiles);
    AUTO_JSON *priority_classes =
        test_json("{'low':{'value':5500,'preemptionPolicy':'Never'},'mid':{'value':7500}}");
    return colocation_profiles_apply(
        &(struct colocation_profile_input){all, priority_classes, ",team=ml", false,
                                           .roll = next_roll, .arg = &roll},
        pod, err);
}

#define PLAIN                                                                              \
    "{'metadata':{'labels':{'app':'etl'}},'spec':{'overhead':{'cpu':'10m'},'containers':[" \
    "{'name':'c','resources':{'requests':{'cpu':'1.5'},'limits':{'cpu':'2','memory':'3Gi'}}}]}}"

TEST(profiles_apply_in_order_of_name_and_only_once)
{
    const char *profiles =
        "'b':{'spec':{'selector':{'matchLabels':{'app':'etl'}},'labelSuffixes':{'app':'-b','no':'x'"
        "},"
        "'qosClass':'BE','priorityClassName':'low','koordinatorPriority':7,'schedulerName':'s'}},"
        "'a':{'spec':{'namespaceSelector':{'matchLabels':{'team':'ml'}},'labels':{'x':'1'},"
        "'labelKeysMapping':{'app':'was','no':'y'},'labelSuffixes':{'app':'-a'},"
        "'annotations':{'k':'v'},'patch':{'spec':{'containers':[{'name':'c','image':'i'}]}}}},"
        "'elsewhere':{'spec':{'namespaceSelector':{'matchLabels':{'team':'db'}},'labels':{'z':''}}}"
        ","
        "'invalid':{'spec':{'probability':'often','labels':{'z':''}}}";
    AUTO_JSON *pod = test_json(PLAIN);
    struct error err;
    for (int pass = 0; pass < 2; pass++) {
        if (pass) /* a LimitRange's default */
            json_object_set_new(limits_of(pod), "memory", json_string("512Mi"));
        assert_int_equal(admit(profiles, pod, 0, &err), 0);
        assert_json(
            pod,
            "{'metadata':{'labels':{'app':'etl-a-b','was':'etl','x':'1'," K "qosClass':'BE'," K
            "priority':'7'},'annotations':{'k':'v','" POD_PROFILES "':'a,b'}},"
            "'spec':{'schedulerName':'s','priorityClassName':'low','priority':5500,"
            "'preemptionPolicy':'Never','overhead':{'cpu':'10m'},"
            "'containers':[{'name':'c','image':'i','resources':{"
            "'requests':{'kubernetes.io/batch-cpu':'1500','kubernetes.io/batch-memory':'3Gi'},"
            "'limits':{'kubernetes.io/batch-cpu':'2000','kubernetes.io/batch-memory':'3Gi'}}}]}}");
    }
    assert_int_equal(pod_qos_check(pod, test_settings(), &err), 0);
    translate_annotate_batch(pod);
    assert_contains(
        json_text_at(pod, "metadata", "annotations", "node.koordinator.sh/extended-resource-spec"),
        "{\"containers\":{\"c\":{\"requests\":{\"kubernetes.io/batch-cpu\":\"1500\",");
}

TEST(a_probability_is_exact_and_is_drawn_once)
{
    unsigned applied = 0;
    for (unsigned roll = 0; roll < 100; roll++) {
        const char *profile = "'p':{'spec':{'probability':'30%','priorityClassName':'mid'}}";
        AUTO_JSON *pod = test_json(PLAIN);
        struct error err;
        assert_int_equal(admit(profile, pod, roll, &err) + admit(profile, pod, 0, &err), 0);
        applied += json_at(limits_of(pod), "kubernetes.io/mid-cpu") != NULL;
    }
    assert_int_equal(applied, 30);
}

TEST(resources_stay_without_a_match_or_on_request_and_a_missing_class_refuses)
{
    struct error err;
    AUTO_JSON *pod = test_json(PLAIN);
    assert_int_equal(admit("", pod, 0, &err), 0);
    assert_json(pod, PLAIN);
    assert_int_equal(admit("'p':{'spec':{'priorityClassName':'none'}}", pod, 0, &err), -1);
    assert_contains(err.text, "ClusterColocationProfile p: priorityClassName: there is no");
    assert_int_equal(admit("'p':{'metadata':{'annotations':{'" PROFILE_KEEPS_RESOURCES "':'true'}},"
                           "'spec':{'priorityClassName':'low'}}",
                           pod, 0, &err),
                     0);
    assert_json(limits_of(pod), "{'cpu':'2','memory':'3Gi'}");
}

TEST(a_patch_merges_as_kubernetes_does)
{
    AUTO_JSON *pod = test_json(
        "{'a':1,'tolerations':[1],'x':{'y':1},'volumes':[{'name':'v','emptyDir':{}}],'containers':["
        "{'name':'c','env':[{'name':'A','value':'1'},{'name':'B'}],'ports':[{'containerPort':1}]}]"
        "}");
    AUTO_JSON *patch = test_json(
        "{'a':null,'tolerations':[2],'x':{'$patch':'replace','z':2},"
        "'volumes':[{'name':'v','$retainKeys':['name','nfs'],'nfs':{}}],'containers':[{'name':'d'},"
        "{'name':'c','env':[{'name':'A','value':'2'},{'name':'B','$patch':'delete'}],"
        "'ports':[{'containerPort':2},{'$patch':'replace'}]}]}");
    struct error err;
    assert_int_equal(pod_merge_patch(pod, patch, &err), 0);
    assert_json(pod,
                "{'tolerations':[2],'x':{'z':2},'volumes':[{'name':'v','nfs':{}}],'containers':["
                "{'name':'d'},{'name':'c','env':[{'name':'A','value':'2'}],"
                "'ports':[{'containerPort':2}]}]}");
    AUTO_JSON *nameless = test_json("{'containers':[{'image':'i'}]}");
    assert_int_equal(pod_merge_patch(pod, nameless, &err), -1);
    assert_string_equal(err.text, "containers: an item has no name");
}

static json_t *pod_with_qos(const char *qos, int priority, const char *requests)
{
    return test_json("{'metadata':{'labels':{'" LABEL_QOS "':'%s'}},'spec':{'priority':%d,"
                     "'containers':[{'resources':{'requests':{%s}}}]}}",
                     qos, priority, requests);
}

TEST(classes_that_contradict_each_other_are_refused)
{
    static const struct {
        const char *qos;
        int priority;
        const char *requests, *message;
    } cases[] = {
        {"LS", 5500, "'kubernetes.io/batch-cpu':'1'", "needs the label"},
        {"BE", 5500, "'kubernetes.io/batch-cpu':'1'", NULL},
        {"BE", 0, "", "BE needs the priority class"},
        {"BE", 0, N "gpu':'1'", NULL},
        {"BE", 9500, N "gpu':'1'", "BE needs the priority class"},
        {"LSR", 0, "'cpu':'1'", "LSR needs the priority class"},
        {"LSR", 9500, "'cpu':'1'", NULL},
        {"LSE", 9500, "'cpu':'1500m'", "whole CPUs, not 1500m"},
        {"LSE", 9500, "", "whole CPUs"},
    };
    struct error err;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod = pod_with_qos(cases[i].qos, cases[i].priority, cases[i].requests);
        assert_int_equal(pod_qos_check(pod, test_settings(), &err), cases[i].message ? -1 : 0);
        if (cases[i].message)
            assert_contains(err.text, cases[i].message);
        assert_int_equal(pod_qos_check_update(pod, pod, &err), 0);
        AUTO_JSON *promoted = pod_with_qos("SYSTEM", cases[i].priority, "");
        assert_int_equal(pod_qos_check_update(pod, promoted, &err), -1);
    }
}

RUN_TESTS(T(koordinators_gpu_resources_become_a_share), T(senseless_gpu_amounts_are_refused),
          T(older_names_are_read_in_batch_pods_and_in_devices),
          T(profiles_apply_in_order_of_name_and_only_once),
          T(a_probability_is_exact_and_is_drawn_once),
          T(resources_stay_without_a_match_or_on_request_and_a_missing_class_refuses),
          T(a_patch_merges_as_kubernetes_does), T(classes_that_contradict_each_other_are_refused))
