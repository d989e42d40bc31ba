#include "core/feed.h"
#include "features/gang/model/status.h"
#include "features/gang/plan/holding.h"
#include "features/gang/plan/turns.h"
#include "features/partition/partitioned_cards.h"
#include "sched/queue.h"
#include "support.h"

#define CARD(name) "GPU-" name ",10,16000,100,T4,0,true:"
#define WHOLE "'containers':[" SHARE("c", 1, 16000, 0) "]"
#define IN_TRAIN "'labels':{'scheduling.x-k8s.io/pod-group':'train'}"
#define KOORD "'gang.scheduling.koordinator.sh/"

static json_t *member_object(const char *name, const char *metadata, const char *spec,
                             const char *phase)
{
    return test_json("{'metadata':{'name':'%s','uid':'%s','namespace':'ns',%s},"
                     "'spec':{'schedulerName':'kerf-scheduler',%s},'status':{'phase':'%s'}}",
                     name, name, metadata, spec, phase);
}

static struct pod_info *put_member(struct ledger *ledger, const char *name, const char *metadata,
                                   const char *spec)
{
    AUTO_JSON *object =
        member_object(name, metadata, spec, strstr(spec, "nodeName") ? "Running" : "Pending");
    return ledger_put_pod(ledger, pod_read(object, test_settings()));
}

static void put_ended(struct ledger *ledger, const char *name, const char *phase)
{
    AUTO_JSON *object = member_object(name, IN_TRAIN, WHOLE, phase);
    ledger_remove_pod(ledger, name);
    assert_non_null(gang_put_ended(ledger, object, test_settings()));
}

static void put_group(struct ledger *ledger, const char *api, const char *insides)
{
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    AUTO_JSON *object = test_json("{%s}", insides);
    AUTO_FREE char *path = xprintf("/apis/%s/podgroups", api);
    for (size_t i = ledger_sources(ledger, test_settings(), sources); i-- > 0;)
        if (streq(sources[i]->path, path))
            sources[i]->put(ledger, "ns", "train", object, test_settings());
}

static struct gang *put_train(struct ledger *ledger, int minimum, int n_pods, const char *spec)
{
    AUTO_FREE char *group = xprintf("'spec':{'minMember':%d}", minimum);
    put_group(ledger, "scheduling.x-k8s.io/v1alpha1", group);
    for (int i = 0; i < n_pods; i++)
        put_member(ledger, (char[]){'m', (char)('0' + i), 0}, IN_TRAIN, spec);
    return ledger_gangs(ledger);
}

TEST(each_spelling_gives_a_minimum_and_a_timeout)
{
    static const struct {
        const char *metadata, *spec, *api, *group;
        int minimum, timeout;
    } cases[] = {
        {IN_TRAIN, WHOLE, "scheduling.x-k8s.io/v1alpha1", "'spec':{'minMember':4}", 4, 60},
        {"'labels':{'pod-group.scheduling.sigs.k8s.io':'train'}", WHOLE,
         "scheduling.sigs.k8s.io/v1alpha1", "'spec':{'minMember':3,'scheduleTimeoutSeconds':9}", 3,
         9},
        {"'labels':{'pod-group.scheduling.sigs.k8s.io/"
         "name':'train','pod-group.scheduling.sigs.k8s.io/min-available':'5'}",
         WHOLE, "", "", 5, 600},
        {"'annotations':{" KOORD "name':'train'," KOORD "min-available':' 2 '," KOORD
         "waiting-time':'1m30s'}",
         WHOLE, "", "", 2, 90},
        {"'labels':{}", "'schedulingGroup':{'podGroupName':'train'}," WHOLE,
         "scheduling.k8s.io/v1alpha2", "'spec':{'schedulingPolicy':{'gang':{'minCount':6}}}", 6,
         300},
        {"'labels':{}", "'schedulingGroup':{'podGroupName':'train'}," WHOLE,
         "scheduling.k8s.io/v1beta1", "'spec':{'schedulingPolicy':{'basic':{}}}", 1, 300},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(ledger) ledger = {0};
        struct pod_info *info = put_member(&ledger, "m", cases[i].metadata, cases[i].spec);
        assert_true(pod_awaits_group(info));
        put_group(&ledger, cases[i].api, cases[i].group);
        assert_int_equal(gang_of(info)->terms.minimum, cases[i].minimum);
        assert_int_equal(gang_of(info)->terms.timeout, cases[i].timeout);
        assert_int_equal(pod_awaits_group(info), cases[i].minimum > 1);
    }
}

