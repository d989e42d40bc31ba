#include "apiserver/store.h"

#include <assert.h>
#include <inttypes.h>

#define CORE "/api/v1"
#define DRA "/apis/resource.k8s.io/v1"
#define ADMISSION "/apis/admissionregistration.k8s.io/v1"

/* Any other kind is absent, as when its CRD is not installed. */
struct api_resource api_resources[] = {
    [PODS] = {CORE, "pods", "Pod", true, .has_status = true},
    [NODES] = {CORE, "nodes", "Node", false, .has_status = true},
    [LEASES] = {"/apis/coordination.k8s.io/v1", "leases", "Lease", .is_namespaced = true},
    [EVENTS] = {CORE, "events", "Event", .is_namespaced = true},
    [CONFIG_MAPS] = {CORE, "configmaps", "ConfigMap", .is_namespaced = true},
    [DISRUPTION_BUDGETS] = {"/apis/policy/v1", "poddisruptionbudgets", "PodDisruptionBudget", true,
                            .has_status = true},
    [RESOURCE_QUOTAS] = {CORE, "resourcequotas", "ResourceQuota", true, .has_status = true},
    [CLAIMS] = {DRA, "resourceclaims", "ResourceClaim", true, .has_status = true},
    [CLAIM_TEMPLATES] = {DRA, "resourceclaimtemplates", "ResourceClaimTemplate",
                         .is_namespaced = true},
    [ELASTIC_QUOTAS] = {"/apis/nos.nebuly.com/v1alpha1", "elasticquotas", "ElasticQuota", true,
                        .has_status = true},
    [POD_GROUPS] = {"/apis/scheduling.x-k8s.io/v1alpha1", "podgroups", "PodGroup", true,
                    .has_status = true},
    {DRA, "deviceclasses", .kind = "DeviceClass"},
    {DRA, "resourceslices", .kind = "ResourceSlice"},
    {CORE, "namespaces", "Namespace", false, .has_status = true},
    {CORE, "secrets", "Secret", .is_namespaced = true},
    {CORE, "limitranges", "LimitRange", .is_namespaced = true},
    {CORE, "serviceaccounts", "ServiceAccount", .is_namespaced = true},
    {"/apis/apps/v1", "daemonsets", "DaemonSet", true, .has_status = true},
    {"/apis/apps/v1", "deployments", "Deployment", true, .has_status = true},
    {"/apis/apps/v1", "replicasets", "ReplicaSet", true, .has_status = true},
    {"/apis/apps/v1", "statefulsets", "StatefulSet", true, .has_status = true},
    {"/apis/batch/v1", "jobs", "Job", true, .has_status = true},
    {"/apis/scheduling.k8s.io/v1", "priorityclasses", .kind = "PriorityClass"},
    {ADMISSION, "mutatingwebhookconfigurations", .kind = "MutatingWebhookConfiguration"},
    {ADMISSION, "validatingwebhookconfigurations", .kind = "ValidatingWebhookConfiguration"},
    {0},
};

static struct store_change **history;
static size_t n_changes;
static int64_t compacted_at;
static void (*observers[8])(const struct store_change *change);
static size_t n_observers;

char *store_key(const char *namespace, const char *name)
{
    return namespace ? xprintf("%s/%s", namespace, name) : xstrdup(name);
}

json_t *store_get(enum resource_id id, const char *namespace, const char *name)
{
    AUTO_FREE char *key = store_key(namespace, name);
    return json_object_get(api_resources[id].objects, key);
}

void store_put(struct api_resource *resource, const char *key, json_t *object)
{
    if (!resource->objects)
        resource->objects = json_object();
    struct store_change *change = NEW(store_change);
    *change = (struct store_change){
        resource, xstrdup(key),        json_object_get(resource->objects, key),
        object,   store_version() + 1, now_ms()};
    if (object) {
        json_object_set_new(json_at(object, "metadata"), "resourceVersion",
                            json_sprintf("%" PRId64, change->version));
        json_object_set(resource->objects, key, object);
    } else {
        json_object_del(resource->objects, key);
    }
    history = xrealloc(history, n_changes + 1024 - n_changes % 1024, sizeof(struct store_change *));
    history[n_changes++] = change;
    for (size_t i = 0; i < n_observers; i++)
        observers[i](change);
    assert(store_version() == change->version);
}

int64_t store_version(void)
{
    return (int64_t)n_changes;
}

const struct store_change *store_change(int64_t version)
{
    assert(version > 0 && version <= store_version());
    return history[version - 1];
}

void store_compact(void)
{
    compacted_at = store_version();
}

bool store_has_expired(int64_t version)
{
    return version < compacted_at;
}

void store_observe(void (*observe)(const struct store_change *change))
{
    assert(n_observers < LENGTH(observers));
    observers[n_observers++] = observe;
}

json_t *object_edit_part(json_t *parent, const char *key)
{
    json_t *old = json_object_get(parent, key);
    json_t *part = json_is_object(old) ? json_copy(old) : json_object();
    json_object_set_new(parent, key, part);
    return part;
}

json_t *object_edit(const json_t *object)
{
    json_t *copy = json_copy((json_t *)object);
    object_edit_part(copy, "metadata");
    return copy;
}
