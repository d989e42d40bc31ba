#include "kube/lease.h"

#include "base/text.h"
#include "kube/queue.h"

struct lease {
    struct kube *kube;
    struct queue *queue;
    struct work *work;
    char *collection, *name, *holder;
    json_t *owners;
    bool absent, forbidden;
    enum { UNKNOWN, RELEASED, HELD } wanted, sent, written;
};

char *lease_collection(const char *namespace)
{
    return xprintf("/apis/coordination.k8s.io/v1/namespaces/%s/leases", namespace);
}

static void on_written(void *arg, const struct kube_reply *reply)
{
    struct lease *lease = arg;
    bool must_create = reply->status == 404 && !lease->absent;
    lease->absent = must_create;
    lease->forbidden = reply->status == 401 || reply->status == 403;
    lease->written = reply->ok ? lease->sent : UNKNOWN;
    if (must_create)
        work_retry_after(lease->work, 0);
    else if (reply->ok && lease->sent == HELD)
        work_retry_after(lease->work, LEASE_RENEW_MS);
    else
        work_written(lease->work, reply);
}

static void write_lease(void *arg, struct work *work)
{
    struct lease *lease = arg;
    lease->work = work;
    lease->sent = lease->wanted;
    lease->written = lease->written == lease->sent ? lease->written : UNKNOWN;
    json_t *body =
        json_pack("{s{ss sO*} s{ss si ss}}", "metadata", "name", lease->name, "ownerReferences",
                  lease->owners, "spec", "holderIdentity", lease->sent == HELD ? lease->holder : "",
                  "leaseDurationSeconds", LEASE_SECONDS, "renewTime", timestamp_now().text);
    AUTO_FREE char *path = xprintf("%s/%s", lease->collection, lease->name);
    kube_write(lease->kube, lease->absent ? "POST" : "PATCH",
               lease->absent ? lease->collection : path, body, on_written, lease);
}

struct lease *lease_new(struct kube *kube, const char *namespace, const char *name,
                        const char *holder)
{
    struct lease *lease = NEW(lease);
    *lease = (struct lease){.kube = kube,
                            .queue = queue_new("writing the Lease", 1, write_lease, lease),
                            .collection = lease_collection(namespace),
                            .name = xstrdup(name),
                            .holder = xstrdup(holder)};
    return lease;
}

void lease_set_owner(struct lease *lease, const char *node_name, const char *node_uid)
{
    json_decref(lease->owners);
    lease->owners = json_pack("[{ss ss ss ss}]", "apiVersion", "v1", "kind", "Node", "name",
                              node_name, "uid", node_uid);
}

void lease_set(struct lease *lease, bool held)
{
    if (lease->wanted == (held ? HELD : RELEASED))
        return;
    lease->wanted = held ? HELD : RELEASED;
    queue_add(lease->queue, lease->name);
}

bool lease_is_settled(const struct lease *lease)
{
    return lease->written == lease->wanted || (lease->forbidden && lease->sent == lease->wanted);
}

const struct json_shape lease_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("resourceVersion")), KEEP("spec"), {0}};

struct lease_state lease_read(const json_t *object)
{
    const char *name = json_text_at(object, "metadata", "name");
    const char *holder = json_text_at(object, "spec", "holderIdentity");
    int64_t seconds = json_int_at(object, "spec", "leaseDurationSeconds");
    return (struct lease_state){name ? name : "", holder && *holder ? holder : NULL,
                                max64(0, min64(seconds, 86400)) * 1000};
}
