#include "checks/facts.h"

#include <assert.h>
#include <stdio.h>
#include <utlist.h>

#include "base/text.h"
#include "clock.h"

struct pod_facts *stored_pods, *newest_pod;

const struct partition_profile partition_profiles[N_PROFILES] = {
    {"1g.5gb", 5120, 1, 1, 7, 0x7f},
    {"2g.10gb", 10240, 2, 2, 3, 0x15},
    {"3g.20gb", 20480, 3, 4, 2, 0x11},
    {"7g.40gb", 40960, 7, 8, 1, 0x01},
};

struct partition_place partition_place_of(const char *id)
{
    for (size_t i = 0; i < N_PROFILES; i++)
        if (strstr(id, partition_profiles[i].name))
            return (struct partition_place){&partition_profiles[i], id[strlen(id) - 1] - '0'};
    return (struct partition_place){0};
}

unsigned place_positions(struct partition_place place)
{
    return place.profile ? ((1U << place.profile->size) - 1) << place.start : 0;
}

/* The storm writes quantities as a number and perhaps a unit, which is always the same. */
static int number_at(const json_t *object, const char *key)
{
    return (int)strtol(text_or(json_text_at(object, key), "0"), NULL, 10);
}

struct stored_booking booking_from_text(const char *text)
{
    struct stored_booking booking = {0};
    AUTO_FREE char *copy = xstrdup(text_or(text, ""));
    for (char *rest = copy, *item; booking.count < MOST_CARDS && (item = strsep(&rest, ":;"));) {
        const char *uuid = strsep(&item, ",");
        if (!strsep(&item, ",") || !item)
            continue;
        struct stored_share *share = &booking.shares[booking.count++];
        snprintf(share->uuid, sizeof share->uuid, "%s", uuid);
        share->memory = (int)strtol(item, &item, 10);
        share->cores = (int)strtol(item + 1, NULL, 10);
        const struct partition_profile *profile = partition_place_of(uuid).profile;
        if (profile) {
            share->memory = profile->memory;
            share->cores = 0;
        }
    }
    return booking;
}

struct stored_booking booking_of_claim(const json_t *claim)
{
    struct stored_booking booking = {0};
    for_each_json (config, json_at(claim, "status", "allocation", "devices", "config")) {
        const json_t *own = json_at(config, "opaque", "parameters");
        booking.is_loan |= json_is_true(json_at(own, "loan"));
        for_each_json (device, json_at(own, "devices")) {
            struct stored_share *share = &booking.shares[booking.count++];
            snprintf(share->uuid, sizeof share->uuid, "%s", json_text_at(device, "id"));
            share->memory = (int)json_int_at(device, "memory");
            share->cores = booking.is_loan ? 0 : (int)json_int_at(device, "cores");
        }
    }
    return booking;
}

const char *claim_node(const json_t *claim)
{
    const json_t *results = json_at(claim, "status", "allocation", "devices", "results");
    return json_text_at(json_array_get(results, 0), "pool");
}

static void read_claim_request(struct pod_facts *pod, const json_t *entry)
{
    const char *template = json_text_at(entry, "resourceClaimTemplateName");
    pod->wants_claim = true;
    pod->claim = json_text_at(entry, "resourceClaimName");
    const json_t *spec = template
                             ? json_at(store_get(CLAIM_TEMPLATES, pod->namespace, template), "spec")
                             : store_get(CLAIMS, pod->namespace, pod->claim);
    const json_t *request = json_array_get(json_at(spec, "spec", "devices", "requests"), 0);
    const json_t *amounts = json_at(request, "exactly", "capacity", "requests");
    pod->n_cards = (int)json_int_at(request, "exactly", "count");
    pod->memory = number_at(amounts, "memory");
    pod->cores = number_at(amounts, "cores");
}

static void read_gang(struct pod_facts *pod, const json_t *metadata)
{
    pod->gang = json_text_at(metadata, "annotations", GANG_PREFIX "name");
    pod->gang_minimum = number_at(json_at(metadata, "annotations"), GANG_PREFIX "min-available");
    const char *group = json_text_at(metadata, "labels", POD_GROUP_LABEL);
    if (!group)
        return;
    pod->gang = group;
    pod->gang_minimum =
        (int)json_int_at(store_get(POD_GROUPS, pod->namespace, group), "spec", "minMember");
}

