#include "model/offer.h"

#include "base/hash.h"
#include "base/quantity.h"
#include "model/names.h"

const struct json_shape node_shape[] = {
    SHAPE("metadata", KEEP("name"), KEEP("uid"), KEEP("resourceVersion"), KEEP("labels"),
          KEEP("annotations")),
    SHAPE("spec", KEEP("unschedulable"), KEEP("providerID")),
    SHAPE("status", KEEP("allocatable"), KEEP("capacity"), SHAPE("nodeInfo", KEEP("systemUUID")),
          SHAPE("conditions", KEEP("type"), KEEP("status"))),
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

static int read_cutting(struct offer *offer, json_t *annotations, struct error *err)
{
    const char *slices = json_text_at(annotations, NODE_SLICES),
               *plan = json_text_at(annotations, NODE_PLAN_SLICES);
    const char *id = json_text_at(annotations, NODE_PLAN), *key;
    if (!slices)
        return 0;
    struct cutting *cutting = offer->cutting = NEW(cutting);
    if (id)
        text_to_int(id, 0, INT64_MAX / 2, &cutting->plan_id);
    cutting->state = !id || !plan || streq(id, json_text_at(annotations, NODE_PLAN_APPLIED))
                         ? PLAN_APPLIED
                     : streq(id, json_text_at(annotations, NODE_PLAN_FAILED)) ? PLAN_FAILED
                                                                              : PLAN_PENDING;
    json_t *value;
    json_object_foreach (annotations, key, value)
        if (text_starts(key, NODE_PLAN_COUNTS))
            strings_add(&cutting->spec_keys, key);
    cutting->print =
        hash_text(hash_text(HASH_ALL(0, cutting->plan_id, cutting->state), slices), plan);
    cutting->print = hash_strings(cutting->print, &cutting->spec_keys);
    if (layouts_decode(&cutting->layouts, slices, err) < 0)
        return error_wrap(err, NODE_SLICES);
    /* The agent ignores a plan that it cannot read, and the next one replaces it. */
    bool bad_plan = plan && layouts_decode(&cutting->plan, plan, err) < 0;
    if (bad_plan)
        cutting->state = PLAN_FAILED;
    units_add_slices(&offer->units, &cutting->layouts,
                     cutting->state == PLAN_PENDING ? &cutting->plan : NULL);
    return bad_plan ? error_wrap(err, NODE_PLAN_SLICES) : 0;
}

/* Cards that are cordoned or being given back take no new pods, and neither do their slices. */
static void read_marks(struct offer *offer, const json_t *annotations)
{
    AUTO(strings) cordoned = {0};
    AUTO(strings) idle = {0};
    strings_split(&cordoned, json_text_at(annotations, NODE_CORDON));
    strings_split(&cordoned, json_text_at(annotations, NODE_RELEASE));
    strings_split(&idle, json_text_at(annotations, NODE_IDLE));
    for (size_t i = 0; i < offer->cards.count; i++) {
        offer->cards.items[i].cordoned = strings_has(&cordoned, offer->cards.items[i].uuid);
        offer->cards.items[i].idle =
            offer->served && strings_has(&idle, offer->cards.items[i].uuid);
    }
    if (!offer->cutting)
        return;
    const struct layouts *layouts = &offer->cutting->layouts;
    offer->cutting->print = hash_strings(offer->cutting->print, &cordoned);
    for (size_t i = 0; i < layouts->count; i++)
        layouts->items[i].healthy &= !strings_has(&cordoned, layouts->items[i].uuid);
    for (size_t i = 0; i < offer->units.count; i++)
        offer->units.items[i].healthy &= layouts->items[offer->units.items[i].index].healthy;
}

int offer_read(struct offer *offer, const json_t *node, const struct settings *settings,
               struct error *err)
{
    json_t *annotations = json_at(node, "metadata", "annotations");
    const char *cards = json_text_at(annotations, NODE_CARDS);
    const char *outside = json_text_at(annotations, NODE_OUTSIDE);
    const char *links = json_text_at(annotations, NODE_LINKS);
    const char *ids =
        json_text_at(node, "status", "allocatable", settings->resources[RESOURCE_COUNT]);
    offer->served = json_at(annotations, NODE_AGENT);
    offer->host = host_read(json_at(node, "status", "allocatable"));
    if (ids)
        quantity_parse_whole(ids, 0, INT32_MAX, &offer->device_ids, err);
    tallies_of_node(&offer->tallies, json_at(node, "status", "allocatable"), settings);
    if (cards && cards_decode(&offer->cards, cards, err) < 0)
        return error_wrap(err, NODE_CARDS);
    int result = read_cutting(offer, annotations, err);
    read_marks(offer, annotations);
    if (units_add_intel(&offer->units, node, err) < 0)
        result = -1;
    if (outside && read_outside(&offer->cards, outside, err) < 0)
        return error_wrap(err, NODE_OUTSIDE);
    if (links && offer->cards.count > 1 && read_links(offer, links, err) < 0)
        return error_wrap(err, NODE_LINKS);
    return result;
}

void offer_done(struct offer *offer)
{
    cards_done(&offer->cards);
    cards_done(&offer->units);
    tallies_done(&offer->tallies);
    free(MOVE(offer->links));
    if (offer->cutting) {
        layouts_done(&offer->cutting->layouts);
        layouts_done(&offer->cutting->plan);
        strings_done(&offer->cutting->spec_keys);
    }
    free(MOVE(offer->cutting));
}

static bool tallies_equal(const struct tallies *a, const struct tallies *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (a->items[i].count != tallies_count(b, a->items[i].resource))
            return false;
    return a->count == b->count;
}

bool offer_equal(const struct offer *a, const struct offer *b)
{
    size_t pairs = a->cards.count * a->cards.count;
    return a->served == b->served && a->device_ids == b->device_ids && a->host.cpu == b->host.cpu &&
           a->host.memory == b->host.memory && cards_equal(&a->cards, &b->cards) &&
           cards_equal(&a->units, &b->units) && tallies_equal(&a->tallies, &b->tallies) &&
           (a->cutting ? a->cutting->print : 0) == (b->cutting ? b->cutting->print : 0) &&
           (a->links && b->links ? memcmp(a->links, b->links, pairs * sizeof *a->links) == 0
                                 : a->links == b->links);
}

const char *driver_upgrade_label(const json_t *labels)
{
    const char *own = json_text_at(labels, NODE_DRIVER_UPGRADE);
    const char *operators = json_text_at(labels, NODE_OPERATOR_PLUGIN);
    if (own && !streq(own, "false"))
        return NODE_DRIVER_UPGRADE;
    return operators && strstr(operators, "paused-for-driver-upgrade") ? NODE_OPERATOR_PLUGIN
                                                                       : NULL;
}
