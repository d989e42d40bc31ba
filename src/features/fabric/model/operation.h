/*
 * An operation is one thing that is asked of a fabric, whatever its protocol, and what came of it.
 * The state machine fills in the first half, and client/ the result. Any operation is safe to
 * repeat: where the fabric's call is not, struct fabric_attempt keeps it from being made twice.
 */
#pragma once

#include "base/json.h"
#include "base/text.h"

enum fabric_operation_kind {
    FABRIC_OP_NONE,
    FABRIC_OP_CHOOSE, /* which free blocks with a card of this model can the node have? */
    FABRIC_OP_ATTACH,
    FABRIC_OP_DETACH,
    FABRIC_OP_CHECK, /* are these blocks still the node's, and healthy? */
};

enum fabric_outcome {
    FABRIC_DONE,
    FABRIC_FAILED,       /* it may have taken effect all the same */
    FABRIC_REJECTED,     /* it has had no effect, and nothing is left of the attempt */
    FABRIC_UNKNOWN_NODE, /* likewise, because the fabric does not know the node */
    FABRIC_PENDING,      /* like FABRIC_FAILED, but nothing is wrong: the fabric is still at work */
};

#define BLOCK_GONE "the fabric no longer has it on this node"

/*
 * For a fabric that is asked only once for each card (struct fabric_provider). The call is made
 * only while the operation is `untried`. Later operations of the step just look for what came of
 * it.
 */
struct fabric_attempt {
    struct strings known; /* the fabric's IDs from before the call; FABRIC_OP_CHOOSE gives them */
    int64_t send_until;   /* in ms of the wall clock; the call is not made later */
    bool lapsed;          /* a call of which the fabric shows no sign can no longer take effect */
    bool has_come;        /* the fabric has already shown the card on the node */
    char *named;          /* the UUIDs that the request lists as its own, or NULL */
    char *add_failure;    /* why the fabric failed to add the card, once it has said so; or NULL */
    char *cause;          /* the step's last failure, or NULL */
};

/* A zeroed struct stands for no operation. */
struct fabric_operation {
    enum fabric_operation_kind kind;
    char *node, *system_uuid, *requester, *model;
    bool has_namesake; /* another node has this one's name but for the domain */
    struct strings blocks;
    int64_t count; /* for a fabric that names no cards: the node's total of the model afterwards */
    int64_t since; /* the start of the step that it belongs to */

    /* No request of this step can have had an effect, so a reserved block is somebody else's. */
    bool untried;
    bool in_doubt; /* an earlier try may yet take effect, so a rejection settles nothing */
    struct fabric_attempt attempt;

    enum fabric_outcome outcome;
    struct error why; /* after FABRIC_OP_CHOOSE that is done: why other blocks will not do */

    /*
     * By block: after FABRIC_OP_CHOOSE its card's UUID or "", after FABRIC_OP_CHECK its trouble.
     * The block "" is any that the fabric will pick. FABRIC_OP_ATTACH then gives the one that came.
     */
    json_t *findings;
};

static inline void fabric_operation_done(struct fabric_operation *operation)
{
    free(operation->node);
    free(operation->system_uuid);
    free(operation->requester);
    free(operation->model);
    strings_done(&operation->blocks);
    strings_done(&operation->attempt.known);
    free(operation->attempt.named);
    free(operation->attempt.cause);
    free(operation->attempt.add_failure);
    json_decref(operation->findings);
    *operation = (struct fabric_operation){0};
}
