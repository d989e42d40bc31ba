/* Reading quotas, and what pods are charged. */
#include "control/hooks.h"
#include "features/budget/model/teams.h"
#include "features/partition/partitioned_cards.h"
#include "teams.h"

#define KOORDINATOR_KEY(name) "'quota.scheduling.koordinator.sh/" name "'"

static const struct team *team_of(const struct ledger *ledger, const char *namespace)
{
    return budgets_team(budgets_of(ledger), namespace);
}

static void expect_booked(const struct ledger *ledger, int64_t nominal, int64_t memory,
                          int64_t cores, int64_t cards)
{
    const int64_t *booked = team_of(ledger, "a")->booked.of;
    assert_int_equal(booked[UNIT_NOMINAL], nominal);
    assert_int_equal(booked[UNIT_MEMORY], memory);
    assert_int_equal(booked[UNIT_CORES], cores);
    assert_int_equal(booked[UNIT_CARDS], cards);
}

static void put_a100(struct ledger *ledger)
{
    AUTO_JSON *node = test_json(
        "{'metadata':{'annotations':{'kerf.io/agent':'1','hami.io/node-nvidia-register':"
        "'n0,10,39936,100,A100,0,true:'}},'status':{'allocatable':{'nvidia.com/gpu':'10'}}}");
    json_object_set_new(json_at(node, "metadata", "annotations"), NODE_RESERVED,
                        json_string("{\"n0\":1024}"));
    struct error err;
    assert_int_equal(ledger_read_node(ledger, "n", node, test_settings(), &err), 0);
}

TEST(a_whole_card_counts_its_nominal_size_in_whatever_order_things_arrive)
{
    static const char *const sequences[] = {"npq", "nqp", "pnq", "pqn", "qnp", "qpn"};
    for (size_t i = 0; i < LENGTH(sequences); i++) {
        AUTO(ledger) ledger = {0};
        for (const char *step = sequences[i]; *step; step++) {
            if (*step == 'n')
                put_a100(&ledger);
            else if (*step == 'p')
                POD(&ledger, "a-1", "n0", 39, .cores = 100);
            else
                put_quota(&ledger, "a", MIN(GB(40)));
            budgets_of(&ledger);
        }
        expect_booked(&ledger, 40960, 39936, 100, WHOLE_CARD);
        ledger_remove_pod(&ledger, "a-1");
        expect_booked(&ledger, 0, 0, 0, 0);
    }
}

TEST(a_share_counts_the_larger_of_its_parts_and_snapshots_are_followed)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 2, 40);
    put_quota(&ledger, "a", MIN(CARDS(500m)));
    struct pod_info *first = POD(&ledger, "a-1", "n0", 10, .cores = 50);
    EXPECT(&ledger, "runs", "a-2", .gigabytes = 10, .cores = 10, .count = 2);
    expect_booked(&ledger, 30720, 30720, 70, WHOLE_CARD);
    assert_int_equal(team_of(&ledger, "a")->min.of[UNIT_CARDS], WHOLE_CARD / 2);
    AUTO(snapshot) snapshot = snapshot_begin(&ledger);
    snapshot_remove(&snapshot, first->allocations);
    expect_booked(&ledger, 20480, 20480, 20, WHOLE_CARD / 2);
    snapshot_abort(&snapshot);
    expect_booked(&ledger, 30720, 30720, 70, WHOLE_CARD);
}

TEST(cards_that_another_plugin_sells_count_by_their_label)
{
    AUTO(ledger) ledger = {0};
    put_quota(&ledger, "a", MAX(GB(80)));
    test_put_node(&ledger, "n", "'labels':{'nvidia.com/gpu.memory':'40960'}", CARDS(8));
    EXPECT(&ledger, "runs", "a-1", .count = 2);
    expect_booked(&ledger, 81920, 81920, 0, INT64_C(2) * WHOLE_CARD);
    EXPECT(&ledger, "waits", "a-2");
    test_put_node(&ledger, "n", "", CARDS(8));
    expect_booked(&ledger, 65536, 65536, 0, INT64_C(2) * WHOLE_CARD);
}

