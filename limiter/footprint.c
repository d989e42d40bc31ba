#include "footprint.h"

#include <string.h>

#include "budget.h"
#include "log.h"
#include "observer.h"
#include "os.h"
#include "pool.h"

#define MEASURE_EVERY (250 * MILLISECOND)
#define CLOCK_SLACK_MS 20 /* More than a tick of the coarse clock. */
#define AGENT_TIMEOUT_MS 15000
#define LOG_EVERY (10 * SECOND)
#define ROOM_PER_PADDING 16
#define ONE_FINISHED ((uint64_t)1 << 32)

static struct {
    pthread_mutex_t lock;          /* Guards the overhead and `cards`. */
    _Atomic uint64_t changes;      /* High half: changes finished. Low half: changes under way. */
    _Atomic uint64_t due[N_CARDS]; /* The time of the next measurement. */
    _Atomic uint64_t padding[N_CARDS]; /* The most that was added since the last one. */
    _Atomic uint32_t inexact; /* A bit for each card whose last measurement was not exact. */
    struct card *cards[N_CARDS];
    /* On the wall clock. Both are 0 unless the agent's reports take NVML's place. */
    _Atomic uint64_t using_agent_since_ms, changed_at_ms;
    uint64_t peak_taken_at_ms[N_CARDS];
    _Atomic uint64_t quiet_until; /* Till then no refusal is logged. */
} footprint;

_Static_assert(N_CARDS <= 32, "each card needs a bit in `inexact`");

void footprint_after_fork(void)
{
    memset(&footprint, 0, sizeof footprint);
}

uint64_t footprint_overhead(const struct card *card)
{
    return *budget_own_overhead(card->budget);
}

static void set_overhead(struct card *card, uint64_t bytes)
{
    budget_amend(card->budget, footprint_overhead(card), bytes);
    *budget_own_overhead(card->budget) = bytes;
}

void footprint_add_overhead(struct card *card, uint64_t bytes)
{
    LOCK(&footprint.lock);
    *budget_own_overhead(card->budget) += bytes;
}

void footprint_refund_overhead(struct card *card, uint64_t bytes)
{
    LOCK(&footprint.lock);
    set_overhead(card, saturating_sub(footprint_overhead(card), bytes));
}

/* The bytes of this process's buffers that NVML counts. */
static uint64_t visible_buffers(const struct card *card)
{
    return saturating_sub(budget_own(card->budget), footprint_overhead(card) + card->managed);
}

static uint64_t wall_ms(void)
{
    return os_clock(CLOCK_REALTIME_COARSE) / MILLISECOND;
}

/*
 * Needs the lock. For a report that is not exact: whatever it shows beyond this process's highest
 * charge at the time must be overhead.
 */
static void charge_beyond_peak(struct card *card, const struct process_report *report)
{
    uint64_t *taken_at_ms = &footprint.peak_taken_at_ms[card->index];
    bool is_of_earlier_process = report->asked_at_ms < footprint.using_agent_since_ms;
    if (report->asked_at_ms < *taken_at_ms + CLOCK_SLACK_MS || is_of_earlier_process)
        return;
    uint64_t beyond = saturating_sub(report->bytes, budget_take_peak(card->budget));
    *taken_at_ms = wall_ms();
    set_overhead(card, footprint_overhead(card) + beyond);
}

/* Needs the lock. The agent's report is not new, so it is exact only if nothing changed since. */
static void measure_by_agent(struct card *card)
{
    if (!footprint.using_agent_since_ms)
        footprint.changed_at_ms = footprint.using_agent_since_ms = wall_ms();
    pool_settle_all();
    uint64_t changes = footprint.changes, buffers = visible_buffers(card);
    uint64_t changed_at_ms = footprint.changed_at_ms;
    struct process_report report;
    if (!observer_report(card, &report)) {
        if (footprint_overhead(card) &&
            wall_ms() > footprint.using_agent_since_ms + AGENT_TIMEOUT_MS)
            observer_warn_once(MISSING_MEMORY);
        return;
    }
    bool changed_since = changes % ONE_FINISHED > 0 || changes != footprint.changes ||
                         report.asked_at_ms < changed_at_ms + CLOCK_SLACK_MS;
    if (changed_since || report.bytes <= buffers) {
        charge_beyond_peak(card, &report);
        return;
    }
    uint64_t overhead = report.bytes - buffers;
    set_overhead(card, overhead);
    /* The size of a context was only an estimate, or without NVML not even that. */
    if (!card->budget->usage->context_bytes || overhead < card->budget->usage->context_bytes)
        card->budget->usage->context_bytes = min64(overhead, LARGEST_CONTEXT);
}

