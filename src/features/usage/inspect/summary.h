/*
 * Adds up a period into the report. It is given the stored days, then the agents' reports, and is
 * then finished. It keeps sums and not what it is given, and does no I/O.
 */
#pragma once

#include "features/usage/store/store.h"
#include "inspect/usage.h"

/* NULL if the query is malformed. The ledger and the settings must outlast the summary. */
struct usage_summary *summary_new(const struct ledger *ledger, const struct settings *settings,
                                  const struct usage_query *query, int64_t now, struct error *err);
void summary_free(struct usage_summary *summary);

struct day_range summary_days(const struct usage_summary *summary);

void summary_add_day(struct usage_summary *summary, const struct stored_day *day);
void summary_add_report(struct usage_summary *summary, const struct stored_report *stored);

/* Call it once. The caller owns the result. */
json_t *summary_finish(struct usage_summary *summary);
