#include "plan/fit.h"

#include "model/names.h"
#include "plan/fit_units.h"
#include "plan/order.h"
#include "plan/waste.h"

/* Picks of a card that one search may undo and make again. */
enum { SEARCH_STEPS = 2000 };

static const char *const refusal_names[N_CARD_REFUSALS] = {
    [CARD_NOT_HEALTHY] = "CardNotHealth",
    [CARD_CORDONED] = "CardCordoned",
    [CARD_TYPE_MISMATCH] = "CardTypeMismatch",
    [CARD_UUID_MISMATCH] = "CardUuidMismatch",
    [CARD_NO_SLOT] = "CardTimeSlicingExhausted",
    [CARD_EXCLUSIVE] = "ExclusiveDeviceAllocateConflict",
    [CARD_OVER_QUOTA] = "ResourceQuotaNotFit",
    [CARD_NO_MEMORY] = "CardInsufficientMemory",
    [CARD_NO_CORES] = "CardInsufficientCore",
    [CARD_CORES_EXHAUSTED] = "CardComputeUnitsExhausted",
    [CARD_TOO_FEW] = "AllocatedCardsInsufficientRequest",
    [CARD_OTHER_NUMA] = "NumaNotFit",
};

struct pick {
    const struct request *request;
    const struct card *card;
    int32_t cores;
};

/* Lasting containers are placed first; then each init container, beside the sidecars before it. */
struct search {
    const struct offer *offer;
    const struct pod *pod;
    struct load allowance;
    bool borrow;
    struct pick *picks;
    size_t n_picks;
    int steps_left;
    struct refusal *why; /* NULL once the first failure is written down */

    const struct outlook *outlook;
    struct host spare;     /* with the pod on the node */
    struct survey *survey; /* of the node without the pod; made when first needed */
};

enum card_refusal card_wanted(const char *type, const char *uuid, const struct wishes *wishes)
{
    if (!type_is_wanted(type, &wishes->types, &wishes->not_types))
        return CARD_TYPE_MISMATCH;
    if ((wishes->uuids.count && !strings_has(&wishes->uuids, uuid)) ||
        strings_has(&wishes->not_uuids, uuid))
        return CARD_UUID_MISMATCH;
    return CARD_FITS;
}

static enum card_refusal check_kind(const struct card *card, const struct wishes *wishes)
{
    if (!card->healthy)
        return CARD_NOT_HEALTHY;
    if (card->cordoned)
        return CARD_CORDONED;
    if (!streq(card->mode, MODE_SHARED) ||
        (wishes->mode && *wishes->mode && !strstr(wishes->mode, card->mode)))
        return CARD_TYPE_MISMATCH;
    return card_wanted(card->type, card->uuid, wishes);
}

static enum card_refusal check_room(const struct search *search, const struct card *card,
                                    struct load used, const struct request *request)
{
    if (used.slots >= card->slots)
        return CARD_NO_SLOT;
    if (search->pod->wishes->alone && used.slots)
        return CARD_EXCLUSIVE;
    if (card_free_memory(card, used) < request_memory(request, card->memory))
        return CARD_NO_MEMORY;
    if (search->borrow)
        return search->offer->served && (card->idle || !used.cores) ? CARD_FITS : CARD_NO_CORES;
    if (card->cores - used.cores < request->cores)
        return CARD_NO_CORES;
    if (card->cores == 100 && request->cores == 100 && used.slots > card->loans)
        return CARD_EXCLUSIVE;
    if (card->cores && used.cores == card->cores && !request->cores)
        return CARD_CORES_EXHAUSTED;
    return CARD_FITS;
}

static struct pick pick_of(const struct search *search, const struct request *request,
                           const struct card *card)
{
    return (struct pick){request, card, search->borrow ? 0 : request->cores};
}

static struct load pick_load(const struct pick *pick)
{
    return (struct load){1, request_memory(pick->request, pick->card->memory), pick->cores};
}

static bool run_together(const struct request *placed, const struct request *request)
{
    if (request->kind != CONTAINER_INIT)
        return true;
    return placed->kind == CONTAINER_SIDECAR && placed->position < request->position;
}