TEST(a_pod_of_another_scheduler_or_with_gangs_off_is_no_member)
{
    AUTO(ledger) ledger = {0};
    assert_null(
        put_member(&ledger, "a", IN_TRAIN, "'schedulingGates':[{'name':'g'}]," WHOLE)->group);
    assert_null(
        put_member(&ledger, "b", "'annotations':{'scheduling.k8s.io/group-name':'g'}", WHOLE)
            ->group);
    AUTO_JSON *other = test_json("{'metadata':{'name':'c','uid':'c','namespace':'ns'," IN_TRAIN "},"
                                 "'spec':{'schedulerName':'scheduler-plugins-scheduler'}}");
    assert_null(ledger_put_pod(&ledger, pod_read(other, test_settings()))->group);
    strings_add(&ledger.without, "gangs");
    assert_null(put_member(&ledger, "d", IN_TRAIN, WHOLE)->group);
    assert_null(ledger_gangs(&ledger));
}

TEST(replacements_go_alone_until_no_member_is_left)
{
    AUTO(ledger) ledger = {0};
    struct gang *gang = put_train(&ledger, 3, 3, "'nodeName':'n'," WHOLE);
    ledger_remove_pod(&ledger, "m0");
    ledger_remove_pod(&ledger, "m1");
    struct pod_info *next = put_member(&ledger, "next", IN_TRAIN, WHOLE);
    assert_false(pod_awaits_group(next));
    ledger_remove_pod(&ledger, "m2");
    assert_true(pod_awaits_group(next));
    assert_string_equal(gang_state(gang), "incomplete");
    put_ended(&ledger, "m2", "Failed");
    put_ended(&ledger, "m1", "Succeeded");
    assert_false(gang_is_complete(gang));
    put_ended(&ledger, "m0", "Succeeded");
    assert_true(gang_is_complete(gang));
}

TEST(a_pod_that_was_told_to_stop_has_not_succeeded)
{
    AUTO(ledger) ledger = {0};
    struct gang *gang = put_train(&ledger, 2, 1, WHOLE);
    AUTO_JSON *stopped =
        member_object("old", "'deletionTimestamp':'now'," IN_TRAIN, WHOLE, "Succeeded");
    assert_null(gang_put_ended(&ledger, stopped, test_settings()));
    assert_false(gang_is_complete(gang));
}

TEST(two_gangs_that_lost_members_do_not_each_take_back_a_part)
{
#define IN_BLUE "'annotations':{" KOORD "name':'blue'," KOORD "min-available':'2'}"
    AUTO(ledger) ledger = {0};
    struct gang *red = put_train(&ledger, 3, 3, "'nodeName':'n'," WHOLE);
    put_member(&ledger, "b0", IN_BLUE, "'nodeName':'n'," WHOLE);
    put_member(&ledger, "b1", IN_BLUE, "'nodeName':'n'," WHOLE);
    ledger_remove_pod(&ledger, "m0");
    ledger_remove_pod(&ledger, "m1");
    put_train(&ledger, 3, 2, WHOLE);
    assert_true(red->group.is_met);
    assert_string_equal(gang_state(red), "waiting");
    ledger_remove_pod(&ledger, "b1");
    gang_refresh(red);
    assert_true(gang_is_complete(red));
    assert_false(pod_awaits_group(put_member(&ledger, "b2", IN_BLUE, WHOLE)));
    put_member(&ledger, "b2", IN_BLUE, "'nodeName':'n'," WHOLE);
    gang_refresh(red);
    assert_true(red->group.is_met);
}

