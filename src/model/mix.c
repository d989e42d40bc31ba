#include "model/mix.h"

#include <math.h>

#include "base/hash.h"

enum {
    HALF_LIFE = 4096,  /* in pods */
    REVIEW_EVERY = 64, /* pods, or sooner while few have been seen */
    MOST_REQUESTS = 8, /* that are counted of one pod */
    RARE = 128,        /* a habit is, with less than one request in so many */
    MOST_TYPES = 16,   /* in a wish that is remembered */
    LONGEST_TYPE = 64,
};

/* The share of the requests that must have moved before a new outlook is worth its cost. */
#define DRIFT 0.08

/* The part of a card below which a request counts for no more. */
#define SMALLEST 0.1

/* Requests for the same slice, with about the same processors and memory beside it. */
struct habit {
    uint64_t key, slice_key;
    struct slice slice;
    struct strings types, not_types;
    double weight;
    double cpu, memory; /* means */
    double published;   /* its share of the weight when the outlook was drawn up */
};

static void habit_done(struct habit *habit)
{
    strings_done(&habit->types);
    strings_done(&habit->not_types);
}

/* Amounts within a factor of about 1.4 fall together. */
static int64_t size_class(double amount)
{
    return (int64_t)(2 * log2(amount + 1));
}

static void copy_types(struct strings *to, const struct strings *from)
{
    for (size_t i = 0; i < from->count && i < MOST_TYPES; i++)
        *APPEND(to->items, to->count) =
            xstrndup(from->items[i], strnlen(from->items[i], LONGEST_TYPE));
}

/* A full table gives up its lightest habit. */
static struct habit *find_or_free(struct mix *mix, uint64_t key)
{
    struct habit *lightest = mix->habits;
    for (size_t i = 0; i < mix->n_habits; i++) {
        if (mix->habits[i].key == key)
            return &mix->habits[i];
        if (mix->habits[i].weight < lightest->weight)
            lightest = &mix->habits[i];
    }
    if (mix->n_habits < MAX_HABITS)
        return APPEND(mix->habits, mix->n_habits);
    habit_done(lightest);
    *lightest = (struct habit){0};
    return lightest;
}

static void count_request(struct mix *mix, const struct pod *pod, const struct request *request)
{
    static const struct wishes none;
    const struct wishes *wishes = pod->wishes ? pod->wishes : &none;
    double cpu = (double)pod->host.cpu / (double)pod->n_requests;
    double memory = (double)pod->host.memory / (double)pod->n_requests;
    uint64_t slice_key =
        HASH_ALL(0, request->memory, request->percent, request->cores, request->count);
    slice_key = hash_strings(hash_strings(slice_key, &wishes->types), &wishes->not_types);
    uint64_t key = HASH_ALL(slice_key, size_class(cpu), size_class(memory));

    struct habit *habit = find_or_free(mix, key);
    if (!habit->slice.count) {
        *habit = (struct habit){.key = key,
                                .slice_key = slice_key,
                                .slice = {.memory = request->memory,
                                          .percent = request->percent,
                                          .cores = request->cores,
                                          .count = request->count}};
        copy_types(&habit->types, &wishes->types);
        copy_types(&habit->not_types, &wishes->not_types);
    }
    habit->weight++;
    habit->cpu += (cpu - habit->cpu) / habit->weight;
    habit->memory += (memory - habit->memory) / habit->weight;
}

