/* What becomes of pods that wait, over minutes of virtual time. */
#include "virtual_control.h"

#define WHOLE_A30 \
    "'containers':[{'name':'c','resources':{'limits':{'nvidia.com/mig-4g.24gb':'1'}}}]"
#define WANTS(memory) "'containers':[" SHARE("c", 1, memory, 0) "]"
#define T4(uuid) uuid ",10,16000,100,T4,0,true:"

/* A node with one card, whose last plan has the same cuts. */
static struct node *put_cut(const char *name, const struct profile *model, const char *cuts,
                            int plan, bool in_flight)
{
    AUTO(layouts) layouts = {0};
    add_card(&layouts, name, model, cuts);
    AUTO_FREE char *text = layouts_encode(&layouts);
    AUTO_JSON *object =
        json_pack("{s{s{ss ss ss so so}}}", "metadata", "annotations", NODE_AGENT, "1", NODE_SLICES,
                  text, NODE_PLAN_SLICES, text, NODE_PLAN, json_sprintf("%d", plan),
                  NODE_PLAN_APPLIED, json_sprintf("%d", plan - in_flight));
    AUTO(offer) offer = {0};
    struct error err;
    assert_int_equal(offer_read(&offer, object, test_settings(), &err), 0);
    ledger_put_node(&world->control.ledger, name, &offer);
    slices_part.node_changed(world->control.parts[SLICES], name, object);
    return ledger_node(&world->control.ledger, name);
}

/* A node whose A30 is held whole by a pod of priority 0, which has the node's name. */
static void put_taken_a30(const char *name)
{
    const struct card *slice = put_cut(name, a30, "4g.24gb@0!", 1, false)->offer.units.items;
    AUTO_FREE char *booking =
                       xprintf("'" POD_UNITS "':'%s,NVIDIA,%d,0:;'", slice->uuid, slice->memory),
                   *spec = xprintf("'nodeName':'%s'," WHOLE_A30, name);
    ledger_put_pod(&world->control.ledger, test_pod(name, booking, spec));
}

TEST(a_pod_whose_room_is_lost_after_the_eviction_goes_elsewhere)
{
    struct ledger *ledger = new_world();
    put_taken_a30("a");
    put_taken_a30("b");
    const struct entry *entry = schedule("a,b,", WHOLE_A30);
    pass_seconds(3);
    assert_string_equal(entry->victims.items[0], "a");
    ledger_remove_pod(ledger, "a");
    ledger_put_lease(ledger, "a", 0, now_ms());
    ledger_remove_pod(ledger, "b");
    put_cut("b", a30, "4g.24gb@0", 1, false);
    call_filter();
    pass_seconds(45);
    assert_false(entry->refused);
    assert_string_equal(entry->bookings->node->name, "b");
}

TEST(only_a_plan_in_flight_on_a_node_of_use_puts_a_preemption_off)
{
    for (int of_use = 0; of_use < 2; of_use++) {
        new_world();
        put_taken_a30("a");
        put_cut("b", of_use ? a30 : NULL, of_use ? "1g.6gb@0" : "10gb@0", 2, true);
        schedule("a,b,", WHOLE_A30);
        pass_seconds(8);
        assert_int_equal(world->evictions, !of_use);
    }
}

TEST(the_scheduler_may_preempt_for_a_pod_that_its_own_checks_hold_back)
{
    new_world();
    put_cut("a", a30, "1g.6gb@0", 1, false);
    const struct entry *entry = schedule("a,", WHOLE_A30);
    AUTO_JSON *body = MOVE(world->call);
    json_object_set_new(body, "NodeNameToMetaVictims",
                        test_json("{'a':{'Pods':[]},'z':{'Pods':[]}}"));
    struct call call = {.control = &world->control, .body = body};
    serve_preempt(&call);
    assert_int_equal(json_object_size(json_at(world->answer, "NodeNameToMetaVictims")), 0);
    put_cut("a", a30, "4g.24gb@0", 2, false);
    pass_seconds(20);
    assert_true(entry->refused && world->wakes == 1);
    serve_preempt(&call);
    assert_non_null(json_at(world->answer, "NodeNameToMetaVictims", "a"));
}

TEST(a_preemption_of_slices_that_an_earlier_process_began_is_carried_on)
{
    struct ledger *ledger = new_world();
    put_taken_a30("a");
    schedule("a,", WHOLE_A30);
    json_object_set_new(json_at(world->call, "Pod"), "status",
                        test_json("{'nominatedNodeName':'a'}"));
    ledger_remove_pod(ledger, "p");
    call_filter();
    pass_seconds(1);
    assert_int_equal(world->evictions, 1);
}

TEST(a_victim_whose_eviction_was_refused_is_tried_again_after_a_minute)
{
    struct ledger *ledger = new_world();
    test_node(ledger, "a", T4("g"));
    test_running(ledger, "victim", "a", "g", 16000, 0);
    world->write_status = 429;
    schedule("a,", WANTS(1000));
    pass_seconds(5);
    world->write_status = 200;
    pass_seconds(50);
    assert_int_equal(world->evictions, 0);
    pass_seconds(10);
    assert_int_equal(world->evictions, 1);
}

TEST(a_pod_that_the_scheduler_does_not_bring_is_woken_once_even_through_an_outage)
{
    struct ledger *ledger = new_world();
    test_node(ledger, "a", T4("g"));
    ledger_put_pod(ledger, test_pod("p", "", WANTS(1000)))->refused = true;
    world->write_status = 503;
    pass_seconds(15);
    world->write_status = 200;
    for (int round = 0; round < 20; round++) {
        test_running(ledger, "brief", "a", "g", 100, 0);
        ledger_remove_pod(ledger, "brief");
        pass_seconds(2);
    }
    assert_int_equal(world->wakes, 1);
}

TEST(many_pods_are_looked_at_in_steps_and_each_node_once)
{
    enum { NODES = 300, PODS = 200 };
    struct ledger *ledger = new_world();
    struct node *nodes[NODES];
    struct entry *entries[PODS];
    for (int n = 0; n < NODES; n++) {
        AUTO_FREE char *name = xprintf("n%d", n);
        nodes[n] = test_node(ledger, name, T4("g"));
    }
    for (int p = 0; p < PODS; p++) {
        AUTO_FREE char *name = xprintf("p%d", p);
        entries[p] = ledger_put_pod(ledger, test_pod(name, "", WANTS(20000)));
        ledger_refuse(ledger, entries[p], nodes, NODES);
    }
    retry_scan(&world->control);
    for (int n = 0; n < NODES; n++)
        nodes[n]->gained = ++ledger->gains;
    retry_scan(&world->control);
    assert_int_equal(entries[0]->refused_at, ledger->gains);
    assert_true(entries[PODS - 1]->refused_at < ledger->gains);
    pass_seconds(3);
    assert_int_equal(entries[PODS - 1]->refused_at, ledger->gains);
    assert_int_equal(world->wakes, 0);
}

RUN_TESTS(T(a_pod_whose_room_is_lost_after_the_eviction_goes_elsewhere),
          T(only_a_plan_in_flight_on_a_node_of_use_puts_a_preemption_off),
          T(the_scheduler_may_preempt_for_a_pod_that_its_own_checks_hold_back),
          T(a_victim_whose_eviction_was_refused_is_tried_again_after_a_minute),
          T(a_preemption_of_slices_that_an_earlier_process_began_is_carried_on),
          T(a_pod_that_the_scheduler_does_not_bring_is_woken_once_even_through_an_outage),
          T(many_pods_are_looked_at_in_steps_and_each_node_once))
