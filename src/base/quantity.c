#include "base/quantity.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/text.h"

static const struct quantity_suffix {
    const char *text;
    int tens, twos; /* it multiplies by these powers of 10 and of 2 */
} suffixes[] = {
    {"", 0, 0},    {"n", -9, 0},  {"u", -6, 0},  {"m", -3, 0},  {"k", 3, 0},   {"M", 6, 0},
    {"G", 9, 0},   {"T", 12, 0},  {"P", 15, 0},  {"E", 18, 0},  {"Ki", 0, 10}, {"Mi", 0, 20},
    {"Gi", 0, 30}, {"Ti", 0, 40}, {"Pi", 0, 50}, {"Ei", 0, 60},
};

static bool read_suffix(const char *text, struct quantity_suffix *ret)
{
    for (size_t i = 0; i < LENGTH(suffixes); i++) {
        if (streq(text, suffixes[i].text)) {
            *ret = suffixes[i];
            return true;
        }
    }
    if (tolower((unsigned char)*text) != 'e')
        return false;
    const char *exponent = text + 1;
    if (*exponent == '+' && isdigit((unsigned char)exponent[1]))
        exponent++;
    int64_t tens;
    if (!text_to_int(exponent, -99, 99, &tens))
        return false;
    *ret = (struct quantity_suffix){.tens = (int)tens};
    return true;
}

/* Reads a quantity times 10 to the power `tens`. */
static int parse_scaled(const char *text, int tens, unsigned __int128 most, __int128 *ret,
                        struct error *err)
{
    bool negative = *text == '-', in_fraction = false;
    if (*text == '-' || *text == '+')
        text++;
    unsigned __int128 value = 0;
    int digits = 0;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
            continue;
        }
        value = value * 10 + (unsigned)(*text - '0');
        if (in_fraction)
            tens--;
        if (++digits > 40 || value > UINT64_MAX)
            return error_set(err, "too many digits");
    }
    struct quantity_suffix suffix;
    if (!digits)
        return error_set(err, "not a number");
    if (!read_suffix(text, &suffix))
        return error_set(err, "unknown suffix");
    value <<= suffix.twos;
    for (tens += suffix.tens; tens < 0; tens++)
        value = (value + 9) / 10;
    for (; tens > 0 && value <= most; tens--)
        value *= 10;
    if (value > most)
        return error_set(err, "too large");
    *ret = (__int128)value;
    if (negative)
        *ret = -*ret;
    return 0;
}

int quantity_parse_milli(const char *text, int64_t *ret, struct error *err)
{
    __int128 milli;
    if (parse_scaled(text, 3, INT64_MAX, &milli, err) < 0)
        return -1;
    *ret = (int64_t)milli;
    return 0;
}

int quantity_parse_nano(const char *text, __int128 *ret, struct error *err)
{
    return parse_scaled(text, 9, (unsigned __int128)INT64_MAX * 1000000000, ret, err);
}

int quantity_parse_whole(const char *text, int64_t least, int64_t most, int64_t *ret,
                         struct error *err)
{
    int64_t milli;
    if (quantity_parse_milli(text, &milli, err) < 0 || milli % 1000 || milli / 1000 < least ||
        milli / 1000 > most)
        return error_set(err, "must be an integer between %" PRId64 " and %" PRId64, least, most);
    *ret = milli / 1000;
    return 0;
}
