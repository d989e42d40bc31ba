/* What users and control write on pods and namespaces, for resizing and reclaiming. No I/O. */
#pragma once

#include "core/hooks.h"

enum { KEEP_CORES = -1, ALL_CORES_OF_CARD = 100 };

/* "CONTAINER=MIB[,CORES]". The amounts are for each of the container's cards. */
struct resize_request {
    char container[64];
    int32_t memory, cores;
};

int resize_request_parse(const char *text, struct resize_request *ret, struct error *err);

/* The caller frees it. */
char *resize_request_encode(const struct resize_request *request);

enum reclaim_action { RECLAIM_SHRINK, RECLAIM_EVICT, N_RECLAIM_ACTIONS };

/* Control's warning to an idle pod: "GIVEN DUE evict", or "GIVEN DUE CONTAINER=MIB,CORES". */
struct reclaim_notice {
    int64_t given, due; /* seconds since 1970 */
    enum reclaim_action action;
    struct resize_request size; /* for RECLAIM_SHRINK */
};

bool reclaim_notice_parse(const char *text, struct reclaim_notice *ret);

/* The caller frees it. */
char *reclaim_notice_encode(const struct reclaim_notice *notice);

/* A zeroed struct allows nothing. */
struct reclaim_policy {
    bool allows[N_RECLAIM_ACTIONS];
    int32_t after, grace; /* seconds: of idleness before the notice, and from then on */
};

/* Reads a namespace's annotations. After a failure `ret` allows nothing. */
int reclaim_policy_read(const json_t *annotations, struct reclaim_policy *ret, struct error *err);

extern const struct ledger_hooks resize_ledger_hooks;

/* These give what a bound pod's annotations have, or NULL. */
const char *pod_resize_request(const struct pod *pod);
const struct reclaim_notice *pod_reclaim_notice(const struct pod *pod);

/* Whether the pod's status annotation is this text. */
bool pod_has_resize_status(const struct pod *pod, const char *text);
