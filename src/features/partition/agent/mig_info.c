#include "features/partition/agent/mig_info.h"

#include "agent/local_pods.h"
#include "base/metrics.h"

#define FAMILY "hami_mig_device_info"

static const char *container_at(const struct pod *pod, const struct device_allocation *booked)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (pod->requests[i].position == booked->position)
            return pod->requests[i].container;
    return "";
}

/* `index` is of the pod's allocations. */
static void add_sample(const struct pod *pod, size_t index, const struct gpu_state *card,
                       const struct partition *partition, struct buf *out)
{
    const struct device_allocation *booked = pod->allocated.items;
    int earlier = 0;
    for (size_t i = 0; i < index; i++)
        earlier += booked[i].position == booked[index].position;
    const struct mig_instance *instance = &card->actual.instances[partition->start];
    AUTO_FREE char *number = xprintf("%d", earlier);
    AUTO_FREE char *id = xprintf("%u", instance->id);
    AUTO_FREE char *compute_id = xprintf("%u", instance->compute_id);
    metric_sample(out, FAMILY,
                  LABELS("namespace", pod->namespace, "pod", pod->name, "container",
                         container_at(pod, &booked[index]), "vdevice_index", number, "device_uuid",
                         card->uuid, "mig_uuid", partition->uuid, "profile", partition->profile,
                         "gpu_instance_id", id, "compute_instance_id", compute_id),
                  1);
}

static void add_holders(const struct agent *agent, const struct gpu_state *card,
                        const struct partition *partition, struct buf *out)
{
    AUTO_FREE char *id = partition_id(gpu_state_geometry(card), partition);
    for_each_local_pod (pod, agent)
        for (size_t i = 0; i < pod->allocated.count; i++)
            if (streq(pod->allocated.items[i].uuid, id))
                add_sample(pod, i, card, partition, out);
}

void mig_info_metrics(const struct partition_manager *manager, struct buf *out)
{
    metric_family(out, FAMILY, "gauge", "Always 1, for each MIG device that a container has.");
    for_each_gpu_state (card, manager) {
        const struct geometry *geometry = gpu_state_geometry(card);
        for_each_partition (partition, geometry)
            if (partition->uuid)
                add_holders(manager->agent, card, partition, out);
    }
}
