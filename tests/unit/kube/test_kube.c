/* The client against a scripted server, for the faults that a real one cannot be asked to show. */
#include <event2/buffer.h>

#include "base/file.h"
#include "kube/absence.h"
#include "kube/informer.h"
#include "kube/queue.h"
#include "kube/watch.h"
#include "loopback.h"
#include "net/http_server.h"

#define OBJECT(name, version) \
    "{\"metadata\":{\"name\":\"" name "\",\"resourceVersion\":\"" version "\"}}"
#define EVENT(type, object) "{\"type\":\"" type "\",\"object\":" object "}\n"
#define LIST(metadata, items) "{\"metadata\":{" metadata "},\"items\":[" items "]}"

enum { SILENT = -1 };

struct step {
    const char *expected; /* in the request's URI or its token */
    int status;
    const char *body;
};

static struct kube kube;
static const struct step *script;
static struct buf seen;
static char token_path[] = "/tmp/kerf-token-XXXXXX";

static void follow_script(UNUSED void *arg, struct evhttp_request *request)
{
    const char *token =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    AUTO_FREE char *text = xprintf("%s %s.", evhttp_request_get_uri(request), token);
    const struct step *step = script->expected ? script++ : &(struct step){"", SILENT, ""};
    assert_contains(text, step->expected);
    static struct evhttp_request *volatile unanswered[2];
    if (step->status == SILENT)
        unanswered[!!unanswered[0]] = request;
    else
        http_reply(request, step->status, step->body);
}

static void write_token(const char *token)
{
    struct error err;
    assert_int_equal(file_replace(token_path, token, strlen(token), 0600, &err), 0);
}

static void start_server(void)
{
    static const struct http_route routes[] = {{EVHTTP_REQ_GET, "/things", follow_script},
                                               {EVHTTP_REQ_POST, "/write", follow_script},
                                               {0}};
    static struct http_server *volatile server;
    buf_clear(&seen);
    if (server)
        return;
    AUTO_FREE char *address = free_address();
    struct error err;
    server = http_server_start(&(struct http_listener){address, routes, .max_body = 99}, &err);
    kube.config.server = xprintf("http://%s", address);
    kube.config.proxy = xstrdup("");
    close(mkstemp(token_path));
    kube.config.files[CREDENTIAL_TOKEN] = token_path;
}

static void on_written(UNUSED void *arg, const struct kube_reply *reply)
{
    buf_printf(&seen, "%d %s", reply->status, reply->why.text);
}

TEST(a_write_outlasts_throttling_and_a_rotated_token_but_reports_a_conflict)
{
    start_server();
    write_token("old\n");
    script = (struct step[]){{"Bearer old.", 401, ""},
                             {"Bearer new.", 429, ""},
                             {"", 429, ""},
                             {"", 409, "{\"message\":\"changed\"}"},
                             {0}};
    kube_write(&kube, "POST", "/write", json_object(), on_written, NULL);
    write_token("new");
    RUN_UNTIL(seen.length);
    assert_string_equal(seen.data, "409 HTTP 409: changed");
    unlink(token_path);
}

static struct evhttp_request *held[20];
static size_t n_held;

static void hold(UNUSED void *arg, struct evhttp_request *request)
{
    held[n_held++] = request;
}

TEST(a_burst_of_writes_is_spread_out_even_if_none_is_answered)
{
    static const struct http_route routes[] = {{EVHTTP_REQ_POST, "/write", hold}, {0}};
    static struct http_server *volatile server;
    static struct kube own;
    AUTO_FREE char *address = free_address();
    struct error err;
    server = http_server_start(&(struct http_listener){address, routes, .max_body = 99}, &err);
    assert_non_null(server);
    own.config =
        (struct kube_config){.server = xprintf("http://%s", address), .proxy = xstrdup("")};
    buf_clear(&seen);
    for (size_t i = 0; i < LENGTH(held); i++)
        kube_write(&own, "POST", "/write", json_object(), on_written, NULL);
    assert_int_equal(own.requests, 12);
    RUN_UNTIL(n_held == LENGTH(held));
    for (size_t i = 0; i < LENGTH(held); i++)
        http_reply(held[i], 200, "");
    RUN_UNTIL(seen.length == LENGTH(held) * strlen("200 "));
}

TEST(only_kinds_that_every_cluster_serves_may_not_be_absent)
{
    assert_false(kind_is_optional("/api/v1/pods"));
    assert_false(kind_is_optional("/apis/policy/v1/poddisruptionbudgets"));
    assert_false(kind_is_optional("/apis/scheduling.k8s.io/v1/priorityclasses"));
    assert_true(kind_is_optional("/apis/scheduling.k8s.io/v1beta1/podgroups"));
    assert_true(kind_is_optional("/apis/scheduling.sigs.k8s.io/v1alpha1/podgroups"));
    assert_true(kind_is_optional("/apis/deviceplugin.intel.com/v1/gpudeviceplugins"));
}

