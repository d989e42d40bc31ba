/* Makes each NVML call of the agent's that changes nothing, and records its result and time. */
#include "check.h"

enum { ROOM = 256, PROFILE_INDEXES = 32 };

static int card_index = -1;
static double started;

static nvmlReturn_t record(const char *name, nvmlReturn_t result)
{
    report_value("calls", "{\"name\":\"%s\",\"card\":%d,\"result\":%d,\"us\":%.1f}", name,
                 card_index, result, (client_seconds() - started) * 1e6);
    return result;
}

/* True if the call succeeded. */
#define TRY(name, ...) (started = client_seconds(), !record(#name, NVML(name, __VA_ARGS__)))
#define ASK(name, ...) ((void)TRY(name, __VA_ARGS__))

static void ask_facts(nvmlDevice_t card)
{
    char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    nvmlDevice_t same;
    nvmlMemory_v2_t parts = {.version = nvmlMemory_v2};
    if (TRY(nvmlDeviceGetUUID, card, text, sizeof text))
        ASK(nvmlDeviceGetHandleByUUID, text, &same);
    ASK(nvmlDeviceGetName, card, text, sizeof text);
    ASK(nvmlDeviceGetBrand, card, &(nvmlBrandType_t){0});
    ASK(nvmlDeviceGetArchitecture, card, &(nvmlDeviceArchitecture_t){0});
    ASK(nvmlDeviceGetAddressingMode, card,
        &(nvmlDeviceAddressingMode_t){.version = nvmlDeviceAddressingMode_v1});
    ASK(nvmlSystemGetCudaDriverVersion, &(int){0});
    ASK(nvmlDeviceGetMinorNumber, card, &(unsigned){0});
    ASK(nvmlDeviceGetPciInfo_v3, card, &(nvmlPciInfo_t){0});
    ASK(nvmlDeviceGetCudaComputeCapability, card, &(int){0}, &(int){0});
    ASK(nvmlDeviceGetPersistenceMode, card, &(nvmlEnableState_t){0});
    ASK(nvmlDeviceGetMemoryInfo, card, &(nvmlMemory_t){0});
    if (TRY(nvmlDeviceGetMemoryInfo_v2, card, &parts))
        report_value("memory", "{\"card\":%d,\"total\":%llu,\"reserved\":%llu,\"free\":%llu}",
                     card_index, parts.total, parts.reserved, parts.free);
}

static void ask_health(nvmlDevice_t card)
{
    unsigned rows[4];
    unsigned long long types = 0;
    nvmlEventSet_t set;
    nvmlFieldValue_t field = {.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
    if (TRY(nvmlDeviceGetFieldValues, card, 1, &field))
        report_value("recovery", "{\"card\":%d,\"result\":%d,\"action\":%u}", card_index,
                     field.nvmlReturn, field.value.uiVal);
    ASK(nvmlDeviceGetRemappedRows, card, &rows[0], &rows[1], &rows[2], &rows[3]);
    ASK(nvmlDeviceGetRetiredPagesPendingStatus, card, &(nvmlEnableState_t){0});
    ASK(nvmlDeviceGetSupportedEventTypes, card, &types);
    if (!TRY(nvmlEventSetCreate, &set))
        return;
    if (TRY(nvmlDeviceRegisterEvents, card, nvmlEventTypeXidCriticalError, set))
        ASK(nvmlEventSetWait_v2, set, &(nvmlEventData_t){0}, 1);
    ASK(nvmlEventSetFree, set);
}

static void ask_activity(nvmlDevice_t card)
{
    static nvmlProcessInfo_t infos[ROOM];
    static nvmlProcessUtilizationSample_t samples[ROOM];
    ASK(nvmlDeviceGetUtilizationRates, card, &(nvmlUtilization_t){0});
    ASK(nvmlDeviceGetComputeRunningProcesses_v3, card, &(unsigned){ROOM}, infos);
    ASK(nvmlDeviceGetGraphicsRunningProcesses_v3, card, &(unsigned){ROOM}, infos);
    ASK(nvmlDeviceGetProcessUtilization, card, NULL, &(unsigned){0}, 0);
    ASK(nvmlDeviceGetProcessUtilization, card, samples, &(unsigned){ROOM}, 0);
}

static void ask_links(nvmlDevice_t card, nvmlDevice_t other)
{
    if (other)
        ASK(nvmlDeviceGetTopologyCommonAncestor, card, other, &(nvmlGpuTopologyLevel_t){0});
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; link++) {
        nvmlEnableState_t active = NVML_FEATURE_DISABLED;
        ASK(nvmlDeviceGetNvLinkState, card, link, &active);
        if (!active && link > 0)
            continue;
        ASK(nvmlDeviceGetNvLinkRemoteDeviceType, card, link, &(nvmlIntNvLinkDeviceType_t){0});
        ASK(nvmlDeviceGetNvLinkRemotePciInfo_v2, card, link, &(nvmlPciInfo_t){0});
    }
}

