/*
 * ResourceClaims in the ledger.
 *
 * A claim's booking is its allocation, whether or not a pod is bound. But quotas, budgets and
 * preemption count pods, so each allocated claim has one *holder*, among whose devices it counts:
 *
 *     the bound pod that uses it, or of several the one of highest priority;
 *     else the last such pod, which the ledger keeps until the claim is deallocated;
 *     else a pod that is no Pod (`is_claim`), as between the writes of a bind.
 *
 * An allocation that kube-scheduler made for a claim that asks only kerf has no holder until a pod
 * is bound with it. That allocator knows nothing of shares, so kerf's bind replaces its choice.
 */
#pragma once

#include "core/hooks.h"
#include "features/dra/model/booking.h"
#include "features/dra/model/pod_claims.h"
#include "features/dra/model/taints.h"

/* It stays while a pod names it, even if its object does not exist. */
struct claim {
    char *key; /* "NAMESPACE/NAME" */
    char *uid; /* NULL if it does not exist */
    int64_t version;
    struct claim_spec *spec; /* NULL once it is allocated, unless the allocation may be replaced */
    struct claim_booking booking;
    char *fault;                 /* in its booking */
    struct strings reserved_for; /* UIDs */
    bool is_allocated, has_other_devices, is_deleted;
    bool has_finalizer, has_finalizers; /* Kubernetes' own for claims in use; any */

    /*
     * For a while after pods have used it and it was deallocated. A pod that was deleted by force
     * may still be running, and kubelet would give its devices to the claim's next pod.
     */
    struct claim_booking last_booking;

    struct pod_info **users, *holder;
    size_t n_users;
    bool is_ahead; /* of the watch, by the reply to a call */
    bool is_kept;  /* from being freed */

    /* The controller's */
    bool is_busy;            /* a call about it is under way */
    bool is_being_cleared;   /* so no pod may join it */
    struct pod_info *writer; /* whose assumed devices that call writes */
    int64_t idle_since, released_at;

    struct claim *prev, *next; /* among the unused */
    UT_hash_handle hh;
};

struct claim_template {
    char *key;
    struct claim_spec *spec;
    UT_hash_handle hh;
};

struct dra_state {
    struct claim *claims;
    struct claim *unused; /* those with a booking, or a last one, that no live, bound pod uses */
    struct claim_template *templates;
    struct claim_spec *specs;
    struct device_classes classes;
    struct taint_rules taints;

    /* The distinct models of the cards that are cut into MIG slices, as of `resource_changes`. */
    const struct dra_model **mig_models;
    size_t n_mig_models;
    uint64_t models_read_at;
};

/* The module's state is a cache of objects, so a reader may be the one to add it. */
struct dra_state *dra_state_of(const struct ledger *ledger);

/* Each returns NULL if there is none. `key` is "NAMESPACE/NAME". */
struct claim *claims_find(const struct ledger *ledger, const char *key);
const struct claim_spec *templates_find(const struct ledger *ledger, const char *key);

static inline const char *claim_name(const struct claim *claim)
{
    return strchr(claim->key, '/') + 1;
}

/* The owners of the devices that it has, or else asks for; OWNER_UNKNOWN if it does not exist. */
unsigned claim_owners(const struct dra_state *state, const struct claim *claim);

/* Takes a claim from the reply to a call, unless the watch has shown a later version. */
void claims_put_reply(struct ledger *ledger, const char *key, const json_t *object);

/* Drops the claim's `last_booking`. */
void claim_forget_last(struct ledger *ledger, struct claim *claim);

/* Makes the pod a user of its claims, and fills in `claim` for each of its uses. */
void claims_link(struct ledger *ledger, struct pod_info *info, const struct pod *pod);

/* The variant that the pod was last given. It outlasts each version of the pod. */
size_t *claims_variant_of(struct pod_info *info);

/* Whether it is a live Pod, as opposed to one that the ledger only keeps or made up. */
bool user_is_real(const struct pod_info *info);

/* Whether a live, bound pod uses the claim's devices. */
static inline bool claim_is_in_use(const struct claim *claim)
{
    return claim->holder && user_is_real(claim->holder);
}

/* The unbound pod that is assumed with devices for the claim, or NULL. */
struct pod_info *claim_carrier(const struct claim *claim);

enum claim_state { CLAIM_PENDING, CLAIM_ALLOCATED, CLAIM_IN_USE, N_CLAIM_STATES };
extern const char *const claim_state_names[N_CLAIM_STATES];
enum claim_state claim_state_of(const struct claim *claim);

/* Ends the controller's call about the claim, after which it and its `writer` may be freed. */
void claim_end_call(struct ledger *ledger, struct claim *claim);

/* Ledger hooks */
extern const struct ledger_source dra_sources[];
bool claims_keep_pod(struct ledger *ledger, struct pod_info *info);
void claims_pod_put(struct ledger *ledger, struct pod_info *info);
void claims_pod_removed(struct ledger *ledger, struct pod_info *info);
void claims_node_put(struct ledger *ledger, struct node *node);
