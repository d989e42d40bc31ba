#include <time.h>

#include "sched/preempt.h"
#include "sched/queue.h"
#include "support.h"

#define T4(id) id ",10,16000,100,T4,0,true:"

/* The ledger learns of a change to a running pod when it counts the node again. */
static void note_change(struct ledger *ledger, const struct pod *pod)
{
    ledger_set_evicted(ledger, ledger_pod(ledger, pod->uid), false);
}

static struct pod *run(struct ledger *ledger, const char *name, const char *uuid, int memory,
                       int priority)
{
    struct pod *pod = test_running(ledger, name, *uuid == 'm' ? "m" : "n", uuid, memory, 0)->pod;
    pod->priority = priority;
    note_change(ledger, pod);
    return pod;
}

/* Checks whom a pod of priority 10 that wants `memory` would push out. */
static void expect(struct ledger *ledger, int memory, const char *wanted)
{
    AUTO_FREE char *spec = xprintf("'priority':10,'containers':[{'name':'c','resources':{'limits':{"
                                   "'nvidia.com/gpu':1,'nvidia.com/gpumem':%d}}}]",
                                   memory);
    struct cycle cycle = cycle_begin(ledger, ledger_put_pod(ledger, test_pod("new", "", spec)), 0);
    struct node *nodes[] = {ledger_node(ledger, "n"), ledger_node(ledger, "m")};
    AUTO(preemption) plan = {0};
    AUTO(buf) got = {0};
    assert_int_equal(test_preempt(&cycle, nodes, LENGTH(nodes), &plan), *wanted != 0);
    for (size_t i = 0; i < plan.victims.count; i++)
        buf_join(&got, " ", plan.victims.items[i]);
    assert_string_equal(buf_text(&got), wanted);
    assert_int_equal(plan.allocated.count, *wanted != 0);
}

TEST(no_more_pods_go_than_must)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "n", T4("a"));
    run(&ledger, "p", "a", 8000, 1);
    run(&ledger, "q", "a", 8000, 0);
    expect(&ledger, 8000, "q");
    expect(&ledger, 8001, "q p");
    expect(&ledger, 16001, "");
    run(&ledger, "p", "a", 8000, 10);
    expect(&ledger, 8001, "");
}

TEST(the_least_important_victims_are_found_on_any_card_and_node)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "n", T4("a") T4("b"));
    run(&ledger, "p", "a", 8000, 1);
    run(&ledger, "q", "a", 8000, 1);
    run(&ledger, "r", "b", 16000, 5);
    expect(&ledger, 16000, "p q");
    run(&ledger, "r", "b", 16000, 1);
    expect(&ledger, 16000, "r");
    test_node(&ledger, "m", T4("m1"));
    run(&ledger, "s", "m1", 16000, 0);
    expect(&ledger, 16000, "s");
    struct pod *leaving = run(&ledger, "r", "b", 16000, 9);
    leaving->leaving = true;
    note_change(&ledger, leaving);
    expect(&ledger, 16000, "r");
}

static void put_budget(struct ledger *ledger, int allowed)
{
    AUTO_JSON *object =
        test_json("{'metadata':{'name':'b'},'spec':{'selector':{'matchLabels':{'app':'x'}}},"
                  "'status':{'disruptionsAllowed':%d}}",
                  allowed);
    test_put_pdb(ledger, "b", object);
}

TEST(budgets_are_never_overdrawn)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "n", T4("a") T4("b"));
    set_string(&run(&ledger, "p", "a", 8000, 0)->labels, ",app=x");
    set_string(&run(&ledger, "q", "a", 8000, 0)->labels, ",app=x");
    set_string(&run(&ledger, "r", "b", 16000, 5)->labels, ",app=x");
    put_budget(&ledger, 0);
    expect(&ledger, 1, "");
    put_budget(&ledger, 1);
    expect(&ledger, 16000, "r");
    put_budget(&ledger, 2);
    expect(&ledger, 16000, "p q");
}

