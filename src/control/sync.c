#include "base/log.h"
#include "control/parts.h"
#include "kube/lease.h"
#include "model/names.h"

bool sync_is_whole(const struct control *control)
{
    return watch_is_synced(control->nodes) && watch_is_synced(control->pods) &&
           watch_is_synced(control->leases) && watch_is_synced(control->rules[RULE_QUOTA].watch) &&
           watch_is_synced(control->rules[RULE_BUDGET].watch);
}

/* kube-scheduler holds its Lease as "HOSTNAME_UUID". Without a Lease there is no election. */
bool sync_is_leading(const struct control *control)
{
    const char *leader = control->leader, *identity = control->options.identity;
    return !leader || (text_starts(leader, identity) && leader[strlen(identity)] == '_');
}

bool sync_may_act(const struct control *control)
{
    return sync_is_whole(control) && sync_is_leading(control) && !control->stopping_since;
}

static void note_listed(struct control *control)
{
    if (!sync_is_whole(control))
        return;
    control->was_whole = true;
    log_info("the ledger is whole: %u nodes, %u pods; %s", HASH_COUNT(control->ledger.nodes),
             HASH_COUNT(control->ledger.entries),
             sync_is_leading(control) ? "leading" : "standing by");
}

static void put_node(void *arg, json_t *object)
{
    struct control *control = arg;
    const char *name = json_text_at(object, "metadata", "name");
    AUTO(offer) offer = {0};
    struct error err;
    if (!name)
        return;
    if (offer_read(&offer, object, &control->settings, &err) < 0 && sync_is_leading(control))
        event_raise(&control->kube,
                    (struct subject){"Node", NULL, name, json_text_at(object, "metadata", "uid")},
                    true, "MalformedAnnotation", "%s", err.text);
    ledger_put_node(&control->ledger, name, &offer);
    for_each_part (control, node_changed)
        part->node_changed(state, name, object);
}

static void drop_node(struct control *control, const char *name)
{
    AUTO_FREE char *copy = xstrdup(name); /* it may be the ledger's own */
    ledger_put_node(&control->ledger, copy, NULL);
    for_each_part (control, node_changed)
        part->node_changed(state, copy, NULL);
}

static void remove_node(void *arg, json_t *object)
{
    struct control *control = arg;
    const char *name = json_text_at(object, "metadata", "name");
    if (name)
        drop_node(control, name);
}

static void listing_nodes(void *control)
{
    ((struct control *)control)->ledger.node_epoch++;
}

static void listed_nodes(void *arg)
{
    struct control *control = arg;
    struct node *node, *next;
    HASH_ITER (hh, control->ledger.nodes, node, next)
        if (node->exists && node->epoch != control->ledger.node_epoch)
            drop_node(control, node->name);
    note_listed(control);
}

static void put_pod(void *arg, json_t *object)
{
    struct control *control = arg;
    struct pod *pod = pod_read(object, &control->settings);
    if (!pod)
        return;
    pod->is_agent &= streq(pod->namespace, control->options.namespace);
    if (pod->fault && pod->node && sync_is_leading(control))
        event_raise(&control->kube, pod_subject(pod), true, "MalformedAnnotation", "%s",
                    pod->fault);
    const struct entry *entry = ledger_put_pod(&control->ledger, pod);
    if (entry->victims.count)
        evict_for(control, entry);
}

static void remove_pod(void *arg, json_t *object)
{
    struct control *control = arg;
    const char *uid = json_text_at(object, "metadata", "uid");
    if (uid)
        ledger_remove_pod(&control->ledger, uid);
}

static void listing_pods(void *control)
{
    ((struct control *)control)->ledger.pod_epoch++;
}

static void listed_pods(void *arg)
{
    struct control *control = arg;
    ledger_sweep_pods(&control->ledger);
    /* Whom an earlier process refused, and when, is lost: look at all of them again. */
    control->gains_seen = 0;
    for (struct entry *entry = control->ledger.unbound; entry; entry = entry->next) {
        entry->refused = entry->pod->unschedulable && pod_needs_devices(entry->pod);
        entry->refused_at = 0;
        entry->woken_at = 0;
    }
    note_listed(control);
}

