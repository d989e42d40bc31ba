/* The little that is kept of a Node object: the resources that it has for pods. */
#pragma once

#include "core/cpu_memory.h"
#include "core/device.h"
#include "core/device_kind.h"
#include "core/scalar_resources.h"
#include "core/state.h"
#include "core/virtual_resources.h"

/* A zeroed struct has no resources. */
struct node_resources {
    bool managed;               /* kerf's agent is the node's device plugin */
    bool counted;               /* another device plugin sells its cards, and only by number */
    bool is_replicated;         /* that plugin lists each card several times over */
    bool has_devices_on_demand; /* a controller makes its devices to suit the pods that wait */

    struct device_set {
        const struct device_kind *kind;
        struct devices devices;
    } * sets;
    size_t n_sets;

    /* The cards that such devices are made of. They have only a UUID, memory and health. */
    struct devices parent_cards;
    struct scalar_resources scalars;
    struct node_caps caps;
    char *product;                /* the model of counted cards, if a label gives it */
    int32_t counted_memory;       /* the MiB that each of them is taken to have */
    uint16_t *links;              /* a score for each pair of cards, or NULL */
    struct cpu_memory cpu_memory; /* allocatable */
    int64_t device_ids;           /* the allocatable count of shares, or of counted cards */
    struct states states;
};

/* The parts of a Node that node_resources_read() uses. */
extern const struct field_mask node_mask[];

/* Fills a zeroed struct. After a failure it has what is still safe to use. */
int node_resources_read(struct node_resources *resources, const json_t *node,
                        const struct settings *settings, struct error *err);
void node_resources_done(struct node_resources *resources);

/* True if both have the same resources, however much of them is used. */
bool node_resources_equal(const struct node_resources *a, const struct node_resources *b);

extern const struct devices no_devices;

/* The devices of one kind, which may be none. */
static inline const struct devices *resources_devices(const struct node_resources *resources,
                                                      const struct device_kind *kind)
{
    for (size_t i = 0; i < resources->n_sets; i++)
        if (resources->sets[i].kind == kind)
            return &resources->sets[i].devices;
    return &no_devices;
}

/* The cards that are sold in shares, which may be none. */
static inline const struct devices *resources_cards(const struct node_resources *resources)
{
    for (size_t i = 0; i < resources->n_sets; i++)
        if (resources->sets[i].kind->has_shares)
            return &resources->sets[i].devices;
    return &no_devices;
}

/* The devices of one kind, to add to. The pointer lasts until this is called for another kind. */
struct devices *resources_need_devices(struct node_resources *resources,
                                       const struct device_kind *kind);

/* Whether there is a device of any kind. */
bool resources_have_devices(const struct node_resources *resources);

/* Frees the devices of all kinds. */
void resources_drop_devices(struct node_resources *resources);

/* How well two of the node's cards are linked; higher is better. `links` must not be NULL. */
static inline int32_t link_score(const struct node_resources *resources, const struct device *a,
                                 const struct device *b)
{
    const struct devices *cards = resources_cards(resources);
    return resources->links[(size_t)(a - cards->items) * cards->count + (size_t)(b - cards->items)];
}
