#include <ctype.h>

#include "base/text.h"
#include "features/dra/cel/regex.h"

enum { MOST_GROUP_DEPTH = 16, MOST_REPEATS = 1000, UNBOUNDED = -1 };

/* Distances are relative, so that the states of a finished part can be moved and copied. */
struct regex_parser {
    const char *at;
    struct regex_state states[REGEX_MOST_STATES];
    int count, depth;
    bool ignores_case;
    struct error *err;
};

static bool take(struct regex_parser *parser, const char *text)
{
    if (!text_starts(parser->at, text))
        return false;
    parser->at += strlen(text);
    return true;
}

static int insert(struct regex_parser *parser, int place, struct regex_state state)
{
    if (parser->count == REGEX_MOST_STATES)
        return error_set(parser->err, "it needs more than %d states", REGEX_MOST_STATES);
    memmove(&parser->states[place + 1], &parser->states[place],
            (size_t)(parser->count++ - place) * sizeof state);
    parser->states[place] = state;
    return 0;
}

static int append(struct regex_parser *parser, enum regex_action action, int distance)
{
    return insert(parser, parser->count, (struct regex_state){action, distance, 0});
}

static regex_set span(int first, int last)
{
    return (~(regex_set)0 << first) & (~(regex_set)0 >> (127 - last));
}

static int append_set(struct regex_parser *parser, regex_set set, bool is_negated)
{
    if (parser->ignores_case)
        set |= (set & span('A', 'Z')) << ('a' - 'A') | (set & span('a', 'z')) >> ('a' - 'A');
    if (is_negated)
        set = ~set;
    return insert(parser, parser->count, (struct regex_state){REGEX_READ, 0, set});
}

/* Takes \d, \w or \s, or one of their opposites. Returns the empty set if none is next. */
static regex_set take_named_set(struct regex_parser *parser)
{
    if (parser->at[0] != '\\' || !parser->at[1] || !strchr("dDwWsS", parser->at[1]))
        return 0;
    char letter = parser->at[1];
    parser->at += 2;
    regex_set set = span('0', '9');
    if (tolower(letter) == 'w')
        set |= span('A', 'Z') | span('a', 'z') | span('_', '_');
    if (tolower(letter) == 's')
        set = span('\t', '\n') | span('\f', '\r') | span(' ', ' ');
    if (isupper(letter))
        return ~set;
    return set;
}

/* Returns the character, or -1. */
static int read_character(struct regex_parser *parser)
{
    static const char letters[] = "afnrtv", controls[] = "\a\f\n\r\t\v";
    bool is_escaped = take(parser, "\\");
    unsigned char c = (unsigned char)*parser->at;
    if (!c)
        return error_set(parser->err, "it ends in an escape or a class");
    if (!isascii(c))
        return error_set(parser->err, "a character that is not ASCII is not supported");
    parser->at++;
    if (!is_escaped || !isalnum(c))
        return c;
    const char *letter = strchr(letters, c);
    if (!letter)
        return error_set(parser->err, "the escape \\%c is not supported", c);
    return controls[letter - letters];
}

static int read_class_member(struct regex_parser *parser, regex_set *set)
{
    if (text_starts(parser->at, "[:"))
        return error_set(parser->err, "a class such as [:alpha:] is not supported");
    regex_set named = take_named_set(parser);
    *set |= named;
    if (named)
        return 0;
    int first = read_character(parser), last = first;
    if (first >= 0 && !text_starts(parser->at, "-]") && take(parser, "-"))
        last = read_character(parser);
    if (first < 0 || last < 0)
        return -1;
    if (last < first)
        return error_set(parser->err, "a range runs backwards");
    *set |= span(first, last);
    return 0;
}

static int read_class(struct regex_parser *parser)
{
    bool is_negated = take(parser, "^");
    regex_set set = 0;
    do {
        if (read_class_member(parser, &set) < 0)
            return -1;
    } while (!take(parser, "]"));
    return append_set(parser, set, is_negated);
}

static int read_alternatives(struct regex_parser *parser);

static int read_group(struct regex_parser *parser)
{
    bool outer_ignores_case = parser->ignores_case;
    if (take(parser, "?i:"))
        parser->ignores_case = true;
    else if (!take(parser, "?:") && *parser->at == '?')
        return error_set(parser->err, "of flags and special groups, only (?i), (?i: and (?: are "
                                      "supported");
    if (++parser->depth > MOST_GROUP_DEPTH)
        return error_set(parser->err, "groups are nested more than %d deep", MOST_GROUP_DEPTH);
    if (read_alternatives(parser) < 0)
        return -1;
    if (!take(parser, ")"))
        return error_set(parser->err, "a ( is not closed");
    parser->depth--;
    parser->ignores_case = outer_ignores_case;
    return 0;
}

