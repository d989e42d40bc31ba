/* One row for each setting: its key, type, default and range. */
#pragma once

#include "model/settings.h"

struct setting {
    const char *key;
    enum {
        SETTING_BOOL,
        SETTING_INT,
        SETTING_REAL,
        SETTING_TEXT,
        SETTING_LIST,
        SETTING_GROUP, /* a map, whose keys are the rows named "key.inner" */
        SETTING_MOOT,  /* accepted for HAMi's sake, and not read; `usual` says why */
    } type;
    size_t offset;
    const char *usual;
    double least, most;
    const char *choices;             /* a comma list, for text and the items of lists */
    bool (*valid)(const char *text); /* or a test, which `expected` describes */
    const char *expected;
    const char *variable;
    bool per_node;
};

extern const struct setting setting_table[]; /* ends with a zeroed row */
