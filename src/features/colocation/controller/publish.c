/*
 * Decides on the writes to a Node and to its NodeMetric, and makes them. A node is checked when one
 * of its objects changes, and a periodic sweep checks all nodes. Only the sweep notices a stale
 * metric, pods that come and go, an agent that has stopped, and a change of leader.
 */
#include <assert.h>
#include <time.h>

#include "base/hash.h"
#include "features/colocation/controller/controller.h"
#include "net/loop.h"

enum {
    SWEEP_MS = 1000,       /* for each thousand nodes */
    AGENT_GRACE_MS = 5000, /* outlasts a hand-over between two agents */
    ECHO_MS = 5000,        /* for the watch to show a write */
    CPU_INFO_MS = 60000,
    PARALLEL_WRITES = 8,
};

/* Whether this replica may write, and its record of the node reflects the present config. */
static bool is_current(const struct colocation_controller *controller,
                       const struct colocation_node *node)
{
    return node && control_may_act(controller->control) &&
           informer_is_synced(controller->config_map) && informer_is_synced(controller->metrics) &&
           informer_is_synced(controller->devices) &&
           (!node->uid || node->config_epoch == controller->config_epoch);
}

/*
 * Whether kerf's agent wrote the NodeMetric and has since stopped. Without the agent nothing
 * protects the owners, so lending must end long before the metric is stale. An agent that seems
 * absent but goes on reporting, as it does while kubelet restarts, has not stopped.
 */
static bool agent_has_gone(struct colocation_node *node, const struct node *in_ledger)
{
    int64_t now = now_ms();
    if (!in_ledger || (!in_ledger->agent_unready && in_ledger->agent_until > now))
        node->agent_away_since = 0;
    else if (!node->agent_away_since)
        node->agent_away_since = now;
    if (!node->agent_away_since || now - node->agent_away_since <= AGENT_GRACE_MS)
        return false;
    if (!node->metric || !node->metric->from_kerf)
        return false;
    bool reported_since = node->reported_at > node->agent_away_since;
    bool report_is_overdue =
        now - node->reported_at > node->metric->collect.interval * 1000L + AGENT_GRACE_MS;
    return !reported_since || report_is_overdue;
}

bool colocation_read_input(const struct colocation_controller *controller,
                           struct colocation_node *node, struct reclaim_input *ret)
{
    if (!is_current(controller, node) || !node->uid)
        return false;
    const struct node *in_ledger = ledger_node(&controller->control->ledger, node->name);
    *ret = (struct reclaim_input){.facts = &node->facts,
                                  .strategy = node->strategy,
                                  .node = in_ledger,
                                  .metric = node->metric,
                                  .devices = node->devices,
                                  .topology = node->topology,
                                  .now = time(NULL),
                                  .calculations = controller->calculations,
                                  .unconfigured = !controller->config_text[CONFIG_COLOCATION],
                                  .agent_is_gone = agent_has_gone(node, in_ledger),
                                  .publish_gpu_shared = controller->publish_gpu_shared,
                                  .keep_amplification =
                                      !controller->config_text[CONFIG_AMPLIFICATION]};
    if (controller->config_text[CONFIG_NORMALIZATION])
        ret->normalization = &controller->config[CONFIG_NORMALIZATION];
    return true;
}

static struct object_ref ref_of(const struct colocation_node *node)
{
    return (struct object_ref){"Node", NULL, node->name, node->uid};
}

/* `why` is NULL if all is well. An agent needs a while to describe its CPUs. */
static void warn_of_ratio(struct colocation_controller *controller, struct colocation_node *node,
                          const char *why)
{
    if (!why) {
        node->no_ratio_since = 0;
        node->warned_of_ratio = false;
        return;
    }
    if (!node->no_ratio_since)
        node->no_ratio_since = now_ms();
    const struct node_topology *topology = node->topology;
    bool knows_cpu = topology && topology->cpu.model;
    if (node->warned_of_ratio || (!knows_cpu && now_ms() - node->no_ratio_since < CPU_INFO_MS))
        return;
    node->warned_of_ratio = true;
    AUTO(buf) cpu = {0};
    if (knows_cpu)
        buf_printf(&cpu, ". It has \"%.200s\", with hyper-threads %s and turbo %s",
                   topology->cpu.model, topology->cpu.has_hyper_threads ? "on" : "off",
                   topology->cpu.has_turbo ? "on" : "off");
    event_raise(&controller->control->kube, ref_of(node), true, "NormalizationFailed",
                "the node keeps the ratio that it has: %s%s", why, buf_text(&cpu));
}

