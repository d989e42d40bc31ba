/* Nodes and pods from CSV files with the columns of Alibaba's openb trace. */
#pragma once

#include "simulate/workload.h"

/* `file` is what errors call the bytes. They read "FILE:LINE: column N (name): cause". */
int tables_read_nodes(struct workload *workload, const char *file, const struct buf *bytes,
                      struct error *err);
int tables_read_pods(struct workload *workload, const char *file, const struct buf *bytes,
                     struct error *err);
