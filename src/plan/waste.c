#include "plan/waste.h"

#include <stddef.h>

/* How much the room that one more pod could choose from counts, against what many would fill. */
#define BY_ONE 0.75

static double lesser(double a, double b)
{
    return a < b ? a : b;
}

/* Counts a card so many `times`; -1 takes it out. The rules are those of fit.c. */
static void count_card(struct survey *survey, const struct card *card, struct load used,
                       int64_t times)
{
    int64_t room = card_free_memory(card, used);
    if (room <= 0 || !card->healthy || card->cordoned)
        return;
    survey->free += times * room;
    int64_t slots = card->slots - used.slots, cores = card->cores - used.cores;
    if (slots <= 0 || (card->cores && cores <= 0))
        return;
    for (size_t i = 0; i < survey->outlook->n_slices; i++) {
        const struct slice *slice = &survey->outlook->slices[i];
        int32_t size = share_memory(slice->memory, slice->percent, card->memory);
        if (size > room || slice->cores > cores || !(slice->models >> card->model & 1) ||
            (slice->cores == 100 && card->cores == 100 && used.slots))
            continue;
        int64_t copies = min64(slots, (int32_t)room / size);
        if (copies * slice->cores > cores)
            copies = cores / slice->cores;
        struct supply *supply = &survey->supplies[i];
        supply->cards += times;
        supply->room += times * room;
        supply->copies += times * copies;
        supply->filled += times * copies * size;
    }
}

void survey_start(struct survey *survey, const struct outlook *outlook, const struct cards *cards)
{
    survey->outlook = outlook;
    survey->free = 0;
    memset(survey->supplies, 0, outlook->n_slices * sizeof *survey->supplies);
    for (size_t first = 0, end; first < cards->count; first = end) {
        const struct card *card = &cards->items[first];
        for (end = first + 1; end < cards->count && cards_alike(card, &cards->items[end]) &&
                              load_equal(card->used, cards->items[end].used);)
            end++;
        count_card(survey, card, card->used, (int64_t)(end - first));
    }
}

void survey_change(struct survey *survey, const struct card *card, struct load was, struct load now)
{
    count_card(survey, card, was, -1);
    count_card(survey, card, now, 1);
}

double survey_waste(const struct survey *survey, struct host spare)
{
    const struct outlook *outlook = survey->outlook;
    double usable = 0, cpu = (double)spare.cpu, memory = (double)spare.memory;
    for (size_t i = 0; i < outlook->n_slices; i++) {
        const struct slice *slice = &outlook->slices[i];
        const struct supply *supply = &survey->supplies[i];
        if (supply->cards < slice->count)
            continue;
        int64_t by_cards = supply->copies / slice->count;
        double each = (double)supply->filled * slice->count / (double)supply->copies;
        const struct shape *shape = &outlook->shapes[slice->first_shape];
        for (const struct shape *end = shape + slice->n_shapes; shape < end; shape++) {
            double by_host = lesser(cpu * shape->per_cpu, memory * shape->per_memory);
            if (by_host < 1)
                continue;
            double copies = lesser((double)by_cards, by_host);
            usable +=
                shape->chance * (BY_ONE * (double)supply->room + (1 - BY_ONE) * copies * each);
        }
    }
    return (double)survey->free - usable;
}

double survey_waste_if(const struct survey *survey, struct host spare, const struct card *card,
                       struct load was, struct load now)
{
    struct survey changed;
    memcpy(&changed, survey,
           offsetof(struct survey, supplies) + survey->outlook->n_slices * sizeof(struct supply));
    survey_change(&changed, card, was, now);
    return survey_waste(&changed, spare);
}
