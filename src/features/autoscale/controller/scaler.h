/* The controller's state, and its writes. A write that fails is made again by a later round. */
#pragma once

#include "control/control.h"
#include "features/autoscale/model/stand_in.h"
#include "features/autoscale/plan/plan.h"

struct scaler {
    struct control *control;
    struct informer *config_map;
    struct informer *waiting; /* a store of the unbound pods; NULL until there are groups */
    struct autoscale_config config;
    struct timer *round;
    struct scale_plan plan; /* of the last round; it points into `config` */
    int n_writing;          /* no round begins before the last one's writes have ended */

    json_t *entered;      /* the names of the unused nodes that have lately been given a pod */
    int n_withdrawing;    /* stand-ins that are being deleted for those nodes */
    int64_t paused_until; /* no stand-in is made while waiting pods move onto them */

    uint64_t n_created, n_failed;
};

/* Deletes, makes and marks stand-ins to match scaler->plan. Returns how many it deletes. */
size_t stand_ins_follow_plan(struct scaler *scaler);

/* Deletes the group's last stand-in, and counts that in `n_withdrawing`. False if it has none. */
bool stand_ins_withdraw_one(struct scaler *scaler, const struct node_group *group);

/* Sees to it that each used node of a group has a pod with the label that stand-ins avoid. */
void occupants_mark(struct scaler *scaler);
