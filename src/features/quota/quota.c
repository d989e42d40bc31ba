#include "features/quota/quota.h"

#include <assert.h>
#include <inttypes.h>
#include <utlist.h>

#include "base/quantity.h"
#include "vendor/nvidia/public/geometry.h"
#include "vendor/nvidia/public/settings.h"

#define REASON_OVER_QUOTA "ResourceQuotaNotFit"
#define REASON_SPEC_QUOTA "ResourceQuotaCountsSpecs"

struct quota_state {
    struct namespace_info *namespaces;
    uint64_t last_lifted; /* the latest generation of any namespace that has been dropped */
};

static void drop_quota(struct namespace_info *namespace, struct quota *quota)
{
    LL_DELETE(namespace->quotas, quota);
    free(quota->name);
    free(quota);
}

static void drop_namespace(struct quota_state *state, struct namespace_info *namespace)
{
    HASH_DEL(state->namespaces, namespace);
    while (namespace->quotas)
        drop_quota(namespace, namespace->quotas);
    free(namespace->name);
    free(namespace);
}

static void quota_state_done(void *arg)
{
    struct quota_state *state = arg;
    struct namespace_info *namespace, *next;
    HASH_ITER (hh, state->namespaces, namespace, next)
        drop_namespace(state, namespace);
}

static const struct state_type quota_state_type = {.size = sizeof(struct quota_state),
                                                   .done = quota_state_done};

const struct namespace_info *quota_namespaces(const struct ledger *ledger)
{
    const struct quota_state *state = states_find(&ledger->states, &quota_state_type);
    if (!state)
        return NULL;
    return state->namespaces;
}

const struct namespace_info *quota_namespace(const struct ledger *ledger, const char *name)
{
    const struct namespace_info *all = quota_namespaces(ledger), *found;
    HASH_FIND_STR(all, name, found);
    return found;
}

static struct namespace_info *need_namespace(struct ledger *ledger, const char *name)
{
    struct quota_state *state = states_need(&ledger->states, &quota_state_type);
    struct namespace_info *namespace;
    HASH_FIND_STR(state->namespaces, name, namespace);
    if (!namespace) {
        namespace = NEW(namespace_info);
        namespace->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, state->namespaces, namespace->name, strlen(name), namespace);
    }
    return namespace;
}

struct device_amounts quota_limit(const struct namespace_info *namespace)
{
    struct device_amounts limit = NO_LIMIT;
    if (!namespace)
        return limit;
    for (const struct quota *quota = namespace->quotas; quota; quota = quota->next) {
        limit.memory = min64(limit.memory, quota->limit.memory);
        limit.cores = min64(limit.cores, quota->limit.cores);
    }
    return limit;
}

struct device_amounts quota_left(const struct namespace_info *namespace)
{
    struct device_amounts left = quota_limit(namespace);
    if (namespace && left.memory != UNLIMITED)
        left.memory -= namespace->used.memory;
    if (namespace && left.cores != UNLIMITED)
        left.cores -= namespace->used.cores;
    return left;
}

/* May free the namespace. Pods that its last quota held back are then found by `last_lifted`. */
static void note_change(struct ledger *ledger, struct namespace_info *namespace,
                        struct device_amounts left_before)
{
    struct device_amounts left = quota_left(namespace);
    if (left.memory > left_before.memory || left.cores > left_before.cores)
        ledger_note_gain(ledger, &namespace->generation);
    if (namespace->quotas || namespace->used.slots)
        return;
    struct quota_state *state = states_need(&ledger->states, &quota_state_type);
    if (namespace->generation > state->last_lifted)
        state->last_lifted = namespace->generation;
    drop_namespace(state, namespace);
}

int64_t quota_partition_memory(const struct scalar_resources *scalars)
{
    int64_t memory = 0;
    for (size_t i = 0; i < scalars->count; i++)
        memory +=
            resource_partition_size(scalars->items[i].resource).memory * scalars->items[i].count;
    return memory;
}

/* The MiB that a pod's slices have added to its namespace. */
static const struct state_type partitions_charged = {.size = sizeof(int64_t)};

/* What a pod's slices count now, less what they did. A slice's cores are its own, and count none.
 */
static struct device_amounts recharge_partitions(struct pod_info *info)
{
    if (!info->pod->scalars.count || info->pod->is_placeholder)
        return (struct device_amounts){0};
    int64_t *charged = states_need(&info->states, &partitions_charged), was = *charged;
    *charged = 0;
    if (pod_counted_allocation(info))
        *charged = quota_partition_memory(&info->pod->scalars);
    return (struct device_amounts){(*charged > 0) - (was > 0), *charged - was, 0};
}

static void allocation_changed(struct ledger *ledger, struct pod_info *info,
                               struct device_amounts was)
{
    struct device_amounts change = recharge_partitions(info);
    device_amounts_add(&change, info->shares);
    device_amounts_add(&change, (struct device_amounts){-was.slots, -was.memory, -was.cores});
    if (device_amounts_equal(change, (struct device_amounts){0}))
        return;
    struct namespace_info *namespace = need_namespace(ledger, info->pod->namespace);
    struct device_amounts left_before = quota_left(namespace);
    device_amounts_add(&namespace->used, change);
    assert(namespace->used.slots >= 0);
    note_change(ledger, namespace, left_before);
}

static int64_t read_limit(const json_t *object, const char *resource, int64_t factor)
{
    AUTO_FREE char *key = xprintf("limits.%s", resource);
    const char *text = json_text_at(object, "spec", "hard", key);
    struct error ignored;
    int64_t milli;
    if (!text || quantity_parse_milli(text, &milli, &ignored) < 0 ||
        milli / 1000 > UNLIMITED / factor)
        return UNLIMITED;
    return max64(milli, 0) / 1000 * factor;
}

