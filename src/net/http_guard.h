/* Limits on a server's connections and unfinished requests, which libevent lacks. */
#pragma once

#include <event2/bufferevent.h>

#include "base/util.h"

enum { HTTP_MAX_CONNECTIONS = 256 };

struct http_guard *http_guard_new(size_t most_bytes);

/*
 * Watches a new connection. One too many drops the one that has been quiet for longest, and too
 * many bytes drop the one with the most. So those who hoard cannot lock others out.
 */
void http_guard_add(struct http_guard *guard, struct bufferevent *socket);

/* A whole request has come, so its bytes count no more. */
void http_guard_served(struct http_guard *guard, const struct bufferevent *socket);
