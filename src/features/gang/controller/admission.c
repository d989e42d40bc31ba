/* Tells admission which pods are members, and warns of what is not honoured. */
#include "features/gang/controller/controller.h"
#include "features/gang/model/names.h"

bool gang_is_named(const void *arg, const json_t *pod)
{
    const struct gang_controller *controller = arg;
    const char *name;
    return pod_gang_spelling(pod, &controller->control->settings, &name);
}

/* Spellings of other schedulers that make no gang here. */
static const struct unread_spelling {
    const char *at[4], *remedy;
} unread_spellings[] = {
    {{"spec", "workloadRef"}, "use spec.schedulingGroup, or a PodGroup of scheduling.x-k8s.io"},
    {{"metadata", "annotations", "pod-group-name"}, "use a PodGroup of scheduling.x-k8s.io"},
    {{"metadata", "annotations", VOLCANO_GROUP},
     "add " VOLCANO_SCHEDULER " to the setting otherSchedulerNames"},
    {{"metadata", "annotations", "scheduling.volcano.sh/group-min-member"},
     "make a PodGroup, and name it in " VOLCANO_GROUP},
};

static void add_faults(struct warnings *warnings, const struct strings *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        warning_add(&warnings->faults, "%s", texts->items[i]);
}

static void check_terms(struct warnings *warnings, const struct gang_spelling *spelling,
                        const json_t *object)
{
    struct gang_terms terms;
    struct error err;
    if (gang_terms_read(&terms, spelling, object, &err) < 0)
        warning_add(&warnings->faults, "%s, so the gang's pods wait", err.text);
}

static void check_loner(struct warnings *warnings, const json_t *pod)
{
    for (size_t i = 0; i < LENGTH(unread_spellings); i++) {
        const char *const *at = unread_spellings[i].at;
        if (json_follow(pod, at))
            warning_add(&warnings->faults, "%s makes no gang, so the pod is placed alone; %s",
                        text_or(at[2], at[1]), unread_spellings[i].remedy);
    }
}

static bool has_preferences(const json_t *spec)
{
    const char *kind;
    json_t *affinity;
    json_object_foreach (json_at(spec, "affinity"), kind, affinity)
        if (json_array_size(json_at(affinity, "preferredDuringSchedulingIgnoredDuringExecution")))
            return true;
    return false;
}

static void check_pod(struct warnings *warnings, const json_t *pod, const struct settings *settings)
{
    const char *name;
    const struct gang_spelling *spelling = pod_gang_spelling(pod, settings, &name);
    if (!admission_is_ours(json_at(pod, "spec"), settings))
        return;
    if (!spelling) {
        check_loner(warnings, pod);
        return;
    }
    AUTO(strings) ignored = {0};
    annotations_list_ignored(&ignored, pod, name);
    add_faults(warnings, &ignored);
    if (!spelling->api)
        check_terms(warnings, spelling, pod);
    if (has_preferences(json_at(pod, "spec")))
        warning_add(&warnings->hints, "a preferred affinity is not weighed when a gang is bound; "
                                      "a required one is honoured");
}

void gang_find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                        const struct settings *settings)
{
    if (streq(kind, "Pod"))
        check_pod(warnings, object, settings);
    const struct gang_spelling *spelling = pod_group_spelling(object);
    if (!streq(kind, "PodGroup") || !spelling || !spelling_is_on(spelling, settings))
        return;
    AUTO(strings) ignored = {0};
    pod_group_list_ignored(&ignored, object);
    add_faults(warnings, &ignored);
    check_terms(warnings, spelling, object);
}
