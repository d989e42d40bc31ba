#include "features/fabric/client/client.h"

#include <assert.h>

#include "base/log.h"
#include "net/loop.h"

enum {
    CALL_MS = 60000,
    OPERATION_MS = 180000, /* a task that takes longer is found again by its block's state */
    SYSTEMS_MS = 60000,
    READ_TRIES = 3,
    LEAST_POLL_MS = 100,
    MOST_POLL_MS = 30000,
};

/* One operation while it runs. */
struct running_operation {
    struct fabric_client *fabric;
    struct fabric_exchange exchange;
    struct timer *timer;
    int64_t deadline;
    uint64_t term;
    char *monitor;  /* the path of the task monitor for the last write, or NULL */
    char *token;    /* the session token that the last call was sent with */
    int misses;     /* calls in a row that got no reply */
    int polls;      /* of task monitors */
    bool logged_in; /* it has logged in itself, so another 401 is final */
    void (*done)(void *arg);
    void *arg;
};

typedef void reply_fn(void *run, const struct http_response *response);

static bool is_in_term(void *arg)
{
    const struct running_operation *run = arg;
    return run->term && run->term == run->fabric->term(run->fabric->term_arg);
}

static void send_call(struct running_operation *run, struct fabric_call call, reply_fn *done)
{
    struct fabric_client *fabric = run->fabric;
    AUTO_FREE char *url = xprintf("%s%s", fabric->origin, call.path);
    AUTO_FREE char *body = NULL;
    if (call.body)
        body = json_write(call.body);
    AUTO_FREE char *pair = NULL, *encoded = NULL, *basic = NULL;
    if (fabric->sessionless && fabric->user) {
        pair = xprintf("%s:%s", fabric->user, fabric->password);
        encoded = base64_encode(pair);
        basic = xprintf("Basic %s", encoded);
    }
    const struct http_header headers[] = {{"OData-Version", fabric->user ? "4.0" : NULL},
                                          {"X-Auth-Token", fabric->token},
                                          {"Authorization", basic},
                                          {"If-Match", call.etag},
                                          {0}};
    set_string(&run->token, fabric->token);
    fabric->calls++;
    log_debug("fabric: %s %s", call.method, url);
    http_send(&(struct http_request){.method = call.method,
                                     .url = url,
                                     .content_type = body ? "application/json" : NULL,
                                     .body = body,
                                     .headers = headers,
                                     .proxy = "",
                                     .tls = &fabric->tls,
                                     .timeout_ms = CALL_MS,
                                     .may_send = streq(call.method, "GET") ? NULL : is_in_term,
                                     .done = done,
                                     .arg = run});
}

static void finish(struct running_operation *run)
{
    struct fabric_client *fabric = run->fabric;
    if (run->exchange.operation->outcome == FABRIC_FAILED) {
        fabric->failures++;
        fabric->systems_until = 0;
    }
    fabric_exchange_done(&run->exchange);
    timer_free(run->timer);
    free(run->monitor);
    free(run->token);
    run->done(run->arg);
    free(run);
}

static void fail(struct running_operation *run, const char *why)
{
    fabric_exchange_end(&run->exchange, FABRIC_FAILED, "%s", why);
    finish(run);
}

static void fail_to_log_in(struct running_operation *run, const struct http_response *response)
{
    struct error err;
    if (response->status)
        redfish_describe_failure(response->status, &response->body, &err);
    else
        error_write(&err, "%s", response->failure);
    error_prepend(&err, "logging in to %s", run->fabric->origin);
    run->fabric->logging_in = false;
    fail(run, err.text);
}

static void on_session(void *arg, const struct http_response *response)
{
    struct running_operation *run = arg;
    const char *token = http_header(response, "X-Auth-Token");
    if (response->status / 100 != 2 || !token) {
        fail_to_log_in(run, response);
        return;
    }
    set_string(&run->fabric->token, token);
    run->fabric->logging_in = false;
    timer_set(run->timer, 0);
}

static void on_root(void *arg, const struct http_response *response)
{
    struct running_operation *run = arg;
    struct fabric_client *fabric = run->fabric;
    struct error ignored;
    AUTO_JSON *root = json_read(buf_text(&response->body), response->body.length, NULL, &ignored);
    AUTO_JSON *body = json_pack("{ss ss}", "UserName", fabric->user, "Password", fabric->password);
    const char *sessions = json_text_at(root, "Links", "Sessions", "@odata.id");
    if (response->status != 200 || !json_is_object(root)) {
        fail_to_log_in(run, response);
    } else if (redfish_path_is_local(sessions) && body) {
        send_call(run, (struct fabric_call){"POST", (char *)sessions, .body = body}, on_session);
    } else {
        fabric->sessionless = true;
        fabric->logging_in = false;
        timer_set(run->timer, 0);
    }
}

