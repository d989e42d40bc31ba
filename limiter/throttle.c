#include "throttle.h"

#include <string.h>

#include "budget.h"

#define REVIEW_EVERY (100 * MILLISECOND)
#define POLL (250 * MICROSECOND)
#define OUTRANKED_WAIT SECOND /* So that even an outranked container keeps moving. */
#define RESCUE_OVERDRAFT (250 * MILLISECOND)

/* Time is paid out at multiples of this, so that all ranks of a job wake together. */
#define TICK (20 * MILLISECOND)

enum gate {
    GATE_OPEN,
    GATE_PACED,   /* No share binds, but the queue is kept short, since it cannot be called back. */
    GATE_METERED, /* Paced, and held to its share. */
    GATE_OUTRANKED,
    GATE_SHUT,
};

static struct {
    _Atomic uint64_t
        all_open_until; /* On the coarse clock. All that an unthrottled launch reads. */
    _Atomic uint64_t review_at;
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

static enum gate choose_gate(const struct grant *grant, unsigned share, enum contention contention)
{
    bool last = grant->priority == GUEST_LAST_PRIORITY;
    if (contention == CONTENTION_OUTRANKED && (last || grant->policy != POLICY_DISABLE))
        return last ? GATE_SHUT : GATE_OUTRANKED;
    bool binds = grant->policy == POLICY_FORCE ||
                 (grant->policy == POLICY_DEFAULT && contention == CONTENTION_SHARED);
    if (binds && throttles(share))
        return GATE_METERED;
    return last ? GATE_PACED : GATE_OPEN;
}

static void review(const struct grant *grant)
{
    uint64_t now = os_clock(CLOCK_MONOTONIC_COARSE);
    if (now < throttle.review_at)
        return;
    char text[2048];
    enum contention contention[USAGE_CARDS];
    /* With no word from the agent, an owner could be waiting behind a loan. */
    bool needs_leave = grant->priority == GUEST_LAST_PRIORITY && guest_has_agent();
    for (unsigned i = 0; i < USAGE_CARDS; i++)
        contention[i] = needs_leave ? CONTENTION_OUTRANKED : CONTENTION_SHARED;
    bool told = guest_has_agent() && os_read_text(GUEST_CONTENTION, text, sizeof text);
    contention_parse(told ? text : "", grant, os_clock(CLOCK_REALTIME) / SECOND, contention);

    bool all_open = true;
    for (unsigned i = 0; i < grant->n_cards; i++) {
        throttle.gates[i] = choose_gate(grant, grant->cards[i].share, contention[i]);
        all_open &= throttle.gates[i] == GATE_OPEN;
    }
    throttle.review_at = now + REVIEW_EVERY;
    throttle.all_open_until = all_open ? now + REVIEW_EVERY : 0;
}

enum siblings { SIBLINGS_NONE, SIBLINGS_IDLE, SIBLINGS_BUSY };

/* What the container's other cards are doing. Only those that were metered lately count. */
static enum siblings look_at_siblings(const struct grant *grant, const struct card *card,
                                      uint64_t now)
{
    enum siblings siblings = SIBLINGS_NONE;
    for (unsigned i = 0; i < grant->n_cards; i++) {
        const struct usage_card *sibling = budget_card(i);
        if (i == card->index || !sibling->clear_at || sum(sibling->clear_at, MAX_DEBT) < now)
            continue;
        if (budget_total(sibling->queued) > 0)
            return SIBLINGS_BUSY;
        siblings = SIBLINGS_IDLE;
    }
    return siblings;
}

/* A collective kernel spins, and is billed, until its peers on the other cards start. Were each
 * card to wait out its own debt, the ranks would run up ever greater debts waiting for each other.
 * So a card that stands empty while a sibling works may launch on a small overdraft.
 */
static void wait_for_turn(const struct grant *grant, const struct card *card, CUstream stream)
{
    uint64_t start = os_clock(CLOCK_MONOTONIC);
    bool was_awaited = false;
    for (;;) {
        review(grant);
        meter_collect();
        uint64_t now = os_clock(CLOCK_MONOTONIC);
        enum gate gate = throttle.gates[card->index];
        uint64_t patience = gate == GATE_OUTRANKED ? OUTRANKED_WAIT : MAX_DEBT;
        if (gate == GATE_OPEN || (gate != GATE_SHUT && now - start >= patience))
            return;
        uint64_t clear_at = card->usage->clear_at, nap = TICK - now % TICK;
        /* No bill reaches that far: the file has outlived a reboot. */
        bool paid = clear_at <= now - now % TICK || clear_at > now + 2 * MAX_DEBT;

        if (gate == GATE_SHUT) {
            start = now;
        } else if (gate == GATE_PACED || (gate == GATE_METERED && paid)) {
            if (!meter_backlogged(card, stream))
                return;
            nap = POLL;
        } else if (gate == GATE_METERED) {
            enum siblings siblings = look_at_siblings(grant, card, now);
            bool awaited = siblings == SIBLINGS_BUSY && budget_total(card->usage->queued) == 0;
            if (awaited && was_awaited && clear_at < now + RESCUE_OVERDRAFT)
                return;
            was_awaited = awaited;
            nap = siblings == SIBLINGS_NONE ? nap : least(nap, POLL);
        }
        os_sleep(nap);
    }
}

__attribute__((noinline)) static struct probe *admit_slowly(CUstream stream)
{
    const struct grant *grant = guest_grant();
    if (!grant) {
        throttle.all_open_until = UINT64_MAX;
        return NULL;
    }
    review(grant);
    /* A captured launch runs nothing now. It is paid for when its graph is launched. */
    if (driver_may_capture(stream))
        return NULL;
    CUcontext context;
    struct card *card = guest_card(driver_stream_device(stream, &context));
    if (card)
        budget_note_launch();
    if (!card || throttle.gates[card->index] == GATE_OPEN)
        return NULL;
    wait_for_turn(grant, card, stream);
    unsigned share = grant->cards[card->index].share;
    if (throttle.gates[card->index] == GATE_PACED)
        return meter_start(card, 100, context, stream);
    return throttles(share) ? meter_start(card, share, context, stream) : NULL;
}

struct probe *throttle_admit(CUstream stream)
{
    return os_clock(CLOCK_MONOTONIC_COARSE) < throttle.all_open_until ? NULL : admit_slowly(stream);
}
