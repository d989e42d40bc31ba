#include "features/colocation/model/config.h"

#include <assert.h>
#include <strings.h>

#include "base/duration.h"

enum { MAX_PERCENT = 100000, MAX_TIME = 1000000, MAX_TEXT = 1 << 20 };

/*
 * The ways in which reading a value can fail. WRONG_TYPE in any layer makes the config invalid.
 * OUT_OF_RANGE does so only in the top layer; a layer for nodes just loses its values.
 */
enum { WRONG_TYPE = -1, OUT_OF_RANGE = -2 };

static const struct colocation_strategy defaults = {
    .reclaim = {60, 65},
    .batch_ceiling = {UNSET, UNSET},
    .mid_ceiling = {100, 100},
    .degrade_minutes = 15,
    .refresh_seconds = 300,
    .min_change = 0.1,
    .collect = {.window = 300, .interval = 60, .durations = {300, 600, 1800}},
    .qos_policy = {.enable = UNSET, .suppress = 65, .evict = 70, .evict_down_to = UNSET},
};

/* One JSON key of a layer. Each table of them ends with a zeroed row. */
struct config_field {
    const char *name;
    enum { SWITCH, NUMBER, RATIO, KEYWORD, DURATIONS } type;
    int32_t min, max;
    size_t offset;               /* in struct colocation_strategy */
    const char *const *keywords; /* any other text means the first */
};

#define AT(field) .offset = offsetof(struct colocation_strategy, field)
#define KEYWORDS(...) .keywords = ((const char *const[]){__VA_ARGS__, NULL})

static const char *const memory_measures[] = {"usageWithoutPageCache", "usageWithHotPageCache",
                                              "usageWithPageCache", NULL};

static const struct config_field colocation_fields[] = {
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

static const struct config_field threshold_fields[] = {
    {"enable", SWITCH, AT(qos_policy.enable)},
    {"cpuSuppressThresholdPercent", NUMBER, 0, 100, AT(qos_policy.suppress)},
    {"cpuSuppressMinPercent", NUMBER, 0, 100, AT(qos_policy.suppress_min)},
    {"memoryEvictThresholdPercent", NUMBER, 0, 100, AT(qos_policy.evict)},
    {"memoryEvictLowerPercent", NUMBER, 0, 100, AT(qos_policy.evict_down_to)},
    {0},
};

static const struct config_field collect_fields[] = {
    {"aggregateDurationSeconds", NUMBER, 1, MAX_TIME, AT(collect.window)},
    {"reportIntervalSeconds", NUMBER, 1, MAX_TIME, AT(collect.interval)},
    {"nodeAggregatePolicy", DURATIONS, AT(collect.durations)},
    {"nodeMemoryCollectPolicy", KEYWORD, AT(collect.memory), .keywords = memory_measures},
    {0},
};

static const struct {
    const char *name, *top, *list; /* with no `top`, the object itself is the top layer */
    const struct config_field *fields;
} keys[] = {
    [CONFIG_COLOCATION] = {"colocation-config", NULL, "nodeConfigs", colocation_fields},
    [CONFIG_THRESHOLDS] = {"resource-threshold-config", "clusterStrategy", "nodeStrategies",
                           threshold_fields},
};

const char *colocation_config_key_name(enum colocation_config_key key)
{
    return keys[key].name;
}

/* Looks a key up in any letter case. A null value counts as absent. */
static json_t *find_any_case(const json_t *object, const char *name)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (strcasecmp(key, name) == 0 && !json_is_null(value))
            return value;
    return NULL;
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

static int read_durations(const json_t *policy, int32_t *durations, struct error *err)
{
    const json_t *list = find_any_case(policy, "durations");
    int32_t seconds[MAX_DURATIONS] = {0};
    if (!json_is_object(policy) || (list && !parse_durations(list, seconds)))
        return error_set(err, "must be like {\"durations\": [\"5m\"]}, with up to %d of 1s to %dh",
                         MAX_DURATIONS, LONGEST_DURATION / 3600);
    if (list)
        memcpy(durations, seconds, sizeof seconds);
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
                      struct colocation_strategy *strategy, struct error *err)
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
        error_write(err, "must be a number above 0");
        if (!json_is_number(value))
            return WRONG_TYPE;
        if (json_number_value(value) <= 0)
            return OUT_OF_RANGE;
        *(double *)target = json_number_value(value);
        return 0;
    case KEYWORD:
        if (!json_is_string(value))
            return error_set(err, "must be a string");
        *number = (int32_t)max64(find_keyword(field, value), 0);
        return 0;
    default:
        return read_durations(value, number, err);
    }
}

