#include "features/dra/model/taints.h"

#include <utlist.h>

#include "features/dra/model/names.h"

struct taint_rule {
    char *key;
    json_t *spec;
    struct device_selectors selectors;
    struct taint_rule *next;
};

static void drop_rule(struct taint_rules *rules, struct taint_rule *rule)
{
    LL_DELETE(rules->first, rule);
    device_selectors_done(&rule->selectors);
    json_decref(rule->spec);
    free(rule->key);
    free(rule);
}

/* A rule with no selector selects nothing, and an effect that is not known has none. */
static bool has_effect(const json_t *spec)
{
    const char *driver = json_text_at(spec, "deviceSelector", "driver");
    const char *effect = json_text_at(spec, "taint", "effect");
    return json_is_object(json_at(spec, "deviceSelector")) &&
           (!driver || streq(driver, DRA_DRIVER)) &&
           (streq(effect, "NoSchedule") || streq(effect, "NoExecute"));
}

void taint_rules_put(struct taint_rules *rules, const char *key, const json_t *object)
{
    struct taint_rule *rule = rules->first;
    while (rule && !streq(rule->key, key))
        rule = rule->next;
    rules->changes++;
    if (rule)
        drop_rule(rules, rule);
    if (!has_effect(json_at(object, "spec")))
        return;
    rule = NEW(taint_rule);
    rule->key = xstrdup(key);
    rule->spec = json_deep_copy(json_at(object, "spec"));
    device_selectors_read(&rule->selectors, json_at(rule->spec, "deviceSelector", "selectors"));
    LL_PREPEND(rules->first, rule);
}

void taint_rules_done(struct taint_rules *rules)
{
    while (rules->first)
        drop_rule(rules, rules->first);
}

/* Selectors that kerf cannot compile taint the device, which is the safe side. */
static bool may_select(const struct device_selectors *selectors, const struct dra_device *device)
{
    struct cel_device seen = dra_device_for_cel(device);
    struct error ignored;
    return selectors->fault || may_be_true(device_selectors_evaluate(selectors, &seen, &ignored));
}

static bool is_tainted(const struct taint_rule *rule, const struct device_classes *classes,
                       const char *node, const struct dra_device *device)
{
    const json_t *selector = json_at(rule->spec, "deviceSelector");
    const char *wanted = json_text_at(selector, "device");
    const char *class_name = json_text_at(selector, "deviceClassName");
    if (!streq(text_or(json_text_at(selector, "pool"), node), node))
        return false;
    AUTO_FREE char *name = wanted ? dra_device_name(device) : NULL;
    if (!streq(wanted, name))
        return false;
    if (class_name) {
        const struct device_class *device_class = device_classes_find(classes, class_name);
        if (!device_class || !may_select(&device_class->selectors, device))
            return false;
    }
    return may_select(&rule->selectors, device);
}

static const char *text_of(const json_t *object, const char *key)
{
    return text_or(json_text_at(object, key), "");
}

static bool tolerates(const json_t *toleration, const json_t *taint)
{
    static const char *const keys[] = {"key", "effect"};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (*text_of(toleration, keys[i]) &&
            !streq(text_of(toleration, keys[i]), text_of(taint, keys[i])))
            return false;
    return streq(text_of(toleration, "operator"), "Exists") ||
           streq(text_of(toleration, "value"), text_of(taint, "value"));
}

bool taints_are_tolerated(const struct taint_rules *rules, const struct device_classes *classes,
                          const struct claim_option *option, const char *node,
                          const struct dra_device *device)
{
    for (const struct taint_rule *rule = rules->first; rule; rule = rule->next) {
        bool is_tolerated = false;
        for_each_json (toleration, option->tolerations)
            is_tolerated |= tolerates(toleration, json_at(rule->spec, "taint"));
        if (!is_tolerated && is_tainted(rule, classes, node, device))
            return false;
    }
    return true;
}
