/*
 * How a module takes part in `kerf agent`.
 *
 * The hooks of the first group get the state that `start` returned, and are not called for a module
 * that is switched off. They are called from the last row of the table of modules to the first,
 * because later modules are nearer to the hardware: whether a card is on the node at all is settled
 * before how it is divided, and that before what is done with its idle time.
 *
 * The hooks of the second group are always called, since pods from before a module was switched off
 * may still be running. Any hook but `start` may be NULL.
 */
#pragma once

#include "agent/agent.h"

/* What one sample of a card shows. Its owners are all its users that are not revocable. */
struct card_activity {
    bool owner_ran;    /* its load or its limiter says so */
    bool owner_hidden; /* for some owner, neither would show it if it ran */
    bool knows_loads;  /* the driver gives each process's load */
    bool has_revocable;
    unsigned card_load; /* percent */
};

struct agent_hooks {
    /* Returns the state, or NULL on failure. Another agent may still be serving the node. */
    void *(*start)(struct agent *agent, struct error *err);

    /* The agent is now in charge, and has its Node. There may be no driver. */
    void (*take_over)(void *state);

    /* The rest of the first group is called only after `take_over`. */

    void (*node_changed)(void *state);

    /* The back end has asked its cards again, so their facts or their health may have changed. */
    void (*cards_changed)(void *state);

    /* A live pod came or changed. `object` is in `pod_mask`, or NULL if the pod is gone. */
    void (*pod_changed)(void *state, const char *uid, const json_t *object);

    /* A list of the node's pods has ended, and `pod_changed` has been called for all of it. */
    void (*pods_synced)(void *state);

    /* A claim has been prepared or unprepared: see claims.h. */
    void (*claims_changed)(void *state);

    /* Why a card must not be offered for shares, or NULL. Call inventory_update() on a change. */
    const char *(*withholds)(void *state, const char *uuid);

    /* Whether a card on offer is to take no more shares. Call node_publish() on a change. */
    bool (*closes)(void *state, const char *uuid);

    /*
     * Why a device of the module's that kubelet gave to a container can no longer serve it, as
     * words that follow its name. NULL if it is sound, if that is not known, or for another's
     * resource. `resource` is NULL for a claim's slice.
     */
    const char *(*why_lost)(void *state, const char *resource, const char *id);

    /* While this is true, the Lease is not held. Call agent_update_lease() on a change. */
    bool (*is_unready)(void *state);

    /* While this is true, a stop is put off, for up to 15 s. */
    bool (*is_busy)(void *state);

    /* Adds the annotations that the Node should have, and null for those that it should not. */
    void (*annotate)(void *state, json_t *annotations);

    /* By the wall clock: when a container last ran a kernel, or else started. 0 if not known. */
    int64_t (*active_at)(void *state, const char *uid, const char *container);

    void (*metrics)(void *state, struct buf *out);

    /* The loop has ended. */
    void (*stop)(void *state);

    /* The second group. `card` is the modules' state on a card, for as long as it is on offer. */

    /* The module's annotation of the Node, which is removed while the module is off. */
    const char *annotation;

    void (*card_sampled)(struct states *card, const struct card_activity *activity, int64_t now);

    /* Whether containers with revocable shares of the card must stand still now. */
    bool (*pauses_revocable)(const struct states *card, int64_t now);
};

/* Starts the modules that options.without does not name. */
int agent_start_modules(struct agent *agent, struct error *err);

/* Visits the running modules that have this hook of the first group, as `hooks` and `state`. */
#define for_each_agent_hook(owner, hook)                                           \
    for (size_t module_at = MAX_MODULES; module_at-- > 0;)                         \
        for (void *state = (owner)->module_states[module_at]; state; state = NULL) \
            for (const struct agent_hooks *hooks = modules[module_at]->agent;      \
                 hooks && hooks->hook; hooks = NULL)

/* For the back end, which reaches the modules only through these hooks. */
const char *agent_hooks_why_lost(const struct agent *agent, const char *resource, const char *id);
int64_t agent_hooks_active_at(const struct agent *agent, const char *uid, const char *container);
void agent_hooks_card_sampled(struct states *card, const struct card_activity *activity,
                              int64_t now);
bool agent_hooks_pause_revocable(const struct states *card, int64_t now);
