/* Writes to ComposabilityRequests and ComposableResources, and raises their events. */
#include "features/fabric/controller/controller.h"

char *cro_path(const json_t *object, const char *rest)
{
    const char *namespace = json_text_at(object, "metadata", "namespace");
    const char *name = json_text_at(object, "metadata", "name");
    if (namespace)
        return xprintf("/apis/" CRO_VERSION "/namespaces/%s/composabilityrequests/%s%s", namespace,
                       name, rest);
    if (!cro_is_resource(object))
        return xprintf(CRO_REQUESTS_PATH "/%s%s", name, rest);
    return xprintf(CRO_RESOURCES_PATH "/%s%s", name, rest);
}

void cro_event(struct fabric_controller *controller, const json_t *object, bool warning,
               const char *reason, const char *text)
{
    const json_t *metadata = json_at(object, "metadata");
    const char *kind = CRO_VERSION "/ComposableResource";
    if (!cro_is_resource(object))
        kind = CRO_VERSION "/ComposabilityRequest";
    struct object_ref ref = {kind, json_text_at(metadata, "namespace"),
                             json_text_at(metadata, "name"), json_text_at(metadata, "uid")};
    event_raise(&controller->control->kube, ref, warning, reason, "%s", text);
}

struct cro_write {
    struct fabric_controller *controller;
    json_t *object, *status;
    bool warning;
    struct work *work;
};

static void announce_status(const struct cro_write *writing)
{
    const char *state = json_text_at(writing->status, "state");
    const char *text = json_text_at(writing->status, "message");
    if (!text)
        text = json_text_at(writing->status, "error");
    cro_event(writing->controller, writing->object, writing->warning, *state ? state : "NotServed",
              text_or(text, state));
}

static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct cro_write *writing = arg;
    const char *uid = json_text_at(writing->object, "metadata", "uid");
    if (reply->ok && writing->status) {
        announce_status(writing);
        json_object_set(writing->controller->statuses, uid, writing->status);
    }
    /* If the CRD kept nothing of the write, no watch event follows, so the work is retried. */
    if (reply->ok)
        work_retry_after(writing->work, 500);
    else if (reply->status == 404)
        work_retry_after(writing->work, 5000);
    else
        work_written(writing->work, reply);
    json_decref(writing->object);
    json_decref(writing->status);
}

static void send_patch(struct cro_write writing, const char *rest, json_t *patch)
{
    struct cro_write *copy = NEW(cro_write);
    *copy = writing;
    AUTO_FREE char *path = cro_path(json_incref(copy->object), rest);
    AUTO_JSON *version = json_pack("{s{sO}}", "metadata", "resourceVersion",
                                   json_at(copy->object, "metadata", "resourceVersion"));
    json_object_update_recursive(patch, version);
    kube_write(&writing.controller->control->kube, "PATCH", path, patch, on_written, copy);
}

void cro_patch(struct fabric_controller *controller, const json_t *object, json_t *patch,
               struct work *work)
{
    send_patch((struct cro_write){controller, (json_t *)object, .work = work}, "", patch);
}

bool cro_set_finalizer(struct fabric_controller *controller, const json_t *object, bool present,
                       struct work *work)
{
    if (cro_has_finalizer(object) == present)
        return false;
    json_t *names = present ? json_pack("[s]", CRO_FINALIZER) : json_array();
    for_each_json (name, json_at(object, "metadata", "finalizers"))
        if (!streq(json_string_value(name), CRO_FINALIZER))
            json_array_append(names, name);
    cro_patch(controller, object, json_pack("{s{so}}", "metadata", "finalizers", names), work);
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
        else if (!json_equal(was ? was : json_null(), value))
            json_object_set(patch, key, value);
    }
    return patch;
}

/*
 * Whether the patch only adds kerf's own fields. The operator's CRDs drop those, and they must not
 * be written over and over.
 */
static bool only_adds_unknown(json_t *patch, json_t *stored)
{
    static const char *const added[] = {"wanted", "attached", "message", "cards"};
    size_t count = 0;
    for (size_t i = 0; i < LENGTH(added); i++)
        if (json_object_get(patch, added[i]) && !json_object_get(stored, added[i]))
            count++;
    return count == json_object_size(patch);
}

bool cro_set_status(struct fabric_controller *controller, const json_t *object, json_t *status,
                    bool warning, struct work *work)
{
    json_t *stored = json_at(object, "status");
    AUTO_JSON *patch = difference(stored, status);
    const json_t *last = json_at(controller->statuses, json_text_at(object, "metadata", "uid"));
    if (!json_object_size(patch) ||
        (json_equal(last, status) && only_adds_unknown(patch, stored))) {
        json_decref(status);
        return false;
    }
    send_patch((struct cro_write){controller, (json_t *)object, status, warning, work}, "/status",
               json_pack("{sO}", "status", patch));
    return true;
}

void cro_decline(struct fabric_controller *controller, const json_t *object, const char *why,
                 struct work *work)
{
    const char *state = json_text_at(object, "status", "state");
    const json_t *spec = json_at(object, "spec");
    if (cro_is_parent(object))
        spec = json_at(spec, "resource");
    bool has_fabric = controller->fabric.next,
         untouched = !cro_has_finalizer(object) && !(state && *state);
    if (has_fabric && cro_is_deleted(object) && json_is_true(json_at(spec, "force_detach")) &&
        cro_set_finalizer(controller, object, false, work))
        return;
    if (!(has_fabric || untouched) ||
        !cro_set_status(controller, object, cro_declined_status(object, why), true, work))
        work_done(work);
}
