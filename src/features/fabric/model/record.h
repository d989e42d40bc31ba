/*
 * A node's record: its cards from the fabric, and the change to them that is under way.
 *
 * Control keeps the record in an annotation of the Node, so that one write both records a step and
 * cordons or restores the node. The agent reads the record, and answers with a report in another
 * annotation (agent_report.h). A change goes through these steps:
 *
 *     attach:  settle -> attach -> find
 *     detach:  drain -> stop -> release -> detach [-> recount]
 */
#pragma once

#include "base/json.h"
#include "base/text.h"

#define NODE_FABRIC_RECORD "kerf.io/fabric"
#define NODE_RESERVATION "node.kubernetes.io/composability" /* the label of a node under change */

/* With the model appended, the requester of a card from the inventory. */
#define INVENTORY_REQUESTER "pool:"

enum fabric_step {
    FABRIC_STEP_NONE,
    FABRIC_STEP_SETTLE,  /* pending pods start, and the agent lists the node's cards */
    FABRIC_STEP_ATTACH,  /* the fabric is asked */
    FABRIC_STEP_FIND,    /* the node shows what came */
    FABRIC_STEP_DRAIN,   /* the node is cordoned, and the cards' users are evicted */
    FABRIC_STEP_STOP,    /* the GPU Operator's daemons leave */
    FABRIC_STEP_RELEASE, /* the agent takes the cards from the NVIDIA driver */
    FABRIC_STEP_DETACH,  /* the fabric is asked */
    FABRIC_STEP_RECOUNT, /* the node is restored, and shows what is left */
    N_FABRIC_STEPS
};

extern const char *const fabric_step_names[N_FABRIC_STEPS];

/* A card from the fabric. Any string but `requester` and `model` may be NULL. */
struct attached_card {
    char *requester; /* the key of the attach request that the card is for */
    char *model;
    char *block;          /* the path of its Redfish resource block, or FTI's or NEC's ID */
    char *hint;           /* its UUID according to the fabric */
    char *uuid, *address; /* as the node's NVIDIA driver knows it */
    bool shown;           /* the node has shown it */
    bool online;          /* and kubelet has advertised it */
    bool leaving;         /* the present change detaches it */
};

/* A zeroed struct is empty. */
struct attached_cards {
    struct attached_card *items;
    size_t count;
};

#define for_each_attached_card(each, list)              \
    for (struct attached_card * (each) = (list)->items; \
         (each) && (each) < (list)->items + (list)->count; (each)++)

struct attached_card *attached_cards_add(struct attached_cards *cards,
                                         struct attached_card card); /* copies the strings */
void attached_cards_remove(struct attached_cards *cards, size_t index);
struct attached_card *attached_cards_find(const struct attached_cards *cards, const char *uuid);
void attached_cards_done(struct attached_cards *cards);

/* One of the GPU Operator's DaemonSets. It leaves a node whose label says "false". */
struct gpu_operator_daemon {
    const char *label, *pod_name;
    bool only_monitors; /* so pods run on without it */
};

enum { DAEMON_PLUGIN, N_DAEMONS = 6 };
extern const struct gpu_operator_daemon gpu_operator_daemons[N_DAEMONS];

/* The attach or detach that is under way. `step` is FABRIC_STEP_NONE if there is none. */
struct fabric_change {
    enum fabric_step step;
    int64_t since; /* the step's start in ms of the wall clock; unique, so it identifies the step */
    char *requester;   /* the key of the attach request for which the change is made */
    char *reservation; /* the value of the label NODE_RESERVATION */
    bool by_agent;     /* else another device plugin runs on the node, and cards are only counted */
    int64_t count;     /* that plugin's count of IDs, or the cards that its ResourceSlices keep */

    /* From before the change: the UUIDs of the node's cards, and the UIDs of that plugin's pods. */
    struct strings before;
    struct strings known; /* as in struct fabric_attempt */

    bool unsure;     /* the node has a card whose UUID is not in `before` */
    bool accepted;   /* the fabric has said that it attached the cards */
    bool waited;     /* the node did not show the cards in time, and the fabric was asked again */
    bool given_up;   /* the attach was abandoned, and its cards are being sent back */
    bool unreleased; /* a card is detached that the NVIDIA driver has not let go of */

    bool cordoned;           /* by kerf */
    char *labels[N_DAEMONS]; /* the old values of the daemons' labels that kerf set to "false" */
};

/* A zeroed struct is empty. */
struct fabric_record {
    struct attached_cards cards;
    struct fabric_change change;
};

/* Returns the annotation's text, which the caller frees, or NULL for an empty record. */
char *fabric_record_encode(const struct fabric_record *record);

/* Fills `record`, which must be empty. A NULL `text` stands for an empty record. */
int fabric_record_decode(struct fabric_record *record, const char *text, struct error *err);

void fabric_record_copy(struct fabric_record *to, const struct fabric_record *from);
void fabric_record_end_change(struct fabric_record *record);
void fabric_record_done(struct fabric_record *record);

/* Whether the fabric gave this UUID for the card. */
bool attached_card_has_hint(const struct attached_card *card, const char *uuid);

/* Whether the card with this UUID has just been attached, and is not yet named in the record. */
bool fabric_record_awaits(const struct fabric_record *record, const char *uuid);

/* Parses a record or a report, and checks that its list of cards is not too long. */
json_t *fabric_parse_annotation(const char *text, struct error *err);
