/*
 * Keeps the node's ResourceSlices, which kubelet deletes at each of its starts.
 *
 * An API server drops the fields whose feature gates are off, so what it stores cannot be compared
 * with what was sent. A slice counts as current while it has the UID and the generation with which
 * the API server answered the last write.
 */
#pragma once

#include "features/dra/agent/driver.h"
#include "features/dra/agent/node_devices.h"

/* What an API server takes in one slice if any device has a taint. Without, it takes twice that. */
enum { RESOURCE_SLICE_DEVICES = 64 };

/* A device as a slice lists it. The caller owns the result. */
json_t *resource_slice_device(const struct node_device *device);

/* Soon brings the slices up to date, if the devices are known and the driver is registered. */
void resource_slices_update(struct dra_driver *driver);
