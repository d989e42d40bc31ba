#include "model/layout.h"

#include "model/names.h"
#include "model/request.h"

struct layout *layouts_add(struct layouts *layouts, struct layout layout)
{
    struct layout *added = APPEND(layouts->items, layouts->count);
    *added = (struct layout){.uuid = xstrdup(layout.uuid),
                             .index = layout.index,
                             .mps = layout.mps,
                             .healthy = layout.healthy,
                             .memory = layout.memory,
                             .most = layout.most};
    set_string(&added->type, layout.type);
    return added;
}

void layout_add_profile(struct layout *layout, struct profile profile)
{
    profile.name = xstrdup(profile.name);
    *APPEND(layout->profiles, layout->n_profiles) = profile;
}

void layout_add_cut(struct layout *layout, struct cut cut)
{
    cut.profile = xstrdup(cut.profile);
    cut.uuid = cut.uuid ? xstrdup(cut.uuid) : NULL;
    *APPEND(layout->cuts, layout->n_cuts) = cut;
}

void layouts_done(struct layouts *layouts)
{
    for (size_t l = 0; l < layouts->count; l++) {
        struct layout *layout = &layouts->items[l];
        for (size_t i = 0; i < layout->n_profiles; i++)
            free(layout->profiles[i].name);
        for (size_t i = 0; i < layout->n_cuts; i++) {
            free(layout->cuts[i].profile);
            free(layout->cuts[i].uuid);
        }
        free(layout->profiles);
        free(layout->cuts);
        free(layout->uuid);
        free(layout->type);
    }
    free(layouts->items);
    *layouts = (struct layouts){0};
}

struct layout *layouts_find(const struct layouts *layouts, const char *uuid)
{
    for (size_t i = 0; i < layouts->count; i++)
        if (streq(layouts->items[i].uuid, uuid))
            return &layouts->items[i];
    return NULL;
}

const struct profile *layout_profile(const struct layout *layout, const char *name)
{
    for (size_t i = 0; layout && i < layout->n_profiles; i++)
        if (streq(layout->profiles[i].name, name))
            return &layout->profiles[i];
    return NULL;
}

struct cut *layout_cut(const struct layout *layout, const char *profile, int32_t start)
{
    for (size_t i = 0; layout && i < layout->n_cuts; i++)
        if (layout->cuts[i].start == start && streq(layout->cuts[i].profile, profile))
            return &layout->cuts[i];
    return NULL;
}

char *cut_id(const struct layout *layout, const struct cut *cut)
{
    return xprintf("%s-%s-%d", layout->uuid, cut->profile, cut->start);
}

char *cut_resource(const struct layout *layout, const struct cut *cut)
{
    return xprintf("%s%s", layout->mps ? MPS_PREFIX : MIG_PREFIX, cut->profile);
}

int32_t mps_memory(const char *profile)
{
    size_t digits = strspn(profile, "0123456789");
    if (!digits || digits > 4 || *profile == '0' || !streq(profile + digits, "gb"))
        return 0;
    return (int32_t)strtol(profile, NULL, 10) * MPS_MIB_PER_GB;
}

const char *resource_profile(const char *resource)
{
    if (text_starts(resource, MIG_PREFIX))
        return resource + strlen(MIG_PREFIX);
    bool is_mps = text_starts(resource, MPS_PREFIX) && mps_memory(resource + strlen(MPS_PREFIX));
    return is_mps ? resource + strlen(MPS_PREFIX) : NULL;
}

static json_t *flag(bool value)
{
    return value ? json_true() : NULL;
}

static json_t *number(int32_t value)
{
    return value ? json_integer(value) : NULL;
}

static json_t *encode_profile(const struct profile *profile)
{
    json_t *starts = json_array();
    for (int start = 0; start < MAX_POSITIONS; start++)
        if (profile->starts >> start & 1)
            json_array_append_new(starts, json_integer(start));
    return json_pack("{ss si si si si so}", "name", profile->name, "memory", profile->memory,
                     "compute", profile->compute, "size", profile->size, "most", profile->most,
                     "starts", starts);
}

char *layouts_encode(const struct layouts *layouts)
{
    AUTO_JSON *list = json_array();
    for (size_t l = 0; l < layouts->count; l++) {
        const struct layout *layout = &layouts->items[l];
        json_t *profiles = layout->n_profiles ? json_array() : NULL, *cuts = json_array();
        for (size_t i = 0; i < layout->n_profiles; i++)
            json_array_append_new(profiles, encode_profile(&layout->profiles[i]));
        for (size_t i = 0; i < layout->n_cuts; i++) {
            const struct cut *cut = &layout->cuts[i];
            json_array_append_new(cuts, json_pack("{ss si ss* so* so*}", "profile", cut->profile,
                                                  "start", cut->start, "uuid", cut->uuid, "used",
                                                  flag(cut->used), "listed", flag(cut->listed)));
        }
        json_array_append_new(
            list, json_pack("{ss so* ss* so* so* so* so* so* so}", "id", layout->uuid, "index",
                            number(layout->index), "type", layout->type, "mps", flag(layout->mps),
                            "health", flag(layout->healthy), "memory", number(layout->memory),
                            "most", number(layout->most), "profiles", profiles, "slices", cuts));
    }
    return json_write(list);
}

