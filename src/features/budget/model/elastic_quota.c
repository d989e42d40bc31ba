#include "features/budget/model/elastic_quota.h"

#include <stdio.h>

#include "base/hash.h"
#include "base/quantity.h"
#include "features/budget/model/settings.h"
#include "vendor/nvidia/public/geometry.h"
#include "vendor/nvidia/public/settings.h"

/* Larger amounts are taken as this one, so that no sum over teams overflows. */
#define MOST_AMOUNT (INT64_C(1) << 44)

enum { MOST_LIKELY_MEMORY = 1 << 30 }; /* MiB */

const struct field_mask elastic_quota_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP("creationTimestamp"), KEEP_IN("labels", KEEP(KOORDINATOR_PREFIX "*")),
            KEEP_IN("annotations", KEEP(KOORDINATOR_PREFIX "*"))),
    KEEP("spec"),
    {0},
};

static void refuse_other_fields(struct elastic_quota *quota, const json_t *object, const char *own)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_at(object, "spec"), key, value)
        if (!streq(key, "min") && !streq(key, "max") && !streq(key, own))
            warning_add(&quota->warnings.faults, "spec.%.100s is not honoured", key);
}

static void read_plain(struct elastic_quota *quota, const json_t *object,
                       UNUSED const struct settings *settings)
{
    refuse_other_fields(quota, object, NULL);
    strings_add(&quota->namespaces, quota->namespace);
}

static bool may_cover_others(const struct elastic_quota *quota, const struct settings *settings)
{
    return strings_has(&budget_settings(settings)->composite_namespaces, quota->namespace);
}

static void add_namespaces(struct elastic_quota *quota, const json_t *list, const char *field)
{
    AUTO_JSON *seen = json_object();
    for (size_t i = 0; i < quota->namespaces.count; i++)
        json_object_set_new(seen, quota->namespaces.items[i], json_true());
    for_each_json (item, list) {
        const char *name = json_string_value(item);
        if (!name || !text_is_name(name)) {
            warning_add(&quota->warnings.faults, "%s has an item that is no namespace's name",
                        field);
        } else if (!json_at(seen, name)) {
            json_object_set_new(seen, name, json_true());
            strings_add(&quota->namespaces, name);
        }
    }
}

static void read_composite(struct elastic_quota *quota, const json_t *object,
                           const struct settings *settings)
{
    const json_t *list = json_at(object, "spec", "namespaces");
    refuse_other_fields(quota, object, "namespaces");
    if (!may_cover_others(quota, settings))
        warning_add(&quota->warnings.faults,
                    "it does not count, since the setting compositeQuotaNamespaces does not list "
                    "its namespace %.63s",
                    quota->namespace);
    else if (!json_array_size(list))
        warning_add(&quota->warnings.faults, "it does not count, since spec.namespaces is empty");
    else
        add_namespaces(quota, list, "spec.namespaces");
}

static void refuse_koordinator_keys(struct elastic_quota *quota, const json_t *metadata)
{
    static const struct {
        const char *section, *key, *harmless, *instead;
    } keys[] = {
        {"labels", KOORDINATOR_PREFIX "parent", "koordinator-root-quota",
         "all quotas are siblings"},
        {"labels", KOORDINATOR_PREFIX "tree-id", "", "all quotas share all nodes"},
        {"labels", KOORDINATOR_PREFIX "allow-lent-resource", "true", "idle room is always lent"},
        {"annotations", KOORDINATOR_PREFIX "shared-weight", "", "fair shares go by min"},
    };
    for (size_t i = 0; i < LENGTH(keys); i++) {
        const char *value = json_text_at(metadata, keys[i].section, keys[i].key);
        if (value && *value && !streq(value, keys[i].harmless))
            warning_add(&quota->warnings.faults, "%s is not honoured: %s", keys[i].key,
                        keys[i].instead);
    }
}

