#include "agent/agent.h"

#include <assert.h>

#include "agent/backend.h"
#include "agent/external.h"
#include "agent/hooks.h"
#include "agent/inventory.h"
#include "agent/lease.h"
#include "agent/local_pods.h"
#include "agent/node.h"
#include "agent/reboot.h"
#include "agent/room.h"
#include "agent/sharing.h"
#include "agent/troubles.h"
#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"
#include "kube/lease.h"
#include "net/loop.h"
#include "net/probes.h"

enum {
    STANDBY_MS = 20,
    NO_DRIVER_STANDBY_MS = 1000,
    UNPREPARE_MS = 30000,

    DRAIN_POLL_MS = 50,
    DRAIN_LEAST_MS = 500, /* for control to see the released Lease, and its last binds to land */
    DRAIN_MOST_MS = 15000,
};

/* Taking over */

static void pod_changed(struct agent *agent, const char *uid, const json_t *object)
{
    room_note_watched(agent, uid);
    if (!object) {
        if (agent->external.count)
            external_refresh(agent);
        troubles_forget_pod(agent, uid);
    }
    for_each_agent_hook (agent, pod_changed)
        hooks->pod_changed(state, uid, object);
}

static void pods_synced(struct agent *agent)
{
    external_refresh(agent);
    for_each_agent_hook (agent, pods_synced)
        hooks->pods_synced(state);
}

static void troubles_changed(struct agent *agent)
{
    agent_update_lease(agent);
    node_publish(agent);
}

static void unprepare_ended_pods(void *arg)
{
    struct agent *agent = arg;
    if (local_pods_are_synced(agent))
        agent->backend->unprepare(agent);
    timer_set(agent->unprepare, UNPREPARE_MS);
}

/* Starts all that needs no driver. */
static void take_charge(struct agent *agent, bool has_driver)
{
    static const struct local_pods_listener listener = {pod_changed, pods_synced};
    agent->in_charge = true;
    agent->troubles_changed = troubles_changed;
    lock_mark_no_driver(&agent->lock, !has_driver);
    local_pods_start(agent, &listener);
    external_refresh(agent);
    reboot_explain_lost_pods(agent);
    timer_set(agent->unprepare, UNPREPARE_MS);
    for_each_agent_hook (agent, take_over)
        hooks->take_over(state);
}

static void start_serving(struct agent *agent)
{
    log_info("serving node %s", agent->options.node);
    lock_mark_no_driver(&agent->lock, false);
    sharing_start(agent);
    agent->backend->start(agent);
    inventory_update(agent);
}

/*
 * Repeats until the agent is serving. It takes the lock only once it knows the cards, or knows that
 * there is no driver, so that nothing is left to wait for when the old agent has gone.
 */
static void stand_by(void *arg)
{
    struct agent *agent = arg;
    struct driver_status driver = agent->backend->driver_status(agent);
    if (driver.has_answered)
        kubelet_client_start(&agent->kubelet);
    bool is_prepared = agent_node(agent) && (driver.is_enumerated || driver.why_unusable);
    if (!agent->in_charge && is_prepared && lock_take(&agent->lock))
        take_charge(agent, !driver.why_unusable);

    if (agent->in_charge && driver.is_enumerated)
        start_serving(agent);
    else if (driver.why_unusable)
        timer_set(agent->standby, NO_DRIVER_STANDBY_MS);
    else
        timer_set(agent->standby, STANDBY_MS);
    agent_update_lease(agent);
}

/* Probes */

static const char *why_not_ready_to_serve(const struct agent *agent)
{
    if (!device_plugin_is_linked(agent->plugin))
        return "waiting for kubelet";
    if (!agent->has_published)
        return "publishing the cards";
    return NULL;
}

/* A rollout ends the old agent once the new one is Ready, so an agent that stands by can be. */
static const char *why_not_ready_to_take_over(struct agent *agent, struct driver_status driver)
{
    if (!driver.why_unusable) {
        if (driver.is_enumerated && lock_is_taken_by_other(&agent->lock))
            return NULL;
        return "starting";
    }
    /* With no driver, be Ready so that the rollout goes on, unless the old agent has a driver. */
    if (lock_is_taken_by_other(&agent->lock) && lock_holder_has_driver(&agent->lock))
        return driver.why_unusable;
    return NULL;
}

