#include "plan/pool.h"

#include "plan/fit.h"

enum { MOST_FITS = 100000 }; /* in one round, which holds up the loop */

int pool_add(struct pool *pool, const char *text, struct error *err)
{
    AUTO(strings) parts = {0};
    struct pool_model added = {0};
    strings_split(&parts, text);
    if (parts.count != 3 || model_matches(parts.items[0], "") ||
        !text_to_int(parts.items[1], 1, MAX_MEMORY, &added.memory) ||
        !text_to_int(parts.items[2], 0, 100000, &added.most))
        return error_set(err, "\"%.100s\": expected MODEL,MIB,MOST, such as A100-40GB,40960,4",
                         text);
    text_make_printable(parts.items[0]);
    for (size_t i = 0; i < pool->count; i++)
        if (model_equals(pool->models[i].model, parts.items[0]))
            return error_set(err, "%s is given twice", parts.items[0]);
    if (pool->count == MAX_POOL_MODELS)
        return error_set(err, "more than %d models", MAX_POOL_MODELS);
    added.model = xstrdup(parts.items[0]);
    added.owner = xprintf(POOL_OWNER "%s", added.model);
    size_t at = pool->count++;
    for (; at && pool->models[at - 1].memory > added.memory; at--)
        pool->models[at] = pool->models[at - 1];
    pool->models[at] = added;
    return 0;
}

void pool_done(struct pool *pool)
{
    while (pool->count--) {
        free(pool->models[pool->count].model);
        free(pool->models[pool->count].owner);
    }
    *pool = (struct pool){0};
}

/* A node as it will be, with the pods that this round has given it. */
struct draft {
    struct pool_share *share;
    const struct node *real;
    struct node node; /* owns only its cards */
    bool made, expecting;
    int64_t held[MAX_POOL_MODELS];
};

struct planner {
    const struct pool_round *round;
    struct draft *drafts;
    size_t n_drafts;
    int64_t room[MAX_POOL_MODELS];
    json_t *charged; /* by namespace, the MiB and cores that this round has given it */
    int fits_left;
};

/* A card of the model that the node has already says best what another will offer. */
static struct card describe_card(const struct planner *planner, const struct draft *draft,
                                 const struct pool_model *model)
{
    const struct settings *settings = planner->round->settings;
    const struct cards *cards = &draft->real->offer.cards;
    struct card card = {.type = model->model,
                        .slots = (int32_t)settings->split_count,
                        .memory = (int32_t)((double)model->memory * settings->memory_scaling),
                        .cores = (int32_t)(settings->core_scaling * 100),
                        .healthy = true};
    for (size_t i = 0; i < cards->count; i++) {
        card.slots = cards->items[i].slots;
        card.cores = cards->items[i].cores;
        if (model_matches(model->model, cards->items[i].type)) {
            card.type = cards->items[i].type;
            card.memory = cards->items[i].memory;
        }
    }
    return card;
}

static void add_cards(struct planner *planner, struct draft *draft, const struct pool_model *model,
                      int64_t count)
{
    struct offer *offer = &draft->node.offer;
    struct card card = describe_card(planner, draft, model);
    card.model = mix_model(&planner->round->ledger->mix, &card);
    for (; count > 0 && offer->cards.count < MAX_CARDS; count--) {
        AUTO_FREE char *uuid = xprintf("new-%zu", offer->cards.count);
        card.uuid = uuid;
        card.index = (int32_t)offer->cards.count;
        cards_add(&offer->cards, card);
        offer->device_ids += card.slots;
    }
}

static void take_back_cards(struct draft *draft, size_t keep)
{
    struct offer *offer = &draft->node.offer;
    while (offer->cards.count > keep) {
        struct card *card = &offer->cards.items[--offer->cards.count];
        offer->device_ids -= card->slots;
        free(card->uuid);
        free(card->type);
        free(card->mode);
    }
}

static void make_draft(struct planner *planner, struct draft *draft)
{
    const struct pool *pool = planner->round->pool;
    const struct offer *real = &draft->real->offer;
    struct offer *offer = &draft->node.offer;
    if (draft->made)
        return;
    draft->made = true;
    draft->node = *draft->real;
    *offer = (struct offer){.host = real->host, .tallies = real->tallies, .served = true};
    for (size_t i = 0; i < real->cards.count; i++)
        cards_add(&offer->cards, real->cards.items[i]);
    offer->device_ids = cards_healthy_slots(&real->cards);
    for_each_guest (guest, &draft->share->journal->guests) {
        if (guest->online || guest->leaving || cards_find(&real->cards, guest->uuid))
            continue;
        for (size_t m = 0; m < pool->count; m++) {
            if (model_equals(guest->model, pool->models[m].model))
                add_cards(planner, draft, &pool->models[m], 1);
        }
    }
}

static void book(struct planner *planner, struct draft *draft, const struct pod *pod,
                 const struct grants *grants)
{
    struct node *node = &draft->node;
    for (size_t i = 0; i < node->offer.cards.count; i++) {
        struct card *card = &node->offer.cards.items[i];
        load_add(&card->used, grants_load(grants, card->uuid, false));
    }
    node->device_ids_used += pod->device_ids;
    node->host_used = host_sum(node->host_used, pod->host);
    struct load load = grants_load(grants, NULL, false);
    const json_t *before = json_at(planner->charged, pod->namespace);
    json_object_set_new(planner->charged, pod->namespace,
                        json_pack("{sI sI}", "memory", json_int_at(before, "memory") + load.memory,
                                  "cores", json_int_at(before, "cores") + load.cores));
    strings_add(&draft->share->pods, pod->uid);
    draft->expecting = true;
}

