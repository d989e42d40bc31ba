#include "agent/plugin.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "net/grpc_link.h"

/* Kubelet fails for good each pod that it admits before we are back, hence the haste. */
enum { UNLINKED_MS = 20, LINKED_MS = 1000, REFUSED_MS = 1000, REGISTER_MS = 5000 };

/* When we hang up, kubelet drops whichever plugin has the resource. That must not be us again. */
enum { TAKE_BACK_MS = 100 };

struct plugin {
    char *socket, *kubelet_socket, *socket_name, *resource;
    const struct plugin_kind *kind;
    void *arg;
    struct grpc_server *server;
    Dp__DeviceList *devices;
    struct grpc_call **followers;
    size_t n_followers;
    struct timer *timer;
    int64_t register_at;
    bool registering, stopped, gives_way;
    struct error last_failure;
    loop_fn *socket_taken;
    void *socket_taken_arg;
};

bool plugin_is_linked(const struct plugin *plugin)
{
    return plugin && plugin->n_followers;
}

static Dp__Options options_of(const struct plugin *plugin)
{
    Dp__Options options = DP__OPTIONS__INIT;
    options.pre_start_required = plugin->kind->pre_start != NULL;
    options.has_preference = plugin->kind->prefer != NULL;
    return options;
}

static void get_options(void *plugin, struct grpc_call *call,
                        UNUSED const ProtobufCMessage *request)
{
    Dp__Options options = options_of(plugin);
    grpc_reply(call, &options.base);
}

static void note_link(struct plugin *plugin)
{
    log_info("%s: kubelet is %s", plugin->resource, plugin->n_followers ? "connected" : "gone");
    plugin->register_at = 0;
    plugin->last_failure = (struct error){0};
    timer_set(plugin->timer, 0);
    if (plugin->kind->link_changed)
        plugin->kind->link_changed(plugin->arg);
}

static void follower_left(void *arg, struct grpc_call *call)
{
    struct plugin *plugin = arg;
    for (size_t i = 0; i < plugin->n_followers; i++)
        if (plugin->followers[i] == call)
            plugin->followers[i] = plugin->followers[--plugin->n_followers];
    grpc_finish(call, GRPC_OK, NULL);
    if (!plugin->n_followers && !plugin->stopped)
        note_link(plugin);
}

static void list_and_watch(void *arg, struct grpc_call *call,
                           UNUSED const ProtobufCMessage *request)
{
    struct plugin *plugin = arg;
    *APPEND(plugin->followers, plugin->n_followers) = call;
    grpc_on_gone(call, follower_left, plugin);
    grpc_send(call, &plugin->devices->base);
    if (plugin->n_followers == 1)
        note_link(plugin);
}

static void allocate(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const struct plugin *plugin = arg;
    plugin->kind->allocate(plugin->arg, call, (const Dp__IdLists *)request);
}

static void prefer(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const struct plugin *plugin = arg;
    if (plugin->kind->prefer)
        plugin->kind->prefer(plugin->arg, call, (const Dp__Choices *)request);
    else
        grpc_finish(call, GRPC_UNIMPLEMENTED, "this resource has no preference");
}

static void pre_start(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const struct plugin *plugin = arg;
    if (plugin->kind->pre_start)
        plugin->kind->pre_start(plugin->arg, call, (const Dp__Ids *)request);
    else
        grpc_finish(call, GRPC_UNIMPLEMENTED, "this resource needs no preparation");
}

static const struct grpc_method methods[] = {
    {"/v1beta1.DevicePlugin/GetDevicePluginOptions", &dp__empty__descriptor, get_options},
    {"/v1beta1.DevicePlugin/ListAndWatch", &dp__empty__descriptor, list_and_watch},
    {"/v1beta1.DevicePlugin/GetPreferredAllocation", &dp__choices__descriptor, prefer},
    {"/v1beta1.DevicePlugin/Allocate", &dp__id_lists__descriptor, allocate},
    {"/v1beta1.DevicePlugin/PreStartContainer", &dp__ids__descriptor, pre_start},
    {0},
};

static void note_failure(struct plugin *plugin, const char *why)
{
    if (!streq(plugin->last_failure.text, why))
        log_warn("%s: cannot register yet: %s", plugin->resource, why);
    error_write(&plugin->last_failure, "%s", why);
}

static void on_registered(void *arg, const char *failure, bool answered)
{
    struct plugin *plugin = arg;
    plugin->registering = false;
    if (failure)
        note_failure(plugin, failure);
    if (answered && !plugin_is_linked(plugin))
        plugin->register_at = now_ms() + REFUSED_MS;
}

static bool is_served(const char *path)
{
    struct sockaddr_un address;
    struct error ignored;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool served = grpc_address(path, &address, &ignored) == 0 &&
                  connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return served;
}

