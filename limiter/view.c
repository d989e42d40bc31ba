/* Hooks for memory queries, which show the container's part of a card as if it were the whole. */
#include "budget.h"
#include "footprint.h"
#include "os.h"

static bool limited(const struct card *card)
{
    return card && card->limit != UNLIMITED;
}

/* Never promises more than the card has free, which is less when the node is oversubscribed. */
static nvmlMemory_t narrow(struct card *card, uint64_t card_total, uint64_t card_free)
{
    budget_sweep();
    footprint_measure(card);
    uint64_t total = least(card->limit, card_total);
    uint64_t used = least(budget_total(card->usage->bytes), total);
    return (nvmlMemory_t){.total = total, .free = least(total - used, card_free), .used = used};
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    CUresult result = REAL(cuDeviceTotalMem_v2)(bytes, device);
    struct card *card = result ? NULL : guest_card(device);
    if (card)
        *bytes = least(*bytes, card->limit);
    return result;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    struct card *card = guest_current_card();
    if (!limited(card))
        return REAL(cuMemGetInfo_v2)(free_bytes, total_bytes);
    size_t card_free, card_total;
    CUresult result = REAL(cuMemGetInfo_v2)(&card_free, &card_total);
    if (result)
        return result;
    nvmlMemory_t view = narrow(card, card_total, card_free);
    if (free_bytes)
        *free_bytes = view.free;
    if (total_bytes)
        *total_bytes = view.total;
    return CUDA_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo)(device, memory);
    struct card *card = result ? NULL : guest_nvml_card(device);
    if (limited(card))
        *memory = narrow(card, memory->total, memory->free);
    return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo_v2)(device, memory);
    struct card *card = result ? NULL : guest_nvml_card(device);
    if (limited(card)) {
        nvmlMemory_t view = narrow(card, memory->total, memory->free);
        *memory = (nvmlMemory_v2_t){memory->version, view.total, 0, view.free, view.used};
    }
    return result;
}
