/* What the fabric feature reads from a Node object, and the patch that a step makes to it. */
#pragma once

#include "core/settings.h"
#include "features/fabric/model/agent_report.h"
#include "features/fabric/model/record.h"

/* The amounts by which a request can choose among nodes. */
enum { CAPACITY_CPU, CAPACITY_MEMORY, CAPACITY_STORAGE, CAPACITY_PODS, N_CAPACITIES };

/* Any string but the name may be NULL. */
struct fabric_node {
    char *name, *uid, *version, *system_uuid;
    bool cordoned, ready;
    bool may_use_inventory;         /* its labels let it get cards from the inventory */
    int64_t capacity[N_CAPACITIES]; /* thousandths of a core, bytes, bytes, pods */
    int64_t count, usable;          /* kubelet's capacity and allocatable of the cards' IDs */
    int64_t replicas;               /* IDs for each card, by NVIDIA's label; 0 if it is absent */
    char *product;                  /* the model, by NVIDIA's label */
    char *reservation;              /* the label NODE_RESERVATION */
    char *releases;          /* the annotation NODE_RELEASE: the cards that take no new pods */
    char *labels[N_DAEMONS]; /* the values of the daemons' labels */

    struct fabric_record record;
    struct fabric_report report;
    char *fault; /* why the record cannot be read; nothing is done to such a node */
};

/* Fills a zeroed struct from a Node in `node_mask`. `inventory_label` is KEY=VALUE, or empty. */
void fabric_node_read(struct fabric_node *fabric_node, const json_t *node,
                      const struct settings *settings, const char *inventory_label);
void fabric_node_done(struct fabric_node *fabric_node);

/*
 * Returns the merge patch that stores the record `next`. The same patch makes or undoes what `next`
 * says of the reservation, the cordon, the daemons' labels and the cards that take no new pods. It
 * names the Node's resourceVersion, so it fails if the Node has changed since it was read.
 */
json_t *fabric_node_patch(const struct fabric_node *fabric_node, const struct fabric_record *next);
