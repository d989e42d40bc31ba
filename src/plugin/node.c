#include "base/log.h"
#include "kube/event.h"
#include "kube/queue.h"
#include "model/names.h"
#include "net/loop.h"
#include "plugin/answers.h"
#include "plugin/server.h"

enum { MOST_TRIES = 5 };

static const struct json_shape own_node_shape[] = {
    SHAPE("metadata", KEEP("uid"), KEEP("resourceVersion"),
          SHAPE("annotations", KEEP(NODE_INTEL), KEEP("nfd.node.kubernetes.io/*"))),
    SHAPE("status", KEEP("capacity"), KEEP("addresses"), KEEP("daemonEndpoints")),
    {0},
};

/* No pod is to be booked on cards while this process could not tell kubelet which they are. */
static json_t *changes(const struct server *server)
{
    if (!server->node.object || !server->scanned)
        return NULL;
    AUTO(wares) wares = {0};
    if (!server->stopping)
        wares_merge(&wares, &server->wares);
    for (size_t i = 0; i < wares.count; i++)
        wares.items[i].unhealthy |= *server->kubelet.trouble.text != '\0';
    return answer_node(server->setup->kind, &wares, server->node.object);
}

bool node_is_in_step(const struct server *server)
{
    AUTO_JSON *patch = changes(server);
    return !patch;
}

/* A write to a Node's status can set its annotations too, so one right does for both. */
static void write_node(void *arg, struct work *work)
{
    struct server *server = arg;
    json_t *patch = changes(server);
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s/status", server->options.node);
    if (patch)
        kube_write(&server->kube, "PATCH", path, patch, work_written, work);
    else
        work_done(work);
}

void node_update(struct server *server)
{
    if (server->writes)
        queue_add(server->writes, server->options.node);
}

/* The wait keeps two plugins that disagree from writing in turn as fast as they can. */
static void node_changed(void *arg)
{
    struct server *server = arg;
    if (server->writes)
        queue_add_after(server->writes, server->options.node, 500);
}

static const struct json_shape annotations_shape[] = {SHAPE("metadata", KEEP("annotations")), {0}};

struct reading {
    struct server *server;
    void (*ready)(struct server *server);
    struct timer *timer;
    int tries;
};

static void take_annotations(struct intel_setup *setup, const struct buf *body)
{
    struct error err;
    AUTO_JSON *node = json_read_stored(buf_text(body), body->length, annotations_shape, &err);
    for (const struct intel_option *option = setup->kind->options; is_option(option); option++) {
        const char *key = option->node_annotation;
        const char *value = key ? json_text_at(node, "metadata", "annotations", key) : NULL;
        if (value && intel_setup_put(setup, option, value, &err) < 0)
            log_warn("ignoring the node's annotation %s: %s", key, err.text);
        else if (value)
            log_info("the node's annotation %s sets -%s to %s", key, option->flag, value);
    }
}

static void on_node_read(void *arg, const struct kube_reply *reply)
{
    struct reading *reading = arg;
    if (!reply->ok && reply->status / 100 != 4 && ++reading->tries < MOST_TRIES) {
        timer_set(reading->timer, backoff_ms(reading->tries, 500, 4000));
        return;
    }
    if (reply->ok)
        take_annotations(reading->server->setup, reply->body);
    else
        log_warn("going on without the node's annotations: %s", reply->why.text);
    reading->ready(reading->server);
    timer_free(reading->timer);
    free(reading);
}

/* Only at the start: under another mode, devices in use would be handed out again. */
static void read_node(void *arg)
{
    struct reading *reading = arg;
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", reading->server->options.node);
    kube_write(&reading->server->kube, "GET", path, NULL, on_node_read, reading);
}

static void follow_node(struct server *server)
{
    server->writes = queue_new("node", 1, write_node, server);
    mirror_start(&server->node, &server->kube, "/api/v1/nodes", server->options.node,
                 own_node_shape, node_changed, server);
    if (!server->setup->kind->booked_type)
        return;
    settings_init(&server->settings);
    server->kubelet = (struct kubelet){.kube = &server->kube,
                                       .settings = &server->settings,
                                       .node_name = server->options.node,
                                       .node = &server->node,
                                       .dir = server->options.kubelet_dir,
                                       .ca = server->options.kubelet_ca,
                                       .changed = node_changed,
                                       .arg = server};
    events_start(&server->kube, "kerf-plugin", server->options.node);
    lookup_start(&server->kubelet);
}

static int connect_to_cluster(struct server *server, struct error *err)
{
    if (!server->options.node)
        return error_set(err, "give --node-name, or set NODE_NAME");
    return kube_open(&server->kube, server->options.kubeconfig, err);
}

int node_start(struct server *server, void (*ready)(struct server *server), struct error *err)
{
    const struct intel_kind *kind = server->setup->kind;
    if (intel_needs_account(server->setup) &&
        !(server->connected = connect_to_cluster(server, err) == 0)) {
        if (server->options.kubeconfig)
            return -1;
        log_warn("offering devices, but neither reading nor writing the Node: %s", err->text);
    }
    if (server->connected && kind->amounts)
        follow_node(server);
    for (const struct intel_option *option = kind->options; is_option(option); option++) {
        if (!server->connected || !option->node_annotation)
            continue;
        struct reading *reading = NEW(reading);
        *reading = (struct reading){server, ready, .timer = timer_new(read_node, reading)};
        read_node(reading);
        return 0;
    }
    ready(server);
    return 0;
}
