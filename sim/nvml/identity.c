/* What sort of card it is, and which CUDA its driver has. */
#include "../cuda/release.h"
#include "../version.h"
#include "core.h"

enum { FIRST_BRANCH_WITH_ADDRESSING_MODE = 580 };

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
    if (!version)
        return NVML_ERROR_INVALID_ARGUMENT;
    *version = cuda_version();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t device, nvmlBrandType_t *brand)
{
    nvmlReturn_t result = check_device(device, brand);
    if (!result)
        *brand = NVML_BRAND_NVIDIA;
    return result;
}

static nvmlDeviceArchitecture_t architecture_of(unsigned capability)
{
    if (capability >= 100)
        return NVML_DEVICE_ARCH_BLACKWELL;
    if (capability >= 90)
        return NVML_DEVICE_ARCH_HOPPER;
    if (capability >= 80)
        return NVML_DEVICE_ARCH_AMPERE;
    return NVML_DEVICE_ARCH_TURING;
}

nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t device, nvmlDeviceArchitecture_t *architecture)
{
    nvmlReturn_t result = check_device(device, architecture);
    if (!result)
        *architecture = architecture_of(device->card->model.capability);
    return result;
}

/* An older library lacks the function. */
nvmlReturn_t nvmlDeviceGetAddressingMode(nvmlDevice_t device, nvmlDeviceAddressingMode_t *mode)
{
    nvmlReturn_t result = check_device(device, mode);
    if (result)
        return result;
    if (version_branch(machine_library_version(nvml_machine())) < FIRST_BRANCH_WITH_ADDRESSING_MODE)
        return NVML_ERROR_FUNCTION_NOT_FOUND;
    if (mode->version != nvmlDeviceAddressingMode_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    mode->value = NVML_DEVICE_ADDRESSING_MODE_HMM;
    return NVML_SUCCESS;
}
