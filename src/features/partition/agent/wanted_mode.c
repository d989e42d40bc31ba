#include "features/partition/agent/wanted_mode.h"

#include "agent/node.h"
#include "base/log.h"
#include "core/names.h"
#include "features/partition/agent/in_use.h"
#include "features/partition/model/names.h"
#include "vendor/nvidia/public/names.h"

enum {
    MPS_ALLOWANCE_MIB = 768,   /* of each card at least, for the driver and the MPS server */
    MPS_SERVER_MIB = 256,      /* the server's part, where the driver reserves more than the rest */
    FIRST_MPS_CAPABILITY = 70, /* the first that limits a client's memory */
    FIRST_CAPABILITY_WITHOUT_RESET = 90,

    /* After two changes in a row that served no pod; it doubles with each further one. */
    FIRST_PAUSE_MS = 30000,
    LONGEST_PAUSE_MS = 600000,
};

/* What the Node says of its cards' modes. */
struct node_rules {
    struct mode_rule label;
    struct mode_list by_card, asked;
    bool is_unreadable;
};

static void node_rules_done(struct node_rules *rules)
{
    mode_list_done(&rules->by_card);
    mode_list_done(&rules->asked);
}

struct geometry empty_mps_geometry(const struct agent *agent, const struct gpu_facts *facts)
{
    int64_t allowance =
        max64(MPS_ALLOWANCE_MIB, nvidia_unsold_reserve(agent, facts) + MPS_SERVER_MIB);
    return (struct geometry){.uuid = (char *)facts->uuid,
                             .mps = true,
                             .memory =
                                 (int32_t)max64(0, min64(facts->memory, MAX_MEMORY) - allowance),
                             .most = facts->capability >= 75 ? 48 : 16};
}

static bool supports_mode(const struct gpu_facts *facts, enum partition_mode mode)
{
    if (mode == MODE_NONE)
        return true;
    if (mode == MODE_MIG)
        return facts->can_mig;
    /* A card in MIG mode need not report its memory. */
    return facts->capability >= FIRST_MPS_CAPABILITY &&
           (facts->mig || facts->memory > MPS_ALLOWANCE_MIB);
}

bool gpu_needs_reset_for_mig(const struct gpu_facts *facts)
{
    return facts->can_mig && facts->capability < FIRST_CAPABILITY_WITHOUT_RESET;
}

/* Another tool may have left the card in MIG mode. */
static enum partition_mode present_mode(const struct gpu_state *card, const struct gpu_facts *facts)
{
    if (!card->mode && facts->mig)
        return MODE_MIG;
    return card->mode;
}

bool auto_card_can_be(const struct gpu_state *card, const struct gpu_facts *facts,
                      enum partition_mode mode)
{
    bool switches_mig = (mode == MODE_MIG) != (present_mode(card, facts) == MODE_MIG);
    return supports_mode(facts, mode) && !(switches_mig && gpu_needs_reset_for_mig(facts));
}

static bool is_being_released(const struct agent *agent, const char *uuid)
{
    AUTO(strings) uuids = {0};
    strings_split(&uuids, agent_node_annotation(agent, NODE_RELEASE));
    return strings_has(&uuids, uuid);
}

static struct mode_rule choose_mode(struct partition_manager *manager,
                                    const struct node_rules *rules, const struct gpu_state *card)
{
    const struct gpu *gpu = gpu_state_gpu(manager, card);
    if (!gpu || nvidia_card_is_hidden(manager->agent, gpu) ||
        is_being_released(manager->agent, card->uuid))
        return (struct mode_rule){0};
    /* A slip of the pen must not cost a card its slices, or a reset. */
    if (rules->is_unreadable)
        return (struct mode_rule){card->mode, false};
    int64_t index = gpu - nvidia_gpus(manager->agent)->items;
    const struct mode_entry *own = mode_list_find(&rules->by_card, card->uuid, index);
    struct mode_rule rule = own ? own->rule : rules->label;
    if (rule.is_auto) {
        const struct mode_entry *asked = mode_list_find(&rules->asked, card->uuid, index);
        rule.mode = present_mode(card, &gpu->facts);
        if (asked && !asked->rule.is_auto && auto_card_can_be(card, &gpu->facts, asked->rule.mode))
            rule.mode = asked->rule.mode;
    } else if (!supports_mode(&gpu->facts, rule.mode)) {
        if (own)
            error_write(&manager->rules_fault, NODE_MODE_RULES ": card %d, a %s, has no %s mode",
                        (int)index, gpu->facts.name, mode_name(rule.mode));
        rule.mode = MODE_NONE;
    }
    return rule;
}

static bool names_any_card(const struct gpus *gpus, const struct mode_entry *entry)
{
    for (unsigned i = 0; i < gpus->count; i++)
        if (mode_entry_names(entry, gpus->items[i].facts.uuid, i))
            return true;
    return false;
}

static void read_rules(struct partition_manager *manager, struct node_rules *ret)
{
    const struct agent *agent = manager->agent;
    const char *label = json_text_at(agent_node_labels(agent), NODE_PARTITIONING);
    struct error *fault = &manager->rules_fault, err;
    *fault = (struct error){0};
    if (!mode_rule_from_label(label, &ret->label))
        error_write(fault, "no card is cut, because the label " NODE_PARTITIONING " is \"%s\"",
                    label);
    ret->is_unreadable =
        mode_list_decode(&ret->by_card, agent_node_annotation(agent, NODE_MODE_RULES), &err) < 0;
    if (ret->is_unreadable)
        error_write(fault, "no card changes its mode, because of " NODE_MODE_RULES ": %s",
                    err.text);
    for (size_t i = 0; nvidia_gpus(agent)->enumerated && i < ret->by_card.count; i++)
        if (!names_any_card(nvidia_gpus(agent), &ret->by_card.items[i]))
            error_write(fault, NODE_MODE_RULES ": the node has no card %.63s",
                        ret->by_card.items[i].cards);
    /* Control removes a request that cannot be read. */
    mode_list_decode(&ret->asked, agent_node_annotation(agent, NODE_MODES_ASKED), &err);
}

/* A change that fails is called off, which is a second change. So the next try waits. */
static void note_auto_change(struct auto_state *automatic)
{
    if (++automatic->n_unused_changes > 1)
        automatic->paused_until = now_ms() + backoff_ms(automatic->n_unused_changes - 1,
                                                        FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
}

static void set_wanted(struct partition_manager *manager, struct gpu_state *card,
                       struct mode_rule rule)
{
    struct auto_state *automatic = &card->automatic;
    if (rule.mode != card->wanted_mode) {
        log_info("%s: is to be %s", card->uuid, mode_name(rule.mode));
        card->wanted_mode = rule.mode;
        card->wanted_since = now_ms();
        card->closing = (struct closing_state){0};
        card->failures = 0;
        if (automatic->is_on)
            note_auto_change(automatic);
        node_publish(manager->agent);
    }
    automatic->is_on = rule.is_auto;
    if (!rule.is_auto || card->in_use || in_use_card_is_booked(manager->agent, card->uuid)) {
        automatic->n_unused_changes = 0;
        automatic->paused_until = 0;
    }
}

void wanted_modes_update(struct partition_manager *manager)
{
    AUTO(node_rules) rules = {0};
    read_rules(manager, &rules);
    for_each_gpu_state (card, manager)
        set_wanted(manager, card, choose_mode(manager, &rules, card));
}
