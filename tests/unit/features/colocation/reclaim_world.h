/* One node with its config, its pods and its objects, from which control calculates. */
#pragma once

#include "features/colocation/plan/reclaim.h"
#include "support.h"

#define GI (INT64_C(1) << 30)
#define NOW 1800000000 /* 2027-01-15T08:00:00Z */

#define USE(cpu, memory) "{'resources':{'cpu':'" cpu "','memory':'" memory "'}}"
#define POD_USE(name, cpu, memory) \
    "{'namespace':'ns','name':'" name "','podUsage':" USE(cpu, memory)
#define ASKS(cpu, memory) \
    "'containers':[{'name':'c','resources':{'requests':{'cpu':'" cpu "','memory':'" memory "'}}}]"

struct world {
    struct ledger ledger;
    struct colocation_layers config[N_CONFIG_KEYS];
    struct koord_node_facts facts;
    struct colocation_strategy strategy;
    struct node_metric *metric;
    struct koord_device_totals *devices;
    struct node_topology *topology;
    struct reclaim_input input;
};

static inline void world_done(struct world *world)
{
    ledger_done(&world->ledger);
    for (size_t key = 0; key < N_CONFIG_KEYS; key++)
        colocation_layers_done(&world->config[key]);
    node_topology_free(world->topology);
    node_metric_free(world->metric);
    koord_device_totals_free(world->devices);
}

static inline char *quoted(const char *text)
{
    char *copy = xstrdup(text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    return copy;
}

static inline int configure(struct world *world, enum colocation_config_key key, const char *text,
                            struct strings *notes, struct error *err)
{
    AUTO_FREE char *json = quoted(text);
    colocation_layers_done(&world->config[key]);
    return colocation_layers_read(&world->config[key], key, json, notes, err);
}

/* `annotations` is an object whose values are the annotations' own JSON. */
static inline void set_node(struct world *world, const char *config, const char *amounts,
                            const char *labels, const char *annotations)
{
    AUTO_JSON *node = test_json("{'metadata':{'labels':{%s},'annotations':{%s}},'status':{%s}}",
                                labels, annotations, amounts);
    const char *key;
    json_t *value, *all = json_at(node, "metadata", "annotations");
    json_object_foreach (all, key, value) {
        AUTO_FREE char *text = json_write(value);
        json_object_set_new(all, key, json_string(text));
    }
    struct error err;
    assert_int_equal(configure(world, CONFIG_COLOCATION, config, NULL, &err), 0);
    assert_int_equal(koord_node_facts_read(node, &world->facts, &err), 0);
    assert_int_equal(colocation_strategy_of_node(world->config, json_at(node, "metadata"),
                                                 &world->strategy, NULL, &err),
                     0);
    world->input = (struct reclaim_input){&world->facts, &world->strategy, .now = NOW};
    assert_int_equal(reclaim_select("*", &world->input.calculations, &err), 0);
}

static inline void add_pod(struct world *world, const char *name, const char *qos, const char *spec)
{
    AUTO_JSON *pod = test_json("{'metadata':{'uid':'%s','name':'%s','namespace':'ns','labels':"
                               "{'" LABEL_QOS "':'%s'}},'spec':{'nodeName':'n',%s}}",
                               name, name, qos, spec);
    ledger_put_pod(&world->ledger, pod_read(pod, test_settings()));
}

static inline void set_metric(struct world *world, const char *status)
{
    AUTO_JSON *metric = test_json("{'status':{'updateTime':'2027-01-15T08:00:00Z',%s}}", status);
    node_metric_free(world->metric);
    world->metric = node_metric_read(metric);
}

static inline struct reclaim_result calculate(struct world *world)
{
    world->input.node = ledger_node(&world->ledger, "n");
    world->input.metric = world->metric;
    world->input.devices = world->devices;
    world->input.topology = world->topology;
    world->input.normalization = &world->config[CONFIG_NORMALIZATION];
    return reclaim_calculate(&world->input);
}

static inline void expect(struct world *world, enum koord_resource first, int64_t cpu,
                          int64_t memory)
{
    struct reclaim_result result = calculate(world);
    assert_int_equal(result.amounts[first], cpu);
    assert_int_equal(result.amounts[first + 1], memory);
}

/* Publishes the result if a write is due, and returns whether it was. */
static inline bool publish(struct world *world, int64_t age)
{
    struct reclaim_result result = calculate(world);
    bool due = reclaim_is_due(&world->input, &result, age);
    if (due)
        memcpy(world->facts.published, result.amounts, sizeof result.amounts);
    return due;
}

static inline void base_metric(struct world *world, const char *web_cpu, const char *more)
{
    // clang-format off
    AUTO_FREE char *status = xprintf(
        "'nodeMetric':{'nodeUsage':" USE("13950m", "54Gi") ",'systemUsage':" USE("1200m", "3Gi") "},"
        "'hostApplicationMetric':[{'priority':'koord-prod','usage':" USE("300m", "512Mi") "},"
        "{'usage':" USE("1", "1Gi") "}],"
        "'podsMetric':[" POD_USE("web", "%s", "20Gi") "}," POD_USE("db", "1500m", "18Gi") "},"
        POD_USE("job", "6", "10Gi") "}," POD_USE("gone", "700m", "1Gi") ",'priority':'koord-prod'},"
        POD_USE("ended", "9", "9Gi") ",'priority':'koord-batch'}]%s", web_cpu, more);
    // clang-format on
    set_metric(world, status);
}

static inline void base(struct world *world, const char *config, const char *labels,
                        const char *annotations)
{
    set_node(world, config,
             "'capacity':{'cpu':'48','memory':'192Gi'},'allocatable':{'cpu':'47','memory':'188Gi'}",
             labels, annotations);
    add_pod(world, "web", "LS", ASKS("8", "32Gi"));
    add_pod(world, "db", "LSE", "'priority':9500," ASKS("4", "16Gi"));
    add_pod(world, "fresh", "", ASKS("2", "8Gi"));
    add_pod(world, "job", "BE", "'priority':5500,'containers':[{'name':'c'}]");
    base_metric(world, "3250m", "");
}

#define ON "{'enable':true}"
