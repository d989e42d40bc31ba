/* Idle cards change between shares, MIG and MPS for waiting pods. */
#include "control/virtual_control.h"
#include "features/partition/partitioned_world.h"
#include "inspect/cards.h"
#include "sched/limits.h"
#include "sched/queue.h"
#include "vendor/nvidia/public/stored_forms.h"

enum { N_CARDS = 4, SLOTS = 10, BETWEEN = N_MODES };

#define WANTS(limits) "'containers':[" WITH_LIMITS("c", limits) "]"
#define CARDS(count) WANTS("'nvidia.com/gpu':'" #count "'")
#define MIG(profile, count) WANTS("'nvidia.com/mig-" profile "':'" #count "'")
#define MPS(profile) WANTS("'nvidia.com/gpu-" profile "':'1'")

/* The node "a" as its agent has it. */
static struct played_node {
    struct played_card {
        int mode; /* or BETWEEN */
        enum partition_mode wanted;
        char partitions[200];
        bool is_fixed, needs_reset, has_failed, is_paused;
    } cards[N_CARDS];
    int kubelet_lacks; /* so many of the shared cards */
} played;

static const char *const uuids[] = {"GPU-a-0", "GPU-a-1", "GPU-a-2", "GPU-a-3"};

static struct device as_shared(int index)
{
    return (struct device){(char *)uuids[index], (char *)"NVIDIA H100", .index = index,
                           .slots = SLOTS,       .memory = 40000,       .cores = 100,
                           .healthy = true};
}

static void add_geometry(struct geometries *list, int index, int mode, const char *partitions)
{
    struct geometry *card = add_card(list, "a", mode == MODE_MIG ? a100 : NULL, partitions);
    set_string(&card->uuid, uuids[index]);
    card->index = index;
    card->healthy = *partitions == '\0' || (int)played.cards[index].wanted == mode;
}

static void add_status(struct card_modes *modes, int index)
{
    const struct played_card *card = &played.cards[index];
    if (card->is_fixed && card->mode == (int)card->wanted)
        return;
    card_modes_add(modes, (struct card_mode){.uuid = (char *)uuids[index],
                                             .why = card->has_failed ? (char *)"no luck" : NULL,
                                             .index = index,
                                             .wanted = card->wanted,
                                             .is_auto = !card->is_fixed,
                                             .needs_reset = card->needs_reset,
                                             .has_failed = card->has_failed,
                                             .is_paused = card->is_paused});
    if (!card->needs_reset || card->mode == MODE_MIG)
        add_geometry(&modes->as_mig, index, MODE_MIG, "");
    if (!card->needs_reset || card->mode != MODE_MIG) {
        add_geometry(&modes->as_mps, index, MODE_MPS, "");
        devices_add(&modes->as_shared, as_shared(index));
    }
}

/* Shows control the Node, with all that control has written to it. Plans count as applied. */
static struct node *publish(void)
{
    AUTO(devices) shared = {0};
    AUTO(geometries) geometries = {0};
    AUTO(card_modes) modes = {0};
    for (int i = 0; i < N_CARDS; i++) {
        if (played.cards[i].mode == MODE_NONE)
            devices_add(&shared, as_shared(i));
        else if (played.cards[i].mode != BETWEEN)
            add_geometry(&geometries, i, played.cards[i].mode, played.cards[i].partitions);
        add_status(&modes, i);
    }
    AUTO_FREE char *cards = devices_encode(&shared), *status = card_modes_encode(&modes);
    AUTO_FREE char *partitions = geometries.count ? geometries_encode(&geometries) : NULL;
    json_t *annotations = json_pack("{ss ss ss* ss* ss*}", NODE_AGENT, "1", NODE_CARDS, cards,
                                    NODE_MODE_STATUS, modes.count ? status : NULL, NODE_PARTITIONS,
                                    partitions, NODE_PLAN_APPLIED, written(NODE_PLAN));
    add_written(annotations);
    AUTO_JSON *object = json_pack(
        "{s{so} s{s{so}}}", "metadata", "annotations", annotations, "status", "allocatable",
        "nvidia.com/gpu", json_sprintf("%d", SLOTS * ((int)shared.count - played.kubelet_lacks)));
    return show_node("a", object);
}

