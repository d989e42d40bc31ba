/* Ceilings, taking back and fair shares. */
#include "features/budget/plan/entitlement.h"
#include "features/partition/partitioned_cards.h"
#include "sched/queue.h"
#include "sched/victims.h"
#include "teams.h"

USE_MODULES(&nvidia_module, &budget_module, &loan_module, &partition_module)

static const char *step_text(struct ledger *ledger, const char *name, const char *step)
{
    static struct buf text;
    AUTO(trace) trace = {0};
    run_cycle(ledger, ledger_pod(ledger, name), &trace);
    buf_clear(&text);
    for (size_t i = 0; i < trace.count; i++)
        if (streq(trace.steps[i].name, step))
            buf_printf(&text, "%s", trace.steps[i].text);
    return buf_text(&text);
}

static bool is_requeued(struct ledger *ledger, const char *name)
{
    struct pod_info *info = ledger_pod(ledger, name);
    AUTO(requeue_scan) scan = requeue_scan_begin(ledger, info->tried_at, INT32_MAX, 0);
    return queue_may_have_room(&scan, info);
}

static void ignore(UNUSED void *arg, UNUSED struct pod_info *info)
{
}

static void wait_seconds(struct ledger *ledger, int seconds)
{
    budgets_note_waiting(ledger, 0, ignore, NULL);
    budgets_note_waiting(ledger, INT64_C(1000) * seconds, ignore, NULL);
}

/* Four cards of 40 GB, two for each of two teams, and all used by b. */
static void let_b_borrow(struct ledger *ledger, struct pod_spec each)
{
    put_cards(ledger, "n", 4, 40);
    put_quota(ledger, "a", MIN(CARDS(2)));
    put_quota(ledger, "b", MIN(GB(80)));
    for (int i = 0; i < 4; i++) {
        AUTO_FREE char *name = xprintf("b-%d", i), *card = xprintf("n%d", i);
        each.name = name;
        each.card = card;
        each.gigabytes = 40;
        put_pod_spec(ledger, each);
    }
}

TEST(the_youngest_borrowers_go_whatever_their_priority_and_labels)
{
    AUTO(ledger) ledger = {0};
    let_b_borrow(&ledger,
                 (struct pod_spec){
                     .priority = 2000001000,
                     .labels = "'nos.nebuly.com/capacity':'in-quota',"
                               "'quota.scheduling.koordinator.sh/"
                               "preemptible':'false','quota.scheduling.koordinator.sh/name':'a'"});
    EXPECT(&ledger, "waits", "a-0", .never_preempts = true);
    EXPECT(&ledger, "b-3", "a-1");
    EXPECT(&ledger, "b-2 b-3", "a-2");
    EXPECT(&ledger, "waits", "a-3", .priority = INT32_MAX);
    assert_contains(step_text(&ledger, "a-2", "take-back"),
                    "without b/b-2, and is within the guarantee of a/q");
    assert_contains(step_text(&ledger, "a-3", "take-back"), "has booked 2 with a guarantee of 2");
}

TEST(room_that_is_held_for_a_borrower_does_not_stop_a_guarantee)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_cards(&ledger, "n", 2, 40);
    put_quota(&ledger, "a", MIN(CARDS(2)));
    POD(&ledger, "b-0", "n0", 40);
    AUTO(strings) cards = {0};
    for (size_t i = 0; i < 2; i++)
        strings_add(&cards, node_cards(node)->items[i].uuid);
    ledger_reserve(&ledger, POD(&ledger, "b-large", .priority = 9), node, &cards, 0);
    EXPECT(&ledger, "waits", "c-0");
    EXPECT(&ledger, "runs", "a-0");
    EXPECT(&ledger, "b-0", "a-1");
}

