/* The state machine and the real back ends of FTI and NEC, cut off at every step. */
#include <stdio.h>

#include "core/names.h"
#include "features/fabric/plan/attach.h"
#include "merge_patch.h"
#include "provider_models.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/stored_forms.h"

enum { STEP_TIMEOUT_MS = 20000, THEIRS = 0 }; /* an administrator has attached the first card */

enum mishap {
    KILL,
    LOST_REPLY,
    KILL_AND_DELETE, /* the request is deleted while control is away */
    N_MISHAPS
};

struct world {
    struct model model;
    json_t *node;
    struct ledger ledger;
    struct fabric_node fabric_node;
    struct fabric_retry_state retry;
    struct attach_request request;

    enum mishap mishap;
    int points, strikes_at; /* each call and each write of the record has two points */
    uint64_t seed;          /* if not 0, a mishap strikes at any point by chance */
    struct buf said;        /* all statuses and events */
};

static void read_node(struct world *world)
{
    AUTO(node_resources) resources = {0};
    struct error err;
    assert_int_equal(node_resources_read(&resources, world->node, test_settings(), &err), 0);
    ledger_put_node(&world->ledger, "n", &resources);
    fabric_node_done(&world->fabric_node);
    fabric_node_read(&world->fabric_node, world->node, test_settings(), "");
    assert_null(world->fabric_node.fault);
}

static void patch_node(struct world *world, json_t *patch)
{
    AUTO_JSON *before = json_deep_copy(world->node);
    merge(world->node, patch);
    json_decref(patch);
    if (!json_equal(before, world->node))
        read_node(world);
}

/* The driver's name for the model has nothing in common with FTI's. */
static void run_agent(struct world *world)
{
    const struct fabric_record *record = &world->fabric_node.record;
    enum fabric_step step = record->change.step;
    char *name = (char *)(world->model.api == NEC ? MODEL : "TU104");
    AUTO(fabric_report) report = {.since = record->change.since};
    AUTO(devices) advertised = {0};
    for (int i = 0; i < CARDS; i++) {
        struct model_card *card = &world->model.cards[i];
        char *uuid = (char *)card_uuids[i];
        const struct attached_card *recorded = attached_cards_find(&record->cards, uuid);
        if (step == FABRIC_STEP_SETTLE || step == FABRIC_STEP_FIND || step == FABRIC_STEP_RECOUNT)
            card->is_in_use = card->place == HERE;
        if (recorded && recorded->leaving && step >= FABRIC_STEP_RELEASE)
            card->is_in_use = false;
        if (card->is_in_use)
            fabric_report_add(&report, (struct reported_card){uuid, name, (char *)"0:0:0.0", 0});
        if (card->is_in_use && !fabric_record_awaits(record, uuid))
            devices_add(&advertised,
                        (struct device){uuid, name, .slots = 1, .memory = 100, .healthy = true});
    }
    AUTO_FREE char *text = step ? fabric_report_encode(&report) : NULL,
                   *list = devices_encode(&advertised);
    patch_node(world, json_pack("{s{s{ss? ss}} s{s{so}}}", "metadata", "annotations",
                                NODE_FABRIC_REPORT, text, NODE_CARDS, list, "status", "allocatable",
                                "nvidia.com/gpu", json_sprintf("%zu", advertised.count)));
}

static bool strikes(struct world *world)
{
    if (!world->seed)
        return ++world->points == world->strikes_at;
    world->mishap = test_random(&world->seed, 2) ? KILL : LOST_REPLY;
    return test_random(&world->seed, 25) == 0;
}

static void restart(struct world *world)
{
    if (world->mishap != LOST_REPLY)
        fabric_retry_state_done(&world->retry);
    if (world->mishap == KILL_AND_DELETE)
        world->request.size = 0;
}

/* Does what client.c does. Returns false if control is killed on the way. */
static bool run_operation(struct world *world, struct fabric_operation *operation)
{
    static fabric_back_end_fn *const back_ends[N_APIS] = {fti_cm_next, fti_fm_next, nec_next};
    AUTO(fabric_exchange) exchange = {operation, json_object(), json_object(), .fti = {"t", "c"}};
    while (true) {
        back_ends[world->model.api](&exchange);
        if (!exchange.next.method) {
            int64_t pause_ms = fabric_exchange_resume(&exchange);
            if (!pause_ms)
                return true;
            model_advance(&world->model, 1500);
            continue;
        }
        /* A cut at the second read in a row is no other than one at the first. */
        bool counts = exchange.next.unrepeatable || (!json_object_size(exchange.read) &&
                                                     exchange.next.service != FABRIC_KUBERNETES);
        bool before = counts && strikes(world), after = !before && counts && strikes(world);
        AUTO_JSON *reply = NULL;
        int status = 0;
        fabric_exchange_sending(&exchange);
        if (!before)
            status = model_answer(&world->model, &exchange.next, !after, &reply);
        if ((before || after) && world->mishap != LOST_REPLY)
            return false;
        AUTO(buf) body = {0};
        AUTO_FREE char *text = reply ? json_write(reply) : xstrdup("");
        buf_printf(&body, "%s", text);
        if (!fabric_exchange_take_reply(&exchange, after ? 0 : status, "cut off", &body, NULL))
            return true;
    }
}

