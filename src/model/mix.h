/*
 * What pods have been asking for, as a guess at what the next ones will.
 *
 *     pods --> habits (a fading count for each kind of request) --> outlook (the commonest)
 *
 * Placement reads only the outlook. It is drawn up again when the habits have drifted from it, and
 * not for every pod, so that costs worked out under it can be used again.
 */
#pragma once

#include "model/card.h"
#include "model/pod.h"

enum {
    MAX_HABITS = 512,
    MAX_SLICES = 48, /* in an outlook */
    MAX_MODELS = 63, /* of card that are told apart; any further ones count as one */
};

/* What a container asks of each of its cards, and the requests that ask it. */
struct slice {
    int32_t memory, percent, cores; /* as in a request */
    int32_t count;
    uint64_t models; /* a bit for each `card.model` that will do */
    size_t first_shape, n_shapes;
};

struct shape {
    double chance;              /* they add up to 1 */
    double per_cpu, per_memory; /* 1 over what it takes of the node's own */
};

struct outlook {
    uint64_t edition;
    struct slice slices[MAX_SLICES];
    struct shape shapes[MAX_HABITS];
    size_t n_slices;
    double in_mib; /* the chance that a request gives its memory in MiB, not as a percentage */
};

/* A zeroed struct has seen nothing. */
struct mix {
    struct habit *habits;
    size_t n_habits;
    uint64_t seen, next_review;
    struct strings models;
    int64_t models_memory; /* MiB of one card of each */
    struct outlook outlook;
};

/* Counts a pod's requests for cards. */
void mix_see(struct mix *mix, const struct pod *pod);

/* The number that stands for a card's type in `slice.models`. */
uint8_t mix_model(struct mix *mix, const struct card *card);
void mix_done(struct mix *mix);
