/*
 * An event has its site looked at, and a sweep looks at all of them. The sweep is what notices
 * stale metrics, pods that come and go, an agent that has stopped, and a new leadership.
 */
#include <time.h>

#include "base/hash.h"
#include "control/lend/lend.h"
#include "net/loop.h"

enum {
    SWEEP_MS = 1000,       /* for each thousand nodes */
    AGENT_GRACE_MS = 5000, /* outlasts a hand-over between two agents */
    ECHO_MS = 5000,        /* for the watch to show a write */
    WIDTH = 8,
};

static bool is_current(const struct lend *lend, const struct site *site)
{
    return site && sync_may_act(lend->control) && watch_is_synced(lend->config_map.watch) &&
           watch_is_synced(lend->metrics) && watch_is_synced(lend->devices) &&
           (!site->uid || site->config_epoch == lend->config_epoch);
}

/* Nothing protects the owners then, which cannot wait until the metric is stale. */
static bool agent_has_gone(struct site *site, const struct node *node)
{
    int64_t now = now_ms();
    if (!node || (!node->agent_unready && node->agent_until > now))
        site->away_since = 0;
    else if (!site->away_since)
        site->away_since = now;
    return site->away_since && site->metric && site->metric->from_kerf &&
           now - site->away_since > AGENT_GRACE_MS &&
           (site->reported_at <= site->away_since ||
            now - site->reported_at > site->metric->collect.interval * 1000L + AGENT_GRACE_MS);
}

/* True if the Node needs a write, which `ret` then describes. */
static bool plan_offer(struct lend *lend, struct site *site, struct reclaim_offer *ret)
{
    if (!is_current(lend, site) || !site->uid)
        return false;
    const struct node *node = ledger_node(&lend->control->ledger, site->name);
    struct reclaim_input input = {.facts = &site->facts,
                                  .strategy = &site->strategy,
                                  .node = node,
                                  .metric = site->metric,
                                  .devices = site->devices,
                                  .now = time(NULL),
                                  .calculations = lend->calculations,
                                  .unconfigured = !lend->config_text[CONFIG_COLOCATION],
                                  .unguarded = agent_has_gone(site, node),
                                  .offer_gpu_shared = lend->offer_gpu_shared};
    const char *why = site->strategy.enable ? reclaim_why_degraded(&input) : NULL;
    bool was_lending = site->lending || site->facts.published[BATCH_CPU] != ABSENT;
    bool incomplete = site->metric && site->metric->updated_at && site->metric->fault;
    uint64_t excuse = hash_text(0, why);
    if (why && excuse != site->excuse && (was_lending || incomplete))
        event_raise(&lend->control->kube, (struct subject){"Node", NULL, site->name, site->uid},
                    true, "LendingDegraded", "nothing is lent for want of a NodeMetric: %s", why);
    site->excuse = excuse;
    site->lending = site->strategy.enable && !why;
    *ret = reclaim_offer(&input);
    return reclaim_is_due(&input, ret,
                          site->written_at ? (now_ms() - site->written_at) / 1000 : INT64_MAX);
}

struct offering {
    struct lend *lend;
    struct work *work;
};

/* The reply is the Node as it is now, which the watch may take a while to show. */
static void offer_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct offering *offering = arg;
    struct site *site = sites_find(offering->lend, work_key(offering->work));
    struct error ignored;
    AUTO_JSON *node = reply->ok ? json_read_stored(buf_text(reply->body), reply->body->length,
                                                   node_shape, &ignored)
                                : NULL;
    if (site && node) {
        site->written_at = now_ms();
        node_facts_read(node, &site->facts, &ignored);
    }
    offering->lend->writes += reply->ok;
    work_written(offering->work, reply);
}

