/* Runs the gangs' turns, and keeps the bind calls that are parked. */
#include "features/gang/controller/controller.h"

#include "api/extender/extender.h"
#include "features/gang/model/names.h"
#include "kube/queue.h"
#include "net/http_server.h"
#include "net/loop.h"

enum { TICK_MS = 250, SOON_MS = 5, REST_PER_MS = 4, REQUEUES_AT_ONCE = 16 };

/* kube-scheduler puts the number of nodes with a reason before it, which here is 1. */
#define MEMBER_REASON "or more nodes must wait for " WAITS_FOR_GANG ": see `kerf why`"

static void advance_soon(struct gang_controller *controller)
{
    timer_set_by(controller->timer, max64(SOON_MS, controller->rests_until - now_ms()));
}

static void rest_after(struct gang_controller *controller, int64_t began)
{
    int64_t now = now_ms();
    controller->rests_until = max64(controller->rests_until, now + REST_PER_MS * (now - began));
}

static void on_touched(void *work, const struct kube_reply *reply)
{
    if (reply->status == 404)
        work_done(work);
    else
        work_written(work, reply);
}

static void touch_member(void *arg, struct work *work)
{
    struct control *control = arg;
    struct pod_info *info = ledger_pod(&control->ledger, work_key(work));
    /* It may have come by itself meanwhile. */
    bool is_wanted = info && info->group && !info->pod->node && !member_of(info)->is_sent &&
                     (info->state != POD_ACTIVE || !info->group->is_met);
    if (is_wanted && control_is_leading(control))
        requeue_touch(control, info->pod, on_touched, work);
    else
        work_done(work);
}

static void requeue(void *arg, struct pod_info *member)
{
    const struct gang_controller *controller = arg;
    queue_add(controller->requeues, member->pod->uid);
}

static void evict(void *arg, struct pod_info *member)
{
    const struct gang_controller *controller = arg;
    evict_for(controller->control, member);
}

static void provision(void *arg)
{
    const struct gang_controller *controller = arg;
    batch_open(controller->control, false);
}

static void ended(void *arg, struct gang *gang)
{
    struct gang_controller *controller = arg;
    gang->is_stale = true;
    if (gang->group.is_met) {
        controller->n_starts++;
        gang_raise(controller->control, gang, false, "GangStarted", "it is being bound");
    } else {
        controller->n_releases++;
        AUTO_FREE char *text = xprintf("it will be tried again: %s", gang->last_failure);
        gang_raise(controller->control, gang, true, "GangReleased", text);
    }
    advance_soon(controller);
}

static struct turns turns_of(struct gang_controller *controller)
{
    static const struct turn_actions actions = {requeue, evict, provision, ended};
    int64_t now = now_ms();
    return (struct turns){&controller->control->ledger,
                          &actions,
                          controller,
                          now,
                          .bind_by = now + ASSUME_MS,
                          .acts_since = controller->acts_since,
                          .is_resting = now < controller->rests_until};
}

/* The parked call's pod, or NULL if the call is to be answered. */
static struct pod_info *parked_member(struct ledger *ledger, const struct parked_call *parked)
{
    struct pod_info *info = ledger_pod(ledger, parked->uid);
    if (!info || !pod_awaits_group(info) || !member_of(info)->is_parked)
        return NULL;
    return info;
}

/* Each is served again, and so is bound if its gang is met, and otherwise refused. */
static void unpark(struct gang_controller *controller)
{
    size_t kept = 0;
    for (size_t i = 0; i < controller->n_parked; i++) {
        struct parked_call parked = controller->parked[i];
        if (parked_member(&controller->control->ledger, &parked)) {
            controller->parked[kept++] = parked;
            continue;
        }
        parked.call->arrived = now_ms(); /* its other waits are counted from here */
        timer_set(parked.call->timer, 0);
        free(parked.uid);
    }
    controller->n_parked = kept;
}

/* kube-scheduler no longer counts the CPU and memory of a pod whose call it has closed. */
static void release_abandoned(struct gang_controller *controller, const struct turns *turns)
{
    for (size_t i = 0; i < controller->n_parked; i++) {
        const struct pod_info *info = parked_member(turns->ledger, &controller->parked[i]);
        if (info && http_is_abandoned(controller->parked[i].call->request))
            turns_release(turns, gang_of(info), "kube-scheduler has given up on a member");
    }
}

