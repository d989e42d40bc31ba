#include "kube/watch.h"

#include <assert.h>

#include "base/log.h"
#include "base/text.h"
#include "kube/absence.h"
#include "net/loop.h"

enum { MAX_EVENT = 16 << 20, ABSENT_MS = 10000, STEADY_MS = 10000, RESUMED_MS = 1000 };

struct watch {
    struct kube *kube;
    struct kube_query query;
    struct field_mask event_mask[3];
    const struct watch_handler *handler;
    void *arg;

    char *version; /* to resume from; NULL when a list is needed */
    bool must_relist, absent, has_listed;
    bool confirming; /* a 404 is being looked into, and the next step waits for that */
    struct kube_list *list;
    struct http_call *stream;
    struct buf line;
    struct error stream_error;
    struct timer *next;
    int64_t silence_ms, opened_at;
    int failures;
    char *failure;         /* the last one, or NULL */
    struct watch *earlier; /* of the same `kube` */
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

char *watch_describe(const struct watch *watch)
{
    if (!watch->failure)
        return xstrdup(watch->query.path);
    return xprintf("%s: %s", watch->query.path, watch->failure);
}

const struct watch *watches_unlisted(const struct kube *kube)
{
    const struct watch *watch = kube->watches;
    while (watch && watch->has_listed)
        watch = watch->earlier;
    return watch;
}

size_t watches_failing(const struct kube *kube)
{
    size_t count = 0;
    for (const struct watch *watch = kube->watches; watch; watch = watch->earlier) {
        bool is_steady = watch->stream && now_ms() - watch->opened_at > STEADY_MS;
        if (watch->failure && !is_steady)
            count++;
    }
    return count;
}

const struct watch *watches_broken(const struct kube *kube)
{
    for (const struct watch *watch = kube->watches; watch; watch = watch->earlier) {
        bool has_resumed = watch->stream && now_ms() - watch->opened_at > RESUMED_MS;
        if (watch->failure && !has_resumed)
            return watch;
    }
    return NULL;
}

void watches_reconnect(struct kube *kube)
{
    for (struct watch *watch = kube->watches; watch; watch = watch->earlier)
        if (!watch->list)
            timer_set(watch->next, 0);
}

static void back_off(struct watch *watch, const char *why, int retry_after)
{
    set_string(&watch->failure, why);
    int64_t wait = max64(backoff_ms(++watch->failures, 200, 5000), retry_after * 1000L);
    /* Warn of failures 1, 2, 4, 8...: a long outage stays visible without filling the log. */
    bool is_power_of_two = (watch->failures & (watch->failures - 1)) == 0;
    log_at(is_power_of_two ? LOG_WARN : LOG_DEBUG, "watching %s: %s; trying again",
           watch->query.path, why);
    timer_set(watch->next, wait);
}

static int apply_event(struct watch *watch, const char *bytes, size_t length)
{
    AUTO_JSON *event = json_read_stored(bytes, length, watch->event_mask, &watch->stream_error);
    const char *type = json_text_at(event, "type");
    json_t *object = json_at(event, "object");
    const char *version = json_text_at(object, "metadata", "resourceVersion");
    if (streq(type, "ERROR")) {
        const char *message = json_text_at(object, "message");
        /* 410: our version has expired. 504: it is ahead of the server's, as after a restore. */
        json_int_t code = json_int_at(object, "code");
        if (code == 410 || code == 504)
            watch->must_relist = true;
        return error_set(&watch->stream_error, "%s", text_or(message, "error event"));
    }
    if (!type || !version) {
        watch->must_relist = true; /* resuming would only meet the same event again */
        return error_wrap(&watch->stream_error, "unreadable event");
    }
    set_string(&watch->version, version);
    watch->failures = 0;
    free(MOVE(watch->failure));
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
    if (reply.status == 410 || reply.status == 404)
        watch->must_relist = true;
    if (*watch->stream_error.text) {
        back_off(watch, watch->stream_error.text, 0);
    } else if (now_ms() - watch->opened_at > STEADY_MS) {
        watch->failures = 0;
        free(MOVE(watch->failure));
        timer_set(watch->next, 0);
    } else if (reply.ok) {
        back_off(watch, "closed at once", response->retry_after);
    } else {
        back_off(watch, reply.why.text, response->retry_after);
    }
}

static void open_stream(struct watch *watch)
{
    assert(watch->version && !watch->stream);
    /* A random timeout, so that agents that started together do not all come back together. */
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

static void retry_absent_kind(struct watch *watch)
{
    timer_set(watch->next, backoff_ms(++watch->failures, 500, ABSENT_MS));
}

static void on_absence(void *arg, const char *doubt)
{
    struct watch *watch = arg;
    watch->confirming = false;
    if (doubt) {
        back_off(watch, doubt, 0);
        return;
    }
    log_info("waiting for %s, which this cluster does not serve", watch->query.path);
    watch->absent = watch->has_listed = true;
    free(MOVE(watch->failure));
    retry_absent_kind(watch);
    watch->handler->listed(watch->arg);
}

static void on_listed(void *arg, const struct kube_list_end *end)
{
    struct watch *watch = arg;
    watch->list = NULL;
    if (end->reply.status == 404 && kind_is_optional(watch->query.path)) {
        watch->confirming = !watch->absent;
        if (watch->absent)
            retry_absent_kind(watch);
        else
            absence_confirm(watch->kube, watch->query.path, on_absence, watch);
        return;
    }
    watch->absent = false;
    if (!end->version) {
        const char *why = end->reply.why.text;
        if (end->reply.ok)
            why = "a list with no version";
        back_off(watch, why, end->retry_after);
        return;
    }
    set_string(&watch->version, end->version);
    watch->has_listed = true;
    timer_set(watch->next, 0);
    watch->handler->listed(watch->arg);
}

static void step(void *arg)
{
    struct watch *watch = arg;
    if (watch->confirming)
        return;
    http_cancel(MOVE(watch->stream));
    kube_list_cancel(MOVE(watch->list));
    if (watch->version && !watch->must_relist) {
        open_stream(watch);
        return;
    }
    set_string(&watch->version, NULL);
    watch->must_relist = false;
    if (!watch->absent)
        watch->kube->relists++;
    watch->handler->listing(watch->arg);
    watch->list = kube_list(watch->kube, &watch->query, on_item, on_listed, watch);
}

/* An error event carries a Status in the object's place, so its fields are kept too. */
static const struct field_mask *with_status(const struct field_mask *mask)
{
    if (!mask)
        return NULL;
    size_t count = 0;
    while (mask[count].key)
        count++;
    struct field_mask *rows = xcalloc(count + 3, sizeof *rows);
    memcpy(rows, mask, count * sizeof *rows);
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
        .query = {.path = xstrdup(query->path), .mask = query->mask},
        .event_mask = {{.key = "type"}, {.key = "object", .inside = with_status(query->mask)}},
        .handler = handler,
        .arg = arg,
        .next = timer_new(step, watch),
        .silence_ms = WATCH_SILENCE_MS,
        .earlier = kube->watches,
    };
    if (query->fields)
        watch->query.fields = xstrdup(query->fields);
    kube->watches = watch;
    timer_set(watch->next, 0);
    return watch;
}
