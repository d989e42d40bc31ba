#include "model/colocation.h"

#include <strings.h>

enum { MOST_PERCENT = 100000, MOST_TIME = 1000000, MOST_TEXT = 1 << 20 };

/* What reading a value can yield, besides 0. Only the first fails a whole config from any layer. */
enum { WRONG_TYPE = -1, OUT_OF_RANGE = -2 };

static const struct strategy defaults = {
    .reclaim = {60, 65},
    .batch_ceiling = {UNSET, UNSET},
    .mid_ceiling = {100, 100},
    .degrade_minutes = 15,
    .refresh_seconds = 300,
    .least_change = 0.1,
    .collect = {.window = 300, .interval = 60, .durations = {300, 600, 1800}},
    .guard = {.enable = UNSET, .suppress = 65, .evict = 70, .evict_down_to = UNSET},
};

struct knob {
    const char *name;
    enum { SWITCH, NUMBER, RATIO, CHOICE, DURATIONS } type;
    int32_t least, most;
    size_t at;                  /* in struct strategy */
    const char *const *choices; /* any other text means the first */
};

#define AT(field) .at = offsetof(struct strategy, field)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

static const char *const memory_measures[] = {"usageWithoutPageCache", "usageWithHotPageCache",
                                              "usageWithPageCache", NULL};

static const struct knob colocation_knobs[] = {
    {"enable", SWITCH, AT(enable)},
    {"cpuReclaimThresholdPercent", NUMBER, 0, MOST_PERCENT, AT(reclaim[HOST_CPU])},
    {"memoryReclaimThresholdPercent", NUMBER, 0, MOST_PERCENT, AT(reclaim[HOST_MEMORY])},
    {"cpuCalculatePolicy", CHOICE, AT(calculate_by[HOST_CPU]), CHOICES("usage", "maxUsageRequest")},
    {"memoryCalculatePolicy", CHOICE, AT(calculate_by[HOST_MEMORY]),
     CHOICES("usage", "maxUsageRequest", "request")},
    {"batchCPUThresholdPercent", NUMBER, 0, MOST_PERCENT, AT(batch_ceiling[HOST_CPU])},
    {"batchMemoryThresholdPercent", NUMBER, 0, MOST_PERCENT, AT(batch_ceiling[HOST_MEMORY])},
    {"midCPUThresholdPercent", NUMBER, 0, 100, AT(mid_ceiling[HOST_CPU])},
    {"midMemoryThresholdPercent", NUMBER, 0, 100, AT(mid_ceiling[HOST_MEMORY])},
    {"midUnallocatedPercent", NUMBER, 0, 100, AT(mid_unallocated)},
    {"midReclaimMode", CHOICE, AT(mid_is_static), CHOICES("", "static")},
    {"midStaticCPUReservedPercent", NUMBER, 0, MOST_PERCENT, AT(mid_reserved[HOST_CPU])},
    {"midStaticMemoryReservedPercent", NUMBER, 0, MOST_PERCENT, AT(mid_reserved[HOST_MEMORY])},
    {"degradeTimeMinutes", NUMBER, 1, MOST_TIME, AT(degrade_minutes)},
    {"updateTimeThresholdSeconds", NUMBER, 1, INT32_MAX, AT(refresh_seconds)},
    {"resourceDiffThreshold", RATIO, AT(least_change)},
    {"metricAggregateDurationSeconds", NUMBER, 1, MOST_TIME, AT(collect.window)},
    {"metricReportIntervalSeconds", NUMBER, 1, MOST_TIME, AT(collect.interval)},
    {"metricAggregatePolicy", DURATIONS, AT(collect.durations)},
    {"metricMemoryCollectPolicy", CHOICE, AT(collect.memory), .choices = memory_measures},
    {0},
};

static const struct knob threshold_knobs[] = {
    {"enable", SWITCH, AT(guard.enable)},
    {"cpuSuppressThresholdPercent", NUMBER, 0, 100, AT(guard.suppress)},
    {"cpuSuppressMinPercent", NUMBER, 0, 100, AT(guard.suppress_least)},
    {"memoryEvictThresholdPercent", NUMBER, 0, 100, AT(guard.evict)},
    {"memoryEvictLowerPercent", NUMBER, 0, 100, AT(guard.evict_down_to)},
    {0},
};

