#include "features/fabric/plan/inventory.h"

#include <assert.h>

#include "base/intern.h"
#include "features/fabric/model/card_model.h"
#include "sched/fit.h"
#include "vendor/nvidia/public/settings.h"

enum { MOST_FITS = 100000 }; /* in one plan, because planning blocks the event loop */

int fabric_inventory_add(struct fabric_inventory *inventory, const char *text, struct error *err)
{
    AUTO(strings) fields = {0};
    struct inventory_model added = {0};
    strings_split(&fields, text);
    if (fields.count != 3 || card_model_matches(fields.items[0], "") ||
        !text_to_int(fields.items[1], 1, MAX_MEMORY, &added.memory) ||
        !text_to_int(fields.items[2], 0, 100000, &added.most))
        return error_set(err, "\"%.100s\": expected MODEL,MIB,MOST, such as A100-40GB,40960,4",
                         text);
    text_make_printable(fields.items[0]);
    for (size_t i = 0; i < inventory->count; i++)
        if (card_model_equals(inventory->models[i].model, fields.items[0]))
            return error_set(err, "%s is given twice", fields.items[0]);
    if (inventory->count == MAX_INVENTORY_MODELS)
        return error_set(err, "more than %d models", MAX_INVENTORY_MODELS);
    added.model = xstrdup(fields.items[0]);
    added.requester = xprintf(INVENTORY_REQUESTER "%s", added.model);
    size_t at = inventory->count++;
    for (; at && inventory->models[at - 1].memory > added.memory; at--)
        inventory->models[at] = inventory->models[at - 1];
    inventory->models[at] = added;
    return 0;
}

void fabric_inventory_done(struct fabric_inventory *inventory)
{
    while (inventory->count--) {
        free(inventory->models[inventory->count].model);
        free(inventory->models[inventory->count].requester);
    }
    *inventory = (struct fabric_inventory){0};
}

/* One node in the planner's snapshot, which gives it the cards that are to come. */
struct inventory_node_plan {
    struct inventory_node *node_input;
    struct node *node;
    struct devices *cards; /* in the snapshot; NULL until the node is first tried */
    bool has_agent;
    bool expecting;                      /* cards are on their way to it */
    int64_t sizes[MAX_INVENTORY_MODELS]; /* by model, its inventory cards, present and planned */
};

struct inventory_planner {
    const struct inventory_input *input;
    struct inventory_node_plan *plans;
    size_t n_plans;
    int64_t room[MAX_INVENTORY_MODELS]; /* by model, how many more cards may be attached */
    struct snapshot snapshot;
    int fits_left;
};

/* Predicts the device that a new card will be. The node's present cards are the best guide. */
static struct device describe_card(const struct inventory_planner *planner,
                                   const struct inventory_node_plan *plan,
                                   const struct inventory_model *model)
{
    const struct settings *settings = planner->input->settings;
    const struct devices *cards = plan->cards;
    struct device card = {
        .type = model->model,
        .slots = (int32_t)nvidia_settings(settings)->split_count,
        .memory = (int32_t)((double)model->memory * nvidia_settings(settings)->memory_scaling),
        .cores = (int32_t)(nvidia_settings(settings)->core_scaling * 100),
        .healthy = true};
    for (size_t i = 0; i < cards->count; i++) {
        card.slots = cards->items[i].slots;
        card.cores = cards->items[i].cores;
        if (card_model_matches(model->model, cards->items[i].type)) {
            card.type = cards->items[i].type;
            card.memory = cards->items[i].memory;
            card.reserved = cards->items[i].reserved;
        }
    }
    return card;
}

static void add_cards(struct inventory_planner *planner, struct inventory_node_plan *plan,
                      const struct inventory_model *model, int64_t count)
{
    struct device card = describe_card(planner, plan, model);
    card.model = workload_profile_model(&planner->input->ledger->workload, &card);
    for (; count > 0 && plan->cards->count < MAX_DEVICES; count--) {
        AUTO_FREE char *uuid = xprintf("new-%zu", plan->cards->count);
        card.uuid = uuid;
        card.index = (int32_t)plan->cards->count;
        devices_add(plan->cards, card);
        plan->node->resources.device_ids += card.slots;
    }
}

