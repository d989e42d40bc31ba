/*
 * A device plugin for one resource of any kind: it listens, registers with kubelet, does so again
 * whenever kubelet comes back, and streams the device list. A kind supplies the answers.
 */
#pragma once

#include "agent/edits.h"
#include "net/grpc.h"

/* A handler ends its call, at once or later, with grpc_reply() or grpc_finish(). */
struct plugin_kind {
    void (*allocate)(void *arg, struct grpc_call *call, const Dp__IdLists *request);

    /* These may be NULL. Kubelet is told which exist. */
    void (*prefer)(void *arg, struct grpc_call *call, const Dp__Choices *request);
    void (*pre_start)(void *arg, struct grpc_call *call, const Dp__Ids *request);
    void (*link_changed)(void *arg);
};

/* `folder` is kubelet's device-plugins folder. It registers once it has a device list. */
struct plugin *plugin_start(const char *folder, const char *socket_name, const char *resource,
                            const struct plugin_kind *kind, void *arg);

/* Takes a list from message_new(), and sends it to kubelet if it differs from the last. */
void plugin_set_devices(struct plugin *plugin, Dp__DeviceList *devices);

/* `numa` is -1 for no hint. */
void device_list_add(Dp__DeviceList *list, const char *id, bool healthy, int numa);

/* Adds a further hint to the device that was added last. */
void device_list_add_numa(Dp__DeviceList *list, int numa);

/* From now on it waits while another process answers on its socket, and does not replace that. */
void plugin_give_way(struct plugin *plugin);

/* Calls `report` each time that it replaces a socket on which another process answers. */
void plugin_on_socket_taken(struct plugin *plugin, void (*report)(void *arg), void *arg);

/* Makes it the resource's plugin again. False if its socket is taken, which has the same effect. */
bool plugin_register_again(struct plugin *plugin);

/* True while kubelet follows the device list. `plugin` may be NULL. */
bool plugin_is_linked(const struct plugin *plugin);

/* Hangs up on kubelet, which withdraws the devices at once. */
void plugin_stop(struct plugin *plugin);

/* Undoes plugin_stop(). */
void plugin_resume(struct plugin *plugin);
