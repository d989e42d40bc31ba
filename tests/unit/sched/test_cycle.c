#include "support.h"

TEST(the_means_are_tried_cheapest_first)
{
    /* A step is missing if its feature has been taken out. */
    static const char *const order[] = {"borrow",  "take-back", "reclaim",
                                        "preempt", "re-cut",    "attach"};
    struct pod *pod = test_pod("p", "", "'containers':[" SHARE("c", 1, 1000, 0) "]");
    struct sched_step steps[MAX_SCHED_STEPS];
    size_t count = sched_steps(pod, steps), matched = 0;
    for (size_t i = 0; i < LENGTH(order) && matched < count; i++)
        if (streq(steps[matched].plugin->step, order[i]))
            matched++;
    assert_int_equal(matched, count);
    pod_free(pod);
}

static enum decision_type decide(struct ledger *ledger, enum cycle_goal goal)
{
    struct node *node = ledger_node(ledger, "n");
    struct cycle cycle = cycle_begin(ledger, ledger_pod(ledger, "high"), 0);
    cycle.nodes = &node;
    cycle.n_nodes = 1;
    cycle.goal = goal;
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    AUTO(decision) decision = sched_run(&snapshot, &cycle, NULL);
    snapshot_commit(&snapshot, FOREVER);
    return decision.type;
}

TEST(only_a_full_cycle_takes_victims)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "n", "a,10,16000,100,T4,0,true:");
    test_running(&ledger, "low", "n", "a", 16000, 0);
    const struct pod_info *info = ledger_put_pod(
        &ledger, test_pod("high", "", "'priority':5,'containers':[" SHARE("c", 1, 1000, 0) "]"));
    uint64_t generation = ledger.generation;
    assert_int_equal(decide(&ledger, CYCLE_PLACE), DECISION_UNSCHEDULABLE);
    assert_int_equal(decide(&ledger, CYCLE_PROBE), DECISION_PREEMPT);
    assert_true(!info->allocations && !info->victims.count);
    assert_int_equal(decide(&ledger, CYCLE_SCHEDULE), DECISION_PREEMPT);
    assert_true(info->allocations && strings_has(&info->victims, "low"));
    assert_int_equal(ledger.generation, generation);
}

TEST(a_pod_is_requeued_once_until_it_is_tried_again)
{
    static const struct {
        enum pod_event event;
        enum pod_state after;
    } steps[] = {
        {POD_CHANCES_CHANGED, POD_ACTIVE},     {POD_FOUND_NO_NODE, POD_UNSCHEDULABLE},
        {POD_WAS_REQUEUED, POD_REQUEUED},      {POD_CHANCES_CHANGED, POD_REQUEUED},
        {POD_REQUEUE_FAILED, POD_FORCE_RETRY}, {POD_FOUND_NODE, POD_ACTIVE},
        {POD_SEEN_BOUND, POD_BOUND},           {POD_FOUND_NO_NODE, POD_BOUND},
        {POD_SEEN_UNBOUND, POD_ACTIVE},
    };
    enum pod_state now = POD_ACTIVE;
    for (size_t i = 0; i < LENGTH(steps); i++) {
        pod_state_apply(&now, steps[i].event);
        assert_int_equal(now, steps[i].after);
    }
}

RUN_TESTS(T(the_means_are_tried_cheapest_first), T(only_a_full_cycle_takes_victims),
          T(a_pod_is_requeued_once_until_it_is_tried_again))
