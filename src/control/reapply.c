#include "control/reapply.h"

#include "base/quantity.h"
#include "control/pod_admission.h"
#include "core/request.h"

#define MOUNTS "volumeMounts"

static const char *const sides[] = {"requests", "limits"};

/* The API server writes 3000 as 3k. */
static bool amounts_equal(const json_t *a, const json_t *b)
{
    int64_t milli_a, milli_b;
    struct error ignored;
    return json_is_string(a) && json_is_string(b) &&
           quantity_parse_milli(json_string_value(a), &milli_a, &ignored) == 0 &&
           quantity_parse_milli(json_string_value(b), &milli_b, &ignored) == 0 &&
           milli_a == milli_b;
}

static json_t *same_container(const json_t *pod, const struct container_walk *walk)
{
    return json_array_get(json_at(pod, "spec", walk->list), walk->index);
}

json_t *reapply_changes(const json_t *pod, const json_t *old)
{
    json_t *changes = json_deep_copy(pod);
    for (struct container_walk walk = {.spec = json_at(changes, "spec")}; container_next(&walk);) {
        for (size_t s = 0; s < LENGTH(sides); s++) {
            json_t *amounts = json_at(walk.container, "resources", sides[s]), *amount;
            const json_t *before = json_at(same_container(old, &walk), "resources", sides[s]);
            const char *name;
            void *next;
            json_object_foreach_safe (amounts, next, name, amount)
                if (amounts_equal(amount, json_at(before, name)))
                    json_object_del(amounts, name);
        }
    }
    return changes;
}

/* Whether the container `changes` has any amounts, and `container` has them all. */
static bool amounts_are_within(const json_t *changes, const json_t *container)
{
    bool any = false;
    for (size_t s = 0; s < LENGTH(sides); s++) {
        const char *name;
        json_t *amount;
        json_object_foreach (json_at(changes, "resources", sides[s]), name, amount) {
            if (!amounts_equal(amount, json_at(container, "resources", sides[s], name)))
                return false;
            any = true;
        }
    }
    return any;
}

static void restore(json_t *object, const json_t *old, const char *key)
{
    if (json_at(old, key))
        json_object_set_new(object, key, json_deep_copy(json_at(old, key)));
    else
        json_object_del(object, key);
}

bool reapply_adds_mounts(const json_t *pod, const json_t *old)
{
    for (struct container_walk walk = {.spec = json_at(pod, "spec")}; container_next(&walk);)
        if (json_array_size(json_at(walk.container, MOUNTS)) >
            json_array_size(json_at(same_container(old, &walk), MOUNTS)))
            return true;
    return false;
}

void reapply_restore_mounts(json_t *pod, const json_t *old, const json_t *admitted)
{
    for (struct container_walk walk = {.spec = json_at(pod, "spec")}; container_next(&walk);) {
        const json_t *before = same_container(old, &walk);
        const json_t *mounts = json_at(same_container(admitted, &walk), MOUNTS);
        if (json_equal(mounts, json_at(before, MOUNTS)) ||
            (!json_array_size(mounts) && !json_at(before, MOUNTS)))
            restore(walk.container, before, MOUNTS);
    }
}

void reapply_restore(json_t *pod, const json_t *old, const json_t *admitted, const char *namespace,
                     const struct settings *settings)
{
    static const char *const fields[] = {"schedulerName", "priorityClassName", "priority",
                                         "preemptionPolicy"};
    json_t *spec = json_at(pod, "spec");
    const json_t *old_spec = json_at(old, "spec"), *admitted_spec = json_at(admitted, "spec");
    for (size_t i = 0; i < LENGTH(fields); i++)
        if (json_equal(json_at(admitted_spec, fields[i]), json_at(old_spec, fields[i])))
            restore(spec, old_spec, fields[i]);
    /* The pod's own resources, which admission has moved to its containers. */
    if (!json_at(admitted_spec, "resources") && !json_at(old_spec, "resources"))
        json_object_del(spec, "resources");
    if (admission_is_ours(admitted_spec, settings) &&
        streq(json_text_at(old_spec, "schedulerName"), settings->scheduler_name))
        restore(spec, old_spec, "schedulerName");

    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        const json_t *before = same_container(old, &walk), *old_env = json_at(before, "env");
        if (amounts_are_within(same_container(admitted, &walk), before))
            restore(walk.container, before, "resources");
        AUTO_JSON *env = admitted_environment(walk.container, namespace, true, settings);
        if (json_equal(env, old_env) || (!old_env && !json_array_size(env)))
            restore(walk.container, before, "env");
    }
}
