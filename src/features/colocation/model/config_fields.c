#include "features/colocation/model/config_fields.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "base/duration.h"

enum { MAX_TIME = 1000000, HIGHEST_MID_PRIORITY = 7999 };

const struct colocation_strategy colocation_defaults = {
    .reclaim = {60, 65},
    .batch_ceiling = {UNSET, UNSET},
    .mid_ceiling = {100, 100},
    .degrade_minutes = 15,
    .refresh_seconds = 300,
    .min_change = 0.1,
    .collect = {.window = 300, .interval = 60, .durations = {300, 600, 1800}},
    .qos_policy = {.enable = UNSET,
                   .suppress = 65,
                   .evict = 70,
                   .evict_down_to = UNSET,
                   .evictions = {.satisfaction_lower = UNSET,
                                 .satisfaction_upper = UNSET,
                                 .be_usage = 90,
                                 .cpu = UNSET,
                                 .cpu_down_to = UNSET,
                                 .allocatable = {UNSET, UNSET},
                                 .allocatable_down_to = {UNSET, UNSET},
                                 .window = 1,
                                 .priority = NO_PRIORITY,
                                 .allocatable_priority = NO_PRIORITY}},
};

#define AT(field) .offset = offsetof(struct colocation_strategy, field)
#define EVICTS(field, set) AT(qos_policy.evictions.field), .policies = (set)
#define KEYWORDS(...) .keywords = ((const char *const[]){__VA_ARGS__, NULL})

const char *const memory_measures[] = {"usageWithoutPageCache", "usageWithHotPageCache",
                                       "usageWithPageCache", NULL};

const struct config_field colocation_fields[] = {
    {"enable", SWITCH, AT(enable)},
    {"cpuReclaimThresholdPercent", NUMBER, 0, MAX_PERCENT, AT(reclaim[NATIVE_CPU])},
    {"memoryReclaimThresholdPercent", NUMBER, 0, MAX_PERCENT, AT(reclaim[NATIVE_MEMORY])},
    {"cpuCalculatePolicy", KEYWORD, AT(calculate_by[NATIVE_CPU]),
     KEYWORDS("usage", "maxUsageRequest")},
    {"memoryCalculatePolicy", KEYWORD, AT(calculate_by[NATIVE_MEMORY]),
     KEYWORDS("usage", "maxUsageRequest", "request")},
    {"batchCPUThresholdPercent", NUMBER, 0, MAX_PERCENT, AT(batch_ceiling[NATIVE_CPU])},
    {"batchMemoryThresholdPercent", NUMBER, 0, MAX_PERCENT, AT(batch_ceiling[NATIVE_MEMORY])},
    {"midCPUThresholdPercent", NUMBER, 0, 100, AT(mid_ceiling[NATIVE_CPU])},
    {"midMemoryThresholdPercent", NUMBER, 0, 100, AT(mid_ceiling[NATIVE_MEMORY])},
    {"midUnallocatedPercent", NUMBER, 0, 100, AT(mid_unallocated)},
    {"midReclaimMode", KEYWORD, AT(mid_is_static), KEYWORDS("", "static")},
    {"midStaticCPUReservedPercent", NUMBER, 0, MAX_PERCENT, AT(mid_reserved[NATIVE_CPU])},
    {"midStaticMemoryReservedPercent", NUMBER, 0, MAX_PERCENT, AT(mid_reserved[NATIVE_MEMORY])},
    {"degradeTimeMinutes", NUMBER, 1, MAX_TIME, AT(degrade_minutes)},
    {"updateTimeThresholdSeconds", NUMBER, 1, INT32_MAX, AT(refresh_seconds)},
    {"resourceDiffThreshold", RATIO, AT(min_change)},
    {"metricAggregateDurationSeconds", NUMBER, 1, MAX_TIME, AT(collect.window)},
    {"metricReportIntervalSeconds", NUMBER, 1, MAX_TIME, AT(collect.interval)},
    {"metricAggregatePolicy", DURATIONS, AT(collect.durations)},
    {"metricMemoryCollectPolicy", KEYWORD, AT(collect.memory), .keywords = memory_measures},
    {0},
};

enum {
    SATISFACTION = POLICY_BIT(BE_CPU_EVICT),
    CPU_USAGE = POLICY_BIT(CPU_EVICT),
    MEMORY_USAGE = POLICY_BIT(MEMORY_EVICT),
    CPU_REQUESTS = POLICY_BIT(CPU_ALLOCATABLE_EVICT),
    MEMORY_REQUESTS = POLICY_BIT(MEMORY_ALLOCATABLE_EVICT),
};

