/*
 * Seeded histories of resizes that race with binds, deletions, allocations and kills.
 *
 * Control's ledger, cycle and resizer are real, and so are the agent's files. Around them is a
 * model of an API server whose watches lag and whose writes land late, also after their sender has
 * died.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "features/resize/controller/controller.h"
#include "features/resize/model/names.h"
#include "net/loop.h"
#include "teams.h"
#include "vendor/nvidia/agent/container_limits.h"
#include "vendor/nvidia/agent/resizes.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/resize_order.h"

extern const struct module quota_module, resize_module;
USE_MODULES(&nvidia_module, &quota_module, &resize_module)

enum { N_SEEDS = 30, N_STEPS = 1200, N_PODS = 8, CARD_MIB = 16384, QUOTA_MIB = 28000 };

#define SPEC                      \
    "'containers':[" WITH_LIMITS( \
        "c", "'nvidia.com/gpu':1,'nvidia.com/gpumem':%d,'nvidia.com/gpucores':10") "]"

/* Stand-ins for the clock, the timers and the API client */

struct timer {
    loop_fn *fire;
    void *arg;
    int64_t due; /* 0 while it is not set */
    struct timer *next;
};

/* A control that has been killed is not freed, so it stays within reach of this list. */
static struct replica {
    struct control control;
    void *state;
    struct timer *timers;
    size_t pods_seen, nodes_seen;
    bool was_acting;
    struct replica *earlier;
} * leader;

static struct api_model {
    uint64_t seed;
    int64_t now, version;
    json_t *pods, *node;              /* the pods are by name */
    json_t *pod_events, *node_events; /* a name stands for that pod's deletion */
    struct flying_write {
        struct replica *sender;
        char *name;
        json_t *body;
        bool is_bind;
        kube_done_fn *done;
        void *arg;
    } * writes;
    size_t n_writes;
    int n_made;
} api = {.now = 1000000};

static struct {
    int resized, refused_by_agent, refused_by_control, landed_after_death, binds, agent_kills;
} seen;

int64_t now_ms(void)
{
    return api.now;
}

int64_t backoff_ms(UNUSED int failures, int64_t first, UNUSED int64_t most)
{
    return first;
}

struct timer *timer_new(loop_fn *fire, void *arg)
{
    struct timer *timer = NEW(timer);
    *timer = (struct timer){fire, arg, 0, leader->timers};
    return leader->timers = timer;
}

void timer_set(struct timer *timer, int64_t delay_ms)
{
    timer->due = api.now + max64(delay_ms, 0);
}

void timer_set_by(struct timer *timer, int64_t delay_ms)
{
    if (!timer->due || timer->due > api.now + delay_ms)
        timer_set(timer, delay_ms);
}

void timer_free(struct timer *timer)
{
    if (timer)
        *timer = (struct timer){.next = timer->next};
}

void event_raise(UNUSED struct kube *kube, UNUSED struct object_ref ref, UNUSED bool warning,
                 const char *reason, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    seen.resized += streq(reason, "Resized");
    seen.refused_by_agent += strstr(text, "it uses") != NULL;
    seen.refused_by_control += strstr(text, "more are needed") != NULL;
}

struct informer *informer_start(UNUSED struct kube *kube, UNUSED const struct informer_spec *spec)
{
    return NULL;
}

bool informer_is_synced(UNUSED const struct informer *informer)
{
    return true;
}

void kube_write(UNUSED struct kube *kube, UNUSED const char *method, const char *path, json_t *body,
                kube_done_fn *done, void *arg)
{
    *APPEND(api.writes, api.n_writes) =
        (struct flying_write){leader, xstrdup(basename(path)), body, false, done, arg};
}

static unsigned roll(unsigned bound)
{
    return test_random(&api.seed, bound);
}

/* The API server */

