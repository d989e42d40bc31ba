/*
 * `kerf simulate` shows what a policy would make of a workload, with no cluster:
 *
 *     tables.h, dump.h    read a workload from CSV files, or from kubectl's output
 *     quotas.h            reads the teams' budgets from their manifests
 *     replay.h            brings its pods, one by one, to the real scheduling cycle
 *     timeline.h, timed.h do so over time, with pods that wait and leave
 *     cluster.h           has the nodes of a run, and calls the cycle or a baseline
 *     pods.h              makes a run's pods, as members of their teams and gangs
 *     report.h            turns the outcomes into text, JSON or a picture
 *
 * A workload is what a simulation starts from: empty nodes, and the pods to place on them. A run
 * does not change it, so each seed and policy gets the same one.
 */
#pragma once

#include "core/node_resources.h"
#include "core/pod.h"

enum { MAX_WORKLOAD_NODES = 100000, MAX_JOBS = 2000000 };

struct workload_node {
    char *name;
    struct node_resources resources; /* less what the pods that are not simulated take */
};

struct workload_job {
    struct pod *pod;     /* a run uses its requests, CPU and memory; reports use its name */
    json_t *annotations; /* may be NULL */
    uint32_t team;       /* its place among the workload's teams, if there are any */

    /* If it is in a gang; else all are 0 */
    uint32_t n_members;
    uint32_t first_member,
        next_member; /* jobs, in the table's order. The last has 0 for the next */
};

/* In seconds. */
struct job_times {
    int64_t arrival;
    int64_t duration; /* FOREVER for a pod that never ends */
};

/* How a run ended, or how a real cluster stands. */
struct usage_figures {
    double arrived, placed; /* pods */
    double demand;          /* of all pods that arrived, in cards */
    double allocated;       /* in cards: each counts with the part of its memory that is booked */
    double cards_used, nodes_used; /* with any pod on a card */
};

/* A zeroed struct is empty. */
struct workload {
    struct workload_node *nodes;
    struct workload_job *jobs;
    size_t n_nodes, n_jobs;
    size_t n_cards;
    int64_t card_memory; /* MiB of all */
    bool has_card_sizes; /* the table of nodes states their memory */

    /* One for each job, or NULL where the run has no need of them */
    struct job_times *times;
    uint32_t *signatures; /* from workload_signatures() */
    size_t n_signatures;

    struct strings teams; /* their namespaces; none unless the table has that column */
    json_t *quotas;       /* from quotas_read(); may be NULL */
    size_t n_gangs;
    uint32_t *units; /* see workload_unit(); NULL if there are no gangs */
    size_t n_units;

    bool is_dump;
    struct usage_figures today; /* of a dump */
};

/* Both take ownership of what they add, even when they fail because there are too many. */
int workload_add_node(struct workload *workload, const char *name, struct node_resources *resources,
                      struct error *err);
int workload_add_job(struct workload *workload, struct workload_job job, struct error *err);
void workload_done(struct workload *workload);
void workload_job_done(struct workload_job *job);

/*
 * A unit is a gang, or a job that is in none. Units are what is shuffled, drawn and copied. These
 * give their number, and the first job of one.
 */
size_t workload_count_units(const struct workload *workload);
uint32_t workload_unit(const struct workload *workload, size_t unit);

#define NO_JOB UINT32_MAX

static inline uint32_t workload_next_in_unit(const struct workload *workload, uint32_t job)
{
    if (!workload->jobs[job].next_member)
        return NO_JOB;
    return workload->jobs[job].next_member;
}

#define for_each_job_of_unit(each, workload, first) \
    for (uint32_t(each) = (first); (each) != NO_JOB; (each) = workload_next_in_unit(workload, each))

/* Whether it has rules that look at other pods than the one that is being placed. */
static inline bool workload_has_team_rules(const struct workload *workload)
{
    return workload->quotas || workload->n_gangs;
}

/* What a pod asks for, in cards. MiB count as parts of the average card. */
double workload_demand(const struct workload *workload, const struct pod *pod);

/*
 * Returns a number for each job of a table, from 0 to `*ret_count` less 1. Jobs that ask for the
 * same get the same number. The node's own memory counts only `with_memory`, and the team only
 * with quotas. All members of equal gangs have one number. The caller frees the list.
 */
uint32_t *workload_signatures(const struct workload *workload, bool with_memory, size_t *ret_count);

/* Turns each request for one whole card into one for `percent` of it. Returns how many. */
size_t workload_share_cards(struct workload *workload, int32_t percent);

/* Numbers keys from 0, as they first come. `numbers` is an object that starts empty. */
uint32_t number_of_key(json_t *numbers, const char *key);

/* Adds "[model]". A constraint matches any part of a type: without brackets, A10 matches A100. */
void type_add_model(struct buf *out, const char *model);

/* Gives a node `count` idle cards like `card`. */
void resources_add_cards(struct node_resources *resources, struct device card, int64_t count);

/* Adds a node's booked cards to `allocated`, `cards_used` and `nodes_used`. */
void figures_count(struct usage_figures *figures, const struct devices *cards);

/* Unless `count` is 0, adds "WHAT: COUNT; the first is MORE". `more` may be NULL. */
void workload_note(struct strings *notes, size_t count, const char *what, const char *more);
