/*
 * MIG is searched in full: over how many pods of each group are served, and for each such choice
 * over where its slices start. A card holds seven slices at most, so the choices are few. MPS has
 * no places, so there the smallest pods of each priority go first.
 */
#include "plan/carve.h"

#include <math.h>

/* Only a driver that offers far more than today's could use this up. */
enum { MOST_STEPS = 2000000 };

struct choice {
    size_t served[MAX_GROUPS];
    int32_t priorities[MAX_POSITIONS]; /* of the pods served, highest first */
    size_t n_pods;
    int wanted[MAX_PROFILES], size; /* slices by profile, and the positions that they cover */
    struct host spare;
};

struct placement {
    uint32_t starts[MAX_PROFILES]; /* of the slices that pods get */
    uint32_t doomed;               /* a bit for each idle slice that must go */
    double room;
};

struct search {
    const struct layout *card;
    const struct group *groups;
    size_t n_groups;
    int profiles[MAX_GROUPS][MAX_NEEDS]; /* of each need; -1 if the card has no such one */
    uint32_t fixed;
    int n_fixed[MAX_PROFILES], free_positions;
    struct idle {
        size_t cut;
        int profile, start;
        uint32_t positions;
    } idle[MAX_POSITIONS];
    size_t n_idle;
    int steps_left;

    struct choice best;
    struct placement best_placement, placement;
};

double carve_room(const struct layout *card, uint32_t taken)
{
    double room = 0;
    for (size_t p = 0; p < card->n_profiles; p++) {
        const struct profile *profile = &card->profiles[p];
        int places = 0;
        for (uint32_t starts = profile->starts; starts; starts &= starts - 1)
            places += !(profile_positions(profile, __builtin_ctz(starts)) & taken);
        room += places ? ldexp(places, 3 * (profile->compute + profile->size)) : 0;
    }
    return room;
}

static int compare_choices(const struct choice *a, const struct choice *b)
{
    for (size_t i = 0; i < a->n_pods && i < b->n_pods; i++)
        if (a->priorities[i] != b->priorities[i])
            return a->priorities[i] > b->priorities[i] ? 1 : -1;
    return (a->n_pods > b->n_pods) - (a->n_pods < b->n_pods);
}

/* An idle slice goes if a new one overlaps it, or if its profile would have too many. */
static uint32_t find_doomed(const struct search *search, const struct choice *choice,
                            uint32_t taken)
{
    int kept[MAX_PROFILES] = {0};
    uint32_t doomed = 0;
    for (size_t i = 0; i < search->n_idle; i++) {
        const struct idle *idle = &search->idle[i];
        int p = idle->profile;
        if (p >= 0 && search->placement.starts[p] >> idle->start & 1)
            continue;
        if (idle->positions & taken ||
            (p >= 0 &&
             search->n_fixed[p] + choice->wanted[p] + ++kept[p] > search->card->profiles[p].most))
            doomed |= 1U << i;
    }
    return doomed;
}

static void consider(struct search *search, const struct choice *choice, uint32_t taken)
{
    struct placement *next = &search->placement, *best = &search->best_placement;
    next->doomed = find_doomed(search, choice, taken & ~search->fixed);
    int lead = compare_choices(choice, &search->best);
    lead = lead ? lead : __builtin_popcount(best->doomed) - __builtin_popcount(next->doomed);
    if (lead < 0)
        return;
    next->room = carve_room(search->card, taken);
    if (lead > 0 || next->room > best->room) {
        search->best = *choice;
        *best = *next;
    }
}

/*
 * Places `left` more slices of the profile before `end` at some of `starts`, then the profiles
 * before that. With `all` it considers each way; else it stops at the first.
 */
static bool place(struct search *search, const struct choice *choice, size_t end, int left,
                  uint32_t starts, uint32_t taken, bool all)
{
    while (!left && end > 1) {
        left = choice->wanted[--end - 1];
        starts = search->card->profiles[end - 1].starts;
    }
    if (!left) {
        if (all)
            consider(search, choice, taken);
        return true;
    }
    bool found = false;
    for (; __builtin_popcount(starts) >= left && (all || !found) && search->steps_left-- > 0;
         starts &= starts - 1) {
        int start = __builtin_ctz(starts);
        uint32_t positions = profile_positions(&search->card->profiles[end - 1], start);
        if (positions & taken)
            continue;
        search->placement.starts[end - 1] ^= 1U << start;
        found |=
            place(search, choice, end, left - 1, starts & (starts - 1), taken | positions, all);
        search->placement.starts[end - 1] ^= 1U << start;
    }
    return found;
}

