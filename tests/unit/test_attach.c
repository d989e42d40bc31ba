/* The state machine against a model of a node, its agent and a fabric, any of which may fail. */
#include "model/names.h"
#include "plan/pool.h"
#include "support.h"

enum { OWN = 2, CARDS = 8, CLAIMS = 2, PATIENCE_MS = 20000 };

#define MODEL "Tesla T4"
#define DCGM "nvidia.com/gpu.deploy.dcgm"
#define DRIVER "nvidia.com/gpu.deploy.driver"

/* The first OWN cards are built in, and of the same model as the rest. */
struct world {
    uint64_t seed;
    bool calm, names_cards, down, blind; /* the last two: the fabric, and the node's driver */
    int64_t now;
    json_t *node;
    struct ledger ledger;
    struct berth berth;
    struct recall recall;
    struct claim claims[CLAIMS];
    struct {
        bool attached, known, has_pod; /* `known` to the driver */
    } cards[CARDS];
    int moved;
};

static const char *const uuids[CARDS] = {"GPU-0", "GPU-1", "GPU-2", "GPU-3",
                                         "GPU-4", "GPU-5", "GPU-6", "GPU-7"};
static const char *const blocks[CARDS] = {"/0", "/1", "/2", "/3", "/4", "/5", "/6", "/7"};

static int number_of(const char *name)
{
    return name[strlen(name) - 1] - '0';
}

static bool mishap(struct world *world, unsigned one_in)
{
    return !world->calm && test_random(&world->seed, one_in) == 0;
}

static void merge(json_t *object, json_t *patch)
{
    const char *key;
    json_t *value;
    json_object_foreach (patch, key, value) {
        if (json_is_null(value))
            json_object_del(object, key);
        else if (json_is_object(value))
            merge(json_object_get(object, key), value);
        else
            json_object_set(object, key, value);
    }
}

static void patch_node(struct world *world, json_t *patch)
{
    AUTO(offer) offer = {0};
    struct error err;
    merge(world->node, patch);
    json_decref(patch);
    assert_int_equal(offer_read(&offer, world->node, test_settings(), &err), 0);
    ledger_put_node(&world->ledger, "n", &offer);
    berth_done(&world->berth);
    berth_read(&world->berth, world->node, test_settings(), "");
    assert_null(world->berth.fault);
}

static void run_agent(struct world *world)
{
    const struct journal *journal = &world->berth.journal;
    enum step step = journal->change.step;
    AUTO(report) report = {.since = journal->change.since};
    AUTO(cards) offered = {0};
    for (int i = 0; i < CARDS; i++) {
        const struct guest *guest = guests_find(&journal->guests, uuids[i]);
        bool going = guest && guest->leaving && step >= STEP_RELEASE;
        if (step == STEP_SETTLE || step == STEP_FIND || step == STEP_RECOUNT)
            world->cards[i].known =
                world->cards[i].attached && (i < OWN || !mishap(world, 2) || world->cards[i].known);
        assert_false(going && (i < OWN || world->cards[i].has_pod));
        if (going && step == STEP_RELEASE && mishap(world, 3))
            set_string(&report.error, "in use");
        else if (going)
            world->cards[i].known = false;
        if (world->cards[i].known)
            report_add(&report,
                       (struct seen){(char *)uuids[i], (char *)MODEL, (char *)"0:0:0.0", 0});
        if (world->cards[i].known && !going && !journal_awaits(journal, uuids[i]))
            cards_add(&offered, (struct card){(char *)uuids[i], (char *)MODEL, .slots = 1,
                                              .memory = 100, .healthy = true});
    }
    if (world->blind) {
        report_done(&report);
        cards_done(&offered);
        report.since = journal->change.since;
        report_add(&report, (struct seen){(char *)"", (char *)"", (char *)"", false});
    }
    AUTO_FREE char *text = step ? report_encode(&report) : NULL, *list = cards_encode(&offered);
    patch_node(world, json_pack("{s{s{ss? ss}} s{s{so}}}", "metadata", "annotations", NODE_REPORT,
                                text, NODE_CARDS, list, "status", "allocatable", "nvidia.com/gpu",
                                json_sprintf("%zu", offered.count)));
}

