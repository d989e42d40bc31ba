#include "features/usage/model/settings.h"

#include <assert.h>

struct usage_settings {
    struct strings labels;
};

#define SETTINGS_STRUCT usage_settings

static bool is_label_key(const char *text)
{
    const char *slash = strchr(text, '/');
    if (!slash)
        return text_is_name(text);
    AUTO_FREE char *prefix = xstrndup(text, (size_t)(slash - text));
    return text_is_name(prefix) && text_is_name(slash + 1);
}

static const struct setting rows[] = {
    {SETTING("usageLabels", LIST, labels, "app,app.kubernetes.io/name,project"),
     VALID(is_label_key, "the key of a label")},
    {0},
};

static const struct state_type settings_state = {.size = sizeof(struct usage_settings)};

const struct settings_table usage_settings_table = {.rows = rows, .state = &settings_state};

const struct strings *usage_label_keys(const struct settings *settings)
{
    const struct usage_settings *own = states_find(&settings->states, &settings_state);
    assert(own);
    return &own->labels;
}
