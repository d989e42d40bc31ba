/* What kerf leaves to Koordinator, and what it warns of. */
#include "features/colocation/plan/koord_scheduler.h"
#include "features/colocation/plan/unhonoured.h"
#include "support.h"

#define ASKS(amounts) "'containers':[{},{'resources':{'requests':{" amounts "}}}]"
#define GPU "'koordinator.sh/gpu-memory':'1Gi'"
#define VENDOR "node.koordinator.sh/gpu-vendor"
#define TERM(relation, value) \
    "{'matchExpressions':[{'key':'" VENDOR "','operator':'" relation "','values':['" value "']}]}"
#define AFFINITY(terms)                                                               \
    ",'affinity':{'nodeAffinity':{'requiredDuringSchedulingIgnoredDuringExecution':{" \
    "'nodeSelectorTerms':[" terms "]}}}"

TEST(a_pod_that_wants_a_device_which_kerf_does_not_serve_is_recognised)
{
    static const char *const cases[][2] = {
        {ASKS(GPU), NULL},
        {ASKS(GPU ",'koordinator.sh/rdma':'100'"), "koordinator.sh/rdma"},
        {ASKS(GPU ",'koordinator.sh/rdma':'0'"), NULL},
        {ASKS(GPU ",'rdma/hca':'1'"), NULL}, /* a device plugin's */
        {ASKS("'nvidia.com/gpu':'1','kubernetes.io/rdma':'1'"), "kubernetes.io/rdma"},
        {ASKS("'kubernetes.io/fpga':'100'"), "kubernetes.io/fpga"},
        {ASKS(GPU ",'huawei.com/npu-core':'8'"), "huawei.com/npu-core"},
        {ASKS(GPU ",'metax-tech.com/sgpu':'1'"), "metax-tech.com/sgpu"},
        {ASKS("'amd.com/gpu':'1'"), NULL},
        {ASKS(GPU) ",'nodeSelector':{'" VENDOR "':'metax'}", VENDOR},
        {ASKS(GPU) ",'nodeSelector':{'" VENDOR "':'nvidia'}", NULL},
        {ASKS("") ",'nodeSelector':{'" VENDOR "':'metax'}", NULL},
        {ASKS(GPU) AFFINITY(TERM("In", "huawei") "," TERM("NotIn", "nvidia")), VENDOR},
        {ASKS(GPU) AFFINITY(TERM("In", "huawei") "," TERM("In", "nvidia")), NULL},
        {ASKS(GPU) AFFINITY(TERM("NotIn", "huawei")), NULL},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *spec = test_json("{%s}", cases[i][0]);
        assert_string_equal(text_or(koord_pod_other_device(spec), "none"),
                            text_or(cases[i][1], "none"));
    }
}

TEST(koordinators_scheduler_is_installed_while_it_has_replicas_or_a_recent_lease)
{
    const int64_t now = 1800000000; /* 2027-01-15T08:00:00Z */
    AUTO_JSON *stopped = test_json("{'a/b':{'spec':{'replicas':0}}}");
    AUTO_JSON *running = test_json("{'a/b':{'spec':{'replicas':2}}}");
    AUTO_JSON *lease = test_json("{'a/b':{'spec':{'renewTime':'2027-01-15T07:55:00.000001Z'}}}");
    assert_false(koord_scheduler_is_installed(stopped, NULL, now));
    assert_true(koord_scheduler_is_installed(running, NULL, now));
    assert_true(koord_scheduler_is_installed(stopped, lease, now));
    assert_false(koord_scheduler_is_installed(stopped, lease, now + 300));
}

/* `expected` is part of the only warning, or NULL if there must be none. */
static void assert_warning(const char *kind, const char *text, const char *expected)
{
    AUTO_JSON *object = test_json("{%s}", text);
    AUTO(warnings) found = {0};
    colocation_find_warnings(&found, kind, object, test_settings());
    assert_int_equal(found.faults.count + found.hints.count, expected != NULL);
    if (expected && found.faults.count)
        assert_contains(found.faults.items[0], expected);
    if (expected && found.hints.count)
        assert_contains(found.hints.items[0], expected);
}

#define LABEL(pair) "'metadata':{'labels':{'koordinator.sh/" pair "'}}"
#define BURSTS "'annotations':{'koordinator.sh/cpuBurst':'{}'}"

TEST(a_pods_keys_that_kerf_does_not_honour_draw_a_warning)
{
    static const char *const cases[][2] = {
        {LABEL("qosClass':'BE"), NULL},
        {LABEL("enable-colocation':'true"), NULL},
        {LABEL("gpu-isolation-provider':'HAMi-core"), NULL},
        {LABEL("gpu-isolation-provider':'none"), "holds every share"},
        {LABEL("qosClass':'be"), "\"be\" is not understood"},
        {LABEL("qosClass':'LSR"), "no CPUs of its own"},
        {LABEL("priority-class':'batch"), "\"batch\" is not understood"},
        {"'metadata':{" BURSTS "}", "cpuBurst has an effect only where koordlet runs"},
        {"'metadata':{" BURSTS "},'spec':{'schedulerName':'koord-scheduler'}", NULL},
        {"'metadata':{'annotations':{'scheduling.koordinator.sh/reservation-affinity':''}}",
         "reservation-affinity is not honoured: kerf has no Reservations"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_warning("Pod", cases[i][0], cases[i][1]);
}

TEST(so_do_a_profiles)
{
    static const char *const cases[][2] = {
        {"'spec':{'qosClass':'','labelSuffixes':{},'patch':{'spec':{'$patch':'replace'}}}", NULL},
        {"'spec':{'probability':'often'}", "applies to no pod: probability"},
        {"'spec':{'later':1}", "spec.later is ignored"},
        {"'spec':{'qosClass':'LSE'}", "no CPUs of its own"},
        {"'spec':{" BURSTS "}", "cpuBurst"},
        {"'spec':{'patch':{'metadata':{" BURSTS "}}}", "cpuBurst"},
        {"'spec':{'patch':{'metadata':{'finalizers':['a']}}}", "is not merged"},
        {"'spec':{'patch':{'spec':{'containers':[{'$setElementOrder/env':[]}]}}}",
         "the directive $setElementOrder/env is ignored"},
        {"'metadata':{'labels':{'" PROFILE_IS_MANAGED "':'true'}}", "only new pods"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_warning("ClusterColocationProfile", cases[i][0], cases[i][1]);
}

RUN_TESTS(T(a_pod_that_wants_a_device_which_kerf_does_not_serve_is_recognised),
          T(koordinators_scheduler_is_installed_while_it_has_replicas_or_a_recent_lease),
          T(a_pods_keys_that_kerf_does_not_honour_draw_a_warning), T(so_do_a_profiles))