static void store_pod(json_t *pod)
{
    json_t *metadata = json_at(pod, "metadata");
    json_object_set_new(metadata, "resourceVersion", json_sprintf("%" PRId64, ++api.version));
    json_object_set(api.pods, json_text_at(metadata, "name"), pod);
    json_array_append_new(api.pod_events, json_deep_copy(pod));
}

static int patch_pod(const char *name, const json_t *patch)
{
    json_t *pod = json_at(api.pods, name), *value;
    const char *version = json_text_at(patch, "metadata", "resourceVersion"), *key;
    if (!pod)
        return 404;
    if (version && !streq(version, json_text_at(pod, "metadata", "resourceVersion")))
        return 409;
    json_object_foreach (json_at(patch, "metadata", "annotations"), key, value) {
        if (json_is_null(value))
            json_object_del(json_at(pod, "metadata", "annotations"), key);
        else
            json_object_set(json_at(pod, "metadata", "annotations"), key, value);
    }
    store_pod(pod);
    return 200;
}

/* The binds of a dead leader never land, since control/lead.c sees to that. */
static void land_write(size_t index, bool loses_reply)
{
    struct flying_write write = api.writes[index];
    api.writes[index] = api.writes[--api.n_writes];
    AUTO_FREE char *name = write.name;
    AUTO_JSON *body = write.body;
    if (write.is_bind) {
        seen.binds += write.sender == leader;
        if (write.sender == leader)
            store_pod(body);
        return;
    }
    int status = patch_pod(name, body);
    seen.landed_after_death += status == 200 && write.sender != leader &&
                               json_text_at(body, "metadata", "annotations", POD_RESIZING);
    if (loses_reply)
        status = 0;
    if (write.sender == leader)
        write.done(write.arg, &(struct kube_reply){.ok = status == 200, .status = status});
    else
        free(write.arg);
}

/* Control */

static void control_put_pod(const json_t *event)
{
    struct ledger *ledger = &leader->control.ledger;
    if (json_is_string(event))
        ledger_remove_pod(ledger, json_string_value(event));
    else
        resize_control.pod_changed(leader->state,
                                   ledger_put_pod(ledger, pod_read(event, test_settings())));
}

static void control_list(void)
{
    const char *name;
    json_t *pod;
    for (; leader->pods_seen < json_array_size(api.pod_events); leader->pods_seen++)
        if (json_is_string(json_array_get(api.pod_events, leader->pods_seen)))
            control_put_pod(json_array_get(api.pod_events, leader->pods_seen));
    json_object_foreach (api.pods, name, pod)
        control_put_pod(pod);
}

static void control_take_over(void)
{
    struct replica *earlier = leader;
    if (earlier) {
        ledger_done(&earlier->control.ledger);
        earlier->control.ledger = (struct ledger){0};
    }
    leader = NEW(replica);
    leader->earlier = earlier;
    leader->nodes_seen = json_array_size(api.node_events);
    struct control *control = &leader->control;
    control->module_states[module_index(&resize_module)] = leader->state =
        resize_control.start(control, NULL);
    put_cards(&control->ledger, "n", 2, CARD_MIB / 1024);
    AUTO_JSON *quota = test_json("{'spec':{'hard':{'limits.nvidia.com/gpumem':'%d'}}}", QUOTA_MIB);
    put_quota_object(&control->ledger, "/resourcequotas", "ns", "q", quota);
    resize_control.node_changed(leader->state, "n", api.node);
    control_list();
    resize_control.fence(leader->state);
}

static void control_work(void)
{
    bool was_acting = leader->was_acting;
    leader->was_acting = control_may_act(&leader->control);
    if (leader->was_acting && !was_acting)
        resize_control.resume(leader->state);
    for (struct timer *timer = leader->timers; timer; timer = timer->next) {
        if (timer->due && timer->due <= api.now) {
            timer->due = 0;
            timer->fire(timer->arg);
        }
    }
}

