#include "features/partition/plan/mode_step.h"

#include "features/partition/model/names.h"
#include "features/partition/plan/mode_plan.h"
#include "sched/node_faults.h"

#define FIXED "fixed by the node's label or " NODE_MODE_RULES

bool mode_step_helps(const struct cycle *cycle, struct trace *trace, const char *step)
{
    enum partition_mode mode;
    if (!ledger_may_have_auto_cards(cycle->ledger) || !pod_needs_mode(cycle->pod, &mode))
        return false;
    for (size_t i = 0; i < cycle->n_nodes; i++) {
        struct node *node = cycle->nodes[i];
        if (!node_has_auto_cards(node) || node_why_unavailable(node, cycle->now))
            continue;
        int count = mode_plan_alone(cycle, node);
        if (count > 0)
            trace_add(trace, step, true, "%d idle card%s on %s can change to %s mode for it", count,
                      count == 1 ? "" : "s", node->name, mode_name(mode));
        else if (count == 0)
            trace_add(trace, step, true, "it fits on %s once cards there have changed to %s mode",
                      node->name, mode_name(mode));
        if (count >= 0)
            return true;
    }
    return false;
}

static void count_reason(json_t *counts, const char *reason)
{
    json_object_set_new(counts, reason, json_integer(json_int_at(counts, reason) + 1));
}

static void count_other_cards(json_t *counts, struct node *node, enum partition_mode mode)
{
    const struct partition_state *partitioning = node_partitions(node);
    AUTO(geometry_plan) plan;
    geometry_plan_start(&plan, node, false);
    for (size_t i = 0; i < partitioning->modes.count; i++) {
        const struct card_mode *card = &partitioning->modes.items[i];
        if (card_mode_is_in(card, mode) && !card_mode_is_changing(card))
            continue;
        if (card->is_auto)
            count_reason(counts, text_or(card_why_no_change(&plan, card, mode),
                                         "idle, but too few or not what it asks for"));
        else if (card->target == mode)
            count_reason(counts, card->why ? "held up on the way to its mode: see `kerf status`"
                                           : "about to be in its mode");
        else
            count_reason(counts, FIXED);
    }
    for (size_t i = 0; mode == MODE_NONE && i < partitioning->geometries.count; i++)
        if (!card_modes_find(&partitioning->modes, partitioning->geometries.items[i].uuid))
            count_reason(counts, FIXED);
}

char *mode_step_why_not(const struct cycle *cycle)
{
    enum partition_mode mode;
    if (!pod_needs_mode(cycle->pod, &mode))
        return NULL;
    AUTO_JSON *counts = json_object();
    for (size_t i = 0; i < cycle->n_nodes; i++)
        if (cycle->nodes[i] && node_partitions(cycle->nodes[i]))
            count_other_cards(counts, cycle->nodes[i], mode);
    if (!json_object_size(counts))
        return NULL;
    AUTO(buf) text = {0};
    const char *reason;
    json_t *count;
    json_object_foreach (counts, reason, count)
        buf_printf(&text, "%s%d %s", text.length ? "; " : "", (int)json_integer_value(count),
                   reason);
    return xprintf("cards in other modes than %s: %s", mode_name(mode), buf_text(&text));
}
