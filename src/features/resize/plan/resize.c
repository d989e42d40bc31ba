#include "features/resize/plan/resize.h"

#include <assert.h>
#include <inttypes.h>

#include "sched/node_faults.h"
#include "sched/plugin.h"

const struct request *pod_request_of(const struct pod *pod, const char *container)
{
    for (size_t i = 0; i < pod->n_requests; i++)
        if (streq(pod->requests[i].container, container))
            return &pod->requests[i];
    return NULL;
}

static int check_pod(const struct pod_info *info, int64_t now, struct error *err)
{
    const struct pod *pod = info->pod;
    const struct node *node = info->allocations->node;
    if (pod->rules)
        return error_set(err, "the pod has a ResourceClaim, whose allocation cannot change");
    if (pod->fault)
        return error_set(err, "%s", pod->fault);
    if (pod->kind && !pod_has_shares(pod))
        return error_set(err, "the pod has %s, whose size cannot change", pod->kind->title);
    if (!pod->allocated.count)
        return error_set(err, "the pod has no share that kerf booked");
    if (pod_goes_anyway(info))
        return error_set(err, "the pod is being evicted or deleted");
    if (!node->resources.managed)
        return error_set(err, "kerf's agent does not serve %s", node->name);
    if (node_agent_is_away(node, now))
        return error_set(err, "the agent of %s is away", node->name);
    if (!node->agent_resizes)
        return error_set(err, "the agent of %s is of an earlier release", node->name);
    return 0;
}

static int check_container(const struct pod *pod, const struct resize_request *wanted,
                           struct error *err)
{
    const struct request *request = pod_request_of(pod, wanted->container);
    if (!request)
        return error_set(err, "the pod has no container %s with a share", wanted->container);
    if (request->kind == CONTAINER_INIT)
        return error_set(err, "%s is an init container, and has ended", wanted->container);
    if (pod->allocated.revocable && wanted->cores != KEEP_CORES && wanted->cores != request->cores)
        return error_set(err, "a loan books no compute, so only its memory can change");
    return 0;
}

/* A pod that would wait now, for all that the real one is to hold. It borrows the real one's names.
 */
struct growth_trial {
    struct pod pod;
    struct constraints constraints;
    struct pod_info info;
};

static void growth_trial_done(struct growth_trial *trial)
{
    free(trial->pod.requests);
}

static void make_trial(struct growth_trial *trial, const struct pod_info *real,
                       const struct device_allocations *booking, int64_t wall)
{
    const struct pod *pod = real->pod;
    trial->pod = (struct pod){.uid = pod->uid,
                              .namespace = pod->namespace,
                              .name = pod->name,
                              .kind = pod->kind,
                              .constraints = &trial->constraints,
                              .since = wall,
                              .priority = pod->priority};
    trial->info = (struct pod_info){.pod = &trial->pod, .shares = real->shares};
    const struct device_allocation *item = booking->items, *held = pod->allocated.items;
    for (size_t r = 0; r < pod->n_requests; r++) {
        const struct request *asked = &pod->requests[r];
        for (int i = 0; i < asked->count; i++, item++, held++) {
            if (asked->kind == CONTAINER_INIT && pod->init_is_over)
                continue;
            const struct device *card =
                devices_find(node_cards(real->allocations->node), item->uuid);
            trial->pod.outgrows_spec |=
                (item->cores > held->cores && item->cores > asked->cores) ||
                (item->memory > held->memory && item->memory > device_request_memory(card, asked));
            *APPEND(trial->pod.requests, trial->pod.n_requests) = (struct request){
                asked->container, .position = asked->position, .kind = asked->kind,
                .count = 1,       .memory = item->memory,      .cores = item->cores};
        }
    }
}

static int check_limit(int64_t had, int64_t wanted, int64_t limit, const char *unit,
                       struct error *err)
{
    if (wanted <= had || wanted <= limit)
        return 0;
    return error_set(err,
                     "it needs %" PRId64 " %s more, and its namespace's quota has %" PRId64
                     " left (ResourceQuotaNotFit)",
                     wanted - had, unit, max64(limit - had, 0));
}

static int check_terms(const struct cycle *cycle, const struct pod *pod,
                       const struct device_allocations *booking, struct error *err)
{
    if (cycle->terms.blocked) {
        AUTO_FREE char *text = NULL;
        for_each_plugin (explain)
            if (!text)
                text = plugin->explain(cycle);
        return error_set(err, "%s", text_or(text, cycle->terms.blocked));
    }
    struct device_amounts had = cycle->info->shares, limit = cycle->terms.limit;
    struct device_amounts wanted = device_allocations_sum(booking, NULL, pod->init_is_over);
    if (check_limit(had.memory, wanted.memory, limit.memory, "MiB", err) < 0)
        return -1;
    return check_limit(had.cores, wanted.cores, limit.cores, "cores", err);
}