static void control_watch(bool of_pods)
{
    if (of_pods && leader->pods_seen < json_array_size(api.pod_events))
        control_put_pod(json_array_get(api.pod_events, leader->pods_seen++));
    if (!of_pods && leader->nodes_seen < json_array_size(api.node_events))
        resize_control.node_changed(leader->state, "n",
                                    json_array_get(api.node_events, leader->nodes_seen++));
}

static void control_bind(void)
{
    struct ledger *ledger = &leader->control.ledger;
    if (!control_may_act(&leader->control) || HASH_COUNT(ledger->pod_infos) >= N_PODS)
        return;
    int mib = 1000 + (int)roll(6000);
    AUTO_FREE char *name = xprintf("p%d", api.n_made++), *spec = xprintf(SPEC, mib);
    const char *booking = test_place(ledger, ledger->nodes, test_pod(name, "", spec));
    if (!ledger_pod(ledger, name)->allocations) {
        ledger_remove_pod(ledger, name);
        return;
    }
    json_t *pod = test_json(
        "{'metadata':{'name':'%s','uid':'%s','namespace':'ns','annotations':{"
        "'" POD_DEVICES_ALLOCATED
        "':'%s'}},'spec':{'nodeName':'n',%s},'status':{'phase':'Running','startTime':'x'}}",
        name, name, booking, spec);
    *APPEND(api.writes, api.n_writes) =
        (struct flying_write){leader, MOVE(name), pod, .is_bind = true};
}

/* The node */

static struct {
    char root[32];
    struct store store;
    size_t pods_seen;
    json_t *pods;      /* as the agent has seen them */
    json_t *processes; /* by pod: the descriptor of its usage file, which has slot 0 locked */
} host;

static char *file_of(const char *name, const char *file)
{
    return xprintf("%s/containers/%s_c/%s", host.root, name, file);
}

static struct device_amounts limit_of(const char *name)
{
    AUTO_FREE char *path = file_of(name, "grant/limits");
    AUTO(buf) text = {0};
    struct error err;
    assert_int_equal(file_read(path, 4096, &text, &err), 0);
    char *rest = strstr(text.data, "card ") + strlen("card n0");
    int64_t memory = strtol(rest, &rest, 10);
    return (struct device_amounts){1, memory, strtol(rest, NULL, 10)};
}

#define CHARGE_AT offsetof(struct usage_file, cards[0].bytes[0])

static int64_t used_by(const char *name)
{
    uint64_t bytes = 0;
    assert_true(pread((int)json_int_at(host.processes, name), &bytes, sizeof bytes, CHARGE_AT) >=
                0);
    return (int64_t)(bytes >> 20);
}

static void allocate(const char *name)
{
    uint64_t bytes = (uint64_t)roll((unsigned)limit_of(name).memory + 1) << 20;
    assert_int_equal(
        pwrite((int)json_int_at(host.processes, name), &bytes, sizeof bytes, CHARGE_AT),
        sizeof bytes);
}

static void start_process(const char *name, const char *folder)
{
    struct error err;
    AUTO_FREE char *path = file_of(name, "usage");
    int fd = open(path, O_RDWR);
    assert_int_equal(store_note_mounted(folder, true, &err), 0);
    assert_int_equal(write(fd, &(uint64_t){USAGE_MAGIC}, 8), 8);
    assert_int_equal(ftruncate(fd, sizeof(struct usage_file)), 0);
    assert_int_equal(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = 1}), 0);
    json_object_set_new(host.processes, name, json_integer(fd));
}

