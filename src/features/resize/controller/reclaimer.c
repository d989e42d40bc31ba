#include "features/resize/controller/reclaimer.h"

#include <inttypes.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/metrics.h"
#include "core/pod_group.h"
#include "features/resize/model/names.h"
#include "features/resize/plan/idle_pods.h"
#include "features/resize/plan/reclaim.h"
#include "net/loop.h"
#include "sched/equivalence.h"
#include "sched/select.h"

enum {
    REVIEW_MS = 500,
    UNWANTED_MS =
        30000,        /* several batches, and time for a new leader to read the agents' reports */
    SHRINK_MS = 4000, /* for a shrink to show, before more is planned */
    NODES_PER_BATCH = 20000,
};

struct namespace_policy {
    char *name;
    struct reclaim_policy policy;
    UT_hash_handle hh;
};

struct reclaimer {
    struct control *control;
    struct namespace_policy *policies;
    struct informer *namespaces;
    struct strings noticed; /* UIDs */
    struct timer *review;
    int64_t resumed_at, quiet_until;
    uint64_t batch;
    uint64_t n_notices, n_withdrawn, n_reclaimed[N_RECLAIM_ACTIONS];
};

/* On the pod_info of a pod that some plan has named. */
struct reclaim_mark {
    uint64_t batch;    /* in which a plan last did; a pod serves one waiting pod at a time */
    int64_t wanted_at; /* the time of that */
    int64_t no_shrink_until;
    bool is_writing;
};

static const struct state_type mark_type = {.size = sizeof(struct reclaim_mark)};

static const struct reclaim_policy *policy_of(const struct reclaimer *reclaimer, const char *name)
{
    const struct namespace_policy *found;
    HASH_FIND_STR(reclaimer->policies, name, found);
    if (!found)
        return NULL;
    return &found->policy;
}

static struct reclaim_chance chance_of(const struct reclaimer *reclaimer,
                                       const struct pod_info *info)
{
    return reclaim_chance_of(info, policy_of(reclaimer, info->pod->namespace), now_ms(), wall_ms());
}

/* Writes */

struct notice_write {
    struct reclaimer *reclaimer;
    char *uid, *message;
    const char *reason;
    uint64_t *counter;
};

/* After a failure the next batch or review comes to the same write, if it is still called for. */
static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct notice_write *write = arg;
    AUTO_FREE char *uid = write->uid, *message = write->message;
    struct reclaimer *reclaimer = write->reclaimer;
    struct pod_info *info = ledger_pod(&reclaimer->control->ledger, uid);
    if (!info)
        return;
    struct reclaim_mark *mark = states_need(&info->states, &mark_type);
    mark->is_writing = false;
    if (!reply->ok && write->counter == &reclaimer->n_reclaimed[RECLAIM_SHRINK])
        mark->no_shrink_until = 0;
    if (!reply->ok && reply->status != 409)
        log_warn("reclaiming %s/%s: %s", info->pod->namespace, info->pod->name, reply->why.text);
    if (!reply->ok)
        return;
    ++*write->counter;
    event_raise(&reclaimer->control->kube, pod_ref(info->pod),
                write->counter != &reclaimer->n_withdrawn, write->reason, "%s", message);
}

/* Takes `annotations` and the message. */
static void annotate(struct pod_info *info, json_t *annotations, struct notice_write write)
{
    struct reclaim_mark *mark = states_need(&info->states, &mark_type);
    if (mark->is_writing) {
        json_decref(annotations);
        free(write.message);
        return;
    }
    mark->is_writing = true;
    struct notice_write *sent = NEW(notice_write);
    *sent = write;
    sent->uid = xstrdup(info->pod->uid);
    AUTO_FREE char *path = pod_path(pod_ref(info->pod), "");
    json_t *patch =
        json_pack("{s{so so}}", "metadata", "resourceVersion",
                  json_sprintf("%" PRId64, info->pod->version), "annotations", annotations);
    kube_write(&write.reclaimer->control->kube, "PATCH", path, patch, on_written, sent);
}

/* The caller frees it. */
static char *describe_size(const struct resize_request *size)
{
    if (size->cores == KEEP_CORES)
        return xprintf("%d MiB", size->memory);
    return xprintf("%d MiB and %d cores", size->memory, size->cores);
}