static uint64_t term;

static uint64_t read_term(UNUSED const void *arg)
{
    return term;
}

TEST(a_leaders_write_is_sent_only_in_the_term_in_which_it_was_decided)
{
    static const struct step throttled[] = {{"", 429, ""}, {"", 200, ""}, {0}};
    kube.term = read_term;
    for (int tries = 0; tries < 2; tries++) {
        for (uint64_t later = 0; later <= 2; later += 2) {
            start_server();
            script = throttled;
            term = 1;
            kube_write(&kube, "POST", "/write", json_object(), on_written, NULL);
            RUN_UNTIL(script == throttled + tries);
            term = later;
            RUN_UNTIL(seen.length);
            assert_contains(seen.data, "0 not sent");
            assert_ptr_equal(script, throttled + tries);
        }
    }
    start_server();
    term = 0;
    kube_write_without_lead(&kube, "POST", "/write", json_object(), on_written, NULL);
    RUN_UNTIL(seen.length);
    assert_string_equal(seen.data, "200 ");
    kube.term = NULL;
}

static void put(UNUSED void *arg, json_t *object)
{
    buf_printf(&seen, "+%s", json_text_at(object, "metadata", "name"));
}

static void drop(UNUSED void *arg, json_t *object)
{
    buf_printf(&seen, "-%s", json_text_at(object, "metadata", "name"));
}

static void listing(UNUSED void *arg)
{
    buf_printf(&seen, "[");
}

static void listed(UNUSED void *arg)
{
    buf_printf(&seen, "]");
}

TEST(a_watch_pages_resumes_and_relists)
{
    static const struct watch_handler handler = {put, drop, listing, listed};
    static struct watch *volatile watch;
    start_server();
    /* An object with more values than a client may send us is still one that etcd can hold. */
    AUTO(buf) values = {0};
    for (int i = 0; i < JSON_MAX_VALUES; i++)
        buf_add(&values, "0,", 2);
#define LARGE(name, version) \
    "{\"metadata\":{\"name\":\"" name "\",\"resourceVersion\":\"" version "\",\"labels\":[%s0]}}"
    AUTO_FREE char *large_page =
        xprintf(LIST("\"resourceVersion\":\"5\"", LARGE("b", "2")), values.data);
    AUTO_FREE char *large_event =
        xprintf(EVENT("ADDED", LARGE("c", "10")) "{\"type\":\"ADDED\",\"obj", values.data);
    script = (struct step[]){
        {"?fieldSelector=a%3Db&limit=500 ", 200, LIST("\"continue\":\"x/y\"", OBJECT("a", "1"))},
        {"&continue=x%2Fy ", 200, large_page},
        {"resourceVersion=5 ", 200,
         EVENT("DELETED", OBJECT("a", "6")) EVENT("BOOKMARK", OBJECT("", "9"))},
        {"resourceVersion=9 ", SILENT, ""},
        {"resourceVersion=9 ", 200, large_event},
        {"resourceVersion=10 ", 200, EVENT("ERROR", "{\"code\":410,\"message\":\"too old\"}")},
        {"limit=500 ", 503, ""},
        {"limit=500 ", 200, LIST("\"resourceVersion\":\"20\"", OBJECT("d", "11"))},
        {"resourceVersion=20 ", 410, ""},
        {"limit=500 ", 200, LIST("\"resourceVersion\":\"30\"", "")},
        {"resourceVersion=30 ", 200, ""},
        {0}};
    watch = watch_start(&kube, &(struct kube_query){"/things", "a=b", pod_mask}, &handler, NULL);
    watch_set_silence(watch, 1000);
    RUN_UNTIL(!script->expected);
    assert_string_equal(seen.data, "[+a+b]-a+c[[+d][]");
    assert_true(watch_is_synced(watch));
}

static void note_change(UNUSED void *arg, const char *key, json_t *object)
{
    buf_printf(&seen, "%c%s", object ? '+' : '-', key);
}

static void visit_a_and_z(UNUSED void *arg, informer_key_fn *visit, void *context)
{
    visit(context, "a");
    visit(context, "z");
}

/* Lists a and b, sees c come, and then misses the deletion of a and c. */
static struct informer *follow_a_broken_watch(struct informer_spec spec)
{
    static const struct step steps[] = {
        {"limit=500 ", 200,
         LIST("\"resourceVersion\":\"5\"", OBJECT("a", "1") "," OBJECT("b", "2"))},
        {"resourceVersion=5 ", 200, EVENT("ADDED", OBJECT("c", "6"))},
        {"resourceVersion=6 ", 410, ""},
        {"limit=500 ", 200, LIST("\"resourceVersion\":\"9\"", OBJECT("b", "2"))},
        {"resourceVersion=9 ", SILENT, ""},
        {0}};
    start_server();
    script = steps;
    spec.query = (struct kube_query){"/things", NULL, pod_mask};
    spec.changed = note_change;
    spec.synced = listed;
    struct informer *informer = informer_start(&kube, &spec);
    RUN_UNTIL(!script->expected);
    assert_true(informer_is_synced(informer));
    return informer;
}

