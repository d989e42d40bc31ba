#include "model/pod.h"

#include "model/names.h"
#include "model/selector.h"

#define PREFERRED "preferredDuringSchedulingIgnoredDuringExecution"

#define CONTAINER KEEP("name"), KEEP("resources"), KEEP("restartPolicy")
#define POD(...)                                                                                \
    SHAPE("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),    \
          KEEP("labels"), KEEP("deletionTimestamp"),                                            \
          SHAPE("annotations", KEEP("hami.io/*"), KEEP("nvidia.com/*"), KEEP("kerf.io/*"),      \
                KEEP("koordinator.sh/*"), KEEP("kubernetes.io/config.hash")),                   \
          SHAPE("ownerReferences", KEEP("kind"), KEEP("name"))),                                \
        SHAPE("spec", KEEP("nodeName"), KEEP("resources"), KEEP("overhead"), KEEP("priority"),  \
              KEEP("preemptionPolicy"),                                                         \
              SHAPE("affinity", SHAPE("*", SHAPE(PREFERRED, KEEP("weight")))),                  \
              SHAPE("topologySpreadConstraints", KEEP("whenUnsatisfiable")),                    \
              SHAPE("initContainers", __VA_ARGS__), SHAPE("containers", __VA_ARGS__)),          \
        SHAPE("status", KEEP("nominatedNodeName"), KEEP("phase"), KEEP("qosClass"),             \
              KEEP("startTime"), SHAPE("containerStatuses", KEEP("name"), KEEP("containerID")), \
              SHAPE("conditions", KEEP("type"), KEEP("status")),                                \
              SHAPE("initContainerStatuses", KEEP("name"), KEEP("containerID"),                 \
                    SHAPE("state", SHAPE("terminated", KEEP("exitCode")))))

const struct json_shape pod_shape[] = {POD(CONTAINER), {0}};
const struct json_shape pod_shape_with_env[] = {POD(CONTAINER, KEEP("env")), {0}};

static bool control_is_disabled(const json_t *container)
{
    bool disabled = false;
    for_each_json (variable, json_at(container, "env"))
        if (streq(json_text_at(variable, "name"), "CUDA_DISABLE_CONTROL"))
            disabled = text_is_true(json_text_at(variable, "value"));
    return disabled;
}

static bool has_succeeded(const json_t *object, const char *container)
{
    for_each_json (status, json_at(object, "status", "initContainerStatuses")) {
        const json_t *code = json_at(status, "state", "terminated", "exitCode");
        if (streq(json_text_at(status, "name"), container))
            return code && json_integer_value(code) == 0;
    }
    return false;
}

static int read_requests(struct pod *pod, const json_t *object, const struct settings *settings,
                         struct error *err)
{
    struct container_walk walk = {.spec = json_at(object, "spec")};
    int result = 0;
    int32_t lasting_ids = 0;
    pod->started = true;
    while (container_next(&walk)) {
        struct amounts amounts;
        if (walk.position == 1024)
            return error_set(err, "more than 1024 containers");
        if (amounts_read(walk.container, settings, &amounts, err) < 0)
            result = -1; /* its count still stands, so that the agent can tell whose call it is */
        if (!pod->node && result == 0)
            result = amounts_check_count(&amounts, walk.name, settings, err);
        if (!amounts.value[RESOURCE_COUNT])
            continue;
        amounts_complete(&amounts, settings); /* for a pod that the webhook did not see */
        if (!text_is_name(walk.name))
            return error_set(err, "\"%.63s\" is not a container's name", walk.name);
        struct request *request = APPEND(pod->requests, pod->n_requests);
        *request = (struct request){.container = xstrdup(walk.name),
                                    .position = (uint16_t)walk.position,
                                    .kind = walk.kind,
                                    .unlimited = settings->may_disable_control &&
                                                 control_is_disabled(walk.container)};
        request_set_amounts(request, &amounts, settings);
        pod->device_ids = (int32_t)max64(pod->device_ids, lasting_ids + request->count);
        if (walk.kind == CONTAINER_INIT)
            pod->started &= has_succeeded(object, walk.name);
        else
            lasting_ids += request->count;
    }
    pod->n_containers = (uint16_t)walk.visited;
    return result;
}

