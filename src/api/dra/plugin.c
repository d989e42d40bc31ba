#include "api/dra/plugin.h"

#include <time.h>

#include "api/dra/calls_internal.h"
#include "base/file.h"
#include "base/log.h"
#include "net/loop.h"

#define DRA_SERVICE "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/"
#define NOT_DIALLED "kubelet has not connected to the driver's socket"

enum {
    CHECK_MS = 1000,
    REGISTER_AGAIN_MS = 10000,
    REPEAT_HEALTH_MS = 10000, /* kubelet takes a device's health to be unknown after 30 s */
};

struct dra_plugin {
    struct dra_handler handler;
    char *socket;
    struct grpc_server *server;
    int64_t listening_since;
    struct timer *check;
    struct error why_unlinked; /* empty once it is registered */

    struct dra_device_health *devices;
    size_t n_devices;
    struct grpc_call **watchers; /* kubelet's open NodeWatchResources calls */
    size_t n_watchers;
    int64_t health_sent_at;
};

const char *dra_plugin_why_unlinked(const struct dra_plugin *plugin)
{
    if (!*plugin->why_unlinked.text)
        return NULL;
    return plugin->why_unlinked.text;
}

/* `why` is empty for a plugin that is linked. */
static void set_link(struct dra_plugin *plugin, const char *why)
{
    if (streq(plugin->why_unlinked.text, why))
        return;
    error_write(&plugin->why_unlinked, "%s", why);
    if (!*why)
        log_info("%s: kubelet has registered the DRA driver", plugin->handler.driver);
    plugin->handler.link_changed(plugin->handler.arg);
}

static void get_info(void *arg, struct grpc_call *call, UNUSED const ProtobufCMessage *request)
{
    const struct dra_plugin *plugin = arg;
    char type[] = "DRAPlugin", version[] = "v1.DRAPlugin";
    Dra__PluginInfo info = DRA__PLUGIN_INFO__INIT;
    info.type = type;
    info.name = (char *)plugin->handler.driver;
    info.versions = (char *[]){version};
    info.n_versions = 1;
    grpc_reply(call, &info.base);
}

static void note_registration(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const Dra__Registration *status = (const Dra__Registration *)request;
    struct error why = {0};
    if (!status->registered)
        error_write(&why, "kubelet has refused the driver: %s", status->error);
    text_make_printable(why.text);
    Dra__Empty empty = DRA__EMPTY__INIT;
    grpc_reply(call, &empty.base);
    set_link(arg, why.text);
}

static void prepare(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const struct dra_plugin *plugin = arg;
    dra_serve_prepare(&plugin->handler, call, (const Dra__Claims *)request);
}

static void unprepare(void *arg, struct grpc_call *call, const ProtobufCMessage *request)
{
    const struct dra_plugin *plugin = arg;
    dra_serve_unprepare(&plugin->handler, call, (const Dra__Claims *)request);
}

static void send_health(struct dra_plugin *plugin)
{
    if (!plugin->n_watchers)
        return;
    Dra__HealthList *list = grpc_message_new(&dra__health_list__descriptor);
    for (size_t i = 0; i < plugin->n_devices; i++) {
        Dra__DeviceHealth *item = grpc_message_new(&dra__device_health__descriptor);
        item->device = grpc_message_new(&dra__device_id__descriptor);
        item->device->pool_name = xstrdup(plugin->handler.node);
        item->device->name = xstrdup(plugin->devices[i].name);
        item->health =
            plugin->devices[i].is_healthy ? DRA__HEALTH__HEALTHY : DRA__HEALTH__UNHEALTHY;
        item->updated_at = time(NULL);
        *APPEND(list->devices, list->n_devices) = item;
    }
    for (size_t i = 0; i < plugin->n_watchers; i++)
        grpc_send(plugin->watchers[i], &list->base);
    dra__health_list__free_unpacked(list, NULL);
    plugin->health_sent_at = now_ms();
}

static void watcher_left(void *arg, struct grpc_call *call)
{
    struct dra_plugin *plugin = arg;
    for (size_t i = 0; i < plugin->n_watchers; i++)
        if (plugin->watchers[i] == call)
            plugin->watchers[i] = plugin->watchers[--plugin->n_watchers];
    grpc_finish(call, GRPC_OK, NULL);
}

static void watch_health(void *arg, struct grpc_call *call, UNUSED const ProtobufCMessage *request)
{
    struct dra_plugin *plugin = arg;
    *APPEND(plugin->watchers, plugin->n_watchers) = call;
    grpc_on_gone(call, watcher_left, plugin);
    send_health(plugin);
}

void dra_plugin_set_health(struct dra_plugin *plugin, struct dra_device_health *devices,
                           size_t count)
{
    bool is_same = count == plugin->n_devices;
    for (size_t i = 0; i < plugin->n_devices; i++) {
        is_same = is_same && streq(devices[i].name, plugin->devices[i].name) &&
                  devices[i].is_healthy == plugin->devices[i].is_healthy;
        free(plugin->devices[i].name);
    }
    free(plugin->devices);
    plugin->devices = devices;
    plugin->n_devices = count;
    if (!is_same)
        send_health(plugin);
}

static const struct grpc_method methods[] = {
    {"/pluginregistration.Registration/GetInfo", &dra__empty__descriptor, get_info},
    {"/pluginregistration.Registration/NotifyRegistrationStatus", &dra__registration__descriptor,
     note_registration},
    {DRA_SERVICE "NodePrepareResources", &dra__claims__descriptor, prepare},
    {DRA_SERVICE "NodeUnprepareResources", &dra__claims__descriptor, unprepare},
    {"/v1alpha1.DRAResourceHealth/NodeWatchResources", &dra__empty__descriptor, watch_health},
    {0},
};

/* A socket that another driver of this name listens on is left to it. */
static void open_socket(struct dra_plugin *plugin)
{
    struct error why;
    if (grpc_has_listener(plugin->socket))
        error_write(&why, "another DRA driver listens on %s", plugin->socket);
    else
        plugin->server = grpc_server_start(plugin->socket, methods, plugin, &why);
    plugin->listening_since = now_ms();
    set_link(plugin, plugin->server ? NOT_DIALLED : why.text);
}

static void check_link(void *arg)
{
    struct dra_plugin *plugin = arg;
    timer_set(plugin->check, CHECK_MS);
    /* A new socket makes kubelet try again, should it have missed the old one. */
    bool is_overdue = streq(plugin->why_unlinked.text, NOT_DIALLED) &&
                      now_ms() - plugin->listening_since >= REGISTER_AGAIN_MS;
    if (plugin->server && (is_overdue || !grpc_server_is_reachable(plugin->server)))
        grpc_server_stop(MOVE(plugin->server));
    if (!plugin->server)
        open_socket(plugin);
    if (now_ms() - plugin->health_sent_at >= REPEAT_HEALTH_MS)
        send_health(plugin);
}

struct dra_plugin *dra_plugin_start(const char *kubelet_dir, const struct dra_handler *handler)
{
    AUTO_FREE char *name = xprintf("plugins_registry/%s-reg.sock", handler->driver);
    struct dra_plugin *plugin = NEW(dra_plugin);
    *plugin = (struct dra_plugin){.handler = *handler,
                                  .socket = path_join(kubelet_dir, name),
                                  .check = timer_new(check_link, plugin),
                                  .why_unlinked = {NOT_DIALLED}};
    timer_set(plugin->check, 0);
    return plugin;
}

void dra_plugin_stop(struct dra_plugin *plugin)
{
    timer_cancel(plugin->check);
    grpc_server_stop(MOVE(plugin->server));
}
