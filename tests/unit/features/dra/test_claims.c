/* Claims in the ledger and in the cycle. */
#include "claim_cluster.h"
#include "features/partition/partitioned_cards.h"
#include "sched/queue.h"
#include "sched/victims.h"

#define T4_AND_A10S                                                                  \
    "t4,10,16000,100,NVIDIA-Tesla T4,0,true,0,:a,10,24000,100,NVIDIA A10,0,true,1,:" \
    "b,10,24000,100,NVIDIA A10,1,true,2,:"
#define IS(model) WHERE(OF_CARD ".productName == `" model "`")

static const char *served(struct ledger *ledger, const char *devices)
{
    static int number;
    AUTO_FREE char *name = xprintf("ns-%d", number++);
    put_claim(ledger, name, devices);
    RUN(ledger, name, name);
    return booking_of(ledger, name);
}

static const char *refused(struct ledger *ledger, const char *devices)
{
    put_claim(ledger, "ns-refused", devices);
    return complaint(ledger, USER(ledger, "ns-refused", "ns-refused"));
}

TEST(amounts_have_the_defaults_of_their_class)
{
    static const char *const cases[][2] = {
        {CARD(""), "gpu=n0:16384,100"},
        {CARD(MEMORY("1G")), "gpu=n0:954,0"},
        {CARD(MEMORY("0")), "gpu=n0:1,0"},
        {CARD(AMOUNTS("'cores':'1500m'")), "gpu=n0:16384,2"},
        {REQUESTS(REQUEST("gpu", HAMI_DRIVER, MEMORY("4Gi"))), "gpu=n0:4096,100"},
        {CARD("") ",'config':[{'opaque':{'driver':'gpu.nvidia.com','parameters':{'apiVersion':"
                  "'kerf.io/v1','kind':'Capacity','requests':{'memory':3000,'cores':30}}}}]",
         "gpu=n0:1,30"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(ledger) ledger = claim_ledger();
        put_cards(&ledger, "n", 1, 16);
        assert_string_equal(served(&ledger, cases[i][0]), cases[i][1]);
    }
}

TEST(what_cannot_be_served_is_named)
{
    static const char *const cases[][2] = {
        {CARD(AMOUNTS("'cores':101")), "request gpu: capacity cores: a card has 100"},
        {CARD(AMOUNTS("'gpu.nvidia.com/memory':1")), "capacity gpu.nvidia.com/memory"},
        {CARD(WHERE(OF_CARD ".profile == `1g.5gb`")), "profile"},
        {CARD(WHERE(OF_CARD ".type.trim() == `gpu`")), "trim"},
        {CARD(WHERE(OF_CARD ".index == 0 && " OF_CARD ".colour == 3")), "colour"},
        {CARD(WHERE(OF_CARD ".type == `vfio`")), "neither a card nor a MIG slice"},
        {CARD(IS("H100")), "no node has a card that its claim selects"},
        {CARD(",'allocationMode':'Some'"), "does not know its allocationMode"},
        {CARD(",'count':33"), "at most 32 devices"},
        {CARD(",'novelty':1"), "does not know the field novelty"},
        {CARD("") ",'config':[{'opaque':{'driver':'gpu.nvidia.com','parameters':{'kind':"
                  "'GpuConfig','sharing':{'turbo':1}}}}]",
         "config 1: kerf does not know the field sharing.turbo"},
        {REQUESTS(REQUEST("gpu", "none", "")), "there is no DeviceClass none"},
        {REQUESTS(REQUEST("gpu", "nic", "")), "another driver's devices"},
        {REQUESTS(REQUEST("gpu", MIG_CLASS, "")), "no node whose cards are cut"},
        {REQUESTS(REQUEST("gpu", MIG_CLASS, ",'allocationMode':'All'")), "neither All"},
    };
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *text = refused(&ledger, cases[i][0]);
        assert_contains(text, cases[i][1]);
    }
    assert_contains(complaint(&ledger, USER(&ledger, "ns-p", "ns-none")), "ns-none does not exist");
    assert_contains(complaint(&ledger, USER(&ledger, "ns-q", "ns-typo", .from_template = true)),
                    "its ResourceClaimTemplate ns-typo does not exist");
}

