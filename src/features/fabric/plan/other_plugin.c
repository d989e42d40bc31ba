/*
 * The steps' halves for a node without kerf's agent. Its cards show in kubelet's count of a device
 * plugin's IDs, or in the ResourceSlices of NVIDIA's DRA driver. Those programs look for cards only
 * when they start, so their pods are replaced after each change.
 */
#include "features/fabric/plan/attach_steps.h"

#include "features/fabric/model/card_model.h"
#include "vendor/nvidia/public/names.h"

#define UUID_PREFIX "GPU-"

/* Parts of the names of such pods, besides the GPU Operator's device plugin. */
static const char *const plugin_pod_names[] = {"hami-device-plugin-", "-gpu-kubelet-plugin-"};

static bool is_plugin_pod(const struct pod *pod)
{
    for (size_t i = 0; pod->is_daemon && i < LENGTH(plugin_pod_names); i++)
        if (strstr(pod->name, plugin_pod_names[i]))
            return true;
    return gpu_operator_daemon_of(pod) == DAEMON_PLUGIN;
}

/* The cards in the node's ResourceSlices, or NULL if a device plugin's count is to be used. */
static const struct published_items *listed_cards(const struct attach_input *input)
{
    if (!input->published || input->fabric_node->count || input->node->resources.managed)
        return NULL;
    return &input->published->cards;
}

/* How many IDs the plugin gives kubelet for a card of this model; 0 if the node does not say. */
static int64_t ids_per_card(const struct attach_input *input, const char *model)
{
    const struct devices *registered = node_cards(input->node); /* by HAMi's plugin */
    int64_t ids = input->fabric_node->replicas;
    for (size_t i = 0; !input->node->resources.managed && i < registered->count; i++)
        if (!i || card_model_matches(model, registered->items[i].type))
            ids = registered->items[i].slots;
    return ids;
}

bool other_plugin_counts_ids(const struct attach_input *input)
{
    return !listed_cards(input);
}

void other_plugin_note_cards(const struct attach_input *input, struct fabric_change *change)
{
    const struct published_items *listed = listed_cards(input);
    change->count = max64(input->fabric_node->count, input->fabric_node->usable);
    for (size_t i = 0; listed && i < listed->count; i++)
        if (!strings_has(&change->before, listed->items[i].id))
            strings_add(&change->before, listed->items[i].id);
}

void other_plugin_note_pods(const struct attach_input *input, struct fabric_change *change)
{
    AUTO(strings) old = change->before;
    change->before = (struct strings){0};
    for (size_t i = 0; i < old.count; i++)
        if (text_starts(old.items[i], UUID_PREFIX))
            strings_add(&change->before, old.items[i]);
    for (const struct allocation *allocation = input->node->allocations; allocation;
         allocation = allocation->next)
        if (is_plugin_pod(allocation->info->pod))
            strings_add(&change->before, allocation->info->pod->uid);
}

static void replace_pods(struct attach_action *action)
{
    const struct strings *before = &action->next.change.before;
    for (size_t i = 0; !action->write && i < before->count; i++)
        if (!text_starts(before->items[i], UUID_PREFIX))
            strings_add(&action->evictions, before->items[i]);
}

