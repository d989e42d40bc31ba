/*
 * A DRA driver's side of kubelet's protocols: registration, prepare and unprepare, and health.
 *
 * Kubelet finds a driver by its socket in plugins_registry, and dials it, also after a restart of
 * its own. A driver that names no other endpoint gets all further calls on that same socket, so the
 * plugin has only the one, and need not know where the host has kubelet's folder.
 */
#pragma once

#include "api/dra/handler.h"

struct dra_device_health {
    char *name;
    bool is_healthy;
};

/* Listens until it is stopped, and again whenever its socket is removed. It copies `handler`. */
struct dra_plugin *dra_plugin_start(const char *kubelet_dir, const struct dra_handler *handler);

/* NULL once kubelet has registered the plugin. It stays so while kubelet is away. */
const char *dra_plugin_why_unlinked(const struct dra_plugin *plugin);

/* Replaces the list of devices that kubelet is told of. It takes `devices` and their names. */
void dra_plugin_set_health(struct dra_plugin *plugin, struct dra_device_health *devices,
                           size_t count);

/* Drops all calls, and removes the socket. */
void dra_plugin_stop(struct dra_plugin *plugin);
