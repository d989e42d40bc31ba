/*
 * The usage feature records who booked what, and how much of that they used.
 *
 * Control counts what is booked, from its ledger. Each agent measures what is used on its node, and
 * writes its sums for the day to a Lease of its own. Control adds both up in one ConfigMap for each
 * day. Every step can be repeated without counting anything twice: see plan/open_days.h.
 *
 *   model/       what a booking comes to, a day's totals, an agent's report, bookings that ended
 *   plan/        measuring a share, pacing an agent's writes, and bringing totals up to date
 *   store/       reads the totals and the reports from the API server
 *   agent/       runs on the node
 *   controller/  runs in `kerf control`: writes the totals; counters; idle shares for the ledger
 *   inspect/     the report, and `kerf usage`
 *
 * docs/usage.md is the manual.
 */
#include "features/usage/agent/agent.h"
#include "features/usage/controller/controller.h"
#include "features/usage/inspect/command.h"
#include "features/usage/inspect/report.h"
#include "features/usage/model/past.h"
#include "features/usage/model/settings.h"

const struct module usage_module = {
    .name = "usage",
    .feature = "usage",
    .settings = &usage_settings_table,
    .commands = usage_commands,
    .ledger = &(const struct ledger_hooks){.allocation_changed = past_note_change},
    .inspect = &(const struct inspect_hooks){.report_usage = report_usage},
    .control = &usage_control,
    .agent = &usage_agent,
};
