/* What the files of the state machine share: changes.c, attach.c, detach.c, guests.c and recall.c.
 */
#pragma once

#include "plan/attach.h"

enum { ATTACHING, DETACHING };

enum {
    POD_POLL_MS = 250,
    POLL_MS = 1000,
    SETTLE_MS = 30000, /* a pod that cannot start must not keep cards from the node */
};

typedef void step_fn(const struct scene *scene, struct move *move);
step_fn step_settle, step_attach, step_find, step_leave, step_recount;

/* Each yields true if it has made the move. */
bool begin_attach(const struct scene *scene, struct move *move);
bool begin_detach(const struct scene *scene, struct move *move);

/* A card is the fabric's if the fabric gave its UUID, or if no more are new than were asked for. */
void find_by_report(const struct scene *scene, struct move *move, bool any_model);

/* Whether no one else has the node's reservation. */
bool may_reserve(const struct scene *scene, const char *owner);

/* Starts a change in move->next, which reserves the node. */
void begin_change(const struct scene *scene, struct move *move, const char *owner, enum step step);
void enter_step(const struct scene *scene, struct move *move, enum step step);
void enter_drain(const struct scene *scene, struct move *move); /* for the cards that are leaving */
void end_change(struct move *move);

void wait_for(const struct scene *scene, struct move *move, bool troubled, const char *format, ...)
    PRINTF(4, 5);
void announce(struct move *move, bool warning, const char *reason, const char *format, ...)
    PRINTF(4, 5);

void send_errand(const struct scene *scene, struct move *move, enum errand_kind kind,
                 const char *owner, const char *model);

/* The answer to this step's errand, or NULL. */
const struct errand *answer_of(const struct scene *scene, enum errand_kind kind);

/* After a failure: true, and the move waits, until it is time to ask again. */
bool backs_off(const struct scene *scene, struct move *move, enum errand_kind kind);

/* The agent's report on this step, or NULL. */
const struct report *report_of(const struct scene *scene);

static inline int64_t step_age(const struct scene *scene)
{
    return scene->now - scene->berth->journal.change.since;
}

static inline bool is_overdue(const struct scene *scene)
{
    return step_age(scene) > scene->patience;
}

void recall_set_back(struct recall *recall, int way, const char *owner, const char *why,
                     int64_t now, int64_t least_ms);

/* Whether the owner must wait, in which case the move looks again when it need not. */
bool is_set_back(const struct scene *scene, struct move *move, int way, const char *owner);

const struct claim *claim_of(const struct scene *scene, const char *owner);

/* The cards on this node that count for a claim. */
int64_t count_held(const struct scene *scene, const struct guests *guests,
                   const struct claim *claim);

/* The first card that the node has yet to show, or NULL. */
struct guest *first_expected(const struct guests *guests);

/* Whether its claim has too many, if this one is counted. */
bool is_surplus(const struct scene *scene, const struct guests *guests, const struct guest *guest);

/* Why pods cannot use a card that the node has shown, or NULL. */
const char *guest_trouble(const struct scene *scene, const struct guest *guest);
bool guest_is_gone(const struct scene *scene, const struct guest *guest);
bool guest_is_used_by(const struct scene *scene, const struct guest *guest,
                      const struct booking *booking);

#define OTHER_FABRIC "the card came from another kind of fabric than the one that is configured"

static inline bool guest_suits_fabric(const struct scene *scene, const struct guest *guest)
{
    return scene->names_cards ? guest->block && *guest->block == '/' : !guest->block;
}

/* The GPU Operator's daemon of which this is a pod, or -1. */
int daemon_of(const struct pod *pod);
