#include <inttypes.h>
#include <stdio.h>

#include "base/flags.h"
#include "cli/commands.h"
#include "model/settings_table.h"

static void print_row(const struct settings *settings, const struct setting *row)
{
    const void *place = (const char *)settings + row->offset;
    if (row->type == SETTING_BOOL) {
        printf("  %s: %s\n", row->key, *(const bool *)place ? "true" : "false");
    } else if (row->type == SETTING_INT) {
        printf("  %s: %" PRId64 "\n", row->key, *(const int64_t *)place);
    } else if (row->type == SETTING_REAL) {
        printf("  %s: %.15g\n", row->key, *(const double *)place);
    } else if (row->type == SETTING_TEXT) {
        printf("  %s: \"%s\"\n", row->key, *(char *const *)place);
    } else if (row->type == SETTING_LIST) {
        const struct strings *list = place;
        printf("  %s: [", row->key);
        for (size_t i = 0; i < list->count; i++)
            printf("%s%s", i ? ", " : "", list->items[i]);
        printf("]\n");
    }
}

int command_settings(int argc, char **argv, struct error *err)
{
    const char *node = NULL;
    AUTO(strings) files = {0};
    const struct flag flags[] = {
        FLAG_CONFIG(&files),
        {"node-name", "NAME", "apply this node's entry too", &node, NULL},
        {0},
    };
    const struct usage usage = {
        "settings", "Checks settings files, and prints what is in effect.",
        "  kerf settings\n"
        "  kerf settings --config device-config.yaml --config config.json --node-name gpu-7\n",
        flags};
    int result = flags_parse(&usage, argc, argv, err);
    if (result)
        return result;
    AUTO(settings) settings = {0};
    if (settings_load(&settings, &files, node, err) < 0)
        return -1;
    printf("nvidia:\n");
    for (const struct setting *row = setting_table; row->key; row++)
        print_row(&settings, row);
    return 0;
}
