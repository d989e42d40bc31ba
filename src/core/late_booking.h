/*
 * Late bookings, as far as control and the agent must agree on them.
 *
 * A pod that kerf did not place reaches its node with no booking. If it asks only for whole cards,
 * control books free cards for it there, or writes on the pod why it cannot. The agent keeps
 * kubelet's call open until it sees one or the other. So cards are still chosen only in the ledger.
 */
#pragma once

#include "core/ledger.h"

/* The annotation with control's reason, in words that follow "pod NAME cannot have cards: ". */
#define POD_BOOKING_REFUSED "kerf.io/booking-refused"

/* Whether each request is for all of a card's memory, and does not limit its compute. */
bool requests_are_whole_cards(const struct request *requests, size_t count);

/* Whether the pod is bound, is of the sort that is booked late, and has no booking yet. */
bool pod_awaits_late_booking(const struct pod *pod);

/*
 * Counts a bound pod as if this version of it had these devices as its booking; none takes that
 * back. Copies `devices`.
 */
void ledger_assume_bound(struct ledger *ledger, struct pod_info *info,
                         const struct device_allocations *devices);
