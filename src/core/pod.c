#include "core/pod.h"

#include <assert.h>

#include "base/hash.h"
#include "base/intern.h"
#include "core/hooks.h"
#include "core/names.h"
#include "core/selector.h"

/* The annotations that are kept of a pod: these two, and those that the modules name. */
static struct field_mask annotation_mask[32] = {KEEP("kerf.io/*"),
                                                KEEP("kubernetes.io/config.hash")};

/* It runs before main(), so that other constant masks can point at the pod's. */
__attribute__((constructor)) static void complete_annotation_mask(void)
{
    size_t count = 0;
    while (annotation_mask[count].key)
        count++;
    for_each_ledger_hook (pod_annotations) {
        for (const char *const *key = hooks->pod_annotations; *key; key++) {
            assert(count + 1 < LENGTH(annotation_mask));
            annotation_mask[count++].key = *key;
        }
    }
}

#define REQUIRED "requiredDuringSchedulingIgnoredDuringExecution"
#define PREFERRED "preferredDuringSchedulingIgnoredDuringExecution"

#define CONTAINER                                                                       \
    KEEP("name"), KEEP("resources"), KEEP("restartPolicy"), KEEP("restartPolicyRules"), \
        KEEP_IN("securityContext", KEEP("privileged"))
#define POD(...)                                                                                   \
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),     \
            KEEP("labels"), KEEP("creationTimestamp"), KEEP("deletionTimestamp"),                  \
            {.key = "annotations", .inside = annotation_mask},                                     \
            KEEP_IN("ownerReferences", KEEP("kind"), KEEP("name"))),                               \
        KEEP_IN("spec", KEEP("nodeName"), KEEP("resources"), KEEP("overhead"), KEEP("priority"),   \
                KEEP("preemptionPolicy"), KEEP("restartPolicy"), KEEP("schedulerName"),            \
                KEEP("schedulingGates"), KEEP("schedulingGroup"), KEEP("resourceClaims"),          \
                KEEP_IN("affinity", KEEP_IN("*", KEEP_IN(PREFERRED, KEEP("weight")),               \
                                            KEEP_IN(REQUIRED, KEEP("topologyKey")))),              \
                KEEP_IN("topologySpreadConstraints", KEEP("whenUnsatisfiable")),                   \
                KEEP_IN("initContainers", __VA_ARGS__), KEEP_IN("containers", __VA_ARGS__)),       \
        KEEP_IN("status", KEEP("nominatedNodeName"), KEEP("phase"), KEEP("qosClass"),              \
                KEEP("startTime"), KEEP("reason"), KEEP("message"), KEEP("resourceClaimStatuses"), \
                KEEP_IN("containerStatuses", KEEP("name"), KEEP("containerID")),                   \
                KEEP_IN("conditions", KEEP("type"), KEEP("status"), KEEP("reason"),                \
                        KEEP("message"), KEEP("lastTransitionTime")),                              \
                KEEP_IN("initContainerStatuses", KEEP("name"), KEEP("containerID"),                \
                        KEEP_IN("state", KEEP_IN("terminated", KEEP("exitCode")))))

const struct field_mask pod_mask[] = {POD(CONTAINER), {0}};
const struct field_mask pod_mask_with_env[] = {POD(CONTAINER, KEEP("env")), {0}};

static bool has_succeeded(const json_t *object, const char *container)
{
    for_each_json (status, json_at(object, "status", "initContainerStatuses")) {
        const json_t *code = json_at(status, "state", "terminated", "exitCode");
        if (streq(json_text_at(status, "name"), container))
            return code && json_integer_value(code) == 0;
    }
    return false;
}

/*
 * Kubelet runs the init containers again in each new sandbox, as after a reboot, and for the rule
 * RestartAllContainers. A pod in which nothing may restart fails instead.
 */
static bool may_start_over(const json_t *spec)
{
    if (!streq(json_text_at(spec, "restartPolicy"), "Never"))
        return true;
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        const char *policy = json_text_at(walk.container, "restartPolicy");
        if (json_array_size(json_at(walk.container, "restartPolicyRules")) ||
            (walk.kind == CONTAINER_APP && policy && !streq(policy, "Never")))
            return true;
    }
    return false;
}

/* Kubelet hands the IDs of an init container that has ended on to the next container. */
static int32_t count_device_ids(const struct pod *pod)
{
    int32_t lasting = 0, peak = 0;
    for (size_t i = 0; i < pod->n_requests; i++) {
        peak = (int32_t)max64(peak, lasting + pod->requests[i].count);
        if (pod->requests[i].kind != CONTAINER_INIT)
            lasting += pod->requests[i].count;
    }
    return peak;
}

