/*
 * Devices that are booked by name, but are no share of an NVIDIA card: MIG and MPS slices, and
 * Intel's cards. A node's are kept as cards whose `type` is the resource that they are sold as.
 */
#pragma once

#include "model/card.h"
#include "model/layout.h"

/* An amount of one of NVIDIA's other resources. kube-scheduler leaves that whole group to kerf. */
struct tally {
    char *resource;
    int64_t count;
};

/* A zeroed struct is empty. */
struct tallies {
    struct tally *items;
    size_t count;
};

/* From a node's allocatable resources. */
void tallies_of_node(struct tallies *tallies, const json_t *allocatable,
                     const struct settings *settings);

/* From a pod's spec, counted as kube-scheduler counts. */
void tallies_of_pod(struct tallies *tallies, const json_t *spec, const struct settings *settings);
int64_t tallies_count(const struct tallies *tallies, const char *resource);
void tallies_done(struct tallies *tallies);

/* Lists a request, with its `resource` set, for each kind of unit of each container of a pod. */
int units_read(const json_t *spec, bool has_shares, struct request **units, size_t *count,
               struct error *err);

/* Adds the slices that can be booked. Those that `plan` would destroy cannot; it may be NULL. */
void units_add_slices(struct cards *units, const struct layouts *layouts,
                      const struct layouts *plan);

/* Adds a node's Intel cards, as kerf's plugin or Intel's own describes them. */
int units_add_intel(struct cards *units, const json_t *node, struct error *err);

/* The booking as Intel's plugin reads it: "card0,card1|card2". The caller frees it. */
char *units_encode_for_intel(const struct grants *grants);
