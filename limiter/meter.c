#include "meter.h"

#include <stdlib.h>
#include <string.h>

#include "budget.h"
#include "context.h"
#include "forecast.h"
#include "turns.h"
#include "utilization.h"

#define MAX_CREDIT (250 * MILLISECOND) /* How far clear_at can lag: the burst after idling. */
#define BACKLOG_NS (10 * MILLISECOND)
#define MIN_SLEEP (250 * MICROSECOND)
#define MAX_SLEEP (8 * MILLISECOND)
#define OPEN_FOR (4 * MILLISECOND) /* No launch joins an older batch. */
#define LOST_AFTER (2 * OPEN_FOR)  /* To close an older one would time the program's pause. */
#define MAX_REFUNDABLE SECOND
#define MAX_ARREARS (60 * SECOND)

enum { MIN_BACKLOG = 2, MAX_BACKLOG = 64 }; /* Batches. */

struct batch {
    struct batch *next;
    struct meter *meter;
    CUcontext context;
    CUcontext current; /* With `thread`, it tells which default stream is meant. */
    pthread_t thread;
    CUstream stream;
    CUevent start, end;
    unsigned launches, size; /* A batch of no launches is a probe of the neighbours' turns. */
    uint64_t opened_at;
    uint64_t slack; /* For how long the card may have waited for the thread. */
    double forecast_ns;
    int64_t billed;
};

struct meter {
    struct card *card;
    unsigned share;
    struct batch *open, *queued, *spare; /* The oldest that is queued comes first. */
    unsigned n_unsettled;                /* Batches that were started and are not yet billed. */
    uint64_t n_started;
    uint64_t arrears;     /* Debt that did not fit under MAX_DEBT, and is billed later. */
    double refundable_ns; /* Billed with the neighbours' time in it, as the turns were not known. */
    struct forecast forecast;
    struct turns turns;
    struct utilization utilization;
};

/*
 * A batch that its thread is closing outside any launch into its stream. Another thread of the
 * program is free to destroy that stream or its context just then, so the hooks that destroy them
 * wait until the batch is closed.
 */
struct closing {
    struct closing *next;
    CUcontext context;
    CUstream stream;
};

static struct {
    pthread_mutex_t lock;
    struct closing *closing;
    _Atomic unsigned n_unsettled;
    _Atomic uint32_t open, used; /* A bit for each card. */
    struct meter by_card[N_CARDS];
} meters;

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is declared
#define for_each_meter(meter, bits)                    \
    for (uint32_t left = bits; left; left &= left - 1) \
        for (struct meter *meter = &meters.by_card[__builtin_ctz(left)]; meter; meter = NULL)
// NOLINTEND(bugprone-macro-parentheses)

void meter_after_fork(void)
{
    memset(&meters, 0, sizeof meters);
}

/* The handle of a default stream means a different stream in each context, or in each thread. */
static bool is_in(const struct batch *batch, CUcontext context, CUstream stream, pthread_t thread)
{
    return batch->stream == stream && batch->context == context &&
           (stream != per_thread(NULL) || pthread_equal(batch->thread, thread));
}

/* The static functions from here to the first public one need the lock. */

static int64_t price(const struct meter *meter, double gpu_ns)
{
    return (int64_t)(gpu_ns * (1 + meter->utilization.correction) * 100 / meter->share);
}

static uint64_t bill_account(const struct account *account, int64_t ns, uint64_t now)
{
    _Atomic uint64_t *clear_at = &account->usage->clear_at;
    uint64_t oldest = saturating_sub(now, MAX_CREDIT), before = *clear_at, due;
    do {
        due = max64(before, oldest);
        if (ns < 0)
            due = saturating_sub(due, (uint64_t)-ns);
        else
            due = saturating_add(due, (uint64_t)ns);
    } while (!atomic_compare_exchange_weak(clear_at, &before, min64(due, now + MAX_DEBT)));
    if (ns <= 0)
        return 0;
    return min64(saturating_sub(due, now + MAX_DEBT), (uint64_t)ns);
}

