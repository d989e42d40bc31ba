/* What a container may use, and the parsers of the three places that say so. No I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "limiter_files.h"
#include "nvidia/uuid.h"

#define UNLIMITED UINT64_MAX

enum policy { POLICY_DEFAULT, POLICY_FORCE, POLICY_DISABLE };

struct grant {
    struct grant_card {
        char uuid[GPU_UUID_SIZE]; /* Empty when the environment gave the limits, by position. */
        uint64_t bytes;
        unsigned share; /* Percent. Only 1 to 99 throttles. */
    } cards[USAGE_CARDS];
    unsigned n_cards;
    enum policy policy;
    int priority; /* Lower is more urgent. */
    int log_level;
};

/* Reads a limits file. Returns 0, or the number of the first bad line. */
unsigned grant_parse(const char *text, struct grant *grant);

/* Reads HAMi's variables through `lookup`, which acts like getenv. False if they limit nothing. */
bool grant_from_environment(char *(*lookup)(const char *name), struct grant *grant);

/* The card's position, or -1. */
int grant_find(const struct grant *grant, const char *uuid);

/* Reads a contention file. A card's state stays as it is unless the text names it and, at `now`
 * seconds since the epoch, has not expired.
 */
void contention_parse(const char *text, const struct grant *grant, uint64_t now,
                      enum contention cards[USAGE_CARDS]);
