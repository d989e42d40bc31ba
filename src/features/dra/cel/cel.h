/*
 * Device selectors: the part of the Common Expression Language in which DeviceClasses and
 * ResourceClaims choose devices. docs/dra-selectors.md lists that part. Within it, an expression
 * means what it does to kube-scheduler. Anything else is refused by name when it is compiled.
 *
 * A value may be unknown, so that one evaluation can answer for many devices. As in CEL's partial
 * evaluation, `false && X` is false and `true || X` is true whatever X is, and otherwise what
 * depends on an unknown value is unknown, even beside an error. Every attribute on which the result
 * could depend, for any of the unknown values, is looked up.
 */
#pragma once

#include "base/error.h"

struct cel_value {
    enum cel_type {
        CEL_ABSENT, /* the device has no such attribute, and to read it is an error */
        CEL_UNKNOWN,
        CEL_BOOL,
        CEL_INT,
        CEL_STRING,
        CEL_VERSION,
        CEL_QUANTITY,
    } type;
    int64_t number;   /* of a bool or an int; a quantity's whole units */
    const char *text; /* of a string or a version; it must outlast the evaluation */
};

/* What an expression sees as `device`. */
struct cel_device {
    const char *driver;
    struct cel_value (*attribute)(const void *arg, const char *domain, const char *name);
    struct cel_value (*capacity)(const void *arg, const char *domain, const char *name);
    const void *arg;
};

enum cel_result { CEL_FALSE, CEL_TRUE, CEL_UNDECIDED, CEL_FAILED };

struct cel_program;

/* Returns NULL on failure. The error names the column, and the construct or the limit. */
struct cel_program *cel_compile(const char *text, struct error *err);
void cel_free(struct cel_program *program);

/* Fills `err` if it returns CEL_FAILED. */
enum cel_result cel_evaluate(const struct cel_program *program, const struct cel_device *device,
                             struct error *err);
