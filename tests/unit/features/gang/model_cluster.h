/*
 * A small cluster around the real ledger, cycle and turns: an API server, a kube-scheduler and
 * kubelets. It keeps its own record of where each pod is, by which a test judges kerf.
 *
 * Its kube-scheduler has rules that kerf cannot see, backs off after a failed bind, and tries a
 * pod again only if that pod is changed or some pod leaves a node.
 */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "core/feed.h"
#include "features/gang/plan/holding.h"
#include "features/gang/plan/turns.h"
#include "sched/made_room.h"
#include "sched/queue.h"
#include "support.h"

enum { MOST_NODES = 4, N_TEAMS = 3, MOST_JOBS = 24, MOST_PODS = 1024, NODE_CPU = 8, CARD = 16000 };

/* A gang, or a lone pod. Like a controller, it replaces each pod that is evicted. */
struct model_job {
    int team, size, priority, cpu;
    int memory;                        /* of one card, for each pod but a head */
    bool is_gang, has_head, is_spread; /* a head has no card; spread pods are on different nodes */
    unsigned nodes;                    /* a bit for each node that it selects */
    int n_made;
    bool has_run, is_over;
    bool has_evicted; /* and has not run since */
};

struct model_pod {
    struct model_job *job;
    enum { PENDING, SENT, PARKED, BINDING, BOUND, LEAVING, GONE } state;
    bool is_head, is_queued;
    int node, memory;
    int64_t version, created, until; /* the end of its backoff, or of its grace period */
    const char *message;
    char booking[128];
};

struct model_cluster {
    uint64_t seed;
    int64_t now;
    bool is_verbose;
    struct ledger ledger;
    int n_nodes, n_cards[MOST_NODES];
    int guarantee[N_TEAMS]; /* in cards; -1 for a team with no quota */
    struct model_job jobs[MOST_JOBS];
    struct model_pod pods[MOST_PODS];
    int n_jobs, n_pods;
    int64_t version, acts_since, last_eviction;
    void (*on_step)(struct model_cluster *cluster);
    void (*on_eviction)(struct model_cluster *cluster, struct model_job *evictor,
                        struct model_pod *victim);
};

#define for_each_pod(each, cluster)                   \
    for (struct model_pod * (each) = (cluster)->pods; \
         (each) < (cluster)->pods + (cluster)->n_pods; (each)++)

static inline struct model_pod *model_of(struct model_cluster *cluster, const char *uid)
{
    return &cluster->pods[strtol(uid + 1, NULL, 10)];
}

static inline struct pod_info *info_of(struct model_cluster *cluster, const struct model_pod *pod)
{
    AUTO_FREE char *uid = xprintf("p%td", pod - cluster->pods);
    return ledger_pod(&cluster->ledger, uid);
}

static inline struct node *node_at(struct model_cluster *cluster, int number)
{
    return ledger_node(&cluster->ledger, (char[]){'n', (char)('0' + number), 0});
}

static inline void tell(const struct model_cluster *cluster, const struct model_job *job,
                        const char *format, ...) PRINTF(3, 4);
static inline void tell(const struct model_cluster *cluster, const struct model_job *job,
                        const char *format, ...)
{
    if (!cluster->is_verbose)
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    print_message("%4d s, job %td (team %d, priority %d, %d x %d MiB, %d CPUs, nodes %x%s): %s\n",
                  (int)(cluster->now / 1000 % 10000), job - cluster->jobs, job->team, job->priority,
                  job->size, job->memory, job->cpu, job->nodes & 15,
                  job->is_spread ? ", spread" : "", text);
}

static inline json_t *metadata_of(const struct model_cluster *cluster, const struct model_pod *pod)
{
    char created[32];
    time_t seconds = pod->created / 1000;
    strftime(created, sizeof created, "%FT%TZ", gmtime(&seconds));
    json_t *annotations = json_object(), *name = json_sprintf("p%td", pod - cluster->pods);
    if (pod->job->is_gang) {
        json_object_set_new(annotations, "gang.scheduling.koordinator.sh/name",
                            json_sprintf("j%td", pod->job - cluster->jobs));
        json_object_set_new(annotations, "gang.scheduling.koordinator.sh/min-available",
                            json_sprintf("%d", pod->job->size));
    }
    if (*pod->booking)
        json_object_set_new(annotations, "hami.io/vgpu-devices-allocated",
                            json_string(pod->booking));
    return json_pack("{sO so so so ss so ss*}", "name", name, "uid", name, "namespace",
                     json_sprintf("t%d", pod->job->team), "resourceVersion",
                     json_sprintf("%" PRId64, pod->version), "creationTimestamp", created,
                     "annotations", annotations, "deletionTimestamp",
                     pod->state == LEAVING ? created : NULL);
}

