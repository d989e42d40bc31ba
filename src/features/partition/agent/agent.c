#include "features/partition/agent/agent.h"

#include "agent/inventory.h"
#include "base/log.h"
#include "features/partition/agent/apply.h"
#include "features/partition/agent/faults.h"
#include "features/partition/agent/in_use.h"
#include "features/partition/agent/lost.h"
#include "features/partition/agent/modes.h"
#include "features/partition/agent/mps_daemons.h"
#include "features/partition/agent/prepare.h"
#include "features/partition/agent/report.h"
#include "features/partition/agent/resource_servers.h"
#include "features/partition/model/names.h"
#include "net/loop.h"

enum { AWAIT_SERVING_MS = 50 };

static const char *mps_dir = "/run/kerf/mps";

const struct flag partition_agent_flags[] = {
    {"mps-dir", "DIR", "the MPS daemons' files; the same path on the host", &mps_dir, NULL},
    {0},
};

/* True on most nodes, which are not partitioned. */
static bool has_nothing_to_do(const struct partition_manager *manager)
{
    for_each_gpu_state (card, manager)
        if (card->mode || card->wanted_mode || card->automatic.is_on)
            return false;
    return !manager->servers;
}

/* Returns false, having done nothing, if it is not known which slices are in use. */
static bool reconcile_partitions(struct partition_manager *manager)
{
    if (!manager->knows_pods)
        return false;
    AUTO(checkpoint) checkpoint = {0};
    struct error err;
    if (resource_servers_read_checkpoint(manager->agent, &checkpoint, &err) < 0) {
        log_warn("slices wait: %s", err.text);
        manager_wake(manager, GPU_CHECK_MS);
        return false;
    }
    in_use_mark(manager, &checkpoint);
    apply_withdraw(manager);
    resource_servers_update(manager, &checkpoint);
    apply_advance(manager);
    for_each_gpu_state (card, manager)
        modes_advance(manager, card, &checkpoint);
    faults_note_new_daemons(manager, &checkpoint);
    return true;
}

/* One pass. */
static void reconcile(void *arg)
{
    struct partition_manager *manager = arg;
    struct agent *agent = manager->agent;
    if (!agent->plugin) {
        if (nvidia_gpus(agent)->enumerated) /* the driver has just come */
            manager_wake(manager, AWAIT_SERVING_MS);
        mps_daemons_make_way_for_upgrade(manager);
        return;
    }
    /* A daemon must not be started while it may still be told to quit. */
    if (!agent_node(agent) || manager->n_quitting)
        return;
    modes_follow(manager);
    inventory_update(agent);
    if (!has_nothing_to_do(manager) && !reconcile_partitions(manager))
        return;
    faults_report(manager);
    report_update(manager);
}

static void *start(struct agent *agent, struct error *err)
{
    if (*mps_dir != '/') {
        error_write(err, "--mps-dir must be absolute: kubelet mounts from it");
        return NULL;
    }
    struct partition_manager *manager = NEW(partition_manager);
    manager->agent = agent;
    manager->mps_dir = mps_dir;
    manager->container_hashes = json_object();
    manager->next_pass = timer_new(reconcile, manager);
    nvidia_set_mig_source(agent, prepare_mig_source(manager));
    return manager;
}

/* The inventory asks for the withheld cards right after this, so they cannot wait for a pass. */
static void node_or_cards_changed(void *manager)
{
    modes_follow(manager);
    manager_wake(manager, 0);
}

static void pod_changed(void *manager, const char *uid, const json_t *object)
{
    faults_note_pod(manager, uid, object);
    manager_wake(manager, 0);
}

static void pods_synced(void *state)
{
    struct partition_manager *manager = state;
    manager->knows_pods = true;
    manager_wake(manager, 0);
}

static void claims_changed(void *manager)
{
    manager_wake(manager, 0);
}

static const char *withholds(void *manager, const char *uuid)
{
    const struct gpu_state *card = gpu_state_find(manager, uuid);
    if (card && card->is_withheld)
        return "it is for slices";
    return NULL;
}

static bool closes(void *manager, const char *uuid)
{
    const struct gpu_state *card = gpu_state_find(manager, uuid);
    return card && card->wanted_mode;
}

static const char *why_lost(void *manager, const char *resource, const char *id)
{
    if (resource && !resource_profile(resource))
        return NULL;
    return partition_why_lost(manager, id);
}

static bool is_unready(void *state)
{
    const struct partition_manager *manager = state;
    return !manager->has_published;
}

static bool is_busy(void *state)
{
    const struct partition_manager *manager = state;
    for_each_gpu_state (card, manager)
        if (card->has_job && gpu_state_is_healthy(manager, card))
            return true;
    return device_plugin_is_linked(manager->agent->plugin) &&
           in_use_awaits_admission(manager->agent);
}

static void stop(void *state)
{
    struct partition_manager *manager = state;
    timer_cancel(manager->next_pass);
    resource_servers_stop(manager);
    /*
     * A daemon that no pod needs is not left behind, in case no agent follows. But the program that
     * stops a daemon is the driver's, and is gone if the driver is.
     */
    if (!nvidia_driver_is_lost(manager->agent))
        mps_daemons_end_idle(manager);
}

const struct agent_hooks partition_agent = {
    .start = start,
    .take_over = node_or_cards_changed,
    .node_changed = node_or_cards_changed,
    .cards_changed = node_or_cards_changed,
    .pod_changed = pod_changed,
    .pods_synced = pods_synced,
    .claims_changed = claims_changed,
    .withholds = withholds,
    .closes = closes,
    .why_lost = why_lost,
    .is_unready = is_unready,
    .is_busy = is_busy,
    .annotate = report_annotate,
    .metrics = report_metrics,
    .stop = stop,
    .annotation = NODE_MODE_STATUS,
};
