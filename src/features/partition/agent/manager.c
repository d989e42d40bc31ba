#include "features/partition/agent/manager.h"

#include <assert.h>

#include "net/loop.h"

void manager_wake(struct partition_manager *manager, int64_t delay_ms)
{
    timer_set_by(manager->next_pass, delay_ms);
}

bool manager_has_read_all(const struct partition_manager *manager)
{
    for_each_gpu_state (card, manager)
        if (card->mode && !card->has_been_read && gpu_state_answers(manager, card))
            return false;
    return true;
}

struct gpu_state *gpu_state_find(const struct partition_manager *manager, const char *uuid)
{
    for_each_gpu_state (card, manager)
        if (streq(card->uuid, uuid))
            return card;
    return NULL;
}

void placement_reset(struct placement_state *placement)
{
    free(placement->last_pod);
    *placement = (struct placement_state){0};
}

void gpu_state_reset(struct gpu_state *card)
{
    assert(!card->has_job);
    mig_card_done(&card->actual);
    for (size_t i = 0; i < LENGTH(card->placements); i++)
        placement_reset(&card->placements[i]);
    *card = (struct gpu_state){.uuid = card->uuid,
                               .wanted_mode = card->wanted_mode,
                               .wanted_since = card->wanted_since,
                               .automatic = card->automatic,
                               .is_withheld = card->is_withheld,
                               .next = card->next};
}

void gpu_state_free(struct gpu_state *card)
{
    gpu_state_reset(card);
    if (card->automatic.profiles)
        mig_card_done(card->automatic.profiles);
    free(card->automatic.profiles);
    free(card->uuid);
    free(card);
}

const struct gpu *gpu_state_gpu(const struct partition_manager *manager,
                                const struct gpu_state *card)
{
    return gpus_find(nvidia_gpus(manager->agent), card->uuid);
}

bool gpu_state_answers(const struct partition_manager *manager, const struct gpu_state *card)
{
    const struct gpu *gpu = gpu_state_gpu(manager, card);
    return gpu && gpu_is_healthy(gpu);
}

bool gpu_state_is_healthy(const struct partition_manager *manager, const struct gpu_state *card)
{
    return gpu_state_answers(manager, card) && (card->is_trusted || !*card->trouble.text);
}

struct geometry *gpu_state_geometry(const struct gpu_state *card)
{
    struct geometry *geometry = gpu_state_last_geometry(card);
    if (!geometry)
        return NULL;
    /* MPS needs a daemon that works, but slices that exist already are not forgotten without it. */
    if (geometry->mps && card->has_been_read && (geometry->n_partitions || !*card->trouble.text))
        return geometry;
    /* A card has no profiles while MIG mode is off. */
    if (!geometry->mps && geometry->n_profiles)
        return geometry;
    return NULL;
}

bool partition_has_failed(const struct partition_manager *manager, const struct gpu_state *card,
                          const struct partition *partition)
{
    const struct gpu *gpu = gpu_state_gpu(manager, card);
    return gpu && card->mode == MODE_MIG &&
           gpu_instance_has_failed(gpu, card->actual.instances[partition->start].id);
}

void failure_streak_add(struct failure_streak *streak, const struct error *why, int64_t lasts_ms)
{
    if (now_ms() >= streak->ends_at)
        streak->count = 0;
    streak->count++;
    streak->ends_at = now_ms() + lasts_ms;
    streak->last = *why;
}
