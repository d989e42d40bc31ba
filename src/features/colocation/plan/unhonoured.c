#include "features/colocation/plan/unhonoured.h"

#include <strings.h>

#include "control/pod_admission.h"
#include "features/colocation/model/qos.h"
#include "features/colocation/plan/profile.h"

#define KOORD "koordinator.sh/"
#define SCHEDULING "scheduling.koordinator.sh/"

#define NO_RESERVATIONS "kerf has no Reservations"
#define NO_LOAD "kerf does not place pods by the nodes' load"
#define NO_PREEMPTION "use a PriorityClass and a PodDisruptionBudget"
#define NO_NETWORK "kerf knows no network topology"

/*
 * The keys that a user may put on a pod. Those of gangs and of elastic quotas have their warnings
 * in those features. A key that is not here is honoured, is Koordinator's output, or is the user's.
 */
static const struct unhonoured_key {
    const char *key;    /* a label or an annotation */
    const char *reason; /* NULL if koordlet acts on the key, which it may still do */
} unhonoured_keys[] = {
    {KOORD "cpuBurst", NULL},
    {KOORD "cpuQOS", NULL},
    {KOORD "memoryQOS", NULL},
    {KOORD "blkioQOS", NULL},
    {KOORD "networkQOS", NULL},
    {KOORD "core-sched-group-id", NULL},
    {KOORD "core-sched-policy", NULL},
    {KOORD "oom-score-adj", NULL},
    {KOORD "oom-score-adj-spec", NULL},
    {"node.koordinator.sh/resctrl", NULL},
    {SCHEDULING "resource-spec", "kerf binds no CPUs; use kubelet's CPU manager"},
    {SCHEDULING "numa-topology-spec", "use kubelet's topology manager"},
    {SCHEDULING "device-allocate-hint", "choose cards with nvidia.com/use-gputype or use-gpuuuid"},
    {SCHEDULING "device-joint-allocate", "kerf allocates no RDMA devices"},
    {SCHEDULING "gpu-partition-spec", "use hami.io/gpu-scheduler-policy: topology-aware"},
    {SCHEDULING "reservation-affinity", NO_RESERVATIONS},
    {SCHEDULING "reservation-ignored", NO_RESERVATIONS},
    {SCHEDULING "reservation-order", NO_RESERVATIONS},
    {SCHEDULING "reservation-owners", NO_RESERVATIONS},
    {SCHEDULING "reservation-restricted-options", NO_RESERVATIONS},
    {SCHEDULING "exact-match-reservation", NO_RESERVATIONS},
    {SCHEDULING "operating-mode", NO_RESERVATIONS},
    {SCHEDULING "pre-allocation-required", NO_RESERVATIONS},
    {"pod.koordinator.sh/is-pre-allocatable", NO_RESERVATIONS},
    {"pod.koordinator.sh/pre-allocatable-priority", NO_RESERVATIONS},
    {SCHEDULING "load-estimated-scaling-factors", NO_LOAD},
    {SCHEDULING "load-estimated-seconds-after-pod-scheduled", NO_LOAD},
    {SCHEDULING "load-estimated-seconds-after-initialized", NO_LOAD},
    {SCHEDULING "preemption-policy", NO_PREEMPTION},
    {SCHEDULING "disable-preemptible", NO_PREEMPTION},
    {SCHEDULING "eviction-cost", NO_PREEMPTION},
    {SCHEDULING "scheduler-name", "use spec.schedulerName"},
    {SCHEDULING "scheduling-hint", "use a node affinity"},
    {"internal." SCHEDULING "scheduling-hint", "use a node affinity"},
    {SCHEDULING "network-topology-selector", NO_NETWORK},
    {"gang." SCHEDULING "network-topology-index", NO_NETWORK},
    {"pod.koordinator.sh/replace-resources", "name the resources in the containers"},
    {"pod.koordinator.sh/mutating-update", "profiles edit only new pods"},
};

