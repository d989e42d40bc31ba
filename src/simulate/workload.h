/* What a simulation starts from: nodes, and the pods to offer them. */
#pragma once

#include "model/offer.h"
#include "model/pod.h"

enum { MAX_MACHINES = 100000, MAX_JOBS = 2000000 };

struct machine {
    char *name;
    struct offer offer; /* less what pods that are not simulated take of it */
};

struct job {
    struct pod *pod;     /* its requests and host count; `name` is what reports call it */
    json_t *annotations; /* may be NULL */
};

/* How a run ended, or how a real cluster stands. */
struct usage_figures {
    double offered, placed; /* pods */
    double demand;          /* of all that were offered, in cards */
    double allocated;       /* in cards: each counts with the part of its memory that is booked */
    double cards_used, nodes_used; /* with any pod on a card */
};

/* A zeroed struct is empty. */
struct workload {
    struct machine *machines;
    struct job *jobs;
    size_t n_machines, n_jobs;
    size_t n_cards;
    int64_t card_memory; /* MiB of all */

    bool is_dump;
    struct usage_figures today; /* of a dump */
};

/* These take what they are given, also when they fail because there are too many. */
int workload_add_machine(struct workload *workload, const char *name, struct offer *offer,
                         struct error *err);
int workload_add_job(struct workload *workload, struct job job, struct error *err);
void workload_done(struct workload *workload);
void job_done(struct job *job);

/* What a pod asks for, in cards. MiB count as parts of the average card. */
double workload_demand(const struct workload *workload, const struct pod *pod);

/* Turns each request for one whole card into one for `percent` of it. Yields their number. */
size_t workload_share_cards(struct workload *workload, int32_t percent);

/* Adds "[model]". Wishes match any part of a type; this keeps an A100 from passing for an A10. */
void type_add_model(struct buf *out, const char *model);

/* Gives an offer `count` idle cards like `card`. */
void offer_add_cards(struct offer *offer, struct card card, int64_t count);

/* Adds a node's booked cards to `allocated`, `cards_used` and `nodes_used`. */
void figures_count(struct usage_figures *figures, const struct cards *cards);

/* Unless `count` is 0, adds "WHAT: COUNT; the first is MORE". `more` may be NULL. */
void workload_note(struct strings *notes, size_t count, const char *what, const char *more);
