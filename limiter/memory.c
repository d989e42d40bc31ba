/* Hooks for buffers and arrays, and for freeing any device pointer. */
#include <string.h>

#include "blocks.h"
#include "budget.h"
#include "context.h"
#include "footprint.h"
#include "os.h"
#include "pool.h"

#define DRIVER_PAGE (2 * MIB)

enum { PITCH_ALIGNMENT = 512, WIDEST_ELEMENT = 16 };

/*
 * The most that the driver may add to a buffer's size. It packs small buffers into shared pages,
 * and gives large buffers pages of their own.
 */
static uint64_t padding(uint64_t bytes)
{
    return min64(saturating_sub(round_up(bytes, DRIVER_PAGE), bytes),
                 saturating_add(bytes, PITCH_ALIGNMENT));
}

/*
 * Charges for a block in the current context. Returns false if it does not fit. Otherwise call
 * finish_alloc next, whether or not the driver succeeds.
 */
static bool begin_alloc(struct block *block, enum block_kind kind, uint64_t bytes)
{
    *block = (struct block){.kind = kind, .bytes = bytes};
    if (!container_allocation() || REAL(cuCtxGetCurrent)(&block->context) ||
        !(block->card = context_card(block->context)))
        return true;
    footprint_note_padding(block->card, padding(bytes));
    return footprint_charge(block->card, bytes);
}

/* `handle` is where the driver has written a pointer or an array. */
static CUresult finish_alloc(struct block *block, CUresult result, const void *handle)
{
    if (!block->card)
        return result;
    if (result) {
        block_refund(block);
    } else {
        memcpy(&block->handle, handle, sizeof block->handle);
        blocks_put(block);
    }
    footprint_end_change();
    return result;
}

/* Call finish_free next, whether or not the driver succeeds. */
static void begin_free(uint64_t handle)
{
    blocks_prefetch(handle);
    footprint_begin_change();
}

/* A handle that is not in the table was never charged, so there is nothing to refund. */
static CUresult finish_free(enum block_kind kind, uint64_t handle, CUresult result)
{
    struct block block;
    if (!result && blocks_take(kind, handle, &block)) {
        if (block.pool)
            pool_note_free(block.pool, block.bytes);
        else
            block_refund(&block);
    }
    footprint_end_change();
    return result;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    struct block block;
    if (!begin_alloc(&block, BLOCK_POINTER, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return finish_alloc(&block, REAL(cuMemAlloc_v2)(pointer, bytes), pointer);
}

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned int flags)
{
    struct card *card = container_current_card();
    if (card && container_skips_managed(card))
        return REAL(cuMemAllocManaged)(pointer, bytes, flags);
    struct block block;
    if (!begin_alloc(&block, BLOCK_POINTER, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    block.managed = true;
    if (block.card)
        block.card->managed += bytes;
    return finish_alloc(&block, REAL(cuMemAllocManaged)(pointer, bytes, flags), pointer);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                            unsigned int element)
{
    struct block block;
    if (!begin_alloc(&block, BLOCK_POINTER,
                     saturating_mul(round_up(width, PITCH_ALIGNMENT), height)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = REAL(cuMemAllocPitch_v2)(pointer, pitch, width, height, element);
    if (!result && block.card) {
        budget_amend(block.card->budget, block.bytes, *pitch * height);
        block.bytes = *pitch * height;
    }
    return finish_alloc(&block, result, pointer);
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    begin_free(pointer);
    CUresult result = finish_free(BLOCK_POINTER, pointer, REAL(cuMemFree_v2)(pointer));
    pool_synchronized();
    return result;
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    begin_free(pointer);
    return finish_free(BLOCK_POINTER, pointer, REAL(cuMemFreeAsync)(pointer, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream)
{
    begin_free(pointer);
    return finish_free(BLOCK_POINTER, pointer, REAL(cuMemFreeAsync_ptsz)(pointer, stream));
}

static uint64_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default: /* Video and compressed formats too: any shortfall turns up as overhead. */
        return 1;
    }
}

static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *descriptor, unsigned levels)
{
    if (!descriptor || descriptor->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    bool depth_counts_layers = descriptor->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t width = descriptor->Width, height = descriptor->Height, depth = descriptor->Depth,
             elements = 0;
    do {
        uint64_t plane = saturating_mul(max64(width, 1), max64(height, 1));
        elements = saturating_add(elements, saturating_mul(plane, max64(depth, 1)));
        width /= 2;
        height /= 2;
        if (!depth_counts_layers)
            depth /= 2;
    } while (levels-- > 1 && (width || height || (depth && !depth_counts_layers)));
    return saturating_mul(
        elements,
        min64(channel_bytes(descriptor->Format) * descriptor->NumChannels, WIDEST_ELEMENT));
}

static uint64_t flat_array_bytes(const CUDA_ARRAY_DESCRIPTOR *descriptor)
{
    if (!descriptor)
        return 0;
    CUDA_ARRAY3D_DESCRIPTOR as_3d = {.Width = descriptor->Width,
                                     .Height = descriptor->Height,
                                     .Format = descriptor->Format,
                                     .NumChannels = descriptor->NumChannels};
    return array_bytes(&as_3d, 1);
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *descriptor)
{
    struct block block;
    if (!begin_alloc(&block, BLOCK_ARRAY, flat_array_bytes(descriptor)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return finish_alloc(&block, REAL(cuArrayCreate_v2)(array, descriptor), array);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *descriptor)
{
    struct block block;
    if (!begin_alloc(&block, BLOCK_ARRAY, array_bytes(descriptor, 1)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return finish_alloc(&block, REAL(cuArray3DCreate_v2)(array, descriptor), array);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *descriptor,
                                unsigned int levels)
{
    struct block block;
    if (!begin_alloc(&block, BLOCK_ARRAY, array_bytes(descriptor, levels)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return finish_alloc(&block, REAL(cuMipmappedArrayCreate)(array, descriptor, levels), array);
}

CUresult cuArrayDestroy(CUarray array)
{
    begin_free((uintptr_t)array);
    return finish_free(BLOCK_ARRAY, (uintptr_t)array, REAL(cuArrayDestroy)(array));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    begin_free((uintptr_t)array);
    return finish_free(BLOCK_ARRAY, (uintptr_t)array, REAL(cuMipmappedArrayDestroy)(array));
}
