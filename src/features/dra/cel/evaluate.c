#include <assert.h>

#include "base/text.h"
#include "features/dra/cel/semver.h"
#include "features/dra/cel/tree.h"

static const char *key_of(const struct cel_term *key, const struct cel_device *device)
{
    if (key->kind == TERM_DRIVER)
        return device->driver;
    return key->text;
}

static struct cel_operand look_up(const struct cel_term *term, const struct cel_device *device)
{
    const char *domain = key_of(term->operands[0], device);
    const char *name = key_of(term->operands[1], device);
    struct cel_value value;
    struct semver version;
    if (term->is_capacity)
        value = device->capacity(device->arg, domain, name);
    else
        value = device->attribute(device->arg, domain, name);
    if (term->kind == TERM_HAS && value.type != CEL_UNKNOWN)
        return cel_bool(value.type != CEL_ABSENT);
    if (value.type == CEL_ABSENT)
        return cel_failure(term, NULL);
    if (value.type == CEL_VERSION && !semver_parse(value.text, &version))
        return cel_failure(term, "the attribute is not a valid version");
    if (value.type == CEL_STRING || value.type == CEL_VERSION)
        return (struct cel_operand){.type = value.type, .text = value.text};
    if (value.type == CEL_QUANTITY)
        return (struct cel_operand){.type = value.type, .number = value.number * CEL_NANO};
    return (struct cel_operand){.type = value.type, .number = value.number};
}

static bool is_plain(const struct cel_operand *value)
{
    return value->type != CEL_ABSENT && value->type != CEL_UNKNOWN;
}

/* An unknown value takes the place of any result, and the first error that of a plain one. */
static void spread(struct cel_operand *result, const struct cel_operand *value)
{
    if (value->type == CEL_UNKNOWN || (value->type == CEL_ABSENT && is_plain(result)))
        *result = *value;
}

static struct cel_operand call(const struct cel_term *term, struct cel_evaluation *evaluation)
{
    struct cel_operand operands[2], result = cel_bool(false);
    assert(term->n_operands <= LENGTH(operands));
    enum cel_type accepts = term->function->accepts;
    bool is_accepted = true;
    for (size_t i = 0; i < term->n_operands; i++) {
        operands[i] = cel_term_evaluate(term->operands[i], evaluation);
        spread(&result, &operands[i]);
        is_accepted &= accepts == CEL_ABSENT || accepts == operands[i].type;
    }
    if (!is_plain(&result))
        return result;
    if (!is_accepted)
        return cel_failure(term, "it is not defined for this type");
    return term->function->call(term, operands, evaluation);
}

static struct cel_operand condition(const struct cel_term *term, struct cel_evaluation *evaluation)
{
    struct cel_operand value = cel_term_evaluate(term, evaluation);
    if (is_plain(&value) && value.type != CEL_BOOL)
        return cel_failure(term, "expected true or false");
    return value;
}

static struct cel_operand all_or_any(const struct cel_term *term, struct cel_evaluation *evaluation)
{
    bool decisive = term->kind == TERM_ANY;
    struct cel_operand result = cel_bool(!decisive);
    for (size_t i = 0; i < term->n_operands; i++) {
        struct cel_operand value = condition(term->operands[i], evaluation);
        if (value.type == CEL_BOOL && value.number == decisive)
            return value;
        spread(&result, &value);
    }
    return result;
}

static struct cel_operand choose(const struct cel_term *term, struct cel_evaluation *evaluation)
{
    struct cel_operand value = condition(term->operands[0], evaluation);
    if (value.type == CEL_BOOL)
        return cel_term_evaluate(term->operands[2 - (value.number != 0)], evaluation);
    /* The device must be asked for all that either result reads. */
    for (size_t i = 1; value.type == CEL_UNKNOWN && i < term->n_operands; i++)
        cel_term_evaluate(term->operands[i], evaluation);
    return value;
}

static struct cel_operand is_member(const struct cel_term *term, struct cel_evaluation *evaluation)
{
    struct cel_operand result = cel_bool(false);
    /* kube-scheduler drops the value with an empty list, and any error in it too. */
    if (term->n_operands == 1)
        return result;
    struct cel_operand value = cel_term_evaluate(term->operands[0], evaluation);
    spread(&result, &value);
    for (size_t i = 1; i < term->n_operands; i++) {
        struct cel_operand member = cel_term_evaluate(term->operands[i], evaluation);
        spread(&result, &member);
        if (is_plain(&result) && cel_are_equal(&value, &member))
            result = cel_bool(true);
    }
    return result;
}

struct cel_operand cel_term_evaluate(const struct cel_term *term, struct cel_evaluation *evaluation)
{
    switch (term->kind) {
    case TERM_DRIVER:
        return (struct cel_operand){.type = CEL_STRING, .text = evaluation->device->driver};
    case TERM_LOOKUP:
    case TERM_HAS:
        return look_up(term, evaluation->device);
    case TERM_CALL:
        return call(term, evaluation);
    case TERM_ALL:
    case TERM_ANY:
        return all_or_any(term, evaluation);
    case TERM_CHOICE:
        return choose(term, evaluation);
    case TERM_IN:
        return is_member(term, evaluation);
    default:
        assert(term->kind == TERM_CONSTANT);
        return term->constant;
    }
}

static void describe(const struct cel_operand *failure, const struct cel_device *device,
                     struct error *err)
{
    const struct cel_term *term = failure->error.term;
    if (!failure->error.reason)
        error_write(err, "the device has no %s %.64s/%.64s",
                    term->is_capacity ? "capacity" : "attribute", key_of(term->operands[0], device),
                    key_of(term->operands[1], device));
    else if (term->function)
        error_write(err, "%s: %s", term->function->name, failure->error.reason);
    else
        error_write(err, "%s", failure->error.reason);
    text_make_printable(err->text);
}

enum cel_result cel_evaluate(const struct cel_program *program, const struct cel_device *device,
                             struct error *err)
{
    struct cel_evaluation evaluation; /* Its texts are not zeroed, which would take longest. */
    evaluation.device = device;
    evaluation.used = 0;
    struct cel_operand value = condition(program->root, &evaluation);
    if (value.type == CEL_UNKNOWN)
        return CEL_UNDECIDED;
    if (value.type == CEL_BOOL)
        return value.number ? CEL_TRUE : CEL_FALSE;
    describe(&value, device, err);
    cel_error_at(program, value.error.term->offset, err);
    return CEL_FAILED;
}
