#include "allocation.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_WORDS = 7, WORD_SIZE = 48 };

struct line {
    char words[MAX_WORDS][WORD_SIZE]; /* Empty where absent, "?" where too long. */
};

/* Splits off the next line, and returns the text after it. */
static const char *read_line(const char *text, struct line *line)
{
    *line = (struct line){0};
    for (unsigned i = 0; i < MAX_WORDS; i++) {
        text += strspn(text, " \t\r");
        size_t length = strcspn(text, " \t\r\n");
        if (length < WORD_SIZE)
            memcpy(line->words[i], text, length);
        else
            line->words[i][0] = '?';
        text += length;
    }
    text += strcspn(text, "\n");
    if (*text == '\n')
        text++;
    return text;
}

/*
 * Returns the text after the digits, or NULL if there are none or they overflow. (The C library's
 * strtoull would tie the limiter to the glibc that built it.)
 */
static const char *read_digits(const char *text, unsigned base, uint64_t *value)
{
    static const char digits[] = "0123456789abcdef";
    const char *start = text;
    for (*value = 0;; text++) {
        int lower = (unsigned char)*text;
        if (lower >= 'A' && lower <= 'F')
            lower += 'a' - 'A';
        const char *digit = memchr(digits, lower, base);
        if (!digit)
            return text > start ? text : NULL;
        if (__builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit - digits, value))
            return NULL;
    }
}

static bool parse_number(const char *text, uint64_t most, uint64_t *value)
{
    const char *end = read_digits(text, 10, value);
    return end && !*end && *value <= most;
}

static bool parse_int(const char *text, int *value)
{
    if (!text)
        return false;
    bool negative = *text == '-';
    if (negative)
        text++;
    uint64_t magnitude;
    if (!parse_number(text, INT_MAX, &magnitude))
        return false;
    *value = negative ? -(int)magnitude : (int)magnitude;
    return true;
}

static bool parse_policy(const char *text, enum policy *policy)
{
    static const char *const names[] = {"default", "force", "disable"};
    for (unsigned i = 0; text && i < sizeof names / sizeof *names; i++) {
        if (strcasecmp(text, names[i]) == 0) {
            *policy = i;
            return true;
        }
    }
    return false;
}

int allocation_find(const struct allocation *allocation, const char *uuid)
{
    for (unsigned i = 0; i < allocation->n_cards; i++)
        if (strcmp(allocation->cards[i].uuid, uuid) == 0)
            return (int)i;
    return -1;
}

static bool add_card(const struct line *line, struct allocation *allocation)
{
    const char *uuid = line->words[1];
    uint64_t mib, share;
    if (allocation->n_cards == USAGE_CARDS || strlen(uuid) >= GPU_UUID_SIZE ||
        allocation_find(allocation, uuid) >= 0 || !parse_number(line->words[2], UINT32_MAX, &mib) ||
        !parse_number(line->words[3], INT_MAX, &share))
        return false;
    struct allocation_card *card = &allocation->cards[allocation->n_cards++];
    *card = (struct allocation_card){.bytes = mib << 20, .share = (unsigned)share};
    memcpy(card->uuid, uuid, strlen(uuid) + 1);
    return true;
}

static bool apply_line(const struct line *line, struct allocation *allocation)
{
    const char *key = line->words[0], *value = line->words[1];
    if (strcmp(key, "card") == 0)
        return add_card(line, allocation);
    if (strcmp(key, "policy") == 0)
        return parse_policy(value, &allocation->policy);
    if (strcmp(key, "priority") == 0)
        return parse_int(value, &allocation->priority);
    if (strcmp(key, "log-level") == 0)
        return parse_int(value, &allocation->log_level);
    return true;
}

/* Returns the text after the version line, or NULL if the text does not start with version 1. */
static const char *read_version(const char *text)
{
    struct line line;
    text = read_line(text, &line);
    if (strcmp(line.words[0], "version") != 0 || strcmp(line.words[1], "1") != 0)
        return NULL;
    return text;
}

unsigned allocation_parse(const char *text, struct allocation *allocation)
{
    struct allocation parsed = {.priority = 1, .log_level = 1};
    if (!(text = read_version(text)))
        return 1;
    for (unsigned number = 2; *text; number++) {
        struct line line;
        text = read_line(text, &line);
        if (!apply_line(&line, &parsed))
            return number;
    }
    *allocation = parsed;
    return 0;
}

/* A share of 0 is no limit, whatever is added to it. */
static unsigned add_shares(unsigned a, unsigned b)
{
    if (!a || !b || a >= 100 || b >= 100 - a)
        return 0;
    return a + b;
}

