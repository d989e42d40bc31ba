/* The objects that own pods, such as Jobs and Deployments, for `kerf why`. */
#pragma once

#include "inspect/cluster.h"

struct owner_kind {
    const char *kind, *api;
    const char *plural, *singular, *short_name;
    const struct owner_kind *through; /* the kind that it makes pods by; NULL if it makes them */
};

/* The kind that kubectl means by this word, as in "deploy" or "jobs.batch"; or NULL. */
const struct owner_kind *owner_kind_named(const char *word);

/*
 * Reads an owner, and returns `namespace`, `kind`, `name`, its `pods` with `pod`, `node`, `phase`
 * and `owner`, and as `problems` what keeps it from making pods. NULL on failure. The caller owns
 * it.
 */
json_t *owner_read(struct cluster *cluster, const struct owner_kind *kind, const char *namespace,
                   const char *name, struct error *err);

/* Adds the `summary` to such a report, and lists the few pods that are worth explaining. */
void owner_summarize(json_t *report, struct strings *ret_pods);
