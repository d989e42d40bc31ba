/* The little that is kept of a Node object: what it offers. */
#pragma once

#include "model/card.h"
#include "model/host.h"

struct offer {
    struct cards cards;
    struct host host;   /* allocatable */
    int64_t device_ids; /* the allocatable count */
    bool served;        /* by kerf's agent */
};

extern const struct json_shape node_shape[];

/* Fills a zeroed struct. On failure it holds what is still safe to use. */
int offer_read(struct offer *offer, const json_t *node, const struct settings *settings,
               struct error *err);
void offer_done(struct offer *offer);
