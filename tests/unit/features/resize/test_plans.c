#include "core/idle.h"
#include "core/reservation.h"
#include "features/resize/plan/idle_pods.h"
#include "features/resize/plan/reclaim.h"
#include "features/resize/plan/resize.h"
#include "teams.h"
#include "vendor/nvidia/public/stored_forms.h"

extern const struct module quota_module, resize_module;
USE_MODULES(&nvidia_module, &quota_module, &budget_module, &loan_module, &partition_module,
            &resize_module)

#define WALL INT64_C(1800000000000)

static struct node *put_node(struct ledger *ledger, int n_cards)
{
    struct node *node = put_cards(ledger, "n", n_cards, 16);
    node->agent_resizes = true;
    return node;
}

/* "BOOKING then TO", or the reason to refuse. */
static const char *resize(struct ledger *ledger, const char *name, const char *request)
{
    static struct error err;
    const struct pod_info *info = ledger_pod(ledger, name);
    AUTO(resize_order) order = {0};
    AUTO(device_allocations) booking = {0};
    if (resize_plan(ledger, info, request, 0, WALL, &order, &booking, &err) == 0) {
        AUTO_FREE char *held = device_allocations_encode(&booking, info->pod->n_containers);
        AUTO_FREE char *to = device_allocations_encode(&order.to, info->pod->n_containers);
        error_write(&err, "%s then %s", held, to);
    }
    return err.text;
}

TEST(the_booking_is_the_larger_of_each_amount_meanwhile)
{
    AUTO(ledger) ledger = {0};
    put_node(&ledger, 1);
    POD(&ledger, "a-1", "n0", 4, 40);
    assert_string_equal(resize(&ledger, "a-1", "c=8000,10"),
                        "n0,NVIDIA,8000,40:; then n0,NVIDIA,8000,10:;");
    assert_string_equal(resize(&ledger, "a-1", "c=1000"),
                        "n0,NVIDIA,4096,40:; then n0,NVIDIA,1000,40:;");
}

TEST(growth_takes_only_room_that_is_free_and_not_assumed)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_node(&ledger, 1);
    POD(&ledger, "a-1", "n0", 4, 40);
    EXPECT(&ledger, "runs", "b-1", .gigabytes = 8);
    assert_contains(resize(&ledger, "a-1", "c=8192"), "then");
    assert_contains(resize(&ledger, "a-1", "c=8193"),
                    "4097 MiB more are needed, and 4096 are free");
    assert_contains(resize(&ledger, "a-1", "c=1,100"), "it has other shares");
    POD(&ledger, "b-2", "n0", 1, 50);
    assert_contains(resize(&ledger, "a-1", "c=1,51"), "11 cores more are needed, and 10 are free");
    node_cards(node)->items->cordoned = true;
    assert_contains(resize(&ledger, "a-1", "c=4097"), "cordoned");
    assert_contains(resize(&ledger, "a-1", "c=4095"), "then");
}

TEST(each_card_of_the_container_grows_beside_the_pods_other_containers)
{
    AUTO(ledger) ledger = {0};
    put_node(&ledger, 2);
    ledger_put_pod(
        &ledger,
        test_pod("p",
                 "'hami.io/"
                 "vgpu-devices-allocated':'n0,NVIDIA,100,0:;n0,NVIDIA,1000,0:n1,NVIDIA,1000,0:;n1,"
                 "NVIDIA,9000,0:;'",
                 "'nodeName':'n','initContainers':[" SHARE("i", 1, 100, 0) "],'containers':[" SHARE(
                     "c", 2, 1000, 0) "," SHARE("d", 1, 9000, 0) "]"));
    assert_contains(resize(&ledger, "p", "c=7000"),
                    "then n0,NVIDIA,100,0:;n0,NVIDIA,7000,0:n1,NVIDIA,7000,0:;n1,NVIDIA,9000,0:;");
    assert_contains(resize(&ledger, "p", "c=8000"), "card n1: 7000 MiB more");
    assert_contains(resize(&ledger, "p", "i=50"), "init container");
}

static void put_hard(struct ledger *ledger, const char *hard)
{
    AUTO_JSON *object = test_json("{'spec':{'hard':{%s}}}", hard);
    put_quota_object(ledger, "/resourcequotas", "a", "q", object);
}