static struct attach_input input_of(struct world *world)
{
    static const struct strings none;
    return (struct attach_input){.fabric_node = &world->fabric_node,
                                 .node = ledger_node(&world->ledger, "n"),
                                 .retry = &world->retry,
                                 .requests = &world->request,
                                 .n_requests = 1,
                                 .taken = &none,
                                 .names_cards = true,
                                 .asks_once = true,
                                 .now = world->model.now,
                                 .step_timeout = STEP_TIMEOUT_MS,
                                 .idle_time = 1000,
                                 .check_period = 30000};
}

static void run_control(struct world *world)
{
    struct attach_input input = input_of(world);
    AUTO(attach_action) action = {0};
    attach_plan(&input, &action);
    buf_join(&world->said, "\n", action.event_text.text);
    if (action.write) {
        bool before = strikes(world);
        if (!before)
            patch_node(world, fabric_node_patch(&world->fabric_node, &action.next));
        if (before || strikes(world))
            restart(world);
    } else if (action.operation.kind && run_operation(world, &action.operation)) {
        fabric_retry_take_answer(&world->retry, &action.operation, world->model.now);
    } else if (action.operation.kind) {
        restart(world);
    }
    /* Time passes quickly while kerf only waits. */
    model_advance(&world->model, action.write ? 100 : 2000);
}

static size_t count_ours(const struct world *world)
{
    size_t count = 0;
    for (int i = THEIRS + 1; i < CARDS; i++)
        count += world->model.cards[i].place == HERE;
    return count;
}

/* Returns whether the request is served, and the node at rest. */
static bool turn(struct world *world)
{
    run_agent(world);
    run_control(world);
    const struct fabric_record *record = &world->fabric_node.record;
    for_each_attached_card (card, &record->cards) {
        assert_false(card->block && number_of(card->block) == THEIRS);
        assert_false(card->uuid && number_of(card->uuid) != number_of(card->block));
    }
    struct attach_input input = input_of(world);
    AUTO(attach_progress) progress = {0};
    attach_progress_add(&input, &world->request, &progress);
    buf_join(&world->said, "\n", progress.note.text);
    return progress.attached == world->request.size && !record->change.step &&
           (int64_t)record->cards.count == world->request.size;
}

/* No card is ever on the node, or on its way there, that the record does not account for. */
static void settle_on(struct world *world, int64_t size)
{
    world->request.size = size;
    for (int turns = 0; !turn(world); turns++) {
        size_t coming = 0;
        for (int i = 0; i < CARDS; i++)
            coming += running_job(&world->model, i) && running_job(&world->model, i)->add;
        assert_true(count_ours(world) + coming <= world->fabric_node.record.cards.count);
        if (turns > 2000)
            fail_msg("API %d, mishap %d at %d: stuck: %s", world->model.api, world->mishap,
                     world->strikes_at, world->retry.note.text);
    }
    assert_int_equal(count_ours(world), world->request.size);
    assert_null(running_job(&world->model, -1));
}

static void live(struct world *world, int turns)
{
    while (turns--)
        turn(world);
}

static void world_start(struct world *world, enum api api)
{
    *world = (struct world){.model = {api, 1000000, {{HERE, HERE, .is_in_use = true}}, .count = 1},
                            .request = {"ns/a", "a", "n", .model = MODEL}};
    world->node = test_json("{'metadata':{'name':'n','uid':'u','resourceVersion':'1','labels':{},"
                            "'annotations':{'" NODE_AGENT "':'1'}},'spec':{},'status':{"
                            "'allocatable':{},'conditions':[{'type':'Ready','status':'True'}]}}");
    read_node(world);
    run_agent(world);
}

static void world_done(struct world *world)
{
    json_decref(world->node);
    ledger_done(&world->ledger);
    fabric_node_done(&world->fabric_node);
    fabric_retry_state_done(&world->retry);
    buf_done(&world->said);
}

