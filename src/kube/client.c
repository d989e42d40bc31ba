#include "kube/client.h"

#include <utlist.h>

#include "base/log.h"
#include "base/metrics.h"
#include "kube/watch.h"
#include "net/loop.h"

#define BINARY_TYPE "application/vnd.kubernetes.protobuf"

enum { REFRESH_MS = 30000, MOST_TRIES = 5 };

/*
 * Each request under way has a connection, and a new one costs the loop a TLS handshake of some
 * milliseconds. So in a burst, a request beyond the first few waits until another has ended. In
 * case those hang, one more is let go at each interval.
 */
enum { SENT_AT_ONCE = 12, RAMP_MS = 50 };

int kube_open(struct kube *kube, const char *kubeconfig, struct error *err)
{
    if (kube_config_load(&kube->config, &(struct kube_overrides){.kubeconfig = kubeconfig}, false,
                         err) < 0)
        return -1;
    if (kube->config.tls.insecure)
        log_warn("the kubeconfig switches off the check of the API server's certificate");
    return 0;
}

struct http_request kube_request(struct kube *kube, const char *method, const char *url)
{
    struct error err;
    if (now_ms() >= kube->refresh_at) {
        kube->refresh_at = now_ms() + REFRESH_MS;
        if (kube_config_refresh(&kube->config, &err) < 0)
            log_warn("keeping the last credentials: %s", err.text);
    }
    kube->requests++;
    return (struct http_request){.method = method,
                                 .url = url,
                                 .token = kube->config.token,
                                 .tls = &kube->config.tls,
                                 .connect_to = kube->config.connect_to,
                                 .proxy = kube->config.proxy,
                                 .timeout_ms = KUBE_TIMEOUT_MS};
}

struct kube_reply kube_judge(struct kube *kube, const struct http_response *response)
{
    static const struct field_mask status_mask[] = {{.key = "message"}, {0}};
    struct kube_reply reply = {
        .status = response->status, .ok = response->status / 100 == 2, .body = &response->body};
    if (reply.ok)
        return reply;
    kube->failures++;
    if (reply.status == 401)
        kube->refresh_at = kube->config.valid_until = 0;
    if (!reply.status) {
        error_write(&reply.why, "%s", response->failure);
        return reply;
    }
    const char *body = buf_text(&response->body);
    AUTO_JSON *status = json_read(body, response->body.length, status_mask, &reply.why);
    const char *message = json_text_at(status, "message");
    error_write(&reply.why, "HTTP %d: %.400s", reply.status, text_or(message, body));
    return reply;
}

struct pending_write {
    struct kube *kube;
    const char *method, *content_type, *accept;
    char *url;
    struct buf body;
    struct timer *timer;
    int tries;
    bool needs_lead;
    uint64_t term; /* the leader's term in which the write was decided on */
    kube_done_fn *done;
    void *arg;
    struct pending_write *prev, *next;
};

static void send_next(void *arg);

static void on_written(void *arg, const struct http_response *response)
{
    struct pending_write *write = arg;
    write->kube->n_sent--;
    send_next(write->kube);
    struct kube_reply reply = kube_judge(write->kube, response);
    log_debug("%s %s: %d", write->method, write->url, reply.status);
    if (reply.status == 401 && write->tries == 1) {
        timer_set(write->timer, 0);
    } else if (reply.status == 429 && write->tries < MOST_TRIES) {
        timer_set(write->timer, max64(min64(response->retry_after, 5) * 1000,
                                      backoff_ms(write->tries, 200, 2000)));
    } else {
        write->done(write->arg, &reply);
        timer_free(write->timer);
        free(write->url);
        buf_done(&write->body);
        free(write);
    }
}

static bool is_in_term(void *arg)
{
    const struct pending_write *write = arg;
    return write->term && write->term == write->kube->term(write->kube->term_arg);
}

static void send_next(void *arg)
{
    struct kube *kube = arg;
    struct pending_write *write = kube->unsent;
    if (!write)
        return;
    DL_DELETE(kube->unsent, write);
    if (kube->unsent)
        timer_set_by(kube->ramp, RAMP_MS);
    kube->n_sent++;
    struct http_request request = kube_request(write->kube, write->method, write->url);
    request.content_type = write->content_type;
    request.accept = write->accept;
    request.body = write->body.data;
    request.body_length = write->body.length;
    if (write->needs_lead)
        request.may_send = is_in_term;
    request.done = on_written;
    request.arg = write;
    write->tries++;
    http_send(&request);
}

static void send_write(void *arg)
{
    struct pending_write *write = arg;
    struct kube *kube = write->kube;
    DL_APPEND(kube->unsent, write);
    if (!kube->ramp)
        kube->ramp = timer_new(send_next, kube);
    if (kube->n_sent < SENT_AT_ONCE)
        send_next(kube);
    else
        timer_set_by(kube->ramp, RAMP_MS);
}

