/* What `status`, `why` and `doctor` find, as the JSON that `-o json` prints, and as text. */
#pragma once

#include "inspect/cluster.h"
#include "inspect/hooks.h"

/* Each argument but the first may be NULL; `namespace` and `node` narrow the report. */
json_t *status_report(struct cluster *cluster, const char *namespace, const char *node);

/* Its two halves, for `kerf ui`: the calls that the modules' tables need, and all that needs none.
 */
void status_read_tables(struct cluster *cluster, const char *namespace);
json_t *status_from_ledger(struct cluster *cluster, const char *namespace, const char *node,
                           json_t *agent_metrics);

/* `object` is a Pod with all its fields. Returns NULL if it is malformed. */
json_t *why_report(struct cluster *cluster, const json_t *object);

/* A list of findings, each with a `result`: ok, problem or unknown. */
json_t *doctor_report(struct cluster *cluster);

/* `colour` is for a terminal. Control characters in text from the cluster are replaced. */
void status_print(const json_t *report, bool colour, struct buf *out);
void why_print(const json_t *report, bool colour, struct buf *out);
void doctor_print(const json_t *report, bool colour, struct buf *out);

/* Trims `text` in place, and returns its last line, where a failed program gives its reason. */
const char *last_line(char *text);
