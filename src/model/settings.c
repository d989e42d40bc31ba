#include "model/settings.h"

#include <inttypes.h>
#include <strings.h>

#include "base/log.h"
#include "model/names.h"
#include "model/settings_table.h"

/* The sections of HAMi's file that are about other makers' devices. */
static const char other_vendors[] = "cambricon, hygon, metax, enflame, mthreads, iluvatar, "
                                    "iluvatars, kunlun, awsneuron, amd, vnpus, vastai, biren";

static void *field(struct settings *settings, const struct setting *row)
{
    return (char *)settings + row->offset;
}

static const struct setting *find(const char *key)
{
    for (const struct setting *row = setting_table; row->key; row++)
        if (strcasecmp(row->key, key) == 0)
            return row;
    return NULL;
}

/* The choice that `text` spells in any case, or NULL. The caller frees it. */
static char *choose(const char *choices, const char *text)
{
    AUTO(strings) list = {0};
    strings_split(&list, choices);
    for (size_t i = 0; i < list.count; i++)
        if (strcasecmp(list.items[i], text) == 0)
            return xstrdup(list.items[i]);
    return NULL;
}

static char *check_text(const struct setting *row, const char *text, struct error *err)
{
    char *good = row->choices       ? choose(row->choices, text)
                 : row->valid(text) ? xstrdup(text)
                                    : NULL;
    if (!good)
        error_write(err, "\"%.64s\" is not %s%s", text, row->choices ? "one of: " : "",
                    row->choices ? row->choices : row->expected);
    return good;
}

static int set_list(struct strings *list, const struct setting *row, const char *text,
                    struct error *err)
{
    AUTO(strings) items = {0};
    strings_split(&items, text);
    if (!items.count && *row->usual)
        return error_set(err, "needs at least one of: %s", row->choices);
    for (size_t i = 0; i < items.count; i++) {
        char *good = check_text(row, items.items[i], err);
        if (!good)
            return -1;
        free(items.items[i]);
        items.items[i] = good;
    }
    struct strings old = *list;
    *list = items;
    items = old;
    return 0;
}

static int set_number(void *place, const struct setting *row, const char *text, struct error *err)
{
    char *end;
    double value = strtod(text, &end);
    bool whole = row->type == SETTING_INT;
    if (end == text || *end || !(value >= row->least && value <= row->most) ||
        (whole && value != (double)(int64_t)value))
        return error_set(err, "\"%.64s\" is not %s between %.10g and %.10g", text,
                         whole ? "an integer" : "a number", row->least, row->most);
    if (whole)
        *(int64_t *)place = (int64_t)value;
    else
        *(double *)place = value;
    return 0;
}

static int set_row(struct settings *settings, const struct setting *row, const char *raw,
                   struct error *err)
{
    AUTO_FREE char *copy = xstrdup(raw);
    const char *text = text_trim(copy);
    void *place = field(settings, row);
    if (row->type == SETTING_INT || row->type == SETTING_REAL)
        return set_number(place, row, text, err);
    if (row->type == SETTING_LIST)
        return set_list(place, row, text, err);
    if (row->type == SETTING_BOOL) {
        AUTO_FREE char *yes = choose("true, yes, on, t, 1", text);
        AUTO_FREE char *no = choose("false, no, off, f, 0", text);
        if (!yes && !no)
            return error_set(err, "\"%.64s\" is not true or false", text);
        *(bool *)place = yes;
    } else if (row->type == SETTING_TEXT) {
        AUTO_FREE char *good = check_text(row, text, err);
        if (!good)
            return -1;
        set_string(place, good);
    }
    return 0;
}

int settings_set(struct settings *settings, const char *key, const char *text, struct error *err)
{
    const struct setting *row = find(key);
    return row ? set_row(settings, row, text, err) : error_set(err, "unknown setting");
}

void settings_init(struct settings *settings)
{
    struct error err;
    for (const struct setting *row = setting_table; row->key; row++)
        if (row->usual && set_row(settings, row, row->usual, &err) < 0)
            abort(); /* a default that its own row refuses */
}

void settings_done(struct settings *settings)
{
    for (const struct setting *row = setting_table; row->key; row++) {
        if (row->type == SETTING_TEXT)
            set_string(field(settings, row), NULL);
        else if (row->type == SETTING_LIST)
            strings_done(field(settings, row));
    }
}

