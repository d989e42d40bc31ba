/* Hooks for buffers and arrays, and for freeing any device pointer. */
#include <string.h>

#include "blocks.h"
#include "budget.h"
#include "footprint.h"
#include "os.h"
#include "pool.h"

#define DRIVER_PAGE (2 * MIB)

enum { PITCH_ALIGNMENT = 512, WIDEST_ELEMENT = 16 };

/* The most that the driver may add. It packs small buffers into pages, and gives others their own.
 */
static uint64_t padding(uint64_t bytes)
{
    return least(excess(round_up(bytes, DRIVER_PAGE), bytes), sum(bytes, PITCH_ALIGNMENT));
}

/* Charges for a block in the current context. After true, call `made` whatever the driver says. */
static bool reserve(struct block *block, enum block_kind kind, uint64_t bytes)
{
    *block = (struct block){.kind = kind, .bytes = bytes, .card = guest_current_card()};
    if (!block->card)
        return true;
    REAL(cuCtxGetCurrent)(&block->context);
    footprint_doubt(block->card, padding(bytes));
    return footprint_charge(block->card, bytes);
}

/* `handle` is where the driver has written a pointer or an array. */
static CUresult made(struct block *block, CUresult result, const void *handle)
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

/* Call `freed` next, whatever the driver says. */
static void about_to_free(uint64_t handle)
{
    blocks_prefetch(handle);
    footprint_begin_change();
}

/* A handle that we do not know is the driver's business alone. */
static CUresult freed(enum block_kind kind, uint64_t handle, CUresult result)
{
    struct block block;
    if (!result && blocks_take(kind, handle, &block)) {
        if (block.pool)
            pool_give_back(block.pool, block.bytes);
        else
            block_refund(&block);
    }
    footprint_end_change();
    return result;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    struct block block;
    if (!reserve(&block, BLOCK_POINTER, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return made(&block, REAL(cuMemAlloc_v2)(pointer, bytes), pointer);
}

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned int flags)
{
    struct block block;
    if (!reserve(&block, BLOCK_POINTER, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    block.managed = true;
    if (block.card)
        block.card->managed += bytes;
    return made(&block, REAL(cuMemAllocManaged)(pointer, bytes, flags), pointer);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                            unsigned int element)
{
    struct block block;
    if (!reserve(&block, BLOCK_POINTER, product(round_up(width, PITCH_ALIGNMENT), height)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = REAL(cuMemAllocPitch_v2)(pointer, pitch, width, height, element);
    if (!result && block.card) {
        budget_amend(block.card->usage, block.bytes, *pitch * height);
        block.bytes = *pitch * height;
    }
    return made(&block, result, pointer);
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    about_to_free(pointer);
    CUresult result = freed(BLOCK_POINTER, pointer, REAL(cuMemFree_v2)(pointer));
    pool_synchronized();
    return result;
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    about_to_free(pointer);
    return freed(BLOCK_POINTER, pointer, REAL(cuMemFreeAsync)(pointer, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream)
{
    about_to_free(pointer);
    return freed(BLOCK_POINTER, pointer, REAL(cuMemFreeAsync_ptsz)(pointer, stream));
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

static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    bool depth_counts_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t width = shape->Width, height = shape->Height, depth = shape->Depth, elements = 0;
    do {
        elements = sum(elements,
                       product(product(width ? width : 1, height ? height : 1), depth ? depth : 1));
        width /= 2;
        height /= 2;
        depth /= depth_counts_layers ? 1 : 2;
    } while (levels-- > 1 && (width || height || (depth && !depth_counts_layers)));
    return product(elements,
                   least(channel_bytes(shape->Format) * shape->NumChannels, WIDEST_ELEMENT));
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    struct block block;
    uint64_t bytes =
        !shape ? 0
               : array_bytes(&(CUDA_ARRAY3D_DESCRIPTOR){.Width = shape->Width,
                                                        .Height = shape->Height,
                                                        .Format = shape->Format,
                                                        .NumChannels = shape->NumChannels},
                             1);
    if (!reserve(&block, BLOCK_ARRAY, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return made(&block, REAL(cuArrayCreate_v2)(array, shape), array);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    struct block block;
    if (!reserve(&block, BLOCK_ARRAY, array_bytes(shape, 1)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return made(&block, REAL(cuArray3DCreate_v2)(array, shape), array);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned int levels)
{
    struct block block;
    if (!reserve(&block, BLOCK_ARRAY, array_bytes(shape, levels)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return made(&block, REAL(cuMipmappedArrayCreate)(array, shape, levels), array);
}

CUresult cuArrayDestroy(CUarray array)
{
    about_to_free((uintptr_t)array);
    return freed(BLOCK_ARRAY, (uintptr_t)array, REAL(cuArrayDestroy)(array));
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    about_to_free((uintptr_t)array);
    return freed(BLOCK_ARRAY, (uintptr_t)array, REAL(cuMipmappedArrayDestroy)(array));
}
