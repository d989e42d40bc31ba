/*
 * The invariants. All are judged from the stored objects, and none asks control anything.
 *
 *   safety.c      what must hold after every write
 *   evictions.c   whether an eviction had a cause
 *   room.c        whether a pod fits, worked out anew
 *   calm.c        what must hold once the faults have stopped
 *   probes.c      pods that then take all that seems free, to show room that control has lost
 */
#pragma once

#include "checks/facts.h"
#include "replica/network.h"

enum { TAKE_BACK_SECONDS = 40 };

void checks_start(void);

/* A request has left control; and it is being served, or with NULL none is. */
void checks_note_sent(const struct exchange *exchange);
void checks_begin_request(const struct exchange *exchange);

/* A fault has struck the request. */
void checks_note_fault(const struct exchange *exchange);

void evictions_note_teams(void);
void check_eviction(struct pod_facts *victim, const struct exchange *exchange);

/* Whether one more share fits the card. No memory means all of it. */
bool card_has_room(const struct card_facts *card, int memory, int cores, bool as_loan);

/*
 * How many pods like this waiting one surely fit, up to `most`, with the pods that `is_left_out`
 * names gone. That function may be NULL, and is given the pod as its argument.
 */
int room_for(const struct pod_facts *pod, int most, pod_test_fn *is_left_out);

/* Lets time pass until `find_fault` returns false. If that never comes, it is a violation. */
struct finding {
    const char *invariant;
    char text[300];
};
void settle(bool (*find_fault)(struct finding *ret));
bool found(struct finding *ret, const char *invariant, const char *format, ...) PRINTF(3, 4);

/* A pod that starts or stops, or a claim, a hold, a resize or a plan that nothing is using. */
bool find_unfinished(struct finding *ret);

void check_calm(void);
void check_probes(void);