static const char *why_not_ready(void *arg)
{
    struct agent *agent = arg;
    struct driver_status driver = agent->backend->driver_status(agent);
    if (agent->stopping_since)
        return "stopping";
    if (!agent_node(agent))
        return "waiting for the Node";
    if (*agent->kubelet.trouble.text && (agent->plugin || driver.is_enumerated))
        return agent->kubelet.trouble.text;
    if (agent->plugin)
        return why_not_ready_to_serve(agent);
    return why_not_ready_to_take_over(agent, driver);
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct agent *agent = arg;
    metric_single(out, "kerf_agent_serving", "1 while kubelet is connected to this agent.",
                  device_plugin_is_linked(agent->plugin));
    metric_single(out, "kerf_grants_total", "Containers given their cards.",
                  (double)agent->kubelet.n_prepared);
    metric_single(out, "kerf_grant_failures_total", "Calls of kubelet that were refused.",
                  (double)agent->kubelet.n_refused);
    metric_single(out, "kerf_plugin_clashes_total", "Times that a second device plugin was found.",
                  (double)agent->n_plugin_conflicts);
    troubles_metrics(agent, out);
    agent->backend->metrics(agent, out);
    if (agent->in_charge)
        for_each_agent_hook (agent, metrics)
            hooks->metrics(state, out);
    kube_metrics(&agent->kube, out);
}

/* Stopping */

static bool is_drained(const struct agent *agent)
{
    if (!agent->lease_released_at || now_ms() - agent->lease_released_at < DRAIN_LEAST_MS)
        return false;
    if (device_plugin_is_linked(agent->plugin) && sharing_awaits_admission(agent))
        return false;
    for_each_agent_hook (agent, is_busy)
        if (hooks->is_busy(state))
            return false;
    return true;
}

/* Kubelet would fail the pods that are bound and not admitted yet, so they are served first. */
static void drain(void *arg)
{
    struct agent *agent = arg;
    if (!agent->lease_released_at && lease_is_settled(agent->lease))
        agent->lease_released_at = now_ms();
    if (!agent->plugin || is_drained(agent) || now_ms() - agent->stopping_since >= DRAIN_MOST_MS)
        loop_stop();
    else
        timer_set(agent->drain, DRAIN_POLL_MS);
}

static void begin_stop(void *arg)
{
    struct agent *agent = arg;
    agent->starts_again = false;
    agent->stopping_since = now_ms();
    timer_cancel(agent->standby);
    if (agent->plugin)
        device_plugin_give_way(agent->plugin);
    agent_update_lease(agent);
    drain(agent);
}

void agent_stop(struct agent *agent)
{
    if (!agent->stopping_since)
        begin_stop(agent);
}

void agent_start_again(struct agent *agent)
{
    if (agent->stopping_since)
        return;
    begin_stop(agent);
    agent->starts_again = true;
}

static void finish_stop(struct agent *agent)
{
    device_plugin_stop(agent->plugin);
    if (agent->in_charge)
        for_each_agent_hook (agent, stop)
            hooks->stop(state);
    /* libevent closes sockets on its next turn, and kubelet must see that before the next agent. */
    event_base_loop(loop_base(), EVLOOP_NONBLOCK);
    lock_close(&agent->lock);
}

/* Starting */

static int open_backend(struct agent *agent, struct error *err)
{
    for_each_module (module) {
        assert(!(module->backend && agent->backend));
        if (module->backend)
            agent->backend = module->backend;
    }
    assert(agent->backend);
    agent->backend_state = agent->backend->open(agent, err);
    if (!agent->backend_state)
        return -1;
    return 0;
}

static void kubelet_changed(void *agent)
{
    agent_update_lease(agent);
}

static void resync_kubelet(void *agent)
{
    inventory_resync_kubelet(agent);
}

static void describe_kubelet(struct agent *agent)
{
    agent->kubelet = (struct kubelet_client){.kube = &agent->kube,
                                             .settings = &agent->settings,
                                             .node_name = agent->options.node,
                                             .node = agent->node,
                                             .dir = agent->options.kubelet_dir,
                                             .ca = agent->options.kubelet_ca,
                                             .changed = kubelet_changed,
                                             .resync = resync_kubelet,
                                             .arg = agent};
}

int agent_run(const struct agent_options *options, struct error *err)
{
    /* Static, because a thread that hangs in the driver may outlive this call. */
    static struct agent self;
    static struct probes probes = {why_not_ready, write_metrics, .arg = &self};
    struct agent *agent = &self;
    agent->options = *options;
    agent->plugin_dir = path_join(options->kubelet_dir, "device-plugins");
    if (settings_load(&agent->settings, &options->config_files, options->node, err) < 0 ||
        kube_open(&agent->kube, options->kubeconfig, err) < 0 || open_backend(agent, err) < 0 ||
        lock_open(&agent->lock, options->state_dir, err) < 0 ||
        probes_start(&probes, options->listen, ":9394", err) < 0)
        return -1;

    log_info("kerf agent " KERF_VERSION " on node %s", options->node);
    events_start(&agent->kube, "kerf-agent", options->node);
    agent->standby = timer_new(stand_by, agent);
    agent->drain = timer_new(drain, agent);
    agent->unprepare = timer_new(unprepare_ended_pods, agent);
    agent_open_lease(agent);
    node_follow(agent);
    describe_kubelet(agent);
    if (agent_start_modules(agent, err) < 0)
        return -1;
    stand_by(agent);

    loop_run(begin_stop, agent);
    finish_stop(agent);
    return agent->starts_again;
}
