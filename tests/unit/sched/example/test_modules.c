/*
 * The two files beside this one each add a module with one row. CONTRIBUTING.md walks through them.
 */
#include "control/pod_admission.h"
#include "core/feed.h"
#include "support.h"

extern const struct module nvidia_module, widget_module, standby_module;

/* It takes the place of the table in modules.c. */
const struct module *const modules[] = {&nvidia_module, &widget_module, &standby_module, NULL};
const char released_features[] = "";

#define WANTS_WIDGETS(count) \
    "'containers':[{'name':'c','resources':{'limits':{'example.com/widget':'" #count "'}}}]"

static void put_node(struct ledger *ledger, const char *name, const char *labels,
                     const char *widgets)
{
    AUTO_JSON *object = test_json(
        "{'metadata':{'labels':{%s},'annotations':{'example.com/widgets':'%s'}}}", labels, widgets);
    struct error err;
    assert_int_equal(ledger_read_node(ledger, name, object, test_settings(), &err), 0);
}

/* Runs the cycle, and returns its trace as text. A pod that is placed is bound as control would. */
static const char *schedule(struct ledger *ledger, const char *name, const char *spec)
{
    static struct buf text;
    struct node *nodes[] = {ledger_node(ledger, "spare"), ledger_node(ledger, "main")};
    struct pod_info *info = ledger_put_pod(ledger, test_pod(name, "", spec));
    struct cycle cycle = cycle_begin(ledger, info, 0);
    cycle.nodes = nodes;
    cycle.n_nodes = LENGTH(nodes);
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    AUTO(trace) trace = {0};
    AUTO(decision) decision = sched_run(&snapshot, &cycle, &trace);
    snapshot_commit(&snapshot, FOREVER);
    buf_clear(&text);
    for (size_t i = 0; i < trace.count; i++)
        buf_printf(&text, "%s: %s. ", trace.steps[i].name, trace.steps[i].text);
    if (decision.type != DECISION_PLACE)
        return text.data;

    assert_true(assumed_is_valid(info->allocations, 0));
    AUTO_JSON *bound = test_json("{'metadata':{'name':'%s','uid':'%s','namespace':'ns',"
                                 "'annotations':{}},'spec':{'nodeName':'%s',%s}}",
                                 name, name, decision.node->name, spec);
    info->pod->kind->write_allocation(info->allocations, json_at(bound, "metadata", "annotations"));
    assert_null(ledger_put_pod(ledger, pod_read(bound, test_settings()))->pod->fault);
    return text.data;
}

static void put_both_nodes(struct ledger *ledger)
{
    put_node(ledger, "main", "", "a,b");
    put_node(ledger, "spare", "'example.com/standby':'true'", "c");
}

TEST(a_made_up_kind_and_plugin_place_pods)
{
    AUTO(ledger) ledger = {0};
    put_both_nodes(&ledger);
    assert_string_equal(schedule(&ledger, "p", WANTS_WIDGETS(1)),
                        "share: main has room for it now. ");
    assert_string_equal(schedule(&ledger, "q", WANTS_WIDGETS(1)),
                        "share: main has room for it now. ");
    assert_string_equal(ledger_pod(&ledger, "q")->pod->allocated.items->uuid, "b");

    assert_contains(
        schedule(&ledger, "r", WANTS_WIDGETS(1)),
        "share: too few widgets are free. standby: the standby spare has room. preempt:");
    assert_string_equal(ledger_pod(&ledger, "r")->pod->node, "spare");

    assert_contains(schedule(&ledger, "s", WANTS_WIDGETS(1)), "standby: no standby has room.");
    assert_null(ledger_pod(&ledger, "s")->allocations);
}

TEST(a_made_up_kind_is_preempted_for_with_no_code_of_its_own)
{
    AUTO(ledger) ledger = {0};
    put_both_nodes(&ledger);
    schedule(&ledger, "low", WANTS_WIDGETS(2));
    assert_contains(schedule(&ledger, "high", "'priority':5," WANTS_WIDGETS(2)),
                    "preempt: it fits on main without ns/low.");
    assert_string_equal(ledger_pod(&ledger, "high")->victims.items[0], "low");
}

TEST(a_made_up_kind_is_admitted_for_kerfs_scheduler)
{
    AUTO_JSON *pod = test_json("{'spec':{" WANTS_WIDGETS(1) "}}");
    AUTO_JSON *patch = json_array();
    struct error err;
    assert_int_equal(admit_pod(&(struct ledger){0}, pod, "ns", test_settings(), patch, &err), 0);
    assert_string_equal(json_text_at(json_array_get(patch, 0), "value"), "kerf-scheduler");
}

TEST(a_plugin_that_is_switched_off_has_no_say)
{
    AUTO(ledger) ledger = {0};
    strings_add(&ledger.without, "standby");
    put_both_nodes(&ledger);
    assert_string_equal(schedule(&ledger, "p", WANTS_WIDGETS(1)),
                        "share: spare has room for it now. ");
    const char *steps = schedule(&ledger, "q", WANTS_WIDGETS(3));
    assert_contains(steps, "preempt: ");
    assert_null(strstr(steps, "standby"));
}

RUN_TESTS(T(a_made_up_kind_and_plugin_place_pods),
          T(a_made_up_kind_is_preempted_for_with_no_code_of_its_own),
          T(a_made_up_kind_is_admitted_for_kerfs_scheduler),
          T(a_plugin_that_is_switched_off_has_no_say))
