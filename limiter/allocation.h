/*
 * A container's allocation: the memory and the share of GPU time that it may use on each card. This
 * file parses it, from the agent's limits file or from HAMi's variables, and also parses the
 * agent's other two files. No I/O.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "limiter_files.h"
#include "nvidia/uuid.h"

#define UNLIMITED UINT64_MAX

enum policy { POLICY_DEFAULT, POLICY_FORCE, POLICY_DISABLE };

struct allocation {
    struct allocation_card {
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
unsigned allocation_parse(const char *text, struct allocation *allocation);

/*
 * Adds up the memory and the shares of cards with the same UUID. The less urgent priority counts.
 * Returns false if the sum has too many cards.
 */
bool allocation_add(struct allocation *sum, const struct allocation *more);

/*
 * Reads HAMi's variables through `lookup`, which acts like getenv. Returns false if they limit
 * nothing.
 */
bool allocation_from_environment(char *(*lookup)(const char *name), struct allocation *allocation);

/* Returns the card's position in the allocation, or -1. */
int allocation_find(const struct allocation *allocation, const char *uuid);

/*
 * Reads a contention file. A card's state in `cards` changes only if the text names the card and
 * has not expired at `now`, in seconds since the epoch.
 */
void contention_parse(const char *text, const struct allocation *allocation, uint64_t now,
                      enum contention cards[USAGE_CARDS]);

/* What the driver told the agent of one process on one card. */
struct process_report {
    unsigned host_pid;
    uint64_t bytes;
    uint64_t asked_at_ms; /* On the wall clock. */
};

/*
 * Reads a processes file. `pid` is the process's id inside the container. A claim's file can have
 * the processes of several containers, so its lines also name the target of /proc/self/ns/pid.
 * Returns false if the text has no line for that process and card.
 */
bool report_parse(const char *text, const char *uuid, unsigned pid, const char *pid_namespace,
                  struct process_report *report);
