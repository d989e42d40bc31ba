/*
 * `kerf agent`: the process on each node that offers the cards to kubelet, gives containers their
 * shares, and tells the cluster what the node has and what is wrong with it.
 *
 * This folder knows no maker. It reaches the cards through a device back end (backend.h), and the
 * features through hooks (hooks.h). An agent goes through three stages:
 *
 *   standing by   It follows its Node and asks the driver for the cards. During an upgrade the old
 *                 agent still serves meanwhile, so that the hand-over is short.
 *   in charge     It has the node's lock. It follows the node's pods and runs the features, even
 *                 if there is no driver yet.
 *   serving       It also runs the device plugin for shares. Control binds pods to the node only
 *                 while the agent holds its Lease, which it does while they can be admitted.
 *
 * Each file calls only those below it in this list:
 *
 *   agent.c            start-up, the stages, readiness and the stop
 *   sharing.c          starts the device plugin for shares, and the three checks that follow
 *   gates.c            keeps a container from running with another container's answer
 *   kubelet_health.c   reports what keeps the agent from serving kubelet
 *   plugin_conflict.c  notices a second plugin for the same resource
 *   external.c         finds the cards that another plugin gave to pods
 *   inventory.c        keeps the list of cards on offer, and gives it to kubelet
 *   node.c             follows the Node, and publishes its annotations
 *   lease.c            decides whether the Lease is held
 *   findings.c         turns the results of periodic checks into troubles
 *   troubles.c         says what is wrong on the node
 *   room.c             whether claims and pods' bookings fit beside each other
 *   claims.c           the claims that are prepared
 *   local_pods.c       the node's live pods
 *   reboot.c           explains the pods that a reboot has cost
 *   hooks.c, lock.c    starting the modules; the node's lock
 */
#pragma once

#include "agent/lock.h"
#include "api/deviceplugin/server.h"
#include "core/module.h"
#include "kube/event.h"

struct agent_options {
    const char *node, *namespace, *kubeconfig, *listen;
    const char *kubelet_dir, *kubelet_ca, *state_dir, *host_root;
    const char *driver_root;  /* of the cards' driver, as the host sees it */
    const char *driver_mount; /* the same folder, as the agent sees it */
    const char *host_mount;   /* where the agent sees the host's /; NULL if it does not */
    const char *cdi_dir, *cdi_static_dir;
    struct strings config_files, without;
};

struct agent {
    struct agent_options options;
    struct settings settings;
    struct kube kube;
    struct kubelet_client kubelet;
    char *plugin_dir; /* kubelet's device-plugins folder */

    const struct device_backend *backend;
    void *backend_state;
    void *module_states[MAX_MODULES]; /* by module_index(); NULL for a module that is off */

    /* agent.c */
    struct agent_lock lock;
    bool in_charge;
    struct timer *standby, *drain, *unprepare;
    int64_t stopping_since;    /* 0 until it is told to stop */
    int64_t lease_released_at; /* during the stop */
    bool starts_again;

    /* sharing.c and plugin_conflict.c */
    struct device_plugin *plugin; /* for shares; NULL until the agent is serving */
    uint64_t n_plugin_conflicts;

    /* external.c and inventory.c */
    struct strings external; /* UUIDs of the cards that another plugin gave to live pods */
    struct devices cards;    /* those on offer for shares */
    bool has_listed_cards;   /* kubelet has been given a list */

    /* node.c and lease.c */
    struct informer *node;
    struct queue *publisher;
    bool has_published; /* the Node has shown all the annotations of this serving agent */
    struct lease *lease;
    bool wants_lease;

    /* troubles.c */
    struct trouble *troubles;
    void (*troubles_changed)(struct agent *agent); /* NULL until the agent is in charge */
    struct timer *evictor;

    struct local_pods *local_pods; /* NULL until the agent is in charge */

    /* claims.c and room.c */
    struct prepared_claim *claims;
    struct unwatched_pod *unwatched_pods;
};

/* Runs until it is told to stop. Returns 1 if the program is then to be executed again. */
int agent_run(const struct agent_options *options, struct error *err);

/*
 * Stops as for an upgrade, and then executes the program again. That is the one sure way to let go
 * of a driver's library: unloading it would pull it from under any thread that hangs in it.
 */
void agent_start_again(struct agent *agent);

/* Stops as for an upgrade, and ends the program. In a pod, kubelet then mounts its volumes anew. */
void agent_stop(struct agent *agent);

/* The agent's own Node, or NULL if there is none. It is valid until the loop runs again. */
static inline const json_t *agent_node(const struct agent *agent)
{
    return informer_object(agent->node);
}

static inline json_t *agent_node_labels(const struct agent *agent)
{
    return json_at(agent_node(agent), "metadata", "labels");
}

static inline const char *agent_node_annotation(const struct agent *agent, const char *key)
{
    return json_text_at(agent_node(agent), "metadata", "annotations", key);
}

static inline struct object_ref agent_node_ref(const struct agent *agent)
{
    return (struct object_ref){"Node", NULL, agent->options.node,
                               json_text_at(agent_node(agent), "metadata", "uid")};
}