static void read_init_progress(struct pod *pod, const json_t *object)
{
    pod->started = true;
    if (pod->kind && pod->kind->keeps_init_devices)
        return;
    for (size_t i = 0; i < pod->n_requests; i++)
        if (pod->requests[i].kind == CONTAINER_INIT)
            pod->started &= has_succeeded(object, pod->requests[i].container);
    pod->init_is_over = pod->started && !may_start_over(json_at(object, "spec"));
}

static int read_requests(struct pod *pod, const json_t *object, const struct settings *settings,
                         struct error *err)
{
    const json_t *spec = json_at(object, "spec");
    struct requests requests = {0};
    int result = requests_read(&requests, &pod->kind, spec, settings, err);
    pod->requests = requests.items;
    pod->n_requests = requests.count;
    if (pod_has_shares(pod))
        pod->device_ids = count_device_ids(pod);
    read_init_progress(pod, object);
    size_t n_containers = json_array_size(json_at(spec, "initContainers")) +
                          json_array_size(json_at(spec, "containers"));
    if (n_containers > MAX_CONTAINERS)
        return error_set(err, "more than %d containers", MAX_CONTAINERS);
    pod->n_containers = (uint16_t)n_containers;
    return result;
}

static void read_status(struct pod *pod, const json_t *object)
{
    for_each_json (condition, json_at(object, "status", "conditions")) {
        const char *type = json_text_at(condition, "type");
        const char *status = json_text_at(condition, "status");
        pod->ready |= streq(type, "Ready") && streq(status, "True");
        pod->unschedulable |= streq(type, "PodScheduled") && streq(status, "False");
        if (streq(type, "PodScheduled") && streq(status, "True"))
            pod->bound_at =
                (uint32_t)timestamp_parse(json_text_at(condition, "lastTransitionTime"));
    }
}

static void read_scheduling(struct pod *pod, const json_t *spec)
{
    static const char *const affinities[] = {"nodeAffinity", "podAffinity", "podAntiAffinity"};
    pod->cpu_memory = cpu_memory_of_pod(spec);
    pod->priority = (int32_t)json_int_at(spec, "priority");
    pod->may_preempt = !streq(json_text_at(spec, "preemptionPolicy"), "Never");
    for (size_t i = 0; i < LENGTH(affinities); i++)
        pod->has_preferences |=
            json_array_size(json_at(spec, "affinity", affinities[i], PREFERRED)) > 0;
    for_each_json (constraint, json_at(spec, "topologySpreadConstraints"))
        pod->has_preferences |=
            streq(json_text_at(constraint, "whenUnsatisfiable"), "ScheduleAnyway");
}

/* A copy of the text, or NULL if it is absent or no valid name. */
static char *name_at(const json_t *object, const char *section, const char *key)
{
    const char *text = json_text_at(object, section, key);
    if (!text || !text_is_name(text))
        return NULL;
    return xstrdup(text);
}

static char *shared_name_at(const json_t *object, const char *section, const char *key)
{
    AUTO_FREE char *name = name_at(object, section, key);
    return intern(name);
}

static char *read_workload(const struct pod *pod, const json_t *object)
{
    const json_t *owner = json_array_get(json_at(object, "metadata", "ownerReferences"), 0);
    const char *kind = json_text_at(owner, "kind"), *name = json_text_at(owner, "name");
    if (kind && name && text_is_name(kind) && text_is_name(name))
        return xprintf("%s/%s/%s", pod->namespace, kind, name);
    return xprintf("%s/Pod/%s", pod->namespace, pod->name);
}

bool scheduler_is_kerfs(const char *name, const struct settings *settings)
{
    if (name && strings_has(&settings->other_schedulers, name))
        return true;
    if (!name || !text_starts(name, settings->scheduler_name))
        return false;
    const char *profile = name + strlen(settings->scheduler_name);
    return !*profile || streq(profile, CLAIMS_PROFILE);
}

bool claims_are_served(const struct settings *settings)
{
    for_each_ledger_hook (resolve_pod)
        if (!module_is_unchosen(hook_module, settings))
            return true;
    return false;
}

bool scheduler_leaves_claims(const char *name, const struct settings *settings)
{
    return name && (streq(name, settings->scheduler_name) ||
                    strings_has(&settings->other_schedulers, name));
}

/* The main profile would bind the pod with its claims unallocated, and it would never start. */
static int check_scheduler_profile(const json_t *spec, const struct settings *settings,
                                   struct error *err)
{
    if (!json_array_size(json_at(spec, "resourceClaims")) ||
        !scheduler_leaves_claims(json_text_at(spec, "schedulerName"), settings) ||
        claims_are_served(settings))
        return 0;
    return error_set(
        err, "it has ResourceClaims, so make it again with schedulerName: %s" CLAIMS_PROFILE,
        settings->scheduler_name);
}