/* Shows the pod to kerf, as the watch would. */
static inline void publish(struct model_cluster *cluster, struct model_pod *pod)
{
    static const char *const states[] = {"pending", "sent",  "parked",
                                         "binding", "bound", "leaving"};
    pod->version = ++cluster->version;
    tell(cluster, pod->job, "p%td is %s %s %s", pod - cluster->pods, states[pod->state],
         pod->booking, pod->state < BOUND ? text_or(pod->message, "") : "");
    json_t *limits = json_pack("{si}", "cpu", pod->job->cpu), *conditions = json_array();
    if (pod->memory)
        json_object_update_new(
            limits, json_pack("{si si}", "nvidia.com/gpu", 1, "nvidia.com/gpumem", pod->memory));
    if (pod->message && pod->state < BOUND)
        json_array_append_new(
            conditions,
            json_pack("{ss ss ss ss}", "type", "PodScheduled", "status", "False", "reason",
                      *pod->message ? "Unschedulable" : "SchedulerError", "message", pod->message));
    AUTO_JSON *object = json_pack(
        "{so s{ss si so* s[{ss s{sO so}}]} s{so}}", "metadata", metadata_of(cluster, pod), "spec",
        "schedulerName", "kerf-scheduler", "priority", pod->job->priority, "nodeName",
        pod->state >= BOUND ? json_sprintf("n%d", pod->node) : NULL, "containers", "name", "c",
        "resources", "limits", limits, "requests", limits, "status", "conditions", conditions);
    ledger_put_pod(&cluster->ledger, pod_read(object, test_settings()));
}

static inline void create_pod(struct model_cluster *cluster, struct model_job *job, bool is_head)
{
    if (cluster->n_pods == MOST_PODS)
        fail_msg("evictions do not stop");
    struct model_pod *pod = &cluster->pods[cluster->n_pods++];
    *pod = (struct model_pod){job, .is_head = is_head, .is_queued = true,
                              .memory = is_head ? 0 : job->memory, .created = cluster->now};
    publish(cluster, pod);
}

static inline void queue_all(struct model_cluster *cluster)
{
    for_each_pod (pod, cluster)
        pod->is_queued = true;
}

static inline void remove_pod(struct model_cluster *cluster, struct model_pod *pod)
{
    if (pod->state != PENDING)
        queue_all(cluster);
    pod->state = GONE;
    tell(cluster, pod->job, "p%td is gone", pod - cluster->pods);
    AUTO_FREE char *uid = xprintf("p%td", pod - cluster->pods);
    ledger_remove_pod(&cluster->ledger, uid);
}

static inline void stop_pod(struct model_cluster *cluster, struct model_pod *pod)
{
    pod->state = LEAVING;
    pod->until = cluster->now + test_random(&cluster->seed, 30000);
    publish(cluster, pod);
}

static inline void set_message(struct model_cluster *cluster, struct model_pod *pod,
                               const char *text)
{
    if (streq(pod->message, text))
        return;
    pod->message = text;
    publish(cluster, pod);
}

static inline void fail_bind(struct model_cluster *cluster, struct model_pod *pod)
{
    pod->state = PENDING;
    pod->until = cluster->now + 4000 + test_random(&cluster->seed, 20000);
    queue_all(cluster);
    set_message(cluster, pod, "");
}

/* kerf's side */

static inline void model_requeue(void *cluster, struct pod_info *info)
{
    model_of(cluster, info->pod->uid)->is_queued = true;
}

static inline void model_ended(void *arg, struct gang *gang)
{
    const struct model_cluster *cluster = arg;
    tell(cluster, &cluster->jobs[strtol(gang->name + 1, NULL, 10)], "%s",
         text_or(gang->last_failure, "met"));
}

static inline void model_evict_for(UNUSED void *cluster, UNUSED struct pod_info *info)
{
    /* evict_victims() looks at every pod. */
}

static inline struct turns model_turns(struct model_cluster *cluster)
{
    static const struct turn_actions actions = {model_requeue, model_evict_for, NULL, model_ended};
    return (struct turns){&cluster->ledger,
                          &actions,
                          cluster,
                          cluster->now,
                          .bind_by = cluster->now + 30000,
                          .acts_since = cluster->acts_since};
}