/* Needs the lock. False if the buffers changed meanwhile. */
static bool measure_by_nvml(struct card *card)
{
    pool_settle_all();
    uint64_t changes = footprint.changes, before = visible_buffers(card), reported;
    if (card->index == UNLISTED_CARD || !card->uuid[0] || !observer_memory(card, &reported))
        return true;
    pool_settle_all(); /* Another thread may have synchronized meanwhile, which shrinks pools. */
    uint64_t after = visible_buffers(card),
             overhead = min64(saturating_sub(reported, before), saturating_sub(reported, after));
    /*
     * A change can make the figure too low or too high. A higher figure is accepted anyway, or a
     * process whose threads allocate all the time would never be charged for its code.
     */
    bool exact = before == after && changes == footprint.changes && changes % ONE_FINISHED == 0;
    if (exact || overhead > footprint_overhead(card))
        set_overhead(card, overhead);
    return exact;
}

/*
 * Needs the lock. After an inexact measurement, the end of any change that is under way will
 * measure again. If no change is under way, nothing else would, so this function repeats it. The
 * loop is short, since new changes wait for it.
 */
static void measure_until_exact(struct card *card)
{
    footprint.cards[card->index] = card;
    if (observer_hides_memory()) {
        if (container_has_agent() && card->index != UNLISTED_CARD)
            measure_by_agent(card);
        return;
    }
    while (!measure_by_nvml(card)) {
        footprint.inexact |= 1U << card->index;
        if (footprint.changes % ONE_FINISHED > 0)
            return;
    }
    footprint.inexact &= ~(1U << card->index);
}

void footprint_measure(struct card *card)
{
    footprint.due[card->index] = os_clock(CLOCK_MONOTONIC_COARSE) + MEASURE_EVERY;
    footprint.padding[card->index] = 0;
    budget_recount(card->budget);
    LOCK(&footprint.lock);
    measure_until_exact(card);
}

void footprint_measure_if_cheap(struct card *card)
{
    if (observer_has_time())
        footprint_measure(card);
}

void footprint_begin_change(void)
{
    /* Wait for a repeated measurement, or threads could spoil each other's for ever. */
    bool wait = footprint.inexact;
    if (wait)
        pthread_mutex_lock(&footprint.lock);
    footprint.changes++;
    if (wait)
        pthread_mutex_unlock(&footprint.lock);
}

void footprint_note_change(void)
{
    if (footprint.using_agent_since_ms)
        footprint.changed_at_ms = wall_ms();
}

void footprint_cancel_change(void)
{
    if ((footprint.changes += ONE_FINISHED - 1) % ONE_FINISHED > 0 || !footprint.inexact)
        return;
    LOCK(&footprint.lock);
    for (uint32_t inexact = footprint.inexact; inexact; inexact &= inexact - 1)
        measure_until_exact(footprint.cards[__builtin_ctz(inexact)]);
}

void footprint_end_change(void)
{
    footprint_note_change();
    footprint_cancel_change();
}

void footprint_measure_if_due(struct card *card)
{
    uint64_t due = footprint.due[card->index]; /* 0 if padding may have used up the room. */
    if (os_clock(CLOCK_MONOTONIC_COARSE) >= due && (!due || observer_has_time()))
        footprint_measure(card);
}

void footprint_note_padding(struct card *card, uint64_t bytes)
{
    /* Summing the slots takes time, so it is done only once for each MiB of padding. */
    uint64_t after = atomic_fetch_add(&footprint.padding[card->index], bytes) + bytes;
    if (after / MIB != (after - bytes) / MIB &&
        after > saturating_sub(card->limit, budget_used(card->budget)) / ROOM_PER_PADDING)
        footprint.due[card->index] = 0;
}

static void reclaim(struct card *card)
{
    budget_sweep(card->budget);
    pool_trim_all(card);
    footprint_measure_if_cheap(card);
}

static bool try_charge(struct card *card, uint64_t bytes)
{
    footprint_begin_change();
    bool charged = bytes == 0 || container_charge(card, bytes);
    if (!charged)
        footprint_cancel_change();
    return charged;
}

/*
 * Returns false. It logs only now and then, since frameworks retry after a refusal, and some fill
 * the card on purpose.
 */
static bool refuse(const struct card *card, uint64_t bytes)
{
    uint64_t now = os_clock(CLOCK_MONOTONIC_COARSE);
    if (now < footprint.quiet_until)
        return false;
    footprint.quiet_until = now + LOG_EVERY;
    uint64_t used = budget_used(card->budget);
    log_at(LOG_WARNING, "refused %.1f MiB on %s: the container holds %.1f MiB of its limit of %llu",
           (double)bytes / MIB, card->uuid, (double)used / MIB,
           (unsigned long long)(card->limit / MIB));
    return false;
}

bool footprint_charge(struct card *card, uint64_t bytes)
{
    footprint_measure_if_due(card);
    if (try_charge(card, bytes))
        return true;
    reclaim(card);
    return try_charge(card, bytes) || refuse(card, bytes);
}

static bool fits(const struct card *card, uint64_t bytes)
{
    container_follow_limits();
    return saturating_add(budget_used(card->budget), bytes) <= card->limit;
}

bool footprint_fits(struct card *card, uint64_t bytes)
{
    if (!fits(card, bytes))
        budget_sweep(card->budget);
    if (!fits(card, bytes))
        reclaim(card);
    return fits(card, bytes) || refuse(card, bytes);
}
