/* A workload, for workloads.c and manifests.c. */
#pragma once

#include "models/models.h"

enum { MOST_REPLICAS = 6 };

enum workload_kind { REPLICA_SET, STATEFUL_SET, JOB, GANG, PROBE };

struct workload {
    enum workload_kind kind;
    const char *namespace;
    char *name;
    int n_replicas, minimum;
    json_t *template; /* of its pods */
    int64_t ends_at;
    bool has_ended;
    int n_partial_ticks; /* of a gang, in a row */
    struct workload_slot {
        struct workload *workload;
        struct pod_facts *pod;
        json_t *pending; /* the pod that is being admitted */
        int64_t not_before;
    } slots[MOST_REPLICAS];
    struct workload *prev, *next;
};

/* Namespaces, quotas and DeviceClasses. */
void manifests_apply_cluster(void);

/* Chooses all but the name, and creates the objects that the pods will name. */
void manifests_apply_workload(struct workload *workload);
void manifests_delete_workload(const struct workload *workload);

json_t *manifests_probe(const char *uuid, int memory, int cores);
