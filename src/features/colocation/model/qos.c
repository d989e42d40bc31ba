#include "features/colocation/model/qos.h"

#include <assert.h>

#include "core/cpu_memory.h"
#include "core/request.h"

static const char *const qos_names[] = {"", "LSE", "LSR", "LS", "BE", "SYSTEM"};
static const char *const tier_names[] = {"", "koord-prod", "koord-mid", "koord-batch",
                                         "koord-free"};

/* Returns 0, which is "none" in both tables, for an unknown name. */
static int find_name(const char *const *names, size_t count, const char *name)
{
    for (size_t i = 1; i < count; i++)
        if (streq(names[i], name))
            return (int)i;
    return 0;
}

enum koord_qos koord_qos_parse(const char *name)
{
    return find_name(qos_names, LENGTH(qos_names), name);
}

enum koord_tier koord_tier_parse(const char *name)
{
    return find_name(tier_names, LENGTH(tier_names), name);
}

const char *koord_qos_name(enum koord_qos qos)
{
    assert(qos < LENGTH(qos_names));
    return qos_names[qos];
}

const char *koord_tier_name(enum koord_tier tier)
{
    assert(tier < LENGTH(tier_names));
    return tier_names[tier];
}

/* Works out Kubernetes' QoS class from the containers' resources. */
static enum koord_qos qos_from_resources(const json_t *spec)
{
    bool has_resources = false, is_guaranteed = true;
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        struct cpu_memory request =
            cpu_memory_read(json_at(walk.container, "resources", "requests"));
        struct cpu_memory limit = cpu_memory_read(json_at(walk.container, "resources", "limits"));
        has_resources |= request.cpu || request.memory || limit.cpu || limit.memory;
        is_guaranteed &= limit.cpu && limit.memory && (!request.cpu || request.cpu == limit.cpu) &&
                         (!request.memory || request.memory == limit.memory);
    }
    if (!has_resources)
        return QOS_BE;
    if (is_guaranteed)
        return QOS_LSR;
    return QOS_LS;
}

enum koord_qos koord_qos_from_kubernetes(const json_t *pod)
{
    const char *name = json_text_at(pod, "status", "qosClass");
    if (!name || !*name) /* a pod that is being admitted has no status yet */
        return qos_from_resources(json_at(pod, "spec"));
    if (streq(name, "Guaranteed"))
        return QOS_LSR;
    if (streq(name, "BestEffort"))
        return QOS_BE;
    return QOS_LS;
}

static enum koord_tier read_stated_tier(const json_t *pod)
{
    static const enum koord_tier by_thousand[10] = {
        [9] = TIER_PROD, [7] = TIER_MID, [5] = TIER_BATCH, [3] = TIER_FREE};
    const char *label = json_text_at(pod, "metadata", "labels", LABEL_TIER);
    if (label)
        return koord_tier_parse(label);
    int64_t priority = json_int_at(pod, "spec", "priority");
    if (priority < 0 || priority >= 10000)
        return TIER_NONE;
    return by_thousand[priority / 1000];
}

struct pod_qos pod_qos_read(const json_t *pod)
{
    struct pod_qos qos = {
        .labelled = koord_qos_parse(json_text_at(pod, "metadata", "labels", LABEL_QOS)),
        .stated_tier = read_stated_tier(pod),
    };
    qos.effective = qos.labelled;
    if (qos.effective == QOS_NONE)
        qos.effective = koord_qos_from_kubernetes(pod);

    if (qos.stated_tier != TIER_NONE)
        qos.tier = qos.stated_tier;
    else if (qos.effective == QOS_BE)
        qos.tier = TIER_BATCH;
    else
        qos.tier = TIER_PROD;
    return qos;
}

static const struct state_type pod_qos_state = {.size = sizeof(struct pod_qos)};

static void read_pod(struct pod *pod, const json_t *object, UNUSED const struct settings *settings)
{
    struct pod_qos qos = pod_qos_read(object);
    if (qos.tier != TIER_PROD || qos.effective == QOS_LSE)
        *(struct pod_qos *)states_need(&pod->states, &pod_qos_state) = qos;
}

struct pod_qos pod_qos_of(const struct pod *pod)
{
    const struct pod_qos *stored = states_find(&pod->states, &pod_qos_state);
    if (stored)
        return *stored;
    return (struct pod_qos){.effective = QOS_LS, .tier = TIER_PROD};
}

const struct ledger_hooks colocation_ledger_hooks = {
    .pod_annotations = (const char *const[]){"koordinator.sh/*", NULL},
    .read_pod = read_pod,
};
