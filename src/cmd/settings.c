/* `kerf settings`: reads settings files as the daemons do, and prints the result. */
#include <inttypes.h>
#include <stdio.h>

#include "base/flags.h"
#include "cmd/commands.h"
#include "core/settings_table.h"

static void print_row(const struct setting *row, const void *place)
{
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
    } else if (row->type == SETTING_TREE && *(json_t *const *)place) {
        AUTO_FREE char *text = json_dumps(*(json_t *const *)place, 0);
        printf("  %s: %s\n", row->key, text);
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
    printf("%s:\n", settings_main_table()->section);
    for (struct setting_walk walk = {0}; setting_next(&walk);)
        print_row(walk.row, setting_place(&settings, &walk));
    return 0;
}
