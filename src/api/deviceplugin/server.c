#include "api/deviceplugin/server.h"

#include <assert.h>

#include "api/deviceplugin/allocate_internal.h"
#include "api/deviceplugin/messages_internal.h"
#include "base/file.h"
#include "base/log.h"
#include "net/loop.h"

enum {
    /* Between checks of the link. Kubelet fails for good each pod that it admits while unlinked. */
    UNLINKED_CHECK_MS = 20,
    LINKED_CHECK_MS = 1000,

    REGISTER_TIMEOUT_MS = 5000,
    REGISTER_AGAIN_MS = 1000,

    /*
     * When a plugin hangs up, kubelet drops whichever plugin has the resource at that moment. The
     * new registration waits this long, so that it is not the one that is dropped.
     */
    TAKE_BACK_MS = 100,
};

struct device_plugin {
    char *socket, *kubelet_socket, *socket_name, *resource;
    struct resource_handler handler;
    struct device_list devices;
    bool has_device_list;

    struct grpc_server *server;
    struct grpc_call **watchers; /* kubelet's open ListAndWatch calls */
    size_t n_watchers;

    struct timer *link_check;
    int64_t register_at;    /* no registration is sent before this */
    int64_t unlinked_since; /* 0 while kubelet is connected, and before the first attempt */
    bool is_registering, is_stopped, gives_way;
    struct error last_failure;

    loop_fn *socket_taken;
    void *socket_taken_arg;
};

bool device_plugin_is_linked(const struct device_plugin *plugin)
{
    return plugin && plugin->n_watchers;
}

const char *device_plugin_why_unlinked(const struct device_plugin *plugin, int64_t patience_ms)
{
    if (!plugin->unlinked_since || now_ms() - plugin->unlinked_since < patience_ms)
        return NULL;
    if (*plugin->last_failure.text)
        return plugin->last_failure.text;
    return "kubelet has not connected to the plugin's socket";
}

/* With PreStartContainer, kubelet would restart no container while kerf is away, so it is off. */
static Dp__Options options_of(const struct device_plugin *plugin)
{
    Dp__Options options = DP__OPTIONS__INIT;
    options.has_preference = handler_has_preference(&plugin->handler);
    return options;
}

static void get_options(void *plugin, struct grpc_call *call,
                        UNUSED const ProtobufCMessage *request)
{
    Dp__Options options = options_of(plugin);
    grpc_reply(call, &options.base);
}

static void note_link_changed(struct device_plugin *plugin)
{
    log_info("%s: kubelet is %s", plugin->resource, plugin->n_watchers ? "connected" : "gone");
    plugin->register_at = 0;
    plugin->unlinked_since = 0;
    plugin->last_failure = (struct error){0};
    timer_set(plugin->link_check, 0);
    if (plugin->handler.link_changed)
        plugin->handler.link_changed(plugin->handler.arg);
}

static void send_devices(const struct device_plugin *plugin, struct grpc_call *watcher)
{
    assert(plugin->has_device_list); /* the socket is opened only once there is a list */
    Dp__DeviceList *message = message_from_device_list(&plugin->devices);
    grpc_send(watcher, &message->base);
    dp__device_list__free_unpacked(message, NULL);
}

static void watcher_left(void *arg, struct grpc_call *call)
{
    struct device_plugin *plugin = arg;
    for (size_t i = 0; i < plugin->n_watchers; i++)
        if (plugin->watchers[i] == call)
            plugin->watchers[i] = plugin->watchers[--plugin->n_watchers];
    grpc_finish(call, GRPC_OK, NULL);
    if (!plugin->n_watchers && !plugin->is_stopped)
        note_link_changed(plugin);
}

static void list_and_watch(void *arg, struct grpc_call *call,
                           UNUSED const ProtobufCMessage *request)
{
    struct device_plugin *plugin = arg;
    *APPEND(plugin->watchers, plugin->n_watchers) = call;
    grpc_on_gone(call, watcher_left, plugin);
    send_devices(plugin, call);
    if (plugin->n_watchers == 1)
        note_link_changed(plugin);
}

static void allocate(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const struct device_plugin *plugin = arg;
    allocate_serve(&plugin->handler, call, (const Dp__IdLists *)request);
}

static void get_preference(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const struct device_plugin *plugin = arg;
    if (handler_has_preference(&plugin->handler))
        allocate_serve_preference(&plugin->handler, call, (const Dp__Choices *)request);
    else
        grpc_finish(call, GRPC_UNIMPLEMENTED, "this resource has no preference");
}

static const struct grpc_method methods[] = {
    {"/v1beta1.DevicePlugin/GetDevicePluginOptions", &dp__empty__descriptor, get_options},
    {"/v1beta1.DevicePlugin/ListAndWatch", &dp__empty__descriptor, list_and_watch},
    {"/v1beta1.DevicePlugin/GetPreferredAllocation", &dp__choices__descriptor, get_preference},
    {"/v1beta1.DevicePlugin/Allocate", &dp__id_lists__descriptor, allocate},
    {0},
};

