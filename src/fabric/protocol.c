#include "fabric/protocol.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_READS = 4096, SPARE_WRITES = 6, MOST_PATH = 400 };

#define LINK(name) SHAPE(name, KEEP("@odata.id"))

static const struct json_shape resource_shape[] = {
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
    SHAPE("Status", KEEP("State"), KEEP("Health")),
    SHAPE("Actions", SHAPE("*", KEEP("target"))),
    SHAPE("Links", LINK("ResourceBlocks"), LINK("ComputerSystems"), LINK("Zones")),
    {0},
};

static void forget_call(struct talk *talk)
{
    free(talk->next.path);
    free(talk->next.etag);
    json_decref(talk->next.body);
    talk->next = (struct call){0};
}

void talk_done(struct talk *talk)
{
    forget_call(talk);
    json_decref(talk->read);
    json_decref(talk->systems);
}

json_t *talk_end(struct talk *talk, enum outcome outcome, const char *format, ...)
{
    struct error why;
    va_list args;
    va_start(args, format);
    vsnprintf(why.text, sizeof why.text, format, args);
    va_end(args);
    text_make_printable(why.text);
    talk->errand->why = why;
    talk->errand->outcome = outcome;
    forget_call(talk);
    return NULL;
}

bool path_is_local(const char *path)
{
    if (!path || *path != '/' || strlen(path) > MOST_PATH)
        return false;
    for (const char *at = path; *at; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return true;
}

static json_t *ask(struct talk *talk, const char *method, const char *path)
{
    if (!path_is_local(path))
        return talk_end(talk, OUTCOME_FAILED,
                        "a link is missing, or leaves the service: \"%.100s\"", path ? path : "");
    talk->next.method = method;
    set_string(&talk->next.path, path);
    return NULL;
}

json_t *talk_write(struct talk *talk, const char *method, const char *path, const char *etag,
                   json_t *body)
{
    talk->next.body = body;
    talk->was_untried = talk->errand->untried;
    talk->errand->untried = false;
    set_string(&talk->next.etag, etag);
    if (++talk->writes > 2 * talk->errand->blocks.count + SPARE_WRITES)
        return talk_end(talk, OUTCOME_FAILED, "the fabric does not keep what is written to it");
    return ask(talk, method, path);
}

json_t *talk_get(struct talk *talk, const char *path)
{
    json_t *resource = path ? json_object_get(talk->read, path) : NULL;
    if (!resource && json_object_size(talk->read) >= MOST_READS)
        return talk_end(talk, OUTCOME_FAILED, "more than %d resources to read", MOST_READS);
    return resource ? resource : ask(talk, "GET", path);
}

void describe_failure(int status, const struct buf *body, struct error *err)
{
    AUTO_JSON *reply = body ? json_read(buf_text(body), body->length, NULL, err) : NULL;
    const json_t *detail = json_array_get(json_at(reply, "error", "@Message.ExtendedInfo"), 0);
    const char *texts[] = {json_text_at(detail, "Message"), json_text_at(reply, "error", "message"),
                           json_text_at(detail, "MessageId"), json_text_at(reply, "error", "code")};
    error_write(err, "HTTP %d", status);
    for (size_t i = LENGTH(texts); i--;)
        if (texts[i])
            error_write(err, "HTTP %d: %.200s", status, texts[i]);
}

static int hear_read(struct talk *talk, int status, const struct buf *body, const char *etag,
                     struct error *err)
{
    json_t *resource = status == 404 ? json_null()
                       : body        ? json_read(buf_text(body), body->length, resource_shape, err)
                                     : NULL;
    if (status != 404 && !json_is_object(resource)) {
        json_decref(resource);
        return error_set(err, "the reply is not a JSON object");
    }
    if (etag)
        json_object_set_new(resource, "@odata.etag", json_string(etag));
    return json_object_set_new(talk->read, talk->next.path, resource);
}

bool talk_hear(struct talk *talk, int status, const char *failure, const struct buf *body,
               const char *etag)
{
    struct error err = {0};
    bool reading = streq(talk->next.method, "GET"), fine = status / 100 == 2;
    if (!status)
        error_write(&err, "%s", failure);
    else if (!fine)
        describe_failure(status, body, &err);
    if (reading && (fine || status == 404))
        fine = hear_read(talk, status, body, etag, &err) == 0;
    error_prepend(&err, "%s %s", talk->next.method, talk->next.path);
    talk->stale = status == 412;
    bool passing = status == 401 || status == 408 || status == 429;
    if (!fine && (reading || status / 100 != 4 || passing))
        return talk_end(talk, OUTCOME_FAILED, "%s", err.text);
    if (!reading)
        json_object_clear(talk->read);
    /* 412 says only that the resource has changed since it was read. */
    if (!fine && status != 412) {
        if (*talk->rejection.text)
            return talk_end(talk, OUTCOME_FAILED, "%s", err.text);
        talk->rejection = err;
    }
    talk->errand->untried |= !fine && !reading && talk->was_untried;
    forget_call(talk);
    return true;
}
