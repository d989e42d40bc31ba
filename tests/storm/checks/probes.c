/*
 * The waiting pods are deleted, so that each eviction can only be for a probe. Probes then ask for
 * exactly what the stored objects leave of each card, which shows room that control has lost. One
 * more must preempt, which shows a victim too many. At last all goes, and nothing may stay behind.
 */
#include "checks/checks.h"
#include "clock.h"
#include "episode.h"
#include "models/models.h"

#define PROBES "kube-system"

/* What control held for pods that are deleted goes with them, or within this time. */
enum { QUIET_MS = 35000 };

static bool find_waiting_probe(struct finding *ret)
{
    if (workloads_are_creating())
        return found(ret, "not bound", "a probe cannot be made");
    for_each_pod (pod)
        if (facts_waits(pod))
            return found(ret, "lost room",
                         "%s waits, though its card has %d MiB and %d cores for it", pod->name,
                         pod->memory, pod->cores);
    return find_unfinished(ret);
}

static void delete_pods(bool all)
{
    for (struct pod_facts *pod = newest_pod; pod; pod = pod->older)
        if (!pod->is_gone && (all || !pod->node || streq(pod->namespace, PROBES)))
            api_write("DELETE", NULL, POD_URL, pod->namespace, pod->name);
    settle(find_unfinished);
    clock_pass(2 * episode.watch_lag_ms);
    for (struct pod_facts *pod = newest_pod; pod; pod = pod->older)
        pod->was_evicted = false;
}

/* A card from the fabric may go back at any time. */
static bool is_own(const struct card_facts *card)
{
    return !strstr(card->uuid, "fabric");
}

static bool find_fabric_card(struct finding *ret)
{
    for (const struct model_card *card = model_cards; card < model_cards + n_model_cards; card++)
        if (card->is_fabrics && card->node)
            return found(ret, "stranded", "%s is on %s, with no pod", card->uuid, card->node->name);
    for (size_t i = 0; i < N_NODES; i++)
        if (json_at(store_get(NODES, NULL, model_nodes[i].name), "metadata", "annotations",
                    FABRIC_RECORD_KEY))
            return found(ret, "stranded", "%s has a record of the fabric", model_nodes[i].name);
    return false;
}

static void fill_cards(void)
{
    const char *name;
    json_t *object;
    json_object_foreach (api_resources[NODES].objects, name, object) {
        struct node_facts node = node_facts_read(object, NULL, NULL);
        for (const struct card_facts *card = node.cards; card < node.cards + node.n_cards; card++) {
            int memory = card->memory - card->used_memory;
            int cores = card->cores - (int)max64(card->used_cores, 1);
            if (memory && is_own(card) && card_has_room(card, memory, cores, false)) {
                workloads_add_probe(PROBES, card->uuid, memory, cores);
                did(DID_PROBE);
            }
        }
    }
    settle(find_waiting_probe);
    for (const struct pod_facts *pod = newest_pod; pod; pod = pod->older)
        if (pod->was_evicted)
            violation("needless eviction", "%s is evicted for a probe that fits", pod->name);
    delete_pods(false);
}

static const struct stored_share *share_on(const struct pod_facts *pod, const char *uuid)
{
    for (int i = 0; i < pod->booking.count; i++)
        if (streq(pod->booking.shares[i].uuid, uuid))
            return &pod->booking.shares[i];
    return NULL;
}

/* Whether all that is booked of the card is of pods that may go one by one. */
static bool has_only_plain_pods(const struct card_facts *card)
{
    int n_plain = 0;
    for_each_pod (pod)
        n_plain += !pod->has_ended && share_on(pod, card->uuid) && !pod->gang && !pod->is_guarded;
    return n_plain == card->used_slots;
}

static void preempt_on(const char *name, const struct card_facts *before)
{
    int memory = before->memory - (int)between(0, before->used_memory - 1);
    workloads_add_probe(PROBES, before->uuid, memory, 0);
    settle(find_waiting_probe);
    did(DID_PROBE);
    struct node_facts node = node_facts_read(store_get(NODES, NULL, name), NULL, NULL);
    for (const struct pod_facts *pod = newest_pod; pod; pod = pod->older) {
        const struct stored_share *share = share_on(pod, before->uuid);
        const struct card_facts *card = node_facts_card(&node, before->uuid);
        bool was_in_the_way = share && (card->used_memory + share->memory > card->memory ||
                                        card->used_cores + share->cores >= card->cores ||
                                        card->used_slots == card->slots);
        if (pod->was_evicted && !was_in_the_way)
            violation("needless eviction", "%s is evicted, and the probe fits beside it",
                      pod->name);
    }
}

static void preempt_once(void)
{
    const char *name;
    json_t *object;
    json_object_foreach (api_resources[NODES].objects, name, object) {
        struct node_facts node = node_facts_read(object, NULL, NULL);
        for (const struct card_facts *card = node.cards; card < node.cards + node.n_cards; card++) {
            if (card->used_slots > 1 && is_own(card) && has_only_plain_pods(card)) {
                preempt_on(node.name, card);
                return;
            }
        }
    }
}

void check_probes(void)
{
    trace("the probes begin");
    workloads_stop();
    clock_pass(QUIET_MS); /* for pods that were being made */
    delete_pods(false);
    clock_pass(QUIET_MS);
    delete_pods(false);
    fill_cards();
    preempt_once();
    delete_pods(true);
    settle(find_fabric_card);
    fill_cards();
}
