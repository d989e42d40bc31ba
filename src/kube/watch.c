#include "kube/watch.h"

#include "base/log.h"
#include "base/text.h"
#include "net/loop.h"

enum { MAX_EVENT = 16 << 20, ABSENT_MS = 10000 };

struct watch {
    struct kube *kube;
    struct kube_query query;
    struct json_shape event_shape[3];
    const struct watch_handler *handler;
    void *arg;

    char *version; /* to resume from; NULL when a list is needed */
    bool must_relist, absent;
    struct kube_list *list;
    struct http_call *stream;
    struct buf line;
    struct error stream_error;
    struct timer *next;
    int64_t silence_ms, opened_at;
    int failures;
};

bool watch_is_synced(const struct watch *watch)
{
    return (watch->version || watch->absent) && !watch->must_relist;
}

bool watch_is_absent(const struct watch *watch)
{
    return watch->absent;
}

void watch_relist(struct watch *watch)
{
    watch->must_relist = true;
    timer_set(watch->next, 0);
}

void watch_set_silence(struct watch *watch, int64_t silence_ms)
{
    watch->silence_ms = silence_ms;
}

static void back_off(struct watch *watch, const char *why, int retry_after)
{
    int64_t wait = max64(backoff_ms(++watch->failures, 200, 5000), retry_after * 1000L);
    /* Failures 1, 2, 4, 8...: a long outage stays visible without filling the log. */
    log_at(watch->failures & (watch->failures - 1) ? LOG_DEBUG : LOG_WARN,
           "watching %s: %s; trying again", watch->query.path, why);
    timer_set(watch->next, wait);
}

static int apply_event(struct watch *watch, const char *bytes, size_t length)
{
    AUTO_JSON *event = json_read_stored(bytes, length, watch->event_shape, &watch->stream_error);
    const char *type = json_text_at(event, "type");
    json_t *object = json_at(event, "object");
    const char *version = json_text_at(object, "metadata", "resourceVersion");
    if (streq(type, "ERROR")) {
        const char *message = json_text_at(object, "message");
        /* 410: our version has expired. 504: it is ahead of the server's, as after a restore. */
        json_int_t code = json_int_at(object, "code");
        watch->must_relist |= code == 410 || code == 504;
        return error_set(&watch->stream_error, "%s", message ? message : "error event");
    }
    if (!type || !version) {
        watch->must_relist = true; /* resuming would only meet the same event again */
        return error_wrap(&watch->stream_error, "unreadable event");
    }
    set_string(&watch->version, version);
    watch->failures = 0;
    if (streq(type, "DELETED"))
        watch->handler->remove(watch->arg, object);
    else if (!streq(type, "BOOKMARK"))
        watch->handler->put(watch->arg, object);
    return 0;
}

static int on_chunk(void *arg, const char *bytes, size_t length)
{
    struct watch *watch = arg;
    for (const char *end; (end = memchr(bytes, '\n', length)); bytes = end + 1) {
        size_t taken = (size_t)(end - bytes);
        length -= taken + 1;
        buf_add(&watch->line, bytes, taken);
        if (watch->line.length && apply_event(watch, watch->line.data, watch->line.length) < 0)
            return -1;
        buf_clear(&watch->line);
    }
    buf_add(&watch->line, bytes, length);
    if (watch->line.length <= MAX_EVENT)
        return 0;
    watch->must_relist = true;
    return error_set(&watch->stream_error, "an event of more than %d bytes", MAX_EVENT);
}

static void on_stream_end(void *arg, const struct http_response *response)
{
    struct watch *watch = arg;
    watch->stream = NULL;
    struct kube_reply reply = kube_judge(watch->kube, response);
    watch->must_relist |= reply.status == 410 || reply.status == 404;
    if (*watch->stream_error.text) {
        back_off(watch, watch->stream_error.text, 0);
    } else if (now_ms() - watch->opened_at > 10000) {
        watch->failures = 0;
        timer_set(watch->next, 0);
    } else {
        back_off(watch, reply.ok ? "closed at once" : reply.why.text, response->retry_after);
    }
}

