#include "net/http_guard.h"

#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "net/loop.h"

enum { SWEEP_MS = 1000, LIBEVENT_READ = 4096 };

struct client {
    struct http_guard *guard;
    struct bufferevent *socket; /* with a reference of ours, since nothing tells of its end */
    size_t bytes;
    bool dropped;
    struct client *prev, *next;
};

struct http_guard {
    struct client *clients; /* the longest quiet first */
    size_t count, bytes, most_bytes;
    struct timer *sweep;
};

static void drop(struct client *client)
{
    client->guard->bytes -= client->bytes;
    client->guard->count -= !client->dropped;
    client->bytes = 0;
    client->dropped = true;
    shutdown(bufferevent_getfd(client->socket), SHUT_RDWR);
}

/* libevent 2.1 reads 4 KiB for each turn of the loop, and a call of kube-scheduler is far longer.
 */
static void read_on(const struct client *client, struct evbuffer *input)
{
    static char bytes[64 << 10];
    ssize_t length = recv(bufferevent_getfd(client->socket), bytes, sizeof bytes, MSG_DONTWAIT);
    if (length > 0)
        evbuffer_add(input, bytes, (size_t)length);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *info, void *arg)
{
    struct client *client = arg, *largest = client;
    struct http_guard *guard = client->guard;
    if (client->dropped)
        return;
    client->bytes += info->n_added;
    guard->bytes += info->n_added;
    if (guard->bytes <= guard->most_bytes) {
        if (info->n_added == LIBEVENT_READ && !bufferevent_openssl_get_ssl(client->socket))
            read_on(client, input);
        return;
    }
    for (struct client *other = guard->clients; other; other = other->next)
        largest = other->bytes > largest->bytes ? other : largest;
    drop(largest);
}

/* libevent clears a socket's callbacks when it is done with it. */
static void sweep(void *arg)
{
    struct http_guard *guard = arg;
    struct client *client, *next;
    DL_FOREACH_SAFE (guard->clients, client, next) {
        bufferevent_event_cb callback;
        bufferevent_getcb(client->socket, NULL, NULL, &callback, NULL);
        if (callback)
            continue;
        guard->bytes -= client->bytes;
        guard->count -= !client->dropped;
        evbuffer_remove_cb(bufferevent_get_input(client->socket), on_input, client);
        bufferevent_decref(client->socket);
        DL_DELETE(guard->clients, client);
        free(client);
    }
    if (guard->clients)
        timer_set(guard->sweep, SWEEP_MS);
}

struct http_guard *http_guard_new(size_t most_bytes)
{
    struct http_guard *guard = NEW(http_guard);
    *guard = (struct http_guard){.most_bytes = most_bytes, .sweep = timer_new(sweep, guard)};
    return guard;
}

void http_guard_add(struct http_guard *guard, struct bufferevent *socket)
{
    sweep(guard);
    for (struct client *old = guard->clients; old && guard->count >= HTTP_MAX_CONNECTIONS;
         old = old->next)
        drop(old);
    struct client *client = NEW(client);
    *client = (struct client){.guard = guard, .socket = socket};
    DL_APPEND(guard->clients, client);
    guard->count++;
    bufferevent_incref(socket);
    evbuffer_add_cb(bufferevent_get_input(socket), on_input, client);
    timer_set(guard->sweep, SWEEP_MS);
}

void http_guard_served(struct http_guard *guard, const struct bufferevent *socket)
{
    struct client *client;
    DL_SEARCH_SCALAR(guard->clients, client, socket, socket);
    if (!client)
        return;
    guard->bytes -= client->bytes;
    client->bytes = 0;
    DL_DELETE(guard->clients, client);
    DL_APPEND(guard->clients, client);
}
