/*
 * What control runs on in place of net/loop.c, net/http_client.c and net/http_server.c. This file
 * and clock.c define all that those do, so the linker leaves them out. All else is the product's.
 */
#include <stdio.h>
#include <unistd.h>
#include <utlist.h>

#include "clock.h"
#include "cmd/commands.h"
#include "net/http_client.h"
#include "net/http_server.h"
#include "replica/wire.h"

/* A loop of timers with no delay would stop the clock. After so many, a millisecond has passed. */
enum { TIMERS_PER_MS = 200 };

struct http_call {
    int id;
    struct http_request request; /* only its callbacks and numbers stay valid */
    struct buf text, body;
    struct timer *start, *timeout, *idle;
    struct http_call *prev, *next;
};

struct http_server {
    struct http_listener config;
    struct http_server *next;
};

struct evhttp_request {
    int id;
    char *body;
    bool is_abandoned;
    struct evhttp_request *next;
};

static int storm_socket, n_calls;
static struct buf out;
static bool is_stopped;
static struct http_call *calls;
static struct http_server *servers;
static struct evhttp_request *unanswered;

/* The client */

void http_cancel(struct http_call *call)
{
    if (!call)
        return;
    wire_add(&out, (struct wire_message){REQUEST_DROPPED, .id = call->id});
    DL_DELETE(calls, call);
    timer_free(call->start);
    timer_free(call->timeout);
    timer_free(call->idle);
    buf_done(&call->text);
    buf_done(&call->body);
    free(call);
}

static void finish(struct http_call *call, int status, int retry_after, const char *failure)
{
    call->request.done(call->request.arg,
                       &(struct http_response){status, failure, call->body, retry_after, NULL});
    http_cancel(call);
}

static void time_out(void *call)
{
    finish(call, 0, 0, "Timeout was reached");
}

static void start(void *arg)
{
    struct http_call *call = arg;
    if (call->request.may_send && !call->request.may_send(call->request.arg))
        finish(call, 0, 0, "not sent, since this replica's lead may have lapsed");
    else
        wire_add(&out, (struct wire_message){REQUEST, call->id, .length = call->text.length,
                                             .text = call->text.data});
}

struct http_call *http_send(const struct http_request *request)
{
    struct http_call *call = NEW(http_call);
    *call =
        (struct http_call){++n_calls, *request, .start = timer_new(start, call),
                           .timeout = timer_new(time_out, call), .idle = timer_new(time_out, call)};
    const char *body = text_or(request->body, "");
    buf_printf(&call->text, "%s%c%s%c%s%c", request->method, 0, request->url, 0,
               text_or(request->content_type, ""), 0);
    buf_add(&call->text, body, request->body_length ? request->body_length : strlen(body));
    DL_APPEND(calls, call);
    timer_set(call->start, 0);
    if (request->timeout_ms)
        timer_set(call->timeout, request->timeout_ms);
    if (request->idle_ms)
        timer_set(call->idle, request->idle_ms);
    return call;
}

static void take_reply(const struct wire_message *message)
{
    struct http_call *call;
    DL_SEARCH_SCALAR(calls, call, id, message->id);
    if (!call)
        return;
    if (call->request.idle_ms)
        timer_set(call->idle, call->request.idle_ms);
    if (call->request.chunk && message->status == 200) {
        if (call->request.chunk(call->request.arg, message->text, message->length) < 0) {
            finish(call, 0, 0, "Failed writing received data");
            return;
        }
    } else if (message->status) {
        buf_add(&call->body, message->text, message->length);
    }
    if (message->type == REPLY)
        finish(call, message->status, message->retry_after, message->text);
}

const char *http_header(UNUSED const struct http_response *response, UNUSED const char *name)
{
    return NULL;
}

/* The servers */

struct http_server *http_server_start(const struct http_listener *listener,
                                      UNUSED struct error *err)
{
    struct http_server *server = NEW(http_server);
    *server = (struct http_server){*listener, servers};
    return servers = server;
}

