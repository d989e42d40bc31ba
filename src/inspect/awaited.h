/* Calls to the API server that are waited for. The event loop runs meanwhile. */
#pragma once

#include "kube/list.h"

/* One request; takes `body`. NULL on failure. `ret_status` may be NULL. */
json_t *awaited_call(struct kube *kube, const char *method, const char *path, json_t *body,
                     int *ret_status, struct error *err);

/* Calls `item` with each object, borrowed. A kind that the cluster lacks counts as empty. */
bool awaited_list(struct kube *kube, struct kube_query query, json_item_fn *item, void *arg);
