#include "features/partition/plan/plan.h"

#include "features/partition/plan/solve.h"
#include "sched/kubelet_filter.h"

/* The pods of one request class that are not served yet, the most urgent first. */
struct class_queue {
    struct profile_count wanted[MAX_WANTED_PROFILES];
    size_t n_wanted;
    int n_partitions; /* that one pod wants in all */
    bool lacks_idle;  /* no node has enough idle slices, whatever the pod's constraints */
    struct queued_pod {
        struct pod_info **place; /* in the caller's list, where it is NULL once it is served */
        struct queued_pod *next;
    } * first, *last;
};

/* One card of a plan that may change. */
struct card_plan {
    struct geometry_plan *node_plan;
    const struct geometry *card; /* as the node reports it */
    struct geometry *planned;
    double room;      /* beside the slices in use; the card with the least goes first */
    int64_t capacity; /* a bound on what new slices can take: MiB for MPS, else positions */
    bool has_failed;
};

struct partition_planner {
    struct geometry_plan *plans;
    size_t n_plans;
    struct card_plan *cards;
    size_t n_cards;
    struct class_queue *queues;
    size_t n_queues;
    struct partition_request_class *classes; /* the solver's input, filled anew for each card */
};

static bool may_use_node(const struct pod_info *info, const struct geometry_plan *plan)
{
    const struct cpu_memory *needed = &info->pod->cpu_memory;
    struct unschedulable_reason why;
    if (kubelet_would_reject(info->pod, plan->node, plan->now, &why) ||
        rules_filter(info->pod, plan->node))
        return false;
    return pod_may_run_on(info, plan->node) && needed->cpu <= plan->spare.cpu &&
           needed->memory <= plan->spare.memory;
}

/* Whether the pod's rules accept the slices that it wants, if they are made of this card. */
static bool rules_accept_card(const struct pod *pod, const struct node *node,
                              const struct geometry *card)
{
    for (size_t i = 0; pod->rules && i < pod->n_requests; i++) {
        const struct request *request = &pod->requests[i];
        struct partition wanted = {.profile = (char *)resource_profile(request->resource)};
        AUTO_FREE char *id = partition_id(card, &wanted);
        if (!rules_accept(pod, node, request,
                          &(struct device){.uuid = id, .type = request->resource}))
            return false;
    }
    return true;
}

static bool may_use_card(const struct pod_info *info, const struct geometry_plan *plan,
                         const struct geometry *card)
{
    return card->healthy && geometry_is_wanted(card, info->pod->constraints) &&
           rules_accept_card(info->pod, plan->node, card);
}

static void mark_served(struct geometry_plan *plan, struct pod_info **place)
{
    plan->spare.cpu -= (*place)->pod->cpu_memory.cpu;
    plan->spare.memory -= (*place)->pod->cpu_memory.memory;
    *place = NULL;
}

/* Returns false if the pod wants no slices, or more than a node can have. */
static bool read_wanted(struct class_queue *queue, const struct pod *pod)
{
    if (!pod_has_partitions(pod))
        return false;
    for (size_t i = 0; i < pod->scalars.count; i++) {
        const struct scalar_resource *scalar = &pod->scalars.items[i];
        const char *profile = resource_profile(scalar->resource);
        if (!profile)
            continue;
        if (queue->n_wanted == MAX_WANTED_PROFILES ||
            scalar->count > MAX_DEVICES * (int64_t)MAX_PARTITIONS)
            return false;
        queue->wanted[queue->n_wanted++] = (struct profile_count){profile, (int)scalar->count};
        queue->n_partitions += (int)scalar->count;
    }
    return queue->n_wanted > 0;
}

static bool want_the_same(const struct class_queue *a, const struct class_queue *b)
{
    if (a->n_wanted != b->n_wanted)
        return false;
    for (size_t i = 0; i < a->n_wanted; i++)
        if (a->wanted[i].count != b->wanted[i].count ||
            !streq(a->wanted[i].profile, b->wanted[i].profile))
            return false;
    return true;
}

/* The queue of the pod's class, which is made if need be. NULL if no plan can serve the pod. */
static struct class_queue *need_queue(struct partition_planner *planner, const struct pod *pod)
{
    struct class_queue own = {0};
    if (!read_wanted(&own, pod))
        return NULL;
    for (size_t i = 0; i < planner->n_queues; i++)
        if (want_the_same(&planner->queues[i], &own))
            return &planner->queues[i];
    struct class_queue *queue = APPEND(planner->queues, planner->n_queues);
    *queue = own;
    return queue;
}

static void enqueue(struct class_queue *queue, struct queued_pod *queued)
{
    if (queue->first)
        queue->last->next = queued;
    else
        queue->first = queued;
    queue->last = queued;
}