static void pull(struct world *world, int i)
{
    assert_false(world->cards[i].has_pod);
    assert_false(world->cards[i].known);
    world->moved += world->cards[i].attached;
    world->cards[i].attached = false;
}

static int count_attached(const struct world *world)
{
    int count = 0;
    for (int i = OWN; i < CARDS; i++)
        count += world->cards[i].attached;
    return count;
}

static void set_count(struct world *world, struct errand *errand)
{
    if (errand->count > CARDS - OWN)
        errand->outcome = errand->in_doubt ? OUTCOME_FAILED : OUTCOME_REFUSED;
    while (!errand->outcome && count_attached(world) != errand->count) {
        int i = OWN + (int)test_random(&world->seed, CARDS - OWN);
        if (count_attached(world) < errand->count)
            world->cards[i].attached = true;
        else if (world->cards[i].attached)
            pull(world, i);
    }
}

static void run_errand(struct world *world, struct errand *errand)
{
    errand->findings = json_object();
    if (mishap(world, 5)) {
        errand->outcome = OUTCOME_FAILED;
        return;
    }
    errand->untried = false;
    if (world->down || (errand->kind == ERRAND_ATTACH && !world->berth.journal.change.waited &&
                        mishap(world, 6))) {
        errand->outcome = errand->in_doubt || world->down ? OUTCOME_FAILED : OUTCOME_REFUSED;
        return;
    }
    if (!world->names_cards)
        set_count(world, errand);
    for (int i = OWN; errand->kind == ERRAND_CHOOSE && i < CARDS; i++)
        if (!world->cards[i].attached)
            json_object_set_new(errand->findings, blocks[i], json_string(i % 2 ? uuids[i] : ""));
    for (size_t i = 0; i < errand->blocks.count; i++) {
        if (errand->kind == ERRAND_ATTACH)
            world->cards[number_of(errand->blocks.items[i])].attached = true;
        if (errand->kind == ERRAND_DETACH)
            pull(world, number_of(errand->blocks.items[i]));
    }
    if (mishap(world, 4))
        errand->outcome = OUTCOME_FAILED; /* the reply is lost */
}

static struct scene scene_of(struct world *world)
{
    static const struct strings none;
    return (struct scene){&world->berth,
                          ledger_node(&world->ledger, "n"),
                          &world->recall,
                          world->claims,
                          CLAIMS,
                          &none,
                          world->names_cards,
                          world->now,
                          PATIENCE_MS,
                          1000,
                          5000};
}

static void end_pod(struct world *world, int i)
{
    ledger_remove_pod(&world->ledger, uuids[i]);
    world->cards[i].has_pod = false;
}

static void run_control(struct world *world)
{
    struct scene scene = scene_of(world);
    AUTO(move) move = {0};
    attach_plan(&scene, &move);
    assert_true(move.write + !!move.errand.kind <= 1);
    if (move.write && !mishap(world, 8))
        patch_node(world, berth_patch(&world->berth, &move.next));
    if (move.errand.kind) {
        run_errand(world, &move.errand);
        recall_hear(&world->recall, &move.errand, world->now);
    }
    for (size_t i = 0; !move.write && i < move.evictions.count; i++) {
        assert_true(number_of(move.evictions.items[i]) >= OWN);
        if (!mishap(world, 2))
            end_pod(world, number_of(move.evictions.items[i]));
    }
    if (mishap(world, 6)) {
        recall_done(&world->recall);
        recall_start(&world->recall);
    }
}