static void find_by_count(const struct attach_input *input, struct attach_action *action)
{
    struct fabric_change *change = &action->next.change;
    const char *product = input->fabric_node->product;
    int64_t n_expected = (int64_t)attached_cards_count_expected(&action->next.cards);
    int64_t rise = input->fabric_node->usable - change->count;
    attach_wait(input, action, false, "waiting for kubelet to offer more than %lld cards",
                (long long)change->count);
    for (struct attached_card *card; (card = attached_cards_first_expected(&action->next.cards));) {
        int64_t ids = ids_per_card(input, card->model);
        /* Far more IDs than cards: all cards have come only if each can have the same number. */
        if (!ids && rise >= 2 * n_expected && rise % n_expected) {
            attach_wait(input, action, true,
                        "kubelet offers %lld more IDs, which %lld cards do not explain: give the "
                        "IDs of each card in the label " NODE_REPLICAS,
                        (long long)rise, (long long)n_expected);
            return;
        }
        ids = max64(ids, 1);
        if (input->fabric_node->usable < change->count + ids) {
            if (ids > 1)
                attach_wait(input, action, false,
                            "waiting for kubelet to offer more than %lld cards, of %lld IDs each",
                            (long long)(change->count / ids), (long long)ids);
            return;
        }
        /* The label describes one card only, so it can be judged only on a node that had none. */
        if (!change->count && product && !card_model_matches(card->model, product)) {
            attach_wait(input, action, true, "the card that came is a %.96s", product);
            return;
        }
        attach_mark_shown(action, card, NULL, NULL);
        change->count += ids;
    }
}

static void find_in_list(const struct attach_input *input, struct attach_action *action,
                         const struct published_items *listed)
{
    AUTO(fabric_report) fresh = {0};
    attach_wait(input, action, false, "waiting for a ResourceSlice to list the card");
    for (const struct published_item *card = listed->items;
         card && card < listed->items + listed->count; card++)
        if (!strings_has(&action->next.change.before, card->id) &&
            !attached_cards_find(&action->next.cards, card->id) &&
            !fabric_report_find(&fresh, card->id))
            fabric_report_add(&fresh,
                              (struct reported_card){card->id, (char *)text_or(card->product, ""),
                                                     (char *)"", false});
    attach_identify_cards(input, action, &fresh, false);
}

void other_plugin_find(const struct attach_input *input, struct attach_action *action)
{
    const struct published_items *listed = listed_cards(input);
    if (listed)
        find_in_list(input, action, listed);
    else
        find_by_count(input, action);
    replace_pods(action);
}

/* Counts the listed cards that are neither leaving nor the late result of an abandoned attach. */
static int64_t count_staying(const struct published_items *listed, const struct fabric_record *next)
{
    int64_t count = 0;
    for (size_t i = 0; i < listed->count; i++) {
        const char *uuid = listed->items[i].id;
        const struct attached_card *card = attached_cards_find(&next->cards, uuid);
        bool stays = !next->change.given_up || strings_has(&next->change.before, uuid);
        if (card)
            stays = !card->leaving;
        if (stays && published_find(listed, uuid) == &listed->items[i])
            count++;
    }
    for_each_attached_card (card, &next->cards)
        if (card->leaving && card->online && !card->uuid)
            count--;
    return max64(count, 0);
}

void other_plugin_note_leaving(const struct attach_input *input, struct fabric_record *next)
{
    const struct published_items *listed = listed_cards(input);
    next->change.count = listed ? count_staying(listed, next) : input->fabric_node->count;
}

bool other_plugin_recount(const struct attach_input *input, struct attach_action *action)
{
    int64_t count = action->next.change.count;
    bool counted = input->fabric_node->count < count || !count;
    /* Its ResourceSlices can be absent while the driver restarts, so fewer cards prove nothing. */
    if (listed_cards(input))
        counted = (int64_t)published_count_cards(input->published) == count;
    if (!counted)
        replace_pods(action);
    return counted;
}

const char *other_plugin_trouble(const struct attach_input *input, const struct attached_card *card)
{
    const struct published_items *listed = listed_cards(input);
    int64_t n_shown = 0, n_ids = 0;
    for_each_attached_card (other, &input->fabric_node->record.cards) {
        if (!other->shown)
            continue;
        n_shown++;
        n_ids += input->node->resources.managed ? 1 : max64(1, ids_per_card(input, other->model));
    }
    if (!listed)
        return input->fabric_node->usable < n_ids ? "kubelet offers too few cards" : NULL;
    if (card->uuid && !published_find(listed, card->uuid))
        return "no ResourceSlice lists it";
    if (!card->uuid && (int64_t)published_count_cards(input->published) < n_shown)
        return "the node's ResourceSlices list too few cards";
    return NULL;
}