static void read_koordinator_namespaces(struct elastic_quota *quota, const char *text,
                                        const struct settings *settings)
{
    struct error err;
    AUTO_JSON *list = json_read(text, strlen(text), NULL, &err);
    bool lists_others = false, lists_own = false;
    for_each_json (item, list) {
        bool is_own = streq(json_string_value(item), quota->namespace);
        lists_own |= is_own;
        lists_others |= !is_own;
    }
    if (streq(quota->name, quota->namespace) || lists_own || !json_array_size(list))
        strings_add(&quota->namespaces, quota->namespace);
    if (!json_is_array(list))
        warning_add(&quota->warnings.faults, KOORDINATOR_PREFIX "namespaces is no JSON list");
    else if (lists_others && !may_cover_others(quota, settings))
        warning_add(&quota->warnings.faults,
                    "the other namespaces in " KOORDINATOR_PREFIX "namespaces are left out, since "
                    "the setting compositeQuotaNamespaces does not list %.63s",
                    quota->namespace);
    else
        add_namespaces(quota, list, KOORDINATOR_PREFIX "namespaces");
}

static void read_koordinator(struct elastic_quota *quota, const json_t *object,
                             const struct settings *settings)
{
    const json_t *metadata = json_at(object, "metadata");
    refuse_other_fields(quota, object, NULL);
    if (streq(quota->name, "koordinator-root-quota") ||
        streq(quota->name, "koordinator-default-quota") ||
        streq(quota->name, "koordinator-system-quota")) {
        warning_add(&quota->warnings.hints, "it does not count: it is one of Koordinator's own");
    } else if (streq(json_text_at(metadata, "labels", KOORDINATOR_PREFIX "is-parent"), "true")) {
        warning_add(&quota->warnings.faults, "it does not count: " KOORDINATOR_PREFIX
                                             "is-parent is not honoured, and only its children do");
    } else {
        const char *listed = json_text_at(metadata, "annotations", KOORDINATOR_PREFIX "namespaces");
        refuse_koordinator_keys(quota, metadata);
        read_koordinator_namespaces(quota, text_or(listed, "[]"), settings);
    }
}

#define SPELLING_ROW(name, version, kind, plural, read) \
    {version, kind, plural, version "/" kind, read},
const struct quota_spelling quota_spellings[N_SPELLINGS] = {QUOTA_SPELLINGS(SPELLING_ROW)};

/* Returns false if kerf does not count the resource. */
static bool find_unit(const char *resource, const struct settings *settings,
                      struct quota_amount *ret)
{
    const struct nvidia_settings *nvidia = nvidia_settings(settings);
    if (streq(resource, NOS_GPU_MEMORY))
        *ret = (struct quota_amount){.unit = UNIT_NOMINAL, .scale = 1024};
    else if (streq(resource, nvidia->resources[RESOURCE_MEMORY]))
        *ret = (struct quota_amount){.unit = UNIT_MEMORY, .scale = nvidia->memory_factor};
    else if (streq(resource, nvidia->resources[RESOURCE_CORES]))
        *ret = (struct quota_amount){.unit = UNIT_CORES, .scale = 1};
    else if (streq(resource, nvidia->resources[RESOURCE_COUNT]))
        *ret = (struct quota_amount){.unit = UNIT_CARDS, .scale = WHOLE_CARD};
    else if (resource_profile(resource) && text_is_name(resource_profile(resource)))
        *ret = (struct quota_amount){.unit = FIRST_PARTITION_UNIT, .scale = 1};
    else
        return false;
    return true;
}

static int64_t read_amount(struct elastic_quota *quota, const json_t *spec, const char *list,
                           const char *resource, const struct quota_amount *amount)
{
    const json_t *value = json_at(spec, list, resource);
    if (!value)
        return NOT_NAMED;
    AUTO_FREE char *made = NULL;
    const char *text = quantity_text(value, &made);
    struct error err;
    int64_t milli;
    if (!text || quantity_parse_milli(text, &milli, &err) < 0 || milli < 0) {
        warning_add(
            &quota->warnings.faults,
            "spec.%s: %.100s is left out, since %.32s is negative, too large or no quantity", list,
            resource, text_or(text, "it"));
        return NOT_NAMED;
    }
    int64_t result = MOST_AMOUNT;
    if (milli / 1000 < MOST_AMOUNT / amount->scale)
        result = milli * amount->scale / 1000;
    bool is_memory = amount->unit == UNIT_NOMINAL || amount->unit == UNIT_MEMORY;
    if (is_memory && (text_ends(text, "Mi") || result >= MOST_LIKELY_MEMORY))
        warning_add(
            &quota->warnings.faults,
            "spec.%s: %.32s of %.100s is more than any cluster has; give a plain number of %s",
            list, text, resource, amount->unit == UNIT_NOMINAL ? "GB" : "MiB");
    return result;
}