TEST(slices_count_their_names_and_their_parts_of_the_card)
{
    AUTO(ledger) ledger = {0};
    AUTO(geometries) cards = {0};
    add_card(&cards, "n", a100, "3g.20gb@0 1g.10gb@4 1g.10gb@6");
    add_card(&cards, "n", NULL, "10gb@0 10gb@1");
    put_partition_node(&ledger, test_settings(), "n", &cards);
    put_quota(&ledger, "a", MAX(GB(40) ",'nvidia.com/mig-1g.10gb':1"));
    EXPECT(&ledger, "runs", "a-1", .limits = "'nvidia.com/mig-3g.20gb':1");
    expect_booked(&ledger, 20480, 20480, 50, WHOLE_CARD / 2);
    EXPECT(&ledger, "runs", "a-2", .limits = "'nvidia.com/mig-1g.10gb':1");
    EXPECT(&ledger, "waits", "a-3", .limits = "'nvidia.com/mig-1g.10gb':1");
    EXPECT(&ledger, "runs", "a-4", .limits = "'nvidia.com/gpu-10gb':1");
    expect_booked(&ledger, 40960, 40720, 75, 750000 + INT64_C(10000) * WHOLE_CARD / 40448);
    EXPECT(&ledger, "waits", "a-5", .limits = "'nvidia.com/gpu-10gb':1");
}

static void put_any(struct ledger *ledger, const char *kind, const char *namespace,
                    const char *name, int second, const char *metadata, const char *spec)
{
    AUTO_JSON *object =
        test_json("{'metadata':{%s'creationTimestamp':'2026-01-01T00:00:%02dZ'},'spec':{%s}}",
                  metadata, second, spec);
    put_quota_object(ledger, kind, namespace, name, object);
}

static void let_admin_compose(const char *namespaces)
{
    struct error err;
    assert_int_equal(settings_set(test_settings(), "compositeQuotaNamespaces", namespaces, &err),
                     0);
}

TEST(the_older_of_two_quotas_holds_until_it_goes)
{
    AUTO(ledger) ledger = {0};
    let_admin_compose("admin");
    put_any(&ledger, COMPOSITE, "admin", "both", 3, "", "'namespaces':['a','b','b']," MIN(GB(30)));
    put_any(&ledger, PLUGINS, "a", "young", 2, "", MIN(GB(20)));
    put_any(&ledger, NOS, "a", "old", 1, "", MIN(GB(10)));
    assert_string_equal(team_of(&ledger, "a")->name, "a/old");
    assert_string_equal(team_of(&ledger, "b")->name, "admin/both");
    assert_contains(team_of(&ledger, "b")->conflicts.items[0],
                    "a has the older ElasticQuota a/old");
    assert_int_equal(budgets_of(&ledger)->min_sum.of[UNIT_NOMINAL], 40 * 1024);
    put_quota_object(&ledger, NOS, "a", "old", NULL);
    assert_string_equal(team_of(&ledger, "a")->name, "a/young");
    put_any(&ledger, NOS, "admin", "both", 4, "", MIN(GB(1)));
    assert_string_equal(team_of(&ledger, "admin")->name,
                        "admin/both (nos.nebuly.com/v1alpha1/ElasticQuota)");
    let_admin_compose("");
}

TEST(only_a_listed_namespace_may_put_a_quota_on_others)
{
    AUTO(ledger) ledger = {0};
    let_admin_compose("admin");
    put_any(&ledger, COMPOSITE, "a", "q", 1, "", "'namespaces':['b']," MAX(GB(0)));
    assert_null(team_of(&ledger, "b"));
    AUTO_JSON *object = test_json("{'metadata':{'annotations':{}},'spec':{" MAX(GB(0)) "}}");
    json_object_set_new(json_at(object, "metadata", "annotations"), KOORDINATOR_PREFIX "namespaces",
                        json_string("[\"b\"]"));
    put_quota_object(&ledger, KOORDINATOR, "a", "a", object);
    assert_null(team_of(&ledger, "b"));
    assert_contains(team_of(&ledger, "a")->quota.warnings.faults.items[0],
                    "compositeQuotaNamespaces");
    put_quota_object(&ledger, KOORDINATOR, "admin", "for-b", object);
    assert_string_equal(team_of(&ledger, "b")->name, "admin/for-b");
    assert_null(team_of(&ledger, "admin"));
    let_admin_compose("");
}

