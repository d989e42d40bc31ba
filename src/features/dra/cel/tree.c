#include "features/dra/cel/tree.h"

enum { BYTES_FOR_A_STEP = 64, STEPS_FOR_A_STATE = 2 };

struct cel_term *cel_term_new(struct cel_program *program, enum cel_term_kind kind, int offset)
{
    struct cel_term *term = NEW(cel_term);
    *term = (struct cel_term){.kind = kind, .offset = offset, .cost = 1, .height = 1};
    *APPEND(program->terms, program->n_terms) = term;
    return term;
}

void cel_term_set(struct cel_term *term, struct cel_operand value)
{
    term->kind = TERM_CONSTANT;
    term->constant = value;
    term->cost = term->height = 1;
    if (value.type != CEL_STRING && value.type != CEL_VERSION)
        return;
    term->constant.text = term->text = xstrdup(value.text);
    term->cost += (int)(strlen(term->text) / BYTES_FOR_A_STEP);
}

void cel_term_add(struct cel_term *term, struct cel_term *operand)
{
    *APPEND(term->operands, term->n_operands) = operand;
}

int cel_term_check_value(const struct cel_term *term, struct error *err)
{
    switch (term->kind) {
    case TERM_DEVICE:
        return error_set(err, "`device` as a whole is not supported");
    case TERM_DOMAINS:
    case TERM_DOMAIN:
        return error_set(err, "a map as a whole is not supported");
    case TERM_OPTIONAL:
        return error_set(err, "an optional value is supported only with orValue() or hasValue()");
    case TERM_LIST:
        return error_set(err, "a list is supported only after `in`");
    default:
        return 0;
    }
}

static int compile_pattern(struct cel_term *term, struct error *err)
{
    const struct cel_term *pattern = term->operands[1];
    if (pattern->kind != TERM_CONSTANT || pattern->constant.type != CEL_STRING)
        return error_set(err, "a pattern that is not a constant string is not supported");
    if (regex_compile(&term->regex, pattern->text, err) < 0)
        return error_wrap(err, "the pattern of matches()");
    term->cost += STEPS_FOR_A_STATE * term->regex.count;
    return 0;
}

/* A term that fails is left as it is, since its error may never count. */
static void fold(struct cel_term *term)
{
    if (term->kind < TERM_CALL || term->kind > TERM_IN)
        return;
    for (size_t i = 0; i < term->n_operands; i++)
        if (term->operands[i]->kind != TERM_CONSTANT)
            return;
    struct cel_evaluation evaluation = {0};
    struct cel_operand value = cel_term_evaluate(term, &evaluation);
    if (value.type != CEL_ABSENT)
        cel_term_set(term, value);
}

int cel_term_finish(struct cel_program *program, struct cel_term *term, struct error *err)
{
    if (term->function && streq(term->function->name, "matches") && compile_pattern(term, err) < 0)
        return -1;
    program->cost += term->cost;
    for (size_t i = 0; i < term->n_operands; i++) {
        if (cel_term_check_value(term->operands[i], err) < 0)
            return -1;
        term->cost += term->operands[i]->cost;
        term->height = (int)max64(term->height, term->operands[i]->height + 1);
    }
    if (term->height > CEL_MOST_DEPTH)
        return error_set(err, "it is nested more than %d deep", CEL_MOST_DEPTH);
    if (max64(term->cost, program->cost) > CEL_MOST_COST)
        return error_set(err, "it costs more than %d steps", CEL_MOST_COST);
    fold(term);
    return 0;
}

int cel_error_at(const struct cel_program *program, int offset, struct error *err)
{
    int line = 1, column = 1;
    for (const char *at = program->text; at < program->text + offset; at++) {
        column += (*at & 0xc0) != 0x80;
        if (*at == '\n') {
            line++;
            column = 1;
        }
    }
    if (line > 1)
        return error_wrap(err, "line %d, column %d", line, column);
    return error_wrap(err, "column %d", column);
}

void cel_free(struct cel_program *program)
{
    if (!program)
        return;
    for (size_t i = 0; i < program->n_terms; i++) {
        struct cel_term *term = program->terms[i];
        regex_done(&term->regex);
        free(term->operands);
        free(term->text);
        free(term);
    }
    free(program->terms);
    free(program->text);
    free(program);
}