static int heaviest_first(const void *left, const void *right)
{
    const struct habit *a = left, *b = right;
    if (a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

static uint64_t models_for(const struct mix *mix, const struct habit *habit)
{
    uint64_t models = habit->types.count ? 0 : UINT64_C(1) << MAX_MODELS;
    for (size_t i = 0; i < mix->models.count; i++)
        if (type_is_wanted(mix->models.items[i], &habit->types, &habit->not_types))
            models |= UINT64_C(1) << i;
    return models;
}

static double total_weight(const struct mix *mix)
{
    double total = 0;
    for (size_t i = 0; i < mix->n_habits; i++)
        total += mix->habits[i].weight;
    return total;
}

/*
 * A small share counts for more than a large one: on a cluster that is nearly full, the small
 * ones are those that can still use what is left. One for several cards counts a little more too,
 * or the last empty nodes would be broken up early.
 */
static double importance(const struct mix *mix, const struct habit *habit)
{
    const struct slice *slice = &habit->slice;
    double usual_card = (double)max64(mix->models_memory, 1) / fmax((double)mix->models.count, 1);
    double cards =
        slice->count * (slice->memory ? slice->memory / usual_card : slice->percent / 100.0);
    return habit->weight * (cards > 1 ? sqrt(sqrt(cards)) : 1 / fmax(cards, SMALLEST));
}

/* The shape whose processors and memory are closest to the habit's. */
static struct shape *nearest(struct shape *shapes, size_t count, const struct habit *habit)
{
    struct shape *best = shapes;
    double least = INFINITY;
    for (struct shape *shape = shapes; shape < shapes + count; shape++) {
        double distance = fabs(log(fmax(habit->cpu, 1) * shape->per_cpu)) +
                          fabs(log(fmax(habit->memory, 1) * shape->per_memory));
        if (distance < least) {
            least = distance;
            best = shape;
        }
    }
    return best;
}

/* Each shape costs time on every node, so a rare habit goes to a neighbour of the same slice. */
static void add_shape(struct mix *mix, struct slice *slice, const struct habit *habit)
{
    struct shape *shapes = &mix->outlook.shapes[slice->first_shape];
    if (slice->n_shapes && habit->published * RARE < 1)
        nearest(shapes, slice->n_shapes, habit)->chance += importance(mix, habit);
    else
        shapes[slice->n_shapes++] = (struct shape){importance(mix, habit), 1 / fmax(habit->cpu, 1),
                                                   1 / fmax(habit->memory, 1)};
}

static void publish(struct mix *mix)
{
    struct outlook *outlook = &mix->outlook;
    struct habit *habits = mix->habits;
    double total = total_weight(mix), covered = 0;
    bool taken[MAX_HABITS] = {0};
    size_t n_shapes = 0;
    qsort(habits, mix->n_habits, sizeof *habits, heaviest_first);
    for (size_t i = 0; i < mix->n_habits; i++)
        habits[i].published = habits[i].weight / total;
    outlook->edition++;
    outlook->n_slices = 0;
    for (size_t i = 0; i < mix->n_habits && outlook->n_slices < MAX_SLICES; i++) {
        if (taken[i])
            continue;
        struct slice *slice = &outlook->slices[outlook->n_slices++];
        *slice = habits[i].slice;
        slice->models = models_for(mix, &habits[i]);
        slice->first_shape = n_shapes;
        for (size_t j = i; j < mix->n_habits; j++) {
            if (habits[j].slice_key == habits[i].slice_key) {
                taken[j] = true;
                add_shape(mix, slice, &habits[j]);
            }
        }
        n_shapes += slice->n_shapes;
    }
    for (size_t i = 0; i < n_shapes; i++)
        covered += outlook->shapes[i].chance;
    outlook->in_mib = 0;
    for (size_t i = 0; i < outlook->n_slices; i++) {
        const struct slice *slice = &outlook->slices[i];
        for (size_t j = slice->first_shape; j < slice->first_shape + slice->n_shapes; j++) {
            outlook->shapes[j].chance /= covered;
            outlook->in_mib += slice->memory ? outlook->shapes[j].chance : 0;
        }
    }
}

static void review(struct mix *mix)
{
    double total = total_weight(mix), drift = 0;
    int64_t pause = min64(REVIEW_EVERY, 1 + (int64_t)(mix->seen / 8));
    double fading = exp2(-(double)pause / HALF_LIFE);
    for (size_t i = 0; i < mix->n_habits; i++) {
        drift += fmax(0, mix->habits[i].weight / total - mix->habits[i].published);
        mix->habits[i].weight *= fading;
    }
    mix->next_review = mix->seen + (uint64_t)pause;
    if (drift > DRIFT)
        publish(mix);
}

void mix_see(struct mix *mix, const struct pod *pod)
{
    if (!pod->n_requests || pod->fault)
        return;
    for (size_t i = 0; i < pod->n_requests && i < MOST_REQUESTS; i++)
        count_request(mix, pod, &pod->requests[i]);
    if (++mix->seen >= mix->next_review)
        review(mix);
}

uint8_t mix_model(struct mix *mix, const struct card *card)
{
    uint8_t model = 0;
    while (model < mix->models.count && !streq(mix->models.items[model], card->type))
        model++;
    if (model == mix->models.count && model < MAX_MODELS) {
        strings_add(&mix->models, card->type);
        mix->models_memory += card->memory;
        if (mix->n_habits)
            publish(mix);
    }
    return model;
}

void mix_done(struct mix *mix)
{
    for (size_t i = 0; i < mix->n_habits; i++)
        habit_done(&mix->habits[i]);
    free(mix->habits);
    strings_done(&mix->models);
    *mix = (struct mix){0};
}
