/*
 * The last check that claims and pods' bookings fit on a card beside each other.
 *
 * Control books a card in one place, but cannot know how long kubelet takes. A claim whose pod is
 * deleted by force is free for control at once, and is unprepared only when the containers end.
 */
#pragma once

#include "agent/claims.h"

/* Whether the claim's shares fit beside the other claims and the local pods, which must be synced.
 */
int room_check_claim(struct agent *agent, const struct prepared_claim *claim, struct error *err);

/* Adds what claims take of the cards. With `only_lasting`, not those whose pods have all gone. */
void room_list_claimed(const struct agent *agent, bool only_lasting,
                       struct device_allocations *out);

/* A container of this pod has been given shares. The watch may not have shown the pod yet. */
void room_note_prepared(struct agent *agent, const struct pod *pod);

/* The watch has shown the pod, or its end. */
void room_note_watched(struct agent *agent, const char *uid);
