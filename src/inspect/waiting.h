/* The pods that wait, as `kerf status` lists them: with their size, age and reason. */
#pragma once

#include "core/ledger.h"
#include "kube/client.h"

/* Nodes that exist, by name. A zeroed struct is empty. */
struct node_list {
    struct node **items;
    size_t count;
};

struct node_list ledger_sorted_nodes(const struct ledger *ledger);
void node_list_done(struct node_list *list);

/* Whether `kerf status` lists this unbound pod. `namespace` is NULL for all. */
bool pod_is_listed_as_waiting(const struct pod *pod, const char *namespace);

/* Lists the `specs` for waiting_report(), as far as it can. The caller owns them. */
json_t *waiting_specs_read(struct kube *kube, const char *namespace);

/*
 * A list in the order of the line. `specs` has the pods' selectors and tolerations by UID. The
 * caller owns the result.
 */
json_t *waiting_report(struct ledger *ledger, const char *namespace, const json_t *specs);

/* Adds `never` and `blockedBy` to a pod's report, where they apply. */
void add_limits_report(json_t *report, struct ledger *ledger, struct pod_info *info,
                       const json_t *spec, const struct node_list *all);
