/*
 * Reports that are confined to one namespace: what control tells a user who may not read the
 * cluster. They have the keys of the commands' own reports.
 *
 * Nothing gets into them by default. The fields of nodes and cards are copied from a list. A
 * module's table, its part of `why` and its step's text are left out unless the module has the hook
 * or the mark that is meant for this: the hooks named `confined`, and `is_discreet`.
 *
 * These functions change the ledger, so control calls them on a copy.
 */
#pragma once

#include "inspect/usage.h"

struct confinement {
    struct kube *kube;
    struct ledger *ledger;
    const struct settings *settings;
    const char *own_namespace; /* kerf's */
    const char *namespace;     /* the reader's */
};

/* Call it first: the modules take the names of other teams out of the ledger. */
void confinement_begin(const struct confinement *scope);

/* The caller owns each result. One that takes `err` is NULL on failure. */

/* Only the cards on which the namespace has bookings, and only those bookings. `node` may be NULL.
 */
json_t *confined_status(const struct confinement *scope, const char *node);

/* `object` is a Pod of the namespace, as the API server has it. */
json_t *confined_why(const struct confinement *scope, const json_t *object, struct error *err);

json_t *confined_usage(const struct confinement *scope, struct usage_query query,
                       struct error *err);
