/*
 * Recursive descent over CEL's grammar. It checks no types: the API server has done that before it
 * stores a selector, and evaluation checks them again.
 *
 * Only the first fault is kept. From then on the parser sees the end of the text, so each rule
 * returns at once with some term, and no rule needs to check another's result.
 */
#include "features/dra/cel/lexer.h"
#include "features/dra/cel/tree.h"

struct cel_variable {
    const char *name;
    struct cel_term *term;
    const struct cel_variable *outer;
};

struct cel_parser {
    struct cel_program *program;
    struct cel_lexer lexer;
    const struct cel_variable *variables;
    int depth;
    bool has_failed;
    struct error *err;
};

static int here(const struct cel_parser *parser)
{
    return (int)(parser->lexer.start - parser->program->text);
}

/* Returns a term to go on with. */
PRINTF(3, 4)
static struct cel_term *fail(struct cel_parser *parser, int offset, const char *format, ...)
{
    if (!parser->has_failed) {
        va_list args;
        va_start(args, format);
        AUTO_FREE char *text = xvasprintf(format, args);
        va_end(args);
        error_write(parser->err, "%s", text);
        cel_error_at(parser->program, offset, parser->err);
    }
    parser->has_failed = true;
    parser->lexer.kind = TOKEN_END;
    return cel_term_new(parser->program, TERM_DRIVER, offset);
}

static void advance(struct cel_parser *parser)
{
    struct error err;
    if (!parser->has_failed && cel_lexer_next(&parser->lexer, &err) < 0)
        fail(parser, here(parser), "%s", err.text);
}

static bool sees(const struct cel_parser *parser, const char *text)
{
    bool is_word = parser->lexer.kind == TOKEN_SYMBOL || parser->lexer.kind == TOKEN_NAME;
    return is_word && streq(buf_text(&parser->lexer.text), text);
}

static bool take(struct cel_parser *parser, const char *text)
{
    if (!sees(parser, text))
        return false;
    advance(parser);
    return true;
}

static void expect(struct cel_parser *parser, const char *text)
{
    if (!take(parser, text))
        fail(parser, here(parser), "expected %s", text);
}

static struct cel_term *finish(struct cel_parser *parser, struct cel_term *term)
{
    struct error err;
    if (!parser->has_failed && cel_term_finish(parser->program, term, &err) < 0)
        fail(parser, term->offset, "%s", err.text);
    return term;
}

static struct cel_term *take_constant(struct cel_parser *parser, struct cel_operand value)
{
    struct cel_term *term = cel_term_new(parser->program, TERM_CONSTANT, here(parser));
    cel_term_set(term, value);
    advance(parser);
    return term;
}

/* Takes a string or a name. */
static struct cel_term *take_text(struct cel_parser *parser)
{
    const char *text = buf_text(&parser->lexer.text);
    return take_constant(parser, (struct cel_operand){.type = CEL_STRING, .text = text});
}

static struct cel_term *read_name(struct cel_parser *parser)
{
    if (parser->lexer.kind != TOKEN_NAME)
        fail(parser, here(parser), "expected a name");
    return take_text(parser);
}

static struct cel_term *read_number(struct cel_parser *parser, int sign)
{
    __int128 number = sign * (__int128)parser->lexer.number;
    if (number < INT64_MIN || number > INT64_MAX)
        return fail(parser, here(parser), "the number does not fit 64 bits");
    return take_constant(parser, (struct cel_operand){.type = CEL_INT, .number = number});
}

static struct cel_term *read_expression(struct cel_parser *parser);

/* Adds expressions to `term`, up to the closing symbol. */
static void read_operands(struct cel_parser *parser, struct cel_term *term, const char *closing)
{
    do {
        if (!sees(parser, closing))
            cel_term_add(term, read_expression(parser));
    } while (take(parser, ","));
    expect(parser, closing);
}

