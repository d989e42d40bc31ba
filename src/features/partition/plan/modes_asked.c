#include "features/partition/plan/modes_asked.h"

/* The mode that a card goes back to. */
static enum partition_mode fallback_of(const struct card_mode *card)
{
    return card->is_published ? card->present : MODE_NONE;
}

const char *card_why_called_off(const struct node *node, const struct card_mode *card)
{
    if (card->target == fallback_of(card) ||
        !card_mode_can_be(&node_partitions(node)->modes, card, fallback_of(card)))
        return NULL;
    if (card_mode_is_stuck(card))
        return text_or(card->why, "the agent has given up");
    if (card->is_published && card_is_allocated(node, card->uuid))
        return "a pod has booked it meanwhile";
    return NULL;
}

static void add_entry(struct buf *text, const struct card_mode *card, enum partition_mode mode)
{
    buf_printf(text, "%s%s=%s", text->length ? "," : "", card->uuid, mode_name(mode));
}

char *modes_to_ask(const struct node *node, const struct mode_plan *plan)
{
    AUTO(buf) text = {0};
    for (size_t i = 0; i < node_partitions(node)->modes.count; i++) {
        const struct card_mode *card = &node_partitions(node)->modes.items[i];
        if (card_why_called_off(node, card))
            add_entry(&text, card, fallback_of(card));
        else if (card->is_asked && card_mode_is_changing(card))
            add_entry(&text, card, card->target);
        for (size_t c = 0; plan && c < plan->n_changes; c++)
            if (plan->changes[c].card == card)
                add_entry(&text, card, plan->changes[c].mode);
    }
    if (!text.length)
        return NULL;
    return buf_take(&text);
}
