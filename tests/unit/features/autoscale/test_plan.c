#include "features/autoscale/model/stand_in.h"
#include "features/autoscale/plan/plan.h"
#include "features/quota/quota.h"
#include "teams.h"

extern const struct module quota_module, autoscale_module;
USE_MODULES(&nvidia_module, &quota_module, &budget_module, &partition_module, &autoscale_module)

#define GROUP(name, max, cards, memory, more)                                                   \
    "{'name':'" name "','nodeSelector':{'pool':'" name "'},'maxNodes':" #max ",'cards':" #cards \
    ",'model':'Tesla " name "','cardMemory':" #memory ",'cpu':'8',"                             \
    "'memory':'32Gi'" more "}"
#define SMALL GROUP("t4", 3, 1, 16000, "")
#define LARGE GROUP("v100", 2, 2, 32000, "")
#define MIB(amount) "'containers':[" SHARE("c", 1, amount, 0) "]"
#define CARD "'containers':[" WITH_LIMITS("c", "'nvidia.com/gpu':1") "]"

struct waiting_pods {
    struct ledger ledger;
    struct autoscale_config config;
    json_t *objects;
    int count;
};

static void waiting_pods_done(struct waiting_pods *all)
{
    ledger_done(&all->ledger);
    autoscale_config_done(&all->config);
    json_decref(all->objects);
}

static int read_groups(struct autoscale_config *config, const char *groups, struct error *err)
{
    AUTO_JSON *inner = test_json("{'afterSeconds':10,'image':'i','nodeGroups':[%s]}", groups);
    AUTO_FREE char *text = json_write(inner);
    AUTO_JSON *config_map = json_pack("{s{ss}}", "data", "config.json", text);
    return autoscale_config_read(config, config_map, err);
}

static struct waiting_pods with_groups(const char *groups)
{
    struct waiting_pods all = {.objects = json_object()};
    struct error err;
    if (read_groups(&all.config, groups, &err) < 0)
        fail_msg("%s", err.text);
    return all;
}

/* Adds pods that kube-scheduler has refused. They are named a, b, c and so on. */
static struct pod_info *add(struct waiting_pods *all, int count, const char *spec)
{
    struct pod_info *info = NULL;
    while (count--) {
        int name = 'a' + all->count++;
        json_t *object =
            test_json("{'metadata':{'name':'%c','uid':'%c','namespace':'ns'},"
                      "'spec':{'schedulerName':'kerf-scheduler',%s},"
                      "'status':{'conditions':[{'type':'PodScheduled','status':'False'}]}}",
                      name, name, spec);
        info = ledger_put_pod(&all->ledger, pod_read(object, test_settings()));
        json_object_set_new(all->objects, info->pod->uid, object);
    }
    return info;
}

static struct scale_input input_of(struct waiting_pods *all)
{
    return (struct scale_input){&all->ledger, test_settings(), &all->config, all->objects, 0};
}

/* "GROUP:PODS" for each node. It also checks that the ledger is left as it was. */
static const char *plan_at(struct waiting_pods *all, int64_t wall_now)
{
    static struct buf text;
    const struct ledger before = all->ledger;
    unsigned n_nodes = HASH_COUNT(all->ledger.nodes);
    struct scale_input input = input_of(all);
    size_t count;
    AUTO_FREE struct pod_info **pods = scale_list_pods(&input, wall_now, &count);
    AUTO(scale_plan) plan = {0};
    scale_plan_make(&input, pods, count, &plan);
    assert_int_equal(HASH_COUNT(all->ledger.nodes), n_nodes);
    assert_int_equal(all->ledger.nodes_made, before.nodes_made);
    assert_int_equal(all->ledger.generation, before.generation);
    buf_clear(&text);
    for (size_t i = 0; i < plan.n_nodes; i++) {
        buf_join(&text, " ", plan.nodes[i].group->name);
        buf_printf(&text, ":");
        for (size_t p = 0; p < plan.nodes[i].pods.count; p++)
            buf_printf(&text, "%s", plan.nodes[i].pods.items[p]);
    }
    return buf_text(&text);
}
#define EXPECT_PLAN(all, wanted) assert_string_equal(plan_at(all, 10000), wanted)

