/* The gangs that wait: their order, their members, and why they wait. */
#pragma once

#include "features/gang/model/gang.h"
#include "sched/group.h"

struct gang_line {
    struct gang **gangs;
    size_t count;
};

/* Its cards were there, so it has a rule that only kube-scheduler knows, and may never meet it. */
static inline bool gang_keeps_failing(const struct gang *gang)
{
    return gang->n_failures > 1;
}

/* The complete gangs that hold nothing, by priority, age and name. Those that are partly bound come
 * first, and those that keep failing last.
 */
struct gang_line gang_line_of(const struct ledger *ledger);
void gang_line_done(struct gang_line *line);

/* A cycle for the members that the gang still lacks, out of those that pass `is_wanted`. */
struct group_cycle gang_cycle_begin(const struct gang *gang, bool (*is_wanted)(struct pod_info *),
                                    int64_t now);
void group_cycle_done(struct group_cycle *cycle);

/* The members' selectors and tolerations, which the ledger does not keep, come from a list. */
extern const struct field_mask member_spec_mask[];
#define UNBOUND_PODS "spec.nodeName="

/* Adds a Pod's spec to the object `specs`, by UID, if the pod is in a gang. */
void member_specs_add(json_t *specs, const struct ledger *ledger, const json_t *pod);

/* The caller frees each of these texts. None has the gang's name. */

/* What a gang that is not complete lacks. */
char *gang_describe_incomplete(const struct gang *gang);

/* "3 of 4 fit; for NAME, ...". The decision's snapshot must be open. */
char *gang_describe_unfit(struct ledger *ledger, const struct gang *gang,
                          const struct group_cycle *cycle, const struct group_decision *decision);

/* Names a member for which kube-scheduler's own filters find no node. NULL if there is none. */
char *gang_describe_rejected(const struct gang *gang);

/* Why a gang that is not met waits, as far as control knows. NULL if there is nothing to tell. */
char *gang_describe(const struct gang *gang);
