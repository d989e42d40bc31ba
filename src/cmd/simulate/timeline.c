#include "cmd/simulate/timeline.h"

#include "cmd/simulate/dice.h"
#include "core/ledger.h"

static int earliest_first(const void *a, const void *b)
{
    const struct timed_pod *x = a, *y = b;
    if (x->times.arrival != y->times.arrival)
        return compare64(x->times.arrival, y->times.arrival);
    return compare64(x->job, y->job);
}

/* The period runs from the list's first time to its last, so it is the same for every policy. */
static void follow_list(struct timeline *timeline, const struct workload *workload,
                        int64_t max_duration)
{
    assert(workload->times && workload->n_jobs);
    for (size_t i = 0; i < workload->n_jobs; i++) {
        struct job_times times = workload->times[i];
        times.duration = min64(times.duration, max_duration);
        *APPEND(timeline->pods, timeline->count) = (struct timed_pod){(uint32_t)i, 0, times};
        timeline->to = max64(timeline->to, times.arrival);
        if (times.duration != FOREVER)
            timeline->to = max64(timeline->to, times.arrival + times.duration);
    }
    qsort(timeline->pods, timeline->count, sizeof *timeline->pods, earliest_first);
    timeline->from = timeline->pods[0].times.arrival;
    timeline->to = max64(timeline->to, timeline->from + 1);
}

/* What a unit of the list asks for on average, in cards times seconds. */
static double mean_work(const struct workload *workload, int64_t max_duration)
{
    double sum = 0, duration = MEAN_DURATION * -expm1(-(double)max_duration / MEAN_DURATION);
    for (size_t i = 0; i < workload->n_jobs; i++) {
        if (workload->times)
            duration = (double)min64(workload->times[i].duration, max_duration);
        sum += workload_demand(workload, workload->jobs[i].pod) * duration;
    }
    return sum / (double)workload_count_units(workload);
}

/* The members of a gang arrive together, and if the list has no times they also end together. */
static void add_unit(struct timeline *timeline, const struct workload *workload,
                     struct timed_pod pod, int64_t max_duration, struct dice *dice)
{
    if (!workload->times)
        pod.times.duration = llround(roll_exponential(dice, MEAN_DURATION));
    for_each_job_of_unit (job, workload, pod.job) {
        pod.job = job;
        if (workload->times)
            pod.times.duration = workload->times[job].duration;
        pod.times.duration = min64(pod.times.duration, max_duration);
        *APPEND(timeline->pods, timeline->count) = pod;
    }
}

/* The warm-up is as long as a pod can run: by then, the empty start no longer lowers the demand. */
static int draw_pods(struct timeline *timeline, const struct workload *workload,
                     const struct timeline_options *options, struct error *err)
{
    assert(options->max_duration != FOREVER);
    double work = mean_work(workload, options->max_duration);
    if (!(work > 0))
        return error_set(err, "--load: no pod asks for a card and runs for any time");
    double mean_gap = work / ((double)options->load / 100 * (double)workload->n_cards);
    timeline->from = options->max_duration;
    timeline->to = timeline->from + 3600 * options->hours;
    timeline->is_endless = true;
    size_t n_units = workload_count_units(workload);
    double pods_in_unit = (double)workload->n_jobs / (double)n_units;
    if ((double)timeline->to / mean_gap * pods_in_unit > MAX_JOBS)
        return error_set(err,
                         "--load: that takes more than %d pods; lower --hours or --max-duration, "
                         "or use fewer nodes",
                         MAX_JOBS);
    AUTO_FREE uint32_t *copies = xcalloc(workload->n_jobs, sizeof *copies);
    struct dice dice = {hash_number(0, timeline->seed), 0};
    double now = roll_exponential(&dice, mean_gap);
    while (now < (double)timeline->to) {
        uint32_t job = workload_unit(workload, roll(&dice, n_units));
        struct timed_pod first = {job, ++copies[job], {.arrival = (int64_t)now}};
        add_unit(timeline, workload, first, options->max_duration, &dice);
        now += roll_exponential(&dice, mean_gap);
    }
    return 0;
}

int timeline_make(struct timeline *timeline, const struct workload *workload,
                  const struct timeline_options *options, uint64_t seed, struct error *err)
{
    if (!options->load) {
        follow_list(timeline, workload, options->max_duration);
        return 0;
    }
    timeline->seed = seed;
    return draw_pods(timeline, workload, options, err);
}

void timeline_done(struct timeline *timeline)
{
    free(timeline->pods);
    *timeline = (struct timeline){0};
}