TEST(growth_is_held_to_quotas_and_a_shrink_is_not)
{
    AUTO(ledger) ledger = {0};
    put_node(&ledger, 2);
    POD(&ledger, "a-1", "n0", 4, 10);
    POD(&ledger, "a-2", "n1", 4);
    put_hard(&ledger, "'limits.nvidia.com/gpumem':'9192','limits.nvidia.com/gpucores':'20'");
    assert_contains(resize(&ledger, "a-1", "c=5096,20"), "then");
    assert_contains(resize(&ledger, "a-1", "c=5097"),
                    "1001 MiB more, and its namespace's quota has 1000");
    assert_contains(resize(&ledger, "a-1", "c=1,21"), "11 cores more");
    put_hard(&ledger, "'limits.nvidia.com/gpumem':'1'");
    assert_contains(resize(&ledger, "a-1", "c=4000,50"), "then");
    put_hard(&ledger, "'requests.nvidia.com/gpumem':'99999'");
    assert_contains(resize(&ledger, "a-1", "c=4097"), "ResourceQuotaCountsSpecs");
    assert_contains(resize(&ledger, "a-1", "c=4095"), "then");
    EXPECT(&ledger, "runs", "a-3", .gigabytes = 1);
}

TEST(a_pod_that_kueue_admitted_does_not_outgrow_its_spec)
{
    AUTO(ledger) ledger = {0};
    put_node(&ledger, 1);
    POD(&ledger, "a-1", "n0", 4, .labels = "'kueue.x-k8s.io/podset':'main'");
    assert_contains(resize(&ledger, "a-1", "c=4097"), "Kueue");
    assert_contains(resize(&ledger, "a-1", "c=4095"), "then");
}

TEST(growth_is_held_to_the_teams_ceiling)
{
    AUTO(ledger) ledger = {0};
    put_node(&ledger, 1);
    put_quota(&ledger, "a", MIN(GB(1)) "," MAX(GB(6)));
    POD(&ledger, "a-1", "n0", 4);
    assert_contains(resize(&ledger, "a-1", "c=6144"), "then");
    assert_contains(resize(&ledger, "a-1", "c=6145"), "TeamOverBudget");
}

TEST(an_old_pod_does_not_grow_into_room_that_is_held_for_a_newer_one)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_node(&ledger, 1);
    POD(&ledger, "a-1", "n0", 4);
    POD(&ledger, "a-urgent", "n0", 4, .priority = 1);
    struct strings cards = {0};
    strings_add(&cards, "n0");
    ledger_reserve(&ledger, POD(&ledger, "b-large"), node, &cards, WALL);
    assert_contains(resize(&ledger, "a-1", "c=5000"), "CardHeldForLargePod");
    assert_contains(resize(&ledger, "a-urgent", "c=5000"), "then");
}

