/*
 * The state of a timed run. timed.c has its events, timed_queue.c starts and ends its pods, and
 * timed_measure.c works out the figures.
 */
#pragma once

#include "cmd/simulate/pod_heap.h"
#include "cmd/simulate/timed.h"

/* From the making of a pod until it ends or is evicted. Times are in seconds. */
struct pod_stay {
    int64_t arrival;
    int64_t completed; /* when the last member of its gang arrived; else as `arrival` */
    int64_t start;     /* FOREVER until it is placed */
    int64_t duration;  /* may be FOREVER */
    double allocated;  /* in cards */
};

/* One that ended with an eviction. */
struct past_stay {
    uint32_t pod;
    struct pod_stay stay;
};

struct pod_progress {
    struct pod_info *info; /* while it waits or runs */
    struct pod_stay stay;  /* its latest */
    char *placement;       /* its row of the placements, if those are wanted and it has started */
    int64_t turn;          /* how many pods had joined a line before it */
    uint32_t next;         /* in its line, unless it is the last */
};

/* The waiting pods of one signature, oldest first. One member stands for a whole gang. */
struct waiting_line {
    const struct pod *requests; /* of any of them */
    uint32_t first, last, length;
    uint64_t tried_at; /* the ledger's generation when its first pod last fitted nowhere */
    bool is_searched;  /* for moves, in this sweep */
};

struct timed_state {
    const struct replay *replay;
    const struct timeline *timeline;
    struct simulated_cluster cluster;
    int64_t now;
    struct pod_progress *pods;
    struct pod_heap running;    /* by the time at which they leave */
    struct pod_heap retries;    /* the first pods of some lines, by age */
    struct waiting_line *lines; /* by signature */
    uint32_t *busy_lines;       /* the signatures whose lines are not empty */
    uint32_t *freed;            /* the indexes of the nodes that pods have just left */
    size_t n_busy_lines, n_freed;

    uint64_t generation_seen;
    int64_t next_round, next_deadline; /* of held room */
    int64_t last_tick, next_tick;      /* at which plugins are told the time */
    uint32_t n_arrived, n_due; /* the first `n_due` pods have waited long enough for held room */
    int64_t n_queued;
    int64_t last_since; /* of the last pod that was made */

    struct past_stay *past_stays; /* one for each of the cluster's victims */
    size_t n_past_stays, n_returned;

    struct pod_mover mover;
    struct move_figures moved;
    int64_t next_move_round; /* FOREVER while no round could find anything new */
    int64_t last_event;
};

/* A second of the run as a wall time, which is never 0. Its pods arrive before that, in turn. */
static inline int64_t end_of_second(int64_t second)
{
    return 1000 * (second + 1) + 999;
}

static inline const struct pod *requests_of(const struct timed_state *state, size_t pod)
{
    return state->replay->workload->jobs[state->timeline->pods[pod].job].pod;
}

/* timed_queue.c */

/* The timeline's next pod arrives, and starts or waits. */
void timed_arrive(struct timed_state *state);

/* The pods whose time is up leave, and waiting pods take their room. */
void timed_depart(struct timed_state *state);

/* Call it once the first pod of a line has been placed. */
void timed_start_first(struct timed_state *state, struct waiting_line *line);

/* Tries waiting pods where room has been released, and brings victims back, until none is left. */
void timed_settle(struct timed_state *state);

/* timed_measure.c */

void timed_measure(const struct timed_state *state, struct timed_outcome *ret);
void timed_write_placements(const struct timed_state *state, struct buf *out);