/* The service's root needs no session, and says where to get one. Other operations wait. */
static void log_in(struct running_operation *run)
{
    run->fabric->logging_in = run->logged_in = true;
    send_call(run, (struct fabric_call){.method = "GET", .path = (char *)REDFISH_ROOT}, on_root);
}

/* The path in the Location header, which may be a whole URL. Only this service is ever called. */
static const char *monitor_of(const struct http_response *response)
{
    const char *path = http_header(response, "Location");
    if (path && *path != '/') {
        const char *separator = strstr(path, "://");
        if (!separator)
            return NULL;
        path = strchr(separator + strlen("://"), '/');
    }
    if (!redfish_path_is_local(path))
        return NULL;
    return path;
}

static void poll_monitor_later(struct running_operation *run, const struct http_response *response)
{
    int64_t wait_ms = response->retry_after * 1000L;
    if (wait_ms <= 0)
        wait_ms = backoff_ms(++run->polls, LEAST_POLL_MS, 2000);
    timer_set(run->timer, min64(wait_ms, MOST_POLL_MS));
}

static void on_reply(void *arg, const struct http_response *response)
{
    struct running_operation *run = arg;
    struct fabric_client *fabric = run->fabric;
    int status = response->status;
    bool reading = run->monitor || streq(run->exchange.next.method, "GET");
    if (status)
        run->misses = 0;
    else
        run->misses++;
    if (status == 401 && streq(run->token, fabric->token))
        free(MOVE(fabric->token));
    bool session_expired = status == 401 && run->token && !run->logged_in;
    bool may_read_again = !status && reading && run->misses < READ_TRIES;
    if (session_expired || may_read_again) {
        timer_set(run->timer, 0);
        return;
    }
    if (status == 202 && (run->monitor || (!reading && monitor_of(response)))) {
        if (!run->monitor)
            run->monitor = xstrdup(monitor_of(response));
        poll_monitor_later(run, response);
        return;
    }
    /* A monitor that has expired says nothing of the outcome, which the next reads will show. */
    if (run->monitor && (status == 404 || status == 410))
        status = 200;
    free(MOVE(run->monitor));
    if (fabric_exchange_take_reply(&run->exchange, status, response->failure, &response->body,
                                   http_header(response, "ETag")))
        timer_set(run->timer, 0);
    else
        finish(run);
}

static void proceed(void *arg)
{
    struct running_operation *run = arg;
    struct fabric_client *fabric = run->fabric;
    const struct fabric_call *next = &run->exchange.next;
    struct error err;
    run->exchange.account = fabric->user;
    if (!next->method)
        fabric->next(&run->exchange);
    if (!next->method)
        finish(run);
    else if (now_ms() > run->deadline)
        fail(run, "the fabric has not finished in 3 minutes");
    else if (!streq(next->method, "GET") && !is_in_term(run))
        fail(run, "this replica no longer leads");
    else if (fabric_client_read_secret(fabric, &err) < 0)
        fail(run, err.text);
    else if (fabric->logging_in)
        timer_set(run->timer, LEAST_POLL_MS);
    else if (!fabric->token && !fabric->sessionless)
        log_in(run);
    else if (run->monitor)
        send_call(run, (struct fabric_call){.method = "GET", .path = run->monitor}, on_reply);
    else
        send_call(run, *next, on_reply);
}

void fabric_client_run(struct fabric_client *fabric, struct fabric_operation *operation,
                       void (*done)(void *arg), void *arg)
{
    assert(fabric->next && fabric->term);
    assert(operation->kind != FABRIC_OP_NONE);
    if (now_ms() >= fabric->systems_until) {
        json_decref(fabric->systems);
        fabric->systems = json_object();
        fabric->systems_until = now_ms() + SYSTEMS_MS;
    }
    struct running_operation *run = NEW(running_operation);
    *run = (struct running_operation){
        .fabric = fabric,
        .exchange = {operation, json_object(), .systems = json_incref(fabric->systems)},
        .timer = timer_new(proceed, run),
        .deadline = now_ms() + OPERATION_MS,
        .term = fabric->term(fabric->term_arg),
        .done = done,
        .arg = arg};
    timer_set(run->timer, 0);
}
