/*
 * The messages between the storm and one process of control. They take turns: the storm sends one
 * message, and control sends any number, of which the last is IDLE. So only one of them ever runs.
 */
#pragma once

#include "base/buf.h"

enum message_type {
    /* To control. `time` is the present. */
    WAKE,
    TERMINATE,    /* SIGTERM */
    CHUNK,        /* of a reply with the status 200 */
    REPLY,        /* ends a request; with the status 0 the text says why */
    CALL,         /* the text is a path, a NUL and a body */
    CALL_DROPPED, /* its client has closed the connection */

    /* From control. */
    REQUEST, /* the text is a method, a URL, a content type and a body, with NULs between */
    REQUEST_DROPPED,
    ANSWER, /* to a CALL */
    EXITED,
    IDLE, /* `time` is when its next timer is due */
};

struct wire_message {
    enum message_type type;
    int id, status, retry_after;
    int64_t time;
    size_t length;
    const char *text; /* followed by a NUL */
};

void wire_add(struct buf *out, struct wire_message message);

/* Both are false if the other side has gone. Receiving replaces `in` by a whole turn. */
bool wire_send(int socket, struct buf *out);
bool wire_receive(int socket, struct buf *in);

/* Reads the message at `*offset`, if there is one, and moves on. It points into `in`. */
bool wire_next(const struct buf *in, size_t *offset, struct wire_message *ret);

/* Runs `kerf control` with these arguments, on the other end of `socket`. */
__attribute__((noreturn)) void seam_run_control(int socket, int argc, char **argv);
