#include "features/partition/plan/smallest_profile.h"

#include "features/partition/model/state.h"
#include "vendor/nvidia/public/mig_allowlist.h"

/* One MIG card of each type. */
struct mig_models {
    const struct geometry *cards[MAX_MODELS];
    size_t count;
};

static bool has_model(const struct mig_models *models, const char *type)
{
    for (size_t i = 0; i < models->count; i++)
        if (streq(models->cards[i]->type, type))
            return true;
    return false;
}

static void add_models(struct mig_models *models, const struct node *node,
                       const struct constraints *constraints)
{
    const struct geometry *card;
    for (size_t i = 0; models->count < MAX_MODELS && (card = node_any_geometry(node, i)); i++) {
        if (card->n_profiles && !has_model(models, card->type) &&
            geometry_is_wanted(card, constraints))
            models->cards[models->count++] = card;
    }
}

/* A request's percentages are of the whole card, which is as large as its largest profile. */
static bool gives_enough(const struct geometry *card, const struct mig_profile *profile,
                         const struct request *request)
{
    int32_t memory = 0, compute = 0;
    for (size_t i = 0; i < card->n_profiles; i++) {
        memory = (int32_t)max64(memory, card->profiles[i].memory);
        compute = (int32_t)max64(compute, card->profiles[i].compute);
    }
    return profile->memory >= request_memory(request, memory) &&
           profile->compute * 100 >= request->cores * compute;
}

static bool gives_enough_on_all(const struct mig_models *models, const char *name,
                                const struct request *request)
{
    for (size_t i = 0; i < models->count; i++) {
        const struct mig_profile *profile = geometry_profile(models->cards[i], name);
        if (profile && !gives_enough(models->cards[i], profile, request))
            return false;
    }
    return true;
}

/* Of two profiles of the same size, the plain one can be had more often on a card. */
static bool is_smaller(const struct mig_profile *a, const struct mig_profile *b)
{
    if (a->memory != b->memory)
        return a->memory < b->memory;
    if (a->compute != b->compute)
        return a->compute < b->compute;
    return a->most > b->most;
}

const char *partition_profile_for(const struct node *const *nodes, size_t n_nodes,
                                  const struct request *request,
                                  const struct constraints *constraints, const json_t *allowlist)
{
    struct mig_models models = {0};
    for (size_t i = 0; i < n_nodes; i++)
        add_models(&models, nodes[i], constraints);
    const struct mig_profile *best = NULL;
    for (size_t i = 0; i < models.count; i++) {
        for (size_t p = 0; p < models.cards[i]->n_profiles; p++) {
            const struct mig_profile *next = &models.cards[i]->profiles[p];
            if (mig_allowlist_allows(allowlist, models.cards[i], next) &&
                gives_enough_on_all(&models, next->name, request) &&
                (!best || is_smaller(next, best)))
                best = next;
        }
    }
    if (!best)
        return NULL;
    return best->name;
}
