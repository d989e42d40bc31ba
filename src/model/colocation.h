/*
 * The settings of lending: the keys `colocation-config` and `resource-threshold-config` of
 * Koordinator's ConfigMap. Both come in layers, and one node's layers make its strategy.
 */
#pragma once

#include "model/selector.h"

#define NODE_STRATEGY "node.koordinator.sh/colocation-strategy"

/* On a NodeMetric: the node's guard_policy. Without it the agent sets no limits. */
#define METRIC_GUARD "kerf.io/guard"

enum { UNSET = -1, MAX_DURATIONS = 8 };

enum host_part { HOST_CPU, HOST_MEMORY, N_HOST_PARTS };
enum calculate_by { BY_USAGE, BY_LARGER, BY_REQUEST };
enum memory_measure { MEMORY_WITHOUT_CACHE, MEMORY_WITH_HOT_CACHE, MEMORY_WITH_CACHE };

/* How the agent measures. Times are in seconds. */
struct collect_policy {
    int32_t window, interval;
    int32_t memory;                   /* enum memory_measure */
    int32_t durations[MAX_DURATIONS]; /* of the aggregates; 0 where there is none */
};

/* How the agent protects owners. Amounts are percent of the node. */
struct guard_policy {
    int32_t enable; /* may be UNSET, until the layers are merged */
    int32_t suppress, suppress_least;
    int32_t evict, evict_down_to; /* the second may be UNSET */
};

/* Amounts are percent, and arrays go by enum host_part. */
struct strategy {
    int32_t enable;
    int32_t reclaim[N_HOST_PARTS], calculate_by[N_HOST_PARTS];
    int32_t batch_ceiling[N_HOST_PARTS]; /* may be UNSET */
    int32_t mid_ceiling[N_HOST_PARTS], mid_reserved[N_HOST_PARTS];
    int32_t mid_unallocated, mid_is_static;
    int32_t degrade_minutes, refresh_seconds;
    double least_change;
    struct collect_policy collect;
    struct guard_policy guard;
};

enum config_key { CONFIG_COLOCATION, CONFIG_THRESHOLDS, N_CONFIG_KEYS };

/* One key of the ConfigMap. A zeroed struct gives the defaults. */
struct layers {
    json_t *top;
    struct node_layer {
        struct selector selector;
        json_t *values; /* NULL if they were out of range */
    } * nodes;
    size_t n_nodes;
};

const char *config_key_name(enum config_key key);

/*
 * Fills a zeroed struct from a key's text, which may be NULL. Errors name the setting. Whatever is
 * accepted but has no effect is added to `notes`.
 */
int layers_read(struct layers *layers, enum config_key key, const char *text, struct strings *notes,
                struct error *err);
void layers_done(struct layers *layers);

/* The top layer's `enable`. */
bool layers_enable(const struct layers *layers);

/* Notes the keys of the ConfigMap's data that kerf does not act on. */
void config_note_others(const json_t *data, struct strings *notes);

/* Always fills `ret`. Fails if the node's own annotation is invalid, and was left out. */
int strategy_of_node(const struct layers config[N_CONFIG_KEYS], const json_t *metadata,
                     struct strategy *ret, struct error *err);

/* A NodeMetric's `spec.metricCollectPolicy`. What is absent or invalid reads as the default. */
json_t *collect_policy_encode(const struct collect_policy *policy);
struct collect_policy collect_policy_decode(const json_t *object);

/* The text of METRIC_GUARD, or NULL if the guard is off. The caller frees it. */
char *guard_policy_encode(const struct guard_policy *policy);
struct guard_policy guard_policy_decode(const char *text);

/* selector_read() for one that no API server has checked. Misread, it would select everything. */
int selector_read_checked(struct selector *selector, json_t *object, struct error *err);

/* Reads a Go duration such as "1h30m", in whole seconds. */
bool duration_parse(const char *text, int32_t *ret);

/* Multiplies as doubles and truncates, which is how Koordinator's figures come about. */
static inline int64_t percent_of(int64_t amount, int32_t percent)
{
    return (int64_t)((double)amount * ((double)percent / 100));
}
