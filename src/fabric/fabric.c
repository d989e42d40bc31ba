#include "fabric/fabric.h"

#include "base/log.h"
#include "net/loop.h"

enum {
    CALL_MS = 60000,
    ERRAND_MS = 180000, /* a task that outlasts it is found again by its block's state */
    SYSTEMS_MS = 60000,
    READ_TRIES = 3,
    LEAST_POLL_MS = 100,
    MOST_POLL_MS = 30000,
};

struct trip {
    struct fabric *fabric;
    struct talk talk;
    struct timer *timer;
    int64_t deadline;
    char *monitor; /* of the task that the last write started */
    char *token;   /* that the last call bore */
    int misses, polls;
    bool logged_in;
    void (*done)(void *arg);
    void *arg;
};

typedef void reply_fn(void *trip, const struct http_response *response);

static void send_call(struct trip *trip, struct call call, reply_fn *done)
{
    struct fabric *fabric = trip->fabric;
    AUTO_FREE char *url = xprintf("%s%s", fabric->origin, call.path);
    AUTO_FREE char *body = call.body ? json_write(call.body) : NULL;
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
    set_string(&trip->token, fabric->token);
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
                                     .done = done,
                                     .arg = trip});
}

static void finish(struct trip *trip)
{
    struct fabric *fabric = trip->fabric;
    if (trip->talk.errand->outcome == OUTCOME_FAILED) {
        fabric->failures++;
        fabric->systems_until = 0;
    }
    talk_done(&trip->talk);
    timer_free(trip->timer);
    free(trip->monitor);
    free(trip->token);
    trip->done(trip->arg);
    free(trip);
}

static void fail(struct trip *trip, const char *why)
{
    talk_end(&trip->talk, OUTCOME_FAILED, "%s", why);
    finish(trip);
}

static void fail_to_log_in(struct trip *trip, const struct http_response *response)
{
    struct error err;
    if (response->status)
        describe_failure(response->status, &response->body, &err);
    else
        error_write(&err, "%s", response->failure);
    error_prepend(&err, "logging in to %s", trip->fabric->origin);
    trip->fabric->logging_in = false;
    fail(trip, err.text);
}

static void on_session(void *arg, const struct http_response *response)
{
    struct trip *trip = arg;
    const char *token = http_header(response, "X-Auth-Token");
    if (response->status / 100 != 2 || !token) {
        fail_to_log_in(trip, response);
        return;
    }
    set_string(&trip->fabric->token, token);
    trip->fabric->logging_in = false;
    timer_set(trip->timer, 0);
}

static void on_root(void *arg, const struct http_response *response)
{
    struct trip *trip = arg;
    struct fabric *fabric = trip->fabric;
    struct error ignored;
    AUTO_JSON *root = json_read(buf_text(&response->body), response->body.length, NULL, &ignored);
    AUTO_JSON *body = json_pack("{ss ss}", "UserName", fabric->user, "Password", fabric->password);
    const char *sessions = json_text_at(root, "Links", "Sessions", "@odata.id");
    if (response->status != 200 || !json_is_object(root)) {
        fail_to_log_in(trip, response);
    } else if (path_is_local(sessions) && body) {
        send_call(trip, (struct call){"POST", (char *)sessions, .body = body}, on_session);
    } else {
        fabric->sessionless = true;
        fabric->logging_in = false;
        timer_set(trip->timer, 0);
    }
}

/* The service's root needs no session, and says where to get one. Other trips wait meanwhile. */
static void log_in(struct trip *trip)
{
    trip->fabric->logging_in = trip->logged_in = true;
    send_call(trip, (struct call){.method = "GET", .path = (char *)REDFISH_ROOT}, on_root);
}

/* The path in a Location, which may be a whole URL. Only this service is ever called. */
static const char *monitor_of(const struct http_response *response)
{
    const char *location = http_header(response, "Location");
    const char *host = location && *location != '/' ? strstr(location, "://") : NULL;
    const char *path = host ? strchr(host + 3, '/') : location;
    return path_is_local(path) ? path : NULL;
}

static void on_reply(void *arg, const struct http_response *response)
{
    struct trip *trip = arg;
    struct fabric *fabric = trip->fabric;
    int status = response->status;
    bool reading = trip->monitor || streq(trip->talk.next.method, "GET");
    trip->misses = status ? 0 : trip->misses + 1;
    if (status == 401 && streq(trip->token, fabric->token))
        free(MOVE(fabric->token));
    if ((status == 401 && trip->token && !trip->logged_in) ||
        (!status && reading && trip->misses < READ_TRIES)) {
        timer_set(trip->timer, 0);
        return;
    }
    if (status == 202 && (trip->monitor || (!reading && monitor_of(response)))) {
        if (!trip->monitor)
            trip->monitor = xstrdup(monitor_of(response));
        int64_t wait = response->retry_after > 0 ? response->retry_after * 1000L
                                                 : backoff_ms(++trip->polls, LEAST_POLL_MS, 2000);
        timer_set(trip->timer, min64(wait, MOST_POLL_MS));
        return;
    }
    /* A monitor that has expired says nothing of the outcome, which the next reads will show. */
    if (trip->monitor && (status == 404 || status == 410))
        status = 200;
    free(MOVE(trip->monitor));
    if (talk_hear(&trip->talk, status, response->failure, &response->body,
                  http_header(response, "ETag")))
        timer_set(trip->timer, 0);
    else
        finish(trip);
}

static void proceed(void *arg)
{
    struct trip *trip = arg;
    struct fabric *fabric = trip->fabric;
    const struct call *next = &trip->talk.next;
    struct error err;
    if (!next->method)
        fabric->next(&trip->talk);
    if (!next->method)
        finish(trip);
    else if (now_ms() > trip->deadline)
        fail(trip, "the fabric has not finished in 3 minutes");
    else if (!streq(next->method, "GET") && !fabric->may_write(fabric->arg))
        fail(trip, "this replica no longer leads");
    else if (fabric_read_secret(fabric, &err) < 0)
        fail(trip, err.text);
    else if (fabric->logging_in)
        timer_set(trip->timer, LEAST_POLL_MS);
    else if (!fabric->token && !fabric->sessionless)
        log_in(trip);
    else
        send_call(trip, trip->monitor ? (struct call){"GET", trip->monitor, NULL, NULL} : *next,
                  on_reply);
}

void fabric_run(struct fabric *fabric, struct errand *errand, void (*done)(void *arg), void *arg)
{
    if (now_ms() >= fabric->systems_until) {
        json_decref(fabric->systems);
        fabric->systems = json_object();
        fabric->systems_until = now_ms() + SYSTEMS_MS;
    }
    struct trip *trip = NEW(trip);
    *trip = (struct trip){.fabric = fabric,
                          .talk = {errand, json_object(), .systems = json_incref(fabric->systems)},
                          .timer = timer_new(proceed, trip),
                          .deadline = now_ms() + ERRAND_MS,
                          .done = done,
                          .arg = arg};
    timer_set(trip->timer, 0);
}
