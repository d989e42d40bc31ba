/*
 * What keeps a pod waiting however many other pods leave the cluster's cards: a quota, a budget,
 * or the size of the nodes. It is for `kerf why` and `kerf status`, and changes nothing.
 */
#pragma once

#include "sched/cycle.h"

/* The least that a pod's shares would add up to. */
struct least_amounts {
    struct device_amounts now;  /* on the nodes that have room for it; if none has, as `ever` */
    struct device_amounts ever; /* on any node, once that is empty */
};

/* A quota or a budget that has no room for a pod. A zeroed struct says that there is none. */
struct blocking_limit {
    const char *kind; /* of the object */
    char *name;
    bool is_too_low; /* it would have no room even if nothing were charged to it */
};

struct pod_limits {
    struct blocking_limit limit;
    bool exceeds_nodes; /* no node could take it even if it were empty, healthy and uncordoned */
};

/* `selected` are the nodes that the pod's selectors allow, whatever their taints and their load. */
struct pod_limits pod_limits_find(const struct cycle *cycle, struct node *const *selected,
                                  size_t n_selected);
void pod_limits_done(struct pod_limits *limits);

/* Why the pod can never run as things are set up, or NULL. The caller frees it. */
char *pod_limits_why_never(const struct pod_limits *limits);