static void give_notice(struct reclaimer *reclaimer, struct pod_info *info,
                        enum reclaim_action action)
{
    struct reclaim_chance chance = chance_of(reclaimer, info);
    const struct reclaim_policy *policy = policy_of(reclaimer, info->pod->namespace);
    int64_t given = wall_ms() / 1000 + 1;
    struct reclaim_notice notice = {given, given + policy->grace, action, chance.size};
    AUTO_FREE char *text = reclaim_notice_encode(&notice), *size = describe_size(&chance.size);
    AUTO_FREE char *fate = NULL;
    if (action == RECLAIM_SHRINK)
        fate = xprintf("container %s will be shrunk to %s", chance.size.container, size);
    char *message =
        xprintf("idle for %" PRId64 " s while another pod waits for the room: %s in %d s, unless "
                "it uses its card",
                (wall_ms() - chance.idle_since[action]) / 1000,
                text_or(fate, "the pod will be evicted"), policy->grace);
    annotate(info, json_pack("{ss}", POD_RECLAIM_NOTICE, text),
             (struct notice_write){reclaimer, .message = message, .reason = "ReclaimNotice",
                                   .counter = &reclaimer->n_notices});
}

static void withdraw(struct reclaimer *reclaimer, struct pod_info *info, const char *why)
{
    annotate(info, json_pack("{sn}", POD_RECLAIM_NOTICE),
             (struct notice_write){reclaimer, .message = xstrdup(why), .reason = "ReclaimWithdrawn",
                                   .counter = &reclaimer->n_withdrawn});
}

/* Should the agent refuse, the pod is left alone for a while, or else is evicted in its turn. */
static void shrink(struct reclaimer *reclaimer, struct pod_info *info)
{
    const struct resize_request *size = &pod_reclaim_notice(info->pod)->size;
    struct reclaim_mark *mark = states_need(&info->states, &mark_type);
    int64_t after = policy_of(reclaimer, info->pod->namespace)->after * INT64_C(1000);
    mark->no_shrink_until = now_ms() + max64(after, UNWANTED_MS);
    AUTO_FREE char *request = resize_request_encode(size), *text = describe_size(size);
    char *message = xprintf("container %s stayed idle, and is being shrunk to %s for a pod that "
                            "waits; `kerf resize` asks for more again",
                            size->container, text);
    annotate(info, json_pack("{sn ss}", POD_RECLAIM_NOTICE, POD_RESIZE, request),
             (struct notice_write){reclaimer, .message = message, .reason = "Reclaimed",
                                   .counter = &reclaimer->n_reclaimed[RECLAIM_SHRINK]});
}

/* Notices that have been given */

/* Returns whether the cycle may evict the pod. */
static bool review_notice(struct reclaimer *reclaimer, struct pod_info *info)
{
    const struct reclaim_notice *notice = pod_reclaim_notice(info->pod);
    const struct reclaim_mark *mark = states_need(&info->states, &mark_type);
    bool has_run_out = notice->action == RECLAIM_EVICT && wall_ms() / 1000 >= notice->due;
    if (pod_goes_anyway(info)) /* a second try of the waiting pod must find the same victim */
        return has_run_out;
    struct reclaim_chance chance = chance_of(reclaimer, info);
    if (!reclaim_notice_holds(notice, &chance)) {
        if (info->allocations->node->idle.reported_at ||
            now_ms() - reclaimer->resumed_at > UNWANTED_MS)
            withdraw(reclaimer, info,
                     "the pod is no longer known to be idle, or its share or its "
                     "namespace's policy has changed");
        return false;
    }
    if (now_ms() - max64(mark->wanted_at, reclaimer->resumed_at) > UNWANTED_MS) {
        withdraw(reclaimer, info, "no pod waits for its room any more");
        return false;
    }
    return has_run_out;
}

static void review(void *arg)
{
    struct reclaimer *reclaimer = arg;
    struct ledger *ledger = &reclaimer->control->ledger;
    bool may_act = control_may_act(reclaimer->control) && informer_is_synced(reclaimer->namespaces);
    AUTO(strings) before = reclaimer->noticed;
    AUTO(strings) due = {0};
    reclaimer->noticed = (struct strings){0};
    for (size_t i = 0; i < before.count; i++) {
        struct pod_info *info = ledger_pod(ledger, before.items[i]);
        if (!info || !pod_reclaim_notice(info->pod))
            continue;
        strings_add(&reclaimer->noticed, before.items[i]);
        if (may_act && review_notice(reclaimer, info))
            strings_add(&due, before.items[i]);
    }
    reclaim_set_due(ledger, &due, wall_ms());
    if (reclaimer->noticed.count)
        timer_set(reclaimer->review, REVIEW_MS);
}

