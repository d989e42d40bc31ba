/*
 * Snapshots: a what-if over the ledger, which is kept whole or not at all.
 *
 * A snapshot changes the ledger in place and remembers how to undo that. So every reader, from
 * fitting to a module's own counts, sees the what-if with no code of its own. No generation rises
 * meanwhile, so trying something out requeues no pod.
 *
 *     AUTO(snapshot) snapshot = snapshot_begin(ledger);   aborted when it leaves its scope
 *     snapshot_add(&snapshot, ...);
 *     if (all_is_well)
 *         snapshot_commit(&snapshot, expires);
 *
 * A snapshot must end before the event loop runs again, and nothing else may change the ledger
 * while it is open. Snapshots may be nested, and then end in reverse order.
 */
#pragma once

#include "core/ledger.h"

struct snapshot {
    struct ledger *ledger; /* NULL once it has ended */

    /* The rest is private. */
    int depth;
    struct allocation **added, **removed;
    size_t n_added, n_removed;
    struct saved_resources *saved;
    size_t n_saved;
};

struct snapshot snapshot_begin(struct ledger *ledger);

/* Puts an unbound pod on a node. Takes the contents of `devices`. */
struct allocation *snapshot_add(struct snapshot *snapshot, struct pod_info *info, struct node *node,
                                struct device_allocations *devices);

/* Makes the ledger look as if this allocation were gone. snapshot_restore() takes that back. */
void snapshot_remove(struct snapshot *snapshot, struct allocation *allocation);
void snapshot_restore(struct snapshot *snapshot, struct allocation *allocation);

/* Takes back the latest removals. No other may have been taken back since the first of them. */
void snapshot_restore_last(struct snapshot *snapshot, size_t count);

/*
 * Lets the caller change a node's devices and the plain values of its resources, as for cards that
 * have yet to come. Do so before removing any of the node's allocations. The new values count for
 * fitting at once, and for scores after snapshot_refresh().
 */
struct node_resources *snapshot_edit_resources(struct snapshot *snapshot, struct node *node);
void snapshot_refresh(struct snapshot *snapshot, struct node *node);

/*
 * Keeps the pods that were added, as assumed until `expires`. Allocations that were removed come
 * back, since only the watch can say that a pod has gone. No node's resources may have been edited,
 * and it must be the outermost snapshot.
 */
void snapshot_commit(struct snapshot *snapshot, int64_t expires);

/* Undoes everything. It does nothing to a snapshot that has ended. */
void snapshot_abort(struct snapshot *snapshot);

/* For AUTO(snapshot). */
static inline void snapshot_done(struct snapshot *snapshot)
{
    snapshot_abort(snapshot);
}
