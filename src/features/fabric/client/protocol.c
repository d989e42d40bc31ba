#include "features/fabric/client/protocol.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

enum { MOST_READS = 4096, SPARE_WRITES = 6, MOST_PATH = 400 };

#define LINK(name) KEEP_IN(name, KEEP("@odata.id"))

static const struct field_mask resource_mask[] = {
    KEEP("@odata.etag"),
    KEEP("Id"),
    KEEP("Name"),
    KEEP("HostName"),
    KEEP("UUID"),
    KEEP("Model"),
    KEEP("ProcessorType"),
    KEEP("ServiceEnabled"),
    KEEP("CompositionStatus"),
    KEEP("Client"),
    KEEP("Members@odata.nextLink"),
    LINK("Members"),
    LINK("Systems"),
    LINK("CompositionService"),
    LINK("ResourceBlocks"),
    LINK("Processors"),
    KEEP_IN("Status", KEEP("State"), KEEP("Health"), KEEP("HealthRollup")),
    KEEP_IN("Actions", KEEP_IN("*", KEEP("target"))),
    KEEP_IN("Links", LINK("ResourceBlocks"), LINK("ComputerSystems"), LINK("Zones")),
    {0},
};

static void forget_call(struct fabric_exchange *exchange)
{
    free(exchange->next.path);
    free(exchange->next.etag);
    json_decref(exchange->next.body);
    exchange->next = (struct fabric_call){0};
}

void fabric_exchange_done(struct fabric_exchange *exchange)
{
    forget_call(exchange);
    json_decref(exchange->read);
    json_decref(exchange->systems);
}

json_t *fabric_exchange_end(struct fabric_exchange *exchange, enum fabric_outcome outcome,
                            const char *format, ...)
{
    struct error why;
    va_list args;
    va_start(args, format);
    vsnprintf(why.text, sizeof why.text, format, args);
    va_end(args);
    text_make_printable(why.text);
    exchange->operation->why = why;
    exchange->operation->outcome = outcome;
    forget_call(exchange);
    return NULL;
}

bool redfish_path_is_local(const char *path)
{
    if (!path || *path != '/' || strlen(path) > MOST_PATH)
        return false;
    for (const char *at = path; *at; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return true;
}

static json_t *ask(struct fabric_exchange *exchange, const char *method, const char *path)
{
    if (!redfish_path_is_local(path))
        return fabric_exchange_end(exchange, FABRIC_FAILED,
                                   "a link is missing, or leaves the service: \"%.100s\"",
                                   text_or(path, ""));
    exchange->next.method = method;
    set_string(&exchange->next.path, path);
    return NULL;
}

json_t *fabric_exchange_write(struct fabric_exchange *exchange, const char *method,
                              const char *path, const char *etag, json_t *body)
{
    exchange->next.body = body;
    exchange->was_untried = exchange->operation->untried;
    exchange->operation->untried = false;
    set_string(&exchange->next.etag, etag);
    if (++exchange->writes > 2 * exchange->operation->blocks.count + SPARE_WRITES)
        return fabric_exchange_end(exchange, FABRIC_FAILED,
                                   exchange->stale
                                       ? "the fabric keeps refusing the ETags that it gave"
                                       : "the fabric does not keep what is written to it");
    return ask(exchange, method, path);
}

json_t *fabric_exchange_get(struct fabric_exchange *exchange, const char *path)
{
    json_t *resource = json_object_get(exchange->read, path);
    if (resource)
        return resource;
    if (json_object_size(exchange->read) >= MOST_READS)
        return fabric_exchange_end(exchange, FABRIC_FAILED, "more than %d resources to read",
                                   MOST_READS);
    return ask(exchange, "GET", path);
}

void redfish_describe_failure(int status, const struct buf *body, struct error *err)
{
    AUTO_JSON *reply = NULL;
    if (body)
        reply = json_read(buf_text(body), body->length, NULL, err);
    const json_t *detail = json_array_get(json_at(reply, "error", "@Message.ExtendedInfo"), 0);
    const char *texts[] = {json_text_at(detail, "Message"), json_text_at(reply, "error", "message"),
                           json_text_at(detail, "MessageId"), json_text_at(reply, "error", "code")};
    error_write(err, "HTTP %d", status);
    for (size_t i = LENGTH(texts); i--;)
        if (texts[i])
            error_write(err, "HTTP %d: %.200s", status, texts[i]);
}

static int store_resource(struct fabric_exchange *exchange, int status, const struct buf *body,
                          const char *etag, struct error *err)
{
    json_t *resource = NULL;
    if (status == 404)
        resource = json_null();
    else if (body)
        resource = json_read(buf_text(body), body->length, resource_mask, err);
    if (status != 404 && !json_is_object(resource)) {
        json_decref(resource);
        return error_set(err, "the reply is not a JSON object");
    }
    if (etag)
        json_object_set_new(resource, "@odata.etag", json_string(etag));
    return json_object_set_new(exchange->read, exchange->next.path, resource);
}

bool fabric_exchange_take_reply(struct fabric_exchange *exchange, int status, const char *failure,
                                const struct buf *body, const char *etag)
{
    assert(exchange->next.method);
    struct error err = {0};
    bool reading = streq(exchange->next.method, "GET"), ok = status / 100 == 2;
    if (!status)
        error_write(&err, "%s", failure);
    else if (!ok)
        redfish_describe_failure(status, body, &err);
    if (reading && (ok || status == 404))
        ok = store_resource(exchange, status, body, etag, &err) == 0;
    error_prepend(&err, "%s %s", exchange->next.method, exchange->next.path);
    /* These say only that the resource has changed since it was read: 428 is an action's 412. */
    if (!reading)
        exchange->stale = status == 412 || status == 428;
    bool transient = status == 401 || status == 408 || status == 429;
    if (!ok && (reading || status / 100 != 4 || transient))
        return fabric_exchange_end(exchange, FABRIC_FAILED, "%s", err.text);
    if (!reading)
        json_object_clear(exchange->read);
    if (!ok && !exchange->stale) {
        if (*exchange->rejection.text)
            return fabric_exchange_end(exchange, FABRIC_FAILED, "%s", err.text);
        exchange->rejection = err;
    }
    /* A write that was rejected has had no effect. */
    if (!ok && !reading && exchange->was_untried)
        exchange->operation->untried = true;
    forget_call(exchange);
    return true;
}
