#include "features/colocation/model/config.h"

#include <assert.h>

#include "features/colocation/model/config_fields.h"

enum { MAX_TEXT = 1 << 20 };

static const struct {
    const char *name, *top, *list; /* with no `top`, the object itself is the top layer */
    const struct config_field *fields;
} keys[] = {
    [CONFIG_COLOCATION] = {"colocation-config", NULL, "nodeConfigs", colocation_fields},
    [CONFIG_THRESHOLDS] = {"resource-threshold-config", "clusterStrategy", "nodeStrategies",
                           threshold_fields},
    [CONFIG_NORMALIZATION] = {"cpu-normalization-config", NULL, "nodeConfigs",
                              normalization_fields},
    [CONFIG_AMPLIFICATION] = {"resource-amplification-config", NULL, "nodeConfigs",
                              amplification_fields},
};

const char *colocation_config_key_name(enum colocation_config_key key)
{
    return keys[key].name;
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
    json_t *labels = config_find(object, "matchLabels"),
           *expressions = config_find(object, "matchExpressions");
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
                           json_t *object, size_t index, struct colocation_strategy *merged,
                           struct strings *notes, struct error *err)
{
    static const char *const structure[] = {"name", "nodeSelector", NULL};
    int result = config_overlay(keys[key].fields, object, structure, merged, notes, err);
    if (result == WRONG_TYPE)
        return -1;
    if (result)
        config_note(notes, "all of %s[%zu] (%s)", keys[key].list, index, err->text);
    else if (key == CONFIG_THRESHOLDS)
        config_note_idle(object, config_policies_on(merged), merged, notes);
    json_t *selector = config_find(object, "nodeSelector");
    if (!selector) {
        config_note(notes, "all of %s[%zu] (with no nodeSelector it matches no node)",
                    keys[key].list, index);
        return 0;
    }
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
        layers->top = json_incref(config_find(root, name));
    else
        layers->top = json_incref(root);
    const char *const structure[] = {name ? NULL : keys[key].list, NULL};
    if (config_overlay(keys[key].fields, layers->top, structure, top, notes, err) == 0)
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
    struct colocation_strategy top = colocation_defaults;
    if (!root || read_top_layer(layers, key, root, &top, notes, err) < 0)
        return -1;
    json_t *list = config_find(root, keys[key].list), *value;
    const char *name;
    json_object_foreach (root, name, value)
        if (keys[key].top && value != list && value != layers->top)
            config_note_unused(notes, name, value);
    if (list && !json_is_array(list))
        return error_set(err, "%s: expected a list", keys[key].list);
    /* A threshold of the top layer has an effect if any layer completes its policy. */
    unsigned on_anywhere = config_policies_on(&top);
    for (size_t i = 0; i < json_array_size(list); i++) {
        struct colocation_strategy merged = top;
        if (read_node_layer(layers, key, json_array_get(list, i), i, &merged, notes, err) < 0)
            return error_wrap(err, "%s[%zu]", keys[key].list, i);
        on_anywhere |= config_policies_on(&merged);
    }
    if (key == CONFIG_THRESHOLDS)
        config_note_idle(layers->top, on_anywhere, &top, notes);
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
    return json_is_true(config_find(layers->top, "enable"));
}

static bool is_known_key(const char *name)
{
    for (size_t key = 0; key < N_CONFIG_KEYS; key++)
        if (streq(name, keys[key].name))
            return true;
    return false;
}

void colocation_config_note_others(const json_t *config_map, struct strings *notes)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_at(config_map, "data"), key, value)
        if (!is_known_key(key) && !is_blank(json_string_value(value)))
            config_note(notes, "%s", key);
    json_object_foreach (json_at(config_map, "binaryData"), key, value)
        config_note(notes, "%s in binaryData", key);
}

static void apply_ratio_label(const json_t *labels, const char *name, int32_t *percent,
                              struct strings *notes)
{
    const char *text = json_text_at(labels, name);
    if (!text)
        return;
    char *end;
    double ratio = strtod(text, &end);
    if (ratio >= 0 && ratio * 100 <= MAX_PERCENT && end != text && !*end)
        *percent = (int32_t)(ratio * 100);
    else
        config_note(notes, "the label %s, which is no ratio", name);
}

/* The words are those of Go's strconv.ParseBool(). */
static void apply_switch_label(const json_t *labels, const char *name, int32_t *is_on,
                               struct strings *notes)
{
    static const char *const words[] = {"0",     "1",    "f",     "t",    "F",     "T",
                                        "false", "true", "FALSE", "TRUE", "False", "True"};
    const char *text = json_text_at(labels, name);
    for (size_t i = 0; i < LENGTH(words); i++) {
        if (streq(text, words[i])) {
            *is_on = (int32_t)(i % 2);
            return;
        }
    }
    if (text)
        config_note(notes, "the label %s, which is neither true nor false", name);
}

