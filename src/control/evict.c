/*
 * Carries out a preemption: evicts the victims, names the node in the pod's status, and keeps the
 * pod's assumed allocation alive while they stop. If control dies on the way, the pod's next try
 * finds the same victims, since pods that are leaving cost nothing to evict.
 */
#include <assert.h>

#include "control/hooks.h"
#include "core/pod_group.h"
#include "kube/queue.h"
#include "sched/made_room.h"
#include "sched/plugin.h"

enum { RENEW_MS = 10000, EVICTION_BACKOFF_MS = 60000 };

/* What is left of the grace period of a victim that is evicted by force, and is slow to stop. */
enum { HURRIED_GRACE_SECONDS = 30 };

/* The requests that are sent together: one for a pod alone, or one for each member of a group. */
struct eviction_round {
    struct control *control;
    struct work *work;
    size_t n_unanswered;
    bool was_refused, may_pass;
    struct error why; /* if either is set */
};

struct victim_eviction {
    struct eviction_round *round;
    char *victim;
    bool hurries;
};

/* The pod that this work makes room for, or NULL if there is no more to do for it. */
static struct pod_info *preemptor(const struct control *control, const struct work *work)
{
    struct pod_info *info = ledger_pod(&control->ledger, work_key(work));
    if (!info || !info->victims.count || !control_is_leading(control))
        return NULL;
    return info;
}

static void report_eviction(struct control *control, const struct pod_info *info,
                            const struct pod_info *victim)
{
    for_each_control_hook (control, victim_evicted) {
        if (streq(modules[module_at]->sched->step, info->evicts_by)) {
            hooks->victim_evicted(state, info, victim);
            return;
        }
    }
    event_raise(&control->kube, pod_ref(victim->pod), false, "Preempted",
                "evicted to make room on a card for a pod of priority %d", info->pod->priority);
}

static void end_round(const struct eviction_round *round)
{
    struct control *control = round->control;
    struct pod_info *info = preemptor(control, round->work);
    if (info && round->was_refused) { /* as by a disruption budget that has changed since */
        event_raise(&control->kube, pod_ref(info->pod), true, "PreemptionFailed", "%s",
                    round->why.text);
        ledger_release(&control->ledger, info, NULL);
        requeue_anyway(control, info);
        /* That requeues the pod once more when the backoff ends, if it still waits then. */
        work_retry_after(round->work, EVICTION_BACKOFF_MS);
    } else if (info && round->may_pass) {
        work_retry(round->work, round->why.text);
    } else {
        work_retry_after(round->work, 0);
    }
}

/* After a 404 too it is the watch that says whether the victim has gone. */
static void note_failure(struct eviction_round *round, struct pod_info *victim,
                         const struct kube_reply *reply)
{
    bool may_pass =
        !reply->status || reply->status == 404 || reply->status == 409 || reply->status > 500;
    if (!round->was_refused)
        round->why = reply->why;
    round->may_pass |= may_pass;
    round->was_refused |= !may_pass;
    if (!may_pass)
        victim->eviction_backoff_until = now_ms() + EVICTION_BACKOFF_MS;
}

static void on_evicted(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct victim_eviction *eviction = arg;
    AUTO_FREE char *uid = eviction->victim;
    struct eviction_round *round = eviction->round;
    struct control *control = round->control;
    struct pod_info *info = preemptor(control, round->work);
    struct pod_info *victim = ledger_pod(&control->ledger, uid);
    control->counts.evicted += reply->ok && !eviction->hurries;
    if (victim && eviction->hurries)
        victim->is_hurried = reply->ok;
    else if (victim)
        ledger_set_evicted(&control->ledger, victim, reply->ok);
    if (victim && info && !reply->ok)
        note_failure(round, victim, reply);
    else if (victim && info && !eviction->hurries)
        report_eviction(control, info, victim);
    if (--round->n_unanswered)
        return;
    end_round(round);
    free(round);
}

static void delete_pod(struct victim_eviction *eviction, const struct pod *pod)
{
    AUTO_FREE char *path = pod_path(pod_ref(pod), "");
    json_t *options = json_pack("{s{ss}}", "preconditions", "uid", pod->uid);
    if (eviction->hurries)
        json_object_set_new(options, "gracePeriodSeconds", json_integer(HURRIED_GRACE_SECONDS));
    kube_write(&eviction->round->control->kube, "DELETE", path, options, on_evicted, eviction);
}

