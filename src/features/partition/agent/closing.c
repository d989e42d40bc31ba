#include "features/partition/agent/closing.h"

#include "base/log.h"
#include "core/names.h"
#include "features/partition/agent/in_use.h"
#include "vendor/nvidia/public/names.h"

enum {
    LIST_AGAIN_MS = 1000,

    /* A claim's card is known only once kubelet has it prepared. It may be another driver's. */
    CLAIM_PATIENCE_MS = 20000,
};

struct closing_recheck {
    struct partition_manager *manager;
    struct strings booked; /* the IDs of all that live pods have booked */
    bool awaits_claim;
};

static bool annotation_names(const struct agent *agent, const char *key, const char *uuid)
{
    const char *text = agent_node_annotation(agent, key);
    return text && strstr(text, uuid);
}

bool card_is_published_as_shared(const struct agent *agent, const struct gpu_state *card)
{
    return annotation_names(agent, NODE_CARDS, card->uuid);
}

static void add_listed_pod(void *arg, json_t *object)
{
    struct closing_recheck *recheck = arg;
    struct pod *pod = pod_read(object, &recheck->manager->agent->settings);
    for (size_t i = 0; pod && i < pod->allocated.count; i++)
        strings_add(&recheck->booked, pod->allocated.items[i].uuid);
    if (pod && pod->pending && json_array_size(json_at(object, "spec", "resourceClaims")))
        recheck->awaits_claim = true;
    pod_free(pod);
}

static void pods_listed(void *arg, const struct kube_list_end *end)
{
    AUTO_FREE struct closing_recheck *recheck = arg;
    AUTO(strings) booked = recheck->booked;
    struct partition_manager *manager = recheck->manager;
    if (!end->reply.ok)
        log_warn("cannot tell whether cards are free: %s", end->reply.why.text);
    for_each_gpu_state (card, manager) {
        struct closing_state *closing = &card->closing;
        if (!closing->is_rechecking)
            continue;
        closing->is_rechecking = false;
        closing->is_cleared =
            end->reply.ok && !strings_has(&booked, card->uuid) &&
            (!recheck->awaits_claim || now_ms() >= closing->shown_at + CLAIM_PATIENCE_MS);
        if (!closing->is_cleared)
            manager->list_for_cards_at = now_ms() + LIST_AGAIN_MS;
    }
    manager->is_listing_for_cards = false;
    manager_wake(manager, 0);
}

static bool has_closed(const struct gpu_state *card)
{
    return card->closing.shown_at && now_ms() >= card->closing.shown_at + CLOSING_MS;
}

static void start_recheck(struct partition_manager *manager)
{
    for_each_gpu_state (card, manager)
        card->closing.is_rechecking = has_closed(card) && !card->closing.is_cleared;
    manager->is_listing_for_cards = true;
    struct closing_recheck *recheck = NEW(closing_recheck);
    recheck->manager = manager;
    AUTO_FREE char *fields = xprintf("spec.nodeName=%s," LIVE_PODS, manager->agent->options.node);
    struct kube_query query = {"/api/v1/pods", fields, pod_mask};
    kube_list(&manager->agent->kube, &query, add_listed_pod, pods_listed, recheck);
}

bool closing_advance(struct partition_manager *manager, struct gpu_state *card)
{
    struct closing_state *closing = &card->closing;
    if (!closing->shown_at && annotation_names(manager->agent, NODE_UNMANAGED_MEMORY, card->uuid))
        closing->shown_at = now_ms();
    if (!closing->shown_at || !manager->knows_pods ||
        in_use_card_is_booked(manager->agent, card->uuid))
        return false;
    if (closing->is_cleared || manager->is_listing_for_cards)
        return closing->is_cleared;
    int64_t wait_ms = max64(closing->shown_at + CLOSING_MS, manager->list_for_cards_at) - now_ms();
    if (wait_ms > 0)
        manager_wake(manager, wait_ms);
    else
        start_recheck(manager);
    return false;
}
