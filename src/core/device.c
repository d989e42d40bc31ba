#include "core/device.h"

#include "base/intern.h"

void devices_add(struct devices *devices, struct device device)
{
    device.uuid = xstrdup(device.uuid);
    device.type = intern(text_or(device.type, ""));
    if (device.mode)
        device.mode = xstrdup(device.mode);
    *APPEND(devices->items, devices->count) = device;
}

struct device *devices_find(const struct devices *devices, const char *uuid)
{
    for (size_t i = 0; i < devices->count; i++)
        if (streq(devices->items[i].uuid, uuid))
            return &devices->items[i];
    return NULL;
}

void devices_done(struct devices *devices)
{
    for (size_t i = 0; i < devices->count; i++) {
        free(devices->items[i].uuid);
        intern_free(devices->items[i].type);
        free(devices->items[i].mode);
    }
    free(devices->items);
    *devices = (struct devices){0};
}

bool devices_equal(const struct devices *a, const struct devices *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++) {
        const struct device *x = &a->items[i], *y = &b->items[i];
        if (!streq(x->uuid, y->uuid) || !streq(x->type, y->type) || !streq(x->mode, y->mode) ||
            memcmp(&x->index, &y->index, DEVICE_FACTS_SIZE) != 0)
            return false;
    }
    return true;
}

int64_t devices_healthy_slots(const struct devices *devices)
{
    int64_t slots = 0;
    for (size_t i = 0; i < devices->count; i++)
        if (devices->items[i].healthy)
            slots += devices->items[i].slots;
    return slots;
}