static int read_booking(struct pod *pod, const json_t *annotations, struct error *err)
{
    const char *key = pod->n_units ? POD_UNITS : POD_BOOKING;
    const char *text = json_text_at(annotations, key);
    const char *node = json_text_at(annotations, POD_BOOKING_NODE);
    if (!text)
        return 0;
    if (node && !streq(node, pod->node))
        return error_set(err, POD_BOOKING_NODE ": names %.64s, but the pod is on %s", node,
                         pod->node);
    if (grants_decode(&pod->grants, text, err) < 0)
        return error_wrap(err, "%s", key);
    pod->loan = pod->grants.loan = json_at(annotations, POD_LOAN);
    for (size_t i = 0; pod->loan && i < pod->n_requests; i++) {
        pod->requests[i].priority = INT32_MAX; /* it gives way to everyone */
        pod->requests[i].unlimited = false;
    }
    /* Grants that match no container still count against their cards, which is the safe side. */
    if (!grants_match(&pod->grants, pod->n_units ? pod->units : pod->requests,
                      pod->n_units + pod->n_requests))
        return error_set(err, "%s: does not match what the containers ask for", key);
    return 0;
}

static void read_status(struct pod *pod, const json_t *object)
{
    for_each_json (condition, json_at(object, "status", "conditions")) {
        const char *type = json_text_at(condition, "type");
        const char *status = json_text_at(condition, "status");
        pod->ready |= streq(type, "Ready") && streq(status, "True");
        pod->unschedulable |= streq(type, "PodScheduled") && streq(status, "False");
    }
}

static void read_scheduling(struct pod *pod, const json_t *spec)
{
    static const char *const affinities[] = {"nodeAffinity", "podAffinity", "podAntiAffinity"};
    pod->host = host_of_pod(spec);
    pod->priority = (int32_t)json_int_at(spec, "priority");
    pod->may_preempt = !streq(json_text_at(spec, "preemptionPolicy"), "Never");
    for (size_t i = 0; i < LENGTH(affinities); i++)
        pod->has_preferences |=
            json_array_size(json_at(spec, "affinity", affinities[i], PREFERRED)) > 0;
    for_each_json (constraint, json_at(spec, "topologySpreadConstraints"))
        pod->has_preferences |=
            streq(json_text_at(constraint, "whenUnsatisfiable"), "ScheduleAnyway");
}

static char *name_at(const json_t *object, const char *part, const char *key)
{
    const char *text = json_text_at(object, part, key);
    return text && text_is_name(text) ? xstrdup(text) : NULL;
}

struct pod *pod_read(const json_t *object, const struct settings *settings)
{
    struct pod *pod = NEW(pod);
    pod->uid = name_at(object, "metadata", "uid");
    pod->namespace = name_at(object, "metadata", "namespace");
    pod->name = name_at(object, "metadata", "name");
    pod->node = name_at(object, "spec", "nodeName");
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
    pod->classes = classes_read(object);
    for_each_json (owner, json_at(object, "metadata", "ownerReferences"))
        pod->is_daemon |= streq(json_text_at(owner, "kind"), "DaemonSet") ||
                          streq(json_text_at(owner, "kind"), "Node");
    tallies_of_pod(&pod->tallies, json_at(object, "spec"), settings);
    read_status(pod, object);
    read_scheduling(pod, json_at(object, "spec"));

    struct error err;
    const json_t *annotations = json_at(object, "metadata", "annotations");
    bool faulty = read_requests(pod, object, settings, &err) < 0;
    faulty |=
        units_read(json_at(object, "spec"), pod->n_requests, &pod->units, &pod->n_units, &err) < 0;
    if ((pod->n_requests || pod->n_units) && pod->node) {
        faulty |= read_booking(pod, annotations, &err) < 0;
        pod->labels = labels_join(labels);
    } else if (!pod->node) {
        pod->nominated = name_at(object, "status", "nominatedNodeName");
        pod->wishes = NEW(wishes);
        faulty |= wishes_read(pod->wishes, annotations, settings, &err) < 0;
    }
    pod->fault = faulty ? xstrdup(err.text) : NULL;
    return pod;
}

void pod_free(struct pod *pod)
{
    if (!pod)
        return;
    requests_free(pod->requests, pod->n_requests);
    requests_free(pod->units, pod->n_units);
    tallies_done(&pod->tallies);
    if (pod->wishes)
        wishes_done(pod->wishes);
    grants_done(&pod->grants);
    free(pod->wishes);
    free(pod->uid);
    free(pod->namespace);
    free(pod->name);
    free(pod->node);
    free(pod->fault);
    free(pod->labels);
    free(pod->nominated);
    free(pod);
}