static struct pod_facts *new_facts(const json_t *object)
{
    const json_t *metadata = json_at(object, "metadata"), *spec = json_at(object, "spec");
    const json_t *resources = json_at(json_array_get(json_at(spec, "containers"), 0), "resources");
    const json_t *limits = json_at(resources, "limits");
    struct pod_facts *pod = NEW(pod_facts);
    *pod = (struct pod_facts){
        .uid = json_text_at(metadata, "uid"),
        .namespace = json_text_at(metadata, "namespace"),
        .name = json_text_at(metadata, "name"),
        .priority = (int)json_int_at(spec, "priority"),
        .cpu = number_at(json_at(resources, "requests"), "cpu"),
        .n_cards = number_at(limits, "nvidia.com/gpu"),
        .memory = number_at(limits, "nvidia.com/gpumem"),
        .cores = number_at(limits, "nvidia.com/gpucores"),
        .may_preempt = !streq(json_text_at(spec, "preemptionPolicy"), "Never"),
        .is_borrower = json_at(metadata, "labels", BORROWER_LABEL),
        .is_movable = json_at(metadata, "annotations", "kerf.io/movable"),
        .is_guarded = json_at(metadata, "labels", "guarded"),
        .created_at = now_ms(),
        .waited_until = NO_TIME,
        .lived_until = NO_TIME,
        .older = newest_pod,
    };
    read_gang(pod, metadata);
    for (const struct partition_profile *each = partition_profiles;
         each < partition_profiles + N_PROFILES; each++) {
        AUTO_FREE char *resource = xprintf("nvidia.com/mig-%s", each->name);
        if (!json_at(limits, resource))
            continue;
        pod->profile = each;
        pod->n_cards = 1;
        pod->memory = each->memory;
    }
    for_each_json (entry, json_at(spec, "resourceClaims"))
        read_claim_request(pod, entry);
    DL_APPEND(stored_pods, pod);
    return newest_pod = pod;
}

struct pod_facts *facts_by_uid(const char *uid)
{
    struct pod_facts *pod = newest_pod;
    while (pod && !streq(pod->uid, uid))
        pod = pod->older;
    return pod;
}

struct pod_facts *facts_of(const json_t *pod)
{
    struct pod_facts *facts = facts_by_uid(json_text_at(pod, "metadata", "uid"));
    assert(facts);
    return facts;
}

struct pod_facts *facts_take(const struct store_change *change)
{
    struct pod_facts *pod = change->before ? facts_of(change->before) : new_facts(change->after);
    const json_t *object = pod->object = change->after ? change->after : change->before;
    const json_t *annotations = json_at(object, "metadata", "annotations");
    if (!pod->node && (pod->node = json_text_at(object, "spec", "nodeName")))
        pod->bound_at = now_ms();
    for_each_json (status, json_at(object, "status", "resourceClaimStatuses"))
        pod->claim = json_text_at(status, "resourceClaimName");
    pod->booking = booking_from_text(
        json_text_at(annotations, pod->profile ? PARTITIONS_BOOKING_KEY : BOOKING_KEY));
    pod->booking.is_loan = json_at(annotations, "kerf.io/loan");
    for (int i = 0; i < pod->booking.count && pod->booking.is_loan; i++)
        pod->booking.shares[i].cores = 0;
    pod->is_running = streq(json_text_at(object, "status", "phase"), "Running");
    pod->is_leaving = json_at(object, "metadata", "deletionTimestamp");
    pod->is_gone = !change->after;
    pod->has_ended = pod->is_gone || pod_has_ended(object);
    if (!facts_waits(pod))
        pod->waited_until = min64(pod->waited_until, now_ms());
    if (pod->has_ended)
        pod->lived_until = min64(pod->lived_until, now_ms());
    if (pod->is_gone)
        DL_DELETE(stored_pods, pod);
    return pod;
}

bool facts_waits(const struct pod_facts *pod)
{
    return !pod->node && !pod->is_leaving && !pod->has_ended;
}

bool facts_is_settled(const struct pod_facts *pod)
{
    return pod->node && !pod->is_leaving && !pod->has_ended;
}

bool facts_are_one_gang(const struct pod_facts *a, const struct pod_facts *b)
{
    return a->gang && streq(a->gang, b->gang);
}

bool facts_share_claim(const struct pod_facts *a, const struct pod_facts *b)
{
    return a->claim && streq(a->claim, b->claim);
}

struct stored_booking facts_booking(const struct pod_facts *pod)
{
    if (pod->claim)
        return booking_of_claim(store_get(CLAIMS, pod->namespace, pod->claim));
    return pod->booking;
}

struct card_facts *node_facts_card(struct node_facts *node, const char *uuid)
{
    for (int i = 0; i < node->n_cards; i++)
        if (text_starts(uuid, node->cards[i].uuid))
            return &node->cards[i];
    return NULL;
}

void card_facts_book(struct card_facts *card, int memory, int cores)
{
    card->used_memory += memory;
    card->used_cores += cores;
    card->used_slots++;
}

