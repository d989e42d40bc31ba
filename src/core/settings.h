/* The settings of control and the agent. docs/settings.md lists the keys. */
#pragma once

#include "base/text.h"
#include "base/yaml.h"
#include "core/state.h"

struct settings {
    char *scheduler_name, *runtime_class, *node_policy;
    struct strings card_policy;
    struct strings other_schedulers; /* further names that kerf's kube-scheduler serves */
    bool take_default_scheduler;
    double batch_idle, batch_timeout;          /* seconds */
    double hold_room_after, hold_room_timeout; /* seconds */
    double hold_room_percent;
    struct strings evict_pods_with; /* kinds of the agent's troubles */

    struct states states; /* the modules' own settings: see settings_table.h */
};

/* Fills a zeroed struct with the defaults. */
void settings_init(struct settings *settings);
void settings_done(struct settings *settings);

/*
 * Starts from the defaults, and applies the files in order, then the environment, then the files'
 * `nodeconfig` for `node`, which may be NULL. Errors read "FILE:LINE: key: cause".
 */
int settings_load(struct settings *settings, const struct strings *files, const char *node,
                  struct error *err);

/* Applies one file's general part, or its part for `node`. Either way all of it is checked. */
int settings_read(struct settings *settings, struct yaml *yaml, const char *node,
                  struct error *err);

/* Sets one key from text, as a flag or a variable does. */
int settings_set(struct settings *settings, const char *key, const char *text, struct error *err);
