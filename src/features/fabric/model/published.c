#include "features/fabric/model/published.h"

#define DRA_API "/apis/resource.k8s.io/v1"
#define IDENTITY KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("resourceVersion"))

static const struct field_mask resource_slice_mask[] = {
    IDENTITY,
    KEEP_IN("spec", KEEP("driver"), KEEP("nodeName"), KEEP_IN("pool", KEEP("name")),
            KEEP_IN("devices",
                    KEEP_IN("attributes", KEEP("uuid"), KEEP("parentUUID"), KEEP("productName")))),
    {0},
};

static const struct field_mask claim_mask[] = {
    IDENTITY,
    KEEP_IN("status", KEEP_IN("reservedFor", KEEP("uid")),
            KEEP_IN("allocation", KEEP("nodeSelector"),
                    KEEP_IN("devices", KEEP_IN("results", KEEP("driver"), KEEP("pool"))))),
    {0},
};

static void add(struct published_items *list, const char *source, const char *id,
                const char *product)
{
    struct published_item *item = APPEND(list->items, list->count);
    set_string(&item->source, source);
    set_string(&item->id, id);
    set_string(&item->product, product);
}

/* A NULL `source` stands for all. */
static void drop(struct published_items *list, const char *source)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        struct published_item item = list->items[i];
        if (source && !streq(item.source, source)) {
            list->items[kept++] = item;
            continue;
        }
        free(item.source);
        free(item.id);
        free(item.product);
    }
    list->count = kept;
    if (!kept)
        free(MOVE(list->items));
}

static const char *node_of_devices(const json_t *object)
{
    if (!streq(json_text_at(object, "spec", "driver"), GPU_DRA_DRIVER))
        return NULL;
    return json_text_at(object, "spec", "nodeName");
}

static void put_devices(struct published_cards *published, const char *key, const json_t *object)
{
    drop(&published->cards, key);
    if (object)
        set_string(&published->pool_name, json_text_at(object, "spec", "pool", "name"));
    for_each_json (device, json_at(object, "spec", "devices")) {
        /* A card in MIG mode shows only as the parent of its devices. */
        const json_t *attributes = json_at(device, "attributes");
        const char *uuid = text_or(json_text_at(attributes, "parentUUID", "string"),
                                   json_text_at(attributes, "uuid", "string"));
        if (uuid && text_starts(uuid, "GPU-") && text_is_name(uuid))
            add(&published->cards, key, uuid, json_text_at(attributes, "productName", "string"));
    }
}

static const char *node_of_claim(const json_t *object)
{
    const json_t *allocation = json_at(object, "status", "allocation");
    const json_t *term =
        json_array_get(json_at(allocation, "nodeSelector", "nodeSelectorTerms"), 0);
    const json_t *field = json_array_get(json_at(term, "matchFields"), 0);
    const char *node = json_string_value(json_array_get(json_at(field, "values"), 0));
    for_each_json (result, json_at(allocation, "devices", "results"))
        if (streq(json_text_at(result, "driver"), GPU_DRA_DRIVER))
            return text_or(node, json_text_at(result, "pool")); /* it is named after the node */
    return NULL;
}

static void put_claim(struct published_cards *published, const char *key, const json_t *object)
{
    drop(&published->users, key);
    for_each_json (user, json_at(object, "status", "reservedFor"))
        if (json_text_at(user, "uid"))
            add(&published->users, key, json_text_at(user, "uid"), NULL);
}

const struct published_source published_sources[N_PUBLISHED_SOURCES] = {
    [PUBLISHED_DEVICES] = {DRA_API "/resourceslices", "spec.driver=" GPU_DRA_DRIVER,
                           resource_slice_mask, node_of_devices, put_devices},
    [PUBLISHED_CLAIMS] = {DRA_API "/resourceclaims", NULL, claim_mask, node_of_claim, put_claim},
};

const struct published_item *published_find(const struct published_items *list, const char *id)
{
    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i].id, id))
            return &list->items[i];
    return NULL;
}

size_t published_count_cards(const struct published_cards *published)
{
    const struct published_items *cards = &published->cards;
    size_t count = 0;
    for (size_t i = 0; i < cards->count; i++)
        if (published_find(cards, cards->items[i].id) == &cards->items[i])
            count++;
    return count;
}

void published_cards_done(struct published_cards *published)
{
    drop(&published->cards, NULL);
    drop(&published->users, NULL);
    free(MOVE(published->pool_name));
}
