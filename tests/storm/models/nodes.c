#include <stdio.h>

#include "base/text.h"
#include "clock.h"
#include "episode.h"
#include "models/models.h"

#define UNREACHABLE "node.kubernetes.io/unreachable"

enum { NODE_MONITOR_GRACE_MS = 40000, TICK_MS = 500 };

struct model_node model_nodes[N_NODES];
struct model_card model_cards[4 * N_NODES + N_FABRIC_CARDS];
size_t n_model_cards;

struct model_node *model_node_named(const char *name)
{
    for (struct model_node *node = model_nodes; node < model_nodes + N_NODES; node++)
        if (streq(node->name, name))
            return node;
    violation("wrong booking", "there has never been a node %s", name);
}

bool node_has(const struct model_node *node, enum node_trouble trouble)
{
    return now_ms() < node->until[trouble];
}

bool node_runs_agent(const struct model_node *node)
{
    return !node_has(node, AGENT_IS_AWAY) && !node_has(node, NODE_IS_DOWN) &&
           !node_has(node, NODE_IS_DELETED);
}

struct model_card *node_next_card(const struct model_node *node, const struct model_card *last)
{
    for (size_t i = last ? (size_t)(last - model_cards) + 1 : 0; i < n_model_cards; i++) {
        struct model_card *card = &model_cards[i];
        if (card->node == node && card->is_in_driver && now_ms() >= card->until[CARD_IS_GONE])
            return card;
    }
    return NULL;
}

bool card_is_healthy(const struct model_card *card)
{
    return !card->is_withheld && now_ms() >= card->until[CARD_IS_UNHEALTHY];
}

bool node_has_device(const struct model_node *node, const char *id)
{
    struct partition_place place = partition_place_of(id);
    for (const struct model_card *card = NULL; (card = node_next_card(node, card));)
        if (text_starts(id, card->uuid))
            return card_is_healthy(card) && card->partitions[place.start].profile == place.profile;
    return false;
}

bool node_uses_device(const struct model_node *node, const char *id, bool only_running)
{
    for_each_pod (pod) {
        if (pod->has_ended || !streq(pod->node, node->name) || (only_running && !pod->is_running))
            continue;
        struct stored_booking booking = facts_booking(pod);
        for (int i = 0; i < booking.count; i++)
            if (text_starts(booking.shares[i].uuid, id))
                return true;
    }
    return false;
}

/* A kubelet that starts lists no device before their plugin has come back. */
static void register_node(const struct model_node *node)
{
    json_t *room = json_pack("{so ss ss so}", "cpu", json_sprintf("%d", node->cpu), "memory",
                             "256Gi", "pods", "110", "nvidia.com/gpu", json_string("0"));
    api_write("POST",
              json_pack("{s{ss s{ss}} s{} s{sO so s[{ss ss}]}}", "metadata", "name", node->name,
                        "labels", "kubernetes.io/hostname", node->name, "spec", "status",
                        "capacity", room, "allocatable", room, "conditions", "type", "Ready",
                        "status", "True"),
              "/api/v1/nodes");
}

/* The node controller's part. */
static void set_reachable(const struct model_node *node, const json_t *object, bool is_reachable)
{
    AUTO_JSON *taints = json_array();
    for_each_json (taint, json_at(object, "spec", "taints"))
        if (!streq(json_text_at(taint, "key"), UNREACHABLE))
            json_array_append(taints, taint);
    if (is_reachable ==
        (json_array_size(taints) == json_array_size(json_at(object, "spec", "taints"))))
        return;
    if (!is_reachable)
        json_array_append_new(taints,
                              json_pack("{ss ss}", "key", UNREACHABLE, "effect", "NoSchedule"));
    api_write("PATCH", json_pack("{s{sO}}", "spec", "taints", taints), "/api/v1/nodes/%s",
              node->name);
}

