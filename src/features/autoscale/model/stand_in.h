/* The stand-in: a pod that asks an autoscaler for one node of a group, and never runs. */
#pragma once

#include "core/hooks.h"
#include "features/autoscale/model/node_groups.h"

/* No scheduler has this name, so nothing binds a stand-in or evicts for it. */
#define STAND_IN_SCHEDULER "kerf-scale-up"

/* A stand-in avoids the nodes of pods with this label. It has the label too, to get its own node.
 */
#define POD_OCCUPIES_NODE "kerf.io/occupies-node"

/* What the ledger keeps of one. It counts there as a pod that asks for no device. */
struct node_stand_in {
    char *group;
    int64_t number;       /* among its group's, from 0 */
    uint64_t fingerprint; /* of the group when it was made */
};

extern const struct ledger_hooks stand_in_ledger_hooks;

/* NULL unless the pod is a stand-in in `namespace`, which is kerf's. */
const struct node_stand_in *stand_in_of(const struct pod *pod, const char *namespace);

struct stand_in_spec {
    const struct node_group *group;
    size_t number;
    struct cpu_memory cpu_memory;
    const char *image;
    const char *owner_uid; /* of the ConfigMap, with which it is collected */
};

/* The Pod object. The caller owns it. */
json_t *stand_in_object(const struct stand_in_spec *spec, const struct settings *settings);

/* The patch of its status by which autoscalers notice it. The caller owns it. */
json_t *stand_in_status(void);

/* Whether a bound pod has the label POD_OCCUPIES_NODE. */
bool pod_is_marked_as_occupant(const struct pod *pod);