/* A letter for each card: shared, mig or mps by its second letter. A capital needs a reset. */
static struct node *start_with(const char *modes)
{
    new_partitioned_world();
    played = (struct played_node){0};
    for (int i = 0; i < N_CARDS; i++) {
        int mode = (int)(strchr("hipHIP", modes[i]) - "hipHIP");
        played.cards[i] = (struct played_card){mode % 3, (enum partition_mode)(mode % 3),
                                               .needs_reset = mode > 2};
    }
    return publish();
}

/* The agent's next step towards the mode that is asked of a card. */
static void step_card(int index)
{
    struct played_card *card = &played.cards[index];
    AUTO(mode_list) asked = {0};
    struct error err;
    assert_int_equal(mode_list_decode(&asked, written(NODE_MODES_ASKED), &err), 0);
    const struct mode_entry *entry = mode_list_find(&asked, uuids[index], index);
    if (entry && entry->rule.mode != card->wanted) {
        card->wanted = entry->rule.mode;
        card->has_failed = false;
    } else if (card->mode != (int)card->wanted) {
        card->mode = card->mode == BETWEEN ? (int)card->wanted : BETWEEN;
        *card->partitions = '\0';
    }
}

static void apply_plan(void)
{
    AUTO(geometries) plan = {0};
    struct error err;
    assert_int_equal(geometries_decode(&plan, text_or(written(NODE_PLAN_PARTITIONS), "[]"), &err),
                     0);
    for (int i = 0; i < N_CARDS; i++) {
        struct played_card *card = &played.cards[i];
        const struct geometry *planned = geometries_find(&plan, uuids[i]);
        AUTO(buf) text = {0};
        for (size_t p = 0; planned && p < planned->n_partitions; p++)
            buf_printf(&text, "%s%s@%d", p ? " " : "", planned->partitions[p].profile,
                       planned->partitions[p].start);
        if (text.length && card->mode == (int)card->wanted &&
            card->mode == (strstr(text.data, "g.") ? MODE_MIG : MODE_MPS))
            snprintf(card->partitions, sizeof card->partitions, "%s", text.data);
    }
}

static void play_agent(int seconds)
{
    for (int second = 0; second < seconds; second++) {
        for (int i = 0; i < N_CARDS; i++)
            step_card(i);
        apply_plan();
        publish();
        pass_seconds(1);
    }
}

static void assert_modes(const char *expected)
{
    char modes[N_CARDS + 1] = "";
    for (int i = 0; i < N_CARDS; i++)
        modes[i] = "hip-"[played.cards[i].mode];
    assert_string_equal(modes, expected);
}

static bool is_placed(void)
{
    return json_array_size(json_at(world->answer, "NodeNames")) == 1;
}

static void occupy(const char *name, int index, int priority)
{
    AUTO_FREE char *booking =
        xprintf("'" POD_DEVICES_ALLOCATED "':'%s,NVIDIA,40000,0:;'", uuids[index]);
    AUTO_FREE char *spec = xprintf("'nodeName':'a','priority':%d," CARDS(1), priority);
    ledger_put_pod(&world->control.ledger, test_pod(name, booking, spec));
}

TEST(as_few_idle_cards_change_as_the_pod_needs)
{
    static const struct {
        const char *before, *spec, *after;
        bool runs;
    } cases[] = {
        {"iiii", CARDS(2), "hhii", true},
        {"hipi", CARDS(3), "hhhi", true},
        {"hhhh", MIG("3g.20gb", 2), "hhhi", true},
        {"hhhi", MIG("7g.40gb", 3), "hiii", true},
        {"hhhi", MIG("7g.40gb", 1), "hhhi", true},
        {"iiii", MPS("10gb"), "iiip", true},
        {"pppp", MIG("1g.5gb", 1), "pppi", true},
        {"iiii", CARDS(5), "iiii", false},
        {"iiii", WANTS("'nvidia.com/gpu':'1','nvidia.com/gpumem':'50000'"), "iiii", false},
        {"hhhh", MIG("1g.6gb", 1), "hhhh", false},
        /* Before Hopper only shares and MPS take turns. */
        {"HHHH", MIG("1g.5gb", 1), "hhhh", false},
        {"IIII", CARDS(1), "iiii", false},
        {"IIPP", CARDS(2), "iihh", true},
        {"HHII", MPS("10gb"), "hpii", true},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        start_with(cases[i].before);
        schedule("a,", cases[i].spec);
        play_agent(20);
        assert_modes(cases[i].after);
        assert_int_equal(is_placed(), cases[i].runs);
        assert_null(written(NODE_MODES_ASKED));
    }
}