static void read_identity(struct pod *pod, const json_t *object, const struct settings *settings)
{
    const char *version = json_text_at(object, "metadata", "resourceVersion");
    if (version)
        text_to_int(version, 1, INT64_MAX, &pod->version);
    pod->since = 1000 * timestamp_parse(json_text_at(object, "metadata", "creationTimestamp"));
    if (!pod->admitted || streq(json_text_at(object, "status", "phase"), "Failed"))
        pod->workload = read_workload(pod, object);
    pod->is_ours = scheduler_is_kerfs(json_text_at(object, "spec", "schedulerName"), settings) &&
                   !json_array_size(json_at(object, "spec", "schedulingGates"));
}

/* A Deployment names each of its ReplicaSets after itself and the hash of the pods' template. */
static uint64_t deployment_of(const struct pod *pod, const json_t *metadata, const json_t *owner)
{
    const char *name = json_text_at(owner, "name");
    const char *dash = strrchr(text_or(name, ""), '-');
    if (!dash || !streq(dash + 1, json_text_at(metadata, "labels", "pod-template-hash")))
        return 0;
    return hash_bytes(hash_text(0, pod->namespace), name, (size_t)(dash - name)) | 1;
}

static void read_owners(struct pod *pod, const json_t *metadata)
{
    for_each_json (owner, json_at(metadata, "ownerReferences")) {
        const char *kind = json_text_at(owner, "kind");
        pod->is_daemon |= streq(kind, "DaemonSet") || streq(kind, "Node");
        pod->is_service |= streq(kind, "ReplicaSet") || streq(kind, "StatefulSet");
        if (streq(kind, "ReplicaSet"))
            pod->deployment = deployment_of(pod, metadata, owner);
    }
}

struct pod *pod_read(const json_t *object, const struct settings *settings)
{
    struct pod *pod = NEW(pod);
    pod->uid = name_at(object, "metadata", "uid");
    pod->namespace = shared_name_at(object, "metadata", "namespace");
    pod->name = name_at(object, "metadata", "name");
    pod->node = shared_name_at(object, "spec", "nodeName");
    if (!pod->uid || !pod->namespace || !pod->name) {
        pod_free(pod);
        return NULL;
    }
    json_t *labels = json_at(object, "metadata", "labels");
    pod->is_agent = streq(json_text_at(labels, "app.kubernetes.io/name"), "kerf") &&
                    streq(json_text_at(labels, "app.kubernetes.io/component"), "agent");
    pod->pending = streq(json_text_at(object, "status", "phase"), "Pending");
    pod->admitted = json_text_at(object, "status", "startTime");
    pod->leaving = json_text_at(object, "metadata", "deletionTimestamp");
    read_owners(pod, json_at(object, "metadata"));
    scalars_of_pod(&pod->scalars, json_at(object, "spec"), settings);
    pod->virtual_amounts = virtual_amounts_of_pod(json_at(object, "spec"), settings);
    read_identity(pod, object, settings);
    read_status(pod, object);
    read_scheduling(pod, json_at(object, "spec"));

    struct error err;
    const json_t *annotations = json_at(object, "metadata", "annotations");
    bool faulty = read_requests(pod, object, settings, &err) < 0;
    if (pod->kind && pod->node) {
        faulty |= pod->kind->read_allocation(pod, annotations, &err) < 0;
        pod->labels = labels_join(labels);
    } else if (!pod->node) {
        pod->nominated = name_at(object, "status", "nominatedNodeName");
        faulty |= check_scheduler_profile(json_at(object, "spec"), settings, &err) < 0;
        pod->constraints = NEW(constraints);
        faulty |= constraints_read(pod->constraints, annotations, settings, &err) < 0;
    }
    if (faulty)
        pod->fault = xstrdup(err.text);
    for_each_ledger_hook (read_pod)
        hooks->read_pod(pod, object, settings);
    return pod;
}

void pod_free(struct pod *pod)
{
    if (!pod)
        return;
    requests_done(&(struct requests){pod->requests, pod->n_requests});
    states_done(&pod->states);
    scalar_resources_done(&pod->scalars);
    if (pod->constraints)
        constraints_done(pod->constraints);
    device_allocations_done(&pod->allocated);
    free(pod->constraints);
    free(pod->uid);
    intern_free(pod->namespace);
    free(pod->name);
    intern_free(pod->node);
    free(pod->fault);
    free(pod->labels);
    free(pod->nominated);
    free(pod->workload);
    free(pod->virtual_amounts);
    free(pod);
}
