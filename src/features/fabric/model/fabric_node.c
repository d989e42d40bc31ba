#include "features/fabric/model/fabric_node.h"

#include "base/quantity.h"
#include "core/cpu_memory.h"
#include "core/names.h"
#include "kube/condition.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/settings.h"

static int64_t amount(const json_t *list, const char *name)
{
    const char *text = json_text_at(list, name);
    struct error ignored;
    int64_t value = 0;
    if (text)
        quantity_parse_whole(text, 0, INT64_MAX / 1000, &value, &ignored);
    return value;
}

/* NVIDIA's plugin can give a card's replicas another name. */
static int64_t count_ids(const json_t *list, const char *resource)
{
    AUTO_FREE char *renamed = xprintf("%s.shared", resource);
    return amount(list, resource) + amount(list, renamed);
}

/* `pair` is KEY=VALUE. Every node matches an empty pair. */
static bool has_label(const json_t *labels, const char *pair)
{
    size_t length = strcspn(pair, "=");
    AUTO_FREE char *key = xstrndup(pair, length);
    return !pair[length] || streq(json_text_at(labels, key), pair + length + 1);
}

void fabric_node_read(struct fabric_node *fabric_node, const json_t *node,
                      const struct settings *settings, const char *inventory_label)
{
    const json_t *labels = json_at(node, "metadata", "labels");
    const json_t *annotations = json_at(node, "metadata", "annotations");
    const json_t *capacity = json_at(node, "status", "capacity");
    set_string(&fabric_node->name, json_text_at(node, "metadata", "name"));
    set_string(&fabric_node->uid, json_text_at(node, "metadata", "uid"));
    set_string(&fabric_node->version, json_text_at(node, "metadata", "resourceVersion"));
    set_string(&fabric_node->system_uuid, json_text_at(node, "status", "nodeInfo", "systemUUID"));
    set_string(&fabric_node->product, json_text_at(labels, NODE_PRODUCT));
    set_string(&fabric_node->reservation, json_text_at(labels, NODE_RESERVATION));
    set_string(&fabric_node->releases, json_text_at(annotations, NODE_RELEASE));
    for (size_t i = 0; i < N_DAEMONS; i++)
        set_string(&fabric_node->labels[i], json_text_at(labels, gpu_operator_daemons[i].label));
    fabric_node->may_use_inventory = has_label(labels, inventory_label);
    fabric_node->cordoned = json_is_true(json_at(node, "spec", "unschedulable"));
    fabric_node->ready = condition_is_true(node, "Ready");

    struct cpu_memory total = cpu_memory_read(capacity);
    fabric_node->capacity[CAPACITY_CPU] = total.cpu;
    fabric_node->capacity[CAPACITY_MEMORY] = total.memory;
    fabric_node->capacity[CAPACITY_STORAGE] = amount(capacity, "ephemeral-storage");
    fabric_node->capacity[CAPACITY_PODS] = amount(capacity, "pods");
    const char *resource = nvidia_settings(settings)->resources[RESOURCE_COUNT];
    fabric_node->count = count_ids(capacity, resource);
    fabric_node->usable = count_ids(json_at(node, "status", "allocatable"), resource);
    text_to_int(text_or(json_text_at(labels, NODE_REPLICAS), ""), 1, INT32_MAX,
                &fabric_node->replicas);

    struct error err;
    /* A malformed report counts as none, because the agent writes it again. */
    fabric_report_decode(&fabric_node->report, json_text_at(annotations, NODE_FABRIC_REPORT), &err);
    if (fabric_record_decode(&fabric_node->record, json_text_at(annotations, NODE_FABRIC_RECORD),
                             &err) < 0)
        fabric_node->fault = xprintf(NODE_FABRIC_RECORD ": %s", err.text);
}

void fabric_node_done(struct fabric_node *fabric_node)
{
    char *texts[] = {fabric_node->name,        fabric_node->uid,     fabric_node->version,
                     fabric_node->system_uuid, fabric_node->product, fabric_node->releases,
                     fabric_node->reservation, fabric_node->fault};
    for (size_t i = 0; i < LENGTH(texts); i++)
        free(texts[i]);
    for (size_t i = 0; i < N_DAEMONS; i++)
        free(fabric_node->labels[i]);
    fabric_record_done(&fabric_node->record);
    fabric_report_done(&fabric_node->report);
    *fabric_node = (struct fabric_node){0};
}

/* The new value of NODE_RELEASE. UUIDs that someone else put in the list stay. */
static json_t *list_releases(const struct fabric_node *fabric_node,
                             const struct fabric_record *next)
{
    AUTO(strings) old = {0};
    AUTO(buf) list = {0};
    strings_split(&old, fabric_node->releases);
    for (size_t i = 0; i < old.count; i++) {
        const struct attached_card *was =
            attached_cards_find(&fabric_node->record.cards, old.items[i]);
        const struct attached_card *is = attached_cards_find(&next->cards, old.items[i]);
        if (!(was && was->leaving) && !(is && is->leaving))
            buf_join(&list, ",", old.items[i]);
    }
    for_each_attached_card (card, &next->cards)
        if (card->leaving && card->uuid)
            buf_join(&list, ",", card->uuid);
    return json_pack("s?", list.data);
}

json_t *fabric_node_patch(const struct fabric_node *fabric_node, const struct fabric_record *next)
{
    const struct fabric_change *was = &fabric_node->record.change, *is = &next->change;
    json_t *labels = json_object();
    if (is->step || (was->step && streq(fabric_node->reservation, was->reservation)))
        json_object_set_new(labels, NODE_RESERVATION, json_pack("s?", is->reservation));
    for (size_t i = 0; i < N_DAEMONS; i++) {
        if (is->labels[i] && !was->labels[i])
            json_object_set_new(labels, gpu_operator_daemons[i].label, json_string("false"));
        /* A label that someone has changed in the meantime is not restored. */
        if (!is->labels[i] && was->labels[i] && streq(fabric_node->labels[i], "false"))
            json_object_set_new(labels, gpu_operator_daemons[i].label, json_string(was->labels[i]));
    }
    AUTO_FREE char *text = fabric_record_encode(next);
    json_t *annotations = json_pack("{ss? so}", NODE_FABRIC_RECORD, text, NODE_RELEASE,
                                    list_releases(fabric_node, next));
    json_t *metadata = json_pack("{ss? so so}", "resourceVersion", fabric_node->version, "labels",
                                 labels, "annotations", annotations);
    json_t *patch = json_pack("{so}", "metadata", metadata);
    if (is->cordoned && !was->cordoned)
        json_object_set_new(patch, "spec", json_pack("{sb}", "unschedulable", true));
    else if (!is->cordoned && was->cordoned)
        json_object_set_new(patch, "spec", json_pack("{sn}", "unschedulable"));
    return patch;
}
