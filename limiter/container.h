/*
 * The limiter, libkerf-limit.so, holds a container to the GPU memory and GPU time of its
 * allocation. It is preloaded into every process of the container, where it defines hooks with the
 * names of the CUDA and NVML functions. Each hook does its accounting around a call of NVIDIA's own
 * function.
 *
 *   Start-up  container    this file: the allocation and the cards, as this process sees them
 *             sources      finds the agent's files, and adds up those of several claims
 *             allocation   parses the agent's files and HAMi's variables
 *   Hooking   entry_points the table of hooked functions
 *             route        hands out the hooks through dlsym and cuGetProcAddress
 *             driver       calls NVIDIA's functions
 *   Memory    memory, pool, vmm, graph, context, memory_info: the hooks
 *             footprint    charges this process, and corrects the charge by measuring
 *             budget       the totals that the container's processes share, with usage_map
 *             blocks       remembers what to refund when a handle is freed
 *   GPU time  launch       the hooks
 *             throttle     decides when a launch may go
 *             meter        times launches and bills them, with forecast, turns and utilization
 *   Both      observer     asks NVML about this process
 *
 * The limiter runs inside other people's programs. So it does nothing until a hook is first called,
 * needs only the C library, starts no thread, and never ends the process, not even by an assertion.
 * docs/limiter.md describes what a user sees.
 */
#pragma once

#include "driver.h"
#include "sources.h"

/* One of the container's cards, as this process sees it. */
struct card {
    unsigned index; /* Its position in the allocation. */
    _Atomic uint64_t limit;
    _Atomic unsigned share; /* Both start as the allocation's, and follow a resize. */
    struct account *budget;
    _Atomic uint64_t managed; /* Bytes that are charged, but that NVML omits for this process. */

    /* These are set when the program first uses the card through CUDA. */
    CUdevice device;
    char uuid[GPU_UUID_SIZE];
    uint64_t whole_from; /* The least limit that covers all of the card; 0 if none does. */
};

/* A card that the allocation does not list has this index, and a limit of 0. */
enum { UNLISTED_CARD = USAGE_CARDS, N_CARDS, MAX_DEVICES = 64 };

/*
 * Returns the container's allocation, which the first call reads. Returns NULL if nothing is
 * limited: every hook then only passes its call on.
 */
const struct allocation *container_allocation(void);

/* Valid once container_allocation() has returned an allocation. */
const struct sources *container_sources(void);

/*
 * Takes over the limits of a resize, if there has been one. Returns false if they cannot be read
 * just now. Call it only once container_allocation() has returned an allocation.
 */
bool container_follow_limits(void);

/* The share of GPU time on the card at that position. */
unsigned container_share(unsigned index);

/* Charges `bytes` if they fit under the limit, also one that the agent lowers meanwhile. */
bool container_charge(struct card *card, uint64_t bytes);

/*
 * True if the container has all of the card, so that managed memory is not charged and may overflow
 * to the host. The container then cannot be shrunk while this process lives.
 */
bool container_skips_managed(struct card *card);

/* True if the allocation came from kerf's agent, not from environment variables. */
bool container_has_agent(void);

/* Each returns NULL if nothing is limited, or if the driver does not know the device. */
struct card *container_card(CUdevice device);
struct card *container_card_at(CUmemLocation location); /* Also NULL for the host. */
struct card *container_current_card(void);
struct card *container_nvml_card(nvmlDevice_t device);
