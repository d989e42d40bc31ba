/*
 * A pod that idle slices can serve is given those. The others are served card by card, the fullest
 * first, so that empty cards stay whole. A pod that no single card can hold is spread over a
 * node's.
 */
#include "plan/partition.h"

#include "plan/carve.h"
#include "plan/fit.h"

/* The pods that want the same slices and are not served yet, the most urgent first. */
struct queue_of_kind {
    struct need needs[MAX_NEEDS];
    size_t n_needs;
    int n_slices;
    bool no_idle_slices; /* no node has enough of them, whatever the pod */
    struct waiter {
        struct entry **place; /* in the caller's list */
        struct waiter *next;
    } * first, *last;
};

struct board {
    struct draft *draft;
    const struct layout *card;
    struct layout *slices;
    double room;
    int64_t space; /* MiB for MPS, else positions */
    bool troubled;
};

struct planner {
    struct draft *drafts;
    size_t n_drafts;
    struct board *boards; /* of the drafts that may change */
    size_t n_boards;
    struct queue_of_kind *kinds;
    size_t n_kinds;
    struct group *groups;
};

static void copy_cuts(struct layout *to, const struct layout *from)
{
    for (size_t c = 0; c < from->n_cuts; c++)
        layout_add_cut(to, (struct cut){.profile = from->cuts[c].profile,
                                        .start = from->cuts[c].start,
                                        .used = from->cuts[c].used});
}

void draft_start(struct draft *draft, struct node *node, bool frozen)
{
    const struct cutting *cutting = node->offer.cutting;
    *draft = (struct draft){node, frozen, .spare = node_spare(node)};
    for (size_t l = 0; l < cutting->layouts.count; l++) {
        const struct layout *card = &cutting->layouts.items[l],
                            *planned = layouts_find(&cutting->plan, card->uuid);
        struct layout *slices = layouts_add(&draft->layouts, (struct layout){.uuid = card->uuid});
        copy_cuts(slices, frozen && planned ? planned : card);
        for (size_t c = 0; c < slices->n_cuts; c++) {
            struct cut *cut = &slices->cuts[c], *real = layout_cut(card, cut->profile, cut->start);
            cut->used = real && real->used;
            cut->used = cut_is_busy(node, card, cut);
        }
        /* After a reboot, the slices of bound pods are yet to be made again. */
        for (size_t c = 0; planned && c < planned->n_cuts; c++) {
            struct cut cut = {.profile = planned->cuts[c].profile, .start = planned->cuts[c].start};
            bool clashes = false;
            for (size_t i = 0; i < slices->n_cuts; i++)
                clashes |= slices->cuts[i].start == cut.start;
            if (!clashes && (cut.used = cut_is_busy(node, card, &cut)))
                layout_add_cut(slices, cut);
        }
    }
}

void draft_done(struct draft *draft)
{
    layouts_done(&draft->layouts);
}

void draft_initialise(struct draft *draft)
{
    const struct cutting *cutting = draft->node->offer.cutting;
    for (size_t l = 0; l < cutting->layouts.count; l++) {
        const struct layout *card = &cutting->layouts.items[l];
        if (!card->healthy || !card->n_profiles || layouts_find(&cutting->plan, card->uuid))
            continue;
        draft->changed = true;
        const struct profile *smallest = card->profiles;
        for (const struct profile *profile = card->profiles;
             profile < card->profiles + card->n_profiles; profile++)
            if (profile->most > smallest->most)
                smallest = profile;
        uint32_t taken = 0;
        struct layout *slices = &draft->layouts.items[l];
        for (int start = 0;
             !card->n_cuts && start < MAX_POSITIONS && slices->n_cuts < (size_t)smallest->most;
             start++) {
            if (smallest->starts >> start & 1 && !(profile_positions(smallest, start) & taken)) {
                layout_add_cut(slices, (struct cut){.profile = smallest->name, .start = start});
                taken |= profile_positions(smallest, start);
            }
        }
    }
}