static void ask_instance(nvmlGpuInstance_t instance)
{
    ASK(nvmlGpuInstanceGetInfo, instance, &(nvmlGpuInstanceInfo_t){0});
    for (unsigned index = 0; index < PROFILE_INDEXES; index++) {
        nvmlComputeInstanceProfileInfo_t info = {0};
        nvmlComputeInstance_t computes[ROOM];
        if (TRY(nvmlGpuInstanceGetComputeInstanceProfileInfo, instance, index,
                NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, &info) &&
            info.instanceCount <= ROOM)
            ASK(nvmlGpuInstanceGetComputeInstances, instance, info.id, computes, &(unsigned){0});
    }
}

static void ask_profile(nvmlDevice_t card, unsigned index)
{
    nvmlGpuInstanceProfileInfo_v2_t info = {.version = nvmlGpuInstanceProfileInfo_v2};
    nvmlGpuInstancePlacement_t places[ROOM];
    nvmlGpuInstance_t instances[ROOM];
    char rows[ROOM * 32] = "", *end = rows;
    unsigned count = ROOM;
    if (!TRY(nvmlDeviceGetGpuInstanceProfileInfoV, card, index, &info))
        return;
    if (TRY(nvmlDeviceGetGpuInstancePossiblePlacements_v2, card, info.id, places, &count))
        for (unsigned i = 0; i < count && i < ROOM; i++)
            end += sprintf(end, "%s[%u,%u]", i ? "," : "", places[i].start, places[i].size);
    report_value("mig_profiles",
                 "{\"card\":%d,\"index\":%u,\"id\":%u,\"name\":\"%s\",\"slices\":%u,\"most\":%u,"
                 "\"sms\":%u,\"mib\":%llu,\"placements\":[%s]}",
                 card_index, index, info.id, json_safe(info.name), info.sliceCount,
                 info.instanceCount, info.multiprocessorCount, info.memorySizeMB, rows);
    if (info.instanceCount <= ROOM &&
        TRY(nvmlDeviceGetGpuInstances, card, info.id, instances, &count))
        for (unsigned i = 0; i < count; i++)
            ask_instance(instances[i]);
}

static void ask_mig(nvmlDevice_t card)
{
    unsigned current, pending, count = 0;
    if (TRY(nvmlDeviceGetMigMode, card, &current, &pending))
        report_value("mig_mode", "{\"card\":%d,\"current\":%u,\"pending\":%u}", card_index, current,
                     pending);
    for (unsigned index = 0; index < PROFILE_INDEXES; index++)
        ask_profile(card, index);
    ASK(nvmlDeviceGetMaxMigDeviceCount, card, &count);
    for (unsigned index = 0; index < count; index++) {
        nvmlDevice_t device;
        if (!TRY(nvmlDeviceGetMigDeviceHandleByIndex, card, index, &device))
            continue;
        ASK(nvmlDeviceGetGpuInstanceId, device, &(unsigned){0});
        ASK(nvmlDeviceGetComputeInstanceId, device, &(unsigned){0});
    }
}

void run_calls(char **args)
{
    (void)args;
    char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];
    unsigned count = 0;
    nvmlDevice_t card, previous = NULL;
    if (!TRY(nvmlInit_v2, ))
        return;
    __typeof__(&nvmlErrorString) describe = card_symbol("nvmlErrorString");
    started = client_seconds();
    record("nvmlErrorString",
           describe && describe(NVML_SUCCESS) ? NVML_SUCCESS : NVML_ERROR_FUNCTION_NOT_FOUND);
    ASK(nvmlSystemGetDriverVersion, version, sizeof version);
    ASK(nvmlDeviceGetCount_v2, &count);
    for (card_index = 0; card_index < (int)count; card_index++) {
        if (!TRY(nvmlDeviceGetHandleByIndex_v2, (unsigned)card_index, &card))
            continue;
        ask_facts(card);
        ask_health(card);
        ask_activity(card);
        ask_links(card, previous);
        ask_mig(card);
        previous = card;
    }
    card_index = -1;
    ASK(nvmlShutdown, );
}
