/* Which cards of one node a pod's containers get, or why they get none. */
#pragma once

#include "model/ledger.h"

/* A card is charged to the first of these that it fails. The names are HAMi's. */
enum card_refusal {
    CARD_FITS,
    CARD_NOT_HEALTHY,
    CARD_CORDONED,
    CARD_TYPE_MISMATCH,
    CARD_UUID_MISMATCH,
    CARD_NO_SLOT,
    CARD_EXCLUSIVE,
    CARD_OVER_QUOTA,
    CARD_NO_MEMORY,
    CARD_NO_CORES,
    CARD_CORES_EXHAUSTED,
    CARD_TOO_FEW, /* it fits, but not enough others do */
    CARD_OTHER_NUMA,
    N_CARD_REFUSALS
};

struct refusal {
    const char *whole_node; /* if set, the cards were not looked at */
    const struct request *request;
    const struct tally *tally; /* the one that is short */
    uint8_t cards[N_CARD_REFUSALS], n_cards;
    int64_t most_memory, most_cores; /* free on one card that the pod may use */
};

/* One pod to be placed. It lasts until the ledger next changes. */
struct placing {
    const struct pod *pod;
    int64_t now;
    struct load allowance; /* what its namespace's quota leaves for it */
    const struct outlook *outlook;
    struct memo *memo; /* only place_pod() uses it; may be NULL */
    bool borrow;       /* it is to get a loan */
};

/* The entry's own holds do not count against its allowance. They do against their cards. */
struct placing placing_of(struct ledger *ledger, const struct entry *entry, int64_t now);

/* For a pod that fits nowhere: turns to borrowing, if it may borrow and is not doing so yet. */
bool placing_borrow(struct placing *placing);

/*
 * Cards are tried in the order of the pod's policy. If a later container does not fit, the
 * earlier ones' other choices are tried, up to a bound. Fills an empty `ret` (if not NULL), or
 * `why`. A pod without cards fits anywhere: processors and memory are for kube-scheduler to check.
 */
bool fit_pod(const struct placing *placing, const struct node *node, struct grants *ret,
             struct refusal *why);

/* Like fit_pod(), and says by how much the node's waste grows, in MiB. It can shrink. */
bool fit_and_weigh(const struct placing *placing, const struct node *node, struct grants *ret,
                   double *ret_growth, struct refusal *why);

/* Whether the pod's annotations accept a card of this type and UUID. */
enum card_refusal card_wanted(const char *type, const char *uuid, const struct wishes *wishes);

/* Why no pod can be bound to the node at present, or NULL. `node` may be NULL. */
const char *node_obstacle(const struct node *node, int64_t now);

/* Whether a hold can still be bound: its node is up, and its cards healthy and not overbooked. */
bool hold_stands(const struct booking *hold, int64_t now);

/* "1/2 CardInsufficientMemory, 1/2 CardTypeMismatch". The caller frees it. */
char *refusal_text(const struct refusal *refusal);
