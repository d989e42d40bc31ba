#include "features/partition/agent/prepare.h"

#include <assert.h>

#include "agent/claims.h"
#include "agent/local_pods.h"
#include "base/file.h"
#include "features/partition/agent/cdi_spec.h"
#include "vendor/nvidia/public/cdi.h"
#include "vendor/nvidia/public/mps.h"
#include "vendor/nvidia/public/runtime.h"

/* A complete slice, and what belongs to it. */
struct found_partition {
    struct gpu_state *card;
    const struct geometry *geometry;
    const struct partition *partition;
    struct placement_state *placement;
};

/* `name` is kubelet's ID for the slice, or a booking's. */
static bool find_partition(const struct partition_manager *manager, const char *name,
                           struct found_partition *ret)
{
    for_each_gpu_state (card, manager) {
        const struct geometry *geometry = gpu_state_geometry(card);
        for_each_partition (partition, geometry) {
            AUTO_FREE char *id = partition_id(geometry, partition);
            bool has_name = streq(id, name) || streq(partition->uuid, name);
            if (has_name && partition_is_complete(geometry, partition)) {
                *ret = (struct found_partition){card, geometry, partition,
                                                &card->placements[partition->start]};
                return true;
            }
        }
    }
    return false;
}

/* Whether the container with this request has booked the slice; with NULL, any of the pod's. */
static bool has_booked(const struct pod *pod, const struct request *request,
                       const struct found_partition *found)
{
    AUTO_FREE char *id = partition_id(found->geometry, found->partition);
    for (size_t i = 0; i < pod->allocated.count; i++) {
        const struct device_allocation *booked = &pod->allocated.items[i];
        if (streq(booked->uuid, id) && (!request || booked->position == request->position))
            return true;
    }
    return false;
}

/* The pod that has booked the slice, unless the container's own pod has. */
static const struct pod *find_other_pod(const struct prepare_request *container,
                                        const struct found_partition *found)
{
    if (has_booked(container->pod, NULL, found))
        return NULL;
    for (size_t i = 0; i < container->n_node_pods; i++)
        if (has_booked(container->node_pods[i].pod, NULL, found))
            return container->node_pods[i].pod;
    return NULL;
}

typedef bool partition_test_fn(const struct prepare_request *container,
                               const struct found_partition *found);

static bool is_own_booking(const struct prepare_request *container,
                           const struct found_partition *found)
{
    return has_booked(container->pod, container->request, found);
}

static bool is_free(const struct prepare_request *container, const struct found_partition *found)
{
    return found->placement->stage == STAGE_LISTED && !found->placement->has_process &&
           !found->placement->is_claimed && !find_other_pod(container, found);
}

static void choose_where(partition_test_fn *suits, const struct partition_manager *manager,
                         const struct preference_request *request, struct strings *chosen)
{
    const struct strings *available = request->available;
    for (size_t i = 0; i < available->count && chosen->count < (size_t)request->wanted; i++) {
        const char *id = available->items[i];
        struct found_partition found;
        if (!strings_has(chosen, id) && find_partition(manager, id, &found) &&
            suits(request->container, &found))
            strings_add(chosen, id);
    }
}

int prefer_partitions(void *arg, const struct preference_request *request, struct strings *chosen,
                      UNUSED struct error *err)
{
    choose_where(is_own_booking, arg, request, chosen);
    choose_where(is_free, arg, request, chosen);
    return 0;
}

static int find_sound(const struct partition_manager *manager, const char *id,
                      struct found_partition *ret, struct error *err)
{
    if (!find_partition(manager, id, ret) || ret->placement->stage != STAGE_LISTED)
        return error_set(err, "the slice %.64s is being destroyed", id);
    if (!gpu_state_is_healthy(manager, ret->card))
        return error_set(err, "the card of the slice %.64s is unhealthy", id);
    if (partition_has_failed(manager, ret->card, ret->partition))
        return error_set(err, "the slice %.64s is unhealthy", id);
    return 0;
}

