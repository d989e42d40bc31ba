/*
 * kube-scheduler retries a refused pod when the pod or a node changes, or after five minutes. It
 * does not know when room appears in the ledger, so then the pod is changed.
 */
#include "control/control.h"
#include "kube/queue.h"
#include "model/names.h"
#include "plan/preempt.h"

enum {
    GRACE_MS = 1000,   /* the scheduler often retries on its own, and then no write is needed */
    MOST_FITS = 20000, /* for many pods at once, which holds up the loop; the rest go one by one */
};

/* A look at the nodes that have gained room since the ledger's `gains` was `since`. */
struct look {
    struct ledger *ledger;
    uint64_t since;
    int64_t fits_left;
    struct node **nodes;
    size_t n_nodes;
};

static struct look look_start(struct ledger *ledger, uint64_t since, int64_t fits)
{
    struct look look = {ledger, since, .fits_left = fits};
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->gained > since)
            *APPEND(look.nodes, look.n_nodes) = node;
    return look;
}

static void look_done(struct look *look)
{
    free(look->nodes);
}

/* One that the scheduler has not brought since it was woken is held back by the scheduler's own
 * checks, and the scheduler tries it again when those may pass. */
static bool may_wake(const struct entry *entry)
{
    return entry && entry->refused && !entry->pod->fault && !entry->woken_at;
}

/* The ledger's `gains` when the pod's quota last left it more room. */
static uint64_t quota_gained(const struct ledger *ledger, const struct entry *entry)
{
    const struct space *space = ledger_space(ledger, entry->pod->namespace);
    return space && space->gained > ledger->quota_lifted ? space->gained : ledger->quota_lifted;
}

static bool has_room_on(const struct look *look, const struct entry *entry,
                        const struct placing *placing, struct node *node)
{
    AUTO(preemption) plan = {0};
    struct placing loan = *placing;
    struct refusal why;
    return fit_pod(placing, node, NULL, &why) ||
           (placing_borrow(&loan) && fit_pod(&loan, node, NULL, &why)) ||
           (!awaits_recut(entry, node) && preempt_on(look->ledger, placing, node, NULL, &plan));
}

/* Whether the pod fits or could preempt as it could not before. True if this look cannot tell. */
static bool may_have_room(struct look *look, struct entry *entry)
{
    struct ledger *ledger = look->ledger;
    if (entry->victims.count)
        return !victims_remain(ledger, entry) && hold_stands(entry->bookings, now_ms());
    bool anywhere = quota_gained(ledger, entry) > entry->refused_at;
    /* If an earlier process refused it, only a new try tells where it may run. */
    if (!entry->allowed || entry->doubted || (anywhere && look->since))
        return true;
    struct placing placing = placing_of(ledger, entry, now_ms());
    for (size_t i = 0; i < look->n_nodes; i++) {
        struct node *node = look->nodes[i];
        /* kube-scheduler tries again by itself when a node that it ruled out has changed. */
        if ((anywhere || node->gained > entry->refused_at) && entry_may_run_on(entry, node) &&
            (look->fits_left-- <= 0 || has_room_on(look, entry, &placing, node)))
            return true;
    }
    if (look->since <= entry->refused_at)
        entry->refused_at = ledger->gains;
    return false;
}

void retry_sift(struct control *control, struct entry **entries, size_t count)
{
    AUTO(look) look = look_start(&control->ledger, 0, MOST_FITS);
    for (size_t i = 0; i < count; i++) {
        struct entry *entry = entries[i];
        if (entry->allowed && (entry->pod->n_units || !may_have_room(&look, entry)))
            continue;
        queue_add_after(control->retries, entry->pod->uid, GRACE_MS);
        entries[i] = NULL;
    }
}

void retry_doubt(struct control *control, struct entry *entry)
{
    entry->doubted = entry->refused;
    queue_add(control->retries, entry->pod->uid);
}

struct waking {
    struct ledger *ledger;
    struct work *work;
};

static void on_patched(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct waking *waking = arg;
    struct entry *entry = ledger_entry(waking->ledger, work_key(waking->work));
    if (entry && !reply->ok)
        entry->woken_at = 0;
    if (reply->status == 404)
        work_done(waking->work);
    else
        work_written(waking->work, reply);
}

static void wake(void *arg, struct work *work)
{
    struct control *control = arg;
    struct entry *entry = ledger_entry(&control->ledger, work_key(work));
    AUTO(look) look = look_start(&control->ledger, 0, INT64_MAX);
    if (!may_wake(entry) || !sync_is_leading(control) || !may_have_room(&look, entry)) {
        work_done(work);
        return;
    }
    entry->woken_at = now_ms();
    struct waking *waking = NEW(waking);
    *waking = (struct waking){&control->ledger, work};
    AUTO_FREE char *path = pod_path(pod_subject(entry->pod), "");
    kube_write(&control->kube, "PATCH", path,
               json_pack("{s{s{ss}}}", "metadata", "annotations", POD_RETRY, timestamp_now().text),
               on_patched, waking);
}

void retry_scan(struct control *control)
{
    struct ledger *ledger = &control->ledger;
    if (control->gains_seen == ledger->gains || !sync_is_whole(control) ||
        !sync_is_leading(control))
        return;
    AUTO(look) look = look_start(ledger, control->gains_seen, MOST_FITS);
    for (struct entry *entry = ledger->unbound; entry; entry = entry->next)
        if (may_wake(entry) && may_have_room(&look, entry))
            queue_add_after(control->retries, entry->pod->uid, entry->pod->n_units ? 0 : GRACE_MS);
    control->gains_seen = ledger->gains;
    if (ledger->unbound)
        waiting_note(control, false);
}

void retry_start(struct control *control)
{
    control->retries = queue_new("waking pod", 2, wake, control);
}
