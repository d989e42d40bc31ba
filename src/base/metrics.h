/* Writes Prometheus's text format. Values are read from their owners at the time of a scrape. */
#pragma once

#include "base/buf.h"

/* Starts a family; `type` is "gauge" or "counter". All its samples must follow in a row. */
void metric_family(struct buf *out, const char *name, const char *type, const char *help);

/* `labels` holds names and values in turn and ends with NULL, or is NULL. Values are escaped. */
void metric_sample(struct buf *out, const char *name, const char *const *labels, double value);
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A family of one sample. It is a counter if its name ends in "_total". */
void metric_single(struct buf *out, const char *name, const char *help, double value);
