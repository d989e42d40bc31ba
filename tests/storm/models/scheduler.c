/*
 * kube-scheduler while it leads. It has a cache of its own that lags, takes one pod at a time
 * through its filters and the extender's, and binds in the background: the next pod's filter call
 * can come before the last pod's bind. Nothing tells the extender of a rollback.
 */
#include "models/scheduler.h"

#include <utlist.h>

#include "clock.h"
#include "episode.h"
#include "replica/network.h"

enum { FILTER_TIMEOUT_MS = 45000, BIND_TIMEOUT_MS = 600000, FLUSH_MS = 300000 };

struct cached_pod {
    struct scheduling *scheduling;
    struct pod_facts *facts; /* only for what never changes */
    const json_t *object;
    const char *node; /* assumed, or bound */
    enum { QUEUED, REFUSED, IN_FILTER, TO_BIND, IN_BIND, PLACED } stage;
    int attempts;
    int64_t due; /* when its backoff ends, or its bind is sent */
    int64_t queued_at;
    bool had_error, has_cause_to_retry, is_gone;
    struct cached_pod *prev, *next;
};

struct scheduling {
    struct scheduler *scheduler;
    struct timer *timer;
    int64_t version; /* that the cache has reached */
    json_t *nodes;
    struct cached_pod *pods;
    bool is_filtering;
};

static struct {
    int64_t lag_ms, longest_bind_delay_ms;
    bool waits_out_backoff; /* as before 1.33 */
    bool retries_at_binds;
    int lost_status_percent; /* it only logs a write that fails, and no version fences a Binding */
    int n_upset_binds;
} manner;

bool schedulers_upset_bind(void)
{
    return !manner.n_upset_binds && ++manner.n_upset_binds;
}

static void wake(struct cached_pod *pod)
{
    pod->has_cause_to_retry = true;
    if (pod->stage == REFUSED)
        pod->stage = QUEUED;
}

static void wake_all(struct scheduling *scheduling)
{
    for (struct cached_pod *pod = scheduling->pods; pod; pod = pod->next)
        wake(pod);
}

static bool differ(const json_t *a, const json_t *b, const char *section, const char *key)
{
    const json_t *x = json_at(a, section, key), *y = json_at(b, section, key);
    return x != y && !json_equal(x, y);
}

static void put_pod(struct scheduling *scheduling, const json_t *object, bool is_gone)
{
    struct pod_facts *facts = facts_of(object);
    struct cached_pod *pod;
    DL_SEARCH_SCALAR(scheduling->pods, pod, facts, facts);
    if (is_gone || pod_has_ended(object)) {
        if (!pod)
            return;
        pod->is_gone = true;
        DL_DELETE(scheduling->pods, pod);
        if (pod->node)
            wake_all(scheduling);
        return;
    }
    if (!pod) {
        pod = NEW(cached_pod);
        *pod = (struct cached_pod){scheduling, facts, object, .queued_at = now_ms()};
        DL_APPEND(scheduling->pods, pod);
    }
    if (differ(pod->object, object, "metadata", "annotations") ||
        differ(pod->object, object, "spec", "tolerations"))
        wake(pod);
    pod->object = object;
    if (pod->stage == PLACED || !json_at(object, "spec", "nodeName"))
        return;
    pod->node = json_text_at(object, "spec", "nodeName");
    pod->stage = PLACED;
    if (manner.retries_at_binds)
        wake_all(scheduling);
}

static void put_node(struct scheduling *scheduling, const struct store_change *change)
{
    if (!change->after) {
        json_object_del(scheduling->nodes, change->key);
        return;
    }
    json_object_set(scheduling->nodes, change->key, change->after);
    if (differ(change->before, change->after, "spec", "taints") ||
        differ(change->before, change->after, "spec", "unschedulable") ||
        differ(change->before, change->after, "status", "allocatable"))
        wake_all(scheduling);
}