/* Finds a slice that kubelet chose, and fails unless the container may have it. */
static int find_usable(const struct partition_manager *manager,
                       const struct prepare_request *container, const char *id,
                       struct found_partition *ret, struct error *err)
{
    if (find_sound(manager, id, ret, err) < 0)
        return -1;
    AUTO_FREE char *booked_id = partition_id(ret->geometry, ret->partition);
    const struct prepared_claim *claim =
        prepared_claims_find_on_partition(manager->agent, booked_id);
    if (claim)
        return error_set(err, "the slice %.64s is held by the claim %s/%s", id, claim->namespace,
                         claim->name);
    const struct pod *other = find_other_pod(container, ret);
    if (other)
        return error_set(
            err, "the slice %.64s is booked for pod %s/%s; let kerf's scheduler place this one", id,
            other->namespace, other->name);
    return 0;
}

static int add_device(const struct partition_manager *manager, const struct found_partition *found,
                      struct runtime_devices *devices, struct error *err)
{
    const char *name = cdi_spec_device_name(found->card, found->partition);
    if (strings_has(&devices->names, name))
        return 0;
    strings_add(&devices->names, name);
    AUTO_FREE char *card_node = card_device_node(found->card->actual.minor);
    if (!strings_has(&devices->nodes, card_node))
        strings_add(&devices->nodes, card_node);
    if (found->geometry->mps)
        return 0;
    for (size_t i = 0; i < N_CAPABILITIES; i++) {
        int minor = found->placement->capability_minors[i];
        if (minor < 0 && cdi_is_in_use(manager->agent))
            return error_set(err, "/proc/driver/nvidia-caps/mig-minors has no line for %s", name);
        *APPEND(devices->nodes.items, devices->nodes.count) = capability_node(minor);
    }
    return 0;
}

static int add_chosen_devices(const struct partition_manager *manager,
                              const struct prepare_request *container,
                              struct runtime_devices *devices, struct error *err)
{
    for (size_t i = 0; i < container->ids->count; i++) {
        struct found_partition found;
        if (find_usable(manager, container, container->ids->items[i], &found, err) < 0 ||
            add_device(manager, &found, devices, err) < 0)
            return -1;
    }
    return 0;
}

/*
 * A container with slices of several profiles gets an answer for each, and kubelet keeps only one
 * value of each variable. So every answer names all of the container's slices.
 */
static int add_devices_of_other_profiles(const struct partition_manager *manager,
                                         const struct prepare_request *container,
                                         struct runtime_devices *devices, struct error *err)
{
    for (size_t i = 0; i < container->other_allocations->count; i++) {
        const struct device_allocation *booked = &container->other_allocations->items[i];
        struct found_partition found;
        if (booked->position != container->request->position ||
            !find_partition(manager, booked->uuid, &found) ||
            has_booked(container->pod, NULL, &found))
            continue;
        if (add_device(manager, &found, devices, err) < 0)
            return -1;
    }
    return 0;
}

/* The slice's share of the threads is that of the memory. A daemon's one card is its device 0. */
static void add_mps_client(const struct partition_manager *manager,
                           const struct found_partition *found, struct container_edits *edits)
{
    int64_t memory = mps_memory(found->partition->profile);
    int64_t card_memory = max64(found->geometry->memory, memory);
    int percent = (int)((100 * memory + card_memory - 1) / card_memory);
    AUTO_FREE char *folder = path_join(manager->mps_dir, found->card->uuid);
    AUTO_FREE char *pipes = path_join(folder, MPS_PIPES);
    AUTO_FREE char *shared_memory = path_join(folder, MPS_MEMORY);
    edits_add_env(edits, MPS_PIPES_VARIABLE, MPS_CONTAINER_PIPES);
    edits_add_env(edits, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "0=%dM", (int)memory);
    edits_add_env(edits, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "%d", percent);
    edits_add_mount(edits, MPS_CONTAINER_PIPES, pipes, false);
    edits_add_mount(edits, MPS_CONTAINER_MEMORY, shared_memory, false);
}

