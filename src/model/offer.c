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

/* [{"uuid": U, "score": {PEER: number}}]. Cards that are not on offer are passed over. */
static int read_links(struct offer *offer, const char *text, struct error *err)
{
    const struct cards *cards = &offer->cards;
    AUTO_JSON *list = json_read(text, strlen(text), NULL, err);
    if (!json_is_array(list))
        return list ? error_set(err, "expected a list") : -1;
    offer->links = xcalloc(cards->count * cards->count, sizeof *offer->links);
    for_each_json (row, list) {
        const struct card *card = cards_find(cards, json_text_at(row, "uuid"));
        for (size_t i = 0; card && i < cards->count; i++)
            offer->links[(size_t)(card - cards->items) * cards->count + i] = (uint16_t)max64(
                0, min64(json_int_at(row, "score", cards->items[i].uuid), UINT16_MAX));
    }
    return 0;
}

int offer_read(struct offer *offer, const json_t *node, const struct settings *settings,
               struct error *err)
{
    const json_t *annotations = json_at(node, "metadata", "annotations");
    const char *cards = json_text_at(annotations, NODE_CARDS);
    const char *outside = json_text_at(annotations, NODE_OUTSIDE);
    const char *links = json_text_at(annotations, NODE_LINKS);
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
    if (links && offer->cards.count > 1 && read_links(offer, links, err) < 0)
        return error_wrap(err, NODE_LINKS);
    return 0;
}

void offer_done(struct offer *offer)
{
    cards_done(&offer->cards);
    free(MOVE(offer->links));
}

bool offer_equal(const struct offer *a, const struct offer *b)
{
    size_t pairs = a->cards.count * a->cards.count;
    return a->served == b->served && a->device_ids == b->device_ids && a->host.cpu == b->host.cpu &&
           a->host.memory == b->host.memory && cards_equal(&a->cards, &b->cards) &&
           (a->links && b->links ? memcmp(a->links, b->links, pairs * sizeof *a->links) == 0
                                 : a->links == b->links);
}
