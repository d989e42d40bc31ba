/*
 * The pods that wait: which of them are worth a new try, and which a provisioner should serve.
 *
 * kube-scheduler retries a pod when some pod or node changes, or after five minutes. It does not
 * see room appear in the ledger. These functions find the pods that have room now, by running the
 * cycle on the nodes that have gained any. control/requeue.c then has them scheduled again.
 */
#pragma once

#include "sched/cycle.h"

/* kube-scheduler makes no filter call for a pod that its own filters keep off every node. */
enum { UNANSWERED_REQUEUE_MS = 10000 };

/*
 * A look at the nodes that have gained room since the ledger's generation was `since`. It lasts
 * until the ledger next changes, so a long scan takes a new one for each of its slices.
 */
struct requeue_scan {
    struct ledger *ledger;
    uint64_t since;
    int64_t now;
    struct effort effort;

    /* The rest is private. */
    struct newest_nodes {
        struct node **items; /* the latest to gain room first */
        size_t count;
    } newer, all;
};

struct requeue_scan requeue_scan_begin(struct ledger *ledger, uint64_t since, int64_t most_steps,
                                       int64_t now);
void requeue_scan_done(struct requeue_scan *scan);

/*
 * Do not requeue a pod twice. If our last requeue led to no filter call, kube-scheduler's own
 * filters reject the pod, and it will retry the pod itself. `info` may be NULL.
 */
bool queue_may_requeue(const struct pod_info *info);

/*
 * Whether the pod fits, or could preempt, as it could not before. Of equal pods only the first is
 * tried. If the scan's effort is spent it returns true, and sets `effort.gave_up`.
 */
bool queue_may_have_room(struct requeue_scan *scan, struct pod_info *info);

/* Whether the pod waits with no room assumed, and kube-scheduler is likely to bring it again. */
bool queue_is_expected_back(const struct pod_info *info, int64_t now);

size_t queue_count_waiting(const struct ledger *ledger);

/* The pods that provisioners should serve, the most urgent first. The caller frees the list. */
struct pod_info **queue_list_waiting(struct ledger *ledger, int64_t now, size_t *ret_count);

/*
 * Cuts such a list down to `most` pods that want devices made, and as many others, and returns its
 * new length. Half are the most urgent. The rest take turns, after any that are new or being
 * served.
 */
size_t queue_limit_batch(struct pod_info **waiting, size_t count, size_t most);

/*
 * True if devices may yet be made for the pod, so that nobody should be evicted for it. False if
 * we requeued it and no filter call followed: it is short of CPU or memory, or fails affinity.
 */
bool queue_awaits_devices(struct ledger *ledger, struct pod_info *info, int64_t now);

/* After a new list of all pods. When an earlier leader last tried each of them is not known. */
void queue_reset(struct ledger *ledger);
