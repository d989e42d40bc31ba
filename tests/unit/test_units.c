#include "cut_cards.h"
#include "plan/preempt.h"
#include "plan/review.h"
#include "support.h"

#define ASKS(name, limits) "{'name':'" name "','resources':{'limits':{" limits "}}}"
#define INTEL(name, cards, cores, memory)                                              \
    ASKS(name, "'gpu.intel.com/i915':'" #cards "','gpu.intel.com/millicores':'" #cores \
               "','gpu.intel.com/memory.max':'" #memory "'")

static struct node *put_node(struct ledger *ledger, const char *name, const char *metadata,
                             const char *allocatable)
{
    AUTO_JSON *object =
        test_json("{'metadata':{%s},'status':{'allocatable':{%s}}}", metadata, allocatable);
    AUTO(offer) offer = {0};
    struct error err;
    assert_int_equal(offer_read(&offer, object, test_settings(), &err), 0);
    ledger_put_node(ledger, name, &offer);
    return ledger_node(ledger, name);
}

/* Places and holds the pod, by a loan if need be. Yields its booking, or what is short. */
static const char *hold(struct ledger *ledger, struct node *node, struct pod *pod)
{
    static struct buf text;
    struct entry *entry = ledger_put_pod(ledger, pod);
    struct placing placing = placing_of(ledger, entry, 0);
    AUTO(grants) grants = {0};
    assert_null(pod->fault);
    bool fits = place_pod(&placing, &node, 1, &grants) ||
                (placing_borrow(&placing) && place_pod(&placing, &node, 1, &grants));
    AUTO_FREE char *result =
        fits ? grants_encode(&grants, pod->n_containers) : place_shortage(&placing, &node, 1);
    buf_clear(&text);
    buf_printf(&text, "%s%s", grants.loan ? "loan " : "", result);
    if (fits)
        assert_true(hold_stands(ledger_hold(ledger, entry, node, &grants, FOREVER), 0));
    return text.data;
}

TEST(intel_cards_are_filled_tightly_and_never_past_their_amounts)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_node(&ledger, "a", "'labels':{'gpu.intel.com/gpu-numbers':'0.1'}",
                                 "'gpu.intel.com/i915':'20','gpu.intel.com/"
                                 "millicores':'2000','gpu.intel.com/memory.max':'16Gi'");
    assert_string_equal(
        hold(&ledger, node, test_pod("p", "", "'containers':[" INTEL("c", 1, 600, 1Gi) "]")),
        "card0,NVIDIA,1024,600:;");
    assert_string_equal(
        hold(&ledger, node,
             test_pod("q", "",
                      "'containers':[" INTEL("c", 2, 600, 2Gi) "," INTEL("d", 1, 200, 1) "]")),
        "card0,NVIDIA,1024,300:card1,NVIDIA,1024,300:;card1,NVIDIA,1,200:;");
    AUTO_FREE char *cards = units_encode_for_intel(&ledger_entry(&ledger, "q")->bookings->held);
    assert_string_equal(cards, "card0,card1|card1");
    assert_contains(
        hold(&ledger, node, test_pod("r", "", "'containers':[" INTEL("c", 1, 501, 0) "]")),
        "at most 500 and 7167 MiB");
    assert_null(ledger_space(&ledger, "ns")); /* NVIDIA's quotas are not charged */
}

TEST(devices_of_another_plugin_fit_by_count)
{
    AUTO(ledger) ledger = {0};
    struct node *node =
        put_node(&ledger, "a", "", "'nvidia.com/mig-1g.5gb':'1','nvidia.com/hostdev':'3'");
    const char *slice = "'containers':[" ASKS("c", "'nvidia.com/mig-1g.5gb':'1'") "]";
    const char *two =
        "'initContainers':[" ASKS("i", "'nvidia.com/hostdev':'2'") "],'containers':[" ASKS(
            "c", "'nvidia.com/hostdev':'1'") "]";
    assert_string_equal(hold(&ledger, node, test_pod("p", "", slice)), ";");
    assert_contains(hold(&ledger, node, test_pod("q", "", slice)),
                    "wants 1 of nvidia.com/mig-1g.5gb");
    assert_string_equal(hold(&ledger, node, test_pod("r", "", two)), ";;");
    assert_contains(hold(&ledger, node, test_pod("s", "", two)), "wants 2 of nvidia.com/hostdev");
    uint64_t gained = node->gained;
    ledger_remove_pod(&ledger, "r");
    assert_true(node->gained > gained);
}

static struct node *put_any_node(struct ledger *ledger, const char *name, uint64_t *seed)
{
    static const char *const migs[] = {"1g.6gb@0!", "1g.6gb@0", "1g.6gb@0! 1g.6gb@1", "2g.12gb@0"};
    static const char intel[] = "'gpu.intel.com/i915':'2','gpu.intel.com/millicores':'1000',"
                                "'gpu.intel.com/memory.max':'8Gi'";
    static const char *const rooms[] = {"", "'nvidia.com/mig-1g.6gb':'1'", intel};
    AUTO(layouts) layouts = {0};
    unsigned kind = test_random(seed, 4);
    if (kind == 0)
        return put_node(ledger, name, "'labels':{'gpu.intel.com/gpu-numbers':'0'}",
                        rooms[test_random(seed, LENGTH(rooms))]);
    add_card(&layouts, name, kind == 1 ? NULL : a30,
             kind == 1 ? "10gb@0" : migs[test_random(seed, LENGTH(migs))]);
    return put_cut_node(ledger, test_settings(), name, &layouts);
}