void reclaimer_pod_changed(struct reclaimer *reclaimer, const struct pod_info *info)
{
    if (!pod_reclaim_notice(info->pod) || strings_has(&reclaimer->noticed, info->pod->uid))
        return;
    strings_add(&reclaimer->noticed, info->pod->uid);
    timer_set_by(reclaimer->review, REVIEW_MS);
}

void reclaimer_resume(struct reclaimer *reclaimer)
{
    reclaimer->resumed_at = now_ms();
}

/* Planning for a batch */

static bool may_be_named(const void *arg, const struct pod_info *info, enum reclaim_action action,
                         struct resize_request *ret_size)
{
    const struct reclaimer *reclaimer = arg;
    const struct reclaim_mark *mark = states_find(&info->states, &mark_type);
    if (mark && (mark->batch == reclaimer->batch ||
                 (action == RECLAIM_SHRINK && now_ms() < mark->no_shrink_until)))
        return false;
    struct reclaim_chance chance = chance_of(reclaimer, info);
    if (ret_size)
        *ret_size = chance.size;
    return chance.allows[action] && !pod_goes_anyway(info);
}

static bool has_valid_notice(const void *arg, const struct pod_info *info,
                             enum reclaim_action action, struct resize_request *ret_size)
{
    if (!reclaim_has_notice(NULL, info, action, NULL) || !may_be_named(arg, info, action, ret_size))
        return false;
    struct reclaim_chance chance = chance_of(arg, info);
    return reclaim_notice_holds(pod_reclaim_notice(info->pod), &chance);
}

/* Only one plan of shrinks is carried out at a time, since its room may serve other pods too. */
static void follow_plan(struct reclaimer *reclaimer, const struct reclaim_plan *plan)
{
    struct ledger *ledger = &reclaimer->control->ledger;
    bool is_due = plan->action == RECLAIM_SHRINK && now_ms() >= reclaimer->quiet_until;
    for (size_t i = 0; i < plan->uids.count; i++) {
        struct pod_info *info = ledger_pod(ledger, plan->uids.items[i]);
        if (has_valid_notice(reclaimer, info, plan->action, NULL)) {
            is_due &= wall_ms() / 1000 >= pod_reclaim_notice(info->pod)->due;
        } else {
            is_due = false;
            give_notice(reclaimer, info, plan->action);
        }
        struct reclaim_mark *mark = states_need(&info->states, &mark_type);
        mark->batch = reclaimer->batch;
        mark->wanted_at = now_ms();
    }
    if (!is_due)
        return;
    reclaimer->quiet_until = now_ms() + SHRINK_MS;
    for (size_t i = 0; i < plan->uids.count; i++)
        shrink(reclaimer, ledger_pod(ledger, plan->uids.items[i]));
}

struct batch_search {
    struct node **nodes; /* that have a pod that may be named */
    size_t n_nodes;
    int64_t nodes_left;
    json_t *hopeless; /* the keys of waiting pods for which nothing helps */
};

static void plan_for(struct reclaimer *reclaimer, struct batch_search *search,
                     struct pod_info *info)
{
    struct cycle cycle = cycle_begin(&reclaimer->control->ledger, info, now_ms());
    uint64_t hash = hash_bytes(cycle_equivalence_key(&cycle), info->allowed,
                               info->n_allowed_words * sizeof *info->allowed);
    AUTO_FREE char *key = xprintf("%" PRIx64, hash);
    if (cycle.terms.blocked || json_at(search->hopeless, key))
        return;
    AUTO_FREE struct node **nodes = NULL;
    for (size_t i = 0; i < search->n_nodes; i++)
        if (pod_may_run_on(info, search->nodes[i]))
            *APPEND(nodes, cycle.n_nodes) = search->nodes[i];
    cycle.nodes = nodes;
    cycle.goal = CYCLE_PROBE;
    search->nodes_left -= (int64_t)cycle.n_nodes;
    AUTO(reclaim_plan) plan = {0};
    if (cycle.n_nodes && !select_node(&cycle, NULL) &&
        (reclaim_plan_find(&cycle, (struct reclaim_scope){has_valid_notice, reclaimer}, &plan) ||
         reclaim_plan_find(&cycle, (struct reclaim_scope){may_be_named, reclaimer}, &plan)))
        follow_plan(reclaimer, &plan);
    else
        json_object_set_new(search->hopeless, key, json_true());
}