TEST(each_request_has_its_own_selectors)
{
    AUTO(ledger) ledger = claim_ledger();
    test_node(&ledger, "n", T4_AND_A10S);
    assert_string_equal(
        served(&ledger, REQUESTS(REQUEST("x", DRA_DRIVER, IS("Tesla T4") MEMORY("1Mi")) "," REQUEST(
                            "y", DRA_DRIVER, WHERE(OF_CARD ".uuid == `b`") MEMORY("2Mi")))),
        "x=t4:1,0 y=b:2,0");
}

/* The two nodes have one fingerprint, so a cached cost would be wrong for one of them. */
TEST(a_selector_tells_equal_nodes_apart)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "m", 1, 16);
    put_cards(&ledger, "n", 1, 16);
    assert_string_equal(served(&ledger, CARD(WHERE(OF_CARD ".uuid == `n0`") MEMORY("1Mi"))),
                        "gpu=n0:1,0");
}

#define TWO_CARDS                                                 \
    REQUESTS(REQUEST("x", DRA_DRIVER, MEMORY("1Mi")) "," REQUEST( \
        "y", DRA_DRIVER, WHERE(OF_CARD ".index == 2") MEMORY("1Mi")))

TEST(constraints_are_searched_for)
{
    AUTO(ledger) ledger = claim_ledger();
    test_node(&ledger, "n", T4_AND_A10S);
    assert_string_equal(
        served(&ledger,
               TWO_CARDS ",'constraints':[{'matchAttribute':'resource.kubernetes.io/numaNode'}]"),
        "x=b:1,0 y=b:1,0");
    assert_string_equal(served(&ledger, TWO_CARDS
                               ",'constraints':[{'matchAttribute':'gpu.nvidia.com/"
                               "productName'},{'distinctAttribute':'gpu.nvidia.com/uuid'}]"),
                        "x=a:1,0 y=b:1,0");
    assert_contains(refused(&ledger, CARD(",'count':3" MEMORY(
                                         "1Mi")) ",'constraints':[{"
                                                 "'matchAttribute':'gpu.nvidia.com/productName'}]"),
                    "break its claim's constraints");
}

#define EITHER(first, second)                                         \
    REQUESTS("{'name':'gpu','firstAvailable':[{'name':'one'," OPTION( \
        DRA_DRIVER, first) "},{'name':'two'," OPTION(DRA_DRIVER, second) "}]}")

TEST(a_later_alternative_is_taken_before_anybody_is_evicted)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    POD(&ledger, "ns-low", "n0", 6, .priority = -1);
    const char *devices = EITHER(MEMORY("12Gi"), MEMORY("8Gi"));
    assert_string_equal(served(&ledger, devices), "gpu/two=n0:8192,0");
    put_claim(&ledger, "ns-c", devices);
    assert_string_equal(outcome(&ledger, USER(&ledger, "ns-p", "ns-c")), "ns-low");
}

TEST(a_waiting_pod_is_woken_for_any_of_its_alternatives)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    POD(&ledger, "ns-other", "n0", 16);
    put_claim(&ledger, "ns-c", EITHER(IS("H100"), ""));
    struct pod_info *info = USER(&ledger, "ns-p", "ns-c");
    assert_string_equal(outcome(&ledger, info), "waits");
    ledger_remove_pod(&ledger, "ns-other");
    AUTO(requeue_scan) scan = requeue_scan_begin(&ledger, 0, 1000, 0);
    assert_true(queue_may_have_room(&scan, info));
}