static int update_cdi_specs(struct partition_manager *manager, struct error *err)
{
    if (cdi_is_in_use(manager->agent) && cdi_update(manager->agent, err) < 0)
        return -1;
    return cdi_spec_update(manager, err);
}

int prepare_partitions(void *arg, const struct prepare_request *container,
                       struct container_edits *edits, struct error *err)
{
    struct partition_manager *manager = arg;
    const struct pod *pod = container->pod;
    assert(pod);
    if (pod->fault)
        return error_set(err, "%s", pod->fault);
    AUTO(runtime_devices) devices = {.pod = pod, .cdi_kind = PARTITION_CDI_KIND};
    if (add_chosen_devices(manager, container, &devices, err) < 0 ||
        add_devices_of_other_profiles(manager, container, &devices, err) < 0 ||
        update_cdi_specs(manager, err) < 0 ||
        runtime_add_devices(manager->agent, &devices, edits, err) < 0)
        return -1;

    for (size_t i = 0; i < container->ids->count; i++) {
        struct found_partition found;
        if (!find_partition(manager, container->ids->items[i], &found))
            continue;
        set_string(&found.placement->last_pod, pod->uid);
        if (found.geometry->mps)
            add_mps_client(manager, &found, edits);
    }
    manager_wake(manager, 0);
    return 0;
}

bool partitions_await_unprepare(void *arg, const struct prepare_request *container)
{
    const struct partition_manager *manager = arg;
    for (size_t i = 0; i < container->pod->allocated.count; i++) {
        const struct prepared_claim *claim = prepared_claims_find_on_partition(
            manager->agent, container->pod->allocated.items[i].uuid);
        if (claim && !prepared_claim_has_pod(manager->agent, claim))
            return true;
    }
    return false;
}

/* For claims */

static bool has_read_all(void *arg)
{
    const struct partition_manager *manager = arg;
    return manager->annotations;
}

static const struct mig_card *find_mig_card(void *manager, const char *uuid)
{
    const struct gpu_state *card = gpu_state_find(manager, uuid);
    if (!card || card->mode != MODE_MIG || !gpu_state_geometry(card))
        return NULL;
    return &card->actual;
}

static bool may_change_mode(void *manager, const char *uuid, const struct mig_card **ret_profiles)
{
    const struct gpu_state *card = gpu_state_find(manager, uuid);
    if (!card || !card->automatic.is_on)
        return false;
    *ret_profiles = card->automatic.profiles;
    return true;
}

static int check_free(void *arg, const char *id, struct error *err)
{
    const struct partition_manager *manager = arg;
    struct found_partition found;
    if (!find_partition(manager, id, &found))
        return error_set(err, "the slice %s does not exist", id);
    if (find_sound(manager, id, &found, err) < 0)
        return -1;
    if (found.placement->capability_minors[0] < 0 || found.placement->capability_minors[1] < 0)
        return error_set(err, "/proc/driver/nvidia-caps/mig-minors has no line for %s", id);
    for_each_local_pod (pod, manager->agent)
        if (has_booked(pod, NULL, &found) || streq(pod->uid, found.placement->last_pod))
            return error_set(err, "pod %s/%s has the slice %s", pod->namespace, pod->name, id);
    if (found.placement->is_assigned)
        return error_set(err, "kubelet has given the slice %s to a pod", id);
    return 0;
}

static json_t *describe(void *manager, const char *id)
{
    struct found_partition found;
    if (!find_partition(manager, id, &found))
        return NULL;
    return cdi_spec_edits(manager, found.card, found.partition);
}

struct mig_source prepare_mig_source(struct partition_manager *manager)
{
    return (struct mig_source){has_read_all, find_mig_card, may_change_mode,
                               check_free,   describe,      manager};
}
