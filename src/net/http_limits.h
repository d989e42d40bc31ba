/* Limits on a server's connections and unfinished requests, which libevent lacks. */
#pragma once

#include <event2/bufferevent.h>

#include "base/util.h"

enum { HTTP_MAX_CONNECTIONS = 256 };

struct http_limits *http_limits_new(size_t most_bytes);

/*
 * Starts counting a new connection. With too many connections, the one that has been quiet for
 * longest is dropped. With too many buffered bytes, the connection that has most is dropped. So a
 * client that hoards either cannot lock other clients out.
 */
void http_limits_add(struct http_limits *limits, struct bufferevent *socket);

/* Call it when a request has arrived in full. Its bytes then stop counting. */
void http_limits_note_request(struct http_limits *limits, const struct bufferevent *socket);

/* Stops counting a connection, and never drops it for another, until it next sends anything. */
void http_limits_exempt(struct http_limits *limits, const struct bufferevent *socket);