TEST(a_pod_whose_eviction_would_be_refused_is_spared)
{
    AUTO(ledger) ledger = {0};
    test_node(&ledger, "n", T4("a") T4("b"));
    set_string(&run(&ledger, "p", "a", 16000, 0)->labels, ",app=x");
    run(&ledger, "q", "b", 16000, 5);
    put_budget(&ledger, 1);
    expect(&ledger, 16000, "p");
    AUTO_JSON *all = test_json("{'metadata':{'name':'c'},'spec':{'selector':{'matchLabels':{'app':'"
                               "x'}}},'status':{'disruptionsAllowed':9}}");
    test_put_pdb(&ledger, "c", all);
    expect(&ledger, 16000, "q");
    ledger_pod(&ledger, "q")->eviction_backoff_until = 1;
    expect(&ledger, 16000, "");
}

TEST(nobody_goes_for_room_that_a_pending_selection_has)
{
    AUTO(ledger) ledger = {0};
    struct node *nodes[] = {test_node(&ledger, "n", T4("a") T4("b")),
                            test_node(&ledger, "m", T4("m1"))};
    run(&ledger, "p", "a", 16000, 0);
    struct pod_info *choosy = ledger_put_pod(
        &ledger, test_pod("choosy", "", "'containers':[" SHARE("c", 1, 16000, 0) "]"));
    struct cycle cycle = cycle_begin(&ledger, choosy, 0);
    for (size_t i = 0; i < LENGTH(nodes); i++) {
        AUTO(device_allocations) devices = {0};
        assert_non_null(test_select(&cycle, &nodes[i], 1, &devices));
        ledger_assume(&ledger, choosy, nodes[i], &devices, FOREVER);
        expect(&ledger, 16000, i ? "" : "p");
    }
    /* A waiting pod is still requeued, since the selection may end on this node. */
    struct pod_info *waiting = ledger_pod(&ledger, "new");
    ledger_mark_unschedulable(&ledger, waiting, nodes, 1);
    ledger_note_gain(&ledger, &nodes[0]->generation);
    AUTO(requeue_scan) scan = requeue_scan_begin(&ledger, 0, INT64_MAX, 0);
    assert_true(queue_may_have_room(&scan, waiting));
}

TEST(a_large_cluster_is_searched_quickly_and_leavers_are_found_anywhere)
{
    AUTO(ledger) ledger = {0};
    struct node *nodes[130];
    for (size_t n = 0; n < LENGTH(nodes); n++) {
        AUTO_FREE char *node = xprintf("n%zu", n);
        nodes[n] = test_node(&ledger, node, T4("a") T4("b") T4("c") T4("d"));
        for (int i = 0; i < 40; i++) {
            AUTO_FREE char *name = xprintf("%s-%d", node, i);
            struct pod *pod =
                test_running(&ledger, name, node, (char[]){(char)('a' + i % 4), 0}, 1600, 0)->pod;
            set_string(&pod->labels, ",app=x");
        }
    }
    put_budget(&ledger, 100);
    struct cycle cycle = cycle_begin(
        &ledger,
        ledger_put_pod(
            &ledger,
            test_pod("new", "", "'priority':1,'containers':[" SHARE("c", 1, 16000, 0) "]")),
        0);
    AUTO(preemption) plan = {0};
    clock_t start = clock();
    assert_true(test_preempt(&cycle, nodes, LENGTH(nodes), &plan));
    assert_true(clock() - start < 2 * CLOCKS_PER_SEC);
    assert_int_equal(plan.harm.n_evictions, 10);
    preemption_done(&plan);
    for (const struct allocation *allocation = nodes[120]->allocations; allocation;
         allocation = allocation->next)
        ledger_set_evicted(&ledger, allocation->info, true);
    assert_true(test_preempt(&cycle, nodes, LENGTH(nodes), &plan));
    assert_ptr_equal(plan.node, nodes[120]);
    assert_int_equal(plan.harm.n_evictions, 0);
}

enum { RANDOM_NODES = 12, RANDOM_CARDS = 4 };

