#include "sched/eligible.h"

#include "core/names.h"

/* `value` is the node's, or NULL. */
static bool expression_matches(const json_t *expression, const char *value)
{
    const char *relation = json_text_at(expression, "operator");
    const json_t *values = json_at(expression, "values");
    if (streq(relation, "Gt") || streq(relation, "Lt")) {
        const char *text = json_string_value(json_array_get(values, 0));
        int64_t own, bound;
        if (!value || !text || !text_to_int(value, INT64_MIN, INT64_MAX, &own) ||
            !text_to_int(text, INT64_MIN, INT64_MAX, &bound))
            return false;
        if (streq(relation, "Gt"))
            return own > bound;
        return own < bound;
    }
    bool found = value && !json_array_size(values);
    for_each_json (item, values)
        found |= streq(json_string_value(item), value);
    if (streq(relation, "NotIn") || streq(relation, "DoesNotExist"))
        return !found;
    return found;
}

bool pod_selects_node(const json_t *spec, const char *name, const json_t *labels)
{
    const json_t *terms =
        json_at(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution",
                "nodeSelectorTerms");
    const char *key;
    json_t *value;
    json_object_foreach (json_at(spec, "nodeSelector"), key, value)
        if (!json_equal(value, json_at(labels, key)))
            return false;
    for_each_json (term, terms) {
        bool all = json_object_size(term);
        for_each_json (test, json_at(term, "matchExpressions"))
            all &= expression_matches(
                test, json_string_value(json_object_get(labels, json_text_at(test, "key"))));
        for_each_json (test, json_at(term, "matchFields"))
            all &= expression_matches(test, name);
        if (all)
            return true;
    }
    return !terms;
}

static bool tolerates(const json_t *spec, const json_t *taint)
{
    for_each_json (toleration, json_at(spec, "tolerations")) {
        const char *key = json_text_at(toleration, "key"),
                   *effect = json_text_at(toleration, "effect");
        if ((!key || streq(key, json_text_at(taint, "key"))) &&
            (!effect || streq(effect, json_text_at(taint, "effect"))) &&
            (streq(json_text_at(toleration, "operator"), "Exists") ||
             streq(json_text_at(toleration, "value"), json_text_at(taint, "value"))))
            return true;
    }
    return false;
}

json_t *tolerations_with_held_room(const json_t *spec)
{
    AUTO_JSON *taint = json_pack("{ss ss}", "key", HELD_ROOM_TAINT, "effect", "NoSchedule");
    if (tolerates(spec, taint))
        return NULL;
    json_t *tolerations = json_array();
    json_array_extend(tolerations, json_at(spec, "tolerations"));
    json_object_set_new(taint, "operator", json_string("Exists"));
    json_array_append(tolerations, taint);
    return tolerations;
}

/* The taint of held room is left out: the ledger's reservations decide for kerf's own pods. */
static const char *why_not_allowed(const json_t *spec, const struct node *node)
{
    struct error err;
    const char *text = text_or(node->selectable, "{}");
    AUTO_JSON *node_object = json_read_stored(text, strlen(text), NULL, &err);
    AUTO_JSON *cordon =
        json_pack("{ss ss}", "key", "node.kubernetes.io/unschedulable", "effect", "NoSchedule");
    if (!pod_selects_node(spec, node->name, json_at(node_object, "metadata", "labels")))
        return NOT_SELECTED;
    if (json_is_true(json_at(node_object, "spec", "unschedulable")) && !tolerates(spec, cordon))
        return "cordoned";
    for_each_json (taint, json_at(node_object, "spec", "taints"))
        if (!streq(json_text_at(taint, "effect"), "PreferNoSchedule") &&
            !streq(json_text_at(taint, "key"), HELD_ROOM_TAINT) && !tolerates(spec, taint))
            return "tainted";
    return NULL;
}

bool pod_spec_allows_node(const json_t *spec, const struct node *node)
{
    return !why_not_allowed(spec, node);
}

const char *why_not_eligible(const struct pod *pod, const json_t *spec, const struct node *node)
{
    const char *why = why_not_allowed(spec, node);
    if (why)
        return why;
    if (pod->cpu_memory.cpu > max64(node_spare(node).cpu, 0))
        return "short of CPU";
    if (pod->cpu_memory.memory > max64(node_spare(node).memory, 0))
        return "short of memory";
    return NULL;
}
