/*
 * The state machine that gives one node the cards that are requested for it, and takes back the
 * rest.
 *
 * It makes one change at a time, by the steps in model/record.h, and does no I/O. Each call of
 * attach_plan() returns one action, which the controller carries out before it calls again. Every
 * step is in the record before it is acted on, so a new process can go on where another stopped.
 *
 *   changes.c       chooses the next change, and calls the present step
 *   attach.c        the steps that bring cards
 *   detach.c        the steps that give cards back
 *   other_plugin.c  the steps' halves for nodes without kerf's agent
 *   steps.c         what all steps do alike
 *   attached.c      questions about attached cards, and the progress of a request
 *   retry_state.c   backoffs and timers, which are not stored
 *
 * Beside it, inventory.h and children.h decide which attach requests there should be.
 */
#pragma once

#include "core/ledger.h"
#include "features/fabric/model/attach_request.h"
#include "features/fabric/model/operation.h"
#include "features/fabric/model/published.h"
#include "features/fabric/plan/retry_state.h"

/* All that the state machine reads. All is borrowed, and only `retry` is changed. */
struct attach_input {
    const struct fabric_node *fabric_node;
    const struct node *node;
    const struct published_cards *published; /* NULL unless NVIDIA's DRA driver is expected */
    bool lacks_taint; /* the DeviceTaintRule for a detach has yet to be written */
    struct fabric_retry_state *retry;
    const struct attach_request *requests; /* those that name the node, or that its record names */
    size_t n_requests;
    const struct strings *taken; /* blocks that other nodes have chosen */
    bool names_cards, asks_once; /* as in struct fabric_provider */
    int64_t now;                 /* ms of the wall clock */
    int64_t step_timeout;
    int64_t idle_time;    /* before a card that no request wants goes back */
    int64_t check_period; /* between health checks */
};

/*
 * What to do next: at most one of a write, an operation and evictions. A zeroed struct does
 * nothing.
 */
struct attach_action {
    struct fabric_record next;
    bool write; /* `next` is to be stored as the record */
    struct fabric_operation operation;
    struct strings evictions; /* pod UIDs */
    int64_t again_ms;         /* when to plan again if nothing happens; 0 for never */

    const char *reason; /* of an event on the Node; NULL for none */
    bool warning;
    struct error event_text;
};

/* Fills `action`, which must be zeroed. */
void attach_plan(const struct attach_input *input, struct attach_action *action);
void attach_action_done(struct attach_action *action);

/* Adds to `progress` what this node knows of the request. */
void attach_progress_add(const struct attach_input *input, const struct attach_request *request,
                         struct attach_progress *progress);

/* Whether kerf's agent manages the node's cards, or will once there is an NVIDIA driver. */
bool fabric_node_has_agent(const struct fabric_node *fabric_node, const struct node *node);

/* Counts the pods, bound or only booked, that have the card or may have it. */
size_t attached_card_users(const struct attach_input *input, const struct attached_card *card);
