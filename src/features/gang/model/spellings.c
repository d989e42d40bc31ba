#include "features/gang/model/spellings.h"

#include "base/duration.h"
#include "features/gang/model/names.h"

#define LABEL(key)                \
    {                             \
        "metadata", "labels", key \
    }
#define ANNOTATION(key)                \
    {                                  \
        "metadata", "annotations", key \
    }
#define KOORD_LABEL "pod-group.scheduling.sigs.k8s.io"

/* The first row that a pod has decides. Koordinator's three are in the order that it has. */
const struct gang_spelling gang_spellings[N_GANG_SOURCES] = {
    [GANG_OF_PLUGINS] = {.name_at = LABEL("scheduling.x-k8s.io/pod-group"),
                         .minimum_at = {"spec", "minMember"},
                         .api = "scheduling.x-k8s.io/v1alpha1",
                         .status = STATUS_OF_PLUGINS,
                         .timeout = 60},
    [GANG_OF_KOORDINATOR] = {.name_at = LABEL(KOORD_LABEL),
                             .minimum_at = {"spec", "minMember"},
                             .api = "scheduling.sigs.k8s.io/v1alpha1",
                             .status = STATUS_OF_PLUGINS,
                             .timeout = 600},
    [GANG_OF_KOORDINATOR_LABELS] = {.name_at = LABEL(KOORD_LABEL "/name"),
                                    .minimum_at = LABEL(KOORD_LABEL "/min-available"),
                                    .timeout = 600},
    [GANG_OF_KOORDINATOR_ANNOTATIONS] = {.name_at = ANNOTATION(KOORD_GANG "name"),
                                         .minimum_at = ANNOTATION(KOORD_GANG "min-available"),
                                         .timeout = 600},
    [GANG_OF_KUBERNETES] = {.name_at = {"spec", "schedulingGroup", "podGroupName"},
                            .minimum_at = {"spec", "schedulingPolicy", "gang", "minCount"},
                            .api = "scheduling.k8s.io/v1beta1",
                            .timeout = 300},
    [GANG_OF_VOLCANO] = {.name_at = ANNOTATION(VOLCANO_GROUP),
                         .minimum_at = {"spec", "minMember"},
                         .api = "scheduling.volcano.sh/v1beta1",
                         .status = STATUS_OF_VOLCANO,
                         .timeout = 60,
                         .scheduler = VOLCANO_SCHEDULER},
};

bool spelling_is_on(const struct gang_spelling *spelling, const struct settings *settings)
{
    return !spelling->scheduler || strings_has(&settings->other_schedulers, spelling->scheduler);
}

const struct gang_spelling *pod_gang_spelling(const json_t *pod, const struct settings *settings,
                                              const char **ret_name)
{
    for (size_t i = 0; i < N_GANG_SOURCES; i++) {
        *ret_name = json_string_value(json_follow(pod, gang_spellings[i].name_at));
        if (*ret_name && **ret_name && spelling_is_on(&gang_spellings[i], settings))
            return &gang_spellings[i];
    }
    return NULL;
}

const struct gang_spelling *pod_group_spelling(const json_t *object)
{
    const char *version = text_or(json_text_at(object, "apiVersion"), "");
    for (size_t i = 0; i < N_GANG_SOURCES; i++) {
        const char *api = gang_spellings[i].api;
        if (api && strncmp(api, version, strcspn(api, "/") + 1) == 0)
            return &gang_spellings[i];
    }
    return NULL;
}

static const char *last_key(const char *const *keys)
{
    while (keys[1])
        keys++;
    return *keys;
}

static int read_minimum(int32_t *ret, const struct gang_spelling *spelling, const json_t *object,
                        struct error *err)
{
    const json_t *value = json_follow(object, spelling->minimum_at);
    const char *key = last_key(spelling->minimum_at);
    if (!value && !spelling->api) /* Koordinator takes the annotation beside its old label too */
        value = json_at(object, "metadata", "annotations", KOORD_GANG "min-available");
    if (!value && !spelling->api)
        return error_set(err, "%s is missing", key);
    int64_t minimum = json_integer_value(value); /* a PodGroup without one asks for no gang */
    AUTO_FREE char *text = xstrdup(text_or(json_string_value(value), ""));
    bool is_number = !value || json_is_integer(value) ||
                     text_to_int(text_trim(text), INT64_MIN, INT64_MAX, &minimum);
    if (!is_number || minimum < 0 || minimum > MOST_MEMBERS)
        return error_set(err, "%s must be a whole number from 1 to %d", key, MOST_MEMBERS);
    *ret = (int32_t)max64(minimum, 1);
    return 0;
}

