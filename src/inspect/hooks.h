/* How a module takes part in `kerf status`, `why` and `doctor`. Any hook may be NULL. */
#pragma once

#include "inspect/allocations.h"
#include "inspect/check.h"
#include "inspect/confined.h"
#include "inspect/usage.h"

/* One check of `kerf doctor`. */
struct doctor_check {
    const char *name;
    const char *all_well;                   /* the finding if there is no other */
    void (*run)(const struct check *check); /* NULL if it only shows the agents' troubles */
};

/* A list in `kerf status`. As text it is a table, which is left out if it has no rows. */
struct status_table {
    const char *key; /* in the JSON */

    /* A list of objects. `namespace` is NULL for all. The caller owns it. */
    json_t *(*rows)(struct cluster *cluster, const char *namespace);

    /* The headings, as a comma list; and the cells of one row, in the same order. */
    const char *headings;
    void (*cells)(const json_t *row, struct strings *out);

    /* Reads what `rows` needs and the ledger does not follow, so that `rows` makes no call. */
    void (*read)(struct cluster *cluster, const char *namespace);

    /* Like `rows`, with nothing of any other namespace. Without it, a confined list is empty. */
    json_t *(*confined_rows)(const struct confinement *scope);
};

struct inspect_hooks {
    /* Gives the module's plugin the state that control would, before `kerf why` runs a cycle. */
    void (*prepare_cycle)(struct cluster *cluster);

    /*
     * Adds to the `report` of `kerf why` for a waiting pod, whose list `steps` is complete. It may
     * call the cluster, after which pointers into the ledger are stale.
     */
    void (*explain_waiting)(struct cluster *cluster, const json_t *pod, json_t *report);

    /* The same for a report that must name nothing of another namespace (confined.h). */
    void (*explain_confined)(const struct confinement *scope, const json_t *pod, json_t *report);

    /* Before any such report: erases the module's names that are not for this namespace to know. */
    void (*confine)(struct ledger *ledger, const char *namespace);

    /* Has the last word on the `report` of `kerf why` for any pod, bound or not. */
    void (*explain_pod)(struct cluster *cluster, const json_t *pod, json_t *report);
    void (*explain_pod_confined)(const struct confinement *scope, const json_t *pod,
                                 json_t *report);

    /* Adds to a node's part of `kerf status`, which has the list `cards`. */
    void (*report_node)(struct report_scope scope, json_t *report);

    /* Does the work of usage_report_start(). At most one module has it. */
    void (*report_usage)(const struct usage_source *source, const struct usage_query *query,
                         usage_done_fn *done, void *arg);

    const struct status_table *table;
    const struct doctor_check *check;
    const char *finding_if_off; /* in place of the check, while the module is switched off */
};

/* Visits the modules' tables. */
#define for_each_status_table(each)                                             \
    for_each_module (each##_module)                                             \
        for (const struct status_table *(each) =                                \
                 each##_module->inspect ? each##_module->inspect->table : NULL; \
             (each); (each) = NULL)
