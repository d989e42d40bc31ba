/*
 * `kerf plugin KIND`: offers what a kind's scanner finds, as one device plugin for each type.
 *
 *   server.c    the plugins, the start and the stop
 *   answers.c   what they say
 *   idle.c      gives back the memory that calls to the API server took
 *   node.c      the API server, for the kinds that need it
 */
#pragma once

#include "agent/desk.h"
#include "device/intel/kinds.h"

struct server_options {
    const char *kubeconfig, *node, *kubelet_dir, *kubelet_ca;
};

struct server {
    struct server_options options;
    struct intel_setup *setup;
    struct wares wares;
    struct counter **counters;
    size_t n_counters;
    bool scanned, stopping;
    struct timer *stop, *release, *wait;
    uint64_t requests_at_release; /* of the API server, when pages were last given back */
    int64_t stop_by;

    /* Kept by node.c */
    bool connected;
    struct kube kube;
    struct mirror node;
    struct queue *writes;
    struct settings settings;
    struct kubelet kubelet;
};

/* Runs until it is told to stop. */
int server_run(struct intel_setup *setup, const struct server_options *options, struct error *err);

/* Connects if the kind needs to and can, and calls `ready` when the setup is final. */
int node_start(struct server *server, void (*ready)(struct server *server), struct error *err);

/* Brings the Node in step with the wares. */
void node_update(struct server *server);
bool node_is_in_step(const struct server *server);
