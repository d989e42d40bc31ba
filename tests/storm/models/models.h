/*
 * The rest of the cluster. Each model acts through the API server, as its original does.
 *
 *   election.c      kube-scheduler's Lease
 *   scheduler.c     kube-scheduler's queue, filters and calls
 *   nodes.c         machines, cards, and the Node objects
 *   agent.c         what kerf's agent publishes
 *   partitions.c    its part in a re-cut
 *   fabric.c        a Sunfish fabric, and the agent's part in an attach or a detach
 *   kubelet.c       admits, runs and stops pods; the agent's part in a resize
 *   controllers.c   kube-controller-manager: disruption budgets, claims, orphaned pods
 *   workloads.c     users, and their workloads' controllers
 *   manifests.c     the objects that they write
 */
#pragma once

#include "checks/facts.h"
#include "replica/replica.h"

enum { N_TEAMS = 3, N_NODES = 4, LARGEST_CARD = 40000, N_FABRIC_CARDS = 3, FABRIC_CARD = 24000 };

#define FABRIC_MODEL "Fabric"
#define FABRIC_RECORD_KEY "kerf.io/fabric"

extern const char *const teams[N_TEAMS];

void schedulers_start(void);

/* The replica whose kube-scheduler took the Lease last, or NULL. */
struct replica *schedulers_leader(void);

/* It starts again by itself. False if it was not running. */
bool scheduler_end(struct replica *replica, bool releases_lease);
void scheduler_freeze(struct replica *replica, int64_t until);

/* A bind comes late or never, with no word to the extender, as after a plugin's PreBind. */
bool schedulers_upset_bind(void);

enum node_trouble {
    CARD_IS_UNHEALTHY,
    CARD_IS_GONE,
    CARD_IS_CORDONED,
    N_CARD_TROUBLES,
    AGENT_IS_AWAY = N_CARD_TROUBLES,
    NODE_IS_DOWN,
    NODE_IS_DELETED,
    N_NODE_TROUBLES,
};

struct model_node {
    char name[8];
    int slots, cpu;
    bool has_partitions;
    int64_t until[N_NODE_TROUBLES];
    int64_t troubled_until; /* the last time at which it could not take a pod, for any cause */
    int64_t renew_at, down_since;
    json_t *resize_answers;
    const char *applied_plan, *failed_plan;
};

struct model_card {
    char uuid[UUID_SIZE];
    int memory;
    struct model_node *node; /* on whose bus it is; NULL in the fabric */
    bool is_fabrics, is_in_driver, is_withheld, is_idle;
    int64_t until[N_CARD_TROUBLES];
    struct model_partition {
        const struct partition_profile *profile; /* NULL if none starts here */
        bool is_listed;
    } partitions[N_POSITIONS];
};

extern struct model_node model_nodes[N_NODES];
extern struct model_card model_cards[4 * N_NODES + N_FABRIC_CARDS];
extern size_t n_model_cards;

void nodes_start(void);
struct model_node *model_node_named(const char *name);
bool node_has(const struct model_node *node, enum node_trouble trouble);
bool node_runs_agent(const struct model_node *node);

/* The node's next card after `last`, which is NULL at first, of those that its driver shows. */
struct model_card *node_next_card(const struct model_node *node, const struct model_card *last);
bool card_is_healthy(const struct model_card *card);

/* Whether the agent can give a container this card or slice. */
bool node_has_device(const struct model_node *node, const char *id);

/* Whether a pod that has yet to end has booked a device whose id starts so. */
bool node_uses_device(const struct model_node *node, const char *id, bool only_running);

/* One round of the agent. The others take their steps in it, and add to what it publishes. */
void agent_keep(struct model_node *node, const json_t *object);
void agent_write_lease(const struct model_node *node, const char *holder);
void agent_keep_partitions(struct model_node *node, const json_t *object, json_t *annotations,
                           json_t *allocatable);
void fabric_keep(struct model_node *node, const json_t *object, json_t *annotations);

/* A JSON string with the text of `value`, which it takes. */
json_t *as_text(json_t *value);

/* The fabric manager's answer to a request. */
struct api_reply fabric_serve(const json_t *body);

/* Gives some node the trouble. False if it has that already. */
bool nodes_trouble(enum node_trouble trouble, int64_t ms);

void kubelets_start(void);
void controllers_start(void);

void workloads_start(void);

/* No workload comes or ends any more, but the controllers still replace pods. */
void workloads_hold_still(void);

/* Nor do they do that. */
void workloads_stop(void);
bool workloads_force_delete(void);

/* A pod of the highest priority, for that card alone. */
void workloads_add_probe(const char *namespace, const char *uuid, int memory, int cores);
bool workloads_are_creating(void);