TEST(among_many_nodes_a_pod_is_refused_only_if_it_fits_on_none)
{
    static const char *const specs[] = {
        "'containers':[" ASKS("c", "'nvidia.com/mig-1g.6gb':'1'") "]",
        "'containers':[" ASKS("c", "'nvidia.com/gpu-10gb':'1'") "]",
        "'containers':[" INTEL("c", 1, 600, 1Gi) "]"};
    unsigned placed = 0, refused = 0;
    for (uint64_t round = 1; round <= 200; round++) {
        AUTO(ledger) ledger = {0};
        uint64_t seed = round;
        struct node *nodes[5];
        for (size_t n = 0; n < LENGTH(nodes); n++)
            nodes[n] = put_any_node(&ledger, (char[]){(char)('a' + n), 0}, &seed);
        for (char name[] = "a"; *name < 'i'; ++*name) {
            struct entry *entry = ledger_put_pod(
                &ledger, test_pod(name, "", specs[test_random(&seed, LENGTH(specs))]));
            struct placing placing = placing_of(&ledger, entry, 0);
            struct refusal why;
            bool fits = false;
            for (size_t n = 0; n < LENGTH(nodes); n++)
                fits |= fit_pod(&placing, nodes[n], NULL, &why);
            AUTO(grants) grants = {0};
            struct node *node = place_pod(&placing, nodes, LENGTH(nodes), &grants);
            assert_int_equal(node != NULL, fits);
            if (node)
                ledger_hold(&ledger, entry, node, &grants, FOREVER);
            ++*(node ? &placed : &refused);
        }
    }
    assert_true(placed > 200 && refused > 200);
}

TEST(an_init_containers_slice_is_handed_on_as_kubelet_does)
{
    AUTO(ledger) ledger = {0};
    AUTO(layouts) layouts = {0};
    add_card(&layouts, "a", a30, "1g.6gb@0! 1g.6gb@1 2g.12gb@2");
    struct node *node = put_cut_node(&ledger, test_settings(), "a", &layouts);
    const char *spec =
        "'initContainers':[" ASKS("i", "'nvidia.com/mig-1g.6gb':'1'") "],'containers':[" ASKS(
            "c", "'nvidia.com/mig-1g.6gb':'1','nvidia.com/mig-2g.12gb':'1'") "]";
    const char *booking = "GPU-a-0-1g.6gb-1,NVIDIA,5952,0:;GPU-a-0-1g.6gb-1,NVIDIA,5952,0:GPU-a-0-"
                          "2g.12gb-2,NVIDIA,11968,0:;";
    assert_string_equal(hold(&ledger, node, test_pod("p", "", spec)), booking);

    AUTO_FREE char *annotation = xprintf("'" POD_UNITS "':'%s'", booking),
                   *bound = xprintf("'nodeName':'a',%s", spec);
    assert_null(ledger_put_pod(&ledger, test_pod("p", annotation, bound))->pod->fault);
    struct entry *urgent = put_waiting(&ledger, test_settings(), "mig-2g.12gb", 1, 5, "1");
    struct placing placing = placing_of(&ledger, urgent, 0);
    AUTO(preemption) plan = {0};
    assert_true(preempt_plan(&ledger, &placing, &node, 1, &plan));
    assert_string_equal(plan.victims.items[0], "p");
}

static struct pod *best_effort(const char *name, const char *annotations, const char *spec)
{
    struct pod *pod = test_pod(name, annotations, spec);
    pod->classes.labelled_qos = QOS_BE;
    return pod;
}

static struct node *put_lender(struct ledger *ledger, const char *idle)
{
    AUTO_FREE char *metadata =
        xprintf("'annotations':{'kerf.io/agent':'1','kerf.io/idle-cards':'%s',"
                "'hami.io/node-nvidia-register':'GPU-a,10,16000,100,T4,0,true:'}",
                idle);
    return put_node(ledger, "a", metadata, "'nvidia.com/gpu':'10'");
}

TEST(only_idle_compute_is_lent_and_only_to_best_effort_pods)
{
    AUTO(ledger) ledger = {0};
    const char *spec = "'containers':[" SHARE("c", 1, 6000, 100) "]";
    struct node *node = put_lender(&ledger, "");
    test_running(&ledger, "owner", "a", "GPU-a", 8000, 100);
    assert_contains(hold(&ledger, node, best_effort("early", "", spec)), "CardInsufficientCore");
    node = put_lender(&ledger, "GPU-a");
    assert_contains(hold(&ledger, node, test_pod("plain", "", spec)), "CardInsufficientCore");
    assert_string_equal(hold(&ledger, node, best_effort("first", "", spec)),
                        "loan GPU-a,NVIDIA,6000,0:;");
    assert_contains(hold(&ledger, node, best_effort("second", "", spec)), "CardInsufficientMemory");
}

