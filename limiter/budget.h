/*
 * The container's budget on a card, which its processes share through usage files (usage_map.h).
 *
 * To charge, a process first adds to its slot, then sums all slots, and backs out if the sum is
 * over the limit. Of two processes that race, at least one sees the other's charge.
 *
 * A budget is a list of accounts: one, or one for each of the container's claims on the card. Each
 * claim may be shared with other containers, so each account is held to its own limit, and a charge
 * that one has no room for spills over into the next. The functions take the first account.
 */
#pragma once

#include "usage_map.h"

/* One line of a limits file, and the figures that are kept for it. */
struct account {
    const struct usage_map *map;
    struct usage_card *usage;
    unsigned position; /* Of `usage` in its file. */
    _Atomic uint64_t limit;
    _Atomic uint64_t peak;
    struct account *next;
};

/* Counts a launch, so that the agent sees the container's work even where NVML misses it. */
void budget_note_launch(const struct account *budget);

/* The bytes that all processes are charged, and those that this one is. */
uint64_t budget_used(const struct account *budget);
uint64_t budget_own(const struct account *budget);

/* This process's figures in the arrays of these names. The first account has them for all. */
static inline _Atomic uint64_t *budget_own_overhead(const struct account *budget)
{
    return &budget->usage->overhead[budget->map->slot];
}

static inline _Atomic uint64_t *budget_own_queued(const struct account *budget)
{
    return &budget->usage->queued[budget->map->slot];
}

uint64_t budget_queued(const struct account *budget);

/* When the GPU time that was billed to the accounts is all paid off. */
uint64_t budget_clear_at(const struct account *budget);

/* Charges `bytes` if the total then stays within the limit. */
bool budget_charge(struct account *budget, uint64_t bytes);

/* Changes a charge of `from` bytes to one of `to`, whatever the limit. */
void budget_amend(struct account *budget, uint64_t from, uint64_t to);

/* Returns this process's highest charge since the last call. */
uint64_t budget_take_peak(struct account *budget);

/* usage_map_recount() and usage_map_sweep(), for each account. */
void budget_recount(const struct account *budget);
void budget_sweep(const struct account *budget);

/*
 * Waits, for a few seconds at most, until the size of a context on the card is known, or until it
 * is this process's turn to measure it. Returns the `fd` for budget_unlock_first_context, which may
 * be -1.
 */
int budget_lock_first_context(const struct account *budget);
void budget_unlock_first_context(const struct account *budget, int fd);
