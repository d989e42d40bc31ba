#include "features/partition/plan/mode_plan.h"

#include "features/partition/model/kinds.h"
#include "features/partition/plan/plan.h"
#include "sched/fit.h"
#include "sched/queue.h"

/* A trial takes some 10 microseconds. The pods that a batch does not reach wait for the next. */
enum { MOST_TRIALS = 20000 };

struct mode_planner {
    struct snapshot *snapshot; /* it has the changes so far, and the shares that they serve */
    const struct cycle *cycle;
    enum partition_mode mode; /* that the cycle's pod needs */
    int trials_left;
};

/* Cards of one node. */
struct card_choice {
    const struct card_mode *cards[MAX_DEVICES];
    size_t count;
};

struct mode_plans mode_plans_start(struct geometry_plan *node_plans, size_t count)
{
    struct mode_plans plans = {0};
    for (size_t i = 0; i < count; i++)
        if (node_has_auto_cards(node_plans[i].node))
            *APPEND(plans.items, plans.count) =
                (struct mode_plan){&node_plans[i], .top_returning = INT64_MIN};
    return plans;
}

void mode_plans_done(struct mode_plans *plans)
{
    for (size_t i = 0; i < plans->count; i++)
        free(plans->items[i].changes);
    free(plans->items);
}

bool pod_needs_mode(const struct pod *pod, enum partition_mode *ret)
{
    *ret = MODE_NONE;
    if (pod->kind == &mig_kind)
        *ret = MODE_MIG;
    if (pod->kind == &mps_kind)
        *ret = MODE_MPS;
    return pod->n_requests && (*ret != MODE_NONE || pod_has_shares(pod));
}

static const struct card_modes *modes_of(const struct node *node)
{
    return &node_partitions(node)->modes;
}

static bool has_used_partition(const struct geometry *planned)
{
    for (size_t i = 0; planned && i < planned->n_partitions; i++)
        if (planned->partitions[i].used)
            return true;
    return false;
}

const char *card_why_no_change(const struct geometry_plan *plan, const struct card_mode *card,
                               enum partition_mode mode)
{
    const struct node *node = plan->node;
    const struct device *shared = devices_find(node_cards(node), card->uuid);
    const struct geometry *real = geometries_find(&node_partitions(node)->geometries, card->uuid);
    if (!card_mode_can_be(modes_of(node), card, mode)) {
        bool is_about_mig = mode == MODE_MIG || card->present == MODE_MIG;
        return card->needs_reset && is_about_mig ? "would need a reset" : "cannot take that mode";
    }
    if (card_mode_is_changing(card))
        return card_mode_is_stuck(card) ? "failed to change" : "changing already";
    if (card->is_paused)
        return "resting after changes that served no pod";
    if ((shared && (!shared->healthy || shared->cordoned)) || (real && !real->healthy))
        return "unhealthy or cordoned";
    if (card_is_allocated(node, card->uuid) || (shared && shared->unmanaged) ||
        has_used_partition(geometries_find(&plan->geometries, card->uuid)))
        return "in use";
    if (node->reservation && strings_has(&node->reservation->cards, card->uuid))
        return "held for a large pod";
    return NULL;
}

/* Whether some request of the pod could be on the card in the mode that it needs. */
static bool is_of_use(const struct pod *pod, const struct card_modes *modes,
                      const struct card_mode *card, enum partition_mode mode)
{
    if (!card_mode_can_be(modes, card, mode))
        return false;
    const struct device *shared = devices_find(&modes->as_shared, card->uuid);
    const struct geometry *geometry = card_mode_geometry(modes, card, mode);
    for (const struct request *request = pod->requests; request < pod->requests + pod->n_requests;
         request++) {
        if (!geometry && device_request_memory(shared, request) <= shared->memory)
            return card_wanted(shared->type, shared->uuid, pod->constraints) == CARD_FITS;
        const char *profile = geometry ? resource_profile(request->resource) : NULL;
        if (profile && (geometry_profile(geometry, profile) ||
                        (geometry->mps && mps_memory(profile) <= geometry->memory)))
            return geometry_is_wanted(geometry, pod->constraints);
    }
    return false;
}

bool modes_could_serve(const struct cycle *cycle, const struct node *node)
{
    const struct pod *pod = cycle->pod;
    enum partition_mode mode;
    if (!node_has_auto_cards(node) || !pod_needs_mode(pod, &mode))
        return false;
    int64_t n_others = 0;
    for (size_t i = 0; i < modes_of(node)->count; i++) {
        const struct card_mode *card = &modes_of(node)->items[i];
        n_others += !card_mode_is_in(card, mode) && is_of_use(pod, modes_of(node), card, mode);
    }
    for (size_t i = 0; mode == MODE_NONE && i < pod->n_requests; i++)
        if (pod->requests[i].count > n_others + (int64_t)node_cards(node)->count)
            return false;
    return n_others > 0;
}

static void change_in_plan(struct geometry_plan *plan, const struct card_choice *choice,
                           enum partition_mode mode)
{
    for (size_t i = 0; i < choice->count; i++)
        geometry_plan_replace_card(
            plan, choice->cards[i]->uuid,
            card_mode_geometry(modes_of(plan->node), choice->cards[i], mode));
}

