/* What a profile leaves of a pod's cpu and memory, under each kind of rule of a namespace. */
#include <inttypes.h>

#include "core/request.h"
#include "features/colocation/model/node_state.h"
#include "features/colocation/plan/profile.h"
#include "support.h"

#define CPU "'kubernetes.io/batch-cpu':"
#define MEMORY "'kubernetes.io/batch-memory':"
#define ZERO "'cpu':'0','memory':'0',"
#define BOTH CPU "'1000'," MEMORY "'1Gi'"
#define JOB "'containers':[{'resources':{'limits':{'cpu':'1','memory':'1Gi'}}}]"
#define BORROWS "'spec':{'qosClass':'BE'}"

static unsigned no_roll(UNUSED void *arg)
{
    return 0;
}

/* Admits the pod twice, as the API server may. Returns the number of warnings of one pass. */
static size_t admit(json_t *pod, const char *profile, const char *quota, const char *limits)
{
    AUTO_JSON *profiles = test_json("{'p':{%s}}", profile);
    AUTO_JSON *quotas =
        test_json("{'ns/q':{'spec':{'hard':{%s}}},'ns2/q':{'spec':{'hard':{'cpu':'1'}}}}", quota);
    AUTO_JSON *ranges = test_json("{'ns/r':{'spec':{'limits':[%s]}},'n/r':{'spec':{'limits':[{"
                                  "'type':'Container','min':{'cpu':'1'}}]}}}",
                                  limits);
    AUTO(strings) warnings = {0};
    struct colocation_profile_input input = {
        profiles,         .roll = no_roll,        .namespace = "ns",
        .quotas = quotas, .limit_ranges = ranges, .warnings = &warnings};
    struct error err;
    assert_int_equal(colocation_profiles_apply(&input, pod, &err), 0);
    AUTO_JSON *first = json_deep_copy(pod);
    assert_int_equal(colocation_profiles_apply(&input, pod, &err), 0);
    assert_true(json_equal(first, pod));
    return warnings.count / 2;
}

static void assert_resources(const json_t *pod, size_t index, const char *requests,
                             const char *limits)
{
    const json_t *container = json_array_get(json_at(pod, "spec", "containers"), index);
    AUTO_JSON *wanted = test_json("{'requests':{%s},'limits':{%s}}", requests, limits);
    AUTO_FREE char *text = json_write(json_at(container, "resources"));
    if (!json_equal(json_at(container, "resources"), wanted))
        fail_msg("%s is not {%s} and {%s}", text, requests, limits);
}

TEST(cpu_and_memory_are_stated_as_zero_only_where_a_rule_wants_them)
{
    static const struct {
        const char *profile, *quota, *limits, *amounts;
    } cases[] = {
        {BORROWS, "", "", BOTH},
        {BORROWS, "'pods':'1'", "{'type':'Container','default':{'cpu':'1'}}", BOTH},
        {BORROWS, "", "{'type':'PersistentVolumeClaim','min':{'storage':'1'}}", BOTH},
        {BORROWS, "'cpu':'20'", "", ZERO BOTH},
        {BORROWS, "'limits.memory':'20Gi'", "", ZERO BOTH},
        {BORROWS, "", "{'type':'Container','max':{'cpu':'2'}}", ZERO BOTH},
        {BORROWS, "", "{'type':'Pod','max':{'memory':'2Gi'}}", ZERO BOTH},
        {"'metadata':{'annotations':{'" PROFILE_STATES_ZERO "':'true'}}," BORROWS, "", "",
         ZERO BOTH},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod = test_json("{'spec':{" JOB "}}");
        assert_int_equal(admit(pod, cases[i].profile, cases[i].quota, cases[i].limits), 0);
        assert_resources(pod, 0, cases[i].amounts, cases[i].amounts);
        assert_int_equal(koord_qos_from_kubernetes(pod), QOS_BE);
    }
}

TEST(where_zero_is_refused_the_least_request_and_the_limits_stay)
{
    static const char *const cases[][2] = {
        {"{'type':'Container','min':{'cpu':'10m'}}", "'cpu':'10m','memory':'0'," BOTH},
        {"{'type':'Container','min':{'memory':'1Ki'}},{'type':'Container','min':{'memory':'1'}}",
         "'cpu':'0','memory':'1024'," BOTH},
        {"{'type':'Container','maxLimitRequestRatio':{'cpu':'4'}}",
         "'cpu':'251m','memory':'0'," BOTH},
        {"{'type':'Pod','min':{'cpu':'10m'}}", "'cpu':'1000m','memory':'0'," BOTH},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod = test_json("{'spec':{" JOB "}}");
        assert_int_equal(admit(pod, BORROWS, "", cases[i][0]), 1);
        assert_resources(pod, 0, cases[i][1], "'cpu':'1000m','memory':'1073741824'," BOTH);
    }
}

