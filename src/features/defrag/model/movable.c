#include "features/defrag/model/movable.h"

#include "features/defrag/model/names.h"

#define REQUIRED "requiredDuringSchedulingIgnoredDuringExecution"

enum { DEFAULT_GRACE = 30 };

/* A DaemonSet replaces its pod too, but only on the same node and whatever is held there. */
static const struct replacing_kind {
    const char *kind, *version, *path, *plural;
} replacing_kinds[] = {
    {"ReplicaSet", "apps/v1", "/apis/apps/v1", "replicasets"},
    {"StatefulSet", "apps/v1", "/apis/apps/v1", "statefulsets"},
    {"ReplicationController", "v1", "/api/v1", "replicationcontrollers"},
    {"Job", "batch/v1", "/apis/batch/v1", "jobs"},
};

static const struct state_type opted_in_mark = {0};

bool value_opts_in(const char *value)
{
    return value && (text_is_true(value) || streq(value, MOVABLE_ANYWHERE));
}

static void read_pod(struct pod *pod, const json_t *object, UNUSED const struct settings *settings)
{
    if (pod->allocated.count &&
        value_opts_in(json_text_at(object, "metadata", "annotations", POD_MOVABLE)))
        states_need(&pod->states, &opted_in_mark);
}

const struct ledger_hooks defrag_ledger_hooks = {.read_pod = read_pod};

bool pod_has_opted_in(const struct pod *pod)
{
    return states_find(&pod->states, &opted_in_mark);
}

static const json_t *controller_reference(const json_t *pod)
{
    for_each_json (owner, json_at(pod, "metadata", "ownerReferences"))
        if (json_is_true(json_at(owner, "controller")))
            return owner;
    return NULL;
}

static const struct replacing_kind *replacing_kind_of(const json_t *reference)
{
    for (size_t i = 0; i < LENGTH(replacing_kinds); i++)
        if (streq(json_text_at(reference, "kind"), replacing_kinds[i].kind) &&
            streq(json_text_at(reference, "apiVersion"), replacing_kinds[i].version))
            return &replacing_kinds[i];
    return NULL;
}

char *controller_path(const json_t *pod)
{
    const json_t *reference = controller_reference(pod);
    const struct replacing_kind *kind = replacing_kind_of(reference);
    const char *namespace = text_or(json_text_at(pod, "metadata", "namespace"), "");
    const char *name = text_or(json_text_at(reference, "name"), "");
    if (!kind || !text_is_name(namespace) || !text_is_name(name))
        return NULL;
    return xprintf("%s/namespaces/%s/%s/%s", kind->path, namespace, kind->plural, name);
}

/*
 * An evicted pod counts as a failure of its Job, and may end it, unless the Job ignores that. The
 * first rule that matches decides, and a rule on exit codes may match a pod that was told to stop.
 */
static bool job_ignores_evictions(const json_t *job)
{
    for_each_json (rule, json_at(job, "spec", "podFailurePolicy", "rules")) {
        if (!streq(json_text_at(rule, "action"), "Ignore"))
            return false;
        for_each_json (condition, json_at(rule, "onPodConditions"))
            if (streq(json_text_at(condition, "type"), "DisruptionTarget") &&
                streq(text_or(json_text_at(condition, "status"), "True"), "True"))
                return true;
    }
    return false;
}

static const char *why_job_would_not_replace(const json_t *job)
{
    if (!job_ignores_evictions(job))
        return "would count as a failure of its Job, whose podFailurePolicy must first ignore "
               "DisruptionTarget";
    /* A Job without `completions` starts no more pods once one has succeeded. */
    bool is_ending =
        !json_at(job, "spec", "completions") && json_int_at(job, "status", "succeeded");
    if (is_ending || json_is_true(json_at(job, "spec", "suspend")))
        return "belongs to a Job that starts no more pods";
    return NULL;
}

static const char *why_not_replaced(const json_t *pod, const json_t *controller)
{
    const json_t *reference = controller_reference(pod);
    const struct replacing_kind *kind = replacing_kind_of(reference);
    if (!kind)
        return "has no ReplicaSet, StatefulSet, ReplicationController or Job to replace it";
    if (!controller)
        return "has a controller that is gone or may not be read";
    if (!streq(json_text_at(controller, "metadata", "uid"), json_text_at(reference, "uid")) ||
        json_at(controller, "metadata", "deletionTimestamp"))
        return "has a controller that is being deleted";
    if (json_at(controller, "spec", "template", "spec", "nodeName"))
        return "is tied to its node by nodeName";
    if (streq(kind->kind, "Job"))
        return why_job_would_not_replace(controller);
    if (streq(kind->kind, "StatefulSet") &&
        !streq(json_text_at(controller, "status", "updateRevision"),
               json_text_at(pod, "metadata", "labels", "controller-revision-hash")))
        return "may be replaced by a pod of another revision";
    return NULL;
}

