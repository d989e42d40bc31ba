/*
 * What an agent knows of its node's usage. The same JSON goes into its Lease and onto its disk.
 *
 * All times are milliseconds by the node's wall clock. The sums only grow within a day, so whoever
 * adds up the nodes' reports may do so any number of times.
 */
#pragma once

#include "features/usage/model/totals.h"

enum { REPORT_DAYS = 2, MOST_REPORT_BYTES = 128 << 10 };

/* One container's share, or one claim's. Amounts are for one of its cards: the fullest. */
struct measured_share {
    char *name;

    /* They are stored as an array in this order, so a new one goes at the end. */
    int64_t count, booked_mib, booked_cores;
    int64_t used_mib, peak_mib, peak_today, peak_yesterday;
    int64_t smooth_load, peak_load; /* in thousandths of a percent, over about a minute */
    int64_t measured_ms, mib_ms, load_ms;
    int64_t today_ms; /* of `measured_ms` */
    int64_t sampled_at, active_at;
    int64_t launches; /* its limiter's count when it last had a process */

    int64_t noted_mib, noted_peak; /* not stored: as of its last notable change */
};

struct measured_pod {
    char *uid, *namespace, *name, *labels;
    enum booked_kind kind;
    struct booked booked;
    int64_t since, ended; /* `ended` is 0 while it runs */
    struct measured_share *shares;
    size_t n_shares;
};

struct node_report {
    int64_t at;
    struct day_totals days[REPORT_DAYS]; /* the day of `at`, and the day before */
    struct measured_pod *pods;
    size_t n_pods;
};

#define EMPTY_NODE_REPORT  \
    ((struct node_report){ \
        .days = {{.most_bytes = MOST_NODE_DAY_BYTES}, {.most_bytes = MOST_NODE_DAY_BYTES}}})

void node_report_done(struct node_report *report);
void measured_pod_done(struct measured_pod *pod);

/* Pods beyond MOST_REPORT_BYTES are left out. The caller frees the result. */
char *node_report_encode(const struct node_report *report);

/* Fills an EMPTY_NODE_REPORT. A malformed pod or row is left out. `text` may be NULL. */
int node_report_decode(struct node_report *report, const char *text, struct error *err);
