/*
 * Supplies the node's NodeResourceTopology, once the node has a NodeMetric. If another exporter
 * made the object, the agent only adds the description of the CPUs.
 */
#include "agent/local_pods.h"
#include "features/colocation/agent/agent.h"
#include "net/loop.h"

#define MANAGED_BY "app.kubernetes.io/managed-by"

enum {
    READ_MS = 60000, /* hyper-threads and turbo can be switched while the machine runs */
    PAUSE_MS = 1000, /* slows a fight with another writer */
};

static const struct field_mask own_topology_mask[] = {
    KEEP_IN("metadata", KEEP("resourceVersion"), KEEP_IN("labels", KEEP(MANAGED_BY)),
            KEEP_IN("annotations", KEEP(TOPOLOGY_CPU_INFO))),
    KEEP("topologyPolicies"),
    KEEP_IN("zones", KEEP("name"), KEEP("resources")),
    {0},
};

static bool has_same_zones(const json_t *object, json_t *zones)
{
    AUTO_JSON *ours = json_pack("{sO}", "zones", zones);
    struct node_topology *a = node_topology_read(object), *b = node_topology_read(ours);
    bool is_same = a->n_zones == b->n_zones;
    for (size_t i = 0; is_same && i < a->n_zones; i++)
        is_same = a->zones[i].id == b->zones[i].id &&
                  a->zones[i].allocatable.cpu == b->zones[i].allocatable.cpu &&
                  a->zones[i].allocatable.memory == b->zones[i].allocatable.memory;
    node_topology_free(a);
    node_topology_free(b);
    return is_same;
}

/*
 * An exporter that is installed later takes the zones over and leaves the label. So the zones of
 * kerf's own object are corrected only once for each start of the agent or change of the host.
 */
static bool needs_zones(const struct topology_supplier *supplier, const json_t *old)
{
    if (has_same_zones(old, supplier->cpus.zones))
        return false;
    bool is_ours = streq(json_text_at(old, "metadata", "labels", MANAGED_BY), "kerf");
    return !json_array_size(json_at(old, "zones")) || (is_ours && !supplier->has_settled);
}

/* Returns a new object, or a merge patch for `old`, or NULL if that needs none. */
static json_t *encode_topology(const struct colocation_node_agent *colocation, const json_t *old)
{
    const struct topology_supplier *supplier = &colocation->topology;
    const struct agent *agent = colocation->agent;
    const char *old_info = json_text_at(old, "metadata", "annotations", TOPOLOGY_CPU_INFO);
    AUTO_FREE char *info = cpu_info_encode(&supplier->cpus.info, old_info);
    bool with_zones = !old || needs_zones(supplier, old);
    if (!with_zones && streq(info, old_info))
        return NULL;
    json_t *metadata = json_pack("{ss sO* s{ss}}", "name", agent->options.node, "resourceVersion",
                                 json_at(old, "metadata", "resourceVersion"), "annotations",
                                 TOPOLOGY_CPU_INFO, info);
    json_t *object = json_pack("{ss ss so}", "apiVersion", TOPOLOGY_API, "kind",
                               "NodeResourceTopology", "metadata", metadata);
    if (with_zones)
        json_object_set_new(object, "zones", json_deep_copy(supplier->cpus.zones));
    if (!old) {
        json_object_set_new(metadata, "labels", json_pack("{ss}", MANAGED_BY, "kerf"));
        json_object_set_new(metadata, "ownerReferences",
                            owned_by_node(agent->options.node, agent_node_ref(agent).uid));
        json_object_set_new(object, "topologyPolicies", json_pack("[s]", "None"));
    } else if (!json_at(old, "topologyPolicies")) { /* as in node_topology_patch() */
        json_object_set_new(object, "topologyPolicies", json_array());
    }
    return object;
}

static void write_topology(void *arg, struct work *work)
{
    struct colocation_node_agent *colocation = arg;
    struct topology_supplier *supplier = &colocation->topology;
    struct agent *agent = colocation->agent;
    bool may_write = supplier->cpus.zones && informer_object(colocation->metric) &&
                     agent_node_ref(agent).uid && local_pods_are_synced(agent) &&
                     colocation_is_node_agent(colocation) &&
                     informer_is_synced(supplier->informer) &&
                     !watch_is_absent(informer_watch(supplier->informer));
    const json_t *old = informer_object(supplier->informer);
    json_t *body = NULL;
    if (may_write) {
        body = encode_topology(colocation, old);
        supplier->has_settled |= !body;
    }
    AUTO_FREE char *path = xprintf(TOPOLOGIES "/%s", agent->options.node);
    if (!body)
        work_done(work);
    else if (old)
        kube_write(&agent->kube, "PATCH", path, body, work_written, work);
    else
        kube_write(&agent->kube, "POST", TOPOLOGIES, body, work_written, work);
}

static void queue_write(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    queue_add_after(colocation->topology.writer, colocation->agent->options.node, PAUSE_MS);
}

static void read_host(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    host_cpus_read(&colocation->topology.being_read, colocation->agent->options.host_root);
}

static void host_was_read(void *arg)
{
    struct colocation_node_agent *colocation = arg;
    struct topology_supplier *supplier = &colocation->topology;
    supplier->has_settled &= json_equal(supplier->cpus.zones, supplier->being_read.zones);
    host_cpus_done(&supplier->cpus);
    supplier->cpus = supplier->being_read;
    supplier->being_read = (struct host_cpus){0};
    queue_write(colocation);
    timer_set(supplier->next_read, READ_MS);
}

static void begin_read(void *colocation)
{
    loop_offload(read_host, host_was_read, NULL, READ_MS, colocation);
}

void colocation_topology_update(struct colocation_node_agent *colocation)
{
    struct topology_supplier *supplier = &colocation->topology;
    struct agent *agent = colocation->agent;
    if (!informer_object(colocation->metric))
        return;
    if (supplier->informer) {
        queue_write(colocation);
        return;
    }
    supplier->writer = queue_new("writing the NodeResourceTopology", 1, write_topology, colocation);
    supplier->next_read = timer_new(begin_read, colocation);
    timer_set(supplier->next_read, 0);
    supplier->informer = informer_start_one(&agent->kube, TOPOLOGIES, agent->options.node,
                                            own_topology_mask, queue_write, colocation);
}
