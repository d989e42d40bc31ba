/*
 * The HTTP side of `kerf ui`: the page's files, and three addresses that give JSON.
 *
 *     /api/status?run=R&since=N    what has changed (changes.h); held until something has
 *     /api/why, /api/usage         lookups.h
 *
 * A handler runs inside the event loop, and so cannot wait for the cluster. It only queues its
 * request, which the command's own loop answers.
 */
#pragma once

#include "cmd/ui/changes.h"
#include "cmd/ui/lookups.h"
#include "cmd/ui/poller.h"
#include "net/loop.h"

struct held_request {
    struct evhttp_request *request;
    int64_t since, until; /* for the status */
    lookup_fn *lookup;    /* for the others */
    struct held_request *prev, *next;
};

struct ui_server {
    struct cluster *cluster;
    const char *namespace;
    struct strings host_names;
    struct change_log changes;
    struct agent_poller poller;

    struct timer *tick; /* set when a request is queued */
    int64_t asked_at;   /* when a page last asked for the status */

    int64_t run; /* tells this process's versions from those of an earlier one */
    struct held_request *followers, *lookups;
    const struct http_route *routes;
};

int ui_server_start(struct ui_server *server, const char *address, struct error *err);

/* Answers the requests for the status that have something new, or have waited long enough. */
void ui_server_publish(struct ui_server *server);

/* Answers the oldest lookup, if there is one. It runs the event loop. */
void ui_server_look_up(struct ui_server *server);