static int read_atom(struct regex_parser *parser)
{
    if (take(parser, "("))
        return read_group(parser);
    if (take(parser, "["))
        return read_class(parser);
    if (take(parser, "."))
        return append_set(parser, span('\n', '\n'), true);
    if (take(parser, "^") || take(parser, "\\A"))
        return append(parser, REGEX_AT_START, 0);
    if (take(parser, "$") || take(parser, "\\z"))
        return append(parser, REGEX_AT_END, 0);
    if (take(parser, "\\b"))
        return append(parser, REGEX_AT_WORD_EDGE, 0);
    if (take(parser, "\\B"))
        return append(parser, REGEX_OFF_WORD_EDGE, 0);
    if (strchr("*+?{", *parser->at))
        return error_set(parser->err, "a %c has nothing to repeat", *parser->at);
    regex_set named = take_named_set(parser);
    if (named)
        return append_set(parser, named, false);
    int c = read_character(parser);
    if (c < 0)
        return -1;
    return append_set(parser, span(c, c), false);
}

static bool take_count(struct regex_parser *parser, int *ret)
{
    size_t digits = strspn(parser->at, "0123456789");
    if (!digits || digits > 4 || (digits > 1 && *parser->at == '0'))
        return false;
    *ret = (int)strtol(parser->at, NULL, 10);
    parser->at += digits;
    return *ret <= MOST_REPEATS;
}

static bool take_counts(struct regex_parser *parser, int *least, int *most)
{
    if (!take_count(parser, least))
        return false;
    if (take(parser, ",}"))
        return true;
    *most = *least;
    if (take(parser, ",") && !take_count(parser, most))
        return false;
    return take(parser, "}") && *least <= *most;
}

static int append_copy(struct regex_parser *parser, const struct regex_state *states, int count)
{
    for (int i = 0; i < count; i++)
        if (insert(parser, parser->count, states[i]) < 0)
            return -1;
    return 0;
}

/* Repeats the states from `start` on. */
static int repeat(struct regex_parser *parser, int start, int least, int most)
{
    int length = parser->count - start;
    AUTO_FREE struct regex_state *body = xcalloc((size_t)length + 1, sizeof *body);
    memcpy(body, &parser->states[start], (size_t)length * sizeof *body);
    parser->count = start;
    for (int i = 0; i < least; i++)
        if (append_copy(parser, body, length) < 0)
            return -1;
    if (most == UNBOUNDED && least)
        return append(parser, REGEX_FORK, -length);
    for (int i = least; i < max64(most, most == UNBOUNDED); i++)
        if (append(parser, REGEX_FORK, length + 1) < 0 || append_copy(parser, body, length) < 0)
            return -1;
    if (most == UNBOUNDED)
        return append(parser, REGEX_FORK, -length);
    return 0;
}

static int read_repeated_atom(struct regex_parser *parser)
{
    int start = parser->count, least = 0, most = UNBOUNDED;
    if (read_atom(parser) < 0)
        return -1;
    if (take(parser, "{")) {
        if (!take_counts(parser, &least, &most))
            return error_set(parser->err, "expected {N}, {N,} or {N,M}, with N <= M <= %d",
                             MOST_REPEATS);
    } else if (take(parser, "+")) {
        least = 1;
    } else if (take(parser, "?")) {
        most = 1;
    } else if (!take(parser, "*")) {
        return 0;
    }
    take(parser, "?"); /* A lazy repeat changes where a match ends, not whether there is one. */
    return repeat(parser, start, least, most);
}

static int read_alternatives(struct regex_parser *parser)
{
    int start = parser->count;
    while (*parser->at && !strchr("|)", *parser->at)) {
        if (take(parser, "(?i)"))
            parser->ignores_case = true;
        else if (read_repeated_atom(parser) < 0)
            return -1;
    }
    if (!take(parser, "|"))
        return 0;
    struct regex_state to_others = {REGEX_FORK, parser->count - start + 2, 0};
    if (insert(parser, start, to_others) < 0 || append(parser, REGEX_JUMP, 0) < 0)
        return -1;
    int jump = parser->count - 1;
    if (read_alternatives(parser) < 0)
        return -1;
    parser->states[jump].distance = parser->count - jump;
    return 0;
}

int regex_compile(struct regex *regex, const char *pattern, struct error *err)
{
    AUTO_FREE struct regex_parser *parser = NEW(regex_parser);
    parser->at = pattern;
    parser->err = err;
    if (read_alternatives(parser) < 0)
        return -1;
    if (*parser->at)
        return error_set(err, "a ) closes nothing");
    regex->count = parser->count;
    regex->states = xcalloc((size_t)parser->count + 1, sizeof *regex->states);
    memcpy(regex->states, parser->states, (size_t)parser->count * sizeof *regex->states);
    return 0;
}

void regex_done(struct regex *regex)
{
    free(regex->states);
    *regex = (struct regex){0};
}
