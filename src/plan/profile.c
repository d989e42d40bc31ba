#include "plan/profile.h"

#include <inttypes.h>

#include "model/request.h"
#include "model/site.h"
#include "plan/pod_merge.h"
#include "plan/respell.h"

#define LABEL_RANK "koordinator.sh/priority"

/* Percent, or -1. */
static int64_t probability_of(const json_t *profile)
{
    const json_t *value = json_at(profile, "spec", "probability");
    const char *text = json_string_value(value);
    AUTO_FREE char *digits = text && text_ends(text, "%") ? xstrndup(text, strlen(text) - 1) : NULL;
    int64_t percent = !value ? 100 : json_is_integer(value) ? json_integer_value(value) : -1;
    if (digits)
        text_to_int(digits, 0, 100, &percent);
    return percent >= 0 && percent <= 100 ? percent : -1;
}

int profile_check(const json_t *profile, struct error *err)
{
    static const char *const selectors[] = {"selector", "namespaceSelector"};
    const json_t *patch = json_at(profile, "spec", "patch");
    for (size_t i = 0; i < LENGTH(selectors); i++) {
        AUTO(selector) selector = {0};
        json_t *object = json_at(profile, "spec", selectors[i]);
        if (object && selector_read_checked(&selector, object, err) < 0)
            return error_wrap(err, "%s", selectors[i]);
    }
    if (probability_of(profile) < 0)
        return error_set(err, "probability: must be 0 to 100, or \"0%%\" to \"100%%\"");
    return patch && !json_is_object(patch) ? error_set(err, "patch: expected an object") : 0;
}

static bool selects(const json_t *object, const char *labels)
{
    AUTO(selector) selector = {0};
    selector_read(&selector, object);
    return selector_matches(&selector, labels);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void match(const struct profile_input *input, const json_t *pod, struct strings *names)
{
    AUTO_FREE char *labels = labels_join(json_at(pod, "metadata", "labels"));
    const char *name;
    json_t *profile;
    struct error ignored;
    json_object_foreach ((json_t *)input->profiles, name, profile)
        if (selects(json_at(profile, "spec", "selector"), labels) &&
            selects(json_at(profile, "spec", "namespaceSelector"), input->namespace_labels) &&
            profile_check(profile, &ignored) == 0)
            strings_add(names, name);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, by_name);
}

/* `part` is "labels" or "annotations". Takes `value`. */
static void put(json_t *pod, const char *part, const char *key, json_t *value)
{
    json_object_set_new(pod_part(pod_part(pod, "metadata"), part), key, value);
}

static void edit_metadata(json_t *pod, const char *part, const json_t *values, const json_t *copies)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)values, key, value)
        put(pod, part, key, json_incref(value));
    json_object_foreach ((json_t *)copies, key, value)
        if (json_is_string(value) && json_at(pod, "metadata", part, key))
            put(pod, part, json_string_value(value),
                json_incref(json_at(pod, "metadata", part, key)));
}

static const char *setting(const json_t *spec, const char *key)
{
    const char *text = json_text_at(spec, key);
    return text && *text ? text : NULL;
}

static int set_priority(const struct profile_input *input, const char *name, json_t *spec,
                        struct error *err)
{
    const json_t *class = json_at(input->priority_classes, name);
    const char *policy = json_text_at(class, "preemptionPolicy");
    if (!class)
        return error_set(err, "priorityClassName: there is no PriorityClass %.100s", name);
    json_object_update_new(spec, json_pack("{ss sI ss}", "priorityClassName", name, "priority",
                                           json_int_at(class, "value"), "preemptionPolicy",
                                           policy ? policy : "PreemptLowerPriority"));
    return 0;
}

