#include "control/intel/operator.h"

#include "model/selector.h"

/* Lets the changes of one rollout arrive together. */
enum { GATHER_MS = 100 };

#define IDENTITY KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion")

static const struct json_shape resource_shape[] = {
    SHAPE("metadata", IDENTITY, KEEP("generation"), KEEP("annotations"), KEEP("deletionTimestamp")),
    KEEP("spec"),
    KEEP("status"),
    {0}};
static const struct json_shape daemonset_shape[] = {
    SHAPE("metadata", IDENTITY, KEEP("generation"), KEEP("annotations"), KEEP("labels"),
          KEEP("ownerReferences"), KEEP("deletionTimestamp")),
    KEEP("spec"),
    KEEP("status"),
    {0}};
static const struct json_shape own_pod_shape[] = {
    SHAPE("metadata", IDENTITY, KEEP("ownerReferences")), SHAPE("spec", KEEP("nodeName")), {0}};
static const struct json_shape data_shape[] = {
    SHAPE("metadata", IDENTITY), KEEP("data"), KEEP("spec"), {0}};

const json_t *controller_of(const json_t *object)
{
    for_each_json (owner, json_at(object, "metadata", "ownerReferences"))
        if (json_is_true(json_at(owner, "controller")))
            return owner;
    return NULL;
}

struct rack *intel_rack(const struct intel *intel, const char *kind)
{
    for (size_t i = 0; i < intel->n_racks; i++)
        if (streq(intel->racks[i].kind->resource_kind, kind))
            return &intel->racks[i];
    return NULL;
}

static void queue_one(const struct rack *rack, const char *name)
{
    AUTO_FREE char *key = xprintf("%s/%s", rack->kind->resource_kind, name);
    queue_add_after(rack->intel->queue, key, GATHER_MS);
}

static const struct rack *rack_of_owner(const struct intel *intel, const json_t *owner)
{
    bool ours = streq(json_text_at(owner, "apiVersion"), INTEL_API) && json_text_at(owner, "name");
    return ours ? intel_rack(intel, json_text_at(owner, "kind")) : NULL;
}

/* Resources are few, so any change has them all looked at: one can bear on another. */
void intel_queue_all(struct intel *intel)
{
    const char *name;
    json_t *object;
    for (size_t i = 0; i < intel->n_racks; i++)
        json_object_foreach (intel->racks[i].shelf.objects, name, object)
            queue_one(&intel->racks[i], name);
    json_object_foreach (intel->daemonsets.objects, name, object) {
        const struct rack *rack = rack_of_owner(intel, controller_of(object));
        if (rack)
            queue_one(rack, json_text_at(controller_of(object), "name"));
    }
}

static void daemonset_changed(void *arg, const char *key)
{
    struct intel *intel = arg;
    const json_t *object = key ? json_object_get(intel->daemonsets.objects, key) : NULL;
    if (object && !rack_of_owner(intel, controller_of(object)) && !strstr(key, "/intel-"))
        json_object_del(intel->daemonsets.objects, key);
    else
        intel_queue_all(intel);
}

static void pod_changed(void *arg, const char *key)
{
    struct intel *intel = arg;
    if (key && !strstr(key, "/intel-"))
        json_object_del(intel->pods.objects, key);
    else
        intel_queue_all(intel);
}

static void other_changed(void *intel, UNUSED const char *key)
{
    intel_queue_all(intel);
}

static void follow_in_namespace(struct intel *intel, struct shelf *shelf, const char *plural,
                                const struct json_shape *shape,
                                void (*changed)(void *arg, const char *key))
{
    AUTO_FREE char *path = xprintf("/api/v1/namespaces/%s/%s", intel->namespace, plural);
    shelf_start(shelf, &intel->control->kube, &(struct kube_query){path, NULL, shape}, changed,
                intel);
}

static void resource_changed(void *arg, const char *key)
{
    struct intel *intel = ((struct rack *)arg)->intel;
    if (key && !intel->daemonsets.watch) {
        shelf_start(&intel->daemonsets, &intel->control->kube,
                    &(struct kube_query){"/apis/apps/v1/daemonsets", NULL, daemonset_shape},
                    daemonset_changed, intel);
        follow_in_namespace(intel, &intel->pods, "pods", own_pod_shape, pod_changed);
        follow_in_namespace(intel, &intel->configs, "configmaps", data_shape, other_changed);
        follow_in_namespace(intel, &intel->accounts, "serviceaccounts", data_shape, other_changed);
    }
    if (key)
        queue_one(arg, key);
    intel_queue_all(intel);
}

static void mapping_changed(UNUSED void *arg, UNUSED const char *key)
{
}

void intel_start(struct intel *intel)
{
    struct kube *kube = &intel->control->kube;
    intel->labels = json_object();
    intel->failures = json_object();
    intel->told = json_object();
    intel->queue = queue_new("device plugin", 2, reconcile, intel);
    while (intel_kinds[intel->n_racks])
        intel->n_racks++;
    intel->racks = xcalloc(intel->n_racks, sizeof *intel->racks);
    for (size_t i = 0; i < intel->n_racks; i++) {
        struct rack *rack = &intel->racks[i];
        *rack = (struct rack){intel, .kind = intel_kinds[i]};
        AUTO_FREE char *path = xprintf("/apis/" INTEL_API "/%sdeviceplugins", rack->kind->name);
        shelf_start(&rack->shelf, kube, &(struct kube_query){path, NULL, resource_shape},
                    resource_changed, rack);
    }
    struct kube_query query = {"/apis/fpga.intel.com/v2/acceleratorfunctions", NULL, data_shape};
    shelf_start(&intel->functions, kube, &query, mapping_changed, NULL);
    query.path = "/apis/fpga.intel.com/v2/fpgaregions";
    shelf_start(&intel->regions, kube, &query, mapping_changed, NULL);
}

void intel_node_changed(struct intel *intel, const char *name, const json_t *node)
{
    AUTO_FREE char *labels = labels_join(json_at(node, "metadata", "labels"));
    if (streq(labels, json_text_at(intel->labels, name)))
        return;
    if (labels)
        json_object_set_new(intel->labels, name, json_string(labels));
    else
        json_object_del(intel->labels, name);
    intel_queue_all(intel);
}

static void read_selector(struct selector *selector, const json_t *resource)
{
    AUTO_JSON *object =
        json_pack("{so}", "matchLabels", spec_node_selector(json_at(resource, "spec")));
    selector_read(selector, object);
}

/* The first by name, so that a message stays the same. */
static const char *common_node(json_t *labels, const json_t *one, const json_t *other)
{
    AUTO(selector) both = {0};
    read_selector(&both, one);
    read_selector(&both, other);
    const char *first = NULL, *node;
    json_t *text;
    json_object_foreach (labels, node, text)
        if ((!first || strcmp(node, first) < 0) && selector_matches(&both, json_string_value(text)))
            first = node;
    return first;
}

char *rack_overlap(const struct rack *rack, const json_t *resource)
{
    const char *name, *rival = NULL, *node = NULL;
    json_t *other;
    json_object_foreach (rack->shelf.objects, name, other) {
        if (streq(name, json_text_at(resource, "metadata", "name")) ||
            (rival && strcmp(name, rival) > 0))
            continue;
        const char *found = common_node(rack->intel->labels, resource, other);
        rival = found ? name : rival;
        node = found ? found : node;
    }
    return rival ? xprintf("%s %s also selects node %s, where only one of them can serve",
                           rack->kind->resource_kind, rival, node)
                 : NULL;
}
