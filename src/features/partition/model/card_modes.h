/*
 * What an agent says about the modes of its cards, and the stored form of that.
 *
 * It lists the cards whose mode is automatic, with what each would be in every mode that it can
 * take, and any other card while that changes its mode. Most nodes have neither, and publish
 * nothing.
 */
#pragma once

#include "core/device.h"
#include "features/partition/model/mode_list.h"
#include "vendor/nvidia/public/geometry.h"

struct card_mode {
    char *uuid, *type;
    char *why; /* what holds its change up; may be NULL */
    int32_t index, memory, reserved /* MiB */;
    enum partition_mode wanted; /* by the agent */
    bool is_auto;
    bool needs_reset; /* to enter or leave MIG mode, so it does neither by itself */
    bool has_failed;  /* to become what is wanted, so no pod should count on that */
    bool is_paused;   /* its last changes served no pod, so it is to be left alone for a while */

    /* The rest is not stored here. The ledger fills it in from the Node's other annotations. */
    bool is_published;           /* as a shared card, or with a geometry */
    enum partition_mode present; /* if so */
    bool is_asked;               /* control has chosen `target`, and that is a mode it can take */
    enum partition_mode target;  /* else `wanted` */
};

/* A zeroed struct is empty. */
struct card_modes {
    struct card_mode *items;
    size_t count;

    /* The automatic cards as they would be in each mode. The geometries have no slices. */
    struct devices as_shared;
    struct geometries as_mig, as_mps;
};

struct card_mode *card_modes_add(struct card_modes *modes, struct card_mode card); /* copies */
struct card_mode *card_modes_find(const struct card_modes *modes, const char *uuid);
void card_modes_done(struct card_modes *modes);

/* JSON. The caller frees it. */
char *card_modes_encode(const struct card_modes *modes);

/* Fills an empty `modes`, which stays empty after a failure. */
int card_modes_decode(struct card_modes *modes, const char *text, struct error *err);

bool card_modes_have_auto(const struct card_modes *modes);

/* What the card would be in MIG or MPS mode, or NULL. */
const struct geometry *card_mode_geometry(const struct card_modes *modes,
                                          const struct card_mode *card, enum partition_mode mode);

/* Whether control may ask for this mode. */
bool card_mode_can_be(const struct card_modes *modes, const struct card_mode *card,
                      enum partition_mode mode);

static inline bool card_mode_is_in(const struct card_mode *card, enum partition_mode mode)
{
    return card->is_published && card->present == mode;
}

/* Nothing may be booked on such a card. */
static inline bool card_mode_is_changing(const struct card_mode *card)
{
    return !card_mode_is_in(card, card->target) || card->wanted != card->target;
}

/* `has_failed` is about what the agent wants, which can lag behind what control has asked for. */
static inline bool card_mode_is_stuck(const struct card_mode *card)
{
    return card->has_failed && card->wanted == card->target;
}
