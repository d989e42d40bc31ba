/* A small HTTP or HTTPS server with a table of routes. */
#pragma once

#include <event2/http.h>

#include "base/buf.h"
#include "base/json.h"

enum { HTTP_MAX_HEADERS = 16 << 10, HTTP_IDLE_SECONDS = 120 };

/* A handler answers each request once, at once or later, with an http_reply function. */
struct http_route {
    enum evhttp_cmd_type method;
    const char *path;
    void (*handle)(void *arg, struct evhttp_request *request);
};

struct http_listener {
    const char *address;             /* "HOST:PORT", "[V6]:PORT", or ":PORT" for all addresses */
    const struct http_route *routes; /* ends with a zeroed row */
    void *arg;
    size_t max_body;
    bool tls;           /* handshakes fail until http_server_set_certificate() */
    bool loopback_only; /* refuse any other address */
};

/* On failure errno is EADDRINUSE if the port is taken. A server lasts as long as the process. */
struct http_server *http_server_start(const struct http_listener *listener, struct error *err);

/* Takes PEM. Connections that are open keep the certificate that they began with. */
int http_server_set_certificate(struct http_server *server, const char *cert, const char *key,
                                struct error *err);

/* The request's body, which the caller owns. If it is not JSON, answers 400 and returns NULL. */
json_t *http_read_json(struct evhttp_request *request, const struct field_mask *mask);

/* For a request that will be answered much later: no other client's connection displaces it. */
void http_keep_open(const struct http_server *server, struct evhttp_request *request);

/* Whether the client has closed the connection of a request that is yet to be answered. */
bool http_is_abandoned(struct evhttp_request *request);

void http_reply(struct evhttp_request *request, int status, const char *text);

/* Answers 200, and takes `body`. */
void http_reply_json(struct evhttp_request *request, json_t *body);

/* Adds piece number `part` of a text to `out`, or returns false if there is none. */
typedef bool http_part_fn(void *arg, size_t part, struct buf *out);

/* Answers 200 with a very long text. Each piece is made only once the last has been sent. */
void http_reply_in_parts(struct evhttp_request *request, http_part_fn *make, void *arg);
