/* A node's cards, and the annotation that stores them. */
#pragma once

#include "model/grant.h"

struct card {
    char *uuid, *type, *mode;
    int32_t index, numa;
    int32_t slots, memory, cores; /* as offered, after scaling; memory is in MiB */
    int32_t outside;              /* MiB held by processes that kerf did not place */
    bool healthy, cordoned;
    bool idle; /* those who booked its compute are not using it */

    /* Kept by the ledger */
    uint8_t model; /* stands for `type` */
    struct load used;
    int32_t loans; /* of the slots used */
};

/* A zeroed struct is empty. */
struct cards {
    struct card *items;
    size_t count;
};

void cards_add(struct cards *cards, struct card card); /* copies the strings */
struct card *cards_find(const struct cards *cards, const char *uuid);
void cards_done(struct cards *cards);

/* True if both offer the same, whatever is used of it. */
bool cards_equal(const struct cards *a, const struct cards *b);

/* HAMi's JSON form, which leaves out zero and false. The caller frees it. */
char *cards_encode(const struct cards *cards);

/* Fills an empty `cards` from the JSON form or from the colon list of HAMi before 2.8. */
int cards_decode(struct cards *cards, const char *text, struct error *err);

static inline int64_t card_free_memory(const struct card *card, struct load used)
{
    return card->memory - card->outside - used.memory;
}

/* What kubelet counts as allocatable once it has caught up with these cards. */
int64_t cards_healthy_slots(const struct cards *cards);
