/* The ledger's PodDisruptionBudgets, which preemption honours. */
#pragma once

#include "core/hooks.h"
#include "core/selector.h"

struct pdb {
    char *name;
    struct selector selector;
    int64_t disruptions; /* that it allows now */
    int64_t n_chosen;    /* private: its victims that `disruptions` does not show yet */
    uint64_t counted_at; /* private: the ledger's `victim_changes` when they were counted */
    struct pdb *next;
};

extern const struct ledger_source pdb_source;

/* The first budget of a namespace, or NULL. */
const struct pdb *ledger_pdbs(const struct ledger *ledger, const char *namespace);

/* How many more pods the budget lets go, beside the victims that have been chosen already. */
int64_t pdb_left(const struct ledger *ledger, const char *namespace, const struct pdb *pdb);

void pdbs_done(struct ledger *ledger);
