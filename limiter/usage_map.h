/*
 * A usage file (limiter_files.h) as this process has mapped it, and the process's slot in it.
 *
 * Each process writes only to its own slot. No lock protects the figures, so a process that is
 * stopped or killed blocks nobody.
 */
#pragma once

#include <stdbool.h>

#include "limiter_files.h"

struct usage_map {
    struct usage_file *file;
    unsigned slot;
    char *path; /* NULL if the figures are private. */
};

/* Maps the file and takes a slot until exit or exec. Returns NULL, or the reason for failure. */
const char *usage_map_open(struct usage_map *map, const char *path);

/* Starts figures with no file, which cover this process alone. False if out of memory. */
bool usage_map_open_private(struct usage_map *map);

/* Tells the agent that this process's charges leave some memory out. */
void usage_map_note_uncharged(const struct usage_map *map);

/* Sums one of a card's arrays over all slots. */
uint64_t usage_map_total(const struct usage_map *map, const _Atomic uint64_t column[USAGE_SLOTS]);

/*
 * An older limiter takes a slot without clearing its bit in `vacant`. This clears the bit of every
 * slot that has a charge on the card, so that the totals include it.
 */
void usage_map_recount(const struct usage_map *map, const struct usage_card *card);

/* Refunds the charges of processes that have ended. */
void usage_map_sweep(const struct usage_map *map);

/* Sets or lifts a lock on one byte of the open file, without waiting. */
bool usage_map_lock(int fd, unsigned byte, short type);