struct reading {
    struct settings *settings;
    struct yaml *yaml;
    bool per_node, quiet;
    struct error *err;
};

static int blame(const struct reading *reading, const yaml_node_t *node, const char *key)
{
    error_prepend(reading->err, "%.64s", key);
    return yaml_blame(reading->yaml, node, reading->err);
}

static int refuse(const struct reading *reading, const yaml_node_t *node, const char *key,
                  const char *cause)
{
    error_write(reading->err, "%s", cause);
    return blame(reading, node, key);
}

static int read_map(const struct reading *reading, const yaml_node_t *map, const char *name,
                    const char *prefix);

static int read_value(const struct reading *reading, const struct setting *row,
                      const yaml_node_t *node)
{
    if (row->type == SETTING_GROUP) {
        AUTO_FREE char *prefix = xprintf("%s.", row->key);
        return read_map(reading, node, row->key, prefix);
    }
    bool is_list = row->type == SETTING_LIST && node->type == YAML_SEQUENCE_NODE;
    AUTO(buf) text = {0};
    for (size_t i = 0; i < (is_list ? yaml_count(node) : 1); i++) {
        const char *item = yaml_text(is_list ? yaml_item(reading->yaml, node, i) : node);
        if (!item || text.length > 65536)
            return refuse(reading, node, row->key, item ? "too long" : "not a plain value");
        buf_join(&text, ",", item);
    }
    if (set_row(reading->settings, row, buf_text(&text), reading->err) < 0)
        return blame(reading, node, row->key);
    return 0;
}

/* The text of a map's key. Fails for one that is not text or that came before. */
static const char *key_at(const struct reading *reading, const yaml_node_t *map, size_t index)
{
    const yaml_node_t *node = yaml_key(reading->yaml, map, index);
    const char *key = yaml_text(node);
    for (size_t i = 0; key && i < index; i++) {
        if (strcasecmp(key, yaml_text(yaml_key(reading->yaml, map, i))) == 0) {
            refuse(reading, node, key, "given twice");
            return NULL;
        }
    }
    if (!key)
        refuse(reading, node, "key", "not a plain value");
    return key;
}

/* HAMi's other modes are taken, so that one node's entry does not stop all the others. */
static void pass_over_mode(const struct reading *reading, const yaml_node_t *at)
{
    char **mode = &reading->settings->operating_mode;
    if (!*mode || streq(*mode, "hami-core"))
        return;
    if (!reading->quiet)
        log_warn("%s:%zu: operatingMode: no effect: label the node " NODE_PARTITIONING "=%s",
                 reading->yaml->name, at->start_mark.line + 1, *mode);
    set_string(mode, "hami-core");
}

static int read_map(const struct reading *reading, const yaml_node_t *map, const char *name,
                    const char *prefix)
{
    if (!yaml_is_null(map) && map->type != YAML_MAPPING_NODE)
        return refuse(reading, map, name, "expected keys and values");
    for (size_t i = 0; i < yaml_count(map); i++) {
        const char *key = key_at(reading, map, i);
        if (!key)
            return -1;
        AUTO_FREE char *full = xprintf("%s%s", prefix, key);
        const yaml_node_t *at = yaml_key(reading->yaml, map, i);
        const yaml_node_t *value = yaml_item(reading->yaml, map, i);
        const struct setting *row = find(full);
        if (reading->per_node && strcasecmp(full, "name") == 0)
            continue;
        if (!row)
            return refuse(reading, at, full, "unknown setting");
        if (reading->per_node && !row->per_node)
            return refuse(reading, at, full, "cannot be set for one node");
        if (row->type == SETTING_MOOT && !reading->quiet)
            log_warn("%s:%zu: %s: no effect: %s", reading->yaml->name, at->start_mark.line + 1, key,
                     row->usual);
        if (row->type != SETTING_MOOT && !yaml_is_null(value) && read_value(reading, row, value))
            return -1;
        pass_over_mode(reading, at);
    }
    return 0;
}

