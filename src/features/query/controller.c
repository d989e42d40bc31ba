/*
 * The keys of the work queue are namespaces, and one run does one thing: it answers the namespace's
 * oldest Query, or deletes what is left over. So namespaces take turns, however many Queries one
 * has.
 */
#include "features/query/controller.h"

#include "base/log.h"
#include "base/metrics.h"
#include "features/query/answer.h"
#include "features/query/worker.h"
#include "inspect/query.h"
#include "kube/queue.h"
#include "net/loop.h"

enum {
    WORKER_LIMIT_MS = 10000,
    LEAST_REST_MS = 50, /* a fork stops the loop for a moment, so there are at most 20 a second */
    KEPT_MS = 60000,
    MOST_QUERIES = 64, /* in a namespace; with more, all of them are deleted */
};

struct query_controller {
    struct control *control;
    struct queue *queue;
    struct timer *rest;

    /* By namespace and then by name, the oldest first: `uid`, `seen` by now_ms(), and `done`. */
    json_t *queries;

    /* The one run at a time */
    struct work *work;
    char *name, *uid;
    int64_t started;

    uint64_t n_answered, n_failed;
};

static const struct field_mask query_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP("deletionTimestamp")),
    KEEP_IN("status", KEEP("done")),
    {0},
};

static void forget(struct query_controller *controller, const char *namespace, const char *name)
{
    json_t *own = json_at(controller->queries, namespace);
    json_object_del(own, name);
    if (!json_object_size(own))
        json_object_del(controller->queries, namespace);
}

static void query_changed(void *arg, const char *key, json_t *object)
{
    struct query_controller *controller = arg;
    AUTO_FREE char *namespace = xstrndup(key, strcspn(key, "/"));
    const char *name = strchr(key, '/'), *uid = json_text_at(object, "metadata", "uid");
    if (!name++ || !text_is_name(namespace) || !text_is_name(name))
        return;
    json_t *known = json_at(controller->queries, namespace, name);
    bool is_going = !uid || json_at(object, "metadata", "deletionTimestamp");
    if (!is_going && streq(json_text_at(known, "uid"), uid)) {
        if (json_is_true(json_at(object, "status", "done")))
            json_object_set_new(known, "done", json_true());
        return;
    }
    forget(controller, namespace, name);
    if (is_going)
        return;
    if (!json_at(controller->queries, namespace))
        json_object_set_new(controller->queries, namespace, json_object());
    json_t *own = json_at(controller->queries, namespace);
    json_object_set_new(own, name,
                        json_pack("{ss sI sb}", "uid", uid, "seen", (json_int_t)now_ms(), "done",
                                  json_is_true(json_at(object, "status", "done"))));
    queue_add(controller->queue, namespace);
}

/* Ends the run, and puts its namespace at the end of the line. */
static void end_run(void *arg)
{
    struct query_controller *controller = arg;
    struct work *work = MOVE(controller->work);
    queue_add(controller->queue, work_key(work));
    work_done(work);
}

/* As long as the run took, so that workers use at most half of a processor. */
static void rest(struct query_controller *controller)
{
    timer_set(controller->rest, max64(now_ms() - controller->started, LEAST_REST_MS));
}

static char *query_path(const struct query_controller *controller, const char *rest_of_path)
{
    AUTO_FREE char *collection = queries_path(work_key(controller->work));
    if (!controller->name)
        return MOVE(collection);
    return xprintf("%s/%s%s", collection, controller->name, rest_of_path);
}

static void on_failure_written(void *controller, UNUSED const struct kube_reply *reply)
{
    rest(controller);
}

static void fail(struct query_controller *controller, const char *why)
{
    log_warn("the Query %s/%s: %s", work_key(controller->work), controller->name, why);
    controller->n_failed++;
    AUTO_FREE char *path = query_path(controller, "/status");
    kube_write(&controller->control->kube, "PATCH", path, query_failure_patch(controller->uid, why),
               on_failure_written, controller);
}