/* Makes the node look as it will once kerf's agent advertises the cards that are on their way. */
static void expect_cards(struct inventory_planner *planner, struct inventory_node_plan *plan)
{
    const struct fabric_inventory *inventory = planner->input->inventory;
    const struct devices *present = node_cards(plan->node);
    struct node_resources *resources = snapshot_edit_resources(&planner->snapshot, plan->node);
    resources->managed = true;
    resources->counted = false;
    resources->device_ids = devices_healthy_slots(present);
    plan->cards = resources_need_devices(resources, share_kind());
    for_each_attached_card (card, &plan->node_input->record->cards) {
        if (card->online || card->leaving || devices_find(present, card->uuid))
            continue;
        for (size_t m = 0; m < inventory->count; m++)
            if (card_model_equals(card->model, inventory->models[m].model))
                add_cards(planner, plan, &inventory->models[m], 1);
    }
}

static void take_back_cards(struct inventory_node_plan *plan, size_t n_kept)
{
    assert(n_kept <= plan->cards->count);
    while (plan->cards->count > n_kept) {
        struct device *card = &plan->cards->items[--plan->cards->count];
        plan->node->resources.device_ids -= card->slots;
        free(card->uuid);
        intern_free(card->type);
        free(card->mode);
    }
}

/* Adds the pod to the snapshot if it fits with `count` more cards of the model, which then stay. */
static bool try_node(struct inventory_planner *planner, const struct cycle *cycle,
                     struct inventory_node_plan *plan, size_t model, int64_t count)
{
    if (!plan->cards)
        expect_cards(planner, plan);
    struct cpu_memory spare = node_spare(plan->node), needed = cycle->pod->cpu_memory;
    size_t had = plan->cards->count;
    if (spare.cpu < needed.cpu || spare.memory < needed.memory ||
        had + (size_t)count > MAX_DEVICES || planner->fits_left-- <= 0)
        return false;
    if (count)
        add_cards(planner, plan, &planner->input->inventory->models[model], count);
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    if (!fit_pod(cycle, plan->node, &devices, &why)) {
        take_back_cards(plan, had);
        return false;
    }
    snapshot_add(&planner->snapshot, cycle->info, plan->node, &devices);
    strings_add(&plan->node_input->pods, cycle->pod->uid);
    plan->expecting = true;
    plan->sizes[model] += count;
    planner->room[model] -= count;
    return true;
}

static bool may_get_cards(const struct inventory_planner *planner,
                          const struct inventory_node_plan *plan, size_t model)
{
    const struct inventory_node *node_input = plan->node_input;
    return node_input->fabric_node->may_use_inventory && !node_input->fabric_node->fault &&
           !plan->node->resources.has_devices_on_demand &&
           (!node_input->fabric_node->reservation || node_input->record->change.step) &&
           plan->has_agent &&
           !fabric_backoff_delays_attach(node_input->retry,
                                         planner->input->inventory->models[model].requester,
                                         planner->input->now);
}

/* Whether the pod accepts this model, and at least one of its requests fits on such a card. */
static bool is_of_use(const struct inventory_planner *planner, const struct pod *pod, size_t m)
{
    const struct inventory_model *model = &planner->input->inventory->models[m];
    double memory =
        (double)model->memory * nvidia_settings(planner->input->settings)->memory_scaling;
    bool enough = false;
    for (size_t i = 0; i < pod->n_requests; i++)
        enough |= pod->requests[i].memory <= memory;
    return enough && card_wanted(model->model, "", pod->constraints) == CARD_FITS;
}

