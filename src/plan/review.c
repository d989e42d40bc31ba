#include "plan/review.h"

#include <inttypes.h>

#include "base/patch.h"
#include "model/names.h"
#include "model/pod.h"

#define VISIBLE_DEVICES "NVIDIA_VISIBLE_DEVICES"

/* A pod made from a copy of a running one brings its booking along. */
static void remove_booking(const json_t *pod, json_t *patch)
{
    static const char *const keys[] = {POD_BOOKING,      POD_BOOKING_NODE, POD_BOOKING_TIME,
                                       POD_BOOKING_REST, POD_BIND_PHASE,   POD_BIND_TIME,
                                       POD_UNITS,        POD_LOAN};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (json_at(pod, "metadata", "annotations", keys[i]))
            patch_set(patch, "/metadata/annotations", keys[i], NULL);
}

/* Leaves the choice of cards to the agent, whatever the image or the spec says. */
static void hide_cards(const struct container_walk *walk, bool has_cards, json_t *patch)
{
    AUTO_FREE char *path = xprintf("/spec/%s/%zu", walk->list, walk->index);
    const json_t *old = json_at(walk->container, "env");
    AUTO_JSON *env = json_array();
    for_each_json (variable, old)
        if (!streq(json_text_at(variable, "name"), VISIBLE_DEVICES))
            json_array_append(env, variable);
    if (!has_cards)
        json_array_append_new(env, json_pack("{ss ss}", "name", VISIBLE_DEVICES, "value", "none"));
    if (old ? !json_equal(old, env) : json_array_size(env))
        patch_set(patch, path, "env", json_incref(env));
}

/* A percentage counts as no memory here, since its size depends on the card. */
static void add_demand(struct grants *demand, const struct container_walk *walk,
                       const struct amounts *amounts, const struct settings *settings)
{
    struct request request;
    char any_card[] = "";
    request_set_amounts(&request, amounts, settings);
    for (int i = 0; i < request.count; i++)
        grants_add(demand, (struct grant){any_card, request.memory, request.cores,
                                          (uint16_t)walk->position, walk->kind});
}

static int check_quota(int64_t needed, int64_t left, const char *resource, struct error *err)
{
    if (!needed || needed <= left)
        return 0;
    return error_set(err,
                     "exceeding resource quota: the pod needs %" PRId64
                     " of limits.%s, and %" PRId64 " is left in its namespace",
                     needed, resource, max64(left, 0));
}
static bool asks_for_slices(const json_t *container)
{
    const char *resource;
    json_t *value;
    json_object_foreach (json_at(container, "resources", "limits"), resource, value)
        if (resource_profile(resource) && !streq(json_string_value(value), "0"))
            return true;
    return false;
}

static int review_container(const struct container_walk *walk, const struct settings *settings,
                            bool hide, json_t *patch, struct grants *demand, struct error *err)
{
    struct amounts given;
    if (amounts_read(walk->container, settings, &given, err) < 0)
        return -1;
    struct amounts full = given;
    amounts_complete(&full, settings);
    AUTO_FREE char *limits = xprintf("/spec/%s/%zu/resources/limits", walk->list, walk->index);
    for (int i = 0; i < N_RESOURCES; i++)
        if (full.present[i] && !given.present[i] && json_at(walk->container, "resources", "limits"))
            patch_set(patch, limits, settings->resources[i],
                      json_sprintf("%" PRId64, full.value[i]));
    if (amounts_check_count(&full, walk->name, settings, err) < 0)
        return -1;
    bool has_cards = full.value[RESOURCE_COUNT] || asks_for_slices(walk->container);
    if (hide || has_cards)
        hide_cards(walk, has_cards, patch);
    add_demand(demand, walk, &full, settings);
    return 0;
}

static bool asks_for_cards(const json_t *container, const struct settings *settings)
{
    struct amounts amounts;
    struct error ignored;
    amounts_read(container, settings, &amounts, &ignored);
    return amounts.value[RESOURCE_COUNT] || asks_for_slices(container);
}

