#include "inspect/cluster.h"

#include <assert.h>
#include <time.h>

#include "base/log.h"
#include "core/names.h"
#include "core/reservation.h"
#include "inspect/awaited.h"
#include "inspect/follow.h"
#include "inspect/waiting.h"
#include "kube/lease.h"
#include "net/loop.h"

enum { READ_PATIENCE_MS = 120000 };

static const struct field_mask cluster_node_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"), KEEP("labels"),
            KEEP("annotations")),
    KEEP_IN("spec", KEEP("unschedulable"), KEEP("taints")),
    KEEP_IN("status", KEEP("allocatable"), KEEP("capacity"),
            KEEP_IN("nodeInfo", KEEP("containerRuntimeVersion")),
            KEEP_IN("conditions", KEEP("type"), KEEP("status"))),
    {0},
};

struct flag *cluster_flags(struct cluster_options *options)
{
    struct kube_overrides *overrides = &options->overrides;
    struct flag *table = NULL;
    flags_add(
        &table,
        (const struct flag[]){
            {"output", "FORMAT", "text or json; also -o", &options->output, NULL},
            {"o", "FORMAT", NULL, &options->output, NULL},
            {"namespace", "NAME", "of the pods; also -n", &options->namespace, NULL},
            {"n", "NAME", NULL, &options->namespace, NULL},
            {"all-namespaces", NULL, "as without -n; also -A", &options->all_namespaces, NULL},
            {"A", NULL, NULL, &options->all_namespaces, NULL},
            {"kubeconfig", "FILE", "in place of $KUBECONFIG and ~/.kube/config",
             &overrides->kubeconfig, NULL},
            {"context", "NAME", "the kubeconfig's context to use", &overrides->context, NULL},
            {"cluster", "NAME", "its cluster to use", &overrides->cluster, NULL},
            {"user", "NAME", "its user to act as", &overrides->user, NULL},
            {"server", "URL", "the API server; also -s", &overrides->server, NULL},
            {"s", "URL", NULL, &overrides->server, NULL},
            {"token", "TOKEN", "a bearer token", &overrides->token, NULL},
            {"certificate-authority", "FILE", "who signed the server's certificate",
             &overrides->certificate_authority, NULL},
            {"insecure-skip-tls-verify", NULL, "do not check that certificate",
             &overrides->insecure, NULL},
            {0}});
    for (struct flag *flag = table; options->is_of_no_namespace && flag->name; flag++)
        if (flag->value == &options->namespace || flag->value == &options->all_namespaces)
            flag->help = NULL;
    return table;
}

json_t *cluster_call(struct cluster *cluster, const char *method, const char *path, json_t *body,
                     int *ret_status, struct error *err)
{
    return awaited_call(&cluster->kube, method, path, body, ret_status, err);
}

void cluster_wait(int64_t ms)
{
    event_base_loopexit(loop_base(), &(struct timeval){ms / 1000, ms % 1000 * 1000});
    event_base_dispatch(loop_base());
}

bool cluster_list(struct cluster *cluster, struct kube_query query, json_item_fn *item, void *arg)
{
    const char *resource = strrchr(query.path, '/') + 1;
    bool is_listed = awaited_list(&cluster->kube, query, item, arg);
    if (!is_listed && !strings_has(&cluster->unread, resource))
        strings_add(&cluster->unread, resource);
    return is_listed;
}

int cluster_check_watch(struct cluster *cluster, const char *resource, struct error *err)
{
    AUTO_JSON *access =
        cluster_call(cluster, "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                     json_pack("{s{s{ss ss}}}", "spec", "resourceAttributes", "verb", "watch",
                               "resource", resource),
                     NULL, err);
    if (json_is_false(json_at(access, "status", "allowed")))
        return error_set(err, "--watch: you may not watch the cluster's %s", resource);
    return 0;
}

static int read_settings(struct cluster *cluster, struct error *err)
{
    AUTO_FREE char *path =
        xprintf("/api/v1/namespaces/%s/configmaps/kerf-settings", cluster->own_namespace);
    AUTO_JSON *map = cluster_call(cluster, "GET", path, NULL, NULL, err);
    const char *text = json_text_at(map, "data", "settings.yaml");
    AUTO(yaml) yaml = {0};
    if (text && (yaml_parse(&yaml, "the ConfigMap kerf-settings", text, strlen(text), err) < 0 ||
                 settings_read(&cluster->settings, &yaml, NULL, err) < 0))
        return -1;
    return 0;
}

