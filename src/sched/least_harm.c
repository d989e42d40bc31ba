#include "sched/least_harm.h"

#include "sched/fit.h"
#include "sched/node_faults.h"
#include "sched/victims.h"

#define IMPOSSIBLE INT64_MAX

/* One card that a request could use, and by how much it is too full. */
struct card_shortage {
    const struct card_holding *first, *end;
    struct device_amounts lacking;
};

/* The holdings of a node that the pod might evict, by card, and then the least important first. */
struct evictable_holdings {
    struct card_holding *items;
    size_t count;
    struct victim_rank least; /* of those that do not go anyway */
};

static bool is_covered(struct device_amounts lacking)
{
    return lacking.slots <= 0 && lacking.memory <= 0 && lacking.cores <= 0;
}

static struct device_amounts less_holding(struct device_amounts lacking,
                                          const struct card_holding *holding)
{
    return (struct device_amounts){lacking.slots - holding->slots, lacking.memory - holding->memory,
                                   lacking.cores - holding->cores};
}

/* The importance up to which the card's pods must go, or IMPOSSIBLE. */
static int64_t importance_needed(const struct card_shortage *shortage)
{
    struct device_amounts lacking = shortage->lacking;
    int64_t importance = GOES_ANYWAY;
    for (const struct card_holding *each = shortage->first; !is_covered(lacking); each++) {
        if (each == shortage->end)
            return IMPOSSIBLE;
        lacking = less_holding(lacking, each);
        importance = each->importance;
    }
    return importance;
}

/* Some amounts of one resource. */
struct amounts_range {
    int64_t count, sum, least, most;
};

static void range_add(struct amounts_range *range, int64_t amount)
{
    if (!amount)
        return;
    if (!range->count++ || amount < range->least)
        range->least = amount;
    range->most = max64(range->most, amount);
    range->sum += amount;
}

static int64_t divide_up(int64_t amount, int64_t divisor)
{
    return (amount + divisor - 1) / divisor;
}

/* So many of the largest are needed; and only so many of the smallest can be left out. */
static int64_t fewest_to_cover(const struct amounts_range *range, int64_t lacking)
{
    if (lacking <= 0 || !range->count)
        return 0;
    return max64(divide_up(lacking, range->most),
                 range->count - (range->sum - lacking) / range->least);
}

/* At least so many must be evicted, if pods up to this importance suffice. */
static int64_t evictions_needed(const struct card_shortage *shortage, int64_t importance)
{
    struct device_amounts lacking = shortage->lacking;
    struct amounts_range slots = {0}, memory = {0}, cores = {0};
    for (const struct card_holding *each = shortage->first;
         each < shortage->end && each->importance <= importance; each++) {
        if (each->goes_anyway) {
            lacking = less_holding(lacking, each);
            continue;
        }
        range_add(&slots, each->slots);
        range_add(&memory, each->memory);
        range_add(&cores, each->cores);
    }
    return max64(
        fewest_to_cover(&slots, lacking.slots),
        max64(fewest_to_cover(&memory, lacking.memory), fewest_to_cover(&cores, lacking.cores)));
}

static struct device_amounts lacking_on(const struct cycle *cycle, const struct request *request,
                                        const struct device *card)
{
    struct device_amounts used = card->used;
    struct device_amounts lacking = {used.slots + 1 - card->slots,
                                     device_request_memory(card, request) -
                                         device_free_memory(card, used),
                                     used.cores + request->cores - card->cores};
    if (cycle->pod->constraints->alone)
        lacking.slots = max64(lacking.slots, used.slots);
    if (!request->cores && card->cores && used.cores == card->cores)
        lacking.cores = 1;
    else if (request->cores == 100 && card->cores == 100)
        lacking.slots = max64(lacking.slots, used.slots - card->n_revocable);
    return lacking;
}

/* Whether the card would do if it were empty. Evictions free no quota. */
static bool may_ever_use(const struct cycle *cycle, const struct request *request,
                         const struct device *card)
{
    struct device_amounts limit = cycle->terms.limit;
    return card->healthy && !card->cordoned && !card->mode &&
           card_range_has(cycle->terms.cards, card->memory) &&
           device_request_memory(card, request) <= limit.memory &&
           (!request->cores || (int64_t)request->cores * request->count <= limit.cores) &&
           card_wanted(card->type, card->uuid, cycle->pod->constraints) == CARD_FITS;
}

static void insert_sorted(int64_t *values, size_t *count, int64_t value)
{
    size_t at = (*count)++;
    for (; at > 0 && values[at - 1] > value; at--)
        values[at] = values[at - 1];
    values[at] = value;
}

