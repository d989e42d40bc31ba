/*
 * Where a container's limits come from, and the sum of them all.
 *
 * A source is a limits file of the agent's, with its usage file, or else HAMi's variables. A
 * container has one source, unless it has claims: then it has one for each of their devices.
 */
#pragma once

#include "allocation.h"
#include "budget.h"

enum { MAX_SOURCES = 64 };

/* A zeroed struct is empty. What it allocates lasts as long as the process. */
struct sources {
    struct allocation allocation;
    struct account *budgets[USAGE_CARDS]; /* By the card's position in `allocation`. */

    struct source {
        char *contention_path, *processes_path; /* NULL for the variables. */
        uint32_t cards;                         /* A bit for each position. */
        bool is_loan;
        struct usage_map map;
    } items[MAX_SOURCES];
    unsigned count;

    struct account accounts[MAX_SOURCES];
    unsigned n_accounts;
};

enum sources_outcome {
    SOURCES_NONE, /* The container has no limits. */
    SOURCES_READ,
    SOURCES_BROKEN, /* It has limits, but they cannot be read or enforced. That has been logged. */
};

enum sources_outcome sources_open(struct sources *sources);

static inline bool sources_are_agents(const struct sources *sources)
{
    return sources->items[0].contention_path;
}

/* Fills in the contention of each card. Where its sources differ, the worst counts. */
void sources_read_contention(const struct sources *sources, enum contention cards[USAGE_CARDS]);

/* What the agent last said of this process on the card at that position. */
bool sources_read_report(const struct sources *sources, unsigned card,
                         struct process_report *report);
