/*
 * An attach request says "so many cards of this model on that node". It is all that the state
 * machine knows of who wants cards.
 *
 * A first-generation ComposabilityRequest is one attach request. A second-generation one is a
 * parent request: it has a ComposableResource for each of its cards, and each of those children is
 * an attach request for one card. The inventory makes attach requests too, for waiting pods.
 */
#pragma once

#include "features/fabric/model/fabric_node.h"

#define CRO_VERSION "cro.hpsys.ibm.ie.com/v1alpha1"
#define CRO_FINALIZER "com.ie.ibm.hpsys/finalizer"
#define CRO_PARENT "app.kubernetes.io/managed-by" /* a child's label that names its parent */

/* The UID of the Node whose record has the object's cards. A new Node must take them over. */
#define REQUEST_NODE_UID "kerf.io/node-uid"
#define REQUEST_CARDS "kerf.io/cards" /* the UUIDs of cards that were attached with no record */
#define REQUEST_FORCE "kerf.io/force-detach"

/* The strings are borrowed from the object. */
struct attach_request {
    const char *requester; /* the request's key, by which records name it */
    const char *name, *node, *model;
    int64_t size;
    bool force;
    const char *named;               /* REQUEST_CARDS, or NULL */
    bool frozen;                     /* its cards stay as they are, and it gets no more */
    struct attached_cards inherited; /* attached before this Node's record knew of the request */
    struct error problem;            /* why it cannot be served; empty if it can */
};

/* A second-generation ComposabilityRequest. The strings are borrowed from the object. */
struct parent_request {
    const char *name, *model, *target;
    int64_t size;
    int64_t least[N_CAPACITIES]; /* the capacity that a node must have */
    bool force;
    bool one_per_node;    /* the policy "differentnode" */
    struct error problem; /* why it cannot be served; empty if it can */
};

/* The fields that are read of requests of both generations, and of ComposableResources. */
extern const struct field_mask cro_mask[];

/* The CRDs let an object have no spec, as the operator's own samples have none. */
static inline bool cro_is_resource(const json_t *object)
{
    return json_at(object, "spec", "type") ||
           streq(json_text_at(object, "kind"), "ComposableResource");
}

static inline bool cro_is_parent(const json_t *object)
{
    return json_at(object, "spec", "resource") ||
           (streq(json_text_at(object, "kind"), "ComposabilityRequest") &&
            !json_at(object, "metadata", "namespace"));
}

static inline bool cro_is_deleted(const json_t *object)
{
    return json_text_at(object, "metadata", "deletionTimestamp");
}

bool cro_has_finalizer(const json_t *object);

/* The node that a first-generation request or a ComposableResource names; may be empty. */
const char *cro_target_node(const json_t *object);

/* Reads either of those two kinds. `fabric_node` is the node that the object names, or NULL. */
void attach_request_read(struct attach_request *request, const char *requester,
                         const json_t *object, const struct fabric_node *fabric_node);
void attach_request_done(struct attach_request *request);

/* Adds the fields of a first-generation request that nothing reads, as a comma list. */
void cro_list_ignored(const json_t *object, struct buf *out);

/* How far an attach request has come. */
struct attach_progress {
    int64_t attached;            /* cards that pods can use */
    struct attached_cards cards; /* its cards on the node that it names */
    bool busy;                   /* some node still has a card or a change for it */
    bool changing;               /* a card is coming or going, or should be going */
    bool troubled;               /* the note is worth a warning */
    struct error note;           /* what the request waits for, or what is wrong */
};

void attach_progress_done(struct attach_progress *progress);

/* Returns the `status` for a first-generation request or a ComposableResource. */
json_t *attach_request_status(const struct attach_request *request, const json_t *object,
                              const struct attach_progress *progress);

/* Returns the object's present `status`, with `why` as its message or error. */
json_t *cro_declined_status(const json_t *object, const char *why);

void parent_request_read(struct parent_request *parent, const json_t *object);

/* The webhook's check that a request does not conflict with `others`, the stored ones by name. */
int parent_request_check(const json_t *object, json_t *others, struct error *err);
