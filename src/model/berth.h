/* A Node object as a place for cards from the fabric, and the patch that a step makes to it. */
#pragma once

#include "model/journal.h"
#include "model/settings.h"

/* The amounts by which a request can choose among nodes. */
enum { BERTH_CPU, BERTH_MEMORY, BERTH_STORAGE, BERTH_PODS, N_BERTH_AMOUNTS };

/* Any text but the name may be NULL. */
struct berth {
    char *name, *uid, *version, *system_uuid;
    bool cordoned, ready;
    bool in_pool;                      /* it has the label that the pool asks for */
    int64_t capacity[N_BERTH_AMOUNTS]; /* thousandths of a core, bytes, bytes, pods */
    int64_t count, usable;             /* kubelet's capacity and allocatable of cards */
    char *product;                     /* the model, by NVIDIA's label */
    char *reservation, *releases, *labels[N_DAEMONS];

    struct journal journal;
    struct report report;
    char *fault; /* why the journal cannot be read; nothing is done to such a node */
};

/* Fills a zeroed struct from a Node in `node_shape`. `pool_label` is KEY=VALUE, or empty. */
void berth_read(struct berth *berth, const json_t *node, const struct settings *settings,
                const char *pool_label);
void berth_done(struct berth *berth);

/*
 * The merge patch that stores `next`, and with it makes or undoes what `next` says of the
 * reservation, the cordon, the daemons' labels and the cards that take no new pods. It holds only
 * for this version of the Node.
 */
json_t *berth_patch(const struct berth *berth, const struct journal *next);
