#include "features/colocation/plan/koord_scheduler.h"

#include "core/request.h"
#include "features/colocation/model/node_state.h"
#include "features/colocation/plan/translate.h"

enum { LEASE_COUNTS_SECONDS = 600 };

#define METADATA KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("resourceVersion"))

const struct field_mask koord_deployment_mask[] = {
    METADATA, KEEP_IN("spec", KEEP("replicas")), {0}};
const struct field_mask koord_lease_mask[] = {METADATA, KEEP_IN("spec", KEEP("renewTime")), {0}};

/* The Lease shows a scheduler that has another name, or runs outside the cluster. */
bool koord_scheduler_is_installed(const json_t *deployments, const json_t *leases, int64_t now)
{
    const char *key;
    json_t *object;
    json_object_foreach ((json_t *)deployments, key, object)
        if (json_int_at(object, "spec", "replicas") > 0)
            return true;
    json_object_foreach ((json_t *)leases, key, object)
        if (timestamp_parse(json_text_at(object, "spec", "renewTime")) > now - LEASE_COUNTS_SECONDS)
            return true;
    return false;
}

static const struct other_device {
    const char *start; /* of the resource's name */

    /* Koordinator's GPU resources mean this maker's cards. Without them any scheduler will do. */
    bool only_beside_gpus;
} other_devices[] = {
    {"koordinator.sh/rdma", false}, {"kubernetes.io/rdma", false}, {"koordinator.sh/fpga", false},
    {"kubernetes.io/fpga", false},  {"huawei.com/npu-", false},    {"huawei.com/Ascend", true},
    {"metax-tech.com/", true},      {"cambricon.com/", true},      {"baidu.com/", true},
    {"kunlunxin.com/", true},       {"amd.com/gpu", true},         {"dcu.com/", true},
    {"hygon.com/", true},
};

static const char *find_in_amounts(const json_t *amounts, bool names_gpus)
{
    const char *name;
    json_t *amount;
    json_object_foreach ((json_t *)amounts, name, amount)
        for (size_t i = 0; i < LENGTH(other_devices); i++)
            if (text_starts(name, other_devices[i].start) && koord_amount_at(amounts, name) > 0 &&
                (names_gpus || !other_devices[i].only_beside_gpus))
                return name;
    return NULL;
}

static bool term_rules_nvidia_out(const json_t *term)
{
    for_each_json (expression, json_at(term, "matchExpressions")) {
        if (!streq(json_text_at(expression, "key"), koord_gpu_labels[GPU_VENDOR]))
            continue;
        bool is_listed = false;
        for_each_json (value, json_at(expression, "values"))
            is_listed |= streq(json_string_value(value), "nvidia");
        if (streq(json_text_at(expression, "operator"), is_listed ? "NotIn" : "In"))
            return true;
    }
    return false;
}

static bool selects_other_vendor(const json_t *spec)
{
    const char *vendor = json_text_at(spec, "nodeSelector", koord_gpu_labels[GPU_VENDOR]);
    if (vendor && !streq(vendor, "nvidia"))
        return true;
    const json_t *terms =
        json_at(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution",
                "nodeSelectorTerms");
    for_each_json (term, terms)
        if (!term_rules_nvidia_out(term))
            return false;
    return json_array_size(terms);
}

const char *koord_pod_other_device(const json_t *spec)
{
    static const char *const sections[] = {"limits", "requests"};
    bool names_gpus = translate_names_gpus(spec);
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        for (size_t s = 0; s < LENGTH(sections); s++) {
            const char *name =
                find_in_amounts(json_at(walk.container, "resources", sections[s]), names_gpus);
            if (name)
                return name;
        }
    }
    if (names_gpus && selects_other_vendor(spec))
        return koord_gpu_labels[GPU_VENDOR];
    return NULL;
}
