/* What the cycle and `kerf why` learn about changes of mode for one pod. */
#pragma once

#include "sched/cycle.h"

/* Whether cards that change their mode would serve the pod. If so, it adds a step to the trace. */
bool mode_step_helps(const struct cycle *cycle, struct trace *trace, const char *step);

/* Why the cards in other modes do not help, or NULL if there are none. The caller frees it. */
char *mode_step_why_not(const struct cycle *cycle);
