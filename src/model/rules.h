/* What an administrator has set for a namespace: resource quotas and disruption budgets. */
#pragma once

#include "model/grant.h"
#include "model/selector.h"

enum rule_kind { RULE_QUOTA, RULE_BUDGET, N_RULE_KINDS };

struct rule {
    enum rule_kind kind;
    char *name;

    struct load limit; /* a quota's; UNLIMITED in what it does not name */

    struct selector selector; /* a budget's */
    int64_t disruptions;      /* that a budget allows now */

    uint32_t epoch;
    struct rule *next;
};

extern const struct json_shape rule_shape[];

/* NULL for an object that says nothing about cards or pods. */
struct rule *rule_read(enum rule_kind kind, const json_t *object, const struct settings *settings);
void rule_free(struct rule *rule);
