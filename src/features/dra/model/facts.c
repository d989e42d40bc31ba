#include "features/dra/model/facts.h"

#include "base/hash.h"
#include "core/request.h"
#include "vendor/nvidia/public/geometry.h"

enum { MOST_TEXT = 96 };

/* One member of a struct above, and its key. A table ends with a zeroed row. */
struct fact_field {
    const char *key;
    size_t offset;
    enum { FACT_NUMBER, FACT_TEXT, FACT_NAME /* which must be there */ } type;
};

static const struct fact_field profile_fields[] = {
    {"name", offsetof(struct dra_profile, name), FACT_NAME},
    {"profile", offsetof(struct dra_profile, title), FACT_TEXT},
    {"id", offsetof(struct dra_profile, id), FACT_NUMBER},
    {"memory", offsetof(struct dra_profile, memory), FACT_NUMBER},
    {"most", offsetof(struct dra_profile, most), FACT_NUMBER},
    {"multiprocessors", offsetof(struct dra_profile, multiprocessors), FACT_NUMBER},
    {"copyEngines", offsetof(struct dra_profile, copy_engines), FACT_NUMBER},
    {"decoders", offsetof(struct dra_profile, decoders), FACT_NUMBER},
    {"encoders", offsetof(struct dra_profile, encoders), FACT_NUMBER},
    {"jpegEngines", offsetof(struct dra_profile, jpeg_engines), FACT_NUMBER},
    {"ofaEngines", offsetof(struct dra_profile, ofa_engines), FACT_NUMBER},
    {0},
};

static const struct fact_field model_fields[] = {
    {"productName", offsetof(struct dra_model, product), FACT_TEXT},
    {"brand", offsetof(struct dra_model, brand), FACT_TEXT},
    {"architecture", offsetof(struct dra_model, architecture), FACT_TEXT},
    {"addressingMode", offsetof(struct dra_model, addressing_mode), FACT_TEXT},
    {"cudaComputeCapability", offsetof(struct dra_model, capability), FACT_TEXT},
    {"driverVersion", offsetof(struct dra_model, driver_version), FACT_TEXT},
    {"cudaDriverVersion", offsetof(struct dra_model, cuda_version), FACT_TEXT},
    {0},
};

static const struct fact_field card_fields[] = {
    {"uuid", offsetof(struct dra_card, uuid), FACT_NAME},
    {"model", offsetof(struct dra_card, model), FACT_NUMBER},
    {"minor", offsetof(struct dra_card, minor), FACT_NUMBER},
    {"numaNode", offsetof(struct dra_card, numa), FACT_NUMBER},
    {"pciBusID", offsetof(struct dra_card, bus_id), FACT_TEXT},
    {"pcieRoot", offsetof(struct dra_card, pcie_root), FACT_TEXT},
    {0},
};

static void free_fields(const struct fact_field *field, void *item)
{
    for (; field->key; field++)
        if (field->type != FACT_NUMBER)
            free(*(char **)((char *)item + field->offset));
}

void dra_facts_done(struct dra_facts *facts)
{
    for (size_t m = 0; m < facts->n_models; m++) {
        struct dra_model *model = &facts->models[m];
        for (size_t p = 0; p < model->n_profiles; p++)
            free_fields(profile_fields, &model->profiles[p]);
        free(model->profiles);
        free_fields(model_fields, model);
    }
    for (size_t c = 0; c < facts->n_cards; c++)
        free_fields(card_fields, &facts->cards[c]);
    free(facts->models);
    free(facts->cards);
    *facts = (struct dra_facts){0};
}

static json_t *write_fields(const struct fact_field *field, const void *item)
{
    json_t *object = json_object();
    for (; field->key; field++) {
        const void *place = (const char *)item + field->offset;
        if (field->type == FACT_NUMBER && *(const int32_t *)place != NO_NUMBER)
            json_object_set_new(object, field->key, json_integer(*(const int32_t *)place));
        else if (field->type != FACT_NUMBER && *(char *const *)place)
            json_object_set_new(object, field->key, json_string(*(char *const *)place));
    }
    return object;
}

