#include "features/partition/plan/geometry_plan.h"

#include <assert.h>

void geometry_copy_partitions(struct geometry *to, const struct geometry *from)
{
    for (size_t i = 0; i < from->n_partitions; i++)
        geometry_add_partition(to, (struct partition){.profile = from->partitions[i].profile,
                                                      .start = from->partitions[i].start,
                                                      .used = from->partitions[i].used});
}

static void mark_busy(struct geometry *planned, const struct node *node,
                      const struct geometry *card)
{
    for (size_t i = 0; i < planned->n_partitions; i++) {
        struct partition *partition = &planned->partitions[i];
        const struct partition *real =
            geometry_partition(card, partition->profile, partition->start);
        partition->used = real && real->used;
        partition->used = partition_is_busy(node, card, partition);
    }
}

static bool has_partition_at(const struct geometry *geometry, int32_t start)
{
    for (size_t i = 0; i < geometry->n_partitions; i++)
        if (geometry->partitions[i].start == start)
            return true;
    return false;
}

/* After a reboot, the slices of bound pods are in the last plan but are yet to be made again. */
static void add_missing_allocated(struct geometry *planned, const struct node *node,
                                  const struct geometry *card, const struct geometry *last_plan)
{
    for (size_t i = 0; i < last_plan->n_partitions; i++) {
        struct partition partition = {.profile = last_plan->partitions[i].profile,
                                      .start = last_plan->partitions[i].start};
        if (has_partition_at(planned, partition.start) ||
            !partition_is_busy(node, card, &partition))
            continue;
        partition.used = true;
        geometry_add_partition(planned, partition);
    }
}

/* Whether the plan has more memory or slices than an MPS card, or more of a MIG profile. */
static bool has_too_many(const struct geometry *planned, const struct geometry *card,
                         const char *profile)
{
    int64_t memory = 0, n_alike = 0;
    for (size_t i = 0; i < planned->n_partitions; i++) {
        memory += mps_memory(planned->partitions[i].profile);
        n_alike += streq(planned->partitions[i].profile, profile);
    }
    if (card->mps)
        return memory > card->memory || planned->n_partitions > (size_t)card->most;
    return geometry_profile(card, profile) && n_alike > geometry_profile(card, profile)->most;
}

/* Puts the slices that are held in the place of idle ones that are in their way. */
static void add_held(struct geometry *planned, const struct node *node, const struct geometry *card)
{
    struct named_partition names[MAX_PARTITIONS];
    size_t count = partitions_held(node, card, names);
    for (size_t h = 0; h < count; h++) {
        struct partition held = partition_named(&names[h]);
        if (geometry_partition(planned, held.profile, held.start))
            continue;
        held.used = true;
        geometry_add_partition(planned, held);
        for (size_t i = planned->n_partitions; i-- > 0;)
            if (!planned->partitions[i].used &&
                partitions_collide(card, &planned->partitions[i], &held))
                geometry_remove_partition(planned, i);
        for (size_t i = planned->n_partitions; i-- > 0;) {
            const struct partition *other = &planned->partitions[i];
            if (!other->used && (card->mps || streq(other->profile, held.profile)) &&
                has_too_many(planned, card, held.profile))
                geometry_remove_partition(planned, i);
        }
    }
}

/* Whether the card lacks this slice of the plan, and others of the plan are in its way. */
static bool is_blocked(const struct geometry *planned, const struct geometry *card,
                       const struct partition *partition)
{
    if (geometry_partition(card, partition->profile, partition->start))
        return false;
    for (size_t i = 0; i < planned->n_partitions; i++) {
        const struct partition *other = &planned->partitions[i];
        if (other != partition && partitions_collide(card, other, partition))
            return true;
    }
    return has_too_many(planned, card, partition->profile);
}

bool geometry_plan_adds_held(const struct geometry_plan *plan)
{
    for (size_t i = 0; i < plan->geometries.count; i++) {
        const struct geometry *card = geometry_plan_card(plan, i);
        const struct geometry *planned = &plan->geometries.items[i];
        struct named_partition held[MAX_PARTITIONS];
        size_t count = partitions_held(plan->node, card, held);
        for (size_t h = 0; h < count; h++) {
            const struct partition *wanted =
                geometry_partition(planned, held[h].profile, held[h].start);
            if (wanted && !geometry_partition(card, wanted->profile, wanted->start) &&
                !is_blocked(planned, card, wanted))
                return true;
        }
    }
    return false;
}

