/* Groups as victims and as preemptors, in the cycle and in the verb `preempt`. */
#include "control/virtual_control.h"
#include "teams.h"

USE_MODULES(&nvidia_module)

/* Two nodes of two cards. A gang of three has the first three cards, and a head with none. */
static void start_gang(struct ledger *ledger, struct pod_group *gang, size_t n_needed)
{
    put_cards(ledger, "m", 2, 40);
    put_cards(ledger, "n", 2, 40);
    POD(ledger, "a-0", "m0", 40);
    POD(ledger, "a-1", "m1", 40);
    POD(ledger, "a-2", "n0", 40, PROTECTED);
    POD(ledger, "a-head", "n0", .has_no_card = true);
    make_group(ledger, gang, n_needed, "a-0, a-1, a-2, a-head");
}

TEST(a_gang_goes_as_one_and_is_costed_so)
{
    AUTO(pod_group) gang = {0};
    AUTO(ledger) ledger = {0};
    start_gang(&ledger, &gang, 4);
    POD(&ledger, "z-0", "n1", 40);
    EXPECT(&ledger, "z-0", "b-0", .priority = 5);
    EXPECT(&ledger, "a-0 a-1 a-2 a-head z-0", "b-1", .priority = 5);
    EXPECT(&ledger, "a-0 a-1 a-2 a-head z-0", "b-2", .priority = 5);
}

TEST(members_that_it_can_spare_go_alone)
{
    AUTO(pod_group) gang = {0};
    AUTO(ledger) ledger = {0};
    start_gang(&ledger, &gang, 3);
    POD(&ledger, "z-0", "n1", 40, .priority = 9);
    EXPECT(&ledger, "a-0", "b-0", .priority = 5);
    ledger_remove_pod(&ledger, "b-0");
    EXPECT(&ledger, "a-0 a-1 a-2 a-head", "b-1", .priority = 5, .count = 2);
}

TEST(it_stays_if_any_member_must)
{
    AUTO(pod_group) gang = {0};
    AUTO(ledger) ledger = {0};
    start_gang(&ledger, &gang, 4);
    POD(&ledger, "z-0", "n1", 40, .priority = 9);
    ledger_pod(&ledger, "a-head")->pod->priority = 5;
    EXPECT(&ledger, "waits", "b-0", .priority = 5);
    put_pdb(&ledger, "a", 0);
    EXPECT(&ledger, "waits", "b-0", .priority = 6);
    put_pdb(&ledger, "a", 1);
    EXPECT(&ledger, "a-0 a-1 a-2 a-head", "b-0", .priority = 6);
}

TEST(later_members_use_what_the_victims_of_earlier_ones_free)
{
    AUTO(pod_group) gang = {0}, urgent = {0};
    AUTO(ledger) ledger = {0};
    start_gang(&ledger, &gang, 4);
    POD(&ledger, "z-0", "n1", 40, .priority = 1);
    POD(&ledger, "b-0", .priority = 5);
    POD(&ledger, "b-1", .priority = 5);
    POD(&ledger, "b-2", .never_preempts = true);
    make_group(&ledger, &urgent, 3, "b-0, b-1, b-2");
    assert_string_equal(group_outcome(&ledger, &urgent), "a-0 a-1 a-2 a-head");
}

TEST(the_victims_of_all_members_count_against_a_disruption_budget)
{
    AUTO(pod_group) urgent = {0};
    AUTO(ledger) ledger = {0};
    put_cards(&ledger, "m", 1, 40);
    put_cards(&ledger, "n", 1, 40);
    POD(&ledger, "a-0", "m0", 40, PROTECTED);
    POD(&ledger, "a-1", "n0", 40, PROTECTED);
    POD(&ledger, "b-0", .priority = 5);
    POD(&ledger, "b-1", .priority = 5);
    make_group(&ledger, &urgent, 2, "b-0, b-1");
    put_pdb(&ledger, "a", 1);
    assert_string_equal(group_outcome(&ledger, &urgent), "waits");
    assert_string_equal(all_victims(&ledger), "");
    put_pdb(&ledger, "a", 2);
    assert_string_equal(group_outcome(&ledger, &urgent), "a-0 a-1");
}

