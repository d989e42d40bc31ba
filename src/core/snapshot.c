#include "core/snapshot.h"

#include <assert.h>

#include "core/ledger_internal.h"

struct saved_resources {
    struct node *node;
    struct node_resources resources;
};

struct snapshot snapshot_begin(struct ledger *ledger)
{
    return (struct snapshot){.ledger = ledger, .depth = ++ledger->n_snapshots};
}

static bool is_innermost(const struct snapshot *snapshot)
{
    return snapshot->ledger && snapshot->depth == snapshot->ledger->n_snapshots;
}

struct allocation *snapshot_add(struct snapshot *snapshot, struct pod_info *info, struct node *node,
                                struct device_allocations *devices)
{
    assert(is_innermost(snapshot));
    struct allocation *allocation = ledger_assume(snapshot->ledger, info, node, devices, FOREVER);
    *APPEND(snapshot->added, snapshot->n_added) = allocation;
    return allocation;
}

void snapshot_remove(struct snapshot *snapshot, struct allocation *allocation)
{
    assert(is_innermost(snapshot));
    allocation_set_removed(snapshot->ledger, allocation, true);
    *APPEND(snapshot->removed, snapshot->n_removed) = allocation;
}

void snapshot_restore(struct snapshot *snapshot, struct allocation *allocation)
{
    assert(is_innermost(snapshot));
    size_t at = snapshot->n_removed;
    do {
        assert(at > 0);
    } while (snapshot->removed[--at] != allocation);
    snapshot->removed[at] = snapshot->removed[--snapshot->n_removed];
    allocation_set_removed(snapshot->ledger, allocation, false);
}

struct node_resources *snapshot_edit_resources(struct snapshot *snapshot, struct node *node)
{
    assert(is_innermost(snapshot));
    struct node_resources real = node->resources;
    *APPEND(snapshot->saved, snapshot->n_saved) = (struct saved_resources){node, real};
    node->resources.sets = NULL;
    node->resources.n_sets = 0;
    node->resources.links = NULL; /* they are indexed by the number of cards */
    for (size_t s = 0; s < real.n_sets; s++) {
        struct devices *copy = resources_need_devices(&node->resources, real.sets[s].kind);
        for (size_t i = 0; i < real.sets[s].devices.count; i++)
            devices_add(copy, real.sets[s].devices.items[i]);
    }
    return &node->resources;
}

void snapshot_refresh(struct snapshot *snapshot, struct node *node)
{
    assert(is_innermost(snapshot));
    ledger_adopt_resources(snapshot->ledger, node);
    ledger_recount(snapshot->ledger, node);
}

void snapshot_restore_last(struct snapshot *snapshot, size_t count)
{
    while (count--)
        snapshot_restore(snapshot, snapshot->removed[snapshot->n_removed - 1]);
}

static void end(struct snapshot *snapshot)
{
    snapshot->ledger->n_snapshots--;
    free(snapshot->added);
    free(snapshot->removed);
    free(snapshot->saved);
    *snapshot = (struct snapshot){0};
}

void snapshot_commit(struct snapshot *snapshot, int64_t expires)
{
    assert(is_innermost(snapshot) && snapshot->depth == 1 && !snapshot->n_saved);
    snapshot_restore_last(snapshot, snapshot->n_removed);
    for (size_t i = 0; i < snapshot->n_added; i++)
        snapshot->added[i]->expires = expires;
    end(snapshot);
}

void snapshot_abort(struct snapshot *snapshot)
{
    if (!snapshot->ledger)
        return;
    assert(is_innermost(snapshot));
    snapshot_restore_last(snapshot, snapshot->n_removed);
    while (snapshot->n_added)
        ledger_drop_allocation(snapshot->ledger, snapshot->added[--snapshot->n_added]);
    while (snapshot->n_saved) {
        const struct saved_resources *saved = &snapshot->saved[--snapshot->n_saved];
        resources_drop_devices(&saved->node->resources);
        saved->node->resources = saved->resources;
        snapshot_refresh(snapshot, saved->node);
    }
    end(snapshot);
}
