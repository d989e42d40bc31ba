/* Cards that come and go. These block as all NVML calls do, and need nvml_count() first. */
#pragma once

#include "device/nvml.h"

/* Has the system look for cards. It also finds again one that was released and is still there. */
int hotplug_discover(struct error *err);

/* NVIDIA's cards on the PCI bus. This one needs no driver, and does not block. */
unsigned hotplug_count(const char *host_root);

/*
 * Takes a card from the driver and the system, so that it is safe to pull. It fails, and changes
 * nothing, while a process has the card open. A card that is gone already is no error.
 */
int hotplug_release(const char *uuid, const char *address, const char *host_root,
                    struct error *err);