TEST(loans_go_first_then_the_team_furthest_above_then_the_lowest_priority)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "m", 4, 40);
    put_cards(&ledger, "n", 4, 40);
    put_quota(&ledger, "a", MIN(GB(400)));
    put_quota(&ledger, "b", MIN(GB(40)));
    POD(&ledger, "b-0", "m0", 40, .priority = -5);
    POD(&ledger, "b-1", "m1", 40, .priority = 7);
    POD(&ledger, "b-2", "n0", 40, .priority = 9);
    POD(&ledger, "b-3", "n1", 40, .priority = 8);
    POD(&ledger, "c-0", "m2", 30);
    POD(&ledger, "c-1", "n2", 30, .priority = 2000000000);
    POD(&ledger, "d-0", "m3", 10, .priority = 99, .is_loan = true);
    POD(&ledger, "kube-system-0", "n3", 40);
    EXPECT(&ledger, "d-0", "a-0");
    EXPECT(&ledger, "b-1 d-0", "a-1");
    EXPECT(&ledger, "b-1 b-3 d-0", "a-2");
    EXPECT(&ledger, "b-1 b-3 c-0 d-0", "a-3");
    EXPECT(&ledger, "b-1 b-2 b-3 c-0 d-0", "a-4");
    EXPECT(&ledger, "waits", "a-5");
}

TEST(priority_stops_at_the_edge_of_a_team)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 3, 40);
    put_quota(&ledger, "b", MIN(GB(80)));
    POD(&ledger, "b-0", "n0", 40);
    POD(&ledger, "b-1", "n1", 40, .priority = 1);
    POD(&ledger, "b-2", "n2", 40, .priority = 2);
    EXPECT(&ledger, "b-2", "c-0", .priority = 9);
    EXPECT(&ledger, "waits", "c-1", .priority = 9);
    EXPECT(&ledger, "b-0 b-2", "b-3", .priority = 9);
    EXPECT(&ledger, "b-0 b-1 b-2", "kube-system-0", .priority = 9);
}

static bool may_adopt(struct ledger *ledger, const char *preemptor, const char *victims)
{
    AUTO(strings) uids = {0};
    strings_split(&uids, victims);
    struct cycle cycle =
        cycle_begin(ledger, POD(ledger, preemptor, .priority = 9, .has_no_card = true), 0);
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    bool takes_group;
    return victims_adopt(&snapshot, &cycle, &uids, &takes_group);
}

TEST(that_holds_for_the_victims_of_kube_scheduler_too)
{
    AUTO(ledger) ledger = {0};
    let_b_borrow(&ledger, (struct pod_spec){0});
    put_quota(&ledger, "a", "");
    POD(&ledger, "b-9", "n0", .has_no_card = true);
    assert_true(may_adopt(&ledger, "c-0", "b-2, b-3, b-9"));
    assert_false(may_adopt(&ledger, "c-0", "b-1"));
    assert_true(may_adopt(&ledger, "b-8", "b-0, b-1"));
}

/* The example of nos's manual. */
TEST(borrowers_share_idle_guarantees_in_proportion)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 2, 40);
    put_quota(&ledger, "a", MIN(GB(40)));
    put_quota(&ledger, "b", MIN(GB(10)));
    put_quota(&ledger, "c", MIN(GB(30)));
    for (int i = 0; i < 8; i++) {
        AUTO_FREE char *name = xprintf("%c-%d", 'a' + i / 4, i % 4);
        POD(&ledger, name, i < 4 ? "n0" : "n1", 10);
    }
    const struct budgets *budgets = budgets_of(&ledger);
    assert_int_equal(team_fair_share(budgets, budgets_team(budgets, "a"), UNIT_NOMINAL), 55 * 1024);
    assert_int_equal(team_fair_share(budgets, budgets_team(budgets, "b"), UNIT_NOMINAL), 13 * 1024);
    EXPECT(&ledger, "b-3", "a-4", .gigabytes = 10);
    EXPECT(&ledger, "waits", "a-5", .gigabytes = 10);
    ledger_remove_pod(&ledger, "b-3");
    POD(&ledger, "a-4", "n1", 10);
    EXPECT(&ledger, "waits", "b-4", .gigabytes = 10, .priority = 0);
    ledger_remove_pod(&ledger, "b-4");
    for (int i = 0; i < 3; i++) {
        AUTO_FREE char *name = xprintf("b-%d", i);
        POD(&ledger, name, "n1", 10, .priority = 9);
    }
    EXPECT(&ledger, "waits", "b-5", .gigabytes = 10, .priority = 9);
}

