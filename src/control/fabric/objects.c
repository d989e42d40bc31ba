#include "control/fabric/composer.h"

static bool is_request(const json_t *object)
{
    return !json_at(object, "spec", "type");
}

char *object_path(const json_t *object, const char *rest)
{
    const char *namespace = json_text_at(object, "metadata", "namespace");
    const char *name = json_text_at(object, "metadata", "name");
    if (namespace)
        return xprintf("/apis/" CRO_VERSION "/namespaces/%s/composabilityrequests/%s%s", namespace,
                       name, rest);
    return xprintf("%s/%s%s", is_request(object) ? REQUESTS : RESOURCES, name, rest);
}

void object_event(struct composer *composer, const json_t *object, bool warning, const char *reason,
                  const char *text)
{
    const json_t *metadata = json_at(object, "metadata");
    struct subject subject = {is_request(object) ? CRO_VERSION "/ComposabilityRequest"
                                                 : CRO_VERSION "/ComposableResource",
                              json_text_at(metadata, "namespace"), json_text_at(metadata, "name"),
                              json_text_at(metadata, "uid")};
    event_raise(&composer->control->kube, subject, warning, reason, "%s", text);
}

struct writing {
    struct composer *composer;
    json_t *object, *status;
    bool warning;
    struct work *work;
};

static void announce_status(const struct writing *writing)
{
    const char *state = json_text_at(writing->status, "state");
    const char *text = json_text_at(writing->status, "message");
    text = text ? text : json_text_at(writing->status, "error");
    object_event(writing->composer, writing->object, writing->warning, *state ? state : "NotServed",
                 text ? text : state);
}

static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct writing *writing = arg;
    const char *uid = json_text_at(writing->object, "metadata", "uid");
    if (reply->ok && writing->status) {
        announce_status(writing);
        json_object_set(writing->composer->statuses, uid, writing->status);
    }
    /* A write of which the CRD kept nothing brings no event. */
    if (reply->ok)
        work_retry_after(writing->work, 500);
    else if (reply->status == 404)
        work_retry_after(writing->work, 5000);
    else
        work_written(writing->work, reply);
    json_decref(writing->object);
    json_decref(writing->status);
}

static void send_patch(struct writing writing, const char *rest, json_t *patch)
{
    struct writing *copy = NEW(writing);
    *copy = writing;
    AUTO_FREE char *path = object_path(json_incref(copy->object), rest);
    AUTO_JSON *version = json_pack("{s{sO}}", "metadata", "resourceVersion",
                                   json_at(copy->object, "metadata", "resourceVersion"));
    json_object_update_recursive(patch, version);
    kube_write(&writing.composer->control->kube, "PATCH", path, patch, on_written, copy);
}

void object_patch(struct composer *composer, const json_t *object, json_t *patch, struct work *work)
{
    send_patch((struct writing){composer, (json_t *)object, .work = work}, "", patch);
}

bool object_set_finalizer(struct composer *composer, const json_t *object, bool present,
                          struct work *work)
{
    if (has_finalizer(object) == present)
        return false;
    json_t *names = present ? json_pack("[s]", CRO_FINALIZER) : json_array();
    for_each_json (name, json_at(object, "metadata", "finalizers"))
        if (!streq(json_string_value(name), CRO_FINALIZER))
            json_array_append(names, name);
    object_patch(composer, object, json_pack("{s{so}}", "metadata", "finalizers", names), work);
    return true;
}

/* The merge patch that turns `old` into `wanted`, in which null stands for absent. */
static json_t *difference(json_t *old, json_t *wanted)
{
    json_t *patch = json_object(), *value;
    const char *key;
    json_object_foreach (old, key, value)
        if (!json_object_get(wanted, key))
            json_object_set_new(patch, key, json_null());
    json_object_foreach (wanted, key, value) {
        json_t *was = json_object_get(old, key);
        if (json_is_object(was) && json_is_object(value) && !json_equal(was, value))
            json_object_set_new(patch, key, difference(was, value));
        else if (was ? !json_equal(was, value) : !json_is_null(value))
            json_object_set(patch, key, value);
    }
    return patch;
}

/* The operator's own CRDs drop the fields that kerf adds. Those are not written over and over. */
static bool only_adds_unknown(json_t *patch, json_t *stored)
{
    static const char *const added[] = {"wanted", "attached", "message", "cards"};
    size_t count = 0;
    for (size_t i = 0; i < LENGTH(added); i++)
        count += json_object_get(patch, added[i]) && !json_object_get(stored, added[i]);
    return count == json_object_size(patch);
}

bool object_set_status(struct composer *composer, const json_t *object, json_t *status,
                       bool warning, struct work *work)
{
    json_t *stored = json_at(object, "status");
    AUTO_JSON *patch = difference(stored, status);
    const json_t *last = json_at(composer->statuses, json_text_at(object, "metadata", "uid"));
    if (!json_object_size(patch) ||
        (json_equal(last, status) && only_adds_unknown(patch, stored))) {
        json_decref(status);
        return false;
    }
    send_patch((struct writing){composer, (json_t *)object, status, warning, work}, "/status",
               json_pack("{sO}", "status", patch));
    return true;
}

void object_decline(struct composer *composer, const json_t *object, const char *why,
                    struct work *work)
{
    const char *state = json_text_at(object, "status", "state");
    const json_t *spec =
        is_demand(object) ? json_at(object, "spec", "resource") : json_at(object, "spec");
    bool ours = composer->fabric.next, untouched = !has_finalizer(object) && !(state && *state);
    if (ours && is_leaving(object) && json_is_true(json_at(spec, "force_detach")) &&
        object_set_finalizer(composer, object, false, work))
        return;
    if (!(ours || untouched) ||
        !object_set_status(composer, object, unserved_status(object, why), true, work))
        work_done(work);
}
