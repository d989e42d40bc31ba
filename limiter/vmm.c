/* Hooks for virtual memory management. Physical memory lives, and stays charged, until its last
 * handle is released and its last mapping is gone.
 */
#include "vmm.h"

#include <stdlib.h>

#include "blocks.h"
#include "budget.h"
#include "footprint.h"
#include "os.h"

struct physical {
    struct card *card;
    uint64_t bytes;
    unsigned handles, mappings;
};

/* Held across the driver's call, so that its references and ours change together. */
static pthread_mutex_t lock;

void vmm_after_fork(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void refund_if_unused(struct physical *physical)
{
    if (physical->handles == 0 && physical->mappings == 0) {
        budget_amend(physical->card->usage, physical->bytes, 0);
        free(physical);
    }
}

static void add_handle(struct physical *physical, CUmemGenericAllocationHandle handle)
{
    physical->handles++;
    blocks_put(&(struct block){.kind = BLOCK_PHYSICAL, .handle = handle, .physical = physical});
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    struct card *card = prop ? guest_card_at(prop->location) : NULL;
    if (!card)
        return REAL(cuMemCreate)(handle, bytes, prop, flags);
    struct physical *physical = malloc(sizeof *physical);
    if (!physical || !footprint_charge(card, bytes)) {
        free(physical);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *physical = (struct physical){.card = card, .bytes = bytes};

    LOCK(&lock);
    CUresult result = REAL(cuMemCreate)(handle, bytes, prop, flags);
    if (result)
        refund_if_unused(physical);
    else
        add_handle(physical, *handle);
    footprint_end_change(); // NOLINT(clang-analyzer-unix.Malloc): the table of blocks owns it
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    LOCK(&lock);
    struct block block;
    footprint_begin_change();
    CUresult result = REAL(cuMemRelease)(handle);
    if (!result && blocks_get(BLOCK_PHYSICAL, handle, &block) && --block.physical->handles == 0) {
        blocks_take(BLOCK_PHYSICAL, handle, &block);
        refund_if_unused(block.physical);
    }
    footprint_end_change();
    return result;
}

/* Mappings of imported and host memory are noted too, so that an unmap can step over them. */
CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    LOCK(&lock);
    CUresult result = REAL(cuMemMap)(pointer, bytes, offset, handle, flags);
    if (result || !guest_grant())
        return result;
    struct block block = {.physical = NULL};
    if (blocks_get(BLOCK_PHYSICAL, handle, &block))
        block.physical->mappings++;
    blocks_put(&(struct block){
        .kind = BLOCK_MAPPING, .handle = pointer, .bytes = bytes, .physical = block.physical});
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes)
{
    LOCK(&lock);
    struct block mapping;
    footprint_begin_change();
    CUresult result = REAL(cuMemUnmap)(pointer, bytes);
    for (uint64_t done = 0;
         !result && done < bytes && blocks_take(BLOCK_MAPPING, pointer + done, &mapping);
         done += mapping.bytes) {
        if (mapping.physical) {
            mapping.physical->mappings--;
            refund_if_unused(mapping.physical);
        }
    }
    footprint_end_change();
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    LOCK(&lock);
    CUresult result = REAL(cuMemRetainAllocationHandle)(handle, address);
    struct block block;
    if (!result &&
        (blocks_get(BLOCK_PHYSICAL, *handle, &block) ||
         blocks_covering(BLOCK_MAPPING, (uintptr_t)address, &block)) &&
        block.physical)
        add_handle(block.physical, *handle);
    return result;
}
