/* What NVML knows of this process. NVML may be absent, so every answer may be "unknown". */
#pragma once

#include "guest.h"

/* NVML's index of the card, or -1. */
int observer_index(const char *uuid);

/* NVML may know this process by a PID of another namespace. To learn which, take a census of the
 * card before making the first context on it, and hand it to observer_identify afterwards.
 */
struct census;
struct census *observer_census(const struct card *card); /* NULL if there is no need or no NVML. */

/* Frees `before`. `context` is NULL if none was made. */
void observer_identify(const struct card *card, struct census *before, CUcontext context);

/* All that this process holds on the card, except managed memory. False if unknown. */
bool observer_memory(const struct card *card, uint64_t *bytes);

/* The part of the card's time that this process had after *since (microseconds of the wall clock),
 * which then moves to the newest sample. False if there is no new sample of this process.
 */
bool observer_load(const struct card *card, uint64_t *since, double *load);

void observer_after_fork(void);
