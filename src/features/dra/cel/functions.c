#include <ctype.h>

#include "base/quantity.h"
#include "base/text.h"
#include "features/dra/cel/semver.h"
#include "features/dra/cel/tree.h"

#define FUNCTION(name)                                                 \
    static struct cel_operand name(UNUSED const struct cel_term *term, \
                                   const struct cel_operand *operands, \
                                   UNUSED struct cel_evaluation *evaluation)

enum { MOST_TEXT = 255 };

/* The variant of a comparison: the orders for which it is true. With none, it gives the order. */
enum { IF_LESS = 1, IF_EQUAL = 2, IF_GREATER = 4 };

static struct cel_operand integer(int64_t number)
{
    return (struct cel_operand){.type = CEL_INT, .number = number};
}

static struct semver version_of(const struct cel_operand *value)
{
    struct semver version;
    semver_parse(value->text, &version);
    return version;
}

/* -1, 0 or 1, for two values of one type. */
static int order_of(const struct cel_operand *a, const struct cel_operand *b)
{
    if (a->type == CEL_STRING)
        return compare64(strcmp(a->text, b->text), 0);
    if (a->type != CEL_VERSION)
        return (a->number > b->number) - (a->number < b->number);
    struct semver first = version_of(a), second = version_of(b);
    return semver_compare(&first, &second);
}

bool cel_are_equal(const struct cel_operand *a, const struct cel_operand *b)
{
    return a->type == b->type && order_of(a, b) == 0;
}

/* Kubernetes adds these types to CEL, and gives them methods in place of operators. */
static bool is_added_type(const struct cel_operand *value)
{
    return value->type == CEL_VERSION || value->type == CEL_QUANTITY;
}

/* Only the left operand's type decides whether a mix of types is false or an error. */
FUNCTION(equals)
{
    if (is_added_type(&operands[0]) && operands[0].type != operands[1].type)
        return cel_failure(term, "a version or a quantity is compared with another type");
    return cel_bool(cel_are_equal(&operands[0], &operands[1]));
}

FUNCTION(differs)
{
    return cel_bool(!cel_are_equal(&operands[0], &operands[1]));
}

FUNCTION(compare)
{
    bool is_method = term->function->forms == AS_METHOD;
    if (operands[0].type != operands[1].type)
        return cel_failure(term, "the two values are of different types");
    if (is_added_type(&operands[0]) && !is_method)
        return cel_failure(term, "versions and quantities need compareTo()");
    if (!is_added_type(&operands[0]) && is_method)
        return cel_failure(term, "it is defined only for versions and quantities");
    int order = order_of(&operands[0], &operands[1]);
    if (!term->function->variant)
        return integer(order);
    return cel_bool(term->function->variant & (1 << (order + 1)));
}

FUNCTION(invert)
{
    return cel_bool(!operands[0].number);
}

FUNCTION(negate)
{
    if (operands[0].number == INT64_MIN)
        return cel_failure(term, "the result does not fit 64 bits");
    return integer(-(int64_t)operands[0].number);
}

FUNCTION(to_quantity)
{
    struct cel_operand result = {.type = CEL_QUANTITY};
    struct error ignored;
    if (quantity_parse_nano(operands[0].text, &result.number, &ignored) < 0)
        return cel_failure(term,
                           "expected a quantity such as 16Gi, below 8Ei and within 19 digits");
    return result;
}

FUNCTION(to_version)
{
    struct semver version;
    if (!semver_parse(operands[0].text, &version))
        return cel_failure(term, "expected a version such as 8.0.0");
    return (struct cel_operand){.type = CEL_VERSION, .text = operands[0].text};
}

FUNCTION(version_number)
{
    return integer((int64_t)version_of(&operands[0]).numbers[term->function->variant]);
}

