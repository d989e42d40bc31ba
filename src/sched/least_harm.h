/* How much harm a preemption does, and how little it could do on a node, without trying it. */
#pragma once

#include "sched/cycle.h"

struct harm {
    int64_t highest_priority; /* the importance of its most important victim, or GOES_ANYWAY */
    int64_t n_evictions;      /* pods that go anyway are not counted */
    int64_t seniority;        /* the most among the victims of that importance */
};

/* Negative if `a` is the lesser harm. */
static inline int harm_compare(struct harm a, struct harm b)
{
    if (a.highest_priority != b.highest_priority)
        return compare64(a.highest_priority, b.highest_priority);
    if (a.n_evictions != b.n_evictions)
        return compare64(a.n_evictions, b.n_evictions);
    return compare64(a.seniority, b.seniority);
}

#define NO_HARM ((struct harm){.highest_priority = GOES_ANYWAY})

/* The harm of both together. */
static inline struct harm harm_sum(struct harm a, struct harm b)
{
    struct harm sum = a;
    if (b.highest_priority > a.highest_priority ||
        (b.highest_priority == a.highest_priority && b.seniority > a.seniority))
        sum = b;
    sum.n_evictions = a.n_evictions + b.n_evictions;
    return sum;
}

/*
 * Returns false if no eviction on the node can make room for the pod. Otherwise none does less harm
 * than `ret`, though all may do more, or fail: disruption budgets, for one, are not looked at.
 */
bool least_harm(const struct cycle *cycle, const struct node *node, struct harm *ret);
