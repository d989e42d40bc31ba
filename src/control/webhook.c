/* The admission webhook: reads an AdmissionReview, asks the modules, and answers with a patch. */
#include "base/log.h"
#include "base/patch.h"
#include "control/hooks.h"
#include "control/pod_admission.h"
#include "control/reapply.h"
#include "control/warnings.h"
#include "net/http_server.h"
#include "net/loop.h"

/* The API server takes objects of up to 3 MiB, and an update brings two. */
enum { MAX_BODY = 8 << 20 };

/* Less than the shortest time-out that the chart gives a webhook. */
enum { AWAIT_OBJECTS_MS = 1500, LOOK_AGAIN_MS = 10 };

#define OBJECT(name)                                                                           \
    KEEP_IN(name, KEEP("spec"), KEEP("status"), KEEP("apiVersion"), KEEP("kind"),              \
            KEEP_IN("metadata", KEEP("name"), KEEP("generateName"), KEEP("namespace"),         \
                    KEEP("uid"), KEEP("labels"), KEEP("annotations"), KEEP("ownerReferences"), \
                    KEEP("deletionTimestamp")))

static const struct field_mask admission_mask[] = {
    KEEP("apiVersion"),
    KEEP_IN("request", KEEP("uid"), KEEP("kind"), KEEP("namespace"), KEEP("operation"),
            KEEP("dryRun"), OBJECT("object"), OBJECT("oldObject")),
    {0},
};

typedef int decide_fn(struct control *control, struct admission_request *admission, json_t *patch,
                      struct error *err);

/* A member with no device would otherwise be left to the default scheduler. */
static void take_member(const struct control *control, json_t *pod)
{
    json_t *spec = json_at(pod, "spec");
    if (!*text_or(json_text_at(spec, "nodeName"), "") &&
        admission_is_ours(spec, &control->settings) && control_sees_group(control, pod))
        json_object_set_new(spec, "schedulerName", json_string(control->settings.scheduler_name));
}

static int mutate_by_modules(struct control *control, struct admission_request *admission,
                             struct error *err)
{
    for_each_control_hook (control, mutate)
        if (hooks->mutate(state, admission, err) < 0)
            return -1;
    if (streq(admission->kind, "Pod"))
        take_member(control, admission->object);
    return 0;
}

static bool mutate_as_new(struct control *control, const struct admission_request *update,
                          json_t *pod)
{
    struct admission_request as_new = {update->kind, "CREATE", update->namespace, .object = pod};
    struct error ignored;
    int result = mutate_by_modules(control, &as_new, &ignored);
    strings_done(&as_new.warnings);
    return result == 0;
}

/* See control/reapply.h. Refusing a bad update is left to the API server. */
static void keep_rewritten_fields(struct control *control, struct admission_request *admission)
{
    AUTO_JSON *changes = reapply_changes(admission->object, admission->old);
    if (mutate_as_new(control, admission, changes))
        reapply_restore(admission->object, admission->old, changes, admission->namespace,
                        &control->settings);
    if (!reapply_adds_mounts(admission->object, admission->old))
        return;
    AUTO_JSON *whole = json_deep_copy(admission->object);
    if (mutate_as_new(control, admission, whole))
        reapply_restore_mounts(admission->object, admission->old, whole);
}

static void add_warnings(struct control *control, struct admission_request *admission)
{
    AUTO(warnings) found = {0};
    warnings_find(&found, admission->kind, admission->object, &control->settings);
    if (found.faults.count)
        control->counts.misread++;
    for (size_t i = 0; i < found.faults.count; i++)
        strings_add(&admission->warnings, found.faults.items[i]);
    for (size_t i = 0; i < found.hints.count; i++)
        strings_add(&admission->warnings, found.hints.items[i]);
}

/* The modules' `mutate` hooks go first, since some of them turn other spellings into a share. */
static int mutate(struct control *control, struct admission_request *admission, json_t *patch,
                  struct error *err)
{
    bool is_pod = streq(admission->kind, "Pod");
    AUTO_JSON *original = json_deep_copy(admission->object);
    if (is_pod && admission->old)
        keep_rewritten_fields(control, admission);
    else if (mutate_by_modules(control, admission, err) < 0)
        return -1;
    patch_between(patch, "", original, admission->object);
    if (!is_pod || !streq(admission->operation, "CREATE"))
        return 0;
    add_warnings(control, admission);
    return admit_pod(&control->ledger, admission->object, admission->namespace, &control->settings,
                     patch, err);
}

/* During the rollout that switches claims on, a replica from before must not let them pass. */
static int mutate_for_claims(struct control *control, struct admission_request *admission,
                             json_t *patch, struct error *err)
{
    if (!claims_are_served(&control->settings))
        return error_set(
            err, "kerf control has yet to start with DRA on. Try again when its rollout has ended");
    return mutate(control, admission, patch, err);
}

static int validate(struct control *control, struct admission_request *admission,
                    UNUSED json_t *patch, struct error *err)
{
    if (!streq(admission->kind, "Pod"))
        add_warnings(control, admission);
    for_each_control_hook (control, validate)
        if (hooks->validate(state, admission, err) < 0)
            return -1;
    return 0;
}

