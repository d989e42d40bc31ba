#include "model/journal.h"

#include <ctype.h>
#include <strings.h>

#include "model/names.h"
#include "model/request.h"

enum { MOST_TEXT = 512 };

#define LATEST (INT64_C(1) << 47) /* in the year 6429 */

const char *const step_names[N_STEPS] = {"",     "settle",  "attach", "find",   "drain",
                                         "stop", "release", "detach", "recount"};

#define DEPLOY "nvidia.com/gpu.deploy."

/* A pod belongs to the first whose name it has. */
const struct daemon daemons[N_DAEMONS] = {
    [DAEMON_PLUGIN] = {NODE_OPERATOR_PLUGIN, "nvidia-device-plugin-", false},
    {DEPLOY "container-toolkit", "nvidia-container-toolkit-daemonset-", false},
    {DEPLOY "driver", "nvidia-driver-daemonset-", false},
    {DEPLOY "gpu-feature-discovery", "gpu-feature-discovery-", false},
    {DEPLOY "dcgm-exporter", "nvidia-dcgm-exporter-", true},
    {DEPLOY "dcgm", "nvidia-dcgm-", true},
};

static const struct field {
    const char *key;
    size_t offset;
    bool flag;
} fields[] = {
    {"owner", offsetof(struct guest, owner), false},
    {"model", offsetof(struct guest, model), false},
    {"block", offsetof(struct guest, block), false},
    {"hint", offsetof(struct guest, hint), false},
    {"uuid", offsetof(struct guest, uuid), false},
    {"address", offsetof(struct guest, address), false},
    {"shown", offsetof(struct guest, shown), true},
    {"online", offsetof(struct guest, online), true},
    {"leaving", offsetof(struct guest, leaving), true},
};

static const struct field change_flags[] = {
    {"byAgent", offsetof(struct change_record, by_agent), true},
    {"unsure", offsetof(struct change_record, unsure), true},
    {"accepted", offsetof(struct change_record, accepted), true},
    {"waited", offsetof(struct change_record, waited), true},
    {"givenUp", offsetof(struct change_record, given_up), true},
    {"unreleased", offsetof(struct change_record, unreleased), true},
    {"cordoned", offsetof(struct change_record, cordoned), true},
};

#define MEMBER(type, guest, field) (*(type *)((char *)(guest) + (field)->offset))

