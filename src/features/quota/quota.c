#include "features/quota/quota.h"

#include <assert.h>
#include <utlist.h>

#include "base/quantity.h"
#include "vendor/nvidia/public/settings.h"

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

static void shares_changed(struct ledger *ledger, const char *name, struct device_amounts was,
                           struct device_amounts now)
{
    struct namespace_info *namespace = need_namespace(ledger, name);
    struct device_amounts left_before = quota_left(namespace);
    namespace->used.slots += now.slots - was.slots;
    namespace->used.memory += now.memory - was.memory;
    namespace->used.cores += now.cores - was.cores;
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
    if (!device_amounts_equal(limit, NO_LIMIT)) {
        quota = NEW(quota);
        *quota = (struct quota){.name = xstrdup(name), .limit = limit};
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
        (const struct ledger_source[]){{"/api/v1/resourcequotas", quota_mask, put_quota}, {0}},
    .shares_changed = shares_changed,
};

/* The pod's own assumed allocation does not count against it. */
static void pre_filter(struct cycle *cycle)
{
    struct device_amounts left = quota_left(quota_namespace(cycle->ledger, cycle->pod->namespace));
    struct device_amounts *limit = &cycle->terms.limit;
    if (left.memory != UNLIMITED)
        limit->memory = min64(limit->memory, left.memory + cycle->info->shares.memory);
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

const struct sched_plugin quota_plugin = {.pre_filter = pre_filter, .eased_at = eased_at};
