/*
 * Command lines: `--name value` or `--name=value`, described by a table that also gives --help.
 * As in Go, one dash will do.
 */
#pragma once

#include "base/error.h"
#include "base/text.h"

struct flag {
    const char *name;
    const char *placeholder; /* NULL for a switch, whose value becomes "true" or "false" */
    const char *help;        /* NULL keeps it out of --help */
    const char **value;      /* holds the default beforehand */
    struct strings *list;    /* in place of `value`, for a flag that may be repeated */
};

struct usage {
    const char *command, *about, *examples;
    const struct flag *flags; /* ends with a zeroed row */
};

/* Adds `more`, which may be NULL, to a table that starts as NULL. The caller frees the table. */
void flags_add(struct flag **table, const struct flag *more);

/* Reads argv[1...]. Yields 1 after printing the help, which `--help` or `-h` asks for. */
int flags_parse(const struct usage *usage, int argc, char **argv, struct error *err);