/* Some of a node's cards, by their places. */
struct card_span {
    size_t first, end;
};

/*
 * Counts a node's idle slices of a profile, up to the number wanted, and marks them used if `take`.
 * With an `info`, only the cards that this pod may use count.
 */
static int count_idle(struct geometry_plan *plan, const struct pod_info *info,
                      struct card_span cards, struct profile_count wanted, bool take)
{
    int found = 0;
    for (size_t i = cards.first; i < cards.end; i++) {
        const struct geometry *planned = &plan->geometries.items[i];
        for (size_t p = 0; p < planned->n_partitions && found < wanted.count; p++) {
            struct partition *partition = &planned->partitions[p];
            if (!partition->used && streq(partition->profile, wanted.profile) &&
                (!info || may_use_card(info, plan, geometry_plan_card(plan, i)))) {
                partition->used = take;
                found++;
            }
        }
    }
    return found;
}

static bool has_idle_on(struct geometry_plan *plan, const struct pod_info *info,
                        struct card_span cards, const struct class_queue *queue)
{
    for (size_t i = 0; i < queue->n_wanted; i++)
        if (count_idle(plan, info, cards, queue->wanted[i], false) < queue->wanted[i].count)
            return false;
    return true;
}

/* The cards whose idle slices serve the pod: all, or one if its rules say so. Else none. */
static struct card_span find_idle(struct geometry_plan *plan, const struct pod_info *info,
                                  const struct class_queue *queue)
{
    size_t count = plan->geometries.count;
    size_t width = info && rules_need_one_card(info->pod) ? 1 : count;
    for (size_t first = 0; first < count; first += width)
        if (has_idle_on(plan, info, (struct card_span){first, first + width}, queue))
            return (struct card_span){first, first + width};
    return (struct card_span){0};
}

static bool has_idle(struct geometry_plan *plan, const struct pod_info *info,
                     const struct class_queue *queue)
{
    return find_idle(plan, info, queue).end > 0;
}

/*
 * The solver leaves no new slice idle, so a class that lacks idle slices once lacks them for good.
 */
static struct geometry_plan *find_node_with_idle(struct partition_planner *planner,
                                                 const struct pod_info *info,
                                                 struct class_queue *queue)
{
    if (queue->lacks_idle)
        return NULL;
    bool some_node_has = false;
    for (size_t i = 0; i < planner->n_plans; i++) {
        struct geometry_plan *plan = &planner->plans[i];
        bool allowed = may_use_node(info, plan);
        if ((allowed || !some_node_has) && has_idle(plan, NULL, queue)) {
            some_node_has = true;
            if (allowed && has_idle(plan, info, queue))
                return plan;
        }
    }
    queue->lacks_idle = !some_node_has;
    return NULL;
}

/* Fills `class` with the first pods of the queue that may use the card. False if there are none. */
static bool fill_class(struct partition_request_class *class, struct class_queue *queue,
                       const struct card_plan *card_plan)
{
    size_t most = card_plan->card->mps ? MAX_PARTITIONS : MAX_POSITIONS;
    class->n_pods = 0;
    while (queue->first && !*queue->first->place) /* drop the pods that are served */
        queue->first = queue->first->next;
    for (struct queued_pod *queued = queue->first; queued && class->n_pods < most;
         queued = queued->next) {
        const struct pod_info *info = *queued->place;
        if (info && may_use_node(info, card_plan->node_plan) &&
            may_use_card(info, card_plan->node_plan, card_plan->card))
            class->pods[class->n_pods++] =
                (struct class_pod){info->pod->priority, info->pod->cpu_memory, queued->place};
    }
    memcpy(class->wanted, queue->wanted, queue->n_wanted * sizeof *queue->wanted);
    class->n_wanted = queue->n_wanted;
    return class->n_pods > 0;
}

/* A quick test, which keeps hopeless classes from taking the solver's few places. */
static bool could_fit(const struct card_plan *card_plan, const struct class_queue *queue)
{
    int64_t left = card_plan->capacity;
    for (size_t i = 0; i < queue->n_wanted; i++) {
        struct profile_count wanted = queue->wanted[i];
        const struct mig_profile *profile = geometry_profile(card_plan->card, wanted.profile);
        int64_t each = 0;
        if (card_plan->card->mps)
            each = mps_memory(wanted.profile);
        else if (profile)
            each = profile->size;
        left -= each * wanted.count;
        if (!each || left < 0 || (profile && wanted.count > profile->most))
            return false;
    }
    return true;
}