static struct decision probe(const char *spec, struct trace *trace)
{
    struct ledger *ledger = &world->control.ledger;
    struct node *node = ledger_node(ledger, "a");
    struct pod_info *info = ledger_put_pod(ledger, test_pod("probe", "", spec));
    ledger_mark_unschedulable(ledger, info, &node, 1);
    struct cycle cycle = cycle_begin(ledger, info, now_ms());
    cycle.nodes = &node;
    cycle.n_nodes = 1;
    cycle.goal = CYCLE_PROBE;
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    struct decision decision = sched_run(&snapshot, &cycle, trace);
    snapshot_abort(&snapshot);
    ledger_remove_pod(ledger, "probe");
    return decision;
}

static bool fits_now(const char *spec)
{
    AUTO(decision) decision = probe(spec, NULL);
    return decision.type == DECISION_PLACE;
}

static void assert_why(const char *spec, bool helps, const char *text)
{
    AUTO(trace) trace = {0};
    AUTO(decision) decision = probe(spec, &trace);
    assert_int_equal(decision.type == DECISION_PROVISION, helps);
    size_t at = 0;
    while (!streq(trace.steps[at].name, "re-cut"))
        at++;
    assert_contains(trace.steps[at].text, text);
    assert_int_equal(trace.steps[at].helps, helps);
}

TEST(a_card_takes_no_booking_from_the_moment_that_a_change_is_asked_for)
{
    start_with("hhhh");
    assert_true(fits_now(CARDS(4)));
    schedule("a,", MIG("1g.5gb", 1));
    pass_seconds(2);
    assert_string_equal(written(NODE_MODES_ASKED), "GPU-a-3=mig");
    assert_false(fits_now(CARDS(4))); /* before the watch shows it */

    json_t *kept = json_deep_copy(node_writes);
    new_partitioned_world(); /* a new leader, and an agent that has yet to see it */
    json_object_update_new(node_writes, kept);
    publish();
    assert_false(fits_now(CARDS(4)));
    assert_true(fits_now(CARDS(3)));
    schedule("a,", MIG("1g.5gb", 1));
    play_agent(20);
    assert_modes("hhhi");
    assert_true(is_placed());
}

TEST(a_card_that_is_booked_assumed_fixed_or_resting_stays)
{
    start_with("hhhh");
    occupy("bound", 0, 100);
    struct ledger *ledger = &world->control.ledger;
    struct device_allocations devices = {0};
    device_allocations_add(&devices, (struct device_allocation){(char *)uuids[1], .memory = 1});
    ledger_assume(ledger, ledger_put_pod(ledger, test_pod("assumed", "", CARDS(1))),
                  ledger_node(ledger, "a"), &devices, FOREVER);
    played.cards[2].is_fixed = played.cards[3].is_paused = true;
    schedule("a,", MIG("1g.5gb", 1));
    play_agent(10);
    assert_modes("hhhh");
    assert_why(MIG("1g.5gb", 1), false, "cards in other modes than mig: 2 in use; 1 resting");
    ledger_remove_pod(ledger, "bound");
    play_agent(20);
    assert_modes("ihhh");
}

TEST(a_change_is_called_off_if_it_fails_or_a_pod_slips_in)
{
    for (int slips_in = 0; slips_in < 2; slips_in++) {
        start_with("hhhh");
        schedule("a,", MIG("1g.5gb", 1));
        pass_seconds(2);
        step_card(3);
        if (slips_in)
            occupy("late", 3, 100);
        else
            played.cards[3] = (struct played_card){BETWEEN, MODE_MIG, .has_failed = true};
        played.cards[3].is_paused = true;
        publish();
        pass_seconds(2);
        assert_string_equal(written(NODE_MODES_ASKED), "GPU-a-2=mig,GPU-a-3=shared");
        play_agent(20);
        assert_modes("hhih");
        assert_true(is_placed());
    }
}