bool allocation_add(struct allocation *sum, const struct allocation *more)
{
    for (const struct allocation_card *card = more->cards; card < more->cards + more->n_cards;
         card++) {
        int at = allocation_find(sum, card->uuid);
        if (at >= 0) {
            sum->cards[at].bytes += card->bytes;
            sum->cards[at].share = add_shares(sum->cards[at].share, card->share);
        } else if (sum->n_cards < USAGE_CARDS) {
            sum->cards[sum->n_cards++] = *card;
        } else {
            return false;
        }
    }
    if (more->priority > sum->priority)
        sum->priority = more->priority;
    return true;
}

/* A number in C's notation, then perhaps k, m or g. Junk reads as 0, which means unset. */
static uint64_t parse_amount(const char *text)
{
    static const char suffixes[] = "kKmMgG";
    if (!text)
        return 0;
    unsigned base = 10;
    if (strncasecmp(text, "0x", 2) == 0) {
        base = 16;
        text += 2;
    } else if (*text == '0') {
        base = 8;
    }
    uint64_t value;
    const char *end = read_digits(text, base, &value);
    if (!end)
        return 0;
    if (!*end)
        return value;

    const char *suffix = strchr(suffixes, *end);
    if (!suffix || end[1])
        return 0;
    uint64_t multiplier = 1ULL << 10 * ((suffix - suffixes) / 2 + 1);
    if (__builtin_mul_overflow(value, multiplier, &value))
        return 0;
    return value;
}

static uint64_t card_amount(char *(*lookup)(const char *name), const char *variable, unsigned card)
{
    char name[64];
    snprintf(name, sizeof name, "%s_%u", variable, card);
    uint64_t amount = parse_amount(lookup(name));
    if (amount == 0)
        amount = parse_amount(lookup(variable));
    return amount;
}

bool allocation_from_environment(char *(*lookup)(const char *name), struct allocation *allocation)
{
    bool limited = false;
    *allocation = (struct allocation){.n_cards = USAGE_CARDS, .priority = 1, .log_level = 1};
    for (unsigned i = 0; i < USAGE_CARDS; i++) {
        uint64_t bytes = card_amount(lookup, "CUDA_DEVICE_MEMORY_LIMIT", i);
        uint64_t share = card_amount(lookup, "CUDA_DEVICE_SM_LIMIT", i);
        allocation->cards[i].bytes = bytes ? bytes : UNLIMITED;
        allocation->cards[i].share = share < 100 ? (unsigned)share : 0;
        limited |= bytes || allocation->cards[i].share;
    }
    parse_policy(lookup("GPU_CORE_UTILIZATION_POLICY"), &allocation->policy);
    parse_int(lookup("LIBCUDA_LOG_LEVEL"), &allocation->log_level);
    return limited;
}

void contention_parse(const char *text, const struct allocation *allocation, uint64_t now,
                      enum contention cards[USAGE_CARDS])
{
    bool fresh = false;
    for (text = read_version(text); text && *text;) {
        struct line line;
        uint64_t until;
        text = read_line(text, &line);
        if (strcmp(line.words[0], "until") == 0)
            fresh = parse_number(line.words[1], UINT64_MAX, &until) && now < until;
        if (!fresh || strcmp(line.words[0], "card") != 0)
            continue;
        int card = allocation_find(allocation, line.words[1]);
        for (unsigned state = 0; card >= 0 && state <= CONTENTION_OUTRANKED; state++)
            if (strcmp(line.words[2], contention_name(state)) == 0)
                cards[card] = state;
    }
}

bool report_parse(const char *text, const char *uuid, unsigned pid, const char *pid_namespace,
                  struct process_report *report)
{
    for (text = read_version(text); text && *text;) {
        struct line line;
        uint64_t inner, outer;
        text = read_line(text, &line);
        if (strcmp(line.words[0], "process") == 0 && strcmp(line.words[1], uuid) == 0 &&
            (!*line.words[6] || strcmp(line.words[6], pid_namespace) == 0) &&
            parse_number(line.words[2], UINT_MAX, &inner) && inner == pid &&
            parse_number(line.words[3], UINT_MAX, &outer) &&
            parse_number(line.words[4], UINT64_MAX, &report->bytes) &&
            parse_number(line.words[5], UINT64_MAX, &report->asked_at_ms)) {
            report->host_pid = (unsigned)outer;
            return true;
        }
    }
    return false;
}