TEST(huge_pages_keep_a_cpu_and_a_memory_beside_them)
{
    AUTO_JSON *pod = test_json("{'spec':{'containers':[{'resources':{'limits':{'cpu':'1',"
                               "'memory':'1Gi','hugepages-2Mi':'2Mi'}}}]}}");
    admit(pod, BORROWS, "", "");
    assert_resources(pod, 0, ZERO BOTH, ZERO BOTH ",'hugepages-2Mi':'2Mi'");
}

#define WHOLE_POD                                                                         \
    "{'spec':{'resources':{'requests':{'cpu':'2'},'limits':{'cpu':'3','memory':'1000'}}," \
    "'containers':[{'resources':{'requests':{'cpu':'100m'},'limits':{'cpu':'500m'}}},{}]}}"

TEST(a_pods_own_resources_move_to_its_containers)
{
    AUTO_JSON *pod = test_json(WHOLE_POD);
    admit(pod, BORROWS, "", "");
    assert_null(json_at(pod, "spec", "resources"));
    assert_int_equal(koord_qos_from_kubernetes(pod), QOS_BE);
    assert_resources(pod, 0, CPU "'500'," MEMORY "'1000'", CPU "'500'," MEMORY "'1000'");
    assert_resources(pod, 1, CPU "'1500'," MEMORY "'0'", CPU "'3000'," MEMORY "'1000'");
    assert_string_equal(json_text_at(pod, "metadata", "annotations", POD_CPU_LIMIT), "3000");
    assert_string_equal(json_text_at(pod, "metadata", "annotations", POD_MEMORY_LIMIT), "1000");
}

TEST(an_owner_with_only_resources_of_its_own_is_not_taken_for_best_effort)
{
    AUTO_JSON *pod =
        test_json("{'spec':{'resources':{'limits':{'cpu':'1','memory':'1Gi'}},'containers':[{}]}}");
    admit(pod, "'spec':{'labels':{'a':'b'}}", "", "");
    assert_int_equal(koord_qos_from_kubernetes(pod), QOS_LSR);
    assert_string_equal(json_text_at(pod, "spec", "resources", "limits", "cpu"), "1");
}

static int64_t milli_of(const json_t *container, const char *section, const char *name)
{
    return koord_milli_at(json_at(container, "resources", section), name);
}

/* The rules are LimitRanger's for `min` and `maxLimitRequestRatio`, and the API server's own. */
TEST(a_pod_that_passed_a_limit_range_passes_it_as_a_borrower)
{
    for (uint64_t run = 0, seed = 1; run < 300; run++) {
        int64_t least = test_random(&seed, 3) * 50L, ratio = test_random(&seed, 4), total = 0;
        AUTO_JSON *pod = test_json("{'spec':{'containers':[]}}");
        for (unsigned n = 1 + test_random(&seed, 3); n; n--) {
            int64_t request = least + 1 + test_random(&seed, 2000);
            int64_t limit = request + test_random(&seed, 1 + request * max64(ratio - 1, 0));
            json_array_append_new(json_at(pod, "spec", "containers"),
                                  test_json("{'resources':{'requests':{'cpu':'%" PRId64
                                            "m'},'limits':{'cpu':'%" PRId64 "m'}}}",
                                            request, limit));
            total += request;
        }
        AUTO_FREE char *rule = xprintf("{'type':'Container','min':{'cpu':'%" PRId64
                                       "m'},'maxLimitRequestRatio':{'cpu':'%" PRId64 "'}}",
                                       least, ratio);
        admit(pod, BORROWS, "", rule);
        for_each_json (container, json_at(pod, "spec", "containers")) {
            int64_t request = milli_of(container, "requests", "cpu");
            int64_t limit = milli_of(container, "limits", "cpu");
            int64_t borrowed = milli_of(container, "requests", "kubernetes.io/batch-cpu") / 1000;
            if (least || ratio)
                assert_in_range(request, least, min64(limit, borrowed));
            assert_true(!ratio || (request && limit <= request * ratio));
            total -= borrowed;
        }
        assert_int_equal(total, 0);
    }
}

RUN_TESTS(T(cpu_and_memory_are_stated_as_zero_only_where_a_rule_wants_them),
          T(where_zero_is_refused_the_least_request_and_the_limits_stay),
          T(huge_pages_keep_a_cpu_and_a_memory_beside_them),
          T(a_pods_own_resources_move_to_its_containers),
          T(an_owner_with_only_resources_of_its_own_is_not_taken_for_best_effort),
          T(a_pod_that_passed_a_limit_range_passes_it_as_a_borrower))