TEST(a_share_evicts_only_if_no_idle_card_can_change_for_it)
{
    for (int fails = 0; fails < 2; fails++) {
        start_with("hIIi");
        play_agent(3); /* the first plan */
        occupy("lesser", 0, 0);
        schedule("a,", CARDS(1));
        pass_seconds(2);
        assert_string_equal(written(NODE_MODES_ASKED), "GPU-a-3=shared");
        if (fails)
            played.cards[3] = (struct played_card){BETWEEN, MODE_NONE, .has_failed = true};
        else
            played.cards[3] = (struct played_card){.mode = MODE_NONE};
        played.kubelet_lacks = !fails;
        publish();
        pass_seconds(20);
        assert_int_equal(world->evictions, fails);
    }
}

TEST(a_card_that_a_waiting_share_is_about_to_get_is_not_taken_for_a_slice)
{
    struct node *node = start_with("hhhh");
    struct ledger *ledger = &world->control.ledger;
    for (int i = 0; i < N_CARDS; i++)
        occupy(uuids[i], i, 100);
    struct pod_info *share = ledger_put_pod(ledger, test_pod("s", "", "'priority':10," CARDS(1)));
    ledger_mark_unschedulable(ledger, share, &node, 1);
    schedule("a,", MIG("1g.5gb", 1));
    pass_seconds(2);
    ledger_remove_pod(ledger, uuids[0]);
    pass_seconds(5);
    assert_null(written(NODE_MODES_ASKED));
    pass_seconds(15); /* kube-scheduler has not brought it */
    assert_string_equal(written(NODE_MODES_ASKED), "GPU-a-0=mig");
}

static bool could_ever_fit(const char *spec)
{
    struct ledger *ledger = &world->control.ledger;
    struct node *node = ledger_node(ledger, "a");
    struct cycle cycle = cycle_begin(ledger, ledger_put_pod(ledger, test_pod("q", "", spec)), 0);
    AUTO(pod_limits) limits = pod_limits_find(&cycle, &node, 1);
    return !limits.exceeds_nodes;
}

TEST(why_and_status_say_what_keeps_a_card_in_its_mode)
{
    start_with("IIii");
    played.cards[2].is_fixed = true;
    publish();
    assert_why(CARDS(1), true, "1 idle card on a can change to shared mode");
    assert_why(CARDS(2), false,
               "2 would need a reset; 1 idle, but too few or not what it asks for; 1 fixed by");
    assert_true(could_ever_fit(CARDS(1)));
    assert_false(could_ever_fit(CARDS(2)));

    played.cards[3] = (struct played_card){BETWEEN, .wanted = MODE_NONE};
    publish();
    assert_why(CARDS(1), true, "it fits on a once cards there have changed to shared mode");
    played.cards[3].has_failed = true;
    AUTO_JSON *report = json_object();
    add_cards_report(report, (struct report_scope){.node = publish()});
    assert_why(CARDS(1), false, "1 failed to change");
    const json_t *cards = json_at(report, "cards"), *last = json_array_get(cards, 3);
    AUTO_JSON *only_mig = test_json("['mig']");
    assert_true(json_equal(json_at(json_array_get(cards, 0), "autoModes"), only_mig));
    assert_null(json_at(json_array_get(cards, 2), "autoModes"));
    assert_string_equal(json_text_at(last, "mode"), "none");
    assert_string_equal(json_text_at(last, "state"), "changing");
    assert_string_equal(json_text_at(last, "nextMode"), "shared");
    assert_string_equal(json_text_at(last, "heldUpBy"), "no luck");
}

/* Gives each waiting pod a try. One that is placed stays assumed, which holds its devices. */
static size_t try_waiting(struct ledger *ledger)
{
    struct node *node = ledger_node(ledger, "a");
    size_t n_waiting = 0;
    for (struct pod_info *info = ledger->unbound; info; info = info->next) {
        if (info->allocations)
            continue;
        struct cycle cycle = cycle_begin(ledger, info, now_ms());
        cycle.nodes = &node;
        cycle.n_nodes = 1;
        AUTO(snapshot) snapshot = snapshot_begin(ledger);
        AUTO(decision) decision = sched_run(&snapshot, &cycle, NULL);
        snapshot_commit(&snapshot, FOREVER);
        if (!decision.node)
            ledger_mark_unschedulable(ledger, info, &node, 1);
        n_waiting += !decision.node;
    }
    batch_open(&world->control, false);
    return n_waiting;
}

