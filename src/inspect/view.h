/* A ledger of the cluster for the commands that people run, read with their own credentials. */
#pragma once

#include "base/flags.h"
#include "kube/watch.h"
#include "model/ledger.h"

struct view_options {
    struct kube_choice choice;
    const char *namespace, *output, *everywhere;
};

struct view {
    struct kube kube;
    struct settings settings;
    struct ledger ledger;
    char *home;            /* kerf's namespace; NULL if no installation was found */
    json_t *control;       /* its Deployment, or NULL */
    json_t *nodes;         /* by name: the objects, with a `fault` if an annotation is bad */
    json_t *agents;        /* by node: "NAMESPACE/pods/NAME" of its agent */
    struct strings unread; /* the resources that could not be listed */
    struct watch *node_watch, *pod_watch;
};

/* kubectl's flags, and -o. The caller frees the table. */
struct flag *view_flags(struct view_options *options);

/* Fails for an --output that is neither text nor json. */
int view_open(struct view *view, const struct view_options *options, struct error *err);

/* Reads nodes and pods, and from then on follows them whenever the loop runs. */
int view_read(struct view *view, struct error *err);

/* Reads the agents' Leases again. Without the right to, all agents count as alive. */
void view_read_leases(struct view *view);

/* One request, waited for; takes `body`. NULL on failure. `ret_status` may be NULL. */
json_t *view_call(struct view *view, const char *method, const char *path, json_t *body,
                  int *ret_status, struct error *err);

/* Lends each object to `item`. A list that cannot be had is noted in `unread`. */
bool view_list(struct view *view, struct kube_query query, json_item_fn *item, void *arg);

/* Fails if the user may not watch these, since a watch would only try again for ever. */
int view_check_watch(struct view *view, const char *resource, struct error *err);

/* Runs the loop for this long. */
void view_wait(int64_t ms);

/* The values of one of control's flags, from its Deployment. */
void view_control_flag(const struct view *view, const char *name, struct strings *out);

/* The ledger's nodes that exist, by name. The caller frees the list. */
struct node **view_sorted_nodes(const struct view *view, size_t *ret_count);
