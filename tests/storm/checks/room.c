/* The rules of docs/sharing.md, written a second time. In doubt, a pod does not fit. */
#include "base/text.h"
#include "checks/checks.h"
#include "models/models.h"

bool card_has_room(const struct card_facts *card, int memory, int cores, bool as_loan)
{
    int wanted = memory ? memory : card->memory;
    if (!card->is_usable || card->has_partitions || card->used_slots >= card->slots ||
        card->used_memory + wanted > card->memory)
        return false;
    if (as_loan)
        return card->is_idle || !card->used_cores;
    if (cores == card->cores && card->used_slots > card->n_loans)
        return false;
    return card->used_cores + cores <= card->cores && card->used_cores < card->cores;
}

static bool take_partition(struct card_facts *card, const struct partition_profile *profile)
{
    for (int start = 0; start < N_POSITIONS && card->has_partitions && card->is_usable; start++) {
        unsigned positions = place_positions((struct partition_place){profile, start});
        if (profile->starts >> start & 1 && !(card->used_positions & positions)) {
            card->used_positions |= positions;
            return true;
        }
    }
    return false;
}

static bool take_share(struct card_facts *card, const struct pod_facts *pod, bool as_loan)
{
    if (!card_has_room(card, pod->memory, pod->cores, as_loan))
        return false;
    card_facts_book(card, pod->memory ? pod->memory : card->memory, as_loan ? 0 : pod->cores);
    return true;
}

/* Only for a pod that goes alone, and needs no more than one such card. */
static void add_fabric_card(struct node_facts *node, const struct pod_facts *pod)
{
    for (size_t i = 0; i < n_model_cards; i++) {
        if (model_cards[i].node || pod->gang || pod->n_cards > 1 ||
            model_node_named(node->name)->has_partitions)
            continue;
        node->cards[node->n_cards++] =
            (struct card_facts){.memory = FABRIC_CARD, 100, 1, .is_usable = true};
        return;
    }
}

static bool take_room(struct node_facts *node, const struct pod_facts *pod, bool as_loan)
{
    struct node_facts after = *node;
    int n_taken = 0;
    for (int i = 0; i < node->n_cards && n_taken < pod->n_cards; i++)
        n_taken += pod->profile ? take_partition(&after.cards[i], pod->profile)
                                : take_share(&after.cards[i], pod, as_loan);
    after.free_cpu -= pod->cpu;
    if (n_taken < pod->n_cards || after.free_cpu < 0)
        return false;
    *node = after;
    return true;
}

/* A gang stands in line by its first pod. Ages are stored in whole seconds, and names break ties.
 */
static bool is_held_against(const json_t *node, const struct pod_facts *pod)
{
    const char *held = json_text_at(node, "metadata", "annotations", HELD_ROOM_KEY);
    AUTO_FREE char *uid = held ? xstrndup(held, strcspn(held, ",")) : NULL;
    const struct pod_facts *holder = uid ? facts_by_uid(uid) : NULL;
    if (!holder || holder == pod || facts_are_one_gang(holder, pod))
        return false;
    if (holder->priority != pod->priority)
        return holder->priority > pod->priority;
    return holder->gang || holder->created_at < pod->created_at + 1000;
}

static int room_in_quota(const struct pod_facts *pod, int most)
{
    int64_t limit = min64(namespace_quota(pod->namespace, INT32_MAX),
                          namespace_budget(pod->namespace, "max", INT32_MAX));
    int each = pod->n_cards * (pod->memory ? pod->memory : LARGEST_CARD);
    return (int)min64(most, (limit - namespace_memory(pod->namespace, true)) / max64(each, 1));
}

int room_for(const struct pod_facts *pod, int most, pod_test_fn *is_left_out)
{
    const json_t *claim = pod->claim ? store_get(CLAIMS, pod->namespace, pod->claim) : NULL;
    bool may_borrow = pod->is_borrower && !pod->gang && !pod->wants_claim;
    int count = 0;
    most = room_in_quota(pod, most);
    const char *name;
    json_t *object;
    json_object_foreach (api_resources[NODES].objects, name, object) {
        if (!node_admits(object, pod->object) || is_held_against(object, pod))
            continue;
        struct node_facts node = node_facts_read(object, is_left_out, pod);
        if (claim_node(claim)) {
            count += streq(claim_node(claim), name) && node.free_cpu >= pod->cpu;
            continue;
        }
        add_fabric_card(&node, pod);
        while (count < most &&
               (take_room(&node, pod, false) || (may_borrow && take_room(&node, pod, true))))
            count++;
    }
    return count;
}
