/* What becomes of pods that wait for slices, over minutes of virtual time. */
#include "control/virtual_control.h"
#include "features/partition/partitioned_world.h"

#define WHOLE_A30 \
    "'containers':[{'name':'c','resources':{'limits':{'nvidia.com/mig-4g.24gb':'1'}}}]"

/* A node with one card, whose last plan has the same slices. */
static struct node *put_partition(const char *name, const struct mig_profile *model,
                                  const char *partitions, int plan, bool in_flight)
{
    AUTO(geometries) geometries = {0};
    add_card(&geometries, name, model, partitions);
    AUTO_JSON *object = partitioned_node_object(&geometries);
    json_object_update_new(
        json_at(object, "metadata", "annotations"),
        test_json("{'" NODE_PLAN "':'%d','" NODE_PLAN_APPLIED "':'%d'}", plan, plan - in_flight));
    return show_node(name, object);
}

/* A node whose whole A30 is allocated to a pod of priority 0, which has the node's name. */
static void put_taken_a30(const char *name)
{
    const struct device *device =
        put_partition(name, a30, "4g.24gb@0!", 1, false)->resources.sets->devices.items;
    AUTO_FREE char *allocation = xprintf("'" POD_KERF_DEVICES "':'%s,NVIDIA,%d,0:;'", device->uuid,
                                         device->memory),
                   *spec = xprintf("'nodeName':'%s'," WHOLE_A30, name);
    ledger_put_pod(&world->control.ledger, test_pod(name, allocation, spec));
}

TEST(a_pod_whose_room_is_lost_after_the_eviction_goes_elsewhere)
{
    struct ledger *ledger = new_partitioned_world();
    put_taken_a30("a");
    put_taken_a30("b");
    const struct pod_info *info = schedule("a,b,", WHOLE_A30);
    pass_seconds(3);
    assert_string_equal(info->victims.items[0], "a");
    ledger_remove_pod(ledger, "a");
    ledger_put_lease(ledger, "a", 0, now_ms());
    ledger_remove_pod(ledger, "b");
    put_partition("b", a30, "4g.24gb@0", 1, false);
    call_filter();
    pass_seconds(45);
    assert_false(pod_state_is_waiting(info->state));
    assert_string_equal(info->allocations->node->name, "b");
}

TEST(only_a_plan_in_flight_on_a_node_of_use_puts_a_preemption_off)
{
    for (int of_use = 0; of_use < 2; of_use++) {
        new_partitioned_world();
        put_taken_a30("a");
        put_partition("b", of_use ? a30 : NULL, of_use ? "1g.6gb@0" : "10gb@0", 2, true);
        schedule("a,b,", WHOLE_A30);
        pass_seconds(8);
        assert_int_equal(world->evictions, !of_use);
    }
}

TEST(the_scheduler_may_preempt_for_a_pod_that_its_own_checks_hold_back)
{
    new_partitioned_world();
    put_partition("a", a30, "1g.6gb@0", 1, false);
    const struct pod_info *info = schedule("a,", WHOLE_A30);
    AUTO_JSON *body = MOVE(world->call);
    json_object_set_new(body, "NodeNameToMetaVictims",
                        test_json("{'a':{'Pods':[]},'z':{'Pods':[]}}"));
    struct extender_call call = {
        .extender = &world->extender, .control = &world->control, .body = body};
    serve_preempt(&call);
    assert_int_equal(json_object_size(json_at(world->answer, "NodeNameToMetaVictims")), 0);
    put_partition("a", a30, "4g.24gb@0", 2, false);
    pass_seconds(20);
    assert_true(pod_state_is_waiting(info->state) && world->requeues == 1);
    serve_preempt(&call);
    assert_non_null(json_at(world->answer, "NodeNameToMetaVictims", "a"));
}

TEST(the_scheduler_may_not_preempt_on_a_node_with_the_other_kind_of_slice)
{
    new_partitioned_world();
    put_partition("mps", NULL, "10gb@0", 1, false);
    AUTO_JSON *body = test_json("{'NodeNameToMetaVictims':{'mps':{'Pods':[]}},'Pod':{'metadata':{"
                                "'name':'p','uid':'p','namespace':'ns'},'spec':{" WHOLE_A30 "}}}");
    serve_preempt(&(struct extender_call){
        .extender = &world->extender, .control = &world->control, .body = body});
    assert_int_equal(json_object_size(json_at(world->answer, "NodeNameToMetaVictims")), 0);
}

TEST(a_preemption_of_slices_that_an_earlier_process_began_is_carried_on)
{
    struct ledger *ledger = new_partitioned_world();
    put_taken_a30("a");
    schedule("a,", WHOLE_A30);
    json_object_set_new(json_at(world->call, "Pod"), "status",
                        test_json("{'nominatedNodeName':'a'}"));
    ledger_remove_pod(ledger, "p");
    call_filter();
    pass_seconds(1);
    assert_int_equal(world->evictions, 1);
}

RUN_TESTS(T(a_pod_whose_room_is_lost_after_the_eviction_goes_elsewhere),
          T(only_a_plan_in_flight_on_a_node_of_use_puts_a_preemption_off),
          T(the_scheduler_may_preempt_for_a_pod_that_its_own_checks_hold_back),
          T(the_scheduler_may_not_preempt_on_a_node_with_the_other_kind_of_slice),
          T(a_preemption_of_slices_that_an_earlier_process_began_is_carried_on))