TEST(a_ceiling_steers_a_pod_to_the_cards_on_which_it_stays_below)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "n", "n0,10,40960,100,A100,0,true:n1,10,16384,100,T4,0,true:");
    put_quota(&ledger, "a", MAX(GB(40)));
    put_quota(&ledger, "b", MAX(CARDS(250m)));
    EXPECT(&ledger, "runs", "b-0", .gigabytes = 8);
    assert_string_equal(ledger_pod(&ledger, "b-0")->allocations->assumed.items->uuid, "n0");
    POD(&ledger, "a-0", "n0", 1);
    ledger_remove_pod(&ledger, "b-0");
    EXPECT(&ledger, "runs", "a-1");
    EXPECT(&ledger, "waits", "a-2",
           .limits = "'nvidia.com/gpu':1,'nvidia.com/gpumem-percentage':75");
    assert_contains(
        step_text(&ledger, "a-2", "share"),
        "on the cards that have room it counts 30 of "
        "nos.nebuly.com/gpu-memory, and the team a/q has booked 17 with a ceiling of 40");
}

TEST(a_pod_is_requeued_when_its_entitlement_changes_elsewhere)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 1, 40);
    put_quota(&ledger, "a", MAX(GB(40)));
    POD(&ledger, "a-0", "elsewhere0", 40);
    EXPECT(&ledger, "waits", "a-1");
    assert_false(is_requeued(&ledger, "a-1"));
    ledger_remove_pod(&ledger, "a-0");
    assert_true(is_requeued(&ledger, "a-1"));

    put_quota(&ledger, "b", MIN(GB(40)));
    POD(&ledger, "b-1", "n0", 40, .born = 70000);
    EXPECT(&ledger, "waits", "a-1");
    put_quota(&ledger, "a", MIN(GB(40)));
    assert_false(is_requeued(&ledger, "a-1"));
    POD(&ledger, "b-0", "elsewhere0", 40);
    assert_true(is_requeued(&ledger, "a-1"));
}

TEST(a_disruption_budget_only_puts_it_off)
{
    AUTO(ledger) ledger = {0};
    let_b_borrow(&ledger, (struct pod_spec){PROTECTED});
    put_pdb(&ledger, "b", 1);
    EXPECT(&ledger, "b-3", "a-0");
    assert_false(ledger_pod(&ledger, "a-0")->evicts_by_force);
    EXPECT(&ledger, "waits", "a-1");
    assert_contains(step_text(&ledger, "a-1", "take-back"),
                    "the disruption budget b/keep puts that off until it has waited for 600 s");
    wait_seconds(&ledger, 599);
    assert_false(is_requeued(&ledger, "a-1"));
    wait_seconds(&ledger, 600);
    assert_true(is_requeued(&ledger, "a-1"));
    EXPECT(&ledger, "b-2 b-3", "a-1");
    assert_true(ledger_pod(&ledger, "a-1")->evicts_by_force);
}

TEST(so_does_a_pod_or_a_gang_that_its_guarantee_covers_in_part)
{
    AUTO(pod_group) gang = {0};
    AUTO(ledger) ledger = {0};
    let_b_borrow(&ledger, (struct pod_spec){0});
    make_group(&ledger, &gang, 4, "b-0, b-1, b-2, b-3");
    EXPECT(&ledger, "waits", "a-0");
    assert_contains(step_text(&ledger, "a-0", "take-back"), "the borrower's own guarantee");
    wait_seconds(&ledger, 600);
    EXPECT(&ledger, "b-0 b-1 b-2 b-3", "a-0");
}

TEST(small_borrowers_do_not_shield_a_large_one)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 1, 40);
    put_quota(&ledger, "a", MIN(GB(20)));
    put_quota(&ledger, "b", MIN(GB(20)));
    POD(&ledger, "b-0", "n0", 15);
    POD(&ledger, "b-1", "n0", 20);
    POD(&ledger, "b-2", "n0", 5);
    EXPECT(&ledger, "b-1", "a-0", .gigabytes = 20);
}

