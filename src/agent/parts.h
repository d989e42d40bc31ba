/* The features of the agent that can be switched off. Each is one row of the table in parts.c. */
#pragma once

#include "agent/agent.h"
#include "base/flags.h"

/* All but `name` and `start` may be NULL. The hooks get what `start` yielded. */
struct agent_part {
    const char *name;
    const struct flag *flags; /* for `kerf agent`; ends with a zeroed row */

    /* Called at start-up, perhaps while another agent still serves the node. */
    void *(*start)(struct agent *agent, struct error *err);

    /* This agent is now the node's only one, and has its Node. There may be no driver. */
    void (*take_over)(void *state);

    /* The rest come only after take_over. */
    void (*node_changed)(void *state);
    void (*cards_changed)(void *state); /* agent->gpus */

    /* Any live pod of the node, in `pod_shape`. No object if it is gone; no UID after a list. */
    void (*pod_changed)(void *state, const char *uid, const json_t *object);

    /* Why a card must not be offered for sharing, or NULL. inventory_update() asks again. */
    const char *(*withholds)(void *state, const struct gpu *gpu);

    /* Whether a card that is still offered is to take no more shares. */
    bool (*closes)(void *state, const char *uuid);

    /* While it is true, the Lease is not held. agent_update_lease() asks again. */
    bool (*is_unready)(void *state);

    /* While it is true, a stop is put off, for up to 15 s. */
    bool (*is_busy)(void *state);

    /* Adds the annotations that the Node should have; null for none. See inventory_publish(). */
    void (*annotate)(void *state, json_t *annotations);

    void (*metrics)(void *state, struct buf *out);
    void (*stop)(void *state);
};

extern const struct agent_part slices_agent_part, lend_agent_part, fabric_agent_part;
extern const struct agent_part *const agent_parts[N_AGENT_PARTS];

/* Starts those that options.without does not name. */
int agent_parts_start(struct agent *agent, struct error *err);

/* Visits the running parts that have this hook, as `part` and `state`. */
#define for_each_agent_part(agent, hook)                                              \
    for (size_t part_at = 0; part_at < N_AGENT_PARTS; part_at++)                      \
        for (const struct agent_part *part = agent_parts[part_at]; part; part = NULL) \
            for (void *state = (agent)->parts[part_at]; state && part->hook; state = NULL)
