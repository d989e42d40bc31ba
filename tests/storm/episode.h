/*
 * One episode: a new cluster, a storm of faults, a calm, and the checks. It runs in a process of
 * its own, and so frees only what it makes often. Its seed decides all that happens, and also which
 * features and faults it leaves out, since a rare path is likelier where little else goes on.
 */
#pragma once

#include "base/text.h"

enum feature {
    WITH_PRIORITIES,
    WITH_DISRUPTION_BUDGETS,
    WITH_LOANS,
    WITH_QUOTAS,
    WITH_BUDGETS,
    WITH_GANGS,
    WITH_HELD_ROOM,
    WITH_CLAIMS,
    WITH_RESIZING,
    WITH_MOVES,
    WITH_PARTITIONS,
    WITH_FABRIC,
    N_FEATURES,
};

/* What shows that a storm has reached the code that it is meant for. */
enum deed {
    DID_BIND,
    DID_PREEMPT,
    DID_LEND,
    DID_CALL_IN,
    DID_TAKE_BACK,
    DID_START_GANG,
    DID_EVICT_GANG,
    DID_HOLD_ROOM,
    DID_ALLOCATE_CLAIM,
    DID_RESIZE,
    DID_MOVE,
    DID_APPLY_PLAN,
    DID_ATTACH,
    DID_DETACH,
    DID_CHANGE_LEADER,
    DID_PROBE,
    DID_EXCUSE_NODE,
    DID_EXCUSE_EVICTION,
    N_DEEDS,
};

enum { MOST_FAULT_TYPES = 64 };

/* Shared with the parent process. All but `has_ended` adds up over a run. */
struct totals {
    int64_t faults, by_type[MOST_FAULT_TYPES], deeds[N_DEEDS];
    int64_t violations, simulated_ms, longest_settling_ms;
    uint64_t digest; /* of every change in the API server, with its time */
    bool has_ended;
};

extern struct episode {
    int64_t seed, number, n_faults, faults_left;
    bool is_traced;
    bool has[N_FEATURES];
    int64_t latency_ms, watch_lag_ms, began_at;
    struct totals *totals;
} episode;

extern const char *const feature_names[N_FEATURES], *const deed_names[N_DEEDS];

__attribute__((noreturn)) void episode_run(void);

/* Control's settings file, which the caller frees; and its flags for the episode's features. */
char *episode_settings(void);
void episode_add_flags(struct strings *arguments);

double episode_seconds(void);
void did(enum deed deed);
void trace(const char *format, ...) PRINTF(1, 2);

/* Reports it, and ends the episode. */
__attribute__((noreturn)) void violation(const char *invariant, const char *format, ...)
    PRINTF(2, 3);