static void add_note(struct strings *notes, const char *text)
{
    enum { MAX_NOTES = 20 };
    if (notes && notes->count < MAX_NOTES && !strings_has(notes, text))
        strings_add(notes, text);
}

static void note_unused(struct strings *notes, const char *key, const json_t *value)
{
    static const char *const structure[] = {"name", "nodeSelector", "nodeConfigs"};
    for (size_t i = 0; i < LENGTH(structure); i++)
        if (strcasecmp(key, structure[i]) == 0)
            return;
    if (streq(json_string_value(value), "cfsQuota"))
        return;
    AUTO_FREE char *text = NULL;
    if (json_is_string(value))
        text = xprintf("%.64s \"%.32s\"", key, json_string_value(value));
    else
        text = xstrndup(key, 64);
    add_note(notes, text);
}

/* Lays an object over `strategy`, which stays as it was if any value is wrong. */
static int overlay(const struct config_field *fields, json_t *object,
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
        if (json_is_null(value))
            continue;
        if (!field->name) {
            note_unused(notes, key, value);
            continue;
        }
        int result = read_field(field, value, &merged, &why);
        if (result && worst != WRONG_TYPE) {
            worst = result;
            error_write(err, "%s: %s", field->name, why.text);
        }
        if (field->type == KEYWORD && find_keyword(field, value) < 0)
            note_unused(notes, key, value);
    }
    if (!worst && merged.qos_policy.evict_down_to >= merged.qos_policy.evict) {
        worst = OUT_OF_RANGE;
        error_write(err, "memoryEvictLowerPercent: must be below memoryEvictThresholdPercent");
    }
    if (!worst)
        *strategy = merged;
    return worst;
}

static bool is_blank(const char *text)
{
    return !text || !text[strspn(text, " \t\r\n")];
}

/* Blank text reads as an empty object. */
static json_t *read_object(const char *text, struct error *err)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (text_starts(text, byte_order_mark))
        text += strlen(byte_order_mark);
    if (is_blank(text))
        return json_object();
    if (strlen(text) > MAX_TEXT) {
        error_write(err, "larger than the limit of %d bytes", MAX_TEXT);
        return NULL;
    }
    AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
    if (object && !json_is_object(object)) {
        error_write(err, "expected an object");
        return NULL;
    }
    return MOVE(object);
}

static bool is_match_expression(const json_t *expression)
{
    const char *relation = json_text_at(expression, "operator");
    if (!json_text_at(expression, "key"))
        return false;
    if (json_array_size(json_at(expression, "values")))
        return streq(relation, "In") || streq(relation, "NotIn");
    return streq(relation, "Exists") || streq(relation, "DoesNotExist");
}

int colocation_read_selector(struct selector *selector, json_t *object, struct error *err)
{
    json_t *labels = find_any_case(object, "matchLabels"),
           *expressions = find_any_case(object, "matchExpressions");
    bool is_valid = json_is_object(object) && (!labels || json_is_object(labels)) &&
                    (!expressions || json_is_array(expressions));
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        is_valid &= value == labels || value == expressions || json_is_null(value);
    json_object_foreach (labels, key, value)
        is_valid &= json_is_string(value);
    for_each_json (expression, expressions)
        is_valid &= is_match_expression(expression);
    if (!is_valid)
        return error_set(err, "not a label selector");
    AUTO_JSON *plain =
        json_pack("{sO* sO*}", "matchLabels", labels, "matchExpressions", expressions);
    selector_read(selector, plain);
    return 0;
}

