#include "features/dra/agent/agent.h"

#include "agent/lease.h"
#include "agent/local_pods.h"
#include "agent/node.h"
#include "agent/troubles.h"
#include "base/file.h"
#include "base/metrics.h"
#include "features/dra/agent/claim_files.h"
#include "features/dra/agent/leftovers.h"
#include "features/dra/agent/prepare.h"
#include "features/dra/agent/resource_slices.h"
#include "features/dra/model/names.h"
#include "features/dra/model/pod_claims.h"
#include "net/loop.h"
#include "vendor/nvidia/public/claims.h"

enum {
    PASS_MS = 5000,
    SETTLE_MS = 200, /* each card's check ends at a moment of its own */

    /* A pod that comes while the driver is not registered loses a minute. Other pods wait less. */
    AWAIT_KUBELET_MS = 3000,
    UNLINKED_TROUBLE_MS = 15000,
    AWAIT_PREPARE_MS = 5000, /* at a stop, for a new pod, whose claims may be another driver's */
};

static const struct trouble_kind not_registered = {
    "DraNotRegistered", "agents",
    "Remove NVIDIA's own DRA driver for GPUs from the node, and check the chart's kubeletDir",
    .withholds = false};

static const struct trouble_kind files_unwritable = {
    "ClaimFilesNotWritten", "agents",
    "Free some space in cdi.dir and in kubelet's folder, or make them writable. Until then, "
    "containers with claims may fail to start",
    .withholds = false};

static void wake(void *state)
{
    struct dra_driver *driver = state;
    timer_set_by(driver->next_pass, 0);
}

static void cards_changed(void *state)
{
    struct dra_driver *driver = state;
    timer_set_by(driver->next_pass, SETTLE_MS);
}

static int repair_files(const struct dra_driver *driver, struct error *err)
{
    int result = claim_files_write_spec(driver, err);
    struct error failure;
    for_each_claim (claim, driver->agent)
        if (claim_files_write_record(driver, claim, &failure) < 0)
            result = error_set(err, "%s", failure.text);
    return result;
}

static void report_link(struct dra_driver *driver)
{
    int64_t unlinked_ms = now_ms() - driver->unlinked_since;
    if (driver->unlinked_since && unlinked_ms >= UNLINKED_TROUBLE_MS && driver->agent->plugin)
        trouble_set(driver->agent, &not_registered, NULL, "", "no claim can be prepared: %s",
                    dra_plugin_why_unlinked(driver->plugin));
    else
        trouble_clear(driver->agent, &not_registered, NULL, "");
    if (driver->unlinked_since && unlinked_ms < AWAIT_KUBELET_MS)
        timer_set_by(driver->next_pass, AWAIT_KUBELET_MS - unlinked_ms);
}

static void report_devices(struct dra_driver *driver)
{
    AUTO(node_devices) devices = {0};
    node_devices_list(driver->agent, &devices);
    struct dra_device_health *health = xcalloc(devices.count + 1, sizeof *health);
    for (size_t i = 0; i < devices.count; i++)
        health[i] = (struct dra_device_health){dra_device_name(&devices.items[i].device),
                                               devices.items[i].is_healthy};
    dra_plugin_set_health(driver->plugin, health, devices.count);

    AUTO_FREE char *facts = dra_facts_encode(&devices.facts);
    if (streq(facts, agent_node_annotation(driver->agent, NODE_DRA_FACTS)))
        driver->has_published = true;
    else if (!driver->has_published)
        node_publish(driver->agent);
}

static void run_pass(void *arg)
{
    struct dra_driver *driver = arg;
    timer_set(driver->next_pass, PASS_MS);
    struct error err;
    if (repair_files(driver, &err) < 0)
        trouble_set(driver->agent, &files_unwritable, NULL, "", "%s", err.text);
    else
        trouble_clear(driver->agent, &files_unwritable, NULL, "");
    report_link(driver);
    if (node_devices_are_known(driver->agent))
        report_devices(driver);
    resource_slices_update(driver);
    leftovers_check_next(driver);
    agent_update_lease(driver->agent);
}

static void link_changed(void *arg)
{
    struct dra_driver *driver = arg;
    if (!dra_plugin_why_unlinked(driver->plugin))
        driver->unlinked_since = 0;
    else if (!driver->unlinked_since)
        driver->unlinked_since = now_ms();
    wake(driver);
}

static void *start(struct agent *agent, UNUSED struct error *err)
{
    struct dra_driver *driver = NEW(dra_driver);
    driver->agent = agent;
    driver->records = path_join(agent->options.kubelet_dir, "plugins/" DRA_DRIVER "/kerf-claims");
    driver->next_pass = timer_new(run_pass, driver);
    driver->arrivals = json_object();
    nvidia_expect_claims(agent);
    return driver;
}

