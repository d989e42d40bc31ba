/*
 * Admission of pods, with no I/O. A ClusterColocationProfile selects new pods and edits them, most
 * often to turn them into borrowers. Afterwards each pod's QoS and tier are validated.
 */
#pragma once

#include "base/json.h"
#include "core/settings.h"

#define PROFILE_KEEPS_RESOURCES "config.koordinator.sh/skip-update-resources"

/* On a profile, for a policy that kerf cannot see: its pods state cpu and memory as zero. */
#define PROFILE_STATES_ZERO "kerf.io/state-zero-resources"

/* On a pod: the profiles that matched it. A pod with this annotation is not matched again. */
#define POD_PROFILES "kerf.io/colocation-profiles"

struct colocation_profile_input {
    const json_t *profiles, *priority_classes; /* the objects, by name */
    const char *namespace_labels;              /* from labels_join() */
    bool keep_resources;                       /* leave cpu and memory untranslated */
    unsigned (*roll)(void *arg);               /* returns a random number from 0 to 99 */
    void *arg;
    const char *namespace;               /* the pod's */
    const json_t *quotas, *limit_ranges; /* for namespace_rules_read() */
    struct strings *warnings;            /* may be NULL */
};

/* A profile that fails this check matches no pod. */
int colocation_profile_check(const json_t *profile, struct error *err);

/* Edits a new pod. A second call only translates the containers that were added since. */
int colocation_profiles_apply(const struct colocation_profile_input *input, json_t *pod,
                              struct error *err);

/* Fails if the pod's QoS, tier and requests contradict each other. */
int pod_qos_check(const json_t *pod, const struct settings *settings, struct error *err);

/* Fails if an update changes the pod's QoS, tier or Koordinator priority. */
int pod_qos_check_update(const json_t *old, const json_t *pod, struct error *err);
