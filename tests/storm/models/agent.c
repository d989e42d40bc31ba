#include "base/text.h"
#include "clock.h"
#include "episode.h"
#include "models/models.h"

#define AGENT_LEASES "/apis/coordination.k8s.io/v1/namespaces/" KERF_NAMESPACE "/leases"

enum { AGENT_LEASE_SECONDS = 40, RENEW_MS = 10000 };

json_t *as_text(json_t *value)
{
    AUTO_FREE char *text = json_write(value);
    json_decref(value);
    return json_string(text);
}

void agent_write_lease(const struct model_node *node, const char *holder)
{
    AUTO_FREE char *name = xprintf("kerf-agent-%s", node->name);
    json_t *lease =
        json_pack("{s{ss} s{ss si ss}}", "metadata", "name", name, "spec", "holderIdentity", holder,
                  "leaseDurationSeconds", AGENT_LEASE_SECONDS, "renewTime", timestamp_now().text);
    if (store_get(LEASES, KERF_NAMESPACE, name))
        api_write("PATCH", lease, AGENT_LEASES "/%s", name);
    else
        api_write("POST", lease, AGENT_LEASES);
}

/* A card from the fabric is of the second model. */
static void describe_cards(const struct model_node *node, json_t *annotations, json_t *allocatable)
{
    AUTO(buf) cards = {0};
    AUTO(buf) facts = {0};
    AUTO(buf) idle = {0};
    int index = 0, n_ids = 0;
    for (struct model_card *card = NULL; (card = node_next_card(node, card)); index++) {
        const char *comma = index ? "," : "";
        buf_printf(&cards,
                   "%s{\"id\":\"%s\",\"index\":%d,\"count\":%d,\"devmem\":%d,\"devcore\":100,"
                   "\"type\":\"NVIDIA %s\",\"mode\":\"%s\",\"health\":%s}",
                   comma, card->uuid, index, node->slots, card->memory,
                   card->is_fabrics ? FABRIC_MODEL : "Own",
                   node->has_partitions ? "mig" : "hami-core",
                   card_is_healthy(card) ? "true" : "false");
        buf_printf(&facts, "%s{\"uuid\":\"%s\",\"model\":%d,\"minor\":%d}", comma, card->uuid,
                   card->is_fabrics, (int)(card - model_cards));
        n_ids += card_is_healthy(card) && !node->has_partitions ? node->slots : 0;
        card->is_idle ^= episode.has[WITH_LOANS] && episode.faults_left && chance(2);
        if (card->is_idle)
            buf_join(&idle, ",", card->uuid);
    }
    json_object_set_new(annotations, CARDS_KEY, json_sprintf("[%s]", buf_text(&cards)));
    json_object_set_new(
        annotations, "kerf.io/device-facts",
        json_sprintf("{\"models\":[{\"productName\":\"NVIDIA Own\"},{\"productName\":"
                     "\"NVIDIA " FABRIC_MODEL "\"}],\"cards\":[%s]}",
                     buf_text(&facts)));
    json_object_set_new(annotations, "kerf.io/idle-cards", json_pack("s?", idle.data));
    json_object_set_new(allocatable, "nvidia.com/gpu", json_sprintf("%d", n_ids));
}

/* Whether merging `wanted` into `stored` would change it. */
static bool has_change(json_t *wanted, const json_t *stored)
{
    const char *key;
    json_t *value;
    json_object_foreach (wanted, key, value)
        if (!streq(json_string_value(value), json_text_at(stored, key)))
            return true;
    return false;
}

void agent_keep(struct model_node *node, const json_t *object)
{
    AUTO_JSON *allocatable = json_object();
    AUTO_JSON *annotations =
        json_pack("{ss so}", "kerf.io/agent", KERF_VERSION, "kerf.io/resize-answers",
                  as_text(json_incref(node->resize_answers)));
    fabric_keep(node, object, annotations);
    if (node->has_partitions)
        agent_keep_partitions(node, object, annotations, allocatable);
    describe_cards(node, annotations, allocatable);
    if (has_change(annotations, json_at(object, "metadata", "annotations")))
        api_write("PATCH", json_pack("{s{sO}}", "metadata", "annotations", annotations),
                  "/api/v1/nodes/%s", node->name);
    /* Kubelet reports later. */
    if (has_change(allocatable, json_at(object, "status", "allocatable")) && chance(30))
        api_write("PATCH", json_pack("{s{sO}}", "status", "allocatable", allocatable),
                  "/api/v1/nodes/%s/status", node->name);
    if (now_ms() < node->renew_at)
        return;
    node->renew_at = now_ms() + RENEW_MS;
    agent_write_lease(node, node->name);
}
