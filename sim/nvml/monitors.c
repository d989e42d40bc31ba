/* Calls that kerf never makes, but that nvidia-ml-py, gpustat and nvitop need. */
#include "core.h"

/* The flags permit a start with no card, or without opening the cards. Every start here is such. */
nvmlReturn_t nvmlInitWithFlags(unsigned int flags)
{
    (void)flags;
    return nvmlInit_v2();
}

/* The index counts only the cards that this process sees, in the order of their handles. */
nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned int *index)
{
    nvmlReturn_t result = check_device(device, index);
    if (result)
        return result;
    *index = 0;
    for (unsigned slot = 0; slot < MAX_CARDS; slot++) {
        nvmlDevice_t other = nvml_handle_of(&nvml_machine()->cards[slot]);
        if (other && other < device)
            ++*index;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    nvmlReturn_t result = check_device(device, mode);
    if (!result)
        *mode =
            device->card->exclusive ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    return result;
}

/* A simulated card has no sensors, video engines or display. Monitors show such values as N/A. */
static nvmlReturn_t not_supported(nvmlDevice_t device, bool arguments_valid)
{
    nvmlReturn_t result = check_device(device, arguments_valid);
    if (result)
        return result;
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, unsigned int sensor,
                                      unsigned int *celsius)
{
    return not_supported(device, sensor == 0 && celsius);
}

nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned int *percent)
{
    return not_supported(device, percent);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned int *milliwatts)
{
    return not_supported(device, milliwatts);
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimit(nvmlDevice_t device, unsigned int *milliwatts)
{
    return not_supported(device, milliwatts);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned int *milliwatts)
{
    return not_supported(device, milliwatts);
}

nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t device, unsigned int *state)
{
    return not_supported(device, state);
}

nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned int *percent,
                                             unsigned int *period)
{
    return not_supported(device, percent && period);
}

nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned int *percent,
                                             unsigned int *period)
{
    return not_supported(device, percent && period);
}

nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t *active)
{
    return not_supported(device, active);
}

nvmlReturn_t nvmlDeviceGetDriverModel_v2(nvmlDevice_t device, unsigned int *current,
                                         unsigned int *pending)
{
    return not_supported(device, current || pending);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, unsigned int type,
                                         unsigned int counter, unsigned long long *count)
{
    return not_supported(device, type <= 1 && counter <= 1 && count);
}
