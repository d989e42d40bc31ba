/*
 * MIG and MPS slices on this node. Every event leads to one pass of part.c's reconcile(), which
 * looks at everything afresh, so a pass after a crash is like any other.
 *
 *   modes.c    moves each card between sharing, MIG and MPS
 *   errand.c   reads and changes the hardware, off the loop
 *   claims.c   which slices pods hold or have booked
 *   apply.c    follows the plan; verdict.c has its decisions
 *   outlets.c  offers the slices to kubelet; handout.c answers for a container
 *   report.c   the Node's annotations, and metrics
 */
#pragma once

#include "agent/agent.h"
#include "agent/slices/verdict.h"
#include "device/mig.h"

#define SLICES_CDI_KIND "kerf.io/slice"

enum {
    MPS_ALLOWANCE_MIB = 768, /* of each card, for the driver and the MPS server */
    CLOSING_MS = 1000,       /* for control to see that a card takes no more pods */
};

enum mode { MODE_NONE, MODE_MIG, MODE_MPS };

/* The way of a slice to its destruction. It can turn back at any stage. */
enum stage {
    STAGE_OFFERED,
    STAGE_WITHDRAWN, /* from kubelet */
    STAGE_VETTING,   /* kubelet has dropped it, and the node's pods are being listed afresh */
    STAGE_CLEARED,   /* no pod has it, and none can get it */
};

/* What is known of the slice at one start. */
struct seat {
    enum stage stage;
    bool busy;       /* it had a process at the last look */
    bool assigned;   /* kubelet has given it to a live pod */
    bool registered; /* kubelet lists it */
    char *holder;    /* the UID of the last pod to get it, which the checkpoint may not show yet */
    int caps[2];     /* the minor numbers of its capability nodes; -1 if unknown */
};

/* One of the node's cards, whether or not it is cut. */
struct stock {
    char *uuid;
    enum mode wanted;
    enum mode held; /* what has been begun on it, and not yet undone */
    int64_t wanted_since;
    bool withheld; /* from sharing */

    struct mig_card now; /* for MPS, only a layout and the minor number */
    struct seat seats[MAX_CUTS];
    uint64_t taken;       /* a bit for the start of each slice that must not be destroyed */
    bool looked;          /* an errand has ended since it took this mode */
    struct error trouble; /* why that one failed, or empty */
    int failures;
    bool trusted; /* `now` is taken to be true, whatever the trouble */
    int64_t looked_at;
    int64_t change_at;     /* a change that failed is not tried again before this */
    struct errand *errand; /* the one that runs */
    bool changing;

    struct stock *next;
};

struct slices {
    struct agent *agent;
    struct stock *stocks;
    struct timer *pass;
    bool knows_pods;
    bool daemons_quit; /* for a driver upgrade */

    char *plan_id, *applied_id, *failed_id;
    char *plan_text;
    struct layouts plan;
    int64_t plan_seen_at;
    struct vetting *vetting; /* the one that runs */
    int64_t vet_at;

    struct outlet *outlets;
    int64_t unheard_since; /* kubelet has lagged behind them since then, or 0 */
    int64_t prodded_at;
    json_t *cdi_devices; /* as last written */
    int caps_major;

    json_t *annotations; /* NULL until every card has been looked at */
    bool introduced;     /* the Node has shown them, so nothing on it is left from before */
    uint64_t n_applied, n_failed;
};

#define for_each_stock(stock, slices) \
    for (struct stock * (stock) = (slices)->stocks; (stock); (stock) = (stock)->next)

/* `layout` may be NULL. */
#define for_each_cut(cut, layout)                               \
    for (struct cut * (cut) = (layout) ? (layout)->cuts : NULL; \
         (cut) && (cut) < (layout)->cuts + (layout)->n_cuts; (cut)++)

/* Has a pass run within this time. */
void slices_wake(struct slices *slices, int64_t delay_ms);

static inline const char *slices_annotation(const struct slices *slices, const char *key)
{
    return json_text_at(slices->agent->node.object, "metadata", "annotations", key);
}

/* NULL unless the card can be cut. */
static inline struct layout *stock_layout(const struct stock *stock)
{
    struct layout *layout = stock->now.layouts.items;
    if (layout && layout->mps)
        return stock->looked && (layout->n_cuts || !*stock->trouble.text) ? layout : NULL;
    return layout && layout->n_profiles ? layout : NULL;
}

/* modes.c */
void modes_follow(struct slices *slices);
void modes_advance(struct slices *slices, struct stock *stock, const struct admission *kubelet);
void modes_left(struct slices *slices, struct stock *stock);
struct stock *stock_find(const struct slices *slices, const char *uuid);
bool stock_is_healthy(const struct slices *slices, const struct stock *stock);

/* Whether it is known what each card holds, as far as it can be. */
bool modes_are_settled(const struct slices *slices);

/* errand.c. Each needs a card that has no errand. */
extern const char *mps_dir;
void errand_look(struct slices *slices, struct stock *stock);
void errand_change(struct slices *slices, struct stock *stock, uint64_t doomed,
                   const struct layout *wanted);
void errand_leave(struct slices *slices, struct stock *stock);
void errand_stop_mps(const struct slices *slices, const struct stock *stock); /* blocks */
bool errand_quit_daemons(const struct agent_options *options); /* blocks; true if none is left */

/* claims.c. `kubelet` is its checkpoint, for all resources. */
char *slice_device_id(const struct layout *layout, const struct cut *cut);
void claims_mark(struct slices *slices, const struct admission *kubelet);

/* Takes withdrawn slices that kubelet has dropped on to STAGE_CLEARED, if no pod has them. */
void claims_vet(struct slices *slices);

/* With no `kubelet`, only bookings count. */
bool claims_card_is_shared(const struct slices *slices, const char *uuid,
                           const struct admission *kubelet);
bool claims_await_admission(const struct slices *slices);

/* apply.c, in the order of a pass. */
void apply_withdraw(struct slices *slices);
void apply_advance(struct slices *slices);
void apply_fail(struct slices *slices, const char *plan_id, const struct error *why);

/* outlets.c */
void outlets_update(struct slices *slices, const struct admission *kubelet);
void outlets_stop(struct slices *slices);

/* handout.c. The first two are a desk's hooks, whose argument is the slices. */
int handout_grant(void *arg, const struct admission *admission, const struct caller *caller,
                  const Dp__Ids *ids, Dp__Edits *edits, struct error *err);
void handout_steer(void *arg, const struct admission *admission, const struct caller *caller,
                   const struct strings *available, size_t wanted, struct strings *out);
int handout_write_cdi(struct slices *slices, struct error *err);

/* report.c */
void report_update(struct slices *slices);
void report_annotate(void *state, json_t *annotations);
void report_metrics(void *state, struct buf *out);