static const struct knob collect_knobs[] = {
    {"aggregateDurationSeconds", NUMBER, 1, MOST_TIME, AT(collect.window)},
    {"reportIntervalSeconds", NUMBER, 1, MOST_TIME, AT(collect.interval)},
    {"nodeAggregatePolicy", DURATIONS, AT(collect.durations)},
    {"nodeMemoryCollectPolicy", CHOICE, AT(collect.memory), .choices = memory_measures},
    {0},
};

static const struct {
    const char *name, *top, *list; /* with no `top`, the object itself is the top layer */
    const struct knob *knobs;
} keys[] = {
    [CONFIG_COLOCATION] = {"colocation-config", NULL, "nodeConfigs", colocation_knobs},
    [CONFIG_THRESHOLDS] = {"resource-threshold-config", "clusterStrategy", "nodeStrategies",
                           threshold_knobs},
};

const char *config_key_name(enum config_key key)
{
    return keys[key].name;
}

bool duration_parse(const char *text, int32_t *ret)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ms", 1e-3}, {"us", 1e-6}, {"ns", 1e-9}, {"s", 1}, {"m", 60}, {"h", 3600}};
    double total = 0;
    do {
        size_t digits = strspn(text, "0123456789."), unit = 0;
        char *end;
        double number = strtod(text, &end);
        while (unit < LENGTH(units) && !text_starts(end, units[unit].name))
            unit++;
        if (!digits || end != text + digits || unit == LENGTH(units))
            return false;
        total += number * units[unit].seconds;
        text = end + strlen(units[unit].name);
    } while (*text);
    if (total > MOST_TIME)
        return false;
    *ret = (int32_t)total;
    return true;
}

/* A key in any letter case. Null counts as absent. */
static json_t *member(const json_t *object, const char *name)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (strcasecmp(key, name) == 0 && !json_is_null(value))
            return value;
    return NULL;
}

static int read_durations(const json_t *policy, int32_t *durations, struct error *err)
{
    const json_t *list = member(policy, "durations");
    int32_t seconds[MAX_DURATIONS] = {0};
    size_t count = 0;
    bool good = json_is_object(policy) && (!list || json_is_array(list));
    for_each_json (item, list)
        good = good && count < MAX_DURATIONS && json_is_string(item) &&
               duration_parse(json_string_value(item), &seconds[count]) && seconds[count++];
    if (!good)
        return error_set(err, "must be like {\"durations\": [\"5m\"]}, with up to %d of 1s to %dh",
                         MAX_DURATIONS, MOST_TIME / 3600);
    if (list)
        memcpy(durations, seconds, sizeof seconds);
    return 0;
}

static int read_knob(const struct knob *knob, const json_t *value, struct strategy *strategy,
                     struct error *err)
{
    void *field = (char *)strategy + knob->at;
    int32_t *number = field;
    switch (knob->type) {
    case SWITCH:
        *number = json_is_true(value);
        return json_is_boolean(value) ? 0 : error_set(err, "must be true or false");
    case NUMBER:
        error_write(err, "must be an integer between %d and %d", knob->least, knob->most);
        *number = (int32_t)json_integer_value(value);
        if (!json_is_integer(value))
            return WRONG_TYPE;
        return json_integer_value(value) < knob->least || json_integer_value(value) > knob->most
                   ? OUT_OF_RANGE
                   : 0;
    case RATIO:
        error_write(err, "must be a number above 0");
        *(double *)field = json_number_value(value);
        return !json_is_number(value) ? WRONG_TYPE : *(double *)field > 0 ? 0 : OUT_OF_RANGE;
    case CHOICE:
        *number = 0;
        for (int32_t i = 0; knob->choices[i]; i++)
            if (streq(knob->choices[i], json_string_value(value)))
                *number = i;
        return json_is_string(value) ? 0 : error_set(err, "must be a string");
    default:
        return read_durations(value, number, err);
    }
}

static void note(struct strings *notes, const char *text)
{
    enum { MOST_NOTES = 20 };
    if (notes && notes->count < MOST_NOTES && !strings_has(notes, text))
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
    AUTO_FREE char *text = json_is_string(value)
                               ? xprintf("%.64s \"%.32s\"", key, json_string_value(value))
                               : xstrndup(key, 64);
    note(notes, text);
}

