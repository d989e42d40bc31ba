/*
 * Numbered versions of what the page shows, so that a browser is sent only what it lacks.
 *
 * The status of a large cluster is megabytes, and a change touches one node. So each node and each
 * other part is kept with the version in which it last changed. A browser names the version that
 * it has, and gets:
 *
 *     {"version": N, "nodes": [those that changed], "parts": {the others that changed}}
 *
 * The part "names" lists all nodes in order, so a node that has gone is one that it lacks. No
 * history is kept, and a browser may be any number of versions behind. There is no I/O here.
 */
#pragma once

#include "base/json.h"

/* A zeroed struct is empty, at version 0. */
struct change_log {
    int64_t version;
    json_t *nodes, *parts; /* by name: [version, value] */
};

/* Records one part. Takes `value`. */
void changes_put(struct change_log *log, const char *key, json_t *value);

/* Records a report of `kerf status`: its nodes, and each other key as a part. */
void changes_put_status(struct change_log *log, json_t *status);

/* All that is newer than `version`. The caller owns it. */
json_t *changes_since(const struct change_log *log, int64_t version);

void change_log_done(struct change_log *log);