static inline void evict_victims(struct model_cluster *cluster, struct model_pod *pod)
{
    struct pod_info *info = info_of(cluster, pod);
    if (pod_awaits_group(info) && !info->group->may_evict)
        return;
    for (size_t i = 0; i < info->victims.count; i++) {
        struct model_pod *victim = model_of(cluster, info->victims.items[i]);
        if (victim->state != BOUND)
            continue;
        tell(cluster, pod->job, "evicts %s", info->victims.items[i]);
        stop_pod(cluster, victim);
        create_pod(cluster, victim->job, victim->is_head);
        pod->job->has_evicted = true;
        cluster->last_eviction = cluster->now;
        cluster->on_eviction(cluster, pod->job, victim);
    }
}

/* What the filter verb does for a pod that goes alone. */
static inline struct node *filter_alone(struct model_cluster *cluster, struct pod_info *info,
                                        struct node **nodes, size_t n_nodes)
{
    for (size_t i = 0; i < n_nodes; i++)
        if (pod_allocation_on(info, nodes[i]) && !victims_remain(&cluster->ledger, info) &&
            assumed_is_valid(info->allocations, cluster->now))
            return nodes[i];
    AUTO(made_room) room = made_room_of(&cluster->ledger, info);
    ledger_release(&cluster->ledger, info, NULL);
    AUTO(snapshot) snapshot = snapshot_begin(&cluster->ledger);
    struct cycle cycle = cycle_begin(&cluster->ledger, info, cluster->now);
    cycle.nodes = nodes;
    cycle.n_nodes = n_nodes;
    AUTO(decision) decision = sched_run(&snapshot, &cycle, NULL);
    snapshot_commit(&snapshot, FOREVER);
    if (decision.type == DECISION_PLACE)
        return decision.node;
    ledger_mark_unschedulable(&cluster->ledger, info, nodes, n_nodes);
    made_room_restore(&cluster->ledger, info, &room);
    return NULL;
}

static inline void put_quota(struct model_cluster *cluster, int team)
{
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    AUTO_FREE char *namespace = xprintf("t%d", team);
    AUTO_JSON *quota = test_json("{'metadata':{'name':'q','namespace':'%s','uid':'%s'},"
                                 "'spec':{'min':{'nvidia.com/gpu':'%d'}}}",
                                 namespace, namespace, cluster->guarantee[team]);
    for (size_t i = ledger_sources(&cluster->ledger, test_settings(), sources); i-- > 0;)
        if (streq(sources[i]->path, "/apis/scheduling.x-k8s.io/v1alpha1/elasticquotas"))
            sources[i]->put(&cluster->ledger, namespace, "q", quota, test_settings());
}

/* Starts control, or kills it and starts it again. All calls that were open fail. */
static inline void restart(struct model_cluster *cluster)
{
    ledger_done(&cluster->ledger);
    cluster->ledger = (struct ledger){0};
    for (int n = 0; n < cluster->n_nodes; n++) {
        AUTO(buf) cards = {0};
        for (int c = 0; c < cluster->n_cards[n]; c++)
            buf_printf(&cards, "GPU-%d%d,10,%d,100,T4,0,true:", n, c, CARD);
        AUTO_FREE char *name = xprintf("n%d", n);
        AUTO_FREE char *metadata = xprintf(
            "'annotations':{'kerf.io/agent':'1','hami.io/node-nvidia-register':'%s'}", cards.data);
        test_put_node(&cluster->ledger, name, metadata, "'nvidia.com/gpu':'640','cpu':'8'");
    }
    for (int team = 0; team < N_TEAMS; team++)
        if (cluster->guarantee[team] >= 0)
            put_quota(cluster, team);
    for_each_pod (pod, cluster) {
        if (pod->state > PENDING && pod->state < BOUND)
            fail_bind(cluster, pod);
        if (pod->state != GONE)
            publish(cluster, pod);
    }
    queue_reset(&cluster->ledger);
    cluster->acts_since = cluster->now;
    struct turns turns = model_turns(cluster);
    turns_advance(&turns);
}

/* kube-scheduler's side */

static inline bool scheduler_allows(struct model_cluster *cluster, const struct model_pod *pod,
                                    int node)
{
    int cpu = pod->job->cpu;
    for_each_pod (other, cluster) {
        if (other->state == PENDING || other->state == GONE || other->node != node)
            continue;
        if (other->job == pod->job && pod->job->is_spread)
            return false;
        cpu += other->job->cpu;
    }
    return pod->job->nodes >> node & 1 && cpu <= NODE_CPU;
}

