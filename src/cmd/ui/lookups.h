/* The reports that a page asks for one at a time. Each waits for calls to the cluster. */
#pragma once

#include <event2/keyvalq_struct.h>

#include "inspect/cluster.h"

/* `namespace` is that of -n, or NULL. The caller owns the result, which is NULL on failure. */
typedef json_t *lookup_fn(struct cluster *cluster, const char *namespace,
                          const struct evkeyvalq *query, struct error *err);

/* That of `kerf why`. The query has `namespace` and `pod`. */
lookup_fn lookup_why;

/* That of `kerf usage`. The query may have `by` and `days`. */
lookup_fn lookup_usage;