/* An operator's part. */
static void keep_cordons(const struct model_node *node, const json_t *object)
{
    AUTO(buf) cordoned = {0};
    for (const struct model_card *card = NULL; (card = node_next_card(node, card));)
        if (now_ms() < card->until[CARD_IS_CORDONED])
            buf_join(&cordoned, ",", card->uuid);
    if (!streq(cordoned.data, json_text_at(object, "metadata", "annotations", CORDON_KEY)))
        api_write("PATCH",
                  json_pack("{s{s{ss?}}}", "metadata", "annotations", CORDON_KEY, cordoned.data),
                  "/api/v1/nodes/%s", node->name);
}

static void keep_node(struct model_node *node)
{
    const json_t *object = store_get(NODES, NULL, node->name);
    if (node_has(node, NODE_IS_DELETED))
        return;
    if (!object) {
        register_node(node);
        return;
    }
    if (!node_has(node, NODE_IS_DOWN))
        node->down_since = now_ms();
    set_reachable(node, object, now_ms() - node->down_since < NODE_MONITOR_GRACE_MS);
    keep_cordons(node, object);
    if (node_runs_agent(node))
        agent_keep(node, object);
}

static void keep_nodes(void)
{
    for (size_t i = 0; i < N_NODES; i++)
        keep_node(&model_nodes[i]);
}

bool nodes_trouble(enum node_trouble trouble, int64_t ms)
{
    struct model_card *card = &model_cards[between(0, (int64_t)n_model_cards - 1)];
    struct model_node *node = card->node;
    if (!node)
        return false;
    int64_t *until = trouble < N_CARD_TROUBLES ? &card->until[trouble] : &node->until[trouble];
    /* The record of a node's cards from the fabric goes with the Node: see docs/fabric.md. */
    bool has_record =
        json_at(store_get(NODES, NULL, node->name), "metadata", "annotations", FABRIC_RECORD_KEY);
    if (now_ms() < *until || (trouble == NODE_IS_DELETED && has_record))
        return false;
    *until = now_ms() + ms;
    node->troubled_until = max64(node->troubled_until, *until);
    trace("the next fault is to %s or its %s, for %d ms", node->name, card->uuid, (int)ms);
    if (trouble == NODE_IS_DELETED)
        api_write("DELETE", NULL, "/api/v1/nodes/%s", node->name);
    if (trouble == AGENT_IS_AWAY && chance(50)) { /* it was told to stop, and says so */
        agent_write_lease(node, "");
        node->renew_at = 0;
    }
    return true;
}

/* `node` is NULL for the fabric. */
static void add_cards(struct model_node *node, int64_t count, int memory)
{
    trace("%s has %d cards of %d MiB", node ? node->name : "the fabric", (int)count, memory);
    for (int i = 0; i < count; i++) {
        struct model_card *card = &model_cards[n_model_cards++];
        *card =
            (struct model_card){.memory = memory, node, .is_fabrics = !node, .is_in_driver = node};
        snprintf(card->uuid, sizeof card->uuid, "GPU-%.8s-%d", node ? node->name : "fabric", i);
    }
}

void nodes_start(void)
{
    for (int i = 0; i < N_NODES; i++) {
        struct model_node *node = &model_nodes[i];
        snprintf(node->name, sizeof node->name, "n%d", i);
        node->has_partitions = episode.has[WITH_PARTITIONS] && i == N_NODES - 1;
        node->slots = chance(70) ? 10 : 3;
        node->cpu = chance(70) ? 64 : 12;
        node->resize_answers = json_object();
        trace("%s has %d CPUs, and %d slots on a card", node->name, node->cpu, node->slots);
        int64_t count = between(1, 4);
        add_cards(node, count, node->has_partitions || chance(50) ? LARGEST_CARD : 16000);
        register_node(node);
    }
    if (episode.has[WITH_FABRIC])
        add_cards(NULL, N_FABRIC_CARDS, FABRIC_CARD);
    every(TICK_MS, keep_nodes);
}
