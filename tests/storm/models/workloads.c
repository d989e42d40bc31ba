/*
 * Workloads come and go, and ask for more than the cluster has. A ReplicaSet replaces a pod as soon
 * as it is being deleted, a StatefulSet under the same name once it has gone, and a Job never. A
 * gang that loses a member to anything but control fails as a whole. What control evicts of it is
 * not replaced, so that the rest stays to be seen.
 */
#include <utlist.h>

#include "apiserver/patches.h"
#include "base/text.h"
#include "clock.h"
#include "episode.h"
#include "models/workload.h"

enum { TICK_MS = 200, WEBHOOK_TIMEOUT_MS = 10000 };

/* Control keeps pods off a node for up to 5 minutes after a rejection, but at first for 10 s. */
enum { TROUBLE_LINGERS_MS = 45000 };

static struct workload *workloads;
static enum { CHURNING, STILL, STOPPED } mood;
static int most_workloads;

static void create(struct workload_slot *slot, const json_t *response)
{
    AUTO(buf) text = {0};
    base64_decode(json_text_at(response, "patch"), &text);
    AUTO_JSON *patch = json_loads(buf_text(&text), 0, NULL);
    json_t *pod = json_patch_apply(slot->pending, patch);
    const char *scheduler = json_text_at(pod, "spec", "schedulerName");
    /* The replica has yet to see the pod's claim. That profile's allocator has no model. */
    if (streq(scheduler, "kerf-scheduler-claims") && json_at(pod, "spec", "resourceClaims")) {
        json_decref(pod);
        return;
    }
    if (!streq(scheduler, "kerf-scheduler"))
        violation("bad request", "the webhook's patch does not give a pod to kerf: %s",
                  buf_text(&text));
    if (api_write("POST", pod, "/api/v1/namespaces/%s/pods", slot->workload->namespace) == 201)
        slot->pod = newest_pod;
}

static void on_review(void *arg, const json_t *answer)
{
    struct workload_slot *slot = arg;
    const json_t *response = json_at(answer, "response");
    if (json_is_true(json_at(response, "allowed")) && !slot->workload->has_ended)
        create(slot, response);
    else
        slot->not_before = now_ms() + (answer ? 20000 : 500);
    json_decref(MOVE(slot->pending));
}

static void admit(struct workload_slot *slot)
{
    static int n_pods;
    const struct workload *workload = slot->workload;
    int suffix = workload->kind == STATEFUL_SET ? (int)(slot - workload->slots) : ++n_pods;
    slot->pending = object_edit(workload->template);
    json_object_set_new(json_at(slot->pending, "metadata"), "name",
                        json_sprintf("%s-%d", workload->name, suffix));
    json_t *request =
        json_pack("{ss s{ss} ss ss sO}", "uid", "review", "kind", "kind", "Pod", "namespace",
                  workload->namespace, "operation", "CREATE", "object", slot->pending);
    replica_call(&ONE_OF(replicas), "/webhook",
                 json_pack("{ss so}", "apiVersion", "admission.k8s.io/v1", "request", request),
                 WEBHOOK_TIMEOUT_MS, on_review, slot);
}

static void delete_pod(const struct pod_facts *pod)
{
    if (pod && !pod->is_gone && !pod->is_leaving)
        api_write("DELETE", NULL, POD_URL, pod->namespace, pod->name);
}

static void keep_slot(struct workload_slot *slot)
{
    enum workload_kind kind = slot->workload->kind;
    const struct pod_facts *pod = slot->pod;
    if (pod && pod->has_ended && kind <= STATEFUL_SET)
        delete_pod(pod);
    if (pod && ((kind == REPLICA_SET && pod->is_leaving) || (kind == STATEFUL_SET && pod->is_gone)))
        slot->pod = NULL;
    if (!slot->pod && !slot->pending && now_ms() >= slot->not_before)
        admit(slot);
}

static void end(struct workload *workload)
{
    trace("%s ends", workload->name);
    workload->has_ended = true;
    DL_DELETE(workloads, workload);
    for (int i = 0; i < workload->n_replicas; i++)
        delete_pod(workload->slots[i].pod);
    manifests_delete_workload(workload);
}

