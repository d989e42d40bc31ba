#include "agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "agent/checkpoint.h"
#include "agent/parts.h"
#include "agent/store.h"
#include "agent/usage.h"
#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"
#include "kube/lease.h"
#include "model/names.h"
#include "net/loop.h"
#include "net/probes.h"

enum {
    STANDBY_MS = 20,
    DRAIN_LEAST_MS =
        500, /* for control to see the released Lease, and for its last binds to land */
    DRAIN_MOST_MS = 15000,
};

struct subject agent_subject(const struct agent *agent)
{
    return (struct subject){"Node", NULL, agent->options.node,
                            json_text_at(agent->node.object, "metadata", "uid")};
}

void agent_update_lease(struct agent *agent)
{
    const char *uid = agent_subject(agent).uid;
    /* With no driver after a reboot, the Lease from before it may not have run out. */
    bool served = json_at(agent->node.object, "metadata", "annotations", NODE_AGENT);
    if (!uid || !(agent->plugin || (agent->in_charge && served)))
        return;
    bool unready = false;
    for_each_agent_part (agent, is_unready)
        unready |= part->is_unready(state);
    lease_set_owner(agent->lease, agent->options.node, uid);
    lease_set(agent->lease, plugin_is_linked(agent->plugin) && !*agent->kubelet.trouble.text &&
                                !agent->stopping_since && !unready);
}

static void kubelet_changed(void *agent)
{
    agent_update_lease(agent);
}

static bool another_serves(const struct agent *agent)
{
    return !agent->in_charge &&
           (flock(agent->lock, LOCK_EX | LOCK_NB) < 0 || flock(agent->lock, LOCK_UN) < 0);
}

/* The lock file is empty unless its holder has no driver. */
static void mark_blind(const struct agent *agent, bool blind)
{
    if (ftruncate(agent->lock, blind) < 0)
        log_warn("cannot mark the lock file: %s", strerror(errno));
}

/*
 * One agent serves a node at a time. A second one waits here with everything else ready. One that
 * finds no driver does what needs none, and offers cards when the driver comes.
 */
static void take_over(void *arg)
{
    struct agent *agent = arg;
    bool blind = *agent->gpus.no_driver.text;
    if (agent->gpus.counted)
        lookup_start(&agent->kubelet);
    if (!agent->in_charge && (agent->gpus.surveyed || blind) && agent->node.object &&
        flock(agent->lock, LOCK_EX | LOCK_NB) == 0) {
        agent->in_charge = true;
        mark_blind(agent, blind);
        residents_start(agent);
        for_each_agent_part (agent, take_over)
            part->take_over(state);
    }
    if (!agent->in_charge || !agent->gpus.surveyed) {
        agent_update_lease(agent);
        timer_set(agent->standby, blind ? 1000 : STANDBY_MS);
        return;
    }
    log_info("serving node %s", agent->options.node);
    mark_blind(agent, false);
    sharing_start(agent);
    rivals_start(agent);
    usage_start(agent);
    inventory_update(agent);
    agent_update_lease(agent);
}

static const char *not_ready(void *arg)
{
    const struct agent *agent = arg;
    if (agent->stopping_since)
        return "stopping";
    if (!agent->node.object)
        return "waiting for the Node";
    if (*agent->kubelet.trouble.text && (agent->plugin || agent->gpus.surveyed))
        return agent->kubelet.trouble.text;
    if (agent->plugin)
        return !plugin_is_linked(agent->plugin) ? "waiting for kubelet"
               : agent->published               ? NULL
                                                : "publishing the cards";
    /* A node without a driver must not stall a rollout, and a blind agent must replace no other. */
    if (*agent->gpus.no_driver.text)
        return another_serves(agent) && lseek(agent->lock, 0, SEEK_END) == 0
                   ? agent->gpus.no_driver.text
                   : NULL;
    return agent->gpus.surveyed && another_serves(agent) ? NULL : "starting";
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct agent *agent = arg;
    metric_single(out, "kerf_agent_serving", "1 while kubelet is connected to this agent.",
                  plugin_is_linked(agent->plugin));
    metric_single(out, "kerf_grants_total", "Containers given their cards.",
                  (double)agent->kubelet.granted);
    metric_single(out, "kerf_grant_failures_total", "Calls of kubelet that were refused.",
                  (double)agent->kubelet.refused);
    metric_single(out, "kerf_plugin_clashes_total", "Times that a second device plugin was found.",
                  (double)agent->rivals.clashes);
    metric_family(out, "kerf_card_healthy", "gauge", "1 for a healthy card, else 0.");
    for (unsigned i = 0; agent->plugin && i < agent->gpus.count; i++) {
        const struct gpu *gpu = &agent->gpus.items[i];
        if (*gpu->facts.uuid && gpus_find(&agent->gpus, gpu->facts.uuid) == gpu &&
            !inventory_hides(agent, gpu))
            metric_sample(out, "kerf_card_healthy",
                          LABELS("node", agent->options.node, "device_uuid", gpu->facts.uuid),
                          gpu_is_healthy(gpu));
    }
    usage_metrics(agent, out);
    for_each_agent_part (agent, metrics)
        if (agent->in_charge)
            part->metrics(state, out);
    kube_metrics(&agent->kube, out);
}

