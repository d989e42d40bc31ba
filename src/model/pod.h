/* The little that is kept of a Pod object. */
#pragma once

#include "model/classes.h"
#include "model/host.h"
#include "model/units.h"
#include "model/wishes.h"

struct pod {
    char *uid, *namespace, *name;
    char *node; /* NULL until it is bound */

    struct request *requests; /* of the containers that ask for cards, in kubelet's order */
    size_t n_requests;
    struct request *units; /* likewise for units. A pod books those or shares, never both */
    size_t n_units;
    struct tallies tallies;
    struct wishes *wishes; /* only until it is bound */
    struct grants grants;  /* only once it is bound */

    /* What is wrong with its amounts or annotations. Such a pod is neither placed nor served. */
    char *fault;

    struct host host;
    char *labels;    /* ",key=value,key=value"; only if it holds cards */
    char *nominated; /* status.nominatedNodeName; only until it is bound */
    int32_t priority;
    int32_t device_ids; /* how many kubelet sets aside for it */
    uint16_t n_containers;
    struct classes classes;
    bool loan;          /* it is bound to cards whose compute others have booked */
    bool is_daemon;     /* a DaemonSet or its Node owns it */
    bool started;       /* its ordinary init containers have all succeeded */
    bool pending;       /* its phase */
    bool admitted;      /* kubelet has taken it on, and given it a startTime */
    bool ready;         /* the condition Ready */
    bool unschedulable; /* a scheduler has tried it and failed */
    bool leaving;       /* it is being deleted */
    bool may_preempt;
    bool has_preferences; /* soft affinity or spread, which only kube-scheduler can weigh */
    bool is_agent;        /* it has the labels of kerf's agent */
};

/* The parts of a Pod that pod_read() uses. Only the second keeps the containers' environment. */
extern const struct json_shape pod_shape[], pod_shape_with_env[];

/* NULL only for an object whose UID, namespace or name is missing or malformed. */
struct pod *pod_read(const json_t *object, const struct settings *settings);
void pod_free(struct pod *pod);

/* Whether placing it is more than a choice of node. */
static inline bool pod_needs_devices(const struct pod *pod)
{
    return pod->n_requests || pod->n_units || pod->tallies.count;
}
