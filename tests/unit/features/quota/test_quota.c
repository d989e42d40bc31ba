#include "base/intern.h"
#include "features/quota/quota.h"
#include "support.h"
#include "vendor/nvidia/public/stored_forms.h"

#define T4(id) id ",10,16384,100,T4,0,true:"
#define ONE(count, memory, cores) "'containers':[" SHARE("c", count, memory, cores) "]"
#define QUOTA(hard, more) "{'spec':{'hard':{" hard "}" more "}}"

static void put_quota(struct ledger *ledger, const char *name, const char *hard)
{
    AUTO_JSON *object = test_json(QUOTA("%s", ""), hard);
    quota_ledger_hooks.sources->put(ledger, "ns", name, object, test_settings());
}

/* Checks the allocation that the pod gets on node "n", or the reason why it gets none. */
static void expect(struct ledger *ledger, const char *spec, const char *wanted)
{
    struct pod_info *info = ledger_put_pod(ledger, test_pod("new", "", spec));
    struct cycle cycle = cycle_begin(ledger, info, 0);
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    AUTO_FREE char *got = NULL;
    if (fit_pod(&cycle, ledger_node(ledger, "n"), &devices, &why))
        got = device_allocations_encode(&devices, info->pod->n_containers);
    else
        got = reason_text(&why);
    assert_string_equal(got, wanted);
}

TEST(a_quota_counts_every_card_and_container)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "n", T4("a") T4("b"));
    put_quota(&ledger, "tight", "'limits.nvidia.com/gpumem':'2k'");
    put_quota(&ledger, "loose",
              "'limits.nvidia.com/gpumem':'9k','limits.nvidia.com/gpucores':'50'");
    expect(&ledger, ONE(2, 1024, 0), "2/2 ResourceQuotaNotFit");
    expect(&ledger, "'containers':[" SHARE("c", 1, 1024, 0) "," SHARE("d", 1, 1024, 0) "]",
           "2/2 ResourceQuotaNotFit");
    expect(&ledger, ONE(2, 1000, 25), "a,NVIDIA,1000,25:b,NVIDIA,1000,25:;");
    expect(&ledger, ONE(2, 1000, 26), "2/2 ResourceQuotaNotFit");
    expect(&ledger,
           "'containers':[{'name':'c','resources':{'limits':{'nvidia.com/gpu':2,'nvidia.com/"
           "gpumem-percentage':10}}}]",
           "2/2 ResourceQuotaNotFit");
    test_running(&ledger, "p", "n", "a", 1500, 0);
    expect(&ledger, ONE(1, 501, 0), "2/2 ResourceQuotaNotFit");
    put_quota(&ledger, "tight", "");
    expect(&ledger, ONE(1, 501, 0), "b,NVIDIA,501,0:;");
}

#define WANTS(resource) "'containers':[" WITH_LIMITS("c", "'nvidia.com/" resource "':1") "]"

TEST(slices_count_towards_the_limit_on_memory)
{
    AUTO(ledger) ledger = {0};
    struct node *node =
        test_put_node(&ledger, "m", "", "'nvidia.com/mig-1g.5gb':'7','nvidia.com/gpu-4gb':'9'");
    test_node(&ledger, "n", T4("a"));
    put_quota(&ledger, "q", "'limits.nvidia.com/gpumem':'10000'");
    assert_string_equal(test_place(&ledger, node, test_pod("mig", "", WANTS("mig-1g.5gb"))), ";");
    assert_contains(test_place(&ledger, node, test_pod("more", "", WANTS("mig-1g.5gb"))),
                    "its slices count 5120 MiB, and its namespace's quota has 4880 MiB left");
    assert_string_equal(test_place(&ledger, node, test_pod("mps", "", WANTS("gpu-4gb"))), ";");
    expect(&ledger, ONE(1, 881, 0), "1/1 ResourceQuotaNotFit");

    AUTO_JSON *pod = test_json("{'spec':{" WANTS("mig-1g.5gb") "}}"), *patch = json_array();
    struct error err;
    assert_int_equal(admit_pod(&ledger, pod, "ns", test_settings(), patch, &err), -1);
    ledger_remove_pod(&ledger, "mig");
    assert_int_equal(admit_pod(&ledger, pod, "ns", test_settings(), patch, &err), 0);
}

TEST(a_quota_refuses_at_creation)
{
    static const struct {
        const char *spec;
        int result;
    } cases[] = {
        {"'containers':[" SHARE("c", 2, 1024, 0) "]", -1},
        {"'containers':[" SHARE("c", 1, 1024, 0) "," SHARE("d", 1, 1024, 0) "]", -1},
        {"'initContainers':[" SHARE("i", 1, 2000, 50) "],'containers':[" SHARE("c", 2, 1000,
                                                                               25) "]",
         0},
        {"'containers':[" WITH_LIMITS("c", "'nvidia.com/gpu':'1'") "]", -1},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod = test_json("{'spec':{%s}}", cases[i].spec);
        AUTO_JSON *patch = json_array();
        struct error err;
        AUTO(ledger) ledger = {0};
        put_quota(&ledger, "q",
                  "'limits.nvidia.com/gpumem':'2000','limits.nvidia.com/gpucores':'50'");
        assert_int_equal(admit_pod(&ledger, pod, "ns", test_settings(), patch, &err),
                         cases[i].result);
        if (i < 2)
            assert_contains(err.text, "exceeding resource quota: the pod needs 2048 of "
                                      "limits.nvidia.com/gpumem, and 2000");
    }
}

