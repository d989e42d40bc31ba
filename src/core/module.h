/*
 * Modules: the vendors and features that kerf is made of.
 *
 * The folders below vendor/ and features/ each define one struct module, and modules.c lists them.
 * Nothing else names a feature. Shared code goes through the table and calls whichever hooks a
 * module has, so a feature is taken out by deleting its folder and its row.
 *
 * A module's hooks are declared in the folder that calls them, and any of them may be NULL. Hooks
 * are called in the order of the table, except the agent's, which are called in reverse.
 */
#pragma once

#include "base/flags.h"
#include "base/text.h"

enum { MAX_MODULES = 16 };

struct settings;

struct module {
    const char *name;

    /*
     * The word by which --without switches the module off; several modules may have the same one.
     * A module that is off starts nothing and places nothing, but its stored forms are still read,
     * because pods from before may still be running.
     */
    const char *feature;

    /* For a module that is off unless a setting asks for it: whether one does. Else NULL. */
    bool (*is_chosen)(const struct settings *settings);

    /* Flags of `kerf control` and of `kerf agent`. Each table ends with a zeroed row. */
    const struct flag *control_flags, *agent_flags;
    const struct settings_table *settings; /* keys of the settings file: core/settings_table.h */

    const struct command *commands;         /* core/command.h; ends with a zeroed row */
    const struct device_kind *const *kinds; /* core/device_kind.h; ends with NULL */
    const struct ledger_hooks *ledger;      /* core/hooks.h */
    const struct sched_plugin *sched;       /* sched/plugin.h */
    const struct inspect_hooks *inspect;    /* inspect/hooks.h */
    const struct control_hooks *control;    /* control/hooks.h */
    const struct agent_hooks *agent;        /* agent/hooks.h */
    const struct device_backend *backend;   /* agent/backend.h */
};

/* Ends with NULL. It is defined in modules.c, and a test program may define its own. */
extern const struct module *const modules[];

/*
 * A comma list of the words that --without takes whatever the table holds. It is defined with it.
 */
extern const char released_features[];

#define for_each_module(each)                                                               \
    for (const struct module *const *each##_row = modules, *(each); ((each) = *each##_row); \
         each##_row++)

/* The module's place in the table, which is below MAX_MODULES. */
size_t module_index(const struct module *module);

/* Whether `without`, the values of --without, names the module's feature. */
bool module_is_off(const struct module *module, const struct strings *without);

/* Whether the module waits for a setting that is not given. It then starts nothing. */
static inline bool module_is_unchosen(const struct module *module, const struct settings *settings)
{
    return module->is_chosen && !(settings && module->is_chosen(settings));
}

/* Adds the words that --without takes. */
void modules_list_features(struct strings *out);