/* Returns true if the Node needs a write, which `ret` then describes. */
static bool plan_node_write(struct colocation_controller *controller, struct colocation_node *node,
                            struct reclaim_result *ret)
{
    struct reclaim_input input;
    if (!colocation_read_input(controller, node, &input))
        return false;
    const char *why = NULL;
    if (node->strategy->enable)
        why = reclaim_why_degraded(&input);
    bool was_lending = node->is_lending || node->facts.published[BATCH_CPU] != ABSENT;
    bool incomplete = node->metric && node->metric->updated_at && node->metric->fault;
    uint64_t hash = hash_text(0, why);
    if (why && hash != node->degraded_hash && (was_lending || incomplete))
        event_raise(&controller->control->kube, ref_of(node), true, "LendingDegraded",
                    "nothing is lent for want of a NodeMetric: %s", why);
    node->degraded_hash = hash;
    node->is_lending = node->strategy->enable && !why;
    *ret = reclaim_calculate(&input);
    warn_of_ratio(controller, node, ret->why_not_normalized);
    return reclaim_is_due(&input, ret, seconds_since(node->node_written_at));
}

/* The facts are those of the reply to a write, which the webhook should have amplified. */
static void warn_of_webhook(struct colocation_controller *controller, struct colocation_node *node)
{
    if (node->facts.lacks_amplification && !node->warned_of_webhook)
        event_raise(&controller->control->kube, ref_of(node), true, "AmplificationFailed",
                    "the node offers only what kubelet reports, because the webhook "
                    "amplification.kerf.io was not called or did not answer");
    node->warned_of_webhook = node->facts.lacks_amplification;
}

struct node_write {
    struct colocation_controller *controller;
    struct work *work;
};

/* The reply is the Node as it is now, which the watch may take a while to show. */
static void node_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct node_write *pending = arg;
    struct colocation_node *node =
        colocation_node_find(pending->controller, work_key(pending->work));
    if (reply->ok) {
        struct error ignored;
        AUTO_JSON *object =
            json_read_stored(buf_text(reply->body), reply->body->length, node_mask, &ignored);
        if (node && object) {
            node->node_written_at = now_ms();
            koord_node_facts_read(object, &node->facts, &ignored);
            warn_of_webhook(pending->controller, node);
        }
        pending->controller->n_node_writes++;
    }
    work_written(pending->work, reply);
}

static void write_node(void *arg, struct work *work)
{
    struct colocation_controller *controller = arg;
    struct colocation_node *node = colocation_node_find(controller, work_key(work));
    struct reclaim_result result;
    if (!plan_node_write(controller, node, &result)) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s/status", node->name);
    struct node_write *pending = NEW(node_write);
    *pending = (struct node_write){controller, work};
    kube_write(&controller->control->kube, "PATCH", path, reclaim_patch(&node->facts, &result),
               node_written, pending);
}

/* If the thresholds have been invalid since control started, the node keeps the policy it has. */
static struct qos_policy wanted_qos_policy(const struct colocation_controller *controller,
                                           const struct colocation_node *node)
{
    if (!controller->config_text[CONFIG_THRESHOLDS] && node->metric &&
        node->metric->qos_policy.enable)
        return node->metric->qos_policy;
    return node->strategy->qos_policy;
}