/* Pods tolerate the cordon, so only the ledger's marks keep them off a card. */
static void start_pod(struct world *world, int i)
{
    const struct card *card = cards_find(&ledger_node(&world->ledger, "n")->offer.cards, uuids[i]);
    if (!card || card->cordoned || world->cards[i].has_pod)
        return;
    test_running(&world->ledger, uuids[i], "n", uuids[i], 10, 0);
    world->cards[i].has_pod = true;
}

static void live(struct world *world, int turns)
{
    while (turns--) {
        world->now += mishap(world, 60) ? PATIENCE_MS : 500;
        if (mishap(world, 25))
            world->claims[test_random(&world->seed, CLAIMS)].size = test_random(&world->seed, 5);
        if (mishap(world, 3))
            start_pod(world, (int)test_random(&world->seed, CARDS));
        if (!mishap(world, 3))
            run_agent(world);
        run_control(world);
        assert_true(count_attached(world) <= (int)world->berth.journal.guests.count);
        assert_string_equal(json_text_at(world->node, "metadata", "labels", DRIVER), "true");
    }
}

static void world_start(struct world *world, uint64_t seed)
{
    *world = (struct world){.seed = seed,
                            .names_cards = seed % 2,
                            .now = 1000000,
                            .calm = true,
                            .claims = {{"ns/a", "a", "n", .model = MODEL},
                                       {"ns/b", "b", "n", .model = seed % 2 ? "T4" : MODEL}}};
    world->node =
        test_json("{'metadata':{'name':'n','uid':'u','resourceVersion':'1','labels':{'" DCGM
                  "':'yes','" DRIVER "':'true'},'annotations':{'" NODE_AGENT "':'1'}},"
                  "'spec':{%s},'status':{'allocatable':{},'conditions':[{'type':'Ready',"
                  "'status':'True'}]}}",
                  seed % 3 ? "" : "'unschedulable':true");
    for (int i = 0; i < OWN; i++)
        world->cards[i].attached = world->cards[i].known = true;
    recall_start(&world->recall);
    run_agent(world);
}

static void world_done(struct world *world)
{
    json_decref(world->node);
    ledger_done(&world->ledger);
    berth_done(&world->berth);
    recall_done(&world->recall);
}

static void settle_on(struct world *world, int a, int b)
{
    world->calm = true;
    world->claims[0].size = a;
    world->claims[1].size = b;
    live(world, 220);
    assert_int_equal(count_attached(world), a + b);
    for (int i = 0; i < CLAIMS; i++) {
        struct scene scene = scene_of(world);
        AUTO(progress) progress = {0};
        attach_progress(&scene, &world->claims[i], &progress);
        assert_int_equal(progress.attached, world->claims[i].size);
        assert_string_equal(progress.note.text, "");
        assert_int_equal(progress.busy, world->claims[i].size > 0);
    }
}

TEST(whatever_fails_no_card_is_leaked_or_pulled_from_a_pod_and_the_node_is_restored)
{
    int moved = 0;
    for (uint64_t seed = 1; seed <= (getenv("KERF_THOROUGH") ? 600 : 12); seed++) {
        AUTO(world) world;
        world_start(&world, seed);
        AUTO_JSON *before = json_deep_copy(world.node);
        world.calm = false;
        live(&world, 400);
        moved += world.moved;
        settle_on(&world, 2, 1);
        settle_on(&world, 0, 0);
        assert_true(json_equal(before, world.node));
    }
    assert_true(moved > 30);
}

TEST(a_drain_that_is_overdue_restores_the_node_and_is_tried_again)
{
    AUTO(world) world;
    world_start(&world, 1);
    settle_on(&world, 1, 0);
    start_pod(&world, number_of(world.berth.journal.guests.items[0].uuid));
    world.claims[0].size = 0;
    live(&world, 1);
    assert_true(world.berth.cordoned);
    world.now += PATIENCE_MS;
    live(&world, 5);
    assert_false(world.berth.cordoned || world.berth.reservation || world.berth.releases);
    struct scene scene = scene_of(&world);
    AUTO(progress) progress = {0};
    attach_progress(&scene, &world.claims[0], &progress);
    assert_contains(progress.note.text, "to leave; trying again");
    settle_on(&world, 0, 0);
}

