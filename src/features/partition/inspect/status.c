#include "features/partition/inspect/status.h"

#include "features/partition/plan/by_hand.h"

static json_t *partition_report(struct report_scope scope, const struct geometry *card,
                                const struct partition *partition)
{
    AUTO_FREE char *id = partition_id(card, partition);
    return json_pack("{ss si sb so}", "profile", partition->profile, "start", partition->start,
                     "busy", partition_is_busy(scope.node, card, partition), "pods",
                     device_pods_report(scope, id));
}

/* In the order in which they lie on the card. */
static json_t *partitions_report(struct report_scope scope, const struct geometry *card)
{
    json_t *list = json_array();
    for (int start = 0; start < MAX_PARTITIONS; start++)
        for (size_t i = 0; i < card->n_partitions; i++)
            if (card->partitions[i].start == start)
                json_array_append_new(list, partition_report(scope, card, &card->partitions[i]));
    return list;
}

/* A MIG card is as large as its largest profile. A busy slice counts as booked. */
static json_t *amounts_report(const struct node *node, const struct geometry *card)
{
    json_int_t memory = card->memory, compute = 1, booked = 0, booked_compute = 0;
    for (size_t i = 0; i < card->n_profiles; i++) {
        memory = max64(memory, card->profiles[i].memory);
        compute = max64(compute, card->profiles[i].compute);
    }
    for (size_t i = 0; i < card->n_partitions; i++) {
        const struct partition *partition = &card->partitions[i];
        if (!partition_is_busy(node, card, partition))
            continue;
        const struct mig_profile *profile = geometry_profile(card, partition->profile);
        booked += partition_memory(card, partition);
        if (profile)
            booked_compute += profile->compute;
    }
    return json_pack("{sI sI si sI}", "memoryMiB", memory, "bookedMiB", booked, "cores", 100,
                     "bookedCores", booked_compute * 100 / compute);
}

static json_t *geometry_report(struct report_scope scope, const struct geometry *card)
{
    json_t *report = json_pack("{ss si ss}", "id", card->uuid, "index", card->index, "type",
                               text_or(card->type, ""));
    json_object_set_new(report, "mode", json_string(card->mps ? "mps" : "mig"));
    json_object_set_new(report, "state", json_string(card->healthy ? "ok" : "unhealthy"));
    if (strings_has(&node_partitions(scope.node)->cordoned, card->uuid))
        json_object_set_new(report, "state", json_string("cordoned"));
    json_object_update_new(report, amounts_report(scope.node, card));
    json_object_set_new(report, "slices", partitions_report(scope, card));
    return report;
}

/* A card that is between two modes is in neither list, so it is added. */
static json_t *need_card_report(json_t *cards, const struct card_mode *card)
{
    for_each_json (report, cards)
        if (streq(json_text_at(report, "id"), card->uuid))
            return (json_t *)report;
    json_t *report =
        json_pack("{ss si ss ss si si si si s[]}", "id", card->uuid, "index", card->index, "type",
                  card->type, "mode", "none", "memoryMiB", card->memory, "bookedMiB", 0, "cores",
                  100, "bookedCores", 0, "slices");
    json_array_append_new(cards, report);
    return report;
}

static void add_mode(json_t *report, const struct card_modes *modes, const struct card_mode *card)
{
    if (card->is_auto) {
        json_t *names = json_array();
        for (enum partition_mode mode = 0; mode < N_MODES; mode++)
            if (card_mode_can_be(modes, card, mode))
                json_array_append_new(names, json_string(mode_name(mode)));
        json_object_set_new(report, "autoModes", names);
    }
    if (!card_mode_is_changing(card))
        return;
    json_object_set_new(report, "state", json_string("changing"));
    json_object_set_new(report, "nextMode", json_string(mode_name(card->target)));
    if (card->why && card->wanted == card->target)
        json_object_set_new(report, "heldUpBy", json_string(card->why));
    /* The agent closes a shared card by calling all its memory taken. */
    if (json_at(report, "outsideMiB") &&
        json_int_at(report, "outsideMiB") == json_int_at(report, "memoryMiB"))
        json_object_set_new(report, "outsideMiB", json_integer(0));
}

static json_t *by_hand_report(const struct node *node)
{
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, (struct node *)node, false);
    struct error why;
    if (geometry_plan_by_hand(&plan, &why) != BY_HAND_REFUSED)
        return json_string("by hand, not begun");
    text_make_printable(why.text);
    return json_sprintf("by hand refused: %s", why.text);
}

static void report_node(struct report_scope scope, json_t *report)
{
    const struct partition_state *partitioning = node_partitions(scope.node);
    if (!partitioning)
        return;
    for (size_t i = 0; i < partitioning->geometries.count; i++)
        json_array_append_new(json_at(report, "cards"),
                              geometry_report(scope, &partitioning->geometries.items[i]));
    for (size_t i = 0; i < partitioning->modes.count; i++) {
        const struct card_mode *card = &partitioning->modes.items[i];
        add_mode(need_card_report(json_at(report, "cards"), card), &partitioning->modes, card);
    }
    if (node_has_plan_by_hand(scope.node))
        json_object_set_new(report, "plan", by_hand_report(scope.node));
    else if (partitioning->state == PLAN_PENDING)
        json_object_set_new(report, "plan", json_string("being applied"));
    else if (partitioning->state == PLAN_FAILED)
        json_object_set_new(report, "plan", json_string("failed"));
}

const struct inspect_hooks partition_inspect = {.report_node = report_node};
