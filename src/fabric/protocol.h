/*
 * A fabric's protocol, with no I/O. A back end is called again and again, each time from the top,
 * and looks at what has been read so far. It ends the errand, or asks for one more call. After a
 * write all is read afresh, so a back end acts only on the fabric's present state, and a lost reply
 * or a restart needs no code of its own.
 */
#pragma once

#include "model/errand.h"

#define REDFISH_ROOT "/redfish/v1/"

/* Starts zeroed but for the first three. */
struct talk {
    struct errand *errand;
    json_t *read;    /* by path; null for one that does not exist */
    json_t *systems; /* by path, the names of each system; it may outlast the talk */

    struct call {
        const char *method;
        char *path, *etag;
        json_t *body;
    } next; /* no method once the errand has ended */

    size_t writes;
    bool was_untried;       /* before the last write; so it is again if that is turned down */
    bool stale;             /* the last call met a changed ETag */
    struct error rejection; /* set once the fabric has turned a write down for good */
};

typedef void back_end_fn(struct talk *talk);
back_end_fn redfish_next, sunfish_next;

/* Tells the talk how `next` went. False if that ends the errand. `body` and `etag` may be NULL. */
bool talk_hear(struct talk *talk, int status, const char *failure, const struct buf *body,
               const char *etag);
void talk_done(struct talk *talk);

/* For back ends. These yield NULL, so that a caller can return at once. */
json_t *talk_end(struct talk *talk, enum outcome outcome, const char *format, ...) PRINTF(3, 4);
json_t *talk_write(struct talk *talk, const char *method, const char *path, const char *etag,
                   json_t *body);

/* Lends the resource: JSON's null if there is none, and NULL if the back end must return. */
json_t *talk_get(struct talk *talk, const char *path);

/* Whether a link stays on the service, so that credentials go nowhere else. */
bool path_is_local(const char *path);

/* "HTTP 409: MESSAGE", from a Redfish error. */
void describe_failure(int status, const struct buf *body, struct error *err);
