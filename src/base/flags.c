#include "base/flags.h"

#include <assert.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>

static bool needs_value(const struct flag *flag)
{
    return flag->placeholder && !text_starts(flag->placeholder, "[=");
}

static void print_help(const struct usage *usage)
{
    printf("Usage: kerf %s [flags]\n\n%s\n\nFlags:\n", usage->command, usage->about);
    for (const struct flag *flag = usage->flags; flag->name; flag++) {
        if (!flag->help)
            continue;
        AUTO_FREE char *left = xprintf("--%s%s%s", flag->name, needs_value(flag) ? " " : "",
                                       text_or(flag->placeholder, ""));
        printf("  %-31s %s", left, flag->help);
        if (flag->value && *flag->value && **flag->value)
            printf(" [%s]", *flag->value);
        putchar('\n');
    }
    printf("\nExamples:\n%s", usage->examples);
}

/* What getopt returns for a flag: its letter, or else a number that no character has. */
static int code_of(const struct flag *flags, const struct flag *flag)
{
    if (!flag->name[1])
        return flag->name[0];
    return UCHAR_MAX + 1 + (int)(flag - flags);
}

/*
 * Makes getopt's two tables for one word. getopt cannot be told to refuse abbreviations, so it is
 * shown only the names that are as long as the word's. The caller frees the result.
 */
static struct option *options_for(const struct flag *flags, const char *word, struct buf *letters)
{
    size_t name_length = strcspn(word + strspn(word, "-"), "=");
    struct option *options = NULL;
    size_t count = 0;
    buf_printf(letters, "+:"); /* keep the words' order, and return ':' for a missing value */
    for (const struct flag *flag = flags; flag->name; flag++) {
        int has_arg = needs_value(flag) ? required_argument : optional_argument;
        if (strlen(flag->name) == name_length)
            *APPEND(options, count) =
                (struct option){flag->name, has_arg, NULL, code_of(flags, flag)};
        else if (!flag->name[1] && needs_value(flag) && !strchr(word, '='))
            buf_printf(letters, "%s:", flag->name); /* as in -ojson */
    }
    *APPEND(options, count) = (struct option){0};
    return options;
}

struct flag_match flags_match(const struct flag *flags, const char *word, const char *next)
{
    AUTO(buf) letters = {0};
    AUTO_FREE struct option *options = options_for(flags, word, &letters);
    const char *argv[] = {"kerf", word, next, NULL};
    optind = 0; /* makes getopt start afresh */
    int code = getopt_long_only(next ? 3 : 2, (char *const *)argv, letters.data, options, NULL);
    bool lacks_value = code == ':';
    if (lacks_value)
        code = optopt;
    for (const struct flag *flag = flags; flag->name; flag++)
        if (code_of(flags, flag) == code)
            return (struct flag_match){flag, optarg, .takes_next = lacks_value || optind == 3};
    return (struct flag_match){0};
}

static int set_switch(const struct flag *flag, const char *text, struct error *err)
{
    AUTO(strings) falsehoods = {0};
    strings_split(&falsehoods, "0,f,F,false,FALSE,False");
    if (text_is_true(text))
        *flag->value = "true";
    else if (strings_has(&falsehoods, text))
        *flag->value = "false";
    else if (flag->placeholder)
        *flag->value = text;
    else
        return error_set(err, "--%s: \"%.64s\" is not true or false", flag->name, text);
    return 0;
}

static int set_flag(struct flag_match match, struct error *err)
{
    const struct flag *flag = match.flag;
    assert(flag->value || (flag->list && flag->placeholder));
    if (!needs_value(flag))
        return set_switch(flag, text_or(match.value, "true"), err);
    if (!match.value || (match.takes_next && text_starts(match.value, "--")))
        return error_set(err, "--%s needs a value: %s", flag->name, flag->placeholder);
    if (flag->list)
        strings_add(flag->list, match.value);
    else
        *flag->value = match.value;
    return 0;
}

static int refuse_word(const struct usage *usage, const char *word, struct error *err)
{
    int name_length = (int)strspn(usage->command, "abcdefghijklmnopqrstuvwxyz-");
    return error_set(err, "unknown argument \"%.64s\"; see kerf %.*s --help", word, name_length,
                     usage->command);
}

int flags_parse(const struct usage *usage, int argc, char **argv, struct error *err)
{
    for (int i = 1; i < argc; i++) {
        if (streq(argv[i], "--help") || streq(argv[i], "-help") || streq(argv[i], "-h")) {
            print_help(usage);
            return 1;
        }
    }
    for (int i = 1; i < argc; i++) {
        const char *next = i + 1 < argc ? argv[i + 1] : NULL;
        struct flag_match match = flags_match(usage->flags, argv[i], next);
        if (!match.flag)
            return refuse_word(usage, argv[i], err);
        if (set_flag(match, err) < 0)
            return -1;
        if (match.takes_next)
            i++;
    }
    return 0;
}

void flags_add(struct flag **table, const struct flag *more)
{
    size_t count = 0;
    while (*table && (*table)[count].name)
        count++;
    for (; more && more->name; more++) {
        *table = xrealloc(*table, count + 2, sizeof **table);
        (*table)[count++] = *more;
        (*table)[count] = (struct flag){0};
    }
}
