/*
 * Measures the node and its pods, and holds the borrowers in check. It knows nothing of the API
 * server and is handed the time. A round blocks, so it runs off the loop, and nothing else may use
 * the warden meanwhile.
 *
 *   warden.c    pods, samples, and the order of a round
 *   enforce.c   cgroup limits, the squeeze, and the choice of pods to evict
 *   forecast.c  peaks, and their file
 *   status.c    the NodeMetric's status
 */
#pragma once

#include <uthash.h>

#include "agent/lend/cgroup.h"
#include "model/history.h"

/* Turns a count of CPU time into a rate. */
struct odometer {
    int64_t time, at;
};

/* A pod of this node. */
struct ward {
    char *uid, *namespace, *name;
    char *cgroup_uid; /* differs for a static pod */
    enum kube_qos kube_qos;
    struct classes classes;
    int32_t priority;
    struct host request;
    bool leaving, evictable;

    bool capped;
    struct caps caps;
    struct capped_container {
        char *id;
        struct caps caps;
    } * containers;
    size_t n_containers;
    bool settled; /* its cgroups have their caps, with no quota above `ceiling` */
    int64_t ceiling;

    /* This passes from one version of the pod to the next. */
    struct past {
        struct odometer odometer;
        struct series series;
        struct peak *peak; /* only for prod pods */
        int64_t evicted_at;
    } past;
    UT_hash_handle hh;
};

/* What the caller says anew before each round. */
struct orders {
    int64_t now, unix_time; /* milliseconds, and seconds */
    struct collect_policy collect;
    struct guard_policy guard;
    struct host capacity, reserved;
};

struct warden {
    const char *host_root, *cgroup_root, *state_dir;
    int64_t cold_start; /* seconds for which a pod is watched before its peak is trusted */
    struct orders orders;

    /* What a round leaves. */
    struct error trouble;
    bool lost;              /* there are batch pods, and their cgroups cannot be found */
    struct strings victims; /* UIDs of the pods to evict */
    int64_t memory_percent;
    int64_t quota; /* of all BestEffort pods, or NO_CAP */

    struct ward *wards;
    struct cgroups cgroups;
    int64_t search_at, sample_at, recheck_at, evict_at, feed_at,
        save_at; /* when each is next due */
    struct odometer node_odometer, pods_odometer;
    struct odometer quick[3]; /* for the squeeze: the node, all pods, BestEffort pods */
    struct series node, system;
    struct peak prod_peak, system_peak;
    bool started;
    bool limiting; /* some cgroup may hold a limit of ours */
};

/* From a Pod in `pod_shape`. NULL if its names are malformed. */
struct ward *ward_read(const json_t *pod);
void ward_free(struct ward *ward);

/* Takes `ward`, which replaces the one of that UID. NULL only removes that one. */
void warden_put(struct warden *warden, const char *uid, struct ward *ward);
struct ward *warden_find(const struct warden *warden, const char *uid);

void warden_round(struct warden *warden);

/* Ends the squeeze, which nobody would otherwise end, and saves the peaks. */
void warden_stop(struct warden *warden);
void warden_done(struct warden *warden);

/* A NodeMetric's status, or NULL while there are no samples. `devices` is for the GPUs' use: it
 * yields the list for a pod, or for the node if `uid` is NULL, or NULL for none.
 */
json_t *warden_status(const struct warden *warden, json_t *(*devices)(void *arg, const char *uid),
                      void *arg);

/* The rest is for these four files. */

/* Thousandths of a core since the last reading, or -1. `time` may be -1. */
int64_t odometer_read(struct odometer *odometer, int64_t time, int64_t now);

/* The caller frees it. */
char *ward_group(const struct warden *warden, const struct ward *ward);

/* In the state folder while `limiting`, so that a later agent knows to lift the limits. */
#define LIMITING_FILE "lending-limits"

void enforce_limits(struct warden *warden, const struct machine_use *machine);
void enforce_memory(struct warden *warden, const struct machine_use *machine);
void enforce_quota(struct warden *warden, int64_t quota, bool lift);

void forecast_load(struct warden *warden);
void forecast_feed(struct warden *warden);
void forecast_save(const struct warden *warden);
struct host forecast_reclaimable(const struct warden *warden);