static int read_node_layer(struct colocation_layers *layers, enum colocation_config_key key,
                           json_t *object, size_t index, struct colocation_strategy top,
                           struct strings *notes, struct error *err)
{
    int result = overlay(keys[key].fields, object, &top, notes, err);
    if (result == WRONG_TYPE)
        return -1;
    if (result) {
        AUTO_FREE char *text = xprintf("all of %s[%zu] (%s)", keys[key].list, index, err->text);
        add_note(notes, text);
    }
    json_t *selector = find_any_case(object, "nodeSelector");
    if (!selector) /* it matches no node */
        return 0;
    struct colocation_node_layer *layer = APPEND(layers->nodes, layers->n_nodes);
    layer->values = NULL;
    if (result == 0)
        layer->values = json_incref(object);
    if (colocation_read_selector(&layer->selector, selector, err) < 0)
        return error_wrap(err, "nodeSelector");
    return 0;
}

static int read_top_layer(struct colocation_layers *layers, enum colocation_config_key key,
                          json_t *root, struct colocation_strategy *top, struct strings *notes,
                          struct error *err)
{
    const char *name = keys[key].top;
    if (name)
        layers->top = json_incref(find_any_case(root, name));
    else
        layers->top = json_incref(root);
    if (overlay(keys[key].fields, layers->top, top, notes, err) == 0)
        return 0;
    if (name)
        return error_wrap(err, "%s", name);
    return -1;
}

int colocation_layers_read(struct colocation_layers *layers, enum colocation_config_key key,
                           const char *text, struct strings *notes, struct error *err)
{
    assert(!layers->top && !layers->n_nodes);
    AUTO_JSON *root = read_object(text_or(text, ""), err);
    struct colocation_strategy top = defaults;
    if (!root || read_top_layer(layers, key, root, &top, notes, err) < 0)
        return -1;
    json_t *list = find_any_case(root, keys[key].list), *value;
    const char *name;
    json_object_foreach (root, name, value)
        if (keys[key].top && value != list && value != layers->top && !json_is_null(value))
            note_unused(notes, name, value);
    if (list && !json_is_array(list))
        return error_set(err, "%s: expected a list", keys[key].list);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (read_node_layer(layers, key, json_array_get(list, i), i, top, notes, err) < 0)
            return error_wrap(err, "%s[%zu]", keys[key].list, i);
    return 0;
}

void colocation_layers_done(struct colocation_layers *layers)
{
    for (size_t i = 0; i < layers->n_nodes; i++) {
        selector_done(&layers->nodes[i].selector);
        json_decref(layers->nodes[i].values);
    }
    free(layers->nodes);
    json_decref(layers->top);
    *layers = (struct colocation_layers){0};
}

bool colocation_layers_enable(const struct colocation_layers *layers)
{
    return json_is_true(find_any_case(layers->top, "enable"));
}

void colocation_config_note_others(const json_t *data, struct strings *notes)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)data, key, value)
        if (!streq(key, keys[CONFIG_COLOCATION].name) &&
            !streq(key, keys[CONFIG_THRESHOLDS].name) && !is_blank(json_string_value(value)))
            add_note(notes, key);
}

static void apply_ratio_label(const json_t *labels, const char *name, int32_t *percent)
{
    const char *text = json_text_at(labels, name);
    if (!text)
        return;
    char *end;
    double ratio = strtod(text, &end);
    if (ratio >= 0 && ratio * 100 <= MAX_PERCENT && end != text && !*end)
        *percent = (int32_t)(ratio * 100);
}

/* Returns the values of the first layer that selects a node with these labels, or NULL. */
static json_t *find_node_values(const struct colocation_layers *layers, const json_t *labels)
{
    if (!layers->n_nodes)
        return NULL;
    AUTO_FREE char *joined = labels_join(labels);
    for (size_t i = 0; i < layers->n_nodes; i++)
        if (selector_matches(&layers->nodes[i].selector, joined))
            return layers->nodes[i].values;
    return NULL;
}

