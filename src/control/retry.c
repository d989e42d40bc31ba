/*
 * kube-scheduler retries a refused pod when the pod or a node changes, or after five minutes. It
 * does not know when room appears in the ledger, so then the pod is changed.
 */
#include "control/control.h"
#include "kube/queue.h"
#include "model/names.h"
#include "plan/preempt.h"

/* The scheduler often retries on its own, and then no write is needed. */
enum { GRACE_MS = 1000 };

static bool is_refused(const struct entry *entry)
{
    return entry && entry->refused && !entry->pod->fault;
}

/* The ledger's `gains` when the pod's quota last left it more room. */
static uint64_t quota_gained(const struct ledger *ledger, const struct entry *entry)
{
    const struct space *space = ledger_space(ledger, entry->pod->namespace);
    return space && space->gained > ledger->quota_lifted ? space->gained : ledger->quota_lifted;
}

/* Whether the pod fits on one of these nodes, or could preempt there, as it could not before. */
static bool has_room(struct ledger *ledger, const struct entry *entry, struct node *const *nodes,
                     size_t n_nodes)
{
    if (entry->victims.count)
        return !victims_remain(ledger, entry) && hold_stands(entry->bookings, now_ms());
    if (!entry->allowed) /* an earlier process refused it, and only a new try tells where it may run
                          */
        return true;
    struct placing placing = placing_of(ledger, entry, now_ms()), loan = placing;
    bool may_borrow = placing_borrow(&loan);
    bool anywhere = quota_gained(ledger, entry) > entry->refused_at;
    struct refusal why;
    for (size_t i = 0; i < n_nodes; i++) {
        AUTO(preemption) plan = {0};
        /* kube-scheduler tries again by itself when a node that it ruled out has changed. */
        if ((anywhere || nodes[i]->gained > entry->refused_at) &&
            entry_may_run_on(entry, nodes[i]) &&
            (fit_pod(&placing, nodes[i], NULL, &why) ||
             (may_borrow && fit_pod(&loan, nodes[i], NULL, &why)) ||
             (!awaits_recut(entry, nodes[i]) &&
              preempt_on(ledger, &placing, nodes[i], NULL, &plan))))
            return true;
    }
    return false;
}

/* The caller frees the list. */
static struct node **nodes_gained_since(const struct ledger *ledger, uint64_t gains, size_t *count)
{
    struct node **nodes = NULL;
    *count = 0;
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->gained > gains)
            *APPEND(nodes, *count) = node;
    return nodes;
}

void retry_sift(struct control *control, struct entry **entries, size_t count)
{
    size_t n_nodes;
    AUTO_FREE struct node **nodes = nodes_gained_since(&control->ledger, 0, &n_nodes);
    for (size_t i = 0; i < count; i++) {
        const struct entry *entry = entries[i];
        if (entry->allowed &&
            (entry->pod->n_units || !has_room(&control->ledger, entry, nodes, n_nodes)))
            continue;
        /* Room can come with no gain on any node, as when a disruption budget is relaxed. */
        queue_add_after(control->retries, entry->pod->uid, GRACE_MS);
        entries[i] = NULL;
    }
}

static void on_patched(void *work, const struct kube_reply *reply)
{
    if (reply->status == 404)
        work_done(work);
    else
        work_written(work, reply);
}

static void nudge(void *arg, struct work *work)
{
    struct control *control = arg;
    struct entry *entry = ledger_entry(&control->ledger, work_key(work));
    size_t n_nodes;
    AUTO_FREE struct node **nodes = nodes_gained_since(&control->ledger, 0, &n_nodes);
    /* No re-cut serves it, so kube-scheduler may now preempt, also on nodes that we never saw. */
    bool given_up = entry && entry->unserved && !entry->refused_at;
    if (!is_refused(entry) || !sync_is_leading(control) ||
        !(given_up || has_room(&control->ledger, entry, nodes, n_nodes))) {
        work_done(work);
        return;
    }
    entry->woken_at = entry->woken_at ? entry->woken_at : now_ms();
    AUTO_FREE char *path = pod_path(pod_subject(entry->pod), "");
    kube_write(&control->kube, "PATCH", path,
               json_pack("{s{s{ss}}}", "metadata", "annotations", POD_RETRY, timestamp_now().text),
               on_patched, work);
}

void retry_scan(struct control *control)
{
    struct ledger *ledger = &control->ledger;
    if (control->gains_seen == ledger->gains || !sync_is_whole(control) ||
        !sync_is_leading(control))
        return;
    size_t n_nodes;
    AUTO_FREE struct node **nodes = nodes_gained_since(ledger, control->gains_seen, &n_nodes);
    for (const struct entry *entry = ledger->unbound; entry; entry = entry->next)
        if (is_refused(entry) && (quota_gained(ledger, entry) > control->gains_seen ||
                                  has_room(ledger, entry, nodes, n_nodes)))
            queue_add_after(control->retries, entry->pod->uid, entry->pod->n_units ? 0 : GRACE_MS);
    control->gains_seen = ledger->gains;
    if (ledger->unbound)
        waiting_note(control, false);
}

void retry_start(struct control *control)
{
    control->retries = queue_new("waking pod", 2, nudge, control);
}