static json_t *write_model(const struct dra_model *model)
{
    json_t *object = write_fields(model_fields, model);
    if (model->n_profiles)
        json_object_set_new(object, "profiles", json_array());
    for (size_t p = 0; p < model->n_profiles; p++)
        json_array_append_new(json_at(object, "profiles"),
                              write_fields(profile_fields, &model->profiles[p]));
    return object;
}

char *dra_facts_encode(const struct dra_facts *facts)
{
    AUTO_JSON *object = json_pack("{s[] s[]}", "models", "cards");
    for (size_t m = 0; m < facts->n_models; m++)
        json_array_append_new(json_at(object, "models"), write_model(&facts->models[m]));
    for (size_t c = 0; c < facts->n_cards; c++)
        json_array_append_new(json_at(object, "cards"),
                              write_fields(card_fields, &facts->cards[c]));
    return json_write(object);
}

static int read_fields(const struct fact_field *field, void *item, const json_t *object,
                       struct error *err)
{
    for (; field->key; field++) {
        void *place = (char *)item + field->offset;
        const json_t *value = json_object_get(object, field->key);
        const char *text = json_string_value(value);
        json_int_t number = json_integer_value(value);
        if (field->type == FACT_NUMBER) {
            if (value && (!json_is_integer(value) || number < 0 || number > MAX_MEMORY))
                return error_set(err, "%s: expected a whole number of 0 or more", field->key);
            *(int32_t *)place = value ? (int32_t)number : NO_NUMBER;
            continue;
        }
        if (field->type == FACT_NAME && (!text || !text_is_name(text)))
            return error_set(err, "%s: expected a name", field->key);
        if (value && (!text || strlen(text) > MOST_TEXT))
            return error_set(err, "%s: expected text of at most %d bytes", field->key, MOST_TEXT);
        set_string(place, text);
    }
    return 0;
}

static int read_model(struct dra_model *model, const json_t *object, struct error *err)
{
    if (read_fields(model_fields, model, object, err) < 0)
        return -1;
    for_each_json (profile, json_at(object, "profiles")) {
        if (model->n_profiles == MAX_PROFILES)
            return error_set(err, "more than %d profiles", MAX_PROFILES);
        if (read_fields(profile_fields, APPEND(model->profiles, model->n_profiles), profile, err) <
            0)
            return error_wrap(err, "profile %zu", model->n_profiles);
    }
    AUTO_FREE char *text = json_write(object);
    model->fingerprint = hash_text(0, text);
    return 0;
}

static int read_facts(struct dra_facts *facts, const json_t *object, struct error *err)
{
    const json_t *models = json_at(object, "models"), *cards = json_at(object, "cards");
    if (!json_is_array(models) || !json_is_array(cards))
        return error_set(err, "expected the lists models and cards");
    if (json_array_size(models) > MAX_DEVICES || json_array_size(cards) > MAX_DEVICES)
        return error_set(err, "a node can have at most %d cards", MAX_DEVICES);
    for_each_json (model, models)
        if (read_model(APPEND(facts->models, facts->n_models), model, err) < 0)
            return error_wrap(err, "model %zu", facts->n_models);
    for_each_json (item, cards) {
        struct dra_card *card = APPEND(facts->cards, facts->n_cards);
        if (read_fields(card_fields, card, item, err) < 0)
            return error_wrap(err, "card %zu", facts->n_cards);
        if (card->model < 0 || (size_t)card->model >= facts->n_models || card->minor < 0)
            return error_set(err, "card %zu: expected its minor, and the place of its model",
                             facts->n_cards);
    }
    return 0;
}

int dra_facts_decode(struct dra_facts *facts, const char *text, struct error *err)
{
    AUTO_JSON *object = json_read(text, strlen(text), NULL, err);
    if (object && read_facts(facts, object, err) == 0)
        return 0;
    dra_facts_done(facts);
    return -1;
}

const struct dra_card *dra_facts_card(const struct dra_facts *facts, const char *uuid)
{
    for (size_t i = 0; facts && i < facts->n_cards; i++)
        if (streq(facts->cards[i].uuid, uuid))
            return &facts->cards[i];
    return NULL;
}

const struct dra_profile *dra_model_profile(const struct dra_model *model, const char *name)
{
    for (size_t i = 0; model && i < model->n_profiles; i++)
        if (streq(model->profiles[i].name, name))
            return &model->profiles[i];
    return NULL;
}