TEST(no_pod_ever_has_a_card_that_is_changing_or_in_another_mode)
{
    static const char *const specs[] = {CARDS(1), CARDS(2), MIG("3g.20gb", 1), MIG("7g.40gb", 2),
                                        MPS("20gb")};
    int n_changes = 0;
    for (uint64_t run = 1; run <= 20; run++) {
        uint64_t seed = run;
        struct node *node = start_with("hhip");
        struct ledger *ledger = &world->control.ledger;
        for (int step = 0; step < 400; step++) {
            unsigned what = test_random(&seed, 10), which = test_random(&seed, N_CARDS);
            if (what == 0 && ledger_pod(ledger, uuids[which]))
                ledger_remove_pod(ledger, uuids[which]);
            else if (what == 0)
                ledger_put_pod(ledger, test_pod(uuids[which], "", specs[test_random(&seed, 5)]));
            int was = played.cards[which].mode;
            if (what > 3)
                step_card((int)which);
            n_changes += was == BETWEEN && played.cards[which].mode != BETWEEN;
            if (what > 6) { /* so the watch lags behind both control's writes and the agent */
                apply_plan();
                publish();
            }
            try_waiting(ledger);
            pass_seconds((int)(what % 2));
            for (int i = 0; i < N_CARDS; i++) {
                const struct played_card *card = &played.cards[i];
                assert_true(card->mode == (int)card->wanted || !card_is_allocated(node, uuids[i]));
            }
        }
        /* With the others gone, any one of these pods gets its devices. */
        for (int i = 0; i < N_CARDS; i++)
            ledger_remove_pod(ledger, uuids[i]);
        ledger_put_pod(ledger, test_pod("last", "", specs[run % 5]));
        for (int second = 0; second < 30 && try_waiting(ledger); second++)
            play_agent(1);
        assert_int_equal(try_waiting(ledger), 0);
    }
    assert_true(n_changes > 100);
}

TEST(a_list_names_cards_by_uuid_index_or_range)
{
    AUTO(mode_list) list = {0};
    struct error err;
    assert_int_equal(mode_list_decode(&list, "GPU-x=auto, 0-2 = mig,2=mps,3=shared,", &err), 0);
    assert_true(mode_list_find(&list, "GPU-x", 1)->rule.is_auto);
    assert_int_equal(mode_list_find(&list, "GPU-y", 1)->rule.mode, MODE_MIG);
    assert_int_equal(mode_list_find(&list, "GPU-y", 2)->rule.mode, MODE_MPS);
    assert_null(mode_list_find(&list, "GPU-y", 4));

    static const char *const bad[][2] = {{"0=mig,mps", "\"mps\": expected CARD=MODE"},
                                         {"0=MIG", "must be shared, mig, mps or auto"},
                                         {"2-1=mig", "\"2-1=mig\": a card is named by"},
                                         {"-1=mig", "a card is named by"},
                                         {"all=mig", "a card is named by"}};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        AUTO_JSON *node = test_json("{'metadata':{'labels':{'" NODE_PARTITIONING "':'hybrid'},"
                                    "'annotations':{'" NODE_MODE_RULES "':'%s'}}}",
                                    bad[i][0]);
        AUTO(warnings) warnings = {0};
        warnings_find(&warnings, "Node", node, test_settings());
        assert_int_equal(warnings.faults.count, 1);
        assert_contains(warnings.faults.items[0], bad[i][1]);
    }
}

RUN_TESTS(T(as_few_idle_cards_change_as_the_pod_needs),
          T(a_card_takes_no_booking_from_the_moment_that_a_change_is_asked_for),
          T(a_card_that_is_booked_assumed_fixed_or_resting_stays),
          T(a_change_is_called_off_if_it_fails_or_a_pod_slips_in),
          T(a_share_evicts_only_if_no_idle_card_can_change_for_it),
          T(a_card_that_a_waiting_share_is_about_to_get_is_not_taken_for_a_slice),
          T(why_and_status_say_what_keeps_a_card_in_its_mode),
          T(no_pod_ever_has_a_card_that_is_changing_or_in_another_mode),
          T(a_list_names_cards_by_uuid_index_or_range))
