/*
 * "So many cards of this model on that node": what the state machine serves. A first-generation
 * ComposabilityRequest is one claim. A second-generation one has a ComposableResource, which is a
 * claim of one card, for each of its cards. The pool makes claims too.
 */
#pragma once

#include "model/berth.h"

#define CRO_VERSION "cro.hpsys.ibm.ie.com/v1alpha1"
#define CRO_FINALIZER "com.ie.ibm.hpsys/finalizer"
#define CRO_PARENT "app.kubernetes.io/managed-by" /* a label */

/* The UID of the Node whose journal has the object's cards. Another Node must take them over. */
#define CLAIM_NODE_UID "kerf.io/node-uid"
#define CLAIM_CARDS "kerf.io/cards" /* the UUIDs of cards that were attached with no record */
#define CLAIM_FORCE "kerf.io/force-detach"

/* The texts are lent by the object. */
struct claim {
    const char *owner; /* as the journal names it */
    const char *name, *node, *model;
    int64_t size;
    bool force;
    const char *named;       /* CLAIM_CARDS, or NULL */
    bool frozen;             /* its cards stay as they are, and it gets no more */
    struct guests inherited; /* attached before this Node's journal knew of the claim */
    struct error problem;    /* why it cannot be served; empty if it can */
};

/* A second-generation request. The texts are lent. */
struct demand {
    const char *name, *model, *target;
    int64_t size, least[N_BERTH_AMOUNTS];
    bool force, spread;
    struct error problem;
};

/* What the three kinds are read for. */
extern const struct json_shape claim_shape[];

static inline bool is_demand(const json_t *object)
{
    return json_at(object, "spec", "resource");
}

static inline bool is_leaving(const json_t *object)
{
    return json_text_at(object, "metadata", "deletionTimestamp");
}

bool has_finalizer(const json_t *object);

/* The node that a first-generation request or a ComposableResource names; may be empty. */
const char *claim_node(const json_t *object);

/* Reads either of those two. `berth` is that node's, or NULL. */
void claim_read(struct claim *claim, const char *owner, const json_t *object,
                const struct berth *berth);
void claim_done(struct claim *claim);

/* How far a claim has come. */
struct progress {
    int64_t attached;   /* cards that pods can use */
    struct guests held; /* on its own node */
    bool busy;          /* some node still has a card of its, or a change for it */
    bool changing;      /* a card is coming or going, or should be going */
    bool troubled;
    struct error note;
};

void progress_done(struct progress *progress);

/* The `status` for an object of either kind. */
json_t *claim_status(const struct claim *claim, const json_t *object,
                     const struct progress *progress);

/* Its `status`, with nothing changed but that it says this. */
json_t *unserved_status(const json_t *object, const char *why);

void demand_read(struct demand *demand, const json_t *object);

/* The webhook's rules. `others` holds the stored requests by name. */
int demand_check(const json_t *object, json_t *others, struct error *err);
