/* This process's slot in the container's usage file (limiter_files.h).
 *
 * No lock guards the figures, so a process that is stopped or killed holds nobody up. A process
 * writes only to its own slot. To charge, it adds first and then sums all slots, and backs out if
 * the sum is too great. Of two that race, at least one sees the other.
 */
#pragma once

#include <stdbool.h>

#include "limiter_files.h"

/* Maps the file and claims a slot until exit or exec. Returns NULL, or why it could not. */
const char *budget_open(const char *path);

/* In place of a file: a budget that covers this process alone. False if memory is short. */
bool budget_open_private(void);

struct usage_card *budget_card(unsigned index);
unsigned budget_slot(void);

/* Lets the agent see that the container is at work, where the driver cannot say so. */
void budget_note_launch(void);

/* Sums one of a card's arrays over all slots. */
uint64_t budget_total(const _Atomic uint64_t column[USAGE_SLOTS]);

/* Charges `bytes` if the card's total then stays within `limit`. */
bool budget_charge(struct usage_card *card, uint64_t bytes, uint64_t limit);

/* Changes a charge of `from` bytes to one of `to`, whatever the limit. */
void budget_amend(struct usage_card *card, uint64_t from, uint64_t to);

/* Refunds what dead processes held. */
void budget_sweep(void);