static void serve_on_card(struct partition_planner *planner, struct card_plan *card_plan)
{
    struct partition_request_class *classes = planner->classes;
    size_t n_classes = 0;
    for (size_t i = 0; i < planner->n_queues && n_classes < MAX_CLASSES_PER_CARD; i++) {
        struct class_queue *queue = &planner->queues[i];
        if (queue->first && could_fit(card_plan, queue) &&
            fill_class(&classes[n_classes], queue, card_plan))
            n_classes++;
    }
    if (!n_classes || !solve_geometry(card_plan->card, card_plan->planned, classes, n_classes,
                                      card_plan->node_plan->spare))
        return;
    for (size_t i = 0; i < n_classes; i++)
        for (size_t p = 0; p < classes[i].n_served; p++)
            mark_served(card_plan->node_plan, classes[i].pods[p].handle);
}

/* Adds up to `count` slices of a profile to a card, each as if for a pod, and returns how many. */
static int add_to_card(const struct geometry *card, struct geometry *planned, const char *profile,
                       int count)
{
    struct partition_request_class class = {
        .wanted = {{profile, 1}}, .n_wanted = 1, .n_pods = (size_t)min64(count, MAX_PARTITIONS)};
    solve_geometry(card, planned, &class, 1, (struct cpu_memory){0});
    return (int)class.n_served;
}

/* The positions that a slice covers. It is 0 for MPS, and for a profile that the card lacks. */
static int profile_size(const struct geometry *card, const char *name)
{
    const struct mig_profile *profile = geometry_profile(card, name);
    if (!profile)
        return 0;
    return profile->size;
}

/*
 * Fills an empty `ret` with the plan's geometries, and adds the pod's slices to any of its cards,
 * the largest slices first. Returns true if they all fit.
 */
static bool solve_across_cards(const struct geometry_plan *plan, const struct pod_info *info,
                               const struct class_queue *queue, struct geometries *ret)
{
    for (size_t i = 0; i < plan->geometries.count; i++)
        geometry_copy_partitions(geometries_add(ret, plan->geometries.items[i]),
                                 &plan->geometries.items[i]);
    int left[MAX_WANTED_PROFILES], n_left = queue->n_partitions;
    for (size_t w = 0; w < queue->n_wanted; w++)
        left[w] = queue->wanted[w].count;
    for (int size = MAX_POSITIONS; size >= 0; size--) {
        for (size_t i = 0; i < plan->geometries.count; i++) {
            const struct geometry *card = geometry_plan_card(plan, i);
            for (size_t w = 0; w < queue->n_wanted; w++) {
                const char *profile = queue->wanted[w].profile;
                if (profile_size(card, profile) != size || !may_use_card(info, plan, card))
                    continue;
                int added = add_to_card(card, &ret->items[i], profile, left[w]);
                left[w] -= added;
                n_left -= added;
            }
        }
    }
    return n_left == 0;
}

/* Swaps card by card, because the planner's card plans point into a plan's array. */
static void swap_geometries(struct geometries *a, struct geometries *b)
{
    for (size_t i = 0; i < a->count; i++) {
        struct geometry kept = a->items[i];
        a->items[i] = b->items[i];
        b->items[i] = kept;
    }
}

static bool serve_across_cards(struct partition_planner *planner, const struct class_queue *queue,
                               struct pod_info **place)
{
    if (queue->n_partitions < 2 || rules_need_one_card((*place)->pod))
        return false;
    for (size_t i = 0; i < planner->n_plans; i++) {
        struct geometry_plan *plan = &planner->plans[i];
        if (plan->frozen || plan->geometries.count < 2 || !may_use_node(*place, plan))
            continue;
        AUTO(geometries) solved = {0};
        if (solve_across_cards(plan, *place, queue, &solved)) {
            swap_geometries(&plan->geometries, &solved);
            mark_served(plan, place);
            return true;
        }
    }
    return false;
}

/* Whether `other`, a pod of the same class, may use every node and card that `info` may use. */
static bool is_at_least_as_constrained(const struct pod_info *info, const struct pod_info *other)
{
    const struct constraints *constraints = other->pod->constraints;
    if (constraints->types.count || constraints->not_types.count || constraints->uuids.count ||
        constraints->not_uuids.count || other->pod->rules)
        return false;
    if (info->pod->cpu_memory.cpu < other->pod->cpu_memory.cpu ||
        info->pod->cpu_memory.memory < other->pod->cpu_memory.memory ||
        info->n_allowed_words > other->n_allowed_words)
        return false;
    for (size_t i = 0; i < info->n_allowed_words; i++)
        if (info->allowed[i] & ~other->allowed[i])
            return false;
    return true;
}