/* Whether the pod stays within its quota if the request takes `count` more cards like this one. */
static bool within_quota(const struct search *search, const struct pick *next, int64_t count)
{
    struct load one = pick_load(next), sum = {count, one.memory * count, one.cores * count};
    for (const struct pick *pick = search->picks; pick < search->picks + search->n_picks; pick++)
        if (pick->request == next->request || run_together(pick->request, next->request))
            load_add(&sum, pick_load(pick));
    return sum.memory <= search->allowance.memory &&
           (!sum.cores || sum.cores <= search->allowance.cores);
}

static struct survey *need_survey(const struct search *search)
{
    if (!search->survey->outlook)
        survey_start(search->survey, search->outlook, &search->offer->cards);
    return search->survey;
}

/* What a card holds beside a request, or with no request, once the init containers are done. */
static struct load load_beside(const struct search *search, const struct card *card,
                               const struct request *request)
{
    struct load used = card->used;
    for (const struct pick *pick = search->picks; pick < search->picks + search->n_picks; pick++)
        if (pick->card == card && (request ? run_together(pick->request, request)
                                           : pick->request->kind != CONTAINER_INIT))
            load_add(&used, pick_load(pick));
    return used;
}

/* Puts the picks so far into the survey, or takes them out again. */
static void survey_picks(const struct search *search, const struct request *request, bool in)
{
    for (size_t c = 0; search->n_picks && c < search->offer->cards.count; c++) {
        const struct card *card = &search->offer->cards.items[c];
        struct load with = load_beside(search, card, request);
        if (with.slots != card->used.slots)
            survey_change(search->survey, card, in ? card->used : with, in ? with : card->used);
    }
}

/* Works out the node's waste with each candidate taken. Cards that are alike are weighed once. */
static void weigh(const struct search *search, const struct request *request,
                  struct candidate *candidates, size_t count)
{
    size_t twin[MAX_CARDS], n_kinds = 0;
    for (size_t i = 0; i < count; i++) {
        const struct candidate *other = candidates;
        while (!load_equal(other->before, candidates[i].before) ||
               !cards_alike(other->card, candidates[i].card))
            other++;
        twin[i] = (size_t)(other - candidates);
        n_kinds += twin[i] == i;
    }
    if (n_kinds < 2)
        return;
    const struct survey *survey = need_survey(search);
    survey_picks(search, request, true);
    for (size_t i = 0; i < count; i++) {
        struct candidate *next = &candidates[i];
        next->waste = twin[i] < i ? candidates[twin[i]].waste
                                  : survey_waste_if(survey, search->spare, next->card, next->before,
                                                    next->after) +
                                        waste_in_share(search->outlook, request, next->card);
    }
    survey_picks(search, request, false);
}

/* The cards that can take the request, best first. Says in `why` what stopped the others. */
static size_t rank(const struct search *search, const struct request *request,
                   struct candidate *ranked, struct refusal *why)
{
    const struct wishes *wishes = search->pod->wishes;
    size_t count = 0;
    for (size_t c = 0; c < search->offer->cards.count; c++) {
        struct candidate next = {.card = &search->offer->cards.items[c]};
        struct load used = load_beside(search, next.card, request);
        for (const struct pick *pick = search->picks; pick < search->picks + search->n_picks;
             pick++)
            next.in_pod |= pick->card == next.card && request->kind == CONTAINER_INIT;
        struct pick taken = pick_of(search, request, next.card);
        enum card_refusal refusal = check_kind(next.card, wishes);
        if (refusal == CARD_FITS) {
            why->most_memory = max64(why->most_memory, card_free_memory(next.card, used));
            why->most_cores = max64(why->most_cores, next.card->cores - used.cores);
            refusal = check_room(search, next.card, used, request);
            /* A percentage differs from card to card, so each pick is checked again when made. */
            if (refusal != CARD_NO_SLOT &&
                !within_quota(search, &taken, request->memory ? request->count : 1))
                refusal = CARD_OVER_QUOTA;
        }
        if (refusal != CARD_FITS) {
            why->cards[refusal]++;
            continue;
        }
        next.before = next.after = used;
        load_add(&next.after, pick_load(&taken));
        ranked[count++] = next;
    }
    if (count > (size_t)request->count && strchr((const char *)wishes->keys, KEY_WASTE))
        weigh(search, request, ranked, count);
    order_sort(ranked, count, wishes);
    return count;
}

