#include "throttle.h"

#include <string.h>

#include "budget.h"

#define REFRESH_EVERY (100 * MILLISECOND)
#define POLL (250 * MICROSECOND)
#define DRAIN_POLL MILLISECOND
#define DRAIN_TIMEOUT (250 * MILLISECOND)
#define OUTRANKED_WAIT SECOND /* So that even an outranked container keeps moving. */
#define RESCUE_OVERDRAFT (250 * MILLISECOND)

/*
 * A container with several cards wakes at multiples of this, so that all its ranks wake together.
 * Any other container wakes at a random time, or neighbours would fall into step and misjudge each
 * other's turns.
 */
#define TICK (20 * MILLISECOND)

/* A batch is as much work as a share earns in this time, which is thus the length of a wait. */
#define BATCH_EVERY (50 * MILLISECOND)

enum gate {
    GATE_OPEN,
    GATE_PACED,     /* No share binds, but the queue is kept short: work cannot be taken back. */
    GATE_METERED,   /* Paced, and held to its share. */
    GATE_OUTRANKED, /* A more urgent container is running: each launch waits OUTRANKED_WAIT. */
    GATE_SHUT,      /* A loan is outranked: no launch goes. */
};

static struct {
    /* On the coarse clock. An unthrottled launch reads nothing else. */
    _Atomic uint64_t all_open_until;
    _Atomic uint64_t refresh_at;
    /* Launches to count for the agent before `all_open_until` is set. */
    _Atomic unsigned n_to_note;
    _Atomic enum gate gates[N_CARDS];
} throttle;

void throttle_after_fork(void)
{
    memset(&throttle, 0, sizeof throttle);
}

static bool throttles(unsigned share)
{
    return share > 0 && share < 100;
}

static enum gate choose_gate(const struct allocation *allocation, unsigned share,
                             enum contention contention)
{
    bool is_loan = allocation->priority == LAST_PRIORITY;
    if (contention == CONTENTION_OUTRANKED && is_loan)
        return GATE_SHUT;
    if (contention == CONTENTION_OUTRANKED && allocation->policy != POLICY_DISABLE)
        return GATE_OUTRANKED;
    bool binds = allocation->policy == POLICY_FORCE ||
                 (allocation->policy == POLICY_DEFAULT && contention == CONTENTION_SHARED);
    if (binds && throttles(share))
        return GATE_METERED;
    if (is_loan)
        return GATE_PACED;
    return GATE_OPEN;
}

static void refresh_gates(const struct allocation *allocation)
{
    uint64_t now = os_clock(CLOCK_MONOTONIC_COARSE);
    if (now < throttle.refresh_at)
        return;
    container_follow_limits();
    enum contention contention[USAGE_CARDS];
    sources_read_contention(container_sources(), contention);

    bool all_open = true;
    for (unsigned i = 0; i < allocation->n_cards; i++) {
        throttle.gates[i] = choose_gate(allocation, container_share(i), contention[i]);
        all_open &= throttle.gates[i] == GATE_OPEN;
    }
    throttle.refresh_at = now + REFRESH_EVERY;
    throttle.all_open_until = 0;
    if (!all_open)
        throttle.n_to_note = 0;
    else if (container_has_agent()) /* One launch would show it only one of the cards in use. */
        throttle.n_to_note = 4 * allocation->n_cards - 3;
    else
        throttle.n_to_note = 1;
}

static void note_launch(const struct card *card)
{
    if (card)
        budget_note_launch(card->budget);
    unsigned left = throttle.n_to_note;
    if (left > 0 && atomic_compare_exchange_strong(&throttle.n_to_note, &left, left - 1) &&
        left == 1)
        throttle.all_open_until = throttle.refresh_at;
}

static struct batch_limits batch_limits_for(const struct allocation *allocation,
                                            const struct card *card, enum gate gate)
{
    unsigned share = gate == GATE_PACED ? 100 : card->share;
    /* If its kernels suddenly get long, a loan must still be off the card soon. */
    if (allocation->priority == LAST_PRIORITY)
        return (struct batch_limits){share, 5 * MILLISECOND, .batch_size = 16, .max_queued = 48};
    return (struct batch_limits){share, BATCH_EVERY * share / 100,
                                 .batch_size = gate == GATE_OUTRANKED ? 1 : 128, .max_queued = 256};
}

enum siblings { SIBLINGS_NONE, SIBLINGS_IDLE, SIBLINGS_BUSY };

/* What the container's other cards are doing. Only those that were metered lately count. */
static enum siblings siblings_state(const struct allocation *allocation, const struct card *card,
                                    uint64_t now)
{
    enum siblings siblings = SIBLINGS_NONE;
    for (unsigned i = 0; i < allocation->n_cards; i++) {
        const struct account *sibling = container_sources()->budgets[i];
        uint64_t clear_at = budget_clear_at(sibling);
        if (i == card->index || !clear_at || saturating_add(clear_at, MAX_DEBT) < now)
            continue;
        if (budget_queued(sibling) > 0)
            return SIBLINGS_BUSY;
        siblings = SIBLINGS_IDLE;
    }
    return siblings;
}

