/* The agent applies a plan in steps, and fails one that would destroy a slice that is booked. */
#include "clock.h"
#include "episode.h"
#include "models/models.h"

#define PLAN_ID_KEY "nos.nebuly.com/spec-partitioning-plan"

typedef const struct partition_profile *wanted_partitions[N_POSITIONS];

static bool is_used(const struct model_card *card, int start, bool only_running)
{
    AUTO_FREE char *id =
        xprintf("%s-%s-%d", card->uuid, card->partitions[start].profile->name, start);
    return node_uses_device(card->node, id, only_running);
}

/* A card that the plan leaves out keeps what it has. */
static void read_wanted(const json_t *plan, const struct model_card *card, wanted_partitions ret)
{
    const json_t *planned = NULL;
    for_each_json (each, plan)
        if (streq(json_text_at(each, "id"), card->uuid))
            planned = each;
    for (int start = 0; start < N_POSITIONS; start++)
        ret[start] = planned ? NULL : card->partitions[start].profile;
    unsigned covered = 0;
    for_each_json (item, json_at(planned, "slices")) {
        AUTO_FREE char *id =
            xprintf("%s-%d", json_text_at(item, "profile"), (int)json_int_at(item, "start"));
        struct partition_place place = partition_place_of(id);
        if (!place.profile || !(place.profile->starts >> place.start & 1) ||
            covered & place_positions(place))
            violation("bad request", "a plan has %s where %s cannot have it", id, card->uuid);
        covered |= place_positions(place);
        ret[place.start] = place.profile;
    }
}

enum plan_progress { PLAN_IS_APPLIED, PLAN_GOES_ON, PLAN_FAILS };

static enum plan_progress step_card(const json_t *plan, struct model_card *card)
{
    wanted_partitions wanted;
    read_wanted(plan, card, wanted);
    bool destroys = false, creates = false;
    for (int start = 0; start < N_POSITIONS; start++) {
        const struct partition_profile *profile = card->partitions[start].profile;
        if (profile != wanted[start] &&
            (!card_is_healthy(card) || (profile && is_used(card, start, false))))
            return PLAN_FAILS;
        destroys |= profile && profile != wanted[start];
        creates |= !profile && wanted[start];
    }
    for (int start = 0; start < N_POSITIONS; start++)
        if (card->partitions[start].profile != wanted[start])
            card->partitions[start] =
                (struct model_partition){.profile = destroys ? NULL : wanted[start]};
    return destroys || creates ? PLAN_GOES_ON : PLAN_IS_APPLIED;
}

static void step_plan(struct model_node *node, const json_t *annotations)
{
    const char *id = json_text_at(annotations, PLAN_ID_KEY);
    if (!id || streq(id, node->applied_plan) || streq(id, node->failed_plan) || !chance(60))
        return;
    AUTO_JSON *plan = json_loads(json_text_at(annotations, "kerf.io/spec-slices"), 0, NULL);
    enum plan_progress worst = PLAN_IS_APPLIED;
    for (struct model_card *card = NULL; (card = node_next_card(node, card));) {
        enum plan_progress progress = step_card(plan, card);
        worst = progress > worst ? progress : worst;
    }
    if (worst == PLAN_FAILS)
        node->failed_plan = id;
    if (worst != PLAN_IS_APPLIED)
        return;
    node->applied_plan = id;
    node->failed_plan = NULL;
    did(DID_APPLY_PLAN);
}

static json_t *describe_profiles(void)
{
    static json_t *list;
    if (list)
        return list;
    list = json_array();
    for (const struct partition_profile *each = partition_profiles;
         each < partition_profiles + N_PROFILES; each++) {
        json_t *starts = json_array();
        for (int start = 0; start < N_POSITIONS; start++)
            if (each->starts >> start & 1)
                json_array_append_new(starts, json_integer(start));
        json_array_append_new(list,
                              json_pack("{ss si si si si so}", "name", each->name, "memory",
                                        each->memory / 20 * 19, "compute", each->compute, "size",
                                        each->size, "most", each->most, "starts", starts));
    }
    return list;
}

/* Kubelet lists a new slice a moment later. */
static json_t *describe_partitions(struct model_card *card, int counts[N_PROFILES])
{
    json_t *list = json_array();
    for (int start = 0; start < N_POSITIONS; start++) {
        struct model_partition *each = &card->partitions[start];
        if (!each->profile)
            continue;
        json_array_append_new(list, json_pack("{ss si sb sb}", "profile", each->profile->name,
                                              "start", start, "used", is_used(card, start, true),
                                              "listed", each->is_listed));
        counts[each->profile - partition_profiles] += each->is_listed;
        each->is_listed = true;
    }
    return list;
}

void agent_keep_partitions(struct model_node *node, const json_t *object, json_t *annotations,
                           json_t *allocatable)
{
    step_plan(node, json_at(object, "metadata", "annotations"));
    json_t *cards = json_array();
    int counts[N_PROFILES] = {0};
    for (struct model_card *card = NULL; (card = node_next_card(node, card));)
        json_array_append_new(cards,
                              json_pack("{ss si ss sb sO so}", "id", card->uuid, "index",
                                        (int)json_array_size(cards), "type", "NVIDIA Own", "health",
                                        card_is_healthy(card), "profiles", describe_profiles(),
                                        "slices", describe_partitions(card, counts)));
    json_object_update_new(annotations,
                           json_pack("{so ss? ss?}", "kerf.io/slices", as_text(cards),
                                     "nos.nebuly.com/status-partitioning-plan", node->applied_plan,
                                     "kerf.io/failed-plan", node->failed_plan));
    for (size_t i = 0; i < N_PROFILES; i++) {
        AUTO_FREE char *resource = xprintf("nvidia.com/mig-%s", partition_profiles[i].name);
        json_object_set_new(allocatable, resource, json_sprintf("%d", counts[i]));
    }
}
