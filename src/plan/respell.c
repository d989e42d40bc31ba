#include "plan/respell.h"

#include <inttypes.h>

#include "base/quantity.h"
#include "model/request.h"
#include "model/site.h"
#include "plan/pod_merge.h"

#define POD_BATCH_SPEC "node.koordinator.sh/extended-resource-spec"

static const char *const sides[] = {"requests", "limits"};

static json_t *amount_of(const json_t *container, const char *name)
{
    json_t *limit = json_at(container, "resources", "limits", name);
    return limit ? limit : json_at(container, "resources", "requests", name);
}

static bool names_gpus(const json_t *container)
{
    for (size_t i = KOORD_GPU; i <= KOORD_GPU_RATIO; i++)
        if (amount_of(container, offered_names[i]))
            return true;
    return false;
}

bool respell_is_needed(const json_t *spec)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (names_gpus(walk.container))
            return true;
    return false;
}

/* Moves the amounts out of the container. One that is not there is 0. */
static int take_amounts(json_t *container, int64_t asked[N_OFFERED], struct error *err)
{
    for (size_t i = KOORD_GPU; i <= KOORD_GPU_RATIO; i++) {
        const json_t *value = amount_of(container, offered_names[i]);
        AUTO_FREE char *number = value && !json_is_string(value) ? json_write(value) : NULL;
        int64_t most = i == KOORD_GPU_MEMORY   ? (int64_t)MAX_MEMORY * MAX_CARDS << 20
                       : i == KOORD_GPU_SHARED ? MAX_CARDS
                                               : MAX_CARDS * 100;
        if (value && quantity_parse_whole(number ? number : json_string_value(value), 0, most,
                                          &asked[i], err) < 0)
            return error_wrap(err, "%s", offered_names[i]);
        for (size_t s = 0; s < LENGTH(sides); s++)
            json_object_del(json_at(container, "resources", sides[s]), offered_names[i]);
    }
    return 0;
}

static int to_share(int64_t asked[N_OFFERED], const struct settings *settings,
                    int64_t share[N_RESOURCES], struct error *err)
{
    int64_t whole = asked[KOORD_GPU], bytes = asked[KOORD_GPU_MEMORY];
    if (whole && (asked[KOORD_GPU_CORE] || asked[KOORD_GPU_RATIO] || bytes))
        return error_set(err, "koordinator.sh/gpu stands for gpu-core and gpu-memory-ratio, and "
                              "cannot be given with them or with gpu-memory");
    int64_t cores = whole + asked[KOORD_GPU_CORE], ratio = whole + asked[KOORD_GPU_RATIO];
    if (!cores && !ratio && !bytes && !asked[KOORD_GPU_SHARED])
        return 0;
    if (!ratio == !bytes)
        return error_set(err, "exactly one of koordinator.sh/gpu-memory and "
                              "koordinator.sh/gpu-memory-ratio must be above 0");
    int64_t count = asked[KOORD_GPU_SHARED], percent = ratio ? ratio : cores;
    if (!count && percent > 100 && percent % 100)
        return error_set(err,
                         "%" PRId64 " percent is more than a card, so it must be a multiple of 100 "
                         "or come with koordinator.sh/gpu.shared",
                         percent);
    count = count ? count : max64(percent / 100, 1);
    if (cores % count || ratio % count || max64(cores, ratio) > count * 100)
        return error_set(err,
                         "koordinator.sh/gpu-core and gpu-memory-ratio must divide evenly over "
                         "%" PRId64 " card(s), with at most 100 for each",
                         count);
    int64_t unit = settings->memory_factor << 20;
    share[RESOURCE_COUNT] = count;
    share[RESOURCE_CORES] = cores / count;
    share[RESOURCE_PERCENT] = ratio / count;
    share[RESOURCE_MEMORY] = bytes ? max64((bytes / count + unit - 1) / unit, 1) : 0;
    return 0;
}

static int respell_container(json_t *container, const struct settings *settings, struct error *err)
{
    int64_t asked[N_OFFERED] = {0}, share[N_RESOURCES] = {0};
    if (take_amounts(container, asked, err) < 0 || to_share(asked, settings, share, err) < 0)
        return -1;
    for (size_t i = 0; share[RESOURCE_COUNT] && i <= RESOURCE_CORES; i++) {
        if (amount_of(container, settings->resources[i]))
            return error_set(err, "it asks for %s and for koordinator.sh's GPU resources; use one",
                             settings->resources[i]);
        if (share[i])
            json_object_set_new(pod_part(json_at(container, "resources"), "limits"),
                                settings->resources[i], json_sprintf("%" PRId64, share[i]));
    }
    return 0;
}

int respell_gpus(json_t *spec, const struct settings *settings, struct error *err)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (names_gpus(walk.container) && respell_container(walk.container, settings, err) < 0)
            return error_wrap(err, "container %.63s", walk.name);
    return 0;
}

/* `names` are the tier's for cpu and for memory. An amount that is there already stays, since a
 * LimitRange puts its defaults back before the webhook is called again.
 */
static void rename_amounts(json_t *list, const char *const *names)
{
    int64_t cpu = milli_at(list, "cpu");
    if (cpu != ABSENT && !json_at(list, names[HOST_CPU]))
        json_object_set_new(list, names[HOST_CPU], json_sprintf("%" PRId64, cpu));
    if (json_at(list, "memory") && !json_at(list, names[HOST_MEMORY]))
        json_object_set(list, names[HOST_MEMORY], json_at(list, "memory"));
    json_object_del(list, "cpu");
    json_object_del(list, "memory");
}

/* The overhead stays: the API server refuses a pod whose overhead is not its RuntimeClass's. */
void respell_host(json_t *spec, enum tier tier)
{
    if (tier != TIER_BATCH && tier != TIER_MID)
        return;
    const char *const *names = &offered_names[tier == TIER_BATCH ? BATCH_CPU : MID_CPU];
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        json_t *resources = json_at(walk.container, "resources");
        for (size_t s = 0; s < LENGTH(sides); s++)
            rename_amounts(json_at(resources, sides[s]), names);
        for (size_t i = 0; i < N_HOST_PARTS; i++)
            if (json_at(resources, "limits", names[i]) && !json_at(resources, "requests", names[i]))
                json_object_set(pod_part(resources, "requests"), names[i],
                                json_at(resources, "limits", names[i]));
    }
}

void respell_note_batch(json_t *pod)
{
    AUTO_JSON *note = json_object();
    for_each_json (container, json_at(pod, "spec", "containers")) {
        const char *name = json_text_at(container, "name");
        for (size_t s = 0; name && s < LENGTH(sides); s++) {
            for (size_t i = BATCH_CPU; i <= BATCH_MEMORY; i++) {
                json_t *amount = json_at(container, "resources", sides[s], offered_names[i]);
                if (amount)
                    json_object_set(
                        pod_part(pod_part(pod_part(note, "containers"), name), sides[s]),
                        offered_names[i], amount);
            }
        }
    }
    AUTO_FREE char *text = json_object_size(note) ? json_write(note) : NULL;
    if (text)
        json_object_set_new(pod_part(pod_part(pod, "metadata"), "annotations"), POD_BATCH_SPEC,
                            json_string(text));
}
