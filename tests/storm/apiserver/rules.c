#include "apiserver/api_internal.h"

void rules_set_defaults(const struct api_resource *resource, json_t *object)
{
    if (resource->has_status && resource != &api_resources[NODES])
        json_object_set_new(object, "status", json_object());
    if (resource != &api_resources[PODS])
        return;
    json_object_set_new(json_at(object, "status"), "phase", json_string("Pending"));
    json_object_update_missing_new(object_edit_part(object, "spec"),
                                   json_pack("{ss ss si si ss}", "schedulerName",
                                             "default-scheduler", "restartPolicy", "Always",
                                             "terminationGracePeriodSeconds", 30, "priority", 0,
                                             "preemptionPolicy", "PreemptLowerPriority"));
}

/* Go's `omitempty`, for the fields that control or the models empty. */
void rules_drop_empty(json_t *object)
{
    static const char *const fields[][2] = {
        {"metadata", "annotations"},     {"metadata", "labels"},    {"metadata", "finalizers"},
        {"status", "nominatedNodeName"}, {"status", "reservedFor"}, {"spec", "taints"},
    };
    for (size_t i = 0; i < LENGTH(fields); i++) {
        const json_t *value = json_at(object, fields[i][0], fields[i][1]);
        if (value && !json_object_size(value) && !json_array_size(value) &&
            !json_string_length(value))
            json_object_del(object_edit_part(object, fields[i][0]), fields[i][1]);
    }
}

/* Whether each item of the array `part` is in the array `whole`. */
static bool is_within(const json_t *part, const json_t *whole)
{
    for_each_json (item, part) {
        bool is_found = false;
        for_each_json (other, whole)
            is_found |= json_equal(item, other);
        if (!is_found)
            return false;
    }
    return true;
}

static const char *check_pod(const json_t *old, const json_t *next)
{
    if (json_at(old, "spec") == json_at(next, "spec"))
        return NULL;
    AUTO_JSON *before = json_copy(json_at(old, "spec")), *after = json_copy(json_at(next, "spec"));
    if (!is_within(json_at(before, "tolerations"), json_at(after, "tolerations")))
        return "existing toleration can not be modified";
    json_object_del(before, "tolerations");
    json_object_del(after, "tolerations");
    return json_equal(before, after) ? NULL : "pod updates may not change fields";
}

static const char *check_claim(const json_t *old, const json_t *next)
{
    const json_t *had = json_at(old, "status", "allocation");
    const json_t *has = json_at(next, "status", "allocation");
    const json_t *consumers = json_at(next, "status", "reservedFor");
    if (!json_equal(json_at(old, "spec"), json_at(next, "spec")))
        return "spec: field is immutable";
    if (had && has && !json_equal(had, has))
        return "status.allocation: field is immutable";
    if (consumers && !has)
        return "status.reservedFor: may not be specified when `allocated` is not set";
    if (json_at(old, "metadata", "deletionTimestamp") &&
        !is_within(consumers, json_at(old, "status", "reservedFor")))
        return "status.reservedFor: new entries may not be added while the claim is deleted";
    size_t count = json_array_size(consumers);
    for (size_t i = 0; i < count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (json_equal(json_at(json_array_get(consumers, i), "uid"),
                           json_at(json_array_get(consumers, earlier), "uid")))
                return "status.reservedFor: Duplicate value";
    return NULL;
}

const char *rules_check_update(const struct api_resource *resource, const json_t *old,
                               const json_t *next)
{
    if (json_at(old, "metadata", "deletionTimestamp") &&
        !is_within(json_at(next, "metadata", "finalizers"), json_at(old, "metadata", "finalizers")))
        return "no new finalizers can be added if the object is being deleted";
    if (resource == &api_resources[PODS])
        return check_pod(old, next);
    if (resource == &api_resources[CLAIMS])
        return check_claim(old, next);
    return NULL;
}
