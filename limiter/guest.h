/* The limiter's life in someone else's process. Nothing happens until a hook is first called. */
#pragma once

#include "driver.h"
#include "grant.h"

/* One of the container's cards, as this process sees it. */
struct card {
    unsigned index; /* In the grant. */
    uint64_t limit;
    struct usage_card *usage;
    CUdevice device;          /* Once CUDA has named the card. */
    char uuid[GPU_UUID_SIZE]; /* Likewise. */
    _Atomic uint64_t managed; /* Charged, but left out of NVML's figure for this process. */
};

/* A card that the grant does not list has this index, and a limit of 0. */
enum { UNLISTED = USAGE_CARDS, N_CARDS, MAX_DEVICES = 64 };

/* NULL if nothing is limited: every hook then only passes the call on. */
const struct grant *guest_grant(void);

/* True if an agent watches over this container. */
bool guest_has_agent(void);

/* Each returns NULL if nothing is limited, or if the driver does not know the device. */
struct card *guest_card(CUdevice device);
struct card *guest_card_at(CUmemLocation location); /* Also NULL for the host. */
struct card *guest_current_card(void);
struct card *guest_nvml_card(nvmlDevice_t device);
