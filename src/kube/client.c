#include "kube/client.h"

#include "base/log.h"
#include "base/metrics.h"
#include "net/loop.h"

enum { REFRESH_MS = 30000, MOST_TRIES = 5 };

int kube_open(struct kube *kube, const char *kubeconfig, struct error *err)
{
    if (kube_config_load(&kube->config, &(struct kube_choice){.kubeconfig = kubeconfig}, false,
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
    static const struct json_shape status_shape[] = {{.key = "message"}, {0}};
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
    AUTO_JSON *status = json_read(body, response->body.length, status_shape, &reply.why);
    const char *message = json_text_at(status, "message");
    error_write(&reply.why, "HTTP %d: %.400s", reply.status, message ? message : body);
    return reply;
}

struct write {
    struct kube *kube;
    const char *method;
    char *url, *body;
    struct timer *timer;
    int tries;
    kube_done_fn *done;
    void *arg;
};

static void on_written(void *arg, const struct http_response *response)
{
    struct write *write = arg;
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
        free(write->body);
        free(write);
    }
}

static void send_write(void *arg)
{
    struct write *write = arg;
    struct http_request request = kube_request(write->kube, write->method, write->url);
    request.content_type = !write->body                     ? NULL
                           : !streq(write->method, "PATCH") ? "application/json"
                           : *write->body == '['            ? "application/json-patch+json"
                                                            : "application/merge-patch+json";
    request.body = write->body;
    request.done = on_written;
    request.arg = write;
    write->tries++;
    http_send(&request);
}

void kube_write(struct kube *kube, const char *method, const char *path, json_t *body,
                kube_done_fn *done, void *arg)
{
    struct write *write = NEW(write);
    *write = (struct write){.kube = kube,
                            .method = method,
                            .url = xprintf("%s%s", kube->config.server, path),
                            .body = body ? json_write(body) : NULL,
                            .timer = timer_new(send_write, write),
                            .done = done,
                            .arg = arg};
    json_decref(body);
    send_write(write);
}

void kube_evict(struct kube *kube, const char *namespace, const char *name, const char *uid,
                kube_done_fn *done, void *arg)
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/pods/%s/eviction", namespace, name);
    kube_write(kube, "POST", path,
               json_pack("{ss ss s{ss} s{s{ss}}}", "apiVersion", "policy/v1", "kind", "Eviction",
                         "metadata", "name", name, "deleteOptions", "preconditions", "uid", uid),
               done, arg);
}

void kube_metrics(const struct kube *kube, struct buf *out)
{
    metric_single(out, "kerf_api_requests_total", "Requests sent with our credentials.",
                  (double)kube->requests);
    metric_single(out, "kerf_api_failures_total", "Requests that were refused or got no answer.",
                  (double)kube->failures);
    metric_single(out, "kerf_api_lists_total", "Full lists made to start or restart a watch.",
                  (double)kube->relists);
}