static char *copy_text(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

struct guest *guests_add(struct guests *guests, struct guest guest)
{
    for (const struct field *field = fields; field < fields + LENGTH(fields); field++)
        if (!field->flag)
            MEMBER(char *, &guest, field) = copy_text(MEMBER(char *, &guest, field));
    struct guest *added = APPEND(guests->items, guests->count);
    *added = guest;
    return added;
}

void guests_remove(struct guests *guests, size_t index)
{
    struct guest *guest = &guests->items[index];
    for (const struct field *field = fields; field < fields + LENGTH(fields); field++)
        if (!field->flag)
            free(MEMBER(char *, guest, field));
    memmove(guest, guest + 1, (--guests->count - index) * sizeof *guest);
}

struct guest *guests_find(const struct guests *guests, const char *uuid)
{
    for_each_guest (guest, guests)
        if (uuid && streq(guest->uuid, uuid))
            return guest;
    return NULL;
}

void guests_done(struct guests *guests)
{
    while (guests->count)
        guests_remove(guests, guests->count - 1);
    free(MOVE(guests->items));
}

static json_t *encode_guest(struct guest *guest)
{
    json_t *object = json_object();
    for (const struct field *field = fields; field < fields + LENGTH(fields); field++) {
        if (field->flag && MEMBER(bool, guest, field))
            json_object_set_new(object, field->key, json_true());
        if (!field->flag && MEMBER(char *, guest, field))
            json_object_set_new(object, field->key, json_string(MEMBER(char *, guest, field)));
    }
    return object;
}

static json_t *encode_change(const struct change_record *change)
{
    json_t *before = json_array(), *labels = json_object();
    for (size_t i = 0; i < change->before.count; i++)
        json_array_append_new(before, json_string(change->before.items[i]));
    for (size_t i = 0; i < N_DAEMONS; i++)
        if (change->labels[i])
            json_object_set_new(labels, daemons[i].label, json_string(change->labels[i]));
    json_t *object =
        json_pack("{ss sI ss ss so sI so}", "step", step_names[change->step], "since",
                  (json_int_t)change->since, "owner", change->owner, "holder", change->holder,
                  "before", before, "count", (json_int_t)change->count, "labels", labels);
    for (size_t i = 0; i < LENGTH(change_flags); i++)
        if (MEMBER(bool, change, &change_flags[i]))
            json_object_set_new(object, change_flags[i].key, json_true());
    return object;
}

char *journal_encode(const struct journal *journal)
{
    if (!journal->guests.count && !journal->change.step)
        return NULL;
    json_t *cards = json_array();
    for_each_guest (guest, &journal->guests)
        json_array_append_new(cards, encode_guest(guest));
    AUTO_JSON *object = json_pack("{so so*}", "cards", cards, "change",
                                  journal->change.step ? encode_change(&journal->change) : NULL);
    return json_write(object);
}

static int decode_guest(struct guests *guests, const json_t *object, struct error *err)
{
    struct guest guest = {0};
    for (const struct field *field = fields; field < fields + LENGTH(fields); field++) {
        const json_t *value = json_at(object, field->key);
        if (value && (field->flag ? !json_is_boolean(value) : !json_is_string(value)))
            return error_set(err, "%s: wrong type", field->key);
        if (field->flag)
            MEMBER(bool, &guest, field) = json_is_true(value);
        else
            MEMBER(const char *, &guest, field) = json_string_value(value);
    }
    if (!guest.owner || !guest.model)
        return error_set(err, "no owner, or no model");
    if (guest.uuid && (!text_is_name(guest.uuid) || guests_find(guests, guest.uuid)))
        return error_set(err, "its UUID is malformed, or another's");
    guests_add(guests, guest);
    return 0;
}

static int decode_change(struct change_record *change, const json_t *object, struct error *err)
{
    for (int step = STEP_NONE + 1; step < N_STEPS; step++)
        if (streq(json_text_at(object, "step"), step_names[step]))
            change->step = step;
    change->since = json_int_at(object, "since");
    change->owner = copy_text(json_text_at(object, "owner"));
    change->holder = copy_text(json_text_at(object, "holder"));
    if (!change->step || change->since <= 0 || change->since > LATEST || !change->owner ||
        !change->holder)
        return error_set(err, "change: expected a known step, a time, an owner and a holder");
    for (size_t i = 0; i < LENGTH(change_flags); i++)
        MEMBER(bool, change, &change_flags[i]) = json_is_true(json_at(object, change_flags[i].key));
    change->count = max64(0, min64(json_int_at(object, "count"), INT32_MAX));
    for_each_json (item, json_at(object, "before"))
        if (json_is_string(item))
            strings_add(&change->before, json_string_value(item));
    for (size_t i = 0; i < N_DAEMONS; i++)
        change->labels[i] = copy_text(json_text_at(object, "labels", daemons[i].label));
    return 0;
}

static json_t *read_cards(const char *text, struct error *err)
{
    AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
    const json_t *cards = json_at(object, "cards");
    if (json_is_array(cards) && json_array_size(cards) <= MAX_CARDS)
        return MOVE(object);
    if (object)
        error_write(err, "cards: expected a list of at most %d", MAX_CARDS);
    return NULL;
}

int journal_decode(struct journal *journal, const char *text, struct error *err)
{
    if (!text)
        return 0;
    AUTO(journal) read = {0};
    AUTO_JSON *object = read_cards(text, err);
    if (!object)
        return -1;
    for_each_json (card, json_at(object, "cards"))
        if (decode_guest(&read.guests, card, err) < 0)
            return error_wrap(err, "card %zu", read.guests.count);
    if (json_at(object, "change") &&
        decode_change(&read.change, json_at(object, "change"), err) < 0)
        return -1;
    journal_copy(journal, &read);
    return 0;
}

void journal_copy(struct journal *to, const struct journal *from)
{
    struct change_record *change = &to->change;
    *to = (struct journal){.change = from->change};
    for_each_guest (guest, &from->guests)
        guests_add(&to->guests, *guest);
    change->owner = copy_text(change->owner);
    change->holder = copy_text(change->holder);
    change->before = (struct strings){0};
    for (size_t i = 0; i < from->change.before.count; i++)
        strings_add(&change->before, from->change.before.items[i]);
    for (size_t i = 0; i < N_DAEMONS; i++)
        change->labels[i] = copy_text(change->labels[i]);
}

void journal_end_change(struct journal *journal)
{
    struct change_record *change = &journal->change;
    free(change->owner);
    free(change->holder);
    strings_done(&change->before);
    for (size_t i = 0; i < N_DAEMONS; i++)
        free(change->labels[i]);
    *change = (struct change_record){0};
}

void journal_done(struct journal *journal)
{
    guests_done(&journal->guests);
    journal_end_change(journal);
}

bool guest_is_hinted(const struct guest *guest, const char *uuid)
{
    const char *bare = text_starts(uuid, "GPU-") ? uuid + strlen("GPU-") : uuid;
    return guest->hint &&
           (strcasecmp(guest->hint, uuid) == 0 || strcasecmp(guest->hint, bare) == 0);
}

bool journal_awaits(const struct journal *journal, const char *uuid)
{
    bool expected = false;
    for_each_guest (guest, &journal->guests)
        expected |= !guest->shown && (!journal->change.unsure || guest_is_hinted(guest, uuid));
    return expected && journal->change.by_agent && journal->change.step >= STEP_ATTACH && *uuid &&
           !strings_has(&journal->change.before, uuid) && !guests_find(&journal->guests, uuid);
}

void report_add(struct report *report, struct seen card)
{
    *APPEND(report->cards, report->n_cards) =
        (struct seen){xstrdup(card.uuid), xstrdup(card.name), xstrdup(card.address), card.foreign};
}

const struct seen *report_find(const struct report *report, const char *uuid)
{
    for (size_t i = 0; i < report->n_cards; i++)
        if (streq(report->cards[i].uuid, uuid))
            return &report->cards[i];
    return NULL;
}

#define SEEN "{ss ss ss sb}"

char *report_encode(const struct report *report)
{
    json_t *cards = json_array();
    for (size_t i = 0; i < report->n_cards; i++) {
        const struct seen *card = &report->cards[i];
        json_array_append_new(cards, json_pack(SEEN, "uuid", card->uuid, "name", card->name,
                                               "address", card->address, "foreign", card->foreign));
    }
    AUTO_JSON *object = json_pack("{sI ss* so}", "since", (json_int_t)report->since, "error",
                                  report->error, "cards", cards);
    return json_write(object);
}

int report_decode(struct report *report, const char *text, struct error *err)
{
    if (!text)
        return 0;
    AUTO_JSON *object = read_cards(text, err);
    if (!object)
        return -1;
    for_each_json (item, json_at(object, "cards")) {
        struct seen card;
        int foreign;
        if (json_unpack(item, SEEN, "uuid", &card.uuid, "name", &card.name, "address",
                        &card.address, "foreign", &foreign) < 0 ||
            (*card.uuid && !text_is_name(card.uuid)) || strlen(card.address) > MOST_TEXT) {
            error_write(err, "card %zu is malformed", report->n_cards);
            report_done(report);
            return -1;
        }
        card.foreign = foreign;
        report_add(report, card);
    }
    report->since = json_int_at(object, "since");
    report->error = copy_text(json_text_at(object, "error"));
    return 0;
}

void report_done(struct report *report)
{
    for (size_t i = 0; i < report->n_cards; i++) {
        free(report->cards[i].uuid);
        free(report->cards[i].name);
        free(report->cards[i].address);
    }
    free(report->cards);
    free(report->error);
    *report = (struct report){0};
}

/* Moves `*at` to the next word, and yields its length: 0 at the end. */
static size_t next_word(const char **at)
{
    while (**at && !isalnum((unsigned char)**at))
        (*at)++;
    size_t length = 0;
    while (isalnum((unsigned char)(*at)[length]))
        length++;
    return length;
}

static bool has_word(const char *text, const char *word, size_t length)
{
    for (size_t its; (its = next_word(&text)); text += its)
        if (its == length && strncasecmp(text, word, length) == 0)
            return true;
    return false;
}

bool model_matches(const char *model, const char *name)
{
    for (size_t length; (length = next_word(&model)); model += length)
        if (!has_word("NVIDIA", model, length) && !has_word(name, model, length))
            return false;
    return true;
}
