#include "base/flags.h"
#include "base/quantity.h"
#include "fuzz.h"
#include "model/card.h"

/* The small text formats: quantities, base64, flags, and the stored forms of cards and bookings. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err;
    int64_t milli;
    quantity_parse_milli(text, &milli, &err);

    AUTO(buf) decoded = {0};
    base64_decode(text, &decoded);

    AUTO(strings) words = {0};
    const char *value = NULL;
    strings_split(&words, text);
    if (!strings_has(&words, "-h") && !strings_has(&words, "-help") &&
        !strings_has(&words, "--help"))
        flags_parse(&(struct usage){"x", "", "", (struct flag[]){{"a", "", "", &value, NULL}, {0}}},
                    (int)words.count, words.items, &err);

    AUTO(cards) cards = {0};
    AUTO(cards) same_cards = {0};
    if (cards_decode(&cards, text, &err) == 0) {
        AUTO_FREE char *stored = cards_encode(&cards);
        assert(cards_decode(&same_cards, stored, &err) == 0 && cards_equal(&cards, &same_cards));
    }

    AUTO(grants) grants = {0};
    AUTO(grants) same_grants = {0};
    if (grants_decode(&grants, text, &err) == 0) {
        AUTO_FREE char *stored = grants_encode(&grants, size + 1);
        assert(grants_decode(&same_grants, stored, &err) == 0 && grants.count == same_grants.count);
    }

    text_make_printable(text);
    AUTO_JSON *string = json_string(text);
    assert(string);
    return 0;
}
