#include "base/log.h"
#include "base/patch.h"
#include "control/parts.h"
#include "net/http_server.h"
#include "plan/review.h"

/* The API server takes objects of up to 3 MiB, and an update brings two. */
enum { MAX_BODY = 8 << 20 };

#define OBJECT(name)                                                                            \
    SHAPE(name, KEEP("spec"), KEEP("status"), KEEP("apiVersion"), KEEP("kind"),                 \
          SHAPE("metadata", KEEP("name"), KEEP("generateName"), KEEP("namespace"), KEEP("uid"), \
                KEEP("labels"), KEEP("annotations"), KEEP("ownerReferences"),                   \
                KEEP("deletionTimestamp")))

static const struct json_shape review_shape[] = {
    KEEP("apiVersion"),
    SHAPE("request", KEEP("uid"), KEEP("kind"), KEEP("namespace"), KEEP("operation"),
          OBJECT("object"), OBJECT("oldObject")),
    {0},
};

typedef int decide_fn(struct control *control, struct review *review, json_t *patch,
                      struct error *err);

/* The parts go first, since some of them turn other spellings into a share. */
static int mutate(struct control *control, struct review *review, json_t *patch, struct error *err)
{
    AUTO_JSON *original = json_deep_copy(review->object);
    for_each_part (control, mutate)
        if (part->mutate(state, review, err) < 0)
            return -1;
    patch_between(patch, "", original, review->object);
    if (!streq(review->operation, "CREATE") || !streq(review->kind, "Pod"))
        return 0;
    return review_pod(review->object, review->namespace, &control->settings,
                      space_allowance(ledger_space(&control->ledger, review->namespace)), patch,
                      err);
}

static int validate(struct control *control, struct review *review, UNUSED json_t *patch,
                    struct error *err)
{
    for_each_part (control, validate)
        if (part->validate(state, review, err) < 0)
            return -1;
    return 0;
}

static json_t *respond(struct control *control, const json_t *request, decide_fn *decide)
{
    json_t *old = json_at(request, "oldObject");
    struct review review = {.kind = json_text_at(request, "kind", "kind"),
                            .operation = json_text_at(request, "operation"),
                            .namespace = json_text_at(request, "namespace"),
                            .object = json_at(request, "object"),
                            .old = json_is_object(old) ? old : NULL};
    AUTO_JSON *patch = json_array();
    struct error err;
    bool allowed = !review.kind || !json_is_object(review.object) ||
                   decide(control, &review, patch, &err) == 0;
    json_t *response = json_pack("{sb}", "allowed", allowed);
    control->counts.admitted += allowed;
    control->counts.denied += !allowed;
    if (!allowed) {
        log_info("refusing a %s in %s: %s", review.kind,
                 review.namespace ? review.namespace : "the cluster", err.text);
        json_object_set_new(response, "status",
                            json_pack("{si ss}", "code", 400, "message", err.text));
    } else if (json_array_size(patch)) {
        AUTO_FREE char *text = json_write(patch);
        AUTO_FREE char *encoded = base64_encode(text);
        json_object_update_new(response,
                               json_pack("{ss ss}", "patchType", "JSONPatch", "patch", encoded));
    }
    if (review.warnings.count)
        json_object_set_new(response, "warnings", json_array());
    for (size_t i = 0; i < review.warnings.count; i++)
        json_array_append_new(json_at(response, "warnings"), json_string(review.warnings.items[i]));
    strings_done(&review.warnings);
    return response;
}

static void serve_review(struct control *control, struct evhttp_request *http, decide_fn *decide)
{
    AUTO_JSON *review = http_read_json(http, review_shape);
    const char *version = json_text_at(review, "apiVersion");
    json_t *uid = json_at(review, "request", "uid");
    if (!version || !json_is_string(uid)) {
        if (review)
            http_reply(http, 400, "expected an AdmissionReview with a request\n");
        return;
    }
    json_t *response = respond(control, json_at(review, "request"), decide);
    json_object_set(response, "uid", uid);
    http_reply_json(http, json_pack("{ss ss so}", "apiVersion", version, "kind", "AdmissionReview",
                                    "response", response));
}

static void serve_mutate(void *control, struct evhttp_request *http)
{
    serve_review(control, http, mutate);
}

static void serve_validate(void *control, struct evhttp_request *http)
{
    serve_review(control, http, validate);
}

int webhook_start(struct control *control, struct error *err)
{
    static const struct http_route routes[] = {{EVHTTP_REQ_POST, "/webhook", serve_mutate},
                                               {EVHTTP_REQ_POST, "/validate", serve_validate},
                                               {0}};
    struct http_listener listener = {control->options.webhook_listen, routes, control, MAX_BODY,
                                     .tls = true};
    if (!*listener.address)
        return 0;
    control->webhook = http_server_start(&listener, err);
    return control->webhook ? 0 : error_wrap(err, "--webhook-listen");
}
