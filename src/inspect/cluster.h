/*
 * The cluster as `kerf status`, `why` and `doctor` see it.
 *
 * These commands ask control only if they must (query.h). They read the API server with the user's
 * own credentials, and fill a ledger as control would, with the settings and flags of control's
 * Deployment. A user may lack some rights, so what cannot be listed is noted, and the command
 * answers as well as it can.
 *
 * Unlike the daemons' calls, these wait for their answers. The event loop runs meanwhile, so the
 * ledger can change during any of them.
 */
#pragma once

#include "base/flags.h"
#include "core/feed.h"
#include "core/ledger.h"
#include "kube/informer.h"

struct cluster_options {
    struct kube_overrides overrides;
    const char *namespace, *output, *all_namespaces;
    const char *kind;        /* the word before the operand, as in `kerf why job train`; or NULL */
    bool is_of_no_namespace; /* the command is, so its help leaves those flags out */
};

struct cluster {
    struct kube kube;
    struct settings settings;
    struct ledger ledger;
    char *own_namespace;   /* kerf's namespace; NULL if no installation was found */
    json_t *control;       /* its Deployment, or NULL */
    json_t *nodes;         /* by name: the objects, with a `fault` if an annotation is bad */
    json_t *agents;        /* by node: "NAMESPACE/pods/NAME" of its agent */
    json_t *agent_metrics; /* while `kerf status` makes its tables: what the agents measure */
    json_t *waiting_specs; /* by UID: the selectors and tolerations of pods that wait */
    struct strings unread; /* the resources that could not be listed */
    bool is_open;
    bool is_forbidden; /* cluster_read() failed for lack of a right: see query.h */
    struct informer *node_informer, *pod_informer;

    bool follows_sources; /* set before cluster_read(), to follow quotas and claims too */
    uint64_t n_changes;   /* rises with each change that can alter the status */
};

/* kubectl's flags, and -o. The caller frees the table. */
struct flag *cluster_flags(struct cluster_options *options);

/* Fails for an --output that is neither text nor json. */
int cluster_open(struct cluster *cluster, const struct cluster_options *options, struct error *err);

/* Reads nodes and pods, and from then on follows them whenever the loop runs. */
int cluster_read(struct cluster *cluster, struct error *err);

/* Reads the agents' Leases again. If the user may not, all agents count as alive. */
void cluster_read_leases(struct cluster *cluster);

/* One request, waited for; takes `body`. NULL on failure. `ret_status` may be NULL. */
json_t *cluster_call(struct cluster *cluster, const char *method, const char *path, json_t *body,
                     int *ret_status, struct error *err);

/* Calls `item` with each object, borrowed. A list that fails is noted in `unread`. */
bool cluster_list(struct cluster *cluster, struct kube_query query, json_item_fn *item, void *arg);

/* Fails if the user may not watch the resource, since a watch would only try again for ever. */
int cluster_check_watch(struct cluster *cluster, const char *resource, struct error *err);

/* Runs the loop for this long. */
void cluster_wait(int64_t ms);

/* The values of one of control's flags, from its Deployment. */
void cluster_control_flag(const struct cluster *cluster, const char *name, struct strings *out);

/* The ledger's nodes that exist, sorted by name. The caller frees the list. */
struct node **cluster_sorted_nodes(const struct cluster *cluster, size_t *ret_count);