/* A term of this kind with the operands of `from`, which belongs to the same map. */
static struct cel_term *derive(struct cel_parser *parser, enum cel_term_kind kind,
                               const struct cel_term *from, int offset)
{
    struct cel_term *term = cel_term_new(parser->program, kind, offset);
    term->is_capacity = from->is_capacity;
    for (size_t i = 0; i < from->n_operands; i++)
        cel_term_add(term, from->operands[i]);
    return term;
}

static struct cel_term *with_key(struct cel_parser *parser, enum cel_term_kind kind,
                                 const struct cel_term *map, struct cel_term *key)
{
    bool is_string = key->kind == TERM_CONSTANT && key->constant.type == CEL_STRING;
    if (!is_string && key->kind != TERM_DRIVER)
        return fail(parser, key->offset,
                    "a key other than a constant string or device.driver is not supported");
    struct cel_term *term = derive(parser, kind, map, key->offset);
    cel_term_add(term, key);
    return finish(parser, term);
}

static struct cel_term *index_map(struct cel_parser *parser, const struct cel_term *map,
                                  struct cel_term *key, bool is_optional)
{
    if (map->kind == TERM_DOMAIN)
        return with_key(parser, is_optional ? TERM_OPTIONAL : TERM_LOOKUP, map, key);
    if (is_optional)
        return fail(parser, key->offset, "a ? is supported only before a name within a domain");
    if (map->kind == TERM_DOMAINS)
        return with_key(parser, TERM_DOMAIN, map, key);
    return fail(parser, key->offset, "a field or an index of anything but a map is not supported");
}

static struct cel_term *select_of_device(struct cel_parser *parser, const struct cel_term *name)
{
    if (streq(name->text, "driver"))
        return cel_term_new(parser->program, TERM_DRIVER, name->offset);
    struct cel_term *term = cel_term_new(parser->program, TERM_DOMAINS, name->offset);
    term->is_capacity = streq(name->text, "capacity");
    if (!term->is_capacity && !streq(name->text, "attributes"))
        return fail(parser, name->offset, "device.%.64s is not supported", name->text);
    return term;
}

/* Reads a call from after its "(". `receiver` is NULL unless it is a method's. */
static struct cel_term *read_call(struct cel_parser *parser, const struct cel_term *name,
                                  struct cel_term *receiver)
{
    struct cel_term *term = cel_term_new(parser->program, TERM_CALL, name->offset);
    term->function = cel_function_find(name->text, receiver ? AS_METHOD : AS_GLOBAL);
    if (!term->function)
        return fail(parser, name->offset, "the function %.64s() is not supported", name->text);
    if (receiver)
        cel_term_add(term, receiver);
    read_operands(parser, term, ")");
    if (term->n_operands != term->function->n_operands)
        return fail(parser, name->offset, "%s() with %zu arguments is not supported", name->text,
                    term->n_operands - (receiver != NULL));
    return finish(parser, term);
}

static struct cel_term *read_method(struct cel_parser *parser, const struct cel_term *name,
                                    struct cel_term *receiver)
{
    bool has_fallback = streq(name->text, "orValue");
    if (receiver->kind != TERM_OPTIONAL || !(has_fallback || streq(name->text, "hasValue")))
        return read_call(parser, name, receiver);
    struct cel_term *term = finish(parser, derive(parser, TERM_HAS, receiver, name->offset));
    if (has_fallback) {
        struct cel_term *choice = cel_term_new(parser->program, TERM_CHOICE, name->offset);
        cel_term_add(choice, term);
        cel_term_add(choice, finish(parser, derive(parser, TERM_LOOKUP, receiver, name->offset)));
        cel_term_add(choice, read_expression(parser));
        term = finish(parser, choice);
    }
    expect(parser, ")");
    return term;
}

