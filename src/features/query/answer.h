/* Answering one Query. It changes control's ledger, so only a worker (worker.h) may do it. */
#pragma once

#include "control/control.h"

/* A Query's `spec`. Its strings are borrowed. */
struct query_spec {
    enum { QUERY_STATUS, QUERY_WHY, QUERY_USAGE } command;
    const char *pod, *node;
    const char *by, *from, *to;
    int days;
    bool omits_pods;
};

int query_spec_read(struct query_spec *ret, const json_t *spec, struct error *err);

/* The merge patch that ends a Query of this UID with an error. The caller owns it. */
json_t *query_failure_patch(const char *uid, const char *why);

/* Reads the Query and writes its status. Returns false if the status is still to be written. */
bool query_answer(struct control *control, const char *namespace, const char *name);
