#include "core/request.h"

#include "base/intern.h"
#include "base/quantity.h"

void requests_done(struct requests *requests)
{
    for (size_t i = 0; i < requests->count; i++) {
        intern_free(requests->items[i].container);
        free(requests->items[i].resource);
    }
    free(requests->items);
    *requests = (struct requests){0};
}

struct request *requests_add(struct requests *requests, const struct container_walk *walk,
                             const char *resource, int64_t count)
{
    struct request *request = APPEND(requests->items, requests->count);
    *request = (struct request){.container = intern(walk->name),
                                .position = (uint16_t)walk->position,
                                .kind = walk->kind,
                                .count = (int32_t)count};
    set_string(&request->resource, resource);
    return request;
}

const char *quantity_text(const json_t *value, char **made)
{
    if (!value || json_is_string(value))
        return json_string_value(value);
    *made = json_write(value);
    return *made;
}

static int read_integer(const json_t *value, int64_t most, int64_t *ret, struct error *err)
{
    *ret = 0;
    if (!value)
        return 0;
    AUTO_FREE char *number = NULL;
    return quantity_parse_whole(quantity_text(value, &number), 0, most, ret, err);
}

int64_t resource_amount(const json_t *value)
{
    struct error ignored; /* the API server has checked it */
    int64_t amount;
    if (read_integer(value, INT64_C(1) << 50, &amount, &ignored) < 0)
        return 0;
    return amount;
}

json_t *container_limits(const struct container_walk *walk)
{
    return json_at(walk->container, "resources", "limits");
}

int container_read_limit(const struct container_walk *walk, const char *resource, int64_t most,
                         int64_t *ret, struct error *err)
{
    if (read_integer(json_at(container_limits(walk), resource), most, ret, err) == 0)
        return 0;
    return error_wrap(err, "invalid %.100s value in container %.63s", resource, walk->name);
}

bool container_next(struct container_walk *walk)
{
    size_t n_init = json_array_size(json_at(walk->spec, "initContainers"));
    walk->position = walk->visited;
    bool is_init = walk->position < n_init;
    if (is_init) {
        walk->list = "initContainers";
        walk->index = walk->position;
    } else {
        walk->list = "containers";
        walk->index = walk->position - n_init;
    }
    walk->container = json_array_get(json_at(walk->spec, walk->list), walk->index);
    if (!walk->container)
        return false;
    walk->visited++;
    walk->name = text_or(json_text_at(walk->container, "name"), "");
    if (!is_init)
        walk->kind = CONTAINER_APP;
    else if (streq(json_text_at(walk->container, "restartPolicy"), "Always"))
        walk->kind = CONTAINER_SIDECAR;
    else
        walk->kind = CONTAINER_INIT;
    return true;
}
