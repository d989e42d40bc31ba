/* The kinds of card, and how KERF_SIM_GPUS fills a machine with them. */
#pragma once

#include "machine.h"

/* Fills `cards` from a list such as "a100-40gb:2,t4". Returns how many, or 0 for a bad list. */
unsigned models_parse(const char *list, const char *seed, struct card cards[MAX_CARDS]);

/* Says on standard error what a list may hold. */
void models_complain(const char *list);
