/* The little that is kept of a Node object: what it offers. */
#pragma once

#include "model/host.h"
#include "model/units.h"

/* What a node that is cut into slices has, and is to have. */
struct cutting {
    struct layouts layouts, plan;
    int64_t plan_id; /* 0 if there has been none */
    enum { PLAN_APPLIED, PLAN_PENDING, PLAN_FAILED } state;
    struct strings spec_keys; /* nos's annotations of the plan */
    uint64_t print;           /* of the annotations that all this was read from */
};

struct offer {
    bool served; /* by kerf's agent; else any cards are served by HAMi's plugin */
    struct cards cards;
    struct cards units;
    struct tallies tallies;
    struct cutting *cutting; /* NULL on most nodes */
    uint16_t *links;         /* a score for each pair of cards, or NULL */
    struct host host;        /* allocatable */
    int64_t device_ids;      /* the allocatable count */
};

extern const struct json_shape node_shape[];

/* Fills a zeroed struct. On failure it holds what is still safe to use. */
int offer_read(struct offer *offer, const json_t *node, const struct settings *settings,
               struct error *err);
void offer_done(struct offer *offer);

/* Which of a Node's labels asks that nothing holds NVIDIA's driver, or NULL. */
const char *driver_upgrade_label(const json_t *labels);

/* True if both offer the same, whatever is used of it. */
bool offer_equal(const struct offer *a, const struct offer *b);

/* How well two of its cards are linked; higher is better. It must have links. */
static inline int32_t offer_link(const struct offer *offer, const struct card *a,
                                 const struct card *b)
{
    const struct card *first = offer->cards.items;
    return offer->links[(size_t)(a - first) * offer->cards.count + (size_t)(b - first)];
}