static int read_nodes(struct reading reading, const yaml_node_t *list, struct settings *settings,
                      const char *node)
{
    if (!yaml_is_null(list) && list->type != YAML_SEQUENCE_NODE)
        return refuse(&reading, list, "nodeconfig", "expected a list");
    if (yaml_count(list) > 10000)
        return refuse(&reading, list, "nodeconfig", "more than 10000 entries");
    struct settings *scratch = reading.settings;
    reading.per_node = true;
    for (size_t i = 0; i < yaml_count(list); i++) {
        const yaml_node_t *entry = yaml_item(reading.yaml, list, i);
        const yaml_node_t *given = yaml_get(reading.yaml, entry, "name");
        AUTO_FREE char *text =
            xstrdup(yaml_is_null(given) || !yaml_text(given) ? "" : yaml_text(given));
        const char *name = text_trim(text);
        if (!text_is_name(name))
            return refuse(&reading, given ? given : entry, "nodeconfig",
                          *name ? "a node's name is up to 253 ASCII letters, digits, . and -"
                                : "an entry needs the node's name");
        reading.quiet = !node || strcasecmp(name, node) != 0;
        reading.settings = reading.quiet ? scratch : settings;
        if (read_map(&reading, entry, "nodeconfig", "") < 0)
            return -1;
    }
    return 0;
}

int settings_read(struct settings *settings, struct yaml *yaml, const char *node, struct error *err)
{
    AUTO(settings) scratch = {0}; /* takes the parts that are only checked */
    struct reading general = {node ? &scratch : settings, yaml, false, node != NULL, err};
    struct reading others = {&scratch, yaml, false, true, err};
    const yaml_node_t *root = yaml_root(yaml);
    if (!yaml_is_null(root) && root->type != YAML_MAPPING_NODE)
        return refuse(&general, root, "settings", "expected the keys nvidia and nodeconfig");
    for (size_t i = 0; i < yaml_count(root); i++) {
        const char *key = key_at(&general, root, i);
        if (!key)
            return -1;
        const yaml_node_t *value = yaml_item(yaml, root, i);
        AUTO_FREE char *vendor = choose(other_vendors, key);
        int result = 0;
        if (strcasecmp(key, "nvidia") == 0)
            result = read_map(&general, value, key, "");
        else if (strcasecmp(key, "nodeconfig") == 0)
            result = read_nodes(others, value, settings, node);
        else if (!vendor)
            result = refuse(&general, yaml_key(yaml, root, i), key,
                            find(key) ? "belongs under nvidia" : "not nvidia or nodeconfig");
        else if (!node)
            log_warn("%s: %s: no effect: only NVIDIA's cards are served", yaml->name, key);
        if (result < 0)
            return -1;
    }
    return 0;
}

static int read_files(struct settings *settings, const struct strings *files, const char *node,
                      struct error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        AUTO(yaml) yaml = {0};
        if (yaml_load(&yaml, files->items[i], err) < 0 || settings_read(settings, &yaml, node, err))
            return -1;
    }
    return 0;
}

int settings_load(struct settings *settings, const struct strings *files, const char *node,
                  struct error *err)
{
    settings_init(settings);
    if (read_files(settings, files, NULL, err) < 0)
        return -1;
    for (const struct setting *row = setting_table; row->key; row++) {
        const char *text = row->variable ? getenv(row->variable) : NULL;
        if (text && *text && set_row(settings, row, text, err) < 0)
            return error_wrap(err, "environment: %s", row->variable);
    }
    return node ? read_files(settings, files, node, err) : 0;
}

bool settings_xid_is_fatal(const struct settings *settings, uint64_t xid)
{
    /* Faults of a program, not of the card. */
    static const uint64_t harmless[] = {13, 31, 43, 45, 68, 109};
    const struct strings *ignored = &settings->ignored_xids, *fatal = &settings->fatal_xids;
    AUTO_FREE char *number = xprintf("%" PRIu64, xid);
    if (strings_has(fatal, "all") || strings_has(fatal, "xids"))
        return true;
    if (strings_has(ignored, "all") || strings_has(ignored, "xids"))
        return false;
    if (strings_has(fatal, number))
        return true;
    for (size_t i = 0; i < LENGTH(harmless); i++)
        if (xid == harmless[i])
            return false;
    return !strings_has(ignored, number);
}