static int check_card(const struct cycle *cycle, const struct allocation *allocation,
                      const struct device_allocations *booking,
                      const struct device_allocation *item, struct error *err)
{
    const struct device *card = devices_find(node_cards(allocation->node), item->uuid);
    const struct reservation *held = cycle_reservation(cycle, allocation->node);
    if (!card->healthy || card->cordoned)
        return error_set(err, "it is %s", card->healthy ? "cordoned" : "unhealthy");
    if (!card_range_has(cycle->terms.cards, card->memory))
        return error_set(err, "so much of it is over the team's budget (" REASON_CARD_SIZE ")");
    if (held && strings_has(&held->cards, card->uuid))
        return error_set(err, "it is held for a large pod that waits (CardHeldForLargePod)");
    struct device_amounts had = allocation_amounts(allocation, card->uuid);
    struct device_amounts wanted =
        device_allocations_sum(booking, card->uuid, allocation->info->pod->init_is_over);
    int64_t memory = max64(device_free_memory(card, card->used), 0);
    int64_t cores = max64(card->cores - card->used.cores, 0);
    if (wanted.memory - had.memory > memory)
        return error_set(err, "%" PRId64 " MiB more are needed, and %" PRId64 " are free",
                         wanted.memory - had.memory, memory);
    if (wanted.cores - had.cores > cores)
        return error_set(err, "%" PRId64 " cores more are needed, and %" PRId64 " are free",
                         wanted.cores - had.cores, cores);
    bool takes_all = wanted.cores > had.cores && item->cores == ALL_CORES_OF_CARD &&
                     card->cores == ALL_CORES_OF_CARD;
    if (takes_all && card->used.slots - card->n_revocable > 1)
        return error_set(err, "100 cores mean all of it, and it has other shares");
    return 0;
}

static bool has_grown(const struct device_allocation *item, const struct device_allocation *old)
{
    return item->memory > old->memory || item->cores > old->cores;
}

static int check_growth(struct ledger *ledger, const struct pod_info *info,
                        const struct device_allocations *booking, int64_t now, int64_t wall,
                        struct error *err)
{
    const struct pod *pod = info->pod;
    bool grows = false;
    for (size_t i = 0; i < booking->count; i++)
        grows |= has_grown(&booking->items[i], &pod->allocated.items[i]);
    if (!grows)
        return 0;
    AUTO(growth_trial) trial = {0};
    make_trial(&trial, info, booking, wall);
    if (trial.pod.outgrows_spec && pod->labels && strstr(pod->labels, ",kueue.x-k8s.io/"))
        return error_set(err, "Kueue admitted the pod for the amounts in its spec, and would not "
                              "count more");
    struct cycle cycle = cycle_begin(ledger, &trial.info, now);
    if (check_terms(&cycle, pod, booking, err) < 0)
        return -1;
    for (size_t i = 0; i < booking->count; i++) {
        const struct device_allocation *item = &booking->items[i];
        if (has_grown(item, &pod->allocated.items[i]) &&
            check_card(&cycle, info->allocations, booking, item, err) < 0)
            return error_wrap(err, "card %s", item->uuid);
    }
    return 0;
}

int resize_plan(struct ledger *ledger, const struct pod_info *info, const char *text, int64_t now,
                int64_t wall, struct resize_order *ret, struct device_allocations *ret_booking,
                struct error *err)
{
    const struct pod *pod = info->pod;
    assert(pod->node && !resize_order_of(pod));
    struct resize_request wanted;
    if (resize_request_parse(text, &wanted, err) < 0 || check_pod(info, now, err) < 0 ||
        check_container(pod, &wanted, err) < 0)
        return -1;
    AUTO(device_allocations) to = {0};
    AUTO(device_allocations) booking = {0};
    for (size_t i = 0; i < pod->allocated.count; i++) {
        struct device_allocation old = pod->allocated.items[i], item = old;
        if (item.position == pod_request_of(pod, wanted.container)->position) {
            const struct device *card =
                devices_find(node_cards(info->allocations->node), item.uuid);
            if (!card)
                return error_set(err, "%s no longer has the card %s", pod->node, item.uuid);
            item.memory = device_share_memory(card, wanted.memory, 0);
            if (wanted.cores != KEEP_CORES && !pod->allocated.revocable)
                item.cores = wanted.cores;
        }
        device_allocations_add(&to, item);
        item.memory = (int32_t)max64(item.memory, old.memory);
        item.cores = (int32_t)max64(item.cores, old.cores);
        device_allocations_add(&booking, item);
    }
    if (check_growth(ledger, info, &booking, now, wall, err) < 0)
        return -1;
    *ret = (struct resize_order){.id = pod->version, .request = xstrdup(text)};
    device_allocations_add_all(&ret->from, &pod->allocated);
    device_allocations_add_all(&ret->to, &to);
    device_allocations_add_all(ret_booking, &booking);
    return 0;
}

char *resize_describe(const struct pod *pod, const struct resize_order *order)
{
    const struct request *request = pod->requests;
    while (!resize_order_names(order, request->container))
        request++;
    size_t at = 0;
    while (order->to.items[at].position != request->position)
        at++;
    const struct device_allocation *from = &order->from.items[at], *to = &order->to.items[at];
    if (from->cores == to->cores)
        return xprintf("container %s went from %d to %d MiB", request->container, from->memory,
                       to->memory);
    return xprintf("container %s went from %d MiB and %d cores to %d MiB and %d cores",
                   request->container, from->memory, from->cores, to->memory, to->cores);
}
