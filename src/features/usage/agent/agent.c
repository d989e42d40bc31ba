/* Measures the node each second, and keeps the report on the node's disk and in its Lease. */
#include "features/usage/agent/agent.h"

#include <malloc.h>

#include "agent/local_pods.h"
#include "base/file.h"
#include "base/log.h"
#include "features/usage/agent/measure.h"
#include "features/usage/store/store.h"
#include "kube/queue.h"
#include "net/loop.h"

enum { MEASURE_MS = 1000, SAVE_MS = 10000, REFUSED_PAUSE_MS = 60000 };

struct node_usage {
    struct agent *agent;
    struct node node; /* only its resources */
    bool is_node_read;
    struct node_report report;
    struct report_pace pace;
    struct timer *tick;
    struct queue *writer;

    char *folder, *path;
    char *saving; /* the text that a thread is writing, or NULL */
    int64_t saved_at;
    bool is_unsaved, has_warned;
    int save_result;
    struct error save_error;
};

static void save(void *arg)
{
    struct node_usage *usage = arg;
    usage->save_result = file_make_folder(usage->folder, 0700, &usage->save_error);
    if (usage->save_result == 0)
        usage->save_result = file_replace(usage->path, usage->saving, strlen(usage->saving), 0600,
                                          &usage->save_error);
}

static void saved(void *arg)
{
    struct node_usage *usage = arg;
    free(MOVE(usage->saving));
    if (usage->save_result < 0 && !usage->has_warned)
        log_warn("usage will not outlast a restart: %s", usage->save_error.text);
    usage->has_warned = usage->save_result < 0;
    malloc_trim(0); /* the report's copies lie among lasting allocations, and would stay resident */
}

static void on_written(void *work, const struct kube_reply *reply)
{
    if (reply->status != 403) {
        work_written(work, reply);
        return;
    }
    log_warn("writing the node's usage: %s", reply->why.text);
    work_retry_after(work, REFUSED_PAUSE_MS);
}

static void write_report(void *arg, struct work *work)
{
    struct node_usage *usage = arg;
    const struct agent_options *options = &usage->agent->options;
    AUTO_FREE char *text = node_report_encode(&usage->report);
    store_write_report(&usage->agent->kube, options->namespace, options->node, text, on_written,
                       work);
}

/* What is wrong with the Node is control's to report. */
static void read_node(struct node_usage *usage)
{
    struct error err;
    node_resources_done(&usage->node.resources);
    usage->node.resources = (struct node_resources){0};
    node_resources_read(&usage->node.resources, agent_node(usage->agent), &usage->agent->settings,
                        &err);
    usage->is_node_read = true;
}

static void tick(void *arg)
{
    struct node_usage *usage = arg;
    struct agent *agent = usage->agent;
    timer_set(usage->tick, MEASURE_MS);
    if (!local_pods_are_synced(agent) || !agent_node(agent))
        return;
    if (!usage->is_node_read)
        read_node(usage);
    measure_node(agent, &usage->node, &usage->report, &usage->pace, wall_ms());
    usage->is_unsaved |= usage->pace.is_behind;
    if (pace_take(&usage->pace, now_ms())) {
        queue_add(usage->writer, agent->options.node);
        usage->saved_at = 0; /* so that the next agent starts from no less than was published */
    }
    if (!usage->is_unsaved || usage->saving || now_ms() - usage->saved_at < SAVE_MS)
        return;
    usage->saving = node_report_encode(&usage->report);
    usage->saved_at = now_ms();
    usage->is_unsaved = false;
    loop_offload(save, saved, NULL, 0, usage);
}

static void *start(struct agent *agent, UNUSED struct error *err)
{
    struct node_usage *usage = NEW(node_usage);
    usage->agent = agent;
    usage->report = EMPTY_NODE_REPORT;
    usage->tick = timer_new(tick, usage);
    usage->writer = queue_new("writing the usage of", 1, write_report, usage);
    usage->folder = path_join(agent->options.state_dir, "usage");
    usage->path = path_join(usage->folder, "report.json");
    return usage;
}

/* An agent that is killed while it saves leaves a temporary file. */
static void remove_leftovers(const struct node_usage *usage)
{
    AUTO(strings) names = {0};
    file_list(usage->folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(usage->folder, names.items[i]);
        struct error err;
        if (!streq(path, usage->path) && file_remove_tree(path, &err) < 0)
            log_warn("%s", err.text);
    }
}

static void take_over(void *state)
{
    struct node_usage *usage = state;
    AUTO(buf) text = {0};
    struct error err;
    remove_leftovers(usage);
    if (file_exists(usage->path) &&
        (file_read(usage->path, 2 * (size_t)MOST_REPORT_BYTES, &text, &err) < 0 ||
         node_report_decode(&usage->report, buf_text(&text), &err) < 0))
        log_warn("measuring usage anew: %s: %s", usage->path, err.text);
    usage->pace = pace_new(now_ms());
    if (usage->report.n_pods) /* the last agent may have saved more than it published */
        pace_note(&usage->pace, NOTABLE, 0);
    timer_set(usage->tick, MEASURE_MS);
}

static void node_changed(void *state)
{
    struct node_usage *usage = state;
    usage->is_node_read = false;
}

/* A pod that is missing from a new list ended at some earlier time: see measure_node(). */
static void pod_changed(void *state, const char *uid, const json_t *object)
{
    struct node_usage *usage = state;
    struct measured_pod *pod = measured_pod_find(&usage->report, uid);
    if (object || !pod || pod->ended || !local_pods_are_synced(usage->agent))
        return;
    pod->ended = wall_ms();
    pace_note(&usage->pace, NOTABLE, PACE_FOR_END);
}

/* A container with claims has no share of its own name, and gets the latest of its pod's claims. */
static int64_t active_at(void *state, const char *uid, const char *container)
{
    const struct node_usage *usage = state;
    const struct measured_pod *pod = measured_pod_find(&usage->report, uid);
    int64_t latest = 0;
    for (size_t i = 0; pod && i < pod->n_shares; i++) {
        if (streq(pod->shares[i].name, container))
            return pod->shares[i].active_at;
        if (text_starts(pod->shares[i].name, "claim/"))
            latest = max64(latest, pod->shares[i].active_at);
    }
    return latest;
}

const struct agent_hooks usage_agent = {
    .start = start,
    .take_over = take_over,
    .node_changed = node_changed,
    .pod_changed = pod_changed,
    .active_at = active_at,
};
