/*
 * What NVIDIA's DRA driver has published of one node's cards, and which pods have claims on them.
 * It stands in for kubelet's count on a node that has neither kerf's agent nor a device plugin.
 */
#pragma once

#include "base/json.h"
#include "base/text.h"

#define GPU_DRA_DRIVER "gpu.nvidia.com"

struct published_item {
    char *source;  /* the key of the ResourceSlice or the ResourceClaim that says so */
    char *id;      /* a card's UUID, or a pod's UID */
    char *product; /* of a card; may be NULL */
};

/* A zeroed struct is empty. Two sources can list the same ID. */
struct published_items {
    struct published_item *items;
    size_t count;
};

/* A zeroed struct is empty. */
struct published_cards {
    char *pool_name;
    struct published_items cards, users;
};

/* A kind of object from which they are read. */
struct published_source {
    const char *path, *fields; /* as in struct kube_query */
    const struct field_mask *mask;

    /* The node that the object says something about, or NULL. It is borrowed. */
    const char *(*node_of)(const json_t *object);

    /* Replaces what was read from the object with this key. `object` is NULL if it is gone. */
    void (*put)(struct published_cards *published, const char *key, const json_t *object);
};

enum { PUBLISHED_DEVICES, PUBLISHED_CLAIMS, N_PUBLISHED_SOURCES };
extern const struct published_source published_sources[N_PUBLISHED_SOURCES];

/* The first item with this ID, or NULL. */
const struct published_item *published_find(const struct published_items *list, const char *id);
size_t published_count_cards(const struct published_cards *published);
void published_cards_done(struct published_cards *published);