static bool is_checked_resource(const char *name, const struct pod *pod)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (streq(name, pod->requests[i].resource))
            return true;
    return streq(name, "cpu") || streq(name, "memory") || streq(name, "ephemeral-storage") ||
           scalars_count(&pod->scalars, name);
}

static bool is_share_resource(const char *name, const struct settings *settings)
{
    const char *known;
    for (size_t i = 0; (known = share_kind()->virtual_resource(i, settings)); i++) {
        /* The count is no virtual resource, but is in the same domain. */
        size_t domain = strcspn(known, "/") + 1;
        if (strncmp(name, known, domain) == 0)
            return true;
    }
    return false;
}

static const char *unchecked_rule_of_containers(const json_t *spec, const struct pod *pod,
                                                const struct settings *settings)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        for_each_json (port, json_at(walk.container, "ports"))
            if (json_int_at(port, "hostPort"))
                return "a host port";
        const char *name;
        json_t *amount;
        json_object_foreach (container_limits(&walk), name, amount)
            if (!is_checked_resource(name, pod) && !is_share_resource(name, settings))
                return "a resource that kerf does not count";
    }
    return NULL;
}

static const char *unchecked_rule_of(const json_t *spec, const struct pod *pod,
                                     const struct settings *settings)
{
    for_each_json (volume, json_at(spec, "volumes"))
        if (json_at(volume, "persistentVolumeClaim") || json_at(volume, "ephemeral"))
            return "a persistent volume";
    if (json_array_size(json_at(spec, "affinity", "podAffinity", REQUIRED)) ||
        json_array_size(json_at(spec, "affinity", "podAntiAffinity", REQUIRED)))
        return "a required affinity to pods";
    for_each_json (constraint, json_at(spec, "topologySpreadConstraints"))
        if (streq(json_text_at(constraint, "whenUnsatisfiable"), "DoNotSchedule"))
            return "a required spread";
    if (json_array_size(json_at(spec, "resourceClaims")))
        return "a ResourceClaim";
    return unchecked_rule_of_containers(spec, pod, settings);
}

/* The pod as it was before it was bound, which is what its replacement will be. */
static struct pod *read_as_new(const json_t *object, const struct settings *settings)
{
    AUTO_JSON *spec = json_copy(json_at(object, "spec"));
    json_object_del(spec, "nodeName");
    AUTO_JSON *unbound =
        json_pack("{sO* sO*}", "metadata", json_at(object, "metadata"), "spec", spec);
    return pod_read(unbound, settings);
}

static void read_details(struct pod_details *details, struct pod *pod, const json_t *object,
                         const json_t *controller, const struct settings *settings)
{
    const json_t *spec = json_at(object, "spec");
    details->workload = MOVE(pod->workload);
    details->constraints = *pod->constraints;
    *pod->constraints = (struct constraints){0};
    details->spec = json_pack("{sO* sO* s{sO*}}", "nodeSelector", json_at(spec, "nodeSelector"),
                              "tolerations", json_at(spec, "tolerations"), "affinity",
                              "nodeAffinity", json_at(spec, "affinity", "nodeAffinity"));
    details->grace = DEFAULT_GRACE;
    if (json_at(spec, "terminationGracePeriodSeconds"))
        details->grace = json_int_at(spec, "terminationGracePeriodSeconds");
    details->unchecked_rule = unchecked_rule_of(spec, pod, settings);
    details->stays_on_node =
        details->unchecked_rule &&
        !streq(json_text_at(object, "metadata", "annotations", POD_MOVABLE), MOVABLE_ANYWHERE);
    const char *why = why_not_replaced(object, controller);
    if (!why && (!pod->is_ours || pod->fault))
        why = "would not be placed by kerf";
    set_string(&details->why_fixed, why);
}

const struct pod_details *details_put(struct details_table *table, const char *uid,
                                      const json_t *pod, const json_t *controller,
                                      const struct settings *settings)
{
    const struct pod_details *known = details_find(table, uid);
    if (known)
        return known;
    struct pod_details *details = NEW(pod_details);
    details->uid = xstrdup(uid);
    HASH_ADD_KEYPTR(hh, table->by_uid, details->uid, strlen(uid), details);
    struct pod *unbound = read_as_new(pod, settings);
    if (unbound && streq(unbound->uid, uid))
        read_details(details, unbound, pod, controller, settings);
    else
        details->why_fixed = xstrdup("is gone or may not be read");
    pod_free(unbound);
    return details;
}

const struct pod_details *details_find(const struct details_table *table, const char *uid)
{
    struct pod_details *details;
    HASH_FIND_STR(table->by_uid, uid, details);
    return details;
}

void details_table_done(struct details_table *table)
{
    struct pod_details *details = table->by_uid, *next;
    HASH_CLEAR(hh, table->by_uid);
    for (; details; details = next) {
        next = details->hh.next;
        free(details->uid);
        free(details->why_fixed);
        free(details->workload);
        json_decref(details->spec);
        constraints_done(&details->constraints);
        free(details);
    }
}