static void assert_phase(const struct gang *gang, const char *phase)
{
    AUTO_JSON *changes = gang_status_changes(gang);
    assert_string_equal(text_or(json_text_at(changes, "phase"), "unwritten"), phase);
}

TEST(the_status_follows_the_members_unless_it_is_final_or_anothers)
{
    AUTO(ledger) ledger = {0};
    struct gang *gang = put_train(&ledger, 2, 1, WHOLE);
    assert_phase(gang, "Pending");
    assert_phase(put_train(&ledger, 2, 2, WHOLE), "Scheduling");
    assert_phase(put_train(&ledger, 2, 2, "'nodeName':'n'," WHOLE), "Running");
    put_ended(&ledger, "m0", "Succeeded");
    assert_phase(gang, "Running");
    put_ended(&ledger, "m1", "Failed");
    assert_phase(gang, "Failed");
    put_ended(&ledger, "m2", "Succeeded");
    assert_phase(gang, "Finished");
    put_group(&ledger, "scheduling.x-k8s.io/v1alpha1",
              "'spec':{'minMember':2},'status':{'phase':'Failed'}");
    assert_phase(gang, "unwritten");
    put_group(&ledger, "scheduling.x-k8s.io/v1alpha1",
              "'spec':{'minMember':2},'metadata':{'managedFields':[{'manager':'controller',"
              "'fieldsV1':{'f:status':{'f:phase':{}}}}]}");
    assert_phase(gang, "unwritten");
}

TEST(what_is_not_honoured_draws_a_warning)
{
#define MEMBER(more) \
    "{'metadata':{'annotations':{" KOORD "name':'g'," KOORD "min-available':" more "}}}"
#define GROUP(api, spec) "{'apiVersion':'" api "','spec':{" spec "}}"
    static const struct warning_case cases[] = {
        {"Pod", MEMBER("'2'," KOORD "mode':'Strict'," KOORD "groups':'[\\'ns/g\\']'"), NULL, NULL},
        {"Pod", MEMBER("'2'," KOORD "groups':'[\\'ns/h\\']'"), "groups is ignored", NULL},
        {"Pod", MEMBER("'2'," KOORD "network-topology-spec':'{}'"), "topology-spec is ignored",
         NULL},
        {"Pod", MEMBER("'two'"), "min-available must be a whole number", NULL},
        {"Pod", MEMBER("'2'," KOORD "groups':'[\\'ns/g\\',\\'ns/h\\']'"), "groups is ignored",
         NULL},
        {"Pod", MEMBER("'2'," KOORD "mode':'NonStrict'"), "mode is ignored", NULL},
        {"Pod", MEMBER("'2'," KOORD "match-policy':'only-waiting'"), "match-policy is ignored",
         NULL},
        {"Pod", MEMBER("'2'," KOORD "waiting-time':'soon'"), "waiting-time is ignored", NULL},
        {"Pod", "{'spec':{'workloadRef':{'name':'w'}}}", "workloadRef makes no gang", NULL},
        {"Pod", "{'metadata':{'annotations':{'scheduling.k8s.io/group-name':'g'}}}",
         "otherSchedulerNames", NULL},
        {"Pod",
         "{'metadata':{'annotations':{'scheduling.k8s.io/"
         "group-name':'g'}},'spec':{'schedulerName':'volcano'}}",
         NULL, NULL},
        {"PodGroup",
         GROUP("scheduling.x-k8s.io/v1alpha1", "'minMember':2,'minResources':{'cpu':'1'}"), NULL,
         NULL},
        {"PodGroup", GROUP("scheduling.x-k8s.io/v1alpha1", "'minMember':5000"), "from 1 to 4096",
         NULL},
        {"PodGroup",
         GROUP("scheduling.k8s.io/v1alpha2",
               "'schedulingConstraints':{'topology':[{'key':'rack'}]}"),
         "schedulingConstraints is ignored", NULL},
    };
    test_warnings(cases, LENGTH(cases));
}

