#include "cmd/simulate/pod_heap.h"

#include <assert.h>

static void move_up(struct pod_heap *heap, size_t at, int64_t key, uint32_t pod)
{
    for (; at > 0 && heap->items[(at - 1) / 2].key > key; at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = (struct heap_item){key, pod};
}

void heap_push(struct pod_heap *heap, int64_t key, uint32_t pod)
{
    move_up(heap, heap->count++, key, pod);
}

uint32_t heap_pop(struct pod_heap *heap)
{
    assert(heap->count > 0);
    uint32_t first = heap->items[0].pod;
    struct heap_item last = heap->items[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; child = 2 * at + 1) {
        if (child + 1 < heap->count && heap->items[child + 1].key < heap->items[child].key)
            child++;
        if (heap->items[child].key >= last.key)
            break;
        heap->items[at] = heap->items[child];
        at = child;
    }
    heap->items[at] = last;
    return first;
}

void heap_remove(struct pod_heap *heap, uint32_t pod)
{
    for (size_t at = 0; at < heap->count; at++) {
        if (heap->items[at].pod == pod) {
            move_up(heap, at, INT64_MIN, pod);
            heap_pop(heap);
            return;
        }
    }
}