static void assert_all_is_back(struct world *world, const json_t *node)
{
    run_agent(world);
    assert_true(json_equal(node, world->node));
    assert_int_equal(world->model.cards[THEIRS].place, HERE);
    for (int i = 0; i < CARDS; i++)
        assert_null(world->model.cards[i].failed);
    if (world->model.api == CM)
        assert_int_equal(world->model.count, 1);
}

/* Two cards come and go. Returns the number of points at which that can be cut off. */
static int run_life(enum api api, enum fault fault, bool of_attach, enum mishap mishap,
                    int strikes_at)
{
    AUTO(world) world;
    world_start(&world, api);
    AUTO_JSON *before = json_deep_copy(world.node);
    world.mishap = mishap;
    world.strikes_at = strikes_at;
    world.model.faults[of_attach] = fault;
    settle_on(&world, 2);
    settle_on(&world, 0);
    assert_all_is_back(&world, before);
    assert_true(world.model.n_added <= 2);
    assert_true(world.points >= strikes_at);
    return world.points;
}

TEST(cut_off_at_any_point_of_any_path_it_attaches_no_second_card_and_strands_none)
{
    int stride = getenv("KERF_THOROUGH") ? 1 : 127, cases = 0, runs = 0;
    for (enum api api = 0; api < N_APIS; api++) {
        for (int path = 1; path < 2 * N_FAULTS; path++) {
            int points = run_life(api, path / 2, path % 2, KILL, 0);
            for (int at = 0; at < points * N_MISHAPS; at++) {
                if (cases++ % stride)
                    continue;
                run_life(api, path / 2, path % 2, at % N_MISHAPS, at / N_MISHAPS + 1);
                runs++;
            }
        }
    }
    printf("%d of %d cases\n", runs, cases);
    assert_true(cases > 5000);
}

TEST(many_mishaps_in_a_row_leave_nothing_behind)
{
    for (uint64_t seed = 1; seed <= (getenv("KERF_THOROUGH") ? 300 : 6); seed++) {
        AUTO(world) world;
        world_start(&world, seed % N_APIS);
        AUTO_JSON *before = json_deep_copy(world.node);
        world.seed = seed;
        world.model.lists_no_applies = seed % 2;
        for (int round = 0; round < 8; round++) {
            world.model.faults[round % 2] = test_random(&world.seed, N_FAULTS);
            world.request.size = test_random(&world.seed, 4);
            live(&world, (int)test_random(&world.seed, 30));
        }
        settle_on(&world, 2);
        settle_on(&world, 0);
        assert_all_is_back(&world, before);
    }
}

