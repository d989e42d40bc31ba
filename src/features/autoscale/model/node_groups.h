/* The nodes that an autoscaler can add, as the administrator describes them in a ConfigMap. */
#pragma once

#include "core/ledger.h"

#define AUTOSCALE_CONFIG_MAP "kerf-autoscale"

struct node_group {
    char *name;
    json_t *selector; /* the labels by which the autoscaler knows the group's nodes */
    json_t *taints;   /* may be NULL */
    char *selectable; /* as in struct node */
    char *model;
    int32_t cards, card_memory;
    struct cpu_memory cpu_memory; /* what a new node has left beside its DaemonSets' pods */
    int32_t max_nodes;
    uint64_t fingerprint; /* the same in every release, since stand-ins store it */
};

/* A zeroed struct has no groups. */
struct autoscale_config {
    struct node_group *groups; /* the most preferred first */
    size_t n_groups;
    int64_t after_ms; /* how old a pod must be */
    char *image;      /* that stand-ins name */
};

/* Fills a zeroed struct from the ConfigMap, or leaves it so. */
int autoscale_config_read(struct autoscale_config *ret, const json_t *config_map,
                          struct error *err);
void autoscale_config_done(struct autoscale_config *config);

/* The first group whose selector matches the node, or NULL. It parses JSON, so ask it last. */
const struct node_group *node_group_of(const struct autoscale_config *config,
                                       const struct node *node);

/* Fills a zeroed struct with what a new node of the group would have. */
void node_group_resources(const struct node_group *group, const struct settings *settings,
                          struct node_resources *ret);

/* Whether the pod makes its node a used one. Every new node gets a DaemonSet's pod too. */
static inline bool pod_occupies_node(const struct pod *pod)
{
    return pod->node && pod->kind && !pod->is_daemon;
}

bool node_is_occupied(const struct node *node);
