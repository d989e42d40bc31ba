/* What control does for gangs. plan/turns.h decides, and these files carry that out. */
#pragma once

#include "control/hooks.h"
#include "features/gang/plan/turns.h"

struct gang_controller {
    struct control *control;
    struct timer *timer;
    int64_t rests_until; /* so that planning takes only a part of the loop's time */
    bool is_leading;     /* it has acted since this replica last took the lead */
    int64_t acts_since;
    struct strings delayed; /* UIDs of pods that were refused while turns_are_restoring() */

    struct parked_call {
        struct extender_call *call;
        char *uid;
    } * parked;
    size_t n_parked;

    struct queue *requeues, *statuses, *holdings;
    struct informer *ended; /* of the pods that have ended; NULL until there is a gang */
    json_t *ended_keys;     /* the key of each one's gang, by UID */
    int64_t next_review;

    uint64_t n_starts, n_releases;
};

extern const struct control_hooks gang_control;

/* reports.c: events, statuses and metrics */

void gang_reports_start(struct gang_controller *controller);

/* Brings the PodGroups' statuses up to date, and says why gangs wait. */
void gang_report_all(struct gang_controller *controller);

/* Raises an event on the PodGroup, and on the first few members that are not bound. */
void gang_raise(struct control *control, const struct gang *gang, bool warning, const char *reason,
                const char *text);

void gang_write_metrics(void *arg, struct buf *out);

/* held_room.c */

void gang_holding_start(struct gang_controller *controller);
void gang_holding_review(struct gang_controller *controller);

/* admission.c */

void gang_find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                        const struct settings *settings);
bool gang_is_named(const void *arg, const json_t *pod);
