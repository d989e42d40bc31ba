/* Has waiting pods scheduled again, by changing them. sched/queue.h says which are worth it. */
#include "control/hooks.h"
#include "core/names.h"
#include "core/pod_group.h"
#include "kube/queue.h"
#include "net/loop.h"
#include "sched/made_room.h"
#include "sched/queue.h"
#include "sched/successor.h"

/* kube-scheduler often retries on its own within this time, and then no write is needed. */
enum { GRACE_MS = 1000 };

/*
 * The effort after which the loop gets its turn. A scan goes on later, and a batch leaves its other
 * pods to be tried one by one.
 */
enum { SCAN_STEPS = 4000, BATCH_STEPS = 20000 };

/*
 * While kube-scheduler retries a backlog by itself, a write seldom helps, and costs it an event. So
 * each is then followed by a pause. It is taken to do so if a tick has this many unasked tries.
 */
enum { BRISK_TRIES = 10, BRISK_PAUSE_MS = 500 };

void requeue_after(struct control *control, const struct pod_info *info, int64_t delay_ms)
{
    queue_add_after(control->requeues, info->pod->uid, delay_ms);
}

void requeue_from_batch(struct control *control, struct pod_info **waiting, size_t count)
{
    AUTO(requeue_scan) scan = requeue_scan_begin(&control->ledger, 0, BATCH_STEPS, now_ms());
    for (size_t i = 0; i < count; i++) {
        struct pod_info *info = waiting[i];
        if (pod_awaits_group(info))
            continue;
        /* A provisioner must see such a pod even if it has room, or it might remake that room. */
        if (info->allowed &&
            (pod_wants_devices_on_demand(info->pod) || !queue_may_have_room(&scan, info)))
            continue;
        requeue_after(control, info, GRACE_MS);
        waiting[i] = NULL;
    }
}

void requeue_anyway(struct control *control, struct pod_info *info)
{
    pod_state_apply(&info->state, POD_CHANCES_CHANGED);
    queue_add(control->requeues, info->pod->uid);
}

void requeue_successor(struct control *control, const struct pod *leaving)
{
    for (struct pod_info *info = control->ledger.unbound; info; info = info->next) {
        if (info->state == POD_UNSCHEDULABLE && !info->allocations &&
            pod_makes_way_for(leaving, info->pod)) {
            requeue_anyway(control, info);
            return;
        }
    }
}

void requeue_touch(struct control *control, const struct pod *pod, kube_done_fn *done, void *arg)
{
    AUTO_FREE char *path = pod_path(pod_ref(pod), "");
    kube_write(&control->kube, "PATCH", path,
               json_pack("{s{s{ss}}}", "metadata", "annotations", POD_RETRY, timestamp_now().text),
               done, arg);
}

struct requeue_write {
    struct control *control;
    struct work *work;
    struct timer *pause;
};

static void end_requeue(void *arg)
{
    AUTO_FREE struct requeue_write *requeue = arg;
    timer_free(requeue->pause);
    work_done(requeue->work);
}

static void on_touched(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct requeue_write *requeue = arg;
    struct pod_info *info = ledger_pod(&requeue->control->ledger, work_key(requeue->work));
    if (info && !reply->ok)
        pod_state_apply(&info->state, POD_REQUEUE_FAILED);
    if (reply->ok && requeue->control->retries.is_brisk) {
        requeue->pause = timer_new(end_requeue, requeue);
        timer_set(MOVE(requeue)->pause, BRISK_PAUSE_MS);
    } else if (reply->status == 404) {
        work_done(requeue->work);
    } else {
        work_written(requeue->work, reply);
    }
}

static void requeue_pod(void *arg, struct work *work)
{
    struct control *control = arg;
    struct pod_info *info = ledger_pod(&control->ledger, work_key(work));
    if (!queue_may_requeue(info) || !control_is_leading(control)) {
        work_done(work);
        return;
    }
    AUTO(requeue_scan)
    scan = requeue_scan_begin(&control->ledger, info->tried_at, SCAN_STEPS, now_ms());
    if (!queue_may_have_room(&scan, info)) {
        work_done(work);
        return;
    }
    if (scan.effort.gave_up) {
        work_retry_after(work, 0);
        return;
    }
    pod_state_apply(&info->state, POD_WAS_REQUEUED);
    info->requeued_at = now_ms();
    struct requeue_write *requeue = NEW(requeue_write);
    *requeue = (struct requeue_write){control, work, NULL};
    control->retries.touches++;
    requeue_touch(control, info->pod, on_touched, requeue);
}

static bool may_scan(const struct control *control)
{
    return control_is_synced(control) && control_is_leading(control);
}

/* A scan that is broken off starts anew with all nodes, when control acts again. */
static void continue_scan(void *arg)
{
    struct control *control = arg;
    struct ledger *ledger = &control->ledger;
    if (!may_scan(control)) {
        ledger->scan_next = NULL;
        control->generation_seen = 0;
        return;
    }
    AUTO(requeue_scan) scan = requeue_scan_begin(ledger, control->scan_since, SCAN_STEPS, now_ms());
    for (struct pod_info *info; (info = ledger->scan_next); ledger->scan_next = info->next) {
        bool has_room = queue_may_requeue(info) && queue_may_have_room(&scan, info);
        if (scan.effort.gave_up) {
            timer_set(control->scan, 0);
            return;
        }
        if (made_room_awaits_devices(ledger, info, scan.now))
            for_each_control_hook (control, provision_placeholders)
                hooks->provision_placeholders(state);
        /* kube-scheduler cannot see that devices were made. Room that is assumed stands idle. */
        bool is_urgent = pod_wants_devices_on_demand(info->pod) || info->victims.count;
        if (has_room)
            requeue_after(control, info, is_urgent ? 0 : GRACE_MS);
        scan.effort.steps_left--;
    }
    if (ledger->unbound)
        batch_open(control, false);
}

static void note_pace(struct control *control)
{
    const struct retry_pace *last = &control->retries;
    control->n_waiting = queue_count_waiting(&control->ledger);
    uint64_t tries = control->counts.unplaced - last->unplaced;
    bool is_brisk = control_has_backlog(control) && tries >= 2 * last->touches + BRISK_TRIES;
    control->retries = (struct retry_pace){control->counts.unplaced, 0, is_brisk};
}

void requeue_scan(struct control *control)
{
    struct ledger *ledger = &control->ledger;
    note_pace(control);
    if (ledger->scan_next || control->generation_seen == ledger->generation || !may_scan(control))
        return;
    control->scan_since = control->generation_seen;
    control->generation_seen = ledger->generation;
    ledger->scan_next = ledger->unbound;
    continue_scan(control);
}

void requeue_start(struct control *control)
{
    control->requeues = queue_new("waking pod", 2, requeue_pod, control);
    control->scan = timer_new(continue_scan, control);
}
