#include "features/partition/model/card_modes.h"

#include "vendor/nvidia/public/stored_forms.h"

enum { LONGEST_TEXT = 400 };

static const struct mode_flag {
    const char *key;
    size_t offset;
} mode_flags[] = {
    {"auto", offsetof(struct card_mode, is_auto)},
    {"needsReset", offsetof(struct card_mode, needs_reset)},
    {"failed", offsetof(struct card_mode, has_failed)},
    {"paused", offsetof(struct card_mode, is_paused)},
};

static char *printable_copy(const char *text)
{
    if (!text)
        return NULL;
    char *copy = xstrndup(text, strnlen(text, LONGEST_TEXT));
    text_make_printable(copy);
    return copy;
}

struct card_mode *card_modes_add(struct card_modes *modes, struct card_mode card)
{
    card.uuid = xstrdup(card.uuid);
    card.type = printable_copy(text_or(card.type, ""));
    card.why = printable_copy(card.why);
    struct card_mode *added = APPEND(modes->items, modes->count);
    *added = card;
    return added;
}

struct card_mode *card_modes_find(const struct card_modes *modes, const char *uuid)
{
    for (size_t i = 0; i < modes->count; i++)
        if (streq(modes->items[i].uuid, uuid))
            return &modes->items[i];
    return NULL;
}

void card_modes_done(struct card_modes *modes)
{
    for (size_t i = 0; i < modes->count; i++) {
        free(modes->items[i].uuid);
        free(modes->items[i].type);
        free(modes->items[i].why);
    }
    free(modes->items);
    devices_done(&modes->as_shared);
    geometries_done(&modes->as_mig);
    geometries_done(&modes->as_mps);
    *modes = (struct card_modes){0};
}

static json_t *encode_card(const struct card_mode *card)
{
    json_t *object = json_pack("{ss si ss si si ss ss*}", "id", card->uuid, "index", card->index,
                               "type", card->type, "memory", card->memory, "reserved",
                               card->reserved, "wanted", mode_name(card->wanted), "why", card->why);
    for (size_t i = 0; i < LENGTH(mode_flags); i++)
        if (*((const bool *)((const char *)card + mode_flags[i].offset)))
            json_object_set_new(object, mode_flags[i].key, json_true());
    return object;
}

char *card_modes_encode(const struct card_modes *modes)
{
    AUTO_JSON *cards = json_array();
    for (size_t i = 0; i < modes->count; i++)
        json_array_append_new(cards, encode_card(&modes->items[i]));
    AUTO_FREE char *text = json_write(cards), *shared = devices_encode(&modes->as_shared);
    AUTO_FREE char *mig = geometries_encode(&modes->as_mig);
    AUTO_FREE char *mps = geometries_encode(&modes->as_mps);
    return xprintf("{\"cards\":%s,\"shared\":%s,\"mig\":%s,\"mps\":%s}", text, shared, mig, mps);
}

static int32_t amount_at(const json_t *object, const char *key)
{
    return (int32_t)max64(0, min64(json_int_at(object, key), MAX_MEMORY));
}

static int read_card(struct card_modes *modes, const json_t *object, struct error *err)
{
    struct card_mode card = {.uuid = (char *)json_text_at(object, "id"),
                             .type = (char *)json_text_at(object, "type"),
                             .why = (char *)json_text_at(object, "why"),
                             .index = amount_at(object, "index"),
                             .memory = amount_at(object, "memory"),
                             .reserved = amount_at(object, "reserved")};
    if (!card.uuid || !text_is_name(card.uuid) || strlen(card.uuid) >= 100)
        return error_set(err, "id: expected a UUID");
    if (modes->count == MAX_DEVICES || card_modes_find(modes, card.uuid))
        return error_set(err, "%s: listed twice, or after %d others", card.uuid, MAX_DEVICES);
    if (!mode_from_name(json_text_at(object, "wanted"), &card.wanted))
        return error_set(err, "wanted: expected shared, mig or mps");
    for (size_t i = 0; i < LENGTH(mode_flags); i++)
        *(bool *)((char *)&card + mode_flags[i].offset) =
            json_is_true(json_at(object, mode_flags[i].key));
    card.target = card.wanted;
    card_modes_add(modes, card);
    return 0;
}

static char *list_text(const json_t *object, enum partition_mode mode)
{
    const json_t *list = json_at(object, mode_name(mode));
    if (!json_is_array(list))
        return xstrdup("[]");
    return json_write(list);
}

static int read_geometries(struct geometries *ret, const json_t *object, enum partition_mode mode,
                           struct error *err)
{
    AUTO_FREE char *text = list_text(object, mode);
    if (geometries_decode(ret, text, err) < 0)
        return error_wrap(err, "%s", mode_name(mode));
    for (size_t i = 0; i < ret->count; i++)
        if (ret->items[i].n_partitions || ret->items[i].mps != (mode == MODE_MPS))
            return error_set(err, "%s: %s has slices, or is in another mode", mode_name(mode),
                             ret->items[i].uuid);
    return 0;
}

static int read_modes(struct card_modes *modes, const json_t *object, struct error *err)
{
    if (!json_is_array(json_at(object, "cards")))
        return error_set(err, "cards: expected a list");
    for_each_json (card, json_at(object, "cards"))
        if (read_card(modes, card, err) < 0)
            return error_wrap(err, "card %zu", modes->count + 1);
    AUTO_FREE char *shared = list_text(object, MODE_NONE);
    if (devices_decode(&modes->as_shared, shared, err) < 0)
        return error_wrap(err, "shared");
    for (size_t i = 0; i < modes->count; i++) {
        struct device *device = devices_find(&modes->as_shared, modes->items[i].uuid);
        if (device)
            device->reserved = modes->items[i].reserved;
    }
    if (read_geometries(&modes->as_mig, object, MODE_MIG, err) < 0)
        return -1;
    return read_geometries(&modes->as_mps, object, MODE_MPS, err);
}

int card_modes_decode(struct card_modes *modes, const char *text, struct error *err)
{
    AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
    if (object && read_modes(modes, object, err) == 0)
        return 0;
    card_modes_done(modes);
    return -1;
}

bool card_modes_have_auto(const struct card_modes *modes)
{
    for (size_t i = 0; i < modes->count; i++)
        if (modes->items[i].is_auto)
            return true;
    return false;
}

const struct geometry *card_mode_geometry(const struct card_modes *modes,
                                          const struct card_mode *card, enum partition_mode mode)
{
    if (mode == MODE_NONE)
        return NULL;
    return geometries_find(mode == MODE_MIG ? &modes->as_mig : &modes->as_mps, card->uuid);
}

bool card_mode_can_be(const struct card_modes *modes, const struct card_mode *card,
                      enum partition_mode mode)
{
    if (mode == MODE_NONE)
        return card->is_auto && devices_find(&modes->as_shared, card->uuid);
    return card->is_auto && card_mode_geometry(modes, card, mode);
}
