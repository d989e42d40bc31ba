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
    uint64_t approved;     /* Graph memory: the part of the charge that has been seen to fit. */
    unsigned n_allocating; /* Calls still in the driver. Their bytes count as handed out. */
    bool managed;          /* NVML leaves it out. */
    bool destroyed;        /* Its handle is invalid, but it lasts until its last buffer is freed. */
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

/*
 * The static functions from here to the first public one need the lock. It is never held while the
 * driver allocates, because that can wait for a kernel.
 */

static struct pool *find(CUmemoryPool handle, const struct card *card)
{
    struct pool *pool = pools.list;
    while (pool && (pool->destroyed || pool->handle != handle || (!handle && pool->card != card)))
        pool = pool->next;
    return pool;
}

static struct pool *find_or_add(CUmemoryPool handle, struct card *card, bool managed)
{
    struct pool *pool = find(handle, card);
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool =
            (struct pool){.next = pools.list, .handle = handle, .card = card, .managed = managed};
        pools.list = pool;
    }
    return pool;
}

/* Records a charge that the budget already has. */
static void set_charged(struct pool *pool, uint64_t bytes)
{
    if (pool->managed)
        pool->card->managed += bytes - pool->charged;
    pool->charged = bytes;
    pool->approved = min64(pool->approved, bytes);
}

static void recharge(struct pool *pool, uint64_t bytes)
{
    if (bytes != pool->charged)
        footprint_note_change();
    budget_amend(pool->card->budget, pool->charged, bytes);
    set_charged(pool, bytes);
}

/* Asks the driver how much of the card the pool has taken. */
static CUresult query_reserved(const struct pool *pool, uint64_t *bytes)
{
    if (pool->handle)
        return REAL(cuMemPoolGetAttribute)(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                           bytes);
    return REAL(cuDeviceGetGraphMemAttribute)(pool->card->device,
                                              CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, bytes);
}

/* Charges the pool what it has taken, but keeps what allocations under way have paid in advance. */
static void settle(struct pool *pool)
{
    RELAX_CAPTURE();
    uint64_t bytes;
    if (pool->destroyed || query_reserved(pool, &bytes))
        return;
    if (pool->n_allocating > 0) {
        uint64_t paid = min64(pool->charged, round_up(pool->handed_out, GROWTH_STEP));
        bytes = max64(bytes, paid);
    }
    recharge(pool, bytes);
}

static void reap(struct pool *pool)
{
    if (!pool->destroyed || pool->handed_out > 0)
        return;
    recharge(pool, 0);
    struct pool **link = &pools.list;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    free(pool);
}

static bool is_managed_default(CUmemoryPool handle, CUmemLocationType type, int id)
{
    CUmemoryPool candidate;
    return !REAL(cuMemGetDefaultMemPool)(&candidate, &(CUmemLocation){type, id},
                                         CU_MEM_ALLOCATION_TYPE_MANAGED) &&
           candidate == handle;
}

/*
 * A pool that the program did not create is one of the driver's default pools, or else is not on a
 * card of ours. The `likely` device is tried first. Managed memory that prefers no card is charged
 * to the card that first uses it.
 */
static struct pool *find_or_adopt(CUmemoryPool handle, CUdevice likely)
{
    struct pool *pool = find(handle, NULL);
    CUmemoryPool candidate;
    for (CUdevice i = -1; !pool && i < MAX_DEVICES; i++) {
        CUdevice device = i < 0 ? likely : i;
        struct card *card = container_card(device);
        if (!card)
            break;
        if (!REAL(cuDeviceGetDefaultMemPool)(&candidate, device) && candidate == handle)
            pool = find_or_add(handle, card, false);
        else if (container_skips_managed(card))
            continue;
        else if (is_managed_default(handle, CU_MEM_LOCATION_TYPE_DEVICE, device) ||
                 (i < 0 && (is_managed_default(handle, CU_MEM_LOCATION_TYPE_NONE, 0) ||
                            is_managed_default(handle, CU_MEM_LOCATION_TYPE_HOST, 0))))
            pool = find_or_add(handle, card, true);
    }
    return pool;
}

void pool_settle_all(void)
{
    LOCK(&pools.lock);
    bool spare = false;
    for (struct pool *pool = pools.list; pool; pool = pool->next) {
        /* Skip a pool that is allocating: the query could block, and finish_alloc settles it. */
        if (!pool->n_allocating)
            settle(pool);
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
        settle(pool);
    }
}