/* An absent number is 0. */
static int read_number(const json_t *object, const char *key, int32_t least, int32_t most,
                       int32_t *ret, struct error *err)
{
    const json_t *value = json_at(object, key);
    json_int_t found = json_integer_value(value);
    if ((value && !json_is_integer(value)) || found < least || found > most)
        return error_set(err, "%s: expected a whole number from %d to %d", key, least, most);
    *ret = (int32_t)found;
    return 0;
}

static int read_name(const json_t *object, const char *key, char **ret, struct error *err)
{
    *ret = (char *)json_text_at(object, key);
    return *ret && text_is_name(*ret) && strlen(*ret) < 100
               ? 0
               : error_set(err, "%s: expected a name", key);
}

static int read_profile(struct layout *layout, const json_t *object, struct error *err)
{
    struct profile profile = {0};
    if (read_name(object, "name", &profile.name, err) < 0 ||
        read_number(object, "memory", 1, MAX_MEMORY, &profile.memory, err) < 0 ||
        read_number(object, "compute", 1, MAX_POSITIONS, &profile.compute, err) < 0 ||
        read_number(object, "size", 1, MAX_POSITIONS, &profile.size, err) < 0 ||
        read_number(object, "most", 1, MAX_POSITIONS, &profile.most, err) < 0)
        return -1;
    for_each_json (start, json_at(object, "starts")) {
        json_int_t at = json_is_integer(start) ? json_integer_value(start) : -1;
        if (at < 0 || at > MAX_POSITIONS - profile.size)
            return error_set(err, "%s: a start lies outside the card", profile.name);
        profile.starts |= 1U << at;
    }
    if (layout->n_profiles == MAX_PROFILES || layout_profile(layout, profile.name))
        return error_set(err, "%s: listed twice, or after %d others", profile.name, MAX_PROFILES);
    layout_add_profile(layout, profile);
    return 0;
}

static int read_cut(struct layout *layout, const json_t *object, struct error *err)
{
    struct cut cut = {.used = json_is_true(json_at(object, "used")),
                      .listed = json_is_true(json_at(object, "listed"))};
    if (read_name(object, "profile", &cut.profile, err) < 0 ||
        read_number(object, "start", 0, MAX_CUTS - 1, &cut.start, err) < 0 ||
        (json_at(object, "uuid") && read_name(object, "uuid", &cut.uuid, err) < 0))
        return -1;
    for (size_t i = 0; i < layout->n_cuts; i++)
        if (layout->cuts[i].start == cut.start)
            return error_set(err, "two slices start at %d", cut.start);
    layout_add_cut(layout, cut);
    return 0;
}

static int read_layout(struct layouts *layouts, const json_t *object, struct error *err)
{
    struct layout head = {.type = (char *)json_text_at(object, "type"),
                          .mps = json_is_true(json_at(object, "mps")),
                          .healthy = json_is_true(json_at(object, "health"))};
    if (read_name(object, "id", &head.uuid, err) < 0 ||
        read_number(object, "index", 0, 9999, &head.index, err) < 0 ||
        read_number(object, "memory", 0, MAX_MEMORY, &head.memory, err) < 0 ||
        read_number(object, "most", 0, MAX_CUTS, &head.most, err) < 0)
        return -1;
    if (layouts->count == MAX_CARDS || layouts_find(layouts, head.uuid))
        return error_set(err, "%s: listed twice, or after %d others", head.uuid, MAX_CARDS);
    if (!json_is_array(json_at(object, "slices")))
        return error_set(err, "slices: expected a list");
    struct layout *layout = layouts_add(layouts, head);
    for_each_json (profile, json_at(object, "profiles"))
        if (read_profile(layout, profile, err) < 0)
            return error_wrap(err, "profiles");
    for_each_json (cut, json_at(object, "slices"))
        if (read_cut(layout, cut, err) < 0)
            return error_wrap(err, "slices");
    return 0;
}

int layouts_decode(struct layouts *layouts, const char *text, struct error *err)
{
    AUTO_JSON *list = json_read(text, strlen(text), NULL, err);
    if (!json_is_array(list))
        return list ? error_set(err, "expected a list") : -1;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (read_layout(layouts, json_array_get(list, i), err) < 0) {
            layouts_done(layouts);
            return error_wrap(err, "card %zu", i + 1);
        }
    }
    return 0;
}