TEST(a_pod_is_woken_when_its_claim_comes)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    struct pod_info *info = USER(&ledger, "ns-p", "ns-c");
    assert_string_equal(outcome(&ledger, info), "waits");
    AUTO(requeue_scan) scan = requeue_scan_begin(&ledger, 0, 1000, 0);
    assert_false(queue_may_have_room(&scan, info));
    put_claim(&ledger, "ns-c", CARD(""));
    assert_true(queue_may_have_room(&scan, info));
}

TEST(all_takes_every_matching_card_of_one_node)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "m", 2, 16);
    put_cards(&ledger, "n", 3, 16);
    POD(&ledger, "ns-x", "m0", 16);
    const char *all = CARD(",'allocationMode':'All'" MEMORY("9Gi"));
    served(&ledger, all);
    assert_int_equal(find_claim(&ledger, claim_name(dra_state_of(&ledger)->claims))->booking.count,
                     3);
    refused(&ledger, all);
    served(&ledger, CARD(",'allocationMode':'All','adminAccess':true"));
    assert_int_equal(used_memory(ledger_node(&ledger, "m"), 1), 0);
}

TEST(a_taint_keeps_claims_off_unless_it_is_tolerated)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "m", 1, 16);
    put_cards(&ledger, "n", 1, 16);
    put_object(&ledger, "v1beta2/devicetaintrules", "", "rule",
               test_json("{'spec':{'deviceSelector':{'pool':'m','device':'gpu-0'},'taint':{'key':"
                         "'k','value':'v','effect':'NoSchedule'}}}"));
    assert_string_equal(served(&ledger, CARD("")), "gpu=n0:16384,100");
    assert_contains(refused(&ledger, CARD(",'tolerations':[{'key':'k','value':'w'}]")), "wants 1");
    assert_string_equal(served(&ledger, CARD(",'tolerations':[{'key':'k','operator':'Exists'}]")),
                        "gpu=m0:16384,100");
}

TEST(a_booking_is_counted_once_from_its_write_to_its_release)
{
    AUTO(ledger) ledger = claim_ledger();
    const struct node *node = put_cards(&ledger, "n", 1, 16);
    put_claim(&ledger, "ns-c", CARD(MEMORY("6000Mi")));
    struct pod_info *info =
        USER(&ledger, "ns-p", "ns-c", .limits = "'nvidia.com/gpu':1,'nvidia.com/gpumem':100");
    assert_string_equal(outcome(&ledger, info), "runs");
    assert_int_equal(used_memory(node, 0), 6100);
    allocate_claims(&ledger, info);
    assert_int_equal(used_memory(node, 0), 6100);
    assert_false(claim_is_stranded(&ledger, find_claim(&ledger, "ns-c")));
    ledger_release(&ledger, info, NULL);
    assert_int_equal(used_memory(node, 0), 6000);
    assert_true(claim_is_stranded(&ledger, find_claim(&ledger, "ns-c")));

    info =
        USER(&ledger, "ns-p", "ns-c", "n", .limits = "'nvidia.com/gpu':1,'nvidia.com/gpumem':100",
             .annotations = "'hami.io/vgpu-devices-allocated':';n0,NVIDIA,100,0:;'");
    assert_int_equal(info->shares.memory, 6100);
    assert_int_equal(HASH_COUNT(ledger.pod_infos), 1);
    ledger_remove_pod(&ledger, "ns-p");
    assert_true(ledger_pod(&ledger, "ns-p")->pod->leaving);
    put_claim(&ledger, "ns-c", CARD(""));
    assert_null(ledger.pod_infos);
    assert_int_equal(used_memory(node, 0), 0);
}

