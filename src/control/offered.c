#include "control/offered.h"

#include "base/hash.h"

/* With a secret seed, 64 bits tell names apart as surely as comparing them. */
struct node_slot {
    uint64_t hash;
    struct node *node;
};

static struct node_slot *find_slot(const struct node_index *index, const char *name, size_t length)
{
    uint64_t hash = hash_number(index->seed, length);
    uint64_t word = 0;
    for (; length >= sizeof word; name += sizeof word, length -= sizeof word) {
        memcpy(&word, name, sizeof word);
        hash = hash_number(hash, word);
    }
    for (word = 0; length; length--)
        word = word << 8 | (unsigned char)name[length - 1];
    hash = hash_number(hash, word);
    size_t at = hash & index->mask;
    while (index->slots[at].node && index->slots[at].hash != hash)
        at = (at + 1) & index->mask;
    index->slots[at].hash = hash;
    return &index->slots[at];
}

static void refresh(struct node_index *index, const struct ledger *ledger)
{
    uint32_t n_nodes = HASH_COUNT(ledger->nodes), size = 16;
    if (index->slots && index->n_nodes == n_nodes && index->nodes_made == ledger->nodes_made)
        return;
    while (size < 3 * n_nodes)
        size *= 2;
    free(index->slots);
    *index = (struct node_index){xcalloc(size, sizeof *index->slots), 0, size - 1, n_nodes,
                                 ledger->nodes_made};
    arc4random_buf(&index->seed, sizeof index->seed);
    for (struct node *node = ledger->nodes; node; node = node->hh.next)
        find_slot(index, node->name, strlen(node->name))->node = node;
}

struct offered offered_read(struct node_index *index, const struct ledger *ledger,
                            const char *names)
{
    struct offered offered = {.text = xstrdup(names ? names : "")};
    size_t most = 0;
    for (const char *at = offered.text; (at = strchr(at, ',')); at++)
        most++;
    offered.names = xcalloc(most, sizeof(char *));
    offered.nodes = xcalloc(most, sizeof(struct node *));
    refresh(index, ledger);
    /* Between two calls the scheduler and the API server have had the caches. */
    for (size_t i = 0; most > index->mask / 16 && i <= index->mask; i += 64 / sizeof *index->slots)
        __builtin_prefetch(&index->slots[i]);
    for (char *name = offered.text, *end; (end = strchr(name, ',')); name = end + 1) {
        *end = 0;
        offered.names[offered.count] = name;
        struct node *node = find_slot(index, name, (size_t)(end - name))->node;
        offered.nodes[offered.count++] = node;
        if (node) { /* the first and the last of what is read of each, which may span two lines */
            __builtin_prefetch(node);
            __builtin_prefetch(&node->offer.cards.count);
        }
    }
    return offered;
}

void offered_done(struct offered *offered)
{
    free(offered->names);
    free(offered->nodes);
    free(offered->text);
}
