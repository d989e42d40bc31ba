/*
 * Teams: who is guaranteed what, and what each has booked.
 *
 * A team is a quota with the namespaces that it holds. A namespace that no quota holds is a team of
 * its own, with no guarantee. So a pod's team follows from its namespace alone, which nobody can
 * edit. The sums follow the ledger's allocations, in snapshots too.
 *
 * A change to any quota can move namespaces between teams, so all is counted again after one, when
 * it is next needed. While there is no quota, nothing is counted.
 */
#pragma once

#include "core/hooks.h"
#include "features/budget/model/elastic_quota.h"

/* A pod that has an allocation. It is kept in the pod_info's states. */
struct team_pod {
    struct team *team; /* NULL while it is not charged */
    struct pod_info *info;
    bool is_counted; /* false while a snapshot has removed it */
    bool is_loan;
    bool is_staying;    /* it is bound, is no loan, and is not going anyway */
    bool is_over_quota; /* as of team_classify() */
    uint32_t units;     /* of its charge */
    int64_t seniority;  /* likewise: how many of the team's pods are younger */
    struct team_pod *prev, *next;
    struct charge charge;
};

struct team {
    struct elastic_quota quota;    /* empty for a namespace that has none */
    char *name;                    /* "NAMESPACE/NAME" of the quota, or the namespace */
    struct strings held;           /* the namespaces that it holds; with none it does not count */
    struct strings conflicts;      /* why it does not get all that its quota asks for */
    uint32_t min_units, max_units; /* those that the two name */
    struct charge min, max;

    struct charge booked;  /* which the ceiling limits */
    struct charge firm;    /* without loans, which no guarantee covers */
    struct charge staying; /* of that, the pods that are bound and are not going anyway */
    struct team_pod *pods;
    int64_t n_loans;
    int64_t excess; /* as of team_classify(): about how many MiB it is above its guarantee */
    bool is_sorted, is_classified;

    bool met_ceiling;     /* a cycle has been limited by it, since it last booked less */
    uint64_t relieved_at; /* the ledger's generation then */
    uint64_t changes;     /* rises with any change to its pods, but for a snapshot's removals */

    /* The controller's */
    struct {
        uint64_t labelled_at;    /* `changes` then */
        uint64_t status, events; /* hashes of what was last written */
        double mib_seconds, core_seconds;
        uint64_t taken_back;
    } output;

    char *key;
    UT_hash_handle hh;
};

struct budgets {
    struct team *teams;    /* one for each quota, the oldest first */
    struct team *unlisted; /* by namespace: those that have no quota and have pods with a charge */
    struct tariff tariff;
    uint32_t min_units; /* those that any quota's `min` names */
    struct charge min_sum;
    struct charge idle; /* of all guarantees */
    int64_t take_back_ms;
    int32_t least_priority; /* of any pod that has been charged */

    uint64_t changes;    /* rises with any change to a quota or a charge, but for removals */
    uint64_t changed_at; /* the ledger's generation at the last that a waiting pod could see */

    /* The rest is private. */
    struct team_namespace *namespaces;
    uint64_t edited_at;
    bool is_stale;
};

/* NULL while there is no quota. */
struct budgets *budgets_of(const struct ledger *ledger);

/* The ledger's generation when a quota last came, changed or went; 0 if none ever has. */
uint64_t budgets_edited_at(const struct ledger *ledger);

/* The team whose quota holds the namespace, or NULL. */
struct team *budgets_team(const struct budgets *budgets, const char *namespace);

/* NULL unless the pod is charged. */
struct team_pod *team_pod_of(const struct pod_info *info);

/* Visits the teams whose quotas count. */
#define for_each_team(each, budgets)                                                \
    for (struct team * (each) = (budgets)->teams; (each); (each) = (each)->hh.next) \
        if ((each)->held.count)

/* Visits the amounts of a team's quota that count. */
#define for_each_amount(each, team)                                                 \
    for (size_t each##_at = 0; each##_at < (team)->quota.n_amounts; each##_at++)    \
        for (const struct quota_amount *(each) = &(team)->quota.amounts[each##_at]; \
             (each) && (each)->unit < MAX_UNITS; (each) = NULL)

/* What a team has booked beyond its guarantee. All of a loan is. */
static inline int64_t team_borrowed(const struct team *team, enum unit unit)
{
    return team->booked.of[unit] - min64(team->firm.of[unit], team->min.of[unit]);
}

/* How many of the team's pods wait for a place. The caller owns it: a number by the team's name. */
json_t *budgets_count_waiting(const struct budgets *budgets, const struct ledger *ledger);

extern const struct ledger_hooks budget_ledger_hooks;
