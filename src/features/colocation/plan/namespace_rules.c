#include "features/colocation/plan/namespace_rules.h"

#include "features/colocation/model/node_state.h"

#define METADATA KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("resourceVersion"))
#define AMOUNTS(prefix) KEEP(prefix "cpu"), KEEP(prefix "memory")

const struct field_mask namespace_quota_mask[] = {
    METADATA,
    KEEP_IN("spec", KEEP_IN("hard", AMOUNTS(""), AMOUNTS("requests."), AMOUNTS("limits."))),
    {0},
};

const struct field_mask limit_range_mask[] = {
    METADATA,
    KEEP_IN("spec",
            KEEP_IN("limits", KEEP("type"), KEEP_IN("min", AMOUNTS("")),
                    KEEP_IN("max", AMOUNTS("")), KEEP_IN("maxLimitRequestRatio", AMOUNTS("")))),
    {0},
};

static const char *const names[N_NATIVE_RESOURCES] = {"cpu", "memory"};

static bool names_cpu_or_memory(const json_t *amounts)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)amounts, key, value)
        for (size_t i = 0; i < LENGTH(names); i++)
            if (text_ends(key, names[i]))
                return true;
    return false;
}

static void add_limit(struct namespace_rules *rules, const json_t *item)
{
    const char *type = json_text_at(item, "type");
    if (!streq(type, "Container") && !streq(type, "Pod"))
        return;
    rules->needs_stated |=
        names_cpu_or_memory(json_at(item, "max")) || names_cpu_or_memory(json_at(item, "min"));
    for (size_t i = 0; i < LENGTH(names); i++) {
        struct amount_rule *rule = &rules->of[i];
        int64_t least = koord_milli_at(json_at(item, "min"), names[i]);
        int64_t ratio = koord_milli_at(json_at(item, "maxLimitRequestRatio"), names[i]);
        if (streq(type, "Pod")) {
            rule->is_on_pod |= least > 0 || ratio > 0;
            continue;
        }
        rule->least = max64(rule->least, least);
        if (ratio > 0 && (!rule->ratio || ratio < rule->ratio))
            rule->ratio = ratio;
    }
}

struct namespace_rules namespace_rules_read(const json_t *quotas, const json_t *limit_ranges,
                                            const char *namespace)
{
    struct namespace_rules rules = {0};
    AUTO_FREE char *prefix = xprintf("%s/", text_or(namespace, ""));
    const char *key;
    json_t *object;
    json_object_foreach ((json_t *)quotas, key, object)
        if (text_starts(key, prefix))
            rules.needs_stated |= names_cpu_or_memory(json_at(object, "spec", "hard"));
    json_object_foreach ((json_t *)limit_ranges, key, object)
        if (text_starts(key, prefix))
            for_each_json (item, json_at(object, "spec", "limits"))
                add_limit(&rules, item);
    return rules;
}

bool namespace_rules_refuse_zero(const struct namespace_rules *rules)
{
    for (size_t i = 0; i < N_NATIVE_RESOURCES; i++)
        if (rules->of[i].least || rules->of[i].ratio || rules->of[i].is_on_pod)
            return true;
    return false;
}

int64_t amount_rule_least_request(const struct amount_rule *rule, int64_t request, int64_t limit)
{
    if (rule->is_on_pod)
        return request;
    int64_t least = rule->least;
    if (rule->ratio && limit > 0) {
        /* One over the quotient, because Kubernetes compares the ratio in floating point. */
        double for_ratio = (double)limit * 1000 / (double)rule->ratio + 1;
        if (for_ratio >= (double)request)
            return request;
        least = max64(least, (int64_t)for_ratio);
    }
    return min64(least, request);
}
