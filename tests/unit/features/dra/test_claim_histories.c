/*
 * Claims and shares over random histories, judged by the stored objects. The two watches lag, each
 * on its own, and control is killed at any step. KERF_THOROUGH runs thousands of histories.
 */
#include <inttypes.h>

#include "claim_cluster.h"

enum { N_NODES = 2, N_CARDS = 2, CARD_MIB = 16384, N_PODS = 14, N_SHARED = 3, N_STEPS = 500 };
enum { N_CLAIMS = N_PODS + N_SHARED, NONE = -1 };

/* An object as the API server has it. A watch's event is a copy of it. */
struct stored_pod {
    bool exists, is_leaving;
    int life, priority, share_mib;
    bool has_own_claim; /* that of its own number */
    int shared_claim;
    int node, card; /* once it is bound */
};

struct stored_claim {
    int version, mib, count;
    json_t *status; /* NULL unless it is allocated */
};

struct watch_event {
    int index;
    struct stored_pod pod;
    struct stored_claim claim;
    struct watch_event *next;
};

struct claim_model {
    struct ledger ledger;
    struct stored_pod pods[N_PODS];
    struct stored_claim claims[N_CLAIMS];
    struct watch_event *pod_events, *claim_events;
    uint64_t history, seed;
    int version;
};

static struct {
    int binds, joins, evictions, torn_binds, clearings;
} seen;