static bool answer(void *arg)
{
    const struct query_controller *controller = arg;
    return query_answer(controller->control, work_key(controller->work), controller->name);
}

static void on_worker_done(void *arg, enum worker_result result)
{
    struct query_controller *controller = arg;
    if (result == WORKER_TIMED_OUT) {
        fail(controller, "the answer took too long");
    } else if (result == WORKER_FAILED) {
        fail(controller, "the answer failed; control's log says why");
    } else {
        controller->n_answered++;
        rest(controller);
    }
}

static void on_deleted(void *arg, const struct kube_reply *reply)
{
    struct query_controller *controller = arg;
    if (!reply->ok && reply->status != 404) {
        work_retry(MOVE(controller->work), reply->why.text);
        return;
    }
    if (!controller->name) { /* the watch will show which have gone */
        timer_set(controller->rest, LEAST_REST_MS);
        return;
    }
    forget(controller, work_key(controller->work), controller->name);
    end_run(controller);
}

/* With no `name`, it deletes all of the namespace's. */
static void delete_queries(struct query_controller *controller, const char *name)
{
    set_string(&controller->name, name);
    AUTO_FREE char *path = query_path(controller, "");
    kube_write(&controller->control->kube, "DELETE", path, NULL, on_deleted, controller);
}

/* Returns false if there is nothing to do at present. */
static bool begin_run(struct query_controller *controller, json_t *own)
{
    if (json_object_size(own) > MOST_QUERIES) {
        delete_queries(controller, NULL);
        return true;
    }
    const char *name;
    json_t *query;
    json_object_foreach (own, name, query) {
        if (now_ms() - json_int_at(query, "seen") >= KEPT_MS) {
            delete_queries(controller, name);
            return true;
        }
        if (json_is_true(json_at(query, "done")))
            continue;
        json_object_set_new(query, "done", json_true());
        set_string(&controller->name, name);
        set_string(&controller->uid, json_text_at(query, "uid"));
        struct error err;
        if (worker_start(answer, on_worker_done, controller, WORKER_LIMIT_MS, &err) < 0)
            fail(controller, err.text);
        return true;
    }
    return false;
}

static void run(void *arg, struct work *work)
{
    struct query_controller *controller = arg;
    json_t *own = json_at(controller->queries, work_key(work));
    if (!own || !control_may_act(controller->control)) {
        work_done(work);
        return;
    }
    controller->work = work;
    controller->started = now_ms();
    if (begin_run(controller, own))
        return;
    const json_t *oldest = json_object_iter_value(json_object_iter(own));
    queue_add_after(controller->queue, work_key(work),
                    max64(json_int_at(oldest, "seen") + KEPT_MS - now_ms(), 1));
    work_done(MOVE(controller->work));
}

static void resume(void *arg)
{
    struct query_controller *controller = arg;
    const char *namespace;
    json_t *own;
    json_object_foreach (controller->queries, namespace, own)
        queue_add(controller->queue, namespace);
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct query_controller *controller = arg;
    metric_single(out, "kerf_queries_answered_total", "Queries that control has answered.",
                  (double)controller->n_answered);
    metric_single(out, "kerf_queries_failed_total", "Queries whose worker failed or took too long.",
                  (double)controller->n_failed);
}

static void *start(struct control *control, UNUSED struct error *err)
{
    static struct query_controller self;
    self = (struct query_controller){control, queue_new("the Queries of", 1, run, &self),
                                     timer_new(end_run, &self), .queries = json_object()};
    const struct informer_spec spec = {.query = {"/apis/" QUERY_API "/queries", NULL, query_mask},
                                       .changed = query_changed,
                                       .arg = &self};
    informer_start(&control->kube, &spec);
    return &self;
}

const struct control_hooks query_control_hooks = {
    .start = start,
    .resume = resume,
    .metrics = write_metrics,
};