/* Anybody who has a namespace can give a Deployment control's name, but not kerf's webhook. */
static int choose_control(struct cluster *cluster, const json_t *found, struct error *err)
{
    if (json_array_size(found) < 2) {
        cluster->control = json_incref(json_array_get(found, 0));
        return 0;
    }
    AUTO_JSON *webhooks = cluster_call(
        cluster, "GET", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kerf",
        NULL, NULL, err);
    const json_t *first = json_array_get(json_at(webhooks, "webhooks"), 0);
    for_each_json (deployment, found) {
        if (streq(json_text_at(deployment, "metadata", "namespace"),
                  json_text_at(first, "clientConfig", "service", "namespace"))) {
            cluster->control = json_incref(deployment);
            return 0;
        }
    }
    return error_set(err,
                     "%zu namespaces have a Deployment kerf-control, and the webhook configuration "
                     "kerf, which tells the real one, cannot be read or names none",
                     json_array_size(found));
}

int cluster_open(struct cluster *cluster, const struct cluster_options *options, struct error *err)
{
    int status;
    if (options->output && !streq(options->output, "text") && !streq(options->output, "json"))
        return error_set(err, "--output: \"%.64s\" is not text or json", options->output);
    log_set_level("error", err);
    settings_init(&cluster->settings);
    if (kube_config_load(&cluster->kube.config, &options->overrides, true, err) < 0)
        return -1;
    AUTO_JSON *found = cluster_call(
        cluster, "GET", "/apis/apps/v1/deployments?fieldSelector=metadata.name%3Dkerf-control",
        NULL, &status, err);
    if (!found && status != 403)
        return error_wrap(err, "%s", cluster->kube.config.server);
    if (!found)
        strings_add(&cluster->unread, "deployments");
    if (choose_control(cluster, json_at(found, "items"), err) < 0)
        return -1;
    const char *own_namespace = json_text_at(cluster->control, "metadata", "namespace");
    if (own_namespace && text_is_name(own_namespace))
        set_string(&cluster->own_namespace, own_namespace);
    cluster_control_flag(cluster, "without", &cluster->ledger.without);
    if (cluster->own_namespace && read_settings(cluster, err) < 0)
        log_error("going by the default settings: %s", err->text);
    cluster->is_open = true;
    return 0;
}

static void add_flag_values(const json_t *args, const char *name, struct strings *out)
{
    const struct flag flags[] = {{.name = name, .placeholder = "VALUE"}, {0}};
    for (size_t i = 0; i < json_array_size(args); i++) {
        const char *word = json_string_value(json_array_get(args, i));
        const char *next = json_string_value(json_array_get(args, i + 1));
        struct flag_match match = flags_match(flags, text_or(word, ""), next);
        if (match.value)
            strings_add(out, match.value);
    }
}

void cluster_control_flag(const struct cluster *cluster, const char *name, struct strings *out)
{
    for_each_json (container, json_at(cluster->control, "spec", "template", "spec", "containers"))
        add_flag_values(json_at(container, "args"), name, out);
}

static void node_changed(void *arg, const char *name, json_t *object)
{
    struct cluster *cluster = arg;
    struct error err;
    cluster->n_changes++;
    if (ledger_read_node(&cluster->ledger, name, object, &cluster->settings, &err) < 0)
        json_object_set_new(object, "fault", json_string(err.text));
    if (!object) {
        json_object_del(cluster->nodes, name);
        return;
    }
    const char *rejections = json_text_at(object, "metadata", "annotations", NODE_REJECTIONS);
    if (ledger_put_rejections(&cluster->ledger, ledger_node(&cluster->ledger, name), rejections,
                              now_ms(), wall_ms() - now_ms(), &err) < 0)
        json_object_set_new(object, "fault", json_string(err.text));
    json_object_set(cluster->nodes, name, object);
}

static void count_change(struct cluster *cluster, const struct pod_info *info)
{
    if (info && (info->pod->kind || info->pod->rules || info->pod->is_agent))
        cluster->n_changes++;
}