static int overlay_annotation(const json_t *metadata, struct colocation_strategy *strategy,
                              struct error *err)
{
    const char *text = json_text_at(metadata, "annotations", NODE_STRATEGY);
    if (!text)
        return 0;
    AUTO_JSON *object = read_object(text, err);
    if (!object || overlay(colocation_fields, object, strategy, NULL, err) < 0)
        return error_wrap(err, NODE_STRATEGY);
    return 0;
}

int colocation_strategy_of_node(const struct colocation_layers config[N_CONFIG_KEYS],
                                const json_t *metadata, struct colocation_strategy *ret,
                                struct error *err)
{
    const json_t *labels = json_at(metadata, "labels");
    *ret = defaults;
    for (size_t key = 0; key < N_CONFIG_KEYS; key++)
        overlay(keys[key].fields, config[key].top, ret, NULL, err);
    for (size_t key = 0; key < N_CONFIG_KEYS; key++)
        overlay(keys[key].fields, find_node_values(&config[key], labels), ret, NULL, err);
    int result = overlay_annotation(metadata, ret, err);
    apply_ratio_label(labels, "node.koordinator.sh/cpu-reclaim-ratio", &ret->reclaim[NATIVE_CPU]);
    apply_ratio_label(labels, "node.koordinator.sh/memory-reclaim-ratio",
                      &ret->reclaim[NATIVE_MEMORY]);
    apply_ratio_label(labels, "node.koordinator.sh/mid-static-cpu-reserved-ratio",
                      &ret->mid_reserved[NATIVE_CPU]);
    apply_ratio_label(labels, "node.koordinator.sh/mid-static-memory-reserved-ratio",
                      &ret->mid_reserved[NATIVE_MEMORY]);
    ret->enable &= colocation_layers_enable(&config[CONFIG_COLOCATION]);
    /* Wherever a node lends, its borrowers are limited, and by default its owners protected. */
    ret->qos_policy.limits_only = ret->enable && ret->qos_policy.enable == false;
    ret->qos_policy.enable = ret->enable || ret->qos_policy.enable == true;
    if (!ret->enable)
        ret->collect = defaults.collect;
    return result;
}

json_t *collect_policy_encode(const struct collect_policy *policy)
{
    json_t *durations = json_array();
    for (size_t i = 0; i < MAX_DURATIONS && policy->durations[i]; i++)
        json_array_append_new(durations, json_sprintf("%ds", policy->durations[i]));
    return json_pack("{si si s{so} ss}", "aggregateDurationSeconds", policy->window,
                     "reportIntervalSeconds", policy->interval, "nodeAggregatePolicy", "durations",
                     durations, "nodeMemoryCollectPolicy", memory_measures[policy->memory]);
}

struct collect_policy collect_policy_decode(const json_t *object)
{
    struct colocation_strategy strategy = defaults;
    struct error ignored;
    overlay(collect_fields, (json_t *)object, &strategy, NULL, &ignored);
    return strategy.collect;
}

char *qos_policy_encode(const struct qos_policy *policy)
{
    if (!policy->enable)
        return NULL;
    AUTO_JSON *object = json_pack("{si si si}", "cpuSuppressThresholdPercent", policy->suppress,
                                  "cpuSuppressMinPercent", policy->suppress_min,
                                  "memoryEvictThresholdPercent", policy->evict);
    if (policy->limits_only)
        json_object_set_new(object, "enable", json_false());
    if (policy->evict_down_to != UNSET)
        json_object_set_new(object, "memoryEvictLowerPercent", json_integer(policy->evict_down_to));
    return json_write(object);
}

struct qos_policy qos_policy_decode(const char *text)
{
    struct colocation_strategy strategy = defaults;
    struct error ignored;
    AUTO_JSON *object = read_object(text_or(text, ""), &ignored);
    overlay(threshold_fields, object, &strategy, NULL, &ignored);
    strategy.qos_policy.limits_only = strategy.qos_policy.enable == false;
    strategy.qos_policy.enable = text != NULL;
    return strategy.qos_policy;
}
