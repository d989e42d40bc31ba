/* Carries control's requests to the API server or the fabric, and the replies and watches back. */
#pragma once

#include "apiserver/api.h"
#include "replica/replica.h"

/* The API server gives up on a write after 34 s, so none lands later than this. */
enum { LATEST_WRITE_MS = 30000 };

struct exchange {
    struct replica *replica;
    int id;
    char *method, *url, *content_type;
    json_t *body;
    int64_t knew_pods_as_of; /* the replica, when it sent this */

    /* What a fault may change before the request leaves. */
    int64_t request_delay, reply_delay;
    int forced_status;    /* replaces the reply */
    bool is_never_served; /* it does not reach the API server */
    bool is_reset;        /* the connection breaks in place of the reply */
    bool is_silent;       /* nothing comes back any more */
    bool meets_conflict;  /* somebody else changes the object just before */

    struct api_watch *watch;
    int64_t stalled_until, watch_ends_at;
    bool has_arrived, is_dropped;
    struct packet *packets;
    struct timer *at_server, *at_client;
    struct exchange *prev, *next;
};

bool is_for_fabric(const struct exchange *exchange);

void network_send(struct replica *replica, const struct wire_message *request);

/* Control has closed one connection, or all. A request that has left still arrives. */
void network_drop(struct replica *replica, int id);
void network_disconnect(struct replica *replica);

/* Breaks a watch's connection, perhaps in the middle of an event. */
void network_reset(struct exchange *exchange);

/* The API server restarts: it breaks all watches, and refuses connections for this long. */
void network_restart_server(int64_t down_ms);
bool network_reaches_server(const struct replica *replica);
