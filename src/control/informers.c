/* The informers that feed control's ledger, and whether that ledger may be acted on. */
#include "base/log.h"
#include "control/hooks.h"
#include "core/names.h"
#include "kube/lease.h"
#include "sched/queue.h"

static const struct informer *first_unsynced(const struct control *control)
{
    const struct informer *needed[] = {control->nodes, control->pods, control->leases};
    for (size_t i = 0; i < LENGTH(needed); i++)
        if (!informer_is_synced(needed[i]))
            return needed[i];
    for (size_t i = 0; i < control->n_sources; i++)
        if (!informer_is_synced(control->sources[i].informer))
            return control->sources[i].informer;
    return NULL;
}

bool control_is_synced(const struct control *control)
{
    return !first_unsynced(control);
}

static bool is_restoring(const struct control *control)
{
    for_each_control_hook (control, is_restoring)
        if (hooks->is_restoring(state))
            return true;
    return false;
}

bool control_may_act(const struct control *control)
{
    return control_is_synced(control) && control_is_leading(control) && !lead_is_fencing(control) &&
           !control->stopping_since && !is_restoring(control);
}

char *control_why_inactive(const struct control *control)
{
    const struct informer *unsynced = first_unsynced(control);
    if (unsynced) {
        AUTO_FREE char *watch = watch_describe(informer_watch(unsynced));
        return xprintf("still reading the cluster: %s", watch);
    }
    if (control_is_leading(control))
        return xstrdup("still taking over the lead");
    if (control->lead.is_ours)
        return xstrdup("no renewal of the Lease " SCHEDULER_LEASE " has been seen in time");
    return xstrdup("another replica leads");
}

static void note_synced(void *arg)
{
    struct control *control = arg;
    if (!control_is_synced(control))
        return;
    lead_fence(control);
    control->was_synced = true;
    log_info("the ledger is whole: %u nodes, %u pods; %s", HASH_COUNT(control->ledger.nodes),
             HASH_COUNT(control->ledger.pod_infos),
             control_is_leading(control) ? "leading" : "standing by");
}

static void node_changed(void *arg, const char *name, json_t *object)
{
    struct control *control = arg;
    struct error err;
    if (ledger_read_node(&control->ledger, name, object, &control->settings, &err) < 0 &&
        control_is_leading(control)) {
        struct object_ref ref = {"Node", NULL, name, json_text_at(object, "metadata", "uid")};
        event_raise(&control->kube, ref, true, "MalformedAnnotation", "%s", err.text);
    }
    if (object)
        avoid_put_node(control, ledger_node(&control->ledger, name), object);
    for_each_control_hook (control, node_changed)
        hooks->node_changed(state, name, object);
}

static void each_node(void *arg, informer_key_fn *visit, void *context)
{
    const struct control *control = arg;
    for (const struct node *node = control->ledger.nodes; node; node = node->hh.next)
        if (node->exists)
            visit(context, node->name);
}

static void pod_changed(void *arg, const char *uid, json_t *object)
{
    struct control *control = arg;
    if (!object) {
        ledger_remove_pod(&control->ledger, uid);
        return;
    }
    struct pod *pod = pod_read(object, &control->settings);
    if (!pod)
        return;
    pod->is_agent &= streq(pod->namespace, control->options.namespace);
    if (pod->fault && pod->node && control_is_leading(control))
        event_raise(&control->kube, pod_ref(pod), true, "MalformedAnnotation", "%s", pod->fault);
    const struct pod_info *info = ledger_pod(&control->ledger, uid);
    if (info && info->pod->node && !info->pod->admitted && pod->admitted)
        avoid_note_admitted(control, info->pod);
    bool starts_leaving = info && !info->pod->leaving && pod->leaving;
    info = ledger_put_pod(&control->ledger, pod);
    if (starts_leaving)
        requeue_successor(control, pod);
    for_each_control_hook (control, pod_changed)
        hooks->pod_changed(state, info);
    if (info->victims.count)
        evict_for(control, info);
}

