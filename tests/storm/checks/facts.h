/*
 * The stored objects, read into structs for the checks and the models. None of the product's
 * readers is used, so that a fault in one cannot hide itself.
 */
#pragma once

#include "apiserver/api.h"

#define CARDS_KEY "hami.io/node-nvidia-register"
#define BOOKING_KEY "hami.io/vgpu-devices-allocated"
#define PARTITIONS_BOOKING_KEY "kerf.io/devices-allocated"
#define CORDON_KEY "hami.io/device-cordon"
#define HELD_ROOM_KEY "kerf.io/held-room"
#define BORROWER_LABEL "koordinator.sh/qosClass"
#define POD_GROUP_LABEL "scheduling.x-k8s.io/pod-group"
#define GANG_PREFIX "gang.scheduling.koordinator.sh/"
#define CLAIM_URL "/apis/resource.k8s.io/v1/namespaces/%s/resourceclaims"
#define POD_URL "/api/v1/namespaces/%s/pods/%s"

enum { MOST_CARDS = 8, UUID_SIZE = 48, N_PROFILES = 4, N_POSITIONS = 8 };

/* Of an A100-40GB. `memory` is what quotas count; `starts` has a bit for each position. */
extern const struct partition_profile {
    const char *name;
    int memory, compute, size, most;
    unsigned starts;
} partition_profiles[N_PROFILES];

struct partition_place {
    const struct partition_profile *profile;
    int start;
};

/* Reads UUID-PROFILE-START. It is zeroed for the UUID of a card. */
struct partition_place partition_place_of(const char *id);
unsigned place_positions(struct partition_place place);

struct stored_booking {
    struct stored_share {
        char uuid[UUID_SIZE];
        int memory, cores;
    } shares[MOST_CARDS];
    int count;
    bool is_loan;
};

/* It lasts as long as the episode. */
struct pod_facts {
    const json_t *object; /* the last version */
    const char *uid, *namespace, *name, *node;
    int priority, cpu;
    int n_cards, memory, cores;              /* what it asks for; no memory means all of a card's */
    const struct partition_profile *profile; /* if it asks for a slice */
    bool may_preempt, is_borrower, is_movable, is_guarded;
    const char *gang; /* or NULL */
    int gang_minimum;
    bool wants_claim;
    const char *claim; /* its name, once there is one */

    struct stored_booking booking; /* in its annotation */
    bool is_running, is_leaving, has_ended, is_gone, was_evicted;
    bool eviction_met_fault;
    int64_t created_at, bound_at, waited_until, lived_until; /* the last two NO_TIME at first */
    int64_t eviction_asked_at, eviction_known_as_of;

    struct pod_on_node { /* kubelet's and the agent's own */
        int64_t admit_at, stop_at, answer_at, answered_order;
        int limit;
        bool must_succeed;
    } on_node;
    const char *last_bind_node;

    struct pod_facts *prev, *next; /* among those that are stored */
    struct pod_facts *older;       /* among all */
};

extern struct pod_facts *stored_pods, *newest_pod;

#define for_each_pod(pod) for (struct pod_facts * (pod) = stored_pods; pod; (pod) = (pod)->next)

struct pod_facts *facts_of(const json_t *pod);
struct pod_facts *facts_by_uid(const char *uid);

/* Call it with each change of a pod, before anything else hears of it. */
struct pod_facts *facts_take(const struct store_change *change);

bool facts_waits(const struct pod_facts *pod);

/* Bound, and neither leaving nor ended. */
bool facts_is_settled(const struct pod_facts *pod);
bool facts_are_one_gang(const struct pod_facts *a, const struct pod_facts *b);
bool facts_share_claim(const struct pod_facts *a, const struct pod_facts *b);

/* Its own booking, or that of its claim. */
struct stored_booking facts_booking(const struct pod_facts *pod);

struct stored_booking booking_from_text(const char *text);
struct stored_booking booking_of_claim(const json_t *claim);
const char *claim_node(const json_t *claim);

struct card_facts {
    char uuid[UUID_SIZE];
    int memory, cores, slots;
    bool is_usable, is_idle, has_partitions, partitions_overlap;
    unsigned used_positions;
    int used_memory, used_cores, used_slots, n_loans;
};

struct node_facts {
    const json_t *object;
    const char *name;
    struct card_facts cards[MOST_CARDS];
    int n_cards, free_cpu;
};

/* For a what-if: whether a pod's booking is to be left out. */
typedef bool pod_test_fn(const struct pod_facts *pod, const void *arg);

/* With what is booked there. `is_left_out` may be NULL. */
struct node_facts node_facts_read(const json_t *object, pod_test_fn *is_left_out, const void *arg);
struct card_facts *node_facts_card(struct node_facts *node, const char *uuid);
void card_facts_book(struct card_facts *card, int memory, int cores);

/* kube-scheduler's filters, but for CPU. */
bool node_admits(const json_t *node, const json_t *pod);

/* The MiB that a namespace has booked. */
int namespace_memory(const char *namespace, bool with_loans);

/* What its ResourceQuota and its ElasticQuota say, in MiB. Each is `absent` without one. */
int namespace_quota(const char *namespace, int absent);
int namespace_budget(const char *namespace, const char *bound, int absent);
