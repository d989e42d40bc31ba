#include "base/log.h"
#include "control/control.h"
#include "net/http_server.h"
#include "plan/review.h"

/* The API server takes objects of up to 3 MiB. */
enum { MAX_BODY = 4 << 20 };

static const struct json_shape review_shape[] = {
    KEEP("apiVersion"),
    SHAPE("request", KEEP("uid"), KEEP("kind"), KEEP("namespace"), KEEP("operation"),
          SHAPE("object", SHAPE("metadata", KEEP("annotations")), KEEP("spec"))),
    {0},
};

static json_t *decide(struct control *control, const json_t *request)
{
    const char *namespace = json_text_at(request, "namespace");
    AUTO_JSON *patch = json_array();
    struct error err;
    if (streq(json_text_at(request, "operation"), "CREATE") &&
        streq(json_text_at(request, "kind", "kind"), "Pod") &&
        review_pod(json_at(request, "object"), namespace, &control->settings,
                   space_allowance(ledger_space(&control->ledger, namespace)), patch, &err) < 0) {
        log_info("refusing a pod in %s: %s", namespace ? namespace : "?", err.text);
        control->counts.denied++;
        return json_pack("{sb s{si ss}}", "allowed", false, "status", "code", 400, "message",
                         err.text);
    }
    control->counts.admitted++;
    if (!json_array_size(patch))
        return json_pack("{sb}", "allowed", true);
    AUTO_FREE char *text = json_write(patch);
    AUTO_FREE char *encoded = base64_encode(text);
    return json_pack("{sb ss ss}", "allowed", true, "patchType", "JSONPatch", "patch", encoded);
}

static void serve_review(void *control, struct evhttp_request *http)
{
    AUTO_JSON *review = http_read_json(http, review_shape);
    const char *version = json_text_at(review, "apiVersion");
    json_t *uid = json_at(review, "request", "uid");
    if (!version || !json_is_string(uid)) {
        if (review)
            http_reply(http, 400, "expected an AdmissionReview with a request\n");
        return;
    }
    json_t *response = decide(control, json_at(review, "request"));
    json_object_set(response, "uid", uid);
    http_reply_json(http, json_pack("{ss ss so}", "apiVersion", version, "kind", "AdmissionReview",
                                    "response", response));
}

int webhook_start(struct control *control, struct error *err)
{
    static const struct http_route routes[] = {{EVHTTP_REQ_POST, "/webhook", serve_review}, {0}};
    struct http_listener listener = {control->options.webhook_listen, routes, control, MAX_BODY,
                                     .tls = true};
    if (!*listener.address)
        return 0;
    control->webhook = http_server_start(&listener, err);
    return control->webhook ? 0 : error_wrap(err, "--webhook-listen");
}