/* The schedulers that kerf replaces. Nothing else would place a pod that names one. */
static bool is_replaced(const char *scheduler)
{
    return streq(scheduler, "hami-scheduler") || streq(scheduler, "nos-scheduler");
}

bool review_is_ours(const json_t *spec, const struct settings *settings)
{
    const char *name = json_text_at(spec, "schedulerName");
    return !name || !*name || streq(name, settings->scheduler_name) || is_replaced(name) ||
           (streq(name, "default-scheduler") && settings->take_default_scheduler);
}

static void hand_over(const json_t *spec, const struct settings *settings, bool is_nvidia,
                      json_t *patch)
{
    if (!streq(json_text_at(spec, "schedulerName"), settings->scheduler_name))
        patch_set(patch, "/spec", "schedulerName", json_string(settings->scheduler_name));
    if (is_nvidia && *settings->runtime_class && !json_text_at(spec, "runtimeClassName"))
        patch_set(patch, "/spec", "runtimeClassName", json_string(settings->runtime_class));
}

/* Slices can be had from NVIDIA's plugin too, so a pod that names its node is let through. */
static int review_units(const json_t *spec, bool has_shares, const struct settings *settings,
                        json_t *patch, struct error *err)
{
    struct request *units = NULL;
    size_t count = 0;
    int result = units_read(spec, has_shares, &units, &count, err);
    bool is_nvidia = count && resource_profile(units->resource), books = is_nvidia;
    for (size_t i = 0; i < count; i++)
        books |= units[i].cores || units[i].memory;
    const char *node = json_text_at(spec, "nodeName");
    if (result == 0 && books && !(node && *node))
        hand_over(spec, settings, is_nvidia, patch);
    else if (result == 0 && !has_shares && is_replaced(json_text_at(spec, "schedulerName")))
        hand_over(spec, settings, false, patch);
    requests_free(units, count);
    return result;
}

static int take_pod(const json_t *pod, const struct settings *settings, json_t *patch,
                    struct error *err)
{
    const json_t *spec = json_at(pod, "spec");
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (json_is_true(json_at(walk.container, "securityContext", "privileged")))
            return error_set(err,
                             "container %.63s is privileged: it would see every card of the "
                             "node, so its pod cannot ask for a share",
                             walk.name);
    const char *node = json_text_at(spec, "nodeName");
    if (node && *node)
        return error_set(err, "pod has node assigned: nodeName skips the booking of cards; use a "
                              "nodeSelector on kubernetes.io/hostname");
    AUTO(wishes) wishes = {0};
    if (wishes_read(&wishes, json_at(pod, "metadata", "annotations"), settings, err) < 0)
        return -1;
    hand_over(spec, settings, true, patch);
    return 0;
}

int review_pod(const json_t *pod, const char *namespace, const struct settings *settings,
               struct load allowance, json_t *patch, struct error *err)
{
    const json_t *spec = json_at(pod, "spec");
    if (!json_array_size(json_at(spec, "containers")))
        return error_set(err, "pod has no containers");
    remove_booking(pod, patch);
    bool hide = settings->overwrite_env && !strings_has(&settings->overwrite_env_exempt, namespace);
    if (!review_is_ours(spec,
                        settings)) { /* it gets no booking, so it is only kept from seeing cards */
        for (struct container_walk walk = {.spec = spec}; hide && container_next(&walk);)
            if (!asks_for_cards(walk.container, settings))
                hide_cards(&walk, false, patch);
        return 0;
    }
    AUTO(grants) demand = {0};
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (review_container(&walk, settings, hide, patch, &demand, err) < 0)
            return -1;
    if (review_units(spec, demand.count, settings, patch, err) < 0)
        return -1;
    if (!demand.count)
        return 0;
    struct load needed = grants_load(&demand, NULL, false);
    int64_t factor = settings->memory_factor;
    if (check_quota(needed.memory / factor, allowance.memory / factor,
                    settings->resources[RESOURCE_MEMORY], err) < 0 ||
        check_quota(needed.cores, allowance.cores, settings->resources[RESOURCE_CORES], err) < 0)
        return -1;
    return take_pod(pod, settings, patch, err);
}
