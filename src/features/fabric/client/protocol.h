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

/* The server that a call goes to. */
enum fabric_service {
    FABRIC_MANAGER,
    FABRIC_APPLIER, /* NEC's second server, which makes the changes */
    FABRIC_KUBERNETES,
};

struct fabric_call {
    const char *method;
    char *path, *etag;
    json_t *body;
    enum fabric_service service;
    const struct field_mask *mask; /* of the reply */
    bool optional;                 /* a read that the server may lack or deny: it is then null */

    /* A write that nothing may repeat. If it fails, so does the operation. */
    bool unrepeatable;
    const char *busy_code; /* with 409, the error code that means "later"; may be NULL */
};

struct fti_settings {
    const char *tenant_uuid, *cluster_uuid; /* the second may be empty */
};

/* Starts zeroed but for the first three members, and `fti`. */
struct fabric_exchange {
    struct fabric_operation *operation;
    json_t *read;        /* the resources by path; JSON null for one that does not exist */
    json_t *systems;     /* the names of each system, by path; shared between exchanges */
    const char *account; /* the user name that calls are made with, or NULL */
    struct fti_settings fti;

    struct fabric_call next; /* its method is NULL once the operation has ended */
    struct strings secrets;  /* the credentials to keep out of every message (secrets.h) */
    json_t *objects;         /* like `read`, for Kubernetes' objects, which no write changes */
    json_t *reply;           /* to the last unrepeatable write; NULL unless it was JSON */
    struct strings asked;    /* the blocks for which the back end has made such a write */
    int polls;

    size_t writes;
    bool was_untried;       /* operation->untried before the last write, in case that is rejected */
    bool stale;             /* the last call met a changed ETag */
    struct error rejection; /* set once the fabric has turned a write down for good */
};

typedef void fabric_back_end_fn(struct fabric_exchange *exchange);
fabric_back_end_fn redfish_next, sunfish_next, fti_cm_next, fti_fm_next, nec_next;

/*
 * Takes the reply to `next`, and returns false if that ends the operation. A `status` of 0 means
 * that there was no reply, and `failure` says why. `body` and `etag` may be NULL.
 */
bool fabric_exchange_take_reply(struct fabric_exchange *exchange, int status, const char *failure,
                                const struct buf *body, const char *etag);

/* Notes that `next` is leaving for the server, and so may have an effect. */
void fabric_exchange_sending(struct fabric_exchange *exchange);

/* Notes that the server has turned `next` down, so that it has had none. */
void fabric_exchange_not_taken(struct fabric_exchange *exchange);

/*
 * For an operation that has ended. If its own write is still being carried out, this takes it up
 * again and returns the ms after which to call the back end. Otherwise it returns 0.
 */
int64_t fabric_exchange_resume(struct fabric_exchange *exchange);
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

/* The same for a GET, or any other call, that is described in full. Both copy the path. */
json_t *fabric_exchange_read(struct fabric_exchange *exchange, struct fabric_call call);
void fabric_exchange_write_once(struct fabric_exchange *exchange, struct fabric_call call);

/* Ends an attach that has found the card on the node. `uuid` may be NULL, and so may `trouble`. */
void fabric_exchange_found(struct fabric_exchange *exchange, const char *block, const char *uuid,
                           const char *trouble);

/* Ends an attach whose call may have been made, but of which the fabric shows no sign. */
void fabric_exchange_await(struct fabric_exchange *exchange);

/* Whether a fabric's ID is fit for a record, a status and, once it is encoded, a path. */
bool fabric_id_is_valid(const char *id);

/* Whether a link stays on the service, so that credentials go nowhere else. */
bool redfish_path_is_local(const char *path);

/* "HTTP 409: MESSAGE", from an error of any provider, without the secrets. */
void fabric_describe_failure(int status, const struct buf *body, const struct strings *secrets,
                             struct error *err);