#define require(model, condition)                                              \
    do {                                                                       \
        if (!(condition))                                                      \
            fail_msg("history %" PRIu64 ": %s", (model)->history, #condition); \
    } while (0)

struct short_text {
    char text[32];
};

static struct short_text pod_name(int index, const struct stored_pod *pod)
{
    struct short_text name;
    snprintf(name.text, sizeof name.text, "ns-p%d.%d", index, pod->life);
    return name;
}

static struct short_text name_of_claim(int index)
{
    struct short_text name;
    snprintf(name.text, sizeof name.text, "ns-c%d", index);
    return name;
}

static struct pod_info *info_of(const struct claim_model *model, int index)
{
    return ledger_pod(&model->ledger, pod_name(index, &model->pods[index]).text);
}

static void show_pod(struct ledger *ledger, int index, const struct stored_pod *pod)
{
    struct short_text name = pod_name(index, pod);
    if (!pod->exists) {
        ledger_remove_pod(ledger, name.text);
        return;
    }
    AUTO(buf) claims = {0}, limits = {0}, booking = {0};
    if (pod->has_own_claim)
        buf_join(&claims, ",", name_of_claim(index).text);
    if (pod->shared_claim != NONE)
        buf_join(&claims, ",", name_of_claim(pod->shared_claim).text);
    if (pod->share_mib)
        buf_printf(&limits, "'nvidia.com/gpu':1,'nvidia.com/gpumem':%d", pod->share_mib);
    if (pod->share_mib && pod->node != NONE)
        buf_printf(&booking, "'hami.io/vgpu-devices-allocated':';%c%d,NVIDIA,%d,0:;'",
                   'a' + pod->node, pod->card, pod->share_mib);
    const char node[] = {(char)('a' + pod->node), 0};
    USER(ledger, name.text, buf_text(&claims), pod->node == NONE ? NULL : node,
         .annotations = booking.data, .limits = limits.data, .priority = pod->priority,
         .is_leaving = pod->is_leaving);
}

static json_t *claim_object(int index, const struct stored_claim *claim)
{
    json_t *object = test_json(
        "{'metadata':{'uid':'uid-%d','resourceVersion':'%d','finalizers':['" CLAIM_FINALIZER "']},"
        "'spec':{'devices':{" CARD(",'count':%d" MEMORY("%dMi")) "}}}",
        index, claim->version, claim->count, claim->mib);
    if (claim->status)
        json_object_set(object, "status", claim->status);
    return object;
}

static void show_claim(struct ledger *ledger, int index, const struct stored_claim *claim)
{
    put_object(ledger, "/resourceclaims", "ns", name_of_claim(index).text,
               claim_object(index, claim));
}

static void add_event(struct watch_event **events, struct watch_event event)
{
    while (*events)
        events = &(*events)->next;
    *events = memcpy(NEW(watch_event), &event, sizeof event);
}

static void note_pod(struct claim_model *model, int index)
{
    add_event(&model->pod_events, (struct watch_event){index, .pod = model->pods[index]});
}

/* Takes `status`. */
static void store_status(struct claim_model *model, int index, json_t *status)
{
    struct stored_claim *claim = &model->claims[index];
    json_decref(claim->status);
    claim->status = status;
    claim->version = ++model->version;
    json_incref(status);
    add_event(&model->claim_events, (struct watch_event){index, .claim = *claim});
}

/* With no ledger, the event is lost. */
static void deliver(struct ledger *ledger, struct watch_event **events)
{
    AUTO_FREE struct watch_event *event = *events;
    if (!event)
        return;
    *events = event->next;
    if (ledger && event->claim.version)
        show_claim(ledger, event->index, &event->claim);
    else if (ledger)
        show_pod(ledger, event->index, &event->pod);
    json_decref(event->claim.status);
}

static void deliver_all(struct claim_model *model, struct ledger *ledger)
{
    while (model->pod_events || model->claim_events)
        deliver(ledger, test_random(&model->seed, 2) ? &model->pod_events : &model->claim_events);
}

/* A new leader lists all, in any order. */
static void start_control(struct claim_model *model)
{
    deliver_all(model, NULL);
    ledger_done(&model->ledger);
    model->ledger = claim_ledger();
    for (unsigned turn = 0, first = test_random(&model->seed, 3); turn < 3; turn++) {
        unsigned kind = (first + turn) % 3;
        for (int i = 0; kind == 0 && i < N_NODES; i++)
            put_cards(&model->ledger, (char[]){(char)('a' + i), 0}, N_CARDS, CARD_MIB / 1024);
        for (int i = 0; kind == 1 && i < N_PODS; i++)
            show_pod(&model->ledger, i, &model->pods[i]);
        for (int i = 0; kind == 2 && i < N_CLAIMS; i++)
            show_claim(&model->ledger, i, &model->claims[i]);
    }
}

static void create_pod(struct claim_model *model, int index)
{
    struct stored_pod *pod = &model->pods[index];
    unsigned parts = 1 + test_random(&model->seed, 7);
    *pod = (struct stored_pod){.exists = true,
                               .life = pod->life + 1,
                               .priority = (int)test_random(&model->seed, 3),
                               .share_mib = parts & 1 ? 3000 : 0,
                               .has_own_claim = parts & 2,
                               .shared_claim = NONE,
                               .node = NONE};
    if (parts & 4)
        pod->shared_claim = N_PODS + (int)test_random(&model->seed, N_SHARED);
    note_pod(model, index);
}

static void filter_pod(struct claim_model *model, struct pod_info *info)
{
    if (info->allocations &&
        (victims_remain(&model->ledger, info) || assumed_is_valid(info->allocations, 0)))
        return;
    run_cycle(&model->ledger, info, NULL);
    for (int i = 0; i < N_PODS; i++) {
        struct stored_pod *pod = &model->pods[i];
        if (!pod->exists || pod->is_leaving || !strings_has(&info->victims, pod_name(i, pod).text))
            continue;
        require(model, pod->priority < info->pod->priority);
        pod->is_leaving = true;
        note_pod(model, i);
        seen.evictions++;
    }
}

static void show_reply(struct claim_model *model, int index)
{
    AUTO_JSON *object = claim_object(index, &model->claims[index]);
    AUTO_FREE char *key = xprintf("ns/%s", name_of_claim(index).text);
    claims_put_reply(&model->ledger, key, object);
}

static int index_of_claim(const struct claim *claim)
{
    return (int)strtol(claim_name(claim) + strlen("ns-c"), NULL, 10);
}

static void write_claim(struct claim_model *model, struct pod_info *info, struct bind_step step)
{
    int index = index_of_claim(step.use->claim);
    const struct stored_claim *stored = &model->claims[index];
    if (stored->version == step.use->claim->version && step.type == STEP_ALLOCATE) {
        require(model, !stored->status);
        store_status(model, index, bind_status(info->allocations, step.use));
    } else if (stored->version == step.use->claim->version) {
        require(model, step.type == STEP_RESERVE);
        json_t *status = json_deep_copy(stored->status);
        json_array_append_new(json_at(status, "reservedFor"), bind_consumer(info->pod));
        store_status(model, index, status);
        seen.joins++;
    }
    if (test_random(&model->seed, 12)) {
        show_reply(model, index);
        return;
    }
    seen.torn_binds++;
    start_control(model);
}

static void take_bind_step(struct claim_model *model, int index, struct pod_info *info)
{
    struct stored_pod *pod = &model->pods[index];
    const struct allocation *assumed = info->allocations;
    if (!assumed || victims_remain(&model->ledger, info) || !assumed_is_valid(assumed, 0))
        return;
    ledger_set_victims(&model->ledger, info, NULL);
    struct bind_step step = info->pod->rules ? bind_next_step(info) : (struct bind_step){0};
    if (step.type != STEP_NONE && step.type != STEP_WAIT)
        write_claim(model, info, step);
    if (step.type != STEP_NONE)
        return;
    require(model, assumed->assumed.count == (pod->share_mib > 0));
    pod->node = assumed->node->name[0] - 'a';
    if (pod->share_mib)
        pod->card = assumed->assumed.items[0].uuid[1] - '0';
    note_pod(model, index);
    seen.binds++;
}

/* As the controller manager does. */
static void release_claim(struct claim_model *model, int index)
{
    json_t *status = json_deep_copy(model->claims[index].status), *live = json_array();
    for_each_json (consumer, json_at(status, "reservedFor"))
        for (int i = 0; i < N_PODS; i++)
            if (model->pods[i].exists &&
                streq(json_text_at(consumer, "uid"), pod_name(i, &model->pods[i]).text))
                json_array_append(live, consumer);
    size_t n_live = json_array_size(live);
    bool has_changed = n_live < json_array_size(json_at(status, "reservedFor"));
    json_object_set_new(status, "reservedFor", live);
    if (has_changed)
        store_status(model, index, n_live ? json_incref(status) : NULL);
    json_decref(status);
}

static bool uses_claim(const struct claim_model *model, int pod, int claim)
{
    const struct stored_pod *stored = &model->pods[pod];
    return stored->exists &&
           (stored->shared_claim == claim || (stored->has_own_claim && pod == claim));
}

/* Control changes the claim's pods first, and so learns if one has been bound. */
static void clear_if_stranded(struct claim_model *model, int index)
{
    const struct claim *claim = find_claim(&model->ledger, name_of_claim(index).text);
    if (!claim_is_stranded(&model->ledger, claim) || claim->version != model->claims[index].version)
        return;
    for (int i = 0; i < N_PODS; i++)
        if (model->pods[i].node != NONE &&
            strings_has(&claim->reserved_for, pod_name(i, &model->pods[i]).text))
            return;
    store_status(model, index, NULL);
    show_reply(model, index);
    seen.clearings++;
}

static void sum_stored(const struct claim_model *model, int used[N_NODES][N_CARDS])
{
    for (int i = 0; i < N_PODS; i++)
        if (model->pods[i].exists && model->pods[i].node != NONE)
            used[model->pods[i].node][model->pods[i].card] += model->pods[i].share_mib;
    for (int c = 0; c < N_CLAIMS; c++) {
        const json_t *config = json_at(model->claims[c].status, "allocation", "devices", "config");
        const json_t *results =
            json_at(json_array_get(config, 0), "opaque", "parameters", "devices");
        int node = NONE;
        for_each_json (result, results) {
            node = json_text_at(result, "id")[0] - 'a';
            used[node][json_text_at(result, "id")[1] - '0'] += model->claims[c].mib;
        }
        require(model, !results || (int)json_array_size(results) == model->claims[c].count);
        for (int i = 0; i < N_PODS; i++)
            require(model, !uses_claim(model, i, c) || model->pods[i].node == NONE ||
                               model->pods[i].node == node);
    }
}

static void check_room(const struct claim_model *model)
{
    int used[N_NODES][N_CARDS] = {0};
    sum_stored(model, used);
    for (int i = 0; i < N_NODES * N_CARDS; i++)
        require(model, used[i / N_CARDS][i % N_CARDS] <= CARD_MIB);
}

static void take_step(struct claim_model *model)
{
    int index = (int)test_random(&model->seed, N_PODS);
    int claim = (int)test_random(&model->seed, N_CLAIMS);
    struct stored_pod *pod = &model->pods[index];
    struct pod_info *info = info_of(model, index);
    bool waits = pod->exists && pod->node == NONE && info;
    unsigned choice = test_random(&model->seed, 100);
    if (choice < 10 && !pod->exists)
        create_pod(model, index);
    else if (choice < 25 && waits)
        filter_pod(model, info);
    else if (choice >= 25 && choice < 55 && waits)
        take_bind_step(model, index, info);
    else if (choice >= 55 && choice < 75)
        deliver(&model->ledger, choice % 2 ? &model->pod_events : &model->claim_events);
    else if (choice >= 75 && choice < 85)
        release_claim(model, claim);
    else if (choice >= 85 && choice < 90)
        clear_if_stranded(model, claim);
    else if (choice == 99)
        claim_forget_last(&model->ledger, find_claim(&model->ledger, name_of_claim(claim).text));
    else if (choice >= 90 && pod->exists && (pod->is_leaving || choice < 93)) {
        pod->exists = false;
        note_pod(model, index);
    }
}

static void check_ledger(struct claim_model *model)
{
    int used[N_NODES][N_CARDS] = {0};
    deliver_all(model, &model->ledger);
    for (struct pod_info *info = model->ledger.unbound; info; info = info->next)
        ledger_release(&model->ledger, info, NULL);
    sum_stored(model, used);
    for (const struct node *node = model->ledger.nodes; node; node = node->hh.next)
        for (size_t card = 0; card < N_CARDS; card++)
            require(model, used_memory(node, card) == used[node->name[0] - 'a'][card]);
}

static void run_history(uint64_t history)
{
    struct claim_model model = {.history = history, .seed = history};
    for (int i = 0; i < N_CLAIMS; i++)
        model.claims[i] =
            (struct stored_claim){++model.version, 2000 + 1000 * (i % 9), 1 + (i % 5 == 0), NULL};
    start_control(&model);
    for (int round = 0; round < 4; round++) {
        for (int step = 0; step < N_STEPS; step++) {
            take_step(&model);
            check_room(&model);
        }
        check_ledger(&model);
    }
    for (int i = 0; i < N_PODS; i++) {
        model.pods[i].exists = false;
        note_pod(&model, i);
    }
    for (int i = 0; i < N_CLAIMS; i++)
        release_claim(&model, i);
    check_ledger(&model);
    for (int i = 0; i < N_CLAIMS; i++)
        claim_forget_last(&model.ledger, find_claim(&model.ledger, name_of_claim(i).text));
    require(&model, !model.ledger.pod_infos && !dra_state_of(&model.ledger)->unused);
    ledger_done(&model.ledger);
}

TEST(no_history_overbooks_a_card_or_strands_a_claim)
{
    uint64_t last = getenv("KERF_THOROUGH") ? 5000 : 60;
    for (uint64_t history = 1; history <= last; history++)
        run_history(history);
    print_message(
        "%d binds, %d onto shared claims; %d evictions; %d kills within a bind; %d claims "
        "cleared\n",
        seen.binds, seen.joins, seen.evictions, seen.torn_binds, seen.clearings);
    assert_true(seen.joins && seen.evictions && seen.torn_binds && seen.clearings);
}

RUN_TESTS(T(no_history_overbooks_a_card_or_strands_a_claim))
