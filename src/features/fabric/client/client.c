#include <assert.h>

#include "base/log.h"
#include "features/fabric/client/running.h"
#include "features/fabric/client/secrets.h"
#include "net/loop.h"

enum {
    OPERATION_MS = 180000, /* a task that takes longer is found again by its block's state */
    SYSTEMS_MS = 60000,
    READ_TRIES = 3,
    LEAST_POLL_MS = 100,
    MOST_POLL_MS = 30000,
};

static bool is_in_term(const struct running_operation *run)
{
    return run->term && run->term == run->fabric->term(run->fabric->term_arg);
}

static bool may_write(void *arg)
{
    struct running_operation *run = arg;
    if (!is_in_term(run))
        return false;
    fabric_exchange_sending(&run->exchange);
    return true;
}

/* The credentials in Basic's encoding, for a Redfish service with no sessions; else NULL. */
static char *basic_credentials(const struct fabric_client *fabric)
{
    if (!fabric->sessionless)
        return NULL;
    AUTO_FREE char *pair = xprintf("%s:%s", fabric->credentials.user, fabric->credentials.password);
    return base64_encode(pair);
}

void running_send(struct running_operation *run, struct fabric_call call, const char *form,
                  fabric_reply_fn *done)
{
    struct fabric_client *fabric = run->fabric;
    AUTO_FREE char *url = xprintf("%s%s", fabric->origins[call.service], call.path);
    AUTO_FREE char *body = NULL, *encoded = basic_credentials(fabric), *basic = NULL;
    if (encoded)
        basic = xprintf("Basic %s", encoded);
    const char *secrets[] = {fabric->credentials.password, fabric->credentials.client_secret,
                             fabric->token, encoded};
    for (size_t i = 0; i < LENGTH(secrets); i++)
        secrets_add(&run->exchange.secrets, secrets[i]);
    const struct http_header redfish_headers[] = {{"OData-Version", "4.0"},
                                                  {"X-Auth-Token", fabric->token},
                                                  {"Authorization", basic},
                                                  {"If-Match", call.etag},
                                                  {0}};
    struct http_request request = {.method = call.method,
                                   .url = url,
                                   .proxy = "",
                                   .tls = &fabric->tls,
                                   .timeout_ms = fabric->provider.call_ms,
                                   .unrepeatable = call.unrepeatable,
                                   .done = done,
                                   .arg = run};
    if (form) {
        request.content_type = "application/x-www-form-urlencoded";
        request.body = form;
    } else if (call.body) {
        request.content_type = "application/json";
        body = json_write(call.body);
        request.body = body;
    }
    if (!form && !streq(call.method, "GET"))
        request.may_send = may_write;
    if (fabric->provider.login == LOGIN_SESSION)
        request.headers = redfish_headers;
    else if (!form)
        request.token = fabric->token;
    set_string(&run->token, fabric->token);
    fabric->calls++;
    log_debug("fabric: %s %s", call.method, url);
    http_send(&request);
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

void running_fail(struct running_operation *run, const char *why)
{
    fabric_exchange_end(&run->exchange, FABRIC_FAILED, "%s", why);
    finish(run);
}

static void take_reply(struct running_operation *run, int status, const char *failure,
                       const struct buf *body, const char *etag)
{
    if (fabric_exchange_take_reply(&run->exchange, status, failure, body, etag))
        timer_set(run->timer, 0);
    else
        finish(run);
}

static void on_object(void *run, const struct kube_reply *reply)
{
    take_reply(run, reply->status, reply->why.text, reply->body, NULL);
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
    if (status && status != 401)
        run->logged_in = false;
    if (session_expired)
        fabric_exchange_not_taken(&run->exchange);
    if (session_expired || may_read_again) {
        timer_set(run->timer, 0);
        return;
    }
    bool has_task = !reading && !run->exchange.next.unrepeatable && monitor_of(response);
    if (status == 202 && (run->monitor || has_task)) {
        if (!run->monitor)
            run->monitor = xstrdup(monitor_of(response));
        poll_monitor_later(run, response);
        return;
    }
    /* A monitor that has expired says nothing of the outcome, which the next reads will show. */
    if (run->monitor && (status == 404 || status == 410))
        status = 200;
    free(MOVE(run->monitor));
    take_reply(run, status, response->failure, &response->body, http_header(response, "ETag"));
}

/* After that time a new leader would no longer wait for the call, so it must not be made. */
static bool is_too_late(const struct fabric_exchange *exchange)
{
    return exchange->next.unrepeatable && exchange->operation->untried &&
           wall_ms() > exchange->operation->attempt.send_until;
}

static void proceed(void *arg)
{
    struct running_operation *run = arg;
    struct fabric_client *fabric = run->fabric;
    const struct fabric_call *next = &run->exchange.next;
    struct error err;
    run->exchange.account = fabric->credentials.user;
    if (!next->method)
        fabric->next(&run->exchange);
    int64_t pause_ms = next->method ? 0 : fabric_exchange_resume(&run->exchange);
    if (pause_ms)
        timer_set(run->timer, pause_ms);
    else if (!next->method)
        finish(run);
    else if (now_ms() > run->deadline)
        running_fail(run, "the fabric has not finished in 3 minutes");
    else if (next->service == FABRIC_KUBERNETES)
        kube_write_without_lead(fabric->kube, "GET", next->path, NULL, on_object, run);
    else if (!streq(next->method, "GET") && !is_in_term(run))
        running_fail(run, "this replica no longer leads");
    else if (is_too_late(&run->exchange))
        running_fail(run, "the fabric was too slow to answer the reads before the call");
    else if (fabric_client_read_secret(fabric, &err) < 0)
        running_fail(run, err.text);
    else if (fabric->logging_in)
        timer_set(run->timer, LEAST_POLL_MS);
    else if (running_must_log_in(run))
        running_log_in(run);
    else if (run->monitor)
        running_send(run, (struct fabric_call){.method = "GET", .path = run->monitor}, NULL,
                     on_reply);
    else
        running_send(run, *next, NULL, on_reply);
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
        .exchange = {operation, json_object(), json_incref(fabric->systems), .fti = fabric->fti},
        .timer = timer_new(proceed, run),
        .deadline = now_ms() + OPERATION_MS,
        .term = fabric->term(fabric->term_arg),
        .done = done,
        .arg = arg};
    timer_set(run->timer, 0);
}
