#include "agent/slices/verdict.h"

#include <inttypes.h>

static int check_mps(const struct layout *card, const struct layout *wanted, struct error *err)
{
    int64_t memory = 0;
    for (size_t i = 0; i < wanted->n_cuts; i++) {
        if (!mps_memory(wanted->cuts[i].profile))
            return error_set(err, "%s is no MPS slice", wanted->cuts[i].profile);
        memory += mps_memory(wanted->cuts[i].profile);
    }
    if (memory > card->memory || wanted->n_cuts > (size_t)card->most)
        return error_set(err, "%zu slices of %" PRId64 " MiB in all, where %d and %d MiB fit",
                         wanted->n_cuts, memory, card->most, card->memory);
    return 0;
}

int verdict_check(const struct layout *card, const struct layout *wanted, struct error *err)
{
    if (card->mps)
        return check_mps(card, wanted, err);
    uint32_t covered = 0;
    int32_t counts[MAX_PROFILES] = {0};
    for (size_t i = 0; i < wanted->n_cuts; i++) {
        const struct cut *cut = &wanted->cuts[i];
        const struct profile *profile = layout_profile(card, cut->profile);
        if (!profile)
            return error_set(err, "it has no profile %s", cut->profile);
        if (cut->start >= MAX_POSITIONS || !(profile->starts >> cut->start & 1))
            return error_set(err, "a %s cannot start at %d", cut->profile, cut->start);
        if (covered & profile_positions(profile, cut->start))
            return error_set(err, "the %s at %d overlaps another slice", cut->profile, cut->start);
        if (++counts[profile - card->profiles] > profile->most)
            return error_set(err, "it holds at most %d of %s", profile->most, cut->profile);
        covered |= profile_positions(profile, cut->start);
    }
    return 0;
}

struct verdict verdict_of(const struct layout *card, const struct layout *wanted, uint64_t taken)
{
    struct verdict verdict = {0};
    size_t kept = 0;
    for (size_t i = 0; i < card->n_cuts; i++) {
        const struct cut *cut = &card->cuts[i];
        if (layout_cut(wanted, cut->profile, cut->start) &&
            (card->mps || cut->uuid || taken & start_bit(cut)))
            kept++;
        else
            verdict.doomed |= start_bit(cut);
    }
    verdict.creates = kept < wanted->n_cuts;
    return verdict;
}
