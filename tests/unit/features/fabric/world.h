/* A model of one node, its agent and a fabric, for the state machine to run against. */
#pragma once

#include "core/names.h"
#include "features/fabric/plan/attach.h"
#include "merge_patch.h"
#include "support.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/stored_forms.h"

enum { OWN = 2, CARDS = 8, N_REQUESTS = 2, STEP_TIMEOUT_MS = 20000 };

#define MODEL "Tesla T4"
#define DCGM "nvidia.com/gpu.deploy.dcgm"
#define DRIVER "nvidia.com/gpu.deploy.driver"

/* The first OWN cards are built in, and of the same model as the rest. */
struct world {
    uint64_t seed;
    bool calm, names_cards, down, no_driver; /* `down` is said of the fabric */
    int64_t now;
    json_t *node;
    struct ledger ledger;
    struct fabric_node fabric_node;
    struct fabric_retry_state retry;
    struct attach_request requests[N_REQUESTS];
    struct {
        bool attached, known, has_pod; /* `known` to the NVIDIA driver */
    } cards[CARDS];
    int moved;

    /* A test may set these. The first stands in for the model's fabric. */
    void (*fabric)(struct world *world, struct fabric_operation *operation);
    void (*record_written)(struct world *world);
    const struct published_cards *published;
    bool lacks_taint;
};

static const char *const uuids[CARDS] = {"GPU-0", "GPU-1", "GPU-2", "GPU-3",
                                         "GPU-4", "GPU-5", "GPU-6", "GPU-7"};
static const char *const blocks[CARDS] = {"/0", "/1", "/2", "/3", "/4", "/5", "/6", "/7"};

static inline int number_of(const char *name)
{
    return name[strlen(name) - 1] - '0';
}

static inline bool mishap(struct world *world, unsigned one_in)
{
    return !world->calm && test_random(&world->seed, one_in) == 0;
}

static inline void patch_node(struct world *world, json_t *patch)
{
    AUTO(node_resources) resources = {0};
    struct error err;
    merge(world->node, patch);
    json_decref(patch);
    assert_int_equal(node_resources_read(&resources, world->node, test_settings(), &err), 0);
    ledger_put_node(&world->ledger, "n", &resources);
    fabric_node_done(&world->fabric_node);
    fabric_node_read(&world->fabric_node, world->node, test_settings(), "");
    assert_null(world->fabric_node.fault);
}

static inline void run_agent(struct world *world)
{
    const struct fabric_record *record = &world->fabric_node.record;
    enum fabric_step step = record->change.step;
    AUTO(fabric_report) report = {.since = record->change.since};
    AUTO(devices) advertised = {0};
    for (int i = 0; i < CARDS; i++) {
        const struct attached_card *card = attached_cards_find(&record->cards, uuids[i]);
        bool going = card && card->leaving && step >= FABRIC_STEP_RELEASE;
        if (step == FABRIC_STEP_SETTLE || step == FABRIC_STEP_FIND || step == FABRIC_STEP_RECOUNT)
            world->cards[i].known =
                world->cards[i].attached && (i < OWN || !mishap(world, 2) || world->cards[i].known);
        assert_false(going && (i < OWN || world->cards[i].has_pod));
        if (going && step == FABRIC_STEP_RELEASE && mishap(world, 3))
            set_string(&report.error, "in use");
        else if (going)
            world->cards[i].known = false;
        if (world->cards[i].known)
            fabric_report_add(&report, (struct reported_card){(char *)uuids[i], (char *)MODEL,
                                                              (char *)"0:0:0.0", 0});
        if (world->cards[i].known && !going && !fabric_record_awaits(record, uuids[i]))
            devices_add(&advertised, (struct device){(char *)uuids[i], (char *)MODEL, .slots = 1,
                                                     .memory = 100, .healthy = true});
    }
    if (world->no_driver) {
        fabric_report_done(&report);
        devices_done(&advertised);
        report.since = record->change.since;
        fabric_report_add(&report,
                          (struct reported_card){(char *)"", (char *)"", (char *)"", false});
    }
    AUTO_FREE char *text = step ? fabric_report_encode(&report) : NULL,
                   *list = devices_encode(&advertised);
    patch_node(world, json_pack("{s{s{ss? ss}} s{s{so}}}", "metadata", "annotations",
                                NODE_FABRIC_REPORT, text, NODE_CARDS, list, "status", "allocatable",
                                "nvidia.com/gpu", json_sprintf("%zu", advertised.count)));
}

static inline void pull(struct world *world, int i)
{
    assert_false(world->cards[i].has_pod);
    assert_false(world->cards[i].known);
    world->moved += world->cards[i].attached;
    world->cards[i].attached = false;
}

static inline int count_attached(const struct world *world)
{
    int count = 0;
    for (int i = OWN; i < CARDS; i++)
        count += world->cards[i].attached;
    return count;
}

static inline void set_count(struct world *world, struct fabric_operation *operation)
{
    if (operation->count > CARDS - OWN)
        operation->outcome = operation->in_doubt ? FABRIC_FAILED : FABRIC_REJECTED;
    while (!operation->outcome && count_attached(world) != operation->count) {
        int i = OWN + (int)test_random(&world->seed, CARDS - OWN);
        if (count_attached(world) < operation->count)
            world->cards[i].attached = true;
        else if (world->cards[i].attached)
            pull(world, i);
    }
}