/* A running pod on one card or two, which may be a loan, leaving, or under the budget. */
static void add_random_pod(struct ledger *ledger, uint64_t *seed, const struct node *node)
{
    AUTO_FREE char *name = xprintf("p%u", HASH_COUNT(ledger->pod_infos));
    const struct devices *cards = node_cards(node);
    unsigned first = test_random(seed, RANDOM_CARDS), count = 1 + !test_random(seed, 5);
    int memory = 1000 * (1 + (int)test_random(seed, 8)), cores = 10 * (int)test_random(seed, 4);
    AUTO(buf) booking = {0};
    for (unsigned i = 0; i < count; i++) {
        const struct device *card = &cards->items[(first + i) % RANDOM_CARDS];
        if (card->used.memory + memory > card->memory || card->used.cores + cores > card->cores ||
            card->used.slots == card->slots)
            return;
        buf_printf(&booking, "%s,NVIDIA,%d,%d:", card->uuid, memory, cores);
    }
    AUTO_FREE char *annotations =
        xprintf("'hami.io/vgpu-devices-allocated':'%s;'", buf_text(&booking));
    AUTO_FREE char *spec = xprintf(
        "'nodeName':'%s','priority':%u,'containers':[" WITH_LIMITS("c", "'nvidia.com/gpu':%u") "]",
        node->name, test_random(seed, 6), count);
    struct pod *pod = test_pod(name, annotations, spec);
    pod->leaving = !test_random(seed, 30);
    pod->allocated.revocable = !test_random(seed, 15);
    set_string(&pod->labels, test_random(seed, 4) ? "" : ",app=x");
    ledger_put_pod(ledger, pod);
}

static struct pod *random_preemptor(uint64_t *seed)
{
    static const int cores[] = {0, 0, 30, 70, 100};
    AUTO(buf) spec = {0};
    buf_printf(&spec, "'priority':%u,'containers':[", test_random(seed, 8));
    for (unsigned i = 0, count = 1 + !test_random(seed, 4); i < count; i++)
        buf_printf(&spec,
                   "%s" WITH_LIMITS("c%u", "'nvidia.com/gpu':%u,'nvidia.com/gpumem':%u,"
                                           "'nvidia.com/gpucores':%d"),
                   i ? "," : "", i, 1 + test_random(seed, RANDOM_CARDS),
                   2000 * (1 + test_random(seed, 8)), cores[test_random(seed, LENGTH(cores))]);
    buf_printf(&spec, "]");
    struct pod *pod = test_pod("new", "", buf_text(&spec));
    pod->may_preempt = test_random(seed, 10);
    pod->constraints->alone = !test_random(seed, 10);
    return pod;
}

/* Returns whether there is a preemption. */
static bool compare_with_exhaustive_search(const struct cycle *cycle, struct node **nodes)
{
    struct harm best = {INT64_MAX, 0, 0};
    for (size_t n = 0; n < RANDOM_NODES; n++) {
        AUTO(preemption) plan = {0};
        if (!preempt_on(cycle, nodes[n], &plan))
            continue;
        struct harm least;
        assert_true(least_harm(cycle, nodes[n], &least));
        assert_true(harm_compare(least, plan.harm) <= 0);
        if (harm_compare(plan.harm, best) < 0)
            best = plan.harm;
    }
    bool is_possible = best.highest_priority != INT64_MAX;
    for (int again = 0; again < 2; again++) { /* the second search skips the hopeless nodes */
        AUTO(preemption) plan = {0};
        assert_int_equal(test_preempt(cycle, nodes, RANDOM_NODES, &plan), is_possible);
        assert_true(!is_possible || harm_compare(plan.harm, best) == 0);
    }
    return is_possible;
}

TEST(the_bounded_search_does_as_little_harm_as_trying_every_node)
{
    int n_possible = 0, n_impossible = 0;
    for (uint64_t run = 1; run <= 40; run++) {
        uint64_t seed = run;
        AUTO(ledger) ledger = {0};
        struct node *nodes[RANDOM_NODES];
        for (size_t n = 0; n < RANDOM_NODES; n++) {
            AUTO_FREE char *name = xprintf("n%zu", n);
            nodes[n] = test_node(&ledger, name, T4("a") T4("b") T4("c") "d,3,16000,100,T4,0,true:");
            for (int i = 0; i < 30; i++)
                add_random_pod(&ledger, &seed, nodes[n]);
        }
        for (int i = 0; i < 25; i++) {
            if (i % 5 == 0)
                put_budget(&ledger, (int)test_random(&seed, 4));
            /* The same few preemptors come again, and between them a node loses a pod. */
            uint64_t sort = 100 * run + test_random(&seed, 8);
            const struct allocation *ending = nodes[test_random(&seed, RANDOM_NODES)]->allocations;
            if (ending && i % 2)
                ledger_remove_pod(&ledger, ending->info->pod->uid);
            struct cycle cycle =
                cycle_begin(&ledger, ledger_put_pod(&ledger, random_preemptor(&sort)), 0);
            if (test_select(&cycle, nodes, RANDOM_NODES, NULL))
                continue;
            if (compare_with_exhaustive_search(&cycle, nodes))
                n_possible++;
            else
                n_impossible++;
        }
    }
    assert_true(n_possible > 100 && n_impossible > 100);
}

