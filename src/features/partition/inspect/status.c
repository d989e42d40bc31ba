#include "features/partition/inspect/status.h"

#include "features/partition/model/state.h"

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

static void report_node(struct report_scope scope, json_t *report)
{
    const struct partition_state *partitioning = node_partitions(scope.node);
    if (!partitioning)
        return;
    for (size_t i = 0; i < partitioning->geometries.count; i++)
        json_array_append_new(json_at(report, "cards"),
                              geometry_report(scope, &partitioning->geometries.items[i]));
    if (partitioning->state == PLAN_PENDING)
        json_object_set_new(report, "plan", json_string("being applied"));
    else if (partitioning->state == PLAN_FAILED)
        json_object_set_new(report, "plan", json_string("failed"));
}

const struct inspect_hooks partition_inspect = {.report_node = report_node};
