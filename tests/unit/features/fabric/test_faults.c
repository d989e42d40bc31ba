/*
 * The state machine and the real back ends, against servers on which one write goes wrong. Each
 * fault meets each write of a request's life, with control killed at each step after it, or never.
 */
#include <stdio.h>

#include "features/fabric/client/protocol.h"
#include "world.h"

enum fault_kind {
    REFUSED,      /* 409 */
    STALE,        /* the resource changed after it was read */
    BROKEN,       /* 500, with no effect */
    BROKEN_AFTER, /* 500, though it has had its effect */
    LOST_REQUEST,
    LOST_REPLY,
    LATE,       /* no reply, and it takes effect two seconds later */
    OUTAGE,     /* the reply is lost, and nothing answers for longer than a step may take */
    OVERTAKEN,  /* no reply, and it arrives after the next write. From here on, only Redfish */
    TASK_FAILS, /* the block is Composing for a while, and then as it was */
    TASK_RUINS, /* likewise, but a free block is then Failed for good */
    N_FAULT_KINDS
};

enum { NEVER = -2, ALWAYS = -1, DELAY_MS = 2000, MOST_TURNS = 400, N_BLOCKS = 4 };

static struct trial {
    bool is_redfish, withdraws; /* the request is deleted just as the fault happens */
    enum fault_kind fault;
    int faulty_write;
    int deadly_step; /* counted from the fault; or NEVER, or ALWAYS */

    int n_writes, n_steps, n_kills;
    struct strings killed_at;
    struct {
        bool reserved, failed;
        int version;
        int64_t composing_until;
    } blocks[CARDS];
    int system_version;
    int64_t down_until, late_at;
    struct fabric_call late;
} trial;

static bool fault_has_happened(void)
{
    return trial.n_writes > trial.faulty_write;
}

/* Returns whether control is killed now. It is killed once for each step, or it would not end. */
static bool step(struct world *world, const char *what)
{
    if (!fault_has_happened())
        return false;
    AUTO_FREE char *name = xprintf("%s %d %d", what, world->moved, count_attached(world));
    bool dies = trial.n_steps++ == trial.deadly_step ||
                (trial.deadly_step == ALWAYS && !strings_has(&trial.killed_at, name));
    if (dies) {
        strings_add(&trial.killed_at, name);
        fabric_retry_state_done(&world->retry);
        trial.n_kills++;
    }
    return dies;
}

static void record_written(struct world *world)
{
    step(world, fabric_step_names[world->fabric_node.record.change.step]);
}

static json_t *link_to(const char *path)
{
    return json_pack("{ss}", "@odata.id", path);
}

static json_t *read_block(const struct world *world, int i)
{
    const char *state = world->cards[i].attached ? "Composed" : "Unused";
    if (trial.blocks[i].failed)
        state = "Failed";
    if (world->now < trial.blocks[i].composing_until)
        state = "Composing";
    AUTO_FREE char *card = xprintf("/gpu%d", i);
    json_t *block =
        json_pack("{so s{ss sb} s[o]}", "@odata.etag", json_sprintf("%d", trial.blocks[i].version),
                  "CompositionStatus", "CompositionState", state, "Reserved",
                  trial.blocks[i].reserved, "Processors", link_to(card));
    if (i % 2) /* the others are of a service that has no such property */
        json_object_set_new(block, "Client", json_string(trial.blocks[i].reserved ? "kerf/n" : ""));
    return block;
}

static json_t *read_resource(const struct world *world, const char *path)
{
    if (streq(path, REDFISH_ROOT))
        return json_pack("{so so}", "Systems", link_to("/systems"), "CompositionService",
                         link_to("/service"));
    if (streq(path, "/systems"))
        return json_pack("{s[o]}", "Members", link_to("/system"));
    if (streq(path, "/service"))
        return json_pack("{so}", "ResourceBlocks", link_to("/blocks"));
    if (text_starts(path, "/gpu"))
        return json_pack("{ss ss}", "ProcessorType", "GPU", "Model", MODEL);
    if (!streq(path, "/system") && !streq(path, "/blocks"))
        return read_block(world, number_of(path));
    json_t *links = json_array();
    for (int i = OWN; i < OWN + N_BLOCKS; i++)
        if (world->cards[i].attached || streq(path, "/blocks"))
            json_array_append_new(links, link_to(blocks[i]));
    if (streq(path, "/blocks"))
        return json_pack("{so}", "Members", links);
    return json_pack("{ss so s{so} s{s{ss} s{ss}}}", "HostName", "n", "@odata.etag",
                     json_sprintf("%d", trial.system_version), "Links", "ResourceBlocks", links,
                     "Actions", "#ComputerSystem.AddResourceBlock", "target", "/add",
                     "#ComputerSystem.RemoveResourceBlock", "target", "/remove");
}

