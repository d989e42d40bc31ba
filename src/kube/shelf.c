#include "kube/shelf.h"

static char *key_of(const json_t *object)
{
    const char *namespace = json_text_at(object, "metadata", "namespace");
    const char *name = json_text_at(object, "metadata", "name");
    return xprintf("%s%s%s", namespace ? namespace : "", namespace ? "/" : "", name ? name : "");
}

static void put(void *arg, json_t *object)
{
    struct shelf *shelf = arg;
    AUTO_FREE char *key = key_of(object);
    json_object_set(shelf->arriving ? shelf->arriving : shelf->objects, key, object);
    if (!shelf->arriving)
        shelf->changed(shelf->arg, key);
}

static void remove_object(void *arg, json_t *object)
{
    struct shelf *shelf = arg;
    AUTO_FREE char *key = key_of(object);
    json_object_del(shelf->objects, key);
    shelf->changed(shelf->arg, key);
}

static void listing(void *arg)
{
    struct shelf *shelf = arg;
    json_decref(shelf->arriving);
    shelf->arriving = json_object();
}

static void listed(void *arg)
{
    struct shelf *shelf = arg;
    AUTO_JSON *all = shelf->objects;
    shelf->objects = MOVE(shelf->arriving);
    json_object_update(all, shelf->objects);
    const char *key;
    json_t *object;
    json_object_foreach (all, key, object)
        shelf->changed(shelf->arg, key);
    shelf->changed(shelf->arg, NULL);
}

void shelf_start(struct shelf *shelf, struct kube *kube, const struct kube_query *query,
                 void (*changed)(void *arg, const char *key), void *arg)
{
    static const struct watch_handler handler = {put, remove_object, listing, listed};
    *shelf = (struct shelf){.objects = json_object(), .changed = changed, .arg = arg};
    shelf->watch = watch_start(kube, query, &handler, shelf);
}
