/* What a scanner finds to sell, and the answers that kubelet gets for it. No I/O. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* One device, sold as the resource KIND.intel.com/`type`. */
struct ware {
    char *type;
    char *id;   /* NULL for a plain amount, which goes in the node's capacity */
    int copies; /* kubelet is told "id-0", "id-1"...; with 0, just the id */
    bool unhealthy;
    uint64_t numa; /* a bit for each node */
    int64_t amount;
    bool booked; /* kerf's scheduler books it, and `amount` is its memory in bytes */

    /* What a container gets. */
    struct strings nodes, mounts;
    bool writable;                            /* the mounts */
    const char *variable;                     /* with a number after it, holds the id */
    const char *annotation, *annotation_text; /* static, like `variable` */
};

/* A zeroed struct is empty. */
struct wares {
    struct ware *items;
    size_t count;
};

/* Copies the strings. The result lasts until the next addition. */
struct ware *wares_add(struct wares *wares, const char *type, const char *id);
void wares_done(struct wares *wares);

/*
 * Adds copies of `more`. Wares of one type and id become one, with the files of those among them
 * that are healthy, and plain amounts add up.
 */
void wares_merge(struct wares *wares, const struct wares *more);

/* The ware behind an id that kubelet was told, or NULL. */
const struct ware *wares_find(const struct wares *wares, const char *type, const char *id);

/* Adds `text` unless the list has it. */
void strings_include(struct strings *list, const char *text);
void strings_sort(struct strings *list);

/* Adds the first of `available` that `chosen` lacks, until that has `wanted`. */
void choose_first(const struct strings *available, size_t wanted, struct strings *chosen);