static void pod_changed(void *arg, const char *uid, json_t *object)
{
    struct cluster *cluster = arg;
    if (!object) {
        count_change(cluster, ledger_pod(&cluster->ledger, uid));
        ledger_remove_pod(&cluster->ledger, uid);
        return;
    }
    struct pod *pod = pod_read(object, &cluster->settings);
    if (!pod)
        return;
    if (cluster->own_namespace && !streq(pod->namespace, cluster->own_namespace))
        pod->is_agent = false;
    if (pod->is_agent && pod->node && !pod->leaving)
        json_object_set_new(cluster->agents, pod->node,
                            json_sprintf("%s/pods/%s", pod->namespace, pod->name));
    count_change(cluster, ledger_put_pod(&cluster->ledger, pod));
}

struct source_listing {
    struct cluster *cluster;
    const struct ledger_source *source;
};

static void put_from_source(void *arg, json_t *object)
{
    const struct source_listing *listing = arg;
    const char *namespace = json_text_at(object, "metadata", "namespace");
    const char *name = json_text_at(object, "metadata", "name");
    if (name)
        listing->source->put(&listing->cluster->ledger, text_or(namespace, ""), name, object,
                             &listing->cluster->settings);
}

/* Sources are listed, not watched, so that a user who may not read them still gets an answer. */
static void read_sources(struct cluster *cluster)
{
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    size_t count = ledger_sources(&cluster->ledger, &cluster->settings, sources);
    for (size_t i = 0; i < count; i++)
        if (cluster->follows_sources)
            cluster_follow_source(cluster, sources[i]);
        else
            cluster_list(cluster, (struct kube_query){sources[i]->path, NULL, sources[i]->mask},
                         put_from_source, &(struct source_listing){cluster, sources[i]});
}

/* Unlike control, we have not watched the Lease being renewed, and must trust its renewTime. */
static void put_lease(void *arg, json_t *object)
{
    struct cluster *cluster = arg;
    struct lease_state lease = lease_read(object);
    int64_t age_ms =
        (time(NULL) - timestamp_parse(json_text_at(object, "spec", "renewTime"))) * 1000;
    int64_t until = 0;
    if (lease.holder)
        until = now_ms() - age_ms + lease.duration_ms;
    if (text_starts(lease.name, AGENT_LEASE_PREFIX))
        ledger_put_lease(&cluster->ledger, lease.name + strlen(AGENT_LEASE_PREFIX), until,
                         now_ms());
}

void cluster_read_leases(struct cluster *cluster)
{
    AUTO_FREE char *path =
        lease_collection_without_reports(text_or(cluster->own_namespace, "kube-system"));
    cluster_list(cluster, (struct kube_query){path, NULL, NULL}, put_lease, cluster);
}

static int try_get(struct cluster *cluster, const char *path, struct error *err)
{
    int status;
    AUTO_JSON *answer = cluster_call(cluster, "GET", path, NULL, &status, err);
    cluster->is_forbidden = status == 403;
    if (!answer)
        return -1;
    return 0;
}

static bool is_synced(const struct cluster *cluster)
{
    return informer_is_synced(cluster->node_informer) && informer_is_synced(cluster->pod_informer);
}

int cluster_read(struct cluster *cluster, struct error *err)
{
    assert(!cluster->node_informer);
    /* A watch would retry for ever, so first find out whether the user may list at all. */
    if (try_get(cluster, "/api/v1/nodes?limit=1", err) < 0 ||
        try_get(cluster, "/api/v1/pods?limit=1", err) < 0)
        return -1;
    cluster->nodes = json_object();
    cluster->agents = json_object();
    const struct informer_spec nodes = {.query = {"/api/v1/nodes", NULL, cluster_node_mask},
                                        .changed = node_changed,
                                        .arg = cluster};
    const struct informer_spec pods = {.query = {"/api/v1/pods", LIVE_PODS, pod_mask},
                                       .keys_by_uid = true,
                                       .changed = pod_changed,
                                       .arg = cluster};
    cluster->node_informer = informer_start(&cluster->kube, &nodes);
    cluster->pod_informer = informer_start(&cluster->kube, &pods);
    read_sources(cluster);
    for (int64_t deadline = now_ms() + READ_PATIENCE_MS; !is_synced(cluster); cluster_wait(10))
        if (now_ms() > deadline)
            return error_set(err, "the cluster's nodes and pods could not be read in two minutes");
    cluster_read_leases(cluster);
    ledger_restore_reservations(&cluster->ledger);
    return 0;
}

struct node **cluster_sorted_nodes(const struct cluster *cluster, size_t *ret_count)
{
    struct node_list nodes = ledger_sorted_nodes(&cluster->ledger);
    *ret_count = nodes.count;
    return nodes.items;
}
