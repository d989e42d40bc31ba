#include "features/dra/cel/cel.h"
#include "support.h"

#define A "device.attributes['d']."
#define MEMORY "device.capacity['d'].memory"
#define ERROR A "missing"
#define MAYBE A "unknown"

static struct buf asked; /* the names that the last evaluation looked up */

static struct cel_value attribute(UNUSED const void *arg, const char *domain, const char *name)
{
    static const struct {
        const char *name;
        struct cel_value value;
    } values[] = {
        {"name", {CEL_STRING, 0, "Tesla T4"}},
        {"index", {CEL_INT, 3, NULL}},
        {"yes", {CEL_BOOL, 1, NULL}},
        {"version", {CEL_VERSION, 0, "7.5.1"}},
        {"damaged", {CEL_VERSION, 0, "550.04"}},
        {"unknown", {CEL_UNKNOWN, 0, NULL}},
    };
    buf_join(&asked, " ", name);
    for (size_t i = 0; i < LENGTH(values); i++)
        if (streq(domain, "d") && streq(name, values[i].name))
            return values[i].value;
    return (struct cel_value){CEL_ABSENT, 0, NULL};
}

static struct cel_value capacity(UNUSED const void *arg, const char *domain, const char *name)
{
    if (streq(domain, "d") && streq(name, "memory"))
        return (struct cel_value){CEL_QUANTITY, 16LL << 30, NULL};
    return (struct cel_value){CEL_ABSENT, 0, NULL};
}

/* "true", "false", "undecided", or the error after "refused: " or "failed: ". */
static const char *outcome(const char *text)
{
    static const char *const words[] = {"false", "true", "undecided"};
    static struct error err;
    buf_clear(&asked);
    struct cel_program *program = cel_compile(text, &err);
    if (!program) {
        error_prepend(&err, "refused");
        return err.text;
    }
    enum cel_result result =
        cel_evaluate(program, &(struct cel_device){"d", attribute, capacity, NULL}, &err);
    cel_free(program);
    if (result != CEL_FAILED)
        return words[result];
    error_prepend(&err, "failed");
    return err.text;
}

static void check(const char *text, const char *start, const char *part)
{
    const char *found = outcome(text);
    if (!text_starts(found, start) || !strstr(found, part))
        fail_msg("%.200s gave \"%s\", not \"%s\" with \"%s\"", text, found, start, part);
}

#define ALL_ARE(start, ...)                                 \
    do {                                                    \
        const char *const texts[] = {__VA_ARGS__};          \
        for (size_t each = 0; each < LENGTH(texts); each++) \
            check(texts[each], start, "");                  \
    } while (0)

TEST(a_device_is_read_in_each_spelling)
{
    ALL_ARE("true", "device.driver == 'd'", A "name == \"Tesla T4\"", A "yes",
            "device.attributes['d']['index'] == 3", "device.attributes[device.driver].yes",
            "device.attributes.d.yes", "has(" A "name)", "'index' in device.attributes['d']",
            "has(" MEMORY ")", A "?index.orValue(0) == 3", A "?missing.orValue(7) == 7",
            "cel.bind(g, device.attributes['d'], g.yes && cel.bind(g, g.index, g == 3) && g.yes)");
    ALL_ARE("false", "has(" ERROR ")", "has(device.attributes['other'].name)", "has(" A "memory)",
            "'name' in device.capacity['d']", A "?missing.hasValue()");
}

TEST(literals_have_their_values)
{
    ALL_ARE("true", "'\\x41\\101\\u0041\\U00000041' == 'AAAA'", "'\\u00e9' == '\xc3\xa9'",
            "size('\\U0001F600\\u20ac') == 2", "r'\\n' == '\\\\n'", "'''a'\r\nb''' == \"a'\\nb\"",
            "0x10 == 16", "010 == 10", "-9223372036854775808 < 9223372036854775807", "--3 == 3",
            ("-" A "index == -3"), "// one\ntrue // two", "!!true", "'//' != ''");
}

TEST(operators_bind_as_in_cel)
{
    ALL_ARE("true", "true || false && false", "1 < 2 == true",
            "false ? false : false ? false : true", "'B' < 'a'", "false < true", "2 >= 2 && 2 <= 2",
            (A "index in [1, 3,]"));
    ALL_ARE("false", "(true || false) && false", "!true == true", "2 > 2", "2 < 2",
            A "name in ['Tesla']", ERROR " in []");
}

