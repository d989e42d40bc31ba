/* A hash table with linear probing, at most half full. */
#include "blocks.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "budget.h"
#include "os.h"

#define HUGE_PAGE (2 * MIB)

enum { FIRST_CAPACITY = 256, CACHE_LINE = 64, PREFETCH_LINES = 4 };

static struct {
    pthread_mutex_t lock;
    struct block *cells;
    size_t capacity, count; /* The capacity is 0 or a power of two. */
    /* For prefetching without the lock; never dereferenced. */
    _Atomic uintptr_t hint_cells, hint_mask;
} table;

void blocks_after_fork(void)
{
    memset(&table, 0, sizeof table);
}

static size_t wrap(size_t index)
{
    return index & (table.capacity - 1);
}

static size_t hash(uint64_t handle)
{
    return (handle ^ handle >> 32) * 0x9e3779b97f4a7c15 >> 32;
}

static size_t home_index(uint64_t handle)
{
    return wrap(hash(handle));
}

void blocks_prefetch(uint64_t handle)
{
    uintptr_t cell = table.hint_cells + (hash(handle) & table.hint_mask) * sizeof(struct block);
    for (uintptr_t i = 0; i < PREFETCH_LINES; i++)
        __builtin_prefetch((void *)(cell + i * CACHE_LINE), 1); // NOLINT(performance-no-int-to-ptr)
}

/* Returns the oldest block of this kind and handle, or else an empty cell. */
static struct block *cell_for(enum block_kind kind, uint64_t handle)
{
    size_t i = home_index(handle);
    while (table.cells[i].kind && (table.cells[i].kind != kind || table.cells[i].handle != handle))
        i = wrap(i + 1);
    return &table.cells[i];
}

static void insert(const struct block *block)
{
    *cell_for(BLOCK_NONE, block->handle) = *block;
}

/* With small pages, most lookups in a large table would also miss the TLB. */
static struct block *new_cells(size_t capacity)
{
    size_t bytes = capacity * sizeof(struct block);
    if (bytes < HUGE_PAGE)
        return calloc(capacity, sizeof(struct block));
    void *cells = aligned_alloc(HUGE_PAGE, round_up(bytes, HUGE_PAGE));
    if (!cells)
        return NULL;
    madvise(cells, bytes, MADV_HUGEPAGE);
    return memset(cells, 0, bytes);
}

static bool grow(void)
{
    size_t old_capacity = table.capacity, capacity = max64(2 * old_capacity, FIRST_CAPACITY);
    struct block *old = table.cells, *cells = new_cells(capacity);
    if (!cells)
        return false;
    table.cells = cells;
    table.capacity = capacity;
    table.hint_cells = (uintptr_t)cells;
    table.hint_mask = capacity - 1;
    /* Starting at an empty cell keeps the order of a run of cells that wraps round the end. */
    size_t gap = 0;
    while (gap < old_capacity && old[gap].kind)
        gap++;
    for (size_t i = gap; i < gap + old_capacity; i++)
        if (old[i % old_capacity].kind)
            insert(&old[i % old_capacity]);
    free(old);
    return true;
}

/* Closes the gap by moving back each later block that a lookup could otherwise no longer reach. */
static void remove_at(size_t gap)
{
    for (size_t i = wrap(gap + 1); table.cells[i].kind; i = wrap(i + 1)) {
        if (wrap(i - home_index(table.cells[i].handle)) >= wrap(i - gap)) {
            table.cells[gap] = table.cells[i];
            gap = i;
        }
    }
    table.cells[gap].kind = BLOCK_NONE;
    table.count--;
}

void blocks_put(const struct block *block)
{
    LOCK(&table.lock);
    if (2 * table.count >= table.capacity && !grow())
        return;
    insert(block);
    table.count++;
}

static bool find(enum block_kind kind, uint64_t handle, struct block *block, bool take)
{
    LOCK(&table.lock);
    if (table.count == 0)
        return false;
    struct block *cell = cell_for(kind, handle);
    if (!cell->kind)
        return false;
    *block = *cell;
    if (take)
        remove_at((size_t)(cell - table.cells));
    return true;
}

bool blocks_get(enum block_kind kind, uint64_t handle, struct block *block)
{
    return find(kind, handle, block, false);
}

bool blocks_take(enum block_kind kind, uint64_t handle, struct block *block)
{
    return find(kind, handle, block, true);
}

bool blocks_covering(enum block_kind kind, uint64_t address, struct block *block)
{
    LOCK(&table.lock);
    for (size_t i = 0; i < table.capacity; i++) {
        if (table.cells[i].kind == kind && address - table.cells[i].handle < table.cells[i].bytes) {
            *block = table.cells[i];
            return true;
        }
    }
    return false;
}

void block_refund(const struct block *block)
{
    budget_amend(block->card->budget, block->bytes, 0);
    if (block->managed)
        block->card->managed -= block->bytes;
}

void blocks_drop_context(CUcontext context)
{
    LOCK(&table.lock);
    for (size_t i = 0; context && i < table.capacity; i++) {
        while (table.cells[i].kind && table.cells[i].context == context) {
            block_refund(&table.cells[i]);
            remove_at(i);
        }
    }
}