void pool_note_free(struct pool *pool, uint64_t bytes)
{
    LOCK(&pools.lock);
    pool->handed_out -= bytes;
    pools.may_shrink = true;
    reap(pool);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props)
{
    CUresult result = REAL(cuMemPoolCreate)(pool, props);
    if (result)
        return result;
    bool managed = props->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
    struct card *card = container_card_at(props->location);
    if (managed && !card && !(card = container_current_card()))
        card = container_card(0);
    LOCK(&pools.lock);
    if (card && !(managed && container_skips_managed(card)) && !find_or_add(*pool, card, managed)) {
        REAL(cuMemPoolDestroy)(*pool);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    LOCK(&pools.lock);
    CUresult result = REAL(cuMemPoolDestroy)(pool);
    if (result || !pool)
        return result;
    struct pool *ours = find(pool, NULL);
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

bool pool_admit_node(struct card *card, uint64_t bytes)
{
    if (!card)
        return true;
    pthread_mutex_lock(&pools.lock);
    struct pool *store = find_or_add(NULL, card, false);
    uint64_t needed = store ? saturating_sub(bytes, store->charged) : UINT64_MAX;
    pthread_mutex_unlock(&pools.lock);
    pools.graphs_allocate = true;
    return footprint_fits(card, needed);
}

bool pool_graphs_allocate(void)
{
    return pools.graphs_allocate;
}

/* The growth may have been charged already, by any thread that settled the pools meanwhile. */
struct card *pool_overdrawn_by_graphs(void)
{
    LOCK(&pools.lock);
    struct card *overdrawn = NULL;
    for (struct pool *pool = pools.list; pool; pool = pool->next) {
        if (pool->handle)
            continue;
        settle(pool);
        container_follow_limits();
        if (pool->charged > pool->approved && budget_used(pool->card->budget) > pool->card->limit)
            overdrawn = pool->card;
        else
            pool->approved = pool->charged;
    }
    return overdrawn;
}

/* The arguments of a stream-ordered allocation. */
struct alloc_request {
    CUdeviceptr *pointer;
    uint64_t bytes;
    const CUmemoryPool *handle; /* If NULL, the stream's device chooses the pool. */
    CUstream stream;
};

static CUresult allocate_in_driver(struct alloc_request request)
{
    if (!request.handle)
        return REAL(cuMemAllocAsync)(request.pointer, request.bytes, request.stream);
    return REAL(cuMemAllocFromPoolAsync)(request.pointer, request.bytes, *request.handle,
                                         request.stream);
}

static struct pool *pool_for(struct alloc_request request)
{
    RELAX_CAPTURE();
    CUcontext context;
    CUdevice device = driver_stream_device(request.stream, &context);
    if (device < 0)
        return NULL;
    CUmemoryPool handle = NULL;
    if (request.handle)
        handle = *request.handle;
    else if (REAL(cuDeviceGetMemPool)(&handle, device))
        return NULL;
    if (!handle)
        return NULL;
    LOCK(&pools.lock);
    return find_or_adopt(handle, device);
}

/* Pays for the growth that `bytes` should need. Returns the pool's charge then, or 0 if refused. */
static uint64_t begin_alloc(struct pool *pool, uint64_t bytes)
{
    footprint_measure_if_due(pool->card);
    for (unsigned attempt = 0; attempt < ADVANCE_ATTEMPTS; attempt++) {
        uint64_t advance;
        footprint_begin_change();
        {
            LOCK(&pools.lock);
            advance =
                round_up(saturating_sub(saturating_add(pool->handed_out, bytes), pool->charged),
                         GROWTH_STEP);
            if (advance == 0 || container_charge(pool->card, advance)) {
                set_charged(pool, pool->charged + advance);
                pool->handed_out += bytes;
                pool->n_allocating++;
                return pool->charged;
            }
        }
        footprint_cancel_change();
        if (!footprint_fits(pool->card, advance))
            break;
    }
    return 0;
}

/* `unused` is what the driver failed to allocate. Returns the pool's charge. */
static uint64_t finish_alloc(struct pool *pool, uint64_t unused)
{
    pthread_mutex_lock(&pools.lock);
    pool->handed_out -= unused;
    pool->n_allocating--;
    settle(pool);
    uint64_t charged = pool->charged;
    pthread_mutex_unlock(&pools.lock);
    footprint_end_change();
    return charged;
}

static CUresult allocate(struct alloc_request request)
{
    struct pool *pool = NULL;
    if (request.bytes && container_allocation())
        pool = pool_for(request);
    if (!pool)
        return allocate_in_driver(request);
    struct card *card = pool->card;
    if (driver_may_capture(request.stream)) {
        if (!pool_admit_node(card, request.bytes))
            return CUDA_ERROR_OUT_OF_MEMORY;
        return allocate_in_driver(request);
    }

    /*
     * A pool takes more than was paid if it is fragmented, or if frees are still queued. Waiting
     * for the stream and trimming the pool cures both, so there is a second try.
     */
    uint64_t paid;
    for (unsigned attempt = 0; attempt < 2 && (paid = begin_alloc(pool, request.bytes));
         attempt++) {
        CUresult result = allocate_in_driver(request);
        bool grew_further = finish_alloc(pool, result ? request.bytes : 0) > paid;
        if (result)
            return result;
        if (!grew_further || footprint_fits(card, 0)) {
            blocks_put(&(struct block){.kind = BLOCK_POINTER,
                                       .handle = *request.pointer,
                                       .bytes = request.bytes,
                                       .card = card,
                                       .pool = pool});
            return CUDA_SUCCESS;
        }
        REAL(cuMemFreeAsync)(*request.pointer, request.stream);
        pool_note_free(pool, request.bytes);
        driver_wait_for(request.stream);
        pool_trim_all(card);
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct alloc_request){pointer, bytes, NULL, stream});
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct alloc_request){pointer, bytes, NULL, per_thread(stream)});
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    return allocate((struct alloc_request){pointer, bytes, &pool, stream});
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                      CUstream stream)
{
    return allocate((struct alloc_request){pointer, bytes, &pool, per_thread(stream)});
}
