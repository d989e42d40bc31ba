/* Follows the objects that profiles need, and applies plan/profile.h and translate.h to pods. */
#include <time.h>

#include "control/pod_admission.h"
#include "control/webhook_scope.h"
#include "features/colocation/controller/controller.h"
#include "features/colocation/plan/koord_scheduler.h"
#include "features/colocation/plan/profile.h"
#include "features/colocation/plan/translate.h"
#include "features/colocation/plan/unhonoured.h"
#include "net/loop.h"

enum { SCOPE_CHECK_MS = 500 };

static const struct field_mask profile_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP_IN("labels", KEEP(PROFILE_IS_MANAGED)),
            KEEP_IN("annotations", KEEP(PROFILE_KEEPS_RESOURCES), KEEP(PROFILE_STATES_ZERO))),
    KEEP("spec"),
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

static struct informer *start_store(struct kube *kube, struct kube_query query)
{
    return informer_start(kube, &(struct informer_spec){.query = query, .is_store = true});
}

/* Only profiles need the namespaces' rules, so a cluster with none is spared their memory. */
static void follow_namespace_rules(struct colocation_controller *controller)
{
    struct kube *kube = &controller->control->kube;
    if (controller->quotas)
        return;
    controller->quotas = start_store(
        kube, (struct kube_query){"/api/v1/resourcequotas", NULL, namespace_quota_mask});
    controller->limit_ranges =
        start_store(kube, (struct kube_query){"/api/v1/limitranges", NULL, limit_range_mask});
}

static void report_on_profile(struct kube *kube, const char *name, const json_t *profile)
{
    struct object_ref ref = {"config.koordinator.sh/v1alpha1/ClusterColocationProfile", NULL, name,
                             json_text_at(profile, "metadata", "uid")};
    struct error err;
    if (colocation_profile_check(profile, &err) < 0) {
        event_raise(kube, ref, true, "InvalidProfile", "the profile applies to no pod: %s",
                    err.text);
        return;
    }
    AUTO(warnings) found = {0};
    colocation_profile_warnings(&found, profile);
    AUTO(buf) text = {0};
    for (size_t i = 0; i < found.faults.count; i++)
        buf_join(&text, ". ", found.faults.items[i]);
    if (text.length)
        event_raise(kube, ref, true, "IgnoredField", "%s", text.data);
}

static void profile_changed(void *arg, const char *name, json_t *profile)
{
    struct colocation_controller *controller = arg;
    choose_scope(controller);
    if (!profile)
        return;
    follow_namespace_rules(controller);
    if (control_is_leading(controller->control))
        report_on_profile(&controller->control->kube, name, profile);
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
    struct informer_spec namespaces = {
        .query = {"/api/v1/namespaces", NULL, namespace_mask},
        .changed = namespace_changed,
        .each_key = each_namespace_key,
        .arg = controller,
    };
    struct kube *kube = &controller->control->kube;
    controller->namespace_labels = json_object();
    controller->profiles = informer_start(kube, &profiles);
    const char *named = "metadata.name=" KOORD_SCHEDULER;
    controller->koord_deployments = start_store(
        kube, (struct kube_query){"/apis/apps/v1/deployments", named, koord_deployment_mask});
    controller->koord_leases = start_store(
        kube, (struct kube_query){"/apis/coordination.k8s.io/v1/leases", named, koord_lease_mask});
    informer_start(kube, &namespaces);
    controller->scope_check = timer_new(check_scope, controller);
    timer_set(controller->scope_check, 0);
}

static unsigned roll_percent(UNUSED void *arg)
{
    return arc4random_uniform(100);
}

static bool knows_of_scheduler(const struct colocation_controller *controller)
{
    return controller->control->has_listed || (informer_is_synced(controller->koord_deployments) &&
                                               informer_is_synced(controller->koord_leases));
}

/* A replica that is starting is called too, and must not take the pods of a running scheduler. */
static bool is_installed(const struct colocation_controller *controller)
{
    if (!knows_of_scheduler(controller))
        return true;
    return koord_scheduler_is_installed(informer_store(controller->koord_deployments),
                                        informer_store(controller->koord_leases), time(NULL));
}

/* Whether kerf's scheduler takes a pod that names koord-scheduler, if it can serve all of it. */
static bool takes_pod(const struct colocation_controller *controller, const json_t *pod)
{
    if (controller->koord_pods == KOORD_PODS_NONE)
        return false;
    if (controller->koord_pods == KOORD_PODS_ALL)
        return true;
    if (controller->koord_pods == KOORD_PODS_AUTO && !is_installed(controller))
        return true;
    return translate_names_gpus(json_at(pod, "spec")) ||
           control_sees_group(controller->control, pod);
}

/* `device` is from koord_pod_other_device(). */
static void choose_scheduler(const struct colocation_controller *controller,
                             struct admission_request *admission, const char *device)
{
    json_t *spec = json_at(admission->object, "spec");
    if (!streq(json_text_at(spec, "schedulerName"), KOORD_SCHEDULER))
        return;
    if (!device && takes_pod(controller, admission->object)) {
        json_object_set_new(spec, "schedulerName",
                            json_string(controller->control->settings.scheduler_name));
        return;
    }
    if (is_installed(controller) || json_at(spec, "nodeName"))
        return;
    AUTO_FREE char *why = NULL;
    if (device)
        why = xprintf("kerf does not serve the device that it asks for by %.80s", device);
    warning_add(&admission->warnings,
                "the pod waits for " KOORD_SCHEDULER ", which is not installed: %s",
                text_or(why, "--koord-scheduler-pods keeps kerf from taking it"));
}

static int admit_gpus(const struct colocation_controller *controller,
                      struct admission_request *admission, struct error *err)
{
    json_t *spec = json_at(admission->object, "spec");
    const struct settings *settings = &controller->control->settings;
    const char *device = koord_pod_other_device(spec);
    choose_scheduler(controller, admission, device);
    if (!admission_is_ours(spec, settings))
        return 0;
    if (!device)
        return translate_gpus(spec, settings, err);
    warning_add(&admission->warnings,
                "kerf allocates none of Koordinator's resources to this pod, because it does not "
                "serve the device that the pod asks for by %.80s; name " KOORD_SCHEDULER,
                device);
    return 0;
}

bool colocation_awaits_objects(const void *state, const struct admission_request *admission)
{
    const struct colocation_controller *controller = state;
    if (!streq(admission->kind, "Pod"))
        return false;
    if (streq(json_text_at(admission->object, "spec", "schedulerName"), KOORD_SCHEDULER) &&
        !knows_of_scheduler(controller))
        return true;
    return controller->quotas && watches_unlisted(&controller->control->kube);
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
        .roll = roll_percent,
        .namespace = admission->namespace,
        .quotas = informer_store(controller->quotas),
        .limit_ranges = informer_store(controller->limit_ranges),
        .warnings = &admission->warnings};
    if (translate_older_batch_names(json_at(admission->object, "spec"), err) < 0 ||
        colocation_profiles_apply(&input, admission->object, err) < 0)
        return -1;
    translate_annotate_batch(admission->object);
    return admit_gpus(controller, admission, err);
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
