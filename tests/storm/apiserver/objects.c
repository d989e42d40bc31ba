#include <inttypes.h>

#include "apiserver/api_internal.h"
#include "apiserver/patches.h"
#include "base/text.h"
#include "clock.h"

void api_reply_done(struct api_reply *reply)
{
    json_decref(MOVE(reply->body));
}

struct api_reply api_fail(int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    return (struct api_reply){status,
                              .body = json_pack("{ss ss ss si}", "kind", "Status", "status",
                                                "Failure", "message", message, "code", status)};
}

static struct api_reply succeed(int status, const json_t *object)
{
    return (struct api_reply){status, .body = json_incref((json_t *)object)};
}

json_t *api_time(void)
{
    return json_sprintf("%.19sZ", timestamp_now().text);
}

bool meets_preconditions(const json_t *object, const json_t *wanted)
{
    static const char *const keys[] = {"uid", "resourceVersion"};
    for (size_t i = 0; i < LENGTH(keys); i++) {
        const char *value = text_or(json_text_at(wanted, keys[i]), "");
        if (*value && !streq(value, json_text_at(object, "metadata", keys[i])))
            return false;
    }
    return true;
}

/* An absent value is copied too. */
static void copy_key(json_t *to, const json_t *from, const char *key)
{
    if (json_at(from, key))
        json_object_set(to, key, json_at(from, key));
    else
        json_object_del(to, key);
}

static struct api_reply create(const struct api_url *url, const json_t *body)
{
    struct api_resource *resource = url->resource;
    AUTO_JSON *object = object_edit(body);
    json_t *metadata = json_at(object, "metadata");
    const char *prefix = json_text_at(metadata, "generateName");
    if (prefix && !json_at(metadata, "name"))
        json_object_set_new(metadata, "name", json_sprintf("%s%" PRId64, prefix, store_version()));
    const char *name = json_text_at(metadata, "name");
    if (!name)
        return api_fail(422, "name or generateName is required");
    AUTO_FREE char *key = store_key(url->namespace, name);
    if (json_at(resource->objects, key))
        return api_fail(409, "%s \"%s\" already exists", resource->plural, name);
    if (resource->is_namespaced)
        json_object_set_new(metadata, "namespace", json_string(url->namespace));
    uint32_t random = (uint32_t)draw();
    json_object_set_new(metadata, "uid",
                        json_sprintf("%08x-%" PRId64, random, store_version() + 1));
    json_object_set_new(metadata, "creationTimestamp", api_time());
    json_object_set_new(object, "kind", json_string(resource->kind));
    json_object_set_new(object, "apiVersion",
                        json_string(strchr(resource->group_version + 1, '/') + 1));
    rules_set_defaults(resource, object);
    rules_drop_empty(object);
    store_put(resource, key, json_incref(object));
    return succeed(201, object);
}

/* The parts of `wanted` that a write to this URL may change, and the rest of `old`. */
static json_t *combine(const struct api_url *url, const json_t *old, const json_t *wanted)
{
    static const char *const servers_own[] = {"name",
                                              "namespace",
                                              "uid",
                                              "creationTimestamp",
                                              "deletionTimestamp",
                                              "resourceVersion",
                                              "deletionGracePeriodSeconds"};
    const struct api_resource *resource = url->resource;
    json_t *next = object_edit(url->subresource ? old : wanted);
    json_t *metadata = json_at(next, "metadata");
    if (resource->has_status)
        copy_key(next, url->subresource ? wanted : old, "status");
    if (resource == &api_resources[PODS] || resource == &api_resources[NODES]) {
        copy_key(metadata, json_at(wanted, "metadata"), "labels");
        copy_key(metadata, json_at(wanted, "metadata"), "annotations");
    }
    for (size_t i = 0; i < LENGTH(servers_own); i++)
        copy_key(metadata, json_at(old, "metadata"), servers_own[i]);
    copy_key(next, old, "kind");
    copy_key(next, old, "apiVersion");
    rules_drop_empty(next);
    return next;
}

static bool is_due_to_go(const json_t *object)
{
    const json_t *metadata = json_at(object, "metadata");
    return json_at(metadata, "deletionTimestamp") && !json_at(metadata, "finalizers") &&
           !json_int_at(metadata, "deletionGracePeriodSeconds");
}

