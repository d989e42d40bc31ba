#include "model/wishes.h"

#include "model/names.h"

#define WEIGHTS "hami.io/device-scoring-weights"

static void add_key(struct wishes *wishes, enum card_key key)
{
    size_t n = strlen((const char *)wishes->keys);
    if (!memchr(wishes->keys, key, n))
        wishes->keys[n] = (uint8_t)key;
}

/* HAMi's order. A single policy and a list of them break ties differently. */
static void read_card_policy(struct wishes *wishes, const struct strings *policy)
{
    bool single = policy->count == 1 && !strings_has(policy, "numa");
    bool binpack = strings_has(policy, "binpack");
    bool least_waste = strings_has(policy, "least-waste");
    wishes->by_links = strings_has(policy, "topology-aware");
    wishes->alone = strings_has(policy, "mutex");
    if (wishes->one_numa_node && !least_waste)
        add_key(wishes, single && binpack ? KEY_NUMA_LOW : KEY_NUMA_HIGH);
    for (size_t i = 0; i < policy->count; i++) {
        if (streq(policy->items[i], "binpack"))
            add_key(wishes, KEY_BINPACK);
        else if (streq(policy->items[i], "least-waste"))
            add_key(wishes, KEY_WASTE);
        else if (streq(policy->items[i], "spread"))
            add_key(wishes, KEY_SPREAD);
        else if (streq(policy->items[i], "numa"))
            add_key(wishes, KEY_NUMA_HIGH);
    }
    if (least_waste) {
        add_key(wishes, KEY_BINPACK);
        return;
    }
    if (!binpack && !strings_has(policy, "numa"))
        add_key(wishes, KEY_SPREAD);
    add_key(wishes, single ? KEY_NUMA_HIGH : KEY_INDEX_HIGH);
}

static int read_weights(struct wishes *wishes, const char *text, struct error *err)
{
    static const char *const keys[] = {"slot", "core", "memory"};
    int64_t weights[] = {-1, -1, -1};
    AUTO(strings) items = {0};
    strings_split(&items, text ? text : "slot=1,core=1,memory=1");
    for (size_t i = 0; i < items.count; i++) {
        char *value = items.items[i];
        const char *key = text_trim(strsep(&value, "="));
        for (size_t k = 0; value && k < LENGTH(keys); k++)
            if (streq(key, keys[k]))
                text_to_int(text_trim(value), 0, INT32_MAX, &weights[k]);
    }
    if (items.count != LENGTH(keys) || weights[0] < 0 || weights[1] < 0 || weights[2] < 0 ||
        weights[0] + weights[1] + weights[2] == 0)
        return error_set(err,
                         "invalid annotation " WEIGHTS " \"%.64s\": must be slot=A,core=B,memory=C "
                         "with integers of 0 or more, not all 0",
                         text ? text : "");
    wishes->slot_weight = (float)weights[0];
    wishes->core_weight = (float)weights[1];
    wishes->memory_weight = (float)weights[2];
    return 0;
}

int wishes_read(struct wishes *wishes, const json_t *annotations, const struct settings *settings,
                struct error *err)
{
    strings_split(&wishes->types, json_text_at(annotations, POD_TYPES));
    strings_split(&wishes->not_types, json_text_at(annotations, "nvidia.com/nouse-gputype"));
    strings_split(&wishes->uuids, json_text_at(annotations, "nvidia.com/use-gpuuuid"));
    strings_split(&wishes->not_uuids, json_text_at(annotations, "nvidia.com/nouse-gpuuuid"));
    set_string(&wishes->mode, json_text_at(annotations, POD_MODE));
    wishes->one_numa_node = text_is_true(json_text_at(annotations, "nvidia.com/numa-bind"));

    const char *node_policy = json_text_at(annotations, "hami.io/node-scheduler-policy");
    node_policy = node_policy ? node_policy : settings->node_policy;
    wishes->node_policy = streq(node_policy, "spread")        ? NODE_SPREAD
                          : streq(node_policy, "least-waste") ? NODE_LEAST_WASTE
                                                              : NODE_BINPACK;

    AUTO(strings) card_policy = {0};
    strings_split(&card_policy, json_text_at(annotations, "hami.io/gpu-scheduler-policy"));
    read_card_policy(wishes, card_policy.count ? &card_policy : &settings->card_policy);
    return read_weights(wishes, json_text_at(annotations, WEIGHTS), err);
}

static bool type_is_among(const char *type, const struct strings *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        if (strcasestr(type, parts->items[i]))
            return true;
    return false;
}

bool type_is_wanted(const char *type, const struct strings *types, const struct strings *not_types)
{
    return (!types->count || type_is_among(type, types)) && !type_is_among(type, not_types);
}

void wishes_done(struct wishes *wishes)
{
    strings_done(&wishes->types);
    strings_done(&wishes->not_types);
    strings_done(&wishes->uuids);
    strings_done(&wishes->not_uuids);
    set_string(&wishes->mode, NULL);
}
