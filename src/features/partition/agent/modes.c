#include "features/partition/agent/modes.h"

#include "agent/node.h"
#include "base/log.h"
#include "core/names.h"
#include "features/partition/agent/faults.h"
#include "features/partition/agent/in_use.h"
#include "features/partition/agent/job.h"
#include "features/partition/model/names.h"
#include "vendor/nvidia/public/names.h"

enum {
    READ_MS = GPU_CHECK_MS,
    READ_SOON_MS = 500, /* while a slice is in use only because it has a process */
    LONGEST_RETRY_MS = 30000,

    MPS_ALLOWANCE_MIB = 768,   /* of each card at least, for the driver and the MPS server */
    MPS_SERVER_MIB = 256,      /* the server's part, where the driver reserves more than the rest */
    FIRST_MPS_CAPABILITY = 70, /* the first that limits a client's memory */
};

static int32_t most_mps_clients(const struct gpu_facts *facts)
{
    if (facts->capability >= 75)
        return 48;
    return 16;
}

/* Gives the card an MPS geometry with no slices. */
static struct geometry *start_mps_geometry(const struct agent *agent, struct gpu_state *card,
                                           const struct gpu_facts *facts)
{
    int64_t allowance =
        max64(MPS_ALLOWANCE_MIB, nvidia_unsold_reserve(agent, facts) + MPS_SERVER_MIB);
    int64_t memory = max64(0, min64(facts->memory, MAX_MEMORY) - allowance);
    struct geometry geometry = {.uuid = card->uuid,
                                .mps = true,
                                .memory = (int32_t)memory,
                                .most = most_mps_clients(facts)};
    card->actual.minor = facts->minor;
    return geometries_add(&card->actual.geometries, geometry);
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
        gpu_state_reset(card);
        free(card->uuid);
        free(card);
    }
}

static bool supports_mode(const struct gpu_facts *facts, enum partition_mode mode)
{
    if (mode == MODE_MIG)
        return facts->can_mig;
    /* A card in MIG mode need not report its memory. */
    return facts->capability >= FIRST_MPS_CAPABILITY &&
           (facts->mig || facts->memory > MPS_ALLOWANCE_MIB);
}

static bool is_being_released(const struct agent *agent, const char *uuid)
{
    AUTO(strings) uuids = {0};
    strings_split(&uuids, agent_node_annotation(agent, NODE_RELEASE));
    return strings_has(&uuids, uuid);
}

/* `gpu` is NULL for a card that has gone. */
static enum partition_mode wanted_mode(const struct agent *agent, const struct gpu *gpu)
{
    enum partition_mode mode =
        mode_from_name(json_text_at(agent_node_labels(agent), NODE_PARTITIONING));
    if (!gpu || !mode || !supports_mode(&gpu->facts, mode))
        return MODE_NONE;
    if (nvidia_card_is_hidden(agent, gpu) || is_being_released(agent, gpu->facts.uuid))
        return MODE_NONE;
    return mode;
}

static bool is_published_as_shared(const struct agent *agent, const struct gpu_state *card)
{
    const char *cards = agent_node_annotation(agent, NODE_CARDS);
    return cards && strstr(cards, card->uuid);
}

/* Until this is over, control may not have seen the card close, and may still book shares of it. */
static int64_t closing_left_ms(const struct gpu_state *card)
{
    return card->wanted_since + CLOSING_MS - now_ms();
}

static bool must_be_withheld(const struct partition_manager *manager, const struct gpu_state *card,
                             bool has_closed)
{
    if (card->mode)
        return true;
    if (!card->wanted_mode)
        return false;
    if (!is_published_as_shared(manager->agent, card))
        return true;
    return has_closed && manager->knows_pods && !in_use_card_is_booked(manager->agent, card->uuid);
}

static void follow_label(struct partition_manager *manager, struct gpu_state *card)
{
    enum partition_mode wanted = wanted_mode(manager->agent, gpu_state_gpu(manager, card));
    if (wanted != card->wanted_mode) {
        log_info("%s: is to be %s", card->uuid, wanted ? mode_name(wanted) : "shared");
        card->wanted_mode = wanted;
        card->wanted_since = now_ms();
        card->failures = 0;
        node_publish(manager->agent);
    }
    int64_t left_ms = closing_left_ms(card);
    if (left_ms > 0)
        manager_wake(manager, left_ms);
    card->is_withheld = must_be_withheld(manager, card, left_ms <= 0);
}

void modes_follow(struct partition_manager *manager)
{
    if (!agent_node(manager->agent))
        return;
    remove_gone_cards(manager);
    add_new_cards(manager);
    for_each_gpu_state (card, manager)
        follow_label(manager, card);
}

static bool may_begin_mode(const struct agent *agent, const struct gpu_state *card,
                           const struct gpu_facts *facts, const struct checkpoint *checkpoint)
{
    if (!card->wanted_mode || !card->is_withheld || is_published_as_shared(agent, card))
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

void modes_advance(struct partition_manager *manager, struct gpu_state *card,
                   const struct checkpoint *checkpoint)
{
    if (card->has_job || manager->agent->stopping_since)
        return;
    bool answers = gpu_state_answers(manager, card);
    if (!card->mode) {
        if (answers)
            try_begin_mode(manager, card, checkpoint);
    } else if (answers || card->mode != card->wanted_mode) {
        start_job_if_due(manager, card);
    }
}
