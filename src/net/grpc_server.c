#include <assert.h>
#include <errno.h>
#include <event2/listener.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "base/text.h"
#include "net/grpc_link.h"

struct grpc_server {
    char *path;
    struct stat file;
    struct evconnlistener *listener;
    const struct grpc_method *methods;
    void *arg;
    struct grpc_connection *connections; /* the oldest first */
    size_t buffered;                     /* bytes of requests that have not arrived in full */
};

struct grpc_connection {
    struct grpc_link link;
    struct grpc_server *server;
    struct grpc_call *calls;
    struct grpc_connection *prev, *next;
};

/* A call is freed once its stream is closed and its handler has finished it, in either order. */
struct grpc_call {
    struct grpc_connection *connection; /* NULL once the stream is closed */
    bool in_handler, finished;
    int32_t stream;
    const struct grpc_method *method;
    ProtobufCMessage *request;
    struct buf input, message;
    struct evbuffer *output;
    enum grpc_status status;
    void (*gone)(void *arg, struct grpc_call *call);
    void *gone_arg;
    struct grpc_call *prev, *next;
};

static void call_free(struct grpc_call *call)
{
    protobuf_c_message_free_unpacked(call->request, NULL);
    buf_done(&call->input);
    buf_done(&call->message);
    evbuffer_free(call->output);
    free(call);
}

static void detach(struct grpc_connection *connection, struct grpc_call *call)
{
    assert(connection->server->buffered >= call->input.length);
    DL_DELETE(connection->calls, call);
    connection->server->buffered -= call->input.length;
    call->connection = NULL;
    if (!call->in_handler)
        call_free(call);
    else if (call->gone)
        call->gone(call->gone_arg, call);
}

static void resume(struct grpc_call *call)
{
    nghttp2_session_resume_data(call->connection->link.session, call->stream);
    grpc_link_flush(&call->connection->link);
}

void grpc_send(struct grpc_call *call, const ProtobufCMessage *message)
{
    if (!call->connection)
        return;
    grpc_frame(call->output, message);
    resume(call);
}

void grpc_finish(struct grpc_call *call, enum grpc_status status, const char *message)
{
    if (!call->connection) {
        call_free(call);
        return;
    }
    call->in_handler = false;
    call->finished = true;
    call->status = status;
    text_add_url_encoded(&call->message, text_or(message, ""));
    resume(call);
}

void grpc_reply(struct grpc_call *call, const ProtobufCMessage *message)
{
    grpc_send(call, message);
    grpc_finish(call, GRPC_OK, NULL);
}

void grpc_on_gone(struct grpc_call *call, void (*gone)(void *arg, struct grpc_call *call),
                  void *arg)
{
    call->gone = gone;
    call->gone_arg = arg;
}

static ssize_t read_output(nghttp2_session *session, int32_t stream, uint8_t *bytes, size_t most,
                           uint32_t *flags, nghttp2_data_source *source, UNUSED void *user)
{
    struct grpc_call *call = source->ptr;
    int length = evbuffer_remove(call->output, bytes, most);
    bool has_more = !call->finished || evbuffer_get_length(call->output);
    if (has_more && length <= 0)
        return NGHTTP2_ERR_DEFERRED;
    if (has_more)
        return length;
    char code[12];
    snprintf(code, sizeof code, "%d", (int)call->status);
    nghttp2_nv trailer[] = {grpc_header("grpc-status", code),
                            grpc_header("grpc-message", buf_text(&call->message))};
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    nghttp2_submit_trailer(session, stream, trailer, LENGTH(trailer));
    return length;
}

/* The one uncompressed message that the input must hold, or NULL. */
static ProtobufCMessage *unpack(const struct buf *input, const ProtobufCMessageDescriptor *type)
{
    uint32_t length;
    if (input->length < GRPC_PREFIX || input->data[0])
        return NULL;
    memcpy(&length, input->data + 1, sizeof length);
    if (ntohl(length) != input->length - GRPC_PREFIX)
        return NULL;
    return protobuf_c_message_unpack(type, NULL, ntohl(length),
                                     (const uint8_t *)input->data + GRPC_PREFIX);
}

static void dispatch(struct grpc_call *call)
{
    nghttp2_nv headers[] = {grpc_header(":status", "200"),
                            grpc_header("content-type", "application/grpc")};
    nghttp2_data_provider body = {.source.ptr = call, .read_callback = read_output};
    nghttp2_submit_response(call->connection->link.session, call->stream, headers, LENGTH(headers),
                            &body);
    call->in_handler = true;
    if (call->method)
        call->request = unpack(&call->input, call->method->request);
    call->connection->server->buffered -= call->input.length;
    buf_done(&call->input);
    if (!call->method)
        grpc_finish(call, GRPC_UNIMPLEMENTED, "unknown method");
    else if (!call->request)
        grpc_finish(call, GRPC_INVALID_ARGUMENT, "malformed request");
    else
        call->method->handle(call->connection->server->arg, call, call->request);
}