TEST(nobody_is_told_to_go_before_all_members_have_a_place)
{
    struct ledger *ledger = new_world();
    static struct pod_group urgent;
    put_cards(ledger, "m", 1, 40);
    POD(ledger, "a-0", "m0", 40);
    struct pod_info *member = POD(ledger, "b-0", .priority = 5);
    make_group(ledger, &urgent, 1, "b-0");
    assert_string_equal(group_outcome(ledger, &urgent), "a-0");
    evict_for(&world->control, member);
    pass_seconds(2);
    assert_int_equal(world->evictions, 0);
    urgent.may_evict = true;
    evict_for(&world->control, member);
    pass_seconds(2);
    assert_int_equal(world->evictions, 1);
    assert_int_equal(member->next_nomination, 0);
}

#define ON(node, victim) "'" node "':{'Pods':[{'UID':'" victim "'}]}"

/* The nodes in the answer, for a pod with no card. */
static const char *ask_to_preempt(const char *candidates)
{
    static struct buf nodes;
    AUTO_JSON *body =
        test_json("{'NodeNameToMetaVictims':{%s},'Pod':{'metadata':{'name':'b-0','uid':'b-0',"
                  "'namespace':'b'},'spec':{'priority':5,'containers':[{'name':'c'}]}}}",
                  candidates);
    serve_preempt(&(struct extender_call){
        .extender = &world->extender, .control = &world->control, .body = body});
    buf_clear(&nodes);
    const char *name;
    json_t *value;
    json_object_foreach (json_at(world->answer, "NodeNameToMetaVictims"), name, value)
        buf_join(&nodes, " ", name);
    return buf_text(&nodes);
}

TEST(kube_scheduler_never_breaks_a_gang_in_part)
{
    struct ledger *ledger = new_world();
    static struct pod_group gang;
    start_gang(ledger, &gang, 4);
    POD(ledger, "z-0", "n1", 40);
    assert_string_equal(ask_to_preempt(ON("m", "a-0") "," ON("n", "z-0")), "n");
    assert_string_equal(all_victims(ledger), "");
    assert_string_equal(ask_to_preempt(ON("m", "a-0")), "");
    pass_seconds(1);
    assert_string_equal(all_victims(ledger), "a-0 a-1 a-2 a-head");
    assert_int_equal(world->evictions, 4);
}

TEST(nor_evicts_a_parked_member_or_anybody_for_one)
{
    struct ledger *ledger = new_world();
    static struct pod_group parked, urgent;
    put_cards(ledger, "m", 2, 40);
    POD(ledger, "z-0", "m1", 40);
    EXPECT(ledger, "runs", "a-0");
    make_group(ledger, &parked, 2, "a-0");
    assert_string_equal(ask_to_preempt(ON("m", "z-0")), "m");
    assert_false(parked.is_in_the_way);
    assert_string_equal(ask_to_preempt(ON("m", "a-0")), "");
    assert_true(parked.is_in_the_way);
    make_group(ledger, &urgent, 2, "b-0");
    assert_string_equal(ask_to_preempt(ON("m", "z-0")), "");
}

static json_t *note_deletion(const char *method, UNUSED const char *path, const json_t *body)
{
    if (streq(method, "DELETE"))
        json_array_append_new(world->answer, json_integer(json_int_at(body, "gracePeriodSeconds")));
    return NULL;
}

TEST(a_victim_that_goes_by_force_is_deleted_and_then_hurried_once)
{
    struct ledger *ledger = new_world();
    put_cards(ledger, "m", 1, 40);
    POD(ledger, "a-0", "m0", 40);
    EXPECT(ledger, "a-0", "b-0", .priority = 5);
    ledger_pod(ledger, "b-0")->evicts_by_force = true;
    world->serve = note_deletion;
    world->answer = json_array();
    evict_for(&world->control, ledger_pod(ledger, "b-0"));
    pass_seconds(1);
    POD(ledger, "a-0", "m0", 40, .is_leaving = true);
    pass_seconds(60);
    AUTO_FREE char *graces = json_write(world->answer);
    assert_string_equal(graces, "[0,30]");
    assert_int_equal(world->evictions, 0);
}

RUN_TESTS(T(a_gang_goes_as_one_and_is_costed_so), T(members_that_it_can_spare_go_alone),
          T(it_stays_if_any_member_must),
          T(later_members_use_what_the_victims_of_earlier_ones_free),
          T(the_victims_of_all_members_count_against_a_disruption_budget),
          T(nobody_is_told_to_go_before_all_members_have_a_place),
          T(kube_scheduler_never_breaks_a_gang_in_part),
          T(nor_evicts_a_parked_member_or_anybody_for_one),
          T(a_victim_that_goes_by_force_is_deleted_and_then_hurried_once))
