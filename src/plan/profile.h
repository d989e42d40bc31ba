/* ClusterColocationProfiles, and the rules for a pod's classes. */
#pragma once

#include "base/json.h"
#include "model/settings.h"

#define PROFILE_KEEPS_RESOURCES "config.koordinator.sh/skip-update-resources"

/* On a pod: the profiles that matched it. A pod that has it is not matched again. */
#define POD_PROFILES "kerf.io/colocation-profiles"

struct profile_input {
    const json_t *profiles, *priority_classes; /* the objects, by name */
    const char *namespace_labels;              /* from labels_join() */
    bool keep_resources;
    unsigned (*roll)(void *arg); /* 0 to 99 */
    void *arg;
};

/* A profile that fails this matches no pod. */
int profile_check(const json_t *profile, struct error *err);

/* Edits a new pod. Doing so again changes nothing, but for containers that were added since. */
int profiles_apply(const struct profile_input *input, json_t *pod, struct error *err);

/* Refuse classes that contradict each other or the pod's requests, and changes of class. */
int classes_check(const json_t *pod, const struct settings *settings, struct error *err);
int classes_check_update(const json_t *old, const json_t *pod, struct error *err);