static void add_amount(struct elastic_quota *quota, const json_t *spec, const char *resource,
                       struct quota_amount amount)
{
    amount.min = read_amount(quota, spec, "min", resource, &amount);
    amount.max = read_amount(quota, spec, "max", resource, &amount);
    if (amount.min == NOT_NAMED && amount.max == NOT_NAMED)
        return;
    if (amount.max != NOT_NAMED && amount.min > amount.max) {
        warning_add(&quota->warnings.faults,
                    "min is above max for %.100s (%s and %s), so only max is guaranteed", resource,
                    amount_text(quota_amount_value(&amount, amount.min)).text,
                    amount_text(quota_amount_value(&amount, amount.max)).text);
        amount.min = amount.max;
    }
    amount.resource = xstrdup(resource);
    *APPEND(quota->amounts, quota->n_amounts) = amount;
}

static void read_amounts(struct elastic_quota *quota, const json_t *spec,
                         const struct settings *settings)
{
    static const char *const lists[] = {"min", "max"};
    AUTO(buf) ignored = {0};
    for (size_t i = 0; i < LENGTH(lists); i++) {
        json_t *list = json_at(spec, lists[i]), *value;
        const char *resource;
        if (list && !json_is_object(list) && !json_is_null(list))
            warning_add(&quota->warnings.faults, "spec.%s is no list of resources", lists[i]);
        json_object_foreach (list, resource, value) {
            struct quota_amount amount;
            if (i && json_at(spec, lists[0], resource))
                continue;
            if (find_unit(resource, settings, &amount))
                add_amount(quota, spec, resource, amount);
            else
                buf_join(&ignored, ", ", resource);
        }
    }
    if (ignored.length)
        warning_add(&quota->warnings.hints,
                    "only GPU resources are budgeted, so these are ignored: %s",
                    buf_text(&ignored));
}

static uint64_t fingerprint_of(const struct elastic_quota *quota)
{
    uint64_t hash = hash_strings(hash_text((uint64_t)quota->since, quota->uid), &quota->namespaces);
    for (size_t i = 0; i < quota->n_amounts; i++)
        hash = HASH_ALL(hash_text(hash, quota->amounts[i].resource), quota->amounts[i].min,
                        quota->amounts[i].max);
    return hash_strings(hash_strings(hash, &quota->warnings.faults), &quota->warnings.hints);
}

void elastic_quota_read(struct elastic_quota *quota, const struct quota_spelling *spelling,
                        const char *namespace, const char *name, const json_t *object,
                        const struct settings *settings)
{
    quota->spelling = spelling;
    quota->namespace = xstrdup(namespace);
    quota->name = xstrdup(name);
    set_string(&quota->uid, json_text_at(object, "metadata", "uid"));
    quota->since = timestamp_parse(json_text_at(object, "metadata", "creationTimestamp"));
    spelling->read(quota, object, settings);
    if (quota->namespaces.count)
        read_amounts(quota, json_at(object, "spec"), settings);
    quota->fingerprint = fingerprint_of(quota);
}

void elastic_quota_done(struct elastic_quota *quota)
{
    for (size_t i = 0; i < quota->n_amounts; i++)
        free(quota->amounts[i].resource);
    free(quota->amounts);
    free(quota->namespace);
    free(quota->name);
    free(quota->uid);
    strings_done(&quota->namespaces);
    warnings_done(&quota->warnings);
    *quota = (struct elastic_quota){0};
}

struct amount_text amount_text(double value)
{
    struct amount_text result;
    char *end = result.text + snprintf(result.text, sizeof result.text, "%.3f", value);
    while (end[-1] == '0')
        *--end = 0;
    if (end[-1] == '.')
        end[-1] = 0;
    return result;
}
