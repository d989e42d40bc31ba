#include "features/partition/model/mode_list.h"

#include "base/text.h"

enum { MOST_ENTRIES = 256, LAST_INDEX = 9999 };

static const char *const mode_names[] = {
    [MODE_NONE] = "shared", [MODE_MIG] = "mig", [MODE_MPS] = "mps"};

const char *mode_name(enum partition_mode mode)
{
    return mode_names[mode];
}

bool mode_from_name(const char *name, enum partition_mode *ret)
{
    for (enum partition_mode mode = 0; mode < N_MODES; mode++) {
        if (streq(name, mode_names[mode])) {
            *ret = mode;
            return true;
        }
    }
    return false;
}

bool mode_rule_from_label(const char *label, struct mode_rule *ret)
{
    *ret = (struct mode_rule){.is_auto = streq(label, "hybrid")};
    return !label || !*label || ret->is_auto ||
           (mode_from_name(label, &ret->mode) && ret->mode != MODE_NONE);
}

static bool read_cards(struct mode_entry *entry, const char *cards)
{
    if (text_starts(cards, "GPU-"))
        return text_is_name(cards);
    AUTO_FREE char *copy = xstrdup(cards);
    char *last = copy, *first = strsep(&last, "-");
    return text_to_int(first, 0, LAST_INDEX, &entry->first) &&
           text_to_int(text_or(last, first), entry->first, LAST_INDEX, &entry->last);
}

static int read_entry(struct mode_list *list, const char *text, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *mode = copy, *cards = text_trim(strsep(&mode, "="));
    struct mode_entry entry = {.first = -1, .last = -1};
    if (!mode)
        return error_set(err, "expected CARD=MODE");
    if (!read_cards(&entry, cards))
        return error_set(err, "a card is named by its UUID, its index, or a range such as 2-3");
    mode = text_trim(mode);
    entry.rule.is_auto = streq(mode, "auto");
    if (!entry.rule.is_auto && !mode_from_name(mode, &entry.rule.mode))
        return error_set(err, "the mode must be shared, mig, mps or auto");
    if (list->count == MOST_ENTRIES)
        return error_set(err, "it comes after %d others", MOST_ENTRIES);
    entry.cards = xstrdup(cards);
    *APPEND(list->items, list->count) = entry;
    return 0;
}

int mode_list_decode(struct mode_list *list, const char *text, struct error *err)
{
    AUTO(strings) entries = {0};
    strings_split(&entries, text);
    for (size_t i = 0; i < entries.count; i++) {
        if (read_entry(list, entries.items[i], err) < 0) {
            mode_list_done(list);
            text_make_printable(entries.items[i]);
            return error_wrap(err, "\"%.63s\"", entries.items[i]);
        }
    }
    return 0;
}

void mode_list_done(struct mode_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].cards);
    free(list->items);
    *list = (struct mode_list){0};
}

bool mode_entry_names(const struct mode_entry *entry, const char *uuid, int64_t index)
{
    if (entry->first < 0)
        return streq(entry->cards, uuid);
    return index >= entry->first && index <= entry->last;
}

const struct mode_entry *mode_list_find(const struct mode_list *list, const char *uuid,
                                        int64_t index)
{
    const struct mode_entry *found = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const struct mode_entry *entry = &list->items[i];
        if (mode_entry_names(entry, uuid, index) &&
            (!found || found->first >= 0 || entry->first < 0))
            found = entry;
    }
    return found;
}
