#include "agent/cdi.h"
#include "agent/parts.h"
#include "base/log.h"
#include "kube/queue.h"
#include "model/names.h"
#include "model/offer.h"

static const struct json_shape own_node_shape[] = {
    SHAPE("metadata", KEEP("uid"), KEEP("resourceVersion"), KEEP("labels"), KEEP("annotations")),
    SHAPE("status", KEEP("addresses"), KEEP("daemonEndpoints"), KEEP("capacity"),
          KEEP("allocatable")),
    {0},
};

bool inventory_hides(const struct agent *agent, const struct gpu *gpu)
{
    AUTO_FREE char *index = xprintf("%td", gpu - agent->gpus.items);
    return strings_has(&agent->settings.hidden_uuids, gpu->facts.uuid) ||
           strings_has(&agent->settings.hidden_indexes, index);
}

/* Why a card is not offered at all, or NULL. */
static const char *why_left_out(const struct agent *agent, unsigned index)
{
    const struct settings *settings = &agent->settings;
    const struct gpu *gpu = &agent->gpus.items[index];
    if (inventory_hides(agent, gpu))
        return "filterDevices names it";
    if (!*gpu->facts.uuid || gpus_find(&agent->gpus, gpu->facts.uuid) != gpu)
        return "it has not answered";
    for_each_agent_part (agent, withholds) {
        const char *why = part->withholds(state, gpu);
        if (why)
            return why;
    }
    if (gpu->facts.mig)
        return "it is in MIG mode";
    if (!gpu->facts.memory && !settings->fallback_memory)
        return "it does not report its memory, and preConfiguredDeviceMemory is not set";
    return NULL;
}

static void add_card(const struct agent *agent, unsigned index, struct cards *cards)
{
    const struct settings *settings = &agent->settings;
    const struct gpu *gpu = &agent->gpus.items[index];
    const char *name = gpu->facts.name;
    AUTO_FREE char *uuid = xstrdup(gpu->facts.uuid);
    AUTO_FREE char *type = xprintf("%s%s", text_starts(name, "NVIDIA") ? "" : "NVIDIA-", name);
    int64_t memory =
        gpu->facts.memory ? min64(gpu->facts.memory, MAX_MEMORY) : settings->fallback_memory;
    cards_add(cards, (struct card){.uuid = uuid,
                                   .type = type,
                                   .index = (int32_t)index,
                                   .numa = (int32_t)max64(gpu->facts.numa, 0),
                                   .slots = (int32_t)settings->split_count,
                                   .memory = (int32_t)((double)memory * settings->memory_scaling),
                                   .cores = (int32_t)(settings->core_scaling * 100),
                                   .healthy = gpu_is_healthy(gpu)});
}

static Dp__DeviceList *list_devices(const struct agent *agent)
{
    Dp__DeviceList *list = message_new(&dp__device_list__descriptor);
    for (size_t i = 0; i < agent->cards.count; i++) {
        const struct card *card = &agent->cards.items[i];
        int numa = agent->settings.numa_topology ? agent->gpus.items[card->index].facts.numa : -1;
        for (int slot = 0; slot < card->slots; slot++) {
            AUTO_FREE char *id = xprintf("%s-%d", card->uuid, slot);
            device_list_add(list, id, card->healthy, numa);
        }
    }
    return list;
}

/* Only a list that differs is sent, so the true one follows one with a device that nobody can get.
 */
void inventory_prod_kubelet(void *arg)
{
    struct agent *agent = arg;
    if (!plugin_is_linked(agent->plugin))
        return;
    Dp__DeviceList *list = list_devices(agent);
    device_list_add(list, NO_DEVICE, false, -1);
    plugin_set_devices(agent->plugin, list);
    plugin_set_devices(agent->plugin, list_devices(agent));
}

static void log_cards(const struct agent *agent)
{
    for (unsigned i = 0; i < agent->gpus.count; i++) {
        const struct gpu *gpu = &agent->gpus.items[i];
        const char *why = why_left_out(agent, i);
        log_info("card %u: %s, %s: %s%s", i, gpu->facts.uuid, gpu->facts.name,
                 why                   ? "not offered: "
                 : gpu_is_healthy(gpu) ? "offered"
                                       : "unhealthy",
                 why ? why : "");
    }
}

static bool is_closed(const struct agent *agent, const char *uuid)
{
    bool closed = strings_has(&agent->foreign, uuid);
    for_each_agent_part (agent, closes)
        closed |= part->closes(state, uuid);
    return closed;
}

static void annotate_cards(const struct agent *agent, json_t *wanted)
{
    AUTO_FREE char *cards = cards_encode(&agent->cards);
    AUTO_JSON *taken = json_copy(agent->outside);
    for (const struct card *card = agent->cards.items;
         card && card < agent->cards.items + agent->cards.count; card++)
        if (is_closed(agent, card->uuid))
            json_object_set_new(taken, card->uuid, json_integer(card->memory));
    AUTO_FREE char *outside = json_object_size(taken) ? json_write(taken) : NULL;
    json_object_update_new(wanted, json_pack("{ss ss ss?}", NODE_CARDS, cards, NODE_AGENT,
                                             KERF_VERSION, NODE_OUTSIDE, outside));
    if (!agent->link_survey)
        json_object_set_new(wanted, NODE_LINKS, json_pack("s?", agent->links));
}

