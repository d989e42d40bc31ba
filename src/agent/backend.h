/*
 * A device back end: a maker's side of a node.
 *
 * The agent decides when things happen, and talks to kubelet and the API server. The back end knows
 * the driver: which cards there are, whether they are healthy, who uses them, and what a container
 * needs to use them. Exactly one module has a back end, for the kind of device that has shares.
 *
 * Every operation is required. Each is called on the loop, and answers from what the back end
 * already knows: the back end asks its driver on other threads, since a driver can hang. When it
 * learns something new, it calls inventory_cards_changed(), node_publish() or agent_update_lease().
 */
#pragma once

#include "agent/agent.h"

/* How far the back end has come with its driver. */
struct driver_status {
    const char *why_unusable; /* NULL if it is usable, and before the first try */
    bool has_answered;        /* the driver has said how many cards there are */
    bool is_enumerated;       /* and each card has been asked for its facts and its health */
};

/* The latest measurement of a card. */
struct device_sample {
    uint64_t bytes;              /* of memory in use */
    uint64_t load;               /* percent of the time in which it was busy */
    const struct states *states; /* what the modules' `card_sampled` hooks keep for this card */
};

/* One share of a card: a container's, or with `claim_key` that of a claim's device. */
struct share_ref {
    const char *card, *pod_uid, *container, *claim_key;
};

/* Its latest measurement. All but `launches` is zero while it has no process. */
struct share_sample {
    uint64_t bytes, load;
    uint64_t launches; /* changes while it launches kernels; 0 if nothing counts them */
    bool is_hidden;    /* neither `load` nor `launches` would show its work */
};

struct device_backend {
    const char *socket_name;     /* of the device plugin for shares */
    const char *resource_prefix; /* starts the names of the maker's resources, "DOMAIN/" */

    /* The resource by which a container asks for a number of shares. */
    const char *(*resource)(const struct settings *settings);

    /* From start-up on, perhaps while another agent still serves the node */

    /* Returns the back end's state, which becomes agent->backend_state, or NULL on failure. */
    void *(*open)(struct agent *agent, struct error *err);

    /* The Node exists, and may have changed. Its labels can ask that the driver be left alone. */
    void (*node_changed)(struct agent *agent);

    struct driver_status (*driver_status)(const struct agent *agent);
    void (*metrics)(const struct agent *agent, struct buf *out);

    /* Once the agent is in charge */

    /* Adds the cards' annotations, as the hook of this name in hooks.h does. */
    void (*annotate)(const struct agent *agent, json_t *annotations);

    /* The card behind a device ID of the maker's own plugin. The caller frees the UUID. */
    char *(*card_of_external_id)(const char *id);

    /*
     * Undoes `prepare` for the pods that are no longer among the node's. Kubelet does not tell a
     * device plugin when a container ends, so the agent calls this from time to time.
     */
    void (*unprepare)(struct agent *agent);

    /* Measures the card, or a pod's part of it. False unless the card has answered lately. */
    bool (*sample)(const struct agent *agent, const char *uuid, const char *pod_uid,
                   struct device_sample *ret);

    /* The same for one share. */
    bool (*sample_share)(const struct agent *agent, struct share_ref share,
                         struct share_sample *ret);

    /* Once the agent is serving */

    /* Starts whatever only the node's one serving agent may do. */
    void (*start)(struct agent *agent);

    /* Fills an empty `ret` with the cards to offer, and their health. See inventory_withholds(). */
    void (*enumerate)(const struct agent *agent, struct devices *ret);

    /* agent->cards has changed, and kubelet is about to be told. */
    void (*inventory_changed)(struct agent *agent);

    /* The hint that kubelet gets with the card's devices, or NO_NUMA_NODE. */
    int (*numa_node)(const struct agent *agent, const struct device *card);

    /* Whether it is known how much each card has free. The Lease is not held before. */
    bool (*is_ready)(const struct agent *agent);

    /* Whether the Node shows the cards as they are now. The Lease is not taken before. */
    bool (*is_published)(const struct agent *agent);

    /* Gives a container the shares of its booking. Its `arg` is the agent. */
    prepare_fn *prepare;
};

static inline const char *agent_share_resource(const struct agent *agent)
{
    return agent->backend->resource(&agent->settings);
}
