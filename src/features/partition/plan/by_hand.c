#include "features/partition/plan/by_hand.h"

#include "features/partition/model/names.h"
#include "features/partition/plan/solve.h"

/* Splits "INDEX-PROFILE". Returns the profile, or NULL if the key has another form. */
static const char *split_key(const char *key, int64_t *ret_index)
{
    AUTO_FREE char *index = xstrndup(key, strcspn(key, "-"));
    const char *dash = key + strlen(index);
    if (!*dash || !dash[1] || !text_to_int(index, 0, INT32_MAX, ret_index))
        return NULL;
    return dash + 1;
}

/* Adds the indexes of the cards of which `counts` has a count that `others` has not. */
static void add_edited_cards(json_t *counts, const json_t *others, int64_t **indexes, size_t *count)
{
    const char *key;
    json_t *value;
    json_object_foreach (counts, key, value) {
        int64_t index;
        if (!split_key(key, &index) || json_equal(value, json_at(others, key)))
            continue;
        size_t at = 0;
        while (at < *count && (*indexes)[at] != index)
            at++;
        if (at == *count)
            *APPEND(*indexes, *count) = index;
    }
}

static int check_forms(json_t *counts, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (counts, key, value) {
        int64_t number;
        if (!split_key(key, &number))
            return error_set(err, NODE_PLAN_COUNTS "%.63s does not end in INDEX-PROFILE", key);
        if (!text_to_int(text_or(json_string_value(value), ""), 0, MAX_PARTITIONS, &number))
            return error_set(err, NODE_PLAN_COUNTS "%.63s is not a number from 0 to %d", key,
                             MAX_PARTITIONS);
    }
    return 0;
}

/* Fills `class` with the counts of one card. */
static int read_wanted(json_t *counts, const struct geometry *card,
                       struct partition_request_class *class, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (counts, key, value) {
        int64_t index = 0, count = 0;
        const char *profile = split_key(key, &index);
        text_to_int(json_string_value(value), 0, MAX_PARTITIONS, &count);
        if (index != card->index || !count)
            continue;
        if (card->mps ? !mps_memory(profile) : !geometry_profile(card, profile))
            return error_set(err, "it has no %s profile %.63s", card->mps ? "MPS" : "MIG", profile);
        if (class->n_wanted == MAX_WANTED_PROFILES)
            return error_set(err, "it is given more than %d profiles", MAX_WANTED_PROFILES);
        class->wanted[class->n_wanted++] = (struct profile_count){profile, (int)count};
    }
    return 0;
}

/* Takes a slice that must stay off the counts. */
static int count_busy(struct partition_request_class *class, const struct partition *partition,
                      struct error *err)
{
    for (size_t i = 0; i < class->n_wanted; i++)
        if (streq(class->wanted[i].profile, partition->profile) && class->wanted[i].count-- > 0)
            return 0;
    return error_set(err, "the %s at %d would be destroyed, but it is in use or booked",
                     partition->profile, partition->start);
}

static int plan_card(json_t *counts, const struct geometry *card, struct geometry *planned,
                     struct error *err)
{
    struct partition_request_class class = {.n_pods = 1};
    if (!card->healthy)
        return error_set(err, "it is unhealthy, cordoned, or leaving its mode");
    if (read_wanted(counts, card, &class, err) < 0)
        return -1;
    bool has_busy = false;
    for (size_t i = 0; i < planned->n_partitions; i++) {
        if (planned->partitions[i].used && count_busy(&class, &planned->partitions[i], err) < 0)
            return -1;
        has_busy |= planned->partitions[i].used;
    }
    int n_missing = 0;
    for (size_t i = 0; i < class.n_wanted; i++)
        n_missing += class.wanted[i].count;
    if (n_missing && !solve_geometry(card, planned, &class, 1, (struct cpu_memory){0}))
        return error_set(err, "those slices do not fit on it together%s",
                         has_busy ? ", with the slices in use where they are" : "");
    for (size_t i = planned->n_partitions; i-- > 0;)
        if (!planned->partitions[i].used)
            geometry_remove_partition(planned, i);
    return 0;
}

/* For an index that is not that of a card with slices. */
static enum by_hand_result explain_absent(const struct node *node, int64_t index, struct error *why)
{
    const struct card_modes *modes = &node_partitions(node)->modes;
    for (size_t i = 0; i < modes->count; i++) {
        const struct card_mode *card = &modes->items[i];
        if (card->index != index || card->target == MODE_NONE)
            continue;
        error_write(why, "it is not in %s mode yet%s%s", mode_name(card->target),
                    card->why ? ": " : "", text_or(card->why, ""));
        return card->why ? BY_HAND_REFUSED : BY_HAND_WAITS;
    }
    error_write(why, "no such card is in MIG or MPS mode; " NODE_MODE_RULES " sets a card's mode");
    return BY_HAND_REFUSED;
}

static bool has_counts_for(json_t *counts, int64_t index)
{
    const char *key;
    json_t *value;
    int64_t own;
    json_object_foreach (counts, key, value)
        if (split_key(key, &own) && own == index && !streq(json_string_value(value), "0"))
            return true;
    return false;
}

static enum by_hand_result plan_index(struct geometry_plan *plan, int64_t index, struct error *why)
{
    json_t *counts = node_partitions(plan->node)->counts;
    for (size_t i = 0; i < plan->geometries.count; i++) {
        if (geometry_plan_card(plan, i)->index != index)
            continue;
        if (plan_card(counts, geometry_plan_card(plan, i), &plan->geometries.items[i], why) < 0)
            return BY_HAND_REFUSED;
        return BY_HAND_PLANNED;
    }
    if (!has_counts_for(counts, index))
        return BY_HAND_PLANNED;
    return explain_absent(plan->node, index, why);
}

enum by_hand_result geometry_plan_by_hand(struct geometry_plan *plan, struct error *why)
{
    const struct partition_state *partitioning = node_partitions(plan->node);
    if (check_forms(partitioning->counts, why) < 0)
        return BY_HAND_REFUSED;
    AUTO_FREE int64_t *indexes = NULL;
    size_t count = 0;
    add_edited_cards(partitioning->counts, partitioning->own_counts, &indexes, &count);
    add_edited_cards(partitioning->own_counts, partitioning->counts, &indexes, &count);
    for (size_t i = 0; i < count; i++) {
        enum by_hand_result result = plan_index(plan, indexes[i], why);
        if (result != BY_HAND_PLANNED) {
            error_prepend(why, "card %d", (int)indexes[i]);
            return result;
        }
    }
    return BY_HAND_PLANNED;
}
