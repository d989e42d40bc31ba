/* The list of selectors that a DeviceClass, a request or a DeviceTaintRule has. */
#pragma once

#include "base/json.h"
#include "features/dra/cel/cel.h"

/* A zeroed struct selects all devices. */
struct device_selectors {
    struct cel_program **programs;
    size_t count;
    char *fault; /* why one could not be compiled; they then select nothing */
};

void device_selectors_read(struct device_selectors *selectors, const json_t *list);
void device_selectors_done(struct device_selectors *selectors);

/* In order, up to the first that is false or fails. Fills `err` if it returns CEL_FAILED. */
enum cel_result device_selectors_evaluate(const struct device_selectors *selectors,
                                          const struct cel_device *device, struct error *err);

/* Whether a device that is only partly known might be selected. */
static inline bool may_be_true(enum cel_result result)
{
    return result == CEL_TRUE || result == CEL_UNDECIDED;
}
