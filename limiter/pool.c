#include "pool.h"

#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "budget.h"
#include "footprint.h"
#include "os.h"

#define GROWTH_STEP (32 * MIB) /* What drivers grow a pool by. Only the advance charge uses it. */

enum { ADVANCE_ATTEMPTS = 3 };

struct pool {
    struct pool *next;
    CUmemoryPool handle; /* NULL for a card's graph memory. */
    struct card *card;
    uint64_t charged, handed_out;
    bool destroyed; /* It cannot be asked any more, and lasts until its last buffer is freed. */
};

static struct {
    pthread_mutex_t lock;
    struct pool *list;
    _Atomic bool may_shrink, graphs_allocate;
} pools;

void pool_after_fork(void)
{
    memset(&pools, 0, sizeof pools);
}

/* These five need the lock. */

static struct pool *find(CUmemoryPool handle, const struct card *card)
{
    struct pool *pool = pools.list;
    while (pool && (pool->destroyed || pool->handle != handle || (!handle && pool->card != card)))
        pool = pool->next;
    return pool;
}

static struct pool *find_or_add(CUmemoryPool handle, struct card *card)
{
    struct pool *pool = find(handle, card);
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.next = pools.list, .handle = handle, .card = card};
        pools.list = pool;
    }
    return pool;
}

/* Replaces the pool's charge, and an advance, by what it holds. True if that is more. */
static bool settle(struct pool *pool, uint64_t advance)
{
    RELAX_CAPTURE();
    uint64_t held, paid = pool->charged + advance;
    if (pool->destroyed ||
        (pool->handle ? REAL(cuMemPoolGetAttribute)(pool->handle,
                                                    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &held)
                      : REAL(cuDeviceGetGraphMemAttribute)(
                            pool->card->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &held)))
        held = pool->charged > pool->handed_out ? pool->charged : pool->handed_out;
    budget_amend(pool->card->usage, paid, held);
    pool->charged = held;
    return held > paid;
}

static void reap(struct pool *pool)
{
    if (!pool->destroyed || pool->handed_out > 0)
        return;
    budget_amend(pool->card->usage, pool->charged, 0);
    struct pool **link = &pools.list;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    free(pool);
}

/* A pool that nobody created is some device's default, or else not on a card of ours. */
static struct pool *find_or_adopt(CUmemoryPool handle, CUdevice likely)
{
    struct pool *pool = find(handle, NULL);
    CUmemoryPool candidate;
    for (CUdevice i = -1; !pool && i < MAX_DEVICES; i++) {
        struct card *card = guest_card(i < 0 ? likely : i);
        if (!card)
            break;
        if (!REAL(cuDeviceGetDefaultMemPool)(&candidate, i < 0 ? likely : i) && candidate == handle)
            pool = find_or_add(handle, card);
    }
    return pool;
}

void pool_settle_all(void)
{
    LOCK(&pools.lock);
    bool spare = false;
    for (struct pool *pool = pools.list; pool; pool = pool->next) {
        settle(pool, 0);
        spare |= pool->handle && pool->charged > pool->handed_out;
    }
    pools.may_shrink = spare;
}

void pool_synchronized(void)
{
    if (pools.may_shrink)
        pool_settle_all();
}

void pool_trim_all(struct card *card)
{
    LOCK(&pools.lock);
    for (struct pool *pool = pools.list; pool; pool = pool->next) {
        if (pool->card != card || pool->destroyed)
            continue;
        RELAX_CAPTURE();
        if (pool->handle)
            REAL(cuMemPoolTrimTo)(pool->handle, 0);
        else
            REAL(cuDeviceGraphMemTrim)(card->device);
        settle(pool, 0);
    }
}

