#include "features/fabric/client/protocol.h"

#include <assert.h>
#include <stdarg.h>

#include "features/fabric/client/secrets.h"

enum { MOST_READS = 4096, SPARE_WRITES = 6, MOST_PATH = 1000, MOST_ID = 200 };
enum { MOST_POLLS = 35, FIRST_POLL_MS = 100, MOST_POLL_MS = 2000 }; /* about a minute in all */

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
    json_decref(exchange->objects);
    json_decref(exchange->reply);
    strings_done(&exchange->secrets);
    strings_done(&exchange->asked);
}

json_t *fabric_exchange_end(struct fabric_exchange *exchange, enum fabric_outcome outcome,
                            const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    exchange->operation->why = secrets_hide(&exchange->secrets, text);
    /* What a health check finds may quote the server too. */
    const char *block;
    json_t *trouble;
    json_object_foreach (exchange->operation->findings, block, trouble)
        if (exchange->operation->kind == FABRIC_OP_CHECK &&
            !streq(json_string_value(trouble), BLOCK_GONE))
            json_string_set(trouble,
                            secrets_hide(&exchange->secrets, json_string_value(trouble)).text);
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

bool fabric_id_is_valid(const char *id)
{
    if (!id || !*id || strchr("/.", *id) || strlen(id) > MOST_ID)
        return false;
    for (const char *at = id; *at; at++)
        if (*at < ' ' || *at > '~')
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

void fabric_exchange_write_once(struct fabric_exchange *exchange, struct fabric_call call)
{
    const char *path = MOVE(call.path);
    json_decref(MOVE(exchange->reply));
    exchange->next = call;
    exchange->next.unrepeatable = true;
    exchange->was_untried = exchange->operation->untried;
    exchange->writes++;
    ask(exchange, call.method, path);
}

void fabric_exchange_sending(struct fabric_exchange *exchange)
{
    if (exchange->next.unrepeatable)
        exchange->operation->untried = false;
}

void fabric_exchange_not_taken(struct fabric_exchange *exchange)
{
    if (exchange->next.unrepeatable)
        exchange->operation->untried = exchange->was_untried;
}

void fabric_exchange_found(struct fabric_exchange *exchange, const char *block, const char *uuid,
                           const char *trouble)
{
    if (!uuid || !text_is_name(uuid))
        uuid = "";
    exchange->operation->findings = json_pack("{ss}", block, uuid);
    if (trouble)
        fabric_exchange_end(exchange, FABRIC_FAILED, "the card %s: %s", block, trouble);
    else
        fabric_exchange_end(exchange, FABRIC_DONE, "%s", "");
}

void fabric_exchange_await(struct fabric_exchange *exchange)
{
    const struct fabric_attempt *attempt = &exchange->operation->attempt;
    const char *cause = text_or(attempt->cause, ""), *separator = *cause ? ": " : "";
    if (attempt->lapsed)
        fabric_exchange_end(exchange, FABRIC_REJECTED, "no card has come%s%s", separator, cause);
    else
        fabric_exchange_end(exchange, FABRIC_PENDING,
                            "the fabric is not asked again while a card may still come%s%s",
                            separator, cause);
}

int64_t fabric_exchange_resume(struct fabric_exchange *exchange)
{
    assert(!exchange->next.method);
    if (exchange->operation->outcome != FABRIC_PENDING || !exchange->writes ||
        exchange->polls >= MOST_POLLS)
        return 0;
    json_object_clear(exchange->read);
    return backoff_ms(++exchange->polls, FIRST_POLL_MS, MOST_POLL_MS);
}

static json_t *store_of(struct fabric_exchange *exchange, enum fabric_service service)
{
    if (service != FABRIC_KUBERNETES)
        return exchange->read;
    if (!exchange->objects)
        exchange->objects = json_object();
    return exchange->objects;
}

json_t *fabric_exchange_read(struct fabric_exchange *exchange, struct fabric_call call)
{
    const char *path = MOVE(call.path);
    json_t *resource = json_object_get(store_of(exchange, call.service), path);
    if (resource)
        return resource;
    if (json_object_size(exchange->read) >= MOST_READS)
        return fabric_exchange_end(exchange, FABRIC_FAILED, "more than %d resources to read",
                                   MOST_READS);
    exchange->next = call;
    return ask(exchange, "GET", path);
}

json_t *fabric_exchange_get(struct fabric_exchange *exchange, const char *path)
{
    return fabric_exchange_read(exchange,
                                (struct fabric_call){.path = (char *)path, .mask = resource_mask});
}

/* The message of a Redfish error, or NULL. */
static const char *redfish_message(const json_t *reply)
{
    const json_t *detail = json_array_get(json_at(reply, "error", "@Message.ExtendedInfo"), 0);
    const char *texts[] = {json_text_at(detail, "Message"), json_text_at(reply, "error", "message"),
                           json_text_at(detail, "MessageId"), json_text_at(reply, "error", "code")};
    for (size_t i = 0; i < LENGTH(texts); i++)
        if (texts[i])
            return texts[i];
    return NULL;
}

void fabric_describe_failure(int status, const struct buf *body, const struct strings *secrets,
                             struct error *err)
{
    AUTO_JSON *reply = NULL;
    if (body)
        reply = json_read(buf_text(body), body->length, NULL, err);
    /* FTI puts its code and message under "detail", and NEC at the top. OAuth has the last two. */
    const json_t *detail = json_at(reply, "detail");
    if (!detail)
        detail = reply;
    const json_t *message = json_at(detail, "message");
    AUTO_FREE char *structured = NULL;
    if (json_is_object(message) || json_is_array(message))
        structured = json_write(message);
    const char *parts[] = {
        redfish_message(reply),       json_string_value(detail),
        json_text_at(detail, "code"), text_or(structured, json_string_value(message)),
        json_text_at(reply, "error"), json_text_at(reply, "error_description")};
    AUTO(buf) text = {0};
    for (size_t i = 0; i < LENGTH(parts); i++)
        if (parts[i] && *parts[i])
            buf_join(&text, ": ", parts[i]);
    error_write(err, "HTTP %d", status);
    if (text.length)
        error_write(err, "HTTP %d: %.200s", status, secrets_hide(secrets, text.data).text);
}

static int store_resource(struct fabric_exchange *exchange, int status, const struct buf *body,
                          const char *etag, struct error *err)
{
    json_t *resource = NULL;
    if (status == 404)
        resource = json_null();
    else if (body)
        resource = json_read(buf_text(body), body->length, exchange->next.mask, err);
    if (status != 404 && !json_is_object(resource)) {
        json_decref(resource);
        return error_set(err, "the reply is not a JSON object");
    }
    if (etag)
        json_object_set_new(resource, "@odata.etag", json_string(etag));
    return json_object_set_new(store_of(exchange, exchange->next.service), exchange->next.path,
                               resource);
}

static bool is_transient(int status)
{
    return status == 401 || status == 408 || status == 429;
}

/* Only a status of 4xx proves that the call has had no effect. A gateway's 504 does not. */
static bool take_only_reply(struct fabric_exchange *exchange, int status, const struct buf *body,
                            struct error *err)
{
    const char *busy_code = exchange->next.busy_code;
    if (status / 100 == 2) {
        if (body)
            exchange->reply = json_read(buf_text(body), body->length, exchange->next.mask, err);
        json_object_clear(exchange->read);
        forget_call(exchange);
        return true;
    }
    enum fabric_outcome outcome = FABRIC_FAILED;
    if (status / 100 == 4)
        fabric_exchange_not_taken(exchange);
    if (status == 409 && busy_code && strstr(err->text, busy_code))
        outcome = FABRIC_PENDING;
    else if (status / 100 == 4 && !is_transient(status) && exchange->operation->untried)
        outcome = FABRIC_REJECTED;
    return fabric_exchange_end(exchange, outcome, "%s", err->text);
}

/* A call for a message. FTI's paths are so long that they would leave no room for the cause. */
static void name_call(const struct fabric_call *call, struct error *err)
{
    enum { MOST_SHOWN = 90 };
    size_t length = strcspn(call->path, "?");
    if (length <= MOST_SHOWN)
        error_prepend(err, "%s %.*s", call->method, (int)length, call->path);
    else
        error_prepend(err, "%s ...%.*s", call->method, MOST_SHOWN,
                      call->path + length - MOST_SHOWN);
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
        fabric_describe_failure(status, body, &exchange->secrets, &err);
    if (exchange->next.optional && ((status / 100 == 4 && !is_transient(status)) || status == 501))
        status = 404;
    if (reading && (ok || status == 404))
        ok = store_resource(exchange, status, body, etag, &err) == 0;
    name_call(&exchange->next, &err);
    if (exchange->next.unrepeatable)
        return take_only_reply(exchange, status, body, &err);
    /* These say only that the resource has changed since it was read: 428 is an action's 412. */
    if (!reading)
        exchange->stale = status == 412 || status == 428;
    if (!ok && (reading || status / 100 != 4 || is_transient(status)))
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