/*
 * Moves clear_at by `ns`, which is negative for a refund. Returns what exceeded MAX_DEBT. The price
 * is by the sum of the accounts' shares, so the same `ns` takes from each in proportion to its own.
 */
static uint64_t bill(const struct meter *meter, int64_t ns, uint64_t now)
{
    uint64_t excess = 0;
    for (const struct account *account = meter->card->budget; account; account = account->next)
        excess = max64(excess, bill_account(account, ns, now));
    return excess;
}

static void count_unsettled(struct meter *meter, int change)
{
    meters.n_unsettled += (unsigned)change;
    meter->n_unsettled += (unsigned)change;
    *budget_own_queued(meter->card->budget) = meter->n_unsettled;
}

static void batch_free(struct batch *batch)
{
    if (batch->start)
        REAL(cuEventDestroy_v2)(batch->start);
    if (batch->end)
        REAL(cuEventDestroy_v2)(batch->end);
    free(batch);
}

static struct batch *batch_new(struct meter *meter, CUcontext context)
{
    struct batch *batch = calloc(1, sizeof *batch);
    if (!batch || REAL(cuCtxPushCurrent_v2)(context)) {
        free(batch);
        return NULL;
    }
    *batch = (struct batch){.meter = meter, .context = context};
    RELAX_CAPTURE();
    if (REAL(cuEventCreate)(&batch->start, 0) || REAL(cuEventCreate)(&batch->end, 0)) {
        batch_free(batch);
        batch = NULL;
    }
    REAL(cuCtxPopCurrent_v2)(&context);
    return batch;
}

static struct batch *take_spare(struct meter *meter, CUcontext context)
{
    struct batch **link = &meter->spare;
    while (*link && (*link)->context != context)
        link = &(*link)->next;
    struct batch *batch = *link;
    if (batch)
        *link = batch->next;
    if (batch || (batch = batch_new(meter, context)))
        count_unsettled(meter, 1);
    return batch;
}

static void put_back(struct batch *batch)
{
    batch->next = batch->meter->spare;
    batch->meter->spare = batch;
    count_unsettled(batch->meter, -1);
}

static void enqueue(struct batch *batch)
{
    struct batch **link = &batch->meter->queued;
    while (*link)
        link = &(*link)->next;
    batch->next = NULL;
    *link = batch;
}

static struct batch *take_open(struct meter *meter)
{
    struct batch *batch = meter->open;
    meter->open = NULL;
    meters.open &= ~(1U << meter->card->index);
    return batch;
}

static void bill_forecast(struct batch *batch, uint64_t now)
{
    batch->forecast_ns = batch->launches * batch->meter->forecast.launch_ns;
    batch->billed = price(batch->meter, batch->forecast_ns);
    bill(batch->meter, batch->billed, now);
}

/* Bills a batch that cannot be timed at the forecast, which will never be corrected. */
static void give_up(struct batch *batch, uint64_t now)
{
    struct meter *meter = batch->meter;
    uint64_t age = saturating_sub(now, batch->opened_at);
    bill_forecast(batch, now);
    meter->utilization.metered_ns += batch->forecast_ns;
    meter->utilization.elapsed_ns += batch->forecast_ns + (double)age;
    forecast_note_lost(&meter->forecast, saturating_sub(age, OPEN_FOR) + MILLISECOND, now);
    put_back(batch);
}