static const char *content_type_of(const char *method, const json_t *body)
{
    if (!body)
        return NULL;
    if (!streq(method, "PATCH"))
        return "application/json";
    if (json_is_array(body))
        return "application/json-patch+json";
    return "application/merge-patch+json";
}

static struct pending_write *new_write(struct kube *kube, bool needs_lead, const char *method,
                                       const char *path, kube_done_fn *done, void *arg)
{
    struct pending_write *write = NEW(pending_write);
    *write = (struct pending_write){.kube = kube,
                                    .method = method,
                                    .url = xprintf("%s%s", kube->config.server, path),
                                    .timer = timer_new(send_write, write),
                                    .needs_lead = needs_lead,
                                    .done = done,
                                    .arg = arg};
    if (needs_lead)
        write->term = kube->term(kube->term_arg);
    return write;
}

static void start_write(struct kube *kube, bool needs_lead, const char *method, const char *path,
                        const char *content_type, json_t *body, kube_done_fn *done, void *arg)
{
    struct pending_write *write = new_write(kube, needs_lead, method, path, done, arg);
    write->content_type = content_type;
    if (body) {
        AUTO_FREE char *text = json_write(body);
        buf_add(&write->body, text, strlen(text));
    }
    json_decref(body);
    send_write(write);
}

void kube_read_binary(struct kube *kube, const char *path, kube_done_fn *done, void *arg)
{
    struct pending_write *write = new_write(kube, false, "GET", path, done, arg);
    write->accept = BINARY_TYPE;
    send_write(write);
}

void kube_write_binary(struct kube *kube, const char *path, const struct buf *body,
                       kube_done_fn *done, void *arg)
{
    struct pending_write *write = new_write(kube, kube->term != NULL, "PUT", path, done, arg);
    write->content_type = BINARY_TYPE;
    buf_add(&write->body, body->data, body->length);
    send_write(write);
}

void kube_write(struct kube *kube, const char *method, const char *path, json_t *body,
                kube_done_fn *done, void *arg)
{
    bool needs_lead = kube->term && !streq(method, "GET");
    start_write(kube, needs_lead, method, path, content_type_of(method, body), body, done, arg);
}

void kube_write_without_lead(struct kube *kube, const char *method, const char *path, json_t *body,
                             kube_done_fn *done, void *arg)
{
    start_write(kube, false, method, path, content_type_of(method, body), body, done, arg);
}

void kube_apply(struct kube *kube, const char *path, json_t *object, kube_done_fn *done, void *arg)
{
    AUTO_FREE char *forced = xprintf("%s?fieldManager=" KUBE_FIELD_MANAGER "&force=true", path);
    bool needs_lead = kube->term != NULL;
    start_write(kube, needs_lead, "PATCH", forced, "application/apply-patch+yaml", object, done,
                arg);
}

/* Takes `options`, which are DeleteOptions. */
static void send_eviction(struct kube *kube, const char *namespace, const char *name,
                          json_t *options, kube_done_fn *done, void *arg)
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods/%s/eviction", namespace, name);
    json_t *eviction = json_pack("{ss ss s{ss} so}", "apiVersion", "policy/v1", "kind", "Eviction",
                                 "metadata", "name", name, "deleteOptions", options);
    kube_write(kube, "POST", path, eviction, done, arg);
}

void kube_evict(struct kube *kube, const char *namespace, const char *name, const char *uid,
                kube_done_fn *done, void *arg)
{
    json_t *options = json_pack("{s{ss}}", "preconditions", "uid", uid);
    send_eviction(kube, namespace, name, options, done, arg);
}

void kube_try_evict(struct kube *kube, const char *namespace, const char *name, const char *uid,
                    kube_done_fn *done, void *arg)
{
    json_t *options = json_pack("{s{ss} s[s]}", "preconditions", "uid", uid, "dryRun", "All");
    send_eviction(kube, namespace, name, options, done, arg);
}

void kube_metrics(const struct kube *kube, struct buf *out)
{
    metric_single(out, "kerf_api_requests_total", "Requests sent with our credentials.",
                  (double)kube->requests);
    metric_single(out, "kerf_api_failures_total", "Requests that were refused or got no answer.",
                  (double)kube->failures);
    metric_single(out, "kerf_api_lists_total", "Full lists made to start or restart a watch.",
                  (double)kube->relists);
    metric_single(out, "kerf_api_watches_failing", "Kinds of object that cannot be followed now.",
                  (double)watches_failing(kube));
    metric_single(out, "kerf_events_dropped_total", "Events that never reached the API server.",
                  (double)kube->events_dropped);
}
