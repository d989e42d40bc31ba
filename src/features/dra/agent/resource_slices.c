#include "features/dra/agent/resource_slices.h"

#include "agent/backend.h"
#include "base/hash.h"
#include "features/dra/model/names.h"
#include "kube/queue.h"

#define RESOURCE_SLICES DRA_API "/resourceslices"

enum {
    PAUSE_MS = 200,            /* lets changes settle, and slows a fight with another writer */
    AWAIT_OWN_WRITE_MS = 2000, /* for the watch to show a slice that was just made */
};

struct resource_slice_writer {
    struct dra_driver *driver;
    struct informer *informer;
    struct queue *queue;

    uint64_t fingerprint; /* of the devices */
    int64_t generation;   /* of the pool; it rises when they change */
    json_t *written;      /* by name: {uid, generation, at} of the slices that have those devices */
    struct work *work;    /* while a slice is being written */
};

static const struct field_mask resource_slice_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"), KEEP("generation")),
    KEEP_IN("spec", KEEP("pool")),
    {0},
};

/* As for a claim that control allocates: all of the memory, and no limit on compute. */
static void allow_sharing(json_t *object)
{
    json_t *memory = json_at(object, "capacity", "memory");
    json_t *cores = json_at(object, "capacity", "cores");
    json_object_set_new(object, "allowMultipleAllocations", json_true());
    json_object_set_new(memory, "requestPolicy",
                        json_pack("{sO s{ss sO ss}}", "default", json_at(memory, "value"),
                                  "validRange", "min", "1Mi", "max", json_at(memory, "value"),
                                  "step", "1Mi"));
    json_object_set_new(cores, "requestPolicy",
                        json_pack("{ss s{ss sO ss}}", "default", "0", "validRange", "min", "0",
                                  "max", json_at(cores, "value"), "step", "1"));
}

static void add_taint(json_t *object, const char *key)
{
    if (!json_at(object, "taints"))
        json_object_set_new(object, "taints", json_array());
    json_array_append_new(json_at(object, "taints"),
                          json_pack("{ss ss}", "key", key, "effect", "NoSchedule"));
}

json_t *resource_slice_device(const struct node_device *device)
{
    json_t *object = dra_device_json(&device->device);
    if (!device->device.is_mig)
        allow_sharing(object);
    if (!device->is_healthy)
        add_taint(object, "kerf.io/unhealthy");
    if (device->is_cordoned)
        add_taint(object, "kerf.io/cordoned");
    return object;
}

static uint64_t fingerprint_of(const struct node_devices *devices)
{
    uint64_t hash = 1;
    for (size_t i = 0; i < devices->count; i++) {
        AUTO_JSON *object = resource_slice_device(&devices->items[i]);
        AUTO_FREE char *text = json_write(object);
        hash = hash_text(hash, text);
    }
    return hash;
}

/* Readers take only the slices of a pool's highest generation. */
static void follow_devices(struct resource_slice_writer *writer, const struct node_devices *devices)
{
    uint64_t fingerprint = fingerprint_of(devices);
    if (fingerprint == writer->fingerprint)
        return;
    const char *name;
    json_t *object;
    json_object_foreach (informer_store(writer->informer), name, object)
        writer->generation =
            max64(writer->generation, json_int_at(object, "spec", "pool", "generation"));
    writer->generation = min64(writer->generation, INT64_MAX - 1) + 1;
    writer->fingerprint = fingerprint;
    json_object_clear(writer->written);
}

static size_t count_needed(const struct node_devices *devices)
{
    return (devices->count + RESOURCE_SLICE_DEVICES - 1) / RESOURCE_SLICE_DEVICES;
}

static json_t *make_object(const struct resource_slice_writer *writer,
                           const struct node_devices *devices, size_t index, const char *name)
{
    struct object_ref node = agent_node_ref(writer->driver->agent);
    json_t *list = json_array();
    for (size_t i = index * RESOURCE_SLICE_DEVICES;
         i < devices->count && json_array_size(list) < RESOURCE_SLICE_DEVICES; i++)
        json_array_append_new(list, resource_slice_device(&devices->items[i]));
    json_t *metadata =
        json_pack("{ss s[{ss ss ss ss sb}]}", "name", name, "ownerReferences", "apiVersion", "v1",
                  "kind", "Node", "name", node.name, "uid", node.uid, "controller", true);
    json_t *spec =
        json_pack("{ss ss s{ss sI sI} so}", "driver", DRA_DRIVER, "nodeName", node.name, "pool",
                  "name", node.name, "generation", (json_int_t)writer->generation,
                  "resourceSliceCount", (json_int_t)count_needed(devices), "devices", list);
    return json_pack("{ss ss so so}", "apiVersion", "resource.k8s.io/v1", "kind", "ResourceSlice",
                     "metadata", metadata, "spec", spec);
}

