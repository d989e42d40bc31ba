#include "inspect/view.h"

#include <time.h>

#include "base/log.h"
#include "kube/lease.h"
#include "model/names.h"
#include "net/loop.h"

enum { READ_PATIENCE_MS = 120000 };

static const struct json_shape view_node_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"), KEEP("labels"),
          KEEP("annotations")),
    SHAPE("spec", KEEP("unschedulable"), KEEP("taints")),
    SHAPE("status", KEEP("allocatable"), KEEP("capacity"),
          SHAPE("conditions", KEEP("type"), KEEP("status"))),
    {0},
};

struct flag *view_flags(struct view_options *options)
{
    struct kube_choice *choice = &options->choice;
    struct flag *table = NULL;
    flags_add(&table,
              (const struct flag[]){
                  {"output", "FORMAT", "text or json; also -o", &options->output, NULL},
                  {"o", "FORMAT", NULL, &options->output, NULL},
                  {"namespace", "NAME", "of the pods; also -n", &options->namespace, NULL},
                  {"n", "NAME", NULL, &options->namespace, NULL},
                  {"all-namespaces", NULL, "as without -n; also -A", &options->everywhere, NULL},
                  {"A", NULL, NULL, &options->everywhere, NULL},
                  {"kubeconfig", "FILE", "in place of $KUBECONFIG and ~/.kube/config",
                   &choice->kubeconfig, NULL},
                  {"context", "NAME", "the kubeconfig's context to use", &choice->context, NULL},
                  {"cluster", "NAME", "its cluster to use", &choice->cluster, NULL},
                  {"user", "NAME", "its user to act as", &choice->user, NULL},
                  {"server", "URL", "the API server; also -s", &choice->server, NULL},
                  {"s", "URL", NULL, &choice->server, NULL},
                  {"token", "TOKEN", "a bearer token", &choice->token, NULL},
                  {"certificate-authority", "FILE", "who signed the server's certificate",
                   &choice->certificate_authority, NULL},
                  {"insecure-skip-tls-verify", NULL, "do not check that certificate",
                   &choice->insecure, NULL},
                  {0}});
    return table;
}

struct answer {
    bool done;
    int status;
    json_t *object;
    struct error *err;
};

static void on_answer(void *arg, const struct kube_reply *reply)
{
    struct answer *answer = arg;
    answer->done = true;
    answer->status = reply->status;
    *answer->err = reply->why;
    if (reply->ok)
        answer->object =
            json_read_stored(buf_text(reply->body), reply->body->length, NULL, answer->err);
}

json_t *view_call(struct view *view, const char *method, const char *path, json_t *body,
                  int *ret_status, struct error *err)
{
    struct answer answer = {.err = err};
    kube_write(&view->kube, method, path, body, on_answer, &answer);
    while (!answer.done)
        event_base_loop(loop_base(), EVLOOP_ONCE);
    if (ret_status)
        *ret_status = answer.status;
    return answer.object;
}

void view_wait(int64_t ms)
{
    event_base_loopexit(loop_base(), &(struct timeval){ms / 1000, ms % 1000 * 1000});
    event_base_dispatch(loop_base());
}

struct listing {
    json_item_fn *item;
    void *arg;
    bool done, ok;
};

static void on_item(void *arg, json_t *object)
{
    const struct listing *listing = arg;
    listing->item(listing->arg, object);
}

static void on_list_end(void *arg, const struct kube_list_end *end)
{
    struct listing *listing = arg;
    listing->done = true;
    listing->ok = end->reply.ok;
}

bool view_list(struct view *view, struct kube_query query, json_item_fn *item, void *arg)
{
    struct listing listing = {.item = item, .arg = arg};
    const char *resource = strrchr(query.path, '/') + 1;
    kube_list(&view->kube, &query, on_item, on_list_end, &listing);
    while (!listing.done)
        event_base_loop(loop_base(), EVLOOP_ONCE);
    if (!listing.ok && !strings_has(&view->unread, resource))
        strings_add(&view->unread, resource);
    return listing.ok;
}