/* Kubelet's count of the devices lags behind the cards, and is taken to have caught up. */
static void change_in_ledger(struct snapshot *snapshot, struct node *node,
                             const struct card_choice *choice, enum partition_mode mode)
{
    struct node_resources *resources = snapshot_edit_resources(snapshot, node);
    struct devices *cards = resources_need_devices(resources, share_kind());
    for (size_t i = 0; i < choice->count; i++) {
        const char *uuid = choice->cards[i]->uuid;
        struct device *present = devices_find(cards, uuid);
        if (present)
            present->cordoned = true;
        else if (mode == MODE_NONE && cards->count < MAX_DEVICES)
            devices_add(cards, *devices_find(&modes_of(node)->as_shared, uuid));
    }
    resources->device_ids = max64(resources->device_ids, devices_healthy_slots(cards));
    snapshot_refresh(snapshot, node);
}

static void make_changes(struct snapshot *snapshot, struct mode_plan *plan,
                         const struct card_choice *choice, enum partition_mode mode)
{
    change_in_plan(plan->node_plan, choice, mode);
    change_in_ledger(snapshot, plan->node_plan->node, choice, mode);
    plan->expects[mode] = true;
}

static bool is_arriving(const struct node *node, const struct card_mode *card,
                        enum partition_mode mode)
{
    return card->target == mode && !card_mode_is_in(card, mode) &&
           card_mode_can_be(modes_of(node), card, mode) && !card_mode_is_stuck(card) &&
           !card_is_allocated(node, card->uuid);
}

/* Takes the changes that are in progress as made. */
static void start_plan(struct snapshot *snapshot, struct mode_plan *plan)
{
    const struct node *node = plan->node_plan->node;
    plan->node_plan->frozen = false;
    bool kubelet_lags = node->resources.device_ids < devices_healthy_slots(node_cards(node));
    for (enum partition_mode mode = 0; mode < N_MODES; mode++) {
        struct card_choice arriving = {0};
        for (size_t i = 0; i < modes_of(node)->count; i++)
            if (is_arriving(node, &modes_of(node)->items[i], mode))
                arriving.cards[arriving.count++] = &modes_of(node)->items[i];
        if (arriving.count || (mode == MODE_NONE && kubelet_lags))
            make_changes(snapshot, plan, &arriving, mode);
    }
}

static bool plan_partitions(struct geometry_plan *plan, struct pod_info *info)
{
    partition_plan(plan, 1, &info, 1);
    return !info;
}

static bool fits_with(struct mode_planner *planner, const struct mode_plan *plan,
                      const struct card_choice *choice)
{
    const struct cycle *cycle = planner->cycle;
    planner->trials_left--;
    if (planner->mode != MODE_NONE) {
        AUTO(geometry_plan) trial;
        geometry_plan_copy(&trial, plan->node_plan);
        change_in_plan(&trial, choice, planner->mode);
        return plan_partitions(&trial, cycle->info);
    }
    AUTO(snapshot) trial = snapshot_begin(cycle->ledger);
    struct unschedulable_reason why;
    if (choice->count)
        change_in_ledger(&trial, plan->node_plan->node, choice, MODE_NONE);
    return fit_pod(cycle, plan->node_plan->node, NULL, &why);
}

static bool is_chosen(const struct mode_plan *plan, const struct card_mode *card)
{
    for (size_t i = 0; i < plan->n_changes; i++)
        if (plan->changes[i].card == card)
            return true;
    return false;
}

static bool may_change(const struct mode_planner *planner, const struct mode_plan *plan,
                       const struct card_mode *card)
{
    const struct pod *pod = planner->cycle->pod;
    if (card_mode_is_in(card, planner->mode) || is_chosen(plan, card) ||
        (card->present == MODE_NONE && plan->top_returning >= pod->priority))
        return false;
    return is_of_use(pod, modes_of(plan->node_plan->node), card, planner->mode) &&
           !card_why_no_change(plan->node_plan, card, planner->mode);
}

/*
 * Finds cards that the pod needs all of. Shares get the first cards and slices the last, so that
 * the shared cards stay neighbours.
 */
static bool choose_cards(struct mode_planner *planner, const struct mode_plan *plan,
                         struct card_choice *ret)
{
    const struct card_modes *modes = modes_of(plan->node_plan->node);
    ret->count = 0;
    for (size_t i = 0; i < modes->count; i++) {
        size_t at = planner->mode == MODE_NONE ? i : modes->count - 1 - i;
        if (may_change(planner, plan, &modes->items[at]))
            ret->cards[ret->count++] = &modes->items[at];
    }
    if (!ret->count || !fits_with(planner, plan, ret))
        return false;
    for (size_t i = ret->count; i-- > 0;) {
        struct card_choice fewer = *ret;
        fewer.cards[i] = fewer.cards[--fewer.count];
        if (fits_with(planner, plan, &fewer))
            *ret = fewer;
    }
    return true;
}

