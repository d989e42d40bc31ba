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
    selector_read(&rule->selector, selector);
    return rule;
}

void rule_free(struct rule *rule)
{
    if (!rule)
        return;
    selector_done(&rule->selector);
    free(rule->name);
    free(rule);
}