const struct config_field threshold_fields[] = {
    {"enable", SWITCH, AT(qos_policy.enable)},
    {"cpuSuppressThresholdPercent", NUMBER, 0, 100, AT(qos_policy.suppress)},
    {"cpuSuppressMinPercent", NUMBER, 0, 100, AT(qos_policy.suppress_min)},
    {"memoryEvictThresholdPercent", NUMBER, 0, 100, AT(qos_policy.evict)},
    {"memoryEvictLowerPercent", NUMBER, 0, 100, AT(qos_policy.evict_down_to)},
    {"cpuEvictBESatisfactionLowerPercent", NUMBER, 1, 60, EVICTS(satisfaction_lower, SATISFACTION)},
    {"cpuEvictBESatisfactionUpperPercent", NUMBER, 1, 99, EVICTS(satisfaction_upper, SATISFACTION)},
    {"cpuEvictBEUsageThresholdPercent", NUMBER, 0, 100, EVICTS(be_usage, SATISFACTION)},
    {"cpuEvictPolicy", KEYWORD, EVICTS(by_allocatable, SATISFACTION),
     KEYWORDS("evictByRealLimit", "evictByAllocatable")},
    {"cpuEvictTimeWindowSeconds", NUMBER, 1, MAX_TIME, EVICTS(window, SATISFACTION | CPU_USAGE)},
    {"cpuEvictThresholdPercent", NUMBER, 0, 100, EVICTS(cpu, CPU_USAGE)},
    {"cpuEvictLowerPercent", NUMBER, 0, 100, EVICTS(cpu_down_to, CPU_USAGE)},
    {"evictEnabledPriorityThreshold", NUMBER, NO_PRIORITY + 1, INT32_MAX,
     EVICTS(priority, CPU_USAGE | MEMORY_USAGE)},
    {"cpuAllocatableEvictThresholdPercent", NUMBER, 0, MAX_PERCENT,
     EVICTS(allocatable[NATIVE_CPU], CPU_REQUESTS)},
    {"cpuAllocatableEvictLowerPercent", NUMBER, 0, MAX_PERCENT,
     EVICTS(allocatable_down_to[NATIVE_CPU], CPU_REQUESTS)},
    {"memoryAllocatableEvictThresholdPercent", NUMBER, 0, MAX_PERCENT,
     EVICTS(allocatable[NATIVE_MEMORY], MEMORY_REQUESTS)},
    {"memoryAllocatableEvictLowerPercent", NUMBER, 0, MAX_PERCENT,
     EVICTS(allocatable_down_to[NATIVE_MEMORY], MEMORY_REQUESTS)},
    {"allocatableEvictPriorityThreshold", NUMBER, NO_PRIORITY + 1, HIGHEST_MID_PRIORITY,
     EVICTS(allocatable_priority, CPU_REQUESTS | MEMORY_REQUESTS)},
    {0},
};

const struct config_field normalization_fields[] = {
    {"enable", SWITCH, AT(ratios.normalize)},
    {"defaultRatio", RATIO, 1, MAX_NORMALIZATION, AT(ratios.default_ratio)},
    {"ratioModel", MODEL_RATIOS, 1, MAX_NORMALIZATION, .offset = 0},
    {0},
};

const struct config_field amplification_fields[] = {
    {"enable", SWITCH, AT(ratios.amplify)},
    {"resourceAmplificationRatio", RESOURCE_RATIOS, 1, MAX_AMPLIFICATION, AT(ratios.amplify_by)},
    {0},
};

const char *const model_ratio_names[2][2] = {
    {"baseRatio", "turboEnabledRatio"},
    {"hyperThreadEnabledRatio", "hyperThreadTurboEnabledRatio"},
};

const struct config_field collect_fields[] = {
    {"aggregateDurationSeconds", NUMBER, 1, MAX_TIME, AT(collect.window)},
    {"reportIntervalSeconds", NUMBER, 1, MAX_TIME, AT(collect.interval)},
    {"nodeAggregatePolicy", DURATIONS, AT(collect.durations)},
    {"nodeMemoryCollectPolicy", KEYWORD, AT(collect.memory), .keywords = memory_measures},
    {0},
};

json_t *config_find(const json_t *object, const char *name)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (strcasecmp(key, name) == 0 && !json_is_null(value))
            return value;
    return NULL;
}

