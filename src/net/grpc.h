/*
 * As much of gRPC as kubelet's protocols need, over Unix sockets. The server has unary and
 * server-streaming methods, and the client makes unary calls.
 *
 * nghttp2 does the HTTP/2 and protobuf-c the messages. Compression is not supported.
 */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/error.h"

enum {
    GRPC_MAX_MESSAGE = 4 << 20,
    GRPC_MAX_STREAMS = 64,                    /* on one connection */
    GRPC_MAX_CONNECTIONS = 32,                /* to one server */
    GRPC_MAX_BUFFERED = 2 * GRPC_MAX_MESSAGE, /* bytes of a server's unfinished requests */
};

enum grpc_status {
    GRPC_OK = 0,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_UNIMPLEMENTED = 12,
};

/* Returns an empty message of this type. Its free_unpacked() function frees all that it points to.
 */
void *grpc_message_new(const ProtobufCMessageDescriptor *type);

/* A call being served. It is valid until grpc_finish(), even if its client has gone. */
struct grpc_call;

struct grpc_method {
    const char *path; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *request;
    /* The request lasts until the call is finished, which may be later. */
    void (*handle)(void *arg, struct grpc_call *call, const ProtobufCMessage *request);
};

/* Replaces any socket at `path`. `methods` ends with a zeroed row. */
struct grpc_server *grpc_server_start(const char *path, const struct grpc_method *methods,
                                      void *arg, struct error *err);

/* False once the socket's file has been removed or replaced. */
bool grpc_server_is_reachable(const struct grpc_server *server);

/* Whether any process accepts connections on the socket at `path`. */
bool grpc_has_listener(const char *path);

/* Drops all clients and removes the socket. */
void grpc_server_stop(struct grpc_server *server);

void grpc_send(struct grpc_call *call, const ProtobufCMessage *message);
void grpc_finish(struct grpc_call *call, enum grpc_status status, const char *message);

/* Sends one message and finishes. */
void grpc_reply(struct grpc_call *call, const ProtobufCMessage *message);

/* Calls `gone`, from the loop, if the client leaves before the call is finished. */
void grpc_on_gone(struct grpc_call *call, void (*gone)(void *arg, struct grpc_call *call),
                  void *arg);

/* `failure` is NULL on success. `answered` tells a server's refusal from a failure to reach it. */
typedef void grpc_done_fn(void *arg, const char *failure, bool answered);

/* One unary call on a connection of its own. `done` comes from the loop. */
void grpc_invoke(const char *socket_path, const char *method, const ProtobufCMessage *request,
                 int64_t timeout_ms, grpc_done_fn *done, void *arg);