static bool has_idle_pod(const struct reclaimer *reclaimer, const struct node *node)
{
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        struct reclaim_chance chance = chance_of(reclaimer, each->info);
        if (chance.allows[RECLAIM_SHRINK] || chance.allows[RECLAIM_EVICT])
            return true;
    }
    return false;
}

/* Only for pods that the last batch left over, since re-cutting and attaching harm nobody. */
void reclaimer_provision(struct reclaimer *reclaimer, struct pod_info **waiting, size_t count)
{
    if (!reclaimer->policies || !informer_is_synced(reclaimer->namespaces) ||
        now_ms() < reclaimer->quiet_until)
        return;
    reclaimer->batch++;
    AUTO_JSON *hopeless = json_object();
    struct batch_search search = {.nodes_left = NODES_PER_BATCH, .hopeless = hopeless};
    for (struct node *node = reclaimer->control->ledger.nodes; node; node = node->hh.next)
        if (node->idle.count && has_idle_pod(reclaimer, node))
            *APPEND(search.nodes, search.n_nodes) = node;
    for (size_t i = 0; i < count && search.n_nodes && search.nodes_left > 0; i++)
        if (waiting[i] && waiting[i]->no_provisioner && !pod_awaits_group(waiting[i]))
            plan_for(reclaimer, &search, waiting[i]);
    free(search.nodes);
}

void reclaimer_victim_evicted(struct reclaimer *reclaimer, const struct pod_info *victim)
{
    reclaimer->n_reclaimed[RECLAIM_EVICT]++;
    event_raise(&reclaimer->control->kube, pod_ref(victim->pod), true, "Reclaimed",
                "the pod stayed idle, and was evicted for a pod that waits");
}

void reclaimer_metrics(const struct reclaimer *reclaimer, struct buf *out)
{
    metric_single(out, "kerf_reclaim_notices_total", "Warnings that idle pods were given.",
                  (double)reclaimer->n_notices);
    metric_single(out, "kerf_reclaim_notices_withdrawn_total", "Those that were taken back.",
                  (double)reclaimer->n_withdrawn);
    metric_family(out, "kerf_reclaims_total", "counter", "Idle pods whose notice was carried out.");
    metric_sample(out, "kerf_reclaims_total", LABELS("action", "shrink"),
                  (double)reclaimer->n_reclaimed[RECLAIM_SHRINK]);
    metric_sample(out, "kerf_reclaims_total", LABELS("action", "evict"),
                  (double)reclaimer->n_reclaimed[RECLAIM_EVICT]);
}

static void put_namespace(void *arg, const char *name, json_t *object)
{
    struct reclaimer *reclaimer = arg;
    struct namespace_policy *entry;
    HASH_FIND_STR(reclaimer->policies, name, entry);
    if (entry) {
        HASH_DEL(reclaimer->policies, entry);
        free(entry->name);
        free(entry);
    }
    struct reclaim_policy policy;
    struct error err;
    if (reclaim_policy_read(json_at(object, "metadata", "annotations"), &policy, &err) < 0 &&
        control_is_leading(reclaimer->control))
        event_raise(
            &reclaimer->control->kube,
            (struct object_ref){"Namespace", NULL, name, json_text_at(object, "metadata", "uid")},
            true, "MalformedAnnotation", "%s; nothing is reclaimed there", err.text);
    if (!policy.allows[RECLAIM_SHRINK] && !policy.allows[RECLAIM_EVICT])
        return;
    entry = NEW(namespace_policy);
    *entry = (struct namespace_policy){.name = xstrdup(name), .policy = policy};
    HASH_ADD_KEYPTR(hh, reclaimer->policies, entry->name, strlen(name), entry);
}

static void each_namespace(void *arg, informer_key_fn *visit, void *context)
{
    const struct reclaimer *reclaimer = arg;
    for (const struct namespace_policy *each = reclaimer->policies; each; each = each->hh.next)
        visit(context, each->name);
}

static const struct field_mask namespace_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP_IN("annotations", KEEP(NAMESPACE_RECLAIM "*"))),
    {0},
};

struct reclaimer *reclaimer_start(struct control *control)
{
    struct reclaimer *reclaimer = NEW(reclaimer);
    reclaimer->control = control;
    reclaimer->review = timer_new(review, reclaimer);
    const struct informer_spec spec = {.query = {"/api/v1/namespaces", NULL, namespace_mask},
                                       .changed = put_namespace,
                                       .each_key = each_namespace,
                                       .arg = reclaimer};
    reclaimer->namespaces = informer_start(&control->kube, &spec);
    return reclaimer;
}