static void catch_up(struct scheduling *scheduling)
{
    for (; scheduling->version < store_version(); scheduling->version++) {
        const struct store_change *change = store_change(scheduling->version + 1);
        int64_t wait = change->at + manner.lag_ms - now_ms();
        if (wait > 0 || !network_reaches_server(scheduling->scheduler->replica)) {
            timer_set_by(scheduling->timer, wait > 0 ? wait : 200);
            return;
        }
        if (change->resource == &api_resources[PODS])
            put_pod(scheduling, change->after ? change->after : change->before, !change->after);
        else if (change->resource == &api_resources[NODES])
            put_node(scheduling, change);
    }
}

/* Each failure that reads differently is a write, and so gives the pod a new version. */
static void fail(struct cached_pod *pod, bool is_error, const char *message)
{
    int64_t first = manner.waits_out_backoff ? 1000 : 4000;
    int64_t longest = manner.waits_out_backoff ? 2000 : 32000;
    if (pod->is_gone || pod->stage == PLACED)
        return;
    if (pod->node)
        wake_all(pod->scheduling);
    pod->node = NULL;
    pod->stage = is_error || pod->has_cause_to_retry ? QUEUED : REFUSED;
    pod->had_error = is_error;
    pod->queued_at = now_ms();
    pod->due = now_ms() + min64(first << min64(pod->attempts++, 5), longest);
    const struct pod_facts *facts = pod->facts;
    bool is_lost = episode.faults_left && chance(manner.lost_status_percent);
    if (is_lost || facts->is_gone || facts->node ||
        !network_reaches_server(pod->scheduling->scheduler->replica))
        return;
    json_t *conditions = conditions_with(facts->object, "PodScheduled", false);
    json_object_update_new(json_array_get(conditions, json_array_size(conditions) - 1),
                           json_pack("{ss ss}", "reason",
                                     is_error ? "SchedulerError" : "Unschedulable", "message",
                                     message));
    api_write("PATCH",
              json_pack("{s{so sn}}", "status", "conditions", conditions, "nominatedNodeName"),
              POD_URL "/status", facts->namespace, facts->name);
}

static const char *error_of(const json_t *answer)
{
    return answer ? json_text_at(answer, "Error") : "the extender does not answer";
}

static void on_bind(void *arg, const json_t *answer)
{
    struct cached_pod *pod = arg;
    timer_set_by(pod->scheduling->timer, 0);
    if (error_of(answer))
        fail(pod, true, error_of(answer));
}

static void send_bind(struct cached_pod *pod)
{
    struct pod_facts *facts = pod->facts;
    pod->stage = IN_BIND;
    facts->last_bind_node = pod->node;
    replica_call(pod->scheduling->scheduler->replica, "/bind",
                 json_pack("{ss ss ss ss}", "PodName", facts->name, "PodNamespace",
                           facts->namespace, "PodUID", facts->uid, "Node", pod->node),
                 BIND_TIMEOUT_MS, on_bind, pod);
}

static void assume(struct cached_pod *pod, const json_t *names)
{
    size_t chosen = (size_t)between(0, (int64_t)json_array_size(names) - 1);
    pod->node = model_node_named(json_string_value(json_array_get(names, chosen)))->name;
    pod->stage = TO_BIND;
    pod->due = now_ms() + between(0, manner.longest_bind_delay_ms);
    if (!manner.n_upset_binds || !episode.faults_left)
        return;
    manner.n_upset_binds--;
    if (chance(50))
        pod->due += between(0, 45000);
    else
        fail(pod, true, "running PreBind plugin");
}

static void on_filter(void *arg, const json_t *answer)
{
    struct cached_pod *pod = arg;
    pod->scheduling->is_filtering = false;
    timer_set_by(pod->scheduling->timer, 0);
    if (pod->is_gone || pod->stage == PLACED)
        return;
    const json_t *failed = json_at(answer, "FailedNodes");
    AUTO_FREE char *reasons = failed ? json_write(failed) : NULL;
    if (error_of(answer))
        fail(pod, true, error_of(answer));
    else if (json_array_size(json_at(answer, "NodeNames")))
        assume(pod, json_at(answer, "NodeNames"));
    else
        fail(pod, false, reasons);
}