/* The variant is the first of the letters that change. */
FUNCTION(change_case)
{
    size_t size = strlen(operands[0].text) + 1;
    if (size > MOST_TEXT + 1 || size > sizeof evaluation->texts - evaluation->used)
        return cel_failure(term, "there is too much text to convert");
    char *text = memcpy(evaluation->texts + evaluation->used, operands[0].text, size);
    evaluation->used += size;
    for (char *at = text; *at; at++)
        if (*at >= term->function->variant && *at <= term->function->variant + 'z' - 'a')
            *at ^= 'a' - 'A';
    return (struct cel_operand){.type = CEL_STRING, .text = text};
}

FUNCTION(count_characters)
{
    int64_t count = 0;
    for (const char *at = operands[0].text; *at; at++)
        count += (*at & 0xc0) != 0x80;
    return integer(count);
}

FUNCTION(starts_with)
{
    return cel_bool(text_starts(operands[0].text, operands[1].text));
}

FUNCTION(ends_with)
{
    return cel_bool(text_ends(operands[0].text, operands[1].text));
}

FUNCTION(contains)
{
    return cel_bool(strstr(operands[0].text, operands[1].text));
}

FUNCTION(matches)
{
    for (const char *at = operands[0].text; *at; at++)
        if (!isascii(*at) || at - operands[0].text == MOST_TEXT)
            return cel_failure(term, "only up to 255 ASCII characters can be searched");
    return cel_bool(regex_search(&term->regex, operands[0].text));
}

static const struct cel_function functions[] = {
    {"==", AS_OPERATOR, 2, CEL_ABSENT, equals, 0},
    {"!=", AS_OPERATOR, 2, CEL_ABSENT, differs, 0},
    {"<", AS_OPERATOR, 2, CEL_ABSENT, compare, IF_LESS},
    {"<=", AS_OPERATOR, 2, CEL_ABSENT, compare, IF_LESS | IF_EQUAL},
    {">", AS_OPERATOR, 2, CEL_ABSENT, compare, IF_GREATER},
    {">=", AS_OPERATOR, 2, CEL_ABSENT, compare, IF_GREATER | IF_EQUAL},
    {"!", AS_OPERATOR, 1, CEL_BOOL, invert, 0},
    {"-", AS_OPERATOR, 1, CEL_INT, negate, 0},
    {"quantity", AS_GLOBAL, 1, CEL_STRING, to_quantity, 0},
    {"semver", AS_GLOBAL, 1, CEL_STRING, to_version, 0},
    {"isLessThan", AS_METHOD, 2, CEL_ABSENT, compare, IF_LESS},
    {"isGreaterThan", AS_METHOD, 2, CEL_ABSENT, compare, IF_GREATER},
    {"compareTo", AS_METHOD, 2, CEL_ABSENT, compare, 0},
    {"major", AS_METHOD, 1, CEL_VERSION, version_number, 0},
    {"minor", AS_METHOD, 1, CEL_VERSION, version_number, 1},
    {"patch", AS_METHOD, 1, CEL_VERSION, version_number, 2},
    {"lowerAscii", AS_METHOD, 1, CEL_STRING, change_case, 'A'},
    {"upperAscii", AS_METHOD, 1, CEL_STRING, change_case, 'a'},
    {"size", AS_METHOD | AS_GLOBAL, 1, CEL_STRING, count_characters, 0},
    {"startsWith", AS_METHOD, 2, CEL_STRING, starts_with, 0},
    {"endsWith", AS_METHOD, 2, CEL_STRING, ends_with, 0},
    {"contains", AS_METHOD, 2, CEL_STRING, contains, 0},
    {"matches", AS_METHOD | AS_GLOBAL, 2, CEL_STRING, matches, 0},
};

const struct cel_function *cel_function_find(const char *name, unsigned form)
{
    for (size_t i = 0; i < LENGTH(functions); i++)
        if ((functions[i].forms & form) && streq(functions[i].name, name))
            return &functions[i];
    return NULL;
}
