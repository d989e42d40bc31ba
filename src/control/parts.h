/* The features of control that can be switched off. Each is one row of the table in parts.c. */
#pragma once

#include "base/flags.h"
#include "control/control.h"

/* One admission request. All is lent. */
struct review {
    const char *kind, *operation, *namespace;
    json_t *object;
    const json_t *old; /* NULL unless it is an update */
    struct strings warnings;
};

/* All but `name` and `start` may be NULL. The hooks get what `start` yielded. */
struct control_part {
    const char *name;
    const struct flag *flags; /* for `kerf control`; ends with a zeroed row */
    void *(*start)(struct control *control, struct error *err);

    /* sync_may_act() has become true: whatever was put off until now is due. */
    void (*resume)(void *state);

    /* A Node in `node_shape`, after the ledger took it. No object if it is gone. */
    void (*node_changed)(void *state, const char *name, const json_t *object);

    /* Admission of any kind; -1 refuses. `mutate` edits review->object in place. */
    int (*mutate)(void *state, struct review *review, struct error *err);
    int (*validate)(void *state, struct review *review, struct error *err);

    /*
     * Pods that still wait, highest priority first. A part takes those that it has made or is
     * making room for by setting their places to NULL, and the next part is shown the rest.
     * Called when such a pod is refused, when room appears, and every few seconds while any waits.
     */
    void (*serve_waiting)(void *state, struct entry **waiting, size_t count);

    void (*metrics)(void *state, struct buf *out);
};

extern const struct control_part slices_part, lend_part, intel_part, fabric_part;

/* Cheapest means first. */
extern const struct control_part *const control_parts[N_CONTROL_PARTS];

/* Starts those that options.without does not name. */
int parts_start(struct control *control, struct error *err);

/* Visits the running parts that have this hook, as `part` and `state`. */
#define for_each_part(control, hook)                                                      \
    for (size_t part_at = 0; part_at < N_CONTROL_PARTS; part_at++)                        \
        for (const struct control_part *part = control_parts[part_at]; part; part = NULL) \
            for (void *state = (control)->parts[part_at]; state && part->hook; state = NULL)
