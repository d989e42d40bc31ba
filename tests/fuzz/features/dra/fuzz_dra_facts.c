#include "features/dra/model/attributes.h"
#include "fuzz.h"

static void describe(const struct dra_facts *facts, const struct dra_device *device)
{
    AUTO_JSON *object = dra_device_json(device);
    AUTO_FREE char *name = dra_device_name(device);
    AUTO_FREE char *id = dra_device_id(facts, name);
    assert(object && id);
}

/* Whatever is accepted is written back as what was read, and each of its devices has a name. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err;
    AUTO(dra_facts) facts = {0};
    AUTO(dra_facts) again = {0};
    if (dra_facts_decode(&facts, text, &err) < 0) {
        assert(!facts.n_cards && !facts.n_models);
        return 0;
    }
    AUTO_FREE char *written = dra_facts_encode(&facts);
    int result = dra_facts_decode(&again, written, &err);
    AUTO_FREE char *rewritten = dra_facts_encode(&again);
    assert(result == 0 && streq(written, rewritten));
    for (size_t c = 0; c < facts.n_cards; c++) {
        const struct dra_card *card = &facts.cards[c];
        struct dra_device device = {.card = card, .model = &facts.models[card->model]};
        describe(&facts, &device);
        for (size_t p = 0; p < device.model->n_profiles; p++) {
            AUTO_FREE char *id = xprintf("%s-%s-0", card->uuid, device.model->profiles[p].name);
            struct dra_device partition;
            if (dra_device_of_partition(&facts, id, &partition))
                describe(&facts, &partition);
        }
    }
    return 0;
}
