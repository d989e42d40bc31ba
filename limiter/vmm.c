/*
 * Hooks for virtual memory management. Physical memory lives, and stays charged, until its last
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
    unsigned references; /* Handles and mappings. Each has a block of its own. */
};

/*
 * Protects the references. It is never held across a call of the driver: an unmap may wait for a
 * collective kernel, whose peer another thread can launch only after mapping memory.
 */
static pthread_mutex_t lock;

void vmm_after_fork(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* These two need the lock. `physical` is NULL for memory that is not charged to us. */

static void add_reference(struct physical *physical, enum block_kind kind, uint64_t handle,
                          uint64_t bytes)
{
    if (physical)
        physical->references++;
    blocks_put(
        &(struct block){.kind = kind, .handle = handle, .bytes = bytes, .physical = physical});
}

static void drop_reference(struct physical *physical)
{
    if (physical && --physical->references == 0) {
        budget_amend(physical->card->budget, physical->bytes, 0);
        free(physical);
    }
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    struct card *card = NULL;
    if (prop)
        card = container_card_at(prop->location);
    if (!card)
        return REAL(cuMemCreate)(handle, bytes, prop, flags);
    struct physical *physical = malloc(sizeof *physical);
    if (!physical || !footprint_charge(card, bytes)) {
        free(physical);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *physical = (struct physical){.card = card, .bytes = bytes, .references = 1};

    CUresult result = REAL(cuMemCreate)(handle, bytes, prop, flags);
    pthread_mutex_lock(&lock);
    if (!result)
        add_reference(physical, BLOCK_PHYSICAL, *handle, 0);
    drop_reference(physical);
    pthread_mutex_unlock(&lock); // NOLINT(clang-analyzer-unix.Malloc): the table of blocks owns it
    footprint_end_change();
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    /*
     * Remove the block first: once the handle is released, another thread may be given the same
     * handle, and must not find this block.
     */
    struct block block;
    if (!blocks_take(BLOCK_PHYSICAL, handle, &block))
        return REAL(cuMemRelease)(handle);
    footprint_begin_change();
    CUresult result = REAL(cuMemRelease)(handle);
    pthread_mutex_lock(&lock);
    if (result)
        blocks_put(&block);
    else
        drop_reference(block.physical);
    pthread_mutex_unlock(&lock);
    footprint_end_change();
    return result;
}

/* Mappings of imported and host memory are noted too, so that an unmap can step over them. */
CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    CUresult result = REAL(cuMemMap)(pointer, bytes, offset, handle, flags);
    if (result || !container_allocation())
        return result;
    LOCK(&lock);
    struct block block;
    bool ours = blocks_get(BLOCK_PHYSICAL, handle, &block);
    add_reference(ours ? block.physical : NULL, BLOCK_MAPPING, pointer, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes)
{
    footprint_begin_change();
    CUresult result = REAL(cuMemUnmap)(pointer, bytes);
    pthread_mutex_lock(&lock);
    struct block mapping;
    for (uint64_t done = 0;
         !result && done < bytes && blocks_take(BLOCK_MAPPING, pointer + done, &mapping);
         done += mapping.bytes)
        drop_reference(mapping.physical);
    pthread_mutex_unlock(&lock);
    footprint_end_change();
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    CUresult result = REAL(cuMemRetainAllocationHandle)(handle, address);
    LOCK(&lock);
    struct block block;
    if (!result &&
        (blocks_get(BLOCK_MAPPING, (uintptr_t)address, &block) ||
         blocks_get(BLOCK_PHYSICAL, *handle, &block) ||
         blocks_covering(BLOCK_MAPPING, (uintptr_t)address, &block)) &&
        block.physical)
        add_reference(block.physical, BLOCK_PHYSICAL, *handle, 0);
    return result;
}