TEST(an_informer_reports_what_was_deleted_while_its_watch_was_broken)
{
    follow_a_broken_watch((struct informer_spec){0});
    assert_string_equal(seen.data, "+a+b]+c+b-a-c]");

    follow_a_broken_watch((struct informer_spec){.each_key = visit_a_and_z});
    assert_string_equal(seen.data, "+a+b-z]+c+b-a-z]");

    struct informer *store = follow_a_broken_watch((struct informer_spec){.is_store = true});
    assert_string_equal(seen.data, "+a+b]+c-a-c+b]");
    assert_int_equal(json_object_size(informer_store(store)), 1);
    assert_string_equal(json_text_at(informer_store(store), "b", "metadata", "name"), "b");
}

static struct work *running[3];

static void keep_work(UNUSED void *arg, struct work *work)
{
    assert_null(running[*work_key(work) - 'a']);
    running[*work_key(work) - 'a'] = work;
    buf_printf(&seen, "%s", work_key(work));
}

TEST(the_queue_merges_limits_retries_and_delays)
{
    static struct queue *volatile queue;
    buf_clear(&seen);
    queue = queue_new("test", 1, keep_work, NULL);
    queue_add(queue, "a");
    queue_add(queue, "a");
    RUN_UNTIL(running[0]);
    queue_add(queue, "b");
    run_for(20);
    assert_null(running[1]);
    queue_add(queue, "a"); /* while it runs */
    work_done(MOVE(running[0]));
    RUN_UNTIL(running[1]);
    int64_t start = now_ms();
    work_retry_after(MOVE(running[1]), 600);
    for (int i = 0; i < 2; i++) {
        RUN_UNTIL(running[0]);
        work_retry(MOVE(running[0]), "on purpose");
    }
    RUN_UNTIL(running[0]);
    assert_true(now_ms() - start >= 75 + 150 - 10);
    work_done(MOVE(running[0]));
    RUN_UNTIL(running[1]);
    assert_true(now_ms() - start >= 600 - 10);
    work_done(MOVE(running[1]));
    run_for(50);
    assert_string_equal(seen.data, "abaaab");
}

static int parse_config(struct kube_config *config, const char *cluster, const char *user,
                        struct error *err)
{
    AUTO_FREE char *text =
        xprintf("current-context: b\ncontexts:\n- {name: a, context: {cluster: no}}\n"
                "- {name: b, context: {cluster: c, user: u}}\n"
                "clusters: [{name: c, cluster: {%s}}]\nusers: [{name: u, user: {%s}}]",
                cluster, user);
    AUTO(yaml) yaml = {0};
    return yaml_parse(&yaml, "f", text, strlen(text), err) < 0
               ? -1
               : kube_config_parse(config, &yaml, "/etc", err);
}

TEST(a_kubeconfig_gives_its_current_context)
{
    AUTO(kube_config) config = {0};
    struct error err;
    assert_int_equal(parse_config(&config,
                                  "server: 'https://127.0.0.1:6443/', tls-server-name: api, "
                                  "certificate-authority-data: Q0E=",
                                  "token: t, client-key: keys/k", &err),
                     0);
    assert_string_equal(config.server, "https://api:6443");
    assert_string_equal(config.connect_to, "127.0.0.1:6443");
    assert_string_equal(config.tls.ca, "CA");
    assert_string_equal(config.token, "t");
    assert_string_equal(config.files[CREDENTIAL_KEY], "/etc/keys/k");
    static const char *const bad[][3] = {{"", "", "f:5: server: not a URL"},
                                         {"server: 'https://a', certificate-authority-data: '!'",
                                          "", "f:5: certificate-authority-data: not base64"},
                                         {"server: 'https://a'", "exec: {command: x}",
                                          "f:6: exec: needs a command and an apiVersion"}};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        kube_config_done(&config);
        assert_int_equal(parse_config(&config, bad[i][0], bad[i][1], &err), -1);
        assert_contains(err.text, bad[i][2]);
    }
}

RUN_TESTS(T(a_write_outlasts_throttling_and_a_rotated_token_but_reports_a_conflict),
          T(a_leaders_write_is_sent_only_in_the_term_in_which_it_was_decided),
          T(the_queue_merges_limits_retries_and_delays), T(a_kubeconfig_gives_its_current_context),
          T(a_burst_of_writes_is_spread_out_even_if_none_is_answered),
          T(only_kinds_that_every_cluster_serves_may_not_be_absent),
          T(a_watch_pages_resumes_and_relists),
          T(an_informer_reports_what_was_deleted_while_its_watch_was_broken))
