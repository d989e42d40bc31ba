#include "net/http_client.h"

#include <assert.h>
#include <curl/curl.h>
#include <openssl/ssl.h>

#include "net/loop.h"

struct http_call {
    CURL *easy;
    struct curl_slist *headers, *connect_to;
    struct http_request request; /* only its callbacks and numbers stay valid */
    struct http_response response;
    struct timer *start, *idle;
    bool withheld; /* by `may_send` */
    char failure[CURL_ERROR_SIZE];
};

/* How many connections are kept for requests that do not stream, such as a burst of binds. */
enum { KEPT_CONNECTIONS = 128 };

static CURLM *multi;
static long n_streams;
static struct timer *multi_timer;

/* Set when a call times out: its connection may be dead, so the next call opens another. */
static bool distrust_connections;

/*
 * libcurl's limit on kept connections counts those in use too. A watch uses its connection for
 * good, so with a fixed limit, enough watches would cost every other request a TLS handshake.
 */
static void count_streams(long change)
{
    n_streams += change;
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, KEPT_CONNECTIONS + n_streams);
}

void http_cancel(struct http_call *call)
{
    if (!call)
        return;
    curl_multi_remove_handle(multi, call->easy);
    curl_easy_cleanup(call->easy);
    if (call->idle)
        count_streams(-1);
    curl_slist_free_all(call->headers);
    curl_slist_free_all(call->connect_to);
    timer_free(call->start);
    timer_free(call->idle);
    buf_done(&call->response.body);
    free(call);
}

const char *http_header(const struct http_response *response, const char *name)
{
    struct curl_header *header;
    if (curl_easy_header(response->source, name, 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return NULL;
    return header->value;
}

static const char *failure_text(const struct http_call *call, CURLcode code)
{
    if (call->withheld)
        return "not sent, since this replica's lead may have lapsed";
    if (*call->failure)
        return call->failure;
    return curl_easy_strerror(code);
}

static void finish(struct http_call *call, CURLcode code)
{
    long status = 0;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(call->easy, CURLINFO_RETRY_AFTER, &retry_after);
    if (code == CURLE_OK)
        call->response.status = (int)status;
    call->response.retry_after = (int)min64(retry_after, 3600);
    call->response.failure = failure_text(call, code);
    if (code == CURLE_OPERATION_TIMEDOUT) {
        curl_easy_setopt(call->easy, CURLOPT_FORBID_REUSE, 1L);
        distrust_connections = true;
    }
    curl_multi_remove_handle(multi, call->easy);
    call->request.done(call->request.arg, &call->response);
    http_cancel(call);
}

static void drive(curl_socket_t fd, int ready)
{
    int count;
    curl_multi_socket_action(multi, fd, ready, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(multi, &count));) {
        char *call;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
        finish((struct http_call *)call, message->data.result);
    }
}

static void on_ready(evutil_socket_t fd, short what, UNUSED void *arg)
{
    int ready = 0;
    if (what & EV_READ)
        ready |= CURL_CSELECT_IN;
    if (what & EV_WRITE)
        ready |= CURL_CSELECT_OUT;
    drive(fd, ready);
}

static void on_multi_timer(UNUSED void *arg)
{
    drive(CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(UNUSED CURL *easy, curl_socket_t fd, int wanted, UNUSED void *arg,
                        void *old)
{
    struct event *event = NULL;
    if (old)
        event_free(old);
    if (wanted != CURL_POLL_REMOVE) {
        short what = EV_PERSIST;
        if (wanted & CURL_POLL_IN)
            what |= EV_READ;
        if (wanted & CURL_POLL_OUT)
            what |= EV_WRITE;
        event = event_new(loop_base(), fd, what, on_ready, NULL);
        event_add(event, NULL);
    }
    curl_multi_assign(multi, fd, event);
    return 0;
}

static int set_multi_timer(UNUSED CURLM *handle, long delay_ms, UNUSED void *arg)
{
    if (delay_ms < 0)
        timer_cancel(multi_timer);
    else
        timer_set(multi_timer, delay_ms);
    return 0;
}

static void start_multi(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    multi = curl_multi_init();
    multi_timer = timer_new(on_multi_timer, NULL);
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_multi_timer);
    count_streams(0);
}

/* Returning less than `length` makes libcurl end the call. */
static size_t on_body(char *bytes, UNUSED size_t size, size_t length, void *arg)
{
    struct http_call *call = arg;
    long status = 0;
    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    if (call->idle)
        timer_set(call->idle, call->request.idle_ms);
    if (call->request.chunk && status == 200) {
        if (call->request.chunk(call->request.arg, bytes, length) < 0)
            return 0;
        return length;
    }
    if (call->response.body.length + length > HTTP_MAX_REPLY)
        return 0;
    buf_add(&call->response.body, bytes, length);
    return length;
}

static int on_connected(void *arg, UNUSED char *address, UNUSED char *local_address,
                        UNUSED int port, UNUSED int local_port)
{
    struct http_call *call = arg;
    call->withheld = !call->request.may_send(call->request.arg);
    if (call->withheld)
        return CURL_PREREQFUNC_ABORT;
    return CURL_PREREQFUNC_OK;
}

/* Put off to the loop, because libcurl takes no new call from within one of its callbacks. */
static void on_start(void *arg)
{
    const struct http_call *call = arg;
    curl_multi_add_handle(multi, call->easy);
}

static void on_idle(void *call)
{
    finish(call, CURLE_OPERATION_TIMEDOUT);
}

static void set_pem(CURL *easy, CURLoption option, char *pem)
{
    if (pem)
        curl_easy_setopt(easy, option, (&(struct curl_blob){pem, strlen(pem), CURL_BLOB_COPY}));
}

static CURLcode ignore_dates(UNUSED CURL *easy, void *context, UNUSED void *arg)
{
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_NO_CHECK_TIME);
    return CURLE_OK;
}

static void set_tls(CURL *easy, const struct http_tls *tls)
{
    if (tls->ignore_dates)
        curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, ignore_dates);
    set_pem(easy, CURLOPT_CAINFO_BLOB, tls->ca);
    set_pem(easy, CURLOPT_SSLCERT_BLOB, tls->cert);
    set_pem(easy, CURLOPT_SSLKEY_BLOB, tls->key);
    if (tls->ca || tls->insecure) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, tls->insecure ? 0L : 1L);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, tls->insecure ? 0L : 2L);
}

