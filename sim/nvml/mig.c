/* The simulated NVML's calls for MIG and for the compute mode. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../holds.h"
#include "../instances.h"
#include "core.h"

/*
 * A handle encodes a serial number and one of these kinds, which no aligned pointer ends in. So a
 * handle becomes invalid when its instance is destroyed.
 */
enum kind { GPU_INSTANCE = 1, COMPUTE_INSTANCE, MIG_DEVICE, KINDS = 4 };

enum { COMPUTE_ID_BASE = 10 };

static void *handle_of(enum kind kind, unsigned serial)
{
    return (void *)((uintptr_t)serial * KINDS + kind); // NOLINT(performance-no-int-to-ptr): opaque
}

bool is_mig_device(nvmlDevice_t device)
{
    return (uintptr_t)device % KINDS == MIG_DEVICE;
}

/*
 * What the opening checks found. A call that has a card holds the machine's lock until the end of
 * its scope.
 */
struct call {
    nvmlReturn_t error;
    struct card *card;
    struct found at;
    bool changes;
};

enum { READS, CHANGES };

#define CALL __attribute__((cleanup(call_end))) struct call call

static bool trap_fires(struct card *card, enum trap trap)
{
    if (card->trap != trap || --card->trap_count > 0)
        return false;
    card->trap = TRAP_NONE;
    return true;
}

static void call_end(struct call *call)
{
    if (!call->card)
        return;
    bool dies = trap_fires(call->card, TRAP_KILL_AFTER_CALL) ||
                (call->changes && trap_fires(call->card, TRAP_KILL_AFTER_CHANGE));
    machine_unlock(nvml_machine());
    if (dies)
        kill(getpid(), SIGKILL);
}

static struct call call_begin(struct card *card, bool changes, unsigned serial)
{
    struct machine *machine = nvml_machine();
    machine_lock(machine);
    machine_sweep(machine);
    struct call call = {NVML_SUCCESS, card, instance_find(machine, serial), changes};
    if (serial && !call.at.instance)
        call.error = NVML_ERROR_INVALID_ARGUMENT;
    else if (!card->model.positions)
        call.error = NVML_ERROR_NOT_SUPPORTED;
    else if (changes && trap_fires(card, TRAP_FAIL_CHANGE))
        call.error = NVML_ERROR_UNKNOWN;
    return call;
}

static struct call on_card(nvmlDevice_t device, bool changes, bool valid)
{
    nvmlReturn_t error = check_device(device, valid);
    if (error)
        return (struct call){.error = error};
    return call_begin(device->card, changes, 0);
}

static struct call on_mig_card(nvmlDevice_t device, bool changes, bool valid)
{
    struct call call = on_card(device, changes, valid);
    if (!call.error && !call.card->mig)
        call.error = NVML_ERROR_NOT_SUPPORTED;
    return call;
}

static struct call on_handle(const void *handle, enum kind kind, bool changes, bool valid)
{
    struct machine *machine = nvml_machine();
    unsigned serial = (unsigned)((uintptr_t)handle / KINDS);
    nvmlReturn_t error = check_call(valid && (uintptr_t)handle % KINDS == kind);
    if (error)
        return (struct call){.error = error};
    machine_lock(machine);
    struct found at = instance_find(machine, serial);
    machine_unlock(machine);
    if (!at.instance)
        return (struct call){.error = NVML_ERROR_INVALID_ARGUMENT};
    if (!card_answers(&machine->cards[at.card]))
        return (struct call){.error = NVML_ERROR_GPU_IS_LOST};
    return call_begin(&machine->cards[at.card], changes, serial);
}

/* Such a card also lists its profiles only while it is in MIG mode. */
static bool is_reset_for_mig(const struct card *card)
{
    return card->model.capability < 90;
}

