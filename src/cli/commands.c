#include "cli/commands.h"

#include "base/text.h"

int require_name(const char *flag, const char *value, struct error *err)
{
    if (!value || !*value)
        return error_set(err, "--%s is needed", flag);
    return text_is_name(value) ? 0 : error_set(err, "--%s: \"%.64s\" is not a name", flag, value);
}

int require_features(struct strings *names, struct error *err)
{
    AUTO(strings) known = {0};
    AUTO(strings) given = *names;
    *names = (struct strings){0};
    strings_split(&known, FEATURES);
    for (size_t i = 0; i < given.count; i++)
        strings_split(names, given.items[i]);
    for (size_t i = 0; i < names->count; i++)
        if (!strings_has(&known, names->items[i]))
            return error_set(err, "--without: \"%.64s\" is not one of: " FEATURES, names->items[i]);
    return 0;
}
