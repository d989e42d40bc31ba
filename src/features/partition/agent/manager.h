/* The state that the files of this folder share, and simple questions about it. */
#pragma once

#include "agent/agent.h"
#include "features/partition/agent/diff.h"
#include "features/partition/agent/mode.h"
#include "vendor/nvidia/public/agent.h"
#include "vendor/nvidia/public/mig.h"

enum { CLOSING_MS = 1000 }; /* for control to see that a card takes no more pods */

/* A MIG slice has two capability nodes: for its GPU instance, and for its compute instance. */
enum { N_CAPABILITIES = 2 };

/* The steps by which a slice becomes safe to destroy. It can go back to the first from any. */
enum withdrawal_stage {
    STAGE_LISTED,     /* it is in the list for kubelet */
    STAGE_WITHDRAWN,  /* it has been taken off that list */
    STAGE_RECHECKING, /* kubelet has dropped it, and the node's pods are being listed afresh */
    STAGE_CLEARED,    /* no pod has it, and no pod can get it */
};

/* What is known of the slice at one start. */
struct placement_state {
    enum withdrawal_stage stage;
    bool has_process;   /* when the card was last read */
    bool is_assigned;   /* kubelet has given it to a live pod */
    bool is_claimed;    /* a prepared claim has it */
    bool is_registered; /* kubelet lists it */
    char *last_pod;     /* the UID of the last pod to get it; the checkpoint may not show it yet */
    int capability_minors[N_CAPABILITIES]; /* -1 if unknown */
};

/* Failures in a row. A streak is over at a success, or when no failure has come for a while. */
struct failure_streak {
    int count;
    int64_t ends_at;
    struct error last;
};

/* The steps by which a shared card becomes safe to take out of sharing. */
struct closing_state {
    int64_t shown_at; /* when the Node was first seen to say that it takes no more; 0 if not yet */
    bool is_rechecking; /* the node's pods are being listed afresh */
    bool is_cleared;    /* that list had no pod that has the card, or may yet get it by a claim */
};

/* Of a card whose mode control chooses. */
struct auto_state {
    bool is_on;
    struct mig_card *profiles; /* what the driver lists for it in any mode; NULL until known */
    int64_t read_profiles_at;  /* they are not asked for again before this */
    int n_unused_changes;      /* of the wanted mode, since the card last had a pod */
    int64_t paused_until;
};

/* One of the node's cards, whether or not it is partitioned. */
struct gpu_state {
    char *uuid;
    enum partition_mode mode; /* what has been begun on the card, and not yet undone */
    enum partition_mode wanted_mode;
    int64_t wanted_since;
    struct closing_state closing;
    struct auto_state automatic;
    bool is_withheld;   /* from sharing */
    bool is_unrecorded; /* `mode` is not in the state folder yet, so the card is untouched */

    struct mig_card actual; /* for MPS, only a geometry and the minor number */
    struct placement_state placements[MAX_PARTITIONS]; /* by start */
    uint64_t in_use; /* a start_bit() for each slice that must not be destroyed */

    /* Of the last job */
    bool has_been_read; /* a job has ended since the card took this mode */
    int64_t read_at;
    struct error trouble; /* why it failed, or empty */
    int failures;         /* jobs in a row */
    bool is_trusted;      /* `actual` is taken to be true in spite of the trouble */

    bool has_job;
    bool is_changing;                      /* the job changes MIG slices */
    int64_t change_again_at;               /* a change that failed is not tried again before this */
    struct failure_streak failed_rebuilds; /* changes that no pending plan asked for */
    bool has_new_daemon;                   /* its MPS daemon was started since the last pass */

    struct gpu_state *next;
};

/* Control's latest plan for the node. */
struct desired_plan {
    char *id, *text; /* NULL if there is none */
    struct geometries geometries;
    int64_t seen_at;
    char *applied_id, *failed_id; /* what the agent reports back */
    struct failure_streak failures;
    uint64_t n_applied, n_failed;
};

struct partition_manager {
    struct agent *agent;
    const char *mps_dir;
    struct timer *next_pass;
    bool knows_pods; /* the node's pods have been listed */
    struct gpu_state *cards;
    int capability_major; /* of the capability nodes */
    struct desired_plan plan;

    struct error rules_fault; /* wanted_mode.c: what is wrong with the Node's rules, or empty */

    /* mps_daemons.c, before a driver upgrade */
    bool daemons_have_quit;
    size_t n_quitting; /* the daemons that are being asked to quit */

    /* faults.c */
    struct strings stuck_daemons; /* the cards whose daemon would not quit */
    json_t *container_hashes;     /* by UID: a hash of the containers' IDs, for pods with slices */

    /* in_use.c */
    bool is_rechecking;
    int64_t recheck_at;

    /* closing.c */
    bool is_listing_for_cards;
    int64_t list_for_cards_at;

    /* resource_servers.c */
    struct resource_server *servers;
    int64_t kubelet_lags_since; /* behind the servers' lists; 0 if it does not */
    int64_t resynced_at;

    /* cdi_spec.c: what was last written */
    json_t *cdi_devices;
    unsigned cdi_generation;

    /* report.c */
    json_t *annotations; /* NULL until every card has been read */
    bool has_published;  /* the Node has shown them, so nothing on it is left from before */
};

#define for_each_gpu_state(card, manager) \
    for (struct gpu_state * (card) = (manager)->cards; (card); (card) = (card)->next)

/* `geometry` may be NULL. */
#define for_each_partition(partition, geometry)                                          \
    for (struct partition * (partition) = first_partition(geometry);                     \
         (partition) && (partition) < (geometry)->partitions + (geometry)->n_partitions; \
         (partition)++)

static inline struct partition *first_partition(const struct geometry *geometry)
{
    if (!geometry)
        return NULL;
    return geometry->partitions;
}

/* Makes a pass run within this time. */
void manager_wake(struct partition_manager *manager, int64_t delay_ms);

/* Whether it is known which slices each card has, as far as it can be. */
bool manager_has_read_all(const struct partition_manager *manager);

struct gpu_state *gpu_state_find(const struct partition_manager *manager, const char *uuid);

/* Forgets the card's mode and slices, and keeps what is wanted of it. */
void gpu_state_reset(struct gpu_state *card);

void gpu_state_free(struct gpu_state *card);

/* The card as the back end knows it, or NULL if it has gone. */
const struct gpu *gpu_state_gpu(const struct partition_manager *manager,
                                const struct gpu_state *card);

/* The first asks only the back end. The second also needs the card's jobs to work. */
bool gpu_state_answers(const struct partition_manager *manager, const struct gpu_state *card);
bool gpu_state_is_healthy(const struct partition_manager *manager, const struct gpu_state *card);

/* The card's geometry as last read, or NULL. */
static inline struct geometry *gpu_state_last_geometry(const struct gpu_state *card)
{
    return card->actual.geometries.items;
}

/* The same, but NULL unless the card can have slices now. */
struct geometry *gpu_state_geometry(const struct gpu_state *card);

/* Forgets what is known of a slice that has gone. */
void placement_reset(struct placement_state *placement);

/* Whether an Xid has lately named this MIG slice. Its card and the other slices stay in use. */
bool partition_has_failed(const struct partition_manager *manager, const struct gpu_state *card,
                          const struct partition *partition);

/* The streak ends after `lasts_ms`, unless another failure is added. */
void failure_streak_add(struct failure_streak *streak, const struct error *why, int64_t lasts_ms);