TEST(sunfish_is_not_sent_two_names_for_one_model)
{
    AUTO(world) world;
    world_start(&world, 2);
    settle_on(&world, 2, 0);
    world.claims[1].model = "T4";
    world.claims[1].size = 1;
    live(&world, 20);
    assert_int_equal(count_attached(&world), 2);
}

TEST(a_node_that_another_has_reserved_is_left_alone)
{
    AUTO(world) world;
    world_start(&world, 1);
    patch_node(&world, test_json("{'metadata':{'labels':{'" NODE_RESERVATION "':'other'}}}"));
    world.claims[0].size = 1;
    live(&world, 20);
    assert_int_equal(count_attached(&world), 0);
    patch_node(&world, test_json("{'metadata':{'labels':{'" NODE_RESERVATION "':null}}}"));
    settle_on(&world, 1, 0);
}

TEST(built_in_cards_that_the_driver_shows_late_are_not_taken_for_the_fabrics)
{
    for (uint64_t seed = 1; seed <= 2; seed++) {
        AUTO(world) world;
        world_start(&world, seed);
        world.blind = true;
        world.claims[0].size = 1;
        live(&world, 150);
        /* Only a card whose UUID the fabric gives is attached meanwhile. */
        assert_int_equal(count_attached(&world), world.names_cards);
        world.blind = false;
        settle_on(&world, 1, 0);
        assert_true(number_of(world.berth.journal.guests.items[0].uuid) >= OWN);
    }
}

TEST(an_outage_of_sunfish_costs_no_pod_its_card)
{
    AUTO(world) world;
    world_start(&world, 2);
    settle_on(&world, 1, 0);
    int busy = number_of(world.berth.journal.guests.items[0].uuid);
    start_pod(&world, busy);
    world.down = true;
    world.claims[1].size = 1;
    live(&world, 10);
    world.claims[1].size = 0;
    live(&world, 250);
    assert_true(world.cards[busy].has_pod && !world.berth.cordoned);
}

TEST(a_card_that_cannot_be_told_from_the_built_in_ones_goes_only_once_it_is_named)
{
    AUTO(world) world;
    world_start(&world, 2);
    world.cards[OWN].attached = world.cards[OWN].known = true;
    AUTO(guests) inherited = {0};
    guests_add(&inherited, (struct guest){(char *)"ns/a", (char *)MODEL, .shown = true});
    world.claims[0].inherited = inherited;
    settle_on(&world, 1, 0);
    world.claims[0].inherited = (struct guests){0};
    world.claims[0].size = 0;
    live(&world, 20);
    assert_int_equal(world.berth.journal.change.step, STEP_NONE);
    assert_int_equal(count_attached(&world), 1);
    world.claims[0].named = uuids[OWN];
    settle_on(&world, 0, 0);
}

TEST(the_cards_of_a_lost_claim_go_back_only_when_idle)
{
    AUTO(world) world;
    world_start(&world, 1);
    settle_on(&world, 2, 0);
    int busy = number_of(world.berth.journal.guests.items[0].uuid);
    start_pod(&world, busy);
    world.claims[0] = (struct claim){"ns/c", "c", "n", MODEL, .size = 0};
    live(&world, 40);
    assert_true(count_attached(&world) == 1 && world.cards[busy].has_pod);
    end_pod(&world, busy);
    settle_on(&world, 0, 0);
}

