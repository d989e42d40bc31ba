#include "base/hash.h"
#include "features/gang/plan/turns_internal.h"
#include "sched/fit.h"

enum {
    FIRST_PAUSE_MS = 2000,
    MOST_DOUBLINGS = 6,
    FORGET_MS = 3600000, /* failures are forgotten this long after the last */
};

void turn_set_phase(struct gang *gang, enum gang_phase phase, int64_t now)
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

void turn_wake(const struct turns *turns, struct pod_info *info)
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
    turn_set_phase(gang, GANG_WAITING, turns->now);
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
    turn_set_phase(gang, GANG_WAITING, turns->now);
    turns->actions->ended(turns->arg, gang);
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
    return turn_assume_members(turns, gang, is_sent) != DECISION_UNSCHEDULABLE;
}

static void begin_evicting(const struct turns *turns, struct gang *gang)
{
    if (has_victims(turns->ledger, gang) && !choose_victims_again(turns, gang)) {
        release_as_unfit(turns, gang);
        return;
    }
    turn_set_phase(gang, GANG_PARKED, turns->now);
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
    } else if (turn_is_due(gang, turns->ledger->generation, turns->now) && !turn_is_taken(turns)) {
        release_unsent(turns->ledger, gang);
        if (!turn_plan(turns, gang))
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
            turn_wake(turns, info);
        if (gang->group.is_met)
            *member = (struct gang_member){.rejection = member->rejection};
    }
}

bool turns_advance(const struct turns *turns)
{
    for_each_gang (gang, turns->ledger)
        if (gang->counts.waiting || gang->phase != GANG_WAITING)
            follow(turns, gang);
    return ledger_gangs(turns->ledger) && turn_serve_line(turns);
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
    turn_guess_nodes(gang, info);
    if (turn_assume_members(turns, gang, member_may_be_planned) == DECISION_UNSCHEDULABLE)
        return false;
    turn_wake_assumed(turns, gang);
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
        turn_is_ready(turns, gang))
        turn_serve_line(turns);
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