/* Lays an object over `strategy`, which stays as it was if any value is wrong. */
static int apply(const struct knob *knobs, json_t *object, struct strategy *strategy,
                 struct strings *notes, struct error *err)
{
    struct strategy merged = *strategy;
    struct error why;
    int worst = 0;
    const char *key;
    json_t *value;
    if (object && !json_is_object(object))
        return error_set(err, "expected an object");
    json_object_foreach (object, key, value) {
        const struct knob *knob = knobs;
        while (knob->name && strcasecmp(knob->name, key) != 0)
            knob++;
        if (json_is_null(value))
            continue;
        int result = knob->name ? read_knob(knob, value, &merged, &why) : 0;
        if (result && worst != WRONG_TYPE) {
            worst = result;
            error_write(err, "%s: %s", knob->name, why.text);
        }
        if (!knob->name || (knob->type == CHOICE && !*(int32_t *)((char *)&merged + knob->at) &&
                            !streq(json_string_value(value), *knob->choices)))
            note_unused(notes, key, value);
    }
    if (!worst && merged.guard.evict_down_to >= merged.guard.evict) {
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

static json_t *read_object(const char *text, struct error *err)
{
    text += text_starts(text, "\xef\xbb\xbf") ? 3 : 0;
    AUTO_JSON *object = NULL;
    if (is_blank(text))
        return json_object();
    if (strlen(text) > MOST_TEXT)
        error_write(err, "larger than the limit of %d bytes", MOST_TEXT);
    else if ((object = json_read(text, strlen(text), NULL, err)) && !json_is_object(object))
        error_write(err, "expected an object");
    return json_is_object(object) ? MOVE(object) : NULL;
}

int selector_read_checked(struct selector *selector, json_t *object, struct error *err)
{
    json_t *labels = member(object, "matchLabels"), *tests = member(object, "matchExpressions");
    bool good = json_is_object(object) && (!labels || json_is_object(labels)) &&
                (!tests || json_is_array(tests));
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        good &= value == labels || value == tests || json_is_null(value);
    json_object_foreach (labels, key, value)
        good &= json_is_string(value);
    for_each_json (test, tests) {
        const char *relation = json_text_at(test, "operator");
        good &= json_text_at(test, "key") &&
                (json_array_size(json_at(test, "values"))
                     ? streq(relation, "In") || streq(relation, "NotIn")
                     : streq(relation, "Exists") || streq(relation, "DoesNotExist"));
    }
    if (!good)
        return error_set(err, "not a label selector");
    AUTO_JSON *plain = json_pack("{sO* sO*}", "matchLabels", labels, "matchExpressions", tests);
    selector_read(selector, plain);
    return 0;
}

static int read_node_layer(struct layers *layers, enum config_key key, json_t *entry, size_t index,
                           struct strategy top, struct strings *notes, struct error *err)
{
    int result = apply(keys[key].knobs, entry, &top, notes, err);
    if (result == WRONG_TYPE)
        return -1;
    if (result) {
        AUTO_FREE char *text = xprintf("all of %s[%zu] (%s)", keys[key].list, index, err->text);
        note(notes, text);
    }
    json_t *selector = member(entry, "nodeSelector");
    if (!selector) /* it matches no node */
        return 0;
    struct node_layer *layer = APPEND(layers->nodes, layers->n_nodes);
    layer->values = result ? NULL : json_incref(entry);
    return selector_read_checked(&layer->selector, selector, err) < 0
               ? error_wrap(err, "nodeSelector")
               : 0;
}

int layers_read(struct layers *layers, enum config_key key, const char *text, struct strings *notes,
                struct error *err)
{
    AUTO_JSON *root = read_object(text ? text : "", err);
    struct strategy top = defaults;
    if (!root)
        return -1;
    layers->top = json_incref(keys[key].top ? member(root, keys[key].top) : root);
    if (apply(keys[key].knobs, layers->top, &top, notes, err) < 0)
        return keys[key].top ? error_wrap(err, "%s", keys[key].top) : -1;
    if (!top.guard.enable)
        note(notes, "enable false, on nodes that lend");
    json_t *list = member(root, keys[key].list), *value;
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

void layers_done(struct layers *layers)
{
    for (size_t i = 0; i < layers->n_nodes; i++) {
        selector_done(&layers->nodes[i].selector);
        json_decref(layers->nodes[i].values);
    }
    free(layers->nodes);
    json_decref(layers->top);
    *layers = (struct layers){0};
}

bool layers_enable(const struct layers *layers)
{
    return json_is_true(member(layers->top, "enable"));
}

void config_note_others(const json_t *data, struct strings *notes)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)data, key, value)
        if (!streq(key, keys[CONFIG_COLOCATION].name) &&
            !streq(key, keys[CONFIG_THRESHOLDS].name) && !is_blank(json_string_value(value)))
            note(notes, key);
}

