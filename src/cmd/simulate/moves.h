/*
 * --defrag: moves running pods so that a waiting one fits, by the search that control uses. A move
 * takes no time, and the pod keeps what is left of its duration.
 */
#pragma once

#include "cmd/simulate/cluster.h"

/* As control's defaults. */
enum { DEFAULT_MOVES_PER_HOUR = 20, MOVES_FOR_ONE_POD = 8, MOVE_AFTER_SECONDS = 120 };

struct move_options {
    int64_t movable_percent; /* of the pods, which have opted in. 0 for no moves at all */
    int64_t per_hour;        /* in a timed run */
    struct buf *rows;        /* gets a CSV row for each move; may be NULL */
};

struct move_figures {
    double moves;
    double served; /* waiting pods that they let in */
};

/* A pod's number is that of its origin. */
struct pod_mover {
    struct simulated_cluster *cluster;
    struct move_options options;
    struct movable_job {
        const char *name;
        uint32_t copy;
        int64_t fixed_until; /* it has been part of a plan, and is left alone until this second */
    } * pods;
    int64_t *times;        /* of all moves so far */
    size_t n_times, n_old; /* the first `n_old` were over an hour ago */
    int64_t now;
    bool is_timed;
};

/* Whether this build has a module that moves pods. */
bool can_move_pods(void);

struct pod_mover mover_start(struct simulated_cluster *cluster, struct move_options options,
                             size_t n_pods, bool is_timed);
void pod_mover_done(struct pod_mover *mover);

/* Tells it of a pod that has arrived. `name` must last. */
void mover_add_pod(struct pod_mover *mover, size_t number, const char *name, uint32_t copy);

/* How many pods the next plan may move. */
size_t mover_allowance(struct pod_mover *mover, int64_t now);

/* Places a waiting pod by the fewest moves, and returns their number, or 0 if there is no way. */
size_t mover_make_room(struct pod_mover *mover, struct pod_info *waiting, int64_t now);