static bool place_from(struct search *search, size_t turn);

/* Whether an earlier candidate is the same in all that matters to the rest of the pod. */
static bool has_twin_before(const struct candidate *ranked, size_t at)
{
    const struct card *card = ranked[at].card;
    for (const struct candidate *other = ranked; other < ranked + at; other++)
        if (cards_alike(other->card, card) && other->card->numa == card->numa &&
            other->card->loans == card->loans && other->card->idle == card->idle &&
            load_equal(other->card->used, card->used) &&
            load_equal(other->before, ranked[at].before) && other->in_pod == ranked[at].in_pod)
            return true;
    return false;
}

/* Picks `needed` more of the ranked cards in every way, in order, until the rest of the pod fits.
 */
static bool pick_cards(struct search *search, size_t turn, const struct request *request,
                       const struct candidate *ranked, size_t n_ranked, size_t needed)
{
    if (!needed)
        return place_from(search, turn + 1);
    bool bound = search->pod->wishes->one_numa_node && needed < (size_t)request->count;
    for (size_t i = 0; i + needed <= n_ranked && search->steps_left > 0; i++) {
        if (bound && ranked[i].card->numa != search->picks[search->n_picks - 1].card->numa)
            continue;
        struct pick pick = pick_of(search, request, ranked[i].card);
        if (!within_quota(search, &pick, 1) || has_twin_before(ranked, i))
            continue;
        search->picks[search->n_picks++] = pick;
        if (pick_cards(search, turn, request, ranked + i + 1, n_ranked - i - 1, needed - 1))
            return true;
        search->n_picks--;
        search->steps_left--;
    }
    return false;
}

/* The requests are gone through twice; the second round is for the ordinary init containers. */
static bool place_from(struct search *search, size_t turn)
{
    const struct pod *pod = search->pod;
    size_t n = pod->n_requests;
    while (turn < 2 * n && (pod->requests[turn % n].kind == CONTAINER_INIT) != (turn >= n))
        turn++;
    if (turn >= 2 * n)
        return true;
    const struct request *request = &pod->requests[turn % n];
    struct refusal why = {.request = request, .n_cards = (uint8_t)search->offer->cards.count};
    struct candidate ranked[MAX_CARDS];
    size_t needed = (size_t)request->count, passed = rank(search, request, ranked, &why);
    size_t usable =
        pod->wishes->one_numa_node ? order_keep_numa(ranked, passed, request->count) : passed;
    if (usable > needed && pod->wishes->by_links && search->offer->links)
        order_prefer_linked(ranked, usable, needed, search->offer, pod->wishes);
    if (usable >= needed && pick_cards(search, turn, request, ranked, usable, needed))
        return true;
    why.cards[usable >= needed  ? CARD_OVER_QUOTA
              : passed < needed ? CARD_TOO_FEW
                                : CARD_OTHER_NUMA] += (uint8_t)passed;
    if (search->why)
        *MOVE(search->why) = why;
    return false;
}

const char *node_obstacle(const struct node *node, int64_t now)
{
    if (!node || (!node->offer.cards.count && !node->offer.cutting))
        return "node unregistered";
    if (node->offer.served && (node->agent_unready || node->agent_until <= now))
        return "NodeAgentAway";
    return NULL;
}

static void write_grants(const struct search *search, struct grants *grants)
{
    for (size_t r = 0; r < search->pod->n_requests; r++) {
        const struct request *request = &search->pod->requests[r];
        for (const struct pick *pick = search->picks; pick < search->picks + search->n_picks;
             pick++)
            if (pick->request == request)
                grants_add(grants, (struct grant){pick->card->uuid, (int32_t)pick_load(pick).memory,
                                                  pick->cores, request->position, request->kind});
    }
    grants->loan = search->borrow;
}

struct placing placing_of(struct ledger *ledger, const struct entry *entry, int64_t now)
{
    struct load left = space_allowance(ledger_space(ledger, entry->pod->namespace));
    left.memory += left.memory == UNLIMITED ? 0 : entry->charged.memory;
    left.cores += left.cores == UNLIMITED ? 0 : entry->charged.cores;
    return (struct placing){entry->pod, now, left, &ledger->mix.outlook, &ledger->memo, false};
}

