/* What a timed run comes to, once it has ended. */
#include <inttypes.h>
#include <math.h>

#include "cmd/simulate/timed_internal.h"

/* Adds an amount that lasts from `start` for `duration` to a curve. Either may be FOREVER. */
static void add_to_curve(const struct timeline *timeline, double curve[TIME_STEPS], int64_t start,
                         int64_t duration, double amount)
{
    if (start >= timeline->to)
        return;
    double per_second = TIME_STEPS / (double)(timeline->to - timeline->from);
    int64_t end = start + min64(duration, timeline->to - start);
    double left = (double)max64(start - timeline->from, 0) * per_second;
    double right = (double)(end - timeline->from) * per_second;
    for (int step = (int)left; step < TIME_STEPS && step < right; step++)
        curve[step] += amount * (fmin(right, step + 1) - fmax(left, step));
}

static enum pod_size size_of(const struct workload *workload, const struct pod *pod)
{
    if (!pod->n_requests)
        return SIZE_NO_CARD;
    if (pod->requests->count >= 8)
        return SIZE_EIGHT;
    if (pod->requests->count >= 4)
        return SIZE_FOUR;
    if (pod->requests->count >= 2)
        return SIZE_TWO;
    if (workload_demand(workload, pod) < 1 - 1e-9)
        return SIZE_PART;
    return SIZE_ONE;
}

/*
 * Where the run is stopped, a pod that still waits counts with its wait so far: leaving it out
 * would reward a policy for starving it. Otherwise such a pod waits for ever, which has no length.
 */
static struct wait_figures wait_of(const struct timeline *timeline, int64_t arrival, int64_t start,
                                   int64_t earlier_waits)
{
    struct wait_figures figures = {.pods = 1, .waited = start > arrival || earlier_waits};
    if (start == FOREVER) {
        figures.never_ran = 1;
        if (!timeline->is_endless)
            return figures;
        start = timeline->to;
    }
    figures.n_timed = 1;
    figures.total = figures.longest = (double)(start - arrival + earlier_waits);
    return figures;
}

/* The mean, over the measured period, of an amount as add_to_curve() takes it. */
static double mean_of(const struct timeline *timeline, int64_t start, int64_t duration,
                      double amount)
{
    if (start >= timeline->to)
        return 0;
    int64_t end = start + min64(duration, timeline->to - start);
    int64_t seconds = max64(end - max64(start, timeline->from), 0);
    return amount * (double)seconds / (double)(timeline->to - timeline->from);
}

static void add_stay(const struct timeline *timeline, const struct pod_stay *stay,
                     struct timed_outcome *outcome)
{
    add_to_curve(timeline, outcome->allocated_curve, stay->start, stay->duration, stay->allocated);
    add_to_curve(timeline, outcome->waiting_curve, stay->arrival, stay->start - stay->arrival, 1);
}

/* What a pod had and waited in the stays that ended with its eviction. */
struct pod_past {
    double allocated;         /* in cards, as a mean over the measured period */
    int64_t waits;            /* in seconds */
    int64_t waits_as_gang;    /* the part of them since its gang was complete */
    int32_t n_evictions;      /* in the measured period */
    int32_t n_gang_evictions; /* those in which it stands for its gang */
};

/* One for each pod. The caller frees the list. */
static struct pod_past *sum_pasts(const struct timed_state *state)
{
    const struct timeline *timeline = state->timeline;
    struct pod_past *pasts = xcalloc(timeline->count, sizeof *pasts);
    for (size_t i = 0; i < state->n_past_stays; i++) {
        const struct pod_stay *stay = &state->past_stays[i].stay;
        struct pod_past *past = &pasts[state->past_stays[i].pod];
        bool is_measured = stay->start + stay->duration >= timeline->from;
        past->allocated += mean_of(timeline, stay->start, stay->duration, stay->allocated);
        past->waits += stay->start - stay->arrival;
        past->waits_as_gang += stay->start - stay->completed;
        past->n_evictions += is_measured;
        past->n_gang_evictions += is_measured && state->cluster.victims[i].is_first;
    }
    return pasts;
}

/* A gang's wait is that of the member that runs longest, which is there whenever the gang is. */
static uint32_t longest_member(const struct workload *workload, uint32_t member)
{
    uint32_t longest = workload->jobs[member].first_member;
    for_each_job_of_unit (job, workload, longest)
        if (workload->times && workload->times[job].duration > workload->times[longest].duration)
            longest = job;
    return longest;
}

static void add_to_teams(const struct timed_state *state, size_t pod, const struct pod_past *past,
                         struct wait_figures wait)
{
    const struct timeline *timeline = state->timeline;
    const struct workload *workload = state->replay->workload;
    const struct timed_pod *source = &timeline->pods[pod];
    const struct pod_stay *stay = &state->pods[pod].stay;
    double demand = workload_demand(workload, requests_of(state, pod));
    struct team_figures figures = {
        .demand = mean_of(timeline, source->times.arrival, source->times.duration, demand),
        .allocated =
            past->allocated + mean_of(timeline, stay->start, stay->duration, stay->allocated),
        .taken_back = past->n_evictions,
        .waits = wait};
    team_outcome_add_pod(state->replay->teams, workload, source->job, figures);
    if (!workload->jobs[source->job].n_members)
        return;
    figures.taken_back = past->n_gang_evictions;
    figures.waits = (struct wait_figures){0};
    if (wait.pods && longest_member(workload, source->job) == source->job)
        figures.waits = wait_of(timeline, stay->completed, stay->start, past->waits_as_gang);
    team_outcome_add_gang(state->replay->teams, figures);
}

void timed_measure(const struct timed_state *state, struct timed_outcome *ret)
{
    const struct timeline *timeline = state->timeline;
    const struct workload *workload = state->replay->workload;
    AUTO_FREE struct pod_past *pasts = sum_pasts(state);
    double demand_curve[TIME_STEPS] = {0};
    for (size_t i = 0; i < state->n_past_stays; i++)
        add_stay(timeline, &state->past_stays[i].stay, ret);
    for (size_t i = 0; i < timeline->count; i++) {
        const struct pod_stay *stay = &state->pods[i].stay;
        const struct pod *pod = requests_of(state, i);
        struct job_times times = timeline->pods[i].times;
        add_to_curve(timeline, demand_curve, times.arrival, times.duration,
                     workload_demand(workload, pod));
        add_stay(timeline, stay, ret);
        struct wait_figures wait = {0};
        if (times.arrival >= timeline->from)
            wait = wait_of(timeline, stay->arrival, stay->start, pasts[i].waits);
        wait_figures_add(&ret->all, &wait, 1);
        wait_figures_add(&ret->by_size[size_of(workload, pod)], &wait, 1);
        add_to_teams(state, i, &pasts[i], wait);
    }
    for (size_t step = 0; step < TIME_STEPS; step++) {
        ret->allocated += ret->allocated_curve[step] / TIME_STEPS;
        ret->demand += demand_curve[step] / TIME_STEPS;
    }
}

void timed_write_placements(const struct timed_state *state, struct buf *out)
{
    for (size_t i = 0; i < state->timeline->count; i++) {
        const struct pod_progress *progress = &state->pods[i];
        if (progress->placement) {
            buf_printf(out, "%s,%" PRId64 "\n", progress->placement, progress->stay.start);
        } else {
            write_placement(out, requests_of(state, i)->name, state->timeline->pods[i].copy, NULL);
            buf_printf(out, ",\n");
        }
    }
}
