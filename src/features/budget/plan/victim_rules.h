/*
 * Whom a pod may evict while there are budgets. Only pods that are over quota ever go for another
 * team's pod; the grounds say how far down their team may be taken.
 */
#pragma once

#include "features/budget/model/teams.h"
#include "sched/cycle.h"

#define SYSTEM_NAMESPACE "kube-system"

enum grounds {
    /*
     * A lower priority. The victim's team keeps its fair share, or it would take the room back, and
     * the two would evict each other for ever.
     */
    GROUNDS_PRIORITY,
    GROUNDS_FAIR_SHARE, /* the victim's team is above its fair share, and keeps its guarantee */
    GROUNDS_GUARANTEE,  /* the victim's team keeps its guarantee */
    GROUNDS_OVERDUE,    /* the same, but the pod no longer waits for others that are stopping */
    GROUNDS_DESPITE_PDBS,

    /*
     * The victim's team is above its guarantee. Without this, a team could keep any amount by
     * running it as one pod or one group, of which its guarantee covers a little.
     */
    GROUNDS_LAST_RESORT,
};

/* `team` is that of the pod, or NULL if its namespace has no quota. */
struct victim_rules budget_victim_rules(const struct budgets *budgets, const struct team *team,
                                        enum grounds grounds);

/* Whether any other team has a loan, or more than its guarantee. */
bool others_borrow(const struct budgets *budgets, const struct team *team);
