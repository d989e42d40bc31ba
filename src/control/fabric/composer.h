/*
 * The part of control that attaches cards from a fabric.
 *
 *   part.c      flags, hooks, metrics
 *   posts.c     runs the state machine for each node
 *   claims.c    finalizers and statuses of first-generation requests and of ComposableResources
 *   demands.c   second-generation requests, which become ComposableResources
 *   pool.c      claims for pods that wait
 *   objects.c   writes to those objects
 */
#pragma once

#include "control/parts.h"
#include "fabric/fabric.h"
#include "kube/queue.h"
#include "kube/shelf.h"
#include "plan/pool.h"

#define REQUESTS "/apis/" CRO_VERSION "/composabilityrequests"
#define RESOURCES "/apis/" CRO_VERSION "/composableresources"

enum { STATUS_MS = 300 }; /* steps that pass more quickly are not worth a write and an event */

/* A node. It stays, with no `berth.uid`, while work for one that is gone still runs. */
struct post {
    char *name;
    struct composer *composer;
    struct berth berth;
    struct recall recall;

    struct move move;  /* the one being carried out */
    struct work *work; /* NULL between moves */
    char
        *written_over; /* the Node's version before our last write, until the watch shows a newer */
    json_t *evicted;   /* by pod UID, when it may be asked again */

    int64_t pool_sizes[MAX_POOL_MODELS], pool_until;
    struct strings pool_pods;
    UT_hash_handle hh;
};

struct composer {
    struct control *control;
    struct fabric fabric;
    struct pool pool;
    const char *pool_label;
    int64_t patience, idle_time, check_period;

    struct shelf requests, resources;
    json_t *statuses; /* by UID, the last that was written, of which the CRD may keep only part */
    struct post *posts;
    struct queue *post_queue, *claim_queue, *demand_queue;
};

int64_t wall_ms(void);

/* Whether all that a decision reads is current, and this replica may write. */
bool composer_may_act(const struct composer *composer);

struct post *post_find(const struct composer *composer, const char *name);
void post_put(struct composer *composer, const char *name, const json_t *node);
work_fn post_run;

/* The journal, or the next one if that is being written. */
const struct journal *post_journal(const struct post *post);

/* With no claims yet. */
struct scene post_scene(struct post *post);

/* A claim's key is its owner in the journal: "namespace/name", or a ComposableResource's name. */
json_t *claim_object(const struct composer *composer, const char *owner);
void claim_load(const struct composer *composer, struct claim *claim, const char *owner,
                const json_t *object);

/* Whether the claim names the node, or the node's journal names the claim. */
bool concerns(const struct post *post, const char *owner, const json_t *object);

/* Looks again at the claims, and the nodes, that have to do with the other. */
void wake_claims_of(struct post *post);
void wake_posts_of(struct composer *composer, const char *owner);
work_fn claim_run, demand_run;

void pool_serve(void *arg, struct entry **waiting, size_t count);

/* Fills in the pool's claims on a node, and yields how many there are. */
size_t pool_claims(struct post *post, struct claim claims[MAX_POOL_MODELS]);

/* The caller frees it. */
char *object_path(const json_t *object, const char *rest);
void object_event(struct composer *composer, const json_t *object, bool warning, const char *reason,
                  const char *text);

/* Each of these that yields true has taken over the work. They take `patch` and `status`. */
void object_patch(struct composer *composer, const json_t *object, json_t *patch,
                  struct work *work);
bool object_set_finalizer(struct composer *composer, const json_t *object, bool present,
                          struct work *work);
bool object_set_status(struct composer *composer, const json_t *object, json_t *status,
                       bool warning, struct work *work);

/*
 * Says why kerf does not serve the object; force lets such a one be deleted. With no fabric it
 * stays out of the way of an operator that has one.
 */
void object_decline(struct composer *composer, const json_t *object, const char *why,
                    struct work *work);
