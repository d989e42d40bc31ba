/*
 * Preparing a container: the one step by which devices of any kind reach it.
 *
 * The code that talks to kubelet works out which container is starting, and describes it in a
 * struct prepare_request. The owner of the devices then checks the request, sets up whatever the
 * container needs on the node, and returns container edits. Neither side knows the other's types,
 * so the same prepare_fn can serve a device plugin or a DRA driver.
 */
#pragma once

#include "core/container_edits.h"
#include "core/device.h"
#include "core/pod.h"

/* A live pod of the node, as far as it asks for the resource that is being prepared. */
struct node_pod {
    struct pod *pod;  /* its requests and allocations are only those for that resource */
    bool has_devices; /* kubelet has admitted the pod, or has given a container of it devices */
    struct device_allocations other_allocations; /* the rest of its booking */
};

/* All is borrowed, for the length of the call. */
struct prepare_request {
    /* The container. All three are NULL if it is unknown, which few resources allow. */
    const struct pod *pod;
    const struct request *request;
    const struct device_allocations *other_allocations; /* as in struct node_pod */

    const struct strings *ids; /* of the devices that kubelet chose */

    /* Read from the API server for this call, so they include `pod` and all pods before it. */
    const struct node_pod *node_pods;
    size_t n_node_pods;

    const struct device_allocations *claimed; /* what prepared claims take of cards; may be NULL */
};

/* Adds to `edits`. A failure refuses the container, and kubelet then fails its pod for good. */
typedef int prepare_fn(void *arg, const struct prepare_request *container,
                       struct container_edits *edits, struct error *err);

/* Fails unless `cards` has this card, healthy, and it can hold `sum`. */
int prepare_check_card(const struct devices *cards, const char *uuid, struct device_amounts sum,
                       struct error *err);

/*
 * The last check before a container gets shares of `cards`. Its pod must have a booking, and the
 * booking must fit beside those of the pods that have their devices already, and beside
 * the claims.
 */
int prepare_check_shares(const struct prepare_request *container, const struct devices *cards,
                         struct error *err);
