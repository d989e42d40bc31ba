#include "control/pod_admission.h"

#include "base/patch.h"
#include "control/hooks.h"
#include "core/names.h"
#include "sched/eligible.h"

/* A pod made from a copy of a running one brings its allocation along. */
static void remove_allocation(const json_t *pod, json_t *patch)
{
    for_each_ledger_hook (allocation_keys)
        for (const char *const *key = hooks->allocation_keys; *key; key++)
            if (json_at(pod, "metadata", "annotations", *key))
                patch_set(patch, "/metadata/annotations", *key, NULL);
}

json_t *admitted_environment(const json_t *container, const char *namespace, bool is_ours,
                             const struct settings *settings)
{
    json_t *env = json_array();
    json_array_extend(env, json_at(container, "env"));
    for_each_stateless_hook (edit_environment)
        hooks->edit_environment(env, container, namespace, is_ours, settings);
    return env;
}

static void patch_environments(const struct pod_admission *admission, bool is_ours)
{
    for (struct container_walk walk = {.spec = json_at(admission->pod, "spec")};
         container_next(&walk);) {
        AUTO_JSON *env = admitted_environment(walk.container, admission->namespace, is_ours,
                                              admission->settings);
        const json_t *old = json_at(walk.container, "env");
        if (json_equal(old, env) || (!old && !json_array_size(env)))
            continue;
        AUTO_FREE char *path = xprintf("/spec/%s/%zu", walk.list, walk.index);
        patch_set(admission->patch, path, "env", json_incref(env));
    }
}

/* The schedulers that kerf replaces. Nothing else would place a pod that names one. */
static bool is_replaced(const char *scheduler)
{
    return streq(scheduler, "hami-scheduler") || streq(scheduler, "nos-scheduler");
}

bool admission_is_ours(const json_t *spec, const struct settings *settings)
{
    const char *name = json_text_at(spec, "schedulerName");
    return !name || !*name || scheduler_is_kerfs(name, settings) || is_replaced(name) ||
           (streq(name, "default-scheduler") && settings->take_default_scheduler);
}

/* A pod that names its node is left alone: its devices may come from another plugin. */
static bool needs_allocation(const struct pod_admission *admission)
{
    const char *node = json_text_at(admission->pod, "spec", "nodeName");
    bool is_plain =
        requests_are_plain(admission->kind, admission->requests.items, admission->requests.count);
    return (!is_plain || admission->books_claims) && !(node && *node);
}

static void set_scheduler(const struct pod_admission *admission)
{
    const struct settings *settings = admission->settings;
    const json_t *spec = json_at(admission->pod, "spec");
    const char *scheduler = json_text_at(spec, "schedulerName");
    bool is_booked = needs_allocation(admission);
    if (!is_booked && !is_replaced(scheduler) && !scheduler_is_kerfs(scheduler, settings))
        return;
    bool has_claims =
        json_array_size(json_at(spec, "resourceClaims")) && !admission->books_all_claims;
    AUTO_FREE char *name =
        xprintf("%s%s", settings->scheduler_name, has_claims ? CLAIMS_PROFILE : "");
    if (!streq(scheduler, name))
        patch_set(admission->patch, "/spec", "schedulerName", json_string(name));
    json_t *tolerations = tolerations_with_held_room(spec);
    if (tolerations)
        patch_set(admission->patch, "/spec", "tolerations", tolerations);
    if (is_booked && admission->kind && admission->kind->uses_runtime_class &&
        *settings->runtime_class && !json_text_at(spec, "runtimeClassName"))
        patch_set(admission->patch, "/spec", "runtimeClassName",
                  json_string(settings->runtime_class));
}

static void pod_admission_done(struct pod_admission *admission)
{
    json_decref(admission->pod);
    requests_done(&admission->requests);
}

int admit_pod(const struct ledger *ledger, const json_t *pod, const char *namespace,
              const struct settings *settings, json_t *patch, struct error *err)
{
    if (!json_array_size(json_at(pod, "spec", "containers")))
        return error_set(err, "pod has no containers");
    AUTO(pod_admission)
    admission = {ledger, settings, namespace, json_deep_copy(pod), .patch = patch};
    const json_t *spec = json_at(admission.pod, "spec");
    bool is_ours = admission_is_ours(spec, settings);
    remove_allocation(pod, patch);
    patch_environments(&admission, is_ours);
    if (!is_ours)
        return 0;
    for_each_stateless_hook (complete_pod)
        if (hooks->complete_pod(&admission, err) < 0)
            return -1;
    if (requests_read(&admission.requests, &admission.kind, spec, settings, err) < 0)
        return -1;
    for_each_stateless_hook (check_pod)
        if (hooks->check_pod(&admission, err) < 0)
            return -1;
    set_scheduler(&admission);
    return 0;
}