TEST(a_preemptor_waits_until_its_victims_claim_is_released)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    put_claim(&ledger, "ns-c", CARD(""));
    RUN(&ledger, "ns-one", "ns-c");
    RUN(&ledger, "ns-two", "ns-c", .priority = 5);
    EXPECT(&ledger, "waits", "ns-middle", .priority = 3);
    struct pod_info *urgent = POD(&ledger, "ns-urgent", .priority = 9);
    assert_string_equal(outcome(&ledger, urgent), "ns-one ns-two");
    assert_contains(complaint(&ledger, USER(&ledger, "ns-new", "ns-c")), "is being given up");
    ledger_remove_pod(&ledger, "ns-two");
    ledger_remove_pod(&ledger, "ns-one");
    assert_true(victims_remain(&ledger, urgent));
    put_claim(&ledger, "ns-c", CARD(""));
    assert_false(victims_remain(&ledger, urgent));
    assert_true(assumed_is_valid(urgent->allocations, 0));
}

TEST(a_device_has_only_the_sharers_of_its_own_claim)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 2, 16);
    put_claim(&ledger, "ns-x", CARD(""));
    put_claim(&ledger, "ns-y", CARD(""));
    const struct pod_info *both = RUN(&ledger, "ns-a", "ns-x,ns-y");
    RUN(&ledger, "ns-b", "ns-y");
    for (size_t i = 0, count; i < 2; i++) {
        free(both->pod->rules->list_sharers(both, &both->pod->allocated.items[i], &count));
        assert_int_equal(count, i);
    }
}

TEST(a_disruption_budget_on_one_pod_protects_a_shared_claim)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    put_pdb(&ledger, "ns", 0);
    put_claim(&ledger, "ns-c", CARD(""));
    RUN(&ledger, "ns-one", "ns-c");
    RUN(&ledger, "ns-two", "ns-c", PROTECTED);
    EXPECT(&ledger, "waits", "ns-urgent", .priority = 9);
}

TEST(a_team_takes_back_what_a_shared_claim_borrows)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    put_quota(&ledger, "owner", MIN(GB(16)));
    put_quota(&ledger, "other", MIN(GB(0)) "," MAX(GB(20)));
    put_claim(&ledger, "other-c", CARD(MEMORY("12Gi")));
    RUN(&ledger, "other-one", "other-c");
    RUN(&ledger, "other-two", "other-c");
    put_claim(&ledger, "owner-c", CARD(MEMORY("8Gi")));
    assert_string_equal(outcome(&ledger, USER(&ledger, "owner-p", "owner-c")),
                        "other-one other-two");
}

TEST(a_claim_counts_against_a_teams_ceiling)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 2, 16);
    put_quota(&ledger, "ns", MIN(GB(10)) "," MAX(GB(10)));
    served(&ledger, CARD(MEMORY("6Gi")));
    EXPECT(&ledger, "waits", "ns-share", .gigabytes = 6);
    refused(&ledger, CARD(MEMORY("6Gi")));
    served(&ledger, CARD(MEMORY("4Gi")));
}

TEST(the_second_pod_of_a_claim_follows_the_first)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "m", 1, 16);
    put_cards(&ledger, "n", 1, 16);
    put_claim(&ledger, "ns-c", CARD(""));
    struct pod_info *one = USER(&ledger, "ns-one", "ns-c"), *two = USER(&ledger, "ns-two", "ns-c");
    assert_string_equal(outcome(&ledger, two), "runs");
    assert_string_equal(outcome(&ledger, one), "runs");
    assert_ptr_equal(one->allocations->node, two->allocations->node);
    assert_int_equal(bind_next_step(one).type, STEP_WAIT);
    allocate_claims(&ledger, two);
    assert_int_equal(bind_next_step(one).type, STEP_RESERVE);
    assert_int_equal(used_memory(one->allocations->node, 0), 16384);
}

