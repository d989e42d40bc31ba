#include "net/http_server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/listener.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include "base/text.h"
#include "net/certificate.h"
#include "net/http_limits.h"
#include "net/loop.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct http_server {
    struct http_listener config;
    struct evhttp *http;
    struct http_limits *limits;
    SSL_CTX *tls;
};

static void send_body(struct evhttp_request *request, int status, const char *type,
                      const char *text)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
    evbuffer_add(evhttp_request_get_output_buffer(request), text, strlen(text));
    evhttp_send_reply(request, status, NULL, NULL);
}

void http_reply(struct evhttp_request *request, int status, const char *text)
{
    send_body(request, status, PLAIN_TEXT, text);
}

void http_reply_json(struct evhttp_request *request, json_t *body)
{
    AUTO_FREE char *text = json_write(body);
    json_decref(body);
    send_body(request, 200, "application/json", text);
}

struct reply_parts {
    struct evhttp_request *request;
    http_part_fn *make;
    void *arg;
    size_t next;
};

static void end_parts(struct evhttp_connection *connection, void *arg)
{
    AUTO_FREE struct reply_parts *parts = arg;
    evhttp_connection_set_closecb(connection, NULL, NULL);
    evhttp_send_reply_end(parts->request);
}

static void send_part(struct evhttp_connection *connection, void *arg)
{
    struct reply_parts *parts = arg;
    AUTO(buf) text = {0};
    while (!text.length) {
        if (!parts->make(parts->arg, parts->next++, &text)) {
            end_parts(connection, parts);
            return;
        }
    }
    struct evbuffer *chunk = evbuffer_new();
    evbuffer_add(chunk, text.data, text.length);
    evhttp_send_reply_chunk_with_cb(parts->request, chunk, send_part, parts);
    evbuffer_free(chunk);
}

void http_reply_in_parts(struct evhttp_request *request, http_part_fn *make, void *arg)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    struct reply_parts *parts = NEW(reply_parts);
    *parts = (struct reply_parts){request, make, arg, 0};
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", PLAIN_TEXT);
    evhttp_send_reply_start(request, 200, NULL);
    evhttp_connection_set_closecb(connection, end_parts, parts);
    send_part(connection, parts);
}

json_t *http_read_json(struct evhttp_request *request, const struct field_mask *mask)
{
    struct evbuffer *input = evhttp_request_get_input_buffer(request);
    size_t length = evbuffer_get_length(input);
    struct error err;
    json_t *body = json_read(text_or((char *)evbuffer_pullup(input, -1), ""), length, mask, &err);
    evbuffer_drain(input, length);
    if (!body)
        http_reply(request, 400, err.text);
    return body;
}

/* libevent does not read from a connection until its request has been answered. */
bool http_is_abandoned(struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    if (!connection)
        return true;
    struct pollfd socket = {bufferevent_getfd(evhttp_connection_get_bufferevent(connection)),
                            .events = POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

void http_keep_open(const struct http_server *server, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    if (connection)
        http_limits_exempt(server->limits, evhttp_connection_get_bufferevent(connection));
}

static void route(struct evhttp_request *request, void *arg)
{
    const struct http_server *server = arg;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    http_limits_note_request(
        server->limits, evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
    for (const struct http_route *row = server->config.routes; row->path; row++) {
        if (!streq(row->path, path))
            continue;
        if (row->method == evhttp_request_get_command(request))
            row->handle(server->config.arg, request);
        else
            http_reply(request, 405, "method not allowed\n");
        return;
    }
    http_reply(request, 404, "not found\n");
}

static struct bufferevent *new_socket(const struct http_server *server, struct event_base *base)
{
    if (!server->tls)
        return bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    return bufferevent_openssl_socket_new(base, -1, SSL_new(server->tls), BUFFEREVENT_SSL_ACCEPTING,
                                          BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *accept_client(struct event_base *base, void *arg)
{
    const struct http_server *server = arg;
    struct bufferevent *socket = new_socket(server, base);
    http_limits_add(server->limits, socket);
    return socket;
}

static bool is_loopback(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == 127;
}

static bool has_ipv6(void)
{
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && close(fd) == 0;
}

/* Makes ":PORT" stand for all addresses. The caller frees the result. */
static char *with_host(const char *address)
{
    if (*address != ':')
        return xstrdup(address);
    if (has_ipv6())
        return xprintf("[::]%s", address);
    return xprintf("0.0.0.0%s", address);
}

static struct evconnlistener *listen_on(const struct http_listener *config, struct error *err)
{
    const char *text = config->address, *colon = strrchr(text, ':');
    AUTO_FREE char *full = with_host(text);
    struct sockaddr_storage address;
    int length = sizeof address;
    int64_t port;
    if (!colon || !text_to_int(colon + 1, 1, 65535, &port) ||
        evutil_parse_sockaddr_port(full, (struct sockaddr *)&address, &length) < 0) {
        error_write(err, "\"%.64s\" is not IP:PORT or :PORT", text);
        errno = EINVAL;
        return NULL;
    }
    if (config->loopback_only && !is_loopback(&address)) {
        error_write(err, "%s is not a loopback address", text);
        errno = EINVAL;
        return NULL;
    }
    struct evconnlistener *listener = evconnlistener_new_bind(
        loop_base(), NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_CLOSE_ON_FREE,
        1024, (struct sockaddr *)&address, length);
    int cause = errno, on = 1;
    if (listener) /* accepted sockets inherit this; without it each reply waits 40 ms */
        setsockopt(evconnlistener_get_fd(listener), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    else
        error_write(err, "cannot listen on %s: %s", text, strerror(cause));
    errno = cause;
    return listener;
}

static SSL_CTX *new_tls(void)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
    return tls;
}

struct http_server *http_server_start(const struct http_listener *listener, struct error *err)
{
    struct evconnlistener *socket = listen_on(listener, err);
    if (!socket)
        return NULL;
    struct http_server *server = NEW(http_server);
    server->config = *listener;
    server->http = evhttp_new(loop_base());
    evhttp_set_max_body_size(server->http, (ev_ssize_t)listener->max_body);
    evhttp_set_max_headers_size(server->http, HTTP_MAX_HEADERS);
    evhttp_set_timeout(server->http, HTTP_IDLE_SECONDS);
    evhttp_set_gencb(server->http, route, server);
    if (listener->tls)
        server->tls = new_tls();
    server->limits =
        http_limits_new(3 * listener->max_body + (size_t)HTTP_MAX_CONNECTIONS * HTTP_MAX_HEADERS);
    evhttp_set_bevcb(server->http, accept_client, server);
    evhttp_bind_listener(server->http, socket);
    return server;
}

int http_server_set_certificate(struct http_server *server, const char *cert, const char *key,
                                struct error *err)
{
    SSL_CTX *tls = new_tls();
    if (certificate_use(tls, cert, key, err) < 0) {
        SSL_CTX_free(tls);
        return -1;
    }
    SSL_CTX_free(server->tls);
    server->tls = tls;
    return 0;
}
