#include "agent/node.h"

#include "agent/backend.h"
#include "agent/hooks.h"
#include "agent/lease.h"
#include "agent/troubles.h"
#include "base/log.h"
#include "core/names.h"
#include "kube/queue.h"

/* Keeps another writer of the same annotations, such as a second plugin, from starting a storm. */
enum { REPAIR_PAUSE_MS = 1000 };

static const struct field_mask own_node_mask[] = {
    KEEP_IN("metadata", KEEP("uid"), KEEP("resourceVersion"), KEEP("labels"), KEEP("annotations")),
    KEEP_IN("status", KEEP("addresses"), KEEP("daemonEndpoints"), KEEP("capacity"),
            KEEP("allocatable")),
    {0},
};

/* Null stands for an annotation that must not be there. The caller owns the result. */
static json_t *collect_annotations(const struct agent *agent)
{
    json_t *annotations = json_object();
    if (agent->plugin)
        json_object_set_new(annotations, NODE_AGENT, json_string(KERF_VERSION));
    agent->backend->annotate(agent, annotations);
    troubles_annotate(agent, annotations);
    for_each_agent_hook (agent, annotate)
        hooks->annotate(state, annotations);
    for (size_t i = 0; modules[i]; i++)
        if (modules[i]->agent && modules[i]->agent->annotation && !agent->module_states[i])
            json_object_set_new(annotations, modules[i]->agent->annotation, json_null());
    return annotations;
}

static void remove_unchanged(const struct agent *agent, json_t *annotations)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (annotations, next, key, value)
        if (streq(agent_node_annotation(agent, key), json_string_value(value)))
            json_object_del(annotations, key);
}

static void write_annotations(void *arg, struct work *work)
{
    struct agent *agent = arg;
    AUTO_JSON *changes = collect_annotations(agent);
    remove_unchanged(agent, changes);
    bool is_up_to_date = json_object_size(changes) == 0;
    if (is_up_to_date && agent->plugin)
        agent->has_published = true;
    if (is_up_to_date || !agent_node(agent)) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", agent->options.node);
    kube_write(&agent->kube, "PATCH", path,
               json_pack("{s{sO}}", "metadata", "annotations", changes), work_written, work);
}

void node_publish(struct agent *agent)
{
    if (!agent->publisher)
        agent->publisher = queue_new("publishing the cards of", 1, write_annotations, agent);
    queue_add(agent->publisher, agent->options.node);
}

/* Puts back an annotation that was lost or edited, once the agent has published anything. */
static void repair_annotations(struct agent *agent)
{
    if (!agent->publisher)
        return;
    bool awaits_own_write = agent->plugin && !agent->has_published;
    if (awaits_own_write)
        queue_add(agent->publisher, agent->options.node);
    else
        queue_add_after(agent->publisher, agent->options.node, REPAIR_PAUSE_MS);
}

static void node_changed(void *arg)
{
    struct agent *agent = arg;
    if (agent_node(agent))
        agent->backend->node_changed(agent);
    else
        log_warn("waiting for the Node %s, which does not exist", agent->options.node);
    if (agent->in_charge)
        for_each_agent_hook (agent, node_changed)
            hooks->node_changed(state);
    repair_annotations(agent);
    agent_update_lease(agent);
}

void node_follow(struct agent *agent)
{
    agent->node = informer_start_one(&agent->kube, "/api/v1/nodes", agent->options.node,
                                     own_node_mask, node_changed, agent);
}