static bool may_use_node(const struct entry *entry, const struct draft *draft)
{
    const struct host *host = &entry->pod->host;
    return entry_may_run_on(entry, draft->node) && host->cpu <= draft->spare.cpu &&
           host->memory <= draft->spare.memory;
}

static bool may_use_card(const struct entry *entry, const struct layout *card)
{
    return card->healthy &&
           card_wanted(card->type ? card->type : "", card->uuid, entry->pod->wishes) == CARD_FITS;
}

static void serve(struct draft *draft, struct entry **place)
{
    draft->spare.cpu -= (*place)->pod->host.cpu;
    draft->spare.memory -= (*place)->pod->host.memory;
    *place = NULL;
}

/* NULL for a pod that wants anything but slices. */
static struct queue_of_kind *kind_of(struct planner *planner, const struct pod *pod)
{
    struct queue_of_kind kind = {0};
    for (size_t i = 0; pod->n_units && i < pod->tallies.count; i++) {
        const char *profile = resource_profile(pod->tallies.items[i].resource);
        if (profile && (kind.n_needs == MAX_NEEDS ||
                        pod->tallies.items[i].count > MAX_CARDS * (int64_t)MAX_CUTS))
            return NULL;
        if (profile) {
            kind.needs[kind.n_needs++] = (struct need){profile, (int)pod->tallies.items[i].count};
            kind.n_slices += (int)pod->tallies.items[i].count;
        }
    }
    for (size_t k = 0; k < planner->n_kinds; k++) {
        const struct queue_of_kind *other = &planner->kinds[k];
        bool same = other->n_needs == kind.n_needs;
        for (size_t n = 0; same && n < kind.n_needs; n++)
            same = other->needs[n].count == kind.needs[n].count &&
                   streq(other->needs[n].profile, kind.needs[n].profile);
        if (same)
            return &planner->kinds[k];
    }
    return kind.n_needs ? memcpy(APPEND(planner->kinds, planner->n_kinds), &kind, sizeof kind)
                        : NULL;
}

/* Counts the node's idle slices of a profile, up to the need, and marks them if `take`. */
static int find_idle(struct draft *draft, const struct entry *entry, struct need need, bool take)
{
    int found = 0;
    for (size_t l = 0; l < draft->layouts.count; l++) {
        const struct layout *card = &draft->node->offer.cutting->layouts.items[l],
                            *slices = &draft->layouts.items[l];
        for (size_t c = 0; c < slices->n_cuts && found < need.count; c++) {
            struct cut *cut = &slices->cuts[c];
            if (!cut->used && streq(cut->profile, need.profile) &&
                (!entry || may_use_card(entry, card))) {
                cut->used = take;
                found++;
            }
        }
    }
    return found;
}

static bool has_idle(struct draft *draft, const struct entry *entry,
                     const struct queue_of_kind *kind)
{
    for (size_t n = 0; n < kind->n_needs; n++)
        if (find_idle(draft, entry, kind->needs[n], false) < kind->needs[n].count)
            return false;
    return true;
}

/* Carving leaves no new slice idle, so what is lacking once is lacking for good. */
static struct draft *draft_with_idle(struct planner *planner, const struct entry *entry,
                                     struct queue_of_kind *kind)
{
    bool some = false;
    for (size_t d = 0; d < planner->n_drafts && !kind->no_idle_slices; d++) {
        struct draft *draft = &planner->drafts[d];
        bool allowed = may_use_node(entry, draft);
        if ((allowed || !some) && has_idle(draft, NULL, kind)) {
            some = true;
            if (allowed && has_idle(draft, entry, kind))
                return draft;
        }
    }
    kind->no_idle_slices = !some;
    return NULL;
}

