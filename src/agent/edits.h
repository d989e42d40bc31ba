/* Builds the answers to kubelet's calls. Strings are copied. */
#pragma once

#include "base/util.h"
#include "deviceplugin.pb-c.h"

/* An empty message, for protobuf_c_message_free_unpacked() to free with all that it holds. */
void *message_new(const ProtobufCMessageDescriptor *type);

void edits_env(Dp__Edits *edits, const char *name, const char *format, ...) PRINTF(3, 4);
void edits_annotate(Dp__Edits *edits, const char *key, const char *value);
void edits_mount(Dp__Edits *edits, const char *container_path, const char *host_path,
                 bool read_only);
void edits_device_node(Dp__Edits *edits, const char *container_path, const char *host_path);
void edits_cdi_device(Dp__Edits *edits, const char *name);

/* The value of a variable, or NULL. */
const char *edits_get_env(const Dp__Edits *edits, const char *name);
