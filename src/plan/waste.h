/*
 * How much of a node's free GPU the coming pods are not expected to be able to use, in MiB.
 * docs/least-waste.md explains the measure.
 */
#pragma once

#include "model/mix.h"

/* What some cards could still give to one slice. Whole numbers, so that changes undo exactly. */
struct supply {
    int64_t cards, room;    /* the cards that can take one, and their free MiB */
    int64_t copies, filled; /* how many they can take in all, and the MiB of those */
};

/* One node's cards, summed up for each slice of an outlook. */
struct survey {
    const struct outlook *outlook;
    int64_t free; /* MiB */
    struct supply supplies[MAX_SLICES];
};

void survey_start(struct survey *survey, const struct outlook *outlook, const struct cards *cards);

/* A card that was counted with the load `was` now has the load `now`. */
void survey_change(struct survey *survey, const struct card *card, struct load was,
                   struct load now);

/* `spare` is what the node has left of its own processors and memory. */
double survey_waste(const struct survey *survey, struct host spare);

/* The waste as it would be after survey_change(). */
double survey_waste_if(const struct survey *survey, struct host spare, const struct card *card,
                       struct load was, struct load now);

/*
 * A request for a percentage is content with any card. As far as other pods ask for MiB, a part of
 * the memory that it gets counts as waste, or taking the largest card would pass for using it.
 */
static inline double waste_in_share(const struct outlook *outlook, const struct request *request,
                                    const struct card *card)
{
    return request->memory || request->kind == CONTAINER_INIT
               ? 0
               : outlook->in_mib * request_memory(request, card->memory) / 4;
}

/* True if two cards add the same to a survey when they have the same load. */
static inline bool cards_alike(const struct card *a, const struct card *b)
{
    return a->model == b->model && a->memory == b->memory && a->outside == b->outside &&
           a->cores == b->cores && a->slots == b->slots && a->healthy == b->healthy &&
           a->cordoned == b->cordoned;
}
