/* Decides the late booking of one pod. No I/O. */
#pragma once

#include "core/hooks.h"

extern const struct ledger_hooks late_booking_ledger_hooks;

/* Whether this version of the pod awaits a late booking, and has not been refused one. */
bool late_booking_is_open(const struct pod *pod);

/*
 * For such a pod: fills an empty `ret` with free cards of its node, or fails with the reason. The
 * pod is held to the same admission checks, annotations, quota and budget as one that kerf places.
 */
int late_booking_plan(struct ledger *ledger, const struct pod *pod, const struct settings *settings,
                      int64_t now, struct device_allocations *ret, struct error *err);
