#include "base/text.h"
#include "clock.h"
#include "episode.h"
#include "models/models.h"

enum { ORPHAN_MS = 40000 };

/* Each budget has `maxUnavailable: 1`, or 0. A pod that was evicted counts as gone at once. */
static void keep_disruption_budget(const json_t *budget)
{
    const char *namespace = json_text_at(budget, "metadata", "namespace");
    int64_t n_expected = 0, n_healthy = 0;
    for_each_pod (pod) {
        if (!pod->is_guarded || pod->has_ended || pod->is_leaving ||
            !labels_match(json_at(budget, "spec", "selector", "matchLabels"),
                          json_at(pod->object, "metadata", "labels")))
            continue;
        n_expected++;
        n_healthy += pod->is_running;
    }
    int64_t desired = max64(n_expected - json_int_at(budget, "spec", "maxUnavailable"), 0);
    api_write("PATCH",
              json_pack("{s{sI sI sI sn}}", "status", "currentHealthy", (json_int_t)n_healthy,
                        "desiredHealthy", (json_int_t)desired, "disruptionsAllowed",
                        (json_int_t)max64(n_healthy - desired, 0), "disruptedPods"),
              "/apis/policy/v1/namespaces/%s/poddisruptionbudgets/%s/status", namespace,
              json_text_at(budget, "metadata", "name"));
}

static void make_claim(const struct pod_facts *pod)
{
    const json_t *entry = json_array_get(json_at(pod->object, "spec", "resourceClaims"), 0);
    const json_t *template = store_get(CLAIM_TEMPLATES, pod->namespace,
                                       json_text_at(entry, "resourceClaimTemplateName"));
    AUTO_FREE char *name = xprintf("%s-gpu-%.5s", pod->name, pod->uid);
    json_t *owner = json_pack("{ss ss ss ss sb}", "apiVersion", "v1", "kind", "Pod", "name",
                              pod->name, "uid", pod->uid, "controller", true);
    api_write("POST",
              json_pack("{s{ss s[o] s{ss}} sO}", "metadata", "name", name, "ownerReferences", owner,
                        "annotations", "resource.kubernetes.io/pod-claim-name", "gpu", "spec",
                        json_at(template, "spec", "spec")),
              CLAIM_URL, pod->namespace);
    api_write("PATCH",
              json_pack("{s{s[{ss ss}]}}", "status", "resourceClaimStatuses", "name", "gpu",
                        "resourceClaimName", name),
              POD_URL "/status", pod->namespace, pod->name);
}

static bool is_done(const json_t *reference)
{
    const struct pod_facts *pod = facts_by_uid(json_text_at(reference, "uid"));
    return !pod || pod->has_ended || (pod->is_leaving && !pod->node);
}

/* It deallocates a claim only when it takes the last consumer off one that has the finalizer. */
static void keep_claim(const json_t *claim)
{
    const json_t *metadata = json_at(claim, "metadata");
    const json_t *consumers = json_at(claim, "status", "reservedFor");
    AUTO_FREE char *url = xprintf(CLAIM_URL "/%s", json_text_at(metadata, "namespace"),
                                  json_text_at(metadata, "name"));
    bool is_protected = json_at(metadata, "finalizers");
    bool is_deleted = json_at(metadata, "deletionTimestamp");
    AUTO_JSON *left = json_array();
    for_each_json (consumer, consumers)
        if (!is_done(consumer))
            json_array_append(left, consumer);
    bool has_fewer = json_array_size(left) < json_array_size(consumers);
    bool is_released = is_protected && !json_array_size(left) && (has_fewer || is_deleted);
    if (has_fewer || is_released) {
        json_t *status = json_pack("{sO}", "reservedFor", left);
        if (is_released)
            json_object_set_new(status, "allocation", json_null());
        api_write("PATCH", json_pack("{so}", "status", status), "%s/status", url);
    }
    if (is_released)
        api_write("PATCH", json_pack("{s{sn}}", "metadata", "finalizers"), "%s", url);
    const json_t *owner = json_array_get(json_at(metadata, "ownerReferences"), 0);
    if (owner && is_done(owner) && !is_deleted)
        api_write("DELETE", NULL, "%s", url);
}

static void keep_each(enum resource_id id, void (*keep)(const json_t *object))
{
    AUTO_JSON *objects = json_copy(api_resources[id].objects);
    const char *key;
    json_t *object;
    json_object_foreach (objects, key, object)
        if (chance(70))
            keep(object);
}

static void keep_all(void)
{
    static int64_t seen_at[N_NODES];
    for (size_t i = 0; i < N_NODES; i++)
        if (store_get(NODES, NULL, model_nodes[i].name))
            seen_at[i] = now_ms();
    for_each_pod (pod) {
        if (pod->wants_claim && !pod->claim && facts_waits(pod))
            make_claim(pod);
        if (pod->node && now_ms() - seen_at[model_node_named(pod->node) - model_nodes] > ORPHAN_MS)
            api_write("DELETE", json_pack("{si}", "gracePeriodSeconds", 0), POD_URL, pod->namespace,
                      pod->name);
    }
    keep_each(DISRUPTION_BUDGETS, keep_disruption_budget);
    keep_each(CLAIMS, keep_claim);
}

void controllers_start(void)
{
    every(between(100, 800), keep_all);
}
