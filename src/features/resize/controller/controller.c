#include "features/resize/controller/controller.h"

#include "features/resize/controller/reclaimer.h"
#include "features/resize/controller/resizer.h"
#include "features/resize/model/forms.h"
#include "features/resize/model/names.h"

struct resize_controllers {
    struct resizer *resizer;
    struct reclaimer *reclaimer;
};

static void *start(struct control *control, UNUSED struct error *err)
{
    struct resize_controllers *both = NEW(resize_controllers);
    *both = (struct resize_controllers){resizer_start(control), reclaimer_start(control)};
    return both;
}

static void resume(void *state)
{
    const struct resize_controllers *both = state;
    resizer_resume(both->resizer);
    reclaimer_resume(both->reclaimer);
}

static void node_changed(void *state, const char *name, const json_t *object)
{
    const struct resize_controllers *both = state;
    resizer_node_changed(both->resizer, name, object);
}

static void pod_changed(void *state, const struct pod_info *info)
{
    const struct resize_controllers *both = state;
    resizer_pod_changed(both->resizer, info);
    reclaimer_pod_changed(both->reclaimer, info);
}

static void provision(void *state, struct pod_info **waiting, size_t count)
{
    const struct resize_controllers *both = state;
    reclaimer_provision(both->reclaimer, waiting, count);
}

static void fence(void *state)
{
    const struct resize_controllers *both = state;
    resizer_fence(both->resizer);
}

static bool is_restoring(const void *state)
{
    const struct resize_controllers *both = state;
    return resizer_is_restoring(both->resizer);
}

static void victim_evicted(void *state, UNUSED const struct pod_info *info,
                           const struct pod_info *victim)
{
    const struct resize_controllers *both = state;
    reclaimer_victim_evicted(both->reclaimer, victim);
}

static void write_metrics(void *state, struct buf *out)
{
    const struct resize_controllers *both = state;
    resizer_metrics(both->resizer, out);
    reclaimer_metrics(both->reclaimer, out);
}

static void find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                          UNUSED const struct settings *settings)
{
    const json_t *annotations = json_at(object, "metadata", "annotations");
    const char *text = json_text_at(annotations, POD_RESIZE);
    struct resize_request request;
    struct error err;
    if (!streq(kind, "Pod"))
        return;
    if (text && resize_request_parse(text, &request, &err) < 0)
        warning_add(&warnings->faults, POD_RESIZE ": %s", err.text);
    if (json_at(annotations, NAMESPACE_RECLAIM))
        warning_add(&warnings->faults, NAMESPACE_RECLAIM " counts only on a Namespace");
}

const struct control_hooks resize_control = {
    .start = start,
    .resume = resume,
    .node_changed = node_changed,
    .pod_changed = pod_changed,
    .provision = provision,
    .fence = fence,
    .is_restoring = is_restoring,
    .victim_evicted = victim_evicted,
    .metrics = write_metrics,
    .find_warnings = find_warnings,
};
