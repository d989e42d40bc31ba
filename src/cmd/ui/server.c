#include "cmd/ui/server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <netdb.h>
#include <utlist.h>

#include "cmd/ui/files.h"
#include "cmd/ui/host.h"
#include "net/http_server.h"

/* An empty answer after HOLD_MS tells the page that this process is still there. */
enum { HOLD_MS = 5000, MOST_HELD = 64 };

static const char *const page_headers[][2] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-store"},
};

static const char *const file_types[][2] = {
    {".html", "text/html; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

static const char *header_of(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

static void add_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static bool names_this_host(const struct ui_server *server, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    int fd = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    struct sockaddr_storage own;
    socklen_t length = sizeof own;
    char address[NI_MAXHOST];
    return getsockname(fd, (struct sockaddr *)&own, &length) == 0 &&
           getnameinfo((struct sockaddr *)&own, length, address, sizeof address, NULL, 0,
                       NI_NUMERICHOST) == 0 &&
           host_is_own(header_of(request, "Host"), address, &server->host_names);
}

/* Adds the headers that every answer has. Returns false if it has refused the request. */
static bool admit_request(const struct ui_server *server, struct evhttp_request *request)
{
    for (size_t i = 0; i < LENGTH(page_headers); i++)
        add_header(request, page_headers[i][0], page_headers[i][1]);
    if (names_this_host(server, request))
        return true;
    http_reply(request, 403, "kerf ui does not answer to this host name; see its flag --host\n");
    return false;
}

static void serve_file(void *arg, struct evhttp_request *request)
{
    if (!admit_request(arg, request))
        return;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    if (streq(path, "/"))
        path = "/index.html";
    const struct embedded_file *file = embedded_files;
    while (!streq(file->path, path)) /* the routes were made from this table */
        file++;
    for (size_t i = 0; i < LENGTH(file_types); i++)
        if (text_ends(path, file_types[i][0]))
            add_header(request, "Content-Type", file_types[i][1]);
    evbuffer_add(evhttp_request_get_output_buffer(request), file->bytes, file->length);
    evhttp_send_reply(request, 200, NULL, NULL);
}

/* Returns NULL if it has refused the request. */
static struct held_request *hold(struct ui_server *server, struct held_request **queue,
                                 struct evhttp_request *request)
{
    if (!admit_request(server, request))
        return NULL;
    /* Another site's page could not read the answer, but could cause the calls to the cluster. */
    const char *source = header_of(request, "Sec-Fetch-Site");
    if (source && !streq(source, "same-origin") && !streq(source, "none")) {
        http_reply(request, 403, "kerf ui answers only its own page\n");
        return NULL;
    }
    struct held_request *held;
    int count;
    DL_COUNT(*queue, held, count);
    if (count >= MOST_HELD) {
        http_reply(request, 503, "kerf ui has too many requests waiting\n");
        return NULL;
    }
    held = NEW(held_request);
    held->request = request;
    DL_APPEND(*queue, held);
    timer_set_by(server->tick, 0);
    return held;
}

struct request_query {
    struct evkeyvalq values;
};

static void request_query_done(struct request_query *query)
{
    evhttp_clear_headers(&query->values);
}

/* A malformed query counts as empty. */
static void read_query(struct evhttp_request *request, struct request_query *ret)
{
    const char *text = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    evhttp_parse_query_str(text_or(text, ""), &ret->values);
}

static int64_t query_number(const struct request_query *query, const char *name)
{
    int64_t number;
    if (!text_to_int(text_or(evhttp_find_header(&query->values, name), ""), 0, INT64_MAX, &number))
        return 0;
    return number;
}

static void follow_status(void *arg, struct evhttp_request *request)
{
    struct ui_server *server = arg;
    struct held_request *held = hold(server, &server->followers, request);
    if (!held)
        return;
    AUTO(request_query) query = {0};
    read_query(request, &query);
    if (query_number(&query, "run") == server->run)
        held->since = query_number(&query, "since");
    const char *node = evhttp_find_header(&query.values, "node");
    if (node && text_is_name(node))
        poller_note_open(&server->poller, node);
    server->asked_at = now_ms();
    held->until = server->asked_at + HOLD_MS;
}

void ui_server_publish(struct ui_server *server)
{
    struct held_request *held, *next;
    DL_FOREACH_SAFE (server->followers, held, next) {
        if (held->since >= server->changes.version && now_ms() < held->until)
            continue;
        json_t *changes = changes_since(&server->changes, held->since);
        json_object_set_new(changes, "run", json_integer(server->run));
        http_reply_json(held->request, changes);
        DL_DELETE(server->followers, held);
        free(held);
    }
}

static void queue_lookup(struct ui_server *server, struct evhttp_request *request, lookup_fn *run)
{
    struct held_request *held = hold(server, &server->lookups, request);
    if (held)
        held->lookup = run;
}

static void ask_why(void *arg, struct evhttp_request *request)
{
    queue_lookup(arg, request, lookup_why);
}

static void ask_usage(void *arg, struct evhttp_request *request)
{
    queue_lookup(arg, request, lookup_usage);
}

void ui_server_look_up(struct ui_server *server)
{
    AUTO_FREE struct held_request *held = server->lookups;
    if (!held)
        return;
    DL_DELETE(server->lookups, held);
    AUTO(request_query) query = {0};
    read_query(held->request, &query);
    struct error err = {"the page has moved on"};
    json_t *report = NULL;
    if (!http_is_abandoned(held->request))
        report = held->lookup(server->cluster, server->namespace, &query.values, &err);
    if (!report) {
        text_make_printable(err.text);
        report = json_pack("{ss}", "error", err.text);
    }
    http_reply_json(held->request, report);
}

static const struct http_route *all_routes(void)
{
    static const struct http_route fixed[] = {{EVHTTP_REQ_GET, "/", serve_file},
                                              {EVHTTP_REQ_GET, "/api/status", follow_status},
                                              {EVHTTP_REQ_GET, "/api/why", ask_why},
                                              {EVHTTP_REQ_GET, "/api/usage", ask_usage}};
    struct http_route *routes = NULL;
    size_t count = 0;
    for (size_t i = 0; i < LENGTH(fixed); i++)
        *APPEND(routes, count) = fixed[i];
    for (const struct embedded_file *file = embedded_files; file->path; file++)
        *APPEND(routes, count) = (struct http_route){EVHTTP_REQ_GET, file->path, serve_file};
    *APPEND(routes, count) = (struct http_route){0};
    return routes;
}

int ui_server_start(struct ui_server *server, const char *address, struct error *err)
{
    server->run = 1 + (int64_t)arc4random();
    server->routes = all_routes();
    const struct http_listener listener = {address, server->routes, .arg = server};
    if (!http_server_start(&listener, err))
        return -1;
    return 0;
}
