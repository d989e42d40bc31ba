#include "control/intel/keep.h"

#include "base/patch.h"

#define APPLIED "kerf.io/applied"

void keep_remember(json_t *wanted)
{
    AUTO_FREE char *text = json_write(wanted);
    json_object_set_new(json_at(wanted, "metadata", "annotations"), APPLIED, json_string(text));
}

/* These come straight from the resource, so an edit by hand is undone. */
static bool is_enforced(const char *key)
{
    static const char *const keys[] = {"image", "args", "nodeSelector", "tolerations",
                                       "serviceAccountName"};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (streq(key, keys[i]))
            return true;
    return false;
}

static bool is_named_list(const json_t *value)
{
    return json_text_at(json_array_get(value, 0), "name");
}

static json_t *find_named(const json_t *list, const json_t *like)
{
    for_each_json (item, list)
        if (streq(json_text_at(item, "name"), json_text_at(like, "name")))
            return item;
    return NULL;
}

static void merge_object(json_t *live, json_t *last, json_t *wanted);

static void merge_list(json_t *live, json_t *last, json_t *wanted)
{
    for (size_t i = json_array_size(live); i--;)
        if (find_named(last, json_array_get(live, i)) &&
            !find_named(wanted, json_array_get(live, i)))
            json_array_remove(live, i);
    for_each_json (item, wanted) {
        json_t *found = find_named(live, item);
        if (found)
            merge_object(found, find_named(last, item), item);
        else
            json_array_append_new(live, json_deep_copy(item));
    }
}

/* One of `last` and `wanted` may be NULL. */
static void merge_key(json_t *parent, const char *key, json_t *last, json_t *wanted)
{
    json_t *live = json_object_get(parent, key), *model = wanted ? wanted : last;
    bool whole = is_enforced(key);
    if (!whole && json_is_object(live) && json_is_object(model)) {
        merge_object(live, last, wanted);
    } else if (!whole && json_is_array(live) && is_named_list(model)) {
        merge_list(live, last, wanted);
    } else if (!wanted) {
        json_object_del(parent, key);
        return;
    } else if (whole || !live || !json_equal(last, wanted)) {
        json_object_set_new(parent, key, json_deep_copy(wanted));
    }
    if (!wanted && !json_object_size(live) && !json_array_size(live))
        json_object_del(parent, key);
}

static void merge_object(json_t *live, json_t *last, json_t *wanted)
{
    const char *key;
    json_t *value;
    json_object_foreach (last, key, value)
        if (!json_object_get(wanted, key))
            merge_key(live, key, value, NULL);
    json_object_foreach (wanted, key, value)
        merge_key(live, key, json_object_get(last, key), value);
}

json_t *keep_patch(json_t *live, const json_t *wanted)
{
    const char *text = json_text_at(live, "metadata", "annotations", APPLIED);
    struct error ignored; /* then nothing is known to be dropped */
    AUTO_JSON *last = text ? json_read(text, strlen(text), NULL, &ignored) : NULL;
    AUTO_JSON *next = json_deep_copy(live);
    AUTO_JSON *target = json_deep_copy(wanted);
    json_object_del(json_at(target, "metadata"), "name");
    json_object_del(json_at(target, "metadata"), "ownerReferences");
    merge_object(next, last, target);

    json_t *pod = json_at(next, "spec", "template", "spec");
    if (!json_at(wanted, "spec", "template", "spec", "tolerations"))
        json_object_del(pod, "tolerations");
    /* The API server would bring an account back from this older name of the field. */
    if (!streq(json_text_at(pod, "serviceAccount"), json_text_at(pod, "serviceAccountName")))
        json_object_del(pod, "serviceAccount");

    json_t *patch = json_array();
    patch_between(patch, "", live, next);
    if (json_array_size(patch)) /* which makes a change to a stale object a conflict */
        patch_set(patch, "/metadata", "resourceVersion",
                  json_incref(json_at(live, "metadata", "resourceVersion")));
    return patch;
}