TEST(each_failed_state_is_named_in_the_status)
{
    static const struct {
        enum api api;
        enum fault fault;
        bool of_attach;
        const char *said;
    } cases[] = {
        {CM, JOB_FAILS, true, "the fabric failed to add the card: link down"},
        {CM, JOB_FAILS, false, "the fabric failed to remove res-1: link down"},
        {CM, JOB_IS_SLOW, true, "the fabric is resizing machine m"},
        {FM, JOB_FAILS, true, "the card res-1: the fabric gives its health as Critical"},
        {FM, REFUSED, true, "machines/m/update: HTTP 400"},
        {FM, UNAVAILABLE, true, "while a card may still come: PATCH /fabric_manager/"},
        {FM, UNAVAILABLE, true, "no card has come: PATCH /fabric_manager/"},
        {NEC, JOB_FAILS, true, "layout-apply 0 is FAILED"},
        {NEC, JOB_FAILS, false, "layout-apply 1 is FAILED"},
        {NEC, JOB_IS_SLOW, true, "layout-apply 0 is SUSPENDED"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(world) world;
        world_start(&world, cases[i].api);
        world.model.faults[cases[i].of_attach] = cases[i].fault;
        settle_on(&world, 1);
        settle_on(&world, 0);
        assert_contains(world.said.data, cases[i].said);
    }
}

TEST(a_card_that_failed_to_come_and_is_slow_to_go_costs_no_deadline)
{
    AUTO(world) world;
    world_start(&world, CM);
    world.model.faults[true] = world.model.faults[false] = JOB_FAILS;
    world.request.size = 1;
    while (world.model.n_jobs < 2)
        turn(&world);
    world.model.faults[false] = GATEWAY;
    settle_on(&world, 1);
    assert_contains(world.said.data, "the fabric failed to add the card: link down");
    assert_null(strstr(world.said.data, "not asked again"));
}

static void attach_by_hand(struct world *world, int card)
{
    world->model.cards[card].place = world->model.cards[card].listed = HERE;
    world->model.count++;
}

static void reach_step(struct world *world, enum fabric_step step)
{
    for (int turns = 0; world->fabric_node.record.change.step != step; turns++) {
        assert_true(turns < 50);
        turn(world);
    }
}

TEST(a_card_that_someone_attaches_just_before_the_call_stays_theirs)
{
    for (enum api api = 0; api < N_APIS; api++) {
        AUTO(world) world;
        world_start(&world, api);
        world.request.size = 1;
        reach_step(&world, FABRIC_STEP_ATTACH);
        attach_by_hand(&world, 1);
        live(&world, 30);
        assert_int_equal(count_ours(&world), 2);
        assert_int_not_equal(number_of(world.fabric_node.record.cards.items[0].block), 1);
        world.request.size = 0;
        live(&world, 30);
        assert_true(count_ours(&world) == 1 && world.model.cards[1].place == HERE);
    }
}

TEST(of_two_cards_that_came_after_a_lost_reply_kerf_takes_only_the_one_that_is_named)
{
    for (enum api api = CM; api <= FM; api++) {
        AUTO(world) world;
        world_start(&world, api);
        world.request.size = 1;
        world.model.faults[true] = GATEWAY;
        reach_step(&world, FABRIC_STEP_ATTACH);
        turn(&world);
        attach_by_hand(&world, 5);
        model_advance(&world.model, JOB_MS);
        live(&world, 60);
        assert_contains(world.retry.note.text, "kerf.io/cards, of GPU-1, GPU-5");
        assert_int_equal(world.model.n_added, 1);
        world.request.named = "GPU-1";
        live(&world, 30);
        assert_string_equal(world.fabric_node.record.cards.items[0].uuid, "GPU-1");
        world.request.size = 0;
        live(&world, 30);
        assert_true(count_ours(&world) == 1 && world.model.cards[5].place == HERE);
    }
}

TEST(a_card_that_was_moved_to_another_node_is_left_there_and_replaced)
{
    for (enum api api = 0; api < N_APIS; api++) {
        AUTO(world) world;
        world_start(&world, api);
        settle_on(&world, 1);
        world.model.cards[1].is_critical = true;
        live(&world, 20);
        assert_contains(world.said.data, "its health as Critical");
        world.model.cards[1] = (struct model_card){.place = ELSEWHERE, .listed = ELSEWHERE};
        world.model.count--;
        live(&world, 50);
        settle_on(&world, 1);
        assert_int_equal(world.model.cards[1].place, ELSEWHERE);
    }
}

TEST(a_card_of_the_operators_is_taken_over_with_no_call_and_goes_back_by_its_id)
{
    for (enum api api = 0; api < N_APIS; api++) {
        AUTO(world) world;
        world_start(&world, api);
        attach_by_hand(&world, 3);
        world.model.cards[3].is_in_use = true;
        AUTO(attached_cards) inherited = {0};
        attached_cards_add(&inherited,
                           (struct attached_card){(char *)"ns/a", (char *)MODEL, (char *)"res-3",
                                                  .uuid = (char *)"GPU-3", .shown = true});
        world.request.inherited = inherited;
        settle_on(&world, 1);
        assert_int_equal(world.model.n_jobs, 0);
        world.request.inherited = (struct attached_cards){0};
        settle_on(&world, 0);
    }
}

TEST(the_pool_asks_for_no_card_that_the_fabric_says_it_lacks)
{
    for (enum api api = 0; api < N_APIS; api++) {
        AUTO(world) world;
        world_start(&world, api);
        world.request.requester = INVENTORY_REQUESTER MODEL;
        world.request.size = 1;
        for (int i = THEIRS + 1; i < CARDS; i++)
            world.model.cards[i].place = world.model.cards[i].listed = ELSEWHERE;
        live(&world, 4);
        assert_contains(world.said.data, "the fabric has no free " MODEL);
        world.model.cards[4].place = FREE;
        settle_on(&world, 1);
    }
}

RUN_TESTS(T(a_card_that_failed_to_come_and_is_slow_to_go_costs_no_deadline),
          T(each_failed_state_is_named_in_the_status),
          T(a_card_that_someone_attaches_just_before_the_call_stays_theirs),
          T(of_two_cards_that_came_after_a_lost_reply_kerf_takes_only_the_one_that_is_named),
          T(a_card_that_was_moved_to_another_node_is_left_there_and_replaced),
          T(a_card_of_the_operators_is_taken_over_with_no_call_and_goes_back_by_its_id),
          T(the_pool_asks_for_no_card_that_the_fabric_says_it_lacks),
          T(cut_off_at_any_point_of_any_path_it_attaches_no_second_card_and_strands_none),
          T(many_mishaps_in_a_row_leave_nothing_behind))