static int block_of(const struct fabric_call *call)
{
    return number_of(text_or(json_text_at(call->body, "ResourceBlock", "@odata.id"), call->path));
}

static bool is_version(const char *etag, int version)
{
    int64_t number;
    return text_to_int(etag, version, version, &number);
}

static int write_to_redfish(struct world *world, const struct fabric_call *call)
{
    int i = block_of(call);
    bool adds = streq(call->path, "/add");
    if (streq(call->method, "PATCH")) {
        if (!is_version(call->etag, trial.blocks[i].version))
            return 412;
        trial.blocks[i].reserved =
            json_is_true(json_at(call->body, "CompositionStatus", "Reserved"));
        assert_true(trial.blocks[i].reserved || !world->cards[i].attached);
    } else if (!is_version(json_text_at(call->body, "ResourceBlockETag"),
                           trial.blocks[i].version) ||
               !is_version(json_text_at(call->body, "ComputerSystemETag"), trial.system_version)) {
        return 428;
    } else {
        assert_true(trial.blocks[i].reserved && !trial.blocks[i].failed);
        assert_true(world->cards[i].attached != adds);
        if (adds)
            world->cards[i].attached = true;
        else
            pull(world, i);
        trial.system_version++;
    }
    trial.blocks[i].version++;
    return 204;
}

static int apply(struct world *world, const struct fabric_call *call)
{
    if (trial.is_redfish)
        return write_to_redfish(world, call);
    const json_t *member = json_array_get(json_at(call->body, "Processors", "Members"), 0);
    set_count(world,
              &(struct fabric_operation){.count = json_int_at(member, "@Redfish.RequestCount")});
    return 204;
}

static void deliver_late_write(struct world *world)
{
    if (!trial.late.method)
        return;
    apply(world, &trial.late);
    free(trial.late.path);
    free(trial.late.etag);
    json_decref(trial.late.body);
    trial.late = (struct fabric_call){0};
}

static int delay(const struct fabric_call *call, int64_t until)
{
    trial.late = (struct fabric_call){.method = call->method, .body = json_incref(call->body)};
    set_string(&trial.late.path, call->path);
    set_string(&trial.late.etag, call->etag);
    trial.late_at = until;
    return 0;
}

/* Returns the status that control gets: 0 for no reply. */
static int go_wrong(struct world *world, const struct fabric_call *call)
{
    if (trial.withdraws)
        world->requests[0].size = 0;
    switch (trial.fault) {
    case REFUSED:
        return 409;
    case STALE:
        if (!trial.is_redfish)
            return 412;
        trial.blocks[block_of(call)].version++;
        return apply(world, call);
    case BROKEN:
        return 500;
    case BROKEN_AFTER:
        apply(world, call);
        return 500;
    case LOST_REQUEST:
        return 0;
    case LATE:
        return delay(call, world->now + DELAY_MS);
    case OVERTAKEN:
        return delay(call, INT64_MAX);
    case TASK_FAILS:
    case TASK_RUINS:
        trial.blocks[block_of(call)].composing_until = world->now + DELAY_MS;
        trial.blocks[block_of(call)].version++;
        trial.blocks[block_of(call)].failed =
            trial.fault == TASK_RUINS && !world->cards[block_of(call)].attached;
        return 500;
    default:
        if (trial.fault == OUTAGE)
            trial.down_until = world->now + STEP_TIMEOUT_MS + DELAY_MS;
        apply(world, call);
        return 0;
    }
}

static int take_write(struct world *world, const struct fabric_call *call)
{
    if (trial.n_writes++ == trial.faulty_write)
        return go_wrong(world, call);
    if (!trial.is_redfish) /* it has no ETags, so nothing helps unless it keeps the order */
        deliver_late_write(world);
    int status = apply(world, call);
    if (trial.fault == OVERTAKEN)
        deliver_late_write(world);
    return status;
}

/* Returns false if control is killed. */
static bool exchange_calls(struct world *world, struct fabric_operation *operation)
{
    AUTO(fabric_exchange) exchange = {operation, json_object(), .systems = json_object()};
    fabric_back_end_fn *next = trial.is_redfish ? redfish_next : sunfish_next;
    for (next(&exchange); exchange.next.method; next(&exchange)) {
        const struct fabric_call *call = &exchange.next;
        AUTO_FREE char *text = NULL;
        int status = 0;
        if (world->now >= trial.down_until && streq(call->method, "GET")) {
            AUTO_JSON *resource = read_resource(world, call->path);
            text = json_write(resource);
            status = 200;
        } else if (world->now >= trial.down_until) {
            status = take_write(world, call);
            if (step(world, call->path))
                return false;
        }
        struct buf body = {text, text ? strlen(text) : 0, 0};
        if (!fabric_exchange_take_reply(&exchange, status, "no reply", &body, NULL))
            break;
    }
    return true;
}