/* A launch that is being held back. */
struct wait {
    const struct allocation *allocation;
    const struct card *card;
    CUcontext context;
    CUstream stream;
    uint64_t start;
    bool was_awaited; /* At the last check, this card stood empty while a sibling worked. */
    enum { NO_DEBT_YET, DRAINING, RESTING } stage;
};

/*
 * Measures the neighbours' turns when a burst of work has ended and again when the next begins,
 * since neighbours may be absent in between. Returns true while the launch must wait for the burst
 * to end. Measuring only after bursts that end soon would miss those that met many neighbours.
 */
static bool still_draining(struct wait *wait, bool paid, uint64_t now)
{
    if (wait->stage == NO_DEBT_YET && !paid)
        wait->stage = DRAINING;
    if (wait->stage == DRAINING || (wait->stage == RESTING && paid)) {
        bool done = meter_probe_gap(wait->card, wait->context, wait->stream);
        if (!done && wait->stage == DRAINING && now - wait->start < DRAIN_TIMEOUT)
            return true;
        wait->stage = paid ? NO_DEBT_YET : RESTING;
    }
    return false;
}

/* These two return the time to sleep for, or 0 if the launch may go. */

static uint64_t wait_for_room(const struct wait *wait, enum gate gate)
{
    struct batch_limits limits = batch_limits_for(wait->allocation, wait->card, gate);
    return meter_backlog(wait->card, &limits, wait->context, wait->stream);
}

/*
 * A collective kernel spins, and is billed, until its peers on the other cards start. Were each
 * card to wait out its own debt, the ranks would run up ever greater debts waiting for each other.
 * So a card that stands empty while a sibling works may launch on a small overdraft.
 */
static uint64_t wait_for_credit(struct wait *wait, uint64_t now)
{
    const struct card *card = wait->card;
    budget_note_launch(card->budget); /* A process that waits for its share counts as busy. */
    enum siblings siblings = siblings_state(wait->allocation, card, now);
    bool in_step = siblings != SIBLINGS_NONE;
    uint64_t clear_at = budget_clear_at(card->budget);
    uint64_t paid_until = in_step ? now - now % TICK : now;
    bool is_from_before_reboot = clear_at > now + 2 * MAX_DEBT; /* No bill reaches that far. */
    bool paid = clear_at <= paid_until || is_from_before_reboot;
    bool awaited = siblings == SIBLINGS_BUSY && budget_queued(card->budget) == 0;
    if (!paid && awaited && wait->was_awaited && clear_at < now + RESCUE_OVERDRAFT)
        return 0;
    wait->was_awaited = awaited;

    if (siblings != SIBLINGS_BUSY && still_draining(wait, paid, now))
        return in_step ? POLL : DRAIN_POLL;
    if (paid)
        return wait_for_room(wait, GATE_METERED);
    if (in_step)
        return POLL;
    return min64(clear_at - now, REFRESH_EVERY - TICK) + jitter(now, TICK);
}

static void wait_for_turn(struct wait *wait)
{
    for (uint64_t sleep_ns;; os_sleep(sleep_ns)) {
        refresh_gates(wait->allocation);
        meter_collect();
        uint64_t now = os_clock(CLOCK_MONOTONIC);
        enum gate gate = throttle.gates[wait->card->index];
        if (!wait->start || gate == GATE_SHUT) /* The wait at a shut gate never times out. */
            wait->start = now;
        uint64_t longest_wait = gate == GATE_OUTRANKED ? OUTRANKED_WAIT : MAX_DEBT;
        if (gate == GATE_OPEN || now - wait->start >= longest_wait)
            return;
        if (gate == GATE_METERED)
            sleep_ns = wait_for_credit(wait, now);
        else if (gate == GATE_PACED)
            sleep_ns = wait_for_room(wait, gate);
        else
            sleep_ns = TICK;
        if (!sleep_ns)
            return;
    }
}

__attribute__((noinline)) static struct batch *admit_slowly(CUstream stream)
{
    struct batch *ending;
    if (meter_join(stream, &ending))
        return ending;
    const struct allocation *allocation = container_allocation();
    if (!allocation) {
        throttle.all_open_until = UINT64_MAX;
        return NULL;
    }
    meter_flush();
    refresh_gates(allocation);
    /* A captured launch runs nothing now. It is paid for when its graph is launched. */
    if (driver_may_capture(stream))
        return NULL;
    CUcontext context;
    struct card *card = container_card(driver_stream_device(stream, &context));
    note_launch(card);
    if (!card || throttle.gates[card->index] == GATE_OPEN)
        return NULL;
    wait_for_turn(&(struct wait){
        .allocation = allocation, .card = card, .context = context, .stream = stream});
    enum gate gate = throttle.gates[card->index];
    struct batch_limits limits = batch_limits_for(allocation, card, gate);
    bool timed = gate == GATE_PACED || (gate != GATE_OPEN && throttles(limits.share));
    if (!timed)
        return NULL;
    return meter_start(card, &limits, context, stream);
}

struct batch *throttle_admit(CUstream stream)
{
    if (os_clock(CLOCK_MONOTONIC_COARSE) < throttle.all_open_until)
        return NULL;
    return admit_slowly(stream);
}
