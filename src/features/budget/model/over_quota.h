/*
 * Which of a team's pods its guarantee covers. As in nos, the pods are added up from the oldest on,
 * and are over quota from where the sum passes `min`. A loan always is, and so is a pod of which
 * `min` names nothing. A group is over quota as a whole unless the members that it needs are
 * covered.
 */
#pragma once

#include "features/budget/model/teams.h"

/* Brings the team's `excess` up to date, and its pods' `is_over_quota` and `seniority`. */
void team_classify(struct team *team);

/* Whether some quota's `min` names anything that the pod has. If not, only priority decides. */
static inline bool pod_is_budgeted(const struct budgets *budgets, const struct team_pod *pod)
{
    return pod->units & budgets->min_units;
}
