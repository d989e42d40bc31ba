#include "model/ledger.h"

struct space *ledger_space(const struct ledger *ledger, const char *name)
{
    struct space *space = NULL;
    if (name)
        HASH_FIND_STR(ledger->spaces, name, space);
    return space;
}

static struct space *need_space(struct ledger *ledger, const char *name)
{
    struct space *space = ledger_space(ledger, name);
    if (!space) {
        space = NEW(space);
        space->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, ledger->spaces, space->name, strlen(name), space);
    }
    return space;
}

struct load space_limit(const struct space *space)
{
    struct load limit = NO_LIMIT;
    for (const struct rule *rule = space ? space->rules : NULL; rule; rule = rule->next) {
        if (rule->kind == RULE_QUOTA) {
            limit.memory = min64(limit.memory, rule->limit.memory);
            limit.cores = min64(limit.cores, rule->limit.cores);
        }
    }
    return limit;
}

struct load space_allowance(const struct space *space)
{
    struct load left = space_limit(space);
    if (space && left.memory != UNLIMITED)
        left.memory -= space->used.memory;
    if (space && left.cores != UNLIMITED)
        left.cores -= space->used.cores;
    return left;
}

/* May free the space. Pods that its last quota held back are then found through `quota_lifted`. */
static void settle(struct ledger *ledger, struct space *space, struct load allowance_before)
{
    struct load now = space_allowance(space);
    if (now.memory > allowance_before.memory || now.cores > allowance_before.cores)
        space->gained = ++ledger->gains;
    if (space->rules || space->used.slots)
        return;
    ledger->quota_lifted = (uint64_t)max64((int64_t)ledger->quota_lifted, (int64_t)space->gained);
    HASH_DEL(ledger->spaces, space);
    free(space->name);
    free(space);
}

void ledger_charge(struct ledger *ledger, const char *namespace, struct load was, struct load now)
{
    if (!was.slots && !now.slots)
        return;
    struct space *space = need_space(ledger, namespace);
    struct load before = space_allowance(space);
    load_add(&space->used,
             (struct load){now.slots - was.slots, now.memory - was.memory, now.cores - was.cores});
    settle(ledger, space, before);
}

/* With a budget eased, a pod that was refused may be able to preempt on these nodes. */
static void note_eased(struct ledger *ledger, const struct space *space)
{
    for (struct entry *entry = ledger->entries; entry && ledger->unbound; entry = entry->hh.next)
        if (entry->pod->grants.count && entry->bookings && may_be_victim(ledger, entry->pod) &&
            streq(entry->pod->namespace, space->name))
            entry->bookings->node->gained = ++ledger->gains;
}

/* Drops the rule of that name, or with no name those that the last list did not show. */
static void drop_rules(struct ledger *ledger, struct space *space, enum rule_kind kind,
                       const char *name, const struct rule *successor)
{
    for (struct rule **link = &space->rules, *rule; (rule = *link);) {
        if (rule->kind == kind &&
            (name ? streq(rule->name, name) : rule->epoch != ledger->rule_epoch[kind])) {
            if (kind == RULE_BUDGET && (!successor || successor->disruptions > rule->disruptions))
                note_eased(ledger, space);
            *link = rule->next;
            rule_free(rule);
        } else {
            link = &rule->next;
        }
    }
}

void ledger_put_rule(struct ledger *ledger, const char *namespace, enum rule_kind kind,
                     const char *name, struct rule *rule)
{
    struct space *space = need_space(ledger, namespace);
    struct load before = space_allowance(space);
    drop_rules(ledger, space, kind, name, rule);
    if (rule) {
        rule->epoch = ledger->rule_epoch[kind];
        rule->next = space->rules;
        space->rules = rule;
    }
    settle(ledger, space, before);
}

void ledger_sweep_rules(struct ledger *ledger, enum rule_kind kind)
{
    struct space *space, *next;
    HASH_ITER (hh, ledger->spaces, space, next) {
        struct load before = space_allowance(space);
        drop_rules(ledger, space, kind, NULL, NULL);
        settle(ledger, space, before);
    }
}
