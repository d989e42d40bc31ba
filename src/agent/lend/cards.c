#include <ctype.h>
#include <inttypes.h>

#include "agent/lend/lend.h"
#include "agent/usage.h"
#include "model/names.h"
#include "net/loop.h"

enum { IDLE_CHECK_MS = 1000, DEVICE_PAUSE_MS = 1000 };

static const struct json_shape own_device_shape[] = {
    SHAPE("metadata", KEEP("resourceVersion"), KEEP("labels")), KEEP("spec"), {0}};

/* Koordinator's agent writes amounts in this form, which it would otherwise put back. */
static json_t *mebibytes(int64_t count)
{
    return count && count % 1024 == 0 ? json_sprintf("%" PRId64 "Gi", count / 1024)
                                      : json_sprintf("%" PRId64 "Mi", count);
}

/* The cards on offer, then whatever else the Device lists. */
static json_t *list_devices(const struct lender *lender)
{
    const struct agent *agent = lender->agent;
    json_t *list = json_array();
    for (size_t i = 0; i < agent->cards.count; i++) {
        const struct card *card = &agent->cards.items[i];
        const struct gpu *gpu = gpus_find(&agent->gpus, card->uuid);
        if (gpu)
            json_array_append_new(
                list,
                json_pack("{ss ss si sb s{ss ss so}}", "type", "gpu", "id", card->uuid, "minor",
                          gpu->facts.minor, "health", card->healthy, "resources",
                          offered_names[KOORD_GPU_CORE], "100", offered_names[KOORD_GPU_RATIO],
                          "100", offered_names[KOORD_GPU_MEMORY],
                          mebibytes(gpu->facts.memory ? gpu->facts.memory : card->memory)));
    }
    for_each_json (entry, json_at(lender->device.object, "spec", "devices"))
        if (!streq(json_text_at(entry, "type"), "gpu"))
            json_array_append(list, entry);
    return list;
}

/* A label's value: "NVIDIA A100 80GB" becomes "A100-80GB". */
static json_t *as_label(const char *text)
{
    enum { MOST = 63 };
    AUTO_FREE char *copy = xstrndup(text + (text_starts(text, "NVIDIA ") ? 7 : 0), MOST);
    char *start = NULL, *end = NULL;
    for (char *at = copy; *at; at++) {
        if (isalnum((unsigned char)*at)) {
            start = start ? start : at;
            end = at + 1;
        } else if (*at != '.' && *at != '_') {
            *at = '-';
        }
    }
    return start ? json_stringn(start, (size_t)(end - start)) : json_null();
}

/* Null for a label that must not be there. */
static json_t *list_labels(const struct agent *agent)
{
    const struct gpu_facts *first = NULL;
    bool mixed = false;
    for (size_t i = 0; i < agent->cards.count; i++) {
        const struct gpu *gpu = gpus_find(&agent->gpus, agent->cards.items[i].uuid);
        first = first || !gpu ? first : &gpu->facts;
        mixed |= gpu && !streq(gpu->facts.name, first->name);
    }
    return json_pack("{so so so}", gpu_label_names[GPU_VENDOR], as_label(first ? "nvidia" : ""),
                     gpu_label_names[GPU_MODEL], as_label(first && !mixed ? first->name : ""),
                     gpu_label_names[GPU_DRIVER], as_label(first && !mixed ? first->driver : ""));
}

static void write_device(void *arg, struct work *work)
{
    struct lender *lender = arg;
    struct agent *agent = lender->agent;
    const json_t *old = lender->device.object;
    const char *uid = agent_subject(agent).uid, *key;
    AUTO_JSON *devices = list_devices(lender), *labels = list_labels(agent);
    json_t *value;
    void *next;
    json_object_foreach_safe (labels, next, key, value)
        if (streq(json_text_at(old, "metadata", "labels", key), json_string_value(value)))
            json_object_del(labels, key);
    bool same = json_array_size(devices) ? json_equal(devices, json_at(old, "spec", "devices"))
                                         : !json_array_size(json_at(old, "spec", "devices"));
    if (!agent->offered || !uid || !lender_is_node_agent(lender) ||
        !watch_is_synced(agent->pod_watch) || !watch_is_synced(lender->device.watch) ||
        watch_is_absent(lender->device.watch) || (same && !json_object_size(labels))) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf(DEVICES "/%s", agent->options.node);
    kube_write(&agent->kube, old ? "PATCH" : "POST", old ? path : DEVICES,
               json_pack("{ss ss s{ss sO* so* sO} s{sO}}", "apiVersion",
                         "scheduling.koordinator.sh/v1alpha1", "kind", "Device", "metadata", "name",
                         agent->options.node, "resourceVersion",
                         json_at(old, "metadata", "resourceVersion"), "ownerReferences",
                         old ? NULL : owned_by_node(agent->options.node, uid), "labels", labels,
                         "spec", "devices", devices),
               work_written, work);
}

