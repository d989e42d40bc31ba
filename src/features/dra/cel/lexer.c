#include "features/dra/cel/lexer.h"

#include <ctype.h>
#include <errno.h>

#include "base/text.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

static void skip_space_and_comments(struct cel_lexer *lexer)
{
    for (;;) {
        lexer->at += strspn(lexer->at, " \t\r\n\f");
        if (!text_starts(lexer->at, "//"))
            return;
        lexer->at += strcspn(lexer->at, "\n");
    }
}

static void add_utf8(struct buf *out, unsigned long code)
{
    static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buf_add(out, &(unsigned char){leads[tail] | (unsigned char)(code >> 6 * tail)}, 1);
    while (tail--)
        buf_add(out, &(unsigned char){0x80 | (code >> 6 * tail & 0x3f)}, 1);
}

static int read_code(struct cel_lexer *lexer, size_t length, int base, struct error *err)
{
    char digits[9] = "", *end;
    if (strspn(lexer->at, HEX_DIGITS) >= length)
        memcpy(digits, lexer->at, length);
    unsigned long code = strtoul(digits, &end, base);
    if (end != digits + length || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        return error_set(err, "the string has an escape that is no character's number");
    if (!code)
        return error_set(err, "a NUL in a string is not supported");
    lexer->at += length;
    add_utf8(&lexer->text, code);
    return 0;
}

static int read_escape(struct cel_lexer *lexer, struct error *err)
{
    static const char letters[] = "abfnrtv\"'\\?`", meanings[] = "\a\b\f\n\r\t\v\"'\\?`";
    char c = *++lexer->at;
    if (c >= '0' && c <= '3')
        return read_code(lexer, 3, 8, err);
    lexer->at += c != '\0';
    if (c == 'x' || c == 'X')
        return read_code(lexer, 2, 16, err);
    if (c == 'u')
        return read_code(lexer, 4, 16, err);
    if (c == 'U')
        return read_code(lexer, 8, 16, err);
    const char *letter = strchr(letters, c);
    if (!c || !letter)
        return error_set(err, "the string has an unknown escape");
    buf_add(&lexer->text, &meanings[letter - letters], 1);
    return 0;
}

static int read_string(struct cel_lexer *lexer, bool is_raw, struct error *err)
{
    char quotes[] = {*lexer->at, *lexer->at, *lexer->at, '\0'};
    bool is_long = text_starts(lexer->at, quotes);
    if (!is_long)
        quotes[1] = '\0';
    lexer->kind = TOKEN_STRING;
    lexer->at += strlen(quotes);
    while (!text_starts(lexer->at, quotes)) {
        char c = *lexer->at;
        if (!c || (!is_long && (c == '\n' || c == '\r')))
            return error_set(err, "the string is not closed");
        if (c == '\\' && !is_raw) {
            if (read_escape(lexer, err) < 0)
                return -1;
            continue;
        }
        /* Each spelling of a line's end stands for a line feed. */
        lexer->at += 1 + text_starts(lexer->at, "\r\n");
        if (c == '\r')
            c = '\n';
        buf_add(&lexer->text, &c, 1);
    }
    lexer->at += strlen(quotes);
    return 0;
}

static int read_number(struct cel_lexer *lexer, struct error *err)
{
    int base = 10;
    if (text_starts(lexer->at, "0x"))
        base = 16;
    char *end;
    errno = 0;
    lexer->kind = TOKEN_NUMBER;
    lexer->number = strtoull(lexer->at, &end, base);
    lexer->at = end;
    if (tolower((unsigned char)*end) == 'e' || (*end == '.' && isdigit((unsigned char)end[1])))
        return error_set(err, "a floating-point number is not supported");
    if (tolower((unsigned char)*end) == 'u')
        return error_set(err, "an unsigned number is not supported");
    if (errno)
        return error_set(err, "the number does not fit 64 bits");
    return 0;
}

static int read_symbol(struct cel_lexer *lexer, struct error *err)
{
    static const char *const symbols[] = {"==", "!=", "<=", ">=", "&&", "||", "<", ">", "!",
                                          "-",  "?",  ":",  ".",  ",",  "(",  ")", "[", "]"};
    lexer->kind = TOKEN_SYMBOL;
    for (size_t i = 0; i < LENGTH(symbols); i++) {
        if (text_starts(lexer->at, symbols[i])) {
            lexer->at += strlen(symbols[i]);
            return 0;
        }
    }
    unsigned char c = (unsigned char)*lexer->at;
    if (strchr("+*/%", c))
        return error_set(err, "the operator %c is not supported", c);
    if (c == '{')
        return error_set(err, "a map or a message in braces is not supported");
    if (c == '`')
        return error_set(err, "a name in backquotes is not supported");
    if (isascii(c) && isgraph(c))
        return error_set(err, "unexpected character %c", c);
    return error_set(err, "unexpected byte 0x%02x", c);
}

static int read_name(struct cel_lexer *lexer, struct error *err)
{
    lexer->kind = TOKEN_NAME;
    while (isalnum((unsigned char)*lexer->at) || *lexer->at == '_')
        lexer->at++;
    bool is_prefix = *lexer->at == '"' || *lexer->at == '\'';
    int first = tolower((unsigned char)*lexer->start);
    if (is_prefix && first == 'r' && lexer->at == lexer->start + 1)
        return read_string(lexer, true, err);
    if (is_prefix && first == 'b')
        return error_set(err, "a literal of bytes is not supported");
    return 0;
}

static int read_token(struct cel_lexer *lexer, struct error *err)
{
    unsigned char c = (unsigned char)*lexer->at;
    lexer->kind = TOKEN_END;
    if (!c)
        return 0;
    if (c == '"' || c == '\'')
        return read_string(lexer, false, err);
    if (isdigit(c) || (c == '.' && isdigit((unsigned char)lexer->at[1])))
        return read_number(lexer, err);
    if (isalpha(c) || c == '_')
        return read_name(lexer, err);
    return read_symbol(lexer, err);
}

int cel_lexer_next(struct cel_lexer *lexer, struct error *err)
{
    skip_space_and_comments(lexer);
    lexer->start = lexer->at;
    buf_clear(&lexer->text);
    if (read_token(lexer, err) < 0)
        return -1;
    if (lexer->kind != TOKEN_STRING)
        buf_add(&lexer->text, lexer->start, (size_t)(lexer->at - lexer->start));
    return 0;
}

void cel_lexer_done(struct cel_lexer *lexer)
{
    buf_done(&lexer->text);
}
