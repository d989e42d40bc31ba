/*
 * What a pod is charged, in each of the units that a quota can name.
 *
 * A charge can depend on the card: a percentage is more MiB of a large one, and so many MiB are
 * less of it. So a pod that has no place yet is charged for each size of card in turn.
 */
#pragma once

#include "core/ledger.h"

enum unit {
    UNIT_NOMINAL, /* MiB, where a card counts what its driver keeps too, and a slice its name */
    UNIT_MEMORY,  /* MiB */
    UNIT_CORES,   /* percent of a card */
    UNIT_CARDS,   /* in parts of WHOLE_CARD */
    FIRST_PARTITION_UNIT, /* from here on, the count of one sort of slice */
    MAX_UNITS = 28,
};

struct charge {
    int64_t of[MAX_UNITS];
};

static inline void charge_add(struct charge *sum, const struct charge *more, int times)
{
    for (int unit = 0; unit < MAX_UNITS; unit++)
        sum->of[unit] += times * more->of[unit];
}

/* The units of which there is any, as a bit for each. */
uint32_t charge_units(const struct charge *charge);

#define for_each_unit(unit, units)                                             \
    for (uint32_t unit##_left = (units), (unit);                               \
         unit##_left && ((unit) = (uint32_t)__builtin_ctz(unit##_left), true); \
         unit##_left &= unit##_left - 1)

struct card_size {
    int32_t memory, reserved; /* as in struct device */
};

/* What charging needs to know of the cluster. A zeroed struct is empty. */
struct tariff {
    struct strings partitions; /* the resources of the units from FIRST_PARTITION_UNIT on */

    /* The rest is private, and follows the ledger's nodes. */
    uint64_t read_at;
    struct card_size *sizes;
    size_t n_sizes;
    struct known_part {
        char *resource;
        int64_t part;
    } * parts;
    size_t n_parts;
};

void tariff_done(struct tariff *tariff);

/* The sizes of the cluster's cards, the smallest first. There is at least one. */
const struct card_size *tariff_sizes(struct tariff *tariff, const struct ledger *ledger,
                                     size_t *ret_count);

/* Whether the pod has anything that is charged for. */
bool pod_is_charged(const struct pod *pod);

struct charge charge_of_allocation(const struct tariff *tariff,
                                   const struct allocation *allocation);

/* What a pod would be charged on cards of this size. A slice counts the most that it can anywhere.
 */
struct charge charge_of_pod(struct tariff *tariff, const struct ledger *ledger,
                            const struct pod *pod, struct card_size size);

/* What all of a node's cards come to. It counts no slices by their sort. */
struct charge charge_of_node(const struct node *node);