static bool place_choice(struct search *search, const struct choice *choice, bool all)
{
    return place(search, choice, search->card->n_profiles + 1, 0, 0, search->fixed, all);
}

static bool take_host(struct host *spare, struct host wanted)
{
    if (wanted.cpu > spare->cpu || wanted.memory > spare->memory)
        return false;
    *spare = (struct host){spare->cpu - wanted.cpu, spare->memory - wanted.memory};
    return true;
}

/* Adds the group's next pod to the choice, if the card can still hold it all. */
static bool add_pod(struct search *search, struct choice *choice, size_t g)
{
    const struct group *group = &search->groups[g];
    if (choice->served[g] == group->n_members)
        return false;
    const struct member *member = &group->members[choice->served[g]++];
    for (size_t n = 0; n < group->n_needs; n++) {
        int p = search->profiles[g][n];
        if (p < 0)
            return false;
        const struct profile *profile = &search->card->profiles[p];
        choice->wanted[p] += group->needs[n].count;
        choice->size += group->needs[n].count * profile->size;
        if (search->n_fixed[p] + choice->wanted[p] > profile->most ||
            choice->size > search->free_positions)
            return false;
    }
    size_t at = choice->n_pods++;
    for (; at && choice->priorities[at - 1] < member->priority; at--)
        choice->priorities[at] = choice->priorities[at - 1];
    choice->priorities[at] = member->priority;
    return take_host(&choice->spare, member->host) && place_choice(search, choice, false);
}

/* A choice to which a pod can be added is never the best, so only the others are placed in full. */
static void choose(struct search *search, const struct choice *choice, size_t first_group)
{
    bool grew = false;
    for (size_t g = first_group; g < search->n_groups; g++) {
        struct choice more = *choice;
        if (add_pod(search, &more, g)) {
            grew = true;
            choose(search, &more, g);
        }
    }
    if (!grew && choice->n_pods && compare_choices(choice, &search->best) >= 0)
        place_choice(search, choice, true);
}

static int profile_number(const struct layout *card, const char *name)
{
    const struct profile *profile = layout_profile(card, name);
    return profile ? (int)(profile - card->profiles) : -1;
}

static void remove_cut(struct layout *slices, size_t index)
{
    free(slices->cuts[index].profile);
    free(slices->cuts[index].uuid);
    memmove(&slices->cuts[index], &slices->cuts[index + 1],
            (--slices->n_cuts - index) * sizeof *slices->cuts);
}

static void claim_cut(struct layout *slices, const char *profile, int start)
{
    struct cut *cut = layout_cut(slices, profile, start);
    if (cut)
        cut->used = true;
    else
        layout_add_cut(slices,
                       (struct cut){.profile = (char *)profile, .start = start, .used = true});
}

static bool carve_mig(const struct layout *card, struct layout *slices, struct group *groups,
                      size_t n_groups, struct host spare)
{
    struct search search = {card, groups, n_groups, .steps_left = MOST_STEPS};
    uint32_t all = 0;
    for (size_t p = 0; p < card->n_profiles; p++)
        for (uint32_t starts = card->profiles[p].starts; starts; starts &= starts - 1)
            all |= profile_positions(&card->profiles[p], __builtin_ctz(starts));
    for (size_t c = 0; c < slices->n_cuts; c++) {
        const struct cut *cut = &slices->cuts[c];
        int p = profile_number(card, cut->profile);
        if (!cut->used && search.n_idle < MAX_POSITIONS && cut->start < MAX_POSITIONS) {
            search.idle[search.n_idle++] =
                (struct idle){c, p, cut->start, cut_positions(card, cut)};
            continue;
        }
        search.fixed |= cut_positions(card, cut);
        if (p >= 0)
            search.n_fixed[p]++;
    }
    search.free_positions = __builtin_popcount(all & ~search.fixed);
    for (size_t g = 0; g < n_groups; g++)
        for (size_t n = 0; n < groups[g].n_needs; n++)
            search.profiles[g][n] = profile_number(card, groups[g].needs[n].profile);
    choose(&search, &(struct choice){.spare = spare}, 0);

    for (size_t i = search.n_idle; i-- > 0;)
        if (search.best_placement.doomed >> i & 1)
            remove_cut(slices, search.idle[i].cut);
    for (size_t p = 0; p < card->n_profiles; p++)
        for (uint32_t starts = search.best_placement.starts[p]; starts; starts &= starts - 1)
            claim_cut(slices, card->profiles[p].name, __builtin_ctz(starts));
    for (size_t g = 0; g < n_groups; g++)
        groups[g].served = search.best.served[g];
    return search.best.n_pods;
}

