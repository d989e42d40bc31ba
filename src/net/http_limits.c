#include "net/http_limits.h"

#include <assert.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "net/loop.h"

enum { SWEEP_MS = 1000, LIBEVENT_READ = 4096 };

struct limited_client {
    struct http_limits *limits;
    struct bufferevent *socket; /* we keep a reference, since no callback says when it is freed */
    size_t bytes;
    bool dropped, is_exempt;
    struct limited_client *prev, *next;
};

struct http_limits {
    struct limited_client *clients; /* the longest quiet first */
    size_t count, bytes, most_bytes;
    struct timer *sweep;
};

/* Stops counting the client's connection and its bytes. It may be called twice. */
static void uncount(struct limited_client *client)
{
    struct http_limits *limits = client->limits;
    assert(limits->bytes >= client->bytes);
    limits->bytes -= client->bytes;
    client->bytes = 0;
    if (!client->dropped && !client->is_exempt)
        limits->count--;
    client->dropped = true;
}

static void drop(struct limited_client *client)
{
    uncount(client);
    shutdown(bufferevent_getfd(client->socket), SHUT_RDWR);
}

/* libevent 2.1 reads only 4 KiB in a turn of the loop, and kube-scheduler sends far more. */
static void read_on(const struct limited_client *client, struct evbuffer *input)
{
    static char bytes[64 << 10];
    ssize_t length = recv(bufferevent_getfd(client->socket), bytes, sizeof bytes, MSG_DONTWAIT);
    if (length > 0)
        evbuffer_add(input, bytes, (size_t)length);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *info, void *arg)
{
    struct limited_client *client = arg, *largest = client;
    struct http_limits *limits = client->limits;
    if (client->dropped)
        return;
    if (info->n_added && client->is_exempt) {
        client->is_exempt = false;
        limits->count++;
    }
    client->bytes += info->n_added;
    limits->bytes += info->n_added;
    if (limits->bytes <= limits->most_bytes) {
        if (info->n_added == LIBEVENT_READ && !bufferevent_openssl_get_ssl(client->socket))
            read_on(client, input);
        return;
    }
    for (struct limited_client *other = limits->clients; other; other = other->next)
        if (other->bytes > largest->bytes)
            largest = other;
    drop(largest);
}

/* Forgets the connections that have ended. libevent shows that by clearing their callbacks. */
static void sweep(void *arg)
{
    struct http_limits *limits = arg;
    struct limited_client *client, *next;
    DL_FOREACH_SAFE (limits->clients, client, next) {
        bufferevent_event_cb callback;
        bufferevent_getcb(client->socket, NULL, NULL, &callback, NULL);
        if (callback)
            continue;
        uncount(client);
        evbuffer_remove_cb(bufferevent_get_input(client->socket), on_input, client);
        bufferevent_decref(client->socket);
        DL_DELETE(limits->clients, client);
        free(client);
    }
    if (limits->clients)
        timer_set(limits->sweep, SWEEP_MS);
}

struct http_limits *http_limits_new(size_t most_bytes)
{
    struct http_limits *limits = NEW(http_limits);
    *limits = (struct http_limits){.most_bytes = most_bytes, .sweep = timer_new(sweep, limits)};
    return limits;
}

void http_limits_add(struct http_limits *limits, struct bufferevent *socket)
{
    sweep(limits);
    for (struct limited_client *old = limits->clients; old && limits->count >= HTTP_MAX_CONNECTIONS;
         old = old->next)
        if (!old->is_exempt)
            drop(old);
    struct limited_client *client = NEW(limited_client);
    *client = (struct limited_client){.limits = limits, .socket = socket};
    DL_APPEND(limits->clients, client);
    limits->count++;
    bufferevent_incref(socket);
    evbuffer_add_cb(bufferevent_get_input(socket), on_input, client);
    timer_set(limits->sweep, SWEEP_MS);
}

void http_limits_note_request(struct http_limits *limits, const struct bufferevent *socket)
{
    struct limited_client *client;
    DL_SEARCH_SCALAR(limits->clients, client, socket, socket);
    if (!client)
        return;
    limits->bytes -= client->bytes;
    client->bytes = 0;
    DL_DELETE(limits->clients, client);
    DL_APPEND(limits->clients, client);
}

void http_limits_exempt(struct http_limits *limits, const struct bufferevent *socket)
{
    struct limited_client *client;
    DL_SEARCH_SCALAR(limits->clients, client, socket, socket);
    if (!client || client->dropped || client->is_exempt)
        return;
    client->is_exempt = true;
    limits->count--;
}
