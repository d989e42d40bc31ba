/* Kubelet's own record of the containers that it has given devices. */
#pragma once

#include "plan/admit.h"

/* The variable in each answer that says whom it was meant for, as "podUID/container". */
#define GRANT_STAMP "KERF_GRANT"

#define CHECKPOINT_FILE "kubelet_internal_checkpoint"

/* Fills in `served` and `registered` for `resource`. With none: all served, and all slices. */
int checkpoint_parse(struct admission *admission, const char *bytes, size_t length,
                     const char *resource, struct error *err);

/* The same from kubelet's device-plugins folder. With no file, nothing is served. */
int checkpoint_read(struct admission *admission, const char *folder, const char *resource,
                    struct error *err);
