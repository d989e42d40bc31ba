/* A binary heap of pods, by their places in the timeline. The least key is first. */
#pragma once

#include "base/util.h"

struct pod_heap {
    struct heap_item {
        int64_t key;
        uint32_t pod;
    } * items; /* allocated at its full size */
    size_t count;
};

void heap_push(struct pod_heap *heap, int64_t key, uint32_t pod);
uint32_t heap_pop(struct pod_heap *heap);

/* It looks at every item, and does nothing if the pod is not there. */
void heap_remove(struct pod_heap *heap, uint32_t pod);