static void evict(struct eviction_round *round, struct pod_info *victim, bool by_force)
{
    const struct pod *pod = victim->pod;
    struct victim_eviction *eviction = NEW(victim_eviction);
    *eviction = (struct victim_eviction){round, xstrdup(pod->uid), pod->leaving};
    if (!eviction->hurries)
        ledger_set_evicted(&round->control->ledger, victim, true);
    if (by_force)
        delete_pod(eviction, pod);
    else
        kube_evict(&round->control->kube, pod->namespace, pod->name, pod->uid, on_evicted,
                   eviction);
}

/* The API server only ever shortens a grace period that has begun. */
static bool needs_request(const struct pod_info *info, const struct pod_info *victim)
{
    if (victim->pod->leaving)
        return info->evicts_by_force && !victim->is_hurried;
    return !victim->evicted;
}

/* A group goes at once: the pod may be tried again at any time, and then find other victims. */
static void start_round(struct control *control, struct work *work, const struct pod_info *info,
                        struct pod_info *first)
{
    AUTO_FREE struct pod_info **victims = NULL;
    size_t count = 0;
    *APPEND(victims, count) = first;
    for (size_t i = 0; first->group && i < first->group->n_members; i++) {
        struct pod_info *member = first->group->members[i];
        if (member != first && member->n_preemptors && needs_request(info, member) &&
            strings_has(&info->victims, member->pod->uid))
            *APPEND(victims, count) = member;
    }
    struct eviction_round *round = NEW(eviction_round);
    *round = (struct eviction_round){control, work, .n_unanswered = count};
    bool by_force = info->evicts_by_force;
    for (size_t i = 0; i < count; i++)
        evict(round, victims[i], by_force);
}

static void on_nominated(void *work, const struct kube_reply *reply)
{
    if (reply->ok || reply->status == 404)
        work_retry_after(work, RENEW_MS);
    else
        work_written(work, reply);
}

static void make_room(void *arg, struct work *work)
{
    struct control *control = arg;
    struct pod_info *info = preemptor(control, work);
    if (!info) { /* if it still waits, the room that was made for it is lost */
        info = ledger_pod(&control->ledger, work_key(work));
        if (info)
            requeue_anyway(control, info);
        work_done(work);
        return;
    }
    if (pod_awaits_group(info) && !info->group->may_evict) {
        work_done(work);
        return;
    }
    for (size_t i = 0; i < info->victims.count; i++) {
        struct pod_info *victim = ledger_pod(&control->ledger, info->victims.items[i]);
        if (victim && needs_request(info, victim)) {
            start_round(control, work, info, victim);
            return;
        }
    }
    if (!made_room_is_pending(&control->ledger, info)) {
        work_retry_after(work, RENEW_MS);
        return;
    }
    struct allocation *assumed = info->allocations;
    assert(assumed); /* the ledger clears a pod's victims with its last allocation */
    assumed->expires = max64(assumed->expires, now_ms() + ASSUME_MS);
    /*
     * kube-scheduler clears this field each time that it tries the pod in vain. A member that waits
     * in its bind has no use for it, and the change would fail its Binding.
     */
    if (pod_awaits_group(info) || streq(info->pod->nominated, assumed->node->name)) {
        work_retry_after(work, RENEW_MS);
        return;
    }
    /* The write itself can bring about such a try, so the two would take turns without end. */
    if (now_ms() < info->next_nomination) {
        work_retry_after(work, info->next_nomination - now_ms());
        return;
    }
    info->next_nomination = now_ms() + RENEW_MS;
    AUTO_FREE char *path = pod_path(pod_ref(info->pod), "/status");
    kube_write(&control->kube, "PATCH", path,
               json_pack("{s{ss}}", "status", "nominatedNodeName", assumed->node->name),
               on_nominated, work);
}

void evict_for(struct control *control, const struct pod_info *info)
{
    if (!control->evictions)
        control->evictions = queue_new("making room for pod", 4, make_room, control);
    queue_add_after(control->evictions, info->pod->uid, 50);
}