static void write_offer(void *arg, struct work *work)
{
    struct lend *lend = arg;
    struct site *site = sites_find(lend, work_key(work));
    struct reclaim_offer offer;
    if (!plan_offer(lend, site, &offer)) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s/status", site->name);
    struct offering *offering = NEW(offering);
    *offering = (struct offering){lend, work};
    kube_write(&lend->control->kube, "PATCH", path, reclaim_patch(&site->facts, &offer),
               offer_written, offering);
}

/* With no good thresholds since the start, those that the node was last given stand. */
static struct guard_policy wanted_guard(const struct lend *lend, const struct site *site)
{
    bool keep = !lend->config_text[CONFIG_THRESHOLDS] && site->metric && site->metric->guard.enable;
    return keep ? site->metric->guard : site->strategy.guard;
}

/* The method by which the NodeMetric must be written, or NULL. */
static const char *plan_order(const struct lend *lend, const struct site *site)
{
    if (!is_current(lend, site) || watch_is_absent(lend->metrics) ||
        !lend->config_text[CONFIG_COLOCATION] ||
        (site->ordered_at && now_ms() - site->ordered_at < ECHO_MS))
        return NULL;
    const struct strategy *wanted = &site->strategy;
    const struct node_metric *metric = site->metric;
    if (!site->uid)
        return metric && site->node_went ? "DELETE" : NULL;
    if (!metric)
        return lend->cluster_lends || wanted->guard.enable ? "POST" : NULL;
    struct guard_policy guard = wanted_guard(lend, site);
    bool same_guard =
        guard.enable ? memcmp(&guard, &metric->guard, sizeof guard) == 0 : !metric->guard.enable;
    return same_guard && memcmp(&wanted->collect, &metric->collect, sizeof wanted->collect) == 0
               ? NULL
               : "PATCH";
}

static json_t *describe_order(const struct lend *lend, const struct site *site)
{
    struct guard_policy policy = wanted_guard(lend, site);
    AUTO_FREE char *guard = guard_policy_encode(&policy);
    json_t *object =
        json_pack("{ss ss s{ss s{}} s{so}}", "apiVersion", "slo.koordinator.sh/v1alpha1", "kind",
                  "NodeMetric", "metadata", "name", site->name, "annotations", "spec",
                  "metricCollectPolicy", collect_policy_encode(&site->strategy.collect));
    if (guard || site->metric)
        json_object_set_new(json_at(object, "metadata", "annotations"), METRIC_GUARD,
                            json_pack("s?", guard));
    if (!site->metric)
        json_object_set_new(json_at(object, "metadata"), "ownerReferences",
                            owned_by_node(site->name, site->uid));
    return object;
}

static void write_order(void *arg, struct work *work)
{
    struct lend *lend = arg;
    struct site *site = sites_find(lend, work_key(work));
    const char *method = plan_order(lend, site);
    if (!method) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf(NODE_METRICS "/%s", site->name);
    site->ordered_at = now_ms();
    kube_write(&lend->control->kube, method, site->metric ? path : NODE_METRICS,
               site->uid ? describe_order(lend, site) : NULL, work_written, work);
}

void lend_consider(struct lend *lend, struct site *site)
{
    struct reclaim_offer offer;
    if (plan_order(lend, site))
        queue_add(lend->orders, site->name);
    if (plan_offer(lend, site, &offer))
        queue_add(lend->offers, site->name);
}

static void sweep(void *arg)
{
    struct lend *lend = arg;
    for (struct site *site = lend->sites; site; site = site->hh.next)
        lend_consider(lend, site);
    timer_set(lend->sweep, SWEEP_MS * (1 + (int64_t)HASH_COUNT(lend->sites) / 1000));
}

void lend_publish_start(struct lend *lend)
{
    lend->offers = queue_new("offering the idle capacity of", WIDTH, write_offer, lend);
    lend->orders = queue_new("writing the NodeMetric", WIDTH, write_order, lend);
    lend->sweep = timer_new(sweep, lend);
    timer_set(lend->sweep, SWEEP_MS);
}
