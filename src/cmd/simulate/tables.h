/* Nodes and pods from CSV files with the columns of Alibaba's openb trace. */
#pragma once

#include "cmd/simulate/workload.h"

/* What to do with the columns creation_time and deletion_time. */
enum table_times { TIMES_IGNORED, TIMES_OPTIONAL, TIMES_REQUIRED };

/* Errors read "FILE:LINE: column N (name): cause", with `file` as FILE. Read nodes first. */
int tables_read_nodes(struct workload *workload, const char *file, const struct buf *bytes,
                      struct error *err);
int tables_read_pods(struct workload *workload, const char *file, const struct buf *bytes,
                     enum table_times times, struct error *err);

/* Adds a note if some pods accept only models that no node has, which is often a misspelling. */
void tables_note_unknown_models(const struct workload *workload, struct strings *notes);

/* A gang of one is what a misspelt name of a gang or a team comes to. */
void tables_note_gangs_of_one(const struct workload *workload, struct strings *notes);