static bool metric_is_up_to_date(const struct colocation_controller *controller,
                                 const struct colocation_node *node)
{
    const struct node_metric *metric = node->metric;
    assert(metric);
    if (memcmp(&node->strategy->collect, &metric->collect, sizeof metric->collect) != 0)
        return false;
    struct qos_policy wanted = wanted_qos_policy(controller, node);
    if (!wanted.enable)
        return !metric->qos_policy.enable;
    return memcmp(&wanted, &metric->qos_policy, sizeof wanted) == 0;
}

/* Returns the HTTP method by which the NodeMetric must be written, or NULL if it needs no write. */
static const char *plan_metric_write(const struct colocation_controller *controller,
                                     const struct colocation_node *node)
{
    if (!is_current(controller, node) || watch_is_absent(informer_watch(controller->metrics)) ||
        !controller->config_text[CONFIG_COLOCATION])
        return NULL;
    if (node->metric_written_at && now_ms() - node->metric_written_at < ECHO_MS)
        return NULL;
    if (!node->uid) {
        if (node->metric && node->node_was_deleted)
            return "DELETE";
    } else if (!node->metric) {
        /* The agent describes its CPUs only once it has a NodeMetric. */
        if (controller->cluster_lends || node->strategy->qos_policy.enable ||
            node->strategy->ratios.normalize)
            return "POST";
    } else if (!metric_is_up_to_date(controller, node)) {
        return "PATCH";
    }
    return NULL;
}

/* A new NodeMetric, or a merge patch for the one that exists, in which null removes the policy. */
static json_t *encode_metric(const struct colocation_controller *controller,
                             const struct colocation_node *node)
{
    assert(node->uid);
    struct qos_policy policy = wanted_qos_policy(controller, node);
    AUTO_FREE char *policy_text = qos_policy_encode(&policy);
    json_t *metadata = json_pack("{ss s{}}", "name", node->name, "annotations");
    if (policy_text || node->metric)
        json_object_set_new(json_at(metadata, "annotations"), METRIC_QOS_POLICY,
                            json_pack("s?", policy_text));
    if (!node->metric)
        json_object_set_new(metadata, "ownerReferences", owned_by_node(node->name, node->uid));
    json_t *spec =
        json_pack("{so}", "metricCollectPolicy", collect_policy_encode(&node->strategy->collect));
    return json_pack("{ss ss so so}", "apiVersion", "slo.koordinator.sh/v1alpha1", "kind",
                     "NodeMetric", "metadata", metadata, "spec", spec);
}

static void write_metric(void *arg, struct work *work)
{
    struct colocation_controller *controller = arg;
    struct colocation_node *node = colocation_node_find(controller, work_key(work));
    const char *method = plan_metric_write(controller, node);
    if (!method) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf(NODE_METRICS "/%s", node->name);
    json_t *body = NULL;
    if (node->uid)
        body = encode_metric(controller, node);
    node->metric_written_at = now_ms();
    kube_write(&controller->control->kube, method, node->metric ? path : NODE_METRICS, body,
               work_written, work);
}

void colocation_queue_writes(struct colocation_controller *controller, struct colocation_node *node)
{
    struct reclaim_result result;
    if (plan_metric_write(controller, node))
        queue_add(controller->metric_writes, node->name);
    if (plan_node_write(controller, node, &result))
        queue_add(controller->node_writes, node->name);
    colocation_queue_zones(controller, node);
}

static void sweep(void *arg)
{
    struct colocation_controller *controller = arg;
    for (struct colocation_node *node = controller->nodes; node; node = node->hh.next)
        colocation_queue_writes(controller, node);
    timer_set(controller->sweep, SWEEP_MS * (1 + (int64_t)HASH_COUNT(controller->nodes) / 1000));
}

void colocation_publish_start(struct colocation_controller *controller)
{
    controller->node_writes =
        queue_new("offering the idle capacity of", PARALLEL_WRITES, write_node, controller);
    controller->metric_writes =
        queue_new("writing the NodeMetric", PARALLEL_WRITES, write_metric, controller);
    controller->sweep = timer_new(sweep, controller);
    timer_set(controller->sweep, SWEEP_MS);
}
