/*
 * The two ways in which Koordinator ranks a pod. The tier (its "priority class") says whether the
 * pod owns or borrows capacity. The QoS says how the node treats the pod while it runs.
 */
#pragma once

#include "base/json.h"
#include "core/hooks.h"

#define LABEL_QOS "koordinator.sh/qosClass"
#define LABEL_TIER "koordinator.sh/priority-class"

/* On a borrower that had pod-level limits: those, in the form of batch resources. */
#define POD_CPU_LIMIT "kerf.io/batch-cpu-limit"
#define POD_MEMORY_LIMIT "kerf.io/batch-memory-limit"

enum koord_qos { QOS_NONE, QOS_LSE, QOS_LSR, QOS_LS, QOS_BE, QOS_SYSTEM };
enum koord_tier { TIER_NONE, TIER_PROD, TIER_MID, TIER_BATCH, TIER_FREE };

/* Each is an enum koord_qos or enum koord_tier, in one byte because it is stored for each pod. */
struct pod_qos {
    uint8_t labelled, stated_tier; /* as the pod states them; may be none */
    uint8_t effective, tier;       /* with the defaults applied; never none */
};

struct pod_qos pod_qos_read(const json_t *pod);

/*
 * The QoS of a pod in the ledger. To save memory it is stored only for a pod that is LSE or outside
 * the prod tier. Any other pod reads as LS and prod, which reclaim.c counts in the same way.
 */
struct pod_qos pod_qos_of(const struct pod *pod);

/* Maps Kubernetes' QoS class: LSR for Guaranteed, LS for Burstable, BE for BestEffort. */
enum koord_qos koord_qos_from_kubernetes(const json_t *pod);

/* These convert between the enums and their names. An unknown name, or NULL, reads as none. */
enum koord_qos koord_qos_parse(const char *name);
enum koord_tier koord_tier_parse(const char *name);
const char *koord_qos_name(enum koord_qos qos);
const char *koord_tier_name(enum koord_tier tier);

/* The lowest `spec.priority` of a tier, which is also the value of its PriorityClass. */
int32_t koord_tier_priority(enum koord_tier tier);

extern const struct ledger_hooks colocation_ledger_hooks;
