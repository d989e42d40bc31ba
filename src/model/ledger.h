/*
 * The one model of the cluster: nodes with their cards, pods, and the bookings that join them.
 *
 *     entry (a pod) --- booking --- node --- card.used
 *
 * A bound pod has one booking, which mirrors its annotation. An unbound pod may have holds:
 * bookings that exist only here and expire, between the choice of a node and the watch showing
 * the bind. A node's sums are recounted from its bookings whenever one of them changes.
 */
#pragma once

#include <uthash.h>

#include "model/memo.h"
#include "model/mix.h"
#include "model/offer.h"
#include "model/pod.h"
#include "model/spaces.h"

#define FOREVER INT64_MAX

struct booking {
    struct entry *entry;
    struct node *node;
    struct grants held; /* a hold's; those of a bound pod stay in the pod */

    int64_t expires;
    struct booking *prev, *next; /* on the node */
    struct booking *sibling;     /* of the same pod */
};

struct entry {
    struct pod *pod;
    struct booking *bookings;
    uint32_t epoch;  /* of the list in which it was last seen */
    int64_t expires; /* FOREVER once the watch has shown it */

    bool refused; /* no node had room when the ledger's `gains` was `refused_at` */
    uint64_t refused_at;
    int64_t woken_at;  /* when it was changed to have it tried again, unless it has been since */
    bool doubted;      /* it is worth a new try, whatever the gains */
    bool unserved;     /* the last batch of waiting pods found no means for it */
    uint64_t *allowed; /* a bit, by `node.number`, for each that kube-scheduler offered it then */
    size_t n_allowed_words;
    struct load charged; /* to its namespace */

    /* The UIDs of the pods that must go before its hold can be bound. They end with the hold. */
    struct strings victims;
    bool evicted;              /* it is another pod's victim, and has been told to go */
    int64_t spared_until;      /* its eviction was refused, so others are tried meanwhile */
    struct entry *prev, *next; /* among the unbound */
    UT_hash_handle hh;
};

/* A node stays while anything refers to it, even if its object is gone. */
struct node {
    /* What is read of every node for every pod comes first, to share a cache line. */
    uint64_t print;      /* of the offer and what is used: nodes with the same one cost the same */
    int64_t most_free;   /* MiB on one card */
    int64_t agent_until; /* when the agent's Lease runs out; FOREVER if there is none */
    bool agent_unready;  /* it has agent pods, and none is ready */
    struct offer offer;

    char *name;
    uint64_t offer_print; /* a hash of the offer, but for the cards' UUIDs */
    struct booking *bookings;
    struct host host_used;
    int64_t device_ids_used, tallies_used;
    uint64_t gained; /* the ledger's `gains` when this node last gained room */
    uint32_t number; /* small, and not used again for another */
    uint32_t epoch, lease_epoch;
    bool exists;
    UT_hash_handle hh;
};

/* A zeroed struct is an empty ledger. */
struct ledger {
    struct node *nodes;
    struct entry *entries, *unbound;
    struct space *spaces;
    struct mix mix;
    struct memo memo;
    uint64_t gains, quota_lifted;
    uint32_t nodes_made;
    bool has_refused;
    int32_t most_urgent; /* of the pods refused since none was unbound */

    /* Raise one when a list starts; its sweep then drops what the list did not show. */
    uint32_t node_epoch, pod_epoch, lease_epoch, rule_epoch[N_RULE_KINDS];
};

void ledger_done(struct ledger *ledger);

/* Pointers into the ledger last until it next changes. Keep names and UIDs instead. */
struct node *ledger_node(const struct ledger *ledger, const char *name);
struct entry *ledger_entry(const struct ledger *ledger, const char *uid);

/* Takes the offer's contents. A NULL offer says that the node is gone. */
void ledger_put_node(struct ledger *ledger, const char *name, struct offer *offer);
void ledger_sweep_nodes(struct ledger *ledger);

/* Records the agent's Lease: 0 if it is released, FOREVER if there is none. */
void ledger_put_lease(struct ledger *ledger, const char *name, int64_t until, int64_t now);
void ledger_sweep_leases(struct ledger *ledger, int64_t now);

/* Takes a pod as the watch shows it. Its holds stay until it shows up bound. */
struct entry *ledger_put_pod(struct ledger *ledger, struct pod *pod);

/* Takes a pod that the scheduler brought, which the watch may not have shown yet. */
struct entry *ledger_meet_pod(struct ledger *ledger, struct pod *pod, int64_t expires);
void ledger_remove_pod(struct ledger *ledger, const char *uid);
void ledger_sweep_pods(struct ledger *ledger);

/* Takes the grants' contents, and holds them for an unbound pod. */
struct booking *ledger_hold(struct ledger *ledger, struct entry *entry, struct node *node,
                            struct grants *grants, int64_t expires);

/* Drops an unbound pod's holds, but for `keep`, which may be NULL. */
void ledger_release(struct ledger *ledger, struct entry *entry, const struct booking *keep);

/* Drops holds that have run out, and pods that the watch never showed. */
void ledger_expire(struct ledger *ledger, int64_t now);

/* What a node has left of its own processors and memory. What it does not state is no limit. */
static inline struct host node_spare(const struct node *node)
{
    struct host all = node->offer.host, used = node->host_used;
    return (struct host){all.cpu ? all.cpu - used.cpu : INT64_C(1) << 56,
                         all.memory ? all.memory - used.memory : INT64_C(1) << 56};
}

/* Notes that the pod fits on none of these nodes, of which some may be NULL. */
void ledger_refuse(struct ledger *ledger, struct entry *entry, struct node *const *nodes,
                   size_t n_nodes);

/* Whether some refused pod might evict this one. */
static inline bool may_be_victim(const struct ledger *ledger, const struct pod *pod)
{
    return ledger->has_refused && (pod->loan || pod->priority < ledger->most_urgent);
}

/* Whether a refused pod's selectors, affinity, tolerations, processors and memory allowed it. */
static inline bool entry_may_run_on(const struct entry *entry, const struct node *node)
{
    return node->number / 64 < entry->n_allowed_words &&
           entry->allowed[node->number / 64] >> node->number % 64 & 1;
}

struct booking *entry_booking_on(const struct entry *entry, const struct node *node);

static inline const struct grants *booking_grants(const struct booking *booking)
{
    const struct pod *pod = booking->entry->pod;
    return pod->node ? &pod->grants : &booking->held;
}

/* What a booking holds of one card, or of all if `uuid` is NULL. */
static inline struct load booking_load(const struct booking *booking, const char *uuid)
{
    const struct pod *pod = booking->entry->pod;
    return grants_load(booking_grants(booking), uuid, pod->node && pod->started);
}

/* Adds a booking to what is used of a card, or with a `sign` of -1 takes it off. */
void card_count(struct card *card, const struct booking *booking, int sign);

/* Whether a slice is in use, booked or held. It need not exist yet. */
bool cut_is_busy(const struct node *node, const struct layout *layout, const struct cut *cut);

/*
 * Takes the contents of a plan that is being written to the node, so that no slice which it
 * destroys is booked before the watch shows it.
 */
void ledger_expect_plan(struct ledger *ledger, struct node *node, struct layouts *plan, int64_t id);
