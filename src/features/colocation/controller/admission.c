/* Follows the objects that profiles need, and applies plan/profile.h and translate.h to pods. */
#include "control/pod_admission.h"
#include "control/webhook_scope.h"
#include "features/colocation/controller/controller.h"
#include "features/colocation/plan/profile.h"
#include "features/colocation/plan/translate.h"
#include "net/loop.h"

#define KOORD_SCHEDULER "koord-scheduler"

enum { SCOPE_CHECK_MS = 500 };

static const struct field_mask profile_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP_IN("annotations", KEEP(PROFILE_KEEPS_RESOURCES))),
    KEEP("spec"),
    {0},
};

static const struct field_mask priority_class_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion")),
    KEEP("value"),
    KEEP("preemptionPolicy"),
    {0},
};

static const struct field_mask namespace_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion"), KEEP("labels")), {0}};

/*
 * The webhook needs to see ordinary pods only if a profile exists, or if kerf takes all pods of
 * koord-scheduler. It also sees them once the ConfigMap enables lending. Otherwise a pod that is
 * applied together with its profile could slip by while the webhook's configuration changes.
 */
static void choose_scope(const struct colocation_controller *controller)
{
    if (!informer_is_synced(controller->profiles) || !informer_is_synced(controller->config_map))
        return;
    bool in_use = json_object_size(informer_store(controller->profiles)) ||
                  controller->cluster_lends || controller->koord_pods == KOORD_PODS_ALL;
    /* A second settings file can name resources, or set overwriteEnv, unknown to the chart. */
    bool chart_is_unaware = controller->control->options.config_files.count > 1;
    if (in_use || chart_is_unaware)
        serving_cert_set_scope(controller->control->serving_cert, SCOPE_ALL_PODS);
    else
        serving_cert_set_scope(controller->control->serving_cert, SCOPE_NARROW);
}

static void check_scope(void *arg)
{
    const struct colocation_controller *controller = arg;
    choose_scope(controller);
    timer_set(controller->scope_check, SCOPE_CHECK_MS);
}

static void profile_changed(void *arg, const char *name, json_t *profile)
{
    struct colocation_controller *controller = arg;
    choose_scope(controller);
    struct error err;
    if (profile && colocation_profile_check(profile, &err) < 0 &&
        control_is_leading(controller->control))
        event_raise(&controller->control->kube,
                    (struct object_ref){"config.koordinator.sh/v1alpha1/ClusterColocationProfile",
                                        NULL, name, json_text_at(profile, "metadata", "uid")},
                    true, "InvalidProfile", "the profile applies to no pod: %s", err.text);
}

static void profiles_synced(void *controller)
{
    choose_scope(controller);
}

static void namespace_changed(void *arg, const char *name, json_t *object)
{
    struct colocation_controller *controller = arg;
    if (!object) {
        json_object_del(controller->namespace_labels, name);
        return;
    }
    AUTO_FREE char *labels = labels_join(json_at(object, "metadata", "labels"));
    json_object_set_new(controller->namespace_labels, name, json_pack("s?", labels));
}

static void each_namespace_key(void *arg, informer_key_fn *visit, void *context)
{
    const struct colocation_controller *controller = arg;
    const char *name;
    json_t *labels;
    json_object_foreach (controller->namespace_labels, name, labels)
        visit(context, name);
}

void colocation_admission_start(struct colocation_controller *controller)
{
    struct informer_spec profiles = {
        .query = {"/apis/config.koordinator.sh/v1alpha1/clustercolocationprofiles", NULL,
                  profile_mask},
        .is_store = true,
        .changed = profile_changed,
        .synced = profiles_synced,
        .arg = controller,
    };
    struct informer_spec priority_classes = {
        .query = {"/apis/scheduling.k8s.io/v1/priorityclasses", NULL, priority_class_mask},
        .is_store = true,
    };
    struct informer_spec namespaces = {
        .query = {"/api/v1/namespaces", NULL, namespace_mask},
        .changed = namespace_changed,
        .each_key = each_namespace_key,
        .arg = controller,
    };
    struct kube *kube = &controller->control->kube;
    controller->namespace_labels = json_object();
    controller->profiles = informer_start(kube, &profiles);
    controller->priority_classes = informer_start(kube, &priority_classes);
    informer_start(kube, &namespaces);
    controller->scope_check = timer_new(check_scope, controller);
    timer_set(controller->scope_check, 0);
}

static unsigned roll_percent(UNUSED void *arg)
{
    return arc4random_uniform(100);
}

static int admit_gpus(const struct colocation_controller *controller, json_t *pod,
                      struct error *err)
{
    json_t *spec = json_at(pod, "spec");
    const struct settings *settings = &controller->control->settings;
    if (streq(json_text_at(spec, "schedulerName"), KOORD_SCHEDULER) &&
        (controller->koord_pods == KOORD_PODS_ALL ||
         (controller->koord_pods == KOORD_PODS_GPU &&
          (translate_names_gpus(spec) || control_sees_group(controller->control, pod)))))
        json_object_set_new(spec, "schedulerName", json_string(settings->scheduler_name));
    if (!admission_is_ours(spec, settings))
        return 0;
    return translate_gpus(spec, settings, err);
}

int colocation_mutate(void *state, struct admission_request *admission, struct error *err)
{
    const struct colocation_controller *controller = state;
    if (!streq(admission->kind, "Pod") || !streq(admission->operation, "CREATE") ||
        !json_is_object(json_at(admission->object, "spec")))
        return 0;
    struct colocation_profile_input input = {
        .profiles = informer_store(controller->profiles),
        .priority_classes = informer_store(controller->priority_classes),
        .namespace_labels =
            json_text_at(controller->namespace_labels, text_or(admission->namespace, "")),
        .keep_resources = controller->keep_resources,
        .roll = roll_percent};
    if (colocation_profiles_apply(&input, admission->object, err) < 0)
        return -1;
    translate_annotate_batch(admission->object);
    return admit_gpus(controller, admission->object, err);
}

int colocation_validate(void *state, struct admission_request *admission, struct error *err)
{
    const struct colocation_controller *controller = state;
    if (!streq(admission->kind, "Pod"))
        return 0;
    if (admission->old)
        return pod_qos_check_update(admission->old, admission->object, err);
    return pod_qos_check(admission->object, &controller->control->settings, err);
}