TEST(an_owner_calls_a_loan_in_only_for_its_memory)
{
    AUTO(ledger) ledger = {0};
    struct node *node = put_lender(&ledger, "GPU-a");
    ledger_put_pod(
        &ledger,
        best_effort(
            "borrower",
            "'kerf.io/loan':'true','hami.io/vgpu-devices-allocated':'GPU-a,NVIDIA,6000,0:;'",
            "'nodeName':'a','priority':99,'containers':[" SHARE("c", 1, 6000, 100) "]"));
    assert_string_equal(
        hold(&ledger, node, test_pod("small", "", "'containers':[" SHARE("c", 1, 8000, 100) "]")),
        "GPU-a,NVIDIA,8000,100:;");
    ledger_remove_pod(&ledger, "small");
    const char *large = "'preemptionPolicy':'Never','containers':[" SHARE("c", 1, 12000, 50) "]";
    AUTO(preemption) plan = {0};
    struct placing placing =
        placing_of(&ledger, ledger_put_pod(&ledger, best_effort("rival", "", large)), 0);
    assert_false(preempt_plan(&ledger, &placing, &node, 1, &plan));
    placing = placing_of(&ledger, ledger_put_pod(&ledger, test_pod("owner", "", large)), 0);
    assert_true(preempt_plan(&ledger, &placing, &node, 1, &plan));
    assert_string_equal(plan.victims.items[0], "borrower");
}

TEST(admission_takes_pods_with_units_and_refuses_nonsense)
{
    static const struct {
        const char *spec, *expected;
    } cases[] = {
        {"'containers':[" ASKS("c", "'nvidia.com/mig-1g.5gb':'1'") "]", "kerf-scheduler"},
        {"'schedulerName':'nos-scheduler','containers':[" ASKS("c",
                                                               "'nvidia.com/gpu-10gb':'1'") "]",
         "kerf-scheduler"},
        {"'containers':[" INTEL("c", 1, 500, 0) "]", "kerf-scheduler"},
        {"'containers':[" ASKS("c", "'gpu.intel.com/i915':'1'") "]", "[]"},
        {"'nodeName':'a','containers':[" ASKS("c", "'nvidia.com/mig-1g.5gb':'1'") "]", "[]"},
        {"'containers':[" ASKS("c", "'nvidia.com/gpu-10gb':'2'") "]",
         "nvidia.com/gpu-10gb value in container c"},
        {"'containers':[" ASKS("c", "'nvidia.com/gpu-10gb':'1','nvidia.com/gpu-20gb':'1'") "]",
         "one MPS slice"},
        {"'containers':[" ASKS("c", "'nvidia.com/gpu-10gb':'1'") "," ASKS(
             "d", "'nvidia.com/mig-1g.5gb':'1'") "]",
         "either MPS or MIG"},
        {"'containers':[" INTEL("c", 1, 1001, 0) "]", "between 0 and 1000"},
        {"'containers':[" INTEL("c", 0, 1, 0) "]", "i915 must be between 1 and 64"},
        {"'containers':[" SHARE("s", 1, 1, 1) "," ASKS("c", "'nvidia.com/mig-1g.5gb':'1'") "]",
         "only one of these"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_JSON *pod = test_json("{'spec':{%s}}", cases[i].spec), *patch = json_array();
        struct error err;
        bool allowed = review_pod(pod, "ns", test_settings(), NO_LIMIT, patch, &err) == 0;
        AUTO_FREE char *text = allowed ? json_write(patch) : xstrdup(err.text);
        assert_contains(text, cases[i].expected);
    }
}

TEST(layouts_survive_storage_and_bad_ones_name_the_fault)
{
    AUTO(layouts) layouts = {0};
    AUTO(layouts) again = {0};
    struct error err;
    add_card(&layouts, "a", a100, "1g.5gb@0! 3g.20gb@4");
    add_card(&layouts, "a", NULL, "10gb@7");
    AUTO_FREE char *text = layouts_encode(&layouts);
    assert_int_equal(layouts_decode(&again, text, &err), 0);
    AUTO_FREE char *same = layouts_encode(&again);
    assert_string_equal(text, same);
    layouts_done(&again);
    assert_int_equal(
        layouts_decode(&again, "[{\"id\":\"a\",\"slices\":[{\"profile\":\"x\",\"start\":64}]}]",
                       &err),
        -1);
    assert_string_equal(err.text, "card 1: slices: start: expected a whole number from 0 to 63");
}

RUN_TESTS(T(intel_cards_are_filled_tightly_and_never_past_their_amounts),
          T(devices_of_another_plugin_fit_by_count),
          T(among_many_nodes_a_pod_is_refused_only_if_it_fits_on_none),
          T(an_init_containers_slice_is_handed_on_as_kubelet_does),
          T(only_idle_compute_is_lent_and_only_to_best_effort_pods),
          T(an_owner_calls_a_loan_in_only_for_its_memory),
          T(admission_takes_pods_with_units_and_refuses_nonsense),
          T(layouts_survive_storage_and_bad_ones_name_the_fault))