static bool pods_await_admission(const struct agent *agent)
{
    AUTO(admission) admission = {0};
    struct error ignored;
    checkpoint_read(&admission, agent->plugin_dir, agent->settings.resources[RESOURCE_COUNT],
                    &ignored);
    for (const struct resident *resident = agent->residents; resident; resident = resident->hh.next)
        if (resident->pod->grants.count && !resident->pod->admitted &&
            admit_next(&admission, resident->pod))
            return true;
    return false;
}

/* Kubelet would fail the pods that are bound and not admitted yet, so they are served first. */
static void drain(void *arg)
{
    struct agent *agent = arg;
    if (!agent->released_at && lease_is_settled(agent->lease))
        agent->released_at = now_ms();
    bool settled = agent->released_at && now_ms() - agent->released_at >= DRAIN_LEAST_MS &&
                   !(plugin_is_linked(agent->plugin) && pods_await_admission(agent));
    for_each_agent_part (agent, is_busy)
        settled = settled && !part->is_busy(state);
    if (!agent->plugin || settled || now_ms() - agent->stopping_since >= DRAIN_MOST_MS)
        loop_stop();
    else
        timer_set(agent->drain, 50);
}

static void begin_stop(void *arg)
{
    struct agent *agent = arg;
    agent->starts_again = false;
    agent->stopping_since = now_ms();
    timer_cancel(agent->standby);
    if (agent->plugin)
        plugin_give_way(agent->plugin);
    agent_update_lease(agent);
    drain(agent);
}

void agent_start_again(struct agent *agent)
{
    if (agent->stopping_since)
        return;
    begin_stop(agent);
    agent->starts_again = true;
}

static int open_state(struct agent *agent, struct error *err)
{
    AUTO_FREE char *path = path_join(agent->options.state_dir, "agent.lock");
    if (!(agent->limiter = store_install(agent->options.state_dir, err)))
        return -1;
    agent->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return agent->lock < 0 ? error_set(err, "%s: %s", path, strerror(errno)) : 0;
}

int agent_run(const struct agent_options *options, struct error *err)
{
    /* Static, because a thread that hangs in the driver may outlive this call. */
    static struct agent self;
    static struct probes probes = {not_ready, write_metrics, .arg = &self};
    struct agent *agent = &self;
    agent->options = *options;
    agent->plugin_dir = path_join(options->kubelet_dir, "device-plugins");
    if (settings_load(&agent->settings, &options->config_files, options->node, err) < 0 ||
        kube_open(&agent->kube, options->kubeconfig, err) < 0 || open_state(agent, err) < 0 ||
        probes_start(&probes, options->listen, ":9394", err) < 0)
        return -1;
    log_info("kerf agent " KERF_VERSION " on node %s", options->node);
    events_start(&agent->kube, "kerf-agent", options->node);
    AUTO_FREE char *lease_name = xprintf(AGENT_LEASE_PREFIX "%s", options->node);
    agent->lease = lease_new(&agent->kube, options->namespace, lease_name, options->node);
    agent->standby = timer_new(take_over, agent);
    agent->drain = timer_new(drain, agent);
    agent->kubelet = (struct kubelet){.kube = &agent->kube,
                                      .settings = &agent->settings,
                                      .node_name = options->node,
                                      .node = &agent->node,
                                      .dir = options->kubelet_dir,
                                      .ca = options->kubelet_ca,
                                      .changed = kubelet_changed,
                                      .prod = inventory_prod_kubelet,
                                      .arg = agent};
    inventory_start(agent);
    if (agent_parts_start(agent, err) < 0)
        return -1;
    take_over(agent);

    loop_run(begin_stop, agent);
    plugin_stop(agent->plugin);
    for_each_agent_part (agent, stop)
        if (agent->in_charge)
            part->stop(state);
    /* libevent closes the sockets on its next turn, and kubelet must see that before a successor.
     */
    event_base_loop(loop_base(), EVLOOP_NONBLOCK);
    close(agent->lock);
    return agent->starts_again;
}
