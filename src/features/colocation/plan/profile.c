#include "features/colocation/plan/profile.h"

#include <inttypes.h>

#include "core/request.h"
#include "features/colocation/model/node_state.h"
#include "features/colocation/plan/pod_merge.h"
#include "features/colocation/plan/translate.h"
#include "vendor/nvidia/public/settings.h"

#define LABEL_PRIORITY "koordinator.sh/priority"

/* Returns the profile's probability in percent, or -1 if it is invalid. */
static int64_t probability_of(const json_t *profile)
{
    const json_t *value = json_at(profile, "spec", "probability");
    if (!value)
        return 100;
    const char *text = json_string_value(value);
    int64_t percent = -1;
    if (json_is_integer(value)) {
        percent = json_integer_value(value);
    } else if (text && text_ends(text, "%")) {
        AUTO_FREE char *digits = xstrndup(text, strlen(text) - 1);
        text_to_int(digits, 0, 100, &percent);
    }
    if (percent < 0 || percent > 100)
        return -1;
    return percent;
}

int colocation_profile_check(const json_t *profile, struct error *err)
{
    static const char *const selectors[] = {"selector", "namespaceSelector"};
    const json_t *patch = json_at(profile, "spec", "patch");
    for (size_t i = 0; i < LENGTH(selectors); i++) {
        AUTO(selector) selector = {0};
        json_t *object = json_at(profile, "spec", selectors[i]);
        if (object && colocation_read_selector(&selector, object, err) < 0)
            return error_wrap(err, "%s", selectors[i]);
    }
    if (probability_of(profile) < 0)
        return error_set(err, "probability: must be 0 to 100, or \"0%%\" to \"100%%\"");
    if (patch && !json_is_object(patch))
        return error_set(err, "patch: expected an object");
    return 0;
}

static bool selects(const json_t *object, const char *labels)
{
    AUTO(selector) selector = {0};
    selector_read(&selector, object);
    return selector_matches(&selector, labels);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void find_matches(const struct colocation_profile_input *input, const json_t *pod,
                         struct strings *names)
{
    AUTO_FREE char *labels = labels_join(json_at(pod, "metadata", "labels"));
    const char *name;
    json_t *profile;
    struct error ignored;
    json_object_foreach ((json_t *)input->profiles, name, profile)
        if (selects(json_at(profile, "spec", "selector"), labels) &&
            selects(json_at(profile, "spec", "namespaceSelector"), input->namespace_labels) &&
            colocation_profile_check(profile, &ignored) == 0)
            strings_add(names, name);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
}

/* `section` is "labels" or "annotations". Takes `value`. */
static void set_metadata(json_t *pod, const char *section, const char *key, json_t *value)
{
    json_object_set_new(pod_need_object(pod_need_object(pod, "metadata"), section), key, value);
}

static void edit_metadata(json_t *pod, const char *section, const json_t *values,
                          const json_t *key_mapping)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)values, key, value)
        set_metadata(pod, section, key, json_incref(value));
    json_object_foreach ((json_t *)key_mapping, key, value)
        if (json_is_string(value) && json_at(pod, "metadata", section, key))
            set_metadata(pod, section, json_string_value(value),
                         json_incref(json_at(pod, "metadata", section, key)));
}

static const char *nonempty_text(const json_t *spec, const char *key)
{
    const char *text = json_text_at(spec, key);
    if (!text || !*text)
        return NULL;
    return text;
}

static int set_priority(const struct colocation_profile_input *input, const char *name,
                        json_t *spec, struct error *err)
{
    const json_t *priority_class = json_at(input->priority_classes, name);
    const char *policy = json_text_at(priority_class, "preemptionPolicy");
    if (!priority_class)
        return error_set(err, "priorityClassName: there is no PriorityClass %.100s", name);
    json_object_update_new(spec, json_pack("{ss sI ss}", "priorityClassName", name, "priority",
                                           json_int_at(priority_class, "value"), "preemptionPolicy",
                                           text_or(policy, "PreemptLowerPriority")));
    return 0;
}

static int apply_profile(const struct colocation_profile_input *input, const json_t *profile,
                         json_t *pod, struct error *err)
{
    edit_metadata(pod, "labels", json_at(profile, "labels"), json_at(profile, "labelKeysMapping"));
    edit_metadata(pod, "annotations", json_at(profile, "annotations"),
                  json_at(profile, "annotationKeysMapping"));
    const char *key;
    json_t *suffix;
    json_object_foreach (json_at(profile, "labelSuffixes"), key, suffix) {
        const char *old = json_text_at(pod, "metadata", "labels", key);
        if (old && json_is_string(suffix))
            set_metadata(pod, "labels", key, json_sprintf("%s%s", old, json_string_value(suffix)));
    }
    json_t *spec = pod_need_object(pod, "spec"),
           *priority = json_at(profile, "koordinatorPriority");
    const char *priority_class = nonempty_text(profile, "priorityClassName");
    if (nonempty_text(profile, "schedulerName"))
        json_object_set(spec, "schedulerName", json_at(profile, "schedulerName"));
    if (nonempty_text(profile, "qosClass"))
        set_metadata(pod, "labels", LABEL_QOS, json_incref(json_at(profile, "qosClass")));
    if (priority_class && set_priority(input, priority_class, spec, err) < 0)
        return -1;
    if (json_is_integer(priority))
        set_metadata(pod, "labels", LABEL_PRIORITY,
                     json_sprintf("%" PRId64, (int64_t)json_integer_value(priority)));
    if (pod_merge_patch(pod, json_at(profile, "patch"), err) < 0)
        return error_wrap(err, "patch");
    return 0;
}

