#include "features/autoscale/model/node_groups.h"

#include "base/hash.h"
#include "base/quantity.h"
#include "sched/eligible.h"
#include "vendor/nvidia/public/settings.h"

#define CONFIG_KEY "config.json"

enum { MOST_GROUPS = 32, MOST_NODES = 5000, LONGEST_NAME = 40, LONGEST_WAIT_SECONDS = 86400 };

static int read_number(const json_t *object, const char *key, int32_t least, int32_t most,
                       int32_t *ret, struct error *err)
{
    const json_t *value = json_at(object, key);
    json_int_t number = json_integer_value(value);
    if (!json_is_integer(value) || number < least || number > most)
        return error_set(err, "%s: must be an integer between %d and %d", key, least, most);
    *ret = (int32_t)number;
    return 0;
}

static int read_milli(const json_t *object, const char *key, int64_t *ret, struct error *err)
{
    AUTO_FREE char *made = NULL;
    const char *text = quantity_text(json_at(object, key), &made);
    if (text && quantity_parse_milli(text, ret, err) < 0)
        return error_wrap(err, "%s", key);
    if (!text || *ret <= 0)
        return error_set(err, "%s: must be a quantity above 0", key);
    return 0;
}

/* It becomes a label's value, and part of a pod's name. */
static bool is_group_name(const char *name)
{
    size_t length = strlen(name);
    return length && length <= LONGEST_NAME && name[0] != '-' && name[length - 1] != '-' &&
           strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-") == length;
}

static int read_labels(struct node_group *group, const json_t *object, struct error *err)
{
    json_t *selector = json_at(object, "nodeSelector"), *taints = json_at(object, "taints");
    if (!json_object_size(selector))
        return error_set(err, "nodeSelector: must name at least one label");
    for_each_json (taint, taints)
        if (!json_text_at(taint, "key") || !json_text_at(taint, "effect"))
            return error_set(err, "taints: each needs a key and an effect");
    AUTO_JSON *labels = json_pack("{ss}", "kubernetes.io/os", "linux");
    json_object_update(labels, json_at(object, "labels"));
    json_object_update(labels, selector);
    AUTO_JSON *node =
        json_pack("{s{sO} s{sO*}}", "metadata", "labels", labels, "spec", "taints", taints);
    group->selectable = json_write(node);
    group->selector = json_incref(selector);
    group->taints = json_incref(taints);
    return 0;
}

static int read_group(struct node_group *group, const json_t *object, struct error *err)
{
    group->name = xstrdup(text_or(json_text_at(object, "name"), ""));
    group->model = xstrdup(text_or(json_text_at(object, "model"), ""));
    if (!is_group_name(group->name))
        return error_set(err, "name: must be 1 to %d of a-z, 0-9 and inner dashes", LONGEST_NAME);
    if (!*group->model)
        return error_set(err, "model: must be the cards' name, as `kerf status` shows it");
    if (read_number(object, "cards", 1, MAX_DEVICES, &group->cards, err) < 0 ||
        read_number(object, "cardMemory", 1, MAX_MEMORY, &group->card_memory, err) < 0 ||
        read_number(object, "maxNodes", 0, MOST_NODES, &group->max_nodes, err) < 0 ||
        read_milli(object, "cpu", &group->cpu_memory.cpu, err) < 0 ||
        read_milli(object, "memory", &group->cpu_memory.memory, err) < 0)
        return -1;
    group->cpu_memory.memory /= 1000;
    AUTO_FREE char *text = json_write(object);
    group->fingerprint = hash_text_stable(0, text);
    return read_labels(group, object, err);
}

static int read_groups(struct autoscale_config *config, const json_t *list, struct error *err)
{
    if (!json_is_array(list) || json_array_size(list) > MOST_GROUPS)
        return error_set(err, "nodeGroups: must be a list of at most %d", MOST_GROUPS);
    for_each_json (object, list) {
        struct node_group *group = APPEND(config->groups, config->n_groups);
        if (read_group(group, object, err) < 0)
            return error_wrap(err, "nodeGroups[%zu]", config->n_groups - 1);
        for (const struct node_group *other = config->groups; other < group; other++)
            if (streq(other->name, group->name))
                return error_set(err, "nodeGroups: %s is named twice", group->name);
    }
    return 0;
}

static int read_config(struct autoscale_config *config, const char *text, struct error *err)
{
    AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
    int32_t seconds;
    if (!object || read_number(object, "afterSeconds", 0, LONGEST_WAIT_SECONDS, &seconds, err) < 0)
        return -1;
    config->after_ms = INT64_C(1000) * seconds;
    config->image = xstrdup(text_or(json_text_at(object, "image"), ""));
    if (!*config->image)
        return error_set(err, "image: must be given");
    return read_groups(config, json_at(object, "nodeGroups"), err);
}

int autoscale_config_read(struct autoscale_config *ret, const json_t *config_map, struct error *err)
{
    if (read_config(ret, text_or(json_text_at(config_map, "data", CONFIG_KEY), ""), err) == 0)
        return 0;
    autoscale_config_done(ret);
    return error_wrap(err, "ConfigMap " AUTOSCALE_CONFIG_MAP ": " CONFIG_KEY);
}

void autoscale_config_done(struct autoscale_config *config)
{
    for (size_t i = 0; i < config->n_groups; i++) {
        struct node_group *group = &config->groups[i];
        free(group->name);
        free(group->selectable);
        free(group->model);
        json_decref(group->selector);
        json_decref(group->taints);
    }
    free(config->groups);
    free(config->image);
    *config = (struct autoscale_config){0};
}

const struct node_group *node_group_of(const struct autoscale_config *config,
                                       const struct node *node)
{
    struct error ignored; /* the ledger wrote the text */
    const char *text = text_or(node->selectable, "{}");
    AUTO_JSON *object = json_read_stored(text, strlen(text), NULL, &ignored);
    for (size_t i = 0; i < config->n_groups; i++) {
        AUTO_JSON *spec = json_pack("{sO}", "nodeSelector", config->groups[i].selector);
        if (pod_selects_node(spec, node->name, json_at(object, "metadata", "labels")))
            return &config->groups[i];
    }
    return NULL;
}

void node_group_resources(const struct node_group *group, const struct settings *settings,
                          struct node_resources *ret)
{
    const struct nvidia_settings *nvidia = nvidia_settings(settings);
    struct devices *cards = resources_need_devices(ret, share_kind());
    for (int32_t i = 0; i < group->cards; i++) {
        AUTO_FREE char *uuid = xprintf("new card %d", i);
        devices_add(cards, (struct device){.uuid = uuid,
                                           .type = group->model,
                                           .index = i,
                                           .slots = (int32_t)nvidia->split_count,
                                           .memory = group->card_memory,
                                           .cores = (int32_t)(100 * nvidia->core_scaling),
                                           .healthy = true});
    }
    ret->managed = true;
    ret->device_ids = devices_healthy_slots(cards);
    ret->cpu_memory = group->cpu_memory;
}

bool node_is_occupied(const struct node *node)
{
    for (const struct allocation *each = node->allocations; each; each = each->next)
        if (pod_occupies_node(each->info->pod))
            return true;
    return false;
}
