/* Warnings for what Koordinator acts on in a pod or a profile, and kerf does not. No I/O. */
#pragma once

#include "control/warnings.h"

/* On a profile: asks for its labels to be put on pods that exist already. */
#define PROFILE_IS_MANAGED "config.koordinator.sh/controller-managed"

/* The `find_warnings` hook. */
void colocation_find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                              const struct settings *settings);

/* Its part for a ClusterColocationProfile that is valid. */
void colocation_profile_warnings(struct warnings *warnings, const json_t *profile);