int view_check_watch(struct view *view, const char *resource, struct error *err)
{
    AUTO_JSON *review =
        view_call(view, "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                  json_pack("{s{s{ss ss}}}", "spec", "resourceAttributes", "verb", "watch",
                            "resource", resource),
                  NULL, err);
    return json_is_false(json_at(review, "status", "allowed"))
               ? error_set(err, "--watch: you may not watch the cluster's %s", resource)
               : 0;
}

static int read_settings(struct view *view, struct error *err)
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/configmaps/kerf-settings", view->home);
    AUTO_JSON *map = view_call(view, "GET", path, NULL, NULL, err);
    const char *text = json_text_at(map, "data", "settings.yaml");
    AUTO(yaml) yaml = {0};
    if (text && (yaml_parse(&yaml, "the ConfigMap kerf-settings", text, strlen(text), err) < 0 ||
                 settings_read(&view->settings, &yaml, NULL, err) < 0))
        return -1;
    return 0;
}

int view_open(struct view *view, const struct view_options *options, struct error *err)
{
    int status;
    if (options->output && !streq(options->output, "text") && !streq(options->output, "json"))
        return error_set(err, "--output: \"%.64s\" is not text or json", options->output);
    log_set_level("error", err);
    settings_init(&view->settings);
    if (kube_config_load(&view->kube.config, &options->choice, true, err) < 0)
        return -1;
    AUTO_JSON *found = view_call(
        view, "GET", "/apis/apps/v1/deployments?fieldSelector=metadata.name%3Dkerf-control", NULL,
        &status, err);
    if (!found && status != 403)
        return error_wrap(err, "%s", view->kube.config.server);
    if (!found)
        strings_add(&view->unread, "deployments");
    view->control = json_incref(json_array_get(json_at(found, "items"), 0));
    const char *home = json_text_at(view->control, "metadata", "namespace");
    set_string(&view->home, home && text_is_name(home) ? home : NULL);
    if (view->home && read_settings(view, err) < 0)
        log_error("going by the default settings: %s", err->text);
    return 0;
}

void view_control_flag(const struct view *view, const char *name, struct strings *out)
{
    AUTO_FREE char *prefix = xprintf("--%s=", name);
    for_each_json (container, json_at(view->control, "spec", "template", "spec", "containers"))
        for_each_json (arg, json_at(container, "args"))
            if (text_starts(json_string_value(arg), prefix))
                strings_add(out, json_string_value(arg) + strlen(prefix));
}

static void put_node(void *arg, json_t *object)
{
    struct view *view = arg;
    const char *name = json_text_at(object, "metadata", "name");
    AUTO(offer) offer = {0};
    struct error err;
    if (!name)
        return;
    if (offer_read(&offer, object, &view->settings, &err) < 0)
        json_object_set_new(object, "fault", json_string(err.text));
    ledger_put_node(&view->ledger, name, &offer);
    json_object_set(view->nodes, name, object);
}

static void remove_node(void *arg, json_t *object)
{
    const char *name = json_text_at(object, "metadata", "name");
    if (name)
        ledger_put_node(&((struct view *)arg)->ledger, name, NULL);
}

static void listing_nodes(void *view)
{
    ((struct view *)view)->ledger.node_epoch++;
}

static void listed_nodes(void *view)
{
    ledger_sweep_nodes(&((struct view *)view)->ledger);
}

static void put_pod(void *arg, json_t *object)
{
    struct view *view = arg;
    struct pod *pod = pod_read(object, &view->settings);
    if (!pod)
        return;
    pod->is_agent &= !view->home || streq(pod->namespace, view->home);
    if (pod->is_agent && pod->node && !pod->leaving)
        json_object_set_new(view->agents, pod->node,
                            json_sprintf("%s/pods/%s", pod->namespace, pod->name));
    ledger_put_pod(&view->ledger, pod);
}

