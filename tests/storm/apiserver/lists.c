#include <inttypes.h>
#include <utlist.h>

#include "apiserver/api_internal.h"
#include "base/text.h"

struct api_watch {
    struct api_url url;
    api_event_fn *take;
    void *arg;
    bool has_ended;
    struct api_watch *prev, *next;
};

static struct api_watch *watches;
static size_t page_size;

void api_set_page_size(size_t items)
{
    page_size = items;
}

static int64_t number_in(const struct api_url *url, const char *key)
{
    return strtoll(text_or(json_text_at(url->query, key), "0"), NULL, 10);
}

static json_t *objects_at(const struct api_resource *resource, int64_t version)
{
    json_t *objects = resource->objects ? json_copy(resource->objects) : json_object();
    for (int64_t later = store_version(); later > version; later--) {
        const struct store_change *change = store_change(later);
        if (change->resource == resource && change->before)
            json_object_set(objects, change->key, change->before);
        else if (change->resource == resource)
            json_object_del(objects, change->key);
    }
    return objects;
}

static int compare_keys(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

/* A token for the next page is the list's version, and the last key after a space. */
struct api_reply serve_list(const struct api_url *url)
{
    const char *token = json_text_at(url->query, "continue"), *key;
    const char *last = token ? text_or(strchr(token, ' '), " ") + 1 : "";
    int64_t version = token ? number_in(url, "continue") : store_version();
    if (store_has_expired(version))
        return api_fail(410, "The provided continue parameter is too old");
    AUTO_JSON *objects = objects_at(url->resource, version);
    AUTO(strings) keys = {0};
    json_t *object;
    json_object_foreach (objects, key, object)
        if (strcmp(key, last) > 0 && api_url_selects(url, object))
            strings_add(&keys, key);
    if (keys.count)
        qsort(keys.items, keys.count, sizeof(char *), compare_keys);

    size_t count = keys.count, limit = (size_t)number_in(url, "limit");
    if (limit && page_size && page_size < limit)
        limit = page_size;
    json_t *metadata = json_pack("{so}", "resourceVersion", json_sprintf("%" PRId64, version));
    if (limit && count > limit) {
        count = limit;
        json_object_set_new(metadata, "continue",
                            json_sprintf("%" PRId64 " %s", version, keys.items[count - 1]));
    }
    json_t *items = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(items, json_at(objects, keys.items[i]));
    return (struct api_reply){200,
                              .body = json_pack("{so so}", "metadata", metadata, "items", items)};
}

static void send_event(const struct api_watch *watch, const char *type, const json_t *object)
{
    /* Several watches get the same object in a row. The reference keeps its address taken. */
    static json_t *last;
    static char *last_text;
    if (object != last) {
        json_decref(last);
        free(last_text);
        last = json_incref((json_t *)object);
        last_text = json_write(object);
    }
    AUTO_FREE char *line = xprintf("{\"type\":\"%s\",\"object\":%s}\n", type, last_text);
    watch->take(watch->arg, line, watch->has_ended);
}

/* An object that leaves the selection is shown as it was before, under the new version. */
static void send_change(const struct api_watch *watch, const struct store_change *change)
{
    if (watch->url.resource != change->resource || watch->has_ended)
        return;
    bool was_selected = api_url_selects(&watch->url, change->before);
    if (api_url_selects(&watch->url, change->after)) {
        send_event(watch, was_selected ? "MODIFIED" : "ADDED", change->after);
    } else if (was_selected) {
        AUTO_JSON *gone = object_edit(change->before);
        json_object_set_new(json_at(gone, "metadata"), "resourceVersion",
                            json_sprintf("%" PRId64, change->version));
        send_event(watch, "DELETED", gone);
    }
}

static void send_to_all(const struct store_change *change)
{
    for (const struct api_watch *watch = watches; watch; watch = watch->next)
        send_change(watch, change);
}

struct api_watch *api_watch_open(const char *text, api_event_fn *take, void *arg)
{
    static bool is_observing;
    if (!is_observing)
        store_observe(send_to_all);
    is_observing = true;
    struct api_url url = api_url_read(text);
    if (!url.resource) {
        api_url_done(&url);
        return NULL;
    }
    struct api_watch *watch = NEW(api_watch);
    int64_t version = number_in(&url, "resourceVersion");
    *watch = (struct api_watch){url, take, arg, .has_ended = store_has_expired(version)};
    DL_APPEND(watches, watch);
    if (watch->has_ended) {
        AUTO(api_reply) expired = api_fail(410, "too old resource version: %" PRId64, version);
        send_event(watch, "ERROR", expired.body);
    }
    while (version < store_version())
        send_change(watch, store_change(++version));
    return watch;
}

void api_watch_bookmark(const struct api_watch *watch)
{
    AUTO_JSON *object = json_pack("{s{so}}", "metadata", "resourceVersion",
                                  json_sprintf("%" PRId64, store_version()));
    if (!watch->has_ended)
        send_event(watch, "BOOKMARK", object);
}

void api_watch_close(struct api_watch *watch)
{
    if (!watch)
        return;
    DL_DELETE(watches, watch);
    api_url_done(&watch->url);
    free(watch);
}