void geometry_plan_drop_blocked(struct geometry_plan *plan)
{
    for (size_t i = 0; node_has_held_space(plan->node) && i < plan->geometries.count; i++) {
        struct geometry *planned = &plan->geometries.items[i];
        for (size_t p = planned->n_partitions; p-- > 0;)
            if (is_blocked(planned, geometry_plan_card(plan, i), &planned->partitions[p]))
                geometry_remove_partition(planned, p);
    }
}

static struct geometry *add_card(struct geometry_plan *plan, const struct geometry *card)
{
    size_t count = plan->geometries.count;
    *APPEND(plan->cards, count) = card;
    return geometries_add(&plan->geometries, (struct geometry){.uuid = card->uuid});
}

void geometry_plan_start(struct geometry_plan *plan, struct node *node, bool frozen)
{
    const struct partition_state *partitioning = node_partitions(node);
    assert(partitioning);
    *plan = (struct geometry_plan){.node = node, .spare = node_spare(node), .frozen = frozen};
    for (size_t i = 0; i < partitioning->geometries.count; i++) {
        const struct geometry *card = &partitioning->geometries.items[i];
        const struct geometry *last_plan = geometries_find(&partitioning->plan, card->uuid);
        struct geometry *planned = add_card(plan, card);
        if (frozen && last_plan)
            geometry_copy_partitions(planned, last_plan);
        else
            geometry_copy_partitions(planned, card);
        mark_busy(planned, node, card);
        if (last_plan)
            add_missing_allocated(planned, node, card, last_plan);
        add_held(planned, node, card);
    }
}

void geometry_plan_copy(struct geometry_plan *ret, const struct geometry_plan *plan)
{
    *ret = *plan;
    ret->geometries = (struct geometries){0};
    ret->cards = NULL;
    for (size_t i = 0; i < plan->geometries.count; i++)
        geometry_copy_partitions(add_card(ret, plan->cards[i]), &plan->geometries.items[i]);
}

void geometry_plan_done(struct geometry_plan *plan)
{
    geometries_done(&plan->geometries);
    free(MOVE(plan->cards));
}

void geometry_plan_replace_card(struct geometry_plan *plan, const char *uuid,
                                const struct geometry *next)
{
    static const struct geometry unusable = {.uuid = (char *)""};
    for (size_t i = 0; i < plan->geometries.count; i++)
        if (streq(plan->cards[i]->uuid, uuid))
            plan->cards[i] = &unusable;
    if (next)
        add_card(plan, next);
}

/* The smallest profile is the one of which the card can hold the most. */
static void fill_with_smallest(struct geometry *planned, const struct geometry *card)
{
    const struct mig_profile *smallest = card->profiles;
    for (size_t i = 1; i < card->n_profiles; i++)
        if (card->profiles[i].most > smallest->most)
            smallest = &card->profiles[i];
    uint32_t taken = 0;
    for (int start = 0; start < MAX_POSITIONS && planned->n_partitions < (size_t)smallest->most;
         start++) {
        if (smallest->starts >> start & 1 && !(profile_positions(smallest, start) & taken)) {
            geometry_add_partition(planned,
                                   (struct partition){.profile = smallest->name, .start = start});
            taken |= profile_positions(smallest, start);
        }
    }
}

void geometry_plan_initialise(struct geometry_plan *plan)
{
    const struct partition_state *partitioning = node_partitions(plan->node);
    for (size_t i = 0; i < partitioning->geometries.count; i++) {
        const struct geometry *card = &partitioning->geometries.items[i];
        if (!card_needs_first_plan(partitioning, card))
            continue;
        plan->changed = true;
        if (!card->n_partitions)
            fill_with_smallest(&plan->geometries.items[i], card);
    }
}

bool geometry_plan_adds_partitions(const struct geometry_plan *plan)
{
    for (size_t i = 0; i < plan->geometries.count; i++) {
        const struct geometry *card = geometry_plan_card(plan, i);
        const struct geometry *planned = &plan->geometries.items[i];
        for (size_t p = 0; p < planned->n_partitions; p++) {
            struct partition partition = {.profile = planned->partitions[p].profile,
                                          .start = planned->partitions[p].start};
            if (!geometry_partition(card, partition.profile, partition.start) &&
                !partition_is_busy(plan->node, card, &partition))
                return true;
        }
    }
    return false;
}