bool placing_borrow(struct placing *placing)
{
    if (placing->borrow || !placing->pod->n_requests ||
        placing->pod->classes.labelled_qos != QOS_BE)
        return false;
    return placing->borrow = true;
}

static double waste_growth(const struct search *search, const struct node *node)
{
    double before = survey_waste(need_survey(search), node_spare(node));
    survey_picks(search, NULL, true);
    double after = survey_waste(search->survey, search->spare);
    for (size_t i = 0; i < search->n_picks; i++)
        after += waste_in_share(search->outlook, search->picks[i].request, search->picks[i].card);
    return after - before;
}

bool fit_and_weigh(const struct placing *placing, const struct node *node, struct grants *ret,
                   double *ret_growth, struct refusal *why)
{
    const struct pod *pod = placing->pod;
    if (node && pod->n_units)
        return fit_units(placing, node, ret, ret_growth, why);
    *why = (struct refusal){.whole_node = node_obstacle(node, placing->now)};
    if (node && !pod->n_requests)
        why->whole_node = NULL;
    if (!node || why->whole_node || !tallies_fit(pod, node, why))
        return false;
    size_t total = 0;
    for (size_t r = 0; r < pod->n_requests && !why->whole_node; r++) {
        total += (size_t)pod->requests[r].count;
        if ((size_t)pod->requests[r].count > node->offer.cards.count)
            *why = (struct refusal){"NodeInsufficientDevice", &pod->requests[r],
                                    .n_cards = (uint8_t)node->offer.cards.count};
    }
    if (why->whole_node)
        return false;
    AUTO_FREE struct pick *picks = xcalloc(total, sizeof *picks);
    struct survey survey;
    survey.outlook = NULL; /* the rest is large, and set with it */
    struct host spare = node_spare(node);
    struct search search = {
        .offer = &node->offer,
        .pod = pod,
        .allowance = placing->allowance,
        .borrow = placing->borrow,
        .picks = picks,
        .steps_left = SEARCH_STEPS,
        .why = why,
        .outlook = placing->outlook,
        .spare = {spare.cpu - pod->host.cpu, spare.memory - pod->host.memory},
        .survey = &survey,
    };
    if (!place_from(&search, 0))
        return false;
    /* Kubelet keeps its own count, in which a pod on an unhealthy card still takes a healthy ID. */
    if (total && node->device_ids_used + pod->device_ids > node->offer.device_ids) {
        *why = (struct refusal){.whole_node = "NodeInsufficientAllocatable"};
        return false;
    }
    if (ret)
        write_grants(&search, ret);
    if (ret_growth)
        *ret_growth = waste_growth(&search, node);
    return true;
}

bool fit_pod(const struct placing *placing, const struct node *node, struct grants *ret,
             struct refusal *why)
{
    return fit_and_weigh(placing, node, ret, NULL, why);
}

bool hold_stands(const struct booking *hold, int64_t now)
{
    const struct node *node = hold->node;
    if (!hold->held.count)
        return true;
    if (hold->entry->pod->n_units)
        return units_stand(hold, now);
    if (node_obstacle(node, now) || node->device_ids_used > node->offer.device_ids)
        return false;
    for (size_t i = 0; i < hold->held.count; i++) {
        const struct card *card = cards_find(&node->offer.cards, hold->held.items[i].uuid);
        if (!card || !card->healthy || card->cordoned || card->used.slots > card->slots ||
            card->used.cores > card->cores || card_free_memory(card, card->used) < 0)
            return false;
    }
    return true;
}

static int compare_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char *refusal_text(const struct refusal *refusal)
{
    if (refusal->whole_node)
        return xstrdup(refusal->whole_node);
    char *items[N_CARD_REFUSALS];
    size_t count = 0;
    for (int i = CARD_FITS + 1; i < N_CARD_REFUSALS; i++)
        if (refusal->cards[i])
            items[count++] =
                xprintf("%d/%d %s", refusal->cards[i], refusal->n_cards, refusal_names[i]);
    qsort(items, count, sizeof *items, compare_text);
    struct buf text = {0};
    for (size_t i = 0; i < count; i++) {
        buf_join(&text, ", ", items[i]);
        free(items[i]);
    }
    return buf_take(&text);
}
