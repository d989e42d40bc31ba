/* Feeds a ledger from the API server's objects, for control and for the commands that inspect. */
#pragma once

#include "core/hooks.h"

enum { MAX_LEDGER_SOURCES = 32 };

/*
 * Lists the kinds besides Nodes, Pods and Leases that a ledger needs, and returns their number.
 * Those of a feature that is switched off are left out. With NULL `settings`, none is chosen.
 */
size_t ledger_sources(const struct ledger *ledger, const struct settings *settings,
                      const struct ledger_source *ret[MAX_LEDGER_SOURCES]);

/* Puts a Node, or with NULL drops it. After a failure the ledger has what is safe to use of it. */
int ledger_read_node(struct ledger *ledger, const char *name, const json_t *object,
                     const struct settings *settings, struct error *err);