static inline void run_operation(struct world *world, struct fabric_operation *operation)
{
    operation->findings = json_object();
    if (mishap(world, 5)) {
        operation->outcome = FABRIC_FAILED;
        return;
    }
    operation->untried = false;
    if (world->down || (operation->kind == FABRIC_OP_ATTACH &&
                        !world->fabric_node.record.change.waited && mishap(world, 6))) {
        operation->outcome = operation->in_doubt || world->down ? FABRIC_FAILED : FABRIC_REJECTED;
        return;
    }
    if (!world->names_cards)
        set_count(world, operation);
    for (int i = OWN; operation->kind == FABRIC_OP_CHOOSE && i < CARDS; i++)
        if (!world->cards[i].attached)
            json_object_set_new(operation->findings, blocks[i], json_string(i % 2 ? uuids[i] : ""));
    for (size_t i = 0; i < operation->blocks.count; i++) {
        if (operation->kind == FABRIC_OP_ATTACH)
            world->cards[number_of(operation->blocks.items[i])].attached = true;
        if (operation->kind == FABRIC_OP_DETACH)
            pull(world, number_of(operation->blocks.items[i]));
    }
    if (mishap(world, 4))
        operation->outcome = FABRIC_FAILED; /* the reply is lost */
}

static inline struct attach_input input_of(struct world *world)
{
    static const struct strings none;
    return (struct attach_input){.fabric_node = &world->fabric_node,
                                 .node = ledger_node(&world->ledger, "n"),
                                 .published = world->published,
                                 .lacks_taint = world->lacks_taint,
                                 .retry = &world->retry,
                                 .requests = world->requests,
                                 .n_requests = N_REQUESTS,
                                 .taken = &none,
                                 .names_cards = world->names_cards,
                                 .now = world->now,
                                 .step_timeout = STEP_TIMEOUT_MS,
                                 .idle_time = 1000,
                                 .check_period = 5000};
}

static inline void end_pod(struct world *world, int i)
{
    ledger_remove_pod(&world->ledger, uuids[i]);
    world->cards[i].has_pod = false;
}

static inline void run_control(struct world *world)
{
    struct attach_input input = input_of(world);
    AUTO(attach_action) action = {0};
    attach_plan(&input, &action);
    assert_true(action.write + !!action.operation.kind <= 1);
    if (action.write && !mishap(world, 8)) {
        patch_node(world, fabric_node_patch(&world->fabric_node, &action.next));
        if (world->record_written)
            world->record_written(world);
    }
    if (action.operation.kind)
        (world->fabric ? world->fabric : run_operation)(world, &action.operation);
    if (action.operation.kind) /* else control was killed meanwhile */
        fabric_retry_take_answer(&world->retry, &action.operation, world->now);
    for (size_t i = 0; !action.write && i < action.evictions.count; i++) {
        const char *uid = action.evictions.items[i];
        assert_true(number_of(uid) >= OWN);
        if (mishap(world, 2))
            continue;
        ledger_remove_pod(&world->ledger, uid);
        world->cards[number_of(uid)].has_pod = false;
    }
    if (mishap(world, 6)) /* control restarts */
        fabric_retry_state_done(&world->retry);
}

/* Pods tolerate the cordon, so only the ledger's marks keep them off a card. */
static inline void start_pod(struct world *world, int i)
{
    const struct device *card =
        devices_find(node_cards(ledger_node(&world->ledger, "n")), uuids[i]);
    if (!card || card->cordoned || world->cards[i].has_pod)
        return;
    test_running(&world->ledger, uuids[i], "n", uuids[i], 10, 0);
    world->cards[i].has_pod = true;
}

static inline void live(struct world *world, int turns)
{
    while (turns--) {
        world->now += mishap(world, 60) ? STEP_TIMEOUT_MS : 500;
        if (mishap(world, 25))
            world->requests[test_random(&world->seed, N_REQUESTS)].size =
                test_random(&world->seed, 5);
        if (mishap(world, 3))
            start_pod(world, (int)test_random(&world->seed, CARDS));
        if (!mishap(world, 3))
            run_agent(world);
        run_control(world);
        assert_true(count_attached(world) <= (int)world->fabric_node.record.cards.count);
        assert_string_equal(json_text_at(world->node, "metadata", "labels", DRIVER), "true");
    }
}

static inline void world_start(struct world *world, uint64_t seed)
{
    *world = (struct world){.seed = seed,
                            .names_cards = seed % 2,
                            .now = 1000000,
                            .calm = true,
                            .requests = {{"ns/a", "a", "n", .model = MODEL},
                                         {"ns/b", "b", "n", .model = seed % 2 ? "T4" : MODEL}}};
    world->node =
        test_json("{'metadata':{'name':'n','uid':'u','resourceVersion':'1','labels':{'" DCGM
                  "':'yes','" DRIVER "':'true'},'annotations':{'" NODE_AGENT "':'1'}},"
                  "'spec':{%s},'status':{'allocatable':{},'conditions':[{'type':'Ready',"
                  "'status':'True'}]}}",
                  seed % 3 ? "" : "'unschedulable':true");
    for (int i = 0; i < OWN; i++)
        world->cards[i].attached = world->cards[i].known = true;
    run_agent(world);
}

static inline void world_done(struct world *world)
{
    json_decref(world->node);
    ledger_done(&world->ledger);
    fabric_node_done(&world->fabric_node);
    fabric_retry_state_done(&world->retry);
}

static inline void settle_on(struct world *world, int a, int b)
{
    world->calm = true;
    world->requests[0].size = a;
    world->requests[1].size = b;
    live(world, 220);
    assert_int_equal(count_attached(world), a + b);
    for (int i = 0; i < N_REQUESTS; i++) {
        struct attach_input input = input_of(world);
        AUTO(attach_progress) progress = {0};
        attach_progress_add(&input, &world->requests[i], &progress);
        assert_int_equal(progress.attached, world->requests[i].size);
        assert_string_equal(progress.note.text, "");
        assert_int_equal(progress.busy, world->requests[i].size > 0);
    }
}