TEST(what_cannot_be_resized_is_refused_with_the_reason)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_node(&ledger, 1);
    POD(&ledger, "a-1", "n0", 4);
    POD(&ledger, "a-loan", "n0", 1, .is_loan = true);
    POD(&ledger, "a-going", "n0", 1, .is_leaving = true);
    POD(&ledger, "a-none", "n0", .has_no_card = true);
    POD(&ledger, "a-slice", "n0", .limits = "'nvidia.com/mig-1g.5gb':1");
    POD(&ledger, "a-claim", "n0", 1)->pod->rules = &(struct pod_rules){0};
    static const char *const cases[][3] = {
        {"a-1", "c", "is not CONTAINER=MIB"},
        {"a-1", "c= 1", "is not CONTAINER=MIB"},
        {"a-1", "c=0", "plain number"},
        {"a-1", "c=8Gi", "plain number"},
        {"a-1", "c=1,101", "percentage"},
        {"a-1", "c=1,", "percentage"},
        {"a-1", "d=1", "no container d"},
        {"a-loan", "c=2000", "then n0,NVIDIA,2000,0:;"},
        {"a-loan", "c=2000,50", "only its memory"},
        {"a-going", "c=1", "deleted"},
        {"a-none", "c=1", "no share"},
        {"a-slice", "c=1", "whose size cannot change"},
        {"a-claim", "c=1", "ResourceClaim"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_contains(resize(&ledger, cases[i][0], cases[i][1]), cases[i][2]);
    ledger_pod(&ledger, "a-claim")->pod->rules = NULL;
    node->agent_resizes = false;
    assert_contains(resize(&ledger, "a-1", "c=1"), "earlier release");
    node->agent_until = 0;
    assert_contains(resize(&ledger, "a-1", "c=1"), "away");
}

/* Reclaiming */

static const struct reclaim_policy shrinks = {{[RECLAIM_SHRINK] = true}, 60, 60};
static const struct reclaim_policy evicts = {{[RECLAIM_EVICT] = true}, 60, 60};
static const struct reclaim_policy does_both = {{true, true}, 60, 60};

static void set_idle(struct node *node, const char *name, int seconds, int peak)
{
    node->idle.reported_at = WALL / 1000;
    idle_shares_add(node, name, "c", (struct idle_share){WALL - seconds * 1000L, 32, peak});
}

static bool by_policy(const void *policy, const struct pod_info *info, enum reclaim_action action,
                      struct resize_request *ret_size)
{
    struct reclaim_chance chance = reclaim_chance_of(info, policy, 0, WALL);
    if (ret_size)
        *ret_size = chance.size;
    return chance.allows[action];
}

static const char *reclaim(struct ledger *ledger, const struct reclaim_policy *policy,
                           struct pod_spec waiting)
{
    static struct buf text;
    struct node *node = ledger_node(ledger, "n");
    struct cycle cycle = cycle_begin(ledger, put_pod_spec(ledger, waiting), 0);
    cycle.nodes = &node;
    cycle.n_nodes = 1;
    AUTO(reclaim_plan) plan = {0};
    if (!reclaim_plan_find(&cycle, (struct reclaim_scope){by_policy, policy}, &plan))
        return "nothing";
    buf_clear(&text);
    buf_printf(&text, plan.action == RECLAIM_SHRINK ? "shrink" : "evict");
    qsort(plan.uids.items, plan.uids.count, sizeof *plan.uids.items, by_text);
    for (size_t i = 0; i < plan.uids.count; i++)
        buf_join(&text, " ", plan.uids.items[i]);
    return text.data;
}
#define RECLAIM(ledger, policy, wanted, ...) \
    assert_string_equal(reclaim(ledger, policy, (struct pod_spec){.name = __VA_ARGS__}), wanted)

TEST(no_more_is_reclaimed_than_the_waiting_pod_needs_and_shrinking_comes_first)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_node(&ledger, 1);
    POD(&ledger, "a-large", "n0", 8);
    POD(&ledger, "a-small", "n0", 4);
    POD(&ledger, "a-recent", "n0", 4);
    set_idle(node, "a-large", 60, 1800); /* it keeps 2048 */
    set_idle(node, "a-small", 900, 32);  /* 1024 */
    set_idle(node, "a-recent", 59, 32);
    RECLAIM(&ledger, NULL, "nothing", "b-1", .gigabytes = 1);
    RECLAIM(&ledger, &does_both, "shrink a-large", "b-1", .gigabytes = 6);
    RECLAIM(&ledger, &does_both, "shrink a-large a-small", "b-1", .gigabytes = 9);
    RECLAIM(&ledger, &shrinks, "nothing", "b-1", .gigabytes = 10);
    RECLAIM(&ledger, &does_both, "evict a-large a-small", "b-1", .gigabytes = 10);
    RECLAIM(&ledger, &evicts, "evict a-large", "b-1", .gigabytes = 6);
    RECLAIM(&ledger, &does_both, "nothing", "b-1", .gigabytes = 13);
    RECLAIM(&ledger, &evicts, "nothing", "b-1", .gigabytes = 6, .never_preempts = true);
    RECLAIM(&ledger, &evicts, "nothing", "b-1", .gigabytes = 6, .priority = -1);
}

TEST(an_idle_pod_is_kept_by_its_disruption_budget_its_gang_and_its_teams_guarantee)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_node(&ledger, 2);
    POD(&ledger, "a-1", "n0", 16, PROTECTED);
    POD(&ledger, "a-2", "n1", 16);
    set_idle(node, "a-1", 60, 32);
    put_pdb(&ledger, "a", 0);
    RECLAIM(&ledger, &evicts, "nothing", "b-1", .gigabytes = 8);
    put_pdb(&ledger, "a", 1);
    RECLAIM(&ledger, &evicts, "evict a-1", "b-1", .gigabytes = 8);
    AUTO(pod_group) group = {0};
    make_group(&ledger, &group, 2, "a-1,a-2");
    RECLAIM(&ledger, &evicts, "nothing", "b-1", .gigabytes = 8);
    set_idle(node, "a-2", 60, 32);
    RECLAIM(&ledger, &evicts, "evict a-1 a-2", "b-1", .gigabytes = 8);
    put_quota(&ledger, "a", MIN(GB(32)));
    RECLAIM(&ledger, &evicts, "nothing", "b-1", .gigabytes = 8);
    RECLAIM(&ledger, &does_both, "shrink a-2", "b-1", .gigabytes = 8);
    ledger_pod(&ledger, "a-1")->group = ledger_pod(&ledger, "a-2")->group = NULL;
}