static struct cel_term *read_has(struct cel_parser *parser, int offset)
{
    struct cel_term *lookup = read_expression(parser);
    expect(parser, ")");
    if (lookup->kind != TERM_LOOKUP)
        return fail(parser, offset, "has() is supported only for a name within a domain");
    return finish(parser, derive(parser, TERM_HAS, lookup, offset));
}

static struct cel_term *read_bind(struct cel_parser *parser)
{
    const struct cel_term *function = read_name(parser);
    if (!streq(function->text, "bind"))
        return fail(parser, function->offset, "cel.%.64s is not supported", function->text);
    expect(parser, "(");
    struct cel_variable variable = {.name = read_name(parser)->text, .outer = parser->variables};
    expect(parser, ",");
    variable.term = read_expression(parser);
    expect(parser, ",");
    parser->variables = &variable;
    struct cel_term *body = read_expression(parser);
    parser->variables = variable.outer;
    expect(parser, ")");
    return body;
}

static struct cel_term *read_named(struct cel_parser *parser)
{
    const struct cel_term *name = read_name(parser);
    if (streq(name->text, "has") && take(parser, "("))
        return read_has(parser, name->offset);
    if (take(parser, "("))
        return read_call(parser, name, NULL);
    for (const struct cel_variable *bound = parser->variables; bound; bound = bound->outer)
        if (streq(bound->name, name->text))
            return bound->term;
    if (streq(name->text, "device"))
        return cel_term_new(parser->program, TERM_DEVICE, name->offset);
    if (streq(name->text, "cel") && take(parser, "."))
        return read_bind(parser);
    return fail(parser, name->offset, "the name %.64s is not supported", name->text);
}

static struct cel_term *read_primary(struct cel_parser *parser)
{
    int offset = here(parser);
    if (sees(parser, "true") || sees(parser, "false"))
        return take_constant(parser, cel_bool(sees(parser, "true")));
    if (parser->lexer.kind == TOKEN_NAME)
        return read_named(parser);
    if (parser->lexer.kind == TOKEN_STRING)
        return take_text(parser);
    if (parser->lexer.kind == TOKEN_NUMBER)
        return read_number(parser, 1);
    if (take(parser, "[")) {
        struct cel_term *list = cel_term_new(parser->program, TERM_LIST, offset);
        read_operands(parser, list, "]");
        return finish(parser, list);
    }
    if (!take(parser, "("))
        return fail(parser, offset, "expected a value");
    struct cel_term *term = read_expression(parser);
    expect(parser, ")");
    return term;
}

static struct cel_term *read_member(struct cel_parser *parser)
{
    struct cel_term *term = read_primary(parser);
    while (sees(parser, ".") || sees(parser, "[")) {
        bool is_index = sees(parser, "[");
        advance(parser);
        bool is_optional = take(parser, "?");
        if (is_index) {
            term = index_map(parser, term, read_expression(parser), is_optional);
            expect(parser, "]");
            continue;
        }
        struct cel_term *name = read_name(parser);
        if (!is_optional && take(parser, "("))
            term = read_method(parser, name, term);
        else if (!is_optional && term->kind == TERM_DEVICE)
            term = select_of_device(parser, name);
        else
            term = index_map(parser, term, name, is_optional);
    }
    return term;
}

/* Returns a call of the operator that is next, without operands. NULL if there is none. */
static struct cel_term *take_operator(struct cel_parser *parser, size_t n_operands)
{
    const struct cel_function *function = NULL;
    if (parser->lexer.kind == TOKEN_SYMBOL)
        function = cel_function_find(buf_text(&parser->lexer.text), AS_OPERATOR);
    if (!function || function->n_operands != n_operands)
        return NULL;
    struct cel_term *term = cel_term_new(parser->program, TERM_CALL, here(parser));
    term->function = function;
    advance(parser);
    return term;
}

