/* The DaemonSet that a device plugin resource stands for. No I/O. */
#pragma once

#include "control/intel/spec.h"

#define PROVISIONING_PRINT "kerf.io/provisioning"

/* What goes into a DaemonSet besides its resource. */
struct surroundings {
    const char *image, *pull_policy; /* kerf's own */
    const struct strings *pull_secrets;
    const char *kubelet_dir;
    const json_t *config; /* the ConfigMap that provisioningConfig names; NULL if there is none */
    bool has_account;     /* the one that daemonset_account() names exists */
    const char *config_print; /* the pods' own, kept while the ConfigMap is missing; or NULL */
};

/* The service account that its pods need, or NULL. The caller frees it. */
char *daemonset_account(const struct intel_kind *kind, const json_t *spec);

/* The caller frees it. */
char *daemonset_name(const struct intel_kind *kind, const char *resource_name);

/* The whole object, ready to be created. The caller owns it. */
json_t *daemonset_make(const struct intel_kind *kind, const json_t *resource,
                       const struct surroundings *around);
