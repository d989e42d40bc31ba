/*
 * Turns kerf's plain structs into the messages of deviceplugin.proto. Each message owns all that it
 * points to, so its free_unpacked() function frees it.
 */
#pragma once

#include "api/deviceplugin/device_list.h"
#include "core/container_edits.h"
#include "deviceplugin.pb-c.h"
#include "net/grpc.h"

Dp__Edits *message_from_edits(const struct container_edits *edits);
Dp__DeviceList *message_from_device_list(const struct device_list *list);
Dp__Ids *message_from_ids(const struct strings *ids);