/* Each node's one card is full of pods with this label. */
static void fill_nodes(struct ledger *ledger, struct node **nodes, size_t count, const char *labels)
{
    for (size_t n = 0; n < count; n++) {
        AUTO_FREE char *node = xprintf("n%u", HASH_COUNT(ledger->nodes));
        nodes[n] = test_node(ledger, node, T4("a"));
        for (int i = 0; i < 10; i++) {
            AUTO_FREE char *name = xprintf("%s-%d", node, i);
            set_string(&test_running(ledger, name, node, "a", 1600, 0)->pod->labels, labels);
        }
    }
}

/* Runs the cycle for a pod that needs a whole card, and says how many steps that took. */
static int64_t steps_to_decide(struct ledger *ledger, struct node **nodes, size_t count,
                               struct effort effort, enum decision_type *ret_type)
{
    struct pod *pod =
        test_pod("new", "", "'priority':1,'containers':[" SHARE("c", 1, 16000, 0) "]");
    struct cycle cycle = cycle_begin(ledger, ledger_put_pod(ledger, pod), 0);
    int64_t allowed = effort.steps_left;
    cycle.nodes = nodes;
    cycle.n_nodes = count;
    cycle.effort = &effort;
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    AUTO(decision) decision = sched_run(&snapshot, &cycle, NULL);
    *ret_type = decision.type;
    return allowed - effort.steps_left;
}

TEST(of_nodes_that_are_alike_only_one_is_tried)
{
    AUTO(ledger) ledger = {0};
    struct node *nodes[50];
    fill_nodes(&ledger, nodes, LENGTH(nodes), "");
    const struct effort plenty = {.steps_left = INT32_MAX};
    enum decision_type type;
    int64_t on_one = steps_to_decide(&ledger, nodes, 1, plenty, &type);
    assert_int_equal(steps_to_decide(&ledger, nodes, LENGTH(nodes), plenty, &type), on_one);
    assert_int_equal(type, DECISION_PREEMPT);
}

TEST(a_search_that_runs_out_of_effort_goes_further_the_next_time)
{
    AUTO(ledger) ledger = {0};
    struct node *nodes[50];
    fill_nodes(&ledger, nodes, LENGTH(nodes) - 1, ",app=x");
    fill_nodes(&ledger, &nodes[LENGTH(nodes) - 1], 1, "");
    put_budget(&ledger, 1);
    enum decision_type type = DECISION_UNSCHEDULABLE;
    size_t searches = 0;
    for (; type != DECISION_PREEMPT && searches <= LENGTH(nodes); searches++)
        assert_true(steps_to_decide(&ledger, nodes, LENGTH(nodes),
                                    (struct effort){.steps_left = 100}, &type) < 300);
    assert_in_range(searches, 2, LENGTH(nodes));
}

RUN_TESTS(T(the_bounded_search_does_as_little_harm_as_trying_every_node),
          T(of_nodes_that_are_alike_only_one_is_tried),
          T(a_search_that_runs_out_of_effort_goes_further_the_next_time),
          T(a_pod_whose_eviction_would_be_refused_is_spared),
          T(nobody_goes_for_room_that_a_pending_selection_has),
          T(a_large_cluster_is_searched_quickly_and_leavers_are_found_anywhere),
          T(no_more_pods_go_than_must),
          T(the_least_important_victims_are_found_on_any_card_and_node),
          T(budgets_are_never_overdrawn))
