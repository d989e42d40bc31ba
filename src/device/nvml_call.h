/* What the modules that call NVML share. It is for src/device alone. */
#pragma once

#include <pthread.h>

#include "device/nvml.h"

#define CALLS(X)                                     \
    X(nvmlInit_v2)                                   \
    X(nvmlSystemGetDriverVersion)                    \
    X(nvmlErrorString)                               \
    X(nvmlDeviceGetCount_v2)                         \
    X(nvmlDeviceGetHandleByIndex_v2)                 \
    X(nvmlDeviceGetUUID)                             \
    X(nvmlDeviceGetName)                             \
    X(nvmlDeviceGetMinorNumber)                      \
    X(nvmlDeviceGetMemoryInfo)                       \
    X(nvmlDeviceGetPciInfo_v3)                       \
    X(nvmlDeviceGetMigMode)                          \
    X(nvmlDeviceGetUtilizationRates)                 \
    X(nvmlDeviceGetComputeRunningProcesses_v3)       \
    X(nvmlDeviceGetGraphicsRunningProcesses_v3)      \
    X(nvmlDeviceGetProcessUtilization)               \
    X(nvmlDeviceGetSupportedEventTypes)              \
    X(nvmlDeviceRegisterEvents)                      \
    X(nvmlDeviceGetTopologyCommonAncestor)           \
    X(nvmlDeviceGetNvLinkState)                      \
    X(nvmlDeviceGetNvLinkRemotePciInfo_v2)           \
    X(nvmlDeviceGetRemappedRows)                     \
    X(nvmlDeviceGetRetiredPagesPendingStatus)        \
    X(nvmlDeviceGetHandleByUUID)                     \
    X(nvmlDeviceGetPersistenceMode)                  \
    X(nvmlDeviceSetPersistenceMode)                  \
    X(nvmlDeviceModifyDrainState)                    \
    X(nvmlDeviceRemoveGpu_v2)                        \
    X(nvmlDeviceDiscoverGpus)                        \
    X(nvmlDeviceGetCudaComputeCapability)            \
    X(nvmlDeviceSetComputeMode)                      \
    X(nvmlDeviceSetMigMode)                          \
    X(nvmlDeviceGetGpuInstanceProfileInfoV)          \
    X(nvmlDeviceGetGpuInstancePossiblePlacements_v2) \
    X(nvmlDeviceGetGpuInstances)                     \
    X(nvmlDeviceCreateGpuInstanceWithPlacement)      \
    X(nvmlGpuInstanceGetInfo)                        \
    X(nvmlGpuInstanceDestroy)                        \
    X(nvmlGpuInstanceGetComputeInstanceProfileInfo)  \
    X(nvmlGpuInstanceGetComputeInstances)            \
    X(nvmlGpuInstanceCreateComputeInstance)          \
    X(nvmlComputeInstanceDestroy)                    \
    X(nvmlDeviceGetMaxMigDeviceCount)                \
    X(nvmlDeviceGetMigDeviceHandleByIndex)           \
    X(nvmlDeviceGetGpuInstanceId)                    \
    X(nvmlDeviceGetComputeInstanceId)                \
    X(nvmlEventSetFree)                              \
    X(nvmlEventSetCreate)                            \
    X(nvmlEventSetWait_v2)

#define POINTER(name) __typeof__(name) *(name);
extern struct nvml_api {
    CALLS(POINTER)
} nvml_api;

/* A function that this driver lacks fails like any other call. */
#define CALL(name, ...) (nvml_api.name ? nvml_api.name(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND)

/*
 * Held for writing while cards come or go, which voids every handle. Code that changes a card
 * holds it for reading, and opens the card by its UUID meanwhile.
 */
extern pthread_rwlock_t nvml_handles;

static inline int check(nvmlReturn_t result, const char *doing, struct error *err)
{
    if (result == NVML_SUCCESS)
        return 0;
    return error_set(err, "%s: %s (NVML error %d)", doing,
                     nvml_api.nvmlErrorString ? nvml_api.nvmlErrorString(result) : "failed",
                     (int)result);
}

/* For what some cards or drivers cannot do. */
static inline int check_optional(nvmlReturn_t result, const char *doing, struct error *err)
{
    bool absent = result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_FUNCTION_NOT_FOUND;
    return absent ? 0 : check(result, doing, err);
}

/* Each takes `nvml_handles` for reading, or gives it back. Call the second even after a failure. */
int nvml_open(const char *uuid, nvmlDevice_t *ret, struct error *err);
void nvml_close(void);

/* Between these no card is watched, since that holds it open. Xids of that time are missed. */
void nvml_pause_xids(void);
void nvml_resume_xids(void);

/* Fills in only the processes. */
int nvml_list_processes(nvmlDevice_t card, struct gpu_activity *activity, struct error *err);
int nvml_check_idle(nvmlDevice_t card, struct error *err);