static int on_headers(nghttp2_session *session, const nghttp2_frame *frame, void *user)
{
    struct grpc_connection *connection = user;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct grpc_call *call = NEW(grpc_call);
    call->connection = connection;
    call->stream = frame->hd.stream_id;
    call->output = evbuffer_new();
    DL_APPEND(connection->calls, call);
    nghttp2_session_set_stream_user_data(session, call->stream, call);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     UNUSED size_t name_length, const uint8_t *value, UNUSED size_t value_length,
                     UNUSED uint8_t flags, void *user)
{
    const struct grpc_connection *connection = user;
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!call || !streq((const char *)name, ":path"))
        return 0;
    for (const struct grpc_method *row = connection->server->methods; row->path; row++)
        if (streq(row->path, (const char *)value))
            call->method = row;
    return 0;
}

static size_t buffered_by(const struct grpc_connection *connection)
{
    size_t bytes = 0;
    for (const struct grpc_call *call = connection->calls; call; call = call->next)
        bytes += call->input.length;
    return bytes;
}

static void close_connection(void *arg)
{
    struct grpc_connection *connection = arg;
    struct grpc_call *call, *next;
    DL_FOREACH_SAFE (connection->calls, call, next)
        detach(connection, call);
    DL_DELETE(connection->server->connections, connection);
    grpc_link_done(&connection->link);
    free(connection);
}

/*
 * Closes the connection that has buffered most. If that is the connection being read, it cannot be
 * closed from here: returns false, and the read must fail instead.
 */
static bool make_room(struct grpc_connection *reading)
{
    struct grpc_connection *largest = reading;
    for (struct grpc_connection *other = reading->server->connections; other; other = other->next)
        if (buffered_by(other) > buffered_by(largest))
            largest = other;
    if (largest == reading)
        return false;
    close_connection(largest);
    return true;
}

static int on_data(nghttp2_session *session, UNUSED uint8_t flags, int32_t stream,
                   const uint8_t *bytes, size_t length, void *user)
{
    struct grpc_connection *connection = user;
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (!call)
        return 0;
    if (call->input.length + length > GRPC_PREFIX + GRPC_MAX_MESSAGE)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    buf_add(&call->input, bytes, length);
    connection->server->buffered += length;
    if (connection->server->buffered > GRPC_MAX_BUFFERED && !make_room(connection))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, UNUSED void *user)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    bool of_request = frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS;
    bool ends_request = of_request && frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (call && ends_request && !call->in_handler && !call->finished)
        dispatch(call);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream, UNUSED uint32_t code,
                           void *user)
{
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (call)
        detach(user, call);
    return 0;
}

static bool has_call_in_handler(const struct grpc_connection *connection)
{
    const struct grpc_call *call;
    DL_SEARCH_SCALAR(connection->calls, call, in_handler, true);
    return call;
}

/*
 * Makes room for one more connection by closing the oldest idle one. If all are busy the newest
 * goes, since kubelet's own has been following the device list for longer.
 */
static void limit_connections(struct grpc_server *server)
{
    struct grpc_connection *victim;
    int count;
    DL_COUNT(server->connections, victim, count);
    if (count < GRPC_MAX_CONNECTIONS)
        return;
    for (victim = server->connections; victim->next && has_call_in_handler(victim);)
        victim = victim->next;
    close_connection(victim);
}

static void on_accept(UNUSED struct evconnlistener *listener, evutil_socket_t fd,
                      UNUSED struct sockaddr *peer, UNUSED int length, void *arg)
{
    limit_connections(arg);
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    struct grpc_connection *connection = NEW(grpc_connection);
    connection->server = arg;
    DL_APPEND(connection->server->connections, connection);
    grpc_link_start(&connection->link, fd, true, callbacks, close_connection);
}

struct grpc_server *grpc_server_start(const char *path, const struct grpc_method *methods,
                                      void *arg, struct error *err)
{
    struct sockaddr_un address;
    if (grpc_address(path, &address, err) < 0)
        return NULL;
    unlink(path);
    struct grpc_server *server = NEW(grpc_server);
    server->listener = evconnlistener_new_bind(loop_base(), on_accept, server,
                                               LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 16,
                                               (struct sockaddr *)&address, sizeof address);
    if (!server->listener) {
        error_write(err, "cannot listen on %s: %s", path, strerror(errno));
        free(server);
        return NULL;
    }
    stat(path, &server->file);
    server->path = xstrdup(path);
    server->methods = methods;
    server->arg = arg;
    return server;
}

bool grpc_has_listener(const char *path)
{
    struct sockaddr_un address;
    struct error ignored;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool connected = grpc_address(path, &address, &ignored) == 0 &&
                     connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return connected;
}

bool grpc_server_is_reachable(const struct grpc_server *server)
{
    struct stat file;
    return stat(server->path, &file) == 0 && file.st_ino == server->file.st_ino;
}

void grpc_server_stop(struct grpc_server *server)
{
    if (!server)
        return;
    if (grpc_server_is_reachable(server))
        unlink(server->path);
    evconnlistener_free(server->listener);
    struct grpc_connection *connection, *next;
    DL_FOREACH_SAFE (server->connections, connection, next)
        close_connection(connection);
    free(server->path);
    free(server);
}
