/*
 * The one place where the means of serving a pod are ordered. A pod comes here only after filter
 * has found no share, no loan and no victim for it. It is then shown to each part in turn, cheapest
 * first, until one takes it, so that two never act for the same pod. A pod that wants slices looks
 * for victims last.
 */
#include "control/parts.h"
#include "kube/queue.h"
#include "net/loop.h"

enum { AGAIN_MS = 5000, UNHEARD_MS = 10000 };

/* The list of unbound pods is in no lasting order, so the UID keeps plans from changing. */
static int most_urgent_first(const void *left, const void *right)
{
    const struct pod *a = (*(struct entry *const *)left)->pod,
                     *b = (*(struct entry *const *)right)->pod;
    return a->priority != b->priority ? (a->priority > b->priority ? -1 : 1)
                                      : strcmp(a->uid, b->uid);
}

static bool is_waiting(const struct entry *entry)
{
    const struct pod *pod = entry->pod;
    /* kube-scheduler does not call for a pod that its own checks keep off every node. */
    if (entry->woken_at && now_ms() - entry->woken_at > UNHEARD_MS)
        return false;
    return entry->refused && !entry->bookings && !pod->fault && !pod->leaving && !pod->is_daemon &&
           !pod->nominated;
}

static size_t close_gaps(struct entry **entries, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (entries[i])
            entries[kept++] = entries[i];
    return kept;
}

static void serve_batch(void *arg)
{
    struct control *control = arg;
    AUTO_FREE struct entry **waiting = NULL;
    size_t count = 0;
    control->batch_opened = 0;
    for (struct entry *entry = control->ledger.unbound; entry; entry = entry->next)
        if (is_waiting(entry))
            *APPEND(waiting, count) = entry;
    if (!count)
        return;
    timer_set(control->batch, AGAIN_MS);
    if (!sync_may_act(control))
        return;
    qsort(waiting, count, sizeof(struct entry *), most_urgent_first);
    retry_sift(control, waiting, count);
    count = close_gaps(waiting, count);
    AUTO_FREE struct entry **all =
        memcpy(xcalloc(count, sizeof(struct entry *)), waiting, count * sizeof(struct entry *));
    size_t n_all = count;
    for_each_part (control, serve_waiting) {
        part->serve_waiting(state, waiting, count);
        count = close_gaps(waiting, count);
    }
    for (size_t i = 0, left = 0; i < n_all; i++) {
        bool unserved = left < count && waiting[left] == all[i];
        left += unserved;
        if (unserved && !all[i]->unserved && all[i]->pod->n_units)
            retry_doubt(control, all[i]); /* now it may preempt */
        all[i]->unserved = unserved;
    }
}

void waiting_note(struct control *control, bool newcomer)
{
    const struct settings *settings = &control->settings;
    if (!control->batch)
        control->batch = timer_new(serve_batch, control);
    if (control->batch_opened && !newcomer)
        return;
    if (!control->batch_opened)
        control->batch_opened = now_ms();
    int64_t left = control->batch_opened + (int64_t)(settings->batch_timeout * 1000) - now_ms();
    timer_set(control->batch, max64(0, min64((int64_t)(settings->batch_idle * 1000), left)));
}
