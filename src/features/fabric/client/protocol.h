/*
 * A fabric's protocol, with no I/O. An exchange is the HTTP calls that carry out one operation.
 *
 * A back end is called again and again, each time from the top, and looks at what has been read so
 * far. It ends the operation, or asks for one more call. After a write all is read afresh, so a
 * back end acts only on the fabric's present state, and a lost reply or a restart needs no code of
 * its own.
 */
#pragma once

#include "features/fabric/model/operation.h"

#define REDFISH_ROOT "/redfish/v1/"

/* Starts zeroed but for the first three members. */
struct fabric_exchange {
    struct fabric_operation *operation;
    json_t *read;        /* the resources by path; JSON null for one that does not exist */
    json_t *systems;     /* the names of each system, by path; shared between exchanges */
    const char *account; /* the user name that calls are made with, or NULL */

    struct fabric_call {
        const char *method;
        char *path, *etag;
        json_t *body;
    } next; /* its method is NULL once the operation has ended */

    size_t writes;
    bool was_untried;       /* operation->untried before the last write, in case that is rejected */
    bool stale;             /* the last call met a changed ETag */
    struct error rejection; /* set once the fabric has turned a write down for good */
};

typedef void fabric_back_end_fn(struct fabric_exchange *exchange);
fabric_back_end_fn redfish_next, sunfish_next;

/*
 * Takes the reply to `next`, and returns false if that ends the operation. A `status` of 0 means
 * that there was no reply, and `failure` says why. `body` and `etag` may be NULL.
 */
bool fabric_exchange_take_reply(struct fabric_exchange *exchange, int status, const char *failure,
                                const struct buf *body, const char *etag);
void fabric_exchange_done(struct fabric_exchange *exchange);

/*
 * For back ends: end the operation, or ask for a write, which takes `body`. Both return NULL, so
 * that a caller can return at once.
 */
json_t *fabric_exchange_end(struct fabric_exchange *exchange, enum fabric_outcome outcome,
                            const char *format, ...) PRINTF(3, 4);
json_t *fabric_exchange_write(struct fabric_exchange *exchange, const char *method,
                              const char *path, const char *etag, json_t *body);

/*
 * Returns the resource, which is borrowed, or JSON null if it does not exist. Returns NULL if it
 * has yet to be read or the operation has ended; the back end must then return.
 */
json_t *fabric_exchange_get(struct fabric_exchange *exchange, const char *path);

/* Whether a link stays on the service, so that credentials go nowhere else. */
bool redfish_path_is_local(const char *path);

/* "HTTP 409: MESSAGE", from a Redfish error. */
void redfish_describe_failure(int status, const struct buf *body, struct error *err);
