#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "agent/lend/lend.h"
#include "base/file.h"
#include "base/log.h"
#include "net/loop.h"

enum {
    ROUND_MS = 1000,
    REST_MS = 5000, /* with nothing to measure */
    LATE_MS = 10000,
    FIRST_REPORT_MS = 10000,
    STOP_MS = 2000,

    /* While kubelet restarts our Lease is released, and only reports show that we still guard. */
    KUBELET_RESTART_MS = 120000,
    HASTY_REPORT_MS = 2000,
};

static const struct json_shape orders_shape[] = {
    SHAPE("metadata", KEEP("resourceVersion"), SHAPE("annotations", KEEP(METRIC_GUARD))),
    KEEP("spec"),
    {0},
};

void rounds_put_pod(struct lender *lender, const char *uid, const json_t *object)
{
    struct ward *ward = object ? ward_read(object) : NULL;
    if (!lender->warden_away) {
        warden_put(&lender->warden, uid, ward);
        return;
    }
    struct news *news;
    HASH_FIND_STR(lender->news, uid, news);
    if (!news) {
        news = NEW(news);
        news->uid = xstrdup(uid);
        HASH_ADD_KEYPTR(hh, lender->news, news->uid, strlen(uid), news);
    }
    ward_free(news->ward);
    news->ward = ward;
}

static void deliver_news(struct lender *lender)
{
    struct news *news = lender->news;
    HASH_CLEAR(hh, lender->news);
    for (struct news *next; news; news = next) {
        next = news->hh.next;
        warden_put(&lender->warden, news->uid, news->ward);
        free(news->uid);
        free(news);
    }
}

static void evicted(void *arg, const struct kube_reply *reply)
{
    ((struct lender *)arg)->evictions += reply->ok;
    if (!reply->ok)
        log_warn("cannot evict a batch pod: %s", reply->why.text);
}

static void evict(struct lender *lender)
{
    const struct warden *warden = &lender->warden;
    struct kube *kube = &lender->agent->kube;
    for (size_t i = 0; i < warden->victims.count; i++) {
        const struct ward *ward = warden_find(warden, warden->victims.items[i]);
        event_raise(kube, (struct subject){"Pod", ward->namespace, ward->name, ward->uid}, true,
                    "MemoryPressure",
                    "evicting it: %" PRId64 "%% of the node's memory is in use, and "
                    "memoryEvictThresholdPercent is %d",
                    warden->memory_percent, warden->orders.guard.evict);
        kube_evict(kube, ward->namespace, ward->name, ward->uid, evicted, lender);
    }
}

static void reported(void *arg, const struct kube_reply *reply)
{
    struct lender *lender = arg;
    lender->reporting = false;
    if (!reply->ok)
        log_warn("cannot report the node's usage: %s", reply->why.text);
}

/* A node whose borrowers cannot be found must not lend, and an empty report sees to that. */
static void report(struct lender *lender)
{
    const struct warden *warden = &lender->warden;
    struct agent *agent = lender->agent;
    int64_t now = warden->orders.now, interval = warden->orders.collect.interval * 1000L;
    if (plugin_is_linked(agent->plugin))
        lender->linked_at = now;
    else if (lender->linked_at && now - lender->linked_at < KUBELET_RESTART_MS)
        interval = min64(interval, HASTY_REPORT_MS);
    int64_t due = lender->reported_at ? lender->reported_at + interval
                                      : lender->started_at + min64(interval, FIRST_REPORT_MS);
    if (now < due - ROUND_MS / 2 || lender->reporting || !lender->metric.object ||
        !lender_is_node_agent(lender))
        return;
    json_t *status = warden->lost ? json_pack("{ss}", "updateTime", timestamp_now().text)
                                  : warden_status(warden, lender_gpu_usage, lender);
    if (!status)
        return;
    AUTO_FREE char *path = xprintf(NODE_METRICS "/%s/status", agent->options.node);
    lender->reported_at = now;
    lender->reporting = true;
    kube_write(&agent->kube, "PATCH", path,
               json_pack("[{ss ss so}]", "op", "add", "path", "/status", "value", status), reported,
               lender);
}

static void run_round(void *arg)
{
    struct lender *lender = arg;
    warden_round(&lender->warden);
    lender->in_round = false;
}

static void round_is_late(UNUSED void *lender)
{
    log_warn("a call to /proc or to a cgroup hangs, so the node's usage is not reported");
}

static void round_ended(void *arg)
{
    struct lender *lender = arg;
    const struct warden *warden = &lender->warden;
    lender->warden_away = false;
    lender->quota = warden->quota;
    /* The kernel refuses a quota for a moment after a container has ended. */
    if (*warden->trouble.text && *lender->trouble.text)
        event_raise(&lender->agent->kube, agent_subject(lender->agent), true, "GuardFailing", "%s",
                    warden->trouble.text);
    lender->trouble = warden->trouble;
    evict(lender);
    report(lender);
    deliver_news(lender);
    timer_set(lender->next_round, warden->orders.now + ROUND_MS - now_ms());
}

static void begin_round(void *arg)
{
    struct lender *lender = arg;
    struct agent *agent = lender->agent;
    struct warden *warden = &lender->warden;
    if (lender->warden_away)
        return;
    /* Later on, the last word of an API server that is out of reach stands. */
    if (!warden->started &&
        !(watch_is_synced(agent->pod_watch) && watch_is_synced(lender->metric.watch))) {
        timer_set(lender->next_round, ROUND_MS / 10);
        return;
    }
    const json_t *metric = lender_is_node_agent(lender) ? lender->metric.object : NULL;
    if (!metric && !warden->limiting) {
        lender->started_at = lender->reported_at = 0;
        timer_set(lender->next_round, REST_MS);
        return;
    }
    struct node_facts facts;
    struct error ignored; /* control says what is wrong with it */
    node_facts_read(agent->node.object, &facts, &ignored);
    warden->orders = (struct orders){
        now_ms(),
        time(NULL),
        collect_policy_decode(json_at(metric, "spec", "metricCollectPolicy")),
        guard_policy_decode(json_text_at(metric, "metadata", "annotations", METRIC_GUARD)),
        facts.capacity,
        facts.reserved};
    lender->started_at = lender->started_at ? lender->started_at : warden->orders.now;
    lender->warden_away = true;
    lender->in_round = true;
    loop_offload(run_round, round_ended, round_is_late, LATE_MS, lender);
}

static void orders_changed(void *arg)
{
    struct lender *lender = arg;
    if (!lender->started_at)
        timer_set(lender->next_round, 0);
}

void rounds_start(struct lender *lender)
{
    struct agent *agent = lender->agent;
    AUTO_FREE char *mark = path_join(agent->options.state_dir, LIMITING_FILE);
    lender->warden.limiting = file_exists(mark);
    lender->next_round = timer_new(begin_round, lender);
    mirror_start(&lender->metric, &agent->kube, NODE_METRICS, agent->options.node, orders_shape,
                 orders_changed, lender);
}

void rounds_stop(struct lender *lender)
{
    for (int64_t end = now_ms() + STOP_MS; lender->in_round && now_ms() < end;)
        usleep(1000);
    timer_cancel(lender->next_round);
    if (!lender->in_round)
        warden_stop(&lender->warden);
}
