/*
 * Calls NVML, which is loaded at run time. Every function here can block, for
 * ever if the driver hangs, so call them off the loop.
 */
#pragma once

#include "base/error.h"
#include "nvidia/nvml.h"

struct gpu_facts {
    nvmlDevice_t handle;
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE], name[NVML_DEVICE_NAME_V2_BUFFER_SIZE];
    char address[NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE];    /* on the bus, as sysfs spells it */
    char driver[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE]; /* its version, or empty */
    int minor, numa;
    int64_t memory; /* MiB; 0 if the card cannot say, as with unified memory */
    int capability; /* 80 for compute capability 8.0; 0 if it cannot say */
    bool mig, can_mig;
};

/* The folder under `root` that holds the driver's libraries, or NULL. The caller frees it. */
char *driver_library_folder(const char *root);

/* Loads and starts NVML unless that is done, then counts the cards. Not from two threads at once.
 */
int nvml_count(const char *driver_root, unsigned *ret, struct error *err);

/* Asks one card for its facts. `host_root` is where /sys is. */
int nvml_probe(unsigned index, const char *host_root, struct gpu_facts *ret, struct error *err);

/* Fails while the card has failed memory that only a reset, or nothing, can take out of use. */
int nvml_check_memory(nvmlDevice_t card, struct error *err);

/* HAMi's score: 10 (across processors) to 60 (one board) for PCIe, plus 100 for each NVLink. */
int nvml_link_score(nvmlDevice_t a, nvmlDevice_t b);

struct gpu_activity {
    uint64_t bytes;
    unsigned load;    /* percent */
    bool knows_loads; /* false if the driver cannot give each process's load */
    struct gpu_process {
        unsigned pid, load;
        unsigned instance; /* the id of its MIG instance */
        uint64_t bytes;
    } * processes; /* the caller frees it */
    size_t n_processes;
};

/* Asks who uses a card. The loads of processes are means over the last `window_ms`. */
int nvml_sample(nvmlDevice_t card, unsigned window_ms, struct gpu_activity *ret, struct error *err);

/* Makes the card's Xids reach nvml_wait_xid(). A card that has no such events is no error. */
int nvml_watch_xids(nvmlDevice_t card, struct error *err);

/* 1 with an event, 0 if none came in time. */
int nvml_wait_xid(unsigned timeout_ms, nvmlEventData_t *ret, struct error *err);
