/*
 * The fabric controller, which runs in `kerf control`.
 *
 * It watches ComposabilityRequests and ComposableResources, and has three work queues: one for
 * nodes, one for attach requests and one for parent requests. A change to a node or to a request
 * queues the others that it concerns. The decisions are made in plan/.
 *
 *   hooks.c      flags, informers, the webhook's check, metrics
 *   nodes.c      runs the state machine for each node, and carries out its actions
 *   requests.c   finalizers and statuses of first-generation requests and of ComposableResources
 *   parents.c    second-generation requests, which become ComposableResources
 *   inventory.c  attach requests for pods that wait
 *   published.c  follows the ResourceSlices and the claims of NVIDIA's DRA driver
 *   taints.c     keeps new claims of that driver off a node that is losing cards
 *   objects.c    writes to requests and ComposableResources
 */
#pragma once

#include "control/hooks.h"
#include "features/fabric/client/client.h"
#include "features/fabric/plan/inventory.h"
#include "features/fabric/plan/plugin.h"
#include "kube/informer.h"
#include "kube/queue.h"
#include "net/loop.h"

#define CRO_REQUESTS_PATH "/apis/" CRO_VERSION "/composabilityrequests"
#define CRO_RESOURCES_PATH "/apis/" CRO_VERSION "/composableresources"

enum { N_TAINT_VERSIONS = 3 };
enum { STATUS_MS = 300 }; /* steps that pass more quickly are not worth a write and an event */

/*
 * The controller's state for one node. When the Node is deleted `fabric_node.uid` becomes NULL, and
 * the state stays until the work that is running for it has ended.
 */
struct fabric_node_state {
    char *name;
    struct fabric_controller *controller;
    struct fabric_node fabric_node;
    struct fabric_retry_state retry;

    struct attach_action action; /* the action that is being carried out */
    struct work *work;           /* NULL between actions */

    /* The Node's resourceVersion before our last write, until the watch shows a newer version. */
    char *written_over;
    json_t *evicted;        /* by pod UID, when its eviction may be tried again */
    int64_t taint_again_at; /* when its DeviceTaintRule may be written again */

    /* The inventory's last plan for the node (struct inventory_node), and when that expires. */
    int64_t inventory_sizes[MAX_INVENTORY_MODELS], inventory_until;
    struct strings inventory_pods;
    UT_hash_handle hh;
};

struct published_feed {
    struct fabric_controller *controller;
    const struct published_source *source;
    struct informer *informer;
    json_t *homes; /* by key, the node that each object is about */
};

struct fabric_controller {
    struct control *control;
    struct fabric_client fabric;
    struct fabric_inventory *inventory;
    const char *inventory_label;
    int64_t step_timeout, idle_time, check_period;

    struct informer *request_informer, *resource_informer; /* both are stores */

    /* By UID, the status that was last written. The CRD may have dropped some of its fields. */
    json_t *statuses;
    struct fabric_node_state *nodes;
    struct queue *node_queue, *request_queue, *parent_queue;

    /* Nodes without kerf's agent may have NVIDIA's DRA driver. Else the rest is unused. */
    bool uses_dra;
    struct published_feed published_feeds[N_PUBLISHED_SOURCES];
    struct published_node *published_nodes;
    struct informer *taint_informers[N_TAINT_VERSIONS]; /* stores */
};

/* Whether all that a decision reads is current, and this replica may write. */
bool fabric_controller_may_act(const struct fabric_controller *controller);

void fabric_queue_all(struct fabric_controller *controller);

struct fabric_node_state *fabric_find_node(const struct fabric_controller *controller,
                                           const char *name);

/* Takes a Node from the watch. `node` is NULL if it is gone. */
void fabric_put_node(struct fabric_controller *controller, const char *name, const json_t *node);
work_fn fabric_sync_node;
struct object_ref fabric_node_ref(const struct fabric_node_state *state);

/* These start the informers that `uses_dra` needs. */
void fabric_follow_published(struct fabric_controller *controller);
void fabric_follow_taints(struct fabric_controller *controller);

bool fabric_knows_published(const struct fabric_controller *controller);
const struct published_cards *fabric_published(const struct fabric_node_state *state);

/* Creates or deletes the node's DeviceTaintRule. Returns true once it is as the record needs it. */
bool fabric_tend_taint(struct fabric_node_state *state);

/* The node's record, or the next record if that is being written. */
const struct fabric_record *fabric_latest_record(const struct fabric_node_state *state);

/* The state machine's input for the node, with no requests yet. */
struct attach_input fabric_attach_input(struct fabric_node_state *state);

/*
 * The object of an attach request, or NULL. `requester` is "namespace/name" for a first-generation
 * request, and the name for a ComposableResource.
 */
json_t *fabric_request_object(const struct fabric_controller *controller, const char *requester);
void fabric_load_request(const struct fabric_controller *controller, struct attach_request *request,
                         const char *requester, const json_t *object);

/* Whether the request names the node, or the node's record names the request. */
bool fabric_request_concerns(const struct fabric_node_state *state, const char *requester,
                             const json_t *object);

/* These queue the requests that concern a node, and the nodes that concern a request. */
void fabric_queue_requests_of(struct fabric_node_state *state);
void fabric_queue_nodes_of(struct fabric_controller *controller, const char *requester);
work_fn fabric_sync_request, fabric_sync_parent;

/* The hook `provision`: plans cards from the inventory for waiting pods. */
void fabric_provision(void *controller, struct pod_info **waiting, size_t count);
void fabric_try_batch(void *controller, struct pod_info **waiting, size_t count);

/* Fills in the inventory's attach requests for a node, and returns how many there are. */
size_t fabric_inventory_requests(struct fabric_node_state *state,
                                 struct attach_request requests[MAX_INVENTORY_MODELS]);

/* The object's API path, with `rest` appended. The caller frees it. */
char *cro_path(const json_t *object, const char *rest);
void cro_event(struct fabric_controller *controller, const json_t *object, bool warning,
               const char *reason, const char *text);

/*
 * These take `patch` and `status`. The first always takes over `work`. The others do so and return
 * true if they have to write, and return false if the object is already as wanted.
 */
void cro_patch(struct fabric_controller *controller, const json_t *object, json_t *patch,
               struct work *work);
bool cro_set_finalizer(struct fabric_controller *controller, const json_t *object, bool present,
                       struct work *work);
bool cro_set_status(struct fabric_controller *controller, const json_t *object, json_t *status,
                    bool warning, struct work *work);

/*
 * Writes to the object's status why kerf does not serve it, and lets it be deleted if it has
 * force_detach. With no fabric, kerf leaves alone an object that another operator has touched.
 */
void cro_decline(struct fabric_controller *controller, const json_t *object, const char *why,
                 struct work *work);

extern const struct control_hooks fabric_control;
extern const struct flag fabric_control_flags[];
