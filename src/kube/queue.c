#include "kube/queue.h"

#include <assert.h>
#include <uthash.h>
#include <utlist.h>

#include "base/log.h"
#include "net/loop.h"

#define NEVER INT64_MAX

struct work {
    char *key;
    struct queue *queue;
    enum { DELAYED, READY, RUNNING } state;
    int64_t again_at; /* when to run again, if the key was added while it ran */
    int failures;
    struct timer *timer; /* NULL until it is first delayed, which most of a long queue never is */
    struct work *prev, *next;
    UT_hash_handle hh;
};

struct queue {
    const char *name;
    int room; /* how many more keys may run now */
    work_fn *run;
    void *arg;
    struct work *by_key, *ready;
    struct timer *pump;
};

static void pump(void *arg)
{
    struct queue *queue = arg;
    struct work *work = queue->ready;
    if (!work || !queue->room)
        return;
    DL_DELETE(queue->ready, work);
    queue->room--;
    work->state = RUNNING;
    work->again_at = NEVER;
    timer_set(queue->pump, 0);
    queue->run(queue->arg, work);
}

static void become_ready(void *arg)
{
    struct work *work = arg;
    work->state = READY;
    DL_APPEND(work->queue->ready, work);
    timer_set_by(work->queue->pump, 0);
}

static struct timer *timer_of(struct work *work)
{
    if (!work->timer)
        work->timer = timer_new(become_ready, work);
    return work->timer;
}

struct queue *queue_new(const char *name, int width, work_fn *run, void *arg)
{
    assert(width > 0);
    struct queue *queue = NEW(queue);
    *queue = (struct queue){name, width, run, arg, .pump = timer_new(pump, queue)};
    return queue;
}

void queue_add_after(struct queue *queue, const char *key, int64_t delay_ms)
{
    struct work *work;
    HASH_FIND_STR(queue->by_key, key, work);
    if (!work) {
        work = NEW(work);
        *work = (struct work){xstrdup(key), .queue = queue};
        HASH_ADD_KEYPTR(hh, queue->by_key, work->key, strlen(key), work);
        if (delay_ms <= 0)
            become_ready(work);
    }
    if (work->state == DELAYED)
        timer_set_by(timer_of(work), delay_ms);
    else if (work->state == RUNNING)
        work->again_at = min64(work->again_at, now_ms() + delay_ms);
}

void queue_add(struct queue *queue, const char *key)
{
    queue_add_after(queue, key, 0);
}

const char *work_key(const struct work *work)
{
    return work->key;
}

static void finish(struct work *work, int64_t again_at)
{
    assert(work->state == RUNNING);
    struct queue *queue = work->queue;
    queue->room++;
    timer_set_by(queue->pump, 0);
    again_at = min64(again_at, work->again_at);
    if (again_at != NEVER) {
        work->state = DELAYED;
        timer_set(timer_of(work), again_at - now_ms());
        return;
    }
    HASH_DEL(queue->by_key, work);
    timer_free(work->timer);
    free(work->key);
    free(work);
}

void work_done(struct work *work)
{
    work->failures = 0;
    finish(work, NEVER);
}

static void back_off(struct work *work)
{
    finish(work, now_ms() + backoff_ms(++work->failures, 100, 10000));
}

void work_retry(struct work *work, const char *why)
{
    log_warn("%s %s: %s; trying again", work->queue->name, work->key, why);
    back_off(work);
}

void work_retry_after(struct work *work, int64_t delay_ms)
{
    work->failures = 0;
    finish(work, now_ms() + delay_ms);
}

void work_written(void *work, const struct kube_reply *reply)
{
    if (reply->ok)
        work_done(work);
    else if (reply->status == 409) /* ordinary: the watch is about to show the newer object */
        back_off(work);
    else
        work_retry(work, reply->why.text);
}
