/* Decides a request to resize a running share. No I/O. */
#pragma once

#include "features/resize/model/forms.h"
#include "vendor/nvidia/public/resize_order.h"

/*
 * Fills a zeroed `ret` with the order, and an empty `ret_booking` with what the pod must hold
 * meanwhile; or fails with the reason. What grows is held to the terms of a cycle, as a new pod of
 * the same priority would be. It takes only free room on the container's own cards.
 */
int resize_plan(struct ledger *ledger, const struct pod_info *info, const char *text, int64_t now,
                int64_t wall, struct resize_order *ret, struct device_allocations *ret_booking,
                struct error *err);

/* The request of the pod's container of that name, or NULL. */
const struct request *pod_request_of(const struct pod *pod, const char *container);

/* "container main went from 4000 to 8000 MiB". The caller frees it. */
char *resize_describe(const struct pod *pod, const struct resize_order *order);
