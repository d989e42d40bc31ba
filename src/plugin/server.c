#include "plugin/server.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "device/intel/scan.h"
#include "net/loop.h"
#include "plugin/answers.h"
#include "plugin/idle.h"

enum { STOP_MS = 3000, RELEASE_MS = 1000 };

/* Where one type of ware is sold. It is kept while there is none, for calls in flight. */
struct counter {
    struct server *server;
    char *type, *resource;
    struct plugin *plugin;
    struct desk desk;
    size_t offered, healthy;
};

static void finish(struct grpc_call *call, ProtobufCMessage *reply, const struct error *failure)
{
    if (failure) {
        log_warn("refusing kubelet's call: %s", failure->text);
        grpc_finish(call, GRPC_FAILED_PRECONDITION, failure->text);
    } else {
        grpc_reply(call, reply);
    }
    protobuf_c_message_free_unpacked(reply, NULL);
}

static void allocate(void *arg, struct grpc_call *call, const Dp__IdLists *request)
{
    const struct counter *counter = arg;
    Dp__Allocation *reply = message_new(&dp__allocation__descriptor);
    struct error err;
    int result = 0;
    for (size_t i = 0; i < request->n_containers && result == 0; i++) {
        Dp__Edits *edits = message_new(&dp__edits__descriptor);
        *APPEND(reply->containers, reply->n_containers) = edits;
        result =
            answer_allocate(&counter->server->wares, counter->type, request->containers[i]->ids,
                            request->containers[i]->n_ids, edits, &err);
    }
    finish(call, &reply->base, result < 0 ? &err : NULL);
}

static void prefer(void *arg, struct grpc_call *call, const Dp__Choices *request)
{
    const struct counter *counter = arg;
    Dp__IdLists *reply = message_new(&dp__id_lists__descriptor);
    struct error err;
    int result = 0;
    for (size_t i = 0; i < request->n_containers && result == 0; i++) {
        struct strings chosen = {0};
        result = answer_prefer(counter->server->setup, request->containers[i], &chosen, &err);
        Dp__Ids *ids = message_new(&dp__ids__descriptor);
        ids->ids = chosen.items;
        ids->n_ids = chosen.count;
        *APPEND(reply->containers, reply->n_containers) = ids;
    }
    finish(call, &reply->base, result < 0 ? &err : NULL);
}

/* The booking counts, not the ids: kubelet hands an init container's ids on to the next one. */
static int grant_booked(void *arg, UNUSED const struct admission *admission,
                        const struct caller *caller, const Dp__Ids *ids, Dp__Edits *edits,
                        struct error *err)
{
    const struct counter *counter = arg;
    AUTO(strings) booked = {0};
    for (size_t i = 0; caller && i < caller->pod->grants.count; i++) {
        const struct grant *grant = &caller->pod->grants.items[i];
        AUTO_FREE char *id = xprintf("%s-0", grant->uuid);
        if (grant->position == caller->request->position)
            strings_add(&booked, id);
    }
    return answer_allocate(&counter->server->wares, counter->type,
                           booked.count ? booked.items : ids->ids,
                           booked.count ? booked.count : ids->n_ids, edits, err);
}

static void open_counter(struct server *server, const char *type)
{
    static const struct plugin_kind plain = {.allocate = allocate};
    static const struct plugin_kind choosy = {.allocate = allocate, .prefer = prefer};
    for (size_t i = 0; i < server->n_counters; i++)
        if (streq(server->counters[i]->type, type))
            return;
    const struct intel_kind *kind = server->setup->kind;
    struct counter *counter = *APPEND(server->counters, server->n_counters) = NEW(counter);
    *counter = (struct counter){server, xstrdup(type), .resource = answer_resource(kind, type)};
    counter->desk = (struct desk){.kubelet = &server->kubelet,
                                  .resource = counter->resource,
                                  .grant = grant_booked,
                                  .arg = counter,
                                  .serves_strangers = true};
    AUTO_FREE char *folder = path_join(server->options.kubelet_dir, "device-plugins");
    AUTO_FREE char *socket = xprintf("%s.intel.com-%s.sock", kind->name, type);
    counter->plugin =
        server->connected && streq(type, kind->booked_type)
            ? plugin_start(folder, socket, counter->resource, &desk_kind, &counter->desk)
            : plugin_start(folder, socket, counter->resource, kind->prefer ? &choosy : &plain,
                           counter);
    plugin_give_way(counter->plugin);
}