static void add_header(struct http_call *call, const char *start, const char *value)
{
    if (!value)
        return;
    AUTO_FREE char *line = xprintf("%s%.*s", start, (int)strcspn(value, "\r\n"), value);
    call->headers = curl_slist_append(call->headers, line);
}

static void set_headers(struct http_call *call, const struct http_request *request)
{
    add_header(call, "Accept: ", text_or(request->accept, "application/json"));
    add_header(call, "Expect:", "");
    add_header(call, "Authorization: Bearer ", request->token);
    add_header(call, "Content-Type: ", request->content_type);
    for (const struct http_header *header = request->headers; header && header->name; header++) {
        AUTO_FREE char *start = xprintf("%s: ", header->name);
        add_header(call, start, header->value);
    }
    curl_easy_setopt(call->easy, CURLOPT_HTTPHEADER, call->headers);
    curl_easy_setopt(call->easy, CURLOPT_USERAGENT, "kerf/" KERF_VERSION);
}

static void set_connection(struct http_call *call, const struct http_request *request)
{
    CURL *easy = call->easy;
    if (request->connect_to) {
        AUTO_FREE char *redirection = xprintf("::%s", request->connect_to);
        call->connect_to = curl_slist_append(NULL, redirection);
    }
    curl_easy_setopt(easy, CURLOPT_CONNECT_TO, call->connect_to);
    curl_easy_setopt(easy, CURLOPT_PROXY, request->proxy);
    if (request->tls)
        set_tls(easy, request->tls);
    /*
     * HTTP/1.1 with kept connections. Under HTTP/2 one dead connection stalls every call at once,
     * and libcurl cannot be told to drop it while other calls are on it.
     */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT,
                     (long)(distrust_connections || request->unrepeatable));
    distrust_connections = false;
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, 15L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, 3L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, 10000L);
}

struct http_call *http_send(const struct http_request *request)
{
    assert(request->done);
    if (!multi)
        start_multi();
    struct http_call *call = NEW(http_call);
    CURL *easy = call->easy = curl_easy_init();
    call->request = *request;
    call->response.source = easy;
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    set_headers(call, request);
    if (request->body_length)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)request->body_length);
    if (request->body)
        curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, request->body);
    set_connection(call, request);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)request->timeout_ms);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, call->failure);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, call);
    if (request->may_send) {
        curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_connected);
        curl_easy_setopt(easy, CURLOPT_PREREQDATA, call);
    }
    if (request->idle_ms) {
        count_streams(1);
        call->idle = timer_new(on_idle, call);
        timer_set(call->idle, request->idle_ms);
    }
    call->start = timer_new(on_start, call);
    timer_set(call->start, 0);
    return call;
}

void http_forget(void)
{
    multi = NULL;
    n_streams = 0;
}