static const char *why(struct waiting_pods *all, struct pod_info *info)
{
    static struct buf text;
    buf_clear(&text);
    struct scale_input input = input_of(all);
    assert_null(scale_choose_group(&input, info, &text));
    return buf_text(&text);
}

TEST(pods_are_packed_by_card_and_spill_into_the_next_group)
{
    AUTO(waiting_pods) all = with_groups(SMALL "," LARGE);
    add(&all, 5, MIB(6000));
    assert_string_equal(plan_at(&all, 9999), "");
    EXPECT_PLAN(&all, "t4:ab t4:cd t4:e");
    add(&all, 3, MIB(6000));
    EXPECT_PLAN(&all, "t4:ab t4:cd t4:ef v100:gh");
    add(&all, 4, MIB(20000));
    EXPECT_PLAN(&all, "t4:ab t4:cd t4:ef v100:ghij v100:kl");
}

TEST(processors_selectors_and_taints_count)
{
    AUTO(waiting_pods)
    all = with_groups(
        SMALL "," GROUP("v100", 2, 2, 32000,
                        ",'labels':{'zone':'z'},'taints':[{'key':'k','effect':'NoSchedule'}]"));
    add(&all, 2, MIB(1000) ",'overhead':{'cpu':'5'}");
    add(&all, 1,
        MIB(1000) ",'nodeSelector':{'zone':'z'},'tolerations':[{'key':'k','operator':'Exists'}]");
    struct pod_info *intolerant = add(&all, 1, MIB(1000) ",'nodeSelector':{'zone':'z'}");
    struct pod_info *large = add(&all, 1, MIB(20000));
    EXPECT_PLAN(&all, "t4:a t4:b v100:c");
    assert_string_equal(why(&all, intolerant),
                        "t4: its nodes are not selected by the pod. v100: its nodes are tainted");
    assert_contains(why(&all, large), "at most 16000 MiB");
}

TEST(only_used_nodes_count_towards_the_maximum)
{
    AUTO(waiting_pods) all = with_groups(GROUP("t4", 1, 1, 16000, ""));
    struct node *node = test_node(&all.ledger, "n", "x,10,16000,100,T4,0,true:");
    node->selectable = xstrdup("{\"metadata\":{\"labels\":{\"pool\":\"t4\"}}}");
    struct pod_info *info = add(&all, 2, CARD);
    EXPECT_PLAN(&all, "t4:a");
    struct pod_info *running = test_running(&all.ledger, "r", "n", "x", 1000, 0);
    EXPECT_PLAN(&all, "");
    assert_string_equal(why(&all, info), "t4: its maxNodes, 1, are in use");
    running->pod->is_daemon = true;
    EXPECT_PLAN(&all, "t4:a");
}

TEST(cheaper_means_go_first)
{
    AUTO(waiting_pods) all = with_groups(SMALL);
    struct pod_info *info = add(&all, 1, CARD);
    add(&all, 1, CARD ",'priority':-11");
    add(&all, 1, "'containers':[" WITH_LIMITS("c", "'nvidia.com/mig-1g.5gb':'1'") "]");
    ledger_mark_unschedulable(&all.ledger, info, NULL, 0);
    EXPECT_PLAN(&all, "");
    info->no_provisioner = true;
    EXPECT_PLAN(&all, "t4:a");
    struct node *node = test_node(&all.ledger, "n", "x,10,16000,100,T4,0,true:");
    ledger_assume(&all.ledger, info, node, &(struct device_allocations){0}, FOREVER);
    EXPECT_PLAN(&all, "");
}