/* The driver is registered even with no cards, since a pod cannot end until it is unprepared. */
static void take_over(void *state)
{
    struct dra_driver *driver = state;
    const struct agent_options *options = &driver->agent->options;
    struct dra_handler handler = {DRA_DRIVER,    options->node, dra_prepare,
                                  dra_unprepare, link_changed,  driver};
    claim_files_load(driver);
    driver->plugin = dra_plugin_start(options->kubelet_dir, &handler);
    link_changed(driver);
}

static bool names_claim(const struct pod *pod, const struct prepared_claim *claim)
{
    const struct pod_claims *claims = pod_claims_of(pod);
    if (!claims || !streq(pod->namespace, claim->namespace))
        return false;
    for_each_use (use, claims)
        if (streq(use->claim_name, claim->name))
            return true;
    return false;
}

/* Kubelet says nothing when a further pod shares a claim. A pending one may mean a newer claim. */
static void note_user(struct agent *agent, const struct pod *pod)
{
    for_each_claim (claim, agent) {
        if (pod->pending || strings_has(&claim->pods, pod->uid) || !names_claim(pod, claim))
            continue;
        AUTO(strings) before = claim->pods;
        claim->pods = (struct strings){0};
        for (size_t i = 0; i < before.count; i++)
            if (local_pods_find(agent, before.items[i]) || !local_pods_are_synced(agent))
                strings_add(&claim->pods, before.items[i]);
        strings_add(&claim->pods, pod->uid);
    }
}

static void pod_changed(void *state, const char *uid, UNUSED const json_t *object)
{
    struct dra_driver *driver = state;
    const struct pod *pod = local_pods_find(driver->agent, uid);
    if (pod)
        note_user(driver->agent, pod);
    if (!pod || !pod->pending || !pod_claims_of(pod))
        json_object_del(driver->arrivals, uid);
    else if (!json_at(driver->arrivals, uid))
        json_object_set_new(driver->arrivals, uid, json_integer(now_ms()));
}

static bool is_unready(void *state)
{
    const struct dra_driver *driver = state;
    return !driver->has_published ||
           (driver->unlinked_since && now_ms() - driver->unlinked_since < AWAIT_KUBELET_MS);
}

static bool has_prepared_claim(const struct agent *agent, const char *pod_uid)
{
    for_each_claim (claim, agent)
        if (strings_has(&claim->pods, pod_uid))
            return true;
    return false;
}

static bool is_busy(void *state)
{
    const struct dra_driver *driver = state;
    const char *uid;
    json_t *seen_at;
    json_object_foreach (driver->arrivals, uid, seen_at)
        if (now_ms() - json_integer_value(seen_at) < AWAIT_PREPARE_MS &&
            !has_prepared_claim(driver->agent, uid))
            return true;
    return driver->n_preparing > 0;
}

/* This runs whenever the cards or the slices change, so the facts go out in the same write. */
static void annotate(void *state, json_t *annotations)
{
    struct dra_driver *driver = state;
    if (!node_devices_are_known(driver->agent))
        return;
    AUTO(node_devices) devices = {0};
    node_devices_list(driver->agent, &devices);
    AUTO_FREE char *facts = dra_facts_encode(&devices.facts);
    json_object_set_new(annotations, NODE_DRA_FACTS, json_string(facts));
    if (!driver->has_published &&
        streq(facts, agent_node_annotation(driver->agent, NODE_DRA_FACTS)))
        wake(driver);
}

static void write_metrics(void *state, struct buf *out)
{
    const struct dra_driver *driver = state;
    int n_claims = 0;
    for_each_claim (claim, driver->agent)
        n_claims++;
    metric_single(out, "kerf_dra_registered", "1 once kubelet has registered the DRA driver.",
                  !driver->unlinked_since);
    metric_single(out, "kerf_prepared_claims", "Claims that are prepared on the node.", n_claims);
    metric_single(out, "kerf_claim_prepares_total", "Claims that were prepared for kubelet.",
                  (double)driver->n_prepared);
    metric_single(out, "kerf_claim_prepare_failures_total", "Claims that were refused.",
                  (double)driver->n_refused);
}

static void stop(void *state)
{
    struct dra_driver *driver = state;
    timer_cancel(driver->next_pass);
    dra_plugin_stop(driver->plugin);
}

const struct agent_hooks dra_agent_hooks = {
    .start = start,
    .take_over = take_over,
    .node_changed = wake,
    .cards_changed = cards_changed,
    .pod_changed = pod_changed,
    .is_unready = is_unready,
    .is_busy = is_busy,
    .annotate = annotate,
    .metrics = write_metrics,
    .stop = stop,
    .annotation = NODE_DRA_FACTS,
};