/* The pause lets the list of cards settle, and keeps a rival writer from starting a storm. */
void lender_write_device(void *arg)
{
    struct lender *lender = arg;
    if (lender->device.watch)
        queue_add_after(lender->device_writer, lender->agent->options.node, DEVICE_PAUSE_MS);
}

json_t *lender_gpu_usage(void *arg, const char *uid)
{
    const struct agent *agent = ((const struct lender *)arg)->agent;
    AUTO_JSON *list = json_array();
    for (size_t i = 0; i < agent->cards.count; i++) {
        const struct gpu *gpu = gpus_find(&agent->gpus, agent->cards.items[i].uuid);
        const struct card_usage *usage = gpu ? usage_of_card(agent, gpu->facts.uuid) : NULL;
        if (!usage)
            continue;
        uint64_t bytes = uid ? 0 : usage->bytes, load = uid ? 0 : usage->load;
        for (size_t t = 0; uid && t < usage->n_tenants; t++) {
            bytes += streq(usage->tenants[t].uid, uid) ? usage->tenants[t].bytes : 0;
            load += streq(usage->tenants[t].uid, uid) ? usage->tenants[t].load : 0;
        }
        uint64_t ratio = gpu->facts.memory ? (bytes >> 20) * 100 / (uint64_t)gpu->facts.memory : 0;
        if (!uid || bytes || load)
            json_array_append_new(
                list, json_pack("{ss ss si s{so so so}}", "type", "gpu", "id", gpu->facts.uuid,
                                "minor", gpu->facts.minor, "resources",
                                offered_names[KOORD_GPU_CORE], json_sprintf("%" PRIu64, load),
                                offered_names[KOORD_GPU_MEMORY], json_sprintf("%" PRIu64, bytes),
                                offered_names[KOORD_GPU_RATIO], json_sprintf("%" PRIu64, ratio)));
    }
    return json_array_size(list) ? MOVE(list) : NULL;
}

static bool has_time_to_lend(const struct agent *agent, const char *uuid)
{
    if (agent->settings.memory_scaling > 1) /* the memory that a loan booked might not be there */
        return false;
    for (const struct resident *resident = agent->residents; resident; resident = resident->hh.next)
        if (grants_load(&resident->pod->grants, uuid, resident->pod->started).cores)
            return true;
    return false;
}

/* Takes the card's record out of `old`, or begins one. */
static struct idle_card carry_over(struct idle_card *old, size_t n_old, const char *uuid)
{
    for (size_t i = 0; i < n_old; i++)
        if (streq(old[i].uuid, uuid))
            return (struct idle_card){MOVE(old[i].uuid), old[i].offer};
    return (struct idle_card){.uuid = xstrdup(uuid)};
}

static void check_idle(void *arg)
{
    struct lender *lender = arg;
    struct agent *agent = lender->agent;
    AUTO_FREE struct idle_card *old = MOVE(lender->cards);
    size_t n_old = lender->n_cards;
    bool changed = false;
    lender->n_cards = 0;
    for (size_t i = 0; i < agent->cards.count; i++) {
        struct idle_card *card = APPEND(lender->cards, lender->n_cards);
        *card = carry_over(old, n_old, agent->cards.items[i].uuid);
        const struct card_usage *usage = usage_of_card(agent, card->uuid);
        changed |= idle_offer_update(&card->offer, usage ? &usage->lull : NULL,
                                     usage && has_time_to_lend(agent, card->uuid),
                                     lender->idle_wait, now_ms());
    }
    for (size_t i = 0; i < n_old; i++) {
        changed |= old[i].uuid && old[i].offer.offered;
        free(old[i].uuid);
    }
    if (changed)
        inventory_publish(agent);
    /* Most nodes have no driver, and need no watch. */
    if (agent->offered && !lender->device.watch)
        mirror_start(&lender->device, &agent->kube, DEVICES, agent->options.node, own_device_shape,
                     lender_write_device, lender);
    timer_set(lender->idle_check, IDLE_CHECK_MS);
}

void lender_annotate(void *arg, json_t *annotations)
{
    const struct lender *lender = arg;
    AUTO(buf) idle = {0};
    for (size_t i = 0; i < lender->n_cards; i++)
        if (lender->cards[i].offer.offered)
            buf_join(&idle, ",", lender->cards[i].uuid);
    json_object_set_new(annotations, NODE_IDLE, json_pack("s?", idle.data));
}

void lender_cards_start(struct lender *lender)
{
    lender->device_writer = queue_new("writing the Device", 1, write_device, lender);
    lender->idle_check = timer_new(check_idle, lender);
    timer_set(lender->idle_check, 0);
}
