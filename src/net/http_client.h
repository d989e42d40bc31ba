/* HTTP and HTTPS requests on the loop, by libcurl. Servers are verified unless `insecure`. */
#pragma once

#include "base/buf.h"

struct http_tls {
    char *ca;         /* PEM; NULL for the system's */
    char *cert, *key; /* PEM, for a client certificate */
    bool insecure;
    bool ignore_dates; /* for a certificate that is trusted because it is in a local file */
};

struct http_response {
    int status;          /* 0 when no complete reply came */
    const char *failure; /* why, in that case */
    struct buf body;     /* unless it went to `chunk` */
    int retry_after;     /* seconds, from the header */
    void *source;        /* private */
};

/* The value of a header, or NULL. It lasts until the next is asked for, or `done` returns. */
const char *http_header(const struct http_response *response, const char *name);

struct http_header {
    const char *name, *value; /* a header with a NULL value is not sent */
};

/* The strings, headers and TLS settings need not outlive http_send(). */
struct http_request {
    const char *method, *url, *token, *content_type, *body;
    size_t body_length;                /* 0 for text */
    const char *accept;                /* NULL for JSON */
    const struct http_header *headers; /* may be NULL; ends with a zeroed row */
    const char *connect_to; /* "host:port" to dial in place of the URL's, which TLS still checks */
    const char *proxy;      /* NULL follows the environment; "" uses none */
    const struct http_tls *tls;
    int64_t timeout_ms; /* for the whole exchange */
    int64_t idle_ms;    /* the longest silence; 0 for no limit */

    /* Gets a new connection, because libcurl sends a request again if a kept one gives no reply. */
    bool unrepeatable;

    /* Takes the body of a 200 reply as it arrives. Returning -1 ends the call with status 0. */
    int (*chunk)(void *arg, const char *bytes, size_t length);

    /*
     * For a write that only a leader may make; else NULL. It is asked once the connection stands,
     * just before the first byte is sent. False ends the call with status 0.
     */
    bool (*may_send)(void *arg);

    /* Called once, from the loop, unless the call is cancelled. */
    void (*done)(void *arg, const struct http_response *response);
    void *arg;
};

enum { HTTP_MAX_REPLY = 16 << 20 }; /* for a body that is not streamed */

/* The call is valid until `done` starts. Do not cancel a call from within `chunk`. */
struct http_call *http_send(const struct http_request *request);
void http_cancel(struct http_call *call);

/* For a forked child, after loop_forget(): leaves the parent's calls and connections alone. */
void http_forget(void);
