/* What control does for quotas besides scheduling: admission, warnings and metrics. */
#include <inttypes.h>

#include "base/metrics.h"
#include "base/quantity.h"
#include "features/quota/quota.h"
#include "vendor/nvidia/public/geometry.h"
#include "vendor/nvidia/public/settings.h"

enum { MOST_LIKELY_QUOTA = 100000000 }; /* MiB */

static int check_amount(int64_t needed, int64_t left, const char *resource, struct error *err)
{
    if (!needed || needed <= left)
        return 0;
    return error_set(err,
                     "exceeding resource quota: the pod needs %" PRId64
                     " of limits.%s, and %" PRId64 " is left in its namespace",
                     needed, resource, max64(left, 0));
}

/* A percentage counts as no memory here, since its size depends on the card. */
static struct device_amounts amounts_needed(const struct requests *requests)
{
    AUTO(device_allocations) shares = {0};
    char any_card[] = "";
    for (size_t r = 0; r < requests->count; r++) {
        const struct request *request = &requests->items[r];
        struct device_allocation share = {any_card, request->memory, request->cores,
                                          request->position, request->kind};
        for (int i = 0; i < request->count; i++)
            device_allocations_add(&shares, share);
    }
    return device_allocations_sum(&shares, NULL, false);
}

static int check_pod(const struct pod_admission *admission, struct error *err)
{
    const struct settings *settings = admission->settings;
    struct device_amounts needed = {0};
    if (admission->kind == share_kind())
        needed = amounts_needed(&admission->requests);
    AUTO(scalar_resources) scalars = {0};
    scalars_of_pod(&scalars, json_at(admission->pod, "spec"), settings);
    needed.memory += quota_partition_memory(&scalars);
    struct device_amounts left =
        quota_left(quota_namespace(admission->ledger, admission->namespace));
    int64_t factor = nvidia_settings(settings)->memory_factor;
    if (check_amount(needed.memory / factor, left.memory / factor,
                     nvidia_settings(settings)->resources[RESOURCE_MEMORY], err) < 0)
        return -1;
    return check_amount(needed.cores, left.cores,
                        nvidia_settings(settings)->resources[RESOURCE_CORES], err);
}

static bool is_card_resource(const char *name, const struct settings *settings)
{
    for (int i = 0; i < N_RESOURCES; i++)
        if (streq(name, nvidia_settings(settings)->resources[i]))
            return true;
    return resource_profile(name);
}

/* Kubernetes enforces `requests.` of any resource. kerf enforces `limits.` of memory and cores. */
static void check_quota_key(struct warnings *warnings, const json_t *spec, const char *key,
                            const struct settings *settings)
{
    bool by_limits = text_starts(key, "limits."), by_requests = text_starts(key, "requests.");
    const char *resource = key;
    if (by_limits || by_requests)
        resource = strchr(key, '.') + 1;
    const char *text = json_text_at(spec, "hard", key);
    if (!text || !is_card_resource(resource, settings))
        return;
    bool is_memory = streq(resource, nvidia_settings(settings)->resources[RESOURCE_MEMORY]);
    bool kerf_counts =
        is_memory || streq(resource, nvidia_settings(settings)->resources[RESOURCE_CORES]);
    AUTO_FREE char *right = xprintf("%s.%s", kerf_counts ? "limits" : "requests", resource);
    bool has_right_key = json_at(spec, "hard", right);
    if (!has_right_key && by_requests)
        warning_add(&warnings->hints, "%s is not multiplied by the number of cards; %s is", key,
                    right);
    else if (!has_right_key)
        warning_add(&warnings->faults, "%.100s limits nothing; use %.100s", key, right);

    struct error ignored;
    int64_t amount;
    bool has_byte_unit = text_ends(text, "Mi") ||
                         quantity_parse_whole(text, 0, MOST_LIKELY_QUOTA, &amount, &ignored) < 0;
    if (is_memory && has_byte_unit)
        warning_add(
            &warnings->faults,
            "%s: %.32s limits next to nothing, since the unit is MiB already; give a plain number",
            key, text);

    bool has_scope = json_array_size(json_at(spec, "scopes")) ||
                     json_array_size(json_at(spec, "scopeSelector", "matchExpressions"));
    if (kerf_counts && by_limits && has_scope)
        warning_add(
            &warnings->faults,
            "%s holds for all pods of the namespace, whatever the quota's scope; for a scope use "
            "requests.%s",
            key, resource);
}

static void check_quota(struct warnings *warnings, const json_t *quota,
                        const struct settings *settings)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_at(quota, "spec", "hard"), key, value)
        check_quota_key(warnings, json_at(quota, "spec"), key, settings);
}

static void find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                          const struct settings *settings)
{
    if (streq(kind, "ResourceQuota"))
        check_quota(warnings, object, settings);
}

#define USED_METRIC "hami_resource_quota_used"
#define LIMIT_METRIC "hami_resource_quota_limit"

static void add_sample(struct buf *out, const char *metric, const char *namespace,
                       const char *resource, int64_t used, int64_t limit)
{
    if (limit == UNLIMITED)
        return;
    AUTO_FREE char *text = xprintf("%" PRId64, limit);
    if (streq(metric, USED_METRIC))
        metric_sample(
            out, metric,
            LABELS("zone", "vGPU", "namespace", namespace, "quota_name", resource, "limit", text),
            (double)used);
    else
        metric_sample(out, metric,
                      LABELS("zone", "vGPU", "namespace", namespace, "quota_name", resource),
                      (double)limit);
}

static void add_samples(struct buf *out, const char *metric, const struct ledger *ledger,
                        const struct settings *settings)
{
    for (const struct namespace_info *each = quota_namespaces(ledger); each; each = each->hh.next) {
        struct device_amounts limit = quota_limit(each);
        add_sample(out, metric, each->name, nvidia_settings(settings)->resources[RESOURCE_MEMORY],
                   each->used.memory, limit.memory);
        add_sample(out, metric, each->name, nvidia_settings(settings)->resources[RESOURCE_CORES],
                   each->used.cores, limit.cores);
    }
}

static void write_metrics(const struct ledger *ledger, const struct settings *settings,
                          struct buf *out)
{
    metric_family(out, USED_METRIC, "gauge", "What a namespace holds of its quota.");
    add_samples(out, USED_METRIC, ledger, settings);
    metric_family(out, LIMIT_METRIC, "gauge", "A namespace's quota.");
    add_samples(out, LIMIT_METRIC, ledger, settings);
}

const struct control_hooks quota_control = {
    .check_pod = check_pod,
    .find_warnings = find_warnings,
    .ledger_metrics = write_metrics,
};
