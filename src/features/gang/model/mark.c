#include "features/gang/model/mark.h"

#include "core/selector.h"
#include "features/gang/model/names.h"

static void gang_mark_done(void *arg)
{
    struct gang_mark *mark = arg;
    free(mark->name);
    free(mark->fault);
    free(mark->owners);
    free(mark->rejection);
}

static const struct state_type mark_type = {.size = sizeof(struct gang_mark),
                                            .done = gang_mark_done};

const struct gang_mark *gang_mark_find(const struct pod *pod)
{
    return states_find(&pod->states, &mark_type);
}

static const char *read_rejection(const json_t *object)
{
    for_each_json (condition, json_at(object, "status", "conditions")) {
        const char *message = json_text_at(condition, "message");
        if (streq(json_text_at(condition, "type"), "PodScheduled") &&
            streq(json_text_at(condition, "reason"), "Unschedulable") && message &&
            !strstr(message, WAITS_FOR_GANG))
            return message;
    }
    return NULL;
}

static char *read_owners(const struct pod *pod, const json_t *object)
{
    AUTO(buf) text = {0};
    for_each_json (owner, json_at(object, "metadata", "ownerReferences")) {
        AUTO_FREE char *name =
            xprintf("%s/%s", pod->namespace, text_or(json_text_at(owner, "name"), ""));
        buf_join(&text, ",", name);
    }
    if (!text.length)
        return NULL;
    return buf_take(&text);
}

void gang_mark_read(struct pod *pod, const json_t *object, const struct settings *settings)
{
    const char *name;
    const struct gang_spelling *spelling = pod_gang_spelling(object, settings, &name);
    if (!spelling || !pod->is_ours)
        return;
    struct gang_mark *mark = states_need(&pod->states, &mark_type);
    mark->spelling = spelling;
    mark->name = xstrdup(name);
    struct error err;
    if (!spelling->api && gang_terms_read(&mark->terms, spelling, object, &err) < 0)
        mark->fault = xstrdup(err.text);
    if (spelling->status == STATUS_OF_PLUGINS)
        mark->owners = read_owners(pod, object);
    set_string(&mark->rejection, read_rejection(object));
    mark->needs_other_pods =
        json_array_size(json_at(object, "spec", "affinity", "podAffinity",
                                "requiredDuringSchedulingIgnoredDuringExecution"));
    if (pod->node && !pod->kind) /* it is evicted with the others, so disruption budgets matter */
        pod->labels = labels_join(json_at(object, "metadata", "labels"));
    mark->is_running = streq(json_text_at(object, "status", "phase"), "Running");
}