static const struct profile *profile_of(const struct card *card, const struct instance *instance)
{
    return profile_by_index(&card->model, instance->profile);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    nvmlReturn_t result = check_device(device, major && minor);
    if (result)
        return result;
    *major = (int)device->card->model.capability / 10;
    *minor = (int)device->card->model.capability % 10;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceSetComputeMode(nvmlDevice_t device, nvmlComputeMode_t mode)
{
    nvmlReturn_t result = check_device(device, mode <= NVML_COMPUTEMODE_EXCLUSIVE_PROCESS);
    if (result)
        return result;
    if (device->card->mig)
        return NVML_ERROR_NOT_SUPPORTED;
    device->card->exclusive = mode != NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned int *current, unsigned int *pending)
{
    nvmlReturn_t result = check_device(device, current && pending);
    if (result)
        return result;
    if (!device->card->model.positions)
        return NVML_ERROR_NOT_SUPPORTED;
    *current = device->card->mig;
    *pending = device->card->mig_pending;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t device, unsigned int mode, nvmlReturn_t *activation)
{
    CALL = on_card(device, CHANGES, activation && mode <= NVML_DEVICE_MIG_ENABLE);
    if (call.error)
        return call.error;
    bool busy = machine_card_in_use(nvml_machine(), device->index) || card_has_instances(call.card);
    if (is_reset_for_mig(call.card))
        busy |= is_watched(device->index) || others_hold_card(nvml_machine(), device->index);
    call.card->mig_pending = mode;
    *activation = busy && call.card->mig != mode ? NVML_ERROR_IN_USE : NVML_SUCCESS;
    if (!*activation)
        call.card->mig = mode;
    return NVML_SUCCESS;
}

/* Every model has its engines divided as an A100 has. */
static void count_engines(const struct model *model, const struct profile *profile,
                          nvmlGpuInstanceProfileInfo_v2_t *info)
{
    bool is_whole = profile->size == model->positions;
    bool has_media = strncmp(profile->suffix, "+me", strlen("+me")) == 0;
    info->copyEngineCount = profile->slices;
    info->decoderCount = profile->size / 2 + (is_whole || has_media);
    info->jpegCount = info->ofaCount = is_whole || has_media;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned int index,
                                                  nvmlGpuInstanceProfileInfo_v2_t *info)
{
    CALL =
        on_card(device, READS,
                index < PROFILE_INDEXES && info && info->version == nvmlGpuInstanceProfileInfo_v2);
    if (call.error)
        return call.error;
    if (!call.card->mig && is_reset_for_mig(call.card))
        return NVML_ERROR_NOT_SUPPORTED;
    const struct model *model = &call.card->model;
    const struct profile *profile = profile_by_index(model, index);
    if (!profile)
        return NVML_ERROR_NOT_SUPPORTED;
    *info = (nvmlGpuInstanceProfileInfo_v2_t){.version = info->version,
                                              .id = profile->id,
                                              .sliceCount = profile->slices,
                                              .instanceCount = profile->most,
                                              .multiprocessorCount =
                                                  slices_multiprocessors(model, profile->slices),
                                              .memorySizeMB = profile_bytes(model, profile) / MIB};
    count_engines(model, profile, info);
    char name[32];
    profile_name(model, profile, name);
    snprintf(info->name, sizeof info->name, "MIG %s", name);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned int id,
                                                           nvmlGpuInstancePlacement_t *placements,
                                                           unsigned int *count)
{
    CALL = on_card(device, READS, count);
    if (call.error)
        return call.error;
    const struct profile *profile = profile_by_id(&call.card->model, id);
    if (!profile)
        return NVML_ERROR_NOT_SUPPORTED;
    *count = 0;
    for (unsigned start = 0; start < MAX_INSTANCES; start++) {
        if (!(profile->starts >> start & 1))
            continue;
        if (placements)
            placements[*count] = (nvmlGpuInstancePlacement_t){start, profile->size};
        ++*count;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned int id,
                                       nvmlGpuInstance_t *instances, unsigned int *count)
{
    CALL = on_mig_card(device, READS, instances && count);
    if (call.error)
        return call.error;
    const struct profile *profile = profile_by_id(&call.card->model, id);
    if (!profile)
        return NVML_ERROR_INVALID_ARGUMENT;
    *count = 0;
    for (unsigned start = MAX_INSTANCES; start-- > 0;) { /* No order is promised. */
        const struct instance *instance = &call.card->instances[start];
        if (instance->serial && instance->profile == profile->index)
            instances[(*count)++] = handle_of(GPU_INSTANCE, instance->serial);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned int id,
                                                      const nvmlGpuInstancePlacement_t *placement,
                                                      nvmlGpuInstance_t *instance)
{
    CALL = on_mig_card(device, CHANGES, placement && instance && placement->start < MAX_INSTANCES);
    if (call.error)
        return call.error;
    const struct profile *profile = profile_by_id(&call.card->model, id);
    if (!profile || placement->size != profile->size || !(profile->starts >> placement->start & 1))
        return NVML_ERROR_INVALID_ARGUMENT;
    unsigned ids = 1, alike = 0;
    bool overlaps = false;
    for (unsigned start = 0; start < MAX_INSTANCES; start++) {
        const struct instance *other = &call.card->instances[start];
        if (!other->serial)
            continue;
        ids |= 1U << other->id;
        alike += other->profile == profile->index;
        overlaps |= start < placement->start + placement->size &&
                    placement->start < start + profile_of(call.card, other)->size;
    }
    if (overlaps || alike == profile->most)
        return NVML_ERROR_INSUFFICIENT_RESOURCES;
    unsigned serial = ++nvml_machine()->serials;
    call.card->instances[placement->start] = (struct instance){
        .serial = serial, .id = (unsigned)__builtin_ctz(~ids), .profile = profile->index};
    *instance = handle_of(GPU_INSTANCE, serial);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *info)
{
    CALL = on_handle(instance, GPU_INSTANCE, READS, info);
    if (call.error)
        return call.error;
    const struct profile *profile = profile_of(call.card, call.at.instance);
    *info = (nvmlGpuInstanceInfo_t){nvml_handle_of(call.card),
                                    call.at.instance->id,
                                    profile->id,
                                    {call.at.start, profile->size}};
    return NVML_SUCCESS;
}

static unsigned slices_taken(const struct instance *instance)
{
    unsigned slices = 0;
    for (unsigned id = 0; id < MAX_INSTANCES; id++)
        slices += instance->computes[id].slices;
    return slices;
}

nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t instance)
{
    CALL = on_handle(instance, GPU_INSTANCE, CHANGES, true);
    if (call.error)
        return call.error;
    if (slices_taken(call.at.instance))
        return NVML_ERROR_IN_USE;
    *call.at.instance = (struct instance){0};
    return NVML_SUCCESS;
}

/* The slices of the compute profile with this index, or 0 if the instance has no such profile. */
static unsigned compute_slices(const struct call *call, unsigned index)
{
    static const unsigned slices[] = {1, 2, 3, 4, 7};
    bool fits = index < sizeof slices / sizeof *slices &&
                slices[index] <= profile_of(call->card, call->at.instance)->slices;
    return fits ? slices[index] : 0;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlGpuInstance_t instance,
                                                          unsigned int index, unsigned int engine,
                                                          nvmlComputeInstanceProfileInfo_t *info)
{
    CALL = on_handle(instance, GPU_INSTANCE, READS, info && index < 8 && engine == 0);
    if (call.error)
        return call.error;
    unsigned slices = compute_slices(&call, index);
    if (!slices)
        return NVML_ERROR_NOT_SUPPORTED;
    *info = (nvmlComputeInstanceProfileInfo_t){
        .id = COMPUTE_ID_BASE + index,
        .sliceCount = slices,
        .instanceCount = profile_of(call.card, call.at.instance)->slices / slices,
        .multiprocessorCount = slices_multiprocessors(&call.card->model, slices)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t instance, unsigned int id,
                                                nvmlComputeInstance_t *computes,
                                                unsigned int *count)
{
    CALL = on_handle(instance, GPU_INSTANCE, READS, computes && count);
    if (call.error)
        return call.error;
    unsigned slices = compute_slices(&call, id - COMPUTE_ID_BASE);
    if (!slices)
        return NVML_ERROR_NOT_SUPPORTED;
    *count = 0;
    for (unsigned i = 0; i < MAX_INSTANCES; i++)
        if (call.at.instance->computes[i].slices == slices)
            computes[(*count)++] =
                handle_of(COMPUTE_INSTANCE, call.at.instance->computes[i].serial);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t instance, unsigned int id,
                                                  nvmlComputeInstance_t *compute)
{
    CALL = on_handle(instance, GPU_INSTANCE, CHANGES, compute);
    if (call.error)
        return call.error;
    unsigned slices = compute_slices(&call, id - COMPUTE_ID_BASE);
    if (!slices)
        return NVML_ERROR_NOT_SUPPORTED;
    if (slices_taken(call.at.instance) + slices > profile_of(call.card, call.at.instance)->slices)
        return NVML_ERROR_INSUFFICIENT_RESOURCES;
    struct compute_instance *slot = call.at.instance->computes;
    while (slot->serial)
        slot++;
    *slot = (struct compute_instance){++nvml_machine()->serials, slices};
    *compute = handle_of(COMPUTE_INSTANCE, slot->serial);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t compute)
{
    CALL = on_handle(compute, COMPUTE_INSTANCE, CHANGES, true);
    if (call.error)
        return call.error;
    if (instance_used(nvml_machine(), call.at.instance))
        return NVML_ERROR_IN_USE;
    *call.at.compute = (struct compute_instance){0};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned int *count)
{
    nvmlReturn_t result = check_device(device, count);
    if (!result)
        *count = device->card->mig ? device->card->model.positions : 0;
    return result;
}

/* A device's index is a position that its GPU instance covers, so there are gaps. */
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned int index,
                                                 nvmlDevice_t *mig)
{
    CALL = on_mig_card(device, READS, mig && index < MAX_INSTANCES);
    for (unsigned start = 0; !call.error && start <= index; start++) {
        unsigned serial = call.card->instances[start].computes[index - start].serial;
        if (serial) {
            *mig = handle_of(MIG_DEVICE, serial);
            return NVML_SUCCESS;
        }
    }
    if (call.error)
        return call.error;
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t mig_device_uuid(nvmlDevice_t device, char text[GPU_UUID_SIZE])
{
    CALL = on_handle(device, MIG_DEVICE, READS, true);
    if (!call.error)
        compute_uuid_text(call.card, call.at.compute->serial, text);
    return call.error;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned int *id)
{
    CALL = on_handle(device, MIG_DEVICE, READS, id);
    if (!call.error)
        *id = call.at.instance->id;
    return call.error;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned int *id)
{
    CALL = on_handle(device, MIG_DEVICE, READS, id);
    if (!call.error)
        *id = (unsigned)(call.at.compute - call.at.instance->computes);
    return call.error;
}