static void serve_pod(const struct pod *pod, json_t *answers)
{
    struct error err;
    AUTO_FREE char *folder = store_container_folder(host.root, pod->uid, "c");
    const struct resize_order *order = resize_order_of(pod);
    if (!order) {
        struct container_limits limits = limits_of_container(pod, pod->requests, test_settings());
        assert_int_equal(store_repair_container(&host.store, folder, &limits, &err), 0);
        free(limits.cards);
        if (!json_at(host.processes, pod->uid))
            start_process(pod->uid, folder);
        return;
    }
    struct container_resize *resize = NEW(container_resize);
    *resize = (struct container_resize){
        xstrdup(pod->uid), order->id, .n_cards = 1,
        .cards = {{order->from.items->memory, order->to.items->memory, 0}}};
    for (enum resize_stage stage = 0; stage < N_RESIZE_STAGES; stage++)
        resize->limits[stage] = limits_at_stage(pod, pod->requests, stage, test_settings());
    if (!roll(8))
        error_write(&resize->why_not, "its card is unhealthy just now");
    assert_int_equal(store_resize(&host.store, folder, resize, &err), 0);
    resizes_end(resize, answers);
}

static void agent_pass(bool dies_before_publishing)
{
    AUTO_JSON *answers = json_object();
    const char *name;
    json_t *object;
    json_object_foreach (host.pods, name, object) {
        struct pod *pod = pod_read(object, test_settings());
        serve_pod(pod, answers);
        pod_free(pod);
    }
    seen.agent_kills += dies_before_publishing && json_object_size(answers);
    AUTO_FREE char *text = json_write(answers);
    json_t *annotations = json_at(api.node, "metadata", "annotations");
    if (dies_before_publishing || streq(text, json_text_at(annotations, NODE_RESIZE_ANSWERS)))
        return;
    json_object_set_new(annotations, NODE_RESIZE_ANSWERS, json_string(text));
    json_array_append_new(api.node_events, json_deep_copy(api.node));
}

static void agent_watch(void)
{
    if (host.pods_seen == json_array_size(api.pod_events))
        return;
    json_t *event = json_array_get(api.pod_events, host.pods_seen++);
    if (json_is_string(event))
        json_object_del(host.pods, json_string_value(event));
    else
        json_object_set(host.pods, json_text_at(event, "metadata", "name"), event);
}

/* Users */

static const char *any_running_pod(void)
{
    const char *name, *chosen = NULL;
    json_t *pod;
    unsigned count = 0;
    json_object_foreach (api.pods, name, pod)
        if (json_at(host.processes, name) && !roll(++count))
            chosen = name;
    return chosen;
}

static void ask_resize(const char *name)
{
    int mib = 500 + (int)roll(11000), cores = (int)roll(70);
    AUTO_JSON *patch =
        test_json("{'metadata':{'annotations':{'" POD_RESIZE "':'c=%d,%d'}}}", mib, cores);
    patch_pod(name, patch);
}

static void delete_pod(const char *name)
{
    json_array_append_new(api.pod_events, json_string(name));
    json_object_del(api.pods, name);
}

/* The history */

static void check(bool is_settled)
{
    struct device_amounts sums[2] = {0};
    const char *name;
    json_t *object;
    json_object_foreach (api.pods, name, object) {
        struct pod *pod = pod_read(object, test_settings());
        struct device_amounts booked = device_allocation_amounts(pod->allocated.items);
        device_amounts_add(&sums[pod->allocated.items->uuid[1] - '0'], booked);
        pod_free(pod);
        if (!json_at(host.processes, name))
            continue;
        struct device_amounts limit = limit_of(name);
        assert_true(used_by(name) <= limit.memory);
        assert_true(limit.memory <= booked.memory && limit.cores <= booked.cores);
        const json_t *annotations = json_at(object, "metadata", "annotations");
        if (is_settled)
            assert_true(device_amounts_equal(limit, booked) && !json_at(annotations, POD_RESIZE) &&
                        !json_at(annotations, POD_RESIZING));
    }
    assert_true(sums[0].memory + sums[1].memory <= QUOTA_MIB);
    for (size_t i = 0; i < LENGTH(sums); i++) {
        assert_true(sums[i].memory <= CARD_MIB && sums[i].cores <= 100);
        if (is_settled)
            assert_true(device_amounts_equal(
                sums[i], node_cards(leader->control.ledger.nodes)->items[i].used));
    }
}