static json_t *feasible_nodes(const struct cached_pod *pod)
{
    json_t *names = json_array(), *node;
    const char *name;
    json_object_foreach (pod->scheduling->nodes, name, node) {
        int cpu = pod->facts->cpu;
        for (const struct cached_pod *other = pod->scheduling->pods; other; other = other->next)
            cpu += streq(other->node, name) ? other->facts->cpu : 0;
        if (node_admits(node, pod->object) && cpu <= model_node_named(name)->cpu)
            json_array_append_new(names, json_string(name));
    }
    return names;
}

static void filter(struct cached_pod *pod)
{
    AUTO_JSON *names = feasible_nodes(pod);
    pod->stage = IN_FILTER;
    pod->has_cause_to_retry = false;
    if (!json_array_size(names)) {
        fail(pod, false, "no node passes kube-scheduler's own filters");
        timer_set_by(pod->scheduling->timer, 1);
        return;
    }
    pod->scheduling->is_filtering = true;
    replica_call(pod->scheduling->scheduler->replica, "/filter",
                 json_pack("{sO sO}", "Pod", pod->object, "NodeNames", names), FILTER_TIMEOUT_MS,
                 on_filter, pod);
}

static bool goes_before(const struct cached_pod *a, const struct cached_pod *b)
{
    bool a_backs_off = a->due > now_ms(), b_backs_off = b->due > now_ms();
    if (a_backs_off != b_backs_off)
        return b_backs_off;
    if (a->facts->priority != b->facts->priority)
        return a->facts->priority > b->facts->priority;
    return a->queued_at < b->queued_at;
}

/* When it is next worth looking at the pod. */
static int64_t ready_at(const struct cached_pod *pod)
{
    if (pod->stage == REFUSED)
        return pod->queued_at + FLUSH_MS;
    if (pod->stage == QUEUED && !pod->had_error && !manner.waits_out_backoff)
        return 0;
    return pod->stage == QUEUED || pod->stage == TO_BIND ? pod->due : NO_TIME;
}

static void step(void *arg)
{
    struct scheduling *scheduling = arg;
    if (now_ms() < scheduling->scheduler->frozen_until) {
        timer_set(scheduling->timer, scheduling->scheduler->frozen_until - now_ms());
        return;
    }
    catch_up(scheduling);
    struct cached_pod *first = NULL;
    for (struct cached_pod *pod = scheduling->pods; pod; pod = pod->next) {
        if (ready_at(pod) == NO_TIME)
            continue;
        if (ready_at(pod) > now_ms())
            timer_set_by(scheduling->timer, ready_at(pod) - now_ms());
        else if (pod->stage == TO_BIND)
            send_bind(pod);
        else if (!first || goes_before(pod, first))
            first = pod;
    }
    if (first && !scheduling->is_filtering)
        filter(first);
}

static void note_change(const struct store_change *change)
{
    if (change->resource != &api_resources[PODS] && change->resource != &api_resources[NODES])
        return;
    for (size_t i = 0; i < N_REPLICAS; i++)
        if (schedulers[i].scheduling)
            timer_set_by(schedulers[i].scheduling->timer, manner.lag_ms);
}

void scheduling_prepare(void)
{
    static const int64_t delays[] = {1, 5, 50, 300};
    manner.lag_ms = ONE_OF(delays);
    manner.longest_bind_delay_ms = ONE_OF(delays);
    manner.waits_out_backoff = chance(40);
    manner.retries_at_binds = chance(30);
    manner.lost_status_percent = chance(50) ? 0 : 90;
    store_observe(note_change);
}

void scheduling_begin(struct scheduler *scheduler)
{
    struct scheduling *scheduling = scheduler->scheduling = NEW(scheduling);
    *scheduling = (struct scheduling){scheduler, timer_new(step, scheduling), store_version(),
                                      .nodes = json_copy(api_resources[NODES].objects)};
    for_each_pod (pod)
        put_pod(scheduling, pod->object, false);
    timer_set(scheduling->timer, 0);
}

void scheduling_end(struct scheduler *scheduler)
{
    if (scheduler->scheduling)
        timer_cancel(scheduler->scheduling->timer);
    replica_drop_extender_calls(scheduler->replica);
}