/* `holder` is NULL if the Lease does not exist. */
static void set_leader(struct control *control, const char *holder)
{
    control->leader_seen = true;
    if (streq(holder, control->leader))
        return;
    bool was_leading = sync_is_leading(control);
    set_string(&control->leader, holder);
    if (was_leading != sync_is_leading(control))
        log_info("%s", was_leading ? "standing by" : "taking the lead");
    /* Our watch may lag behind the last leader's binds. A fresh list cannot. */
    if (!was_leading && sync_is_leading(control))
        watch_relist(control->pods);
}

static void apply_lease(struct control *control, const json_t *object, bool exists)
{
    struct lease_state lease = lease_read(object);
    /* Time is counted from when we see a renewal, so the nodes' clocks do not matter. */
    int64_t now = now_ms(), until = !exists ? FOREVER : lease.holder ? now + lease.duration_ms : 0;
    if (streq(lease.name, SCHEDULER_LEASE))
        set_leader(control, !exists ? NULL : lease.holder ? lease.holder : "");
    else if (text_starts(lease.name, AGENT_LEASE_PREFIX))
        ledger_put_lease(&control->ledger, lease.name + strlen(AGENT_LEASE_PREFIX), until, now);
}

static void put_lease(void *control, json_t *object)
{
    apply_lease(control, object, true);
}

static void remove_lease(void *control, json_t *object)
{
    apply_lease(control, object, false);
}

static void listing_leases(void *arg)
{
    struct control *control = arg;
    control->ledger.lease_epoch++;
    control->leader_seen = false;
}

static void listed_leases(void *arg)
{
    struct control *control = arg;
    ledger_sweep_leases(&control->ledger, now_ms());
    if (!control->leader_seen)
        set_leader(control, NULL);
    /* The lead may have gone away and come back while we were not looking. */
    if (control->was_whole && control->leader && sync_is_leading(control))
        watch_relist(control->pods);
    note_listed(control);
}

static void apply_rule(const struct rule_watch *rules, const json_t *object, bool exists)
{
    struct control *control = rules->control;
    const char *namespace = json_text_at(object, "metadata", "namespace");
    const char *name = json_text_at(object, "metadata", "name");
    if (namespace && name)
        ledger_put_rule(&control->ledger, namespace, rules->kind, name,
                        exists ? rule_read(rules->kind, object, &control->settings) : NULL);
}

static void put_rule(void *rules, json_t *object)
{
    apply_rule(rules, object, true);
}

static void remove_rule(void *rules, json_t *object)
{
    apply_rule(rules, object, false);
}

static void listing_rules(void *arg)
{
    const struct rule_watch *rules = arg;
    rules->control->ledger.rule_epoch[rules->kind]++;
}

static void listed_rules(void *arg)
{
    const struct rule_watch *rules = arg;
    ledger_sweep_rules(&rules->control->ledger, rules->kind);
    note_listed(rules->control);
}

static void watch_rules(struct control *control, enum rule_kind kind, const char *path)
{
    static const struct watch_handler handler = {put_rule, remove_rule, listing_rules,
                                                 listed_rules};
    struct rule_watch *rules = &control->rules[kind];
    *rules = (struct rule_watch){
        control, kind,
        watch_start(&control->kube, &(struct kube_query){path, NULL, rule_shape}, &handler, rules)};
}

void sync_start(struct control *control)
{
    static const struct watch_handler nodes = {put_node, remove_node, listing_nodes, listed_nodes};
    static const struct watch_handler pods = {put_pod, remove_pod, listing_pods, listed_pods};
    static const struct watch_handler leases = {put_lease, remove_lease, listing_leases,
                                                listed_leases};
    struct kube *kube = &control->kube;
    AUTO_FREE char *lease_path = lease_collection(control->options.namespace);
    control->nodes =
        watch_start(kube, &(struct kube_query){"/api/v1/nodes", NULL, node_shape}, &nodes, control);
    control->pods = watch_start(kube, &(struct kube_query){"/api/v1/pods", LIVE_PODS, pod_shape},
                                &pods, control);
    control->leases =
        watch_start(kube, &(struct kube_query){lease_path, NULL, lease_shape}, &leases, control);
    watch_rules(control, RULE_QUOTA, "/api/v1/resourcequotas");
    watch_rules(control, RULE_BUDGET, "/apis/policy/v1/poddisruptionbudgets");
}
