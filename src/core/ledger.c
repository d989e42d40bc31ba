#include "core/ledger.h"

#include <assert.h>

#include "core/pdb.h"

void ledger_note_gain(struct ledger *ledger, uint64_t *noted)
{
    if (!ledger->n_snapshots)
        *noted = ++ledger->generation;
}

void ledger_done(struct ledger *ledger)
{
    assert(!ledger->n_snapshots);
    ledger->is_ending = true;
    while (ledger->pod_infos)
        ledger_remove_pod(ledger, ledger->pod_infos->pod->uid);
    struct node *node, *next_node;
    HASH_ITER (hh, ledger->nodes, node, next_node) {
        node->agent_until = FOREVER;
        ledger_put_node(ledger, node->name, NULL);
    }
    pdbs_done(ledger);
    states_done(&ledger->states);
    strings_done(&ledger->without);
    workload_profile_done(&ledger->workload);
    score_cache_done(&ledger->score_cache);
    ledger->is_ending = false;
}
