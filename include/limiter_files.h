/*
 * The files through which the agent and a container's limiter talk to each other.
 *
 * The limiter of a running container may be older than the agent, so these formats only grow. An
 * incompatible layout needs a new magic number, and the agent must go on reading the old layout.
 */
#pragma once

#include <stdint.h>

/* The paths inside a container. docs/limiter.md gives the text formats. */
#define CONTAINER_FOLDER "/usr/local/kerf"
#define CONTAINER_ALLOCATION_FILE CONTAINER_FOLDER "/grant"
#define CONTAINER_LIMITS_FILE CONTAINER_ALLOCATION_FILE "/limits"
#define CONTAINER_USAGE_FILE CONTAINER_FOLDER "/usage"

/*
 * A container with claims has none of those. It has a folder in this one for each of its claims'
 * devices, with `grant` and `usage` in it. Containers that share a claim mount the same files.
 */
#define CONTAINER_CLAIMS_FOLDER CONTAINER_FOLDER "/claims"

/* Who else is running kernels on a card: an equal, nobody, or someone more urgent. */
enum contention { CONTENTION_SHARED, CONTENTION_ALONE, CONTENTION_OUTRANKED };

static inline const char *contention_name(enum contention contention)
{
    static const char *const names[] = {"shared", "alone", "outranked"};
    return names[contention];
}

/* The one of the two that holds a container back more. */
static inline enum contention contention_worse(enum contention a, enum contention b)
{
    if (a == CONTENTION_ALONE || b == CONTENTION_OUTRANKED)
        return b;
    return a;
}

/* A container of this priority launches nothing while it is outranked, whatever its policy. */
#define LAST_PRIORITY INT32_MAX

#define USAGE_MAGIC 0x317375206672656bULL /* "kerf us1" */

enum { USAGE_CARDS = 16, USAGE_SLOTS = 1024 };

/* One card of one container. The arrays are indexed by slot. */
struct usage_card {
    _Atomic uint64_t clear_at;      /* When the GPU time used so far is paid off: monotonic ns. */
    _Atomic uint64_t context_bytes; /* What the last new context took. */
    _Atomic uint64_t bytes[USAGE_SLOTS];
    _Atomic uint64_t overhead[USAGE_SLOTS]; /* The part of `bytes` that is not in buffers. */
    _Atomic uint64_t queued[USAGE_SLOTS];   /* Batches of throttled launches not yet seen to end. */
};

/*
 * The usage file, which all of a container's processes map. Cards come in the order of the limits
 * file.
 *
 * A process owns slot N for as long as it has a write lock on byte N of the file. The figures in a
 * slot that nobody owns count for nothing. The slots' bytes are followed by one byte for each card,
 * which a process locks while it creates the container's first context on that card.
 */
struct usage_file {
    _Atomic uint64_t magic;
    _Atomic uint64_t n_slots; /* No slot from here on has been used. */
    struct usage_card cards[USAGE_CARDS];

    /*
     * Increases when a process opens the file, and at least ten times a second while a process
     * launches kernels. An older limiter's file ends before this field.
     */
    _Atomic uint64_t launches;

    /* The file of a limiter that counts launches, but not for each card, ends here. */
    _Atomic uint64_t card_launches[USAGE_CARDS];
    _Atomic uint64_t vacant[USAGE_SLOTS / 64]; /* A bit for each slot that is cleared and free. */

    /*
     * The file of a limiter that reads its limits only once ends here.
     *
     * The agent gives this a new value after it has replaced the limits file, and only then reads
     * the charges. A process reads it after each charge. So of a shrink and an allocation that
     * race, at least one sees the other.
     */
    _Atomic uint64_t limits_version;

    /* A bit for each slot whose process may have managed memory that it is not charged for. */
    _Atomic uint64_t uncharged[USAGE_SLOTS / 64];
};
