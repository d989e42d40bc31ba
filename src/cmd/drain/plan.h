/* What `kerf cordon` and `kerf drain` decide. No I/O. */
#pragma once

#include "core/ledger.h"

/* NODE, or NODE:CARD,CARD, where a card is an index or a UUID. A zeroed struct is empty. */
struct drain_target {
    char *node;
    struct strings cards; /* none for all of the node's */
};

int drain_target_parse(struct drain_target *ret, const char *text, struct error *err);
void drain_target_done(struct drain_target *target);

/* The target's cards as objects with `id` and `index`. NULL on failure. The caller owns the list.
 */
json_t *drain_target_cards(const struct drain_target *target, const struct node *node,
                           struct error *err);

/* The annotation `old`, which may be NULL, with or without these cards. NULL if that is empty. */
char *cordon_annotation(const char *old, const json_t *cards, bool is_cordoned);

/*
 * The bound pods that use any of the cards, as objects with `namespace` and `pod`, by UID. A
 * ResourceClaim that no pod uses has `isClaim`. With `is_whole_node`, pods count whose cards are
 * not known. The caller owns the result.
 */
json_t *pods_on_cards(const struct node *node, const json_t *cards, bool is_whole_node);

struct drain_rules {
    bool force, ignores_daemon_sets, deletes_empty_dirs;
};

enum drain_fate { DRAIN_EVICT, DRAIN_LEAVE, DRAIN_REFUSE };

/* kubectl's rules, for a Pod with all its fields. `*ret_why` is NULL if it is simply evicted. */
enum drain_fate drain_judge(const json_t *pod, struct drain_rules rules, const char **ret_why);