static bool find_room(struct inventory_planner *planner, struct pod_info *info)
{
    const struct inventory_input *input = planner->input;
    const struct pod *pod = info->pod;
    struct cycle cycle = cycle_begin(input->ledger, info, input->ticks);
    for (struct inventory_node_plan *plan = planner->plans;
         plan < planner->plans + planner->n_plans; plan++)
        if (plan->expecting && pod_may_run_on(info, plan->node) &&
            try_node(planner, &cycle, plan, 0, 0))
            return true;
    int64_t most = 0;
    for (size_t i = 0; i < pod->n_requests; i++)
        most += pod->requests[i].count;
    for (int64_t count = 1; count <= min64(most, MAX_DEVICES); count++) {
        for (size_t m = 0; m < input->inventory->count; m++) {
            if (planner->room[m] < count || !is_of_use(planner, pod, m))
                continue;
            for (struct inventory_node_plan *plan = planner->plans;
                 plan < planner->plans + planner->n_plans && planner->fits_left > 0; plan++)
                if (pod_may_run_on(info, plan->node) && may_get_cards(planner, plan, m) &&
                    try_node(planner, &cycle, plan, m, count))
                    return true;
        }
    }
    return false;
}

/* Nodes that have cards from the fabric go first, and nodes that it did not know go last. */
static int most_promising_first(const void *left, const void *right)
{
    const struct inventory_node *a = ((const struct inventory_node_plan *)left)->node_input;
    const struct inventory_node *b = ((const struct inventory_node_plan *)right)->node_input;
    if (a->retry->unknown_until != b->retry->unknown_until)
        return compare64(a->retry->unknown_until, b->retry->unknown_until);
    if (a->record->cards.count && !b->record->cards.count)
        return -1;
    if (!a->record->cards.count && b->record->cards.count)
        return 1;
    return strcmp(a->fabric_node->name, b->fabric_node->name);
}

static void add_node_plan(struct inventory_planner *planner, struct inventory_node *node_input)
{
    const struct fabric_inventory *inventory = planner->input->inventory;
    struct inventory_node_plan plan = {
        node_input, .node = ledger_node(planner->input->ledger, node_input->fabric_node->name)};
    for_each_attached_card (card, &node_input->record->cards) {
        plan.expecting |= !card->online && !card->leaving;
        for (size_t m = 0; m < inventory->count; m++) {
            if (!streq(card->requester, inventory->models[m].requester))
                continue;
            planner->room[m]--;
            if (!card->leaving)
                plan.sizes[m]++;
        }
    }
    if (!plan.node)
        return;
    /* Cards that kubelet has yet to report, as after the agent's restart, are on their way too. */
    const struct node_resources *resources = &plan.node->resources;
    plan.expecting |= resources->managed &&
                      resources->device_ids < devices_healthy_slots(resources_cards(resources));
    plan.has_agent = fabric_node_has_agent(node_input->fabric_node, plan.node);
    planner->plans[planner->n_plans++] = plan;
}

void fabric_inventory_plan(const struct inventory_input *input, struct pod_info **waiting,
                           size_t count)
{
    AUTO_FREE struct inventory_node_plan *plans = xcalloc(input->n_nodes + 1, sizeof *plans);
    struct inventory_planner planner = {input, plans, .snapshot = snapshot_begin(input->ledger),
                                        .fits_left = MOST_FITS};
    for (size_t m = 0; m < input->inventory->count; m++)
        planner.room[m] = input->inventory->models[m].most;
    for (size_t i = 0; i < input->n_nodes; i++)
        add_node_plan(&planner, &input->nodes[i]);
    qsort(plans, planner.n_plans, sizeof *plans, most_promising_first);
    for (size_t i = 0; i < count; i++)
        if (waiting[i] && pod_has_shares(waiting[i]->pod) && find_room(&planner, waiting[i]))
            waiting[i] = NULL;
    for (struct inventory_node_plan *plan = plans; plan < plans + planner.n_plans; plan++) {
        if (plan->node_input->pods.count)
            memcpy(plan->node_input->sizes, plan->sizes, sizeof plan->sizes);
    }
    snapshot_abort(&planner.snapshot);
}
