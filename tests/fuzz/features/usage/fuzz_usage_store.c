#include "features/usage/inspect/print.h"
#include "features/usage/inspect/summary.h"
#include "features/usage/plan/meter.h"
#include "fuzz.h"

enum { TODAY = 20819 };

static void check_rows(const char *text)
{
    AUTO(day_totals) first = {.most_bytes = MOST_DAY_BYTES}, second = first;
    totals_decode(&first, text);
    AUTO_FREE char *written = totals_encode(&first);
    if (totals_decode(&second, written))
        abort();
    AUTO_FREE char *again = totals_encode(&second);
    if (!streq(written, again))
        abort();
}

/* The input is taken as a day's rows, as an agent's report, and as the first day of a period. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const groupings[] = {"team", "pod", "label:app"};
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO(ledger) ledger = {0};
    AUTO(node_report) report = EMPTY_NODE_REPORT;
    struct error err;
    struct day_range range;
    check_rows(text);
    if (day_range_read(text, NULL, 0, TODAY, USAGE_KEPT_DAYS, &range, &err) == 0 &&
        (range.first > range.last || range.last - range.first >= USAGE_KEPT_DAYS))
        abort();

    const struct usage_query query = {.by = groupings[size % LENGTH(groupings)], .days = 4};
    struct usage_summary *summary =
        summary_new(&ledger, fuzz_settings(), &query, TODAY * DAY_MS + 100000, &err);
    summary_add_day(summary, &(struct stored_day){"a", "1", TODAY - 3, 0, text});
    summary_add_day(summary, &(struct stored_day){"b", "1", TODAY, 0, text});
    if (node_report_decode(&report, text, &err) == 0)
        summary_add_report(summary, &(struct stored_report){.node = "n", .report = &report});
    AUTO_JSON *made = summary_finish(summary);
    summary_free(summary);
    AUTO(buf) out = {0};
    usage_print_table(made, false, &out);
    usage_print_csv(made, false, &out);
    if (strchr(buf_text(&out), '\033'))
        abort();

    /* An agent goes on from whatever is on its disk. */
    const struct share_reading reading = {1, 8000, 50, 16000, WHOLE_CARD, 1000, 0, 0, false};
    struct usage_sums sums = {0};
    meter_advance(&report, TODAY * DAY_MS + 100000);
    for (size_t i = 0; i < report.n_pods; i++)
        for (size_t k = 0; k < report.pods[i].n_shares; k++)
            meter_observe(&report.pods[i].shares[k], &reading, report.at, &sums);
    return 0;
}