/* Serves the queued pods as far as it can. Room only shrinks, so the rest are given up. */
static void serve_queued(struct partition_planner *planner)
{
    for (size_t i = 0; i < planner->n_cards; i++)
        serve_on_card(planner, &planner->cards[i]);
    for (size_t i = 0; i < planner->n_queues; i++) {
        struct class_queue *queue = &planner->queues[i];
        const struct pod_info *failed = NULL; /* kept because trying every node is costly */
        for (struct queued_pod *queued = queue->first; queued; queued = queued->next) {
            const struct pod_info *info = *queued->place;
            if (!info || (failed && is_at_least_as_constrained(info, failed)))
                continue;
            if (!serve_across_cards(planner, queue, queued->place))
                failed = info;
        }
        queue->first = NULL;
    }
}

static int fullest_first(const void *left, const void *right)
{
    const struct card_plan *a = left, *b = right;
    if (a->has_failed != b->has_failed)
        return compare64(a->has_failed, b->has_failed);
    if (a->room < b->room)
        return -1;
    if (a->room > b->room)
        return 1;
    int order = strcmp(a->node_plan->node->name, b->node_plan->node->name);
    if (order)
        return order;
    return compare64(a->card->index, b->card->index);
}

static struct card_plan card_plan_of(struct geometry_plan *plan, size_t index)
{
    const struct geometry *card = geometry_plan_card(plan, index);
    struct card_plan card_plan = {plan, card, .planned = &plan->geometries.items[index]};
    card_plan.has_failed = plan->failed_cards && strings_has(plan->failed_cards, card->uuid);
    uint32_t taken = 0;
    int64_t memory = card->memory;
    for (size_t i = 0; i < card_plan.planned->n_partitions; i++) {
        const struct partition *partition = &card_plan.planned->partitions[i];
        if (partition->used) {
            taken |= partition_positions(card, partition);
            memory -= mps_memory(partition->profile);
        }
    }
    if (card->mps) {
        card_plan.room = (double)memory;
        card_plan.capacity = memory;
    } else {
        card_plan.room = free_space_score(card, taken);
        card_plan.capacity = __builtin_popcount(all_positions(card) & ~taken);
    }
    return card_plan;
}

static void list_cards(struct partition_planner *planner)
{
    for (size_t i = 0; i < planner->n_plans; i++) {
        struct geometry_plan *plan = &planner->plans[i];
        for (size_t c = 0; !plan->frozen && c < plan->geometries.count; c++) {
            struct card_plan card_plan = card_plan_of(plan, c);
            if (card_plan.room > 0)
                *APPEND(planner->cards, planner->n_cards) = card_plan;
        }
    }
    if (planner->n_cards)
        qsort(planner->cards, planner->n_cards, sizeof *planner->cards, fullest_first);
}

static void serve_waiting(struct partition_planner *planner, struct pod_info **waiting,
                          size_t count)
{
    AUTO_FREE struct queued_pod *queued = xcalloc(count, sizeof *queued);
    /* The highest priority of all queued pods, and of those that may need several cards. */
    int64_t top_queued = INT64_MIN, top_across_cards = INT64_MIN;
    for (size_t i = 0; i < count; i++) {
        const struct pod_info *info = waiting[i];
        if (!info)
            continue;
        struct class_queue *queue = need_queue(planner, info->pod);
        if (!queue)
            continue;
        /*
         * More urgent pods are served before this pod takes idle slices, and before it is queued
         * for space that a pod on several cards may need.
         */
        struct geometry_plan *with_idle = find_node_with_idle(planner, info, queue);
        int32_t priority = info->pod->priority;
        if (top_across_cards > priority || (with_idle && top_queued > priority)) {
            serve_queued(planner);
            top_queued = top_across_cards = INT64_MIN;
            with_idle = find_node_with_idle(planner, info, queue);
        }
        if (with_idle) {
            struct card_span cards = find_idle(with_idle, info, queue);
            for (size_t w = 0; w < queue->n_wanted; w++)
                count_idle(with_idle, info, cards, queue->wanted[w], true);
            mark_served(with_idle, &waiting[i]);
            continue;
        }
        queued[i].place = &waiting[i];
        enqueue(queue, &queued[i]);
        top_queued = max64(top_queued, priority);
        if (queue->n_partitions > 1 && planner->n_cards > 1)
            top_across_cards = max64(top_across_cards, priority);
    }
    serve_queued(planner);
}

void partition_plan(struct geometry_plan *plans, size_t n_plans, struct pod_info **waiting,
                    size_t n_waiting)
{
    AUTO_FREE struct partition_request_class *classes =
        xcalloc(MAX_CLASSES_PER_CARD, sizeof *classes);
    struct partition_planner planner = {plans, n_plans, .classes = classes};
    list_cards(&planner);
    serve_waiting(&planner, waiting, n_waiting);
    for (size_t i = 0; i < n_plans; i++)
        if (!plans[i].frozen && geometry_plan_adds_partitions(&plans[i]))
            plans[i].changed = true;
    free(planner.cards);
    free(planner.queues);
}
