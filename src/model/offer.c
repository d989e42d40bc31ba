#include "model/offer.h"

#include "base/quantity.h"
#include "model/names.h"

const struct json_shape node_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"),
          SHAPE("annotations", KEEP("hami.io/*"), KEEP("kerf.io/*"))),
    SHAPE("status", KEEP("allocatable")),
    {0},
};

static int read_outside(struct cards *cards, const char *text, struct error *err)
{
    AUTO_JSON *by_uuid = json_read(text, strlen(text), NULL, err);
    if (!json_is_object(by_uuid))
        return by_uuid ? error_set(err, "expected an object") : -1;
    for (size_t i = 0; i < cards->count; i++) {
        struct card *card = &cards->items[i];
        card->outside = (int32_t)max64(0, min64(json_int_at(by_uuid, card->uuid), card->memory));
    }
    return 0;
}

int offer_read(struct offer *offer, const json_t *node, const struct settings *settings,
               struct error *err)
{
    const json_t *annotations = json_at(node, "metadata", "annotations");
    const char *cards = json_text_at(annotations, NODE_CARDS);
    const char *outside = json_text_at(annotations, NODE_OUTSIDE);
    const char *ids =
        json_text_at(node, "status", "allocatable", settings->resources[RESOURCE_COUNT]);
    offer->served = json_at(annotations, NODE_AGENT);
    offer->host = host_read(json_at(node, "status", "allocatable"));
    if (ids)
        quantity_parse_whole(ids, 0, INT32_MAX, &offer->device_ids, err);
    if (cards && cards_decode(&offer->cards, cards, err) < 0)
        return error_wrap(err, NODE_CARDS);

    AUTO(strings) cordoned = {0};
    strings_split(&cordoned, json_text_at(annotations, NODE_CORDON));
    for (size_t i = 0; i < offer->cards.count; i++)
        offer->cards.items[i].cordoned = strings_has(&cordoned, offer->cards.items[i].uuid);
    if (outside && read_outside(&offer->cards, outside, err) < 0)
        return error_wrap(err, NODE_OUTSIDE);
    return 0;
}

void offer_done(struct offer *offer)
{
    cards_done(&offer->cards);
}