static inline void try_pod(struct model_cluster *cluster, struct model_pod *pod)
{
    struct node *nodes[MOST_NODES], *chosen = NULL;
    size_t n_nodes = 0;
    pod->is_queued = false;
    for (int n = 0; n < cluster->n_nodes; n++)
        if (scheduler_allows(cluster, pod, n))
            nodes[n_nodes++] = node_at(cluster, n);
    if (!n_nodes) {
        set_message(cluster, pod, "no node is available");
        return;
    }
    struct pod_info *info = info_of(cluster, pod);
    struct turns turns = model_turns(cluster);
    bool is_member = pod_awaits_group(info);
    if (is_member)
        chosen = turns_filter(&turns, info, nodes, n_nodes);
    else if (turns_are_restoring(&turns))
        pod->is_queued = true;
    else
        chosen = filter_alone(cluster, info, nodes, n_nodes);
    if (!chosen) {
        set_message(cluster, pod, is_member ? "it waits for the rest of its gang" : "no room");
        return;
    }
    pod_state_apply(&info->state, POD_FOUND_NODE);
    pod->node = chosen->name[1] - '0';
    pod->state = SENT;
}

/* The bind verb, for a new call or one that was parked. */
static inline void serve_bind_call(struct model_cluster *cluster, struct model_pod *pod)
{
    struct pod_info *info = info_of(cluster, pod);
    struct turns turns = model_turns(cluster);
    struct node *node = node_at(cluster, pod->node);
    if (pod_awaits_group(info) && turns_park(&turns, info, node)) {
        pod->state = PARKED;
    } else if (!pod_awaits_group(info) && pod_allocation_on(info, node)) {
        info->allocations->expires = FOREVER;
        ledger_set_victims(&cluster->ledger, info, NULL);
        pod->state = BINDING;
    } else {
        if (!info->group || gang_of(info)->phase == GANG_WAITING)
            ledger_release(&cluster->ledger, info, NULL);
        fail_bind(cluster, pod);
    }
}

static inline void write_binding(struct model_cluster *cluster, struct model_pod *pod)
{
    const struct device_allocations *devices = &info_of(cluster, pod)->allocations->assumed;
    if (devices->count)
        snprintf(pod->booking, sizeof pod->booking, "%s,NVIDIA,%d,0:;", devices->items->uuid,
                 devices->items->memory);
    pod->state = BOUND;
    publish(cluster, pod);
    queue_all(cluster);
}

static inline void step_pod(struct model_cluster *cluster, struct model_pod *pod)
{
    struct pod_info *info = info_of(cluster, pod);
    if (pod->state == PENDING && pod->is_queued && pod->until <= cluster->now)
        try_pod(cluster, pod);
    else if (pod->state == SENT || (pod->state == PARKED && !member_of(info)->is_parked))
        serve_bind_call(cluster, pod);
    else if (pod->state == BINDING)
        write_binding(cluster, pod);
    else if (pod->state == LEAVING && pod->until <= cluster->now)
        remove_pod(cluster, pod);
}

/* Control's periodic work. */
static inline void step_control(struct model_cluster *cluster)
{
    struct ledger *ledger = &cluster->ledger;
    struct turns turns = model_turns(cluster);
    ledger_expire(ledger, cluster->now);
    turns_advance(&turns);
    struct reserve_round round = {ledger, test_settings(), cluster->now, cluster->now};
    struct gang *gang = holding_review(&round);
    if (gang)
        holding_begin(&round, gang, NULL);
    for_each_pod (pod, cluster)
        if (pod->state < BINDING)
            evict_victims(cluster, pod);
    AUTO(requeue_scan) scan = requeue_scan_begin(ledger, 0, INT32_MAX, cluster->now);
    for (struct pod_info *info = ledger->unbound; info; info = info->next)
        if (queue_may_requeue(info) && queue_may_have_room(&scan, info))
            model_requeue(cluster, info);
}

/* Lets this time pass. Each pod, in a random order, gets on by one step or by none. */
static inline void step(struct model_cluster *cluster, int64_t ms)
{
    cluster->now += ms;
    int count = cluster->n_pods, first = (int)test_random(&cluster->seed, (unsigned)count + 1);
    for (int i = 0; i < count; i++) {
        struct model_pod *pod = &cluster->pods[(first + i) % count];
        if (pod->state != GONE && pod->state != BOUND && test_random(&cluster->seed, 4))
            step_pod(cluster, pod);
    }
    cluster->on_step(cluster);
    step_control(cluster);
}
