/*
 * Reads /proc, and reads and writes kubelet's cgroups: v1 or v2, named by the cgroupfs or the
 * systemd driver. All of it can block. A group is a path below the root of a hierarchy.
 */
#pragma once

#include "plan/guard.h"

enum kube_qos { KUBE_GUARANTEED, KUBE_BURSTABLE, KUBE_BEST_EFFORT };

struct cgroups {
    char *cpu, *cpu_usage, *memory; /* the hierarchies; one and the same on v2 */
    bool unified;
    char *pods; /* the group of all of this kubelet's pods; NULL until it is found */
};

void cgroups_open(struct cgroups *cgroups, const char *root);
void cgroups_done(struct cgroups *cgroups);

/* Lists the groups that hold some kubelet's pods. A machine can run several kubelets. */
void cgroups_list_kubelets(const struct cgroups *cgroups, struct strings *out);

/* The caller frees these. `pods` is such a group. */
char *cgroup_of_class(const char *pods, enum kube_qos qos);
char *cgroup_of_pod(const char *pods, enum kube_qos qos, const char *uid);
char *cgroup_of_container(const struct cgroups *cgroups, const char *pod, const char *id);

bool cgroup_exists(const struct cgroups *cgroups, const char *group);

/* Nanoseconds since the group was made, and bytes. -1 if they cannot be read. */
int64_t cgroup_cpu_time(const struct cgroups *cgroups, const char *group);
int64_t cgroup_memory(const struct cgroups *cgroups, const char *group, enum memory_measure how);

/* These write only what differs. A group that has gone is no error. */
int cgroup_set_quota(const struct cgroups *cgroups, const char *group, int64_t quota,
                     struct error *err);
int cgroup_set_caps(const struct cgroups *cgroups, const char *group, struct caps caps,
                    struct error *err);

struct machine_use {
    int64_t cpu_time; /* nanoseconds since boot */
    int64_t memory_total;
    int64_t memory[3]; /* by enum memory_measure */
};

int machine_read(const char *host_root, struct machine_use *ret, struct error *err);

/* From the text of /proc/stat and /proc/meminfo. */
int machine_parse(const char *stat, const char *meminfo, struct machine_use *ret,
                  struct error *err);

/* The number after `key` on the line that starts with it, or -1. */
int64_t stat_field(const char *text, const char *key);
