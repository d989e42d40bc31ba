/*
 * Writes each NUMA zone's batch resources to the node's NodeResourceTopology. A list can only be
 * replaced whole, and control stores little of it, so each write reads the object first.
 */
#include "features/colocation/controller/controller.h"

enum { PARALLEL_WRITES = 4 };

static const struct field_mask whole_zones_mask[] = {
    KEEP_IN("metadata", KEEP("resourceVersion"), KEEP_IN("annotations", KEEP(TOPOLOGY_CPU_INFO))),
    KEEP("topologyPolicies"),
    KEEP("zones"),
    {0},
};

/* Returns true if the zones need a write, of the amounts in `batch`. */
static bool plan_write(const struct colocation_controller *controller, struct colocation_node *node,
                       struct cpu_memory batch[MAX_ZONES])
{
    struct reclaim_input input;
    if (!node || !node->topology || !colocation_read_input(controller, node, &input))
        return false;
    return reclaim_calculate_zones(&input, batch) &&
           reclaim_zones_are_due(&input, batch, seconds_since(node->zones_written_at));
}

struct zones_write {
    struct colocation_controller *controller;
    struct work *work;
};

/* The reply is the object as it is now, which the watch may take a while to show. */
static json_t *take_reply(struct colocation_node *node, const struct kube_reply *reply)
{
    if (!reply->ok || !node || !node->topology)
        return NULL;
    struct error ignored;
    json_t *object =
        json_read_stored(buf_text(reply->body), reply->body->length, whole_zones_mask, &ignored);
    if (object) {
        node_topology_free(node->topology);
        node->topology = node_topology_read(object);
    }
    return object;
}

static void zones_written(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct zones_write *pending = arg;
    struct colocation_node *node =
        colocation_node_find(pending->controller, work_key(pending->work));
    AUTO_JSON *object = take_reply(node, reply);
    if (object)
        node->zones_written_at = now_ms();
    work_written(pending->work, reply);
}

static void zones_read(void *arg, const struct kube_reply *reply)
{
    AUTO_FREE struct zones_write *pending = arg;
    struct colocation_controller *controller = pending->controller;
    struct colocation_node *node = colocation_node_find(controller, work_key(pending->work));
    struct cpu_memory batch[MAX_ZONES];
    AUTO_JSON *object = take_reply(node, reply);
    if (!object || !plan_write(controller, node, batch)) {
        work_written(pending->work, reply);
        return;
    }
    AUTO_FREE char *path = xprintf(TOPOLOGIES "/%s", node->name);
    kube_write(&controller->control->kube, "PATCH", path, node_topology_patch(object, batch),
               zones_written, MOVE(pending));
}

static void write_zones(void *arg, struct work *work)
{
    struct colocation_controller *controller = arg;
    struct cpu_memory batch[MAX_ZONES];
    if (!plan_write(controller, colocation_node_find(controller, work_key(work)), batch)) {
        work_done(work);
        return;
    }
    AUTO_FREE char *path = xprintf(TOPOLOGIES "/%s", work_key(work));
    struct zones_write *pending = NEW(zones_write);
    *pending = (struct zones_write){controller, work};
    kube_write(&controller->control->kube, "GET", path, NULL, zones_read, pending);
}

void colocation_queue_zones(struct colocation_controller *controller, struct colocation_node *node)
{
    struct cpu_memory batch[MAX_ZONES];
    if (plan_write(controller, node, batch))
        queue_add(controller->zone_writes, node->name);
}

void colocation_zones_start(struct colocation_controller *controller)
{
    controller->zone_writes =
        queue_new("writing the NUMA zones of", PARALLEL_WRITES, write_zones, controller);
}
