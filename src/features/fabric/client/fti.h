/*
 * FTI's two APIs, of its cluster manager (fti_cm.c) and of its fabric manager (fti_fm.c).
 *
 * With either, kerf asks for "one more of this model", and the fabric picks the card. So the node's
 * record first gets the IDs that the machine has, the call is made once, and the card is then the
 * one that is new. fti.c does that, and each API only reads and writes its own messages.
 */
#pragma once

#include "features/fabric/client/protocol.h"

enum fti_state { FTI_ATTACHED, FTI_CHANGING, FTI_ADD_FAILED, FTI_REMOVE_FAILED };

/* A GPU of a machine. All is borrowed from the reply, and no string is NULL. */
struct fti_card {
    const char *key; /* an ID that it has from the moment in which it is listed */
    const char *id;  /* the operator's cdi_device_id, and kerf's block */
    const char *uuid, *model, *health, *reason;
    enum fti_state state;
    const json_t *spec; /* CM's group of cards of one model */
};

/* A zeroed struct has no cards. */
struct fti_machine {
    const char *id;
    const json_t *specs; /* CM's */
    struct fti_card *cards;
    size_t n_cards;
    bool changing; /* the fabric is still adding or removing cards of the operation's model */
    bool full;     /* it may have no more of them */
};

static inline void fti_machine_done(struct fti_machine *machine)
{
    free(machine->cards);
}

struct fti_api {
    const struct field_mask *mask;

    /* Returns NULL if the back end must return. */
    const char *(*machine_id)(struct fabric_exchange *exchange);
    char *(*path)(const struct fti_settings *settings, const char *machine_id);

    /* Fills in all but the ID. False if the reply describes no machine. `model` may be NULL. */
    bool (*read)(struct fti_machine *machine, const json_t *reply, const char *model);

    /* Whether the machine can be given the model; if not, the operation has ended. May be NULL. */
    bool (*check_model)(struct fabric_exchange *exchange, const struct fti_machine *machine);
    void (*add)(struct fabric_exchange *exchange, const struct fti_machine *machine);
    void (*remove)(struct fabric_exchange *exchange, const struct fti_machine *machine,
                   const struct fti_card *card);
};

void fti_next(struct fabric_exchange *exchange, const struct fti_api *api);

/* The fabric manager's path for a machine, with `rest` and the query. The caller frees it. */
char *fti_fm_path(const struct fti_settings *settings, const char *machine_id, const char *rest);

/* The condition "model eq MODEL", and the model that a list of conditions names, or "". */
json_t *fti_model_condition(const char *model);
const char *fti_model_of(const json_t *conditions);

static inline const char *fti_text(const json_t *object, const char *key)
{
    return text_or(json_text_at(object, key), "");
}