static struct api_reply update(const struct api_url *url, const json_t *old, const json_t *wanted)
{
    if (!meets_preconditions(old, json_at(wanted, "metadata")))
        return api_fail(409, "%s \"%s\": the object has been modified", url->plural, url->name);
    AUTO_JSON *next = combine(url, old, wanted);
    const char *fault = rules_check_update(url->resource, old, next);
    if (fault)
        return api_fail(422, "%s \"%s\" is invalid: %s", url->resource->kind, url->name, fault);
    if (is_due_to_go(next))
        store_put(url->resource, url->key, NULL);
    else if (!json_equal(old, next))
        store_put(url->resource, url->key, json_incref(next));
    return succeed(200, next);
}

static struct api_reply patch(const struct api_url *url, const json_t *old, const char *type,
                              const json_t *body)
{
    bool is_list = streq(type, JSON_PATCH);
    AUTO_JSON *wanted = is_list ? json_patch_apply(old, body) : merge_patch_apply(old, body);
    if (!wanted)
        return api_fail(422, "the server rejected our request due to an error in our request");
    const char *uid = json_text_at(wanted, "metadata", "uid");
    bool is_current = json_equal(json_at(wanted, "metadata", "resourceVersion"),
                                 json_at(old, "metadata", "resourceVersion"));
    if (is_current && uid && !streq(uid, json_text_at(old, "metadata", "uid")))
        return api_fail(422, "metadata.uid: field is immutable");
    return update(url, old, wanted);
}

struct api_reply serve_delete(const struct api_url *url, const json_t *old, const json_t *options)
{
    if (!meets_preconditions(old, json_at(options, "preconditions")))
        return api_fail(409, "%s \"%s\": precondition failed", url->plural, url->name);
    bool is_pod = url->resource == &api_resources[PODS];
    int64_t grace = is_pod ? pod_grace(old, options) : 0;
    AUTO_JSON *next = object_edit(old);
    json_t *metadata = json_at(next, "metadata");
    if (!json_at(metadata, "deletionTimestamp"))
        json_object_set_new(metadata, "deletionTimestamp", api_time());
    json_object_set_new(metadata, "deletionGracePeriodSeconds", json_integer(grace));
    if (json_array_size(json_at(options, "dryRun")))
        return succeed(200, next);
    /* A pod is marked first, even if it goes at once. */
    if ((is_pod || !is_due_to_go(next)) && !json_equal(old, next))
        store_put(url->resource, url->key, json_incref(next));
    if (is_due_to_go(next))
        store_put(url->resource, url->key, NULL);
    return succeed(200, next);
}

static struct api_reply discover(const struct api_url *url)
{
    AUTO_JSON *served = json_array();
    for (const struct api_resource *each = api_resources; each->plural; each++)
        if (streq(each->group_version, url->group_version))
            json_array_append_new(served, json_pack("{ss}", "name", each->plural));
    if (url->plural || !json_array_size(served))
        return api_fail(404, "the server could not find the requested resource");
    return (struct api_reply){200, .body = json_pack("{sO}", "resources", served)};
}

static struct api_reply serve_object(const struct api_url *url, const char *method,
                                     const char *type, const json_t *body)
{
    const json_t *old = json_at(url->resource->objects, url->key);
    if (!old && streq(type, APPLY_PATCH))
        return create(url, body);
    if (!old)
        return api_fail(404, "%s \"%s\" not found", url->plural, url->name);
    if (streq(method, "POST") && streq(url->subresource, "binding"))
        return serve_binding(url, old, body);
    if (streq(method, "POST") && streq(url->subresource, "eviction"))
        return serve_eviction(url, old, body);
    if (url->subresource && !(streq(url->subresource, "status") && url->resource->has_status))
        return api_fail(404, "the server could not find the requested resource");
    if (streq(method, "GET"))
        return succeed(200, old);
    if (streq(method, "PUT"))
        return update(url, old, body);
    if (streq(method, "PATCH"))
        return patch(url, old, type, body);
    if (streq(method, "DELETE"))
        return serve_delete(url, old, body);
    return api_fail(405, "the server does not allow this method");
}

struct api_reply api_call(const char *method, const char *text, const char *content_type,
                          const json_t *body)
{
    AUTO(api_url) url = api_url_read(text);
    if (!url.resource)
        return discover(&url);
    if (url.name)
        return serve_object(&url, method, content_type, body);
    if (streq(method, "POST"))
        return create(&url, body);
    return serve_list(&url);
}

int api_write(const char *method, json_t *body, const char *url_format, ...)
{
    va_list args;
    va_start(args, url_format);
    AUTO_FREE char *url = xvasprintf(url_format, args);
    va_end(args);
    AUTO(api_reply) reply = api_call(method, url, MERGE_PATCH, body);
    json_decref(body);
    return reply.status;
}