TEST(only_a_pods_own_claim_is_a_loan)
{
    AUTO(ledger) ledger = claim_ledger();
    struct node *node =
        test_put_node(&ledger, "n",
                      "'annotations':{'kerf.io/agent':'1','kerf.io/idle-cards':'n0',"
                      "'hami.io/node-nvidia-register':'n0,10,16384,100,A100,0,true:'}",
                      "'nvidia.com/gpu':'10'");
    assert_true(node_cards(node)->items[0].idle);
    POD(&ledger, "ns-owner", "n0", 1, .cores = 90);
    const char *label = "'koordinator.sh/qosClass':'BE'";
    put_claim(&ledger, "ns-c", CARD(AMOUNTS("'memory':'1Gi','cores':50")));
    assert_string_equal(outcome(&ledger, USER(&ledger, "ns-p", "ns-c", .labels = label)), "waits");
    const struct pod_info *info =
        RUN(&ledger, "ns-q", "ns-c", .labels = label, .from_template = true);
    assert_true(info->pod->allocated.revocable);
    assert_string_equal(booking_of(&ledger, "ns-c"), "gpu=n0:1024,50");
    assert_int_equal(node_cards(node)->items[0].used.cores, 90);
}

TEST(a_pod_does_not_evict_the_holder_of_a_claim_that_it_joins)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    put_claim(&ledger, "ns-c", CARD(MEMORY("10Gi")));
    put_claim(&ledger, "ns-own", CARD(MEMORY("10Gi")));
    RUN(&ledger, "ns-low", "ns-c");
    assert_string_equal(outcome(&ledger, USER(&ledger, "ns-p", "ns-c,ns-own", .priority = 9)),
                        "waits");
}

TEST(kube_schedulers_victim_frees_no_claim_that_another_pod_shares)
{
    AUTO(ledger) ledger = claim_ledger();
    const struct node *node = put_cards(&ledger, "n", 1, 16);
    put_claim(&ledger, "ns-c", CARD(""));
    RUN(&ledger, "ns-one", "ns-c");
    RUN(&ledger, "ns-two", "ns-c");
    struct cycle cycle = cycle_begin(&ledger, POD(&ledger, "ns-urgent", .priority = 9), 0);
    for (int n_named = 1; n_named <= 2; n_named++) {
        AUTO(snapshot) snapshot = snapshot_begin(&ledger);
        AUTO(strings) uids = {0};
        strings_split(&uids, n_named == 1 ? "ns-one" : "ns-one,ns-two");
        assert_true(victims_adopt(&snapshot, &cycle, &uids, &(bool){false}));
        assert_int_equal(used_memory(node, 0), n_named == 1 ? 16384 : 0);
    }
}

TEST(a_released_claim_gets_no_other_card_of_its_node_for_a_while)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 2, 16);
    put_claim(&ledger, "ns-c", CARD(""));
    RUN(&ledger, "ns-first", "ns-c");
    AUTO_FREE char *card = xstrdup(find_claim(&ledger, "ns-c")->booking.devices->id);
    ledger_remove_pod(&ledger, "ns-first");
    put_claim(&ledger, "ns-c", CARD(""));
    POD(&ledger, "ns-share", card, 1);
    struct pod_info *next = USER(&ledger, "ns-next", "ns-c");
    assert_contains(complaint(&ledger, next), "only the devices that it had");
    claim_forget_last(&ledger, find_claim(&ledger, "ns-c"));
    assert_string_equal(outcome(&ledger, next), "runs");
}

TEST(a_result_has_its_requests_tolerations)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    put_claim(&ledger, "ns-c", CARD(",'tolerations':[{'key':'k','operator':'Exists'}]"));
    struct pod_info *info = USER(&ledger, "ns-p", "ns-c");
    assert_string_equal(outcome(&ledger, info), "runs");
    AUTO_JSON *status = bind_status(info->allocations, bind_next_step(info).use);
    const json_t *result = json_array_get(json_at(status, "allocation", "devices", "results"), 0);
    assert_string_equal(json_text_at(json_array_get(json_at(result, "tolerations"), 0), "key"),
                        "k");
}

TEST(an_agent_that_is_no_driver_yet_gets_no_claim)
{
    AUTO(ledger) ledger = claim_ledger();
    put_cards(&ledger, "n", 1, 16);
    ledger_put_lease(&ledger, "n", 1000, 0);
    assert_contains(refused(&ledger, CARD("")), "with DRA switched on");
}

