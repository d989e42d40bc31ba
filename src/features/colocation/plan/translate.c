/* Turns Koordinator's GPU resources into a share's, and its older names into today's. */
#include "features/colocation/plan/translate.h"

#include <inttypes.h>

#include "base/quantity.h"
#include "core/request.h"
#include "features/colocation/model/node_state.h"
#include "features/colocation/plan/pod_merge.h"
#include "vendor/nvidia/public/settings.h"

static const char *const sections[] = {"requests", "limits"};

/* Returns the container's limit, or else its request, or NULL. */
static json_t *amount_of(const json_t *container, const char *name)
{
    json_t *limit = json_at(container, "resources", "limits", name);
    if (limit)
        return limit;
    return json_at(container, "resources", "requests", name);
}

static bool names_gpus(const json_t *container)
{
    for (size_t i = KOORD_GPU; i <= KOORD_GPU_RATIO; i++)
        if (amount_of(container, koord_resource_names[i]) ||
            amount_of(container, koord_older_names[i]))
            return true;
    return false;
}

bool translate_names_gpus(const json_t *spec)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (names_gpus(walk.container))
            return true;
    return false;
}

/* Gives the resources from `first` to `last` their present names. */
static int rename_older(json_t *container, enum koord_resource first, enum koord_resource last,
                        struct error *err)
{
    for (size_t s = 0; s < LENGTH(sections); s++) {
        json_t *list = json_at(container, "resources", sections[s]);
        for (enum koord_resource i = first; i <= last; i++) {
            const char *older = koord_older_names[i], *name = koord_resource_names[i];
            if (!json_at(list, older))
                continue;
            if (json_at(list, name) && koord_milli_at(list, name) != koord_milli_at(list, older))
                return error_set(err,
                                 "%s is an older name of %s, and their amounts differ; use one",
                                 older, name);
            json_object_set(list, name, json_at(list, older));
            json_object_del(list, older);
        }
    }
    return 0;
}

int translate_older_batch_names(json_t *spec, struct error *err)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (rename_older(walk.container, BATCH_CPU, BATCH_MEMORY, err) < 0)
            return error_wrap(err, "container %.63s", walk.name);
    return 0;
}

static int parse_amount(const json_t *value, enum koord_resource resource, int64_t *ret,
                        struct error *err)
{
    int64_t max = MAX_DEVICES * 100L;
    if (resource == KOORD_GPU_MEMORY)
        max = (int64_t)MAX_MEMORY * MAX_DEVICES << 20;
    else if (resource == KOORD_GPU_SHARED)
        max = MAX_DEVICES;
    AUTO_FREE char *number = NULL;
    if (!json_is_string(value))
        number = json_write(value);
    return quantity_parse_whole(text_or(number, json_string_value(value)), 0, max, ret, err);
}

/* Moves Koordinator's GPU amounts out of the container into `asked`, which must be zeroed. */
static int take_amounts(json_t *container, int64_t asked[N_KOORD_RESOURCES], struct error *err)
{
    for (enum koord_resource i = KOORD_GPU; i <= KOORD_GPU_RATIO; i++) {
        const json_t *value = amount_of(container, koord_resource_names[i]);
        if (value && parse_amount(value, i, &asked[i], err) < 0)
            return error_wrap(err, "%s", koord_resource_names[i]);
        for (size_t s = 0; s < LENGTH(sections); s++)
            json_object_del(json_at(container, "resources", sections[s]), koord_resource_names[i]);
    }
    return 0;
}

/* Fills `share`, which must be zeroed, with the amounts for each card. */
static int to_share(int64_t asked[N_KOORD_RESOURCES], const struct settings *settings,
                    int64_t share[N_RESOURCES], struct error *err)
{
    int64_t gpu = asked[KOORD_GPU], bytes = asked[KOORD_GPU_MEMORY];
    if (gpu && (asked[KOORD_GPU_CORE] || asked[KOORD_GPU_RATIO] || bytes))
        return error_set(err, "koordinator.sh/gpu stands for gpu-core and gpu-memory-ratio, and "
                              "cannot be given with them or with gpu-memory");
    int64_t cores = gpu + asked[KOORD_GPU_CORE], ratio = gpu + asked[KOORD_GPU_RATIO];
    if (!cores && !ratio && !bytes && !asked[KOORD_GPU_SHARED])
        return 0;
    if ((ratio && bytes) || (!ratio && !bytes))
        return error_set(err, "exactly one of koordinator.sh/gpu-memory and "
                              "koordinator.sh/gpu-memory-ratio must be above 0");
    int64_t count = asked[KOORD_GPU_SHARED], percent = ratio;
    if (!percent)
        percent = cores;
    if (!count && percent > 100 && percent % 100)
        return error_set(err,
                         "%" PRId64 " percent is more than a card, so it must be a multiple of 100 "
                         "or come with koordinator.sh/gpu.shared",
                         percent);
    if (!count)
        count = max64(percent / 100, 1);
    if (cores % count || ratio % count || max64(cores, ratio) > count * 100)
        return error_set(err,
                         "koordinator.sh/gpu-core and gpu-memory-ratio must divide evenly over "
                         "%" PRId64 " card(s), with at most 100 for each",
                         count);
    int64_t step = nvidia_settings(settings)->memory_factor << 20;
    share[RESOURCE_COUNT] = count;
    share[RESOURCE_CORES] = cores / count;
    share[RESOURCE_PERCENT] = ratio / count;
    if (bytes)
        share[RESOURCE_MEMORY] = max64((bytes / count + step - 1) / step, 1);
    return 0;
}

static int translate_container(json_t *container, const struct settings *settings,
                               struct error *err)
{
    int64_t asked[N_KOORD_RESOURCES] = {0}, share[N_RESOURCES] = {0};
    if (rename_older(container, KOORD_GPU, KOORD_GPU_RATIO, err) < 0 ||
        take_amounts(container, asked, err) < 0 || to_share(asked, settings, share, err) < 0)
        return -1;
    for (size_t i = 0; share[RESOURCE_COUNT] && i <= RESOURCE_CORES; i++) {
        if (amount_of(container, nvidia_settings(settings)->resources[i]))
            return error_set(err, "it asks for %s and for koordinator.sh's GPU resources; use one",
                             nvidia_settings(settings)->resources[i]);
        if (share[i])
            json_object_set_new(pod_need_object(json_at(container, "resources"), "limits"),
                                nvidia_settings(settings)->resources[i],
                                json_sprintf("%" PRId64, share[i]));
    }
    return 0;
}

int translate_gpus(json_t *spec, const struct settings *settings, struct error *err)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        if (names_gpus(walk.container) && translate_container(walk.container, settings, err) < 0)
            return error_wrap(err, "container %.63s", walk.name);
    return 0;
}
