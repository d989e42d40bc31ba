#include "control/control.h"

#include "base/log.h"
#include "base/metrics.h"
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

/* Each family goes out in SLICES parts, each with the nodes whose names hash to it. */
static bool write_card_metrics(void *arg, size_t part, struct buf *out)
{
    enum { SLICES = 32 };
    const struct control *control = arg;
    static const struct {
        const char *name, *help;
    } families[] = {
        {"hami_gpu_memory_limit_bytes", "Memory that the card offers."},
        {"hami_gpu_memory_allocated_bytes", "Memory that is booked."},
        {"hami_gpu_core_limit_ratio", "Percent of compute that the card offers."},
        {"hami_gpu_core_allocated_ratio", "Percent of compute that is booked."},
        {"hami_gpu_shared_count", "Containers that share the card."},
    };
    size_t f = part / SLICES;
    if (f >= LENGTH(families))
        return false;
    if (part % SLICES == 0)
        metric_family(out, families[f].name, "gauge", families[f].help);
    for (const struct node *node = control->ledger.nodes; node; node = node->hh.next) {
        for (size_t c = 0; c < node->offer.cards.count && node->hh.hashv % SLICES == part % SLICES;
             c++) {
            const struct card *card = &node->offer.cards.items[c];
            const int64_t values[] = {(int64_t)card->memory << 20, card->used.memory << 20,
                                      card->cores, card->used.cores, card->used.slots};
            AUTO_FREE char *index = xprintf("%d", card->index);
            metric_sample(out, families[f].name,
                          LABELS("zone", "vGPU", "node", node->name, "device_uuid", card->uuid,
                                 "device_index", index, "device_type", card->type),
                          (double)values[f]);
        }
    }
    return true;
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct control *control = arg;
    const struct {
        const char *name, *help;
        uint64_t value;
    } rows[] = {
        {"kerf_leading", "1 while this replica places pods.",
         sync_is_whole(control) && sync_is_leading(control)},
        {"kerf_ledger_pods", "Pods in the ledger.", HASH_COUNT(control->ledger.entries)},
        {"kerf_placements_total", "Tries that found a node.", control->counts.placed},
        {"kerf_placement_failures_total", "Tries that found none.", control->counts.unplaced},
        {"kerf_binds_total", "Pods bound.", control->counts.bound},
        {"kerf_bind_failures_total", "Binds that failed.", control->counts.unbound},
        {"kerf_evictions_total", "Pods evicted for others of higher priority.",
         control->counts.evicted},
        {"kerf_admissions_total", "Pods that the webhook let in.", control->counts.admitted},
        {"kerf_denials_total", "Pods that the webhook refused.", control->counts.denied},
    };
    for (size_t i = 0; i < LENGTH(rows); i++)
        metric_single(out, rows[i].name, rows[i].help, (double)rows[i].value);
    for_each_part (control, metrics)
        part->metrics(state, out);
    kube_metrics(&control->kube, out);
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
    static struct probes probes = {not_ready, write_metrics, &self,
                                   .more_metrics = write_card_metrics};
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
