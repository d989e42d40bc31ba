#include "model/rules.h"

#include "base/quantity.h"

const struct json_shape rule_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("namespace"), KEEP("resourceVersion")),
    SHAPE("spec", KEEP("hard"), KEEP("selector")),
    SHAPE("status", KEEP("disruptionsAllowed")),
    {0},
};

static int64_t read_limit(const json_t *object, const char *resource, int64_t factor)
{
    AUTO_FREE char *key = xprintf("limits.%s", resource);
    const char *text = json_text_at(object, "spec", "hard", key);
    struct error ignored;
    int64_t milli;
    if (!text || quantity_parse_milli(text, &milli, &ignored) < 0 ||
        milli / 1000 > UNLIMITED / factor)
        return UNLIMITED;
    return max64(milli, 0) / 1000 * factor;
}

static struct label_test *add_test(struct rule *rule, const char *key)
{
    struct label_test *test = APPEND(rule->tests, rule->n_tests);
    test->key = xstrdup(key ? key : "");
    return test;
}

static void add_value(struct label_test *test, const json_t *value)
{
    strings_add(&test->values, json_is_string(value) ? json_string_value(value) : "");
}

static void read_selector(struct rule *rule, const json_t *selector)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_at(selector, "matchLabels"), key, value)
        add_value(add_test(rule, key), value);
    for_each_json (expression, json_at(selector, "matchExpressions")) {
        const char *relation = json_text_at(expression, "operator");
        struct label_test *test = add_test(rule, json_text_at(expression, "key"));
        test->negated = streq(relation, "NotIn") || streq(relation, "DoesNotExist");
        for_each_json (item, json_at(expression, "values"))
            add_value(test, item);
    }
}

struct rule *rule_read(enum rule_kind kind, const json_t *object, const struct settings *settings)
{
    const char *name = json_text_at(object, "metadata", "name");
    const json_t *selector = json_at(object, "spec", "selector");
    struct load limit = {
        UNLIMITED,
        read_limit(object, settings->resources[RESOURCE_MEMORY], settings->memory_factor),
        read_limit(object, settings->resources[RESOURCE_CORES], 1)};
    bool matters = kind == RULE_BUDGET ? json_is_object(selector)
                                       : limit.memory != UNLIMITED || limit.cores != UNLIMITED;
    if (!name || !matters)
        return NULL;
    struct rule *rule = NEW(rule);
    *rule = (struct rule){.kind = kind,
                          .name = xstrdup(name),
                          .limit = limit,
                          .disruptions = json_int_at(object, "status", "disruptionsAllowed")};
    read_selector(rule, selector);
    return rule;
}

void rule_free(struct rule *rule)
{
    if (!rule)
        return;
    for (size_t i = 0; i < rule->n_tests; i++) {
        free(rule->tests[i].key);
        strings_done(&rule->tests[i].values);
    }
    free(rule->tests);
    free(rule->name);
    free(rule);
}

bool rule_selects(const struct rule *budget, const char *labels)
{
    for (size_t i = 0; i < budget->n_tests; i++) {
        const struct label_test *test = &budget->tests[i];
        AUTO_FREE char *start = xprintf(",%s=", test->key);
        const char *found = labels ? strstr(labels, start) : NULL;
        const char *rest = found ? found + strlen(start) : "";
        AUTO_FREE char *value = xstrndup(rest, strcspn(rest, ","));
        if ((found && (!test->values.count || strings_has(&test->values, value))) == test->negated)
            return false;
    }
    return true;
}