/* A partial gang stays until the calm, unless it has one of the excuses of docs/storm.md. */
static void keep_gang(struct workload *gang)
{
    int n_bound = 0;
    bool has_lost_member = false, has_lost_node = false, has_lost_eviction = false;
    for (int i = 0; i < gang->n_replicas; i++) {
        const struct pod_facts *pod = gang->slots[i].pod;
        if (!pod)
            continue;
        n_bound += facts_is_settled(pod);
        has_lost_member |= (pod->is_leaving || pod->has_ended) && !pod->was_evicted;
        has_lost_eviction |= pod->eviction_met_fault;
        if (facts_waits(pod) && pod->last_bind_node)
            has_lost_node |= now_ms() < model_node_named(pod->last_bind_node)->troubled_until +
                                            TROUBLE_LINGERS_MS;
    }
    bool is_partial = n_bound && n_bound < gang->minimum;
    gang->n_partial_ticks = is_partial ? gang->n_partial_ticks + 1 : 0;
    bool is_excused =
        (has_lost_node || has_lost_eviction) && gang->n_partial_ticks * TICK_MS > 10000;
    if (is_excused)
        did(has_lost_eviction ? DID_EXCUSE_EVICTION : DID_EXCUSE_NODE);
    if (has_lost_member || is_excused ||
        (!is_partial && mood == CHURNING && now_ms() >= gang->ends_at))
        end(gang);
}

/* A Job's pods succeed first, and are deleted later. */
static void keep_workload(struct workload *workload)
{
    for (int i = 0; i < workload->n_replicas; i++) {
        struct workload_slot *slot = &workload->slots[i];
        keep_slot(slot);
        if (slot->pod && workload->kind == JOB && mood == CHURNING)
            slot->pod->on_node.must_succeed = now_ms() >= workload->ends_at - 5000;
    }
    if (workload->kind == GANG)
        keep_gang(workload);
    else if (mood == CHURNING && now_ms() >= workload->ends_at)
        end(workload);
}

static struct workload *add_workload(const char *prefix)
{
    static int n_workloads;
    struct workload *workload = NEW(workload);
    workload->name = xprintf("%s%d", prefix, ++n_workloads);
    for (size_t i = 0; i < MOST_REPLICAS; i++)
        workload->slots[i].workload = workload;
    DL_APPEND(workloads, workload);
    return workload;
}

static struct pod_facts *some_running_pod(void)
{
    struct pod_facts *found = NULL;
    int64_t count = 0;
    for_each_pod (pod)
        if (pod->is_running && !pod->is_leaving && !between(0, count++))
            found = pod;
    return found;
}

bool workloads_force_delete(void)
{
    const struct pod_facts *pod = some_running_pod();
    if (pod)
        api_write("DELETE", json_pack("{si}", "gracePeriodSeconds", 0), POD_URL, pod->namespace,
                  pod->name);
    return pod;
}

static void ask_to_resize(void)
{
    const struct pod_facts *pod = some_running_pod();
    int memory = 1000 * (int)between(1, 14), cores = 10 * (int)between(0, 6);
    if (!pod)
        return;
    json_t *request =
        chance(50) ? json_sprintf("main=%d", memory) : json_sprintf("main=%d,%d", memory, cores);
    api_write("PATCH",
              json_pack("{s{s{so}}}", "metadata", "annotations", "kerf.io/resize", request),
              POD_URL, pod->namespace, pod->name);
}

static void churn(void)
{
    int count;
    struct workload *workload;
    DL_COUNT(workloads, workload, count);
    if (episode.has[WITH_RESIZING] && chance(4))
        ask_to_resize();
    if (count >= most_workloads || !chance(20))
        return;
    workload = add_workload("w");
    workload->ends_at = now_ms() + between(5000, chance(70) ? 50000 : 200000);
    manifests_apply_workload(workload);
    for (int i = 0; i < workload->n_replicas; i++)
        workload->slots[i].not_before = now_ms() + between(0, 1000);
}

static void keep_all(void)
{
    struct workload *workload, *next;
    if (mood == CHURNING)
        churn();
    DL_FOREACH_SAFE (workloads, workload, next)
        if (mood != STOPPED || workload->kind == PROBE)
            keep_workload(workload);
}

void workloads_add_probe(const char *namespace, const char *uuid, int memory, int cores)
{
    struct workload *probe = add_workload("probe");
    probe->kind = PROBE;
    probe->namespace = namespace;
    probe->n_replicas = 1;
    probe->template = manifests_probe(uuid, memory, cores);
}

bool workloads_are_creating(void)
{
    for (const struct workload *workload = workloads; workload; workload = workload->next)
        if (workload->kind == PROBE && !workload->slots[0].pod)
            return true;
    return false;
}

void workloads_hold_still(void)
{
    mood = STILL;
}

void workloads_stop(void)
{
    mood = STOPPED;
}

void workloads_start(void)
{
    most_workloads = (int)n_model_cards * (int)between(8, 16) / 10 + 2;
    manifests_apply_cluster();
    every(TICK_MS, keep_all);
}