TEST(a_quota_holds_for_all_the_pods_together)
{
    AUTO(waiting_pods) all = with_groups(SMALL);
    AUTO_JSON *quota = test_json("{'spec':{'hard':{'limits.nvidia.com/gpumem':'35000'}}}");
    quota_ledger_hooks.sources->put(&all.ledger, "ns", "q", quota, test_settings());
    add(&all, 3, CARD);
    EXPECT_PLAN(&all, "t4:a t4:b");
    assert_int_equal(quota_namespace(&all.ledger, "ns")->used.memory, 0);
}

TEST(a_teams_ceiling_is_held_against_the_new_cards_size)
{
    AUTO(waiting_pods) all = with_groups(LARGE "," SMALL);
    put_cards(&all.ledger, "n", 1, 8);
    put_quota(&all.ledger, "ns", MAX("'nvidia.com/gpumem':'50000'"));
    add(&all, 4, CARD);
    EXPECT_PLAN(&all, "v100:a t4:b");
}

TEST(a_gang_gets_nodes_for_all_that_it_lacks_or_for_none)
{
    AUTO(pod_group) gang = {0};
    AUTO(waiting_pods) all = with_groups(SMALL);
    add(&all, 5, CARD);
    make_group(&all.ledger, &gang, 4, "a,b,c,d");
    EXPECT_PLAN(&all, "t4:e");
    test_node(&all.ledger, "n", "x,10,16000,100,T4,0,true:y,10,16000,100,T4,0,true:");
    EXPECT_PLAN(&all, "t4:c t4:d t4:e");
}

TEST(a_malformed_group_is_refused_with_its_place)
{
    static const char *const cases[][2] = {
        {SMALL "," SMALL, "nodeGroups: t4 is named twice"},
        {SMALL "," GROUP("T4", 1, 1, 1, ""), "nodeGroups[1]: name: must be"},
        {GROUP("a", 1, 65, 1, ""), "cards: must be an integer between 1 and 64"},
        {GROUP("a", 1, 1, 1, ",'taints':[{}]"), "taints: each needs a key"},
        {"7", "nodeGroups[0]: name"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct autoscale_config config = {0};
        struct error err;
        assert_int_equal(read_groups(&config, cases[i][0], &err), -1);
        assert_contains(err.text, cases[i][1]);
        assert_int_equal(config.n_groups, 0);
    }
}

TEST(a_stand_in_is_read_back_as_a_pod_that_wants_nothing_of_kerf)
{
    AUTO(waiting_pods) all = with_groups(LARGE);
    struct stand_in_spec spec = {all.config.groups, 12, {1500, 1 << 30}, "i", "owner"};
    AUTO_JSON *object = stand_in_object(&spec, test_settings());
    AUTO_JSON *more = test_json("{'uid':'u','namespace':'kerf'}");
    json_object_update(json_at(object, "metadata"), more);
    const struct pod *pod = ledger_put_pod(&all.ledger, pod_read(object, test_settings()))->pod;
    const struct node_stand_in *stand_in = stand_in_of(pod, "kerf");
    assert_string_equal(stand_in->group, "v100");
    assert_int_equal(stand_in->number, 12);
    assert_int_equal(stand_in->fingerprint, all.config.groups->fingerprint);
    assert_int_equal(pod->cpu_memory.cpu, 1500);
    assert_false(pod_needs_devices(pod));
    assert_null(stand_in_of(pod, "other"));
}

RUN_TESTS(T(pods_are_packed_by_card_and_spill_into_the_next_group),
          T(processors_selectors_and_taints_count), T(only_used_nodes_count_towards_the_maximum),
          T(cheaper_means_go_first), T(a_quota_holds_for_all_the_pods_together),
          T(a_teams_ceiling_is_held_against_the_new_cards_size),
          T(a_gang_gets_nodes_for_all_that_it_lacks_or_for_none),
          T(a_malformed_group_is_refused_with_its_place),
          T(a_stand_in_is_read_back_as_a_pod_that_wants_nothing_of_kerf))