TEST(an_error_counts_only_where_the_other_side_does_not_decide)
{
    ALL_ARE("true", ERROR " || true", "true || " ERROR, "true ? true : " ERROR, A "index || true",
            "quantity('x') == " MEMORY " || true", "cel.bind(x, " ERROR ", true)");
    ALL_ARE("false", ERROR " && false", "false && " ERROR);
    ALL_ARE("failed", ERROR " || false", "true && " ERROR, "!" ERROR, ERROR " != 1", A "index",
            ERROR " ? true : true", "1 in [1, " ERROR "]", A "index && true",
            "-(-9223372036854775808) == 0");
}

TEST(mixed_types_are_unequal_or_an_error)
{
    ALL_ARE("false", A "index == '3'", A "yes == 1", "'7.5.1' == " A "version");
    ALL_ARE("true", A "version != '7.5.1'", A "index != '3'");
    ALL_ARE("failed", A "version == '7.5.1'", A "index < '4'", A "version < semver('8.0.0')",
            A "index.isLessThan(4)", A "index.startsWith('3')",
            A "version.compareTo(" MEMORY ") == 0");
}

TEST(quantities_are_exact)
{
    ALL_ARE("true", MEMORY " == quantity('16384Mi')", MEMORY ".isGreaterThan(quantity('17G'))",
            MEMORY ".isGreaterThan(quantity('17179869183.9999'))",
            MEMORY ".isLessThan(quantity('7Ei'))", MEMORY ".compareTo(quantity('-1')) == 1",
            "quantity('0.1n') == quantity('1n')", "quantity('1e+3') == quantity('1k')");
    ALL_ARE("failed", "quantity('1e+-3') == " MEMORY, "quantity('16GB') == " MEMORY);
}

TEST(versions_are_in_the_order_of_semver)
{
    const char *const rising[] = {"1.0.0-2",   "1.0.0-10",   "1.0.0-1a", "1.0.0-a", "1.0.0-a.1",
                                  "1.0.0-a.b", "1.0.0-ab+1", "1.0.0",    "1.9.0",   "1.10.0"};
    for (size_t a = 0; a < LENGTH(rising); a++) {
        for (size_t b = 0; b < LENGTH(rising); b++) {
            AUTO_FREE char *text = xprintf("semver('%s').compareTo(semver('%s')) == %d", rising[a],
                                           rising[b], (a > b) - (a < b));
            check(text, "true", "");
        }
    }
    ALL_ARE("true", A "version == semver('7.5.1+build')", A "version.major() == 7",
            A "version.minor() == 5", A "version.patch() == 1");
    ALL_ARE("failed", "semver('8.0').major() == 8", "semver('8.00.0').major() == 8",
            "semver('8.0.0-01').major() == 8", "semver('8.0.0+').major() == 8",
            "semver('18446744073709551616.0.0').major() == 0", (A "damaged.major() == 550"));
}

TEST(strings_are_searched)
{
    ALL_ARE("true", A "name.lowerAscii() == 'tesla t4'", A "name.upperAscii() == 'TESLA T4'",
            "'@[`{'.lowerAscii().upperAscii() == '@[`{'", A "name.startsWith('Tes')",
            A "name.endsWith('T4')", A "name.contains('a T')", A "name.size() == 8");
    ALL_ARE("false", A "name.startsWith('T4')", A "name.endsWith('Tes')", A "name.contains('t')");
}

