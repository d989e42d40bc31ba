#include "clock.h"
#include "episode.h"
#include "models/models.h"

static void detach(struct model_card *card)
{
    if (node_uses_device(card->node, card->uuid, true))
        violation("card pulled", "%s is detached from under a pod", card->uuid);
    trace("%s leaves %s", card->uuid, card->node->name);
    card->node->troubled_until = max64(card->node->troubled_until, now_ms());
    card->node = NULL;
    card->is_in_driver = card->is_withheld = card->is_idle = false;
    did(DID_DETACH);
}

/* Sunfish sets a node's count, and chooses the cards itself. */
struct api_reply fabric_serve(const json_t *body)
{
    struct model_node *node = model_node_named(json_text_at(body, "Name"));
    const json_t *wanted = json_array_get(json_at(body, "Processors", "Members"), 0);
    struct model_card *first = &model_cards[n_model_cards - N_FABRIC_CARDS];
    json_int_t more = json_int_at(wanted, "@Redfish.RequestCount"), n_free = 0;
    for (const struct model_card *card = first; card < first + N_FABRIC_CARDS; card++) {
        more -= card->node == node;
        n_free += !card->node;
    }
    if (more > n_free)
        return api_fail(409, "only %d are free", (int)n_free);
    for (struct model_card *card = first; card < first + N_FABRIC_CARDS; card++) {
        if (more < 0 && card->node == node) {
            detach(card);
            more++;
        } else if (more > 0 && !card->node) {
            trace("%s comes to %s", card->uuid, node->name);
            card->node = node;
            did(DID_ATTACH);
            more--;
        }
    }
    return (struct api_reply){200, .body = json_object()};
}

static const json_t *entry_of(const json_t *record, const struct model_card *card)
{
    for_each_json (entry, json_at(record, "cards"))
        if (streq(json_text_at(entry, "uuid"), card->uuid))
            return entry;
    return NULL;
}

/* A card that has come takes no pod until the record names it, nor one that is being released. */
static bool is_withheld(const json_t *record, const struct model_card *card, bool releases)
{
    const json_t *entry = entry_of(record, card);
    if (entry)
        return releases && json_is_true(json_at(entry, "leaving"));
    for_each_json (uuid, json_at(record, "change", "before"))
        if (streq(json_string_value(uuid), card->uuid))
            return false;
    bool is_expected = false;
    for_each_json (other, json_at(record, "cards"))
        is_expected |= !json_at(other, "shown");
    return is_expected && !streq(json_text_at(record, "change", "step"), "settle");
}

static json_t *report(const struct model_node *node, const json_t *change)
{
    json_t *cards = json_array();
    for (const struct model_card *card = NULL; (card = node_next_card(node, card));)
        json_array_append_new(
            cards,
            json_pack("{ss ss so sb}", "uuid", card->uuid, "name",
                      card->is_fabrics ? "NVIDIA " FABRIC_MODEL : "NVIDIA Own", "address",
                      json_sprintf("0000:%02x:00.0", (int)(card - model_cards)), "foreign", false));
    return as_text(json_pack("{sO so}", "since", json_at(change, "since"), "cards", cards));
}

void fabric_keep(struct model_node *node, const json_t *object, json_t *annotations)
{
    const char *text = json_text_at(object, "metadata", "annotations", FABRIC_RECORD_KEY);
    AUTO_JSON *record = text ? json_loads(text, 0, NULL) : NULL;
    const json_t *change = json_at(record, "change");
    const char *step = json_text_at(change, "step");
    bool releases = streq(step, "release") || streq(step, "detach");
    bool looks = streq(step, "settle") || streq(step, "find") || streq(step, "recount");
    bool is_done = releases || looks || streq(step, "drain");
    for (struct model_card *card = model_cards; card < model_cards + n_model_cards; card++) {
        if (card->node != node || !card->is_fabrics)
            continue;
        card->is_in_driver |= looks;
        card->is_withheld = change && is_withheld(record, card, releases);
        if (!releases || !json_is_true(json_at(entry_of(record, card), "leaving")))
            continue;
        if (node_uses_device(node, card->uuid, false))
            is_done = false;
        else
            card->is_in_driver = false;
    }
    if (is_done || !change)
        json_object_set_new(annotations, "kerf.io/fabric-report",
                            change ? report(node, change) : json_null());
}