static bool least_harm_of_request(const struct cycle *cycle, const struct node *node,
                                  const struct evictable_holdings *holdings,
                                  const struct request *request, struct harm *ret)
{
    const struct devices *cards = node_cards(node);
    const struct evictable *evictable = &node->evictable;
    struct card_shortage shortages[MAX_DEVICES];
    int64_t importances[MAX_DEVICES], sorted[MAX_DEVICES];
    size_t n_usable = 0, n_sorted = 0, next = 0, wanted = (size_t)request->count;
    for (size_t c = 0; c < cards->count; c++) {
        struct card_shortage shortage = {.lacking = lacking_on(cycle, request, &cards->items[c])};
        shortage.first = &holdings->items[next];
        while (next < holdings->count && holdings->items[next].card == c)
            next++;
        shortage.end = &holdings->items[next];
        int64_t importance = importance_needed(&shortage);
        if (importance == IMPOSSIBLE || !may_ever_use(cycle, request, &cards->items[c]))
            continue;
        shortages[n_usable] = shortage;
        importances[n_usable++] = importance;
        insert_sorted(sorted, &n_sorted, importance);
    }
    if (n_usable < wanted)
        return false;
    *ret = NO_HARM;
    if (!wanted)
        return true;
    ret->highest_priority = sorted[wanted - 1];

    n_sorted = 0;
    for (size_t i = 0; i < n_usable; i++)
        if (importances[i] <= ret->highest_priority)
            insert_sorted(sorted, &n_sorted,
                          evictions_needed(&shortages[i], ret->highest_priority));
    int64_t sum = 0, most = 0;
    for (size_t i = 0; i < wanted && i < n_sorted; i++) {
        sum += sorted[i];
        most = sorted[i];
    }
    /* One victim may make room on several cards. */
    ret->n_evictions = max64(most, divide_up(sum, max64(evictable->most_devices, 1)));
    return true;
}

static void keep_least(struct victim_rank *least, struct victim_rank next)
{
    if (next.importance < least->importance ||
        (next.importance == least->importance && next.seniority < least->seniority))
        *least = next;
}

/* Without a plugin's rules the pod need not be visited, and a loan is taken to be for the asking.
 */
static bool rank_holding(const struct cycle *cycle, const struct card_holding *holding,
                         struct victim_rank *ret)
{
    const struct pod *pod = cycle->pod;
    *ret = (struct victim_rank){.importance = holding->importance};
    bool passes = holding->revocable || cycle->victim_rules.ignores_priority ||
                  (pod->may_preempt && holding->priority < pod->priority) ||
                  (holding->goes_anyway && cycle->info->group);
    return passes && (!cycle->victim_rules.rank || victim_rank(cycle, holding->info, ret));
}

static void list_holdings(const struct cycle *cycle, const struct evictable *evictable,
                          struct evictable_holdings *out)
{
    for (size_t i = 0; i < evictable->n_holdings; i++) {
        struct card_holding holding = evictable->holdings[i];
        struct victim_rank rank;
        if (!rank_holding(cycle, &holding, &rank))
            continue;
        if (!holding.goes_anyway) {
            holding.importance = rank.importance;
            keep_least(&out->least, rank);
        }
        holdings_insert(out->items, out->count++, holding);
    }
}

/* Each request must fit by itself, so the worst of them is a bound for the pod. */
static bool least_harm_on_cards(const struct cycle *cycle, const struct node *node,
                                struct harm *ret)
{
    struct card_holding few[128];
    AUTO_FREE struct card_holding *many = NULL;
    struct evictable_holdings holdings = {few, .least = {IMPOSSIBLE, 0}};
    if (node->evictable.n_holdings > LENGTH(few)) {
        many = xcalloc(node->evictable.n_holdings, sizeof *many);
        holdings.items = many;
    }
    list_holdings(cycle, &node->evictable, &holdings);
    if (!holdings.count && cycle->victim_rules.rank)
        return false;
    for (size_t i = 0; i < cycle->pod->n_requests; i++) {
        struct harm harm;
        if (!least_harm_of_request(cycle, node, &holdings, &cycle->pod->requests[i], &harm))
            return false;
        if (harm_compare(harm, *ret) > 0)
            *ret = harm;
    }
    if (ret->highest_priority == holdings.least.importance)
        ret->seniority = holdings.least.seniority;
    return true;
}

/* For a plugin's ranks, of which the node's summary knows nothing. */
static bool least_harm_of_any_pod(const struct cycle *cycle, const struct node *node,
                                  struct harm *ret)
{
    struct victim_rank least = {IMPOSSIBLE, 0}, rank;
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        if (!each->info->pod->node || !each->info->pod->kind ||
            !victim_rank(cycle, each->info, &rank))
            continue;
        if (pod_goes_anyway(each->info)) {
            *ret = NO_HARM;
            return true;
        }
        keep_least(&least, rank);
    }
    *ret = (struct harm){least.importance, 1, least.seniority};
    return least.importance != IMPOSSIBLE;
}

static bool has_lesser_pod(const struct cycle *cycle, const struct evictable *evictable)
{
    int64_t too_important = INT32_MIN; /* which only revocable allocations are below */
    if (cycle->pod->may_preempt)
        too_important = cycle->pod->priority;
    return cycle->victim_rules.ignores_priority || evictable->least_importance < too_important ||
           (evictable->has_leaving && cycle->info->group);
}

bool least_harm(const struct cycle *cycle, const struct node *node, struct harm *ret)
{
    const struct evictable *evictable = &node->evictable;
    if (!evictable->n_pods || !has_lesser_pod(cycle, evictable))
        return false;
    *ret = (struct harm){evictable->least_importance, 1, 0};
    if (evictable->has_leaving || cycle->victim_rules.rank)
        *ret = NO_HARM;
    bool has_shares = pod_has_shares(cycle->pod);
    if (has_shares && node_agent_is_away(node, cycle->now))
        return false;
    if (has_shares && !node->resources.counted)
        return least_harm_on_cards(cycle, node, ret);
    return !cycle->victim_rules.rank || least_harm_of_any_pod(cycle, node, ret);
}
