/*
 * The QoS manager measures the node and its pods, and enforces the borrowers' limits.
 *
 * Its user passes it each change of a pod, and about once a second sets `config` and calls
 * qos_manager_sync(). A sync takes samples, writes cgroup limits, suppresses the borrowers' CPU and
 * chooses pods to evict. The manager knows nothing of the API server and is handed the time, so
 * tests run it on a folder of plain files. A sync blocks, so it runs off the loop, and nothing else
 * may use the manager meanwhile.
 *
 *   qos_manager.c  pods, samples, and the steps of a sync
 *   enforce.c      cgroup limits, CPU suppression, and the choice of pods to evict
 *   evict.c        eviction by CPU, by priority and by allocation
 *   normalize.c    CFS quotas under CPU normalization
 *   forecast.c     predicted peaks, and their file
 *   status.c       the NodeMetric's status
 */
#pragma once

#include <uthash.h>

#include "features/colocation/agent/cgroup.h"
#include "features/colocation/model/history.h"
#include "features/colocation/plan/eviction.h"

/* After an eviction, the time in which the node's figures come to show it. */
enum { MEMORY_PAUSE_MS = 4000, CPU_PAUSE_MS = 20000 };

enum {
    EVICT_ECHO_MS = 10000, /* a pod that is not leaving by then was kept by its disruption budget */
    EVICT_GRACE_MS = 30000, /* for which what a leaving pod holds counts as freed */
    EVICT_AGAIN_MS = 60000,
};

/* The last reading of a count of CPU time, from which the next reading makes a rate. */
struct cpu_rate {
    int64_t time; /* nanoseconds */
    int64_t at;   /* milliseconds; 0 if there is no reading */
};

/* What passes from one version of a pod to the next. */
struct qos_pod_history {
    struct cpu_rate cpu_rate;
    struct usage_series series;
    struct peak_histogram *peak; /* only for prod pods */
    int64_t evicted_at;
    struct eviction_cause cause; /* valid while the pod is among the victims */
    struct cpu_rate evict_rate;

    struct cpu_rate suppress_rate; /* read at every sync, which is more often than `cpu_rate` */

    /* Positive under suppression. After that CGROUP_UNLIMITED until it is written, and then 0. */
    int64_t suppressed_quota;

    char *fault;           /* why the last sync could not set the pod's limits, or NULL */
    int failures;          /* such syncs in a row */
    int64_t missing_since; /* since when it has run with no cgroup in the expected place, or 0 */
};

/* A pod of this node. */
struct qos_pod {
    char *uid, *namespace, *name;
    char *cgroup_uid; /* the UID in its cgroup's name, which differs for a static pod */
    enum kube_qos kube_qos;
    struct pod_qos qos;
    int32_t priority;
    struct cpu_memory request;
    bool ready, leaving, evictable;
    struct eviction_traits traits;

    bool has_pod_limits; /* `limits` is valid, and is for the pod's own cgroup */
    struct cgroup_limits limits;
    struct limited_container {
        char *id;
        struct cgroup_limits limits;
        bool is_long_running; /* an app container or a sidecar */
        int64_t stated_quota;
    } * containers;
    size_t n_containers;
    int64_t stated_quota; /* the quota of `limits` before normalization */

    /* Those of an owner whose quotas are to be normalized; else it is zeroed. */
    struct kubelet_quotas {
        int64_t pod;     /* 0 if it has none */
        int64_t largest; /* of a container, which need not have started */
        struct container_quota {
            char *id;
            int64_t quota;
        } * containers;
        size_t n_containers;
    } kubelet_quotas;

    struct qos_pod_history history;
    UT_hash_handle hh;
};

/* The inputs that are set anew before each sync. */
struct qos_config {
    int64_t now, unix_time; /* milliseconds, and seconds */
    struct collect_policy collect;
    struct qos_policy qos_policy;
    struct cpu_memory capacity, reserved;
    int64_t published[MID_MEMORY + 1]; /* by enum koord_resource; negative if it is not offered */
    int32_t normalization;             /* the Node's ratio, in hundredths */
};