static void settle(struct batch *batch, double elapsed_ns, uint64_t now)
{
    struct meter *meter = batch->meter;
    double high = turns_own_time(&meter->turns, elapsed_ns, now);
    double low = turns_own_time(&meter->turns, elapsed_ns - (double)batch->slack, now);
    double ns = forecast_settle(&meter->forecast, batch->launches, low, high, now);
    forecast_note_ended(&meter->forecast, batch->opened_at);
    /* A batch of kernels that were far longer than foreseen is paid off in parts. */
    meter->arrears = bill(meter, (int64_t)meter->arrears, now);
    uint64_t unpaid = bill(meter, price(meter, ns) - batch->billed, now);
    if (batch->launches > 1)
        meter->arrears += unpaid;
    meter->arrears = min64(meter->arrears, MAX_ARREARS);
    meter->turns.work_ns += ns;
    meter->utilization.metered_ns += ns;
    meter->utilization.elapsed_ns += elapsed_ns;
    if (!turns_are_known(&meter->turns, now) && meter->refundable_ns < MAX_REFUNDABLE)
        meter->refundable_ns += ns;
}

/* Learns the turns, and refunds the neighbours' time that was billed while they were unknown. */
static void settle_probe(struct batch *probe, double elapsed_ns, uint64_t now)
{
    struct meter *meter = probe->meter;
    turns_note(&meter->turns, elapsed_ns, probe->slack, now);
    double too_much =
        meter->refundable_ns - turns_own_time(&meter->turns, meter->refundable_ns, now);
    bill(meter, -price(meter, too_much), now);
    if (too_much < meter->utilization.metered_ns)
        meter->utilization.metered_ns -= too_much;
    meter->refundable_ns = 0;
}

static void collect(struct meter *meter, uint64_t now)
{
    const struct batch *waiting = NULL;
    for (struct batch **link = &meter->queued, *batch; (batch = *link);) {
        /*
         * A stream's batches end in order, so none behind an unfinished batch is queried. Those of
         * other streams are, or one endless kernel would hide them.
         */
        bool behind = waiting && is_in(batch, waiting->context, waiting->stream, waiting->thread);
        CUresult result = CUDA_ERROR_NOT_READY;
        if (!behind)
            result = REAL(cuEventQuery)(batch->end);
        if (result == CUDA_ERROR_NOT_READY) {
            waiting = batch;
            link = &batch->next;
            continue;
        }
        float ms;
        if (!result && !REAL(cuEventElapsedTime)(&ms, batch->start, batch->end) && ms >= 0) {
            if (batch->launches > 0)
                settle(batch, (double)ms * MILLISECOND, now);
            else
                settle_probe(batch, (double)ms * MILLISECOND, now);
        }
        *link = batch->next;
        put_back(batch);
    }
}

/* Frees a list's batches that are in the context, or with NULL all. Returns how many. */
static int forget_in(struct batch **link, CUcontext context)
{
    int count = 0;
    for (struct batch *batch; (batch = *link);) {
        if (context && batch->context != context) {
            link = &batch->next;
            continue;
        }
        *link = batch->next;
        batch_free(batch);
        count++;
    }
    return count;
}

bool meter_join(CUstream stream, struct batch **ending)
{
    CUcontext current = NULL;
    bool may_vary = context_may_vary();
    if (!meters.open || (may_vary && REAL(cuCtxGetCurrent)(&current)))
        return false;
    uint64_t now = os_clock(CLOCK_MONOTONIC);
    LOCK(&meters.lock);
    for_each_meter (meter, meters.open) {
        struct batch *batch = meter->open;
        if (batch->stream == stream && (!may_vary || batch->current == current) &&
            pthread_equal(batch->thread, pthread_self()) && now < batch->opened_at + OPEN_FOR) {
            *ending = NULL;
            if (++batch->launches == batch->size)
                *ending = take_open(meter);
            return true;
        }
    }
    return false;
}

