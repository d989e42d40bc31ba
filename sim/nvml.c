/* The simulated libnvidia-ml.so.1. */
#include "nvidia/nvml.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "instances.h"
#include "nvml_device.h"

#define DRIVER_VERSION "595.45.04"
#define NO_INSTANCE 0xffffffff
#define SUPPORTED_EVENTS                                              \
    (nvmlEventTypeXidCriticalError | nvmlEventTypeSingleBitEccError | \
     nvmlEventTypeDoubleBitEccError)

struct nvmlEventSet_st {
    uint64_t next_xid;
    bool watched[MAX_CARDS]; /* By slot. */
    uint64_t watched_from[MAX_CARDS];
};

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned inits;
static struct machine *machine;
static struct nvmlDevice_st devices[MAX_CARDS];
static _Atomic unsigned n_devices, watchers[MAX_CARDS];

/* A process keeps its list until it starts NVML afresh, or itself removes or discovers cards. A
 * handle is a place in that list, so one that is kept may then name another card.
 */
static void enumerate(void)
{
    unsigned cards[MAX_CARDS], n = machine_visible(machine, cards);
    for (unsigned i = 0; i < n; i++) {
        struct card *card = &machine->cards[cards[i]];
        devices[i] = (struct nvmlDevice_st){cards[i], card->plugs, card};
    }
    n_devices = n;
}

nvmlReturn_t nvmlInit_v2(void)
{
    pthread_mutex_lock(&init_lock);
    if (!inits && (machine || (machine = machine_open())))
        enumerate();
    nvmlReturn_t result =
        machine && !machine->unloaded ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
    inits += result == NVML_SUCCESS;
    pthread_mutex_unlock(&init_lock);
    return result;
}

nvmlReturn_t nvmlShutdown(void)
{
    pthread_mutex_lock(&init_lock);
    nvmlReturn_t result = inits ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
    inits -= result == NVML_SUCCESS;
    pthread_mutex_unlock(&init_lock);
    return result;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_TIMEOUT] = "Timeout",
        [NVML_ERROR_GPU_IS_LOST] = "GPU is lost",
        [NVML_ERROR_IN_USE] = "In use by another client",
        [NVML_ERROR_MEMORY] = "Insufficient Memory",
        [NVML_ERROR_INSUFFICIENT_RESOURCES] = "Insufficient Resources",
        [NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument Version Mismatch",
    };
    return result < sizeof texts / sizeof *texts && texts[result] ? texts[result] : "Unknown Error";
}

struct machine *nvml_machine(void)
{
    return machine;
}

nvmlDevice_t nvml_handle_of(const struct card *card)
{
    for (unsigned i = 0; i < n_devices; i++)
        if (devices[i].card == card)
            return &devices[i];
    return NULL;
}

bool is_watched(nvmlDevice_t device)
{
    return watchers[device->index];
}

bool nvml_is_started(void)
{
    return inits;
}

nvmlReturn_t check_handle(nvmlDevice_t device)
{
    if ((uintptr_t)device - (uintptr_t)devices >= n_devices * sizeof *devices)
        return NVML_ERROR_INVALID_ARGUMENT;
    bool present = card_answers(device->card) && device->plugs == device->card->plugs;
    return present ? NVML_SUCCESS : NVML_ERROR_GPU_IS_LOST;
}