/* MIG */

static void put_mig_node(struct ledger *ledger, const char *name,
                         const struct mig_profile *profiles, const char *first, const char *second)
{
    AUTO(geometries) cards = {0};
    add_card(&cards, name, profiles, first);
    add_card(&cards, name, profiles, second);
    AUTO_JSON *facts =
        test_json("{'models':[{'profiles':[]}],'cards':[{'uuid':'GPU-%s-0','model':0,"
                  "'minor':0},{'uuid':'GPU-%s-1','model':0,'minor':1}]}",
                  name, name);
    for (const struct mig_profile *each = profiles; each->name; each++)
        json_array_append_new(json_at(json_array_get(json_at(facts, "models"), 0), "profiles"),
                              test_json("{'name':'%s','profile':'%s','id':%d,'memory':%d,'most':%d,"
                                        "'multiprocessors':%d}",
                                        each->name, each->name, (int)(each - profiles),
                                        each->memory, each->most, 14 * each->compute));
    AUTO_FREE char *geometry = geometries_encode(&cards), *text = json_write(facts);
    AUTO_JSON *object = json_pack("{s{s{ss ss ss}} s{s{ss ss}}}", "metadata", "annotations",
                                  NODE_AGENT, "1", NODE_PARTITIONS, geometry, NODE_DRA_FACTS, text,
                                  "status", "allocatable", "cpu", "8", "memory", "8Gi");
    struct error err;
    assert_int_equal(ledger_read_node(ledger, name, object, test_settings(), &err), 0);
}

#define OF_MIG(name, more) REQUEST(name, MIG_CLASS, more)
#define PROFILE(name) WHERE(OF_CARD ".profile == `" name "`")
#define ON_ONE_CARD ",'constraints':[{'matchAttribute':'gpu.nvidia.com/parentUUID'}]"

TEST(a_claim_gets_the_smallest_slice_that_it_selects)
{
    AUTO(ledger) ledger = claim_ledger();
    put_mig_node(&ledger, "n", a100, "3g.20gb@4 2g.10gb@0 1g.5gb@2 1g.5gb.me@3", "");
    assert_string_equal(served(&ledger, REQUESTS(OF_MIG("any", ""))),
                        "any=GPU-n-0-1g.5gb-2:4864,0");
    assert_string_equal(
        served(&ledger,
               REQUESTS(OF_MIG(
                   "large", MEMORY("6Gi") WHERE("device.capacity[`gpu.nvidia.com`].multiprocessors."
                                                "isGreaterThan(quantity(`30`))")))),
        "large=GPU-n-0-3g.20gb-4:19968,0");
    assert_string_equal(dra_state_of(&ledger)->claims->booking.devices->name,
                        "gpu-0-mig-1g5gb-0-2");
    assert_int_equal(ledger.pod_infos->pod->scalars.count, 1);
}

static int count_planned(struct ledger *ledger, struct pod_info *info, size_t card)
{
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, ledger->nodes, false);
    partition_plan(&plan, 1, &info, 1);
    assert_null(info);
    int count = 0;
    for (size_t i = 0; i < plan.geometries.items[card].n_partitions; i++)
        count += plan.geometries.items[card].partitions[i].used;
    return count;
}

TEST(slices_of_one_parent_are_picked_and_cut_on_one_card)
{
    AUTO(ledger) ledger = claim_ledger();
    const char *pair =
        REQUESTS(OF_MIG("x", PROFILE("1g.5gb")) "," OF_MIG("y", PROFILE("3g.20gb"))) ON_ONE_CARD;
    put_mig_node(&ledger, "n", a100, "1g.5gb@0 3g.20gb@4!", "3g.20gb@4");
    put_claim(&ledger, "ns-c", pair);
    struct pod_info *info = USER(&ledger, "ns-p", "ns-c");
    assert_int_equal(run_cycle(&ledger, info, NULL), DECISION_PROVISION);
    assert_int_equal(count_planned(&ledger, info, 1), 2);
    put_mig_node(&ledger, "n", a100, "1g.5gb@0 3g.20gb@4!", "1g.5gb@0 3g.20gb@4");
    assert_string_equal(served(&ledger, pair),
                        "x=GPU-n-1-1g.5gb-0:4864,0 y=GPU-n-1-3g.20gb-4:19968,0");
}

