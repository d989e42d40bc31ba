#include <event2/http.h>

#include "apiserver/api_internal.h"
#include "base/text.h"

static json_t *read_query(char *text)
{
    json_t *query = json_object();
    for (char *pair; (pair = strsep(&text, "&"));) {
        const char *key = strsep(&pair, "=");
        AUTO_FREE char *value = evhttp_uridecode(text_or(pair, ""), true, NULL);
        json_object_set_new(query, key, json_string(value));
    }
    return query;
}

struct api_url api_url_read(const char *text)
{
    struct api_url url = {.path = xstrdup(text)};
    char *query = url.path, *path = strsep(&query, "?") + 1;
    url.query = read_query(query);
    const char *parts[12] = {0}, **rest = parts;
    for (size_t i = 0; i < 8 && path; i++)
        parts[i] = strsep(&path, "/");
    if (streq(parts[0], "api")) {
        url.group_version = xprintf("/api/%s", text_or(parts[1], ""));
        rest += 2;
    } else {
        url.group_version = xprintf("/apis/%s/%s", text_or(parts[1], ""), text_or(parts[2], ""));
        rest += 3;
    }
    if (streq(rest[0], "namespaces") && rest[2]) {
        url.namespace = rest[1];
        rest += 2;
    }
    url.plural = rest[0];
    url.name = rest[1];
    url.subresource = rest[2];
    if (url.name)
        url.key = store_key(url.namespace, url.name);
    for (struct api_resource *each = api_resources; each->plural; each++)
        if (streq(each->plural, url.plural) && streq(each->group_version, url.group_version))
            url.resource = each;
    return url;
}

void api_url_done(struct api_url *url)
{
    free(url->path);
    free(url->group_version);
    free(url->key);
    json_decref(url->query);
}

bool api_is_watch(const char *url)
{
    return strstr(url, "watch=true");
}

/* `term` is KEY, !KEY, KEY=VALUE or KEY!=VALUE. A field that is absent counts as empty. */
static bool term_holds(char *term, const json_t *object, bool is_field)
{
    char *wanted = term, *key = strsep(&wanted, "=");
    bool is_negated = *key == '!' || text_ends(key, "!");
    key += *key == '!';
    key[strcspn(key, "!")] = '\0';
    const char *value = json_text_at(object, "metadata", "labels", key);
    if (is_field) {
        const char *section = strsep(&key, ".");
        value = text_or(json_text_at(object, section, key), "");
    }
    bool holds = wanted ? streq(value, wanted) : value != NULL;
    return holds != is_negated;
}

static bool selector_holds(const char *selector, const json_t *object, bool is_field)
{
    if (!selector)
        return true;
    AUTO_FREE char *copy = xstrdup(selector);
    for (char *rest = copy, *term; (term = strsep(&rest, ","));)
        if (*term && !term_holds(term, object, is_field))
            return false;
    return true;
}

bool api_url_selects(const struct api_url *url, const json_t *object)
{
    return object &&
           (!url->namespace ||
            streq(url->namespace, json_text_at(object, "metadata", "namespace"))) &&
           selector_holds(json_text_at(url->query, "fieldSelector"), object, true) &&
           selector_holds(json_text_at(url->query, "labelSelector"), object, false);
}

bool labels_match(const json_t *wanted, const json_t *labels)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)wanted, key, value)
        if (!json_equal(value, json_at(labels, key)))
            return false;
    return true;
}
