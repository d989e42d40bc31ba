#include "features/gang/plan/turns.h"

#include "base/hash.h"
#include "sched/fit.h"

enum {
    RETRY_MS = 10000, /* for what no generation shows, such as the end of a backoff */
    FIRST_PAUSE_MS = 2000,
    MOST_DOUBLINGS = 6,
    FORGET_MS = 3600000,    /* failures are forgotten this long after the last */
    MEMBERS_PER_CALL = 128, /* planned before the loop gets its turn */
};

static void set_phase(struct gang *gang, enum gang_phase phase, int64_t now)
{
    if (gang->phase != phase)
        gang->phase_since = now;
    gang->phase = phase;
    gang->last_progress = now;
    gang->group.awaits_devices = phase == GANG_PROVISIONING;
    gang->group.may_evict = phase == GANG_PARKED;
    gang->group.is_in_the_way = false;
    gang_refresh(gang);
}

static void wake(const struct turns *turns, struct pod_info *info)
{
    struct gang_member *member = member_of(info);
    bool is_idle = member->is_refused || (!member->is_seen && info->pod->unschedulable);
    if (is_idle && !member->is_requeued)
        turns->actions->requeue(turns->arg, info);
    member->is_requeued |= is_idle;
}

void turns_release(const struct turns *turns, struct gang *gang, const char *why)
{
    bool was_costly =
        gang->phase == GANG_PROVISIONING || turns->now - gang->phase_since >= FIRST_PAUSE_MS;
    for_each_member (info, gang) {
        struct gang_member *member = member_of(info);
        if (!info->pod->node)
            ledger_release(turns->ledger, info, NULL);
        was_costly |= member->is_sent;
        /* After a failed bind it backs off, and the next turn must not be spent waiting for it. */
        if (member->is_sent)
            *member = (struct gang_member){.is_requeued = true,
                                           .seen_version = member->seen_version,
                                           .rejection = member->rejection};
    }
    if (was_costly)
        gang->paused_until =
            turns->now + (FIRST_PAUSE_MS << min64(gang->n_failures++, MOST_DOUBLINGS));
    gang->must_be_seen = true;
    gang->tried_at = 0;
    set_string(&gang->last_failure, why);
    set_phase(gang, GANG_WAITING, turns->now);
    turns->actions->ended(turns->arg, gang);
}

static void let_bind(const struct turns *turns, struct gang *gang)
{
    for_each_member (info, gang) {
        if (!info->pod->node && info->allocations)
            info->allocations->expires = turns->bind_by;
        member_of(info)->is_parked = member_of(info)->is_sent = false;
    }
    gang->is_binding = true;
    gang->must_be_seen = false;
    gang->n_failures = 0;
    set_string(&gang->last_failure, NULL);
    set_phase(gang, GANG_WAITING, turns->now);
    turns->actions->ended(turns->arg, gang);
}

/* Planning */

static bool is_seen(struct pod_info *info)
{
    return member_of(info)->is_seen;
}

/* A pod with an affinity to another member passes kube-scheduler only once that one is parked. */
static bool may_be_planned(struct pod_info *info)
{
    const struct gang_member *member = member_of(info);
    bool may_guess = !gang_of(info)->must_be_seen && !member->is_rejected;
    return member->is_seen || may_guess || (member->is_rejected && mark_of(info)->needs_other_pods);
}

/* A member that has not come yet most likely may run where one with the same devices may. */
static void guess_nodes(struct gang *gang, const struct pod_info *like)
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
        guess_nodes(gang, info);
        last = info;
    }
}

static size_t count_members(const struct gang *gang, bool (*test)(struct pod_info *))
{
    size_t count = 0;
    for_each_member (info, gang)
        count += member_waits(info) && test(info);
    return count;
}

/*
 * A gang that is partly bound takes its room before any member has come. So may any gang just after
 * a restart: it may have evicted for that room, and its members are backing off.
 */