TEST(a_notice_lapses_once_the_pod_has_worked_or_the_policy_has_changed)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_node(&ledger, 1);
    const struct pod_info *info = POD(&ledger, "a-1", "n0", 16, 100);
    set_idle(node, "a-1", 100, 32);
    struct reclaim_chance chance = reclaim_chance_of(info, &shrinks, 0, WALL);
    struct reclaim_notice notice = {WALL / 1000 - 10, WALL / 1000, RECLAIM_SHRINK, {"c", 1024, 10}};
    assert_true(reclaim_notice_holds(&notice, &chance));
    notice.given -= 100;
    assert_false(reclaim_notice_holds(&notice, &chance));
    notice = (struct reclaim_notice){WALL / 1000, WALL / 1000, .action = RECLAIM_EVICT};
    assert_false(reclaim_notice_holds(&notice, &chance));
}

TEST(the_cycle_evicts_only_a_pod_whose_notice_has_run_out)
{
    AUTO(ledger) ledger = {0};
    put_node(&ledger, 1);
    ledger_put_pod(&ledger,
                   test_pod("idle",
                            "'hami.io/vgpu-devices-allocated':'n0,NVIDIA,16384,0:;','kerf.io/"
                            "reclaim-notice':'1 1800000040 evict'",
                            "'nodeName':'n','containers':[" SHARE("c", 1, 16384, 0) "]"));
    struct strings due = {0};
    reclaim_set_due(&ledger, &due, WALL);
    struct pod_info *waiting = POD(&ledger, "b-1", .gigabytes = 8);
    AUTO(trace) trace = {0};
    assert_int_equal(run_cycle(&ledger, waiting, &trace), DECISION_UNSCHEDULABLE);
    assert_string_equal(trace.steps[2].text,
                        "it fits on n after evicting the idle ns/idle, in 40 s");
    AUTO(trace) confined = {.namespace = "b"};
    run_cycle(&ledger, waiting, &confined);
    assert_contains(confined.steps[2].text, "the idle pod of another namespace, in 40 s");
    strings_add(&due, "idle");
    reclaim_set_due(&ledger, &due, WALL);
    assert_true(ledger.nodes->generation > waiting->tried_at);
    assert_string_equal(outcome(&ledger, waiting), "idle");
    assert_string_equal(waiting->evicts_by, RECLAIM_STEP);
}

TEST(a_malformed_policy_allows_nothing)
{
    static const char *const bad[] = {"'kerf.io/reclaim':'evict,kill'",
                                      "'kerf.io/reclaim':'evict','kerf.io/reclaim-after':'1 day'",
                                      "'kerf.io/reclaim':'evict','kerf.io/reclaim-grace':'0s'"};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        AUTO_JSON *annotations = test_json("{%s}", bad[i]);
        struct reclaim_policy policy = does_both;
        struct error err;
        assert_int_equal(reclaim_policy_read(annotations, &policy, &err), -1);
        assert_false(policy.allows[RECLAIM_EVICT]);
    }
}

RUN_TESTS(T(the_booking_is_the_larger_of_each_amount_meanwhile),
          T(growth_takes_only_room_that_is_free_and_not_assumed),
          T(each_card_of_the_container_grows_beside_the_pods_other_containers),
          T(growth_is_held_to_quotas_and_a_shrink_is_not), T(growth_is_held_to_the_teams_ceiling),
          T(a_pod_that_kueue_admitted_does_not_outgrow_its_spec),
          T(an_old_pod_does_not_grow_into_room_that_is_held_for_a_newer_one),
          T(what_cannot_be_resized_is_refused_with_the_reason),
          T(no_more_is_reclaimed_than_the_waiting_pod_needs_and_shrinking_comes_first),
          T(an_idle_pod_is_kept_by_its_disruption_budget_its_gang_and_its_teams_guarantee),
          T(a_notice_lapses_once_the_pod_has_worked_or_the_policy_has_changed),
          T(the_cycle_evicts_only_a_pod_whose_notice_has_run_out),
          T(a_malformed_policy_allows_nothing))