static void keep_linked(void *arg)
{
    struct plugin *plugin = arg;
    struct error err;
    if (plugin->server && !grpc_server_is_reachable(plugin->server)) {
        grpc_server_stop(MOVE(plugin->server)); /* a starting kubelet removes all sockets */
        plugin->register_at = 0;
    }
    bool taken = !plugin->server && is_served(plugin->socket);
    if (taken && plugin->gives_way) {
        note_failure(plugin, "another plugin serves this resource");
        timer_set(plugin->timer, REFUSED_MS);
        return;
    }
    if (taken)
        plugin->register_at = now_ms() + TAKE_BACK_MS;
    if (taken && plugin->socket_taken)
        plugin->socket_taken(plugin->socket_taken_arg);
    if (!plugin->server &&
        !(plugin->server = grpc_server_start(plugin->socket, methods, plugin, &err)))
        note_failure(plugin, err.text);
    timer_set(plugin->timer, plugin_is_linked(plugin) ? LINKED_MS : UNLINKED_MS);
    if (!plugin->server || plugin_is_linked(plugin) || plugin->registering ||
        now_ms() < plugin->register_at)
        return;
    char version[] = "v1beta1";
    Dp__Options options = options_of(plugin);
    Dp__Registration request = DP__REGISTRATION__INIT;
    request.version = version;
    request.endpoint = plugin->socket_name;
    request.resource = plugin->resource;
    request.options = &options;
    plugin->registering = true;
    grpc_invoke(plugin->kubelet_socket, "/v1beta1.Registration/Register", &request.base,
                REGISTER_MS, on_registered, plugin);
}

struct plugin *plugin_start(const char *folder, const char *socket_name, const char *resource,
                            const struct plugin_kind *kind, void *arg)
{
    struct plugin *plugin = NEW(plugin);
    *plugin = (struct plugin){.socket = path_join(folder, socket_name),
                              .kubelet_socket = path_join(folder, "kubelet.sock"),
                              .socket_name = xstrdup(socket_name),
                              .resource = xstrdup(resource),
                              .kind = kind,
                              .arg = arg,
                              .timer = timer_new(keep_linked, plugin)};
    return plugin;
}

void plugin_give_way(struct plugin *plugin)
{
    plugin->gives_way = true;
}

void plugin_on_socket_taken(struct plugin *plugin, void (*report)(void *arg), void *arg)
{
    plugin->socket_taken = report;
    plugin->socket_taken_arg = arg;
}

bool plugin_register_again(struct plugin *plugin)
{
    timer_set(plugin->timer, 0);
    if (!plugin->server || !grpc_server_is_reachable(plugin->server))
        return false;
    grpc_server_stop(MOVE(plugin->server));
    plugin->register_at = now_ms() + TAKE_BACK_MS;
    return true;
}

void device_list_add(Dp__DeviceList *list, const char *id, bool healthy, int numa)
{
    Dp__Device *device = message_new(&dp__device__descriptor);
    device->id = xstrdup(id);
    device->health = xstrdup(healthy ? "Healthy" : "Unhealthy");
    *APPEND(list->devices, list->n_devices) = device;
    if (numa >= 0)
        device_list_add_numa(list, numa);
}

void device_list_add_numa(Dp__DeviceList *list, int numa)
{
    Dp__Device *device = list->devices[list->n_devices - 1];
    Dp__NumaNode *node = message_new(&dp__numa_node__descriptor);
    node->id = numa;
    if (!device->topology)
        device->topology = message_new(&dp__topology__descriptor);
    *APPEND(device->topology->nodes, device->topology->n_nodes) = node;
}

static bool same_topology(const Dp__Topology *a, const Dp__Topology *b)
{
    if (!a || !b)
        return a == b;
    for (size_t i = 0; i < a->n_nodes && a->n_nodes == b->n_nodes; i++)
        if (a->nodes[i]->id != b->nodes[i]->id)
            return false;
    return a->n_nodes == b->n_nodes;
}

static bool same_devices(const Dp__DeviceList *a, const Dp__DeviceList *b)
{
    for (size_t i = 0; i < a->n_devices && a->n_devices == b->n_devices; i++) {
        const Dp__Device *x = a->devices[i], *y = b->devices[i];
        if (!streq(x->id, y->id) || !streq(x->health, y->health) ||
            !same_topology(x->topology, y->topology))
            return false;
    }
    return a->n_devices == b->n_devices;
}

void plugin_set_devices(struct plugin *plugin, Dp__DeviceList *devices)
{
    Dp__DeviceList *old = plugin->devices;
    plugin->devices = devices;
    if (!old && !plugin->stopped)
        timer_set(plugin->timer, 0);
    if (old && !same_devices(old, devices))
        for (size_t i = 0; i < plugin->n_followers; i++)
            grpc_send(plugin->followers[i], &devices->base);
    dp__device_list__free_unpacked(old, NULL);
}

void plugin_stop(struct plugin *plugin)
{
    if (!plugin)
        return;
    plugin->stopped = true;
    timer_cancel(plugin->timer);
    grpc_server_stop(MOVE(plugin->server));
}

void plugin_resume(struct plugin *plugin)
{
    if (plugin->stopped && plugin->devices)
        timer_set(plugin->timer, 0);
    plugin->stopped = false;
}
