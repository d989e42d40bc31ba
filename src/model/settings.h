/* The settings of control and the agent. Files use HAMi's keys; docs/settings.md lists them. */
#pragma once

#include "base/text.h"
#include "base/yaml.h"

enum resource {
    RESOURCE_COUNT,
    RESOURCE_MEMORY,
    RESOURCE_PERCENT,
    RESOURCE_CORES,
    RESOURCE_PRIORITY,
    N_RESOURCES
};

struct settings {
    char *resources[N_RESOURCES];

    /* Requests and placement */
    int64_t default_memory, default_cores, default_count, memory_factor;
    char *scheduler_name, *runtime_class, *node_policy;
    struct strings card_policy, overwrite_env_exempt;
    bool overwrite_env, take_default_scheduler;
    double batch_idle, batch_timeout; /* seconds */

    /* Cards */
    int64_t split_count, fallback_memory;
    double memory_scaling, core_scaling;
    struct strings hidden_uuids, hidden_indexes;
    bool numa_topology;
    char *operating_mode;

    /* What a container is given */
    char *core_policy, *id_strategy, *cdi_prefix;
    struct strings list_strategies;
    int64_t limiter_log_level;
    bool may_disable_control, no_core_limit, pass_device_specs, gdrcopy, gds, mofed;
    bool follow_operator_cdi;

    /* Health */
    struct strings ignored_xids, fatal_xids;
    int64_t xid_recovery_seconds;
};

/* Fills a zeroed struct with the defaults. */
void settings_init(struct settings *settings);
void settings_done(struct settings *settings);

/*
 * Over the defaults come the files in order, then the environment, then the files' entries for
 * `node` (which may be NULL). Errors read "FILE:LINE: key: cause".
 */
int settings_load(struct settings *settings, const struct strings *files, const char *node,
                  struct error *err);

/* One file's general part, or its entry for `node`. Either way the whole file is checked. */
int settings_read(struct settings *settings, struct yaml *yaml, const char *node,
                  struct error *err);

/* Sets one key from text, as a flag or a variable does. */
int settings_set(struct settings *settings, const char *key, const char *text, struct error *err);

/* Whether this Xid makes a card unhealthy. */
bool settings_xid_is_fatal(const struct settings *settings, uint64_t xid);
