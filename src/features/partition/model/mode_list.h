/*
 * A card's modes, and lists that give cards theirs: "0=mig,1-2=shared,GPU-1f3a=auto".
 *
 * An administrator's list overrides the Node's label for the cards that it names. Control asks for
 * a change of an automatic card in the same form.
 */
#pragma once

#include "base/error.h"

enum partition_mode { MODE_NONE, MODE_MIG, MODE_MPS, N_MODES };

/* "shared", "mig" or "mps". */
const char *mode_name(enum partition_mode mode);

/* False for any other name, and for NULL. */
bool mode_from_name(const char *name, enum partition_mode *ret);

/* A zeroed struct keeps a card shared. */
struct mode_rule {
    enum partition_mode mode;
    bool is_auto; /* control chooses the mode for the pods that wait */
};

/* Reads the label for all of a node's cards, which may be NULL. False if it is not understood. */
bool mode_rule_from_label(const char *label, struct mode_rule *ret);

/* A zeroed struct is empty. */
struct mode_list {
    struct mode_entry {
        char *cards;         /* as written: a UUID, an index or a range */
        int64_t first, last; /* -1 for a UUID */
        struct mode_rule rule;
    } * items;
    size_t count;
};

/* Fills an empty `list`, which stays empty after a failure. `text` may be NULL. */
int mode_list_decode(struct mode_list *list, const char *text, struct error *err);
void mode_list_done(struct mode_list *list);

bool mode_entry_names(const struct mode_entry *entry, const char *uuid, int64_t index);

/* The card's entry, or NULL. One with its UUID wins, and else the last with its index. */
const struct mode_entry *mode_list_find(const struct mode_list *list, const char *uuid,
                                        int64_t index);
