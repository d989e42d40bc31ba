#include "api/deviceplugin/messages_internal.h"

static Dp__Pair *new_pair(const struct edit_pair *pair)
{
    Dp__Pair *message = grpc_message_new(&dp__pair__descriptor);
    message->key = xstrdup(pair->key);
    message->value = xstrdup(pair->value);
    return message;
}

static Dp__Mount *new_mount(const struct edit_mount *mount)
{
    Dp__Mount *message = grpc_message_new(&dp__mount__descriptor);
    message->container_path = xstrdup(mount->container_path);
    message->host_path = xstrdup(mount->host_path);
    message->read_only = mount->read_only;
    return message;
}

static Dp__DeviceNode *new_device_node(const struct edit_device_node *node)
{
    Dp__DeviceNode *message = grpc_message_new(&dp__device_node__descriptor);
    message->container_path = xstrdup(node->container_path);
    message->host_path = xstrdup(node->host_path);
    message->permissions = xstrdup("rw");
    return message;
}

static Dp__CdiName *new_cdi_name(const char *name)
{
    Dp__CdiName *message = grpc_message_new(&dp__cdi_name__descriptor);
    message->name = xstrdup(name);
    return message;
}

Dp__Edits *message_from_edits(const struct container_edits *edits)
{
    Dp__Edits *message = grpc_message_new(&dp__edits__descriptor);
    for (size_t i = 0; i < edits->n_env; i++)
        *APPEND(message->env, message->n_env) = new_pair(&edits->env[i]);
    for (size_t i = 0; i < edits->n_annotations; i++)
        *APPEND(message->annotations, message->n_annotations) = new_pair(&edits->annotations[i]);
    for (size_t i = 0; i < edits->n_mounts; i++)
        *APPEND(message->mounts, message->n_mounts) = new_mount(&edits->mounts[i]);
    for (size_t i = 0; i < edits->n_device_nodes; i++)
        *APPEND(message->nodes, message->n_nodes) = new_device_node(&edits->device_nodes[i]);
    for (size_t i = 0; i < edits->cdi_devices.count; i++)
        *APPEND(message->cdi, message->n_cdi) = new_cdi_name(edits->cdi_devices.items[i]);
    return message;
}

static Dp__Topology *new_topology(const struct listed_device *device)
{
    Dp__Topology *message = grpc_message_new(&dp__topology__descriptor);
    for (size_t i = 0; i < device->n_numa_nodes; i++) {
        Dp__NumaNode *node = grpc_message_new(&dp__numa_node__descriptor);
        node->id = device->numa_nodes[i];
        *APPEND(message->nodes, message->n_nodes) = node;
    }
    return message;
}

static Dp__Device *new_device(const struct listed_device *device)
{
    Dp__Device *message = grpc_message_new(&dp__device__descriptor);
    message->id = xstrdup(device->id);
    message->health = xstrdup(device->healthy ? "Healthy" : "Unhealthy");
    if (device->n_numa_nodes)
        message->topology = new_topology(device);
    return message;
}

Dp__DeviceList *message_from_device_list(const struct device_list *list)
{
    Dp__DeviceList *message = grpc_message_new(&dp__device_list__descriptor);
    for (size_t i = 0; i < list->count; i++)
        *APPEND(message->devices, message->n_devices) = new_device(&list->items[i]);
    return message;
}

Dp__Ids *message_from_ids(const struct strings *ids)
{
    Dp__Ids *message = grpc_message_new(&dp__ids__descriptor);
    for (size_t i = 0; i < ids->count; i++)
        *APPEND(message->ids, message->n_ids) = xstrdup(ids->items[i]);
    return message;
}