static struct batch *prepare(struct card *card, const struct batch_limits *limits,
                             CUcontext context)
{
    LOCK(&meters.lock);
    struct meter *meter = &meters.by_card[card->index];
    meter->card = card;
    meter->share = limits->share;
    meter->n_started++;
    meters.used |= 1U << card->index;
    if (limits->share < 100)
        utilization_update(&meter->utilization, card, &meter->turns, meter->forecast.launch_ns);

    uint64_t now = os_clock(CLOCK_MONOTONIC);
    if (meter->open) /* That batch is another thread's, and would time our launch too. */
        give_up(take_open(meter), now);
    struct batch *batch = take_spare(meter, context);
    if (batch) {
        batch->launches = 1;
        batch->size = forecast_size(&meter->forecast, limits->batch_ns, limits->batch_size, now);
        batch->opened_at = now;
    }
    return batch;
}

struct batch *meter_start(struct card *card, const struct batch_limits *limits, CUcontext context,
                          CUstream stream)
{
    struct batch *batch = prepare(card, limits, context);
    if (!batch)
        return NULL;
    batch->stream = stream;
    batch->thread = pthread_self();
    bool failed =
        REAL(cuCtxGetCurrent)(&batch->current) || REAL(cuEventRecord)(batch->start, stream);
    LOCK(&meters.lock);
    struct meter *meter = batch->meter;
    if (failed) {
        count_unsettled(meter, -1);
        batch_free(batch);
        return NULL;
    }
    if (batch->size == 1 || meter->open) {
        batch->size = 1;
        return batch;
    }
    meter->open = batch;
    meters.open |= 1U << card->index;
    return NULL;
}

/*
 * Needs the lock. Returns for how long the card may have waited for the thread during the batch. A
 * card that has to wait also loses its turn, which adds a gap. It has not waited if it has yet to
 * begin the batch, and has hardly waited if the thread was much the quicker.
 */
static uint64_t slack_of(const struct batch *batch, uint64_t now)
{
    uint64_t open_for = now - batch->opened_at;
    double gap = turns_gap(&batch->meter->turns, now);
    if (gap <= 0 || (double)open_for * 4 < batch->forecast_ns)
        return open_for;
    RELAX_CAPTURE();
    if (REAL(cuEventQuery)(batch->start) == CUDA_ERROR_NOT_READY)
        return 0;
    return open_for + (uint64_t)gap;
}

void meter_stop(struct batch *batch, bool launched)
{
    bool single = batch->size == 1, timed = launched;
    /* A capture may have begun since the batch did, and our event must not become part of it. */
    if (!single)
        timed = !driver_may_capture(batch->stream);
    timed = timed && !REAL(cuEventRecord)(batch->end, batch->stream);
    uint64_t now = os_clock(CLOCK_MONOTONIC);
    LOCK(&meters.lock);
    if (!timed) {
        if (single)
            put_back(batch);
        else
            give_up(batch, now);
        return;
    }
    bill_forecast(batch, now);
    batch->slack = 0;
    if (!single) {
        batch->slack = slack_of(batch, now);
        if (batch->launches == 1)
            forecast_note_interrupted(&batch->meter->forecast);
    }
    enqueue(batch);
}

/*
 * Takes the calling thread's open batch, if it has one, and lists it as closing. Also gives up any
 * thread's batch that is too old.
 */
static struct batch *take_own(struct closing *closing)
{
    struct batch *own = NULL;
    uint64_t now = os_clock(CLOCK_MONOTONIC);
    LOCK(&meters.lock);
    for_each_meter (meter, meters.open) {
        if (now > meter->open->opened_at + LOST_AFTER)
            give_up(take_open(meter), now);
        else if (!own && pthread_equal(meter->open->thread, pthread_self()))
            own = take_open(meter);
    }
    if (own) {
        *closing = (struct closing){meters.closing, own->context, own->stream};
        meters.closing = closing;
    }
    return own;
}

static void end_closing(const struct closing *closing)
{
    LOCK(&meters.lock);
    struct closing **link = &meters.closing;
    while (*link != closing)
        link = &(*link)->next;
    *link = closing->next;
}

