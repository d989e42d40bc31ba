#include "features/dra/model/capacity.h"

#include "base/quantity.h"
#include "core/request.h"
#include "features/dra/model/names.h"

#define COPY_KIND "Capacity"

enum { ALL_CORES = 100 };

static json_t *find_named(const json_t *list, const char *name)
{
    for_each_json (item, list)
        if (streq(json_text_at(item, "name"), name))
            return item;
    return NULL;
}

json_t *claim_find_request(const json_t *devices, const char *request)
{
    const char *slash = strchrnul(request, '/');
    AUTO_FREE char *name = xstrndup(request, (size_t)(slash - request));
    const json_t *found = find_named(json_at(devices, "requests"), name);
    if (!*slash)
        return json_at(found, "exactly");
    return find_named(json_at(found, "firstAvailable"), slash + 1);
}

bool capacity_is_copy(const json_t *config)
{
    const json_t *parameters = json_at(config, "opaque", "parameters");
    return streq(json_text_at(config, "opaque", "driver"), DRA_DRIVER) &&
           streq(json_text_at(parameters, "apiVersion"), OPAQUE_VERSION) &&
           streq(json_text_at(parameters, "kind"), COPY_KIND);
}

bool names_cover(const json_t *names, const char *request)
{
    AUTO_FREE char *parent = xstrndup(request, strcspn(request, "/"));
    for_each_json (name, names)
        if (streq(json_string_value(name), request) || streq(json_string_value(name), parent))
            return true;
    return !json_array_size(names);
}

json_t *capacity_of_request(const json_t *devices, const char *request)
{
    json_t *capacity = json_at(claim_find_request(devices, request), "capacity", "requests");
    if (json_object_size(capacity))
        return capacity;
    capacity = NULL;
    for_each_json (config, json_at(devices, "config"))
        if (capacity_is_copy(config) && names_cover(json_at(config, "requests"), request))
            capacity = json_at(config, "opaque", "parameters", "requests");
    return capacity;
}

/*
 * A claim's spec cannot change, and its settings are compared byte by byte. So the copy has the
 * form to which the API server's own patching brings JSON: with sorted keys. It sends `capacity`
 * so.
 */
void capacity_write_copy(json_t *devices, const char *request)
{
    json_t *capacity = json_at(claim_find_request(devices, request), "capacity", "requests");
    if (!json_object_size(capacity))
        return;
    json_t *copy = json_pack("{s{ss s{ss ss sO}} s[s]}", "opaque", "driver", DRA_DRIVER,
                             "parameters", "apiVersion", OPAQUE_VERSION, "kind", COPY_KIND,
                             "requests", capacity, "requests", request);
    if (!json_is_array(json_at(devices, "config")))
        json_object_set_new(devices, "config", json_array());
    json_t *configs = json_at(devices, "config");
    for (size_t i = 0; i < json_array_size(configs); i++) {
        const json_t *old = json_array_get(configs, i);
        if (capacity_is_copy(old) &&
            json_equal(json_at(old, "requests"), json_at(copy, "requests"))) {
            json_array_set_new(configs, i, copy);
            return;
        }
    }
    json_array_append_new(configs, copy);
}

int capacity_read_amount(const json_t *value, int64_t unit, int64_t *ret, struct error *err)
{
    AUTO_FREE char *made = NULL;
    int64_t milli;
    if (quantity_parse_milli(quantity_text(value, &made), &milli, err) < 0)
        return -1;
    if (milli < 0)
        return error_set(err, "must not be negative");
    *ret = milli / (1000 * unit) + (milli % (1000 * unit) != 0);
    return 0;
}

int capacity_read_share(const json_t *capacity, bool as_hami, struct share_amounts *ret,
                        struct error *err)
{
    int64_t memory = 0, cores = ALL_CORES;
    if (json_at(capacity, "memory") && !as_hami)
        cores = 0;
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)capacity, name, value) {
        int result;
        if (streq(name, "memory"))
            result = capacity_read_amount(value, 1 << 20, &memory, err);
        else if (streq(name, "cores"))
            result = capacity_read_amount(value, 1, &cores, err);
        else
            result = error_set(err, "a card has only memory and cores");
        if (result == 0 && cores > ALL_CORES)
            result = error_set(err, "a card has %d", ALL_CORES);
        if (result == 0 && memory > MAX_MEMORY)
            result = error_set(err, "no card has that much");
        if (result < 0)
            return error_wrap(err, "capacity %.64s", name);
    }
    if (json_at(capacity, "memory"))
        memory = max64(memory, 1);
    *ret = (struct share_amounts){(int32_t)memory, (int32_t)cores};
    return 0;
}
