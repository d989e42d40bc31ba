#include "base/flags.h"

#include <stdio.h>

static void print_help(const struct usage *usage)
{
    printf("Usage: kerf %s [flags]\n\n%s\n\nFlags:\n", usage->command, usage->about);
    for (const struct flag *flag = usage->flags; flag->name; flag++) {
        if (!flag->help)
            continue;
        AUTO_FREE char *left =
            xprintf("--%s %s", flag->name, flag->placeholder ? flag->placeholder : "");
        printf("  %-31s %s", left, flag->help);
        if (flag->value && *flag->value && **flag->value)
            printf(" [%s]", *flag->value);
        putchar('\n');
    }
    printf("\nExamples:\n%s", usage->examples);
}

static const struct flag *find(const struct flag *flag, const char *name, size_t length)
{
    for (; flag->name; flag++)
        if (strlen(flag->name) == length && strncmp(flag->name, name, length) == 0)
            return flag;
    return NULL;
}

static int set_switch(const struct flag *flag, const char *text, struct error *err)
{
    AUTO(strings) falsehoods = {0};
    strings_split(&falsehoods, "0,f,F,false,FALSE,False");
    if (!text_is_true(text) && !strings_has(&falsehoods, text))
        return error_set(err, "--%s: \"%.64s\" is not true or false", flag->name, text);
    *flag->value = text_is_true(text) ? "true" : "false";
    return 0;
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
        const char *word = argv[i];
        size_t length = strcspn(word, "=");
        size_t dashes = strspn(word, "-");
        const struct flag *flag =
            dashes == 1 || dashes == 2 ? find(usage->flags, word + dashes, length - dashes) : NULL;
        const struct flag *letter = dashes == 1 && word[1] ? find(usage->flags, word + 1, 1) : NULL;
        if (!flag && letter && letter->placeholder && letter->value &&
            !word[length]) { /* as in -ojson */
            *letter->value = word + 2;
            continue;
        }
        if (!flag)
            return error_set(err, "unknown argument \"%.64s\"; see kerf %.*s --help", word,
                             (int)strspn(usage->command, "abcdefghijklmnopqrstuvwxyz-"),
                             usage->command);
        const char *value = word + length + 1;
        if (!flag->placeholder) {
            if (set_switch(flag, word[length] ? value : "true", err) < 0)
                return -1;
            continue;
        }
        if (!word[length] && (++i == argc || text_starts(value = argv[i], "--")))
            return error_set(err, "--%s needs a value: %s", flag->name, flag->placeholder);
        if (flag->list)
            strings_add(flag->list, value);
        else
            *flag->value = value;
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