struct qos_manager {
    const char *host_root, *cgroup_root, *state_dir;
    int64_t cold_start; /* seconds for which a pod is watched before its peak is trusted */
    unsigned forbidden; /* the policies of eviction that stay off whatever the config says */
    struct qos_config config;

    /* The results of the last sync. */
    struct error trouble; /* why no borrower could be limited; see also each pod's `fault` */
    int failures;         /* syncs in a row with such a trouble */
    bool short_of_memory;
    struct strings victims; /* UIDs of the pods to evict */
    int64_t memory_percent;
    int64_t quota; /* of all borrowers together, or CGROUP_UNLIMITED */
    struct error normalize_trouble;
    int normalize_failures; /* tries in a row with such a trouble */

    struct qos_pod *pods; /* by UID */
    struct cgroups cgroups;
    int64_t search_at, sample_at, evict_at, forecast_at, save_at; /* when each is next due */
    struct cpu_rate node_rate, pods_rate;
    struct cpu_rate suppress_node_rate, suppress_pods_rate;
    struct usage_series node, system;
    struct peak_histogram prod_peak, system_peak;
    struct cpu_rate evict_node_rate;
    struct pressure_window *pressure; /* NULL unless a policy of eviction reads CPU usage */
    int64_t memory_pause_until, cpu_pause_until;
    int64_t normalize_at;
    int32_t normalized_by;
    bool normalizing; /* some owner's cgroup may have a quota that kerf set */
    bool started;
    bool limiting;                /* some cgroup may have a limit that kerf set */
    bool besteffort_is_unlimited; /* the parent cgroup of BestEffort pods has no quota */
};

/* Reads a Pod in `pod_mask`. Returns NULL if its names are malformed. */
struct qos_pod *qos_pod_read(const json_t *object);
void qos_pod_free(struct qos_pod *pod);

/* Takes `pod`, and frees any older version. With a NULL `pod` it removes the pod of that UID. */
void qos_manager_put(struct qos_manager *manager, const char *uid, struct qos_pod *pod);
struct qos_pod *qos_manager_find(const struct qos_manager *manager, const char *uid);

void qos_manager_sync(struct qos_manager *manager);

/* Lifts suppression and owners' normalization, which would outlast the agent; saves the peaks. */
void qos_manager_stop(struct qos_manager *manager);
void qos_manager_done(struct qos_manager *manager);

/*
 * Returns a NodeMetric's status, or NULL while there are no samples. `devices` returns the list of
 * GPU usage for a pod, or for the node if `uid` is NULL. It returns NULL if there is none.
 */
json_t *qos_manager_status(const struct qos_manager *manager,
                           json_t *(*devices)(void *arg, const char *uid), void *arg);

/* This file is in the state folder while `limiting`, so that a later agent lifts the limits. */
#define LIMITING_FILE "lending-limits"
#define NORMALIZING_FILE "normalized-quotas" /* the same for `normalizing` */

/* The rest is shared among the manager's files. */

/* Returns thousandths of a core since the last reading, or -1. `time` is -1 if it is unknown. */
int64_t cpu_rate_update(struct cpu_rate *rate, int64_t time, int64_t now);

/* Kubelet's cgroup must have been found. The caller frees the path. */
char *qos_pod_cgroup(const struct qos_manager *manager, const struct qos_pod *pod);

/* `machine` is NULL if /proc could not be read. */
void qos_enforce_limits(struct qos_manager *manager, const struct machine_usage *machine);

/* Fills `victims` if the node is short of memory. */
void qos_enforce_memory(struct qos_manager *manager, const struct machine_usage *machine);
void qos_lift_suppression(struct qos_manager *manager);

/* Runs the policies of eviction that are on, of which qos_enforce_memory() is one. */
void qos_evict(struct qos_manager *manager, const struct machine_usage *machine);

/* Applies the config's ratio. It must come before qos_enforce_limits(). */
void qos_normalize(struct qos_manager *manager);
void qos_normalize_owners(struct qos_manager *manager, int32_t ratio);

void qos_forecast_load(struct qos_manager *manager);
void qos_forecast_update(struct qos_manager *manager);
void qos_forecast_save(const struct qos_manager *manager);

/* How much of their requests the prod pods are expected to leave unused. */
struct cpu_memory qos_forecast_reclaimable(const struct qos_manager *manager);
