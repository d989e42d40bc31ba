/*
 * Command lines. One table of flags drives both the parsing and --help.
 *
 * The syntax is Go's, because kerf takes the flags of kubectl and of Intel's plugins:
 *
 *     --name value, --name=value    one dash will do too
 *     -ojson                        a value may be joined to a flag of one letter
 *     --switch, --switch=false      a switch never takes the next word
 *     --dry-run, --dry-run=server   a switch whose placeholder is like "[=WORD]" takes any word too
 *
 * Names cannot be abbreviated, since a flag that is added later would break the abbreviation.
 */
#pragma once

#include "base/error.h"
#include "base/text.h"

struct flag {
    const char *name;
    const char *placeholder; /* NULL for a switch, whose value becomes "true" or "false" */
    const char *help;        /* NULL keeps the flag out of --help */
    const char **value;      /* holds the default beforehand */
    struct strings *list;    /* in place of `value`, for a flag that may be repeated */
};

struct usage {
    const char *command, *about, *examples;
    const struct flag *flags; /* ends with a zeroed row */
};

/* Adds `more`, which may be NULL, to a table that starts as NULL. The caller frees the table. */
void flags_add(struct flag **table, const struct flag *more);

/* Reads argv[1...]. Returns 1 after printing the help, which `--help` or `-h` asks for. */
int flags_parse(const struct usage *usage, int argc, char **argv, struct error *err);

struct flag_match {
    const struct flag *flag; /* NULL if the word is none of the table's flags */
    const char *value;       /* borrowed from the words; NULL if none is given */
    bool takes_next;         /* the value is the next word, or would be if there were one */
};

/* Recognises one word of a command line, and stores nothing. `next` is NULL after the last word. */
struct flag_match flags_match(const struct flag *flags, const char *word, const char *next);
