/* Nodes and pods from CSV files with the columns of Alibaba's openb trace. */
#pragma once

#include "simulate/workload.h"

/* `file` is what errors call the bytes. They read "FILE:LINE: column N (name): cause". */
int tables_read_nodes(struct workload *workload, const char *file, const struct buf *bytes,
                      struct error *err);
int tables_read_pods(struct workload *workload, const char *file, const struct buf *bytes,
                     struct error *err);

/* Adds a note if some pods accept only models that no node has, which is often a misspelling. */
void tables_note_unknown_models(const struct workload *workload, struct strings *notes);
