/* Turns a pod's cpu and memory into batch or mid resources. */
#include <inttypes.h>

#include "core/request.h"
#include "features/colocation/model/node_state.h"
#include "features/colocation/plan/pod_merge.h"
#include "features/colocation/plan/translate.h"

#define POD_BATCH_SPEC "node.koordinator.sh/extended-resource-spec"

/* Above any machine, and low enough that no sum over a pod's containers overflows. */
#define MAX_AMOUNT (INT64_C(1) << 50)

static const char *const sections[] = {"requests", "limits"};

/* How one resource is translated. */
struct translation {
    enum native_resource resource;
    const char *native, *borrowed; /* its two names */
};

static struct translation translation_of(enum native_resource resource, enum koord_tier tier)
{
    static const char *const natives[] = {"cpu", "memory"};
    size_t first = tier == TIER_MID ? MID_CPU : BATCH_CPU;
    return (struct translation){resource, natives[resource],
                                koord_resource_names[first + resource]};
}

/* In the unit of the borrowed resource: thousandths of a core, or bytes. May be ABSENT. */
static int64_t native_amount(const json_t *owner, const char *section, struct translation how)
{
    const json_t *list = json_at(owner, "resources", section);
    if (how.resource == NATIVE_CPU)
        return min64(koord_milli_at(list, how.native), MAX_AMOUNT);
    return min64(koord_amount_at(list, how.native), MAX_AMOUNT);
}

static int64_t borrowed_amount(const json_t *container, const char *section, struct translation how)
{
    return min64(koord_amount_at(json_at(container, "resources", section), how.borrowed),
                 MAX_AMOUNT);
}

static json_t *need_list(json_t *owner, const char *section)
{
    return pod_need_object(pod_need_object(owner, "resources"), section);
}

static void set_borrowed(json_t *container, const char *section, struct translation how,
                         int64_t amount)
{
    json_object_set_new(need_list(container, section), how.borrowed,
                        json_sprintf("%" PRId64, amount));
}

static void set_native(json_t *owner, const char *section, struct translation how, int64_t amount)
{
    const char *suffix = how.resource == NATIVE_CPU && amount ? "m" : "";
    json_object_set_new(need_list(owner, section), how.native,
                        json_sprintf("%" PRId64 "%s", amount, suffix));
}

/*
 * An amount that is already there under the borrowed name stays, because a LimitRange puts its
 * defaults back before the webhook is called again. A zero means nothing, unless it is the request
 * that goes with a limit.
 */
static void rename_amounts(json_t *container, struct translation how)
{
    bool has_limit = native_amount(container, "limits", how) > 0;
    for (size_t s = 0; s < LENGTH(sections); s++) {
        json_t *list = json_at(container, "resources", sections[s]);
        int64_t amount = native_amount(container, sections[s], how);
        bool is_meant = amount > 0 || (amount == 0 && has_limit);
        if (is_meant && !json_at(list, how.borrowed)) {
            if (how.resource == NATIVE_CPU)
                set_borrowed(container, sections[s], how, amount);
            else
                json_object_set(list, how.borrowed, json_at(list, how.native));
        }
        json_object_del(list, how.native);
    }
    json_t *limit = json_at(container, "resources", "limits", how.borrowed);
    if (limit && !json_at(container, "resources", "requests", how.borrowed))
        json_object_set(need_list(container, "requests"), how.borrowed, limit);
}

/* Adds to the app containers' requests until they come to `total`, as far as their limits allow. */
static void raise_requests(json_t *spec, struct translation how, int64_t total)
{
    for (struct container_walk walk = {.spec = spec}; container_next(&walk) && total > 0;)
        if (walk.kind != CONTAINER_INIT)
            total -= max64(borrowed_amount(walk.container, "requests", how), 0);
    for_each_json (container, json_at(spec, "containers")) {
        int64_t request = max64(borrowed_amount(container, "requests", how), 0);
        int64_t limit = borrowed_amount(container, "limits", how), more = total;
        if (limit != ABSENT)
            more = min64(more, limit - request);
        if (more <= 0)
            continue;
        set_borrowed(container, "requests", how, request + more);
        total -= more;
    }
}

/*
 * A pod's own `resources` take only Kubernetes' names, so their amounts move to the containers. As
 * with kubelet, a container with no limit gets the pod's. An annotation tells the agent the limit
 * of all together.
 */
