#include "features/partition/agent/cdi_spec.h"

#include <assert.h>

#include "base/file.h"
#include "vendor/nvidia/public/cdi.h"

#define SPEC_FILE "kerf-slices.json"

char *capability_node(int minor)
{
    return xprintf("/dev/nvidia-caps/nvidia-cap%d", minor);
}

const char *cdi_spec_device_name(const struct gpu_state *card, const struct partition *partition)
{
    if (gpu_state_last_geometry(card)->mps)
        return card->uuid;
    assert(partition->uuid);
    return partition->uuid;
}

/* The driver makes a capability's node only on demand, so the spec does not count on the host's. */
static void add_capability_nodes(const struct partition_manager *manager,
                                 const struct placement_state *placement, json_t *nodes)
{
    const int *minors = placement->capability_minors;
    for (size_t i = 0; i < N_CAPABILITIES && minors[i] >= 0; i++) {
        AUTO_FREE char *path = capability_node(minors[i]);
        json_array_append_new(nodes,
                              cdi_node(manager->agent, path, manager->capability_major, minors[i]));
    }
}

json_t *cdi_spec_edits(const struct partition_manager *manager, const struct gpu_state *card,
                       const struct partition *partition)
{
    json_t *nodes = json_pack("[o]", cdi_card_node(manager->agent, card->actual.minor));
    if (!gpu_state_last_geometry(card)->mps)
        add_capability_nodes(manager, &card->placements[partition->start], nodes);
    return json_pack("{so}", "deviceNodes", nodes);
}

static json_t *describe_partition(const struct partition_manager *manager,
                                  const struct gpu_state *card, const struct partition *partition)
{
    return json_pack("{ss so}", "name", cdi_spec_device_name(card, partition), "containerEdits",
                     cdi_spec_edits(manager, card, partition));
}

static json_t *describe_partitions(const struct partition_manager *manager)
{
    json_t *devices = json_array();
    for_each_gpu_state (card, manager) {
        const struct geometry *geometry = gpu_state_geometry(card);
        for_each_partition (partition, geometry) {
            if (partition_is_complete(geometry, partition))
                json_array_append_new(devices, describe_partition(manager, card, partition));
            if (geometry->mps) /* all its slices have the same name */
                break;
        }
    }
    return devices;
}

int cdi_spec_update(struct partition_manager *manager, struct error *err)
{
    const struct agent *agent = manager->agent;
    unsigned generation = cdi_generation(agent);
    if (!generation)
        return 0;
    /* Before every card is known, a running container's device would go missing from the file. */
    if (!manager->cdi_devices && !manager_has_read_all(manager))
        return 0;

    AUTO_JSON *devices = describe_partitions(manager);
    AUTO_FREE char *path = path_join(agent->options.cdi_dir, SPEC_FILE);
    bool is_unchanged =
        json_equal(devices, manager->cdi_devices) && manager->cdi_generation == generation;
    if (is_unchanged && (!json_array_size(devices) || file_exists(path)))
        return 0;
    if (cdi_write(agent, SPEC_FILE, PARTITION_CDI_KIND, devices, err) < 0)
        return -1;
    json_decref(manager->cdi_devices);
    manager->cdi_devices = MOVE(devices);
    manager->cdi_generation = generation;
    return 0;
}