/* Yields the sizes that the pool wants, and adds the pods that it serves to `served`. */
static int64_t plan_pool(struct world *world, const char *const *specs, struct buf *served)
{
    AUTO(pool) pool = {0};
    struct error err;
    assert_int_equal(pool_add(&pool, "A100,40000,1", &err) | pool_add(&pool, "T4,100,3", &err), 0);
    struct entry *waiting[8];
    struct node *node = ledger_node(&world->ledger, "n");
    size_t count = 0;
    for (; specs[count]; count++) {
        waiting[count] = ledger_put_pod(
            &world->ledger, test_pod((char[]){(char)('a' + count), 0}, "", specs[count]));
        ledger_refuse(&world->ledger, waiting[count], &node, 1);
    }
    struct pool_share share = {&world->berth, &world->berth.journal, .recall = &world->recall};
    pool_plan(
        &(struct pool_round){&pool, &world->ledger, test_settings(), &share, 1, world->now, 0},
        waiting, count);
    buf_clear(served);
    for (size_t i = 0; i < count; i++)
        buf_printf(served, "%s", waiting[i] ? "-" : share.pods.count ? "+" : "?");
    strings_done(&share.pods);
    return share.sizes[0] * 10 + share.sizes[1];
}

#define WANTS(count, memory) "'containers':[" SHARE("c", count, memory, 0) "]"
#define PODS(...) ((const char *const[]){__VA_ARGS__, NULL})

TEST(the_pool_gives_no_card_for_one_that_kubelet_has_yet_to_report)
{
    AUTO(world) world;
    AUTO(buf) served = {0};
    world_start(&world, 1);
    world.ledger.nodes->offer.device_ids = 0;
    assert_int_equal(plan_pool(&world, PODS(WANTS(1, 50)), &served), 0);
    assert_string_equal(served.data, "+");

    /* On a node whose plugin is not kerf's, nothing says that they ever will be. */
    world.ledger.nodes->offer.served = false;
    buf_clear(&served);
    plan_pool(&world, PODS(WANTS(1, 50)), &served);
    assert_string_equal(served.data, "-");
}

TEST(the_pool_takes_the_fewest_and_smallest_cards_and_counts_those_on_their_way)
{
    AUTO(world) world;
    AUTO(buf) served = {0};
    world_start(&world, 1);
    start_pod(&world, 0);
    start_pod(&world, 1);
    assert_int_equal(plan_pool(&world, PODS(WANTS(1, 50)), &served), 10);
    assert_int_equal(
        plan_pool(&world, PODS(WANTS(1, 500), WANTS(1, 500), WANTS(1, 50000)), &served), 1);
    assert_string_equal(served.data, "+--"); /* the node's cards have one slot each */
    assert_int_equal(plan_pool(&world, PODS(WANTS(2, 50), WANTS(2, 50), WANTS(1, 50)), &served),
                     30);
    assert_string_equal(served.data, "+-+");

    guests_add(&world.berth.journal.guests,
               (struct guest){(char *)"pool:T4", .model = (char *)"T4"});
    guests_add(&world.berth.journal.guests, (struct guest){(char *)"ns/a", .model = (char *)"T4"});
    assert_int_equal(plan_pool(&world, PODS(WANTS(1, 50), WANTS(1, 50)), &served), 10);
    assert_string_equal(served.data, "++");
    world.berth.in_pool = false;
    plan_pool(&world, PODS(WANTS(2, 50), WANTS(1, 50)), &served);
    assert_string_equal(served.data, "+-");
}

RUN_TESTS(T(whatever_fails_no_card_is_leaked_or_pulled_from_a_pod_and_the_node_is_restored),
          T(a_drain_that_is_overdue_restores_the_node_and_is_tried_again),
          T(sunfish_is_not_sent_two_names_for_one_model),
          T(a_node_that_another_has_reserved_is_left_alone),
          T(built_in_cards_that_the_driver_shows_late_are_not_taken_for_the_fabrics),
          T(an_outage_of_sunfish_costs_no_pod_its_card),
          T(a_card_that_cannot_be_told_from_the_built_in_ones_goes_only_once_it_is_named),
          T(the_cards_of_a_lost_claim_go_back_only_when_idle),
          T(the_pool_gives_no_card_for_one_that_kubelet_has_yet_to_report),
          T(the_pool_takes_the_fewest_and_smallest_cards_and_counts_those_on_their_way))
