/*
 * Scheduling plugins: how a module takes part in the cycle (cycle.h).
 *
 * A plugin does no I/O, and keeps what it must remember in the ledger's states. Any hook may be
 * NULL. While its module is switched off, only `may_evict` and `explain` are called.
 */
#pragma once

#include "sched/fit.h"
#include "sched/limits.h"

struct reserve_round;

/* What a means of making room costs. The cycle tries the cheapest first. */
enum step_cost {
    COST_IDLE_CAPACITY = 10, /* nobody notices, and the pod can be bound at once */
    COST_RECLAIM = 15,       /* pods are evicted from room that was only lent to them */
    COST_EVICTION = 20,
    COST_RECONFIGURATION = 30, /* of devices that a node has */
    COST_NEW_HARDWARE = 40,
};

/* A pod, and the devices that it is to get. */
struct pod_move {
    struct pod_info *info;
    struct node *node;
    struct device_allocations devices;
};

/* Some devices of one card, which are neighbours in their node's list. */
struct device_span {
    const struct device *first;
    uint64_t members; /* bit N stands for first[N] */
};

/* What `kerf simulate` asks of a plugin that moves pods. */
struct move_query {
    struct ledger *ledger;
    const struct settings *settings;
    struct pod_info *waiting;
    size_t most_moves;
    bool (*may_move)(void *arg, const struct pod_info *info);
    void *arg;
    int64_t now;
};

struct sched_plugin {
    /* Tightens cycle->terms, and may set cycle->victim_rules. */
    void (*pre_filter)(struct cycle *cycle);

    /* Returns NULL if the pod may use the node, and else a reason in CamelCase, which must last.
     * No cycle can then share results between equal pods, so set a term instead where one will do.
     */
    const char *(*filter)(const struct cycle *cycle, const struct node *node);

    /*
     * For a pod that fits nowhere: returns how this plugin makes room, or a zeroed decision. It
     * must leave the ledger as it was, and add at most one step, of the name `step`, to the trace.
     */
    struct decision (*post_filter)(const struct cycle *cycle, struct trace *trace);
    const char *step;
    enum step_cost cost;

    /*
     * Whether this step is to be tried before those that evict, whatever its cost. If it then
     * returns DECISION_PROVISION, and the batch leaves the pod over, the pod is tried again.
     */
    bool (*goes_before_evictions)(const struct cycle *cycle);

    /* Whether this step might make room on the node, were it empty. It errs on the side of yes. */
    bool (*could_ever_serve)(const struct cycle *cycle, const struct node *node);

    /*
     * Its step's text names objects only through trace_name(), or names none but nodes. Without
     * this, a trace that is for one namespace has only whether the step helps.
     */
    bool is_discreet;

    /*
     * For a plugin that returns DECISION_PROVISION: sets to NULL the pods that its controller would
     * serve if they were the next batch. Places that are NULL already are skipped.
     */
    void (*plan_batch)(struct ledger *ledger, struct pod_info **waiting, size_t count, int64_t now);

    /* For `kerf simulate`: notes how long pods have waited. Returns when next to, or FOREVER. */
    int64_t (*keep_time)(struct ledger *ledger, int64_t now);

    /* For `kerf simulate`: one round of holding room (reserve.h) for the plugin's groups. */
    void (*hold_room)(const struct reserve_round *round);

    /* Lets `pod` evict `victim`, whose allocation is revocable, whatever their priorities. */
    bool (*may_evict)(const struct pod *pod, const struct pod *victim);

    /* The ledger's generation when this plugin last became more lenient to the pod everywhere. */
    uint64_t (*eased_at)(const struct ledger *ledger, const struct pod *pod);

    /*
     * Why the pod fits nowhere, if this plugin is the cause; else NULL. The caller frees it. The
     * text goes into the pod's events, so it must name nothing of another team.
     */
    char *(*explain)(const struct cycle *cycle);

    /* The plugin's quota or budget that has no room for the pod. The caller frees its name. */
    struct blocking_limit (*find_limit)(const struct cycle *cycle, struct least_amounts least);

    /*
     * Like fit_pod(), but it may also pick devices that could be made of idle space, by the names
     * that they would have. It does not look at CPU and memory. A placeholder (core/pod.h), or
     * a pod with victims, that names such a device keeps its space, and has the plugin's controller
     * make it.
     */
    bool (*fit_once_made)(const struct cycle *cycle, struct node *node,
                          struct device_allocations *ret);

    /*
     * For a plugin that has `fit_once_made`: each set of devices that is in the way at some place
     * where a device could be made for the pod. The caller frees the list.
     */
    struct device_span *(*list_places)(const struct cycle *cycle, const struct node *node,
                                       size_t *ret_count);

    /*
     * The fewest moves after which a waiting pod fits: that pod comes first, and then each pod that
     * moves. NULL if there are none. The caller frees the list and its devices.
     */
    struct pod_move *(*plan_moves)(const struct move_query *query, size_t *ret_count);
};

/* Visits the plugins that have this hook, as `plugin`, and their modules, as `plugin_module`. */
#define for_each_plugin(hook)                                                                  \
    for_each_module (plugin_module)                                                            \
        for (const struct sched_plugin *plugin = plugin_module->sched; plugin && plugin->hook; \
             plugin = NULL)

/* One means of making room. Preemption is built in, and has no module. */
struct sched_step {
    const struct sched_plugin *plugin;
    const struct module *module;
};

enum { MAX_SCHED_STEPS = MAX_MODULES + 1 };

/* Lists the means in the order in which they are tried for `pod`, which may be NULL. */
size_t sched_steps(const struct pod *pod, struct sched_step ret[MAX_SCHED_STEPS]);
