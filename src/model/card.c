#include "model/card.h"

#include "model/names.h"

/* In the order in which they are written. `column` is the place in the colon list. */
static const struct field {
    const char *key;
    enum { TEXT, NUMBER, FLAG } type;
    size_t offset, column;
} fields[] = {
    {"id", TEXT, offsetof(struct card, uuid), 0},
    {"index", NUMBER, offsetof(struct card, index), 7},
    {"count", NUMBER, offsetof(struct card, slots), 1},
    {"devmem", NUMBER, offsetof(struct card, memory), 2},
    {"devcore", NUMBER, offsetof(struct card, cores), 3},
    {"type", TEXT, offsetof(struct card, type), 4},
    {"numa", NUMBER, offsetof(struct card, numa), 5},
    {"mode", TEXT, offsetof(struct card, mode), 8},
    {"health", FLAG, offsetof(struct card, healthy), 6},
};

void cards_add(struct cards *cards, struct card card)
{
    card.uuid = xstrdup(card.uuid);
    card.type = xstrdup(card.type ? card.type : "");
    card.mode = xstrdup(card.mode && *card.mode ? card.mode : MODE_SHARED);
    *APPEND(cards->items, cards->count) = card;
}

struct card *cards_find(const struct cards *cards, const char *uuid)
{
    for (size_t i = 0; i < cards->count; i++)
        if (streq(cards->items[i].uuid, uuid))
            return &cards->items[i];
    return NULL;
}

void cards_done(struct cards *cards)
{
    for (size_t i = 0; i < cards->count; i++) {
        free(cards->items[i].uuid);
        free(cards->items[i].type);
        free(cards->items[i].mode);
    }
    free(cards->items);
    *cards = (struct cards){0};
}

bool cards_equal(const struct cards *a, const struct cards *b)
{
    for (size_t i = 0; i < a->count && a->count == b->count; i++) {
        const struct card *x = &a->items[i], *y = &b->items[i];
        if (!streq(x->uuid, y->uuid) || !streq(x->type, y->type) || !streq(x->mode, y->mode) ||
            x->index != y->index || x->numa != y->numa || x->slots != y->slots ||
            x->memory != y->memory || x->cores != y->cores || x->outside != y->outside ||
            x->healthy != y->healthy || x->cordoned != y->cordoned || x->idle != y->idle)
            return false;
    }
    return a->count == b->count;
}

char *cards_encode(const struct cards *cards)
{
    AUTO_JSON *list = json_array();
    for (size_t i = 0; i < cards->count; i++) {
        json_t *object = json_object();
        for (const struct field *field = fields; field < fields + LENGTH(fields); field++) {
            const void *place = (const char *)&cards->items[i] + field->offset;
            if (field->type == TEXT && **(char *const *)place)
                json_object_set_new(object, field->key, json_string(*(char *const *)place));
            else if (field->type == NUMBER && *(const int32_t *)place)
                json_object_set_new(object, field->key, json_integer(*(const int32_t *)place));
            else if (field->type == FLAG && *(const bool *)place)
                json_object_set_new(object, field->key, json_true());
        }
        json_array_append_new(list, object);
    }
    return json_write(list);
}

static int read_card(struct cards *cards, const json_t *object, struct error *err)
{
    static const char *const expected[] = {"text", "a whole number of 0 or more", "true or false"};
    struct card card = {0};
    for (const struct field *field = fields; field < fields + LENGTH(fields); field++) {
        void *place = (char *)&card + field->offset;
        const json_t *value = json_object_get(object, field->key);
        json_int_t number = json_is_integer(value) ? json_integer_value(value) : -2;
        if (number == -1 && streq(field->key, "numa")) /* sysfs's word for unknown */
            continue;
        if (field->type == TEXT && json_is_string(value))
            *(const char **)place = json_string_value(value);
        else if (field->type == NUMBER && number >= 0 && number <= INT32_MAX)
            *(int32_t *)place = (int32_t)number;
        else if (field->type == FLAG && json_is_boolean(value))
            *(bool *)place = json_is_true(value);
        else if (value)
            return error_set(err, "%s: expected %s", field->key, expected[field->type]);
    }
    if (!card.uuid || !text_is_name(card.uuid))
        return error_set(err, "id: expected a UUID");
    if (cards_find(cards, card.uuid))
        return error_set(err, "%s is listed twice", card.uuid);
    if (cards->count == MAX_CARDS)
        return error_set(err, "a node can have at most %d cards", MAX_CARDS);
    cards_add(cards, card);
    return 0;
}

static json_t *column_value(const struct field *field, const char *text)
{
    int64_t number;
    if (field->type == FLAG)
        return json_boolean(text_is_true(text));
    if (field->type == NUMBER && text_to_int(text, INT32_MIN, INT32_MAX, &number))
        return json_integer(number);
    return json_string(text);
}

/* Turns the colon list into the JSON form, so that one reader checks both. */
static json_t *read_colon_list(const char *text, struct error *err)
{
    AUTO_JSON *list = json_array();
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy, *item; (item = strsep(&rest, ":"));) {
        char *columns[LENGTH(fields) + 1];
        size_t count = 0;
        if (!*(item = text_trim(item)) || json_array_size(list) > MAX_CARDS)
            continue;
        while (count < LENGTH(columns) && item)
            columns[count++] = strsep(&item, ",");
        if (count != 7 && count != 9) {
            error_write(err, "expected a JSON list, or 7 or 9 fields for each card");
            return NULL;
        }
        json_t *object = json_object();
        for (const struct field *field = fields; field < fields + LENGTH(fields); field++)
            if (field->column < count)
                json_object_set_new(object, field->key,
                                    column_value(field, columns[field->column]));
        json_array_append_new(list, object);
    }
    return json_incref(list);
}

int cards_decode(struct cards *cards, const char *text, struct error *err)
{
    bool is_json = text[strspn(text, " \t\r\n")] == '[';
    AUTO_JSON *list =
        is_json ? json_read(text, strlen(text), NULL, err) : read_colon_list(text, err);
    if (!list)
        return -1;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (read_card(cards, json_array_get(list, i), err) < 0) {
            cards_done(cards);
            return error_wrap(err, "card %zu", i + 1);
        }
    }
    return 0;
}

int64_t cards_healthy_slots(const struct cards *cards)
{
    int64_t slots = 0;
    for (size_t i = 0; i < cards->count; i++)
        slots += cards->items[i].healthy ? cards->items[i].slots : 0;
    return slots;
}