/* A controller shows nobody the warnings that it gets, so they become an event on the owner. */
static void warn_owner(struct control *control, const struct admission_request *admission)
{
    AUTO(buf) text = {0};
    for (size_t i = 0; i < admission->warnings.count; i++)
        buf_join(&text, ". ", admission->warnings.items[i]);
    for_each_json (owner, json_at(admission->object, "metadata", "ownerReferences")) {
        const char *version = json_text_at(owner, "apiVersion"),
                   *kind = json_text_at(owner, "kind"), *name = json_text_at(owner, "name");
        if (!json_is_true(json_at(owner, "controller")) || !version || !kind || !name ||
            !text_is_name(admission->namespace))
            continue;
        AUTO_FREE char *full_kind = xprintf("%s/%s", version, kind);
        struct object_ref ref = {full_kind, admission->namespace, name, json_text_at(owner, "uid")};
        event_raise(&control->kube, ref, true, "AdmissionWarning", "its %s: %s", admission->kind,
                    text.data);
        return;
    }
}

static void add_patch(json_t *response, const json_t *patch)
{
    AUTO_FREE char *text = json_write(patch);
    AUTO_FREE char *encoded = base64_encode(text);
    json_object_set_new(response, "patchType", json_string("JSONPatch"));
    json_object_set_new(response, "patch", json_string(encoded));
}

static json_t *list_warnings(const struct strings *warnings)
{
    json_t *list = json_array();
    for (size_t i = 0; i < warnings->count; i++)
        json_array_append_new(list, json_string(warnings->items[i]));
    return list;
}

static struct admission_request read_request(const json_t *request)
{
    json_t *old = json_at(request, "oldObject");
    return (struct admission_request){.kind = json_text_at(request, "kind", "kind"),
                                      .operation = json_text_at(request, "operation"),
                                      .namespace = text_or(json_text_at(request, "namespace"), ""),
                                      .object = json_at(request, "object"),
                                      .old = json_is_object(old) ? old : NULL};
}

static json_t *respond(struct control *control, const json_t *request, decide_fn *decide)
{
    const char *namespace = json_text_at(request, "namespace");
    struct admission_request admission = read_request(request);
    AUTO_JSON *patch = json_array();
    struct error err;
    bool allowed = !admission.kind || !json_is_object(admission.object) ||
                   decide(control, &admission, patch, &err) == 0;
    json_t *response = json_pack("{sb}", "allowed", allowed);
    if (allowed) {
        control->counts.admitted++;
        if (json_array_size(patch))
            add_patch(response, patch);
    } else {
        control->counts.denied++;
        log_info("refusing a %s in %s: %s", admission.kind, text_or(namespace, "the cluster"),
                 err.text);
        json_object_set_new(response, "status",
                            json_pack("{si ss}", "code", 400, "message", err.text));
    }
    if (admission.warnings.count) {
        json_object_set_new(response, "warnings", list_warnings(&admission.warnings));
        if (allowed && !json_is_true(json_at(request, "dryRun")))
            warn_owner(control, &admission);
    }
    strings_done(&admission.warnings);
    return response;
}

/* An AdmissionReview that has yet to be answered. */
struct pending_review {
    struct control *control;
    struct evhttp_request *http;
    json_t *body;
    decide_fn *decide;
    struct timer *timer;
    int64_t arrived;
};

static bool must_wait(const struct pending_review *review)
{
    if (review->decide == validate || now_ms() - review->arrived >= AWAIT_OBJECTS_MS)
        return false;
    struct admission_request admission = read_request(json_at(review->body, "request"));
    for_each_control_hook (review->control, awaits_objects)
        if (hooks->awaits_objects(state, &admission))
            return true;
    return false;
}

static void answer_review(void *arg)
{
    struct pending_review *review = arg;
    if (must_wait(review)) {
        timer_set(review->timer, LOOK_AGAIN_MS);
        return;
    }
    const json_t *request = json_at(review->body, "request");
    json_t *response = respond(review->control, request, review->decide);
    json_object_set(response, "uid", json_at(request, "uid"));
    http_reply_json(review->http,
                    json_pack("{sO ss so}", "apiVersion", json_at(review->body, "apiVersion"),
                              "kind", "AdmissionReview", "response", response));
    json_decref(review->body);
    timer_free(review->timer);
    free(review);
}

static void serve_admission(struct control *control, struct evhttp_request *http, decide_fn *decide)
{
    AUTO_JSON *body = http_read_json(http, admission_mask);
    if (!json_text_at(body, "apiVersion") || !json_text_at(body, "request", "uid")) {
        if (body)
            http_reply(http, 400, "expected an AdmissionReview with a request\n");
        return;
    }
    struct pending_review *review = NEW(pending_review);
    *review = (struct pending_review){
        control, http, json_incref(body), decide, timer_new(answer_review, review), now_ms()};
    answer_review(review);
}

static void serve_mutate(void *control, struct evhttp_request *http)
{
    serve_admission(control, http, mutate);
}

static void serve_claims(void *control, struct evhttp_request *http)
{
    serve_admission(control, http, mutate_for_claims);
}

static void serve_validate(void *control, struct evhttp_request *http)
{
    serve_admission(control, http, validate);
}

int webhook_start(struct control *control, struct error *err)
{
    static const struct http_route routes[] = {{EVHTTP_REQ_POST, "/webhook", serve_mutate},
                                               {EVHTTP_REQ_POST, "/claims", serve_claims},
                                               {EVHTTP_REQ_POST, "/validate", serve_validate},
                                               {0}};
    struct http_listener listener = {control->options.webhook_listen, routes, control, MAX_BODY,
                                     .tls = true};
    if (!*listener.address)
        return 0;
    control->webhook = http_server_start(&listener, err);
    if (!control->webhook)
        return error_wrap(err, "--webhook-listen");
    return 0;
}
