#include "features/fabric/model/record.h"

#include <assert.h>
#include <strings.h>

#include "core/request.h"
#include "vendor/nvidia/public/names.h"

#define LATEST (INT64_C(1) << 47) /* in the year 6429 */

const char *const fabric_step_names[N_FABRIC_STEPS] = {
    "", "settle", "attach", "find", "drain", "stop", "release", "detach", "recount"};

#define DEPLOY "nvidia.com/gpu.deploy."

/* The order matters: a pod belongs to the first row whose `pod_name` is in its name. */
const struct gpu_operator_daemon gpu_operator_daemons[N_DAEMONS] = {
    [DAEMON_PLUGIN] = {NODE_OPERATOR_PLUGIN, "nvidia-device-plugin-", false},
    {DEPLOY "container-toolkit", "nvidia-container-toolkit-daemonset-", false},
    {DEPLOY "driver", "nvidia-driver-daemonset-", false},
    {DEPLOY "gpu-feature-discovery", "gpu-feature-discovery-", false},
    {DEPLOY "dcgm-exporter", "nvidia-dcgm-exporter-", true},
    {DEPLOY "dcgm", "nvidia-dcgm-", true},
};

/* A member of a struct, and its key in the annotation. The keys are stored, so they must stay. */
static const struct record_field {
    const char *key;
    size_t offset;
    bool flag; /* a bool, else a string */
} fields[] = {
    {"owner", offsetof(struct attached_card, requester), false},
    {"model", offsetof(struct attached_card, model), false},
    {"block", offsetof(struct attached_card, block), false},
    {"hint", offsetof(struct attached_card, hint), false},
    {"uuid", offsetof(struct attached_card, uuid), false},
    {"address", offsetof(struct attached_card, address), false},
    {"shown", offsetof(struct attached_card, shown), true},
    {"online", offsetof(struct attached_card, online), true},
    {"leaving", offsetof(struct attached_card, leaving), true},
};

static const struct record_field change_flags[] = {
    {"byAgent", offsetof(struct fabric_change, by_agent), true},
    {"unsure", offsetof(struct fabric_change, unsure), true},
    {"accepted", offsetof(struct fabric_change, accepted), true},
    {"waited", offsetof(struct fabric_change, waited), true},
    {"givenUp", offsetof(struct fabric_change, given_up), true},
    {"unreleased", offsetof(struct fabric_change, unreleased), true},
    {"cordoned", offsetof(struct fabric_change, cordoned), true},
};

#define MEMBER(type, base, field) (*(type *)((char *)(base) + (field)->offset))

static char *copy_text(const char *text)
{
    if (!text)
        return NULL;
    return xstrdup(text);
}

struct attached_card *attached_cards_add(struct attached_cards *cards, struct attached_card card)
{
    for (const struct record_field *field = fields; field < fields + LENGTH(fields); field++)
        if (!field->flag)
            MEMBER(char *, &card, field) = copy_text(MEMBER(char *, &card, field));
    struct attached_card *added = APPEND(cards->items, cards->count);
    *added = card;
    return added;
}

void attached_cards_remove(struct attached_cards *cards, size_t index)
{
    assert(index < cards->count);
    struct attached_card *card = &cards->items[index];
    for (const struct record_field *field = fields; field < fields + LENGTH(fields); field++)
        if (!field->flag)
            free(MEMBER(char *, card, field));
    memmove(card, card + 1, (--cards->count - index) * sizeof *card);
}

struct attached_card *attached_cards_find(const struct attached_cards *cards, const char *uuid)
{
    for_each_attached_card (card, cards)
        if (uuid && streq(card->uuid, uuid))
            return card;
    return NULL;
}

void attached_cards_done(struct attached_cards *cards)
{
    while (cards->count)
        attached_cards_remove(cards, cards->count - 1);
    free(MOVE(cards->items));
}

static json_t *encode_card(struct attached_card *card)
{
    json_t *object = json_object();
    for (const struct record_field *field = fields; field < fields + LENGTH(fields); field++) {
        if (field->flag && MEMBER(bool, card, field))
            json_object_set_new(object, field->key, json_true());
        if (!field->flag && MEMBER(char *, card, field))
            json_object_set_new(object, field->key, json_string(MEMBER(char *, card, field)));
    }
    return object;
}

static json_t *encode_change(const struct fabric_change *change)
{
    json_t *before = json_array(), *labels = json_object();
    for (size_t i = 0; i < change->before.count; i++)
        json_array_append_new(before, json_string(change->before.items[i]));
    for (size_t i = 0; i < N_DAEMONS; i++)
        if (change->labels[i])
            json_object_set_new(labels, gpu_operator_daemons[i].label,
                                json_string(change->labels[i]));
    json_t *object = json_pack("{ss sI ss ss}", "step", fabric_step_names[change->step], "since",
                               (json_int_t)change->since, "owner", change->requester, "holder",
                               change->reservation);
    json_object_set_new(object, "before", before);
    if (change->known.count)
        json_object_set_new(object, "known", json_array());
    for (size_t i = 0; i < change->known.count; i++)
        json_array_append_new(json_at(object, "known"), json_string(change->known.items[i]));
    json_object_set_new(object, "count", json_integer(change->count));
    json_object_set_new(object, "labels", labels);
    for (size_t i = 0; i < LENGTH(change_flags); i++)
        if (MEMBER(bool, change, &change_flags[i]))
            json_object_set_new(object, change_flags[i].key, json_true());
    return object;
}

