#include "control/lend/lend.h"
#include "plan/profile.h"
#include "plan/respell.h"
#include "plan/review.h"

#define KOORD_SCHEDULER "koord-scheduler"

static const struct json_shape profile_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"),
          SHAPE("annotations", KEEP(PROFILE_KEEPS_RESOURCES))),
    KEEP("spec"),
    {0},
};

static const struct json_shape class_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("resourceVersion")),
    KEEP("value"),
    KEEP("preemptionPolicy"),
    {0},
};

static const struct json_shape namespace_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("resourceVersion"), KEEP("labels")), {0}};

static void profile_changed(void *arg, const char *key)
{
    struct lend *lend = arg;
    const json_t *profile = key ? json_object_get(lend->profiles.objects, key) : NULL;
    struct error err;
    if (profile && profile_check(profile, &err) < 0 && sync_is_leading(lend->control))
        event_raise(&lend->control->kube,
                    (struct subject){"config.koordinator.sh/v1alpha1/ClusterColocationProfile",
                                     NULL, key, json_text_at(profile, "metadata", "uid")},
                    true, "InvalidProfile", "the profile applies to no pod: %s", err.text);
}

static void class_changed(UNUSED void *lend, UNUSED const char *key)
{
}

static void put_namespace(void *arg, json_t *object)
{
    struct lend *lend = arg;
    AUTO_FREE char *labels = labels_join(json_at(object, "metadata", "labels"));
    json_object_set_new(lend->arriving_namespaces ? lend->arriving_namespaces : lend->namespaces,
                        json_text_at(object, "metadata", "name"), json_pack("s?", labels));
}

static void remove_namespace(void *lend, json_t *object)
{
    json_object_del(((struct lend *)lend)->namespaces, json_text_at(object, "metadata", "name"));
}

static void listing_namespaces(void *arg)
{
    struct lend *lend = arg;
    json_decref(lend->arriving_namespaces);
    lend->arriving_namespaces = json_object();
}

static void listed_namespaces(void *arg)
{
    struct lend *lend = arg;
    json_decref(lend->namespaces);
    lend->namespaces = MOVE(lend->arriving_namespaces);
}

void lend_admission_start(struct lend *lend)
{
    static const struct watch_handler namespaces = {put_namespace, remove_namespace,
                                                    listing_namespaces, listed_namespaces};
    struct kube *kube = &lend->control->kube;
    shelf_start(
        &lend->profiles, kube,
        &(struct kube_query){"/apis/config.koordinator.sh/v1alpha1/clustercolocationprofiles", NULL,
                             profile_shape},
        profile_changed, lend);
    shelf_start(
        &lend->priority_classes, kube,
        &(struct kube_query){"/apis/scheduling.k8s.io/v1/priorityclasses", NULL, class_shape},
        class_changed, lend);
    watch_start(kube, &(struct kube_query){"/api/v1/namespaces", NULL, namespace_shape},
                &namespaces, lend);
}

static unsigned roll_percent(UNUSED void *arg)
{
    return arc4random_uniform(100);
}

static int see_to_gpus(const struct lend *lend, json_t *spec, struct error *err)
{
    const struct settings *settings = &lend->control->settings;
    if (streq(json_text_at(spec, "schedulerName"), KOORD_SCHEDULER) &&
        (lend->koord_pods == KOORD_PODS_ALL ||
         (lend->koord_pods == KOORD_PODS_GPU && respell_is_needed(spec))))
        json_object_set_new(spec, "schedulerName", json_string(settings->scheduler_name));
    return review_is_ours(spec, settings) ? respell_gpus(spec, settings, err) : 0;
}

int lend_mutate(void *state, struct review *review, struct error *err)
{
    const struct lend *lend = state;
    if (!streq(review->kind, "Pod") || !streq(review->operation, "CREATE") ||
        !json_is_object(json_at(review->object, "spec")))
        return 0;
    struct profile_input input = {.profiles = lend->profiles.objects,
                                  .priority_classes = lend->priority_classes.objects,
                                  .namespace_labels = json_text_at(
                                      lend->namespaces, review->namespace ? review->namespace : ""),
                                  .keep_resources = lend->keep_resources,
                                  .roll = roll_percent};
    if (profiles_apply(&input, review->object, err) < 0)
        return -1;
    respell_note_batch(review->object);
    return see_to_gpus(lend, json_at(review->object, "spec"), err);
}

int lend_validate(void *state, struct review *review, struct error *err)
{
    const struct lend *lend = state;
    if (!streq(review->kind, "Pod"))
        return 0;
    return review->old ? classes_check_update(review->old, review->object, err)
                       : classes_check(review->object, &lend->control->settings, err);
}
