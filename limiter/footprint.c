#include "footprint.h"

#include <string.h>

#include "budget.h"
#include "log.h"
#include "observer.h"
#include "os.h"
#include "pool.h"

#define MEASURE_EVERY (250 * MILLISECOND)
#define ROOM_PER_DOUBT 16
#define ONE_FINISHED ((uint64_t)1 << 32)

static struct {
    pthread_mutex_t lock;     /* Guards the overhead and `cards`. */
    _Atomic uint64_t changes; /* Those finished in the high half, those under way in the low. */
    _Atomic uint64_t due[N_CARDS], doubt[N_CARDS];
    _Atomic uint32_t unsure; /* A bit for each card whose last measurement was not exact. */
    struct card *cards[N_CARDS];
} footprint;

_Static_assert(N_CARDS <= 32, "each card needs a bit in `unsure`");

void footprint_after_fork(void)
{
    memset(&footprint, 0, sizeof footprint);
}

uint64_t footprint_overhead(const struct card *card)
{
    return card->usage->overhead[budget_slot()];
}

static void set_overhead(struct card *card, uint64_t bytes)
{
    budget_amend(card->usage, footprint_overhead(card), bytes);
    card->usage->overhead[budget_slot()] = bytes;
}

void footprint_add_overhead(struct card *card, uint64_t bytes)
{
    LOCK(&footprint.lock);
    card->usage->overhead[budget_slot()] += bytes;
}

void footprint_refund_overhead(struct card *card, uint64_t bytes)
{
    LOCK(&footprint.lock);
    set_overhead(card, excess(footprint_overhead(card), bytes));
}

static uint64_t visible_buffers(const struct card *card)
{
    return excess(card->usage->bytes[budget_slot()], footprint_overhead(card) + card->managed);
}

/* Needs the lock. False if the buffers changed meanwhile. */
static bool ask_nvml(struct card *card)
{
    pool_settle_all();
    uint64_t changes = footprint.changes, before = visible_buffers(card), held;
    if (card->index == UNLISTED || !card->uuid[0] || !observer_memory(card, &held))
        return true;
    pool_settle_all(); /* Another thread's wait may have let the driver shrink one meanwhile. */
    uint64_t after = visible_buffers(card),
             overhead = least(excess(held, before), excess(held, after));
    /* A change can make the figure too low or too high. A higher one is taken all the same, or a
     * process whose threads never rest would never pay for its code.
     */
    bool exact = before == after && changes == footprint.changes && changes % ONE_FINISHED == 0;
    if (exact || overhead > footprint_overhead(card))
        set_overhead(card, overhead);
    return exact;
}

/* Needs the lock. While a change is under way, its end will measure again. Otherwise nothing may,
 * so this does. The loop is short, since new changes wait for it.
 */
static void measure_until_sure(struct card *card)
{
    footprint.cards[card->index] = card;
    while (!ask_nvml(card)) {
        footprint.unsure |= 1U << card->index;
        if (footprint.changes % ONE_FINISHED > 0)
            return;
    }
    footprint.unsure &= ~(1U << card->index);
}

void footprint_measure(struct card *card)
{
    footprint.due[card->index] = os_clock(CLOCK_MONOTONIC_COARSE) + MEASURE_EVERY;
    footprint.doubt[card->index] = 0;
    LOCK(&footprint.lock);
    measure_until_sure(card);
}

void footprint_begin_change(void)
{
    /* Wait for a repeat, or threads could take turns to spoil each other's for ever. */
    bool wait = footprint.unsure;
    if (wait)
        pthread_mutex_lock(&footprint.lock);
    footprint.changes++;
    if (wait)
        pthread_mutex_unlock(&footprint.lock);
}

void footprint_end_change(void)
{
    if ((footprint.changes += ONE_FINISHED - 1) % ONE_FINISHED > 0 || !footprint.unsure)
        return;
    LOCK(&footprint.lock);
    for (uint32_t unsure = footprint.unsure; unsure; unsure &= unsure - 1)
        measure_until_sure(footprint.cards[__builtin_ctz(unsure)]);
}

void footprint_measure_if_due(struct card *card)
{
    if (os_clock(CLOCK_MONOTONIC_COARSE) >= footprint.due[card->index])
        footprint_measure(card);
}

void footprint_doubt(struct card *card, uint64_t bytes)
{
    /* The total is looked at only once for each MiB of doubt. */
    uint64_t after = atomic_fetch_add(&footprint.doubt[card->index], bytes) + bytes;
    if (after / MIB != (after - bytes) / MIB &&
        after > excess(card->limit, budget_total(card->usage->bytes)) / ROOM_PER_DOUBT)
        footprint.due[card->index] = 0;
}

static void reclaim(struct card *card)
{
    budget_sweep();
    pool_trim_all(card);
    footprint_measure(card);
}

static bool try_charge(struct card *card, uint64_t bytes)
{
    footprint_begin_change();
    bool charged = bytes == 0 || budget_charge(card->usage, bytes, card->limit);
    if (!charged)
        footprint_end_change();
    return charged;
}

static bool refuse(const struct card *card, uint64_t bytes)
{
    log_at(LOG_WARNING, "refused %llu bytes on %s: %llu of %llu are in use",
           (unsigned long long)bytes, card->uuid,
           (unsigned long long)budget_total(card->usage->bytes), (unsigned long long)card->limit);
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
    return sum(budget_total(card->usage->bytes), bytes) <= card->limit;
}

bool footprint_fits(struct card *card, uint64_t bytes)
{
    if (!fits(card, bytes))
        budget_sweep();
    if (!fits(card, bytes))
        reclaim(card);
    return fits(card, bytes) || refuse(card, bytes);
}