static void move_to_containers(json_t *pod, struct translation how)
{
    static const char *const annotations[] = {POD_CPU_LIMIT, POD_MEMORY_LIMIT};
    json_t *spec = json_at(pod, "spec");
    int64_t request = native_amount(spec, "requests", how);
    int64_t limit = native_amount(spec, "limits", how);
    bool any_request = false;
    for (struct container_walk walk = {.spec = spec}; limit > 0 && container_next(&walk);) {
        int64_t own = borrowed_amount(walk.container, "requests", how);
        any_request |= own > 0;
        if (borrowed_amount(walk.container, "limits", how) == ABSENT)
            set_borrowed(walk.container, "limits", how, limit);
        if (own == ABSENT) /* or it would be taken to request its limit */
            set_borrowed(walk.container, "requests", how, 0);
    }
    if (request == ABSENT && !any_request)
        request = limit;
    raise_requests(spec, how, request);
    if (limit > 0)
        json_object_set_new(pod_need_object(pod_need_object(pod, "metadata"), "annotations"),
                            annotations[how.resource], json_sprintf("%" PRId64, limit));
    for (size_t s = 0; s < LENGTH(sections); s++)
        json_object_del(json_at(spec, "resources", sections[s]), how.native);
}

/* Kubernetes takes huge pages only beside cpu or memory. `owner` is a container or a pod's spec. */
static bool has_huge_pages(const json_t *owner)
{
    const char *name;
    json_t *amount;
    json_object_foreach (json_at(owner, "resources", "limits"), name, amount)
        if (text_starts(name, "hugepages-"))
            return true;
    return false;
}

/* To Kubernetes a zero is no request and no limit, so the pod is still BestEffort. */
static void state_zero(json_t *owner, struct translation how)
{
    for (size_t s = 0; s < LENGTH(sections); s++)
        set_native(owner, sections[s], how, 0);
}

/*
 * The container requests the least that its namespace allows. It keeps its limit too, because the
 * pod is then Burstable, and kubelet has the say over its cgroups.
 */
static void state_least(json_t *container, struct translation how, const struct amount_rule *rule)
{
    int64_t scale = how.resource == NATIVE_CPU ? 1 : 1000; /* to thousandths */
    int64_t request = max64(borrowed_amount(container, "requests", how), 0);
    int64_t limit = borrowed_amount(container, "limits", how);
    int64_t least = amount_rule_least_request(rule, request * scale, limit * scale);
    set_native(container, "requests", how, (least + scale - 1) / scale);
    if (limit > 0)
        set_native(container, "limits", how, limit);
}

static void satisfy_rules(json_t *spec, struct translation how, const struct namespace_rules *rules)
{
    bool refuses_zero = namespace_rules_refuse_zero(rules);
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        if (refuses_zero)
            state_least(walk.container, how, &rules->of[how.resource]);
        else if (rules->needs_stated || has_huge_pages(walk.container))
            state_zero(walk.container, how);
    }
    if (has_huge_pages(spec))
        state_zero(spec, how);
}

/* The overhead stays: the API server refuses a pod whose overhead is not its RuntimeClass's. */
void translate_cpu_memory(json_t *pod, enum koord_tier tier, const struct namespace_rules *rules)
{
    json_t *spec = json_at(pod, "spec");
    if (tier != TIER_BATCH && tier != TIER_MID)
        return;
    for (enum native_resource resource = 0; resource < N_NATIVE_RESOURCES; resource++) {
        struct translation how = translation_of(resource, tier);
        for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
            rename_amounts(walk.container, how);
        move_to_containers(pod, how);
        satisfy_rules(spec, how, rules);
    }
    if (!has_huge_pages(spec))
        json_object_del(spec, "resources");
}

void translate_annotate_batch(json_t *pod)
{
    AUTO_JSON *batch_spec = json_object();
    for_each_json (container, json_at(pod, "spec", "containers")) {
        const char *name = json_text_at(container, "name");
        for (size_t s = 0; name && s < LENGTH(sections); s++) {
            for (size_t i = BATCH_CPU; i <= BATCH_MEMORY; i++) {
                json_t *amount =
                    json_at(container, "resources", sections[s], koord_resource_names[i]);
                if (amount)
                    json_object_set(
                        pod_need_object(
                            pod_need_object(pod_need_object(batch_spec, "containers"), name),
                            sections[s]),
                        koord_resource_names[i], amount);
            }
        }
    }
    if (!json_object_size(batch_spec))
        return;
    AUTO_FREE char *text = json_write(batch_spec);
    json_object_set_new(pod_need_object(pod_need_object(pod, "metadata"), "annotations"),
                        POD_BATCH_SPEC, json_string(text));
}
