/*
 * ResourceQuotas on the memory and cores of shares, as HAMi enforces them. A MIG or MPS slice
 * counts the memory in its name.
 *
 * Kubernetes cannot multiply a container's amounts by its number of cards, so kerf adds up what is
 * allocated to each namespace's pods. The plugin limits every cycle to what is left, and admission
 * refuses a pod that would not fit now.
 */
#pragma once

#include "control/hooks.h"
#include "sched/plugin.h"

/* It exists while the namespace has a quota, or a pod of the namespace has a share or a slice. */
struct namespace_info {
    char *name;
    struct device_amounts used;
    struct quota {
        char *name;
        struct device_amounts limit; /* UNLIMITED in what it does not name */
        bool counts_specs;           /* it has keys that Kubernetes checks against pods' specs */
        struct quota *next;
    } * quotas;
    uint64_t generation; /* the ledger's, when its quotas last left more room */
    UT_hash_handle hh;
};

/* The first of the ledger's namespaces, and a namespace by its name. Each may be NULL. */
const struct namespace_info *quota_namespaces(const struct ledger *ledger);
const struct namespace_info *quota_namespace(const struct ledger *ledger, const char *name);

/* The tightest limits of a namespace's quotas. `namespace` may be NULL. */
struct device_amounts quota_limit(const struct namespace_info *namespace);

/* What is left under those limits, or NO_LIMIT. It can be negative. */
struct device_amounts quota_left(const struct namespace_info *namespace);

/* The MiB that the slices among a pod's scalar resources count. */
int64_t quota_partition_memory(const struct scalar_resources *scalars);

extern const struct ledger_hooks quota_ledger_hooks;
extern const struct sched_plugin quota_plugin;
extern const struct control_hooks quota_control;