static int apply(const struct profile_input *input, const json_t *profile, json_t *pod,
                 struct error *err)
{
    edit_metadata(pod, "labels", json_at(profile, "labels"), json_at(profile, "labelKeysMapping"));
    edit_metadata(pod, "annotations", json_at(profile, "annotations"),
                  json_at(profile, "annotationKeysMapping"));
    const char *key;
    json_t *suffix;
    json_object_foreach (json_at(profile, "labelSuffixes"), key, suffix) {
        const char *old = json_text_at(pod, "metadata", "labels", key);
        if (old && json_is_string(suffix))
            put(pod, "labels", key, json_sprintf("%s%s", old, json_string_value(suffix)));
    }
    json_t *spec = pod_part(pod, "spec"), *rank = json_at(profile, "koordinatorPriority");
    const char *class = setting(profile, "priorityClassName");
    if (setting(profile, "schedulerName"))
        json_object_set(spec, "schedulerName", json_at(profile, "schedulerName"));
    if (setting(profile, "qosClass"))
        put(pod, "labels", LABEL_QOS, json_incref(json_at(profile, "qosClass")));
    if (class && set_priority(input, class, spec, err) < 0)
        return -1;
    if (json_is_integer(rank))
        put(pod, "labels", LABEL_RANK, json_sprintf("%" PRId64, (int64_t)json_integer_value(rank)));
    return pod_merge(pod, json_at(profile, "patch"), err) < 0 ? error_wrap(err, "patch") : 0;
}

int profiles_apply(const struct profile_input *input, json_t *pod, struct error *err)
{
    AUTO(strings) names = {0};
    AUTO(buf) mark = {0};
    strings_split(&names, json_text_at(pod, "metadata", "annotations", POD_PROFILES));
    bool is_first_pass = !names.count, keep_resources = input->keep_resources;
    if (is_first_pass)
        match(input, pod, &names);
    for (size_t i = 0; i < names.count; i++) {
        const json_t *profile = json_at(input->profiles, names.items[i]);
        if (!profile)
            continue;
        buf_join(&mark, ",", names.items[i]);
        keep_resources |=
            json_at(profile, "metadata", "annotations", PROFILE_KEEPS_RESOURCES) != NULL;
        if (is_first_pass && input->roll(input->arg) < probability_of(profile) &&
            apply(input, json_at(profile, "spec"), pod, err) < 0)
            return error_wrap(err, "ClusterColocationProfile %.100s", names.items[i]);
    }
    if (mark.length)
        put(pod, "annotations", POD_PROFILES, json_string(mark.data));
    if (mark.length && !keep_resources)
        respell_host(json_at(pod, "spec"), classes_read(pod).tier);
    return 0;
}

static bool any_container_requests(const json_t *spec, const char *name)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (amount_at(json_at(walk.container, "resources", "requests"), name) > 0 ||
            amount_at(json_at(walk.container, "resources", "limits"), name) > 0)
            return true;
    return false;
}

int classes_check(const json_t *pod, const struct settings *settings, struct error *err)
{
    const json_t *spec = json_at(pod, "spec");
    struct classes classes = classes_read(pod);
    enum qos qos = classes.labelled_qos;
    enum tier tier = classes.explicit_tier;
    for (size_t i = BATCH_CPU; i <= BATCH_MEMORY; i++)
        if (qos != QOS_BE && any_container_requests(spec, offered_names[i]))
            return error_set(err, "a pod that requests %s needs the label " LABEL_QOS ": BE",
                             offered_names[i]);
    /* The label alone is enough to borrow GPU time. */
    bool may_lack_tier = any_container_requests(spec, settings->resources[RESOURCE_COUNT]);
    if (qos == QOS_BE && (tier == TIER_PROD || (tier == TIER_NONE && !may_lack_tier)))
        return error_set(err, LABEL_QOS ": BE needs the priority class koord-mid, koord-batch or "
                                        "koord-free, by spec.priority or the label " LABEL_TIER);
    if (qos == QOS_LSR && tier != TIER_PROD)
        return error_set(err, LABEL_QOS ": LSR needs the priority class koord-prod, by a "
                                        "spec.priority of 9000 to 9999 or the label " LABEL_TIER);
    int64_t cpu = host_of_pod(spec).cpu;
    if ((qos == QOS_LSR || qos == QOS_LSE) && (!cpu || cpu % 1000))
        return error_set(err, LABEL_QOS ": %s needs a request for whole CPUs, not %" PRId64 "m",
                         qos_name(qos), cpu);
    return 0;
}

int classes_check_update(const json_t *old, const json_t *pod, struct error *err)
{
    struct classes before = classes_read(old), after = classes_read(pod);
    const char *changed = before.labelled_qos != after.labelled_qos     ? LABEL_QOS
                          : before.explicit_tier != after.explicit_tier ? LABEL_TIER
                          : !streq(json_text_at(old, "metadata", "labels", LABEL_RANK),
                                   json_text_at(pod, "metadata", "labels", LABEL_RANK))
                              ? LABEL_RANK
                              : NULL;
    return changed ? error_set(err, "the label %s of a pod cannot be changed", changed) : 0;
}
