/*
 * Control's own filter and queues on a virtual clock, with the writes counted. These definitions
 * stand in for the library's, so meson.build links a program that includes this to allow that.
 */
#pragma once

#include "api/extender/extender.h"
#include "core/names.h"
#include "net/loop.h"
#include "support.h"

struct timer {
    loop_fn *fire;
    void *arg;
    int64_t due; /* 0 while it is not set */
    struct timer *next;
};

/* Nothing that a test made is freed, so it all stays within reach of this list. */
static struct world {
    struct control control;
    struct extender extender;
    struct timer *timers;
    json_t *call, *answer; /* kube-scheduler makes this call again whenever a pod is requeued */
    int requeues, evictions;
    int write_status; /* of every answer of the API server */
    bool is_requeued;

    /* If it is set, it gets each request first, and returns the answer, or NULL to pass it on. */
    json_t *(*serve)(const char *method, const char *path, const json_t *body);
    struct world *earlier;
} * world;

static int64_t virtual_ms = 1000000;

int64_t now_ms(void)
{
    return virtual_ms;
}

struct timer *timer_new(loop_fn *fire, void *arg)
{
    struct timer *timer = NEW(timer);
    *timer = (struct timer){fire, arg, 0, world->timers};
    return world->timers = timer;
}

void timer_set(struct timer *timer, int64_t delay_ms)
{
    timer->due = virtual_ms + max64(delay_ms, 0);
}

void timer_set_by(struct timer *timer, int64_t delay_ms)
{
    if (!timer->due || timer->due > virtual_ms + delay_ms)
        timer_set(timer, delay_ms);
}

void timer_free(struct timer *timer)
{
    if (timer)
        *timer = (struct timer){.next = timer->next};
}

void call_reply(UNUSED struct extender_call *call, json_t *body)
{
    json_decref(world->answer);
    world->answer = body;
}

void event_raise(UNUSED struct kube *kube, UNUSED struct object_ref ref, UNUSED bool warning,
                 UNUSED const char *reason, UNUSED const char *format, ...)
{
}

bool informer_is_synced(UNUSED const struct informer *informer)
{
    return true;
}

static void answer_write(kube_done_fn *done, void *arg, int status)
{
    done(arg, &(struct kube_reply){.ok = status == 200, .status = status});
}

void kube_write(UNUSED struct kube *kube, const char *method, const char *path, json_t *body,
                kube_done_fn *done, void *arg)
{
    AUTO_JSON *served = world->serve ? world->serve(method, path, body) : NULL;
    if (served) {
        AUTO(buf) text = {0};
        AUTO_FREE char *encoded = json_write(served);
        buf_printf(&text, "%s", encoded);
        json_decref(body);
        done(arg, &(struct kube_reply){.ok = true, .status = 200, .body = &text});
        return;
    }
    bool is_requeue = json_at(body, "metadata", "annotations", POD_RETRY);
    bool fails = world->write_status >= 500;
    world->requeues += is_requeue && !fails;
    world->is_requeued |= is_requeue && !fails;
    json_decref(body);
    answer_write(done, arg, fails ? world->write_status : 200);
}

void kube_evict(UNUSED struct kube *kube, UNUSED const char *namespace, UNUSED const char *name,
                UNUSED const char *uid, kube_done_fn *done, void *arg)
{
    world->evictions += world->write_status == 200;
    answer_write(done, arg, world->write_status);
}

static struct ledger *new_world(void)
{
    struct world *earlier = world;
    world = NEW(world);
    world->earlier = earlier;
    world->write_status = 200;
    world->extender.control = &world->control;
    world->control.settings = *test_settings();
    requeue_start(&world->control);
    return &world->control.ledger;
}

static void call_filter(void)
{
    serve_filter(&(struct extender_call){
        .extender = &world->extender, .control = &world->control, .body = world->call});
}

/* Brings a pod of priority 10. Each of the nodes' names ends in a comma. */
static inline struct pod_info *schedule(const char *nodes, const char *spec)
{
    world->call = test_json("{'NodeNames':'%s','Pod':{'metadata':{'name':'p','uid':'p',"
                            "'namespace':'ns'},'spec':{'priority':10,%s}}}",
                            nodes, spec);
    struct pod_info *info = ledger_put_pod(&world->control.ledger,
                                           pod_read(json_at(world->call, "Pod"), test_settings()));
    call_filter();
    return info;
}

static bool fire_timers(void)
{
    bool any = false;
    for (struct timer *timer = world->timers; timer; timer = timer->next) {
        if (timer->due && timer->due <= virtual_ms) {
            timer->due = 0;
            timer->fire(timer->arg);
            any = true;
        }
    }
    return any;
}

static void pass_seconds(int seconds)
{
    for (int tick = 0; tick < 4 * seconds; tick++, virtual_ms += 250) {
        ledger_expire(&world->control.ledger, virtual_ms);
        requeue_scan(&world->control);
        while (fire_timers())
            continue;
        if (world->is_requeued && world->call)
            call_filter();
        world->is_requeued = false;
    }
}
