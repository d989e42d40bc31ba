#include "agent/checkpoint.h"
#include "agent/parts.h"
#include "agent/slices/slices.h"
#include "base/log.h"
#include "model/names.h"
#include "model/offer.h"
#include "net/loop.h"

static const struct flag flags[] = {
    {"mps-dir", "DIR", "the MPS daemons' files; the same path on the host", &mps_dir, NULL},
    {0},
};

void slices_wake(struct slices *slices, int64_t delay_ms)
{
    timer_set_by(slices->pass, delay_ms);
}

/* MPS daemons hold the driver too. They go once the last pod that may be their client has. */
static void clear_way_for_upgrade(struct slices *slices)
{
    const struct agent *agent = slices->agent;
    if (slices->daemons_quit || !slices->knows_pods ||
        !driver_upgrade_label(json_at(agent->node.object, "metadata", "labels")))
        return;
    for (const struct resident *resident = agent->residents; resident; resident = resident->hh.next)
        for (size_t i = 0; i < resident->pod->tallies.count; i++)
            if (text_starts(resident->pod->tallies.items[i].resource, MPS_PREFIX))
                return;
    slices->daemons_quit = errand_quit_daemons(&agent->options);
    slices_wake(slices, GPU_CHECK_MS);
}

static void reconcile(void *arg)
{
    struct slices *slices = arg;
    struct agent *agent = slices->agent;
    if (!agent->plugin && agent->gpus.surveyed) /* the driver has just come */
        slices_wake(slices, 50);
    if (!agent->plugin)
        clear_way_for_upgrade(slices);
    if (!agent->plugin || !agent->node.object)
        return;
    modes_follow(slices);
    inventory_update(agent);
    bool idle = !slices->outlets;
    for_each_stock(stock, slices) idle &= !stock->wanted && !stock->held;
    if (!idle) {
        AUTO(admission) kubelet = {0};
        struct error err;
        if (!slices->knows_pods)
            return;
        if (checkpoint_read(&kubelet, agent->plugin_dir, NULL, &err) < 0) {
            log_warn("slices wait: %s", err.text);
            slices_wake(slices, GPU_CHECK_MS);
            return;
        }
        claims_mark(slices, &kubelet);
        apply_withdraw(slices);
        outlets_update(slices, &kubelet);
        apply_advance(slices);
        for_each_stock(stock, slices) modes_advance(slices, stock, &kubelet);
    }
    report_update(slices);
}

static void *start(struct agent *agent, struct error *err)
{
    if (*mps_dir != '/') {
        error_write(err, "--mps-dir must be absolute: kubelet mounts from it");
        return NULL;
    }
    struct slices *slices = NEW(slices);
    slices->agent = agent;
    slices->pass = timer_new(reconcile, slices);
    return slices;
}

/* The inventory asks about the cards right after this, so the modes cannot wait for the pass. */
static void changed(void *state)
{
    modes_follow(state);
    slices_wake(state, 0);
}

static void pod_changed(void *state, const char *uid, UNUSED const json_t *object)
{
    struct slices *slices = state;
    slices->knows_pods |= !uid;
    slices_wake(slices, 0);
}

static const char *withholds(void *state, const struct gpu *gpu)
{
    const struct stock *stock = stock_find(state, gpu->facts.uuid);
    return stock && stock->withheld ? "it is for slices" : NULL;
}

static bool closes(void *state, const char *uuid)
{
    const struct stock *stock = stock_find(state, uuid);
    return stock && stock->wanted;
}

static bool is_unready(void *state)
{
    const struct slices *slices = state;
    return !slices->introduced;
}

static bool is_busy(void *state)
{
    const struct slices *slices = state;
    for_each_stock(stock, slices) if (stock->errand && stock_is_healthy(slices, stock)) return true;
    return plugin_is_linked(slices->agent->plugin) && claims_await_admission(slices);
}

/* A daemon that no pod needs is not left behind, in case no agent follows. */
static void stop(void *state)
{
    struct slices *slices = state;
    timer_cancel(slices->pass);
    outlets_stop(slices);
    for_each_stock(stock, slices) if (stock->held == MODE_MPS && stock->looked && !stock->taken &&
                                      !stock->errand && stock_is_healthy(slices, stock))
        errand_stop_mps(slices, stock);
}

const struct agent_part slices_agent_part = {.name = "slices",
                                             .flags = flags,
                                             .start = start,
                                             .take_over = changed,
                                             .node_changed = changed,
                                             .cards_changed = changed,
                                             .pod_changed = pod_changed,
                                             .withholds = withholds,
                                             .closes = closes,
                                             .is_unready = is_unready,
                                             .is_busy = is_busy,
                                             .annotate = report_annotate,
                                             .metrics = report_metrics,
                                             .stop = stop};
