/*
 * What the verb `filter` says of a pod that gets no node.
 *
 * kube-scheduler brings every such pod back whenever any pod is bound or ends. It sums up the
 * nodes' reasons in the pod's status, and waits for that write whenever the sum has changed. So
 * in a backlog the answer is short and always the same, and a pod is explained only now and then.
 */
#pragma once

#include "api/extender/extender.h"
#include "sched/cycle.h"

/* By node name, why the pod does not get it. The caller owns it. */
json_t *list_reasons(const struct control *control, const struct cycle *cycle,
                     const struct candidate_nodes *candidates);

/* Raises the event that says what the pod lacks. */
void report_shortage(struct control *control, const struct cycle *cycle);

/* Notes that the pod waits, and answers the call. Takes `reasons`. */
void reply_unschedulable(struct extender_call *call, const struct cycle *cycle, json_t *reasons);

/* The same answer, but nothing is noted of the pod. */
void reply_with_reasons(struct extender_call *call, json_t *reasons);

/* Reasons that name only the first node, which costs far less. The text follows the number 1. */
json_t *list_one_reason(const struct candidate_nodes *candidates, const char *reason);