static void open_stream(struct watch *watch)
{
    /* Spread out, so that agents that started together do not all come back together. */
    int seconds = 300 + (int)arc4random_uniform(300);
    AUTO_FREE char *start = kube_query_url(watch->kube, &watch->query);
    AUTO(buf) url = {0};
    buf_printf(&url,
               "%swatch=true&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=", start,
               seconds);
    text_add_url_encoded(&url, watch->version);
    struct http_request request = kube_request(watch->kube, "GET", url.data);
    request.timeout_ms = seconds * 1000L + KUBE_TIMEOUT_MS;
    request.idle_ms = watch->silence_ms;
    request.chunk = on_chunk;
    request.done = on_stream_end;
    request.arg = watch;
    buf_done(&watch->line);
    watch->stream_error = (struct error){0};
    watch->opened_at = now_ms();
    watch->stream = http_send(&request);
}

static void on_item(void *arg, json_t *object)
{
    const struct watch *watch = arg;
    watch->handler->put(watch->arg, object);
}

static void on_listed(void *arg, const struct kube_list_end *end)
{
    struct watch *watch = arg;
    watch->list = NULL;
    bool was_absent = watch->absent;
    watch->absent = end->reply.status == 404;
    if (watch->absent) {
        timer_set(watch->next, backoff_ms(++watch->failures, 500, ABSENT_MS));
        if (!was_absent) {
            log_info("waiting for %s, which this cluster does not serve", watch->query.path);
            watch->handler->listed(watch->arg);
        }
        return;
    }
    if (!end->version) {
        back_off(watch, end->reply.ok ? "a list with no version" : end->reply.why.text,
                 end->retry_after);
        return;
    }
    set_string(&watch->version, end->version);
    timer_set(watch->next, 0);
    watch->handler->listed(watch->arg);
}

static void step(void *arg)
{
    struct watch *watch = arg;
    http_cancel(MOVE(watch->stream));
    kube_list_cancel(MOVE(watch->list));
    if (watch->version && !watch->must_relist) {
        open_stream(watch);
        return;
    }
    set_string(&watch->version, NULL);
    watch->must_relist = false;
    watch->kube->relists += !watch->absent;
    watch->handler->listing(watch->arg);
    watch->list = kube_list(watch->kube, &watch->query, on_item, on_listed, watch);
}

/* An error event carries a Status in the object's place, so its fields are kept too. */
static const struct json_shape *with_status(const struct json_shape *shape)
{
    if (!shape)
        return NULL;
    size_t count = 0;
    while (shape[count].key)
        count++;
    struct json_shape *rows = xcalloc(count + 3, sizeof *rows);
    memcpy(rows, shape, count * sizeof *rows);
    rows[count].key = "code";
    rows[count + 1].key = "message";
    return rows;
}

struct watch *watch_start(struct kube *kube, const struct kube_query *query,
                          const struct watch_handler *handler, void *arg)
{
    struct watch *watch = NEW(watch);
    *watch = (struct watch){
        .kube = kube,
        .query = {xstrdup(query->path), query->fields ? xstrdup(query->fields) : NULL,
                  query->shape},
        .event_shape = {{.key = "type"}, {.key = "object", .inside = with_status(query->shape)}},
        .handler = handler,
        .arg = arg,
        .next = timer_new(step, watch),
        .silence_ms = WATCH_SILENCE_MS,
    };
    timer_set(watch->next, 0);
    return watch;
}

static void mirror_put(void *arg, json_t *object)
{
    struct mirror *mirror = arg;
    json_decref(mirror->object);
    mirror->object = json_incref(object);
    mirror->seen = true;
    if (watch_is_synced(mirror->watch))
        mirror->changed(mirror->arg);
}

static void mirror_remove(void *arg, UNUSED json_t *object)
{
    mirror_put(arg, NULL);
}

static void mirror_listing(void *arg)
{
    struct mirror *mirror = arg;
    mirror->seen = false;
}

static void mirror_listed(void *arg)
{
    struct mirror *mirror = arg;
    if (mirror->seen)
        mirror->changed(mirror->arg);
    else
        mirror_put(mirror, NULL);
}

void mirror_start(struct mirror *mirror, struct kube *kube, const char *path, const char *name,
                  const struct json_shape *shape, void (*changed)(void *arg), void *arg)
{
    static const struct watch_handler handler = {mirror_put, mirror_remove, mirror_listing,
                                                 mirror_listed};
    AUTO_FREE char *fields = xprintf("metadata.name=%s", name);
    *mirror = (struct mirror){.changed = changed, .arg = arg};
    mirror->watch = watch_start(kube, &(struct kube_query){path, fields, shape}, &handler, mirror);
}