TEST(a_gang_is_charged_and_admitted_as_one)
{
    AUTO(pod_group) gang = {0};
    AUTO(ledger) ledger = {0};
    let_b_borrow(&ledger, (struct pod_spec){0});
    put_quota(&ledger, "b", MIN(GB(40)));
    for (int i = 0; i < 3; i++) {
        AUTO_FREE char *name = xprintf("a-%d", i);
        POD(&ledger, name);
    }
    make_group(&ledger, &gang, 3, "a-0, a-1, a-2");
    assert_string_equal(group_outcome(&ledger, &gang), "waits");
    put_quota(&ledger, "a", MIN(CARDS(3)) "," MAX(GB(80)));
    struct pod_info *rest[] = {ledger_pod(&ledger, "a-1"), ledger_pod(&ledger, "a-2")};
    struct cycle cycle = cycle_begin_member(&ledger, ledger_pod(&ledger, "a-0"), rest, 2, 0);
    struct unschedulable_reason why;
    assert_true(node_is_filtered(&cycle, ledger.nodes, &why));
    put_quota(&ledger, "a", MIN(CARDS(3)));
    assert_string_equal(group_outcome(&ledger, &gang), "b-1 b-2 b-3");
}

TEST(a_large_gang_takes_from_the_right_teams_on_any_node)
{
    AUTO(pod_group) gang = {0};
    AUTO(ledger) ledger = {0};
    put_quota(&ledger, "a", MIN(CARDS(64)));
    put_quota(&ledger, "b", MIN(CARDS(90)));
    put_quota(&ledger, "c", MIN(CARDS(56)));
    put_quota(&ledger, "d", MIN(CARDS(60)));
    for (int i = 0; i < 300; i++) {
        AUTO_FREE char *node = xprintf("n%dx", i), *card = xprintf("%s0", node),
                       *name = xprintf("%c-%d", 'b' + i / 100, i);
        put_cards(&ledger, node, 1, 40);
        POD(&ledger, name, card, 40);
    }
    for (int i = 0; i < 64; i++) {
        AUTO_FREE char *name = xprintf("a-%d", i);
        POD(&ledger, name);
        make_group(&ledger, &gang, 64, name);
    }
    group_outcome(&ledger, &gang);
    int lost[3] = {0};
    for (const struct pod_info *info = ledger.chosen; info; info = info->next_chosen)
        lost[*info->pod->namespace - 'b']++;
    assert_int_equal(lost[0] + lost[1] + lost[2], 64);
    assert_in_range(lost[0], 0, 1);
    assert_in_range(lost[1], 32, 36);
}

TEST(slices_and_counted_cards_are_taken_back_too)
{
    AUTO(ledger) ledger = {0};
    AUTO(geometries) cards = {0};
    add_card(&cards, "n", a100, "7g.40gb@0");
    put_partition_node(&ledger, test_settings(), "n", &cards);
    test_put_node(&ledger, "m", "", CARDS(2));
    put_quota(&ledger, "a", MIN(GB(80)));
    POD(&ledger, "b-0", "m0");
    POD(&ledger, "b-1", "m0");
    EXPECT(&ledger, "b-1", "a-0");
    ledger_put_pod(&ledger,
                   test_pod("cut", "'" POD_KERF_DEVICES "':'GPU-n-0-7g.40gb-0,NVIDIA,40192,0:;'",
                            "'nodeName':'n','containers':[" WITH_LIMITS(
                                "c", "'nvidia.com/mig-7g.40gb':1") "]"));
    struct pod_info *info = POD(&ledger, "a-1", .limits = "'nvidia.com/mig-7g.40gb':1");
    assert_int_equal(run_cycle(&ledger, info, NULL), DECISION_PROVISION);
    info->no_provisioner = true;
    assert_string_equal(outcome(&ledger, info), "b-1 cut");
}

TEST(a_team_within_its_fair_share_loses_room_only_to_a_guarantee)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 2, 40);
    put_quota(&ledger, "a", MIN(GB(40)));
    put_quota(&ledger, "b", MIN(GB(30)));
    put_quota(&ledger, "c", MIN(GB(70)));
    POD(&ledger, "a-0", "n0", 40);
    POD(&ledger, "b-0", "n1", 30);
    POD(&ledger, "b-1", "n1", 10);
    EXPECT(&ledger, "waits", "a-1", .gigabytes = 10);
    EXPECT(&ledger, "b-1", "c-0", .gigabytes = 10);
}