static nvmlReturn_t copy_text(char *buffer, unsigned length, const char *text)
{
    if (strlen(text) >= length)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(buffer, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length)
{
    nvmlReturn_t result = check_call(version);
    return result ? result : copy_text(version, length, DRIVER_VERSION);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count)
{
    nvmlReturn_t result = check_call(count);
    if (!result)
        *count = n_devices;
    return result;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
    nvmlReturn_t result = check_device(index < n_devices ? &devices[index] : NULL, device);
    if (!result)
        *device = &devices[index];
    return result;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    nvmlReturn_t result = check_call(uuid && device);
    if (result)
        return result;
    for (unsigned i = 0; i < n_devices; i++) {
        char text[GPU_UUID_SIZE];
        gpu_uuid_format(&devices[i].card->uuid, text);
        if (strcmp(text, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(i, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length)
{
    char text[GPU_UUID_SIZE];
    bool mig = uuid && is_mig_device(device);
    nvmlReturn_t result = mig ? mig_device_uuid(device, text) : check_device(device, uuid);
    if (result)
        return result;
    if (!mig)
        gpu_uuid_format(&device->card->uuid, text);
    return copy_text(uuid, length, text);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length)
{
    nvmlReturn_t result = check_device(device, name);
    return result ? result : copy_text(name, length, device->card->model.name);
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned int *minor)
{
    nvmlReturn_t result = check_device(device, minor);
    if (!result)
        *minor = device->card->minor;
    return result;
}

static unsigned char bus_of(unsigned index)
{
    return 0x1a + 0x0d * index;
}

static void describe_pci(unsigned index, nvmlPciInfo_t *pci)
{
    unsigned char bus = bus_of(index);
    *pci = (nvmlPciInfo_t){.bus = bus,
                           .pciDeviceId = machine->cards[index].model.pci_id << 16 | 0x10de};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", bus);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", bus);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    nvmlReturn_t result = check_device(device, pci);
    if (!result)
        describe_pci(device->index, pci);
    return result;
}

/* Cards sit in pairs behind a switch, and in fours on a processor. */
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b,
                                                 nvmlGpuTopologyLevel_t *level)
{
    nvmlReturn_t result = check_device(a, level);
    if (result || (result = check_device(b, true)))
        return result;
    *level = a->index / 2 == b->index / 2   ? NVML_TOPOLOGY_SINGLE
             : a->index / 4 == b->index / 4 ? NVML_TOPOLOGY_NODE
                                            : NVML_TOPOLOGY_SYSTEM;
    return NVML_SUCCESS;
}

/* A pair of like data-centre cards is bridged by twelve links. */
static nvmlReturn_t check_link(nvmlDevice_t device, unsigned link, bool arguments_valid)
{
    nvmlReturn_t result = check_device(device, arguments_valid && link < NVML_NVLINK_MAX_LINKS);
    if (result)
        return result;
    unsigned peer = device->index ^ 1;
    bool bridged = peer < machine->n_cards && machine->cards[peer].presence == CARD_PRESENT &&
                   device->card->model.positions &&
                   device->card->model.pci_id == machine->cards[peer].model.pci_id;
    return bridged && link < 12 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned int link,
                                      nvmlEnableState_t *active)
{
    nvmlReturn_t result = check_link(device, link, active);
    if (!result)
        *active = NVML_FEATURE_ENABLED;
    return result;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned int link,
                                                 nvmlPciInfo_t *pci)
{
    nvmlReturn_t result = check_link(device, link, pci);
    if (!result)
        describe_pci(device->index ^ 1, pci);
    return result;
}

static bool retires_pages(nvmlDevice_t device)
{
    return strcmp(device->card->model.key, "t4") == 0;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned int *corrected,
                                       unsigned int *uncorrected, unsigned int *pending,
                                       unsigned int *failed)
{
    nvmlReturn_t result = check_device(device, corrected && uncorrected && pending && failed);
    if (result || retires_pages(device))
        return result ? result : NVML_ERROR_NOT_SUPPORTED;
    *uncorrected = *pending = device->card->fault == FAULT_WORN;
    *corrected = *failed = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t *pending)
{
    nvmlReturn_t result = check_device(device, pending);
    if (result || !retires_pages(device))
        return result ? result : NVML_ERROR_NOT_SUPPORTED;
    *pending = device->card->fault == FAULT_WORN ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

/* Locks the machine with its books up to date. Returns the last finished sample period. */
static uint64_t lock_books(void)
{
    machine_lock(machine);
    machine_sweep(machine);
    return timeline_advance(machine) / SAMPLE_NS - 1;
}

static bool on_device(const struct channel *channel, nvmlDevice_t device)
{
    return channel->open && channel->card == device->index;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result = check_device(device, memory);
    if (result)
        return result;
    lock_books();
    memory->total = device->card->model.mib * MIB;
    memory->free = card_free_bytes(device->card);
    memory->used = memory->total - memory->free;
    machine_unlock(machine);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlMemory_t plain;
    nvmlReturn_t result = nvmlDeviceGetMemoryInfo(device, memory ? &plain : NULL);
    if (result)
        return result;
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, plain.total, DRIVER_RESERVED, plain.free,
                                plain.used - DRIVER_RESERVED};
    return NVML_SUCCESS;
}

static unsigned percent(uint64_t busy_ns, uint64_t periods)
{
    return (unsigned)((busy_ns * 100 / periods + SAMPLE_NS / 2) / SAMPLE_NS);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization)
{
    nvmlReturn_t result = check_device(device, utilization);
    if (result || device->card->mig)
        return result ? result : NVML_ERROR_NOT_SUPPORTED;
    uint64_t period = lock_books(), busy_ns = 0;
    for (unsigned i = 0; i < machine->n_channels; i++)
        if (on_device(&machine->channels[i], device))
            busy_ns += timeline_busy(&machine->channels[i], period, period);
    machine_unlock(machine);
    *utilization = (nvmlUtilization_t){.gpu = percent(busy_ns, 1)};
    return NVML_SUCCESS;
}

static nvmlReturn_t report_count(unsigned *count, unsigned found)
{
    bool fitted = found <= *count;
    *count = found;
    return fitted ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count,
                                                     nvmlProcessInfo_t *infos)
{
    nvmlReturn_t result = check_device(device, count && (infos || *count == 0));
    if (result)
        return result;
    unsigned found = 0;
    lock_books();
    for (unsigned i = 0; i < machine->n_channels; i++) {
        const struct channel *channel = &machine->channels[i];
        if (!on_device(channel, device) || found++ >= *count)
            continue;
        const struct instance *instance = instance_find(machine, channel->instance).instance;
        infos[found - 1] =
            (nvmlProcessInfo_t){channel_pid(i), channel->bytes,
                                instance ? instance->id : NO_INSTANCE, instance ? 0 : NO_INSTANCE};
    }
    machine_unlock(machine);
    return report_count(count, found);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned int *count,
                                                      nvmlProcessInfo_t *infos)
{
    nvmlReturn_t result = check_device(device, count && (infos || *count == 0));
    return result ? result : report_count(count, 0); /* The machine has no graphics API. */
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned int *count, unsigned long long since)
{
    nvmlReturn_t result = check_device(device, count);
    if (result)
        return result;
    if (machine->no_process_samples)
        return NVML_ERROR_NOT_SUPPORTED;
    if (!samples)
        *count = 0;

    uint64_t last = lock_books(), periods = 0;
    uint64_t stamp = ((last + 1) * SAMPLE_NS + (uint64_t)machine->epoch_ns) / 1000;
    /* The periods that ended after `since`, allowing for the stamps' rounding. */
    while (periods < SAMPLES - 1 && periods <= last &&
           stamp - periods * SAMPLE_NS / 1000 - 2 > since)
        periods++;
    unsigned found = 0;
    for (unsigned i = 0; periods > 0 && i < machine->n_channels; i++) {
        const struct channel *channel = &machine->channels[i];
        uint64_t ns =
            on_device(channel, device) ? timeline_busy(channel, last + 1 - periods, last) : 0;
        if (ns > 0 && found++ < *count)
            samples[found - 1] = (nvmlProcessUtilizationSample_t){
                .pid = channel_pid(i), .timeStamp = stamp, .smUtil = percent(ns, periods)};
    }
    machine_unlock(machine);
    return found ? report_count(count, found) : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t *mode)
{
    nvmlReturn_t result = check_device(device, mode);
    if (!result)
        *mode = device->card->persistent ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return result;
}

nvmlReturn_t nvmlDeviceSetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t mode)
{
    nvmlReturn_t result = check_device(device, mode <= NVML_FEATURE_ENABLED);
    if (!result)
        device->card->persistent = mode == NVML_FEATURE_ENABLED;
    return result;
}

/* The slot at this address, if the system has a card there; else -1. */
static int slot_at(const nvmlPciInfo_t *pci)
{
    for (unsigned i = 0; inits && pci && i < machine->n_cards; i++)
        if (!pci->domain && !pci->device && pci->bus == bus_of(i) &&
            machine->cards[i].presence < CARD_REMOVED)
            return (int)i;
    return -1;
}

static bool persists(const struct card *card)
{
    return card_answers(card) && card->persistent;
}

nvmlReturn_t nvmlDeviceModifyDrainState(nvmlPciInfo_t *pci, nvmlEnableState_t draining)
{
    int slot = slot_at(pci);
    nvmlReturn_t result = check_call(slot >= 0 && draining <= NVML_FEATURE_ENABLED);
    if (result)
        return result;
    if (draining && persists(&machine->cards[slot]))
        return NVML_ERROR_IN_USE;
    machine->cards[slot].presence = draining ? CARD_DRAINING : CARD_PRESENT;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRemoveGpu_v2(nvmlPciInfo_t *pci, nvmlDetachGpuState_t gpu,
                                    nvmlPcieLinkState_t link)
{
    int slot = slot_at(pci);
    nvmlReturn_t result =
        check_call(slot >= 0 && gpu <= NVML_DETACH_GPU_REMOVE && link <= NVML_PCIE_LINK_SHUT_DOWN);
    if (result)
        return result;
    bool held = persists(&machine->cards[slot]), answers = card_answers(&machine->cards[slot]);
    lock_books();
    held |= machine_card_in_use(machine, (unsigned)slot) ||
            (answers && card_has_instances(&machine->cards[slot]));
    if (!held) {
        /* A card that the system keeps is not safe to pull. */
        machine->cards[slot].presence = gpu ? CARD_REMOVED : CARD_DRAINING;
        enumerate();
    }
    machine_unlock(machine);
    return held ? NVML_ERROR_IN_USE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceDiscoverGpus(nvmlPciInfo_t *pci)
{
    nvmlReturn_t result = check_call(pci);
    if (result)
        return result;
    machine_lock(machine);
    for (unsigned i = 0; i < machine->n_cards; i++)
        if (machine->cards[i].presence == CARD_REMOVED && (!pci->bus || pci->bus == bus_of(i)))
            machine->cards[i].presence = CARD_PRESENT;
    enumerate();
    machine_unlock(machine);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set)
{
    nvmlReturn_t result = check_call(set);
    if (result)
        return result;
    *set = calloc(1, sizeof **set);
    return *set ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set)
{
    nvmlReturn_t result = check_call(set);
    for (unsigned i = 0; !result && i < MAX_CARDS; i++)
        watchers[i] -= set->watched[i];
    if (!result)
        free(set);
    return result;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types)
{
    nvmlReturn_t result = check_device(device, types);
    if (!result)
        *types = SUPPORTED_EVENTS;
    return result;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set)
{
    nvmlReturn_t result = check_device(device, set);
    if (result)
        return result;
    if (types & ~SUPPORTED_EVENTS)
        return NVML_ERROR_NOT_SUPPORTED;
    machine_lock(machine);
    if (types & nvmlEventTypeXidCriticalError && !set->watched[device->index]) {
        set->watched[device->index] = true;
        watchers[device->index]++;
        set->watched_from[device->index] = machine->n_xids;
    }
    machine_unlock(machine);
    return NVML_SUCCESS;
}

static bool next_event(nvmlEventSet_t set, nvmlEventData_t *data)
{
    if (machine->n_xids - set->next_xid > XID_LOG)
        set->next_xid = machine->n_xids - XID_LOG;
    while (set->next_xid < machine->n_xids) {
        uint64_t at = set->next_xid++;
        for (unsigned i = 0; i < n_devices; i++) {
            unsigned slot = devices[i].index;
            if (slot != machine->xids[at % XID_LOG].card || !set->watched[slot] ||
                at < set->watched_from[slot])
                continue;
            *data = (nvmlEventData_t){&devices[i], nvmlEventTypeXidCriticalError,
                                      machine->xids[at % XID_LOG].code, NO_INSTANCE, NO_INSTANCE};
            return true;
        }
    }
    return false;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned int timeout_ms)
{
    nvmlReturn_t result = check_call(set && data);
    if (result)
        return result;
    for (uint64_t deadline = machine_now() + timeout_ms * MILLISECOND;;) {
        machine_lock(machine);
        bool found = next_event(set, data);
        machine_unlock(machine);
        if (found)
            return NVML_SUCCESS;
        if (machine_now() >= deadline)
            return NVML_ERROR_TIMEOUT;
        machine_sleep(20 * MILLISECOND);
    }
}
