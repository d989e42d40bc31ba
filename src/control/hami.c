/*
 * Binds to nodes that HAMi's plugin still serves. That plugin gives kubelet's next call to the pod
 * that the node's lock names, and removes the lock when that pod has all its cards.
 */
#include <time.h>

#include "control/extender.h"
#include "model/names.h"
#include "model/node_lock.h"
#include "net/loop.h"

/* A lock is held for one admission, so a bind waits for it. Less than the scheduler's time-out. */
enum { PATIENCE_MS = 20000, AGAIN_MS = 200 };

static const struct json_shape lock_shape[] = {
    SHAPE("metadata", KEEP("resourceVersion"), SHAPE("annotations", KEEP(NODE_LOCK))), {0}};

static char *node_path(const struct call *call)
{
    return xprintf("/api/v1/nodes/%s", json_text_at(call->body, "Node"));
}

static void on_locked(void *arg, const struct kube_reply *reply)
{
    struct call *call = arg;
    call->control->binds_in_flight--;
    if (reply->ok)
        call->locked = true;
    if (reply->ok || reply->status == 409)
        timer_set(call->timer, 0);
    else
        bind_refuse(call, reply->why.text);
}

static void on_node(void *arg, const struct kube_reply *reply)
{
    struct call *call = arg;
    struct control *control = call->control;
    struct error err = reply->why;
    AUTO_JSON *object =
        reply->ok ? json_read_stored(buf_text(reply->body), reply->body->length, lock_shape, &err)
                  : NULL;
    const struct entry *entry = ledger_entry(&control->ledger, json_text_at(call->body, "PodUID"));
    const struct node *node = ledger_node(&control->ledger, json_text_at(call->body, "Node"));
    const char *lock = json_text_at(object, "metadata", "annotations", NODE_LOCK);
    control->binds_in_flight--;
    if (!object || !entry || !node) {
        bind_refuse(call, object ? "the pod or its node is gone" : err.text);
    } else if (node_lock_is_free(lock, node, entry->pod, time(NULL))) {
        AUTO_FREE char *path = node_path(call), *text = node_lock_text(entry->pod, time(NULL));
        control->binds_in_flight++;
        kube_write(&control->kube, "PATCH", path,
                   json_pack("{s{sO? s{ss}}}", "metadata", "resourceVersion",
                             json_at(object, "metadata", "resourceVersion"), "annotations",
                             NODE_LOCK, text),
                   on_locked, call);
    } else if (now_ms() - call->arrived < PATIENCE_MS - AGAIN_MS) {
        timer_set(call->timer, AGAIN_MS);
    } else {
        error_write(&err, "node %s is locked for HAMi's plugin: " NODE_LOCK " is %.200s",
                    node->name, lock);
        bind_refuse(call, err.text);
    }
}

void hami_lock(struct call *call)
{
    AUTO_FREE char *path = node_path(call);
    call->control->binds_in_flight++;
    kube_write(&call->control->kube, "GET", path, NULL, on_node, call);
}