static void add_booking(struct node_facts *node, const struct stored_booking *booking)
{
    for (const struct stored_share *share = booking->shares;
         share < booking->shares + booking->count; share++) {
        struct card_facts *card = node_facts_card(node, share->uuid);
        if (!card)
            continue;
        unsigned positions = place_positions(partition_place_of(share->uuid));
        card->partitions_overlap |= card->used_positions & positions;
        card->used_positions |= positions;
        if (!positions)
            card_facts_book(card, share->memory, share->cores);
        card->n_loans += booking->is_loan;
    }
}

static void read_cards(struct node_facts *node)
{
    const json_t *annotations = json_at(node->object, "metadata", "annotations");
    const char *cordoned = text_or(json_text_at(annotations, CORDON_KEY), "");
    const char *idle = text_or(json_text_at(annotations, "kerf.io/idle-cards"), "");
    AUTO_JSON *cards = json_loads(text_or(json_text_at(annotations, CARDS_KEY), "[]"), 0, NULL);
    for_each_json (stored, cards) {
        const char *uuid = json_text_at(stored, "id");
        struct card_facts *card = &node->cards[node->n_cards++];
        *card = (struct card_facts){.memory = (int)json_int_at(stored, "devmem"),
                                    .cores = (int)json_int_at(stored, "devcore"),
                                    .slots = (int)json_int_at(stored, "count"),
                                    .is_usable = json_is_true(json_at(stored, "health")) &&
                                                 !strstr(cordoned, uuid),
                                    .is_idle = strstr(idle, uuid),
                                    .has_partitions = streq(json_text_at(stored, "mode"), "mig")};
        snprintf(card->uuid, sizeof card->uuid, "%s", uuid);
    }
}

/* A claim's devices count until it is deallocated, whatever has become of its pods. */
struct node_facts node_facts_read(const json_t *object, pod_test_fn *is_left_out, const void *arg)
{
    struct node_facts node = {object, json_text_at(object, "metadata", "name"),
                              .free_cpu =
                                  number_at(json_at(object, "status", "allocatable"), "cpu")};
    read_cards(&node);
    for_each_pod (pod) {
        if (pod->has_ended || !streq(pod->node, node.name))
            continue;
        node.free_cpu -= pod->cpu;
        if (!is_left_out || !is_left_out(pod, arg))
            add_booking(&node, &pod->booking);
    }
    const char *key;
    json_t *claim;
    json_object_foreach (api_resources[CLAIMS].objects, key, claim) {
        struct stored_booking booking = booking_of_claim(claim);
        add_booking(&node, &booking);
    }
    return node;
}

static bool tolerates(const json_t *pod, const json_t *taint)
{
    for_each_json (toleration, json_at(pod, "spec", "tolerations"))
        if (json_equal(json_at(toleration, "key"), json_at(taint, "key")))
            return true;
    return false;
}

bool node_admits(const json_t *node, const json_t *pod)
{
    for_each_json (taint, json_at(node, "spec", "taints"))
        if (!tolerates(pod, taint))
            return false;
    return !json_is_true(json_at(node, "spec", "unschedulable")) &&
           labels_match(json_at(pod, "spec", "nodeSelector"), json_at(node, "metadata", "labels"));
}

static int booking_memory(const struct stored_booking *booking, bool with_loans)
{
    int sum = 0;
    for (int i = 0; i < booking->count && (with_loans || !booking->is_loan); i++)
        sum += booking->shares[i].memory;
    return sum;
}

int namespace_memory(const char *namespace, bool with_loans)
{
    int sum = 0;
    for_each_pod (pod)
        if (pod->node && !pod->has_ended && streq(pod->namespace, namespace))
            sum += booking_memory(&pod->booking, with_loans);
    const char *key;
    json_t *claim;
    json_object_foreach (api_resources[CLAIMS].objects, key, claim) {
        struct stored_booking booking = booking_of_claim(claim);
        if (streq(json_text_at(claim, "metadata", "namespace"), namespace))
            sum += booking_memory(&booking, with_loans);
    }
    return sum;
}

int namespace_quota(const char *namespace, int absent)
{
    const json_t *quota = store_get(RESOURCE_QUOTAS, namespace, "gpu");
    return quota ? number_at(json_at(quota, "spec", "hard"), "limits.nvidia.com/gpumem") : absent;
}

int namespace_budget(const char *namespace, const char *bound, int absent)
{
    const json_t *amounts = json_at(store_get(ELASTIC_QUOTAS, namespace, "budget"), "spec", bound);
    return amounts ? number_at(amounts, "nvidia.com/gpumem") : absent;
}
