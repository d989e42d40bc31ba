/* Answers kubelet's calls for slices. These are a resource handler's, and `arg` is the manager. */
#pragma once

#include "api/deviceplugin/handler.h"
#include "features/partition/agent/manager.h"
#include "vendor/nvidia/public/claims.h"

/* Gives the container the slices that kubelet chose, unless another pod has booked them. */
prepare_fn prepare_partitions;

/* Prefers the container's own booking, and then whatever no other pod has booked. */
int prefer_partitions(void *arg, const struct preference_request *request, struct strings *chosen,
                      struct error *err);

/* The handler's `must_wait`: a claim whose pods have gone still has one of the pod's slices. */
bool partitions_await_unprepare(void *arg, const struct prepare_request *container);

/* The same slices, for claims. */
struct mig_source prepare_mig_source(struct partition_manager *manager);
