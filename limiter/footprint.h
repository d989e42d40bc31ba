/* Charges a process for all that it holds on a card.
 *
 * Buffers are charged before they are made. The rest (contexts, code, stacks, padding) has no size
 * that can be known beforehand. It is the overhead: what NVML says the process holds, less its
 * buffers. It is measured when a context comes or goes, on a memory query, before a refusal, and
 * otherwise a few times a second while the process allocates. No other process can correct it, so a
 * measurement that another thread disturbed is repeated as soon as no change is under way.
 */
#pragma once

#include "guest.h"

/* Charges `bytes` if they fit, if need be after taking back what nobody uses. Call it with no lock
 * held and outside any change.
 */
bool footprint_charge(struct card *card, uint64_t bytes);

/* True if `bytes` more would fit, on the terms of footprint_charge. */
bool footprint_fits(struct card *card, uint64_t bytes);

/* Brings this process's charge up to date. */
void footprint_measure(struct card *card);
void footprint_measure_if_due(struct card *card);

/* Notes that the driver may take this much more than is charged. The next measurement comes early
 * if such amounts add up to a fair part of the room that is left.
 */
void footprint_doubt(struct card *card, uint64_t bytes);

uint64_t footprint_overhead(const struct card *card);

/* Counts bytes that are already charged as overhead. */
void footprint_add_overhead(struct card *card, uint64_t bytes);
void footprint_refund_overhead(struct card *card, uint64_t bytes);

/* Brackets the time in which a charge and the driver's books disagree. A charge that succeeds has
 * begun such a change. Both may wait for a measurement, so hold no lock of pools or of mappings.
 */
void footprint_begin_change(void);
void footprint_end_change(void);

void footprint_after_fork(void);
