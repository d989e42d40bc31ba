/* The results of a simulation, for people, for programs and as a picture. */
#pragma once

#include "cmd/simulate/timed.h"

enum { MAX_POLICIES = 8 };

/* One policy's runs. */
struct policy_result {
    const char *policy;               /* as it is shown */
    bool moves_pods;                  /* the next result is then the same policy's with no moves */
    struct replay_outcome *runs;      /* one for each seed */
    struct timed_outcome *timed_runs; /* in place of `runs`, if time passes */
    struct team_outcome teams;        /* the mean of all runs */
};

struct simulation_report {
    const struct workload *workload;
    const struct strings *notes;
    double inflate;      /* 0 if none */
    uint64_t first_seed; /* 0 for one run in the order of the file */
    size_t n_runs;
    struct policy_result results[MAX_POLICIES];
    size_t n_results;

    /* If time passes */
    struct timeline_options timing;
    int64_t from, to; /* the period that is measured, in seconds */
};

struct replay_outcome report_mean(const struct simulation_report *report,
                                  const struct policy_result *result);

/* An amount of cards, as a percentage of the cluster's. */
double report_percent(const struct simulation_report *report, double cards);

void report_text(const struct simulation_report *report, struct buf *out);
void report_json(const struct simulation_report *report, struct buf *out);

/* Allocation against arrived demand. */
void report_svg(const struct simulation_report *report, struct buf *out);

/* The same for timed runs. Their picture has the allocation and the waiting pods over time. */
struct timed_outcome timed_report_mean(const struct simulation_report *report,
                                       const struct policy_result *result);
void timed_report_text(const struct simulation_report *report, struct buf *out);
void timed_report_json(const struct simulation_report *report, struct buf *out);
void timed_report_svg(const struct simulation_report *report, struct buf *out);

/* Parts of both kinds of report */

void report_add_cluster(const struct simulation_report *report, struct buf *out);

/* These two add nothing for a result without moves. */
void report_add_moves(const struct policy_result *result, struct move_figures moved,
                      struct buf *out);
void report_set_moves(const struct policy_result *result, struct move_figures moved,
                      json_t *object);

/* The figures of teams and of gangs. These two add nothing unless the table has such a column. */
void report_add_teams(const struct simulation_report *report, struct buf *out);
void report_set_teams(const struct simulation_report *report, const struct policy_result *result,
                      json_t *object);

/* The count and then the cells under WAIT_HEADINGS; or the same as keys, for "pods" or "gangs". */
#define WAIT_HEADINGS "  Waited  Mean wait   Longest  Never ran"
void report_add_waits(const struct wait_figures *waits, struct buf *out);
void report_set_waits(json_t *object, const char *noun, const struct wait_figures *waits);

/* The width of the column of policies. */
int report_policy_width(const struct simulation_report *report);

void report_set_number(json_t *object, const char *key, double number);

/* Rounds to six decimals. A whole number is written without a fraction. */
json_t *report_number_json(double number);

/* An object with the seed and the CPU time of a run. */
json_t *report_run_json(const struct simulation_report *report, size_t run, double cpu_seconds);

/* Writes the cluster's size, the members of `figures`, and the notes. Takes `figures`. */
void report_write_json(const struct simulation_report *report, json_t *figures, struct buf *out);