static void note_failure(struct device_plugin *plugin, const char *why)
{
    if (!streq(plugin->last_failure.text, why))
        log_warn("%s: cannot register yet: %s", plugin->resource, why);
    error_write(&plugin->last_failure, "%s", why);
}

static void registration_ended(void *arg, const char *failure, bool answered)
{
    struct device_plugin *plugin = arg;
    plugin->is_registering = false;
    if (failure)
        note_failure(plugin, failure);
    if (answered && !device_plugin_is_linked(plugin))
        plugin->register_at = now_ms() + REGISTER_AGAIN_MS;
}

static void send_registration(struct device_plugin *plugin)
{
    char version[] = "v1beta1";
    Dp__Options options = options_of(plugin);
    Dp__Registration request = DP__REGISTRATION__INIT;
    request.version = version;
    request.endpoint = plugin->socket_name;
    request.resource = plugin->resource;
    request.options = &options;
    plugin->is_registering = true;
    grpc_invoke(plugin->kubelet_socket, "/v1beta1.Registration/Register", &request.base,
                REGISTER_TIMEOUT_MS, registration_ended, plugin);
}

/* Returns false, and opens nothing, if the plugin gives way to another on its socket. */
static bool open_socket(struct device_plugin *plugin)
{
    if (grpc_has_listener(plugin->socket)) {
        if (plugin->gives_way) {
            note_failure(plugin, "another plugin serves this resource");
            return false;
        }
        plugin->register_at = now_ms() + TAKE_BACK_MS;
        if (plugin->socket_taken)
            plugin->socket_taken(plugin->socket_taken_arg);
    }
    struct error err;
    plugin->server = grpc_server_start(plugin->socket, methods, plugin, &err);
    if (!plugin->server)
        note_failure(plugin, err.text);
    return true;
}

static void check_link(void *arg)
{
    struct device_plugin *plugin = arg;
    if (!device_plugin_is_linked(plugin) && !plugin->unlinked_since)
        plugin->unlinked_since = now_ms();
    if (plugin->server && !grpc_server_is_reachable(plugin->server)) {
        grpc_server_stop(MOVE(plugin->server)); /* a starting kubelet removes all sockets */
        plugin->register_at = 0;
    }
    if (!plugin->server && !open_socket(plugin)) {
        timer_set(plugin->link_check, REGISTER_AGAIN_MS);
        return;
    }
    if (device_plugin_is_linked(plugin)) {
        timer_set(plugin->link_check, LINKED_CHECK_MS);
        return;
    }
    timer_set(plugin->link_check, UNLINKED_CHECK_MS);
    if (plugin->server && !plugin->is_registering && now_ms() >= plugin->register_at)
        send_registration(plugin);
}

struct device_plugin *device_plugin_start(const char *folder, const char *socket_name,
                                          const struct resource_handler *handler)
{
    assert(handler->resource && handler->prepare);
    struct device_plugin *plugin = NEW(device_plugin);
    *plugin = (struct device_plugin){.socket = path_join(folder, socket_name),
                                     .kubelet_socket = path_join(folder, "kubelet.sock"),
                                     .socket_name = xstrdup(socket_name),
                                     .resource = xstrdup(handler->resource),
                                     .handler = *handler,
                                     .link_check = timer_new(check_link, plugin)};
    plugin->handler.resource = plugin->resource;
    return plugin;
}

void device_plugin_set_devices(struct device_plugin *plugin, struct device_list *devices)
{
    AUTO(device_list) old = plugin->devices;
    plugin->devices = *devices;
    *devices = (struct device_list){0};
    if (!plugin->has_device_list && !plugin->is_stopped)
        timer_set(plugin->link_check, 0);
    plugin->has_device_list = true;
    if (device_lists_equal(&old, &plugin->devices))
        return;
    for (size_t i = 0; i < plugin->n_watchers; i++)
        send_devices(plugin, plugin->watchers[i]);
}

void device_plugin_give_way(struct device_plugin *plugin)
{
    plugin->gives_way = true;
}

void device_plugin_on_socket_taken(struct device_plugin *plugin, void (*report)(void *arg),
                                   void *arg)
{
    plugin->socket_taken = report;
    plugin->socket_taken_arg = arg;
}

bool device_plugin_register_again(struct device_plugin *plugin)
{
    timer_set(plugin->link_check, 0);
    if (!plugin->server || !grpc_server_is_reachable(plugin->server))
        return false;
    grpc_server_stop(MOVE(plugin->server));
    plugin->register_at = now_ms() + TAKE_BACK_MS;
    return true;
}

void device_plugin_stop(struct device_plugin *plugin)
{
    if (!plugin)
        return;
    plugin->is_stopped = true;
    plugin->unlinked_since = 0;
    timer_cancel(plugin->link_check);
    grpc_server_stop(MOVE(plugin->server));
}

void device_plugin_resume(struct device_plugin *plugin)
{
    if (plugin->is_stopped && plugin->has_device_list)
        timer_set(plugin->link_check, 0);
    plugin->is_stopped = false;
}
