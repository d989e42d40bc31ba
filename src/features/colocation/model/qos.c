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

int32_t koord_tier_priority(enum koord_tier tier)
{
    static const int32_t priorities[] = {0, 9000, 7000, 5000, 3000};
    assert(tier < LENGTH(priorities));
    return priorities[tier];
}

/* The class that a container's resources, or a pod's own, would give by themselves. */
static enum koord_qos qos_of_amounts(const json_t *resources)
{
    struct cpu_memory request = cpu_memory_read(json_at(resources, "requests"));
    struct cpu_memory limit = cpu_memory_read(json_at(resources, "limits"));
    if (!request.cpu && !request.memory && !limit.cpu && !limit.memory)
        return QOS_BE;
    if (limit.cpu && limit.memory && (!request.cpu || request.cpu == limit.cpu) &&
        (!request.memory || request.memory == limit.memory))
        return QOS_LSR;
    return QOS_LS;
}

/* Works out Kubernetes' QoS class from the pod's own resources, or else from its containers'. */
static enum koord_qos qos_from_resources(const json_t *spec)
{
    enum koord_qos qos = qos_of_amounts(json_at(spec, "resources"));
    if (qos != QOS_BE)
        return qos;
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        enum koord_qos own = qos_of_amounts(json_at(walk.container, "resources"));
        if (walk.position && own != qos)
            return QOS_LS;
        qos = own;
    }
    return qos;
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
    const char *label = json_text_at(pod, "metadata", "labels", LABEL_TIER);
    if (label)
        return koord_tier_parse(label);
    int64_t priority = json_int_at(pod, "spec", "priority");
    for (enum koord_tier tier = TIER_PROD; tier <= TIER_FREE; tier++)
        if (priority >= koord_tier_priority(tier) && priority < koord_tier_priority(tier) + 1000)
            return tier;
    return TIER_NONE;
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
