#include "base/text.h"
#include "checks/checks.h"
#include "episode.h"

static const struct exchange *served;

void checks_begin_request(const struct exchange *exchange)
{
    served = exchange;
}

static void check_cards(const char *name)
{
    const json_t *object = name ? store_get(NODES, NULL, name) : NULL;
    if (!object)
        return;
    struct node_facts node = node_facts_read(object, NULL, NULL);
    for (const struct card_facts *card = node.cards; card < node.cards + node.n_cards; card++) {
        if (card->used_memory > card->memory || card->used_cores > card->cores ||
            card->used_slots > (card->has_partitions ? 0 : card->slots))
            violation("overbooked", "%s has %d of %d MiB, %d of %d cores and %d of %d slots booked",
                      card->uuid, card->used_memory, card->memory, card->used_cores, card->cores,
                      card->used_slots, card->slots);
        if (card->partitions_overlap)
            violation("overbooked", "%s has slices booked that overlap", card->uuid);
    }
}

static void check_limits(const char *namespace)
{
    int booked = namespace_memory(namespace, true);
    int quota = namespace_quota(namespace, INT32_MAX);
    int ceiling = namespace_budget(namespace, "max", INT32_MAX);
    if (booked > min64(quota, ceiling))
        violation("over quota", "%s has %d MiB booked, and its %s is %d", namespace, booked,
                  booked > quota ? "quota" : "ceiling", booked > quota ? quota : ceiling);
}

static void check_claim_of(const struct pod_facts *pod)
{
    const json_t *claim = pod->claim ? store_get(CLAIMS, pod->namespace, pod->claim) : NULL;
    bool is_reserved = false;
    for_each_json (consumer, json_at(claim, "status", "reservedFor"))
        is_reserved |= streq(json_text_at(consumer, "uid"), pod->uid);
    if (!is_reserved || !streq(claim_node(claim), pod->node))
        violation("wrong booking", "%s is bound to %s, where it has no claim", pod->name,
                  pod->node);
}

static void check_new_booking(const struct pod_facts *pod)
{
    struct stored_booking booking = facts_booking(pod);
    if (pod->wants_claim)
        check_claim_of(pod);
    if (booking.count != pod->n_cards || (booking.is_loan && (!pod->is_borrower || pod->gang)))
        violation("wrong booking", "%s wants %d cards, and has %d%s", pod->name, pod->n_cards,
                  booking.count, booking.is_loan ? " on loan" : "");
    for (const struct stored_share *share = booking.shares; share < booking.shares + booking.count;
         share++)
        if (!(strstr(share->uuid, pod->node) || strstr(share->uuid, "fabric")) ||
            (pod->memory && share->memory != pod->memory) ||
            (!booking.is_loan && share->cores != pod->cores))
            violation("wrong booking",
                      "%s on %s wants %d MiB and %d cores, and has %d and %d of %s", pod->name,
                      pod->node, pod->memory, pod->cores, share->memory, share->cores, share->uuid);
    did(DID_BIND);
    if (booking.is_loan)
        did(DID_LEND);
}

static void check_member(const struct pod_facts *member)
{
    int n_made = 0, n_bound = 0;
    for (const struct pod_facts *pod = newest_pod; pod; pod = pod->older) {
        n_made += facts_are_one_gang(pod, member);
        n_bound += facts_are_one_gang(pod, member) && pod->node;
    }
    if (n_made < member->gang_minimum)
        violation("partial gang", "%s is bound, though its gang has %d pods of %d", member->name,
                  n_made, member->gang_minimum);
    if (n_bound == member->gang_minimum)
        did(DID_START_GANG);
}

static void pod_changed(const struct store_change *change)
{
    struct pod_facts *pod = facts_take(change);
    const char *had = json_text_at(change->before, "metadata", "annotations", BOOKING_KEY);
    const char *has = json_text_at(pod->object, "metadata", "annotations", BOOKING_KEY);
    bool is_new = pod->node && !json_at(change->before, "spec", "nodeName");
    if (!served && (!change->before || !change->after))
        trace("%s/%s is %s: %s, priority %d, %d x %d MiB and %d cores, %d CPUs", pod->namespace,
              pod->name, change->after ? "made" : "gone", pod->uid, pod->priority, pod->n_cards,
              pod->memory, pod->cores, pod->cpu);
    if (served && pod->is_leaving && !json_at(change->before, "metadata", "deletionTimestamp"))
        check_eviction(pod, served);
    if (is_new)
        check_new_booking(pod);
    if (is_new && pod->gang)
        check_member(pod);
    if (!is_new && streq(had, has))
        return;
    check_cards(pod->node);
    check_limits(pod->namespace);
    if (pod->booking.count && !pod->has_ended && pod->on_node.limit > pod->booking.shares[0].memory)
        violation("overbooked", "%s may use %d MiB, and has %d booked", pod->name,
                  pod->on_node.limit, pod->booking.shares[0].memory);
}

static void claim_changed(const struct store_change *change)
{
    const char *node = claim_node(change->after);
    const char *name = basename(change->key);
    for_each_pod (pod)
        if (served && facts_is_settled(pod) && streq(pod->claim, name))
            check_claim_of(pod);
    if (!node || claim_node(change->before))
        return;
    did(DID_ALLOCATE_CLAIM);
    check_cards(node);
    check_limits(json_text_at(change->after, "metadata", "namespace"));
}

static void node_changed(const struct store_change *change)
{
    if (json_at(change->after, "metadata", "annotations", HELD_ROOM_KEY) &&
        !json_at(change->before, "metadata", "annotations", HELD_ROOM_KEY))
        did(DID_HOLD_ROOM);
    check_cards(change->key);
}

static void check_change(const struct store_change *change)
{
    if (change->resource == &api_resources[PODS])
        pod_changed(change);
    else if (change->resource == &api_resources[CLAIMS])
        claim_changed(change);
    else if (change->resource == &api_resources[NODES])
        node_changed(change);
    else
        return;
    evictions_note_teams();
}

void checks_start(void)
{
    store_observe(check_change);
}
