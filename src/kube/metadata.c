#include "kube/metadata.h"

#include <inttypes.h>

#include "base/text.h"
#include "metadata.pb-c.h"

static const char magic[4] = "k8s";

struct metadata_write {
    struct kube *kube;
    char *path, *version;
    struct metadata_change change;
    kube_done_fn *done;
    void *arg;
};

static void finish(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct metadata_write *write = arg;
    write->done(write->arg, reply);
    free(write->path);
    free(write->version);
}

static void add_packed(struct buf *out, const ProtobufCMessage *message)
{
    AUTO_FREE uint8_t *bytes = xcalloc(protobuf_c_message_get_packed_size(message), 1);
    buf_add(out, bytes, protobuf_c_message_pack(message, bytes));
}

/* A field that comes twice is merged, so the change is simply put after the object. */
static void add_change(struct buf *object, const struct metadata_write *write)
{
    struct timestamp now = timestamp_now();
    char *finalizer = (char *)write->change.finalizer;
    K8s__Annotation annotation = K8S__ANNOTATION__INIT, *annotations = &annotation;
    annotation.key = (char *)write->change.annotation;
    annotation.value = now.text;
    K8s__Metadata metadata = K8S__METADATA__INIT;
    metadata.resource_version = write->version;
    metadata.finalizers = &finalizer;
    metadata.n_finalizers = finalizer != NULL;
    metadata.annotations = &annotations;
    metadata.n_annotations = finalizer == NULL;
    K8s__Object change = K8S__OBJECT__INIT;
    change.metadata = &metadata;
    add_packed(object, &change.base);
}

static void on_read(void *arg, const struct kube_reply *reply)
{
    struct metadata_write *write = arg;
    if (!reply->ok) {
        finish(write, reply);
        return;
    }
    const struct buf *body = reply->body;
    K8s__Envelope *stored = NULL;
    if (body->length > sizeof magic && memcmp(body->data, magic, sizeof magic) == 0)
        stored = k8s__envelope__unpack(NULL, body->length - sizeof magic,
                                       (const uint8_t *)body->data + sizeof magic);
    if (!stored) {
        finish(write, &(struct kube_reply){.why = {"the API server's binary reply is malformed"},
                                           .body = body});
        return;
    }
    AUTO(buf) object = {0};
    buf_add(&object, stored->object.data, stored->object.len);
    add_change(&object, write);
    K8s__Envelope changed = *stored;
    changed.object = (ProtobufCBinaryData){object.length, (uint8_t *)object.data};
    AUTO(buf) update = {0};
    buf_add(&update, magic, sizeof magic);
    add_packed(&update, &changed.base);
    k8s__envelope__free_unpacked(stored, NULL);
    kube_write_binary(write->kube, write->path, &update, finish, write);
}

static void on_patched(void *arg, const struct kube_reply *reply)
{
    struct metadata_write *write = arg;
    if (reply->status == 422)
        kube_read_binary(write->kube, write->path, on_read, write);
    else
        finish(write, reply);
}

static json_t *patch_for(const struct metadata_write *write)
{
    const struct metadata_change *change = &write->change;
    if (change->annotation)
        return json_pack("{s{ss s{ss}}}", "metadata", "resourceVersion", write->version,
                         "annotations", change->annotation, timestamp_now().text);
    if (!change->has_finalizers)
        return json_pack("{s{ss s[s]}}", "metadata", "resourceVersion", write->version,
                         "finalizers", change->finalizer);
    return json_pack("[{ss ss ss} {ss ss ss}]", "op", "replace", "path",
                     "/metadata/resourceVersion", "value", write->version, "op", "add", "path",
                     "/metadata/finalizers/-", "value", change->finalizer);
}

void kube_add_metadata(struct kube *kube, const char *path, struct metadata_change change,
                       kube_done_fn *done, void *arg)
{
    struct metadata_write *write = NEW(metadata_write);
    *write = (struct metadata_write){kube,   xstrdup(path), xprintf("%" PRId64, change.version),
                                     change, done,          arg};
    kube_write(kube, "PATCH", path, patch_for(write), on_patched, write);
}
