/*
 * Carries out a preemption: evicts the victims, names the node in the pod's status, and keeps the
 * room held while they stop. If control dies on the way, the pod's next try finds the same victims,
 * since those that are leaving cost nothing.
 */
#include "control/extender.h"
#include "kube/queue.h"

enum { RENEW_MS = 10000, SPARE_MS = 60000 };

struct eviction {
    struct control *control;
    struct work *work;
    char *victim;
};

/* The pod that this work makes room for, or NULL if it needs that no more. */
static struct entry *preemptor(const struct control *control, const struct work *work)
{
    struct entry *entry = ledger_entry(&control->ledger, work_key(work));
    return entry && entry->victims.count && sync_is_leading(control) ? entry : NULL;
}

static void on_evicted(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct eviction *eviction = arg;
    AUTO_FREE char *uid = eviction->victim;
    struct control *control = eviction->control;
    struct entry *entry = preemptor(control, eviction->work),
                 *victim = ledger_entry(&control->ledger, uid);
    bool gone = reply->status == 404;
    if (victim)
        victim->evicted = reply->ok || gone;
    control->counts.evicted += reply->ok;
    if (victim && entry && reply->ok)
        event_raise(&control->kube, pod_subject(victim->pod), false, "Preempted",
                    "evicted to make room on a card for a pod of priority %d",
                    entry->pod->priority);
    if (reply->ok || gone || !entry) {
        work_retry_after(eviction->work, 0);
    } else if (reply->status == 0 || reply->status == 409 || reply->status > 500) {
        work_retry(eviction->work, reply->why.text);
    } else { /* a refusal, as by a disruption budget that has changed since */
        event_raise(&control->kube, pod_subject(entry->pod), true, "PreemptionFailed", "%s",
                    reply->why.text);
        if (victim)
            victim->spared_until = now_ms() + SPARE_MS;
        ledger_release(&control->ledger, entry, NULL);
        retry_doubt(control, entry);
        work_retry_after(eviction->work, SPARE_MS); /* to wake it again, if it still waits then */
    }
}

static void evict(struct control *control, struct work *work, struct entry *victim)
{
    const struct pod *pod = victim->pod;
    struct eviction *eviction = NEW(eviction);
    *eviction = (struct eviction){control, work, xstrdup(pod->uid)};
    victim->evicted = true;
    kube_evict(&control->kube, pod->namespace, pod->name, pod->uid, on_evicted, eviction);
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
    struct entry *entry = preemptor(control, work);
    if (!entry) { /* if it still waits, the room that was made for it is lost */
        if ((entry = ledger_entry(&control->ledger, work_key(work))))
            retry_doubt(control, entry);
        work_done(work);
        return;
    }
    bool some_remain = false;
    for (size_t i = 0; i < entry->victims.count; i++) {
        struct entry *victim = ledger_entry(&control->ledger, entry->victims.items[i]);
        some_remain |= victim != NULL;
        if (victim && !victim->evicted && !victim->pod->leaving) {
            evict(control, work, victim);
            return;
        }
    }
    if (!some_remain) {
        work_retry_after(work, RENEW_MS);
        return;
    }
    struct booking *hold = entry->bookings;
    hold->expires = max64(hold->expires, now_ms() + HOLD_MS);
    /* kube-scheduler clears this field each time that it tries the pod in vain. */
    if (streq(entry->pod->nominated, hold->node->name)) {
        work_retry_after(work, RENEW_MS);
        return;
    }
    AUTO_FREE char *path = pod_path(pod_subject(entry->pod), "/status");
    kube_write(&control->kube, "PATCH", path,
               json_pack("{s{ss}}", "status", "nominatedNodeName", hold->node->name), on_nominated,
               work);
}

void evict_for(struct control *control, const struct entry *entry)
{
    if (!control->evictions)
        control->evictions = queue_new("making room for pod", 4, make_room, control);
    queue_add_after(control->evictions, entry->pod->uid, 50);
}
