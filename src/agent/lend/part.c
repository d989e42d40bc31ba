#include "agent/lend/lend.h"
#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"

static struct {
    const char *cgroup_root, *node_agent, *lend_after, *cold_start;
} options = {NULL, "auto", "30s", "24h"};

static const struct flag flags[] = {
    {"cgroup-root", "DIR", "the host's cgroups, if not at sys/fs/cgroup under --host-root",
     &options.cgroup_root, NULL},
    {"node-agent", "WHO", "who measures the node and limits batch pods: kerf, koordlet or auto",
     &options.node_agent, NULL},
    {"lend-after", "TIME", "lend a card once its owners have been idle this long",
     &options.lend_after, NULL},
    {"prediction-cold-start-duration", "TIME", "watch a pod this long before its peak counts",
     &options.cold_start, NULL},
    {0},
};

static void *start(struct agent *agent, struct error *err)
{
    static struct lender lender;
    static const char *const agents[] = {"auto", "kerf", "koordlet"};
    int32_t lend_after, cold_start;
    while (lender.node_agent < LENGTH(agents) &&
           !streq(options.node_agent, agents[lender.node_agent]))
        lender.node_agent++;
    if (lender.node_agent == LENGTH(agents)) {
        error_write(err, "--node-agent must be kerf, koordlet or auto");
        return NULL;
    }
    if (!duration_parse(options.lend_after, &lend_after) || !lend_after ||
        !duration_parse(options.cold_start, &cold_start)) {
        error_write(err, "--lend-after (at least 1s) and --prediction-cold-start-duration must be "
                         "times such as 30s or 1h30m, of at most 277h");
        return NULL;
    }
    lender.agent = agent;
    lender.idle_wait = lend_after * 1000L;
    lender.quota = NO_CAP;
    lender.warden = (struct warden){
        .host_root = agent->options.host_root,
        .cgroup_root = options.cgroup_root ? options.cgroup_root
                                           : path_join(agent->options.host_root, "sys/fs/cgroup"),
        .state_dir = agent->options.state_dir,
        .cold_start = cold_start};
    return &lender;
}

static void take_over(void *lender)
{
    rounds_start(lender);
    lender_cards_start(lender);
}

static void note_koordlet(struct lender *lender, const char *uid, const json_t *object)
{
    const json_t *owner = json_array_get(json_at(object, "metadata", "ownerReferences"), 0);
    const struct pod *pod = residents_find(lender->agent, uid);
    bool is_koordlet = pod && pod->ready &&
                       streq(json_text_at(object, "metadata", "namespace"), "koordinator-system") &&
                       streq(json_text_at(owner, "kind"), "DaemonSet") &&
                       streq(json_text_at(owner, "name"), "koordlet");
    if (is_koordlet == strings_has(&lender->koordlets, uid))
        return;
    AUTO(strings) old = lender->koordlets;
    lender->koordlets = (struct strings){0};
    for (size_t i = 0; i < old.count; i++)
        if (!streq(old.items[i], uid))
            strings_add(&lender->koordlets, old.items[i]);
    if (is_koordlet)
        strings_add(&lender->koordlets, uid);
    log_info("%s measures and guards this node",
             lender_is_node_agent(lender) ? "kerf" : "koordlet");
    lender_write_device(lender);
}

static void pod_changed(void *state, const char *uid, const json_t *object)
{
    struct lender *lender = state;
    if (!uid) {
        lender_write_device(lender);
        return;
    }
    note_koordlet(lender, uid, object);
    rounds_put_pod(lender, uid, object);
}

static void write_metrics(void *state, struct buf *out)
{
    const struct lender *lender = state;
    double idle = 0, loans = 0;
    for (size_t i = 0; i < lender->n_cards; i++)
        idle += lender->cards[i].offer.offered;
    for (const struct resident *resident = lender->agent->residents; resident;
         resident = resident->hh.next)
        loans += resident->pod->loan;
    metric_single(out, "kerf_lending_idle_cards", "Cards that are booked and idle.", idle);
    metric_single(out, "kerf_lending_loans", "Pods that borrow GPU time.", loans);
    metric_single(out, "kerf_lending_evictions_total", "Pods evicted under memory pressure.",
                  (double)lender->evictions);
    if (lender->quota != NO_CAP)
        metric_single(out, "kerf_lending_best_effort_cores",
                      "What BestEffort pods may use together.", (double)lender->quota / CFS_PERIOD);
}

static void stop(void *lender)
{
    rounds_stop(lender);
}

const struct agent_part lend_agent_part = {.name = "lending",
                                           .flags = flags,
                                           .start = start,
                                           .take_over = take_over,
                                           .node_changed = lender_write_device,
                                           .cards_changed = lender_write_device,
                                           .pod_changed = pod_changed,
                                           .annotate = lender_annotate,
                                           .metrics = write_metrics,
                                           .stop = stop};
