/* The ledger's namespaces: their rules, and what their pods hold. */
#pragma once

#include <uthash.h>

#include "model/rules.h"

/* It stays while it has a rule or its pods hold anything. */
struct space {
    char *name;
    struct load used;
    struct rule *rules;
    uint64_t gained; /* the ledger's `gains` when a quota of it last left more room */
    UT_hash_handle hh;
};

struct ledger;

struct space *ledger_space(const struct ledger *ledger, const char *name);

/* Takes `rule`, which replaces the one of that name and kind. NULL only removes that one. */
void ledger_put_rule(struct ledger *ledger, const char *namespace, enum rule_kind kind,
                     const char *name, struct rule *rule);
void ledger_sweep_rules(struct ledger *ledger, enum rule_kind kind);

/* For ledger.c: a pod of this namespace held `was`, and now holds `now`. */
void ledger_charge(struct ledger *ledger, const char *namespace, struct load was, struct load now);

/* The tightest limits of the namespace's quotas. `space` may be NULL. */
struct load space_limit(const struct space *space);

/* What is left under them, or NO_LIMIT. It can be negative. */
struct load space_allowance(const struct space *space);