/* Another replica may lead meanwhile, so nothing that was noted of the members still holds. */
static void stand_by(const struct turns *turns)
{
    for_each_gang (gang, turns->ledger) {
        if (gang->phase != GANG_WAITING)
            turns_release(turns, gang, "control has stopped placing pods");
        gang->must_be_seen = false;
        gang->paused_until = 0;
        for_each_member (info, gang)
            member_of(info)->is_seen = member_of(info)->is_requeued = false;
    }
}

static void requeue_delayed(struct gang_controller *controller)
{
    for (size_t i = 0; i < controller->delayed.count; i++) {
        struct pod_info *info =
            ledger_pod(&controller->control->ledger, controller->delayed.items[i]);
        if (info)
            requeue_anyway(controller->control, info);
    }
    strings_done(&controller->delayed);
}

/* While the ledger is only being read again, the gangs keep what they hold. */
static void advance(void *arg)
{
    struct gang_controller *controller = arg;
    const struct control *control = controller->control;
    bool has_more = false;
    if (!controller->is_leading)
        controller->acts_since = now_ms();
    struct turns turns = turns_of(controller);
    timer_cancel(controller->timer);
    if (control_may_act(control)) {
        controller->is_leading = true;
        release_abandoned(controller, &turns);
        has_more = turns_advance(&turns);
        if (!turns_are_restoring(&turns))
            requeue_delayed(controller);
        gang_report_all(controller);
        gang_holding_review(controller);
    } else if (controller->is_leading && (!control_is_leading(control) || control->stopping_since ||
                                          lead_is_fencing(control))) {
        controller->is_leading = false;
        stand_by(&turns);
    }
    unpark(controller);
    rest_after(controller, turns.now);
    timer_set_by(controller->timer, max64(TICK_MS, controller->rests_until - now_ms()));
    if (has_more)
        advance_soon(controller);
}

/* A gang that the last leader left partly bound takes its room before any pod is placed. */
static bool pre_filter(void *arg, struct pod_info *info)
{
    struct gang_controller *controller = arg;
    if (!controller->is_leading)
        advance(controller);
    if (info->group) /* whether it is met can depend on other gangs */
        gang_refresh(gang_of(info));
    struct turns turns = turns_of(controller);
    if (pod_awaits_group(info) || !turns_are_restoring(&turns))
        return false;
    strings_add(&controller->delayed, info->pod->uid);
    return true;
}

static struct node *filter_member(void *arg, const struct cycle *cycle, const char **ret_reason)
{
    struct gang_controller *controller = arg;
    struct turns turns = turns_of(controller);
    *ret_reason = MEMBER_REASON;
    struct node *node = turns_filter(&turns, cycle->info, cycle->nodes, cycle->n_nodes);
    rest_after(controller, turns.now);
    if (turns.is_resting)
        advance_soon(controller);
    unpark(controller);
    return node;
}

static void park(void *arg, struct extender_call *call, struct pod_info *info)
{
    struct gang_controller *controller = arg;
    struct turns turns = turns_of(controller);
    const struct node *node = ledger_node(turns.ledger, json_text_at(call->body, "Node"));
    if (turns_park(&turns, info, node)) {
        http_keep_open(call->extender->server, call->request);
        *APPEND(controller->parked, controller->n_parked) =
            (struct parked_call){call, xstrdup(info->pod->uid)};
        advance_soon(controller);
        return;
    }
    const struct gang *gang = gang_of(info);
    AUTO_FREE char *why = xprintf("gang %s is not bound yet: %s", gang->name,
                                  text_or(gang->last_failure, "it waits"));
    if (gang->phase == GANG_WAITING && info->allocations) /* it was to go alone */
        bind_refuse(call, why);
    else
        call_fail(call, why);
}

static void pod_changed(void *arg, const struct pod_info *info)
{
    if (pod_awaits_group(info))
        advance_soon(arg);
}

static void *start(struct control *control, UNUSED struct error *err)
{
    static struct gang_controller self;
    self.control = control;
    self.requeues = queue_new("waking member", REQUEUES_AT_ONCE, touch_member, control);
    self.timer = timer_new(advance, &self);
    gang_reports_start(&self);
    gang_holding_start(&self);
    timer_set(self.timer, TICK_MS);
    return &self;
}

const struct control_hooks gang_control = {.start = start,
                                           .pod_changed = pod_changed,
                                           .names_group = gang_is_named,
                                           .pre_filter = pre_filter,
                                           .filter_member = filter_member,
                                           .permit = park,
                                           .metrics = gang_write_metrics,
                                           .find_warnings = gang_find_warnings};
