/* What the owner of a resource supplies to answer kubelet's calls. */
#pragma once

#include "api/deviceplugin/kubelet_client.h"
#include "core/prepare.h"

/* Kubelet's request for advice on which devices to give to one container. All is borrowed. */
struct preference_request {
    const struct prepare_request *container; /* it has no `ids` yet */
    const struct strings *available;
    int wanted; /* as kubelet sent it */
};

struct resource_handler {
    const char *resource;

    /*
     * If this is set, each call begins with a search for its container (target.h). Otherwise the
     * callbacks get only device IDs, and answer at once.
     */
    struct kubelet_client *kubelet;
    bool has_shares;     /* the resource counts shares, whose requests do not name it */
    bool allows_unknown; /* `prepare` is called even if the search does not find the container */

    prepare_fn *prepare;

    /* Whether room is about to be freed for a container that was found. May be NULL. */
    bool (*must_wait)(void *arg, const struct prepare_request *container);

    /*
     * Adds IDs to `chosen`, which has those that kubelet requires, until it has as many as are
     * wanted. May be NULL. With a `kubelet` it is called only for a container that was found, and
     * the default is to prefer the devices of the container's booking.
     */
    int (*prefer)(void *arg, const struct preference_request *request, struct strings *chosen,
                  struct error *err);

    void (*link_changed)(void *arg); /* kubelet has connected or gone; may be NULL */
    void *arg;
};
