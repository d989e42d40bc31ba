/* One row for each setting: its key, type, default and range. */
#pragma once

#include "base/json.h"
#include "core/settings.h"

struct setting {
    const char *key;
    enum {
        SETTING_BOOL,
        SETTING_INT,
        SETTING_REAL,
        SETTING_TEXT,
        SETTING_LIST,
        SETTING_TREE,    /* any YAML, which `read` turns into a json_t *; only for the cluster */
        SETTING_GROUP,   /* a map, whose keys are the rows named "key.inner" */
        SETTING_IGNORED, /* accepted for compatibility, and not read; `usual` says why */
    } type;
    size_t offset;
    const char *usual; /* the default */
    double least, most;
    const char *choices;             /* a comma list, for text and the items of lists */
    bool (*valid)(const char *text); /* or a test, which `expected` describes */
    const char *expected;
    json_t *(*read)(struct yaml *yaml, const yaml_node_t *node, struct error *err);
    bool skips_bad_words; /* those of its variable draw a warning, and no error */
    const char *variable; /* of the environment, which overrides the files */
    bool per_node;        /* it may be set under `nodeconfig` */

    /* If set, only the default has an effect. Any other choice is appended to this advice. */
    const char *instead;
};

/* The settings of the core or of one module. All tables' keys are in one section of a file. */
struct settings_table {
    const struct setting *rows;     /* ends with a zeroed row */
    const struct state_type *state; /* what the rows' offsets are in; NULL for struct settings */

    /* One table names that section, and a comma list of others that only draw a warning. */
    const char *section, *other_sections, *why_not_others;
};

extern const struct settings_table core_settings_table;

/* The table that names the section. */
const struct settings_table *settings_main_table(void);

/* Visits the rows of all tables. Start from a zeroed struct. */
struct setting_walk {
    const struct setting *row;
    const struct settings_table *table;
    size_t next_module;
};
bool setting_next(struct setting_walk *walk);

/* Where the value of the walk's row is kept. */
void *setting_place(struct settings *settings, const struct setting_walk *walk);

/* For writing rows. A table's file defines SETTINGS_STRUCT as the tag of its struct. */
#define SETTING(name, kind, field, value)                                                     \
    .key = (name), .type = SETTING_##kind, .offset = offsetof(struct SETTINGS_STRUCT, field), \
    .usual = (value)
#define RANGE(from, to) .least = (from), .most = (to)
#define VALID(function, text) .valid = (function), .expected = (text)
#define IGNORED(name, why) .key = (name), .type = SETTING_IGNORED, .usual = (why), .per_node = true
#define PER_NODE .per_node = true