char *fabric_record_encode(const struct fabric_record *record)
{
    if (!record->cards.count && !record->change.step)
        return NULL;
    json_t *list = json_array();
    for_each_attached_card (card, &record->cards)
        json_array_append_new(list, encode_card(card));
    AUTO_JSON *object = json_pack("{so}", "cards", list);
    if (record->change.step)
        json_object_set_new(object, "change", encode_change(&record->change));
    return json_write(object);
}

static bool has_type_of(const struct record_field *field, const json_t *value)
{
    if (field->flag)
        return json_is_boolean(value);
    return json_is_string(value);
}

static int decode_card(struct attached_cards *cards, const json_t *object, struct error *err)
{
    struct attached_card card = {0};
    for (const struct record_field *field = fields; field < fields + LENGTH(fields); field++) {
        const json_t *value = json_at(object, field->key);
        if (value && !has_type_of(field, value))
            return error_set(err, "%s: wrong type", field->key);
        if (field->flag)
            MEMBER(bool, &card, field) = json_is_true(value);
        else
            MEMBER(const char *, &card, field) = json_string_value(value);
    }
    if (!card.requester || !card.model)
        return error_set(err, "no owner, or no model");
    if (card.uuid && (!text_is_name(card.uuid) || attached_cards_find(cards, card.uuid)))
        return error_set(err, "its UUID is malformed, or another's");
    attached_cards_add(cards, card);
    return 0;
}

static int decode_change(struct fabric_change *change, const json_t *object, struct error *err)
{
    for (int step = FABRIC_STEP_NONE + 1; step < N_FABRIC_STEPS; step++)
        if (streq(json_text_at(object, "step"), fabric_step_names[step]))
            change->step = step;
    change->since = json_int_at(object, "since");
    change->requester = copy_text(json_text_at(object, "owner"));
    change->reservation = copy_text(json_text_at(object, "holder"));
    if (!change->step || change->since <= 0 || change->since > LATEST || !change->requester ||
        !change->reservation)
        return error_set(err, "change: expected a known step, a time, an owner and a holder");
    for (size_t i = 0; i < LENGTH(change_flags); i++)
        MEMBER(bool, change, &change_flags[i]) = json_is_true(json_at(object, change_flags[i].key));
    change->count = max64(0, min64(json_int_at(object, "count"), INT32_MAX));
    for_each_json (item, json_at(object, "before"))
        if (json_is_string(item))
            strings_add(&change->before, json_string_value(item));
    for_each_json (item, json_at(object, "known"))
        if (json_is_string(item))
            strings_add(&change->known, json_string_value(item));
    for (size_t i = 0; i < N_DAEMONS; i++)
        change->labels[i] =
            copy_text(json_text_at(object, "labels", gpu_operator_daemons[i].label));
    return 0;
}

json_t *fabric_parse_annotation(const char *text, struct error *err)
{
    AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
    const json_t *cards = json_at(object, "cards");
    if (json_is_array(cards) && json_array_size(cards) <= MAX_DEVICES)
        return MOVE(object);
    if (object)
        error_write(err, "cards: expected a list of at most %d", MAX_DEVICES);
    return NULL;
}

int fabric_record_decode(struct fabric_record *record, const char *text, struct error *err)
{
    if (!text)
        return 0;
    AUTO(fabric_record) read = {0};
    AUTO_JSON *object = fabric_parse_annotation(text, err);
    if (!object)
        return -1;
    for_each_json (item, json_at(object, "cards"))
        if (decode_card(&read.cards, item, err) < 0)
            return error_wrap(err, "card %zu", read.cards.count);
    if (json_at(object, "change") &&
        decode_change(&read.change, json_at(object, "change"), err) < 0)
        return -1;
    fabric_record_copy(record, &read);
    return 0;
}

void fabric_record_copy(struct fabric_record *to, const struct fabric_record *from)
{
    assert(to != from);
    struct fabric_change *change = &to->change;
    *to = (struct fabric_record){.change = from->change};
    for_each_attached_card (card, &from->cards)
        attached_cards_add(&to->cards, *card);
    change->requester = copy_text(change->requester);
    change->reservation = copy_text(change->reservation);
    change->before = change->known = (struct strings){0};
    for (size_t i = 0; i < from->change.known.count; i++)
        strings_add(&change->known, from->change.known.items[i]);
    for (size_t i = 0; i < from->change.before.count; i++)
        strings_add(&change->before, from->change.before.items[i]);
    for (size_t i = 0; i < N_DAEMONS; i++)
        change->labels[i] = copy_text(change->labels[i]);
}

void fabric_record_end_change(struct fabric_record *record)
{
    struct fabric_change *change = &record->change;
    free(change->requester);
    free(change->reservation);
    strings_done(&change->before);
    strings_done(&change->known);
    for (size_t i = 0; i < N_DAEMONS; i++)
        free(change->labels[i]);
    *change = (struct fabric_change){0};
}

void fabric_record_done(struct fabric_record *record)
{
    attached_cards_done(&record->cards);
    fabric_record_end_change(record);
}

bool attached_card_has_hint(const struct attached_card *card, const char *uuid)
{
    const char *bare = uuid;
    if (text_starts(uuid, "GPU-"))
        bare += strlen("GPU-");
    return card->hint && (strcasecmp(card->hint, uuid) == 0 || strcasecmp(card->hint, bare) == 0);
}

bool fabric_record_awaits(const struct fabric_record *record, const char *uuid)
{
    bool expected = false;
    for_each_attached_card (card, &record->cards)
        expected |= !card->shown && (!record->change.unsure || attached_card_has_hint(card, uuid));
    return expected && record->change.by_agent && record->change.step >= FABRIC_STEP_ATTACH &&
           *uuid && !strings_has(&record->change.before, uuid) &&
           !attached_cards_find(&record->cards, uuid);
}