/* The first pods of the kind that may use the card. Those served are dropped on the way. */
static bool fill_group(struct group *group, struct queue_of_kind *kind, const struct board *board)
{
    size_t most = board->card->mps ? MAX_CUTS : MAX_POSITIONS;
    group->n_members = 0;
    while (kind->first && !*kind->first->place)
        kind->first = kind->first->next;
    for (struct waiter *waiter = kind->first; waiter && group->n_members < most;
         waiter = waiter->next) {
        const struct entry *entry = *waiter->place;
        if (entry && may_use_node(entry, board->draft) && may_use_card(entry, board->card))
            group->members[group->n_members++] =
                (struct member){entry->pod->priority, entry->pod->host, waiter->place};
    }
    memcpy(group->needs, kind->needs, kind->n_needs * sizeof *kind->needs);
    group->n_needs = kind->n_needs;
    return group->n_members;
}

static bool could_hold(const struct board *board, const struct queue_of_kind *kind)
{
    int64_t space = board->space;
    for (size_t n = 0; n < kind->n_needs; n++) {
        const struct profile *profile = layout_profile(board->card, kind->needs[n].profile);
        int64_t each = board->card->mps ? mps_memory(kind->needs[n].profile)
                       : profile        ? profile->size
                                        : 0;
        space -= each * kind->needs[n].count;
        if (!each || space < 0 || (profile && kind->needs[n].count > profile->most))
            return false;
    }
    return true;
}

static void serve_on_card(struct planner *planner, struct board *board)
{
    size_t n_groups = 0;
    for (size_t k = 0; k < planner->n_kinds && n_groups < MAX_GROUPS; k++)
        n_groups += planner->kinds[k].first && could_hold(board, &planner->kinds[k]) &&
                    fill_group(&planner->groups[n_groups], &planner->kinds[k], board);
    if (!n_groups ||
        !carve(board->card, board->slices, planner->groups, n_groups, board->draft->spare))
        return;
    for (size_t g = 0; g < n_groups; g++)
        for (size_t m = 0; m < planner->groups[g].served; m++)
            serve(board->draft, planner->groups[g].members[m].owner);
}

/* Carves one slice at a time, the largest first, from a copy that is kept only if all fit. */
static bool spread(struct draft *draft, const struct entry *entry, const struct queue_of_kind *kind,
                   bool keep)
{
    AUTO(layouts) trial = {0};
    const struct layouts *cards = &draft->node->offer.cutting->layouts;
    for (size_t l = 0; l < cards->count; l++)
        copy_cuts(layouts_add(&trial, draft->layouts.items[l]), &draft->layouts.items[l]);
    int left[MAX_NEEDS], n_left = kind->n_slices;
    for (size_t n = 0; n < kind->n_needs; n++)
        left[n] = kind->needs[n].count;
    for (int size = MAX_POSITIONS; size >= 0; size--) {
        for (size_t l = 0; l < cards->count; l++) {
            for (size_t n = 0; n < kind->n_needs && may_use_card(entry, &cards->items[l]); n++) {
                const struct profile *profile =
                    layout_profile(&cards->items[l], kind->needs[n].profile);
                if ((profile ? profile->size : 0) != size)
                    continue;
                struct group group = {{{kind->needs[n].profile, 1}},
                                      1,
                                      .n_members = (size_t)min64(left[n], MAX_CUTS)};
                carve(&cards->items[l], &trial.items[l], &group, 1, (struct host){0});
                left[n] -= (int)group.served;
                n_left -= (int)group.served;
            }
        }
    }
    if (keep && !n_left) {
        struct layouts old = draft->layouts;
        for (size_t l = 0; l < cards->count; l++) { /* the boards point into the draft's array */
            struct layout card = old.items[l];
            old.items[l] = trial.items[l];
            trial.items[l] = card;
        }
    }
    return !n_left;
}

static struct draft *draft_to_spread_on(const struct planner *planner, const struct entry *entry,
                                        const struct queue_of_kind *kind)
{
    for (size_t d = 0; d < planner->n_drafts && kind->n_slices > 1; d++) {
        struct draft *draft = &planner->drafts[d];
        if (!draft->frozen && draft->layouts.count > 1 && may_use_node(entry, draft) &&
            spread(draft, entry, kind, false))
            return draft;
    }
    return NULL;
}