#define QUOTA(version, metadata, spec)                                                     \
    "{'apiVersion':'" version "/v1alpha1','metadata':{'namespace':'a','name':'a'" metadata \
    "},'spec':{" spec "}}"
#define OF_NOS(spec) "ElasticQuota", QUOTA("nos.nebuly.com", "", spec)
#define OF_KOORDINATOR(section, key, value)         \
    "ElasticQuota", QUOTA("scheduling.sigs.k8s.io", \
                          ",'" section "':{" KOORDINATOR_KEY(key) ":'" value "'}", "")

TEST(nothing_is_ignored_in_silence)
{
    static const struct warning_case cases[] = {
        {OF_NOS(MIN(GB(16)) "," MAX(CARDS(1500m))), NULL, NULL},
        {OF_NOS(MIN("'cpu':2") "," MAX("'cpu':3,'memory':'1Gi'")), NULL, "ignored: cpu, memory"},
        {OF_NOS(MIN(GB(41)) "," MAX(GB(40))), "min is above max", NULL},
        {OF_NOS(MIN(GB(-1))), "negative", NULL},
        {OF_NOS(MIN(GB(lots))), "no quantity", NULL},
        {OF_NOS(MAX(GB(16Gi))), "plain number of GB", NULL},
        {OF_NOS("'min':3"), "no list", NULL},
        {OF_NOS("'namespaces':['b']"), "spec.namespaces is not honoured", NULL},
        {"CompositeElasticQuota", QUOTA("nos.nebuly.com", "", "'namespaces':['b']"),
         "does not list its namespace a", NULL},
        {OF_KOORDINATOR("labels", "parent", "koordinator-root-quota"), NULL, NULL},
        {OF_KOORDINATOR("labels", "parent", "research"), "siblings", NULL},
        {OF_KOORDINATOR("labels", "is-parent", "true"), "does not count", NULL},
        {OF_KOORDINATOR("labels", "allow-lent-resource", "false"), "always lent", NULL},
        {OF_KOORDINATOR("annotations", "shared-weight", "{}"), "by min", NULL},
        {OF_KOORDINATOR("annotations", "namespaces", "b"), "no JSON list", NULL},
        {"Pod", "{'metadata':{'labels':{" KOORDINATOR_KEY("preemptible") ":'false'}}}",
         "only its team", NULL},
        {"Pod", "{'metadata':{'labels':{" KOORDINATOR_KEY("name") ":'b'}}}", NULL, "its namespace"},
    };
    test_warnings(cases, LENGTH(cases));
}

TEST(with_no_quota_nothing_is_kept_and_no_cache_is_lost)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 1, 40);
    assert_null(POD(&ledger, "a-1", "n0", 10)->states.first);
    put_quota(&ledger, "a", MIN(GB(10)));
    assert_non_null(team_of(&ledger, "a")->pods);
    put_quota_object(&ledger, NOS, "a", "q", NULL);
    assert_null(POD(&ledger, "a-2", "n0", 10)->states.first);
    struct cycle cycle = cycle_begin(&ledger, POD(&ledger, "a-3"), 0);
    assert_false(cycle.has_filters || cycle.victim_rules.rank);
}

RUN_TESTS(T(a_whole_card_counts_its_nominal_size_in_whatever_order_things_arrive),
          T(a_share_counts_the_larger_of_its_parts_and_snapshots_are_followed),
          T(cards_that_another_plugin_sells_count_by_their_label),
          T(slices_count_their_names_and_their_parts_of_the_card),
          T(the_older_of_two_quotas_holds_until_it_goes),
          T(only_a_listed_namespace_may_put_a_quota_on_others), T(nothing_is_ignored_in_silence),
          T(with_no_quota_nothing_is_kept_and_no_cache_is_lost))
