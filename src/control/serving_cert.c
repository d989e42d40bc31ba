/*
 * Keeps the webhook's certificate. Every replica does the same, in steps that each wait for the
 * watch to show the last one; a conflict only means that another replica got there first.
 *
 *   1. The Secret holds a good certificate, and a bundle of it and the one before.
 *   2. The webhook configurations trust that bundle.
 *   3. Once the API servers have had time to see that, the new certificate is served.
 */
#include <event2/http.h>

#include "base/log.h"
#include "control/control.h"
#include "kube/queue.h"
#include "net/certificate.h"
#include "net/http_server.h"

#define MUTATING "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
#define VALIDATING "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"

enum { SETTLE_MS = 5000, CHECK_MS = 3600000 };

struct serving_cert {
    struct control *control;
    struct mirror secret, configuration, validating;
    struct queue *queue;
    char *secrets; /* the collection's path */
    char *served, *next;
    int64_t switch_at;
};

struct stored {
    struct buf cert, key, bundle;
};

static void stored_done(struct stored *stored)
{
    buf_done(&stored->cert);
    buf_done(&stored->key);
    buf_done(&stored->bundle);
}

static void add_name(struct strings *names, const char *name)
{
    if (!strings_has(names, name))
        strings_add(names, name);
}

static void list_names(const json_t *configuration, struct strings *names)
{
    for_each_json (webhook, json_at(configuration, "webhooks")) {
        const char *url = json_text_at(webhook, "clientConfig", "url");
        const char *name = json_text_at(webhook, "clientConfig", "service", "name");
        const char *namespace = json_text_at(webhook, "clientConfig", "service", "namespace");
        struct evhttp_uri *uri = url ? evhttp_uri_parse(url) : NULL;
        const char *host = uri ? evhttp_uri_get_host(uri) : NULL;
        AUTO_FREE char *full =
            host ? xstrndup(host + (*host == '['), strcspn(host + (*host == '['), "]"))
            : name && namespace ? xprintf("%s.%s.svc", name, namespace)
                                : NULL;
        if (full)
            add_name(names, full);
        if (uri)
            evhttp_uri_free(uri);
    }
}

static json_t *encoded(const char *text)
{
    AUTO_FREE char *base64 = base64_encode(text);
    return json_string(base64);
}

static void issue(struct serving_cert *state, struct work *work, const struct strings *names,
                  const struct stored *old)
{
    const struct control_options *options = &state->control->options;
    AUTO_FREE char *cert = NULL, *key = NULL;
    struct error err;
    if (certificate_issue(names, time(NULL), options->certificate_lifetime, &cert, &key, &err) <
        0) {
        work_retry(work, err.text);
        return;
    }
    log_info("issuing a certificate for %s", names->items[0]);
    AUTO_FREE char *bundle =
        xprintf("%s%s", cert, state->served ? state->served : buf_text(&old->cert));
    const json_t *exists = state->secret.object;
    json_t *secret = exists ? json_deep_copy(exists)
                            : json_pack("{s{ss}}", "metadata", "name", options->webhook_secret);
    json_object_set_new(secret, "data",
                        json_pack("{so so so}", "tls.crt", encoded(cert), "tls.key", encoded(key),
                                  "ca.crt", encoded(bundle)));
    AUTO_FREE char *path = xprintf("%s/%s", state->secrets, options->webhook_secret);
    kube_write(&state->control->kube, exists ? "PUT" : "POST", exists ? path : state->secrets,
               secret, work_written, work);
}

/* Yields true if it had to write, and so has taken over `work`. */
static bool publish_bundle(struct serving_cert *state, struct work *work, const char *collection,
                           const json_t *object, const char *bundle)
{
    AUTO_JSON *wanted = encoded(bundle);
    AUTO_JSON *webhooks = json_deep_copy(json_at(object, "webhooks"));
    for_each_json (webhook, webhooks)
        json_object_set(json_at(webhook, "clientConfig"), "caBundle", wanted);
    if (!webhooks || json_equal(webhooks, json_at(object, "webhooks")))
        return false;
    AUTO_FREE char *path = xprintf("%s/%s", collection, state->control->options.webhook_name);
    kube_write(&state->control->kube, "PATCH", path,
               json_pack("{s{sO} sO}", "metadata", "resourceVersion",
                         json_at(object, "metadata", "resourceVersion"), "webhooks", webhooks),
               work_written, work);
    return true;
}

