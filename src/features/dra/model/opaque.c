#include "features/dra/model/opaque.h"

#include "features/dra/model/capacity.h"
#include "features/dra/model/names.h"

#define NVIDIA_VERSION "resource.nvidia.com/v1beta1"
#define NO_MPS "kerf runs no MPS server for a claim, so its containers take turns on the card"
#define NO_CLIENT_LIMIT \
    "is not enforced for each process. To limit the claim as a whole, use capacity.requests"

/* The fields of GpuConfig and MigDeviceConfig. */
static const struct opaque_field {
    const char *path;
    const char *values;  /* a comma list; NULL for any */
    const char *warning; /* for any value but the first of the list */
    bool has_fields;
} fields[] = {
    {"apiVersion", .values = NVIDIA_VERSION},
    {"kind", .values = "GpuConfig, MigDeviceConfig"},
    {"sharing", .has_fields = true},
    {"sharing.strategy", "TimeSlicing, MPS", .warning = "is MPS, but " NO_MPS},
    {"sharing.timeSlicingConfig", .has_fields = true},
    {"sharing.timeSlicingConfig.interval", "Default, Short, Medium, Long",
     .warning = "has no effect: other pods may share the card, so kerf keeps its default"},
    {"sharing.mpsConfig", .has_fields = true},
    {"sharing.mpsConfig.defaultActiveThreadPercentage", .warning = NO_CLIENT_LIMIT},
    {"sharing.mpsConfig.defaultPinnedDeviceMemoryLimit", .warning = NO_CLIENT_LIMIT},
    {"sharing.mpsConfig.defaultPerDevicePinnedMemoryLimit", .warning = NO_CLIENT_LIMIT},
    {"sharing.mpsConfig.multiUser", .warning = "has no effect, since " NO_MPS},
};

static int check_fields(const json_t *object, const char *prefix, struct strings *warnings,
                        struct error *err);

static int check_field(const char *path, const json_t *value, struct strings *warnings,
                       struct error *err)
{
    const struct opaque_field *field = fields;
    while (field < fields + LENGTH(fields) && !streq(field->path, path))
        field++;
    if (field == fields + LENGTH(fields))
        return error_set(err, "kerf does not know the field %.100s", path);
    if (json_is_null(value))
        return 0;
    if (field->has_fields) {
        AUTO_FREE char *prefix = xprintf("%s.", path);
        if (!json_is_object(value))
            return error_set(err, "%s: expected an object", path);
        return check_fields(value, prefix, warnings, err);
    }
    AUTO(strings) values = {0};
    strings_split(&values, field->values);
    const char *text = text_or(json_string_value(value), "");
    if (values.count && !strings_has(&values, text))
        return error_set(err, "%s: kerf does not know \"%.64s\", only %s", path, text,
                         field->values);
    if (warnings && field->warning && !(values.count && streq(values.items[0], text))) {
        AUTO_FREE char *warning = xprintf("%s %s", path, field->warning);
        if (!strings_has(warnings, warning))
            strings_add(warnings, warning);
    }
    return 0;
}

static int check_fields(const json_t *object, const char *prefix, struct strings *warnings,
                        struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        AUTO_FREE char *path = xprintf("%s%s", prefix, key);
        if (check_field(path, value, warnings, err) < 0)
            return -1;
    }
    return 0;
}

int opaque_check(const json_t *configs, struct strings *warnings, struct error *err)
{
    size_t place = 0;
    for_each_json (config, configs) {
        place++;
        const char *driver = json_text_at(config, "opaque", "driver");
        const json_t *parameters = json_at(config, "opaque", "parameters");
        if ((!streq(driver, DRA_DRIVER) && !streq(driver, HAMI_DRIVER)) || capacity_is_copy(config))
            continue;
        /* The kind goes first, since it says more than any field of an unknown kind. */
        AUTO_JSON *kind = json_string(text_or(json_text_at(parameters, "kind"), ""));
        if (check_field("kind", kind, NULL, err) < 0 ||
            check_fields(parameters, "", warnings, err) < 0)
            return error_wrap(err, "config %zu", place);
    }
    return 0;
}
