/* One thing asked of a fabric, whatever its protocol, and what came of it. Each can be repeated. */
#pragma once

#include "base/json.h"
#include "base/text.h"

enum errand_kind {
    ERRAND_NONE,
    ERRAND_CHOOSE, /* which free blocks with a card of this model can the node have? */
    ERRAND_ATTACH,
    ERRAND_DETACH,
    ERRAND_CHECK, /* are these blocks still the node's, and healthy? */
};

enum outcome {
    OUTCOME_DONE,
    OUTCOME_FAILED,  /* it may have taken effect all the same */
    OUTCOME_REFUSED, /* it has not, and nothing is left of the attempt */
    OUTCOME_STRANGER /* likewise, because the fabric does not know the node */
};

#define BLOCK_GONE "the fabric no longer has it on this node"

/* A zeroed struct is none. */
struct errand {
    enum errand_kind kind;
    char *node, *system_uuid, *owner, *model;
    struct strings blocks;
    int64_t count; /* for a fabric that names no cards: the node's total of the model afterwards */
    int64_t since; /* of the journal's step */

    /* Nothing that was sent can have had an effect, so a reservation of the block is a rival's. */
    bool untried;
    bool in_doubt; /* an earlier try may yet take effect, so a refusal settles nothing */

    enum outcome outcome;
    struct error why;
    json_t
        *findings; /* by block: its card's UUID or "" after a choice; its trouble after a check */
};

static inline void errand_done(struct errand *errand)
{
    free(errand->node);
    free(errand->system_uuid);
    free(errand->owner);
    free(errand->model);
    strings_done(&errand->blocks);
    json_decref(errand->findings);
    *errand = (struct errand){0};
}