TEST(a_batch_cuts_for_the_model_that_has_space)
{
    AUTO(ledger) ledger = claim_ledger();
    put_mig_node(&ledger, "m", a100, "7g.40gb@0!", "7g.40gb@0!");
    put_mig_node(&ledger, "n", a30, "", "");
    put_claim(&ledger, "ns-c", REQUESTS(OF_MIG("any", "")));
    struct pod_info *info = USER(&ledger, "ns-p", "ns-c");
    assert_int_equal(run_cycle(&ledger, info, NULL), DECISION_PROVISION);
    sched_choose_for_batch(&ledger, info, 0);
    assert_string_equal(info->pod->requests->resource, "nvidia.com/mig-1g.6gb");
}

static json_t *others_allocation(const char *more_results)
{
    return test_json(
        "{'allocation':{'devices':{'results':[{'request':'gpu','driver':'gpu.nvidia.com',"
        "'pool':'n','device':'gpu-0'}%s]}}}",
        more_results);
}

static struct node *put_described_card(struct ledger *ledger)
{
    AUTO_JSON *object = test_json(
        "{'metadata':{'annotations':{'kerf.io/agent':'1','hami.io/node-nvidia-register':"
        "'n0,10,16384,100,A100,0,true:'}},'status':{'allocatable':{'nvidia.com/gpu':'10'}}}");
    json_object_set_new(
        json_at(object, "metadata", "annotations"), NODE_DRA_FACTS,
        json_string("{\"models\":[{}],\"cards\":[{\"uuid\":\"n0\",\"model\":0,\"minor\":0}]}"));
    struct error err;
    assert_int_equal(ledger_read_node(ledger, "n", object, test_settings(), &err), 0);
    return ledger_node(ledger, "n");
}

TEST(a_running_pod_of_another_allocator_counts_once_its_node_is_known)
{
    AUTO(ledger) ledger = claim_ledger();
    put_claim_with(&ledger, "ns-c", CARD(""), others_allocation(""));
    USER(&ledger, "ns-p", "ns-c", "n", .scheduler = "default-scheduler");
    assert_int_equal(used_memory(put_described_card(&ledger), 0), 16384);
}

TEST(kube_schedulers_choice_is_replaced_unless_it_is_tied_to_other_devices)
{
    AUTO(ledger) ledger = claim_ledger();
    const struct node *node = put_described_card(&ledger);
    put_claim_with(&ledger, "ns-c", CARD(MEMORY("1Gi")), others_allocation(""));
    assert_int_equal(used_memory(node, 0), 0);
    struct pod_info *info = USER(&ledger, "ns-p", "ns-c", .scheduler = "kerf-scheduler-claims");
    assert_string_equal(outcome(&ledger, info), "runs");
    assert_int_equal(bind_next_step(info).type, STEP_CLEAR);

    const char *both =
        REQUESTS(REQUEST("gpu", DRA_DRIVER, MEMORY("8Gi")) "," REQUEST("nic", "nic", ""));
    put_claim(&ledger, "ns-d", both);
    info = USER(&ledger, "ns-q", "ns-d", .scheduler = "kerf-scheduler-claims");
    assert_string_equal(outcome(&ledger, info), "runs");
    assert_int_equal(bind_next_step(info).type, STEP_READ);
    put_claim_with(&ledger, "ns-d", both, others_allocation(",{'driver':'nic.example.com'}"));
    assert_int_equal(used_memory(node, 0), 9 * 1024);
    assert_true(assumed_is_valid(info->allocations, 0));
    POD(&ledger, "ns-share", "n0", 8);
    assert_false(assumed_is_valid(info->allocations, 0));
    assert_contains(complaint(&ledger, info), "has no room for it");
}

