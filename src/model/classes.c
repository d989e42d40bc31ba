#include "model/classes.h"

#include "model/host.h"
#include "model/request.h"

static const char *const qos_names[] = {"", "LSE", "LSR", "LS", "BE", "SYSTEM"};
static const char *const tier_names[] = {"", "koord-prod", "koord-mid", "koord-batch",
                                         "koord-free"};

static int find(const char *const *names, size_t count, const char *name)
{
    while (--count && !streq(names[count], name))
        ;
    return (int)count;
}

enum qos qos_parse(const char *name)
{
    return find(qos_names, LENGTH(qos_names), name);
}

enum tier tier_parse(const char *name)
{
    return find(tier_names, LENGTH(tier_names), name);
}

const char *qos_name(enum qos qos)
{
    return qos_names[qos];
}

const char *tier_name(enum tier tier)
{
    return tier_names[tier];
}

/* A pod that is being admitted has no status yet. */
enum qos qos_of_kubernetes(const json_t *pod)
{
    const char *name = json_text_at(pod, "status", "qosClass");
    if (name && *name)
        return streq(name, "Guaranteed") ? QOS_LSR : streq(name, "BestEffort") ? QOS_BE : QOS_LS;
    bool any = false, all = true;
    for (struct container_walk walk = {.spec = json_at(pod, "spec")}; container_next(&walk);) {
        struct host asked = host_read(json_at(walk.container, "resources", "requests"));
        struct host limit = host_read(json_at(walk.container, "resources", "limits"));
        any |= asked.cpu || asked.memory || limit.cpu || limit.memory;
        all &= limit.cpu && limit.memory && (!asked.cpu || asked.cpu == limit.cpu) &&
               (!asked.memory || asked.memory == limit.memory);
    }
    return !any ? QOS_BE : all ? QOS_LSR : QOS_LS;
}

static enum tier tier_of_priority(int64_t priority)
{
    static const enum tier by_thousand[10] = {
        [9] = TIER_PROD, [7] = TIER_MID, [5] = TIER_BATCH, [3] = TIER_FREE};
    return priority >= 0 && priority < 10000 ? by_thousand[priority / 1000] : TIER_NONE;
}

struct classes classes_read(const json_t *pod)
{
    const char *label = json_text_at(pod, "metadata", "labels", LABEL_TIER);
    enum qos labelled = qos_parse(json_text_at(pod, "metadata", "labels", LABEL_QOS));
    enum qos qos = labelled ? labelled : qos_of_kubernetes(pod);
    enum tier stated =
        label ? tier_parse(label) : tier_of_priority(json_int_at(pod, "spec", "priority"));
    return (struct classes){labelled, stated, qos,
                            stated          ? stated
                            : qos == QOS_BE ? TIER_BATCH
                                            : TIER_PROD};
}