static void run_back_end(struct world *world, struct fabric_operation *operation)
{
    if (!exchange_calls(world, operation))
        fabric_operation_done(operation);
}

static bool is_served(struct world *world)
{
    struct attach_input input = input_of(world);
    AUTO(attach_progress) progress = {0};
    attach_progress_add(&input, &world->requests[0], &progress);
    return !world->fabric_node.record.change.step && !*progress.note.text &&
           progress.attached == world->requests[0].size &&
           (int64_t)world->fabric_node.record.cards.count == progress.attached;
}

static void resize(struct world *world, int size)
{
    if (!trial.withdraws || !fault_has_happened())
        world->requests[0].size = size;
    for (int turn = 0; !is_served(world) || (trial.late.method && trial.fault == LATE); turn++) {
        assert_in_range(turn, 0, MOST_TURNS);
        if (world->now < trial.down_until)
            world->now += DELAY_MS;
        if (world->now >= trial.late_at)
            deliver_late_write(world);
        live(world, 1);
    }
    assert_int_equal(count_attached(world), world->requests[0].size);
    for (int i = OWN; i < CARDS; i++) {
        assert_int_equal(trial.blocks[i].reserved, trial.is_redfish && world->cards[i].attached);
        start_pod(world, i);
    }
}

/* Returns whether the life had as many writes as the trial needs. */
static bool run_trial(struct trial wanted)
{
    trial = wanted;
    AUTO(world) world;
    world_start(&world, trial.is_redfish ? 1 : 2);
    world.fabric = run_back_end;
    world.record_written = record_written;
    AUTO_JSON *before = json_deep_copy(world.node);
    static const int sizes[] = {1, 2, 1, 0};
    for (size_t i = 0; i < LENGTH(sizes); i++)
        resize(&world, sizes[i]);
    assert_null(trial.late.method);
    run_agent(&world);
    assert_true(json_equal(before, world.node));
    strings_done(&trial.killed_at);
    return fault_has_happened();
}

static int say_which_trial(UNUSED void **state)
{
    fprintf(stderr, "last: fault %d at write %d, withdraws %d, deadly step %d\n", trial.fault,
            trial.faulty_write, trial.withdraws, trial.deadly_step);
    return 0;
}

/* Returns how often control was killed. */
static int run_with_kills(struct trial wanted)
{
    int n_kills = 0;
    wanted.deadly_step = NEVER;
    run_trial(wanted);
    int n_steps = getenv("KERF_THOROUGH") ? trial.n_steps : 0;
    for (wanted.deadly_step = ALWAYS; wanted.deadly_step < n_steps; wanted.deadly_step++) {
        assert_true(run_trial(wanted) && trial.n_kills);
        n_kills += trial.n_kills;
    }
    return n_kills;
}

static void run_all(bool is_redfish, int n_writes)
{
    run_trial((struct trial){is_redfish, .faulty_write = INT32_MAX, .deadly_step = NEVER});
    assert_int_equal(trial.n_writes, n_writes);
    int n_kills = 0;
    for (int fault = 0; fault < (is_redfish ? N_FAULT_KINDS : OVERTAKEN); fault++) {
        for (int at = 0; at < n_writes; at++) {
            struct trial wanted = {is_redfish, .fault = fault, .faulty_write = at};
            n_kills += run_with_kills(wanted);
            /* With no write after it, an overtaken one would never arrive. */
            wanted.withdraws = true;
            if (fault != OVERTAKEN && at < n_writes / 2)
                n_kills += run_with_kills(wanted);
        }
    }
    printf("%d kills\n", n_kills);
}

TEST(no_fault_of_redfish_leaks_a_card_or_a_reservation_or_pulls_a_card_from_a_pod)
{
    run_all(true, 8);
}

TEST(no_fault_of_sunfish_leaks_a_card_or_pulls_one_from_a_pod)
{
    run_all(false, 5);
}

#define TRIALS(name) cmocka_unit_test_teardown(name, say_which_trial)
RUN_TESTS(TRIALS(no_fault_of_redfish_leaks_a_card_or_a_reservation_or_pulls_a_card_from_a_pod),
          TRIALS(no_fault_of_sunfish_leaks_a_card_or_pulls_one_from_a_pod))
