#include "plugin/answers.h"

#include <inttypes.h>

#include "base/quantity.h"
#include "model/card.h"
#include "model/names.h"

char *answer_resource(const struct intel_kind *kind, const char *type)
{
    return xprintf("%s.intel.com/%s", kind->name, type);
}

Dp__DeviceList *answer_devices(const struct wares *wares, const char *type)
{
    Dp__DeviceList *list = message_new(&dp__device_list__descriptor);
    for (size_t i = 0; i < wares->count; i++) {
        const struct ware *ware = &wares->items[i];
        int count = ware->id && streq(ware->type, type) ? (int)max64(ware->copies, 1) : 0;
        for (int copy = 0; copy < count && list->n_devices < MOST_IDS; copy++) {
            AUTO_FREE char *id =
                ware->copies ? xprintf("%s-%d", ware->id, copy) : xstrdup(ware->id);
            device_list_add(list, id, !ware->unhealthy, -1);
            for (uint64_t rest = ware->numa; rest; rest &= rest - 1)
                device_list_add_numa(list, __builtin_ctzll(rest));
        }
    }
    return list;
}

/* True the first time that it is asked about a path. */
static bool is_new(struct strings *given, const char *path)
{
    size_t before = given->count;
    strings_include(given, path);
    return given->count > before;
}

int answer_allocate(const struct wares *wares, const char *type, char *const *ids, size_t n_ids,
                    Dp__Edits *edits, struct error *err)
{
    AUTO(strings) given = {0};
    for (size_t i = 0; i < n_ids; i++) {
        const struct ware *ware = wares_find(wares, type, ids[i]);
        if (!ware || ware->unhealthy)
            return error_set(err, "device %.100s is %s", ids[i], ware ? "unhealthy" : "unknown");
        for (size_t n = 0; n < ware->nodes.count; n++)
            if (is_new(&given, ware->nodes.items[n]))
                edits_device_node(edits, ware->nodes.items[n], ware->nodes.items[n]);
        for (size_t m = 0; m < ware->mounts.count; m++)
            if (is_new(&given, ware->mounts.items[m]))
                edits_mount(edits, ware->mounts.items[m], ware->mounts.items[m], !ware->writable);
        if (ware->annotation && is_new(&given, ware->annotation))
            edits_annotate(edits, ware->annotation, ware->annotation_text);
        if (ware->variable) {
            AUTO_FREE char *name = xprintf("%s%zu", ware->variable, i);
            edits_env(edits, name, "%s", ware->id);
        }
    }
    return 0;
}

int answer_prefer(const struct intel_setup *setup, const Dp__Choice *choice, struct strings *chosen,
                  struct error *err)
{
    AUTO(strings) available = {0};
    for (size_t i = 0; i < choice->n_required; i++)
        strings_include(chosen, choice->required[i]);
    for (size_t i = 0; i < choice->n_available; i++)
        if (!strings_has(chosen, choice->available[i]))
            strings_add(&available, choice->available[i]);
    if (choice->size < 0 || (size_t)choice->size > chosen->count + available.count)
        return error_set(err, "%d devices are wanted, and %zu are available", choice->size,
                         chosen->count + available.count);
    setup->kind->prefer(setup, &available, (size_t)choice->size, chosen);
    return 0;
}

/* Node Feature Discovery lists what it publishes, and would put back whatever is changed. */
static bool is_of_nfd(const json_t *node, const char *resource)
{
    AUTO(strings) names = {0};
    strings_split(&names, json_text_at(node, "metadata", "annotations",
                                       "nfd.node.kubernetes.io/extended-resources"));
    return strings_has(&names, resource);
}

static json_t *capacity_changes(const struct intel_kind *kind, const struct wares *wares,
                                const json_t *node)
{
    json_t *changes = json_object();
    AUTO(strings) types = {0};
    strings_split(&types, kind->amounts);
    for (size_t t = 0; t < types.count; t++) {
        AUTO_FREE char *resource = answer_resource(kind, types.items[t]);
        const char *text = json_text_at(node, "status", "capacity", resource);
        int64_t wanted = 0, present = -1;
        struct error ignored;
        for (size_t i = 0; i < wares->count; i++)
            if (!wares->items[i].id && streq(wares->items[i].type, types.items[t]))
                wanted = wares->items[i].amount;
        if (text)
            quantity_parse_whole(text, 0, INT64_C(1) << 52, &present, &ignored);
        if ((wanted ? wanted != present : text != NULL) && !is_of_nfd(node, resource))
            json_object_set_new(changes, resource,
                                wanted ? json_sprintf("%" PRId64, wanted) : json_null());
    }
    return changes;
}

static char *booked_cards(const struct wares *wares)
{
    AUTO(cards) cards = {0};
    for (size_t i = 0; i < wares->count && cards.count < MAX_CARDS; i++) {
        const struct ware *ware = &wares->items[i];
        if (ware->booked)
            cards_add(&cards,
                      (struct card){.uuid = ware->id,
                                    .type = ware->type,
                                    .index = (int32_t)cards.count,
                                    .numa = ware->numa ? __builtin_ctzll(ware->numa) : 0,
                                    .slots = ware->copies,
                                    .memory = (int32_t)min64(ware->amount >> 20, MAX_MEMORY),
                                    .cores = 1000,
                                    .healthy = !ware->unhealthy});
    }
    return cards.count ? cards_encode(&cards) : NULL;
}

json_t *answer_node(const struct intel_kind *kind, const struct wares *wares, const json_t *node)
{
    AUTO_JSON *patch = json_object();
    AUTO_JSON *capacity = capacity_changes(kind, wares, node);
    if (json_object_size(capacity))
        json_object_set_new(patch, "status", json_pack("{sO}", "capacity", capacity));
    AUTO_FREE char *cards = booked_cards(wares);
    if (kind->booked_type &&
        !streq(cards, json_text_at(node, "metadata", "annotations", NODE_INTEL)))
        json_object_set_new(patch, "metadata",
                            json_pack("{s{ss?}}", "annotations", NODE_INTEL, cards));
    return json_object_size(patch) ? json_incref(patch) : NULL;
}
