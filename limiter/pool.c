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
    uint64_t approved; /* Graph memory: the part of the charge that has been seen to fit. */
    unsigned drawing;  /* Allocations that the driver is still making. They count as handed out. */
    bool managed;      /* NVML leaves it out. */
    bool destroyed;    /* It cannot be asked any more, and lasts until its last buffer is freed. */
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

/* These need the lock, which is never held while the driver allocates: that can wait for a kernel.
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

/* Call it once the budget agrees. */
static void set_charged(struct pool *pool, uint64_t bytes)
{
    if (pool->managed)
        pool->card->managed += bytes - pool->charged;
    pool->charged = bytes;
    pool->approved = least(pool->approved, bytes);
}

static void recharge(struct pool *pool, uint64_t bytes)
{
    budget_amend(pool->card->usage, pool->charged, bytes);
    set_charged(pool, bytes);
}

/* Charges the pool what it holds, but leaves in place what allocations under way have paid. */
static void settle(struct pool *pool)
{
    RELAX_CAPTURE();
    uint64_t held;
    if (pool->destroyed ||
        (pool->handle ? REAL(cuMemPoolGetAttribute)(pool->handle,
                                                    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &held)
                      : REAL(cuDeviceGetGraphMemAttribute)(
                            pool->card->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &held)))
        return;
    uint64_t paid = least(pool->charged, round_up(pool->handed_out, GROWTH_STEP));
    recharge(pool, pool->drawing && paid > held ? paid : held);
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

/* A pool that nobody created is one of the defaults, or else not on a card of ours. Managed memory
 * that prefers no card is charged to the one that first uses it.
 */
static struct pool *find_or_adopt(CUmemoryPool handle, CUdevice likely)
{
    struct pool *pool = find(handle, NULL);
    CUmemoryPool candidate;
    for (CUdevice i = -1; !pool && i < MAX_DEVICES; i++) {
        CUdevice device = i < 0 ? likely : i;
        struct card *card = guest_card(device);
        if (!card)
            break;
        if (!REAL(cuDeviceGetDefaultMemPool)(&candidate, device) && candidate == handle)
            pool = find_or_add(handle, card, false);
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
        if (!pool->drawing) /* The driver may keep us waiting, and the draw settles it anyway. */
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
    if (result)
        return result;
    bool managed = props->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
    struct card *card = guest_card_at(props->location);
    if (managed && !card && !(card = guest_current_card()))
        card = guest_card(0);
    LOCK(&pools.lock);
    if (card && !find_or_add(*pool, card, managed)) {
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

bool pool_admit_node(struct card *card, uint64_t bytes)
{
    if (!card)
        return true;
    pthread_mutex_lock(&pools.lock);
    struct pool *store = find_or_add(NULL, card, false);
    uint64_t needed = store ? excess(bytes, store->charged) : UINT64_MAX;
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
        if (pool->charged > pool->approved &&
            budget_total(pool->card->usage->bytes) > pool->card->limit)
            overdrawn = pool->card;
        else
            pool->approved = pool->charged;
    }
    return overdrawn;
}

/* The arguments of a stream-ordered allocation. */
struct order {
    CUdeviceptr *pointer;
    uint64_t bytes;
    const CUmemoryPool *handle; /* If NULL, the stream's device chooses the pool. */
    CUstream stream;
};

static CUresult order_from_driver(struct order order)
{
    return order.handle ? REAL(cuMemAllocFromPoolAsync)(order.pointer, order.bytes, *order.handle,
                                                        order.stream)
                        : REAL(cuMemAllocAsync)(order.pointer, order.bytes, order.stream);
}

static struct pool *pool_for(struct order order)
{
    RELAX_CAPTURE();
    CUcontext context;
    CUdevice device = driver_stream_device(order.stream, &context);
    CUmemoryPool handle = order.handle ? *order.handle : NULL;
    if (device < 0 || (!order.handle && REAL(cuDeviceGetMemPool)(&handle, device)) || !handle)
        return NULL;
    LOCK(&pools.lock);
    return find_or_adopt(handle, device);
}

/* Pays for the growth that `bytes` should need. Returns the pool's charge then, or 0 if refused. */
static uint64_t draw_begin(struct pool *pool, uint64_t bytes)
{
    footprint_measure_if_due(pool->card);
    for (unsigned attempt = 0; attempt < ADVANCE_ATTEMPTS; attempt++) {
        uint64_t advance;
        footprint_begin_change();
        {
            LOCK(&pools.lock);
            advance = round_up(excess(sum(pool->handed_out, bytes), pool->charged), GROWTH_STEP);
            if (advance == 0 || budget_charge(pool->card->usage, advance, pool->card->limit)) {
                set_charged(pool, pool->charged + advance);
                pool->handed_out += bytes;
                pool->drawing++;
                return pool->charged;
            }
        }
        footprint_end_change();
        if (!footprint_fits(pool->card, advance))
            break;
    }
    return 0;
}

/* Returns the pool's charge. */
static uint64_t draw_end(struct pool *pool, uint64_t unused)
{
    pthread_mutex_lock(&pools.lock);
    pool->handed_out -= unused;
    pool->drawing--;
    settle(pool);
    uint64_t charged = pool->charged;
    pthread_mutex_unlock(&pools.lock);
    footprint_end_change();
    return charged;
}

static CUresult draw(struct order order)
{
    struct pool *pool = order.bytes && guest_grant() ? pool_for(order) : NULL;
    if (!pool)
        return order_from_driver(order);
    struct card *card = pool->card;
    if (driver_may_capture(order.stream))
        return pool_admit_node(card, order.bytes) ? order_from_driver(order)
                                                  : CUDA_ERROR_OUT_OF_MEMORY;

    /* A pool takes more than was paid if it is fragmented, or if frees are still queued. Both pass
     * once the stream has been waited for and the pool trimmed, so there is a second try.
     */
    uint64_t paid;
    for (unsigned attempt = 0; attempt < 2 && (paid = draw_begin(pool, order.bytes)); attempt++) {
        CUresult result = order_from_driver(order);
        bool grew_further = draw_end(pool, result ? order.bytes : 0) > paid;
        if (result)
            return result;
        if (!grew_further || footprint_fits(card, 0)) {
            blocks_put(&(struct block){.kind = BLOCK_POINTER,
                                       .handle = *order.pointer,
                                       .bytes = order.bytes,
                                       .card = card,
                                       .pool = pool});
            return CUDA_SUCCESS;
        }
        REAL(cuMemFreeAsync)(*order.pointer, order.stream);
        pool_give_back(pool, order.bytes);
        driver_wait_for(order.stream);
        pool_trim_all(card);
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return draw((struct order){pointer, bytes, NULL, stream});
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return draw((struct order){pointer, bytes, NULL, per_thread(stream)});
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    return draw((struct order){pointer, bytes, &pool, stream});
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                      CUstream stream)
{
    return draw((struct order){pointer, bytes, &pool, per_thread(stream)});
}
