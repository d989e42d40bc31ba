/* Reads the stored days and the agents' reports into a summary. */
#include "features/usage/inspect/report.h"

#include "features/usage/inspect/summary.h"
#include "net/loop.h"

struct report_call {
    struct usage_summary *summary;
    usage_done_fn *done;
    void *arg;
};

static void on_day(void *arg, const struct stored_day *day)
{
    const struct report_call *call = arg;
    summary_add_day(call->summary, day);
}

static void on_report(void *arg, const struct stored_report *report)
{
    const struct report_call *call = arg;
    summary_add_report(call->summary, report);
}

static void on_read(void *arg, const struct error *err)
{
    struct report_call *call = arg;
    json_t *report = NULL;
    if (!err)
        report = summary_finish(call->summary);
    summary_free(call->summary);
    call->done(call->arg, report, err);
    free(call);
}

void report_usage(const struct usage_source *source, const struct usage_query *query,
                  usage_done_fn *done, void *arg)
{
    static const struct store_reader reader = {on_day, on_report, on_read};
    struct error err;
    struct usage_summary *summary =
        summary_new(source->ledger, source->settings, query, wall_ms(), &err);
    if (!summary) {
        done(arg, NULL, &err);
        return;
    }
    struct report_call *call = NEW(report_call);
    *call = (struct report_call){summary, done, arg};
    store_read(source->kube, source->own_namespace, summary_days(summary), &reader, call);
}
