/*
 * Follows the PriorityClasses, and creates Koordinator's four where they are absent. One that
 * exists is never changed, and none is deleted. So any replica may create them, and they are there
 * by the time that it is ready.
 */
#include "base/log.h"
#include "features/colocation/controller/controller.h"

#define PRIORITY_CLASSES "/apis/scheduling.k8s.io/v1/priorityclasses"

static const struct field_mask priority_class_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion")),
    KEEP("value"),
    KEEP("preemptionPolicy"),
    {0},
};

static void class_created(void *work, const struct kube_reply *reply)
{
    if (reply->ok)
        log_info("created the PriorityClass %s", work_key(work));
    if (reply->status == 409) /* another replica was first */
        work_done(work);
    else
        work_written(work, reply);
}

static void create_class(void *arg, struct work *work)
{
    struct colocation_controller *controller = arg;
    const char *name = work_key(work);
    if (json_at(informer_store(controller->priority_classes), name)) {
        work_done(work);
        return;
    }
    json_t *object = json_pack("{s{ss} si ss}", "metadata", "name", name, "value",
                               koord_tier_priority(koord_tier_parse(name)), "description",
                               "One of Koordinator's tiers. kerf made it, because it was absent.");
    kube_write(&controller->control->kube, "POST", PRIORITY_CLASSES, object, class_created, work);
}

static void queue_classes(void *arg)
{
    struct colocation_controller *controller = arg;
    for (enum koord_tier tier = TIER_PROD; controller->new_classes && tier <= TIER_FREE; tier++)
        queue_add(controller->new_classes, koord_tier_name(tier));
}

/* Uninstalling Koordinator deletes them, while workloads still name them. */
static void class_changed(void *controller, UNUSED const char *name, json_t *object)
{
    if (!object)
        queue_classes(controller);
}

void colocation_priority_classes_start(struct colocation_controller *controller, bool creates)
{
    struct informer_spec spec = {
        .query = {PRIORITY_CLASSES, NULL, priority_class_mask},
        .is_store = true,
        .changed = class_changed,
        .synced = queue_classes,
        .arg = controller,
    };
    if (creates)
        controller->new_classes =
            queue_new("creating the PriorityClass", TIER_FREE, create_class, controller);
    controller->priority_classes = informer_start(&controller->control->kube, &spec);
}
