#include "features/partition/agent/modes.h"

#include "features/partition/agent/closing.h"
#include "features/partition/agent/faults.h"
#include "features/partition/agent/in_use.h"
#include "features/partition/agent/job.h"
#include "features/partition/agent/wanted_mode.h"
#include "features/partition/model/names.h"

enum {
    READ_MS = GPU_CHECK_MS,
    READ_SOON_MS = 500, /* while a slice is in use only because it has a process */
    LONGEST_RETRY_MS = 30000,
};

/* Gives the card an MPS geometry with no slices. */
static struct geometry *start_mps_geometry(const struct agent *agent, struct gpu_state *card,
                                           const struct gpu_facts *facts)
{
    card->actual.minor = facts->minor;
    return geometries_add(&card->actual.geometries, empty_mps_geometry(agent, facts));
}

/* The mode in which the last agent left the card: by its record, or else by what it `published`. */
static enum partition_mode inherited_mode(const struct agent *agent, const struct gpu_facts *facts,
                                          const struct geometry *published)
{
    enum partition_mode mode = MODE_NONE;
    if (!mode_record_read(agent->options.state_dir, facts->uuid, &mode) && published)
        mode = published->mps ? MODE_MPS : MODE_MIG;
    if ((mode == MODE_MIG && !facts->can_mig) || (mode == MODE_MPS && facts->mig))
        return MODE_NONE;
    return mode;
}

static struct gpu_state *new_card(const struct agent *agent, const struct gpu_facts *facts)
{
    const char *text = agent_node_annotation(agent, NODE_PARTITIONS);
    AUTO(geometries) all_published = {0};
    struct error ignored; /* what cannot be read counts as not published */
    if (text)
        geometries_decode(&all_published, text, &ignored);
    const struct geometry *published = geometries_find(&all_published, facts->uuid);

    struct gpu_state *card = NEW(gpu_state);
    card->uuid = xstrdup(facts->uuid);
    card->mode = inherited_mode(agent, facts, published);
    if (card->mode != MODE_MPS)
        return card;
    /* MPS slices have no hardware, so the Node is their only record. */
    struct geometry *geometry = start_mps_geometry(agent, card, facts);
    if (published && published->mps)
        for_each_partition (partition, published)
            geometry_add_partition(geometry, (struct partition){.profile = partition->profile,
                                                                .start = partition->start});
    return card;
}

static void add_new_cards(struct partition_manager *manager)
{
    const struct gpus *gpus = nvidia_gpus(manager->agent);
    if (!gpus->enumerated)
        return;
    struct gpu_state **end = &manager->cards;
    while (*end)
        end = &(*end)->next;
    for (const struct gpu *gpu = gpus->items; gpu < gpus->items + gpus->count; gpu++) {
        if (*gpu->facts.uuid && !gpu_state_find(manager, gpu->facts.uuid)) {
            *end = new_card(manager->agent, &gpu->facts);
            end = &(*end)->next;
        }
    }
}

/* A card that has gone is kept while it has a job, or an MPS daemon that must be ended. */
static void remove_gone_cards(struct partition_manager *manager)
{
    struct gpu_state **link = &manager->cards;
    while (*link) {
        struct gpu_state *card = *link;
        if (gpu_state_gpu(manager, card) || card->has_job || card->mode == MODE_MPS) {
            link = &card->next;
            continue;
        }
        *link = card->next;
        faults_forget_card(manager, card->uuid);
        gpu_state_free(card);
    }
}

/* Until this is over, control may not have seen the card close, and may still book shares of it. */
static int64_t closing_left_ms(const struct gpu_state *card)
{
    return card->wanted_since + CLOSING_MS - now_ms();
}

static bool must_be_withheld(struct partition_manager *manager, struct gpu_state *card)
{
    if (card->mode)
        return true;
    if (!card->wanted_mode)
        return false;
    return !card_is_published_as_shared(manager->agent, card) || closing_advance(manager, card);
}

void modes_follow(struct partition_manager *manager)
{
    if (!agent_node(manager->agent))
        return;
    remove_gone_cards(manager);
    add_new_cards(manager);
    wanted_modes_update(manager);
    for_each_gpu_state (card, manager) {
        if (closing_left_ms(card) > 0)
            manager_wake(manager, closing_left_ms(card));
        card->is_withheld = must_be_withheld(manager, card);
    }
}

static bool may_begin_mode(const struct agent *agent, const struct gpu_state *card,
                           const struct gpu_facts *facts, const struct checkpoint *checkpoint)
{
    if (!card->wanted_mode || !card->is_withheld || card_is_published_as_shared(agent, card))
        return false;
    if (in_use_card_is_booked(agent, card->uuid) ||
        in_use_card_is_assigned(agent, card->uuid, checkpoint))
        return false;
    bool is_in_that_mode_already = facts->mig && card->wanted_mode == MODE_MIG;
    return is_in_that_mode_already || closing_left_ms(card) <= 0;
}

/* The card must answer. */
static void try_begin_mode(struct partition_manager *manager, struct gpu_state *card,
                           const struct checkpoint *checkpoint)
{
    const struct gpu_facts *facts = &gpu_state_gpu(manager, card)->facts;
    if (!may_begin_mode(manager->agent, card, facts, checkpoint))
        return;
    card->mode = card->wanted_mode;
    /* A card that another tool left in MIG mode is taken over in it, even if only to leave it. */
    if (facts->mig)
        card->mode = MODE_MIG;
    card->is_unrecorded = true;
    if (card->mode == MODE_MPS)
        start_mps_geometry(manager->agent, card, facts);
    job_read(manager, card);
}

static int64_t job_interval_ms(const struct gpu_state *card)
{
    if (card->failures)
        return min64(INT64_C(250) << min64(card->failures, 8), LONGEST_RETRY_MS);
    for_each_partition (partition, gpu_state_geometry(card)) {
        const struct placement_state *placement = &card->placements[partition->start];
        if (placement->has_process && !placement->is_assigned && !placement->is_claimed)
            return READ_SOON_MS;
    }
    return READ_MS;
}

/* For a card that has a mode. */
static void start_job_if_due(struct partition_manager *manager, struct gpu_state *card)
{
    const struct geometry *geometry = gpu_state_last_geometry(card);
    bool can_leave = card->mode != card->wanted_mode && geometry && !geometry->n_partitions;
    bool is_urgent = !card->has_been_read || (can_leave && !card->failures);
    int64_t wait_ms = card->read_at + job_interval_ms(card) - now_ms();
    if (!is_urgent && wait_ms > 0)
        manager_wake(manager, wait_ms);
    else if (can_leave)
        job_leave_mode(manager, card);
    else
        job_read(manager, card);
}

/* From Hopper on, the driver lists a card's profiles while MIG mode is off too. */
static bool lacks_profiles(const struct partition_manager *manager, const struct gpu_state *card)
{
    return card->automatic.is_on && !card->automatic.profiles &&
           now_ms() >= card->automatic.read_profiles_at &&
           auto_card_can_be(card, &gpu_state_gpu(manager, card)->facts, MODE_MIG);
}

void modes_advance(struct partition_manager *manager, struct gpu_state *card,
                   const struct checkpoint *checkpoint)
{
    if (card->has_job || manager->agent->stopping_since)
        return;
    bool answers = gpu_state_answers(manager, card);
    if (answers && lacks_profiles(manager, card)) {
        job_read_profiles(manager, card);
    } else if (!card->mode) {
        if (answers)
            try_begin_mode(manager, card, checkpoint);
    } else if (answers || card->mode != card->wanted_mode) {
        start_job_if_due(manager, card);
    }
}