TEST(a_uid_that_comes_in_another_namespace_leaves_no_charge_behind)
{
    AUTO(ledger) ledger = {0};
    test_place(&ledger, test_node(&ledger, "n", T4("a")), test_pod("p", "", ONE(1, 1000, 0)));
    assert_int_equal(HASH_COUNT(quota_namespaces(&ledger)), 1);
    struct pod *twin = test_pod("p", "", ONE(1, 1000, 0));
    intern_free(twin->namespace);
    twin->namespace = intern("other");
    ledger_release(&ledger, ledger_meet_pod(&ledger, twin, FOREVER), NULL);
    assert_int_equal(HASH_COUNT(quota_namespaces(&ledger)), 0);
}

static void check_sum(const struct ledger *ledger)
{
    struct device_amounts sum = {0};
    for (const struct pod_info *info = ledger->pod_infos; info; info = info->hh.next)
        device_amounts_add(&sum, info->shares);
    const struct namespace_info *namespace = quota_namespace(ledger, "ns");
    assert_int_equal(namespace != NULL, sum.slots > 0);
    assert_true(!namespace || device_amounts_equal(namespace->used, sum));
}

TEST(a_namespace_uses_the_sum_of_its_pods_shares_in_a_snapshot_too)
{
    AUTO(ledger) ledger = {0};
    struct node *node = test_node(&ledger, "n", T4("a") T4("b"));
    uint64_t seed = 1;
    for (int step = 0; step < 500; step++) {
        AUTO_FREE char *name = xprintf("p%u", test_random(&seed, 4));
        unsigned action = test_random(&seed, 3);
        if (action == 0)
            test_running(&ledger, name, "n", "a", 1 + (int)test_random(&seed, 3000), 5);
        else if (action == 1 && !ledger_pod(&ledger, name))
            test_place(&ledger, node, test_pod(name, "", ONE(2, 500, 5)));
        else
            ledger_remove_pod(&ledger, name);
        check_sum(&ledger);
        AUTO(snapshot) snapshot = snapshot_begin(&ledger);
        if (node->allocations)
            snapshot_remove(&snapshot, node->allocations);
        check_sum(&ledger);
        snapshot_abort(&snapshot);
        check_sum(&ledger);
    }
}

TEST(a_quota_that_would_be_ignored_or_misread_is_named)
{
    static const struct warning_case cases[] = {
        {"ResourceQuota", QUOTA("'limits.cpu':'1','limits.nvidia.com/gpumem':'1M'", ""), NULL,
         NULL},
        {"ResourceQuota", QUOTA("'requests.nvidia.com/gpu':'1'", ",'scopes':['X']"), NULL, NULL},
        {"ResourceQuota", QUOTA("'limits.nvidia.com/gpu':'1','requests.nvidia.com/gpu':'1'", ""),
         NULL, NULL},
        {"ResourceQuota", QUOTA("'limits.nvidia.com/gpu':'1'", ""), "use requests.nvidia.com/gpu",
         NULL},
        {"ResourceQuota", QUOTA("'nvidia.com/gpumem':'1'", ""), "use limits.nvidia.com/gpumem",
         NULL},
        {"ResourceQuota", QUOTA("'limits.nvidia.com/mig-1g.5gb':'1'", ""), "limits nothing", NULL},
        {"ResourceQuota", QUOTA("'limits.nvidia.com/gpumem':'40Gi'", ""), "the unit is MiB", NULL},
        {"ResourceQuota", QUOTA("'limits.nvidia.com/gpumem':'40Mi'", ""), "the unit is MiB", NULL},
        {"ResourceQuota", QUOTA("'limits.nvidia.com/gpucores':'5'", ",'scopes':['X']"), "scope",
         NULL},
        {"ResourceQuota", QUOTA("'requests.nvidia.com/gpumem':'5'", ""), NULL, "not multiplied"},
    };
    test_warnings(cases, LENGTH(cases));
}

RUN_TESTS(T(slices_count_towards_the_limit_on_memory), T(a_quota_counts_every_card_and_container),
          T(a_quota_refuses_at_creation),
          T(a_uid_that_comes_in_another_namespace_leaves_no_charge_behind),
          T(a_namespace_uses_the_sum_of_its_pods_shares_in_a_snapshot_too),
          T(a_quota_that_would_be_ignored_or_misread_is_named))