/* Plans the gang with all nodes allowed, and leaves the ledger as it was. */
static struct group_decision try_gang(struct ledger *ledger, struct gang *gang)
{
    struct node *nodes[8];
    size_t count = 0;
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        nodes[count++] = node;
    for_each_member (info, gang)
        ledger_mark_unschedulable(ledger, info, nodes, count);
    AUTO(group_cycle) cycle = gang_cycle_begin(gang, NULL, 0);
    cycle.may_provision = true;
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    return sched_run_group(&snapshot, &cycle);
}

TEST(a_member_gets_no_loan)
{
    AUTO(ledger) ledger = {0};
    node_cards(test_node(&ledger, "n", CARD("a")))->items->idle = true;
    test_running(&ledger, "owner", "n", "GPU-a", 1000, 100);
    const char *share = "'containers':[" SHARE("c", 1, 1000, 10) "]";
    put_group(&ledger, "scheduling.x-k8s.io/v1alpha1", "'spec':{'minMember':1}");
    AUTO_JSON *loner =
        member_object("loner", "'labels':{'koordinator.sh/qosClass':'BE'}", share, "Pending");
    AUTO_JSON *member = member_object(
        "m", "'labels':{'koordinator.sh/qosClass':'BE','scheduling.x-k8s.io/pod-group':'train'}",
        share, "Pending");
    struct node *node = ledger_node(&ledger, "n");
    assert_contains(test_place(&ledger, node, pod_read(member, test_settings())), "wants");
    assert_contains(test_place(&ledger, node, pod_read(loner, test_settings())), "loan ");
}

TEST(slices_are_cut_only_for_a_whole_gang)
{
    for (int size = 2; size <= 3; size++) {
        AUTO(ledger) ledger = {0};
        AUTO(geometries) geometries = {0};
        add_card(&geometries, "n", a100, "");
        put_partition_node(&ledger, test_settings(), "n", &geometries);
        struct gang *gang =
            put_train(&ledger, size, size,
                      "'containers':[" WITH_LIMITS("c", "'nvidia.com/mig-3g.20gb':1") "]");
        assert_int_equal(try_gang(&ledger, gang).type,
                         size == 2 ? DECISION_PROVISION : DECISION_UNSCHEDULABLE);
        size_t count;
        free(queue_list_waiting(&ledger, 0, &count));
        assert_int_equal(count, 0);
    }
}

static void ignore_pod(UNUSED void *arg, UNUSED struct pod_info *info)
{
}

static void ignore_gang(UNUSED void *arg, UNUSED struct gang *gang)
{
}

static void ignore(UNUSED void *arg)
{
}

static struct turns turns_at(struct ledger *ledger, int64_t now)
{
    static const struct turn_actions actions = {ignore_pod, ignore_pod, ignore, ignore_gang};
    return (struct turns){ledger, &actions, .now = now, .acts_since = -GANG_PATIENCE_MS};
}

TEST(members_that_wait_for_a_head_do_not_take_its_place_or_keep_the_turn)
{
    AUTO(ledger) ledger = {0};
    struct node *node = test_node(&ledger, "n", CARD("a") CARD("b"));
    struct gang *gang = put_train(&ledger, 2, 2,
                                  "'affinity':{'podAffinity':{'"
                                  "requiredDuringSchedulingIgnoredDuringExecution':[{}]}}," WHOLE);
    for_each_member (info, gang)
        member_of(info)->is_rejected = true;
    struct pod_info *head = put_member(&ledger, "head", IN_TRAIN, "'containers':[{'name':'c'}]");
    struct turns turns = turns_at(&ledger, 0);
    assert_ptr_equal(turns_filter(&turns, head, &node, 1), node);
    assert_true(turns_park(&turns, head, node));
    turns = turns_at(&ledger, GANG_PATIENCE_MS);
    turns_advance(&turns);
    assert_int_equal(gang->phase, GANG_WAITING);
    assert_null(node->allocations);
    assert_true(gang->paused_until > turns.now);
}

