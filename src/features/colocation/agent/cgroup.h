/*
 * Reads /proc, and reads and writes kubelet's cgroups: v1 or v2, named by the cgroupfs or the
 * systemd driver. Any call can block. A cgroup is named by its path below the root of a hierarchy.
 */
#pragma once

#include "features/colocation/plan/qos_policy.h"

enum kube_qos { KUBE_GUARANTEED, KUBE_BURSTABLE, KUBE_BEST_EFFORT };

struct cgroups {
    char *cpu, *cpu_usage, *memory; /* the hierarchies; one and the same on v2 */
    bool unified;
    char *pods; /* the parent cgroup of this kubelet's pods; NULL until it is found */
};

void cgroups_open(struct cgroups *cgroups, const char *root);
void cgroups_done(struct cgroups *cgroups);

/* Lists the parent cgroup of each kubelet's pods. A machine can run several kubelets. */
void cgroups_list_kubelets(const struct cgroups *cgroups, struct strings *out);

/* These return paths, which the caller frees. `pods` is such a parent cgroup. */
char *cgroup_of_qos(const char *pods, enum kube_qos qos);
char *cgroup_of_pod(const char *pods, enum kube_qos qos, const char *uid);

/* `pod` is the pod's cgroup. Returns NULL if the container has none. */
char *cgroup_of_container(const struct cgroups *cgroups, const char *pod, const char *id);

bool cgroup_exists(const struct cgroups *cgroups, const char *cgroup);

/* CPU time in nanoseconds since the cgroup was made, and memory in bytes. -1 if unreadable. */
int64_t cgroup_cpu_time(const struct cgroups *cgroups, const char *cgroup);
int64_t cgroup_memory(const struct cgroups *cgroups, const char *cgroup, enum memory_measure how);

/* These write only what differs. A cgroup that has gone is no error, but a missing file is. */
int cgroup_set_quota(const struct cgroups *cgroups, const char *cgroup, int64_t quota,
                     struct error *err);
int cgroup_set_limits(const struct cgroups *cgroups, const char *cgroup,
                      struct cgroup_limits limits, struct error *err);

/* Fails unless the cgroup can be measured, and each of its limits could be set. Changes nothing. */
int cgroup_check_usable(const struct cgroups *cgroups, const char *cgroup, struct error *err);

struct machine_usage {
    int64_t cpu_time; /* nanoseconds since boot */
    int64_t memory_total;
    int64_t memory[3]; /* by enum memory_measure */
};

int machine_usage_read(const char *host_root, struct machine_usage *ret, struct error *err);

/* From the text of /proc/stat and /proc/meminfo. */
int machine_usage_parse(const char *stat, const char *meminfo, struct machine_usage *ret,
                        struct error *err);

/* Returns the number after `key` on the line that starts with it, or -1. */
int64_t cgroup_stat_field(const char *text, const char *key);

/* False too if the cgroup does not exist. */
bool cgroup_has_quota(const struct cgroups *cgroups, const char *cgroup);

/* The start of a file. /proc/stat and /proc/cpuinfo are large, and only their first lines count. */
struct file_head {
    char text[8192];
};

/* The text is empty if the file cannot be read. */
bool file_head_read(const char *root, const char *folder, const char *file, struct file_head *ret);
