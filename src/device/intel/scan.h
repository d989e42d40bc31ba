/*
 * Keeps a kind's devices in view. Each is probed on a thread of its own, one after the other, and
 * one that is slow is passed. So a device that fails or hangs turns unhealthy alone.
 */
#pragma once

#include "device/intel/kinds.h"

enum { SCAN_PERIOD_MS = 5000 };

/* After each round, `scanned` may take the contents of all that is on offer. `setup` must last. */
void scan_start(const struct intel_setup *setup, void (*scanned)(void *arg, struct wares *wares),
                void *arg);

/* One device's wares, with their NUMA nodes. Adds nothing on failure. Can block. */
int scan_device(const struct intel_setup *setup, const char *device, struct wares *out,
                struct error *err);