/* Whether a batch is closing in the stream; without one, in the context; without both, anywhere. */
static bool is_closing(CUcontext context, CUstream stream)
{
    LOCK(&meters.lock);
    for (const struct closing *closing = meters.closing; closing; closing = closing->next) {
        if (stream && closing->stream == stream)
            return true;
        if (!stream && (!context || closing->context == context))
            return true;
    }
    return false;
}

void meter_flush(void)
{
    if (!meters.open)
        return;
    struct closing closing;
    struct batch *batch = take_own(&closing);
    if (!batch)
        return;
    CUcontext context = batch->context; /* The thread may have moved on to another. */
    bool pushed = !REAL(cuCtxPushCurrent_v2)(context);
    meter_stop(batch, true);
    if (pushed)
        REAL(cuCtxPopCurrent_v2)(&context);
    end_closing(&closing);
}

void meter_collect(void)
{
    if (meters.n_unsettled == 0)
        return;
    RELAX_CAPTURE();
    uint64_t now = os_clock(CLOCK_MONOTONIC);
    LOCK(&meters.lock);
    for_each_meter (meter, meters.used)
        collect(meter, now);
}

uint64_t meter_backlog(const struct card *card, const struct batch_limits *limits,
                       CUcontext context, CUstream stream)
{
    const struct meter *meter = &meters.by_card[card->index];
    unsigned batches = 0, launches = 0;
    LOCK(&meters.lock);
    for (const struct batch *batch = meter->queued; batch; batch = batch->next) {
        if (batch->launches > 0 && is_in(batch, context, stream, pthread_self())) {
            batches++;
            launches += batch->launches;
        }
    }
    uint64_t ns = (uint64_t)(launches * meter->forecast.launch_ns);
    bool enough = meter->forecast.launch_ns <= 0 || ns >= BACKLOG_NS ||
                  launches >= limits->max_queued || batches >= MAX_BACKLOG;
    if (batches < MIN_BACKLOG || !enough)
        return 0;
    return min64(MIN_SLEEP + ns / 3, MAX_SLEEP);
}

bool meter_probe_gap(const struct card *card, CUcontext context, CUstream stream)
{
    struct meter *meter = &meters.by_card[card->index];
    struct batch *probe;
    uint64_t n_started;
    {
        LOCK(&meters.lock);
        if (!meter->card || !turns_measurement_is_due(&meter->turns, os_clock(CLOCK_MONOTONIC)))
            return true;
        if (meter->n_unsettled > 0)
            return false;
        probe = take_spare(meter, context);
        n_started = meter->n_started;
    }
    if (!probe)
        return true;
    probe->launches = 0;
    probe->stream = stream;
    probe->thread = pthread_self();
    bool straddled = turns_straddle_gap(probe->start, probe->end, stream, &probe->slack);
    LOCK(&meters.lock);
    /* If another thread launched meanwhile, this process kept its turn and there was no gap. */
    if (straddled && n_started == meter->n_started)
        enqueue(probe);
    else
        put_back(probe);
    return true;
}

static void give_up_open(CUstream stream)
{
    LOCK(&meters.lock);
    for_each_meter (meter, meters.open)
        if (!stream || meter->open->stream == stream)
            give_up(take_open(meter), os_clock(CLOCK_MONOTONIC));
}

/*
 * Afterwards the meter uses the stream only if the program launches into it again. With a NULL
 * stream, that holds for every stream of the context.
 */
static void stop_using(CUcontext context, CUstream stream)
{
    meter_flush();
    give_up_open(stream);
    while (is_closing(context, stream))
        os_sleep(MIN_SLEEP);
}

void meter_forget_stream(CUstream stream)
{
    if (stream)
        stop_using(NULL, stream);
}

void meter_forget(CUcontext context)
{
    stop_using(context, NULL);
    meter_collect();
    LOCK(&meters.lock);
    for_each_meter (meter, meters.used) {
        forget_in(&meter->spare, context);
        count_unsettled(meter, -forget_in(&meter->queued, context));
    }
}
