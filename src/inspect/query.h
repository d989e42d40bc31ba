/*
 * Asking control, for a user who may not read the cluster.
 *
 * The command creates a Query in the user's namespace, so Kubernetes decides who may ask, and about
 * which namespace. Control writes a report (confined.h) to its status, and the command deletes it.
 */
#pragma once

#include "inspect/cluster.h"

#define QUERY_API "kerf.io/v1alpha1"

/* The caller frees the path of the namespace's Queries. */
static inline char *queries_path(const char *namespace)
{
    return xprintf("/apis/" QUERY_API "/namespaces/%s/queries", namespace);
}

/*
 * The namespace to ask control about, once cluster_read() has failed: that of -n, or else of the
 * kubeconfig's context. NULL if the failure stands, and `err`, which has it, may then gain a hint.
 */
const char *query_namespace(const struct cluster *cluster, const struct cluster_options *options,
                            struct error *err);

/* Takes the Query's `spec`, and waits for the report. NULL on failure. The caller owns it. */
json_t *query_control(struct cluster *cluster, const char *namespace, json_t *spec,
                      struct error *err);

/* The same for the report of `kerf usage`, about the query's namespace. */
struct usage_query;
json_t *query_usage(struct cluster *cluster, const struct usage_query *query, struct error *err);