void config_note(struct strings *notes, const char *format, ...)
{
    enum { MAX_NOTES = 200 };
    if (!notes || notes->count > MAX_NOTES)
        return;
    char text[sizeof(struct error)] = "and more";
    va_list arguments;
    va_start(arguments, format);
    if (notes->count < MAX_NOTES)
        vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_make_printable(text);
    if (!strings_has(notes, text))
        strings_add(notes, text);
}

void config_note_unused(struct strings *notes, const char *key, const json_t *value)
{
    if (json_is_null(value))
        return;
    if (!json_is_string(value))
        config_note(notes, "%.64s", key);
    else if (strcasecmp(key, "cpuSuppressPolicy") != 0 ||
             !streq(json_string_value(value), "cfsQuota"))
        config_note(notes, "%.64s \"%.32s\"", key, json_string_value(value));
}

/* Returns false unless each item is a duration of at least a second, and all of them fit. */
static bool parse_durations(const json_t *list, int32_t seconds[MAX_DURATIONS])
{
    if (!json_is_array(list) || json_array_size(list) > MAX_DURATIONS)
        return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        if (!text || !duration_parse(text, &seconds[i]) || !seconds[i])
            return false;
    }
    return true;
}

static int read_durations(const json_t *policy, int32_t *durations, struct strings *notes,
                          struct error *err)
{
    const json_t *list = config_find(policy, "durations");
    int32_t seconds[MAX_DURATIONS] = {0};
    if (!json_is_object(policy) || (list && !parse_durations(list, seconds)))
        return error_set(err, "must be like {\"durations\": [\"5m\"]}, with up to %d of 1s to %dh",
                         MAX_DURATIONS, LONGEST_DURATION / 3600);
    if (list)
        memcpy(durations, seconds, sizeof seconds);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)policy, key, value)
        if (value != list)
            config_note_unused(notes, key, value);
    return 0;
}

static int read_ratio(const struct config_field *field, const json_t *value, double *ratio,
                      struct error *err)
{
    if (field->max)
        error_write(err, "must be a number between %d and %d", field->min, field->max);
    else
        error_write(err, "must be a number above 0");
    double number = json_number_value(value);
    if (!json_is_number(value))
        return WRONG_TYPE;
    if (number <= 0 || (field->max && (number < field->min || number > field->max)))
        return OUT_OF_RANGE;
    *ratio = number;
    return 0;
}

/* Reads an object of ratios, of which only these names have an effect. */
static int read_ratios(const struct config_field *field, const json_t *object,
                       const char *const *names, size_t count, double *ratios,
                       struct strings *notes, struct error *err)
{
    if (!json_is_object(object))
        return error_set(err, "expected an object");
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value) {
        size_t i = 0;
        while (i < count && strcasecmp(key, names[i]) != 0)
            i++;
        if (i == count || json_is_null(value)) {
            if (!json_is_null(value))
                config_note(notes, "%.64s in %s", key, field->name);
            continue;
        }
        int result = read_ratio(field, value, &ratios[i], err);
        if (result) {
            error_prepend(err, "%s", names[i]);
            return result;
        }
    }
    return 0;
}

/* The models are only checked. There can be many, so a node's is looked up when it is needed. */
static int check_models(const struct config_field *field, const json_t *models,
                        struct strings *notes, struct error *err)
{
    const char *const names[] = {model_ratio_names[0][0], model_ratio_names[0][1],
                                 model_ratio_names[1][0], model_ratio_names[1][1]};
    if (!json_is_object(models))
        return error_set(err, "expected an object");
    const char *model;
    json_t *value;
    json_object_foreach ((json_t *)models, model, value) {
        double ratios[LENGTH(names)];
        int result = read_ratios(field, value, names, LENGTH(names), ratios, notes, err);
        if (result) {
            error_prepend(err, "%.100s", model);
            return result;
        }
    }
    return 0;
}

/* Returns the value's place among the field's keywords, or -1. */
static int find_keyword(const struct config_field *field, const json_t *value)
{
    for (int i = 0; field->keywords[i]; i++)
        if (streq(field->keywords[i], json_string_value(value)))
            return i;
    return -1;
}

