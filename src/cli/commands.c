#include "cli/commands.h"

#include "base/text.h"

int require_name(const char *flag, const char *value, struct error *err)
{
    if (!value || !*value)
        return error_set(err, "--%s is needed", flag);
    return text_is_name(value) ? 0 : error_set(err, "--%s: \"%.64s\" is not a name", flag, value);
}