TEST(a_gang_evicts_no_slice_before_a_recut_has_been_considered)
{
    AUTO(ledger) ledger = {0};
    AUTO(geometries) geometries = {0};
    add_card(&geometries, "n", a100, "3g.20gb@0 3g.20gb@4");
    add_card(&geometries, "n", a100, "");
    struct node *node = put_partition_node(&ledger, test_settings(), "n", &geometries);
#define HALF "'containers':[" WITH_LIMITS("c", "'nvidia.com/mig-3g.20gb':1") "]"
    for (int i = 0; i < 2; i++) {
        const char *name = (char[]){'l', (char)('0' + i), 0};
        AUTO_FREE char *booking = xprintf("'kerf.io/devices-allocated':'%s'",
                                          test_place(&ledger, node, test_pod(name, "", HALF)));
        assert_int_equal(ledger_put_pod(&ledger, test_pod(name, booking, "'nodeName':'n'," HALF))
                             ->pod->allocated.count,
                         1);
    }
    struct gang *gang = put_train(&ledger, 2, 2, "'priority':9," HALF);
    struct turns turns = turns_at(&ledger, 0);
    for_each_member (info, gang)
        assert_null(turns_filter(&turns, info, &node, 1));
    assert_int_equal(gang->phase, GANG_PROVISIONING);
    assert_int_equal(ledger_pod(&ledger, "l0")->n_preemptors, 0);
}

static struct pod_info *put_urgent(struct ledger *ledger, const char *name)
{
    return ledger_put_pod(ledger, test_pod(name, "", "'priority':9," WHOLE));
}

static enum decision_type schedule_on(struct ledger *ledger, struct pod_info *info,
                                      struct node *node)
{
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    struct cycle cycle = cycle_begin(ledger, info, 0);
    cycle.nodes = &node;
    cycle.n_nodes = 1;
    AUTO(decision) decision = sched_run(&snapshot, &cycle, NULL);
    snapshot_commit(&snapshot, FOREVER);
    return decision.type;
}

TEST(each_pod_that_needs_a_member_gone_takes_the_whole_gang)
{
    AUTO(ledger) ledger = {0};
    struct node *left = test_node(&ledger, "left", CARD("a"));
    struct node *right = test_node(&ledger, "right", CARD("b"));
    put_group(&ledger, "scheduling.x-k8s.io/v1alpha1", "'spec':{'minMember':2}");
#define BOOKED(card) \
    IN_TRAIN ",'annotations':{'hami.io/vgpu-devices-allocated':'GPU-" card ",NVIDIA,16000,0:;'}"
    struct pod_info *member = put_member(&ledger, "m0", BOOKED("a"), "'nodeName':'left'," WHOLE);
    gang_refresh(gang_of(put_member(&ledger, "m1", BOOKED("b"), "'nodeName':'right'," WHOLE)));
    struct pod_info *second = put_urgent(&ledger, "second");
    assert_int_equal(schedule_on(&ledger, put_urgent(&ledger, "first"), left), DECISION_PREEMPT);
    assert_int_equal(schedule_on(&ledger, second, right), DECISION_PREEMPT);
    assert_int_equal(second->victims.count, 2);
    ledger_remove_pod(&ledger, "first");
    assert_int_equal(member->n_preemptors, 1);
}