static void serve_pod(struct mode_planner *planner, struct mode_plan *plan,
                      const struct card_choice *choice)
{
    const struct cycle *cycle = planner->cycle;
    struct geometry_plan *node_plan = plan->node_plan;
    for (size_t i = 0; i < choice->count; i++)
        *APPEND(plan->changes, plan->n_changes) =
            (struct mode_change){choice->cards[i], planner->mode};
    if (choice->count)
        make_changes(planner->snapshot, plan, choice, planner->mode);
    if (planner->mode != MODE_NONE) {
        plan_partitions(node_plan, cycle->info);
        return;
    }
    AUTO(device_allocations) devices = {0};
    struct unschedulable_reason why;
    if (fit_pod(cycle, node_plan->node, &devices, &why))
        snapshot_add(planner->snapshot, cycle->info, node_plan->node, &devices);
    node_plan->spare = cpu_memory_less(node_plan->spare, cycle->pod->cpu_memory);
}

static bool may_use_node(const struct cycle *cycle, const struct mode_plan *plan)
{
    return pod_may_run_on(cycle->info, plan->node_plan->node) &&
           cpu_memory_holds(plan->node_plan->spare, cycle->pod->cpu_memory);
}

static bool fits_once_changed(struct mode_planner *planner, const struct mode_plan *plan)
{
    return plan->expects[planner->mode] && fits_with(planner, plan, &(struct card_choice){0});
}

static bool find_node(struct mode_planner *planner, struct mode_plan *plans, size_t n_plans)
{
    struct card_choice best = {0}, next;
    for (size_t i = 0; i < n_plans; i++) {
        if (may_use_node(planner->cycle, &plans[i]) && fits_once_changed(planner, &plans[i])) {
            serve_pod(planner, &plans[i], &best);
            return true;
        }
    }
    struct mode_plan *chosen = NULL;
    for (size_t i = 0; i < n_plans && planner->trials_left > 0; i++) {
        if (!may_use_node(planner->cycle, &plans[i]) || !choose_cards(planner, &plans[i], &next) ||
            (chosen && next.count >= best.count))
            continue;
        best = next;
        chosen = &plans[i];
        if (best.count <= 1)
            break;
    }
    if (chosen)
        serve_pod(planner, chosen, &best);
    return chosen;
}

/*
 * A share that fits on a card that has just become idle is not in the batch, since it is about to
 * be tried again. The card must not be taken from under it for a pod that is no more urgent.
 */
static void note_returning_pods(const struct ledger *ledger, struct mode_plan *plans,
                                size_t n_plans, int64_t now)
{
    for (const struct pod_info *info = ledger->unbound; info; info = info->next) {
        if (info->tried_at >= ledger->generation || !pod_has_shares(info->pod) ||
            !queue_is_expected_back(info, now))
            continue;
        for (size_t i = 0; i < n_plans; i++) {
            const struct node *node = plans[i].node_plan->node;
            if (info->tried_at < node->generation && pod_may_run_on(info, node))
                plans[i].top_returning = max64(plans[i].top_returning, info->pod->priority);
        }
    }
}

static bool any_left(struct pod_info *const *waiting, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (waiting[i])
            return true;
    return false;
}

void mode_plans_serve(struct mode_plans *plans, struct ledger *ledger, struct pod_info **waiting,
                      size_t n_waiting, int64_t now)
{
    if (!plans->count || !any_left(waiting, n_waiting))
        return;
    note_returning_pods(ledger, plans->items, plans->count, now);
    AUTO(snapshot) snapshot = snapshot_begin(ledger);
    for (size_t i = 0; i < plans->count; i++)
        start_plan(&snapshot, &plans->items[i]);
    struct mode_planner planner = {&snapshot, .trials_left = MOST_TRIALS};
    for (size_t i = 0; i < n_waiting && planner.trials_left > 0; i++) {
        if (!waiting[i] || !pod_needs_mode(waiting[i]->pod, &planner.mode))
            continue;
        struct cycle cycle = cycle_begin(ledger, waiting[i], now);
        planner.cycle = &cycle;
        if (!cycle.terms.blocked && find_node(&planner, plans->items, plans->count))
            waiting[i] = NULL;
    }
}

int mode_plan_alone(const struct cycle *cycle, struct node *node)
{
    struct mode_planner planner = {.cycle = cycle};
    bool kubelet_lags = node->resources.device_ids < devices_healthy_slots(node_cards(node));
    if (!pod_needs_mode(cycle->pod, &planner.mode) ||
        !(kubelet_lags || modes_could_serve(cycle, node)))
        return -1;
    AUTO(geometry_plan) node_plan;
    geometry_plan_start(&node_plan, node, node_partitions(node)->state == PLAN_PENDING);
    node_plan.now = cycle->now;
    struct mode_plan plan = {&node_plan, .top_returning = INT64_MIN};
    AUTO(snapshot) snapshot = snapshot_begin(cycle->ledger);
    start_plan(&snapshot, &plan);
    struct card_choice choice;
    if (fits_once_changed(&planner, &plan))
        return 0;
    if (!choose_cards(&planner, &plan, &choice))
        return -1;
    return (int)choice.count;
}
