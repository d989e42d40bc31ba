#include "features/dra/cel/semver.h"

#define DIGITS "0123456789"
#define IDENTIFIER DIGITS "-ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

static bool take_number(const char **at, uint64_t *ret)
{
    size_t digits = strspn(*at, DIGITS);
    if (!digits || (digits > 1 && **at == '0'))
        return false;
    for (*ret = 0; digits--; (*at)++)
        if (__builtin_mul_overflow(*ret, 10, ret) || __builtin_add_overflow(*ret, **at - '0', ret))
            return false;
    return true;
}

static bool is_numeric(const char *identifier)
{
    return strspn(identifier, DIGITS) == strspn(identifier, IDENTIFIER);
}

/* Skips the '-' or '+' at `*at`, and the identifiers after it. */
static bool take_identifiers(const char **at)
{
    bool is_pre_release = **at == '-';
    do {
        const char *identifier = ++*at;
        uint64_t number;
        *at += strspn(identifier, IDENTIFIER);
        if (*at == identifier)
            return false;
        if (is_pre_release && is_numeric(identifier) && !take_number(&identifier, &number))
            return false;
    } while (**at == '.');
    return true;
}

bool semver_parse(const char *text, struct semver *ret)
{
    *ret = (struct semver){0};
    for (size_t i = 0; i < LENGTH(ret->numbers); i++)
        if ((i && *text++ != '.') || !take_number(&text, &ret->numbers[i]))
            return false;
    if (*text == '-') {
        ret->pre_release = text + 1;
        if (!take_identifiers(&text))
            return false;
    }
    return (*text != '+' || take_identifiers(&text)) && !*text;
}

static int compare_identifiers(const char *a, size_t a_length, const char *b, size_t b_length)
{
    int by_length = compare64((int64_t)a_length, (int64_t)b_length);
    if (is_numeric(a) != is_numeric(b))
        return is_numeric(b) - is_numeric(a);
    if (is_numeric(a) && by_length)
        return by_length;
    int by_text = memcmp(a, b, (size_t)min64((int64_t)a_length, (int64_t)b_length));
    if (by_text)
        return compare64(by_text, 0);
    return by_length;
}

static int compare_pre_releases(const char *a, const char *b)
{
    for (;; a++, b++) {
        size_t a_length = strspn(a, IDENTIFIER), b_length = strspn(b, IDENTIFIER);
        int order = compare_identifiers(a, a_length, b, b_length);
        if (order)
            return order;
        a += a_length;
        b += b_length;
        if (*a != '.' || *b != '.')
            return (*a == '.') - (*b == '.');
    }
}

int semver_compare(const struct semver *a, const struct semver *b)
{
    for (size_t i = 0; i < LENGTH(a->numbers); i++)
        if (a->numbers[i] != b->numbers[i])
            return (a->numbers[i] > b->numbers[i]) - (a->numbers[i] < b->numbers[i]);
    if (!a->pre_release || !b->pre_release)
        return !a->pre_release - !b->pre_release;
    return compare_pre_releases(a->pre_release, b->pre_release);
}
