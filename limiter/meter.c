#include "meter.h"

#include <stdlib.h>
#include <string.h>

#include "budget.h"
#include "observer.h"

#define MAX_CREDIT (250 * MILLISECOND) /* How far clear_at can lag: the burst after a rest. */
#define BACKLOG_NS (10 * MILLISECOND)
#define CALIBRATE_EVERY (250 * MILLISECOND)
#define LONGEST_WINDOW (3 * SECOND)
#define MEMORY_OF_WINDOWS 0.75
#define MEMORY_OF_LAUNCHES 0.875
#define LEAST_SCALE (1.0 / 32)

enum { MIN_BACKLOG = 2, MAX_BACKLOG = 64 };

struct probe {
    struct probe *next;
    struct meter *meter;
    CUcontext context;
    CUstream stream;
    CUevent start, end;
    int64_t billed;
};

struct meter {
    struct card *card;
    unsigned share;
    struct probe *queued, *spare; /* The oldest launch comes first. */
    _Atomic unsigned n_queued;
    _Atomic unsigned backlog_limit; /* Beyond MIN_BACKLOG. */
    double mean_ns;                 /* Between a launch's events; 0 before the first has ended. */

    double scale;             /* GPU time for each nanosecond between events. */
    double nvml_ns, event_ns; /* Decaying sums over past windows, whose ratio is the scale. */
    uint64_t window_start, window_event_ns, next_sample, sampled_until;
};

static struct {
    pthread_mutex_t lock;
    _Atomic unsigned n_queued;
    struct meter of[N_CARDS];
} meters;

void meter_after_fork(void)
{
    memset(&meters, 0, sizeof meters);
}

static int64_t price(const struct meter *meter, double event_ns)
{
    return (int64_t)(event_ns * meter->scale * 100 / meter->share);
}

static void bill(const struct meter *meter, int64_t ns)
{
    _Atomic uint64_t *clear_at = &meter->card->usage->clear_at;
    uint64_t now = os_clock(CLOCK_MONOTONIC), oldest = excess(now, MAX_CREDIT);
    uint64_t before = *clear_at, after;
    do {
        after = before > oldest ? before : oldest;
        after =
            least(ns < 0 ? excess(after, (uint64_t)-ns) : sum(after, (uint64_t)ns), now + MAX_DEBT);
    } while (!atomic_compare_exchange_weak(clear_at, &before, after));
}

static void count_queued(struct meter *meter, int change)
{
    meters.n_queued += (unsigned)change;
    meter->n_queued += (unsigned)change;
    meter->card->usage->queued[budget_slot()] = meter->n_queued;
}

static void calibrate(struct meter *meter)
{
    uint64_t now = os_clock(CLOCK_MONOTONIC), window = now - meter->window_start;
    double load;
    if (now < meter->next_sample)
        return;
    meter->next_sample = now + CALIBRATE_EVERY;

    if (!meter->window_start || window > LONGEST_WINDOW) {
        /* NVML has said nothing for long. Trust the events, which can only overstate. */
        meter->scale = 1;
        meter->nvml_ns = meter->event_ns = 0;
        meter->sampled_until = os_clock(CLOCK_REALTIME) / MICROSECOND;
    } else if (meter->window_event_ns > 0 &&
               observer_load(meter->card, &meter->sampled_until, &load)) {
        meter->nvml_ns = meter->nvml_ns * MEMORY_OF_WINDOWS + load * (double)window;
        meter->event_ns = meter->event_ns * MEMORY_OF_WINDOWS + (double)meter->window_event_ns;
        double scale = meter->nvml_ns / meter->event_ns;
        meter->scale = scale > 1 ? 1 : scale < LEAST_SCALE ? LEAST_SCALE : scale;
    } else {
        return;
    }
    meter->window_start = now;
    meter->window_event_ns = 0;
}

static void record_time(struct meter *meter, const struct probe *probe, double ns)
{
    bill(meter, price(meter, ns) - probe->billed);
    meter->window_event_ns += (uint64_t)ns;
    meter->mean_ns = meter->mean_ns > 0
                         ? meter->mean_ns * MEMORY_OF_LAUNCHES + ns * (1 - MEMORY_OF_LAUNCHES)
                         : ns + 1;
    meter->backlog_limit =
        (unsigned)least(BACKLOG_NS / ((uint64_t)meter->mean_ns + 1), MAX_BACKLOG - MIN_BACKLOG);
}

