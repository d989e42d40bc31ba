/* Which MIG profile stands in for a share, for a pod that asks for a share in MIG mode. */
#pragma once

#include "core/ledger.h"

/*
 * The MIG profile with the least memory that gives a share what it asks for, on every card of these
 * nodes that has a profile of that name. The allowlist must allow it on one of them. NULL if there
 * is none. The name is borrowed from a node.
 */
const char *partition_profile_for(const struct node *const *nodes, size_t n_nodes,
                                  const struct request *request,
                                  const struct constraints *constraints, const json_t *allowlist);
