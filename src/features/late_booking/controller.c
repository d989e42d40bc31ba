/*
 * A pod is decided in the same turn of the loop in which the watch shows it bound, and its cards
 * count from then on. So no pod that kerf places meanwhile can be given them.
 */
#include "features/late_booking/controller.h"

#include <inttypes.h>

#include "base/metrics.h"
#include "core/late_booking.h"
#include "features/late_booking/plan.h"
#include "kube/queue.h"

enum { WRITES_AT_ONCE = 8 };

struct late_booker {
    struct control *control;
    struct queue *writes; /* by UID */
    bool has_undecided;   /* an open pod was met while this replica could not act */
    uint64_t n_booked, n_refused;
};

/* On a pod_info, until the watch shows it on the pod. It is zeroed while there is none. */
struct late_decision {
    struct device_allocations cards;
    char *why_not;
};

static void late_decision_done(void *arg)
{
    struct late_decision *decision = arg;
    device_allocations_done(&decision->cards);
    free(MOVE(decision->why_not));
}

static const struct state_type decision_type = {.size = sizeof(struct late_decision),
                                                .done = late_decision_done};

static struct late_decision *decision_of(const struct pod_info *info)
{
    struct late_decision *decision = states_find(&info->states, &decision_type);
    if (!decision || !(decision->cards.count || decision->why_not))
        return NULL;
    return decision;
}

static void decide(struct late_booker *booker, struct pod_info *info)
{
    struct control *control = booker->control;
    if (!late_booking_is_open(info->pod) || decision_of(info) ||
        !info->allocations->node->resources.managed)
        return;
    if (!control_may_act(control)) {
        booker->has_undecided = true;
        return;
    }
    struct late_decision *decision = states_need(&info->states, &decision_type);
    struct error err;
    if (late_booking_plan(&control->ledger, info->pod, &control->settings, now_ms(),
                          &decision->cards, &err) < 0) {
        text_make_printable(err.text);
        decision->why_not = xstrdup(err.text);
        booker->n_refused++;
    } else {
        ledger_assume_bound(&control->ledger, info, &decision->cards);
        booker->n_booked++;
    }
    queue_add(booker->writes, info->pod->uid);
}

static json_t *annotations_of(struct pod_info *info, const struct late_decision *decision)
{
    if (decision->why_not)
        return json_pack("{ss}", POD_BOOKING_REFUSED, decision->why_not);
    json_t *annotations = json_object();
    const struct allocation allocation = {
        .info = info, .node = info->allocations->node, .assumed = decision->cards};
    info->pod->kind->write_allocation(&allocation, annotations);
    return annotations;
}

static void on_written(void *work, const struct kube_reply *reply)
{
    if (reply->status == 409) /* the watch will show a newer version, which queues the pod again */
        work_done(work);
    else
        work_written(work, reply);
}

/* The patch names the pod's version, so of two leaders' decisions only one is stored. */
static void write_decision(void *arg, struct work *work)
{
    struct late_booker *booker = arg;
    struct control *control = booker->control;
    struct pod_info *info = ledger_pod(&control->ledger, work_key(work));
    struct late_decision *decision = NULL;
    if (info)
        decision = decision_of(info);
    if (!decision) {
        work_done(work);
        return;
    }
    if (!control_may_act(control)) { /* another leader may give those cards away */
        late_decision_done(decision);
        ledger_assume_bound(&control->ledger, info, &decision->cards);
        booker->has_undecided = true;
        work_done(work);
        return;
    }
    AUTO_FREE char *path = pod_path(pod_ref(info->pod), "");
    json_t *patch = json_pack("{s{so so}}", "metadata", "resourceVersion",
                              json_sprintf("%" PRId64, info->pod->version), "annotations",
                              annotations_of(info, decision));
    kube_write(&control->kube, "PATCH", path, patch, on_written, work);
}

static void pod_changed(void *arg, const struct pod_info *changed)
{
    struct late_booker *booker = arg;
    struct late_decision *decision = decision_of(changed);
    if (!late_booking_is_open(changed->pod)) {
        if (decision)
            late_decision_done(decision);
        return;
    }
    struct ledger *ledger = &booker->control->ledger;
    struct pod_info *info = ledger_pod(ledger, changed->pod->uid);
    if (!decision) {
        decide(booker, info);
        return;
    }
    ledger_assume_bound(ledger, info, &decision->cards);
    queue_add(booker->writes, info->pod->uid);
}

/* A pod can be bound before the watch has shown that kerf's agent serves its node. */
static void node_changed(void *arg, const char *name, const json_t *object)
{
    struct late_booker *booker = arg;
    if (!object)
        return;
    const struct node *node = ledger_node(&booker->control->ledger, name);
    for (const struct allocation *each = node->allocations; each; each = each->next)
        decide(booker, each->info);
}

static void resume(void *arg)
{
    struct late_booker *booker = arg;
    if (!booker->has_undecided)
        return;
    booker->has_undecided = false;
    for (struct pod_info *info = booker->control->ledger.pod_infos; info; info = info->hh.next)
        decide(booker, info);
}

/* A new leader's first filter call can come before `resume`, and bound pods go first. */
static bool pre_filter(void *booker, UNUSED struct pod_info *info)
{
    resume(booker);
    return false;
}

static void write_metrics(void *arg, struct buf *out)
{
    const struct late_booker *booker = arg;
    metric_single(out, "kerf_late_bookings_total",
                  "Pods that kerf did not place, and has booked whole cards for.",
                  (double)booker->n_booked);
    metric_single(out, "kerf_late_bookings_refused_total",
                  "Pods that kerf did not place, and has refused whole cards.",
                  (double)booker->n_refused);
}

static void *start(struct control *control, UNUSED struct error *err)
{
    struct late_booker *booker = NEW(late_booker);
    booker->control = control;
    booker->writes = queue_new("booking cards for the pod", WRITES_AT_ONCE, write_decision, booker);
    return booker;
}

const struct control_hooks late_booking_control = {
    .start = start,
    .resume = resume,
    .node_changed = node_changed,
    .pod_changed = pod_changed,
    .pre_filter = pre_filter,
    .metrics = write_metrics,
};
