/* Koordinator's classes of pods, by which capacity is lent. */
#pragma once

#include "base/json.h"

#define LABEL_QOS "koordinator.sh/qosClass"
#define LABEL_TIER "koordinator.sh/priority-class"

enum qos { QOS_NONE, QOS_LSE, QOS_LSR, QOS_LS, QOS_BE, QOS_SYSTEM };
enum tier { TIER_NONE, TIER_PROD, TIER_MID, TIER_BATCH, TIER_FREE };

struct classes {
    uint8_t labelled_qos, explicit_tier; /* as the pod states them; may be none */
    uint8_t qos, tier;                   /* in effect; never none */
};

/* From a Pod. */
struct classes classes_read(const json_t *pod);

/* By Kubernetes' own class: LSR for Guaranteed, LS for Burstable, BE for BestEffort. */
enum qos qos_of_kubernetes(const json_t *pod);

/* Between the enums and their names. An unknown name, or NULL, is none. */
enum qos qos_parse(const char *name);
enum tier tier_parse(const char *name);
const char *qos_name(enum qos qos);
const char *tier_name(enum tier tier);