static void stock(struct counter *counter)
{
    Dp__DeviceList *list = answer_devices(&counter->server->wares, counter->type);
    size_t offered = list->n_devices, healthy = 0;
    for (size_t i = 0; i < offered; i++)
        healthy += streq(list->devices[i]->health, "Healthy");
    if (offered != counter->offered || healthy != counter->healthy)
        log_info("%s: %zu of %zu are healthy%s", counter->resource, healthy, offered,
                 offered == MOST_IDS ? "; that is the most that can be offered" : "");
    plugin_set_devices(counter->plugin, list);
    /* The empty list has a round to reach kubelet, which then drops the capacity at once. */
    if (offered)
        plugin_resume(counter->plugin);
    else if (!counter->offered)
        plugin_stop(counter->plugin);
    counter->offered = offered;
    counter->healthy = healthy;
}

static void scanned(void *arg, struct wares *wares)
{
    struct server *server = arg;
    if (server->stopping)
        return;
    if (!wares->count && (server->wares.count || !server->scanned))
        log_info("this node has none of %s; waiting for some", server->setup->kind->about);
    wares_done(&server->wares);
    server->wares = *wares;
    *wares = (struct wares){0};
    server->scanned = true;
    for (size_t i = 0; i < server->wares.count; i++)
        if (server->wares.items[i].id)
            open_counter(server, server->wares.items[i].type);
    for (size_t i = 0; i < server->n_counters; i++)
        stock(server->counters[i]);
    node_update(server);
    if (server->kube.requests != server->requests_at_release)
        timer_set_by(server->release, RELEASE_MS);
}

static void release(void *arg)
{
    struct server *server = arg;
    server->requests_at_release = server->kube.requests;
    idle_release_pages();
}

/* A second plugin of the kind would move the first's devices, and overwrite what it publishes. */
static void scan_when_alone(void *arg)
{
    struct server *server = arg;
    AUTO_FREE char *path = xprintf("%s/device-plugins/kerf-%s.lock", server->options.kubelet_dir,
                                   server->setup->kind->name);
    int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600); /* held until the process ends */
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        scan_start(server->setup, scanned, server);
        return;
    }
    close(fd);
    if (!server->wait) {
        log_warn("another plugin serves this kind on the node; waiting for it to go");
        server->wait = timer_new(scan_when_alone, server);
    }
    timer_set(server->wait, 200);
}

static void start_scanning(struct server *server)
{
    scan_when_alone(server);
}

/* The Node's cards go first, so that no pod is booked on them while nobody answers kubelet. */
static void stop(void *arg)
{
    struct server *server = arg;
    if (!server->stopping) {
        server->stopping = true;
        server->stop_by = now_ms() + STOP_MS;
        node_update(server);
    }
    if (!node_is_in_step(server) && now_ms() < server->stop_by) {
        timer_set(server->stop, 20);
        return;
    }
    for (size_t i = 0; i < server->n_counters; i++)
        plugin_stop(server->counters[i]->plugin);
    loop_stop();
}

int server_run(struct intel_setup *setup, const struct server_options *options, struct error *err)
{
    static struct server server;
    server = (struct server){.options = *options, .setup = setup, .stop = timer_new(stop, &server)};
    server.release = timer_new(release, &server);
    log_info("kerf plugin %s " KERF_VERSION, setup->kind->name);
    if (node_start(&server, start_scanning, err) < 0)
        return -1;
    loop_run(stop, &server);
    return 0;
}