static void check_qos(struct warnings *warnings, const char *name)
{
    enum koord_qos qos = koord_qos_parse(name);
    if (name && *name && qos == QOS_NONE)
        warning_add(&warnings->faults,
                    LABEL_QOS ": \"%.40s\" is not understood; use one of: LSE, LSR, LS, BE, SYSTEM",
                    name);
    if (qos == QOS_LSE || qos == QOS_LSR)
        warning_add(&warnings->hints,
                    LABEL_QOS ": %s gets no CPUs of its own from kerf; use kubelet's CPU manager",
                    name);
}

/* `metadata` has `labels` and `annotations`, as the spec of a profile has too. */
static void check_metadata(struct warnings *warnings, const json_t *metadata)
{
    const json_t *labels = json_at(metadata, "labels");
    for (size_t i = 0; i < LENGTH(unhonoured_keys); i++) {
        const struct unhonoured_key *row = &unhonoured_keys[i];
        if (!json_at(labels, row->key) && !json_at(metadata, "annotations", row->key))
            continue;
        if (row->reason)
            warning_add(&warnings->faults, "%s is not honoured: %s", row->key, row->reason);
        else
            warning_add(&warnings->hints, "%s has an effect only where koordlet runs", row->key);
    }
    check_qos(warnings, json_text_at(labels, LABEL_QOS));
    const char *tier = json_text_at(labels, LABEL_TIER);
    if (tier && *tier && koord_tier_parse(tier) == TIER_NONE)
        warning_add(&warnings->faults,
                    LABEL_TIER ": \"%.40s\" is not understood; use one of: koord-prod, koord-mid, "
                               "koord-batch, koord-free",
                    tier);
    const char *isolation = json_text_at(labels, KOORD "gpu-isolation-provider");
    if (isolation && strcasecmp(isolation, "hami-core") != 0)
        warning_add(&warnings->hints, KOORD "gpu-isolation-provider is not honoured: kerf's "
                                            "limiter holds every share to its amounts");
}

/* The depth is bounded by the JSON reader's. */
static void check_directives(struct warnings *warnings, const json_t *patch)
{
    const char *key;
    json_t *value;
    for_each_json (item, patch)
        check_directives(warnings, item);
    json_object_foreach ((json_t *)patch, key, value) {
        if (*key == '$' && !streq(key, "$patch") && !streq(key, "$retainKeys"))
            warning_add(&warnings->faults, "spec.patch: the directive %.80s is ignored", key);
        check_directives(warnings, value);
    }
}

void colocation_profile_warnings(struct warnings *warnings, const json_t *profile)
{
    AUTO(strings) honoured = {0};
    strings_split(&honoured, "namespaceSelector, selector, probability, qosClass, "
                             "priorityClassName, koordinatorPriority, labels, annotations, "
                             "labelKeysMapping, annotationKeysMapping, labelSuffixes, "
                             "schedulerName, patch");
    json_t *spec = json_at(profile, "spec"), *value;
    const char *key;
    json_object_foreach (spec, key, value)
        if (!strings_has(&honoured, key))
            warning_add(&warnings->faults, "spec.%.80s is ignored", key);
    if (streq(json_text_at(profile, "metadata", "labels", PROFILE_IS_MANAGED), "true"))
        warning_add(&warnings->faults,
                    PROFILE_IS_MANAGED " is not honoured: profiles edit only new pods");
    check_qos(warnings, json_text_at(spec, "qosClass"));
    check_metadata(warnings, spec);
    check_metadata(warnings, json_at(spec, "patch", "metadata"));
    check_directives(warnings, json_at(spec, "patch"));
    if (json_at(spec, "patch", "metadata", "finalizers"))
        warning_add(&warnings->faults,
                    "spec.patch: metadata.finalizers replaces the pod's own, and is not merged");
}

void colocation_find_warnings(struct warnings *warnings, const char *kind, const json_t *object,
                              const struct settings *settings)
{
    struct error err;
    if (streq(kind, "Pod") && admission_is_ours(json_at(object, "spec"), settings))
        check_metadata(warnings, json_at(object, "metadata"));
    if (!streq(kind, "ClusterColocationProfile"))
        return;
    if (colocation_profile_check(object, &err) < 0)
        warning_add(&warnings->faults, "the profile applies to no pod: %s", err.text);
    else
        colocation_profile_warnings(warnings, object);
}