static void apply_ratio_label(const json_t *labels, const char *name, int32_t *percent)
{
    const char *text = json_text_at(labels, name);
    char *end = NULL;
    double ratio = text ? strtod(text, &end) : -1;
    if (text && ratio >= 0 && ratio * 100 <= MOST_PERCENT && end != text && !*end)
        *percent = (int32_t)(ratio * 100);
}

int strategy_of_node(const struct layers config[N_CONFIG_KEYS], const json_t *metadata,
                     struct strategy *ret, struct error *err)
{
    const json_t *labels = json_at(metadata, "labels");
    *ret = defaults;
    for (size_t key = 0; key < N_CONFIG_KEYS; key++)
        apply(keys[key].knobs, config[key].top, ret, NULL, err);
    for (size_t key = 0; key < N_CONFIG_KEYS; key++) {
        AUTO_FREE char *joined = config[key].n_nodes ? labels_join(labels) : NULL;
        size_t i = 0;
        while (i < config[key].n_nodes && !selector_matches(&config[key].nodes[i].selector, joined))
            i++;
        if (i < config[key].n_nodes)
            apply(keys[key].knobs, config[key].nodes[i].values, ret, NULL, err);
    }
    const char *text = json_text_at(metadata, "annotations", NODE_STRATEGY);
    AUTO_JSON *own = text ? read_object(text, err) : NULL;
    bool ignored = text && (!own || apply(colocation_knobs, own, ret, NULL, err) < 0);
    apply_ratio_label(labels, "node.koordinator.sh/cpu-reclaim-ratio", &ret->reclaim[HOST_CPU]);
    apply_ratio_label(labels, "node.koordinator.sh/memory-reclaim-ratio",
                      &ret->reclaim[HOST_MEMORY]);
    apply_ratio_label(labels, "node.koordinator.sh/mid-static-cpu-reserved-ratio",
                      &ret->mid_reserved[HOST_CPU]);
    apply_ratio_label(labels, "node.koordinator.sh/mid-static-memory-reserved-ratio",
                      &ret->mid_reserved[HOST_MEMORY]);
    ret->enable &= layers_enable(&config[CONFIG_COLOCATION]);
    ret->guard.enable = ret->enable || ret->guard.enable == true;
    if (!ret->enable)
        ret->collect = defaults.collect;
    return ignored ? error_wrap(err, NODE_STRATEGY) : 0;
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
    struct strategy strategy = defaults;
    struct error ignored;
    apply(collect_knobs, (json_t *)object, &strategy, NULL, &ignored);
    return strategy.collect;
}

char *guard_policy_encode(const struct guard_policy *policy)
{
    AUTO_JSON *object = json_pack("{si si si}", "cpuSuppressThresholdPercent", policy->suppress,
                                  "cpuSuppressMinPercent", policy->suppress_least,
                                  "memoryEvictThresholdPercent", policy->evict);
    if (policy->evict_down_to != UNSET)
        json_object_set_new(object, "memoryEvictLowerPercent", json_integer(policy->evict_down_to));
    return policy->enable ? json_write(object) : NULL;
}

struct guard_policy guard_policy_decode(const char *text)
{
    struct strategy strategy = defaults;
    struct error ignored;
    AUTO_JSON *object = text ? read_object(text, &ignored) : NULL;
    apply(threshold_knobs, object, &strategy, NULL, &ignored);
    strategy.guard.enable = text != NULL;
    return strategy.guard;
}