/* Whether a pod of the same kind has no node or card that `other` lacks. */
static bool has_no_more_choice(const struct entry *entry, const struct entry *other)
{
    const struct wishes *wishes = other->pod->wishes;
    bool within = entry->n_allowed_words <= other->n_allowed_words &&
                  entry->pod->host.cpu >= other->pod->host.cpu &&
                  entry->pod->host.memory >= other->pod->host.memory &&
                  !(wishes->types.count + wishes->not_types.count + wishes->uuids.count +
                    wishes->not_uuids.count);
    for (size_t i = 0; within && i < entry->n_allowed_words; i++)
        within = !(entry->allowed[i] & ~other->allowed[i]);
    return within;
}

/* Serves the queued pods as far as it can. Room only shrinks, so the rest are given up. */
static void serve_queued(struct planner *planner)
{
    for (size_t b = 0; b < planner->n_boards; b++)
        serve_on_card(planner, &planner->boards[b]);
    for (struct queue_of_kind *kind = planner->kinds;
         kind && kind < planner->kinds + planner->n_kinds; kind++) {
        const struct entry *failed = NULL; /* trying every node is dear */
        for (struct waiter *waiter = kind->first; waiter; waiter = waiter->next) {
            const struct entry *entry = *waiter->place;
            if (!entry || (failed && has_no_more_choice(entry, failed)))
                continue;
            struct draft *draft = draft_to_spread_on(planner, entry, kind);
            if (draft && spread(draft, entry, kind, true))
                serve(draft, waiter->place);
            else
                failed = entry;
        }
        kind->first = NULL;
    }
}

static int fullest_first(const void *left, const void *right)
{
    const struct board *a = left, *b = right;
    if (a->troubled != b->troubled)
        return a->troubled ? 1 : -1;
    if (a->room != b->room)
        return a->room < b->room ? -1 : 1;
    int order = strcmp(a->draft->node->name, b->draft->node->name);
    return order ? order : a->card->index - b->card->index;
}

static void list_boards(struct planner *planner)
{
    for (struct draft *draft = planner->drafts; draft < planner->drafts + planner->n_drafts;
         draft++) {
        for (size_t l = 0; !draft->frozen && l < draft->layouts.count; l++) {
            struct board board = {draft, &draft->node->offer.cutting->layouts.items[l],
                                  .slices = &draft->layouts.items[l]};
            board.troubled = draft->troubled && strings_has(draft->troubled, board.card->uuid);
            uint32_t taken = 0;
            int64_t memory = board.card->memory;
            for (size_t c = 0; c < board.slices->n_cuts; c++) {
                if (board.slices->cuts[c].used) {
                    taken |= cut_positions(board.card, &board.slices->cuts[c]);
                    memory -= mps_memory(board.slices->cuts[c].profile);
                }
            }
            board.room = board.card->mps ? (double)memory : carve_room(board.card, taken);
            board.space = board.card->mps ? memory : MAX_POSITIONS;
            if (board.room > 0)
                *APPEND(planner->boards, planner->n_boards) = board;
        }
    }
    if (planner->n_boards)
        qsort(planner->boards, planner->n_boards, sizeof *planner->boards, fullest_first);
}

static bool differs(const struct draft *draft)
{
    for (size_t l = 0; l < draft->layouts.count; l++) {
        const struct layout *card = &draft->node->offer.cutting->layouts.items[l],
                            *slices = &draft->layouts.items[l];
        for (size_t c = 0; c < slices->n_cuts; c++)
            if (!layout_cut(card, slices->cuts[c].profile, slices->cuts[c].start) &&
                !cut_is_busy(draft->node, card,
                             &(struct cut){.profile = slices->cuts[c].profile,
                                           .start = slices->cuts[c].start}))
                return true;
    }
    return false;
}

