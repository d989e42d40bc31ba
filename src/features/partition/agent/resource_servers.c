#include "features/partition/agent/resource_servers.h"

#include "agent/inventory.h"
#include "agent/kubelet_health.h"
#include "features/partition/agent/cdi_spec.h"
#include "features/partition/agent/faults.h"
#include "features/partition/agent/prepare.h"
#include "vendor/nvidia/public/settings.h"

/* Kubelet says nothing when it has taken a list in, so its checkpoint is polled. */
enum { FIRST_POLL_MS = 5, LONGEST_POLL_MS = 2000, RESYNC_MS = 250 };

/* The device plugin of one resource. It stays, with an empty list, when its last slice goes. */
struct resource_server {
    char *resource;
    struct device_plugin *plugin;
    struct device_list next_list; /* while a pass fills it */
    struct resource_server *next;
};

static bool is_partition_resource(const char *resource)
{
    return resource_profile(resource) != NULL;
}

int resource_servers_read_checkpoint(const struct agent *agent, struct checkpoint *ret,
                                     struct error *err)
{
    struct checkpoint_filter filter = {.keeps_registered = is_partition_resource};
    return checkpoint_read(ret, agent->plugin_dir, filter, err);
}

static void link_changed(void *arg)
{
    struct partition_manager *manager = arg;
    manager->kubelet_lags_since = 0;
    manager_wake(manager, 0);
}

static struct resource_server *need_server(struct partition_manager *manager, const char *resource)
{
    for (struct resource_server *server = manager->servers; server; server = server->next)
        if (streq(server->resource, resource))
            return server;
    struct resource_handler handler = {.resource = resource,
                                       .kubelet = &manager->agent->kubelet,
                                       .prepare = prepare_partitions,
                                       .must_wait = partitions_await_unprepare,
                                       .prefer = prefer_partitions,
                                       .link_changed = link_changed,
                                       .arg = manager};
    AUTO_FREE char *socket = xprintf("kerf-%s.sock", strchr(resource, '/') + 1);
    struct resource_server *server = NEW(resource_server);
    server->resource = xstrdup(resource);
    server->plugin = device_plugin_start(manager->agent->plugin_dir, socket, &handler);
    server->next = manager->servers;
    manager->servers = server;
    return server;
}

/* Kubelet's ID for a slice. The caller frees it. */
static char *device_id(const struct geometry *geometry, const struct partition *partition)
{
    if (partition->uuid)
        return xstrdup(partition->uuid);
    return partition_id(geometry, partition);
}

static int numa_node(const struct partition_manager *manager, const struct gpu_state *card)
{
    const struct gpu *gpu = gpu_state_gpu(manager, card);
    if (!gpu || !nvidia_settings(&manager->agent->settings)->numa_topology)
        return NO_NUMA_NODE;
    return gpu->facts.numa;
}

/* Returns true if kubelet is connected, and has yet to show a change of the slice. */
static bool list_partition(struct partition_manager *manager, struct gpu_state *card,
                           struct partition *partition, const struct checkpoint *checkpoint)
{
    const struct geometry *geometry = gpu_state_geometry(card);
    struct placement_state *placement = &card->placements[partition->start];
    AUTO_FREE char *resource = partition_resource(geometry, partition);
    AUTO_FREE char *id = device_id(geometry, partition);
    struct resource_server *server = need_server(manager, resource);
    bool is_healthy =
        gpu_state_is_healthy(manager, card) && !partition_has_failed(manager, card, partition);
    if (placement->stage == STAGE_LISTED)
        device_list_add(&server->next_list, id, is_healthy, numa_node(manager, card));

    bool is_linked = device_plugin_is_linked(server->plugin);
    bool should_be_registered = placement->stage == STAGE_LISTED && is_healthy;
    placement->is_registered = is_linked && strings_has(&checkpoint->registered, id);
    partition->listed = placement->is_registered && should_be_registered;
    return is_linked && placement->is_registered != should_be_registered;
}

/* The longer kubelet lags, the more slowly its checkpoint is polled. */
static void wait_for_kubelet(struct partition_manager *manager)
{
    int64_t now = now_ms();
    if (!manager->kubelet_lags_since) {
        manager->kubelet_lags_since = now;
        manager->resynced_at = now;
    }
    if (now - manager->resynced_at >= RESYNC_MS) {
        manager->resynced_at = now;
        inventory_resync_kubelet(manager->agent);
    }
    int64_t lag_ms = now - manager->kubelet_lags_since;
    manager_wake(manager, min64(FIRST_POLL_MS + lag_ms / 4, LONGEST_POLL_MS));
}

void resource_servers_update(struct partition_manager *manager, const struct checkpoint *checkpoint)
{
    struct error err;
    if (cdi_spec_update(manager, &err) < 0)
        faults_note_cdi(manager, &err);
    else
        faults_note_cdi(manager, NULL);

    bool kubelet_lags = false;
    for_each_gpu_state (card, manager) {
        struct geometry *geometry = gpu_state_geometry(card);
        for_each_partition (partition, geometry)
            if (partition_is_complete(geometry, partition) &&
                list_partition(manager, card, partition, checkpoint))
                kubelet_lags = true;
    }
    for (struct resource_server *server = manager->servers; server; server = server->next) {
        device_plugin_set_devices(server->plugin, &server->next_list);
        kubelet_health_check_plugin(manager->agent, server->plugin, server->resource);
    }
    if (kubelet_lags)
        wait_for_kubelet(manager);
    else
        manager->kubelet_lags_since = 0;
}

void resource_servers_stop(struct partition_manager *manager)
{
    for (struct resource_server *server = manager->servers; server; server = server->next)
        device_plugin_stop(server->plugin);
}
