/* What a pod's annotations say about which cards it wants, and in which order to try them. */
#pragma once

#include "base/json.h"
#include "model/settings.h"

enum node_policy { NODE_LEAST_WASTE, NODE_BINPACK, NODE_SPREAD };
enum card_key {
    KEY_WASTE = 1,
    KEY_BINPACK,
    KEY_SPREAD,
    KEY_NUMA_HIGH,
    KEY_NUMA_LOW,
    KEY_INDEX_HIGH
};

struct wishes {
    struct strings types, not_types, uuids, not_uuids;
    char *mode;
    bool one_numa_node;
    bool alone;    /* only cards that nobody uses */
    bool by_links; /* topology-aware */
    enum node_policy node_policy;
    uint8_t keys[7]; /* of enum card_key; cards sort by each in turn. Ends with 0 */
    float slot_weight, core_weight, memory_weight;
};

/* Fills a zeroed struct. `annotations` may be NULL. Errors name the annotation. */
int wishes_read(struct wishes *wishes, const json_t *annotations, const struct settings *settings,
                struct error *err);
void wishes_done(struct wishes *wishes);

/* Whether a card's type holds one of `types`, if there are any, and none of `not_types`. */
bool type_is_wanted(const char *type, const struct strings *types, const struct strings *not_types);
