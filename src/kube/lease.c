#include "kube/lease.h"

#include "base/text.h"
#include "kube/queue.h"

enum lease_holding { UNKNOWN, RELEASED, HELD };

struct lease {
    struct kube *kube;
    struct queue *queue;
    struct work *work;
    char *collection, *name, *holder;
    json_t *owners;
    bool absent, forbidden;
    enum lease_holding wanted, sent,
        written; /* by lease_set(), last sent, and known to be stored */
};

char *lease_collection(const char *namespace)
{
    return xprintf("/apis/coordination.k8s.io/v1/namespaces/%s/leases", namespace);
}

char *lease_collection_without_reports(const char *namespace)
{
    AUTO_FREE char *all = lease_collection(namespace);
    return xprintf("%s?labelSelector=%%21" LEASE_REPORT_LABEL, all);
}

static void on_written(void *arg, const struct kube_reply *reply)
{
    struct lease *lease = arg;
    bool must_create = reply->status == 404 && !lease->absent;
    lease->absent = must_create;
    lease->forbidden = reply->status == 401 || reply->status == 403;
    lease->written = UNKNOWN;
    if (reply->ok)
        lease->written = lease->sent;
    if (must_create)
        work_retry_after(lease->work, 0);
    else if (reply->ok && lease->sent == HELD)
        work_retry_after(lease->work, LEASE_RENEW_MS);
    else
        work_written(lease->work, reply);
}

static json_t *lease_object(const struct lease *lease)
{
    const char *holder = "";
    if (lease->sent == HELD)
        holder = lease->holder;
    json_t *metadata = json_pack("{ss sO*}", "name", lease->name, "ownerReferences", lease->owners);
    json_t *spec = json_pack("{ss si ss}", "holderIdentity", holder, "leaseDurationSeconds",
                             LEASE_SECONDS, "renewTime", timestamp_now().text);
    return json_pack("{so so}", "metadata", metadata, "spec", spec);
}

static void write_lease(void *arg, struct work *work)
{
    struct lease *lease = arg;
    lease->work = work;
    lease->sent = lease->wanted;
    if (lease->written != lease->sent)
        lease->written = UNKNOWN;
    if (lease->absent) {
        kube_write(lease->kube, "POST", lease->collection, lease_object(lease), on_written, lease);
        return;
    }
    AUTO_FREE char *path = xprintf("%s/%s", lease->collection, lease->name);
    kube_write(lease->kube, "PATCH", path, lease_object(lease), on_written, lease);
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
    enum lease_holding wanted = held ? HELD : RELEASED;
    if (lease->wanted == wanted)
        return;
    lease->wanted = wanted;
    queue_add(lease->queue, lease->name);
}

bool lease_is_settled(const struct lease *lease)
{
    return lease->written == lease->wanted || (lease->forbidden && lease->sent == lease->wanted);
}

const struct field_mask lease_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion")), KEEP("spec"), {0}};

struct lease_state lease_read(const json_t *object)
{
    const char *name = json_text_at(object, "metadata", "name");
    const char *holder = json_text_at(object, "spec", "holderIdentity");
    int64_t seconds = json_int_at(object, "spec", "leaseDurationSeconds");
    if (streq(holder, ""))
        holder = NULL;
    return (struct lease_state){text_or(name, ""), holder, max64(0, min64(seconds, 86400)) * 1000};
}
