#include "cmd/ui/changes.h"

enum { AT_VERSION, AT_VALUE };

/* Returns the entry that stands for `value`: `old`, which may be NULL, if that is the same. */
static json_t *entry_for(struct change_log *log, json_t *old, json_t *value)
{
    if (json_equal(json_array_get(old, AT_VALUE), value))
        return json_incref(old);
    return json_pack("[IO]", (json_int_t)++log->version, value);
}

void changes_put(struct change_log *log, const char *key, json_t *value)
{
    if (!log->parts)
        log->parts = json_object();
    json_object_set_new(log->parts, key, entry_for(log, json_at(log->parts, key), value));
    json_decref(value);
}

void changes_put_status(struct change_log *log, json_t *status)
{
    AUTO_JSON *old = log->nodes;
    json_t *names = json_array();
    log->nodes = json_object();
    for_each_json (node, json_at(status, "nodes")) {
        const char *name = json_text_at(node, "name");
        json_array_append(names, json_at(node, "name"));
        json_object_set_new(log->nodes, name, entry_for(log, json_at(old, name), node));
    }
    changes_put(log, "names", names);
    const char *key;
    json_t *part;
    json_object_foreach (status, key, part)
        if (!streq(key, "nodes"))
            changes_put(log, key, json_incref(part));
}

static json_t *value_if_newer(const json_t *entry, int64_t version)
{
    if (json_integer_value(json_array_get(entry, AT_VERSION)) <= version)
        return NULL;
    return json_array_get(entry, AT_VALUE);
}

json_t *changes_since(const struct change_log *log, int64_t version)
{
    json_t *nodes = json_array(), *parts = json_object(), *entry, *value;
    const char *key;
    json_object_foreach (log->nodes, key, entry)
        if ((value = value_if_newer(entry, version)))
            json_array_append(nodes, value);
    json_object_foreach (log->parts, key, entry)
        if ((value = value_if_newer(entry, version)))
            json_object_set(parts, key, value);
    return json_pack("{sI so so}", "version", (json_int_t)log->version, "nodes", nodes, "parts",
                     parts);
}

void change_log_done(struct change_log *log)
{
    json_decref(log->nodes);
    json_decref(log->parts);
}
