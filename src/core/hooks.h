/*
 * How a module adds to what the ledger knows. These hooks do no I/O, and run in every process that
 * reads pods or nodes, also while the module is switched off. Any of them may be NULL.
 */
#pragma once

#include "core/ledger.h"
#include "core/module.h"

/* A further kind of object that the ledger is fed from, such as PodDisruptionBudgets. */
struct ledger_source {
    const char *path; /* in all namespaces */
    const struct field_mask *mask;

    /* `object` is NULL if it is gone. `namespace` is empty for a kind that has none. */
    void (*put)(struct ledger *ledger, const char *namespace, const char *name,
                const json_t *object, const struct settings *settings);

    bool has_bookings; /* so a new leader lists it anew, as it does the pods */
};

struct ledger_hooks {
    /* The pod annotations that the hooks read. A final star matches any rest. Ends with NULL. */
    const char *const *pod_annotations;

    /* The annotations that a bind writes, and that a new pod must not bring. Ends with NULL. */
    const char *const *allocation_keys;

    const struct ledger_source *sources; /* ends with a zeroed row */

    /* Whether kube-scheduler leaves it to kerf to count this resource. */
    bool (*is_scalar)(const char *resource, const struct settings *settings);

    /* Reads what an unbound pod's annotations, which may be NULL, say about its placement. */
    int (*read_constraints)(struct constraints *constraints, struct policy_names *policies,
                            const json_t *annotations, struct error *err);

    /* Called last in pod_read(). The module's own state goes into pod->states. */
    void (*read_pod)(struct pod *pod, const json_t *object, const struct settings *settings);

    /*
     * Gives a pod the requests, devices and rules (core/pod_rules.h) that other objects hold for
     * it, in place of any that it gave before. `pod` is about to be, or is, `info->pod`.
     */
    void (*resolve_pod)(struct ledger *ledger, struct pod_info *info, struct pod *pod);

    /*
     * The pod has gone. Returns true if the ledger is to keep it as a pod that is leaving, because
     * its devices are not free yet. The module will then call ledger_remove_pod() again.
     */
    bool (*keeps_pod)(struct ledger *ledger, struct pod_info *info);

    /* The ledger has taken a new version of a pod; or it has released the pod, and will free it. */
    void (*pod_put)(struct ledger *ledger, struct pod_info *info);
    void (*pod_removed)(struct ledger *ledger, struct pod_info *info);

    /* Called before the module's kinds read their devices, and after those of earlier modules. */
    int (*read_node)(struct node_resources *resources, const json_t *node, struct error *err);

    /* The ledger has taken a new version of a Node. */
    void (*node_put)(struct ledger *ledger, struct node *node);

    /* The name of the team that holds the namespace, or NULL. It lasts until the ledger changes. */
    const char *(*team_of)(const struct ledger *ledger, const char *namespace);

    /* Adds to the annotations that a pod is bound with. */
    void (*write_allocation)(const struct allocation *allocation, json_t *annotations);

    /*
     * Something may have changed about pod_counted_allocation(): whether there is one, its devices,
     * its node's resources, or whether the pod goes anyway. It is called in snapshots too, and for
     * placeholders. `shares_before` is what info->shares was.
     */
    void (*allocation_changed)(struct ledger *ledger, struct pod_info *info,
                               struct device_amounts shares_before);
};

/* Visits the ledger hooks of the modules that have this one, as `hooks`. */
#define for_each_ledger_hook(hook)                                                         \
    for_each_module (hook_module)                                                          \
        for (const struct ledger_hooks *hooks = hook_module->ledger; hooks && hooks->hook; \
             hooks = NULL)
