#include "features/partition/agent/mode_report.h"

#include "features/partition/agent/in_use.h"
#include "features/partition/agent/wanted_mode.h"
#include "features/partition/model/card_modes.h"

/* A change has failed after so long, or after so many tries. */
enum { CHANGE_DEADLINE_MS = 45000, MOST_FAILURES = 3 };

static bool is_changing(const struct partition_manager *manager, const struct gpu_state *card)
{
    if (card->mode != card->wanted_mode)
        return true;
    if (card->mode)
        return !gpu_state_geometry(card);
    return card->automatic.is_on && !devices_find(&manager->agent->cards, card->uuid);
}

static void describe_change(struct partition_manager *manager, const struct gpu_state *card,
                            struct card_mode *out)
{
    int64_t left_ms = card->wanted_since + CHANGE_DEADLINE_MS - now_ms();
    if (left_ms > 0)
        manager_wake(manager, left_ms);
    out->has_failed = left_ms <= 0 || card->failures >= MOST_FAILURES;
    if (card->in_use || in_use_card_is_booked(manager->agent, card->uuid))
        out->why = (char *)"it is still in use";
    else if (out->has_failed && *card->trouble.text)
        out->why = (char *)card->trouble.text;
    else if (!gpu_state_answers(manager, card))
        out->why = (char *)"it is unhealthy";
    else if (out->has_failed)
        out->why = (char *)"it has not changed in time";
}

/* A card in MIG mode need not report its memory. It has at least that of its largest profile. */
static struct gpu facts_outside_mig(const struct gpu_state *card, const struct gpu *gpu)
{
    struct gpu copy = *gpu;
    const struct geometry *geometry = gpu_state_last_geometry(card);
    for (size_t i = 0; geometry && !gpu->facts.memory && i < geometry->n_profiles; i++)
        copy.facts.memory = max64(copy.facts.memory, geometry->profiles[i].memory);
    return copy;
}

static struct geometry *add_geometry(struct geometries *list, const struct card_mode *card,
                                     struct geometry geometry)
{
    geometry.uuid = card->uuid;
    geometry.index = card->index;
    geometry.type = card->type;
    geometry.healthy = true;
    return geometries_add(list, geometry);
}

static void add_possible_modes(const struct agent *agent, const struct gpu_state *card,
                               const struct gpu *gpu, struct card_modes *modes,
                               struct card_mode *entry)
{
    if (auto_card_can_be(card, &gpu->facts, MODE_NONE) &&
        nvidia_describe_shared(agent, gpu, entry->index, &modes->as_shared))
        entry->reserved = modes->as_shared.items[modes->as_shared.count - 1].reserved;
    if (auto_card_can_be(card, &gpu->facts, MODE_MPS))
        add_geometry(&modes->as_mps, entry, empty_mps_geometry(agent, &gpu->facts));
    if (!auto_card_can_be(card, &gpu->facts, MODE_MIG) || !card->automatic.profiles)
        return;
    const struct geometry *known = card->automatic.profiles->geometries.items;
    struct geometry *geometry = add_geometry(&modes->as_mig, entry, (struct geometry){0});
    for (size_t i = 0; i < known->n_profiles; i++)
        geometry_add_profile(geometry, known->profiles[i]);
}

static void add_card(struct partition_manager *manager, const struct gpu_state *card,
                     const struct gpu *real, struct card_modes *modes)
{
    struct gpu gpu = facts_outside_mig(card, real);
    struct card_mode entry = {.uuid = card->uuid,
                              .type = gpu.facts.name,
                              .index = (int32_t)(real - nvidia_gpus(manager->agent)->items),
                              .memory = (int32_t)min64(gpu.facts.memory, MAX_MEMORY),
                              .wanted = card->wanted_mode,
                              .is_auto = card->automatic.is_on,
                              .needs_reset = gpu_needs_reset_for_mig(&gpu.facts),
                              .is_paused = now_ms() < card->automatic.paused_until};
    if (entry.is_paused)
        manager_wake(manager, card->automatic.paused_until - now_ms());
    if (is_changing(manager, card))
        describe_change(manager, card, &entry);
    struct card_mode *added = card_modes_add(modes, entry);
    if (entry.is_auto)
        add_possible_modes(manager->agent, card, &gpu, modes, added);
}

char *mode_report_text(struct partition_manager *manager)
{
    const struct gpus *gpus = nvidia_gpus(manager->agent);
    AUTO(card_modes) modes = {0};
    for (const struct gpu *gpu = gpus->items; gpu < gpus->items + gpus->count; gpu++) {
        const struct gpu_state *card = gpu_state_find(manager, gpu->facts.uuid);
        if (card && gpu_state_gpu(manager, card) == gpu &&
            (card->automatic.is_on || is_changing(manager, card)))
            add_card(manager, card, gpu, &modes);
    }
    if (!modes.count)
        return NULL;
    return card_modes_encode(&modes);
}
