/* What a node should offer to borrowers, and when that is worth a write. */
#pragma once

#include "model/ledger.h"
#include "model/site.h"

/* All is lent. Pointers may be NULL, but for the first two. */
struct reclaim_input {
    const struct node_facts *facts;
    const struct strategy *strategy;
    const struct node *node; /* for its pods */
    const struct node_metric *metric;
    const struct device_totals *devices;

    int64_t now;           /* Unix time */
    unsigned calculations; /* from reclaim_select() */
    bool unconfigured;     /* no valid config was ever seen: batch and mid stay as they are */
    bool unguarded;        /* the agent that wrote the metric has gone */
    bool offer_gpu_shared;
};

struct reclaim_offer {
    int64_t amounts[N_OFFERED];       /* ABSENT to remove; as published to leave alone */
    const char *labels[N_GPU_LABELS]; /* NULL to leave alone */
    struct host origin;               /* batch, before other allocators' part is taken off */
    bool has_origin;
};

/* Reads a list such as "*,-MidResource", in which the first mention of a name decides. */
int reclaim_select(const char *list, unsigned *ret, struct error *err);

/* Why a node that should lend offers nothing, or NULL. */
const char *reclaim_why_degraded(const struct reclaim_input *input);

struct reclaim_offer reclaim_offer(const struct reclaim_input *input);

/* `age` is the seconds since the last write; INT64_MAX if there was none. */
bool reclaim_is_due(const struct reclaim_input *input, const struct reclaim_offer *offer,
                    int64_t age);

/* A merge patch for the Node's status. The caller owns it. */
json_t *reclaim_patch(const struct node_facts *facts, const struct reclaim_offer *offer);
