/*
 * A node's cards from the fabric, and the change to them that is under way. Control keeps this in
 * an annotation of the Node, so that one write both records a step and cordons or restores the
 * node. The agent reads it, and answers with a report in another.
 *
 *     attach:  settle -> attach -> find
 *     detach:  drain -> stop -> release -> detach [-> recount]
 */
#pragma once

#include "base/json.h"
#include "base/text.h"

#define NODE_JOURNAL "kerf.io/fabric"
#define NODE_REPORT "kerf.io/fabric-report"
#define NODE_RESERVATION "node.kubernetes.io/composability" /* a label */
#define POOL_OWNER "pool:"                                  /* and the model */

enum step {
    STEP_NONE,
    STEP_SETTLE,  /* starting pods finish starting, and the agent lists the cards there are */
    STEP_ATTACH,  /* the fabric is asked */
    STEP_FIND,    /* the node shows what came */
    STEP_DRAIN,   /* the node is cordoned, and the cards' users are evicted */
    STEP_STOP,    /* the GPU Operator's daemons leave */
    STEP_RELEASE, /* the agent takes the cards from the driver */
    STEP_DETACH,  /* the fabric is asked */
    STEP_RECOUNT, /* the node is restored, and shows what is left */
    N_STEPS
};

extern const char *const step_names[N_STEPS];

/* A card from the fabric. Any text but the first two may be NULL. */
struct guest {
    char *owner, *model;
    char *block, *hint;   /* the fabric's name for it, and the UUID that the fabric gives */
    char *uuid, *address; /* as the node's driver knows it */
    bool shown;           /* the node has shown it */
    bool online;          /* and kubelet has offered it */
    bool leaving;
};

/* A zeroed struct is empty. */
struct guests {
    struct guest *items;
    size_t count;
};

#define for_each_guest(each, list)                                                                \
    for (struct guest * (each) = (list)->items; (each) && (each) < (list)->items + (list)->count; \
         (each)++)

struct guest *guests_add(struct guests *guests, struct guest guest); /* copies the strings */
void guests_remove(struct guests *guests, size_t index);
struct guest *guests_find(const struct guests *guests, const char *uuid);
void guests_done(struct guests *guests);

/* One of the GPU Operator's DaemonSets. It leaves a node whose label says "false". */
struct daemon {
    const char *label, *pod_name;
    bool only_watches; /* pods run on without it */
};

enum { DAEMON_PLUGIN, N_DAEMONS = 6 };
extern const struct daemon daemons[N_DAEMONS];

/* A zeroed struct is empty. */
struct journal {
    struct guests guests;

    struct change_record {
        enum step step;
        int64_t since;        /* of the step, in ms of the wall clock; no two steps share one */
        char *owner, *holder; /* for whom it is made, and the value of the reservation's label */
        bool by_agent;        /* else another plugin serves the node, and cards are only counted */
        int64_t count;        /* that plugin's count of cards */

        /* The UUIDs of the node's cards, or the UIDs of that plugin's pods. */
        struct strings before;

        bool unsure;     /* the node has a card whose UUID is not in `before` */
        bool accepted;   /* the fabric has said that it attached the cards */
        bool waited;     /* they have been looked for in vain */
        bool given_up;   /* and are being sent back */
        bool unreleased; /* a card goes that the driver has not let go of */

        bool cordoned;           /* by kerf */
        char *labels[N_DAEMONS]; /* the old values of those that kerf set to "false" */
    } change;
};

/* NULL for an empty one. The caller frees it. */
char *journal_encode(const struct journal *journal);

/* Fills an empty `journal`. NULL stands for an empty one. */
int journal_decode(struct journal *journal, const char *text, struct error *err);

void journal_copy(struct journal *to, const struct journal *from);
void journal_end_change(struct journal *journal);
void journal_done(struct journal *journal);

/* Whether the fabric gave this UUID for the card. */
bool guest_is_hinted(const struct guest *guest, const char *uuid);

/* Whether a card of the node is one that has just come, and that the journal has yet to name. */
bool journal_awaits(const struct journal *journal, const char *uuid);

/* What the agent sees, after doing its part of one step. A zeroed struct is empty. */
struct report {
    int64_t since; /* of that step */
    char *error;
    struct seen {
        char *uuid, *name, *address; /* the UUID is empty if the card has never answered */
        bool foreign;                /* another plugin gave it to a pod that still runs */
    } * cards;
    size_t n_cards;
};

void report_add(struct report *report, struct seen card); /* copies the strings */
const struct seen *report_find(const struct report *report, const char *uuid);
char *report_encode(const struct report *report);
int report_decode(struct report *report, const char *text, struct error *err);
void report_done(struct report *report);

/* Whether each word of `model` but "NVIDIA" is in `name`, whatever the case and the separators. */
bool model_matches(const char *model, const char *name);

static inline bool model_equals(const char *a, const char *b)
{
    return model_matches(a, b) && model_matches(b, a);
}
