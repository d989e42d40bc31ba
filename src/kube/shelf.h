/* The latest state of a few objects, such as the custom resources of one kind. */
#pragma once

#include "kube/watch.h"

struct shelf {
    json_t *objects; /* by "name", or "namespace/name" */
    struct watch *watch;

    /* The rest is private. */
    json_t *arriving;
    void (*changed)(void *arg, const char *key);
    void *arg;
};

/*
 * `changed` is called for an object that came, changed or went. After a list it is called for each
 * object, for each that went meanwhile, and last with NULL.
 */
void shelf_start(struct shelf *shelf, struct kube *kube, const struct kube_query *query,
                 void (*changed)(void *arg, const char *key), void *arg);
