#include "features/autoscale/model/stand_in.h"

#include <inttypes.h>

#include "vendor/nvidia/public/settings.h"

#define POD_NODE_GROUP "kerf.io/node-group"
#define POD_GROUP_FINGERPRINT "kerf.io/node-group-hash"

static void stand_in_done(void *arg)
{
    struct node_stand_in *stand_in = arg;
    free(stand_in->group);
}

static const struct state_type stand_in_type = {.size = sizeof(struct node_stand_in),
                                                .done = stand_in_done};

static void read_pod(struct pod *pod, const json_t *object, UNUSED const struct settings *settings)
{
    if (pod->node || pod->is_ours ||
        !streq(json_text_at(object, "spec", "schedulerName"), STAND_IN_SCHEDULER))
        return;
    const char *group = json_text_at(object, "metadata", "labels", POD_NODE_GROUP);
    const char *hash = json_text_at(object, "metadata", "annotations", POD_GROUP_FINGERPRINT);
    const char *dash = strrchr(pod->name, '-');
    int64_t number;
    if (!group || !dash || !text_to_int(dash + 1, 0, INT32_MAX, &number))
        return;
    struct node_stand_in *stand_in = states_need(&pod->states, &stand_in_type);
    *stand_in =
        (struct node_stand_in){xstrdup(group), number, strtoull(text_or(hash, ""), NULL, 16)};

    /* Or it would be listed as waiting, and taken for a sample of the workload. */
    requests_done(&(struct requests){MOVE(pod->requests), pod->n_requests});
    pod->n_requests = 0;
    pod->device_ids = 0;
    pod->kind = NULL;
}

const struct ledger_hooks stand_in_ledger_hooks = {.read_pod = read_pod};

const struct node_stand_in *stand_in_of(const struct pod *pod, const char *namespace)
{
    if (!streq(pod->namespace, namespace))
        return NULL;
    return states_find(&pod->states, &stand_in_type);
}

/* A used node has device IDs to spare, so without this the stand-in would seem to fit there. */
static json_t *anti_affinity(void)
{
    return json_pack("{s{s[{s{s{ss}} s{} ss}]}}", "podAntiAffinity",
                     "requiredDuringSchedulingIgnoredDuringExecution", "labelSelector",
                     "matchLabels", POD_OCCUPIES_NODE, "true", "namespaceSelector", "topologyKey",
                     "kubernetes.io/hostname");
}

static json_t *tolerations_of(const struct node_group *group)
{
    json_t *tolerations = json_array();
    for_each_json (taint, group->taints)
        json_array_append_new(
            tolerations, json_pack("{sO ss}", "key", json_at(taint, "key"), "operator", "Exists"));
    return tolerations;
}

/* It meets the Pod Security level "restricted", which kerf's namespace might enforce. */
static json_t *container_of(const struct stand_in_spec *spec, const struct settings *settings)
{
    AUTO_JSON *amounts =
        json_pack("{so so so}", nvidia_settings(settings)->resources[RESOURCE_COUNT],
                  json_sprintf("%d", spec->group->cards), "cpu",
                  json_sprintf("%" PRId64 "m", spec->cpu_memory.cpu), "memory",
                  json_sprintf("%" PRId64, spec->cpu_memory.memory));
    json_t *security =
        json_pack("{sb sb s{s[s]} s{ss}}", "runAsNonRoot", true, "allowPrivilegeEscalation", false,
                  "capabilities", "drop", "ALL", "seccompProfile", "type", "RuntimeDefault");
    return json_pack("{ss ss s{sO sO} so}", "name", "stand-in", "image", spec->image, "resources",
                     "requests", amounts, "limits", amounts, "securityContext", security);
}

json_t *stand_in_object(const struct stand_in_spec *spec, const struct settings *settings)
{
    const struct node_group *group = spec->group;
    json_t *labels = json_pack("{ss ss ss}", POD_NODE_GROUP, group->name, POD_OCCUPIES_NODE, "true",
                               "hami.io/webhook", "ignore");
    json_t *owner = json_pack("{ss ss ss ss}", "apiVersion", "v1", "kind", "ConfigMap", "name",
                              AUTOSCALE_CONFIG_MAP, "uid", spec->owner_uid);
    json_t *metadata =
        json_pack("{so so s{so} s[o]}", "name",
                  json_sprintf(STAND_IN_SCHEDULER "-%s-%zu", group->name, spec->number), "labels",
                  labels, "annotations", POD_GROUP_FINGERPRINT,
                  json_sprintf("%" PRIx64, group->fingerprint), "ownerReferences", owner);
    json_t *pod_spec = json_pack("{ss sb sO so so s[o]}", "schedulerName", STAND_IN_SCHEDULER,
                                 "automountServiceAccountToken", false, "nodeSelector",
                                 group->selector, "tolerations", tolerations_of(group), "affinity",
                                 anti_affinity(), "containers", container_of(spec, settings));
    return json_pack("{ss ss so so}", "apiVersion", "v1", "kind", "Pod", "metadata", metadata,
                     "spec", pod_spec);
}

json_t *stand_in_status(void)
{
    return json_pack("{s{s[{ss ss ss ss}]}}", "status", "conditions", "type", "PodScheduled",
                     "status", "False", "reason", "Unschedulable", "message",
                     "It stands in for pods that wait for a node with cards, and never runs");
}

bool pod_is_marked_as_occupant(const struct pod *pod)
{
    static const char label[] = "," POD_OCCUPIES_NODE "=true";
    const char *found = strstr(text_or(pod->labels, ""), label);
    return found && (found[strlen(label)] == ',' || !found[strlen(label)]);
}
