#include "apiserver/patches.h"

#include "base/text.h"

json_t *merge_patch_apply(const json_t *object, const json_t *patch)
{
    if (!json_is_object(patch))
        return json_incref((json_t *)patch);
    json_t *result = json_is_object(object) ? json_copy((json_t *)object) : json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)patch, key, value) {
        if (json_is_null(value))
            json_object_del(result, key);
        else
            json_object_set_new(result, key, merge_patch_apply(json_at(result, key), value));
    }
    return result;
}

static char *unescape(char *token)
{
    char *out = token;
    for (const char *in = token; *in; in++) {
        if (*in == '~' && in[1])
            *out++ = *++in == '1' ? '/' : '~';
        else
            *out++ = *in;
    }
    *out = '\0';
    return token;
}

static size_t index_in(const json_t *array, const char *token)
{
    int64_t index;
    if (streq(token, "-"))
        return json_array_size(array);
    return text_to_int(token, 0, INT32_MAX, &index) ? (size_t)index : SIZE_MAX;
}

static json_t *child_of(const json_t *parent, const char *token)
{
    if (json_is_array(parent))
        return json_array_get(parent, index_in(parent, token));
    return json_object_get(parent, token);
}

static bool apply_operation(json_t *parent, const json_t *operation)
{
    const char *verb = json_text_at(operation, "op");
    json_t *value = json_at(operation, "value");
    AUTO_FREE char *path = xstrdup(text_or(json_text_at(operation, "path"), ""));
    if (*path != '/')
        return false;
    char *rest = path + 1, *token;
    while (token = unescape(strsep(&rest, "/")), rest)
        parent = child_of(parent, token);

    if (streq(verb, "test"))
        return json_equal(child_of(parent, token), value);
    bool is_array = json_is_array(parent);
    if (streq(verb, "remove") && is_array)
        return json_array_remove(parent, index_in(parent, token)) == 0;
    if (streq(verb, "remove"))
        return json_object_del(parent, token) == 0;
    if (streq(verb, "add") && is_array)
        return json_array_insert_new(parent, index_in(parent, token), json_deep_copy(value)) == 0;
    if (streq(verb, "replace") && is_array)
        return json_array_set_new(parent, index_in(parent, token), json_deep_copy(value)) == 0;
    /* The API server's library lets `replace` make a key that is absent. */
    return (streq(verb, "add") || streq(verb, "replace")) &&
           json_object_set_new(parent, token, json_deep_copy(value)) == 0;
}

json_t *json_patch_apply(const json_t *object, const json_t *operations)
{
    AUTO_JSON *result = json_deep_copy(object);
    for_each_json (operation, operations)
        if (!apply_operation(result, operation))
            return NULL;
    return json_incref(result);
}
