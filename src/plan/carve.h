/* Which waiting pods one card serves, and how it is cut for them. */
#pragma once

#include "model/host.h"
#include "model/layout.h"

enum { MAX_NEEDS = 16, MAX_GROUPS = 24 };

/* Pods that want the same slices, the most urgent first. */
struct group {
    struct need {
        const char *profile;
        int count;
    } needs[MAX_NEEDS];
    size_t n_needs;
    struct member {
        int32_t priority;
        struct host host;
        void *owner; /* the caller's */
    } members[MAX_CUTS];
    size_t n_members;
    size_t served; /* the result: how many of the first members get their slices */
};

/*
 * `card` gives the profiles. `slices` holds the card's slices, of which those marked `used` stay.
 * Afterwards it holds the new layout, with the slices of the pods served marked too.
 *
 * Best is what serves the most pods of the highest priority, then of the next, and so on; then what
 * destroys the fewest slices; then what leaves the most room for large ones. The pods together
 * take no more than `spare`. Yields false, and changes nothing, if no pod can be served.
 */
bool carve(const struct layout *card, struct layout *slices, struct group *groups, size_t n_groups,
           struct host spare);

/* How good the places are that lie outside `taken`. One large place outweighs any smaller ones. */
double carve_room(const struct layout *card, uint32_t taken);