void http_reply(struct evhttp_request *request, int status, const char *text)
{
    wire_add(&out, (struct wire_message){ANSWER, request->id, status, .length = strlen(text),
                                         .text = text});
    LL_DELETE(unanswered, request);
    free(request->body);
    free(request);
}

void http_reply_json(struct evhttp_request *request, json_t *body)
{
    AUTO_FREE char *text = json_write(body);
    json_decref(body);
    http_reply(request, 200, text);
}

json_t *http_read_json(struct evhttp_request *request, const struct field_mask *mask)
{
    struct error err;
    json_t *body = json_read(request->body, strlen(request->body), mask, &err);
    if (!body)
        http_reply(request, 400, err.text);
    return body;
}

bool http_is_abandoned(struct evhttp_request *request)
{
    return request->is_abandoned;
}

void http_keep_open(UNUSED const struct http_server *server, UNUSED struct evhttp_request *request)
{
}

static void take_call(const struct wire_message *message)
{
    struct evhttp_request *request = NEW(evhttp_request);
    request->id = message->id;
    request->body = xstrdup(message->text + strlen(message->text) + 1);
    LL_PREPEND(unanswered, request);
    for (const struct http_server *server = servers; server; server = server->next) {
        for (const struct http_route *route = server->config.routes; route->path; route++) {
            if (streq(route->path, message->text)) {
                route->handle(server->config.arg, request);
                return;
            }
        }
    }
    http_reply(request, 404, "not found\n");
}

/* The loop */

static void take(const struct wire_message *message, loop_fn *on_signal, void *arg)
{
    struct evhttp_request *request;
    clock_set(message->time);
    switch (message->type) {
    case TERMINATE:
        on_signal(arg);
        break;
    case CHUNK:
    case REPLY:
        take_reply(message);
        break;
    case CALL:
        take_call(message);
        break;
    case CALL_DROPPED:
        LL_SEARCH_SCALAR(unanswered, request, id, message->id);
        if (request)
            request->is_abandoned = true;
        break;
    default:
        break;
    }
}

void loop_run(loop_fn *on_signal, void *arg)
{
    AUTO(buf) in = {0};
    while (!is_stopped && wire_receive(storm_socket, &in)) {
        struct wire_message message;
        for (size_t offset = 0; wire_next(&in, &offset, &message);)
            take(&message, on_signal, arg);
        for (int i = 0; i < TIMERS_PER_MS && !is_stopped && clock_next() <= now_ms(); i++)
            clock_fire();
        wire_add(&out, (struct wire_message){is_stopped ? EXITED : IDLE,
                                             .time = max64(clock_next(), now_ms() + 1)});
        is_stopped |= !wire_send(storm_socket, &out);
    }
}

void loop_stop(void)
{
    is_stopped = true;
}

void seam_run_control(int socket, int argc, char **argv)
{
    struct error err;
    storm_socket = socket;
    if (command_control(argc, argv, &err) < 0)
        fprintf(stderr, "kerf control: %s\n", err.text);
    _exit(0);
}

/* Only the agent, the commands, and parts of control that the storm leaves out call these. */

__attribute__((noreturn)) static void refuse(const char *function)
{
    fprintf(stderr, "the storm does not simulate %s()\n", function);
    abort();
}

struct event_base *loop_base(void)
{
    refuse(__func__);
}

void loop_forget(void)
{
    refuse(__func__);
}

void http_forget(void)
{
    refuse(__func__);
}

void loop_offload(UNUSED loop_fn *work, UNUSED loop_fn *done, UNUSED loop_fn *late,
                  UNUSED int64_t deadline_ms, UNUSED void *arg)
{
    refuse(__func__);
}

void http_reply_in_parts(UNUSED struct evhttp_request *request, UNUSED http_part_fn *make,
                         UNUSED void *arg)
{
    refuse(__func__);
}

int http_server_set_certificate(UNUSED struct http_server *server, UNUSED const char *cert,
                                UNUSED const char *key, UNUSED struct error *err)
{
    refuse(__func__);
}