static void each_pod(void *arg, informer_key_fn *visit, void *context)
{
    const struct control *control = arg;
    for (const struct pod_info *info = control->ledger.pod_infos; info; info = info->hh.next)
        visit(context, info->pod->uid);
}

static void pods_synced(void *arg)
{
    struct control *control = arg;
    control->generation_seen = 0;
    queue_reset(&control->ledger);
    note_synced(control);
}

/* Time is counted from when we see a renewal, so the nodes' clocks do not matter. */
static int64_t lease_end(const json_t *object, int64_t now)
{
    if (!object)
        return FOREVER;
    struct lease_state lease = lease_read(object);
    if (!lease.holder)
        return 0;
    return now + lease.duration_ms;
}

static void lease_changed(void *arg, const char *key, json_t *object)
{
    struct control *control = arg;
    const char *name = basename(key);
    int64_t now = now_ms();
    if (streq(name, SCHEDULER_LEASE))
        lead_put_lease(control, object);
    else if (text_starts(name, AGENT_LEASE_PREFIX))
        ledger_put_lease(&control->ledger, name + strlen(AGENT_LEASE_PREFIX),
                         lease_end(object, now), now);
}

void informers_relist_bookings(struct control *control)
{
    /* A slice is booked by name, and only its Node says which others it overlaps. */
    watch_relist(informer_watch(control->nodes));
    watch_relist(informer_watch(control->pods));
    for (size_t i = 0; i < control->n_sources; i++)
        if (control->sources[i].source->has_bookings)
            watch_relist(informer_watch(control->sources[i].informer));
}

static void leases_synced(void *arg)
{
    struct control *control = arg;
    /* Whatever broke this watch may have left that of the pods behind too. */
    if (control->was_synced && control->lead.is_ours && control_is_leading(control))
        informers_relist_bookings(control);
    note_synced(control);
}

static void source_changed(void *arg, const char *key, json_t *object)
{
    const struct source_informer *source = arg;
    struct control *control = source->control;
    AUTO_FREE char *namespace = xstrndup(key, strchr(key, '/') ? strcspn(key, "/") : 0);
    source->source->put(&control->ledger, namespace, basename(key), object, &control->settings);
}

static void source_synced(void *arg)
{
    const struct source_informer *source = arg;
    note_synced(source->control);
}

static void start_sources(struct control *control)
{
    const struct ledger_source *sources[MAX_LEDGER_SOURCES];
    control->n_sources = ledger_sources(&control->ledger, &control->settings, sources);
    for (size_t i = 0; i < control->n_sources; i++) {
        struct informer_spec spec = {.query = {sources[i]->path, NULL, sources[i]->mask},
                                     .changed = source_changed,
                                     .synced = source_synced,
                                     .arg = &control->sources[i]};
        control->sources[i] =
            (struct source_informer){control, sources[i], informer_start(&control->kube, &spec)};
    }
}

void informers_start(struct control *control)
{
    AUTO_FREE char *lease_path = lease_collection_without_reports(control->options.namespace);
    const struct informer_spec nodes = {.query = {"/api/v1/nodes", NULL, node_mask},
                                        .changed = node_changed,
                                        .synced = note_synced,
                                        .each_key = each_node,
                                        .arg = control};
    const struct informer_spec pods = {.query = {"/api/v1/pods", LIVE_PODS, pod_mask},
                                       .keys_by_uid = true,
                                       .changed = pod_changed,
                                       .synced = pods_synced,
                                       .each_key = each_pod,
                                       .arg = control};
    const struct informer_spec leases = {.query = {lease_path, NULL, lease_mask},
                                         .changed = lease_changed,
                                         .synced = leases_synced,
                                         .arg = control};
    control->kube.term = lead_term;
    control->kube.term_arg = control;
    control->nodes = informer_start(&control->kube, &nodes);
    control->pods = informer_start(&control->kube, &pods);
    control->leases = informer_start(&control->kube, &leases);
    start_sources(control);
}