static void apply_labels(const json_t *labels, struct colocation_strategy *strategy,
                         struct strings *notes)
{
    apply_ratio_label(labels, "node.koordinator.sh/cpu-reclaim-ratio",
                      &strategy->reclaim[NATIVE_CPU], notes);
    apply_ratio_label(labels, "node.koordinator.sh/memory-reclaim-ratio",
                      &strategy->reclaim[NATIVE_MEMORY], notes);
    apply_ratio_label(labels, "node.koordinator.sh/mid-static-cpu-reserved-ratio",
                      &strategy->mid_reserved[NATIVE_CPU], notes);
    apply_ratio_label(labels, "node.koordinator.sh/mid-static-memory-reserved-ratio",
                      &strategy->mid_reserved[NATIVE_MEMORY], notes);
    apply_switch_label(labels, "node.koordinator.sh/cpu-normalization-enabled",
                       &strategy->ratios.normalize, notes);
}

/* Returns the place of the first layer that selects a node with these labels, or `n_nodes`. */
static size_t find_node_layer(const struct colocation_layers *layers, const json_t *labels)
{
    if (!layers->n_nodes)
        return 0;
    AUTO_FREE char *joined = labels_join(labels);
    size_t i = 0;
    while (i < layers->n_nodes && !selector_matches(&layers->nodes[i].selector, joined))
        i++;
    return i;
}

static json_t *values_at(const struct colocation_layers *layers, size_t place)
{
    if (place >= layers->n_nodes)
        return NULL;
    return layers->nodes[place].values;
}

double colocation_model_ratio(const struct colocation_layers *layers,
                              const struct ratio_strategy *strategy, const char *model,
                              bool has_hyper_threads, bool has_turbo)
{
    /* A layer for nodes replaces a model's entry whole, and leaves the other models'. */
    const json_t *own = values_at(layers, strategy->layer);
    const json_t *entry = json_at(config_find(own, "ratioModel"), model);
    if (!entry)
        entry = json_at(config_find(layers->top, "ratioModel"), model);
    const json_t *ratio = config_find(entry, model_ratio_names[has_hyper_threads][has_turbo]);
    if (ratio)
        return json_number_value(ratio);
    return strategy->default_ratio;
}

static int overlay_annotation(const json_t *metadata, struct colocation_strategy *strategy,
                              struct strings *notes, struct error *err)
{
    const char *text = json_text_at(metadata, "annotations", NODE_STRATEGY);
    if (!text)
        return 0;
    AUTO_JSON *object = read_object(text, err);
    if (!object || config_overlay(colocation_fields, object, NULL, strategy, notes, err) < 0)
        return error_wrap(err, NODE_STRATEGY);
    return 0;
}

int colocation_strategy_of_node(const struct colocation_layers config[N_CONFIG_KEYS],
                                const json_t *metadata, struct colocation_strategy *ret,
                                struct strings *notes, struct error *err)
{
    const json_t *labels = json_at(metadata, "labels");
    *ret = colocation_defaults;
    for (size_t key = 0; key < N_CONFIG_KEYS; key++) {
        size_t place = find_node_layer(&config[key], labels);
        config_overlay(keys[key].fields, config[key].top, NULL, ret, NULL, err);
        config_overlay(keys[key].fields, values_at(&config[key], place), NULL, ret, NULL, err);
        if (key == CONFIG_NORMALIZATION)
            ret->ratios.layer = (uint32_t)place;
    }
    int result = overlay_annotation(metadata, ret, notes, err);
    apply_labels(labels, ret, notes);
    config_drop_idle(ret);
    ret->enable &= colocation_layers_enable(&config[CONFIG_COLOCATION]);
    /* Wherever a node lends, its borrowers are limited, and by default its owners protected. */
    ret->qos_policy.limits_only = ret->enable && ret->qos_policy.enable == false;
    ret->qos_policy.enable = ret->enable || ret->qos_policy.enable == true;
    if (!ret->enable)
        ret->collect = colocation_defaults.collect;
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
    struct colocation_strategy strategy = colocation_defaults;
    struct error ignored;
    config_overlay(collect_fields, (json_t *)object, NULL, &strategy, NULL, &ignored);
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
    config_encode_evictions(&(struct colocation_strategy){.qos_policy = *policy}, object);
    return json_write(object);
}

struct qos_policy qos_policy_decode(const char *text)
{
    struct colocation_strategy strategy = colocation_defaults;
    struct error ignored;
    AUTO_JSON *object = read_object(text_or(text, ""), &ignored);
    config_overlay(threshold_fields, object, NULL, &strategy, NULL, &ignored);
    config_drop_idle(&strategy);
    strategy.qos_policy.limits_only = strategy.qos_policy.enable == false;
    strategy.qos_policy.enable = text != NULL;
    return strategy.qos_policy;
}
