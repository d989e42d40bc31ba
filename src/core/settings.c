#include "core/settings.h"

#include <strings.h>

#include "base/log.h"
#include "core/settings_table.h"

/* Leaves the walk at the key's row, and returns false if there is none. */
static bool find_row(const char *key, struct setting_walk *ret)
{
    for (*ret = (struct setting_walk){0}; setting_next(ret);)
        if (strcasecmp(ret->row->key, key) == 0)
            return true;
    return false;
}

/* The choice that `text` spells in any case, or NULL. The caller frees it. */
static char *match_choice(const char *choices, const char *text)
{
    AUTO(strings) list = {0};
    strings_split(&list, choices);
    for (size_t i = 0; i < list.count; i++)
        if (strcasecmp(list.items[i], text) == 0)
            return xstrdup(list.items[i]);
    return NULL;
}

/* Returns the value in its usual spelling, which the caller frees, or NULL if it is not valid. */
static char *check_text(const struct setting *row, const char *text, struct error *err)
{
    if (row->choices) {
        char *choice = match_choice(row->choices, text);
        if (!choice)
            error_write(err, "\"%.64s\" is not one of: %s", text, row->choices);
        return choice;
    }
    if (row->valid(text))
        return xstrdup(text);
    error_write(err, "\"%.64s\" is not %s", text, row->expected);
    return NULL;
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
    bool is_integer = row->type == SETTING_INT;
    if (end == text || *end || !(value >= row->least && value <= row->most) ||
        (is_integer && value != (double)(int64_t)value))
        return error_set(err, "\"%.64s\" is not %s between %.10g and %.10g", text,
                         is_integer ? "an integer" : "a number", row->least, row->most);
    if (is_integer)
        *(int64_t *)place = (int64_t)value;
    else
        *(double *)place = value;
    return 0;
}

static void set_tree(json_t **place, json_t *tree)
{
    json_decref(*place);
    *place = tree;
}

