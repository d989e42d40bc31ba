/*
 * A compiled selector is a tree of terms. parser.c reads it, tree.c builds it, evaluate.c walks it,
 * and functions.c has the operators and functions.
 *
 * `device`, its maps and lists exist only while the tree is built: the parser joins each with its
 * use into one term, so evaluation sees only plain values. A name from cel.bind() stands for its
 * term, which then has several parents. No term loops, so the cost is known when it is built.
 */
#pragma once

#include "features/dra/cel/cel.h"
#include "features/dra/cel/regex.h"

enum { CEL_MOST_BYTES = 10240, CEL_MOST_DEPTH = 32, CEL_MOST_COST = 2000 };

#define CEL_NANO ((__int128)1000000000)

/* As in CEL, an error is a value, which && and || may drop. Its type is CEL_ABSENT. */
struct cel_operand {
    enum cel_type type;
    union {
        __int128 number;  /* a quantity is in billionths */
        const char *text; /* a version's is valid */
        struct {
            const struct cel_term *term;
            const char *reason; /* NULL if the term found no such attribute */
        } error;
    };
};

struct cel_evaluation {
    const struct cel_device *device;
    size_t used;
    char texts[2048]; /* the strings that were made on the way */
};

/* An operator or a function. It is called only when no operand is unknown or an error. */
struct cel_function {
    const char *name;
    enum { AS_OPERATOR = 1, AS_GLOBAL = 2, AS_METHOD = 4 } forms;
    size_t n_operands;     /* a method's receiver is the first */
    enum cel_type accepts; /* the type of all operands; CEL_ABSENT if `call` checks them */
    struct cel_operand (*call)(const struct cel_term *term, const struct cel_operand *operands,
                               struct cel_evaluation *evaluation);
    int variant; /* tells functions with one `call` apart */
};

struct cel_term {
    enum cel_term_kind {
        TERM_CONSTANT,
        TERM_DRIVER,
        TERM_LOOKUP, /* operands: a domain and a name */
        TERM_HAS,    /* likewise */
        TERM_CALL,
        TERM_ALL,
        TERM_ANY,
        TERM_CHOICE, /* a condition, and its two results */
        TERM_IN,     /* a value, and the members of the list */
        /* These have no value. */
        TERM_DEVICE,
        TERM_DOMAINS,  /* device.attributes or device.capacity */
        TERM_DOMAIN,   /* operand: its name */
        TERM_OPTIONAL, /* as TERM_LOOKUP */
        TERM_LIST,
    } kind;
    bool is_capacity;
    int offset; /* in the text */
    int cost, height;
    struct cel_term **operands;
    size_t n_operands;
    struct cel_operand constant;
    char *text; /* which `constant` points to */
    const struct cel_function *function;
    struct regex regex;
};

struct cel_program {
    char *text;
    struct cel_term *root, **terms;
    size_t n_terms;
    int cost; /* of each term once, be it used or not */
};

/* Adds a term with no operands. The program owns it. */
struct cel_term *cel_term_new(struct cel_program *program, enum cel_term_kind kind, int offset);

/* Makes a term a constant. It copies the value's text. */
void cel_term_set(struct cel_term *term, struct cel_operand value);
void cel_term_add(struct cel_term *term, struct cel_term *operand);

/* Checks a term that has all its operands, and makes it a constant if they all are. */
int cel_term_finish(struct cel_program *program, struct cel_term *term, struct error *err);

/* Fails for a term that has no value. */
int cel_term_check_value(const struct cel_term *term, struct error *err);

/* Puts the line and column of `offset` before the message. Returns -1. */
int cel_error_at(const struct cel_program *program, int offset, struct error *err);

struct cel_operand cel_term_evaluate(const struct cel_term *term,
                                     struct cel_evaluation *evaluation);

/* Returns NULL if there is none. */
const struct cel_function *cel_function_find(const char *name, unsigned form);
bool cel_are_equal(const struct cel_operand *a, const struct cel_operand *b);

static inline struct cel_operand cel_bool(bool value)
{
    return (struct cel_operand){.type = CEL_BOOL, .number = value};
}

static inline struct cel_operand cel_failure(const struct cel_term *term, const char *reason)
{
    return (struct cel_operand){.type = CEL_ABSENT, .error = {term, reason}};
}
