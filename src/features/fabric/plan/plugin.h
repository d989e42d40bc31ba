/* The scheduling cycle's step "attach": could cards from the inventory make room for a pod? */
#pragma once

#include "features/fabric/plan/inventory.h"
#include "sched/plugin.h"

/* What the plugin knows of the inventory. Control and `kerf why` each fill it in. */
struct fabric_context {
    struct fabric_inventory inventory;

    /* In control: plans for these pods with what the controller knows, and changes nothing. */
    void (*try_batch)(void *controller, struct pod_info **waiting, size_t count);
    void *controller;

    /* In `kerf why`, a plan is made from these instead. They are borrowed. */
    const struct settings *settings;
    const json_t *nodes; /* the Node objects, by name */

    /* KEY=VALUE of the nodes that may get cards from the inventory, or NULL. It is owned. */
    char *node_label;
};

/* Returns the ledger's context, which starts with an empty inventory. */
struct fabric_context *fabric_context_of(struct ledger *ledger);

extern const struct sched_plugin fabric_plugin;