static bool counts_specs(const json_t *object, const struct settings *settings)
{
    for (int i = RESOURCE_MEMORY; i < N_RESOURCES; i++) {
        AUTO_FREE char *key = xprintf("requests.%s", nvidia_settings(settings)->resources[i]);
        if (json_at(object, "spec", "hard", key))
            return true;
    }
    return false;
}

static void put_quota(struct ledger *ledger, const char *namespace_name, const char *name,
                      const json_t *object, const struct settings *settings)
{
    struct namespace_info *namespace = need_namespace(ledger, namespace_name);
    struct device_amounts left_before = quota_left(namespace);
    struct quota *quota = namespace->quotas;
    while (quota && !streq(quota->name, name))
        quota = quota->next;
    if (quota)
        drop_quota(namespace, quota);

    struct device_amounts limit = {
        .slots = UNLIMITED,
        .memory = read_limit(object, nvidia_settings(settings)->resources[RESOURCE_MEMORY],
                             nvidia_settings(settings)->memory_factor),
        .cores = read_limit(object, nvidia_settings(settings)->resources[RESOURCE_CORES], 1)};
    bool by_specs = counts_specs(object, settings);
    if (by_specs || !device_amounts_equal(limit, NO_LIMIT)) {
        quota = NEW(quota);
        *quota = (struct quota){.name = xstrdup(name), .limit = limit, .counts_specs = by_specs};
        LL_PREPEND(namespace->quotas, quota);
    }
    note_change(ledger, namespace, left_before);
}

static const struct field_mask quota_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("resourceVersion")),
    KEEP_IN("spec", KEEP("hard")),
    {0},
};

const struct ledger_hooks quota_ledger_hooks = {
    .sources =
        (const struct ledger_source[]){{"/api/v1/resourcequotas", quota_mask, .put = put_quota},
                                       {0}},
    .allocation_changed = allocation_changed,
};

/* The MiB that the pod's slices would add. One that stands in for a bound pod adds none. */
static int64_t partition_memory_wanted(const struct cycle *cycle)
{
    if (!cycle->pod->scalars.count)
        return 0;
    const struct pod_info *real = ledger_pod(cycle->ledger, cycle->pod->uid);
    if (real && pod_counted_allocation(real))
        return 0;
    return quota_partition_memory(&cycle->pod->scalars);
}

/* The pod's own assumed allocation does not count against it. */
static void pre_filter(struct cycle *cycle)
{
    const struct namespace_info *namespace = quota_namespace(cycle->ledger, cycle->pod->namespace);
    if (namespace && cycle->pod->outgrows_spec)
        for (const struct quota *quota = namespace->quotas; quota; quota = quota->next)
            if (quota->counts_specs)
                cycle->terms.blocked = REASON_SPEC_QUOTA;
    struct device_amounts left = quota_left(namespace);
    struct device_amounts *limit = &cycle->terms.limit;
    if (left.memory != UNLIMITED) {
        int64_t wanted = partition_memory_wanted(cycle);
        if (wanted && wanted > left.memory)
            cycle->terms.blocked = REASON_OVER_QUOTA;
        limit->memory = min64(limit->memory, left.memory - wanted + cycle->info->shares.memory);
    }
    if (left.cores != UNLIMITED)
        limit->cores = min64(limit->cores, left.cores + cycle->info->shares.cores);
}

static uint64_t eased_at(const struct ledger *ledger, const struct pod *pod)
{
    const struct quota_state *state = states_find(&ledger->states, &quota_state_type);
    if (!state)
        return 0;
    const struct namespace_info *namespace = quota_namespace(ledger, pod->namespace);
    if (namespace && namespace->generation > state->last_lifted)
        return namespace->generation;
    return state->last_lifted;
}

static char *explain(const struct cycle *cycle)
{
    if (streq(cycle->terms.blocked, REASON_SPEC_QUOTA))
        return xstrdup("a quota of its namespace has `requests.` keys, which count only what pods' "
                       "specs say, so no share may grow beyond that (" REASON_SPEC_QUOTA ")");
    if (!streq(cycle->terms.blocked, REASON_OVER_QUOTA))
        return NULL;
    struct device_amounts left = quota_left(quota_namespace(cycle->ledger, cycle->pod->namespace));
    return xprintf("its slices count %" PRId64 " MiB, and its namespace's quota has %" PRId64
                   " MiB left (" REASON_OVER_QUOTA ")",
                   partition_memory_wanted(cycle), max64(left.memory, 0));
}

static bool exceeds(struct device_amounts wanted, struct device_amounts used,
                    struct device_amounts limit)
{
    return (wanted.memory && used.memory + wanted.memory > limit.memory) ||
           (wanted.cores && used.cores + wanted.cores > limit.cores);
}

static struct blocking_limit find_limit(const struct cycle *cycle, struct least_amounts least)
{
    const struct namespace_info *namespace = quota_namespace(cycle->ledger, cycle->pod->namespace);
    struct blocking_limit found = {.kind = "ResourceQuota"};
    if (!namespace)
        return found;
    least.now.memory += partition_memory_wanted(cycle);
    least.ever.memory += partition_memory_wanted(cycle);
    for (const struct quota *quota = namespace->quotas; quota && !found.is_too_low;
         quota = quota->next) {
        found.is_too_low = exceeds(least.ever, (struct device_amounts){0}, quota->limit);
        if (found.is_too_low || exceeds(least.now, namespace->used, quota->limit))
            set_string(&found.name, quota->name);
    }
    return found;
}

const struct sched_plugin quota_plugin = {
    .pre_filter = pre_filter, .eased_at = eased_at, .explain = explain, .find_limit = find_limit};