static void collect(struct meter *meter)
{
    const struct probe *waiting = NULL;
    for (struct probe **link = &meter->queued, *probe; (probe = *link);) {
        /* Within a stream nothing overtakes; but one endless kernel must not hide the others. */
        bool behind = waiting && waiting->stream == probe->stream;
        CUresult result = behind ? CUDA_ERROR_NOT_READY : REAL(cuEventQuery)(probe->end);
        if (result == CUDA_ERROR_NOT_READY) {
            waiting = probe;
            link = &probe->next;
            continue;
        }
        float ms;
        if (!result && !REAL(cuEventElapsedTime)(&ms, probe->start, probe->end) && ms >= 0)
            record_time(meter, probe, (double)ms * MILLISECOND);
        *link = probe->next;
        probe->next = meter->spare;
        meter->spare = probe;
        count_queued(meter, -1);
    }
}

void meter_collect(void)
{
    if (meters.n_queued == 0)
        return;
    RELAX_CAPTURE();
    LOCK(&meters.lock);
    for (unsigned i = 0; i < N_CARDS; i++)
        collect(&meters.of[i]);
}

bool meter_backlogged(const struct card *card, CUstream stream)
{
    const struct meter *meter = &meters.of[card->index];
    unsigned limit = MIN_BACKLOG + meter->backlog_limit, count = 0;
    if (meter->n_queued < limit)
        return false;
    LOCK(&meters.lock);
    for (const struct probe *probe = meter->queued; probe; probe = probe->next)
        count += probe->stream == stream;
    return count >= limit;
}

static void probe_free(struct probe *probe)
{
    if (probe->start)
        REAL(cuEventDestroy_v2)(probe->start);
    if (probe->end)
        REAL(cuEventDestroy_v2)(probe->end);
    free(probe);
}

static struct probe *probe_new(struct meter *meter, CUcontext context)
{
    struct probe *probe = calloc(1, sizeof *probe);
    if (!probe || REAL(cuCtxPushCurrent_v2)(context)) {
        free(probe);
        return NULL;
    }
    *probe = (struct probe){.meter = meter, .context = context};
    RELAX_CAPTURE();
    if (REAL(cuEventCreate)(&probe->start, 0) || REAL(cuEventCreate)(&probe->end, 0)) {
        probe_free(probe);
        probe = NULL;
    }
    REAL(cuCtxPopCurrent_v2)(&context);
    return probe;
}

static struct probe *probe_get(struct card *card, unsigned share, CUcontext context)
{
    LOCK(&meters.lock);
    struct meter *meter = &meters.of[card->index];
    meter->card = card;
    meter->share = share;
    calibrate(meter);

    struct probe **link = &meter->spare;
    while (*link && (*link)->context != context)
        link = &(*link)->next;
    struct probe *probe = *link;
    if (probe)
        *link = probe->next;
    return probe ? probe : probe_new(meter, context);
}

struct probe *meter_start(struct card *card, unsigned share, CUcontext context, CUstream stream)
{
    struct probe *probe = probe_get(card, share, context);
    if (probe && REAL(cuEventRecord)(probe->start, probe->stream = stream)) {
        probe_free(probe);
        return NULL;
    }
    return probe;
}

void meter_stop(struct probe *probe, bool launched)
{
    launched = launched && !REAL(cuEventRecord)(probe->end, probe->stream);
    LOCK(&meters.lock);
    struct meter *meter = probe->meter;
    struct probe **link = launched ? &meter->queued : &meter->spare;
    while (launched && *link)
        link = &(*link)->next;
    probe->next = *link;
    *link = probe;
    if (launched) {
        probe->billed = price(meter, meter->mean_ns);
        bill(meter, probe->billed);
        count_queued(meter, 1);
    }
}

static int forget_in(struct probe **link, CUcontext context)
{
    int count = 0;
    for (struct probe *probe; (probe = *link);) {
        if (context && probe->context != context) {
            link = &probe->next;
            continue;
        }
        *link = probe->next;
        probe_free(probe);
        count++;
    }
    return count;
}

void meter_forget(CUcontext context)
{
    meter_collect();
    LOCK(&meters.lock);
    for (struct meter *meter = meters.of; meter < meters.of + N_CARDS; meter++) {
        forget_in(&meter->spare, context);
        if (meter->queued)
            count_queued(meter, -forget_in(&meter->queued, context));
    }
}
