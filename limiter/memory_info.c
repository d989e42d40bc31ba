/* Hooks for memory queries, which show the container's share of a card as if it were the card. */
#include "budget.h"
#include "footprint.h"
#include "os.h"

static bool limited(const struct card *card)
{
    return card && card->limit != UNLIMITED;
}

/* Never promises more than the card has free, which is less when the node is oversubscribed. */
static nvmlMemory_t limited_memory(struct card *card, uint64_t card_total, uint64_t card_free)
{
    budget_sweep(card->budget);
    footprint_measure_if_cheap(card);
    uint64_t total = min64(card->limit, card_total);
    uint64_t used = min64(budget_used(card->budget), total);
    return (nvmlMemory_t){.total = total, .free = min64(total - used, card_free), .used = used};
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    CUresult result = REAL(cuDeviceTotalMem_v2)(bytes, device);
    if (result)
        return result;
    struct card *card = container_card(device);
    if (card)
        *bytes = min64(*bytes, card->limit);
    return result;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    struct card *card = container_current_card();
    if (!limited(card))
        return REAL(cuMemGetInfo_v2)(free_bytes, total_bytes);
    size_t card_free, card_total;
    CUresult result = REAL(cuMemGetInfo_v2)(&card_free, &card_total);
    if (result)
        return result;
    nvmlMemory_t shown = limited_memory(card, card_total, card_free);
    if (free_bytes)
        *free_bytes = shown.free;
    if (total_bytes)
        *total_bytes = shown.total;
    return CUDA_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo)(device, memory);
    if (result)
        return result;
    struct card *card = container_nvml_card(device);
    if (limited(card))
        *memory = limited_memory(card, memory->total, memory->free);
    return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo_v2)(device, memory);
    if (result)
        return result;
    struct card *card = container_nvml_card(device);
    if (limited(card)) {
        nvmlMemory_t shown = limited_memory(card, memory->total, memory->free);
        *memory = (nvmlMemory_v2_t){memory->version, shown.total, 0, shown.free, shown.used};
    }
    return result;
}