TEST(a_failed_search_is_made_again_when_the_borrower_grows_elsewhere)
{
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "n", 1, 40);
    put_quota(&ledger, "a", MIN(GB(30)));
    put_quota(&ledger, "b", MIN(GB(20)));
    POD(&ledger, "b-0", "n0", 10);
    POD(&ledger, "b-1", "n0", 30);
    EXPECT(&ledger, "waits", "a-0", .gigabytes = 30);
    POD(&ledger, "b-2", "elsewhere0", 10);
    EXPECT(&ledger, "b-1", "a-0", .gigabytes = 30);
}

TEST(no_slice_is_cut_for_a_pod_above_its_ceiling)
{
    AUTO(ledger) ledger = {0};
    put_quota(&ledger, "a", MAX(GB(10)));
    EXPECT(&ledger, "waits", "a-0", .limits = "'nvidia.com/mig-3g.20gb':1");
    EXPECT(&ledger, "waits", "a-1", .limits = "'nvidia.com/mig-1g.5gb':1");
    size_t count;
    AUTO_FREE struct pod_info **waiting = queue_list_waiting(&ledger, 0, &count);
    assert_int_equal(count, 1);
    assert_string_equal(waiting[0]->pod->name, "a-1");
}

#define SMALL_MIG "'containers':[" WITH_LIMITS("c", "'nvidia.com/mig-1g.6gb':1") "]"

TEST(slices_of_another_sort_go_and_their_space_is_kept)
{
    AUTO(ledger) ledger = {0};
    AUTO(geometries) cards = {0};
    add_card(&cards, "n", a30, "1g.6gb@0! 1g.6gb@1! 1g.6gb@2! 1g.6gb@3");
    put_partition_node(&ledger, test_settings(), "n", &cards);
    put_quota(&ledger, "a", MIN(GB(12)));
    for (int i = 0; i < 3; i++) {
        AUTO_FREE char *name = xprintf("s%d", i),
                       *booking =
                           xprintf("'" POD_KERF_DEVICES "':'GPU-n-0-1g.6gb-%d,NVIDIA,5952,0:;'", i);
        ledger_put_pod(&ledger, test_pod(name, booking, "'nodeName':'n'," SMALL_MIG));
    }
    struct pod_info *info = POD(&ledger, "a-0", .limits = "'nvidia.com/mig-2g.12gb':1");
    info->no_provisioner = true;
    assert_string_equal(outcome(&ledger, info), "s2");
    assert_string_equal(info->allocations->assumed.items->uuid, "GPU-n-0-2g.12gb-2");
    struct pod_info *other = ledger_put_pod(&ledger, test_pod("other", "", SMALL_MIG));
    assert_string_equal(outcome(&ledger, other), "waits");
    ledger_remove_pod(&ledger, "a-0");
    assert_string_equal(outcome(&ledger, other), "runs");
}

RUN_TESTS(T(a_team_within_its_fair_share_loses_room_only_to_a_guarantee),
          T(a_failed_search_is_made_again_when_the_borrower_grows_elsewhere),
          T(no_slice_is_cut_for_a_pod_above_its_ceiling),
          T(slices_of_another_sort_go_and_their_space_is_kept),
          T(the_youngest_borrowers_go_whatever_their_priority_and_labels),
          T(loans_go_first_then_the_team_furthest_above_then_the_lowest_priority),
          T(priority_stops_at_the_edge_of_a_team),
          T(that_holds_for_the_victims_of_kube_scheduler_too),
          T(borrowers_share_idle_guarantees_in_proportion),
          T(a_ceiling_steers_a_pod_to_the_cards_on_which_it_stays_below),
          T(a_pod_is_requeued_when_its_entitlement_changes_elsewhere),
          T(a_disruption_budget_only_puts_it_off),
          T(room_that_is_held_for_a_borrower_does_not_stop_a_guarantee),
          T(so_does_a_pod_or_a_gang_that_its_guarantee_covers_in_part),
          T(small_borrowers_do_not_shield_a_large_one), T(a_gang_is_charged_and_admitted_as_one),
          T(a_large_gang_takes_from_the_right_teams_on_any_node),
          T(slices_and_counted_cards_are_taken_back_too))
