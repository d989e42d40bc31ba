#include "apiserver/api_internal.h"

bool pod_has_ended(const json_t *pod)
{
    const char *phase = json_text_at(pod, "status", "phase");
    return streq(phase, "Succeeded") || streq(phase, "Failed");
}

bool pod_has_condition(const json_t *pod, const char *type)
{
    for_each_json (condition, json_at(pod, "status", "conditions"))
        if (streq(json_text_at(condition, "type"), type))
            return streq(json_text_at(condition, "status"), "True");
    return false;
}

json_t *conditions_with(const json_t *pod, const char *type, bool holds)
{
    json_t *list = json_array();
    json_t *next = json_pack("{ss ss so}", "type", type, "status", holds ? "True" : "False",
                             "lastTransitionTime", api_time());
    for_each_json (old, json_at(pod, "status", "conditions")) {
        if (!streq(json_text_at(old, "type"), type))
            json_array_append(list, old);
        else if (json_equal(json_at(old, "status"), json_at(next, "status")))
            json_object_set(next, "lastTransitionTime", json_at(old, "lastTransitionTime"));
    }
    json_array_append_new(list, next);
    return list;
}

int64_t pod_grace(const json_t *pod, const json_t *options)
{
    if (!json_at(pod, "spec", "nodeName") || pod_has_ended(pod)) {
        bool was_asked_before = json_at(pod, "metadata", "deletionTimestamp");
        if (!was_asked_before)
            return 0;
    }
    const json_t *asked = json_at(options, "gracePeriodSeconds");
    const json_t *begun = json_at(pod, "metadata", "deletionGracePeriodSeconds");
    if (begun && (!asked || json_integer_value(asked) > json_integer_value(begun)))
        return json_integer_value(begun);
    if (asked)
        return json_integer_value(asked);
    return json_int_at(pod, "spec", "terminationGracePeriodSeconds");
}

static struct api_reply created(void)
{
    return (struct api_reply){
        201, .body = json_pack("{ss ss si}", "kind", "Status", "status", "Success", "code", 201)};
}

struct api_reply serve_binding(const struct api_url *url, const json_t *pod, const json_t *binding)
{
    const char *node = json_text_at(pod, "spec", "nodeName");
    if (!meets_preconditions(pod, json_at(binding, "metadata")))
        return api_fail(409, "pods \"%s\": precondition failed", url->name);
    if (json_at(pod, "metadata", "deletionTimestamp"))
        return api_fail(409, "pod %s is being deleted, cannot be assigned to a host", url->name);
    if (node)
        return api_fail(409, "pod %s is already assigned to node \"%s\"", url->name, node);
    json_t *next = object_edit(pod);
    json_object_set(object_edit_part(next, "spec"), "nodeName", json_at(binding, "target", "name"));
    json_object_update(object_edit_part(json_at(next, "metadata"), "annotations"),
                       json_at(binding, "metadata", "annotations"));
    json_object_set_new(object_edit_part(next, "status"), "conditions",
                        conditions_with(pod, "PodScheduled", true));
    rules_drop_empty(next);
    store_put(url->resource, url->key, next);
    return created();
}

/* Returns 0, and charges the pod's disruption budget, if that allows the eviction. */
static int charge_budget(const struct api_url *url, const json_t *pod, bool is_dry_run)
{
    const char *key, *found_key = NULL;
    json_t *each, *budget = NULL;
    json_object_foreach (api_resources[DISRUPTION_BUDGETS].objects, key, each) {
        if (!streq(json_text_at(each, "metadata", "namespace"), url->namespace) ||
            !labels_match(json_at(each, "spec", "selector", "matchLabels"),
                          json_at(pod, "metadata", "labels")))
            continue;
        if (budget)
            return 500;
        budget = each;
        found_key = key;
    }
    json_int_t desired = json_int_at(budget, "status", "desiredHealthy");
    json_int_t allowed = json_int_at(budget, "status", "disruptionsAllowed");
    bool is_healthy = desired > 0 && json_int_at(budget, "status", "currentHealthy") >= desired;
    if (!budget || (is_healthy && !pod_has_condition(pod, "Ready")))
        return 0;
    if (allowed <= 0)
        return 429;
    if (is_dry_run)
        return 0;
    json_t *next = object_edit(budget), *status = object_edit_part(next, "status");
    json_object_set_new(status, "disruptionsAllowed", json_integer(allowed - 1));
    json_object_set_new(object_edit_part(status, "disruptedPods"), url->name, api_time());
    store_put(&api_resources[DISRUPTION_BUDGETS], found_key, next);
    return 0;
}

/* The budget is charged before the preconditions are looked at. */
struct api_reply serve_eviction(const struct api_url *url, const json_t *pod, const json_t *body)
{
    const json_t *options = json_at(body, "deleteOptions");
    bool is_dry_run = json_array_size(json_at(options, "dryRun"));
    bool is_covered = streq(json_text_at(pod, "status", "phase"), "Running") &&
                      !json_at(pod, "metadata", "deletionTimestamp");
    int status = is_covered ? charge_budget(url, pod, is_dry_run) : 0;
    if (status == 500)
        return api_fail(500, "This pod has more than one PodDisruptionBudget");
    if (status)
        return api_fail(status,
                        "Cannot evict pod as it would violate the pod's disruption budget.");
    if (!meets_preconditions(pod, json_at(options, "preconditions")))
        return api_fail(409, "pods \"%s\": precondition failed", url->name);
    if (is_dry_run)
        return created();
    if (!pod_has_condition(pod, "DisruptionTarget")) {
        json_t *next = object_edit(pod);
        json_object_set_new(object_edit_part(next, "status"), "conditions",
                            conditions_with(pod, "DisruptionTarget", true));
        store_put(url->resource, url->key, next);
        pod = next;
    }
    json_decref(serve_delete(url, pod, options).body);
    return created();
}