static void object_written(void *arg, const struct kube_reply *reply)
{
    struct resource_slice_writer *writer = arg;
    struct error why = reply->why;
    AUTO_JSON *object = NULL;
    if (reply->ok)
        object = json_read(buf_text(reply->body), reply->body->length, resource_slice_mask, &why);
    json_t *metadata = json_at(object, "metadata");
    if (!json_text_at(metadata, "name")) {
        work_retry(MOVE(writer->work), why.text);
        return;
    }
    json_object_set_new(metadata, "at", json_integer(now_ms()));
    json_object_set(writer->written, json_text_at(metadata, "name"), metadata);
    work_retry_after(MOVE(writer->work), 0);
}

static bool is_current(const struct resource_slice_writer *writer, const char *name)
{
    const json_t *written = json_at(writer->written, name);
    const json_t *shown = json_at(informer_store(writer->informer), name, "metadata");
    if (!written)
        return false;
    if (streq(json_text_at(shown, "uid"), json_text_at(written, "uid")))
        return json_int_at(shown, "generation") <= json_int_at(written, "generation");
    int64_t left_ms = json_int_at(written, "at") + AWAIT_OWN_WRITE_MS - now_ms();
    if (left_ms > 0)
        queue_add_after(writer->queue, writer->driver->agent->options.node, left_ms);
    return left_ms > 0;
}

static void object_deleted(void *work, const struct kube_reply *reply)
{
    if (reply->ok || reply->status == 404)
        work_done(work); /* the watch will show it, and the next one goes then */
    else
        work_retry(work, reply->why.text);
}

/* Deletes one slice that is not among `names`, such as one that NVIDIA's own driver has left. */
static void delete_another(struct resource_slice_writer *writer, const struct strings *names,
                           struct work *work)
{
    const char *name;
    json_t *object;
    json_object_foreach (informer_store(writer->informer), name, object) {
        if (strings_has(names, name))
            continue;
        AUTO_FREE char *path = xprintf(RESOURCE_SLICES "/%s", name);
        kube_write(&writer->driver->agent->kube, "DELETE", path, NULL, object_deleted, work);
        return;
    }
    work_done(work);
}

/* Such a node has no devices, and may still have the slices of an earlier agent. */
static bool has_lost_driver(const struct agent *agent)
{
    return agent->backend->driver_status(agent).why_unusable &&
           agent_node_annotation(agent, NODE_DRA_FACTS);
}

static bool may_write(const struct dra_driver *driver)
{
    const struct agent *agent = driver->agent;
    if (!agent_node_ref(agent).uid || agent->stopping_since ||
        dra_plugin_why_unlinked(driver->plugin))
        return false;
    return node_devices_are_known(agent) || has_lost_driver(agent);
}

/* Makes at most one write. */
static void reconcile(void *arg, struct work *work)
{
    struct resource_slice_writer *writer = arg;
    struct agent *agent = writer->driver->agent;
    if (!may_write(writer->driver) || !informer_is_synced(writer->informer)) {
        work_done(work);
        return;
    }
    AUTO(node_devices) devices = {0};
    AUTO(strings) names = {0};
    node_devices_list(agent, &devices);
    follow_devices(writer, &devices);
    for (size_t i = 0; i < count_needed(&devices); i++) {
        AUTO_FREE char *name = xprintf("%s-" DRA_DRIVER "-%zu", agent->options.node, i);
        strings_add(&names, name);
        if (is_current(writer, name))
            continue;
        AUTO_FREE char *path = xprintf(RESOURCE_SLICES "/%s", name);
        writer->work = work;
        kube_apply(&agent->kube, path, make_object(writer, &devices, i, name), object_written,
                   writer);
        return;
    }
    delete_another(writer, &names, work);
}

static void schedule(void *arg)
{
    const struct resource_slice_writer *writer = arg;
    queue_add_after(writer->queue, writer->driver->agent->options.node, PAUSE_MS);
}

static void object_changed(void *writer, UNUSED const char *name, UNUSED json_t *object)
{
    schedule(writer);
}

static struct resource_slice_writer *start_writer(struct dra_driver *driver)
{
    struct resource_slice_writer *writer = NEW(resource_slice_writer);
    AUTO_FREE char *fields =
        xprintf("spec.nodeName=%s,spec.driver=" DRA_DRIVER, driver->agent->options.node);
    struct informer_spec spec = {.query = {RESOURCE_SLICES, fields, resource_slice_mask},
                                 .is_store = true,
                                 .changed = object_changed,
                                 .synced = schedule,
                                 .arg = writer};
    writer->driver = driver;
    writer->written = json_object();
    writer->queue = queue_new("writing the ResourceSlices of", 1, reconcile, writer);
    writer->informer = informer_start(&driver->agent->kube, &spec);
    return writer;
}

/* Most nodes have no driver, and those never start the watch. */
void resource_slices_update(struct dra_driver *driver)
{
    if (!may_write(driver))
        return;
    if (!driver->resource_slices)
        driver->resource_slices = start_writer(driver);
    schedule(driver->resource_slices);
}
