/* What the agent and the limiter share. The limiter of a running container may be older than the
 * agent, so these formats only grow: a changed layout needs a new magic, and the agent must go on
 * reading the old one.
 */
#pragma once

#include <stdint.h>

/* The paths inside a container. docs/limiter.md gives the two text formats. */
#define GUEST_GRANT "/usr/local/kerf/grant"
#define GUEST_LIMITS GUEST_GRANT "/limits"
#define GUEST_CONTENTION GUEST_GRANT "/contention"
#define GUEST_USAGE "/usr/local/kerf/usage"

/* Who else is running kernels on a card: an equal, nobody, or someone more urgent. */
enum contention { CONTENTION_SHARED, CONTENTION_ALONE, CONTENTION_OUTRANKED };

static inline const char *contention_name(enum contention contention)
{
    static const char *const names[] = {"shared", "alone", "outranked"};
    return names[contention];
}

/* A container of this priority launches nothing while it is outranked, whatever its policy. */
#define GUEST_LAST_PRIORITY INT32_MAX

#define USAGE_MAGIC 0x317375206672656bULL /* "kerf us1" */

enum { USAGE_CARDS = 16, USAGE_SLOTS = 1024 };

/* One card of one container. The arrays are indexed by slot. */
struct usage_card {
    _Atomic uint64_t clear_at;      /* When the GPU time used so far is paid off: monotonic ns. */
    _Atomic uint64_t context_bytes; /* What the last new context took. */
    _Atomic uint64_t bytes[USAGE_SLOTS];
    _Atomic uint64_t overhead[USAGE_SLOTS]; /* The part of `bytes` that is no buffer. */
    _Atomic uint64_t queued[USAGE_SLOTS];   /* Throttled launches not yet seen to end. */
};

/* The usage file, which all of a container's processes map. A process owns slot N for as long as
 * it holds a write lock on byte N of the file; the figures in any other slot count for nothing.
 * Cards come in the order of the limits file.
 */
struct usage_file {
    _Atomic uint64_t magic;
    _Atomic uint64_t n_slots; /* No slot from here on has been used. */
    struct usage_card cards[USAGE_CARDS];

    /* Moves when a process opens the file, and at least ten times a second while one launches
     * kernels. An older limiter's file ends before it.
     */
    _Atomic uint64_t launches;
};
