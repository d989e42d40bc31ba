/* The status of a device plugin resource. No I/O. */
#pragma once

#include "control/intel/spec.h"

/* All is lent, and all but the first two may be NULL. */
struct situation {
    const struct intel_kind *kind;
    const json_t *resource, *daemonset;
    const struct strings *nodes;          /* that have one of its pods */
    const char *trouble_reason, *trouble; /* what keeps it from working, whatever its pods say */
    const char *overlap;
};

/* A condition keeps its time while its status stays. The caller owns the result. */
json_t *status_make(const struct situation *situation, const char *now);

/* The condition of this type, or NULL. */
json_t *status_condition(const json_t *status, const char *type);