/* A pair of signs cancels out before any type is checked. */
static struct cel_term *read_unary(struct cel_parser *parser)
{
    struct cel_term *term = take_operator(parser, 1);
    if (!term)
        return read_member(parser);
    bool is_odd = true;
    while (take(parser, term->function->name))
        is_odd = !is_odd;
    if (!is_odd)
        return read_member(parser);
    if (streq(term->function->name, "-") && parser->lexer.kind == TOKEN_NUMBER)
        return read_number(parser, -1);
    cel_term_add(term, read_member(parser));
    return finish(parser, term);
}

static struct cel_term *read_membership(struct cel_parser *parser, struct cel_term *value)
{
    struct cel_term *term = cel_term_new(parser->program, TERM_IN, here(parser));
    expect(parser, "in");
    const struct cel_term *whole = read_unary(parser);
    if (whole->kind == TERM_DOMAIN)
        return with_key(parser, TERM_HAS, whole, value);
    if (whole->kind != TERM_LIST)
        return fail(parser, term->offset, "`in` is supported only with a list or a domain's map");
    cel_term_add(term, value);
    for (size_t i = 0; i < whole->n_operands; i++)
        cel_term_add(term, whole->operands[i]);
    return finish(parser, term);
}

static struct cel_term *read_relation(struct cel_parser *parser)
{
    struct cel_term *left = read_unary(parser);
    for (;;) {
        if (sees(parser, "-"))
            return fail(parser, here(parser), "subtraction is not supported");
        if (sees(parser, "in")) {
            left = read_membership(parser, left);
            continue;
        }
        struct cel_term *term = take_operator(parser, 2);
        if (!term)
            return left;
        cel_term_add(term, left);
        cel_term_add(term, read_unary(parser));
        left = finish(parser, term);
    }
}

static struct cel_term *read_chain(struct cel_parser *parser, const char *symbol,
                                   enum cel_term_kind kind,
                                   struct cel_term *(*read)(struct cel_parser *parser))
{
    struct cel_term *first = read(parser);
    if (!sees(parser, symbol))
        return first;
    struct cel_term *term = cel_term_new(parser->program, kind, here(parser));
    cel_term_add(term, first);
    while (take(parser, symbol))
        cel_term_add(term, read(parser));
    return finish(parser, term);
}

static struct cel_term *read_all(struct cel_parser *parser)
{
    return read_chain(parser, "&&", TERM_ALL, read_relation);
}

static struct cel_term *read_expression(struct cel_parser *parser)
{
    if (parser->depth == CEL_MOST_DEPTH)
        return fail(parser, here(parser), "it is nested more than %d deep", CEL_MOST_DEPTH);
    parser->depth++;
    struct cel_term *term = read_chain(parser, "||", TERM_ANY, read_all);
    if (sees(parser, "?")) {
        struct cel_term *choice = cel_term_new(parser->program, TERM_CHOICE, here(parser));
        advance(parser);
        cel_term_add(choice, term);
        cel_term_add(choice, read_chain(parser, "||", TERM_ANY, read_all));
        expect(parser, ":");
        cel_term_add(choice, read_expression(parser));
        term = finish(parser, choice);
    }
    parser->depth--;
    return term;
}

struct cel_program *cel_compile(const char *text, struct error *err)
{
    if (strlen(text) > CEL_MOST_BYTES) {
        error_write(err, "it is longer than %d bytes", CEL_MOST_BYTES);
        return NULL;
    }
    struct cel_program *program = NEW(cel_program);
    program->text = xstrdup(text);
    struct cel_parser parser = {.program = program, .lexer.at = program->text, .err = err};
    struct error no_value;
    advance(&parser);
    program->root = read_expression(&parser);
    if (parser.lexer.kind != TOKEN_END)
        fail(&parser, here(&parser), "expected an operator or the end");
    if (cel_term_check_value(program->root, &no_value) < 0)
        fail(&parser, program->root->offset, "%s", no_value.text);
    cel_lexer_done(&parser.lexer);
    if (!parser.has_failed)
        return program;
    cel_free(program);
    return NULL;
}
