/*
 * kube-scheduler retries a refused pod when the pod or a node changes, or after five minutes. It
 * does not know when room appears in the ledger, so then the pod is changed.
 */
#include "control/control.h"
#include "kube/queue.h"
#include "model/names.h"
#include "plan/fit.h"

/* The scheduler often retries on its own, and then no write is needed. */
enum { GRACE_MS = 1000 };

static bool fits_on_gained(const struct entry *entry, const struct node *node)
{
    struct refusal why;
    struct placing placing = {.pod = entry->pod, .now = now_ms(), .allowance = NO_LIMIT};
    return node->gained > entry->refused_at && fit_pod(&placing, node, NULL, &why);
}

static bool is_waiting(const struct entry *entry)
{
    return entry && entry->refused && !entry->pod->fault;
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
    const struct entry *entry = ledger_entry(&control->ledger, work_key(work));
    const struct node *node = is_waiting(entry) ? control->ledger.nodes : NULL;
    while (node && !fits_on_gained(entry, node))
        node = node->hh.next;
    if (!node || !sync_is_leading(control)) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path =
        xprintf("/api/v1/namespaces/%s/pods/%s", entry->pod->namespace, entry->pod->name);
    kube_write(&control->kube, "PATCH", path,
               json_pack("{s{s{ss}}}", "metadata", "annotations", POD_RETRY, timestamp_now().text),
               on_patched, work);
}

void retry_scan(struct control *control)
{
    const struct ledger *ledger = &control->ledger;
    if (control->gains_seen == ledger->gains || !sync_is_whole(control) ||
        !sync_is_leading(control))
        return;
    AUTO_FREE const struct node **gained = NULL;
    size_t n_gained = 0;
    for (const struct node *node = ledger->nodes; node; node = node->hh.next)
        if (node->gained > control->gains_seen)
            *APPEND(gained, n_gained) = node;
    control->gains_seen = ledger->gains;
    for (const struct entry *entry = ledger->unbound; entry; entry = entry->next) {
        size_t i = is_waiting(entry) ? 0 : n_gained;
        while (i < n_gained && !fits_on_gained(entry, gained[i]))
            i++;
        if (i < n_gained)
            queue_add_after(control->retries, entry->pod->uid, GRACE_MS);
    }
}

void retry_start(struct control *control)
{
    control->retries = queue_new("waking pod", 2, nudge, control);
}
