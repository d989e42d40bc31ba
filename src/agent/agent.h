/*
 * `kerf agent`: the state that its parts share.
 *
 *   agent.c       start-up, hand-over between two agents, readiness, the stop
 *   inventory.c   turns the cards into what the Node and kubelet are told; links.c adds to it
 *   residents.c   the node's pods
 *   sharing.c     answers kubelet's calls for shares; desk.c and lookup.c find the caller
 *   rivals.c      notices another plugin for the same resource
 *   inject.c      what a container is given; store.c and cdi.c keep the files behind that
 *   usage.c       who uses each card, and how much
 *   parts.c       the features that can be switched off
 */
#pragma once

#include <uthash.h>

#include "agent/desk.h"
#include "device/gpus.h"
#include "kube/event.h"
#include "kube/watch.h"
#include "model/card.h"
#include "model/pod.h"

enum { N_AGENT_PARTS = 3 };

struct agent_options {
    const char *node, *namespace, *kubeconfig, *listen;
    const char *kubelet_dir, *kubelet_ca, *state_dir, *host_root;
    const char *driver_root;  /* as the host sees it */
    const char *driver_mount; /* as we see it */
    const char *cdi_dir, *cdi_static_dir;
    struct strings config_files, without;
};

/* A live pod on this node. */
struct resident {
    struct pod *pod;
    uint32_t epoch;
    UT_hash_handle hh;
};

struct rivals {
    struct timer *timer;
    uint64_t looks, clashes; /* the former since kubelet connected */
    int64_t written;         /* the checkpoint's time when it was last read */
};

struct agent {
    struct agent_options options;
    struct settings settings;
    struct kube kube;
    char *plugin_dir;

    struct gpus gpus;
    struct cards cards;     /* those on offer, as published */
    json_t *outside;        /* MiB by UUID */
    struct strings foreign; /* UUIDs of the cards that another plugin gave to pods that still run */
    char *links;            /* the annotation of pair scores */
    struct survey *link_survey; /* the latest, while it runs */
    struct mirror node;
    struct queue *publisher;
    bool offered;   /* kubelet has been given a list */
    bool published; /* the Node has shown our annotations */

    struct resident *residents; /* by UID */
    struct watch *pod_watch;
    uint32_t pod_epoch;

    struct usage_watch *usage; /* NULL until this agent serves the node */

    struct plugin *plugin; /* NULL while another agent serves the node */
    struct kubelet kubelet;
    struct desk desk;
    struct rivals rivals;
    bool operator_has_cdi; /* the GPU Operator has switched the runtime to CDI */
    struct lease *lease;
    char *limiter; /* the host's copy of the library */

    void *parts[N_AGENT_PARTS]; /* their states; NULL for one that is switched off */
    bool in_charge;             /* it holds the lock, though there may be no driver to serve */
    int lock;
    struct timer *standby, *drain, *tidy;
    int64_t stopping_since, released_at;
    bool starts_again;
};

/* Runs until it is told to stop. 1 if the program is then to be executed again. */
int agent_run(const struct agent_options *options, struct error *err);

/*
 * Stops as for an upgrade, to start afresh. That is the one sure way to let go of NVML: unloading
 * it would pull it from under any thread that hangs in it.
 */
void agent_start_again(struct agent *agent);

/* Holds the Lease exactly while pods can be admitted. Call it when that may have changed. */
void agent_update_lease(struct agent *agent);

struct subject agent_subject(const struct agent *agent);

void inventory_start(struct agent *agent);
void inventory_update(struct agent *agent);
void inventory_publish(struct agent *agent);
bool inventory_hides(const struct agent *agent, const struct gpu *gpu); /* filterDevices does */
void links_refresh(struct agent *agent);

/*
 * Has kubelet write its checkpoint again. It takes the snapshot before the file's lock, so of two
 * writes at once the older can come last, and stay.
 */
void inventory_prod_kubelet(void *arg);
#define NO_DEVICE "none" /* what it lists for a moment */

/* Publishes the MiB of a card that processes which kerf did not place hold. */
void agent_set_outside(struct agent *agent, const char *uuid, int64_t memory);

void residents_start(struct agent *agent);
const struct pod *residents_find(const struct agent *agent, const char *uid);

/* Reads `foreign` anew from kubelet's checkpoint. */
void residents_find_foreign(struct agent *agent);

/* Starts the plugin that sells shares. */
void sharing_start(struct agent *agent);
void rivals_start(struct agent *agent);
