#include "model/request.h"

#include "base/quantity.h"

void requests_free(struct request *requests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(requests[i].container);
        free(requests[i].resource);
    }
    free(requests);
}

static int64_t most_of(enum resource resource, const struct settings *settings)
{
    switch (resource) {
    case RESOURCE_COUNT:
        return MAX_CARDS;
    case RESOURCE_MEMORY:
        return MAX_MEMORY / settings->memory_factor;
    case RESOURCE_PERCENT:
        return 100;
    default: /* manifests written for HAMi ask for more than 100 cores, and get 100 */
        return INT32_MAX;
    }
}

int amounts_read(const json_t *container, const struct settings *settings, struct amounts *ret,
                 struct error *err)
{
    const json_t *limits = json_at(container, "resources", "limits");
    const json_t *requests = json_at(container, "resources", "requests");
    *ret = (struct amounts){0};
    for (int i = 0; i < N_RESOURCES; i++) {
        const char *resource = settings->resources[i];
        const json_t *value = json_object_get(limits, resource);
        if (!value && i != RESOURCE_PRIORITY)
            value = json_object_get(requests, resource);
        if (!value)
            continue;
        AUTO_FREE char *number = json_is_string(value) ? NULL : json_write(value);
        const char *text = number ? number : json_string_value(value);
        ret->present[i] = true;
        if (quantity_parse_whole(text, 0, most_of(i, settings), &ret->value[i], err) == 0)
            continue;
        const char *name = json_text_at(container, "name");
        if (i == RESOURCE_CORES)
            error_write(err, "must be an integer between 0 and 100");
        if (i == RESOURCE_MEMORY && settings->memory_factor == 1)
            error_write(err, "%s (the unit is MiB already)", err->text);
        return error_wrap(err, "invalid %s value %.32s in container %.63s", resource, text,
                          name ? name : "");
    }
    return 0;
}

void amounts_complete(struct amounts *amounts, const struct settings *settings)
{
    bool *present = amounts->present;
    int64_t *value = amounts->value;
    bool names_memory = present[RESOURCE_MEMORY] || present[RESOURCE_PERCENT];
    if (!present[RESOURCE_COUNT] && settings->default_count &&
        (names_memory || present[RESOURCE_CORES])) {
        present[RESOURCE_COUNT] = true;
        value[RESOURCE_COUNT] = settings->default_count;
    }
    /* With default amounts set, a bare count is a share of that size and not a whole card. */
    bool whole = names_memory ? value[RESOURCE_PERCENT] == 100 && !value[RESOURCE_MEMORY]
                              : !settings->default_memory && !settings->default_cores;
    if (value[RESOURCE_COUNT] && !present[RESOURCE_CORES] && whole) {
        present[RESOURCE_CORES] = true;
        value[RESOURCE_CORES] = 100;
    }
}

int amounts_check_count(const struct amounts *amounts, const char *container,
                        const struct settings *settings, struct error *err)
{
    for (int i = RESOURCE_MEMORY; i <= RESOURCE_CORES; i++)
        if (amounts->value[i] && !amounts->present[RESOURCE_COUNT])
            return error_set(
                err, "container %.63s asks for %s but not for %s, which must be between 1 and %d",
                container, settings->resources[i], settings->resources[RESOURCE_COUNT], MAX_CARDS);
    return 0;
}

void request_set_amounts(struct request *request, const struct amounts *amounts,
                         const struct settings *settings)
{
    const bool *present = amounts->present;
    const int64_t *value = amounts->value;
    request->count = (int32_t)value[RESOURCE_COUNT];
    request->memory = (int32_t)(value[RESOURCE_MEMORY] * settings->memory_factor);
    request->percent = request->memory ? 0 : (int32_t)value[RESOURCE_PERCENT];
    if (!request->memory && !request->percent) {
        request->memory = (int32_t)settings->default_memory;
        request->percent = request->memory ? 0 : 100;
    }
    request->cores = (int32_t)min64(100, present[RESOURCE_CORES] ? value[RESOURCE_CORES]
                                                                 : settings->default_cores);
    request->priority = present[RESOURCE_PRIORITY] ? (int32_t)value[RESOURCE_PRIORITY] : 1;
}

bool container_next(struct container_walk *walk)
{
    size_t n_init = json_array_size(json_at(walk->spec, "initContainers"));
    walk->position = walk->visited;
    bool is_init = walk->position < n_init;
    walk->list = is_init ? "initContainers" : "containers";
    walk->index = walk->position - (is_init ? 0 : n_init);
    walk->container = json_array_get(json_at(walk->spec, walk->list), walk->index);
    if (!walk->container)
        return false;
    walk->visited++;
    walk->name = json_text_at(walk->container, "name");
    if (!walk->name)
        walk->name = "";
    bool stays = streq(json_text_at(walk->container, "restartPolicy"), "Always");
    walk->kind = !is_init ? CONTAINER_APP : stays ? CONTAINER_SIDECAR : CONTAINER_INIT;
    return true;
}
