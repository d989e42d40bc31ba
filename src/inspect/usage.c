#include "inspect/usage.h"

#include "inspect/hooks.h"
#include "net/loop.h"

void usage_report_start(const struct usage_source *source, const struct usage_query *query,
                        usage_done_fn *done, void *arg)
{
    for_each_module (module) {
        if (module->inspect && module->inspect->report_usage &&
            !module_is_off(module, &source->ledger->without)) {
            module->inspect->report_usage(source, query, done, arg);
            return;
        }
    }
    struct error err;
    error_write(&err, "usage is switched off in this cluster");
    done(arg, NULL, &err);
}

struct awaited_usage {
    bool done;
    json_t *report;
    struct error *err;
};

static void on_report(void *arg, json_t *report, const struct error *err)
{
    struct awaited_usage *awaited = arg;
    awaited->done = true;
    awaited->report = report;
    if (!report)
        *awaited->err = *err;
}

json_t *usage_report_awaited(const struct usage_source *source, const struct usage_query *query,
                             struct error *err)
{
    struct awaited_usage awaited = {.err = err};
    usage_report_start(source, query, on_report, &awaited);
    while (!awaited.done)
        event_base_loop(loop_base(), EVLOOP_ONCE);
    return awaited.report;
}

json_t *cluster_usage(struct cluster *cluster, const struct usage_query *query, struct error *err)
{
    if (!cluster->own_namespace) {
        error_write(err, "the Deployment kerf-control was not found, or may not be listed");
        return NULL;
    }
    const struct usage_source source = {&cluster->kube, &cluster->ledger, &cluster->settings,
                                        cluster->own_namespace};
    return usage_report_awaited(&source, query, err);
}