/* Runs again whenever the Node changes, so an annotation that was lost or edited is put back. */
static void publish(void *arg, struct work *work)
{
    struct agent *agent = arg;
    AUTO_JSON *changes = json_object();
    if (agent->plugin)
        annotate_cards(agent, changes);
    for_each_agent_part (agent, annotate)
        part->annotate(state, changes);
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (changes, next, key, value)
        if (streq(json_text_at(agent->node.object, "metadata", "annotations", key),
                  json_string_value(value)))
            json_object_del(changes, key);
    agent->published |= agent->plugin && !json_object_size(changes);
    if (!json_object_size(changes) || !agent->node.object) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", agent->options.node);
    kube_write(&agent->kube, "PATCH", path,
               json_pack("{s{sO}}", "metadata", "annotations", changes), work_written, work);
}

void inventory_publish(struct agent *agent)
{
    if (!agent->publisher)
        agent->publisher = queue_new("publishing the cards of", 1, publish, agent);
    queue_add(agent->publisher, agent->options.node);
}

void inventory_update(struct agent *agent)
{
    if (!agent->plugin)
        return;
    AUTO(cards) cards = {0};
    for (unsigned i = 0; i < agent->gpus.count; i++)
        if (!why_left_out(agent, i))
            add_card(agent, i, &cards);
    if (agent->offered && cards_equal(&cards, &agent->cards))
        return;
    agent->offered = true;
    struct cards old = agent->cards;
    agent->cards = cards;
    cards = old;
    log_cards(agent);
    cdi_refresh(agent); /* the folder is emptied at boot, and kubelet then asks nothing again */
    plugin_set_devices(agent->plugin, list_devices(agent));
    links_refresh(agent);
    inventory_publish(agent);
}

static void cards_changed(void *arg)
{
    struct agent *agent = arg;
    cdi_follow_operator(agent);
    for_each_agent_part (agent, cards_changed)
        if (agent->in_charge)
            part->cards_changed(state);
    inventory_update(agent);
}

static void health_changed(void *arg, unsigned index)
{
    struct agent *agent = arg;
    const struct gpu *gpu = &agent->gpus.items[index];
    const char *uuid = *gpu->facts.uuid ? gpu->facts.uuid : "UUID unknown";
    if (gpu_is_healthy(gpu))
        event_raise(&agent->kube, agent_subject(agent), false, "CardHealthy",
                    "card %u (%s) checks out clean again", index, uuid);
    else
        event_raise(&agent->kube, agent_subject(agent), true, "CardUnhealthy",
                    "card %u (%s) is withdrawn: %s", index, uuid, gpu->trouble.text);
}

void agent_set_outside(struct agent *agent, const char *uuid, int64_t memory)
{
    if (json_int_at(agent->outside, uuid) == memory)
        return;
    if (memory)
        json_object_set_new(agent->outside, uuid, json_integer(memory));
    else
        json_object_del(agent->outside, uuid);
    if (agent->plugin)
        inventory_publish(agent);
}

/* NVML holds the kernel's modules, so it is not loaded while the Node asks for them to be free. */
static void follow_driver_upgrade(struct agent *agent)
{
    const char *label = driver_upgrade_label(json_at(agent->node.object, "metadata", "labels"));
    bool loaded = agent->gpus.tick;
    struct error *why = &agent->gpus.no_driver;
    if (label && loaded && !agent->stopping_since) {
        event_raise(&agent->kube, agent_subject(agent), false, "DriverUpgrade",
                    "letting go of the driver while the node has the label %s", label);
        agent_start_again(agent);
    } else if (label && !*why->text) {
        error_write(why, "the label %s says that the driver is being upgraded", label);
        log_info("%s", why->text);
    } else if (!label && !loaded) {
        *why = (struct error){0};
        gpus_start(&agent->gpus);
    }
}

static void node_changed(void *arg)
{
    struct agent *agent = arg;
    if (!agent->node.object)
        log_warn("waiting for the Node %s, which does not exist", agent->options.node);
    else
        follow_driver_upgrade(agent);
    for_each_agent_part (agent, node_changed)
        if (agent->in_charge)
            part->node_changed(state);
    /* The pause keeps a rival writer, such as a second plugin, from starting a storm. */
    if (agent->publisher)
        queue_add_after(agent->publisher, agent->options.node,
                        agent->published || !agent->plugin ? 1000 : 0);
    agent_update_lease(agent);
}

void inventory_start(struct agent *agent)
{
    agent->outside = json_object();
    mirror_start(&agent->node, &agent->kube, "/api/v1/nodes", agent->options.node, own_node_shape,
                 node_changed, agent);
    agent->gpus.settings = &agent->settings;
    agent->gpus.driver_root = agent->options.driver_mount;
    agent->gpus.host_root = agent->options.host_root;
    agent->gpus.changed = cards_changed;
    agent->gpus.health_changed = health_changed;
    agent->gpus.arg = agent;
}