static const char *waiting_time(const json_t *object)
{
    return json_text_at(object, "metadata", "annotations", KOORD_GANG "waiting-time");
}

int gang_terms_read(struct gang_terms *ret, const struct gang_spelling *spelling,
                    const json_t *object, struct error *err)
{
    int32_t timeout =
        (int32_t)min64(max64(json_int_at(object, "spec", "scheduleTimeoutSeconds"), 0), INT32_MAX);
    if (!spelling->api && waiting_time(object) && !duration_parse(waiting_time(object), &timeout))
        timeout = 0;
    *ret = (struct gang_terms){.timeout = timeout > 0 ? timeout : spelling->timeout};
    return read_minimum(&ret->minimum, spelling, object, err);
}

static const struct ignored_field {
    const char *key, *usual, *effect;
} ignored_fields[] = {
    {"minTaskMember", NULL, "only minMember counts"},
    {"subGroupPolicy", NULL, "only minMember counts"},
    {"networkTopology", NULL, "use node selectors or pod affinity"},
    {"schedulingConstraints", NULL, "use node selectors or pod affinity"},
    {"queue", "default", "a team's budget is its namespace's ElasticQuota"},
    {"priorityClassName", "", "the pods' own priority counts"},
};

static void add_sentence(struct strings *out, const char *field, const char *effect)
{
    AUTO_FREE char *text = xprintf("%s is ignored: %s", field, effect);
    strings_add(out, text);
}

static bool is_set(const json_t *value, const char *usual)
{
    if (json_is_string(value))
        return !streq(json_string_value(value), usual);
    return json_object_size(value) || json_array_size(value);
}

void pod_group_list_ignored(struct strings *out, const json_t *object)
{
    for (size_t i = 0; i < LENGTH(ignored_fields); i++) {
        AUTO_FREE char *field = xprintf("spec.%s", ignored_fields[i].key);
        if (is_set(json_at(object, "spec", ignored_fields[i].key), ignored_fields[i].usual))
            add_sentence(out, field, ignored_fields[i].effect);
    }
    const json_t *mode = json_at(object, "spec", "disruptionMode");
    if (streq(json_string_value(mode), "PodGroup") || json_at(mode, "all"))
        add_sentence(out, "spec.disruptionMode", "members above the minimum are evicted alone");
    annotations_list_ignored(out, object, text_or(json_text_at(object, "metadata", "name"), ""));
}

/* `groups` is a JSON list of "NAMESPACE/NAME", or NULL. */
static bool names_other_gang(const char *groups, const char *name)
{
    AUTO_FREE char *own = xprintf("/%s\"", name);
    return groups && (strchr(groups, ',') || (strchr(groups, '/') && !strstr(groups, own)));
}

void annotations_list_ignored(struct strings *out, const json_t *object, const char *name)
{
    static const struct ignored_field annotations[] = {
        {KOORD_GANG "mode", "Strict", "one member's failure releases the others"},
        {KOORD_GANG "match-policy", "once-satisfied", "once the gang has run, members go alone"},
        {KOORD_LABEL "/match-policy", "once-satisfied", "once the gang has run, members go alone"},
        {KOORD_GANG "network-topology-spec", "", "use node selectors or pod affinity"},
        {"scheduling.volcano.sh/queue-name", "default",
         "a team's budget is its namespace's ElasticQuota"},
    };
    const json_t *all = json_at(object, "metadata", "annotations");
    for (size_t i = 0; i < LENGTH(annotations); i++)
        if (is_set(json_at(all, annotations[i].key), annotations[i].usual))
            add_sentence(out, annotations[i].key, annotations[i].effect);
    if (names_other_gang(json_text_at(all, KOORD_GANG "groups"), name))
        add_sentence(out, KOORD_GANG "groups", "each gang starts by itself");
    int32_t seconds;
    if (waiting_time(object) && !duration_parse(waiting_time(object), &seconds))
        add_sentence(out, KOORD_GANG "waiting-time", "it is no duration, such as 30s");
}
