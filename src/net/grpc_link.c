#include "net/grpc_link.h"

#include <event2/bufferevent.h>

static void flush(void *arg)
{
    struct grpc_link *link = arg;
    const uint8_t *bytes;
    ssize_t n;
    while ((n = nghttp2_session_mem_send(link->session, &bytes)) > 0)
        bufferevent_write(link->socket, bytes, (size_t)n);
    if (n < 0 ||
        !(nghttp2_session_want_read(link->session) || nghttp2_session_want_write(link->session)))
        link->closed(link);
}

static void on_readable(struct bufferevent *socket, void *arg)
{
    struct grpc_link *link = arg;
    struct evbuffer *input = bufferevent_get_input(socket);
    size_t length = evbuffer_get_length(input);
    if (nghttp2_session_mem_recv(link->session, evbuffer_pullup(input, -1), length) < 0) {
        link->closed(link);
        return;
    }
    evbuffer_drain(input, length);
    flush(link);
}

static void on_hangup(UNUSED struct bufferevent *socket, UNUSED short what, void *arg)
{
    struct grpc_link *link = arg;
    link->closed(link);
}

void grpc_link_start(struct grpc_link *link, int fd, bool server,
                     nghttp2_session_callbacks *callbacks, loop_fn *closed)
{
    nghttp2_option *options;
    nghttp2_option_new(&options);
    /* grpc-go may send a socket's path as :authority, which HTTP's rules forbid. */
    nghttp2_option_set_no_http_messaging(options, 1);
    if (server)
        nghttp2_session_server_new2(&link->session, callbacks, link, options);
    else
        nghttp2_session_client_new2(&link->session, callbacks, link, options);
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_settings_entry streams = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, GRPC_MAX_STREAMS};
    nghttp2_submit_settings(link->session, NGHTTP2_FLAG_NONE, &streams, 1);

    link->closed = closed;
    link->flush = timer_new(flush, link);
    link->socket = bufferevent_socket_new(loop_base(), fd, BEV_OPT_CLOSE_ON_FREE);
    bufferevent_setcb(link->socket, on_readable, NULL, on_hangup, link);
    bufferevent_enable(link->socket, EV_READ | EV_WRITE);
    grpc_link_flush(link);
}

void grpc_link_flush(struct grpc_link *link)
{
    timer_set_by(link->flush, 0);
}

void grpc_link_done(struct grpc_link *link)
{
    nghttp2_session_del(link->session);
    if (link->socket)
        bufferevent_free(link->socket);
    timer_free(link->flush);
}

int grpc_address(const char *path, struct sockaddr_un *ret, struct error *err)
{
    *ret = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof ret->sun_path)
        return error_set(err, "%s: too long for a socket's path", path);
    memcpy(ret->sun_path, path, strlen(path) + 1);
    return 0;
}

nghttp2_nv grpc_header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

void grpc_frame(struct evbuffer *out, const ProtobufCMessage *message)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    AUTO_FREE uint8_t *frame = xcalloc(GRPC_PREFIX + length, 1);
    uint32_t wire_length = htonl((uint32_t)length);
    memcpy(frame + 1, &wire_length, sizeof wire_length);
    protobuf_c_message_pack(message, frame + GRPC_PREFIX);
    evbuffer_add(out, frame, GRPC_PREFIX + length);
}

void *grpc_message_new(const ProtobufCMessageDescriptor *type)
{
    void *message = xcalloc(1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}
