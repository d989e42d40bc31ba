/*
 * The settings of colocation: four keys of Koordinator's ConfigMap, which are for lending, for the
 * protection of owners, for CPU normalization and for amplification.
 *
 * Each key has a top layer for the cluster, and a list of layers that select nodes by label. A
 * node's strategy is the defaults, overlaid with the top layer, then with the first layer that
 * selects the node, then with the node's own annotation and labels. Control passes two parts of the
 * strategy to the agent in the NodeMetric: the collect policy and the QoS policy.
 */
#pragma once

#include "core/selector.h"
#include "features/colocation/model/ratios.h"

#define NODE_STRATEGY "node.koordinator.sh/colocation-strategy"

/* On a NodeMetric: the node's qos_policy. Without it the agent sets no limits. */
#define METRIC_QOS_POLICY "kerf.io/guard"

enum { MAX_DURATIONS = 8 };

enum calculate_by { BY_USAGE, BY_LARGER, BY_REQUEST };
enum memory_measure { MEMORY_WITHOUT_CACHE, MEMORY_WITH_HOT_CACHE, MEMORY_WITH_CACHE };

/* How the agent measures. Times are in seconds. */
struct collect_policy {
    int32_t window;                   /* of the means */
    int32_t interval;                 /* between reports */
    int32_t memory;                   /* enum memory_measure */
    int32_t durations[MAX_DURATIONS]; /* of the aggregates; 0 where there is none */
};

/* How the agent protects owners. Amounts are percent of the node. */
struct qos_policy {
    int32_t enable;        /* may be UNSET, until the layers are merged */
    int32_t limits_only;   /* the ConfigMap has switched suppression and eviction off */
    int32_t suppress;      /* borrowers get the CPU that others leave below this */
    int32_t suppress_min;  /* but at least this much */
    int32_t evict;         /* the memory usage at which eviction starts */
    int32_t evict_down_to; /* may be UNSET */
    struct eviction_thresholds evictions;
};

/* Whether borrowers may be suppressed and evicted. Their own limits need only `enable`. */
static inline bool qos_policy_protects(const struct qos_policy *policy)
{
    return policy->enable && !policy->limits_only;
}

/* What decides a node's ratios. A ratio that is not configured is 0. */
struct ratio_strategy {
    int32_t normalize, amplify;
    uint32_t layer; /* the place of the node's layer of CONFIG_NORMALIZATION */
    double default_ratio;
    double amplify_by[N_NATIVE_RESOURCES];
};

/* The settings of one node. Amounts are percent, and arrays are indexed by enum native_resource. */
struct colocation_strategy {
    int32_t enable;
    int32_t reclaim[N_NATIVE_RESOURCES];       /* how full batch pods may make the node */
    int32_t calculate_by[N_NATIVE_RESOURCES];  /* enum calculate_by */
    int32_t batch_ceiling[N_NATIVE_RESOURCES]; /* may be UNSET */
    int32_t mid_ceiling[N_NATIVE_RESOURCES], mid_reserved[N_NATIVE_RESOURCES];
    int32_t mid_unallocated, mid_is_static;
    int32_t degrade_minutes; /* after which a NodeMetric is stale */
    int32_t refresh_seconds; /* after which a small change is written too */
    double min_change;       /* a larger relative change is written at once */
    struct collect_policy collect;
    struct qos_policy qos_policy;
    uint32_t misconfigured; /* while layers are merged: policies of eviction with a bad value */
    struct ratio_strategy ratios;
};

enum colocation_config_key {
    CONFIG_COLOCATION,
    CONFIG_THRESHOLDS,
    CONFIG_NORMALIZATION,
    CONFIG_AMPLIFICATION,
    N_CONFIG_KEYS
};

/* One key of the ConfigMap. A zeroed struct gives the defaults. */
struct colocation_layers {
    json_t *top;
    struct colocation_node_layer {
        struct selector selector;
        json_t *values; /* NULL if they were out of range */
    } * nodes;
    size_t n_nodes;
};

const char *colocation_config_key_name(enum colocation_config_key key);

/*
 * Fills a zeroed struct from a key's text, which may be NULL. Errors name the setting. Whatever is
 * accepted but has no effect is added to `notes`.
 */
int colocation_layers_read(struct colocation_layers *layers, enum colocation_config_key key,
                           const char *text, struct strings *notes, struct error *err);
void colocation_layers_done(struct colocation_layers *layers);

/* The top layer's `enable`. */
bool colocation_layers_enable(const struct colocation_layers *layers);

/* Adds to `notes` the keys of the ConfigMap that kerf does not act on. */
void colocation_config_note_others(const json_t *config_map, struct strings *notes);

/*
 * Always fills `ret`. Fails if the node's own annotation is invalid, which is then ignored. Labels
 * and keys of the annotation that have no effect are added to `notes`, which may be NULL.
 */
int colocation_strategy_of_node(const struct colocation_layers config[N_CONFIG_KEYS],
                                const json_t *metadata, struct colocation_strategy *ret,
                                struct strings *notes, struct error *err);

/* The normalization ratio of such a CPU, from the layers of CONFIG_NORMALIZATION; 0 if none. */
double colocation_model_ratio(const struct colocation_layers *layers,
                              const struct ratio_strategy *strategy, const char *model,
                              bool has_hyper_threads, bool has_turbo);

/* A NodeMetric's `spec.metricCollectPolicy`. What is absent or invalid reads as the default. */
json_t *collect_policy_encode(const struct collect_policy *policy);
struct collect_policy collect_policy_decode(const json_t *object);

/* The text of METRIC_QOS_POLICY, or NULL if the policy is off. The caller frees it. */
char *qos_policy_encode(const struct qos_policy *policy);
struct qos_policy qos_policy_decode(const char *text);

/*
 * selector_read() for a selector that the API server has not validated. A malformed selector is an
 * error, because selector_read() would take it to select everything.
 */
int colocation_read_selector(struct selector *selector, json_t *object, struct error *err);

/* Multiplies as doubles and truncates, as Koordinator does, so that the figures are the same. */
static inline int64_t percent_of(int64_t amount, int32_t percent)
{
    return (int64_t)((double)amount * ((double)percent / 100));
}
