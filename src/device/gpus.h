/*
 * Keeps track of the node's NVIDIA cards and their health. Each card is asked on a thread of its
 * own, so one that hangs takes no other with it.
 */
#pragma once

#include "device/nvml.h"
#include "model/request.h"

enum { GPU_CHECK_MS = 5000, GPU_DEADLINE_MS = 5000 };

struct gpu {
    struct gpu_facts facts; /* the last that were read; no UUID if none ever were */
    bool checked;           /* asked at least once */
    struct error trouble;   /* empty while it is healthy */

    /* The rest is private. */
    struct error failure;
    bool busy, watched;
    uint64_t xid;
    int xid_rounds;
    int64_t xid_until;
};

struct gpus {
    /* Set these before gpus_start(). */
    const struct settings *settings;
    const char *driver_root, *host_root;
    void (*changed)(void *arg); /* called only once `surveyed` */
    void (*health_changed)(void *arg, unsigned index);
    void *arg;

    struct gpu items[MAX_CARDS]; /* by NVML's index */
    unsigned count;
    struct error no_driver; /* why the driver is not usable yet; empty before the first try */
    bool counted;
    bool surveyed; /* the driver has answered, and each card has been asked */

    unsigned era; /* counts the times that indexes and handles have been dealt anew */

    struct timer *tick, *rest;
    bool counting;
    struct change *change; /* the one that runs */
};

void gpus_start(struct gpus *gpus);

/* Asks the cards for their facts now, and not only at the next round. */
void gpus_recheck(struct gpus *gpus);

/* `err` is NULL on success. `items` shows the outcome by then. */
typedef void gpus_done_fn(void *arg, const struct error *err);

/*
 * See hotplug.h. Health follows each card to its new index. One change runs at a time: these yield
 * false, and never call `done`, during another, or before the driver has answered.
 */
bool gpus_discover(struct gpus *gpus, gpus_done_fn *done, void *arg);
bool gpus_release(struct gpus *gpus, const char *uuid, const char *address, gpus_done_fn *done,
                  void *arg);

static inline bool gpu_is_healthy(const struct gpu *gpu)
{
    return gpu->checked && !*gpu->trouble.text;
}

const struct gpu *gpus_find(const struct gpus *gpus, const char *uuid);