TEST(kube_schedulers_choice_stands_where_the_claim_could_mean_another_driver)
{
    AUTO(ledger) ledger = claim_ledger();
    const struct node *node = put_described_card(&ledger);
    put_class(&ledger, "any", "true");
    const char *open = REQUESTS(REQUEST("gpu", "any", ""));
    put_claim(&ledger, "ns-c", open);
    struct pod_info *info = USER(&ledger, "ns-p", "ns-c", .scheduler = "kerf-scheduler-claims");
    assert_string_equal(outcome(&ledger, info), "runs");
    assert_int_equal(bind_next_step(info).type, STEP_READ);
    put_claim_with(&ledger, "ns-c", open, others_allocation(""));
    assert_int_equal(used_memory(node, 0), 16384);
    assert_true(assumed_is_valid(info->allocations, 0));
    assert_int_equal(bind_next_step(info).type, STEP_RESERVE);
}

TEST(a_running_pod_of_hamis_driver_counts)
{
    AUTO(ledger) ledger = claim_ledger();
    const struct node *node = put_described_card(&ledger);
    put_claim_with(
        &ledger, "ns-c", REQUESTS(REQUEST("gpu", HAMI_DRIVER, MEMORY("4Gi"))),
        test_json("{'allocation':{'devices':{'results':[{'request':'gpu','driver':'" HAMI_DRIVER
                  "','pool':'n','device':'hami-gpu-0'}]}}}"));
    USER(&ledger, "ns-p", "ns-c", "n", .scheduler = "default-scheduler");
    assert_int_equal(used_memory(node, 0), 4096);
}

RUN_TESTS(T(a_device_has_only_the_sharers_of_its_own_claim),
          T(amounts_have_the_defaults_of_their_class), T(what_cannot_be_served_is_named),
          T(each_request_has_its_own_selectors), T(a_selector_tells_equal_nodes_apart),
          T(constraints_are_searched_for),
          T(a_later_alternative_is_taken_before_anybody_is_evicted),
          T(a_waiting_pod_is_woken_for_any_of_its_alternatives),
          T(a_pod_is_woken_when_its_claim_comes), T(all_takes_every_matching_card_of_one_node),
          T(a_taint_keeps_claims_off_unless_it_is_tolerated),
          T(a_booking_is_counted_once_from_its_write_to_its_release),
          T(a_preemptor_waits_until_its_victims_claim_is_released),
          T(a_disruption_budget_on_one_pod_protects_a_shared_claim),
          T(a_team_takes_back_what_a_shared_claim_borrows),
          T(a_claim_counts_against_a_teams_ceiling), T(the_second_pod_of_a_claim_follows_the_first),
          T(only_a_pods_own_claim_is_a_loan),
          T(a_pod_does_not_evict_the_holder_of_a_claim_that_it_joins),
          T(kube_schedulers_victim_frees_no_claim_that_another_pod_shares),
          T(a_released_claim_gets_no_other_card_of_its_node_for_a_while),
          T(a_result_has_its_requests_tolerations), T(an_agent_that_is_no_driver_yet_gets_no_claim),
          T(a_claim_gets_the_smallest_slice_that_it_selects),
          T(slices_of_one_parent_are_picked_and_cut_on_one_card),
          T(a_batch_cuts_for_the_model_that_has_space),
          T(a_running_pod_of_another_allocator_counts_once_its_node_is_known),
          T(kube_schedulers_choice_is_replaced_unless_it_is_tied_to_other_devices),
          T(kube_schedulers_choice_stands_where_the_claim_could_mean_another_driver),
          T(a_running_pod_of_hamis_driver_counts))
