/* Which gang gets a turn, and the places of its members. */
#include "features/gang/plan/turns_internal.h"

enum {
    RETRY_MS = 10000,       /* for what no generation shows, such as the end of a backoff */
    MEMBERS_PER_CALL = 128, /* planned before the loop gets its turn */
};

static bool is_seen(struct pod_info *info)
{
    return member_of(info)->is_seen;
}

bool member_may_be_planned(struct pod_info *info)
{
    const struct gang_member *member = member_of(info);
    bool may_guess = !gang_of(info)->must_be_seen && !member->is_rejected;
    return member->is_seen || may_guess || (member->is_rejected && mark_of(info)->needs_other_pods);
}

void turn_guess_nodes(struct gang *gang, const struct pod_info *like)
{
    size_t size = like->n_allowed_words * sizeof *like->allowed;
    for_each_member (info, gang) {
        if (!member_waits(info) || is_seen(info) || info->pod->kind != like->pod->kind)
            continue;
        uint64_t *copy = memcpy(xcalloc(1, size), like->allowed, size);
        free(info->allowed);
        info->allowed = copy;
        info->n_allowed_words = like->n_allowed_words;
    }
}

static void guess_all_nodes(struct gang *gang)
{
    const struct pod_info *last = NULL;
    for_each_member (info, gang) {
        if (!member_waits(info) || !is_seen(info) || (last && last->pod->kind == info->pod->kind))
            continue;
        turn_guess_nodes(gang, info);
        last = info;
    }
}

bool turn_is_ready(const struct turns *turns, const struct gang *gang)
{
    bool needs_no_call = gang->counts.staying || turns->now - turns->acts_since < GANG_PATIENCE_MS;
    return turns->now >= gang->paused_until && (needs_no_call || count_members(gang, is_seen)) &&
           count_members(gang, member_may_be_planned) >= gang_lacks(gang);
}

static bool is_other_provisioning(const struct ledger *ledger, const struct gang *gang)
{
    for_each_gang (other, ledger)
        if (other->phase == GANG_PROVISIONING && other != gang)
            return true;
    return false;
}

/* A gang that is partly bound has its room whatever the others do, and needs no turn. */
static bool has_turn(const struct gang *gang)
{
    return gang->phase == GANG_ASSEMBLING && !gang->counts.staying;
}

bool turns_are_restoring(const struct turns *turns)
{
    if (turns->now - turns->acts_since >= GANG_PATIENCE_MS)
        return false;
    for_each_gang (gang, turns->ledger)
        if (gang->phase == GANG_ASSEMBLING && gang->counts.staying && !gang->n_failures)
            return true;
    return false;
}

bool turn_is_taken(const struct turns *turns)
{
    for_each_gang (gang, turns->ledger)
        if (has_turn(gang))
            return true;
    return turns_are_restoring(turns);
}

static bool is_guessed(struct pod_info *info)
{
    return member_may_be_planned(info) && !is_seen(info) && !member_of(info)->is_rejected;
}

static bool wants_devices_made(struct pod_info *info)
{
    return pod_wants_devices_on_demand(info->pod);
}

/* Members that wait for another must not take its place among those that are needed. */
static void drop_spare_rejected(struct group_cycle *cycle)
{
    for (size_t i = cycle->n_members; i-- > 0 && cycle->n_members > cycle->n_needed;)
        if (member_of(cycle->members[i])->is_rejected)
            cycle->members[i] = cycle->members[--cycle->n_members];
}

enum decision_type turn_assume_members(const struct turns *turns, struct gang *gang,
                                       bool (*is_wanted)(struct pod_info *))
{
    AUTO(group_cycle) cycle = gang_cycle_begin(gang, is_wanted, turns->now);
    drop_spare_rejected(&cycle);
    bool is_guess = false;
    for (size_t i = 0; i < cycle.n_members; i++)
        is_guess |= is_guessed(cycle.members[i]);
    /* Two gangs could count on the same idle space, or the same spare cards. */
    bool must_wait =
        is_guess || (gang->phase != GANG_ASSEMBLING && is_other_provisioning(turns->ledger, gang));
    cycle.may_provision = !must_wait && gang->phase != GANG_ASSEMBLING;
    if (must_wait && count_members(gang, wants_devices_made)) /* a re-cut may spare the victims */
        cycle.goal = CYCLE_PLACE;
    AUTO(snapshot) snapshot = snapshot_begin(turns->ledger);
    struct group_decision decision = sched_run_group(&snapshot, &cycle);
    if (decision.type == DECISION_UNSCHEDULABLE) {
        free(gang->last_failure);
        gang->last_failure = gang_describe_unfit(turns->ledger, gang, &cycle, &decision);
        gang->must_be_seen |= is_guess;
    } else {
        snapshot_commit(&snapshot, FOREVER);
    }
    gang->tried_at = turns->ledger->generation + 1;
    gang->next_try = turns->now + RETRY_MS;
    return decision.type;
}

void turn_wake_assumed(const struct turns *turns, const struct gang *gang)
{
    for_each_member (info, gang)
        if (member_waits(info) && info->allocations)
            turn_wake(turns, info);
}

bool turn_plan(const struct turns *turns, struct gang *gang)
{
    guess_all_nodes(gang);
    enum decision_type type = turn_assume_members(turns, gang, member_may_be_planned);
    if (type == DECISION_PROVISION) {
        turn_set_phase(gang, GANG_PROVISIONING, turns->now);
        turns->actions->provision(turns->arg);
    } else if (type != DECISION_UNSCHEDULABLE) {
        turn_set_phase(gang, GANG_ASSEMBLING, turns->now);
        turn_wake_assumed(turns, gang);
    }
    return type != DECISION_UNSCHEDULABLE;
}

bool turn_is_due(const struct gang *gang, uint64_t generation, int64_t now)
{
    return gang->tried_at <= generation || now >= gang->next_try;
}

bool turn_serve_line(const struct turns *turns)
{
    struct ledger *ledger = turns->ledger;
    struct gang_table *table = gang_table_of(ledger);
    AUTO(gang_line) line = gang_line_of(ledger);
    bool is_taken = turn_is_taken(turns);
    if (!table->pass) {
        table->pass = ledger->generation;
        table->pass_began = turns->now;
    }
    size_t n_planned = 0, n_ready = 0;
    for (size_t i = 0; i < line.count && (!is_taken || line.gangs[i]->counts.staying); i++) {
        struct gang *gang = line.gangs[i];
        if (!turn_is_ready(turns, gang))
            continue;
        bool is_first = !n_ready++;
        if (is_first ? !turn_is_due(gang, ledger->generation, turns->now)
                     : !turn_is_due(gang, table->pass, table->pass_began))
            continue;
        if (n_planned >= MEMBERS_PER_CALL)
            return true;
        turn_plan(turns, gang);
        is_taken = turn_is_taken(turns);
        if (!is_first)
            n_planned += gang_lacks(gang);
    }
    table->pass = 0;
    return false;
}
