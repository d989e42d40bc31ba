/* For a command that keeps running: follows the kinds that the others list only once. */
#pragma once

#include "inspect/cluster.h"

/* False if the API server says that the user may not watch the collection at `path`. */
bool cluster_may_watch(struct cluster *cluster, const char *path);

/* Keeps `waiting_specs` up to date from now on. */
void cluster_follow_waiting(struct cluster *cluster);

/* Starts an informer for the source, or notes it in `unread` if the user may not watch it. */
void cluster_follow_source(struct cluster *cluster, const struct ledger_source *source);