void partition_plan(struct draft *drafts, size_t n_drafts, struct entry **waiting, size_t n_waiting)
{
    AUTO_FREE struct waiter *waiters = xcalloc(n_waiting, sizeof *waiters);
    AUTO_FREE struct group *groups = xcalloc(MAX_GROUPS, sizeof *groups);
    struct planner planner = {drafts, n_drafts, .groups = groups};
    list_boards(&planner);
    /* The highest priority among the queued pods, and among those of them that want several slices.
     */
    int64_t queued = INT64_MIN, queued_wide = INT64_MIN;
    for (size_t w = 0; w < n_waiting; w++) {
        const struct entry *entry = waiting[w];
        struct queue_of_kind *kind = entry ? kind_of(&planner, entry->pod) : NULL;
        if (!kind)
            continue;
        /* Before a pod takes idle slices, or space that a spread pod needs, its betters go first.
         */
        struct draft *draft = draft_with_idle(&planner, entry, kind);
        if ((draft ? queued : queued_wide) > entry->pod->priority) {
            serve_queued(&planner);
            queued = queued_wide = INT64_MIN;
            draft = draft_with_idle(&planner, entry, kind);
        }
        if (draft) {
            for (size_t n = 0; n < kind->n_needs; n++)
                find_idle(draft, entry, kind->needs[n], true);
            serve(draft, &waiting[w]);
            continue;
        }
        waiters[w].place = &waiting[w];
        *(kind->first ? &kind->last->next : &kind->first) = &waiters[w];
        kind->last = &waiters[w];
        queued = max64(queued, entry->pod->priority);
        if (kind->n_slices > 1 && planner.n_boards > 1)
            queued_wide = max64(queued_wide, entry->pod->priority);
    }
    serve_queued(&planner);
    for (size_t d = 0; d < n_drafts; d++)
        drafts[d].changed |= !drafts[d].frozen && differs(&drafts[d]);
    free(planner.boards);
    free(planner.kinds);
}

static bool gives_enough(const struct layout *card, const struct profile *profile,
                         const struct request *request)
{
    int32_t memory = 0, compute = 0;
    for (size_t p = 0; p < card->n_profiles; p++) {
        memory = (int32_t)max64(memory, card->profiles[p].memory);
        compute = (int32_t)max64(compute, card->profiles[p].compute);
    }
    return profile->memory >= request_memory(request, memory) &&
           profile->compute * 100 >= request->cores * compute;
}

const char *partition_profile_for(const struct node *const *nodes, size_t n_nodes,
                                  const struct request *request, const struct wishes *wishes)
{
    AUTO_FREE const struct layout **models = NULL; /* one card of each type */
    size_t n_models = 0;
    for (size_t n = 0; n < n_nodes; n++) {
        const struct node *node = nodes[n];
        for (size_t l = 0; node->offer.cutting && l < node->offer.cutting->layouts.count; l++) {
            const struct layout *card = &node->offer.cutting->layouts.items[l];
            bool known = !card->n_profiles || n_models == MAX_MODELS;
            for (size_t m = 0; m < n_models && !known; m++)
                known = streq(models[m]->type, card->type);
            if (!known &&
                card_wanted(card->type ? card->type : "", card->uuid, wishes) == CARD_FITS)
                *APPEND(models, n_models) = card;
        }
    }
    const struct profile *best = NULL;
    for (size_t m = 0; m < n_models; m++) {
        for (const struct profile *next = models[m]->profiles;
             next < models[m]->profiles + models[m]->n_profiles; next++) {
            bool enough = true;
            for (size_t other = 0; other < n_models; other++) {
                const struct profile *namesake = layout_profile(models[other], next->name);
                enough &= !namesake || gives_enough(models[other], namesake, request);
            }
            /* Of those that are alike, the plain one can be had most often. */
            if (enough &&
                (!best || (next->memory != best->memory     ? next->memory < best->memory
                           : next->compute != best->compute ? next->compute < best->compute
                                                            : next->most > best->most)))
                best = next;
        }
    }
    return best ? best->name : NULL;
}