TEST(patterns_mean_what_they_do_in_re2)
{
    static const struct {
        const char *pattern, *matching, *other;
    } cases[] = {
        {"^.*a100.*$", "nvidia a100-sxm4", "a10"},
        {"^(ab|c|)d$", "d", "abcd"},
        {"^a{2,3}$", "aaa", "aaaa"},
        {"^a{2,}b{0}c?$", "aaaa", "a"},
        {"^(a|b*)+?c$", "abbac", "abd"},
        {"(?i)t[3-5]", "T4", "T6"},
        {"(?i:a)b", "Ab", "AB"},
        {"(?i)[^a]", "b", "A"},
        {"^[]\\d-]+$", "]-4", "a"},
        {"\\bT4\\b", "a T4", "T40"},
        {"a\\B\\w\\s\\S\\.", "a_ x.", "a_ xy"},
        {"a.b|c$", "a b", "a\\nbc\\n"},
        {"^(a*)*b$", "aab", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_FREE char *text =
            xprintf("'%s'.matches(r'%s') && !matches('%s', r'%s')", cases[i].matching,
                    cases[i].pattern, cases[i].other, cases[i].pattern);
        check(text, "true", "");
    }
    check("'\\u00e9'.matches('.')", "failed", "ASCII");
}

TEST(what_depends_on_an_unknown_value_is_undecided)
{
    ALL_ARE("undecided", MAYBE, MAYBE " && true", ERROR " || " MAYBE, MAYBE " && " ERROR,
            ERROR " == " MAYBE, "has(" MAYBE ")", "1 in [1, " MAYBE "]", MAYBE ".matches('a')",
            A "?unknown.orValue(true)");
    ALL_ARE("true", MAYBE " || true");
    ALL_ARE("false", MAYBE " && false");
    check(MAYBE " ? " A "yes : " A "index == " A "name", "undecided", "");
    assert_string_equal(buf_text(&asked), "unknown yes index name");
    check(A "yes || " MAYBE, "true", "");
    assert_string_equal(buf_text(&asked), "yes");
}

TEST(errors_name_the_place_and_the_cause)
{
    static const char *const cases[][2] = {
        {ERROR, "failed: column 24: the device has no attribute d/missing"},
        {"true &&\n  device.capacity['x'].y == 1", "line 2, column 24: the device has no capacity"},
        {"1 + 1 == 2", "refused: column 3: the operator + is not"},
        {"2 - 1 == 1", "column 3: subtraction"},
        {"1.5 > 1", "floating-point"},
        {"1u > 0", "unsigned"},
        {"b'a' == 1", "bytes"},
        {"{} == 1", "braces"},
        {"null == 1", "the name null"},
        {"[1].exists(x, x == 1)", "column 5: the function exists() is not"},
        {"semver('1', true) == 1", "semver() with 2 arguments"},
        {"device.allowMultipleAllocations", "device.allowMultipleAllocations is not"},
        {"'d' in device.attributes", "`in` is supported only"},
        {"size(device.attributes['d']) == 1", "a map as a whole"},
        {"[1] == [1]", "a list is supported only"},
        {A "?name", "optional"},
        {"device.attributes[" A "name].x", "a key other than"},
        {"'a'.matches(" A "name)", "not a constant"},
        {"'a'.matches(r'\\pL')", "the pattern of matches(): the escape \\p"},
        {"'a'.matches('(?s).')", "flags"},
        {"'a'.matches('a**')", "nothing to repeat"},
        {"'a'.matches('[a')", "ends in"},
        {"'a'.matches('(a{100}){100}')", "more than 500 states"},
        {"'a\\0001' == ''", "NUL"},
        {"'a\\ud800' == ''", "escape"},
        {"true && 'a", "column 9: the string is not closed"},
        {"9223372036854775808 > 0", "64 bits"},
        {"(true", "column 6: expected )"},
        {"true true", "expected an operator"},
        {"", "expected a value"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        check(cases[i][0], "", cases[i][1]);
}

static void check_repeated(const char *before, const char *middle, const char *after, int count,
                           const char *part)
{
    AUTO(buf) text = {0};
    for (int i = 0; i < count; i++)
        buf_printf(&text, "%s", before);
    buf_printf(&text, "%s", middle);
    for (int i = 0; i < count; i++)
        buf_printf(&text, "%s", after);
    check(text.data, "", part);
}

TEST(size_depth_and_cost_are_limited)
{
    check_repeated(" ", "true", "", 10236, "true");
    check_repeated(" ", "true", "", 10237, "longer than 10240 bytes");
    check_repeated("(", "true", ")", 31, "true");
    check_repeated("(", "true", ")", 5000, "nested more than 32 deep");
    check_repeated("", A "yes", "==true", 1000, "nested more than 32 deep");
    check_repeated(A "index == 1 || ", "true", "", 250, "true");
    check_repeated(A "name.matches('a{400}') || ", "true", "", 3, "more than 2000 steps");
    /* Each level doubles the work. */
    AUTO(buf) doubling = {0};
    buf_printf(&doubling, "cel.bind(x, " A "yes, ");
    for (int i = 0; i < 20; i++)
        buf_printf(&doubling, "cel.bind(x, x && x, ");
    check(doubling.data, "refused", "more than 2000 steps");
}

RUN_TESTS(T(a_device_is_read_in_each_spelling), T(literals_have_their_values),
          T(operators_bind_as_in_cel), T(an_error_counts_only_where_the_other_side_does_not_decide),
          T(mixed_types_are_unequal_or_an_error), T(quantities_are_exact),
          T(versions_are_in_the_order_of_semver), T(strings_are_searched),
          T(patterns_mean_what_they_do_in_re2), T(what_depends_on_an_unknown_value_is_undecided),
          T(errors_name_the_place_and_the_cause), T(size_depth_and_cost_are_limited))
