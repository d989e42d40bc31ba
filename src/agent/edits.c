#include "agent/edits.h"

#include <stdarg.h>
#include <stdio.h>

void *message_new(const ProtobufCMessageDescriptor *type)
{
    void *message = xcalloc(1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

static Dp__Pair *new_pair(const char *key, const char *value)
{
    Dp__Pair *pair = message_new(&dp__pair__descriptor);
    pair->key = xstrdup(key);
    pair->value = xstrdup(value);
    return pair;
}

void edits_env(Dp__Edits *edits, const char *name, const char *format, ...)
{
    AUTO_FREE char *value = NULL;
    va_list args;
    va_start(args, format);
    if (vasprintf(&value, format, args) < 0)
        abort();
    va_end(args);
    *APPEND(edits->env, edits->n_env) = new_pair(name, value);
}

void edits_annotate(Dp__Edits *edits, const char *key, const char *value)
{
    *APPEND(edits->annotations, edits->n_annotations) = new_pair(key, value);
}

void edits_mount(Dp__Edits *edits, const char *container_path, const char *host_path,
                 bool read_only)
{
    Dp__Mount *mount = message_new(&dp__mount__descriptor);
    mount->container_path = xstrdup(container_path);
    mount->host_path = xstrdup(host_path);
    mount->read_only = read_only;
    *APPEND(edits->mounts, edits->n_mounts) = mount;
}

void edits_device_node(Dp__Edits *edits, const char *container_path, const char *host_path)
{
    Dp__DeviceNode *node = message_new(&dp__device_node__descriptor);
    node->container_path = xstrdup(container_path);
    node->host_path = xstrdup(host_path);
    node->permissions = xstrdup("rw");
    *APPEND(edits->nodes, edits->n_nodes) = node;
}

void edits_cdi_device(Dp__Edits *edits, const char *name)
{
    Dp__CdiName *device = message_new(&dp__cdi_name__descriptor);
    device->name = xstrdup(name);
    *APPEND(edits->cdi, edits->n_cdi) = device;
}

const char *edits_get_env(const Dp__Edits *edits, const char *name)
{
    for (size_t i = 0; i < edits->n_env; i++)
        if (streq(edits->env[i]->key, name))
            return edits->env[i]->value;
    return NULL;
}