TEST(a_gang_is_no_victim_while_a_spare_member_is_being_bound)
{
    AUTO(ledger) ledger = {0};
    struct node *left = test_node(&ledger, "left", CARD("a") CARD("b"));
    struct node *right = test_node(&ledger, "right", CARD("c"));
    put_group(&ledger, "scheduling.x-k8s.io/v1alpha1", "'spec':{'minMember':2}");
    put_member(&ledger, "m0", BOOKED("a"), "'nodeName':'left'," WHOLE);
    put_member(&ledger, "m1", BOOKED("b"), "'nodeName':'left'," WHOLE);
    struct pod_info *spare = put_member(&ledger, "m2", IN_TRAIN, WHOLE);
    assert_int_equal(schedule_on(&ledger, spare, right), DECISION_PLACE);
    gang_refresh(gang_of(spare));
    struct pod_info *urgent = put_urgent(&ledger, "urgent");
    assert_int_equal(schedule_on(&ledger, urgent, left), DECISION_UNSCHEDULABLE);

    gang_refresh(gang_of(put_member(&ledger, "m2", BOOKED("c"), "'nodeName':'right'," WHOLE)));
    assert_int_equal(schedule_on(&ledger, urgent, left), DECISION_PREEMPT);
}

TEST(room_is_held_on_several_nodes_for_one_gang_that_can_fit)
{
    AUTO(ledger) ledger = {0};
    struct node *left = test_node(&ledger, "left", CARD("a") CARD("b"));
    struct node *right = test_node(&ledger, "right", CARD("c"));
    test_running(&ledger, "on-a", "left", "GPU-a", 1000, 0);
    test_running(&ledger, "on-c", "right", "GPU-c", 1000, 0);
    struct reserve_round round = {&ledger, test_settings(), 0, .wall_now = 300000};
    struct gang *gang = put_train(&ledger, 4, 4, WHOLE);
    assert_ptr_equal(holding_review(&round), gang);
    assert_false(holding_begin(&round, gang, NULL));
    assert_null(holding_review(&round));

    round.wall_now += RESERVE_PAUSE_MS;
    assert_ptr_equal(holding_review(&round), put_train(&ledger, 3, 4, WHOLE));
    assert_true(holding_begin(&round, gang, NULL));
    assert_true(left->reservation->cards.count == 2 && right->reservation->cards.count == 1);
    const char *small = "'containers':[" SHARE("c", 1, 1000, 0) "]";
    assert_contains(test_place(&ledger, left, test_pod("later", "", small)), "held for a gang");
    ledger_remove_pod(&ledger, "on-a");
    assert_int_equal(try_gang(&ledger, gang).n_fitting, 2);

    /* Each pod that leaves starts the time anew. */
    round.wall_now += 3000000;
    assert_null(holding_review(&round));
    round.wall_now += 3000000;
    assert_null(holding_review(&round));
    assert_non_null(ledger.reservations);
    round.wall_now += 600000;
    assert_null(holding_review(&round));
    assert_null(ledger.reservations);
}

RUN_TESTS(T(each_spelling_gives_a_minimum_and_a_timeout),
          T(a_pod_of_another_scheduler_or_with_gangs_off_is_no_member),
          T(replacements_go_alone_until_no_member_is_left),
          T(the_status_follows_the_members_unless_it_is_final_or_anothers),
          T(what_is_not_honoured_draws_a_warning), T(a_member_gets_no_loan),
          T(members_that_wait_for_a_head_do_not_take_its_place_or_keep_the_turn),
          T(a_gang_evicts_no_slice_before_a_recut_has_been_considered),
          T(a_pod_that_was_told_to_stop_has_not_succeeded),
          T(two_gangs_that_lost_members_do_not_each_take_back_a_part),
          T(each_pod_that_needs_a_member_gone_takes_the_whole_gang),
          T(a_gang_is_no_victim_while_a_spare_member_is_being_bound),
          T(slices_are_cut_only_for_a_whole_gang),
          T(room_is_held_on_several_nodes_for_one_gang_that_can_fit))
