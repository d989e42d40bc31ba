#include "kube/event.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "net/loop.h"

enum { MOST_WAITING = 500, GAP_MS = 50, REPEAT_MS = 300000, MOST_TRIES = 6 };

struct recorder {
    struct kube *kube;
    json_t *source, *waiting;
    struct timer *timer;
    bool busy;
    int failures;
    struct last_event {
        uint64_t hash;
        int64_t at;
    } last[1024]; /* by the hash of the subject; a collision only lets a repeat through */
};

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3U;
    return hash;
}

static void on_sent(void *arg, const struct kube_reply *reply)
{
    struct recorder *recorder = arg;
    bool may_pass = !reply->status || reply->status >= 500;
    if (may_pass && ++recorder->failures < MOST_TRIES) {
        timer_set(recorder->timer, backoff_ms(recorder->failures, 1000, 30000));
        return;
    }
    if (!reply->ok)
        log_warn("dropping an event: %s", reply->why.text);
    recorder->failures = 0;
    json_array_remove(recorder->waiting, 0);
    timer_set(recorder->timer, GAP_MS);
}

static void send_next(void *arg)
{
    struct recorder *recorder = arg;
    json_t *event = json_array_get(recorder->waiting, 0);
    recorder->busy = event;
    if (!event)
        return;
    AUTO_FREE char *path =
        xprintf("/api/v1/namespaces/%s/events", json_text_at(event, "metadata", "namespace"));
    kube_write(recorder->kube, "POST", path, json_incref(event), on_sent, recorder);
}

void events_start(struct kube *kube, const char *component, const char *host)
{
    struct recorder *recorder = kube->recorder = NEW(recorder);
    recorder->kube = kube;
    recorder->source = json_pack("{ss ss}", "component", component, "host", host);
    recorder->waiting = json_array();
    recorder->timer = timer_new(send_next, recorder);
}

static bool is_repeat(struct recorder *recorder, struct subject subject, const char *message)
{
    uint64_t hash = hash_text(hash_text(0xcbf29ce484222325U, subject.name), subject.uid);
    struct last_event *last = &recorder->last[hash % LENGTH(recorder->last)];
    hash = hash_text(hash, message);
    if (last->hash == hash && now_ms() - last->at < REPEAT_MS)
        return true;
    *last = (struct last_event){hash, now_ms()};
    return false;
}

void event_raise(struct kube *kube, struct subject subject, bool warning, const char *reason,
                 const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    text_make_printable(message);
    struct recorder *recorder = kube->recorder;
    if (recorder && is_repeat(recorder, subject, message))
        return;
    const char *namespace = subject.namespace, *slash = strrchr(subject.kind, '/');
    AUTO_FREE char *version = slash ? xstrndup(subject.kind, (size_t)(slash - subject.kind)) : NULL;
    subject.kind = slash ? slash + 1 : subject.kind;
    log_at(warning ? LOG_WARN : LOG_INFO, "%s %s%s%s: %s: %s", subject.kind,
           namespace ? namespace : "", namespace ? "/" : "", subject.name, reason, message);
    if (!recorder || json_array_size(recorder->waiting) >= MOST_WAITING)
        return;

    struct timestamp now = timestamp_now();
    json_t *event = json_pack(
        "{s{ss+ ss} s{ss ss ss* ss ss*} ss ss ss sO si ss ss}",                              //
        "metadata", "generateName", subject.name, "-", "namespace",                          //
        namespace ? namespace : "default",                                                   //
        "involvedObject", "apiVersion", version ? version : "v1",                            //
        "kind", subject.kind, "namespace", namespace,                                        //
        "name", subject.name, "uid", subject.uid,                                            //
        "type", warning ? "Warning" : "Normal", "reason", reason, "message", message,        //
        "source", recorder->source, "count", 1, "firstTimestamp", now.text, "lastTimestamp", //
        now.text);
    json_array_append_new(recorder->waiting, event);
    if (!recorder->busy)
        timer_set(recorder->timer, 0);
    recorder->busy = true;
}