/* Books the pod if it fits with `count` more cards of the model, which the draft then keeps. */
static bool try_draft(struct planner *planner, const struct placing *placing, struct draft *draft,
                      size_t model, int64_t count)
{
    make_draft(planner, draft);
    struct host spare = node_spare(&draft->node);
    size_t had = draft->node.offer.cards.count;
    if (spare.cpu < placing->pod->host.cpu || spare.memory < placing->pod->host.memory ||
        had + (size_t)count > MAX_CARDS || planner->fits_left-- <= 0)
        return false;
    if (count)
        add_cards(planner, draft, &planner->round->pool->models[model], count);
    AUTO(grants) grants = {0};
    struct refusal why;
    if (!fit_pod(placing, &draft->node, &grants, &why)) {
        take_back_cards(draft, had);
        return false;
    }
    book(planner, draft, placing->pod, &grants);
    draft->held[model] += count;
    planner->room[model] -= count;
    return true;
}

static bool may_get_cards(const struct planner *planner, const struct draft *draft, size_t model)
{
    const struct pool_share *share = draft->share;
    return share->berth->in_pool && !share->berth->fault && !draft->real->offer.cutting &&
           (!share->berth->reservation || share->journal->change.step) &&
           node_has_agent(share->berth, draft->real) &&
           !recall_shuns(share->recall, planner->round->pool->models[model].owner,
                         planner->round->now);
}

static bool is_of_use(const struct planner *planner, const struct pod *pod, size_t m)
{
    const struct pool_model *model = &planner->round->pool->models[m];
    double memory = (double)model->memory * planner->round->settings->memory_scaling;
    bool enough = false;
    for (size_t i = 0; i < pod->n_requests; i++)
        enough |= pod->requests[i].memory <= memory;
    return enough && card_wanted(model->model, "", pod->wishes) == CARD_FITS;
}

static bool serve(struct planner *planner, const struct entry *entry)
{
    const struct pool_round *round = planner->round;
    const struct pod *pod = entry->pod;
    struct placing placing = placing_of(round->ledger, entry, round->ticks);
    placing.allowance.memory -= json_int_at(planner->charged, pod->namespace, "memory");
    placing.allowance.cores -= json_int_at(planner->charged, pod->namespace, "cores");
    for (struct draft *draft = planner->drafts; draft < planner->drafts + planner->n_drafts;
         draft++)
        if (draft->expecting && entry_may_run_on(entry, draft->real) &&
            try_draft(planner, &placing, draft, 0, 0))
            return true;
    int64_t most = 0;
    for (size_t i = 0; i < pod->n_requests; i++)
        most += pod->requests[i].count;
    for (int64_t count = 1; count <= min64(most, MAX_CARDS); count++) {
        for (size_t m = 0; m < round->pool->count; m++) {
            size_t n_drafts =
                planner->room[m] >= count && is_of_use(planner, pod, m) ? planner->n_drafts : 0;
            for (struct draft *draft = planner->drafts; n_drafts-- && planner->fits_left > 0;
                 draft++)
                if (entry_may_run_on(entry, draft->real) && may_get_cards(planner, draft, m) &&
                    try_draft(planner, &placing, draft, m, count))
                    return true;
        }
    }
    return false;
}

/* Nodes that the fabric has served go first, and those that it did not know go last. */
static int most_promising_first(const void *left, const void *right)
{
    const struct pool_share *a = ((const struct draft *)left)->share;
    const struct pool_share *b = ((const struct draft *)right)->share;
    if (a->recall->stranger_until != b->recall->stranger_until)
        return a->recall->stranger_until < b->recall->stranger_until ? -1 : 1;
    if (!a->journal->guests.count != !b->journal->guests.count)
        return a->journal->guests.count ? -1 : 1;
    return strcmp(a->berth->name, b->berth->name);
}

static void start_draft(struct planner *planner, struct pool_share *share)
{
    const struct pool *pool = planner->round->pool;
    struct draft draft = {share, .real = ledger_node(planner->round->ledger, share->berth->name)};
    for_each_guest (guest, &share->journal->guests) {
        draft.expecting |= !guest->online && !guest->leaving;
        for (size_t m = 0; m < pool->count; m++) {
            bool its = streq(guest->owner, pool->models[m].owner);
            planner->room[m] -= its;
            draft.held[m] += its && !guest->leaving;
        }
    }
    if (!draft.real)
        return;
    /* Cards that kubelet has yet to report, as after the agent's restart, are on their way too. */
    const struct offer *offer = &draft.real->offer;
    draft.expecting |= offer->served && offer->device_ids < cards_healthy_slots(&offer->cards);
    planner->drafts[planner->n_drafts++] = draft;
}

void pool_plan(const struct pool_round *round, struct entry **waiting, size_t count)
{
    AUTO_FREE struct draft *drafts = xcalloc(round->n_shares + 1, sizeof *drafts);
    AUTO_JSON *charged = json_object();
    struct planner planner = {round, drafts, .charged = charged, .fits_left = MOST_FITS};
    for (size_t m = 0; m < round->pool->count; m++)
        planner.room[m] = round->pool->models[m].most;
    for (size_t i = 0; i < round->n_shares; i++)
        start_draft(&planner, &round->shares[i]);
    qsort(drafts, planner.n_drafts, sizeof *drafts, most_promising_first);
    for (size_t i = 0; i < count; i++)
        if (waiting[i] && waiting[i]->pod->n_requests && serve(&planner, waiting[i]))
            waiting[i] = NULL;
    for (struct draft *draft = drafts; draft < drafts + planner.n_drafts; draft++) {
        if (draft->share->pods.count)
            memcpy(draft->share->sizes, draft->held, sizeof draft->held);
        cards_done(&draft->node.offer.cards);
    }
}