static void remove_pod(void *view, json_t *object)
{
    const char *uid = json_text_at(object, "metadata", "uid");
    if (uid)
        ledger_remove_pod(&((struct view *)view)->ledger, uid);
}

static void listing_pods(void *view)
{
    ((struct view *)view)->ledger.pod_epoch++;
}

static void listed_pods(void *view)
{
    ledger_sweep_pods(&((struct view *)view)->ledger);
}

struct rules {
    struct view *view;
    enum rule_kind kind;
};

static void put_rule(void *arg, json_t *object)
{
    const struct rules *rules = arg;
    const char *namespace = json_text_at(object, "metadata", "namespace"),
               *name = json_text_at(object, "metadata", "name");
    if (namespace && name)
        ledger_put_rule(&rules->view->ledger, namespace, rules->kind, name,
                        rule_read(rules->kind, object, &rules->view->settings));
}

/* Unlike control, we have not seen it renewed, and must trust the clocks. */
static void put_lease(void *arg, json_t *object)
{
    struct view *view = arg;
    struct lease_state lease = lease_read(object);
    int64_t age_ms =
        (time(NULL) - timestamp_parse(json_text_at(object, "spec", "renewTime"))) * 1000;
    if (text_starts(lease.name, AGENT_LEASE_PREFIX))
        ledger_put_lease(&view->ledger, lease.name + strlen(AGENT_LEASE_PREFIX),
                         lease.holder ? now_ms() - age_ms + lease.duration_ms : 0, now_ms());
}

void view_read_leases(struct view *view)
{
    AUTO_FREE char *path = lease_collection(view->home ? view->home : "kube-system");
    view_list(view, (struct kube_query){path, NULL, NULL}, put_lease, view);
}

int view_read(struct view *view, struct error *err)
{
    static const struct watch_handler nodes = {put_node, remove_node, listing_nodes, listed_nodes};
    static const struct watch_handler pods = {put_pod, remove_pod, listing_pods, listed_pods};
    /* A watch would try for ever; this tells the user at once of a right that they lack. */
    AUTO_JSON *one_node = view_call(view, "GET", "/api/v1/nodes?limit=1", NULL, NULL, err);
    AUTO_JSON *one_pod =
        one_node ? view_call(view, "GET", "/api/v1/pods?limit=1", NULL, NULL, err) : NULL;
    if (!one_pod)
        return -1;
    view->nodes = json_object();
    view->agents = json_object();
    view->node_watch = watch_start(
        &view->kube, &(struct kube_query){"/api/v1/nodes", NULL, view_node_shape}, &nodes, view);
    view->pod_watch = watch_start(
        &view->kube, &(struct kube_query){"/api/v1/pods", LIVE_PODS, pod_shape}, &pods, view);
    view_list(view, (struct kube_query){"/api/v1/resourcequotas", NULL, rule_shape}, put_rule,
              &(struct rules){view, RULE_QUOTA});
    view_list(view, (struct kube_query){"/apis/policy/v1/poddisruptionbudgets", NULL, rule_shape},
              put_rule, &(struct rules){view, RULE_BUDGET});
    for (int64_t deadline = now_ms() + READ_PATIENCE_MS;
         !watch_is_synced(view->node_watch) || !watch_is_synced(view->pod_watch); view_wait(10))
        if (now_ms() > deadline)
            return error_set(err, "the cluster's nodes and pods could not be read in two minutes");
    view_read_leases(view);
    return 0;
}

static int by_name(const void *a, const void *b)
{
    return strverscmp((*(struct node *const *)a)->name, (*(struct node *const *)b)->name);
}

struct node **view_sorted_nodes(const struct view *view, size_t *ret_count)
{
    struct node **nodes = xcalloc(HASH_COUNT(view->ledger.nodes), sizeof(struct node *));
    *ret_count = 0;
    for (struct node *node = view->ledger.nodes; node; node = node->hh.next)
        if (node->exists)
            nodes[(*ret_count)++] = node;
    qsort(nodes, *ret_count, sizeof(struct node *), by_name);
    return nodes;
}
