/*
 * What the ledger knows of a node that is cut into slices.
 *
 * The node's agent publishes the geometries that its cards have. Control writes a plan of those
 * that they are to have, with an ID, and the agent answers with that ID once the plan is applied or
 * has failed. Each slice is also a device of the kind MIG or MPS (kinds.h), so that pods are fitted
 * to slices as to any other device.
 *
 * A card takes no booking from the moment that control asks for another mode, or the agent wants
 * one, until the agent has published it in that mode.
 */
#pragma once

#include "core/hooks.h"
#include "features/partition/model/card_modes.h"

/* What such a node has, and what it is to have. */
struct partition_state {
    struct geometries geometries, plan;
    int64_t plan_id; /* 0 if there has been none */
    enum { PLAN_APPLIED, PLAN_PENDING, PLAN_FAILED } state;
    struct strings cordoned;  /* the cards that count as unhealthy for that reason alone */
    struct strings spec_keys; /* the keys of nos's annotations of the plan */

    /* counts.h. Both are NULL unless the counts are by hand; `counts` is set too if they lack a
     * copy. */
    json_t *counts, *own_counts;
    bool has_new_id; /* the plan's ID is neither applied nor failed */

    struct card_modes modes;
    char *modes_asked; /* control's annotation, or NULL */

    uint64_t fingerprint; /* of the annotations that it was read from; 0 if a write is expected */
};

/* Returns NULL for a node that has no slices, and no card that is changing its mode or may. */
struct partition_state *node_partitions(const struct node *node);

/* Whether control may change the mode of one of its cards. `node` may be NULL. */
static inline bool node_has_auto_cards(const struct node *node)
{
    return node && node->resources.has_devices_on_demand && node_partitions(node) &&
           card_modes_have_auto(&node_partitions(node)->modes);
}

/* False if no node has ever had such a card, which spares most clusters a look at each node. */
bool ledger_may_have_auto_cards(const struct ledger *ledger);

/*
 * Geometry number `index` of those that the node's cards have, followed by those that its automatic
 * cards could have. NULL after the last.
 */
const struct geometry *node_any_geometry(const struct node *node, size_t index);

/* Whether a pod or a claim has booked, or is assumed on, the card or a slice of it. */
bool card_is_allocated(const struct node *node, const char *uuid);

/* Whether the pod asks for MIG or MPS slices. */
static inline bool pod_has_partitions(const struct pod *pod)
{
    return pod->n_requests && pod->requests->resource && resource_profile(pod->requests->resource);
}

/* Whether a pod's constraints on models and UUIDs accept the card, and so its slices. */
bool geometry_is_wanted(const struct geometry *card, const struct constraints *constraints);

/* Whether this is a healthy MIG card that the node's last plan does not name. */
bool card_needs_first_plan(const struct partition_state *partitioning, const struct geometry *card);

/* Whether a slice is in use or allocated. It need not exist yet. */
bool partition_is_busy(const struct node *node, const struct geometry *geometry,
                       const struct partition *partition);

/* A slice that an ID names. It need not exist. */
struct named_partition {
    char profile[100];
    int32_t start;
};

/* The reverse of partition_id(). False unless the card could have that slice. */
bool partition_from_id(const struct geometry *card, const char *id, struct named_partition *ret);

/* It borrows the name of the profile. */
static inline struct partition partition_named(struct named_partition *name)
{
    return (struct partition){.profile = name->profile, .start = name->start};
}

/* Whether the card cannot have both: they overlap, or for MPS have the same number. */
bool partitions_collide(const struct geometry *card, const struct partition *a,
                        const struct partition *b);

/* Whether a placeholder, or a pod that has victims, is assumed on the node. */
bool node_has_held_space(const struct node *node);

/* Lists the slices of a card that these name, made or not, and returns their number. */
size_t partitions_held(const struct node *node, const struct geometry *card,
                       struct named_partition ret[MAX_PARTITIONS]);

/* The MiB of a slice. */
int32_t partition_memory(const struct geometry *card, const struct partition *partition);

/*
 * Takes the contents of a plan that is being written to the node, so that no slice which it
 * destroys is allocated before the watch shows the plan.
 */
void node_expect_plan(struct node *node, struct geometries *plan, int64_t id);

/* Likewise for the changes of mode that are being asked for: `asked` is the annotation, or NULL. */
void node_expect_modes(struct ledger *ledger, struct node *node, const char *asked);

/* Adds a node's MPS slices, or its MIG slices, as devices of `kind`. */
void partitions_add_devices(struct node_resources *resources, const struct device_kind *kind,
                            bool mps);

extern const struct ledger_hooks partition_ledger_hooks;