/* A dead leader's write is slow, so that its successor has time to sell the room. */
static void land_some_write(void)
{
    size_t index = roll((unsigned)api.n_writes);
    if (api.writes[index].sender == leader || !roll(2))
        land_write(index, !roll(10));
}

static bool is_order_in_flight(void)
{
    for (size_t i = 0; i < api.n_writes; i++)
        if (api.writes[i].sender == leader &&
            json_text_at(api.writes[i].body, "metadata", "annotations", POD_RESIZING))
            return true;
    return false;
}

/* While an order is on its way, the things that could go wrong with it are made likelier. */
static void disturb_order(void)
{
    unsigned dice = roll(12);
    if (dice == 0)
        control_take_over();
    else if (dice == 1)
        control_list();
    if (dice < 4)
        control_bind();
}

static void take_step(void)
{
    const char *name = any_running_pod();
    unsigned dice = roll(100);
    api.now += 5;
    control_work();
    if (is_order_in_flight())
        disturb_order();
    if (dice < 35)
        control_watch(dice < 25);
    else if (dice < 55 && api.n_writes)
        land_some_write();
    else if (dice >= 55 && dice < 75)
        agent_watch();
    else if (dice >= 75 && dice < 83)
        agent_pass(!roll(3));
    else if (dice >= 83 && dice < 85)
        control_bind();
    else if (dice >= 85 && dice < 93 && name)
        allocate(name);
    else if (dice >= 93 && dice < 97 && name)
        ask_resize(name);
    else if (dice == 97 && name)
        delete_pod(name);
    else if (dice == 98 && !roll(4))
        control_take_over();
}

static void settle(void)
{
    for (int round = 0; round < 15; round++) {
        api.now += 1000;
        while (api.n_writes)
            land_write(0, false);
        while (leader->pods_seen < json_array_size(api.pod_events) ||
               leader->nodes_seen < json_array_size(api.node_events))
            control_watch(roll(2));
        for (int i = 0; i < 3; i++)
            control_work();
        while (host.pods_seen < json_array_size(api.pod_events))
            agent_watch();
        agent_pass(false);
    }
}

static void run_history(uint64_t seed)
{
    api.seed = seed;
    AUTO_JSON *all = test_json("[{},[],{'metadata':{'annotations':{}}},[],{},{}]");
    json_t **parts[] = {&api.pods,        &api.pod_events, &api.node,
                        &api.node_events, &host.pods,      &host.processes};
    for (size_t i = 0; i < LENGTH(parts); i++)
        *parts[i] = json_array_get(all, i);
    host.pods_seen = 0;
    snprintf(host.root, sizeof host.root, "/tmp/kerf-resize-XXXXXX");
    host.store.folder = mkdtemp(host.root);
    control_take_over();
    for (int step = 0; step < N_STEPS; step++) {
        take_step();
        check(false);
    }
    settle();
    check(true);
    const char *name;
    json_t *fd;
    json_object_foreach (host.processes, name, fd)
        close((int)json_integer_value(fd));
    struct error err;
    assert_int_equal(file_remove_tree(host.root, &err), 0);
}

TEST(racing_resizes_binds_and_kills_overbook_nothing)
{
    for (uint64_t seed = 1; seed <= N_SEEDS; seed++)
        run_history(seed);
    printf("%d resized, %d refused by the agent and %d by control, %d binds, %d orders of dead "
           "leaders, %d agents killed with an answer\n",
           seen.resized, seen.refused_by_agent, seen.refused_by_control, seen.binds,
           seen.landed_after_death, seen.agent_kills);
    assert_true(seen.resized > N_SEEDS && seen.binds > N_SEEDS);
    assert_true(seen.refused_by_agent && seen.refused_by_control && seen.landed_after_death &&
                seen.agent_kills);
}

RUN_TESTS(T(racing_resizes_binds_and_kills_overbook_nothing))
