#include "core/trial_nodes.h"

#include <assert.h>

#include "core/snapshot.h"

struct node *trial_nodes_add(struct trial_nodes *trial, struct node_resources *resources)
{
    assert(trial->ledger->n_snapshots);
    AUTO_FREE char *name = xprintf("new node %zu", trial->names.count + 1); /* no Node's name */
    ledger_put_node(trial->ledger, name, resources);
    strings_add(&trial->names, name);
    return ledger_node(trial->ledger, name);
}

void trial_nodes_done(struct trial_nodes *trial)
{
    struct snapshot snapshot = snapshot_begin(trial->ledger); /* so that no generation rises */
    for (size_t i = 0; i < trial->names.count; i++) {
        ledger_put_node(trial->ledger, trial->names.items[i], NULL);
        assert(!ledger_node(trial->ledger, trial->names.items[i]));
    }
    snapshot_abort(&snapshot);
    /* Each waiting pod has a bit for every number, so these are used again. */
    trial->ledger->nodes_made -= (uint32_t)trial->names.count;
    strings_done(&trial->names);
}
