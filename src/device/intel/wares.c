#include "device/intel/wares.h"

struct ware *wares_add(struct wares *wares, const char *type, const char *id)
{
    struct ware *ware = APPEND(wares->items, wares->count);
    ware->type = xstrdup(type);
    set_string(&ware->id, id);
    return ware;
}

void wares_done(struct wares *wares)
{
    for (size_t i = 0; i < wares->count; i++) {
        free(wares->items[i].type);
        free(wares->items[i].id);
        strings_done(&wares->items[i].nodes);
        strings_done(&wares->items[i].mounts);
    }
    free(wares->items);
    *wares = (struct wares){0};
}

void strings_include(struct strings *list, const char *text)
{
    if (!strings_has(list, text))
        strings_add(list, text);
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare_strings);
}

void choose_first(const struct strings *available, size_t wanted, struct strings *chosen)
{
    for (size_t i = 0; i < available->count && chosen->count < wanted; i++)
        strings_include(chosen, available->items[i]);
}

/* The ware of this type and id; a new one has no files yet, and is not healthy. */
static struct ware *need_like(struct wares *wares, const struct ware *model)
{
    for (size_t i = 0; i < wares->count; i++)
        if (streq(wares->items[i].id, model->id) && streq(wares->items[i].type, model->type))
            return &wares->items[i];
    struct ware *ware = wares_add(wares, model->type, model->id), copy = *model;
    copy.type = ware->type;
    copy.id = ware->id;
    copy.nodes = copy.mounts = (struct strings){0};
    copy.amount = model->id ? model->amount : 0;
    copy.unhealthy = true;
    *ware = copy;
    return ware;
}

void wares_merge(struct wares *wares, const struct wares *more)
{
    for (const struct ware *from = more->items; from && from < more->items + more->count; from++) {
        struct ware *to = need_like(wares, from);
        if (!from->id)
            to->amount = min64(to->amount + from->amount, INT64_C(1) << 52);
        if (from->unhealthy)
            continue;
        to->unhealthy = false;
        to->numa |= from->numa;
        for (size_t i = 0; i < from->nodes.count; i++)
            strings_include(&to->nodes, from->nodes.items[i]);
        for (size_t i = 0; i < from->mounts.count; i++)
            strings_include(&to->mounts, from->mounts.items[i]);
    }
}

static bool has_id(const struct ware *ware, const char *id)
{
    if (!ware->id || !text_starts(id, ware->id))
        return false;
    const char *rest = id + strlen(ware->id);
    int64_t copy;
    return ware->copies ? *rest == '-' && text_to_int(rest + 1, 0, ware->copies - 1, &copy)
                        : !*rest;
}

const struct ware *wares_find(const struct wares *wares, const char *type, const char *id)
{
    for (size_t i = 0; i < wares->count; i++)
        if (streq(wares->items[i].type, type) && has_id(&wares->items[i], id))
            return &wares->items[i];
    return NULL;
}