static bool is_ready(const struct turns *turns, const struct gang *gang)
{
    bool needs_no_call = gang->counts.staying || turns->now - turns->acts_since < GANG_PATIENCE_MS;
    return turns->now >= gang->paused_until && (needs_no_call || count_members(gang, is_seen)) &&
           count_members(gang, may_be_planned) >= gang_lacks(gang);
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

static bool is_turn_taken(const struct turns *turns)
{
    for_each_gang (gang, turns->ledger)
        if (has_turn(gang))
            return true;
    return turns_are_restoring(turns);
}

static bool is_guessed(struct pod_info *info)
{
    return may_be_planned(info) && !is_seen(info) && !member_of(info)->is_rejected;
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

/* Assumes the members that the gang still lacks, unless they do not all fit. */
static enum decision_type assume_members(const struct turns *turns, struct gang *gang,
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

static void wake_assumed(const struct turns *turns, const struct gang *gang)
{
    for_each_member (info, gang)
        if (member_waits(info) && info->allocations)
            wake(turns, info);
}

/* Returns false if the gang does not fit. */
static bool plan(const struct turns *turns, struct gang *gang)
{
    guess_all_nodes(gang);
    enum decision_type type = assume_members(turns, gang, may_be_planned);
    if (type == DECISION_PROVISION) {
        set_phase(gang, GANG_PROVISIONING, turns->now);
        turns->actions->provision(turns->arg);
    } else if (type != DECISION_UNSCHEDULABLE) {
        set_phase(gang, GANG_ASSEMBLING, turns->now);
        wake_assumed(turns, gang);
    }
    return type != DECISION_UNSCHEDULABLE;
}

static void release_unsent(struct ledger *ledger, const struct gang *gang)
{
    for_each_member (info, gang)
        if (!info->pod->node && !member_of(info)->is_sent)
            group_release_member(ledger, info);
}

static void release_as_unfit(const struct turns *turns, struct gang *gang)
{
    AUTO_FREE char *why = MOVE(gang->last_failure);
    turns_release(turns, gang, why);
}

static bool is_due(const struct gang *gang, uint64_t generation, int64_t now)
{
    return gang->tried_at <= generation || now >= gang->next_try;
}

/*
 * Tries the gangs in line until one assembles. A pass through a long line takes several calls, and
 * the first gang is tried on new room in each. Returns true if the pass is not over.
 */
static bool serve_line(const struct turns *turns)
{
    struct ledger *ledger = turns->ledger;
    struct gang_table *table = gang_table_of(ledger);
    AUTO(gang_line) line = gang_line_of(ledger);
    bool is_taken = is_turn_taken(turns);
    if (!table->pass) {
        table->pass = ledger->generation;
        table->pass_began = turns->now;
    }
    size_t n_planned = 0, n_ready = 0;
    for (size_t i = 0; i < line.count && (!is_taken || line.gangs[i]->counts.staying); i++) {
        struct gang *gang = line.gangs[i];
        if (!is_ready(turns, gang))
            continue;
        bool is_first = !n_ready++;
        if (is_first ? !is_due(gang, ledger->generation, turns->now)
                     : !is_due(gang, table->pass, table->pass_began))
            continue;
        if (n_planned >= MEMBERS_PER_CALL)
            return true;
        plan(turns, gang);
        is_taken = is_turn_taken(turns);
        if (!is_first)
            n_planned += gang_lacks(gang);
    }
    table->pass = 0;
    return false;
}

/* Following a gang that holds room */

static bool is_sent(struct pod_info *info)
{
    return member_of(info)->is_sent;
}

static bool is_parked(struct pod_info *info)
{
    return member_of(info)->is_parked && info->allocations;
}

static bool is_assumed_but_rejected(struct pod_info *info)
{
    return info->allocations && member_of(info)->is_rejected;
}

static bool is_stuck(struct pod_info *info)
{
    return is_assumed_but_rejected(info) && !mark_of(info)->needs_other_pods;
}

static bool has_victims(const struct ledger *ledger, const struct gang *gang)
{
    for_each_member (info, gang)
        if (victims_remain(ledger, info))
            return true;
    return false;
}

/* The default scheduler does not see parked pods, and may have taken their CPU or memory. */
static bool has_lost_cpu_memory(struct pod_info *info)
{
    if (!info->allocations)
        return false;
    const struct node *node = info->allocations->node;
    struct cpu_memory wanted = info->pod->cpu_memory;
    struct cpu_memory spare = cpu_memory_sum(node_spare(node), wanted);
    for (const struct allocation *each = node->allocations; each; each = each->next)
        if (each->info->victims.count &&
            !pods_are_grouped(each->info, info)) /* it will take its victims' */
            spare = cpu_memory_sum(spare, each->info->pod->cpu_memory);
    return !node->exists || !cpu_memory_holds(spare, wanted);
}

static bool all_can_be_bound(const struct gang *gang, int64_t now)
{
    for_each_member (info, gang)
        if (member_waits(info) && info->allocations &&
            (has_lost_cpu_memory(info) || !assumed_is_valid(info->allocations, now)))
            return false;
    return true;
}

/* Why a gang that is assembling or parked cannot go on, or NULL. */
static const char *why_give_up(const struct turns *turns, const struct gang *gang, bool is_evicting)
{
    int64_t spent = turns->now - gang->phase_since;
    if (!gang->terms.minimum || gang->counts.assumed < gang_lacks(gang))
        return "a member or its place has gone";
    if (gang->group.is_in_the_way)
        return "a pod of higher priority needs a member's CPU or memory";
    if (!is_evicting && count_members(gang, has_lost_cpu_memory))
        return "a member's node, or its CPU or memory, has been taken";
    if (gang->phase == GANG_ASSEMBLING &&
        spent >= min64(INT64_C(1000) * gang->terms.timeout, MOST_PARKED_MS))
        return "its timeout has passed";
    if (spent >= MOST_PARKED_MS)
        return "the pods that were evicted for it have not stopped";
    if (is_evicting || turns->now - gang->last_progress < GANG_PATIENCE_MS)
        return NULL;
    if (gang->phase == GANG_ASSEMBLING)
        return "kube-scheduler has not brought all its pods";
    return "a member's devices cannot be used";
}

/*
 * The victims were chosen some seconds ago, and a budget may protect them now. So they are chosen
 * again, with each member kept on its node. Returns false if the gang no longer fits.
 */
static bool choose_victims_again(const struct turns *turns, struct gang *gang)
{
    for_each_member (info, gang) {
        if (!member_waits(info) || !info->allocations)
            continue;
        ledger_mark_unschedulable(turns->ledger, info, (struct node *[]){info->allocations->node},
                                  1);
        pod_state_apply(&info->state, POD_FOUND_NODE);
        ledger_release(turns->ledger, info, NULL);
    }
    return assume_members(turns, gang, is_sent) != DECISION_UNSCHEDULABLE;
}

static void begin_evicting(const struct turns *turns, struct gang *gang)
{
    if (has_victims(turns->ledger, gang) && !choose_victims_again(turns, gang)) {
        release_as_unfit(turns, gang);
        return;
    }
    set_phase(gang, GANG_PARKED, turns->now);
    for_each_member (info, gang)
        if (info->victims.count)
            turns->actions->evict_for(turns->arg, info);
}

static void follow_members(const struct turns *turns, struct gang *gang)
{
    bool is_evicting = gang->phase == GANG_PARKED && has_victims(turns->ledger, gang);
    if (is_evicting)
        gang->last_progress = turns->now;
    AUTO_FREE char *rejected = NULL;
    if (count_members(gang, is_stuck) ||
        count_members(gang, is_assumed_but_rejected) == gang->counts.assumed)
        rejected = gang_describe_rejected(gang);
    const char *why = text_or(rejected, why_give_up(turns, gang, is_evicting));
    if (why) {
        turns_release(turns, gang, why);
        return;
    }
    if (count_members(gang, is_parked) < gang->counts.assumed)
        return;
    if (!has_victims(turns->ledger, gang) && all_can_be_bound(gang, turns->now)) {
        let_bind(turns, gang);
    } else if (gang->phase == GANG_ASSEMBLING) {
        begin_evicting(turns, gang);
    }
}

/* Each new device is a reason to plan again, which also holds it for the gang. */
static void follow_devices(const struct turns *turns, struct gang *gang)
{
    int64_t patience = max64(INT64_C(1000) * gang->terms.timeout, LEAST_PROVISIONING_MS);
    if (!gang_is_complete(gang)) {
        turns_release(turns, gang, "a member has gone");
    } else if (turns->now - gang->phase_since >= min64(patience, MOST_PARKED_MS)) {
        turns_release(turns, gang, "its devices have not come in time");
    } else if (is_due(gang, turns->ledger->generation, turns->now) && !is_turn_taken(turns)) {
        release_unsent(turns->ledger, gang);
        if (!plan(turns, gang))
            release_as_unfit(turns, gang);
    }
}

static void follow(const struct turns *turns, struct gang *gang)
{
    gang_refresh(gang);
    if (turns->now - gang->paused_until >= FORGET_MS)
        gang->n_failures = 0;
    if (gang->phase != GANG_WAITING && gang->group.is_met) { /* as when its minimum is lowered */
        bool has_victim = has_victims(turns->ledger, gang);
        if (has_victim || gang->phase == GANG_PROVISIONING)
            turns_release(turns, gang, "its members may now go alone");
        else
            let_bind(turns, gang);
    } else if (gang->phase == GANG_PROVISIONING) {
        follow_devices(turns, gang);
    } else if (gang->phase != GANG_WAITING) {
        follow_members(turns, gang);
    }
    for_each_member (info, gang) {
        if (!member_waits(info) || info->allocations)
            continue;
        struct gang_member *member = member_of(info);
        if (gang->group.is_met ? member->is_refused : gang_is_complete(gang) && !member->is_seen)
            wake(turns, info);
        if (gang->group.is_met)
            *member = (struct gang_member){.rejection = member->rejection};
    }
}

bool turns_advance(const struct turns *turns)
{
    for_each_gang (gang, turns->ledger)
        if (gang->counts.waiting || gang->phase != GANG_WAITING)
            follow(turns, gang);
    return ledger_gangs(turns->ledger) && serve_line(turns);
}

/* kube-scheduler's calls */

static uint64_t allowed_hash(const struct pod_info *info)
{
    return hash_bytes(0, info->allowed, info->n_allowed_words * sizeof *info->allowed);
}

/* kube-scheduler knows of rules that the plan did not. If need be, others are moved too. */
static bool move_member(const struct turns *turns, struct gang *gang, struct pod_info *info)
{
    group_release_member(turns->ledger, info);
    member_of(info)->is_sent = false;
    AUTO(snapshot) snapshot = snapshot_begin(turns->ledger);
    struct group_cycle alone = {&info, 1, 1, CYCLE_PLACE, .now = turns->now};
    if (sched_run_group(&snapshot, &alone).type == DECISION_PLACE) {
        snapshot_commit(&snapshot, FOREVER);
        return true;
    }
    snapshot_abort(&snapshot);
    release_unsent(turns->ledger, gang);
    guess_nodes(gang, info);
    if (assume_members(turns, gang, may_be_planned) == DECISION_UNSCHEDULABLE)
        return false;
    wake_assumed(turns, gang);
    return true;
}

struct node *turns_filter(const struct turns *turns, struct pod_info *info,
                          struct node *const *nodes, size_t n_nodes)
{
    struct gang *gang = gang_of(info);
    struct gang_member *member = member_of(info);
    if (member->is_parked)
        turns_release(turns, gang, "kube-scheduler has started over with a member");
    bool is_new = !member->is_seen;
    uint64_t allowed_before = allowed_hash(info);
    ledger_mark_unschedulable(turns->ledger, info, nodes, n_nodes);
    if (is_new || allowed_hash(info) != allowed_before)
        gang->tried_at = 0;
    *member = (struct gang_member){.is_seen = true,
                                   .is_sent = member->is_sent,
                                   .seen_version = info->pod->version,
                                   .rejection = member->rejection};
    if (is_new && !turns->is_resting && gang->phase == GANG_WAITING && gang_is_complete(gang) &&
        is_ready(turns, gang))
        serve_line(turns);
    bool has_place = gang->phase == GANG_ASSEMBLING && info->allocations;
    if (has_place && !pod_may_run_on(info, info->allocations->node) &&
        !move_member(turns, gang, info))
        release_as_unfit(turns, gang);
    if (gang->phase != GANG_ASSEMBLING || !info->allocations) {
        member->is_refused = true;
        return NULL;
    }
    if (!member->is_sent)
        gang->last_progress = turns->now;
    member->is_sent = true;
    return info->allocations->node;
}

bool turns_park(const struct turns *turns, struct pod_info *info, const struct node *node)
{
    struct gang *gang = gang_of(info);
    struct gang_member *member = member_of(info);
    if (gang->phase == GANG_WAITING || !member->is_sent || !pod_allocation_on(info, node))
        return false;
    member->is_parked = true;
    gang->last_progress = turns->now;
    return true;
}