/* Returns 0, WRONG_TYPE or OUT_OF_RANGE. error_set() returns -1, which is WRONG_TYPE. */
static int read_field(const struct config_field *field, const json_t *value,
                      struct colocation_strategy *strategy, struct strings *notes,
                      struct error *err)
{
    void *target = (char *)strategy + field->offset;
    int32_t *number = target;
    switch (field->type) {
    case SWITCH:
        if (!json_is_boolean(value))
            return error_set(err, "must be true or false");
        *number = json_is_true(value);
        return 0;
    case NUMBER:
        error_write(err, "must be an integer between %d and %d", field->min, field->max);
        if (!json_is_integer(value))
            return WRONG_TYPE;
        if (json_integer_value(value) < field->min || json_integer_value(value) > field->max)
            return OUT_OF_RANGE;
        *number = (int32_t)json_integer_value(value);
        return 0;
    case RATIO:
        return read_ratio(field, value, target, err);
    case KEYWORD:
        if (!json_is_string(value))
            return error_set(err, "must be a string");
        *number = (int32_t)max64(find_keyword(field, value), 0);
        if (find_keyword(field, value) < 0)
            config_note_unused(notes, field->name, value);
        return 0;
    case MODEL_RATIOS:
        return check_models(field, value, notes, err);
    case RESOURCE_RATIOS:
        return read_ratios(field, value, native_resource_names, N_NATIVE_RESOURCES, target, notes,
                           err);
    default:
        return read_durations(value, number, notes, err);
    }
}

static bool is_among(const char *const *names, const char *key)
{
    for (; names && *names; names++)
        if (strcasecmp(key, *names) == 0)
            return true;
    return false;
}

int config_overlay(const struct config_field *fields, json_t *object, const char *const *structure,
                   struct colocation_strategy *strategy, struct strings *notes, struct error *err)
{
    struct colocation_strategy merged = *strategy;
    struct error why;
    int worst = 0;
    const char *key;
    json_t *value;
    if (object && !json_is_object(object))
        return error_set(err, "expected an object");
    json_object_foreach (object, key, value) {
        const struct config_field *field = fields;
        while (field->name && strcasecmp(field->name, key) != 0)
            field++;
        if (json_is_null(value) || is_among(structure, key))
            continue;
        if (!field->name) {
            config_note_unused(notes, key, value);
            continue;
        }
        int result = read_field(field, value, &merged, notes, &why);
        if (result && field->policies) {
            merged.misconfigured |= field->policies;
            config_note(notes, "%s (%s)", field->name, why.text);
        } else if (result && worst != WRONG_TYPE) {
            worst = result;
            error_write(err, "%s: %s", field->name, why.text);
        }
    }
    if (!worst && merged.qos_policy.evict_down_to >= merged.qos_policy.evict) {
        worst = OUT_OF_RANGE;
        error_write(err, "memoryEvictLowerPercent: must be below memoryEvictThresholdPercent");
    }
    if (!worst)
        *strategy = merged;
    return worst;
}

unsigned config_policies_on(const struct colocation_strategy *strategy)
{
    return eviction_policies_on(&strategy->qos_policy.evictions) & ~strategy->misconfigured;
}

void config_note_idle(const json_t *object, unsigned on, const struct colocation_strategy *strategy,
                      struct strings *notes)
{
    for (const struct config_field *field = threshold_fields; field->name; field++) {
        if (!field->policies || (field->policies & on) || !config_find(object, field->name))
            continue;
        enum eviction_policy policy = __builtin_ctz(field->policies);
        const char *lack = eviction_policy_lacks(policy, &strategy->qos_policy.evictions);
        if (strategy->misconfigured & field->policies)
            lack = "valid values";
        config_note(notes, "%s (%s needs %s)", field->name, eviction_policy_names[policy], lack);
    }
}

static int32_t number_of(const struct colocation_strategy *strategy,
                         const struct config_field *field)
{
    return *(const int32_t *)((const char *)strategy + field->offset);
}

void config_drop_idle(struct colocation_strategy *strategy)
{
    unsigned on = config_policies_on(strategy);
    for (const struct config_field *field = threshold_fields; field->name; field++)
        if (field->policies && !(field->policies & on))
            *(int32_t *)((char *)strategy + field->offset) = number_of(&colocation_defaults, field);
    strategy->misconfigured = 0;
}

void config_encode_evictions(const struct colocation_strategy *strategy, json_t *object)
{
    for (const struct config_field *field = threshold_fields; field->name; field++) {
        int32_t number = number_of(strategy, field);
        if (!field->policies || number == number_of(&colocation_defaults, field))
            continue;
        if (field->type == KEYWORD)
            json_object_set_new(object, field->name, json_string(field->keywords[number]));
        else
            json_object_set_new(object, field->name, json_integer(number));
    }
}
