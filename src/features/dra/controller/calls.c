#include <assert.h>
#include <inttypes.h>

#include "core/names.h"
#include "features/dra/controller/controller.h"
#include "features/dra/model/names.h"
#include "kube/metadata.h"

struct claim_call {
    struct control *control;
    char *key, *path;
    struct kube_reply first; /* without its body */
    kube_done_fn *done;
    void *arg;
};

static struct claim_call *begin(struct control *control, struct claim *claim, kube_done_fn *done,
                                void *arg)
{
    assert(!claim->is_busy);
    claim->is_busy = true;
    control->binds_in_flight++;
    struct claim_call *call = NEW(claim_call);
    *call = (struct claim_call){control, xstrdup(claim->key), .done = done, .arg = arg};
    call->path = xprintf(DRA_API "/namespaces/%.*s/resourceclaims/%s",
                         (int)strcspn(claim->key, "/"), claim->key, claim_name(claim));
    return call;
}

/* `reply` has the claim, unless it failed. */
static void finish(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct claim_call *call = arg;
    struct ledger *ledger = &call->control->ledger;
    struct error ignored; /* the watch will show it */
    AUTO_JSON *object = NULL;
    if (reply->ok)
        object = json_read_stored(buf_text(reply->body), reply->body->length, claim_mask, &ignored);
    if (object)
        claims_put_reply(ledger, call->key, object);
    claim_end_call(ledger, claims_find(ledger, call->key));
    call->control->binds_in_flight--;
    call->done(call->arg, &call->first);
    free(call->key);
    free(call->path);
}

static void on_answer(void *arg, const struct kube_reply *reply)
{
    struct claim_call *call = arg;
    call->first = *reply;
    call->first.body = NULL;
    if (reply->ok)
        finish(call, reply);
    else
        kube_write(&call->control->kube, "GET", call->path, NULL, finish, call);
}

void claim_read(struct control *control, struct claim *claim, kube_done_fn *done, void *arg)
{
    struct claim_call *call = begin(control, claim, done, arg);
    kube_write(&control->kube, "GET", call->path, NULL, on_answer, call);
}

void claim_add_finalizer(struct control *control, struct claim *claim, kube_done_fn *done,
                         void *arg)
{
    struct claim_call *call = begin(control, claim, done, arg);
    struct metadata_change change = {CLAIM_FINALIZER, claim->has_finalizers,
                                     .version = claim->version};
    kube_add_metadata(&control->kube, call->path, change, on_answer, call);
}

void claim_touch(struct control *control, struct claim *claim, kube_done_fn *done, void *arg)
{
    struct claim_call *call = begin(control, claim, done, arg);
    struct metadata_change change = {.annotation = POD_RETRY, .version = claim->version};
    kube_add_metadata(&control->kube, call->path, change, on_answer, call);
}

/* The API server ignores the spec and the other metadata of a write to the status. */
void claim_put_status(struct control *control, struct claim *claim, json_t *status,
                      kube_done_fn *done, void *arg)
{
    struct claim_call *call = begin(control, claim, done, arg);
    AUTO_FREE char *path = xprintf("%s/status", call->path);
    json_t *metadata = json_pack("{ss ss so}", "name", claim_name(claim), "uid", claim->uid,
                                 "resourceVersion", json_sprintf("%" PRId64, claim->version));
    kube_write(&control->kube, "PUT", path,
               json_pack("{ss ss so so}", "apiVersion", "resource.k8s.io/v1", "kind",
                         "ResourceClaim", "metadata", metadata, "status", status),
               on_answer, call);
}

void claim_add_consumer(struct control *control, struct claim *claim, json_t *consumer,
                        kube_done_fn *done, void *arg)
{
    struct claim_call *call = begin(control, claim, done, arg);
    AUTO_FREE char *path = xprintf("%s/status", call->path);
    json_t *patch = json_pack("[{ss ss so}]", "op", "replace", "path", "/metadata/resourceVersion",
                              "value", json_sprintf("%" PRId64, claim->version));
    if (claim->reserved_for.count)
        json_array_append_new(patch, json_pack("{ss ss so}", "op", "add", "path",
                                               "/status/reservedFor/-", "value", consumer));
    else
        json_array_append_new(patch, json_pack("{ss ss s[o]}", "op", "add", "path",
                                               "/status/reservedFor", "value", consumer));
    kube_write(&control->kube, "PATCH", path, patch, on_answer, call);
}
