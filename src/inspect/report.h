/* What `status`, `why` and `doctor` find, as the JSON that `-o json` prints, and as text. */
#pragma once

#include "inspect/view.h"

/* Each argument but the first may be NULL; `namespace` and `node` narrow the report. */
json_t *status_report(struct view *view, const char *namespace, const char *node);

/* From the whole Pod. NULL if it is malformed. */
json_t *why_report(struct view *view, const json_t *object);

/* A list of checks, each with a `result`: ok, problem or unknown. */
json_t *doctor_report(struct view *view);

/* What a pod holds on its node. With `uuid`, only of that card or unit. */
json_t *holdings_report(const struct pod *pod, const char *uuid, const json_t *gauges);

/* With `colour`, for a terminal. The cluster's text never brings control characters along. */
void status_print(const json_t *report, bool colour, struct buf *out);
void why_print(const json_t *report, bool colour, struct buf *out);
void doctor_print(const json_t *report, bool colour, struct buf *out);
