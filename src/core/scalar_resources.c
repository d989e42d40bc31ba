#include "core/scalar_resources.h"

#include "core/hooks.h"

static bool is_scalar(const char *resource, const struct settings *settings)
{
    for_each_ledger_hook (is_scalar)
        if (hooks->is_scalar(resource, settings))
            return true;
    return false;
}

static struct scalar_resource *need_scalar(struct scalar_resources *scalars, const char *resource)
{
    for (size_t i = 0; i < scalars->count; i++)
        if (streq(scalars->items[i].resource, resource))
            return &scalars->items[i];
    struct scalar_resource *scalar = APPEND(scalars->items, scalars->count);
    scalar->resource = xstrdup(resource);
    return scalar;
}

int64_t scalars_count(const struct scalar_resources *scalars, const char *resource)
{
    for (size_t i = 0; i < scalars->count; i++)
        if (streq(scalars->items[i].resource, resource))
            return scalars->items[i].count;
    return 0;
}

void scalars_add(struct scalar_resources *scalars, const char *resource, int64_t count)
{
    struct scalar_resource *scalar = need_scalar(scalars, resource);
    scalar->count += count;
    if (scalar->count)
        return;
    free(scalar->resource);
    *scalar = scalars->items[--scalars->count];
}

void scalar_resources_done(struct scalar_resources *scalars)
{
    for (size_t i = 0; i < scalars->count; i++)
        free(scalars->items[i].resource);
    free(scalars->items);
    *scalars = (struct scalar_resources){0};
}

void scalars_of_node(struct scalar_resources *scalars, const json_t *allocatable,
                     const struct settings *settings)
{
    const char *resource;
    json_t *value;
    json_object_foreach ((json_t *)allocatable, resource, value)
        if (is_scalar(resource, settings) && resource_amount(value))
            need_scalar(scalars, resource)->count = resource_amount(value);
}

void scalars_of_pod(struct scalar_resources *scalars, const json_t *spec,
                    const struct settings *settings)
{
    AUTO(scalar_resources) lasting = {0};
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        const char *resource;
        json_t *value;
        json_object_foreach (container_limits(&walk), resource, value) {
            if (!is_scalar(resource, settings) || !resource_amount(value) ||
                scalars->count > MAX_DEVICES)
                continue;
            int64_t now =
                scalars_count(&lasting, resource) + min64(resource_amount(value), INT32_MAX);
            need_scalar(scalars, resource)->count = max64(scalars_count(scalars, resource), now);
            if (walk.kind != CONTAINER_INIT)
                need_scalar(&lasting, resource)->count = now;
        }
    }
}

bool scalars_equal(const struct scalar_resources *a, const struct scalar_resources *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (a->items[i].count != scalars_count(b, a->items[i].resource))
            return false;
    return a->count == b->count;
}
