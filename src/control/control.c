#include "control/control.h"

#include "base/log.h"
#include "control/parts.h"
#include "net/loop.h"
#include "net/probes.h"

enum {
    TICK_MS = 250,
    STOP_LEAST_MS = 2000, /* the API server sends webhook calls here until it sees that we go */
    STOP_MOST_MS = 10000,
};

static const char *not_ready(void *arg)
{
    const struct control *control = arg;
    if (control->stopping_since)
        return "stopping";
    /* A later relist only pauses placement: the webhook needs no ledger, and must stay up. */
    if (!control->was_whole)
        return "reading the cluster";
    return serving_cert_is_ready(control->serving_cert) ? NULL : "waiting for a certificate";
}

static bool stands_by(void *control)
{
    return !sync_is_leading(control);
}

static void tick(void *arg)
{
    struct control *control = arg;
    ledger_expire(&control->ledger, now_ms());
    bool resumed = sync_may_act(control) && !control->was_acting;
    control->was_acting = sync_may_act(control);
    for_each_part (control, resume)
        if (resumed)
            part->resume(state);
    retry_scan(control);
    timer_set(control->tick, TICK_MS);
}

static void stop_when_quiet(void *arg)
{
    struct control *control = arg;
    if (!control->stopping_since)
        control->stopping_since = now_ms();
    int64_t waited = now_ms() - control->stopping_since;
    int64_t least = control->counts.admitted + control->counts.denied ? STOP_LEAST_MS : 0;
    if (waited >= (control->binds_in_flight ? STOP_MOST_MS : least))
        loop_stop();
    else
        timer_set(control->stop, 50);
}

int control_run(const struct control_options *options, struct error *err)
{
    static struct control self;
    static struct probes probes = {not_ready, metrics_write, &self,
                                   .more_metrics = metrics_write_part, .stands_by = stands_by};
    struct control *control = &self;
    control->options = *options;
    if (settings_load(&control->settings, &options->config_files, NULL, err) < 0 ||
        kube_open(&control->kube, options->kubeconfig, err) < 0 ||
        extender_start(control, err) < 0 || webhook_start(control, err) < 0 ||
        probes_start(&probes, options->listen, ":9395", err) < 0)
        return -1;
    log_info("kerf control " KERF_VERSION " in namespace %s", options->namespace);
    events_start(&control->kube, "kerf-control", options->identity);
    sync_start(control);
    retry_start(control);
    if (parts_start(control, err) < 0)
        return -1;
    control->serving_cert = serving_cert_start(control);
    control->tick = timer_new(tick, control);
    control->stop = timer_new(stop_when_quiet, control);
    tick(control);
    loop_run(stop_when_quiet, control);
    return 0;
}