static void translate(const struct colocation_profile_input *input, json_t *pod, bool states_zero)
{
    enum koord_tier tier = pod_qos_read(pod).tier;
    if (tier != TIER_BATCH && tier != TIER_MID)
        return;
    struct namespace_rules rules =
        namespace_rules_read(input->quotas, input->limit_ranges, input->namespace);
    rules.needs_stated |= states_zero;
    translate_cpu_memory(pod, tier, &rules);
    if (namespace_rules_refuse_zero(&rules) && input->warnings)
        strings_add(input->warnings,
                    "a LimitRange of the namespace has a min or a maxLimitRequestRatio for cpu or "
                    "memory, so this borrower keeps a request, and its CPU is not suppressed");
}

int colocation_profiles_apply(const struct colocation_profile_input *input, json_t *pod,
                              struct error *err)
{
    AUTO(strings) names = {0};
    AUTO(buf) matched = {0};
    strings_split(&names, json_text_at(pod, "metadata", "annotations", POD_PROFILES));
    bool is_first_pass = !names.count, keep_resources = input->keep_resources;
    bool states_zero = false;
    if (is_first_pass)
        find_matches(input, pod, &names);
    for (size_t i = 0; i < names.count; i++) {
        const json_t *profile = json_at(input->profiles, names.items[i]);
        if (!profile)
            continue;
        buf_join(&matched, ",", names.items[i]);
        keep_resources |=
            json_at(profile, "metadata", "annotations", PROFILE_KEEPS_RESOURCES) != NULL;
        states_zero |=
            streq(json_text_at(profile, "metadata", "annotations", PROFILE_STATES_ZERO), "true");
        if (is_first_pass && input->roll(input->arg) < probability_of(profile) &&
            apply_profile(input, json_at(profile, "spec"), pod, err) < 0)
            return error_wrap(err, "ClusterColocationProfile %.100s", names.items[i]);
    }
    if (matched.length)
        set_metadata(pod, "annotations", POD_PROFILES, json_string(matched.data));
    if (matched.length && !keep_resources)
        translate(input, pod, states_zero);
    return 0;
}

static bool any_container_requests(const json_t *spec, const char *name)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (koord_amount_at(json_at(walk.container, "resources", "requests"), name) > 0 ||
            koord_amount_at(json_at(walk.container, "resources", "limits"), name) > 0)
            return true;
    return false;
}

int pod_qos_check(const json_t *pod, const struct settings *settings, struct error *err)
{
    const json_t *spec = json_at(pod, "spec");
    struct pod_qos stated = pod_qos_read(pod);
    enum koord_qos qos = stated.labelled;
    enum koord_tier tier = stated.stated_tier;
    for (size_t i = BATCH_CPU; i <= BATCH_MEMORY; i++)
        if (qos != QOS_BE && any_container_requests(spec, koord_resource_names[i]))
            return error_set(err, "a pod that requests %s needs the label " LABEL_QOS ": BE",
                             koord_resource_names[i]);
    /* A pod that asks for a GPU needs no tier, because the label alone lets it borrow GPU time. */
    bool may_lack_tier =
        any_container_requests(spec, nvidia_settings(settings)->resources[RESOURCE_COUNT]) ||
        json_array_size(json_at(spec, "resourceClaims"));
    if (qos == QOS_BE && (tier == TIER_PROD || (tier == TIER_NONE && !may_lack_tier)))
        return error_set(err, LABEL_QOS ": BE needs the priority class koord-mid, koord-batch or "
                                        "koord-free, by spec.priority or the label " LABEL_TIER);
    if (qos == QOS_LSR && tier != TIER_PROD)
        return error_set(err, LABEL_QOS ": LSR needs the priority class koord-prod, by a "
                                        "spec.priority of 9000 to 9999 or the label " LABEL_TIER);
    int64_t cpu = cpu_memory_of_pod(spec).cpu;
    if ((qos == QOS_LSR || qos == QOS_LSE) && (!cpu || cpu % 1000))
        return error_set(err, LABEL_QOS ": %s needs a request for whole CPUs, not %" PRId64 "m",
                         koord_qos_name(qos), cpu);
    return 0;
}

/* Returns the first of the immutable labels that differs, or NULL. */
static const char *find_changed_label(const json_t *old, const json_t *pod)
{
    struct pod_qos before = pod_qos_read(old), after = pod_qos_read(pod);
    if (before.labelled != after.labelled)
        return LABEL_QOS;
    if (before.stated_tier != after.stated_tier)
        return LABEL_TIER;
    if (!streq(json_text_at(old, "metadata", "labels", LABEL_PRIORITY),
               json_text_at(pod, "metadata", "labels", LABEL_PRIORITY)))
        return LABEL_PRIORITY;
    return NULL;
}

int pod_qos_check_update(const json_t *old, const json_t *pod, struct error *err)
{
    const char *changed = find_changed_label(old, pod);
    if (changed)
        return error_set(err, "the label %s of a pod cannot be changed", changed);
    return 0;
}