/* Yields the time until it wants to be called again, or 0 once the certificate is served. */
static int64_t serve(struct serving_cert *state, const struct stored *stored)
{
    if (streq(state->served, stored->cert.data))
        return 0;
    if (!streq(state->next, stored->cert.data)) {
        bool old_is_trusted = state->served && strstr(stored->bundle.data, state->served);
        set_string(&state->next, stored->cert.data);
        state->switch_at = now_ms() + (old_is_trusted ? SETTLE_MS : 0);
    }
    if (now_ms() < state->switch_at)
        return state->switch_at - now_ms() + 1;
    struct error err;
    if (http_server_set_certificate(state->control->webhook, stored->cert.data, stored->key.data,
                                    &err) < 0) {
        log_error("cannot serve the webhook's certificate: %s", err.text);
        return SETTLE_MS;
    }
    log_info("serving the webhook with the stored certificate");
    set_string(&state->served, stored->cert.data);
    return 0;
}

static void reconcile(void *arg, struct work *work)
{
    struct serving_cert *state = arg;
    AUTO(strings) names = {0};
    list_names(state->configuration.object, &names);
    if (!names.count || !watch_is_synced(state->secret.watch)) {
        work_done(work);
        return;
    }
    AUTO(stored) stored = {0};
    base64_decode(json_text_at(state->secret.object, "data", "tls.crt"), &stored.cert);
    base64_decode(json_text_at(state->secret.object, "data", "tls.key"), &stored.key);
    base64_decode(json_text_at(state->secret.object, "data", "ca.crt"), &stored.bundle);
    int64_t left = certificate_renewal_time(stored.cert.data, stored.key.data, &names) - time(NULL);
    if (left <= 0 || left > state->control->options.certificate_lifetime || !stored.bundle.length) {
        issue(state, work, &names, &stored);
    } else if (!publish_bundle(state, work, MUTATING, state->configuration.object,
                               stored.bundle.data) &&
               !publish_bundle(state, work, VALIDATING, state->validating.object,
                               stored.bundle.data)) {
        int64_t wait = serve(state, &stored);
        work_retry_after(work, wait ? wait : min64(left * 1000, CHECK_MS));
    }
}

static void secret_changed(void *arg)
{
    const struct serving_cert *state = arg;
    queue_add(state->queue, state->control->options.webhook_secret);
}

static void configuration_changed(void *arg)
{
    const struct serving_cert *state = arg;
    if (!state->configuration.object)
        log_info("the webhook waits for the MutatingWebhookConfiguration %s",
                 state->control->options.webhook_name);
    secret_changed(arg);
}

struct serving_cert *serving_cert_start(struct control *control)
{
    if (!control->webhook)
        return NULL;
    const struct control_options *options = &control->options;
    struct serving_cert *state = NEW(serving_cert);
    state->control = control;
    state->secrets = xprintf("/api/v1/namespaces/%s/secrets", options->namespace);
    state->queue = queue_new("keeping the certificate in", 1, reconcile, state);
    mirror_start(&state->secret, &control->kube, state->secrets, options->webhook_secret, NULL,
                 secret_changed, state);
    mirror_start(&state->configuration, &control->kube, MUTATING, options->webhook_name, NULL,
                 configuration_changed, state);
    mirror_start(&state->validating, &control->kube, VALIDATING, options->webhook_name, NULL,
                 secret_changed, state);
    return state;
}

bool serving_cert_is_ready(const struct serving_cert *cert)
{
    return !cert || cert->served ||
           (watch_is_synced(cert->configuration.watch) && !cert->configuration.object);
}