static int set_row(struct settings *settings, const struct setting_walk *walk, const char *raw,
                   struct error *err)
{
    const struct setting *row = walk->row;
    AUTO_FREE char *copy = xstrdup(raw);
    const char *text = text_trim(copy);
    void *place = setting_place(settings, walk);
    if (row->type == SETTING_INT || row->type == SETTING_REAL)
        return set_number(place, row, text, err);
    if (row->type == SETTING_LIST)
        return set_list(place, row, text, err);
    if (row->type == SETTING_BOOL) {
        AUTO_FREE char *yes = match_choice("true, yes, on, t, 1", text);
        AUTO_FREE char *no = match_choice("false, no, off, f, 0", text);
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
    struct setting_walk walk;
    if (!find_row(key, &walk))
        return error_set(err, "unknown setting");
    return set_row(settings, &walk, text, err);
}

void settings_init(struct settings *settings)
{
    struct error err;
    for (struct setting_walk walk = {0}; setting_next(&walk);)
        if (walk.row->usual && set_row(settings, &walk, walk.row->usual, &err) < 0)
            abort(); /* a default that its own row refuses */
}

void settings_done(struct settings *settings)
{
    for (struct setting_walk walk = {0}; setting_next(&walk);) {
        if (walk.row->type == SETTING_TEXT)
            set_string(setting_place(settings, &walk), NULL);
        else if (walk.row->type == SETTING_LIST)
            strings_done(setting_place(settings, &walk));
        else if (walk.row->type == SETTING_TREE)
            set_tree(setting_place(settings, &walk), NULL);
    }
    states_done(&settings->states);
}

struct settings_reader {
    struct settings *settings;
    struct yaml *yaml;
    bool per_node, quiet;
    struct error *err;
};

static int locate_error(const struct settings_reader *reader, const yaml_node_t *node,
                        const char *key)
{
    error_prepend(reader->err, "%.64s", key);
    return yaml_blame(reader->yaml, node, reader->err);
}

static int fail_at(const struct settings_reader *reader, const yaml_node_t *node, const char *key,
                   const char *cause)
{
    error_write(reader->err, "%s", cause);
    return locate_error(reader, node, key);
}

static int read_map(const struct settings_reader *reader, const yaml_node_t *map, const char *name,
                    const char *prefix);

/* Adds a plain value to a comma list. Returns why it cannot, or NULL. */
static const char *join_value(struct buf *text, const yaml_node_t *node)
{
    const char *value = yaml_text(node);
    if (!value)
        return "not a plain value";
    if (text->length > 65536)
        return "too long";
    buf_join(text, ",", value);
    return NULL;
}

static int read_value(const struct settings_reader *reader, const struct setting_walk *walk,
                      const yaml_node_t *node)
{
    const struct setting *row = walk->row;
    if (row->type == SETTING_GROUP) {
        AUTO_FREE char *prefix = xprintf("%s.", row->key);
        return read_map(reader, node, row->key, prefix);
    }
    if (row->type == SETTING_TREE) {
        json_t *tree = row->read(reader->yaml, node, reader->err);
        set_tree(setting_place(reader->settings, walk), tree);
        return tree ? 0 : -1;
    }
    AUTO(buf) text = {0};
    const char *fault = NULL;
    if (row->type == SETTING_LIST && node->type == YAML_SEQUENCE_NODE) {
        for (size_t i = 0; i < yaml_count(node) && !fault; i++)
            fault = join_value(&text, yaml_item(reader->yaml, node, i));
    } else {
        fault = join_value(&text, node);
    }
    if (fault)
        return fail_at(reader, node, row->key, fault);
    if (set_row(reader->settings, walk, buf_text(&text), reader->err) < 0)
        return locate_error(reader, node, row->key);
    return 0;
}

/* The text of a map's key. Fails for a key that is not text or that came before. */
static const char *key_at(const struct settings_reader *reader, const yaml_node_t *map,
                          size_t index)
{
    const yaml_node_t *node = yaml_key(reader->yaml, map, index);
    const char *key = yaml_text(node);
    for (size_t i = 0; key && i < index; i++) {
        if (strcasecmp(key, yaml_text(yaml_key(reader->yaml, map, i))) == 0) {
            fail_at(reader, node, key, "given twice");
            return NULL;
        }
    }
    if (!key)
        fail_at(reader, node, "key", "not a plain value");
    return key;
}

/*
 * A choice without effect draws a warning and no error, so that the settings of one node do not
 * stop all other nodes.
 */
static void undo_choice_without_effect(const struct settings_reader *reader,
                                       const struct setting_walk *walk, const yaml_node_t *at)
{
    char **choice = setting_place(reader->settings, walk);
    if (!*choice || streq(*choice, walk->row->usual))
        return;
    if (!reader->quiet)
        log_warn("%s:%zu: %s: no effect: %s%s", reader->yaml->name, at->start_mark.line + 1,
                 walk->row->key, walk->row->instead, *choice);
    set_string(choice, walk->row->usual);
}

/* NULL if the key has an effect where it stands. */
static const char *why_ignored(const struct settings_reader *reader, const struct setting *row)
{
    if (row->type == SETTING_TREE && reader->per_node)
        return "it is read only for the whole cluster";
    return row->type == SETTING_IGNORED ? row->usual : NULL;
}

static int read_map(const struct settings_reader *reader, const yaml_node_t *map, const char *name,
                    const char *prefix)
{
    if (!yaml_is_null(map) && map->type != YAML_MAPPING_NODE)
        return fail_at(reader, map, name, "expected keys and values");
    for (size_t i = 0; i < yaml_count(map); i++) {
        const char *key = key_at(reader, map, i);
        if (!key)
            return -1;
        AUTO_FREE char *full = xprintf("%s%s", prefix, key);
        const yaml_node_t *at = yaml_key(reader->yaml, map, i);
        const yaml_node_t *value = yaml_item(reader->yaml, map, i);
        if (reader->per_node && strcasecmp(full, "name") == 0)
            continue;
        struct setting_walk walk;
        if (!find_row(full, &walk))
            return fail_at(reader, at, full, "unknown setting");
        const struct setting *row = walk.row;
        if (reader->per_node && !row->per_node)
            return fail_at(reader, at, full, "cannot be set for one node");
        const char *ignored = why_ignored(reader, row);
        if (ignored && !reader->quiet)
            log_warn("%s:%zu: %s: no effect: %s", reader->yaml->name, at->start_mark.line + 1, key,
                     ignored);
        if (!ignored && !yaml_is_null(value) && read_value(reader, &walk, value))
            return -1;
        if (row->instead)
            undo_choice_without_effect(reader, &walk, at);
    }
    return 0;
}

/* The name of the node that an item of `nodeconfig` is for, or NULL. The caller frees it. */
static char *read_node_name(const struct settings_reader *reader, const yaml_node_t *item)
{
    const yaml_node_t *given = yaml_get(reader->yaml, item, "name");
    AUTO_FREE char *text = xstrdup(yaml_is_null(given) ? "" : text_or(yaml_text(given), ""));
    const char *name = text_trim(text);
    if (text_is_name(name))
        return xstrdup(name);
    const char *cause = "a node's name is up to 253 ASCII letters, digits, . and -";
    if (!*name)
        cause = "an entry needs the node's name";
    fail_at(reader, given ? given : item, "nodeconfig", cause);
    return NULL;
}

/* The item for `node` goes into `settings`. The others are only checked. */
static int read_nodes(struct settings_reader reader, const yaml_node_t *list,
                      struct settings *settings, const char *node)
{
    if (!yaml_is_null(list) && list->type != YAML_SEQUENCE_NODE)
        return fail_at(&reader, list, "nodeconfig", "expected a list");
    if (yaml_count(list) > 10000)
        return fail_at(&reader, list, "nodeconfig", "more than 10000 entries");
    struct settings *scratch = reader.settings;
    reader.per_node = true;
    for (size_t i = 0; i < yaml_count(list); i++) {
        const yaml_node_t *item = yaml_item(reader.yaml, list, i);
        AUTO_FREE char *name = read_node_name(&reader, item);
        if (!name)
            return -1;
        reader.quiet = !node || strcasecmp(name, node) != 0;
        reader.settings = reader.quiet ? scratch : settings;
        if (read_map(&reader, item, "nodeconfig", "") < 0)
            return -1;
    }
    return 0;
}

static int fail_section(const struct settings_reader *reader, const yaml_node_t *at,
                        const char *key)
{
    const char *section = settings_main_table()->section;
    struct setting_walk walk;
    if (find_row(key, &walk))
        error_write(reader->err, "belongs under %s", section);
    else
        error_write(reader->err, "not %s or nodeconfig", section);
    return locate_error(reader, at, key);
}

int settings_read(struct settings *settings, struct yaml *yaml, const char *node, struct error *err)
{
    AUTO(settings) scratch = {0}; /* takes the parts that are only checked */
    struct settings_reader others = {.settings = &scratch, .yaml = yaml, .quiet = true, .err = err};
    struct settings_reader general = {.settings = settings, .yaml = yaml, .err = err};
    if (node)
        general = others;
    const yaml_node_t *root = yaml_root(yaml);
    const struct settings_table *table = settings_main_table();
    if (!yaml_is_null(root) && root->type != YAML_MAPPING_NODE) {
        error_write(err, "expected the keys %s and nodeconfig", table->section);
        return locate_error(&general, root, "settings");
    }
    for (size_t i = 0; i < yaml_count(root); i++) {
        const char *key = key_at(&general, root, i);
        if (!key)
            return -1;
        const yaml_node_t *value = yaml_item(yaml, root, i);
        AUTO_FREE char *other_section = match_choice(table->other_sections, key);
        int result = 0;
        if (strcasecmp(key, table->section) == 0)
            result = read_map(&general, value, key, "");
        else if (strcasecmp(key, "nodeconfig") == 0)
            result = read_nodes(others, value, settings, node);
        else if (!other_section)
            result = fail_section(&general, yaml_key(yaml, root, i), key);
        else if (!node)
            log_warn("%s: %s: no effect: %s", yaml->name, key, table->why_not_others);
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

static int read_variable(struct settings *settings, const struct setting_walk *walk,
                         struct error *err)
{
    const struct setting *row = walk->row;
    const char *text = getenv(row->variable);
    if (!text || !*text)
        return 0;
    if (!row->skips_bad_words)
        return set_row(settings, walk, text, err);
    AUTO(strings) words = {0};
    AUTO(buf) good = {0};
    strings_split(&words, text);
    for (size_t i = 0; i < words.count; i++) {
        AUTO_FREE char *word = check_text(row, words.items[i], err);
        if (word)
            buf_join(&good, ",", word);
        else
            log_warn("environment: %s: %s, and is skipped", row->variable, err->text);
    }
    return set_row(settings, walk, buf_text(&good), err);
}

int settings_load(struct settings *settings, const struct strings *files, const char *node,
                  struct error *err)
{
    settings_init(settings);
    if (read_files(settings, files, NULL, err) < 0)
        return -1;
    for (struct setting_walk walk = {0}; setting_next(&walk);)
        if (walk.row->variable && read_variable(settings, &walk, err) < 0)
            return error_wrap(err, "environment: %s", walk.row->variable);
    if (!node)
        return 0;
    return read_files(settings, files, node, err);
}