struct amount {
    int64_t memory, count;
};

static struct amount amount_of_group(const struct group *group)
{
    struct amount sum = {0};
    for (size_t n = 0; n < group->n_needs; n++) {
        int64_t memory = mps_memory(group->needs[n].profile);
        sum.memory += group->needs[n].count * (memory ? memory : INT32_MAX);
        sum.count += group->needs[n].count;
    }
    return sum;
}

static struct amount amount_left(const struct layout *card, const struct layout *slices,
                                 bool idle_too)
{
    struct amount left = {card->memory, card->most};
    for (size_t c = 0; c < slices->n_cuts; c++)
        if (slices->cuts[c].used || idle_too)
            left =
                (struct amount){left.memory - mps_memory(slices->cuts[c].profile), left.count - 1};
    return left;
}

/* Of that profile, or with none the largest. */
static struct cut *find_idle(const struct layout *slices, const char *profile)
{
    struct cut *found = NULL;
    for (size_t c = 0; c < slices->n_cuts; c++) {
        struct cut *cut = &slices->cuts[c];
        if (!cut->used && (!profile || streq(cut->profile, profile)) &&
            (!found || mps_memory(cut->profile) > mps_memory(found->profile)))
            found = cut;
    }
    return found;
}

/* The group whose next pod is the most urgent, and of those the smallest, that still fits. */
static struct group *next_for_mps(struct group *groups, size_t n_groups, struct amount left,
                                  struct host spare)
{
    struct group *best = NULL;
    for (struct group *group = groups; group < groups + n_groups; group++) {
        struct amount amount = amount_of_group(group);
        struct host rest = spare;
        if (group->served == group->n_members || amount.memory > left.memory ||
            amount.count > left.count || !take_host(&rest, group->members[group->served].host))
            continue;
        int64_t lead = best ? (int64_t)group->members[group->served].priority -
                                  best->members[best->served].priority
                            : 1;
        if (lead > 0 || (lead == 0 && amount.memory < amount_of_group(best).memory))
            best = group;
    }
    return best;
}

static bool carve_mps(const struct layout *card, struct layout *slices, struct group *groups,
                      size_t n_groups, struct host spare)
{
    enum { UNNUMBERED = -1 };
    bool served = false;
    for (struct group *group;
         (group = next_for_mps(groups, n_groups, amount_left(card, slices, false), spare));) {
        served = take_host(&spare, group->members[group->served++].host);
        for (const struct need *need = group->needs; need < group->needs + group->n_needs; need++) {
            for (int i = 0; i < need->count; i++) {
                struct cut *idle = find_idle(slices, need->profile);
                if (idle)
                    idle->used = true;
                else
                    layout_add_cut(slices, (struct cut){.profile = (char *)need->profile,
                                                        .start = UNNUMBERED,
                                                        .used = true});
            }
        }
    }
    for (struct amount left;
         served && (left = amount_left(card, slices, true), left.memory < 0 || left.count < 0);)
        remove_cut(slices, (size_t)(find_idle(slices, NULL) - slices->cuts));
    uint64_t numbers = 0;
    for (size_t c = 0; c < slices->n_cuts; c++) { /* the new ones come last */
        if (slices->cuts[c].start == UNNUMBERED)
            slices->cuts[c].start = __builtin_ctzll(~numbers);
        numbers |= UINT64_C(1) << slices->cuts[c].start;
    }
    return served;
}

bool carve(const struct layout *card, struct layout *slices, struct group *groups, size_t n_groups,
           struct host spare)
{
    for (size_t g = 0; g < n_groups; g++)
        groups[g].served = 0;
    return (card->mps ? carve_mps : carve_mig)(card, slices, groups, n_groups, spare);
}
