/* A consistent list of objects, which is read in pages and is never all in memory. */
#pragma once

#include "kube/client.h"

struct kube_query {
    const char *path;              /* "/api/v1/pods"; it may end in "?labelSelector=..." */
    const char *fields;            /* a field selector, or NULL */
    const struct field_mask *mask; /* of one object */
};

struct kube_list_end {
    struct kube_reply reply;
    const char *version; /* the list's resourceVersion, if ok */
    int retry_after;     /* seconds that the server asked us to wait, if not ok */
};

typedef void kube_list_fn(void *arg, const struct kube_list_end *end);

/* Calls `item` with each object, borrowed, then `done` once. Objects may precede a failure. */
struct kube_list *kube_list(struct kube *kube, const struct kube_query *query, json_item_fn *item,
                            kube_list_fn *done, void *arg);

/* The same for one page that `request` fetches from elsewhere, such as a kubelet. */
struct kube_list *kube_list_from(struct kube *kube, struct http_request request,
                                 const struct field_mask *mask, json_item_fn *item,
                                 kube_list_fn *done, void *arg);

/* Call it only before `done` is called, and not from within `item`. */
void kube_list_cancel(struct kube_list *list);

/* The query's URL, ending so that more parameters can follow. The caller frees it. */
char *kube_query_url(const struct kube *kube, const struct kube_query *query);
