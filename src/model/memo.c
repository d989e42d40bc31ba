#include "model/memo.h"

enum { SLOTS_PER_NODE = 64, LEAST_BITS = 8, MOST_BITS = 19 };

void memo_reserve(struct memo *memo, size_t n_nodes)
{
    int bits = LEAST_BITS;
    while (bits < MOST_BITS && (size_t)1 << bits < n_nodes * SLOTS_PER_NODE)
        bits++;
    if (bits <= memo->bits)
        return;
    free(memo->slots);
    *memo = (struct memo){xcalloc((size_t)1 << bits, sizeof *memo->slots), bits};
}

void memo_done(struct memo *memo)
{
    free(memo->slots);
    *memo = (struct memo){0};
}
