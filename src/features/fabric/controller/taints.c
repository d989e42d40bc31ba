/*
 * While cards leave a node of NVIDIA's DRA driver, a DeviceTaintRule keeps new claims off its
 * cards, also those of pods that tolerate the cordon. The rule follows from the node's record. A
 * cluster that does not serve the kind has only the cordon.
 */
#include "features/fabric/controller/controller.h"

#define TAINT_KEY "kerf.io/fabric"

enum { WRITE_AGAIN_MS = 1000 };

static const char *const versions[N_TAINT_VERSIONS] = {
    "resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"};

static const struct field_mask rule_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("resourceVersion"),
            KEEP_IN("ownerReferences", KEEP("name"))),
    {0},
};

static char *rules_path(size_t version)
{
    return xprintf("/apis/%s/devicetaintrules", versions[version]);
}

static void rule_changed(void *arg, UNUSED const char *key, json_t *rule)
{
    struct fabric_controller *controller = arg;
    for_each_json (owner, json_at(rule, "metadata", "ownerReferences"))
        if (json_text_at(owner, "name"))
            queue_add(controller->node_queue, json_text_at(owner, "name"));
}

void fabric_follow_taints(struct fabric_controller *controller)
{
    for (size_t i = 0; i < N_TAINT_VERSIONS; i++) {
        AUTO_FREE char *path = rules_path(i);
        controller->taint_informers[i] = informer_start(
            &controller->control->kube, &(struct informer_spec){.query = {path, NULL, rule_mask},
                                                                .is_store = true,
                                                                .changed = rule_changed,
                                                                .arg = controller});
    }
}

/* The newest version that may be served, or N_TAINT_VERSIONS. */
static size_t served_version(const struct fabric_controller *controller)
{
    size_t version = 0;
    while (version < N_TAINT_VERSIONS &&
           watch_is_absent(informer_watch(controller->taint_informers[version])))
        version++;
    return version;
}

/* A Node's name can be too long to add to. */
static char *rule_name(const struct fabric_node_state *state)
{
    return xprintf("kerf-fabric-%s", state->fabric_node.uid);
}

static bool is_losing_cards(const struct fabric_node_state *state)
{
    const struct fabric_change *change = &state->fabric_node.record.change;
    return !change->by_agent && change->step >= FABRIC_STEP_DRAIN &&
           change->step <= FABRIC_STEP_DETACH;
}

/* The Node owns the rule, so that Kubernetes deletes it if the Node goes. */
static json_t *make_rule(const struct fabric_node_state *state, size_t version, const char *name)
{
    json_t *metadata =
        json_pack("{ss s[{ss ss ss ss}]}", "name", name, "ownerReferences", "apiVersion", "v1",
                  "kind", "Node", "name", state->name, "uid", state->fabric_node.uid);
    json_t *spec = json_pack("{s{ss ss} s{ss ss ss}}", "deviceSelector", "driver", GPU_DRA_DRIVER,
                             "pool", fabric_published(state)->pool_name, "taint", "key", TAINT_KEY,
                             "value", "detach", "effect", "NoSchedule");
    return json_pack("{ss ss so so}", "apiVersion", versions[version], "kind", "DeviceTaintRule",
                     "metadata", metadata, "spec", spec);
}

struct taint_write {
    struct fabric_controller *controller;
    char *node;
};

static void on_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct taint_write *writing = arg;
    AUTO_FREE char *node = writing->node;
    struct fabric_node_state *state = fabric_find_node(writing->controller, node);
    if (!state)
        return;
    state->taint_again_at = now_ms() + WRITE_AGAIN_MS;
    if (!reply->ok && reply->status != 404 && reply->status != 409)
        event_raise(&writing->controller->control->kube, fabric_node_ref(state), true,
                    "TaintFailed", "writing its DeviceTaintRule: %s", reply->why.text);
}

bool fabric_tend_taint(struct fabric_node_state *state)
{
    struct fabric_controller *controller = state->controller;
    if (!controller->uses_dra)
        return true;
    size_t version = served_version(controller);
    if (version == N_TAINT_VERSIONS)
        return true;
    AUTO_FREE char *name = rule_name(state), *collection = rules_path(version);
    bool exists = json_at(informer_store(controller->taint_informers[version]), name);
    bool wanted = is_losing_cards(state) && (exists || fabric_published(state)->pool_name);
    if (exists == wanted || now_ms() < state->taint_again_at)
        return exists == wanted;
    state->taint_again_at = FOREVER;
    struct taint_write *writing = NEW(taint_write);
    *writing = (struct taint_write){controller, xstrdup(state->name)};
    AUTO_FREE char *path = xprintf("%s/%s", collection, name);
    if (wanted)
        kube_write(&controller->control->kube, "POST", collection, make_rule(state, version, name),
                   on_written, writing);
    else
        kube_write(&controller->control->kube, "DELETE", path, NULL, on_written, writing);
    return false;
}
