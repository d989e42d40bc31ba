/* The teams' budgets, from the manifests that a cluster would get. The modules interpret them. */
#pragma once

#include <stdio.h>

#include "cmd/simulate/workload.h"
#include "core/ledger.h"

/*
 * Adds a file's elastic quotas to the workload, before its pods are read. It fails for what the API
 * server would refuse. What kerf would warn of is added to `notes`, as are other kinds of object.
 */
int quotas_read(struct workload *workload, FILE *file, const char *name,
                const struct settings *settings, struct strings *notes, struct error *err);

/* Notes where the tables and the quotas do not fit together. */
void quotas_note_mismatches(const struct workload *workload, struct strings *notes);

/* Gives them to a ledger, as control's informers would. `quotas` may be NULL. */
void quotas_feed(struct ledger *ledger, const json_t *quotas, const struct settings *settings);
