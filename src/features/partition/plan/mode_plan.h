/*
 * The mode planner: which idle automatic cards are to change between shares, MIG and MPS.
 *
 * It gets the pods that the cards cannot serve as they are, the most urgent first. A pod first
 * counts on the cards that are changing already. Otherwise it takes the node on which the fewest
 * idle cards must change for it. Nobody is evicted for a change. The planner does no I/O.
 */
#pragma once

#include "features/partition/plan/geometry_plan.h"
#include "sched/cycle.h"

/* For one node that has automatic cards. */
struct mode_plan {
    /* It shows which slices other waiting pods take. The planner spoils it for writing. */
    struct geometry_plan *node_plan;

    /* The result */
    struct mode_change {
        const struct card_mode *card;
        enum partition_mode mode;
    } * changes;
    size_t n_changes;

    /* The rest is private. */
    bool expects[N_MODES]; /* some card is about to take pods in this mode */
    int64_t top_returning; /* the highest priority of a share that may be about to come for room */
};

struct mode_plans {
    struct mode_plan *items;
    size_t count;
};

/* Starts a plan for each of these nodes that has automatic cards. */
struct mode_plans mode_plans_start(struct geometry_plan *node_plans, size_t count);
void mode_plans_done(struct mode_plans *plans);

/* Sets to NULL each pod that will fit once the changes are made. NULL places are skipped. */
void mode_plans_serve(struct mode_plans *plans, struct ledger *ledger, struct pod_info **waiting,
                      size_t n_waiting, int64_t now);

/* How many more cards of the node must change for this pod alone, or -1 if that does not help. */
int mode_plan_alone(const struct cycle *cycle, struct node *node);

/* Whether the pod might fit on the node if it were empty and its cards changed. Errs towards yes.
 */
bool modes_could_serve(const struct cycle *cycle, const struct node *node);

/* False for a pod that asks for neither shares nor slices. */
bool pod_needs_mode(const struct pod *pod, enum partition_mode *ret);

/* Why a card in another mode cannot be given this one now, or NULL if it can. */
const char *card_why_no_change(const struct geometry_plan *plan, const struct card_mode *card,
                               enum partition_mode mode);