void pool_give_back(struct pool *pool, uint64_t bytes)
{
    LOCK(&pools.lock);
    pool->handed_out -= bytes;
    pools.may_shrink = true;
    reap(pool);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props)
{
    CUresult result = REAL(cuMemPoolCreate)(pool, props);
    struct card *card = result ? NULL : guest_card_at(props->location);
    LOCK(&pools.lock);
    if (card && !find_or_add(*pool, card)) {
        REAL(cuMemPoolDestroy)(*pool);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    LOCK(&pools.lock);
    CUresult result = REAL(cuMemPoolDestroy)(pool);
    struct pool *ours = result || !pool ? NULL : find(pool, NULL);
    if (ours) {
        ours->destroyed = true;
        reap(ours);
    }
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    CUresult result = REAL(cuMemPoolTrimTo)(pool, keep);
    pool_settle_all();
    return result;
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    CUresult result = REAL(cuDeviceGraphMemTrim)(device);
    pool_settle_all();
    return result;
}

/* An allocation node takes nothing until its graph is uploaded. One that cannot fit even alone is
 * refused now, where the program can tell which it was.
 */
static bool admit_node(struct card *card, uint64_t bytes)
{
    if (!card)
        return true;
    pthread_mutex_lock(&pools.lock);
    struct pool *store = find_or_add(NULL, card);
    uint64_t needed = store ? excess(bytes, store->charged) : UINT64_MAX;
    pthread_mutex_unlock(&pools.lock);
    pools.graphs_allocate = true;
    return footprint_fits(card, needed);
}

static bool admit_params(const CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    return !params || admit_node(guest_card_at(params->poolProps.location), params->bytesize);
}

static bool admit_any_node(const CUgraphNodeParams *params)
{
    return !params || params->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC || admit_params(&params->alloc);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                size_t n_after, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    if (!admit_params(params))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return REAL(cuGraphAddMemAllocNode)(node, graph, after, n_after, params);
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t n_after,
                        CUgraphNodeParams *params)
{
    if (!admit_any_node(params))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return REAL(cuGraphAddNode)(node, graph, after, n_after, params);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t n_after, CUgraphNodeParams *params)
{
    if (!admit_any_node(params))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return REAL(cuGraphAddNode_v2)(node, graph, after, edges, n_after, params);
}

static void wait_for(CUstream stream)
{
    RELAX_CAPTURE();
    REAL(cuStreamSynchronize)(stream);
}

/* Settles graph memory. Returns a card that its growth has put over the limit, or NULL. */
static struct card *overdrawn_by_graphs(void)
{
    LOCK(&pools.lock);
    struct card *overdrawn = NULL;
    for (struct pool *pool = pools.list; pool; pool = pool->next)
        if (!pool->handle && settle(pool, 0) &&
            budget_total(pool->card->usage->bytes) > pool->card->limit)
            overdrawn = pool->card;
    return overdrawn;
}

/* Only the driver knows how far a graph's allocations overlap, so it is asked after the upload. */
static CUresult upload(CUgraphExec exec, CUstream stream)
{
    for (bool retried = false;; retried = true) {
        footprint_begin_change();
        CUresult result = REAL(cuGraphUpload)(exec, stream);
        struct card *card = overdrawn_by_graphs();
        footprint_end_change();
        if (result || !card)
            return result;
        wait_for(stream);
        budget_sweep();
        pool_trim_all(card);
        if (retried)
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
}

CUresult pool_prepare_graph(CUgraphExec exec, CUstream stream)
{
    return pools.graphs_allocate && !driver_may_capture(stream) ? upload(exec, stream)
                                                                : CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    return pools.graphs_allocate ? upload(exec, stream) : REAL(cuGraphUpload)(exec, stream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream stream)
{
    return pools.graphs_allocate ? upload(exec, per_thread(stream))
                                 : REAL(cuGraphUpload_ptsz)(exec, stream);
}

/* A stream-ordered allocation under way. */
struct draw {
    struct pool *pool; /* NULL if there is nothing to charge. */
    uint64_t bytes, advance;
    CUstream stream;
};

static struct pool *pool_for(CUmemoryPool handle, CUstream stream)
{
    RELAX_CAPTURE();
    CUcontext context;
    CUdevice device = driver_stream_device(stream, &context);
    if (device < 0 || (!handle && REAL(cuDeviceGetMemPool)(&handle, device)))
        return NULL;
    LOCK(&pools.lock);
    return find_or_adopt(handle, device);
}

/* After true the lock is held, so that the pool's charge cannot shrink under the advance. */
static bool pay_advance(struct draw *draw)
{
    struct pool *pool = draw->pool;
    footprint_measure_if_due(pool->card);
    for (unsigned attempt = 0; attempt < ADVANCE_ATTEMPTS; attempt++) {
        pthread_mutex_lock(&pools.lock);
        draw->advance =
            round_up(excess(sum(pool->handed_out, draw->bytes), pool->charged), GROWTH_STEP);
        if (footprint_try_charge(pool->card, draw->advance))
            return true;
        pthread_mutex_unlock(&pools.lock);
        if (!footprint_fits(pool->card, draw->advance))
            break;
    }
    return false;
}

/* With no `handle`, the stream's device chooses the pool. After true, call draw_end. */
static bool draw_begin(struct draw *draw, CUmemoryPool handle, uint64_t bytes, CUstream stream)
{
    struct pool *pool = bytes && guest_grant() ? pool_for(handle, stream) : NULL;
    *draw = (struct draw){.bytes = bytes, .stream = stream};
    if (!pool)
        return true;
    if (driver_may_capture(stream))
        return admit_node(pool->card, bytes);
    draw->pool = pool;
    return pay_advance(draw);
}

static CUresult draw_end(const struct draw *draw, CUresult result, CUdeviceptr *pointer)
{
    struct pool *pool = draw->pool;
    if (!pool)
        return result;
    pool->handed_out += result ? 0 : draw->bytes;
    bool grew_further = settle(pool, draw->advance);
    pthread_mutex_unlock(&pools.lock);
    footprint_end_change();
    if (result)
        return result;

    /* A fragmented pool can take more than was advanced. */
    if (grew_further && !footprint_fits(pool->card, 0)) {
        struct card *card = pool->card;
        REAL(cuMemFreeAsync)(*pointer, draw->stream);
        pool_give_back(pool, draw->bytes);
        wait_for(draw->stream);
        pool_trim_all(card);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    blocks_put(&(struct block){.kind = BLOCK_POINTER,
                               .handle = *pointer,
                               .bytes = draw->bytes,
                               .card = pool->card,
                               .pool = pool});
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    struct draw draw;
    if (!draw_begin(&draw, NULL, bytes, stream))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return draw_end(&draw, REAL(cuMemAllocAsync)(pointer, bytes, stream), pointer);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    struct draw draw;
    if (!draw_begin(&draw, NULL, bytes, per_thread(stream)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return draw_end(&draw, REAL(cuMemAllocAsync_ptsz)(pointer, bytes, stream), pointer);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    struct draw draw;
    if (!draw_begin(&draw, pool, bytes, stream))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return draw_end(&draw, REAL(cuMemAllocFromPoolAsync)(pointer, bytes, pool, stream), pointer);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                      CUstream stream)
{
    struct draw draw;
    if (!draw_begin(&draw, pool, bytes, per_thread(stream)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return draw_end(&draw, REAL(cuMemAllocFromPoolAsync_ptsz)(pointer, bytes, pool, stream),
                    pointer);
}
